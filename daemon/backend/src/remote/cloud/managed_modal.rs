//! The `managed_modal` backend: a Modal sandbox behind a gateway, which holds the Modal account.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use futures_util::{StreamExt, stream};
use hermes_home::config::Terminal;
use hermes_proto::env::Env;
use reqwest::Method;
use serde_json::{Value, json};

use super::api::{CloudApi, CloudService, if_found, status_of};
use super::saved_id::{CreateRoute, SavedId};
use super::{PollBackoff, service_idle_timeout};
use crate::remote::{
    BackendKind, Capability, Machine, MachineProperties, MachineScope, MachineSpec,
};
use crate::script::{Output, quote};

const GATEWAY: CloudService = CloudService {
    name: "the Modal gateway",
    url: "https://modal-gateway.nousresearch.com",
    url_variable: "MODAL_GATEWAY_URL",
    key_variable: "TOOL_GATEWAY_USER_TOKEN",
};
const CREATE_ROUTE: CreateRoute =
    CreateRoute { path: &["v1", "sandboxes"], header: "x-idempotency-key" };
const LIFETIME: Duration = Duration::from_secs(3600);

pub const KIND: BackendKind = BackendKind {
    name: "managed_modal",
    scope: MachineScope::Session,
    lacks: &[Capability::Streaming, Capability::Upload, Capability::Input],
    start_dir: |_| "/root",
    machine: |spec| {
        let (api, saved_id) =
            (CloudApi::new(&GATEWAY, &spec.env)?, SavedId::new(spec, "managed_modal", &spec.name));
        Ok(Box::new(GatewaySandbox { api, saved_id, spec: spec.clone() }))
    },
};

/// Whether `backend: modal` means this one.
pub fn is_chosen_by_mode(terminal: &Terminal, env: &Env) -> bool {
    let (mode, has_token) = (&terminal.modal_mode, env.value(GATEWAY.key_variable).is_some());
    terminal.backend == "modal" && (mode == "managed" || (mode == "auto" && has_token))
}

struct GatewaySandbox {
    api: CloudApi,
    saved_id: SavedId,
    spec: MachineSpec,
}

#[async_trait]
impl Machine for GatewaySandbox {
    /// No route describes a sandbox, so this asks for something that does not exist to learn
    /// whether the gateway answers, and runs a command to learn whether the sandbox does.
    async fn find(&self) -> Result<bool> {
        if self.saved_id.resolve(&self.api, &CREATE_ROUTE).await?.is_none() {
            let nothing = self.api.get(&["v1", "sandboxes", &self.spec.name, "execs", "none"]);
            let answer = nothing.value().await;
            return if status_of(&answer) == Some(400) {
                Ok(false)
            } else {
                if_found(answer).map(|_| false)
            };
        }
        let ran = async { self.start("true", "").await?.finish().await };
        let ran = tokio::time::timeout(Duration::from_secs(30), ran).await;
        let ran = ran.ok().context("the sandbox does not answer")?;
        if status_of(&ran) == Some(409) {
            return Ok(false);
        }
        Ok(if_found(ran)?.is_some_and(|result| result["returncode"] == 0))
    }

    async fn create(&self) -> Result<()> {
        self.remove().await?;
        let MachineSpec { name, terminal, .. } = &self.spec;
        let mut body = json!({
            "image": terminal.modal_image,
            "cwd": "/root",
            "cpu": if terminal.container_cpu > 0.0 { terminal.container_cpu } else { 1.0 },
            "memoryMiB": if terminal.container_memory > 0 { terminal.container_memory } else { 5120 },
            "timeoutMs": LIFETIME.as_secs() * 1000,
            "idleTimeoutMs": service_idle_timeout(terminal).min(LIFETIME).as_secs() * 1000,
            "persistentFilesystem": terminal.container_persistent,
            "logicalKey": name,
        });
        if terminal.container_disk > 0 {
            body["diskMiB"] = terminal.container_disk.into();
        }
        let made = self.saved_id.create(&self.api, &CREATE_ROUTE, body).await;
        made.map(drop).context("cannot make a sandbox; check terminal.modal_image")
    }

    async fn exec(&self, script: &str) -> Result<Output> {
        let exec = self.start("sh", script).await?;
        let output = async move {
            let result = exec.finish().await?;
            Ok(result["output"].as_str().unwrap_or_default().as_bytes().to_vec())
        };
        Ok(stream::once(output).boxed())
    }

    async fn upload(&self, path: &str, text: &str) -> Result<()> {
        let mut rest = text;
        while !rest.is_empty() {
            let piece;
            (piece, rest) = rest.split_at(rest.floor_char_boundary(512 * 1024));
            let append = format!("umask 077; cat >>{}", quote(path));
            let result = self.start(&append, piece).await?.finish().await?;
            let printed = self.api.quote(result["output"].as_str().unwrap_or_default());
            ensure!(result["returncode"] == 0, "cannot write in /tmp: {printed}");
        }
        Ok(())
    }

    async fn remove(&self) -> Result<()> {
        if let Some(id) = self.saved_id.resolve(&self.api, &CREATE_ROUTE).await? {
            let body = json!({"snapshotBeforeTerminate": self.spec.terminal.container_persistent});
            let request = self.api.post(&["v1", "sandboxes", &id, "terminate"], &body);
            let ended = request.repeatable().slow().value().await;
            if status_of(&ended) != Some(409) {
                if_found(ended)?;
            }
            self.saved_id.forget();
        }
        Ok(())
    }

    fn properties(&self) -> MachineProperties {
        MachineProperties { outlives_daemon: true, ..MachineProperties::default() }
    }
}

impl GatewaySandbox {
    async fn start(&self, command: &str, input: &str) -> Result<Exec> {
        let sandbox = self.saved_id.id().context("the sandbox has been removed")?;
        let id = uuid();
        let mut body = json!({
            "execId": id, "command": command, "cwd": "/", "timeoutMs": LIFETIME.as_secs() * 1000,
        });
        if !input.is_empty() {
            body["stdinData"] = input.into();
        }
        let mut exec = Exec { api: self.api.clone(), sandbox, id, state: Value::Null };
        let request = self.api.post(&["v1", "sandboxes", &exec.sandbox, "execs"], &body);
        exec.state = request.slow().value().await?;
        Ok(exec)
    }
}

/// A command at the gateway. Dropping one that has not finished cancels it.
struct Exec {
    api: CloudApi,
    sandbox: String,
    id: String,
    state: Value,
}

impl Exec {
    async fn finish(mut self) -> Result<Value> {
        let mut backoff = PollBackoff::new(Duration::from_millis(250), LIFETIME);
        while !self.has_finished() {
            backoff.wait_for("the command").await?;
            let path = ["v1", "sandboxes", &self.sandbox, "execs", &self.id];
            self.state = self.api.get(&path).value().await?;
        }
        Ok(self.state.clone())
    }

    fn has_finished(&self) -> bool {
        let status = self.state["status"].as_str();
        matches!(status, Some("completed" | "failed" | "cancelled" | "timeout"))
    }
}

impl Drop for Exec {
    fn drop(&mut self) {
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
        if !self.has_finished() {
            let (api, sandbox, id) = (self.api.clone(), self.sandbox.clone(), self.id.clone());
            runtime.spawn(async move {
                let path = ["v1", "sandboxes", &sandbox, "execs", &id, "cancel"];
                let _ = api.request(Method::POST, &path).repeatable().value().await;
            });
        }
    }
}

fn uuid() -> String {
    let hex = format!("{:032x}", fastrand::u128(..));
    format!("{}-{}-4{}-8{}-{}", &hex[..8], &hex[8..12], &hex[13..16], &hex[17..20], &hex[20..])
}
