//! What the parts of a running gateway share.

use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use hermes_home::Home;
use hermes_home::config::{Settings, SettingsStamp};
use hermes_proto::gateway::Platform;
use hermes_proto::ids::SessionId;
use hermes_proto::methods::{LinkState, PlatformStatus};
use hermes_sys::sync::lock;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::bot::Bot;
use super::rate_limit::Backoff;
use super::sender::{self, OutboxSender};
use super::workers::KeyedWorkers;
use super::{access, card_endings, finished_work, intake, notifications, relay};
use crate::api::Api;

/// A message in flight gets this long to be recorded as sent, or the next start would send it again.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);

/// The bots, settings and tasks of a running gateway.
pub struct GatewayState {
    pub api: Api,
    /// The owners as they were when a person last started the gateway.
    pub owners: Vec<String>,
    pub opened_at: f64,
    pub intake: KeyedWorkers<String>,
    pub relay: KeyedWorkers<SessionId>,
    pub sender: OutboxSender,
    /// This is held for reading while a message is in flight.
    pub sending: tokio::sync::RwLock<()>,
    connections: Vec<BotConnection>,
    settings: Mutex<(SettingsStamp, Arc<Settings>)>,
    tasks: TaskTracker,
    closed: CancellationToken,
}

struct BotConnection {
    bot: Arc<dyn Bot>,
    status: Mutex<PlatformStatus>,
    given_up: CancellationToken,
}

impl GatewayState {
    pub fn open(
        api: Api,
        settings: Settings,
        owners: Vec<String>,
        bots: Vec<Arc<dyn Bot>>,
    ) -> Arc<Self> {
        let connection = |bot: Arc<dyn Bot>| {
            let status = PlatformStatus {
                platform: bot.platform(),
                state: LinkState::Connecting,
                bot: None,
                last_error: None,
                last_error_at: None,
            };
            BotConnection { bot, status: Mutex::new(status), given_up: CancellationToken::new() }
        };
        let gateway = Arc::new(Self {
            api,
            owners,
            opened_at: hermes_proto::now(),
            intake: KeyedWorkers::default(),
            relay: KeyedWorkers::default(),
            sender: OutboxSender::default(),
            sending: Default::default(),
            connections: bots.into_iter().map(connection).collect(),
            settings: Mutex::new((SettingsStamp::default(), Arc::new(settings))),
            tasks: TaskTracker::new(),
            closed: CancellationToken::new(),
        });
        for BotConnection { bot, given_up, .. } in &gateway.connections {
            let (own, bot, given_up) = (gateway.clone(), bot.clone(), given_up.clone());
            gateway.spawn(async move {
                let (platform, listening) = (bot.platform(), own.listen(bot));
                if let Some(cause) = given_up.run_until_cancelled(listening).await {
                    own.report(platform, Some(LinkState::Fatal), &cause);
                }
            });
        }
        gateway.spawn(intake::resume(gateway.clone()));
        gateway.spawn(relay::run(gateway.clone()));
        gateway.spawn(notifications::run(gateway.clone()));
        gateway.spawn(finished_work::tell_owners(gateway.clone()));
        gateway.spawn(card_endings::run(gateway.clone()));
        gateway.spawn(sender::run(gateway.clone()));
        gateway
    }

    /// Reconnects after the machine has slept, rather than wait for a dead connection to time out.
    async fn listen(self: &Arc<Self>, bot: Arc<dyn Bot>) -> String {
        loop {
            match hermes_sys::wake::unless_slept(bot.clone().listen(self.clone())).await {
                Some(cause) => return cause,
                None => self.report(bot.platform(), Some(LinkState::Retrying), "the machine slept"),
            }
        }
    }

    pub async fn close(&self) {
        let _none_in_flight = tokio::time::timeout(CLOSE_TIMEOUT, self.sending.write()).await;
        self.closed.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }

    /// The task is dropped where it stands when the gateway stops.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        let task: Pin<Box<dyn Future<Output = ()> + Send>> = Box::pin(task);
        self.tasks.spawn(self.closed.clone().run_until_cancelled_owned(task));
    }

    pub fn home(&self) -> &Home {
        self.api.home()
    }

    /// The settings follow the files, so that a change to an allowlist holds at once. While a file is
    /// broken, what was last read still holds.
    pub fn settings(&self) -> Arc<Settings> {
        let (stamp, mut current) = (SettingsStamp::of(self.home()), lock(&self.settings));
        if std::mem::replace(&mut current.0, stamp) != stamp
            && let Ok(settings) = self.api.unattended_settings()
        {
            current.1 = Arc::new(settings);
        }
        current.1.clone()
    }

    /// A user who is removed from the config stops being an owner at once.
    pub fn is_owner(&self, user: &str) -> bool {
        let has = |owners: &[String]| owners.iter().any(|owner| owner == user);
        has(&self.owners) && access::owners(&self.settings().config).is_ok_and(|now| has(&now))
    }

    /// Returns `None` if the platform is not set up, or has failed permanently.
    pub fn bot(&self, platform: Platform) -> Option<Arc<dyn Bot>> {
        let connection =
            self.connection(platform).filter(|connection| !connection.given_up.is_cancelled());
        connection.map(|connection| connection.bot.clone())
    }

    /// A platform that has refused its token is set up too, and its messages wait in the outbox.
    pub fn is_set_up(&self, platform: Platform) -> bool {
        self.connection(platform).is_some()
    }

    pub fn statuses(&self) -> Vec<PlatformStatus> {
        self.connections.iter().map(|connection| lock(&connection.status).clone()).collect()
    }

    pub fn connected(&self, platform: Platform, name: &str) {
        let Some(mut status) = self.connection(platform).map(|connection| lock(&connection.status))
        else {
            return;
        };
        if matches!(status.state, LinkState::Connecting | LinkState::Retrying) {
            tracing::info!("{platform}: connected as {name}");
            (status.state, status.bot) = (LinkState::Connected, Some(name.to_owned()));
        }
    }

    /// Records an error, and the platform's new state if that has changed.
    pub fn report(&self, platform: Platform, state: Option<LinkState>, error: &str) {
        let Some(connection) = self.connection(platform) else { return };
        let mut status = lock(&connection.status);
        if status.state == LinkState::Fatal {
            return;
        }
        let state = state.unwrap_or(status.state);
        if status.state != state || status.last_error.as_deref() != Some(error) {
            tracing::warn!("{platform}: {error}");
        }
        status.state = state;
        (status.last_error, status.last_error_at) = (Some(error.into()), Some(hermes_proto::now()));
        if state == LinkState::Fatal {
            connection.given_up.cancel();
        }
    }

    fn connection(&self, platform: Platform) -> Option<&BotConnection> {
        self.connections.iter().find(|connection| connection.bot.platform() == platform)
    }
}

/// Tries until the journal takes it, as it will once a full disk has room again.
pub async fn retry_until_ok<T, F: Future<Output = Result<T>>>(mut attempt: impl FnMut() -> F) -> T {
    let mut backoff = Backoff::default();
    loop {
        match attempt().await {
            Ok(value) => return value,
            Err(error) => tracing::error!("the gateway cannot use the journal: {error:#}"),
        }
        backoff.wait().await;
    }
}
