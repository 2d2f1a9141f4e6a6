//! What the parts of a running gateway share.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use hermes_home::Home;
use hermes_home::config::{Settings, Stamp};
use hermes_proto::gateway::Platform;
use hermes_proto::ids::SessionId;
use hermes_proto::methods::{LinkState, PlatformStatus};
use hermes_sys::sync::lock;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::bot::Bot;
use super::courier::{self, Courier};
use super::lanes::Lanes;
use super::pace::Backoff;
use super::{access, intake, owners, relay};
use crate::api::Api;

/// For a message in flight to be noted as sent, so that the next start does not send it again.
const CLOSING_PATIENCE: Duration = Duration::from_secs(5);

pub struct Desk {
    pub api: Api,
    /// As a person last started the gateway with.
    pub owners: Vec<String>,
    pub opened_at: f64,
    pub intake: Lanes<String>,
    pub relay: Lanes<SessionId>,
    pub courier: Courier,
    /// Held for reading while a message is in flight.
    pub sending: tokio::sync::RwLock<()>,
    links: Vec<Link>,
    settings: Mutex<(Stamp, Arc<Settings>)>,
    tasks: TaskTracker,
    closed: CancellationToken,
}

struct Link {
    bot: Arc<dyn Bot>,
    status: Mutex<PlatformStatus>,
    given_up: CancellationToken,
}

impl Desk {
    pub fn open(
        api: Api,
        settings: Settings,
        owners: Vec<String>,
        bots: Vec<Arc<dyn Bot>>,
    ) -> Arc<Self> {
        let link = |bot: Arc<dyn Bot>| {
            let status = PlatformStatus {
                platform: bot.platform(),
                state: LinkState::Connecting,
                bot: None,
                last_error: None,
                last_error_at: None,
            };
            Link { bot, status: Mutex::new(status), given_up: CancellationToken::new() }
        };
        let desk = Arc::new(Self {
            api,
            owners,
            opened_at: hermes_proto::now(),
            intake: Lanes::default(),
            relay: Lanes::default(),
            courier: Courier::default(),
            sending: Default::default(),
            links: bots.into_iter().map(link).collect(),
            settings: Mutex::new((Stamp::default(), Arc::new(settings))),
            tasks: TaskTracker::new(),
            closed: CancellationToken::new(),
        });
        for Link { bot, given_up, .. } in &desk.links {
            let (own, bot, given_up) = (desk.clone(), bot.clone(), given_up.clone());
            desk.spawn(async move {
                let (platform, listening) = (bot.platform(), own.listen(bot));
                if let Some(cause) = given_up.run_until_cancelled(listening).await {
                    own.report(platform, Some(LinkState::Fatal), &cause);
                }
            });
        }
        desk.spawn(intake::resume(desk.clone()));
        desk.spawn(relay::run(desk.clone()));
        desk.spawn(owners::run(desk.clone()));
        desk.spawn(courier::run(desk.clone()));
        desk
    }

    /// Starts afresh after a sleep, rather than wait for a dead connection to time out.
    async fn listen(self: &Arc<Self>, bot: Arc<dyn Bot>) -> String {
        loop {
            match hermes_sys::wake::unless_slept(bot.clone().listen(self.clone())).await {
                Some(cause) => return cause,
                None => self.report(bot.platform(), Some(LinkState::Retrying), "the machine slept"),
            }
        }
    }

    pub async fn close(&self) {
        let _none_in_flight = tokio::time::timeout(CLOSING_PATIENCE, self.sending.write()).await;
        self.closed.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }

    /// The task is dropped where it stands when the gateway stops.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(self.closed.clone().run_until_cancelled_owned(task));
    }

    pub fn home(&self) -> &Home {
        self.api.home()
    }

    /// They follow the files, so that a change to an allowlist holds at once. While a file is
    /// broken, what was last read still holds.
    pub fn settings(&self) -> Arc<Settings> {
        let (stamp, mut current) = (Stamp::of(self.home()), lock(&self.settings));
        if std::mem::replace(&mut current.0, stamp) != stamp
            && let Ok(settings) = self.api.unattended_settings()
        {
            current.1 = Arc::new(settings);
        }
        current.1.clone()
    }

    /// One who is taken out of the config is no owner from then on.
    pub fn is_owner(&self, user: &str) -> bool {
        let has = |owners: &[String]| owners.iter().any(|owner| owner == user);
        has(&self.owners) && access::owners(&self.settings().config).is_ok_and(|now| has(&now))
    }

    /// None if the platform is not set up, or has been given up.
    pub fn bot(&self, platform: Platform) -> Option<Arc<dyn Bot>> {
        let link = self.link(platform).filter(|link| !link.given_up.is_cancelled());
        link.map(|link| link.bot.clone())
    }

    pub fn statuses(&self) -> Vec<PlatformStatus> {
        self.links.iter().map(|link| lock(&link.status).clone()).collect()
    }

    pub fn connected(&self, platform: Platform, name: &str) {
        let Some(mut status) = self.link(platform).map(|link| lock(&link.status)) else { return };
        if matches!(status.state, LinkState::Connecting | LinkState::Retrying) {
            tracing::info!("{platform}: connected as {name}");
            (status.state, status.bot) = (LinkState::Connected, Some(name.to_owned()));
        }
    }

    /// Notes an error, and the state that it leaves the platform in if that is another.
    pub fn report(&self, platform: Platform, state: Option<LinkState>, error: &str) {
        let Some(link) = self.link(platform) else { return };
        let mut status = lock(&link.status);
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
            link.given_up.cancel();
        }
    }

    fn link(&self, platform: Platform) -> Option<&Link> {
        self.links.iter().find(|link| link.bot.platform() == platform)
    }
}

/// Tries until the journal takes it, as it will once a full disk has room again.
pub async fn insist<T, F: Future<Output = Result<T>>>(mut attempt: impl FnMut() -> F) -> T {
    let mut backoff = Backoff::default();
    loop {
        match attempt().await {
            Ok(value) => return value,
            Err(error) => tracing::error!("the gateway cannot use the journal: {error:#}"),
        }
        backoff.wait().await;
    }
}
