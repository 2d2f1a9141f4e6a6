//! `hermes sessions import`

use anyhow::{Result, ensure};
use hermes_proto::methods::{ImportSessions, Imported};

use crate::app::App;
use crate::daemon::Daemon;
use crate::view::{format, progress};

pub async fn run(app: &App) -> Result<()> {
    let database = app.home()?.join("state.db");
    ensure!(database.exists(), "there is nothing to import: no {}", database.display());
    let daemon = app.daemon().await?;
    let sum = all(&daemon).await?;
    warning(&sum).iter().for_each(|warning| note!("warning: {warning}"));
    app.print(&sum, |Imported { sessions, subagents, messages, repairs, skipped, .. }| {
        let count = |number: &u64, noun| format::count(*number as usize, noun);
        let (with, messages) = (count(subagents, "subagent"), count(messages, "message"));
        if sum.messages == 0 {
            return outln!("There is nothing new to import.");
        }
        outln!("Imported {}, with {with} and {messages}.", count(sessions, "session"));
        if sum.chats > 0 {
            outln!("Kept the place of {}.", count(&sum.chats, "chat"));
        }
        if *repairs > 0 {
            outln!(
                "Repaired, added or dropped {} to keep the histories valid.",
                count(repairs, "message")
            );
        }
        if *skipped > 0 {
            outln!("Skipped {} as empty or here already.", count(skipped, "session"));
        }
        if *sessions > 0 {
            let (list, resume) = (daemon.hint("sessions list"), daemon.hint("-r ID"));
            note!("`{list}` shows them, and `{resume}` continues one.");
        }
    })
}

pub fn warning(imported: &Imported) -> Option<String> {
    (imported.diverged > 0).then(|| {
        format!(
            "the new messages of {} were left out: each was continued here, or compacted or rewound \
             in the Python program, which still has them",
            format::count(imported.diverged as usize, "session")
        )
    })
}

pub async fn all(daemon: &Daemon) -> Result<Imported> {
    let bar = progress::bar("Importing sessions");
    let mut step = ImportSessions { cursor: None, env: Some(daemon.env()) };
    let mut sum = Imported::default();
    loop {
        let done = daemon.call(step.clone()).await?;
        sum = Imported {
            sessions: sum.sessions + done.sessions,
            subagents: sum.subagents + done.subagents,
            messages: sum.messages + done.messages,
            repairs: sum.repairs + done.repairs,
            skipped: sum.skipped + done.skipped,
            diverged: sum.diverged + done.diverged,
            done: sum.done.max(done.done),
            ..done
        };
        bar.set_length(sum.total);
        bar.set_position(sum.done);
        bar.set_message(format!("({} messages)", sum.messages));
        step.cursor = done.next_cursor;
        if step.cursor.is_none() {
            break;
        }
    }
    Ok(sum)
}
