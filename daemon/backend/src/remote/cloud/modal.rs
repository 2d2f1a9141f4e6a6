//! The `modal` backend. Modal has no public API but its SDKs, so a child process runs the Python one.

mod bridge;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use tokio::sync::Mutex;

use self::bridge::Bridge;
use super::memo::Memo;
use super::{SLOW, backstop, take_back_provisions};
use crate::remote::{Kind, Machine, Scope, Site, Traits};
use crate::script::{Output, quote};

/// This includes the start of Python.
const QUICK: Duration = Duration::from_secs(60);

pub const KIND: Kind = Kind {
    name: "modal",
    scope: Scope::Session,
    lacks: &[],
    start_dir: |_| "/root",
    machine: |site| {
        let mode = &site.terminal.modal_mode;
        ensure!(
            ["auto", "direct"].contains(&mode.as_str()),
            "terminal.modal_mode is `{mode}`; set it to auto, direct or managed"
        );
        let snapshot = Memo::new(site, "modal", &site.name);
        Ok(Box::new(Sandbox { site: site.clone(), snapshot, bridge: Mutex::default() }))
    },
};

struct Sandbox {
    site: Site,
    snapshot: Memo,
    bridge: Mutex<Option<Arc<Bridge>>>,
}

#[async_trait]
impl Machine for Sandbox {
    async fn find(&self) -> Result<bool> {
        Ok(self.ask("find", json!({}), QUICK).await? == true)
    }

    async fn create(&self) -> Result<()> {
        let Site { terminal, home_id, session, .. } = &self.site;
        let order = json!({
            "image": terminal.modal_image,
            "snapshot": self.snapshot.id().filter(|_| terminal.container_persistent),
            "cpu": terminal.container_cpu,
            "memory": terminal.container_memory,
            "idle_timeout": backstop(terminal).as_secs(),
            "tags": {"hermes-home": home_id, "hermes-session": session},
        });
        let made = self.ask("create", order, SLOW).await;
        made.map(drop).context("cannot make a sandbox; check terminal.modal_image")
    }

    async fn exec(&self, script: &str) -> Result<Output> {
        self.run("exec sh", script).await
    }

    async fn upload(&self, path: &str, text: &str) -> Result<()> {
        let write = format!("umask 077; set -C; cat >{} && echo written", quote(path));
        let said = self.run(&write, text).await?.try_concat().await?;
        ensure!(said.trim_ascii() == b"written", "cannot write in /tmp");
        Ok(())
    }

    async fn remove(&self) -> Result<()> {
        if self.site.terminal.container_persistent && self.find().await? {
            take_back_provisions(self).await;
            let saved = self.ask("snapshot", json!({}), QUICK).await;
            let saved = saved.and_then(|id| self.snapshot.remember(id.as_str().context("no id")?));
            if let Err(error) = saved {
                tracing::warn!("the files of {} are not kept: {error:#}", self.site.name);
            }
        }
        self.ask("terminate", json!({}), QUICK).await.map(drop)
    }

    fn traits(&self) -> Traits {
        Traits { outlives_daemon: true, ..Traits::default() }
    }
}

impl Sandbox {
    /// One that has died is replaced, and the new one finds the sandbox by its name.
    async fn bridge(&self) -> Result<Arc<Bridge>> {
        let mut bridge = self.bridge.lock().await;
        match bridge.as_ref().filter(|bridge| bridge.is_alive()) {
            Some(bridge) => Ok(bridge.clone()),
            None => Ok(bridge.insert(Arc::new(Bridge::start(&self.site)?)).clone()),
        }
    }

    async fn ask(&self, action: &str, arguments: Value, limit: Duration) -> Result<Value> {
        let bridge = self.bridge().await?;
        let answer = tokio::time::timeout(limit, bridge.ask(action, arguments)).await;
        answer.ok().context("Modal does not answer; check the network")?
    }

    async fn run(&self, command: &str, input: &str) -> Result<Output> {
        let process = Process { bridge: self.bridge().await?, handle: fastrand::u64(..) };
        let arguments = json!({"handle": process.handle, "command": command, "text": input});
        let started = tokio::time::timeout(QUICK * 2, process.bridge.ask("start", arguments)).await;
        started.ok().context("Modal does not answer; check the network")??;
        let next = |process: Process| async move {
            let data = process.bridge.ask("read", json!({"handle": process.handle})).await?;
            let data = data.as_str().map(|data| BASE64_STANDARD.decode(data)).transpose()?;
            Ok(data.map(|data| (data, process)))
        };
        Ok(stream::try_unfold(process, next).boxed())
    }
}

/// Its output is asked for piece by piece, so that a slow reader holds up no other.
struct Process {
    bridge: Arc<Bridge>,
    handle: u64,
}

impl Drop for Process {
    fn drop(&mut self) {
        self.bridge.tell("close", json!({"handle": self.handle}));
    }
}
