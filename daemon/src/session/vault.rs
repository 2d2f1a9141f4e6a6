//! The secrets of sessions, which live in memory only.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use hermes_proto::env::Env;
use hermes_proto::ids::{AgentId, SessionId};
use hermes_proto::methods::SuppliedServer;
use hermes_sys::sync::lock;
use serde::{Deserialize, Serialize};

/// The secrets of every session. Its JSON passes from a daemon to its successor, which may be of another version.
#[derive(Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Vault(Mutex<VaultState>);

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct VaultState {
    /// The secret variables from each session's client.
    variables: HashMap<SessionId, Arc<Env>>,
    /// The secret variables that agents exported themselves.
    exports: HashMap<SessionId, HashMap<AgentId, Env>>,
    /// The MCP servers that each session's editor supplied, with their variables and headers.
    mcp_servers: HashMap<SessionId, Vec<SuppliedServer>>,
    /// Sessions made from the same shell share one copy.
    #[serde(skip)]
    latest: Arc<Env>,
    /// The unfinished sessions whose provider key was lost in a crash.
    #[serde(skip)]
    lacking_keys: HashSet<SessionId>,
}

impl Vault {
    pub fn variables(&self, session: &SessionId) -> Arc<Env> {
        lock(&self.0).variables.get(session).cloned().unwrap_or_default()
    }

    pub fn set_variables(&self, session: &SessionId, secrets: Env) {
        let mut contents = lock(&self.0);
        if secrets.is_empty() {
            contents.variables.remove(session);
            return;
        }
        if *contents.latest != secrets {
            contents.latest = Arc::new(secrets);
        }
        let shared = contents.latest.clone();
        contents.variables.insert(session.clone(), shared);
    }

    pub(super) fn exports(&self, session: &SessionId, agent: &AgentId) -> Env {
        let contents = lock(&self.0);
        contents
            .exports
            .get(session)
            .and_then(|agents| agents.get(agent))
            .cloned()
            .unwrap_or_default()
    }

    pub(super) fn set_exports(&self, session: &SessionId, agent: &AgentId, secrets: Env) {
        let exports = &mut lock(&self.0).exports;
        if !secrets.is_empty() {
            exports.entry(session.clone()).or_default().insert(agent.clone(), secrets);
        } else if let Some(agents) = exports.get_mut(session) {
            agents.remove(agent);
        }
    }

    pub(super) fn mcp_servers(&self) -> HashMap<SessionId, Vec<SuppliedServer>> {
        lock(&self.0).mcp_servers.clone()
    }

    pub fn set_mcp_servers(&self, session: &SessionId, servers: Vec<SuppliedServer>) {
        let all = &mut lock(&self.0).mcp_servers;
        _ = if servers.is_empty() {
            all.remove(session)
        } else {
            all.insert(session.clone(), servers)
        };
    }

    pub(super) fn set_lacking_keys(&self, session: &SessionId, lacking: bool) {
        let sessions = &mut lock(&self.0).lacking_keys;
        let _ = if lacking { sessions.insert(session.clone()) } else { sessions.remove(session) };
    }

    pub fn wants_keys(&self) -> bool {
        !lock(&self.0).lacking_keys.is_empty()
    }

    /// Gives a fork the variables of its source, and those that the source's root has exported.
    pub fn copy(&self, from: &SessionId, to: &SessionId) {
        self.set_variables(to, (*self.variables(from)).clone());
        self.set_exports(to, &to.root(), self.exports(from, &from.root()));
    }

    pub fn forget(&self, session: &SessionId) {
        let mut contents = lock(&self.0);
        contents.variables.remove(session);
        contents.exports.remove(session);
        contents.mcp_servers.remove(session);
        contents.lacking_keys.remove(session);
    }
}
