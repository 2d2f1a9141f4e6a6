//! The trusted servers of each session's project. Sessions that have the same one share it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use hermes_home::project_servers::ProjectServer;
use hermes_proto::env::Env;
use hermes_proto::ids::SessionId;
use hermes_sys::sync::lock;
use tokio_util::task::AbortOnDropHandle;

use super::connection::Connector;
use super::server::Server;
use super::supplied::{ByName, IDLE_TIMEOUT};

/// The servers of projects, for each session that has any.
#[derive(Default)]
pub struct ProjectServers(Mutex<HashMap<SessionId, Vec<Arc<SharedServer>>>>);

struct SharedServer {
    definition: ProjectServer,
    server: Arc<Server>,
    idle: Mutex<Option<AbortOnDropHandle<()>>>,
}

impl ProjectServers {
    /// Sets a session's servers. None is started here, and unchanged ones keep running.
    pub fn replace(
        &self,
        session: &SessionId,
        definitions: &[ProjectServer],
        env: &Env,
        connector: &Connector,
    ) {
        let mut sessions = lock(&self.0);
        let servers = Vec::from_iter(definitions.iter().map(|definition| {
            let settings = definition.settings(env);
            let is_same = |it: &&Arc<SharedServer>| {
                it.definition == *definition && *it.server.settings() == settings
            };
            sessions.values().flatten().find(is_same).cloned().unwrap_or_else(|| {
                let server = Arc::new(Server::for_project(definition, &settings, connector));
                Arc::new(SharedServer {
                    definition: definition.clone(),
                    server,
                    idle: Mutex::default(),
                })
            })
        }));
        _ = match servers.is_empty() {
            true => sessions.remove(session),
            false => sessions.insert(session.clone(), servers),
        };
    }

    pub fn start_anew(&self, name: &str) {
        let sessions = lock(&self.0);
        let named = sessions.values().flatten().filter(|it| it.definition.name == name);
        named.for_each(|it| it.server.start_anew());
    }

    /// Returns a session's servers, and restarts their idle timers.
    pub fn of(&self, session: &SessionId) -> ByName {
        let servers = lock(&self.0).get(session).cloned().unwrap_or_default();
        ByName::from_iter(servers.iter().map(|shared| {
            let server = Arc::downgrade(&shared.server);
            *lock(&shared.idle) =
                Some(AbortOnDropHandle::new(hermes_sys::tasks::spawn(async move {
                    tokio::time::sleep(IDLE_TIMEOUT).await;
                    server.upgrade().inspect(|server| server.disconnect());
                })));
            (shared.definition.name.clone(), shared.server.clone())
        }))
    }
}
