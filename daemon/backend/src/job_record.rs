//! What the next daemon must know of a background process, in a file of `run/processes`. It holds
//! nothing unmasked. The file is not synced, since the process does not outlive the machine.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use hermes_core::shell_state::ProcessIdentity;
use hermes_home::{Home, create_private_dir};
use hermes_proto::ids::{AgentId, SessionId};
use hermes_sys::process::ProcessKey;
use serde::{Deserialize, Serialize};

use crate::jobs::{BackgroundExit, Notice};
use crate::tracker::key_of;
use crate::watch::PatternWatcher;

/// A process that ended so many seconds before a daemon's start is forgotten.
const MAX_AGE: f64 = 24.0 * 3600.0;

/// A background process as it is stored, so a new field needs a default.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct JobRecord {
    pub id: String,
    pub session: SessionId,
    pub agent: AgentId,
    pub command: String,
    /// Only a process of the supervisor has one, and only those are stored.
    pub shell: Option<ProcessIdentity>,
    pub marker: String,
    pub started_at: f64,
    pub on_complete: bool,
    pub watch: PatternWatcher,
    /// The output up to this byte has been matched against the patterns.
    pub watched: u64,
    /// Whose edits its changes to files are, in the form that the undo log reads.
    pub author: Option<serde_json::Value>,
    pub ending: Option<BackgroundExit>,
    pub notices_made: u32,
    /// The notices that are not known to be in the journal.
    pub unsent: Vec<Notice>,
}

impl JobRecord {
    /// Returns the records oldest first, and removes those that are damaged or out of date.
    pub fn load_all(home: &Home) -> Vec<Self> {
        let is_current = |record: &Self| {
            let ended_at = record.ending.map(|it| record.started_at + it.after.as_secs_f64());
            !record.unsent.is_empty()
                || ended_at.is_none_or(|at| hermes_proto::now() - at < MAX_AGE)
        };
        let mut records = Vec::new();
        for path in fs::read_dir(folder(home)).into_iter().flatten().flatten().map(|it| it.path()) {
            let read =
                fs::read(&path).ok().and_then(|text| serde_json::from_slice::<Self>(&text).ok());
            match read.filter(|record| record.path(home) == path && is_current(record)) {
                Some(record) => records.push(record),
                None => _ = fs::remove_file(path),
            }
        }
        records.sort_by(|a, b| a.started_at.total_cmp(&b.started_at));
        records
    }

    /// Records that a stop of the daemon has ended those that ran. The next daemon tells their agents.
    pub fn mark_all_stopped(home: &Home) {
        for mut record in Self::load_all(home).into_iter().filter(|it| it.ending.is_none()) {
            let after = Duration::try_from_secs_f64(hermes_proto::now() - record.started_at);
            let after = after.unwrap_or_default();
            record.ending = Some(BackgroundExit { code: -1, killed: true, after });
            record.add_notice("is no longer running, because the daemon was stopped", false);
            record.save(home);
        }
    }

    /// Returns a copy of the notice, to be sent once the record is saved.
    pub fn add_notice(&mut self, event: &str, wakes: bool) -> Option<Notice> {
        self.notices_made += 1;
        let key = format!("{}/{}", self.id, self.notices_made);
        let text = format!("[Background process {} ({}) {event}]", self.id, self.command);
        self.unsent.push(Notice { key, text, wakes });
        self.unsent.last().cloned()
    }

    pub fn key(&self) -> Option<ProcessKey> {
        self.shell.as_ref().and_then(key_of)
    }

    /// If this fails, the next daemon ends the process, or repeats a match of its patterns.
    pub fn save(&self, home: &Home) {
        let (path, temporary) = (self.path(home), self.path(home).with_extension("new"));
        let save = || -> anyhow::Result<()> {
            create_private_dir(&folder(home))?;
            fs::write(&temporary, serde_json::to_vec(self)?)?;
            Ok(fs::rename(&temporary, &path)?)
        };
        if self.shell.is_some()
            && let Err(error) = save()
        {
            tracing::warn!("cannot write {}: {error:#}", path.display());
        }
    }

    /// Removes the file for good.
    pub fn remove(&mut self, home: &Home) {
        if self.shell.take().is_some() {
            let _ = fs::remove_file(self.path(home));
        }
    }

    fn path(&self, home: &Home) -> PathBuf {
        folder(home).join(format!("{}.json", self.id))
    }
}

fn folder(home: &Home) -> PathBuf {
    home.run().join("processes")
}
