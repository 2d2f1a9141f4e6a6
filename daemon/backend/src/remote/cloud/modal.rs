//! The `modal` backend. Modal has no public API but its SDKs, so a child process runs the Python
//! one.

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
use super::saved_id::SavedId;
use super::{LONG_TIMEOUT, remove_hermes_home, service_idle_timeout};
use crate::remote::{BackendKind, Machine, MachineProperties, MachineScope, MachineSpec};
use crate::script::{Output, quote};

/// This includes the start of Python.
const SHORT_TIMEOUT: Duration = Duration::from_secs(60);
/// The SDK would give up after 55 seconds. This is what the time for a removal leaves room for.
const SNAPSHOT_TIMEOUT: Duration = Duration::from_secs(100);

pub const KIND: BackendKind = BackendKind {
    name: "modal",
    scope: MachineScope::Session,
    lacks: &[],
    start_dir: |_| "/root",
    machine: |spec| {
        let mode = &spec.terminal.modal_mode;
        ensure!(
            ["auto", "direct"].contains(&mode.as_str()),
            "terminal.modal_mode is `{mode}`; set it to auto, direct or managed"
        );
        let snapshot = SavedId::new(spec, "modal", &spec.name);
        Ok(Box::new(ModalSandbox { spec: spec.clone(), snapshot, bridge: Mutex::default() }))
    },
};

struct ModalSandbox {
    spec: MachineSpec,
    snapshot: SavedId,
    bridge: Mutex<Option<Arc<Bridge>>>,
}

#[async_trait]
impl Machine for ModalSandbox {
    async fn find(&self) -> Result<bool> {
        Ok(self.ask("find", json!({}), SHORT_TIMEOUT).await? == true)
    }

    async fn create(&self) -> Result<()> {
        let MachineSpec { terminal, home_id, session, .. } = &self.spec;
        let arguments = json!({
            "image": terminal.modal_image,
            "snapshot": self.snapshot.id().filter(|_| terminal.container_persistent),
            "cpu": terminal.container_cpu,
            "memory": terminal.container_memory,
            "idle_timeout": service_idle_timeout(terminal).as_secs(),
            "tags": {"hermes-home": home_id, "hermes-session": session},
        });
        let made = self.ask("create", arguments, LONG_TIMEOUT).await;
        made.map(drop).context("cannot make a sandbox; check terminal.modal_image")
    }

    async fn exec(&self, script: &str) -> Result<Output> {
        self.run("exec sh", script).await
    }

    async fn upload(&self, path: &str, text: &str) -> Result<()> {
        let write = format!("umask 077; set -C; cat >{} && echo written", quote(path));
        let printed = self.run(&write, text).await?.try_concat().await?;
        ensure!(printed.trim_ascii() == b"written", "cannot write in /tmp");
        Ok(())
    }

    async fn remove(&self) -> Result<()> {
        if self.spec.terminal.container_persistent && self.find().await? {
            remove_hermes_home(self).await;
            let arguments = json!({"timeout": SNAPSHOT_TIMEOUT.as_secs()});
            let saved = self.ask("snapshot", arguments, SNAPSHOT_TIMEOUT).await;
            let saved = saved.and_then(|id| self.snapshot.remember(id.as_str().context("no id")?));
            if let Err(error) = saved {
                tracing::warn!("the files of {} are not kept: {error:#}", self.spec.name);
            }
        }
        self.ask("terminate", json!({}), SHORT_TIMEOUT).await.map(drop)
    }

    fn properties(&self) -> MachineProperties {
        MachineProperties { outlives_daemon: true, ..MachineProperties::default() }
    }
}

impl ModalSandbox {
    /// A bridge that has died is replaced, and the new one finds the sandbox by its name.
    async fn bridge(&self) -> Result<Arc<Bridge>> {
        let mut bridge = self.bridge.lock().await;
        match bridge.as_ref().filter(|bridge| bridge.is_alive()) {
            Some(bridge) => Ok(bridge.clone()),
            None => Ok(bridge.insert(Arc::new(Bridge::start(&self.spec)?)).clone()),
        }
    }

    async fn ask(&self, action: &str, arguments: Value, limit: Duration) -> Result<Value> {
        let bridge = self.bridge().await?;
        let answer = tokio::time::timeout(limit, bridge.ask(action, arguments)).await;
        answer.ok().context("Modal does not answer; check the network")?
    }

    async fn run(&self, command: &str, input: &str) -> Result<Output> {
        let process = ModalProcess { bridge: self.bridge().await?, handle: fastrand::u64(..) };
        let arguments = json!({"handle": process.handle, "command": command, "text": input});
        let started =
            tokio::time::timeout(SHORT_TIMEOUT * 2, process.bridge.ask("start", arguments)).await;
        started.ok().context("Modal does not answer; check the network")??;
        let next = |process: ModalProcess| async move {
            let data = process.bridge.ask("read", json!({"handle": process.handle})).await?;
            let data = data.as_str().map(|data| BASE64_STANDARD.decode(data)).transpose()?;
            Ok(data.map(|data| (data, process)))
        };
        Ok(stream::try_unfold(process, next).boxed())
    }
}

/// A process in the sandbox. Its output is fetched piece by piece, so that a slow reader holds
/// up no other.
struct ModalProcess {
    bridge: Arc<Bridge>,
    handle: u64,
}

impl Drop for ModalProcess {
    fn drop(&mut self) {
        self.bridge.tell("close", json!({"handle": self.handle}));
    }
}
