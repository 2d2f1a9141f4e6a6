//! The servers that a client brings to one session. They are kept in memory only.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hermes_home::config::McpServer;
use hermes_home::secrets::Masker;
use hermes_proto::ids::SessionId;
use hermes_proto::methods::SuppliedServer;
use hermes_sys::sync::lock;
use hermes_sys::tasks;
use tokio_util::task::AbortOnDropHandle;

use super::connection::Connector;
use super::masking::secrets_of;
use super::server::Server;

/// An editor has many sessions and may be killed, so the processes of an unused one end by
/// themselves. The next call starts them again.
pub const IDLE_TIMEOUT: Duration = Duration::from_secs(30 * 60);

/// The servers of one session, by their names.
pub type ByName = BTreeMap<String, Arc<Server>>;

/// The servers that clients supplied, for each session that has any.
#[derive(Default)]
pub struct SessionServers(Mutex<HashMap<SessionId, SuppliedServers>>);

struct SuppliedServers {
    servers: ByName,
    idle: Option<AbortOnDropHandle<()>>,
}

impl SessionServers {
    /// Sets a session's servers, and returns the new ones. Unchanged ones keep running.
    pub fn replace(
        &self,
        session: &SessionId,
        given: &[SuppliedServer],
        connector: &Connector,
    ) -> Vec<Arc<Server>> {
        let mut sessions = lock(&self.0);
        let mut before = sessions.remove(session).map(|own| own.servers).unwrap_or_default();
        let (mut servers, mut added) = (ByName::new(), Vec::new());
        for server in given {
            let (name, settings) = (&server.name, settings(server.clone()));
            let kept = before.remove(name).filter(|server| *server.settings() == settings);
            let server = kept.unwrap_or_else(|| {
                let server = Arc::new(Server::for_session(name, &settings, connector));
                added.push(server.clone());
                server
            });
            servers.insert(name.clone(), server);
        }
        if !servers.is_empty() {
            let mut own = SuppliedServers { servers, idle: None };
            own.touch();
            sessions.insert(session.clone(), own);
        }
        added
    }

    /// Returns a session's servers, and restarts their idle timer.
    pub fn of(&self, session: &SessionId) -> ByName {
        let mut sessions = lock(&self.0);
        let Some(own) = sessions.get_mut(session) else { return ByName::new() };
        own.touch();
        own.servers.clone()
    }
}

/// Hides the secrets that these servers were given, should they repeat one.
pub fn masker(servers: &ByName) -> Masker {
    Masker::of(servers.values().flat_map(|server| secrets_of(server.settings())))
}

impl SuppliedServers {
    fn touch(&mut self) {
        let servers = Vec::from_iter(self.servers.values().map(Arc::downgrade));
        self.idle = Some(AbortOnDropHandle::new(tasks::spawn(async move {
            tokio::time::sleep(IDLE_TIMEOUT).await;
            servers
                .iter()
                .filter_map(|server| server.upgrade())
                .for_each(|server| server.disconnect());
        })));
    }
}

fn settings(server: SuppliedServer) -> McpServer {
    McpServer {
        command: server.command,
        args: server.args.unwrap_or_default(),
        env: server.env.unwrap_or_default().0,
        cwd: server.cwd,
        url: server.url,
        headers: server.headers.unwrap_or_default().0,
        ..McpServer::default()
    }
}
