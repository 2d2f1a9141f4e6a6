//! `/undo`, which asks before it takes back what may be the person's own edits.

use anyhow::{Result, bail};
use hermes_proto::methods::{FileChange, Undo, Undone};

use crate::chat::Chat;
use crate::chat::actions::{Action, ActionOutcome};
use crate::chat::picker::{Item, Picker};
use crate::daemon::{Daemon, request_id};
use crate::view::changes;
use crate::view::text::{PLAIN, WARN};

pub(super) fn run(chat: &Chat, arguments: &str) -> Result<Action> {
    let mut words = Vec::from_iter(arguments.split_whitespace());
    let [dry_run, partial, force] = ["--dry-run", "--partial", "--force"]
        .map(|flag| Some(words.extract_if(.., |word| *word == flag).count() > 0));
    let id = match words[..] {
        [] => chat.conversation.agent.to_string(),
        [id] => id.into(),
        // A misspelt `--dry-run` must not undo for real.
        _ => bail!("type /undo [CHANGE] [--dry-run] [--partial] [--force]"),
    };
    let (daemon, params) =
        (chat.daemon.clone(), Undo { id, dry_run, partial, force, ..Undo::default() });
    Ok(Box::pin(async move {
        if dry_run != Some(true) && force != Some(true) {
            let planned = daemon.call(Undo { dry_run: Some(true), ..params.clone() }).await?;
            if changes::needs_question(&planned, &params) {
                return Ok(ask(daemon, params, &planned));
            }
        }
        carry_out(daemon, params).await
    }))
}

fn ask(daemon: Daemon, params: Undo, planned: &Undone) -> ActionOutcome {
    let item = |label: &str, fate: &str| {
        let doubtful = planned.unnamed.iter().map(|path| (changes::doubtful_row(fate, path), WARN));
        let is_sure = |file: &&FileChange| !planned.unnamed.contains(&file.path);
        let sure = planned.files.iter().filter(is_sure).map(|file| (changes::row(file), PLAIN));
        Item {
            label: label.into(),
            preview: Some(doubtful.chain(sure).collect()),
            ..Item::default()
        }
    };
    let options = vec![
        item("Undo, but keep the files that may be yours", "kept"),
        item("Undo, even the files that may be yours", "reverted"),
    ];
    Picker::menu("Some files changed while a command ran.", options).ask(move |_, at| {
        Box::pin(carry_out(daemon, Undo { keep_unnamed: Some(at == 0), ..params }))
    })
}

async fn carry_out(daemon: Daemon, params: Undo) -> Result<ActionOutcome> {
    let undone = daemon.call(Undo { request_id: request_id(), ..params }).await?;
    Ok(ActionOutcome::Say(changes::describe_undo(&undone, |id| format!("/undo {id}")).join("\n")))
}
