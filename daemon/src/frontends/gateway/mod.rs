//! The chat platforms: a frontend that turns their updates into calls of the API, and events back.
//!
//! In: a platform's listener journals each update, and `intake` handles those of a chat in order.
//! Out: `relay`, `notifications` and `finished_work` turn events into messages in the outbox, and
//! `sender` sends them.

mod access;
mod bot;
mod card_endings;
mod card_wording;
mod commands;
mod custom_commands;
mod discord;
mod finished_work;
mod http;
mod inbox;
mod intake;
mod kanban;
pub mod lock_holder;
mod markup;
mod notifications;
mod options;
mod parts;
mod prompt;
mod rate_limit;
mod relay;
mod report;
mod sender;
mod state;
mod telegram;
mod update;
mod uploads;
mod wording;
mod workers;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use hermes_home::Home;
use hermes_home::config::Settings;
use hermes_home::gateway::{GatewaySwitch, locks};
use hermes_proto::error::Error;
use hermes_proto::gateway::Platform;
use hermes_proto::hint::HERMES;
use hermes_proto::methods::{GatewayStatus, LinkState, StartGateway};
use hermes_sys::sync::lock;
use hermes_sys::tasks;

use self::bot::{Account, Bot};
use self::finished_work::EndRecorder;
use self::lock_holder::LockHolder;
use self::state::GatewayState;
use crate::api::Api;

/// A service manager signals the holder and the daemon together, which does not mean "turn it off".
const SHUTDOWN_GRACE: Duration = Duration::from_secs(1);

/// Starts and stops the connections to the chat platforms.
pub struct Gateway {
    api: Api,
    running: tokio::sync::Mutex<Option<RunningGateway>>,
    /// Why the gateway did not start with the daemon.
    failure: Mutex<Option<String>>,
    /// This runs once there are owners, whether the gateway is on or off.
    recorder: Mutex<Option<EndRecorder>>,
}

struct RunningGateway {
    state: Arc<GatewayState>,
    accounts: Vec<Account>,
    locks: Vec<locks::TokenLock>,
    holder: LockHolder,
}

impl Gateway {
    /// Connects if a person has left the gateway on. Work may have finished since `daemon_started_at`.
    pub async fn recover(api: Api, daemon_started_at: f64) -> Arc<Self> {
        let (running, failure, recorder) = Default::default();
        let gateway = Arc::new(Self { api, running, failure, recorder });
        let switch = GatewaySwitch::read(gateway.home()).unwrap_or_default();
        gateway.record_ends(&switch.owners, daemon_started_at);
        if switch.on {
            let mut running = gateway.running.lock().await;
            let opened =
                async { gateway.open(gateway.api.unattended_settings()?, switch.owners).await };
            match opened.await {
                Ok(opened) => *running = Some(opened),
                Err(error) => {
                    tracing::error!("the gateway did not start: {error:#}");
                    *lock(&gateway.failure) = Some(format!("{error:#}"));
                }
            }
        }
        gateway
    }

    pub async fn start(self: &Arc<Self>, params: StartGateway) -> Result<GatewayStatus, Error> {
        let mut running = self.running.lock().await;
        self.api.check_not_draining()?;
        if let Some(env) = &params.env {
            self.api.save_unattended_environment(env).map_err(Error::of_config)?;
        }
        let settings = self.api.unattended_settings().map_err(Error::of_config)?;
        let owners = access::owners(&settings.config).map_err(Error::of_config)?;
        let accounts = Account::all(&settings).map_err(Error::of_config)?;
        let warnings = self.warnings(&settings, &accounts);
        let is_current = running.as_ref().is_some_and(|now| {
            let gave_up =
                now.state.statuses().iter().any(|connection| connection.state == LinkState::Fatal);
            now.accounts == accounts && now.state.owners == owners && !gave_up
        });
        if !is_current || params.restart == Some(true) {
            close(running.take()).await;
            let opened = self.open(settings, owners).await;
            *lock(&self.failure) = opened.as_ref().err().map(|error| format!("{error:#}"));
            *running = Some(opened.map_err(Error::of_config)?);
        }
        drop(running);
        Ok(GatewayStatus { warnings, ..self.status().await? })
    }

    pub async fn stop(&self) -> Result<GatewayStatus, Error> {
        {
            let mut running = self.running.lock().await;
            close(running.take()).await;
            GatewaySwitch::turn_off(self.home())?;
        }
        self.status().await
    }

    /// Disconnects because the daemon is ending, and leaves the gateway switched on.
    pub async fn suspend(&self) {
        close(self.running.lock().await.take()).await;
        let recorder = lock(&self.recorder).take();
        if let Some(recorder) = recorder {
            recorder.stop().await;
        }
    }

    fn record_ends(&self, owners: &[String], since: f64) {
        if !owners.is_empty() {
            lock(&self.recorder).get_or_insert_with(|| EndRecorder::start(self.api.clone(), since));
        }
    }

    pub async fn status(&self) -> Result<GatewayStatus, Error> {
        let waiting = self.api.outbox().recipients().await?;
        let running = self.running.lock().await;
        let enabled = GatewaySwitch::read(self.home()).is_some_and(|switch| switch.on);
        let connections = running.iter().flat_map(|running| running.state.statuses());
        Ok(GatewayStatus {
            running: running.is_some(),
            enabled,
            pid: running.as_ref().map(|running| running.holder.pid),
            error: lock(&self.failure).clone().filter(|_| enabled && running.is_none()),
            platforms: connections.collect(),
            unsent: waiting.iter().map(|(_, count)| count).sum(),
            warnings: Vec::new(),
        })
    }

    async fn open(
        self: &Arc<Self>,
        settings: Settings,
        owners: Vec<String>,
    ) -> Result<RunningGateway> {
        let accounts = Account::all(&settings)?;
        let connect = |account: &Account| {
            Ok(match account.platform {
                Platform::Telegram => Arc::new(telegram::Telegram::new(account)?) as Arc<dyn Bot>,
                Platform::Discord => Arc::new(discord::Discord::new(account)?),
            })
        };
        let bots = accounts.iter().map(connect).collect::<Result<Vec<_>>>()?;
        let holder = LockHolder::start(self.home())?;
        let (home, pid, folder) = (self.home().clone(), holder.pid, locks::folder(&settings.env)?);
        let (wanted, chosen) = (accounts.clone(), owners.clone());
        let locks = tasks::spawn_blocking(move || {
            let take = |Account { platform, token, .. }: &Account| {
                let now = jiff::Timestamp::now().strftime("%Y-%m-%dT%H:%M:%S+00:00").to_string();
                locks::take(
                    &folder,
                    &locks::TokenLockRequest { platform: *platform, token, home: &home, pid, now },
                )
            };
            let locks = wanted.iter().map(take).collect::<Result<Vec<_>>>()?;
            let start_time = locks::start_time(pid.into()).context("hermes-gateway has ended")?;
            GatewaySwitch { on: true, owners: chosen, pid, start_time }.write(&home).map(|()| locks)
        });
        let locks = locks.await??;
        self.record_ends(&owners, hermes_proto::now());
        let state = GatewayState::open(self.api.clone(), settings, owners, bots);
        let (gateway, ended) = (self.clone(), holder.ended.clone());
        tasks::spawn(async move {
            ended.cancelled().await;
            gateway.holder_ended(pid).await;
        });
        Ok(RunningGateway { state, accounts, locks, holder })
    }

    /// The locks are void now, and ending their holder is how the Python program stops a gateway.
    async fn holder_ended(&self, pid: u32) {
        let mut running = self.running.lock().await;
        let Some(orphaned) = running.take_if(|running| running.holder.pid == pid) else { return };
        close(Some(orphaned)).await;
        let draining = self.api.draining().cancelled();
        if tokio::time::timeout(SHUTDOWN_GRACE, draining).await.is_err() {
            tracing::warn!("hermes-gateway (pid {pid}) was ended, so the gateway is off");
            if let Err(error) = GatewaySwitch::turn_off(self.home()) {
                tracing::error!("{error:#}");
            }
        }
    }

    fn warnings(&self, settings: &Settings, accounts: &[Account]) -> Vec<String> {
        let mut warnings = Vec::new();
        if accounts.is_empty() {
            warnings.push(
                format!("no bot has a token; run `{HERMES} config set TELEGRAM_BOT_TOKEN …` or the same for \
                 DISCORD_BOT_TOKEN, and start again"),
            );
        }
        let files_alone = Settings::load(self.home(), &Default::default()).unwrap_or_default();
        let model = hermes_model::Endpoint::for_root(settings, &Default::default());
        if model.is_err() {
            warnings
                .push(format!("chats cannot be answered without a model; run `{HERMES} setup`"));
        }
        let used = |value: &str| {
            model.as_ref().is_ok_and(|model| model.key() == Some(value))
                || accounts.iter().any(|account| account.token == value)
        };
        for (name, value) in settings.env.iter() {
            if !files_alone.env.contains_key(name) && used(value.trim()) {
                warnings.push(format!(
                    "{name} is set only in this shell, so a crash or a reboot loses it; put it in {}",
                    self.home().dotenv().display()
                ));
            }
        }
        warnings
    }

    fn home(&self) -> &Home {
        self.api.home()
    }
}

/// The locks are released only after all of the bots' tasks have ended.
async fn close(running: Option<RunningGateway>) {
    if let Some(RunningGateway { state, locks, holder, .. }) = running {
        state.close().await;
        drop(locks);
        holder.end().await;
    }
}
