//! Who last read and edited which file with the file tools, so that an agent hears when it edits
//! one that another has changed under it. It is in memory, for as long as the session has work.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use hermes_proto::ids::{AgentId, SessionId};

use crate::sync::lock;

/// For each file, the agents that know it, each with whoever has changed it since.
type Readers = HashMap<PathBuf, HashMap<AgentId, Option<AgentId>>>;

#[derive(Default)]
pub struct Siblings(Mutex<HashMap<SessionId, Readers>>);

impl Siblings {
    pub fn read(&self, session: &SessionId, agent: &AgentId, path: &Path) {
        let mut all = lock(&self.0);
        let readers = all.entry(session.clone()).or_default().entry(path.into()).or_default();
        readers.insert(agent.clone(), None);
    }

    /// Gives the agent that had changed the file since this one read or wrote it.
    pub fn edited(&self, session: &SessionId, agent: &AgentId, path: &Path) -> Option<AgentId> {
        let mut all = lock(&self.0);
        let readers = all.entry(session.clone()).or_default().entry(path.into()).or_default();
        let other = readers.remove(agent).flatten();
        readers.values_mut().for_each(|changed_by| *changed_by = Some(agent.clone()));
        readers.insert(agent.clone(), None);
        other
    }

    pub fn forget(&self, session: &SessionId) {
        lock(&self.0).remove(session);
    }
}
