//! The options with which a script says what a one-shot must meet, and what it prints.

use anyhow::Result;
use hermes_proto::event::Event;
use hermes_proto::ids::SessionId;
use hermes_proto::methods::GetEvents;
use hermes_proto::session::Requirements;

use crate::commands::spawn::task_file;
use crate::daemon::Daemon;
use crate::output;

// The options that only a one-shot takes. clap would show a doc comment as help.
#[derive(clap::Args, Clone, Default, PartialEq)]
pub struct ScriptOptions {
    /// For one prompt: a command that must succeed before the work counts as done
    #[arg(long, value_name = "COMMAND")]
    check: Option<String>,
    /// For one prompt: a JSON Schema, or a file with one, that the answer must fit
    #[arg(long, value_name = "SCHEMA", value_parser = task_file::schema)]
    output_schema: Option<serde_json::Value>,
    /// How often a failed check or schema goes back to the agent [default: 2]
    #[arg(long, value_name = "N")]
    check_retries: Option<u32>,
    /// For one prompt: the most model calls, instead of agent.max_turns
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    max_turns: Option<u32>,
    /// For one prompt: print each event as a line of JSON, instead of the answer
    #[arg(long)]
    pub events: bool,
}

impl ScriptOptions {
    /// These options, with `other`'s where they have none.
    pub fn or(self, other: Self) -> Self {
        Self {
            check: self.check.or(other.check),
            output_schema: self.output_schema.or(other.output_schema),
            check_retries: self.check_retries.or(other.check_retries),
            max_turns: self.max_turns.or(other.max_turns),
            events: self.events || other.events,
        }
    }

    pub fn has_schema(&self) -> bool {
        self.output_schema.is_some()
    }

    pub fn requirements(&self) -> Option<Requirements> {
        let Self { check, output_schema, check_retries, max_turns, events: _ } = self.clone();
        let requirements = Requirements { check, output_schema, check_retries, max_turns };
        (requirements != Requirements::default()).then_some(requirements)
    }
}

/// Prints a session's events for `--events`, each once.
pub struct EventPrinter {
    printed: u64,
}

impl EventPrinter {
    pub fn after(seq: u64) -> Self {
        Self { printed: seq }
    }

    pub fn print(&mut self, event: &Event) -> Result<()> {
        let Some(seq) = event.seq.filter(|&seq| seq > self.printed) else { return Ok(()) };
        self.printed = seq;
        output::json(event)
    }

    /// Prints the events that the journal has by now, as those of a stop.
    pub async fn catch_up(&mut self, daemon: &Daemon, session: &SessionId) -> Result<()> {
        loop {
            let (session_id, after_seq) = (session.clone(), Some(self.printed));
            let page =
                daemon.call(GetEvents { session_id, after_seq, ..Default::default() }).await?;
            page.events.iter().try_for_each(|event| self.print(event))?;
            if !page.more {
                return Ok(());
            }
        }
    }
}
