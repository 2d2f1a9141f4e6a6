//! Laptops: keeping the machine awake while agents run, and carrying on once it has slept.

use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures_util::FutureExt;
use futures_util::future::FusedFuture;
use hermes_home::Home;
use hermes_home::config::{KeepAwake, Settings};
use hermes_proto::text::one_line;
use hermes_sys::tasks;
use tokio::process::Command;
use tokio::sync::watch;
use tokio::time::timeout;

use super::Sessions;

/// Shorter work takes no inhibitor, and a shorter gap in the work gives none up.
const DEBOUNCE: Duration = Duration::from_secs(1);

/// Counts the agents that have a step to do.
#[derive(Clone, Default)]
pub struct ActiveRunners(watch::Sender<usize>);

/// Counts as one active runner until it is dropped.
pub struct ActiveGuard(watch::Sender<usize>);

impl ActiveRunners {
    pub fn begin(&self) -> ActiveGuard {
        self.0.send_if_modified(|count| std::mem::replace(count, *count + 1) == 0);
        ActiveGuard(self.0.clone())
    }

    pub async fn until_busy(&self) {
        let _ = self.0.subscribe().wait_for(|count| *count > 0).await.map(drop);
    }

    /// Resolves once there has been work, or none, for a while.
    async fn debounced(&self, busy: bool) {
        let mut counts = self.0.subscribe();
        loop {
            let _ = counts.wait_for(|count| (*count > 0) == busy).await;
            if timeout(DEBOUNCE, counts.wait_for(|count| (*count > 0) != busy)).await.is_err() {
                return;
            }
        }
    }
}

impl Drop for ActiveGuard {
    fn drop(&mut self) {
        self.0.send_if_modified(|count| std::mem::replace(count, *count - 1) == 1);
    }
}

pub async fn follow_sleep(sessions: Arc<Sessions>) {
    let on_wake = |slept: Duration| {
        tracing::info!("the machine slept for {} s", slept.as_secs());
        sessions.services.models.slept(slept);
        sessions.apply_to_all(move |tree| tree.slept(slept.as_secs_f64()));
    };
    // An owner looks at the clock whenever it has a command, so an empty one is enough.
    let tell_owners = async {
        let mut jumps = hermes_sys::wake::jumps();
        while jumps.changed().await.is_ok() {
            sessions.apply_to_all(|_| ());
        }
    };
    tokio::select! {
        Err(error) = hermes_sys::wake::watch(on_wake) => {
            tracing::warn!("cannot tell when the machine sleeps: {error}");
        }
        () = tell_owners => {}
    }
}

pub async fn keep_awake(home: Home, activity: ActiveRunners) {
    let mut logged = Vec::new();
    loop {
        activity.debounced(true).await;
        let config = Settings::load(&home, &Default::default()).unwrap_or_default().config;
        // logind grants `idle` to anyone, and the others as its policy says.
        let inhibitors: &[&str] = match config.power.keep_awake {
            KeepAwake::Off => &[],
            KeepAwake::Idle => &["idle"],
            KeepAwake::Lid => &["idle:handle-lid-switch", "idle"],
            KeepAwake::Always => &["idle:sleep:handle-lid-switch", "idle:sleep", "idle"],
        };
        let mut rest = std::pin::pin!(activity.debounced(false).fuse());
        for what in inhibitors {
            let Err(error) = inhibit(what, home.name(), rest.as_mut()).await else { break };
            if !logged.contains(what) {
                tracing::info!("cannot keep the machine awake ({what}): {error:#}");
                logged.push(what);
            }
        }
        if !rest.is_terminated() {
            rest.await;
        }
    }
}

/// logind's lock lasts as long as `cat`, which ends when its input does: so at the latest with the
/// daemon, however that ends.
async fn inhibit(what: &str, profile: &str, until: impl Future<Output = ()>) -> Result<()> {
    let mut command = Command::new("systemd-inhibit");
    command.args([&format!("--what={what}"), "--mode=block", "--who=Hermes"]);
    command.args([&format!("--why=Agents of the profile {profile} are at work"), "cat"]);
    let needed = ["PATH", "HOME", "DBUS_SYSTEM_BUS_ADDRESS"];
    command
        .env_clear()
        .envs(needed.iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
    command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped());
    let mut child = command.process_group(0).spawn().context("cannot start systemd-inhibit")?;
    let _stdin = child.stdin.take();
    // A task of its own, so that the process is reaped also after this has returned.
    let ended = tasks::spawn(child.wait_with_output());
    tokio::select! {
        () = until => Ok(()),
        ended = ended => {
            let ended = ended??;
            bail!("{}; {}", one_line(&String::from_utf8_lossy(&ended.stderr), 200), ended.status)
        }
    }
}
