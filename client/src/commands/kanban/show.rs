//! `hermes kanban show`, `runs`, `context`, `diff` and `log`

use std::io::IsTerminal;

use anyhow::{Result, ensure};
use hermes_proto::ids::CardId;
use hermes_proto::kanban::CardRun;
use hermes_proto::methods::{CardDetail, GetCardContext, GetCardDiff, GetEvents, ShowCard};

use super::Kanban;
use crate::commands::changes;
use crate::daemon::Daemon;
use crate::view::card::{self, Fields};
use crate::view::text::{self, Line};
use crate::view::{live, log};
use crate::{exit, output};

#[derive(clap::Args)]
pub struct ShowArgs {
    id: CardId,
    /// Only the runs whose `status` or `outcome` is --state-name
    #[arg(long, value_name = "FIELD", requires = "state_name")]
    state_type: Option<RunField>,
    /// The status or outcome, such as `completed`
    #[arg(long, value_name = "WORD", requires = "state_type")]
    state_name: Option<String>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum RunField {
    Status,
    Outcome,
}

#[derive(clap::Args)]
pub struct LogArgs {
    id: CardId,
    /// Only the end
    #[arg(long, value_name = "BYTES")]
    tail: Option<usize>,
}

pub async fn detail(task_id: CardId, kanban: &Kanban<'_>) -> Result<CardDetail> {
    kanban.daemon.call(ShowCard { board: kanban.board.clone(), task_id }).await
}

impl ShowArgs {
    async fn detail(self, kanban: &Kanban<'_>) -> Result<CardDetail> {
        let mut detail = detail(self.id, kanban).await?;
        let wanted = self.state_name.as_deref();
        detail.runs.retain(|run| match self.state_type {
            Some(RunField::Status) => Some(&*run.status) == wanted,
            Some(RunField::Outcome) => run.outcome.map(|outcome| outcome.as_str()) == wanted,
            None => true,
        });
        Ok(detail)
    }
}

fn is_styled() -> bool {
    std::io::stdout().is_terminal() && text::can_move_cursor()
}

/// In a pipe no line is wrapped.
fn width() -> usize {
    if is_styled() { live::size().0 } else { usize::MAX }
}

pub fn print_lines(lines: &[Line]) {
    for line in lines {
        match is_styled() {
            true => output::raw(text::encode(line, text::wants_color()) + "\n"),
            false => outln!("{}", line.to_string().trim_end()),
        }
    }
}

pub async fn show(args: ShowArgs, kanban: &Kanban<'_>) -> Result<()> {
    kanban.app.print(&args.detail(kanban).await?, |detail| {
        print_lines(&card::details(detail, kanban.daemon.home(), width()));
    })
}

pub async fn runs(args: ShowArgs, kanban: &Kanban<'_>) -> Result<()> {
    kanban.app.print(&args.detail(kanban).await?.runs, |runs| {
        if runs.is_empty() {
            outln!("No such runs.");
        }
        let mut fields = Fields::new(width());
        runs.iter().for_each(|run| fields.run(run));
        print_lines(&fields.lines);
    })
}

pub async fn context(task_id: CardId, kanban: &Kanban<'_>) -> Result<()> {
    let context = kanban.daemon.call(GetCardContext { board: kanban.board.clone(), task_id });
    kanban.app.print(&context.await?, |context| outln!("{}", context.text.trim_end()))
}

pub async fn diff(task_id: CardId, kanban: &Kanban<'_>) -> Result<()> {
    let diff = kanban.daemon.call(GetCardDiff { board: kanban.board.clone(), task_id }).await?;
    kanban.app.print(&diff, |diff| {
        diff.parts.iter().for_each(|part| changes::print_patch(&part.patch));
        if diff.parts.iter().all(|part| part.files.is_empty()) {
            note!("No changes.");
        } else if diff.truncated {
            note!("Some patches were left out, past 2 MiB in all.");
        }
        diff.notes.iter().for_each(|note| note!("{note}"));
    })?;
    if diff.truncated { Err(exit::Exit::Failed.into()) } else { Ok(()) }
}

pub async fn log(args: LogArgs, kanban: &Kanban<'_>) -> Result<()> {
    let CardDetail { task, runs, .. } = detail(args.id, kanban).await?;
    let mut agents = Vec::new();
    for CardRun { profile, session_id, subagent_id, .. } in runs {
        // A run that goes on with an earlier run's history has the same agent.
        let agent = profile.zip(session_id).zip(subagent_id).filter(|it| !agents.contains(it));
        agents.extend(agent);
    }
    ensure!(!agents.is_empty(), "no agent has worked on {} here yet", task.id);
    let mut transcript = String::new();
    for ((profile, session_id), agent) in agents {
        let daemon = Daemon::open(kanban.daemon.home().existing_profile(&profile)?).await?;
        transcript += &format!("# {agent} in {profile}\n");
        let mut query = GetEvents { session_id, agent_id: Some(agent), ..GetEvents::default() };
        loop {
            let page = daemon.call(query.clone()).await?;
            if kanban.app.json {
                page.events.iter().try_for_each(output::json)?;
            }
            let entries = page.events.iter().filter_map(|event| log::entry(event, false));
            transcript.extend(entries.map(|entry| entry + "\n"));
            query.after_seq = Some(page.last_seq);
            if !page.more {
                break;
            }
        }
    }
    if !kanban.app.json {
        let end = hermes_proto::text::tail(&transcript, args.tail.unwrap_or(usize::MAX));
        outln!("{}", end.trim_end());
    }
    Ok(())
}
