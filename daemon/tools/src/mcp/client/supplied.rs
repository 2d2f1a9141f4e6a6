//! The servers that a client brings to one session. They are kept in memory only.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hermes_backend::Helpers;
use hermes_home::config::McpServer;
use hermes_home::secrets::{Masker, Secret};
use hermes_home::sensitivity::{Sensitivity, sensitivity};
use hermes_proto::ids::SessionId;
use hermes_proto::methods::SuppliedServer;
use hermes_sys::sync::lock;
use tokio_util::task::AbortOnDropHandle;

use super::server::Server;

/// An editor has many sessions and may be killed, so the processes of an unused one end by
/// themselves. The next call starts them again.
const IDLE_LIMIT: Duration = Duration::from_secs(30 * 60);

pub type ByName = BTreeMap<String, Arc<Server>>;

#[derive(Default)]
pub struct Supplied(Mutex<HashMap<SessionId, Own>>);

struct Own {
    servers: ByName,
    idle: Option<AbortOnDropHandle<()>>,
}

impl Supplied {
    /// Those that the session has already go on as they are. Gives the others.
    pub fn replace(
        &self,
        session: &SessionId,
        given: &[SuppliedServer],
        helpers: &Helpers,
    ) -> Vec<Arc<Server>> {
        let mut sessions = lock(&self.0);
        let mut before = sessions.remove(session).map(|own| own.servers).unwrap_or_default();
        let (mut servers, mut added) = (ByName::new(), Vec::new());
        for server in given {
            let (name, settings) = (&server.name, settings(server.clone()));
            let kept = before.remove(name).filter(|server| *server.settings() == settings);
            let server = kept.unwrap_or_else(|| {
                let server = Arc::new(Server::of_a_session(name, &settings, helpers));
                added.push(server.clone());
                server
            });
            servers.insert(name.clone(), server);
        }
        if !servers.is_empty() {
            let mut own = Own { servers, idle: None };
            own.touch();
            sessions.insert(session.clone(), own);
        }
        added
    }

    /// Counts as a use of them.
    pub fn of(&self, session: &SessionId) -> ByName {
        let mut sessions = lock(&self.0);
        let Some(own) = sessions.get_mut(session) else { return ByName::new() };
        own.touch();
        own.servers.clone()
    }

    /// Hides the secrets that the session's servers were given, should they repeat one.
    pub fn masker(&self, session: &SessionId) -> Masker {
        let servers = self.of(session);
        let pairs =
            servers.values().flat_map(|it| it.settings().env.iter().chain(&it.settings().headers));
        let secrets = pairs.filter(|(name, value)| {
            sensitivity(&name.replace('-', "_"), value) != Sensitivity::Plain
        });
        // The token of `Bearer TOKEN` too.
        Masker::of(secrets.flat_map(|(name, value)| {
            let values = [value.as_str()].into_iter().chain(value.split(' ').next_back());
            values.flat_map(|value| Secret::known(name, value))
        }))
    }
}

impl Own {
    fn touch(&mut self) {
        let servers = Vec::from_iter(self.servers.values().map(Arc::downgrade));
        self.idle = Some(AbortOnDropHandle::new(tokio::spawn(async move {
            tokio::time::sleep(IDLE_LIMIT).await;
            servers.iter().filter_map(|server| server.upgrade()).for_each(|server| server.rest());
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
