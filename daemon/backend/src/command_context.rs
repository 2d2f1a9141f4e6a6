//! What a command's result is made from, besides its ending.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use hermes_home::secrets::Secret;
use serde::{Deserialize, Serialize};

use crate::namespaces::entry::NO_DIRECTORY;
use crate::shell::{ShellReport, ShellStart};
use crate::supervisor::{Ending, Limits};
use crate::{DirectoryGone, Exit};

/// What a daemon needs to finish a command. The supervisor keeps a copy for the next one, which may
/// be of another release, so a new field needs a default.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct CommandContext {
    pub marker: String,
    pub grace: Duration,
    pub start: Option<ShellStart>,
    pub cwd: PathBuf,
    /// What to say if the shell never starts, for one behind a wrapping program.
    pub start_failure: Option<String>,
    /// The names and values to mask in its output, which the next daemon may not know.
    pub secrets: Vec<(String, String)>,
}

impl CommandContext {
    pub(crate) fn secrets(&self) -> impl Iterator<Item = Secret> {
        self.secrets.iter().cloned().map(|(name, value)| Secret { name, value })
    }

    pub(crate) fn exit(&self, ending: &Ending, report: &[u8]) -> Result<Exit> {
        let &Ending { code, stopped, read_command, struck } = ending;
        let notes = describe_struck(struck);
        if !read_command && !stopped && notes.is_empty() {
            let start = self.start.as_ref();
            let Some(start) = start.filter(|_| code == NO_DIRECTORY) else {
                let failure = self.start_failure.as_deref();
                bail!("{}", failure.unwrap_or("bash ended before it ran the command"));
            };
            ensure!(!start.has_workdir, "workdir {} is not a directory", self.cwd.display());
            let (gone, now) = (self.cwd.clone(), start.workspace.clone());
            return Err(DirectoryGone { gone, now }.into());
        }
        let mut exit =
            Exit { code, stopped, hit_limit: !notes.is_empty(), notes, ..Exit::default() };
        let report = ShellReport::parse(report).zip(self.start.as_ref());
        exit.shell = report.and_then(|(report, start)| start.after(report, &mut exit.notes));
        Ok(exit)
    }
}

fn describe_struck(Limits { memory_mb, processes }: Limits) -> Vec<String> {
    let memory = memory_mb.map(|limit| {
        format!(
            "A process was killed because your commands together reached their memory limit of \
             {limit} MB (terminal.max_memory_mb)."
        )
    });
    let processes = processes.map(|limit| {
        format!(
            "A process or thread could not start because your commands together reached their \
             limit of {limit} (terminal.max_processes)."
        )
    });
    memory.into_iter().chain(processes).collect()
}
