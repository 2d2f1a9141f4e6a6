//! The one surface that the frontends call.
//!
//! A request that somebody makes goes through a [`Caller`], which checks their rights and resolves
//! id prefixes; `methods.rs` lists those requests. What a frontend does on its own account, such as
//! keeping the outbox or starting a scheduled run, goes through the [`Api`] itself.

mod approvals;
mod archive;
mod auth;
mod board;
mod caller;
mod changes;
mod chats;
mod cron_cards;
mod cron_jobs;
mod cron_runs;
mod cron_script;
mod daemon;
mod events;
mod expansion;
mod hooks;
mod ids;
mod inbox;
mod inspection;
mod mcp;
mod methods;
mod model_checks;
mod notifications;
mod outbox;
mod path_completion;
mod processes;
mod providers;
mod references;
mod reports;
mod rewind;
mod sessions;
mod shell;
mod stops;
mod subagents;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::Result;
use hermes_home::Home;
use hermes_home::config::Settings;
use hermes_journal::Journal;
pub use hermes_journal::{
    Button, CardEventQuery, Chat, ChatSubscription, ChatUpdate, CronRun, DeliveryResult,
    EventQuery, OutboundMessage, QueuedMessage, StoredEvent,
};
use hermes_proto::env::Env;
use hermes_proto::error::Error;
use hermes_proto::methods::CreateSession;
use tokio_util::sync::CancellationToken;

pub use self::board::Board;
pub use self::caller::{Access, Caller};
pub use self::inbox::inbox_without_daemon;
pub use self::methods::{ApiMethod, MethodRegistry, register_methods};
use crate::session::Sessions;
pub use crate::session::{LiveEvents, unknown_session};

/// How many sessions, messages or events a page has if the request gives no limit.
const DEFAULT_PAGE: usize = 1000;

/// A handle on the running daemon, for the frontends. It is cheap to clone.
#[derive(Clone)]
pub struct Api {
    sessions: Arc<Sessions>,
    /// False once it is known that `daemon stop` has left no agent paused.
    may_hold_work: Arc<AtomicBool>,
    board: Arc<board::BoardStore>,
    shells: Arc<shell::PersonShells>,
    paths: Arc<path_completion::PathIndexes>,
}

impl Api {
    pub fn new(sessions: Arc<Sessions>) -> Self {
        let (board, shells, paths) = Default::default();
        Self { sessions, may_hold_work: Arc::new(true.into()), board, shells, paths }
    }

    pub fn home(&self) -> &Home {
        &self.sessions.services.home
    }

    /// Fires when the daemon begins to stop.
    pub fn draining(&self) -> &CancellationToken {
        &self.sessions.services.draining
    }

    pub fn check_not_draining(&self) -> Result<(), Error> {
        self.sessions.check_not_draining()
    }

    /// The settings of chats and scheduled jobs, which have no client to bring an environment.
    pub fn unattended_settings(&self) -> Result<Settings> {
        self.sessions.environments.unattended_settings()
    }

    /// The directory, environment and toolsets of a new session on `platform`.
    pub fn unattended_session(&self, platform: &str) -> Result<CreateSession> {
        self.sessions.environments.unattended_session(platform)
    }

    /// Makes `env` the environment of chats and scheduled jobs.
    pub fn save_unattended_environment(&self, env: &Env) -> Result<()> {
        self.sessions.environments.save_unattended_environment(env)
    }

    fn journal(&self) -> &Journal {
        self.sessions.journal()
    }
}

fn invalid(cause: anyhow::Error) -> Error {
    Error::invalid(format!("{cause:#}"))
}
