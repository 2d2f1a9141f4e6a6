//! `!command`: starting the person's own commands, and showing them while they run.

use hermes_proto::event::{Body, Event};
use hermes_proto::methods::RunShell;
use hermes_proto::text::one_line;

use super::Chat;
use super::actions::{Action, ActionOutcome};
use crate::daemon::request_id;
use crate::view::command_output::RunningOutput;

/// The daemon tells of a running command every second. One that is silent for longer died with it.
const SILENCE_SECONDS: f64 = 5.0;

/// The commands of people that have started in the session and not finished.
#[derive(Default)]
pub struct RunningShells(Vec<RunningShell>);

/// One command of a person, while it runs.
pub struct RunningShell {
    id: String,
    pub command: String,
    pub began: f64,
    heard: f64,
    pub output: RunningOutput,
}

/// Whether the line is a `!` and a command. A Markdown image is none.
pub fn is_command(line: &str) -> bool {
    line.strip_prefix('!').is_some_and(|rest| !rest.starts_with('[') || rest.starts_with("[ "))
}

impl RunningShells {
    pub fn apply(&mut self, event: &Event) {
        match &event.body {
            Body::ShellStarted { command_id, command } => self.0.push(RunningShell {
                id: command_id.clone(),
                command: one_line(command, 400),
                began: event.at,
                heard: event.at,
                output: RunningOutput::of_call(command_id),
            }),
            Body::ToolOutput { call_id, .. } => {
                if let Some(shell) = self.0.iter_mut().find(|shell| shell.id == *call_id) {
                    shell.heard = event.at;
                    shell.output.apply(event);
                }
            }
            Body::ShellFinished { command_id, .. } => self.0.retain(|it| it.id != *command_id),
            _ => {}
        }
    }

    pub fn live(&self) -> impl Iterator<Item = &RunningShell> {
        let now = hermes_proto::now();
        self.0.iter().filter(move |shell| now - shell.heard < SILENCE_SECONDS)
    }

    pub fn any(&self) -> bool {
        self.live().next().is_some()
    }
}

impl Chat {
    pub(super) fn run_shell(&mut self, command: &str) -> Action {
        // A command gives the session no title, but it has been used and must be kept.
        self.created_session = false;
        let (daemon, session_id) =
            (self.daemon.clone(), self.conversation.session.session_id.clone());
        let (env, command) = (Some(daemon.env()), command.trim().to_owned());
        let agent_id = self.conversation.subagent().map(|it| it.subagent_id.clone());
        Box::pin(async move {
            let request_id = request_id();
            daemon.call(RunShell { session_id, agent_id, command, env, request_id }).await?;
            Ok(ActionOutcome::Nothing)
        })
    }
}
