//! The `managed_modal` backend: a Modal sandbox behind a gateway, which holds the Modal account.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use futures_util::{StreamExt, stream};
use hermes_home::config::Terminal;
use hermes_proto::env::Env;
use reqwest::Method;
use serde_json::{Value, json};

use super::api::{Api, Service, if_found, status_of};
use super::memo::{Counter, Memo};
use super::{Pace, backstop};
use crate::remote::{Ability, Kind, Machine, Scope, Site, Traits};
use crate::script::{Output, quote};

const GATEWAY: Service = Service {
    name: "the Modal gateway",
    url: "https://modal-gateway.nousresearch.com",
    url_variable: "MODAL_GATEWAY_URL",
    key_variable: "TOOL_GATEWAY_USER_TOKEN",
};
const COUNTER: Counter = Counter { path: &["v1", "sandboxes"], header: "x-idempotency-key" };
const LIFETIME: Duration = Duration::from_secs(3600);

pub const KIND: Kind = Kind {
    name: "managed_modal",
    scope: Scope::Session,
    lacks: &[Ability::Streaming, Ability::Upload, Ability::Input],
    start_dir: |_| "/root",
    machine: |site| {
        let (api, memo) =
            (Api::new(&GATEWAY, &site.env)?, Memo::new(site, "managed_modal", &site.name));
        Ok(Box::new(Managed { api, memo, site: site.clone() }))
    },
};

/// Whether `backend: modal` means this one.
pub fn is_chosen_by_mode(terminal: &Terminal, env: &Env) -> bool {
    let (mode, has_token) = (&terminal.modal_mode, env.value(GATEWAY.key_variable).is_some());
    terminal.backend == "modal" && (mode == "managed" || (mode == "auto" && has_token))
}

struct Managed {
    api: Api,
    memo: Memo,
    site: Site,
}

#[async_trait]
impl Machine for Managed {
    /// No route describes a sandbox, so this asks for something that does not exist to learn
    /// whether the gateway answers, and runs a command to learn whether the sandbox does.
    async fn find(&self) -> Result<bool> {
        if self.memo.settle(&self.api, &COUNTER).await?.is_none() {
            let nothing = self.api.get(&["v1", "sandboxes", &self.site.name, "execs", "none"]);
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
        let Site { name, terminal, .. } = &self.site;
        let mut order = json!({
            "image": terminal.modal_image,
            "cwd": "/root",
            "cpu": if terminal.container_cpu > 0.0 { terminal.container_cpu } else { 1.0 },
            "memoryMiB": if terminal.container_memory > 0 { terminal.container_memory } else { 5120 },
            "timeoutMs": LIFETIME.as_secs() * 1000,
            "idleTimeoutMs": backstop(terminal).min(LIFETIME).as_secs() * 1000,
            "persistentFilesystem": terminal.container_persistent,
            "logicalKey": name,
        });
        if terminal.container_disk > 0 {
            order["diskMiB"] = terminal.container_disk.into();
        }
        let made = self.memo.order(&self.api, &COUNTER, order).await;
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
            let said = self.api.quote(result["output"].as_str().unwrap_or_default());
            ensure!(result["returncode"] == 0, "cannot write in /tmp: {said}");
        }
        Ok(())
    }

    async fn remove(&self) -> Result<()> {
        if let Some(id) = self.memo.settle(&self.api, &COUNTER).await? {
            let body = json!({"snapshotBeforeTerminate": self.site.terminal.container_persistent});
            let request = self.api.post(&["v1", "sandboxes", &id, "terminate"], &body);
            let ended = request.repeatable().slow().value().await;
            if status_of(&ended) != Some(409) {
                if_found(ended)?;
            }
            self.memo.forget();
        }
        Ok(())
    }

    fn traits(&self) -> Traits {
        Traits { outlives_daemon: true, ..Traits::default() }
    }
}

impl Managed {
    async fn start(&self, command: &str, input: &str) -> Result<Exec> {
        let sandbox = self.memo.id().context("the sandbox has been removed")?;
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

/// Dropping one that has not finished cancels it.
struct Exec {
    api: Api,
    sandbox: String,
    id: String,
    state: Value,
}

impl Exec {
    async fn finish(mut self) -> Result<Value> {
        let mut pace = Pace::new(Duration::from_millis(250), LIFETIME);
        while !self.is_over() {
            pace.wait_for("the command").await?;
            let path = ["v1", "sandboxes", &self.sandbox, "execs", &self.id];
            self.state = self.api.get(&path).value().await?;
        }
        Ok(self.state.clone())
    }

    fn is_over(&self) -> bool {
        let status = self.state["status"].as_str();
        matches!(status, Some("completed" | "failed" | "cancelled" | "timeout"))
    }
}

impl Drop for Exec {
    fn drop(&mut self) {
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
        if !self.is_over() {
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
