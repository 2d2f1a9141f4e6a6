//! Making a rewind all or nothing. It writes files, their records and the journal, which cannot
//! commit together, so its intent is saved first. A start that finds one finishes it if files have
//! been changed, and else drops it.

use std::path::PathBuf;

use anyhow::Result;
use hermes_home::{Home, create_private_dir, document};
use hermes_proto::error::Error;
use hermes_proto::ids::SessionId;
use hermes_proto::methods::{ForkSession, RewindSession, Rewound};
use serde::{Deserialize, Serialize};

use crate::api::{Api, Caller};

/// A request that is sent twice must find what its first try has done.
static ONE_AT_A_TIME: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());

/// A rewind or a fork that has not finished. It is stored, so a new field needs a default.
#[derive(Serialize, Deserialize)]
pub struct Intent {
    /// The id of the new session, if it makes one.
    pub fork: SessionId,
    pub request_id: String,
    pub request: Request,
}

/// The parameters that a person sent, with a whole session id.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    Fork(ForkSession),
    Rewind(RewindSession),
}

impl Intent {
    pub fn new(request_id: Option<String>, request: Request) -> Self {
        let fork = SessionId::random();
        let mut intent = Self { request_id: fork.to_string(), fork, request };
        if let Some(id) = request_id {
            // A request's id counts only within its own method and session.
            let method = if matches!(intent.request, Request::Fork(_)) { "fork" } else { "rewind" };
            intent.request_id = format!("{method} {} {id}", intent.source());
        }
        intent
    }

    pub fn source(&self) -> &SessionId {
        match &self.request {
            Request::Fork(params) => &params.session_id,
            Request::Rewind(params) => &params.session_id,
        }
    }

    /// Runs to the end even if the client leaves.
    pub async fn run(self, caller: Caller) -> Result<Rewound, Error> {
        let task = hermes_sys::tasks::spawn(async move {
            let _alone = ONE_AT_A_TIME.lock().await;
            caller.api.check_not_draining()?;
            let (path, text) = (self.path(caller.api.home()), serde_json::to_vec(&self));
            let save = move || -> Result<()> {
                create_private_dir(path.parent().unwrap_or(&path))?;
                document::write(&path, &text?)
            };
            hermes_sys::tasks::spawn_blocking(save).await.map_err(Error::internal)??;
            self.finish(&caller).await
        });
        task.await.map_err(Error::internal)?
    }

    async fn finish(&self, caller: &Caller) -> Result<Rewound, Error> {
        let done = caller.carry_out(self).await;
        if done.is_err() {
            // The next daemon finishes it, and the client asks that one again.
            caller.api.check_not_draining()?;
        }
        self.close(caller).await;
        done
    }

    /// Removes the intent, with the records and the worktree of a fork that was never made.
    async fn close(&self, caller: &Caller) {
        let (fork, changes) = (self.fork.clone(), &caller.services().changes);
        if matches!(caller.journal().session(fork.clone()).await, Ok(None)) {
            let dropped = changes.run(move |changes| {
                changes.worktrees.forget(&fork)?;
                changes.undo.drop_copies(&fork)
            });
            dropped.await.unwrap_or_else(|error| tracing::warn!("{error:#}"));
        }
        // One that stays is looked at again by the next start.
        _ = std::fs::remove_file(self.path(caller.api.home()));
        changes.enforce_limits_later();
    }

    async fn recover(&self, caller: &Caller) -> Result<()> {
        let (source, request_id) = (self.source().clone(), self.request_id.clone());
        let changes = &caller.services().changes;
        match changes.run(move |it| it.undo.rewound_by(&source, Some(&request_id))).await? {
            Some(_) => _ = self.finish(caller).await?,
            None => self.close(caller).await,
        }
        Ok(())
    }

    fn path(&self, home: &Home) -> PathBuf {
        folder(home).join(self.fork.as_str())
    }
}

impl Api {
    /// Finishes the rewinds that the last daemon left half done.
    pub async fn finish_rewinds(&self) {
        for file in std::fs::read_dir(folder(self.home())).into_iter().flatten().flatten() {
            let bytes = std::fs::read(file.path()).unwrap_or_default();
            let Ok(intent) = serde_json::from_slice::<Intent>(&bytes) else {
                // The crash came while it was being saved.
                _ = std::fs::remove_file(file.path());
                continue;
            };
            if let Err(error) = intent.recover(&self.process_caller(None)).await {
                tracing::warn!("cannot finish the rewind of {}: {error:#}", intent.source());
            }
            _ = std::fs::remove_file(file.path());
        }
    }
}

fn folder(home: &Home) -> PathBuf {
    home.join("sessions/changes/rewinds")
}
