//! The `daytona` backend, on version 2 of its API. Names are not unique there, so ids are
//! remembered.

mod toolbox;

use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, bail, ensure};
use async_trait::async_trait;
use reqwest::Method;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use self::toolbox::Toolbox;
use super::api::{CloudApi, CloudService, if_found};
use super::saved_id::{CreateRoute, SavedId};
use super::{PollBackoff, remove_hermes_home, service_idle_timeout};
use crate::lock;
use crate::remote::{BackendKind, Machine, MachineProperties, MachineScope, MachineSpec};
use crate::script::Output;

const DAYTONA: CloudService = CloudService {
    name: "Daytona",
    url: "https://api.daytona.com",
    url_variable: "DAYTONA_V2_API_URL",
    key_variable: "DAYTONA_API_KEY",
};
const CREATE_ROUTE: CreateRoute = CreateRoute { path: &["sandboxes"], header: "idempotency-key" };

/// Each session has a sandbox, so stopped ones would pile up if they were kept for good.
const KEPT_SECONDS: u64 = 30 * 86_400;

pub const KIND: BackendKind = BackendKind {
    name: "daytona",
    scope: MachineScope::Session,
    lacks: &[],
    start_dir: |_| "~",
    machine: |spec| {
        Ok(Box::new(DaytonaSandbox {
            api: CloudApi::new(&DAYTONA, &spec.env)?,
            saved_id: SavedId::new(spec, "daytona", &spec.name),
            spec: spec.clone(),
            toolbox: Mutex::default(),
        }))
    },
};

struct DaytonaSandbox {
    api: CloudApi,
    saved_id: SavedId,
    spec: MachineSpec,
    toolbox: Mutex<Option<Arc<Toolbox>>>,
}

#[async_trait]
impl Machine for DaytonaSandbox {
    async fn find(&self) -> Result<bool> {
        let Some(id) = self.saved_id.resolve(&self.api, &CREATE_ROUTE).await? else {
            let search = self.api.get(&["sandboxes", "search"]).query("limit", "1");
            return if_found(search.value().await).map(|_| false);
        };
        Ok(self.refresh(&id).await?["status"] == "running")
    }

    async fn create(&self) -> Result<()> {
        if let Some(id) = self.saved_id.resolve(&self.api, &CREATE_ROUTE).await? {
            let mut sandbox = self.wait_until_stable(&id).await?;
            if let Some(status @ ("stopped" | "paused")) = sandbox["status"].as_str() {
                self.act(&id, if status == "stopped" { "start" } else { "resume" }).await?;
                self.extend_expiry(&id).await;
                let (mut backoff, before) = (PollBackoff::slow(), sandbox["status"].clone());
                while sandbox["status"] == before {
                    backoff.wait_for("the sandbox to start again").await?;
                    sandbox = self.wait_until_stable(&id).await?;
                }
            }
            if sandbox["status"] == "running" {
                return Ok(());
            }
            self.delete(&id).await?;
        }
        let image = self.image().await.context("check terminal.daytona_image")?;
        let id = self.saved_id.create(&self.api, &CREATE_ROUTE, self.creation_body(&image)).await.context(
            "cannot make a sandbox; check terminal.container_cpu, container_memory and container_disk",
        )?;
        let sandbox = self.wait_until_stable(&id).await?;
        if sandbox["status"] != "running" {
            self.delete(&id).await?;
            bail!("the new sandbox did not start: {}", self.reason(&sandbox));
        }
        Ok(())
    }

    async fn exec(&self, script: &str) -> Result<Output> {
        self.toolbox()?.exec(script).await
    }

    async fn upload(&self, path: &str, text: &str) -> Result<()> {
        self.toolbox()?.upload(path, text).await
    }

    async fn remove(&self) -> Result<()> {
        let Some(id) = self.saved_id.resolve(&self.api, &CREATE_ROUTE).await? else {
            return Ok(());
        };
        if !self.spec.terminal.container_persistent {
            return self.delete(&id).await;
        }
        match self.wait_until_stable(&id).await?["status"].as_str() {
            Some("stopped" | "paused") => Ok(()),
            Some("running") => {
                remove_hermes_home(self).await;
                self.act(&id, "stop").await
            }
            _ => self.delete(&id).await,
        }
    }

    fn properties(&self) -> MachineProperties {
        MachineProperties { outlives_daemon: true, ..MachineProperties::default() }
    }
}

impl DaytonaSandbox {
    /// Returns the sandbox, or null if it is gone. If it runs, its toolbox is used from now on.
    async fn refresh(&self, id: &str) -> Result<Value> {
        let sandbox = if_found(self.api.get(&["sandboxes", id]).value().await)?.unwrap_or_default();
        if sandbox["status"] == "running" {
            let url =
                sandbox["toolbox_proxy_url"].as_str().context("the sandbox has no toolbox")?;
            *lock(&self.toolbox) = Some(Arc::new(Toolbox::new(&self.api, id, url)));
        }
        Ok(sandbox)
    }

    async fn wait_until_stable(&self, id: &str) -> Result<Value> {
        // A status that is new to us must not pass for a failure, which would cost the disk.
        const STABLE: &[&str] = &["running", "stopped", "paused", "failed", "lost", "deleted"];
        let mut backoff = PollBackoff::slow();
        loop {
            let sandbox = self.refresh(id).await?;
            match sandbox["status"].as_str().filter(|status| !STABLE.contains(status)) {
                Some(status) => {
                    backoff.wait_for(&format!("the sandbox, which is {status}")).await?
                }
                None => return Ok(sandbox),
            }
        }
    }

    /// The id of Daytona's copy of the image. It has no name, so it expires when unused.
    async fn image(&self) -> Result<String> {
        let reference = &self.spec.terminal.daytona_image;
        let digest = format!("{:x}", Sha256::digest(reference));
        let saved_id = SavedId::new(&self.spec, "daytona", &format!("image-{}", &digest[..16]));
        let (mut known, mut pulled, mut backoff) = (saved_id.id(), false, PollBackoff::slow());
        loop {
            if let Some(id) = &known {
                let image = self.api.get(&["images", id]).value().await;
                let image = if_found(image)?.unwrap_or_default();
                match image["status"].as_str() {
                    Some("ready") => return Ok(id.clone()),
                    Some("pending" | "building") => {
                        backoff.wait_for("Daytona to pull the image").await?;
                        continue;
                    }
                    _ if pulled => bail!("cannot pull {reference}: {}", self.reason(&image)),
                    _ => {}
                }
            }
            let source = json!({"source": {"type": "registry", "ref": reference}});
            let image = self.api.post(&["images"], &source).slow().value().await?;
            let id = image["id"].as_str().context("the new image has no id")?;
            saved_id.remember(id)?;
            (known, pulled) = (Some(id.into()), true);
        }
    }

    fn creation_body(&self, image: &str) -> Value {
        let MachineSpec { name, terminal, home_id, session, .. } = &self.spec;
        let mut creation_body = json!({
            "name": name,
            "image": image,
            "labels": {"hermes-home": home_id, "hermes-session": session},
            "persistent": terminal.container_persistent,
            "lifecycle_policy": {
                "idle_expiry_seconds": service_idle_timeout(terminal).as_secs(),
                "on_idle_timeout": if terminal.container_persistent { "stop" } else { "delete" },
                "timeout_seconds": KEPT_SECONDS,
                "on_timeout": "delete",
            },
        });
        // The first three only reserve. Without the others a sandbox may grow to 16 cores and more.
        let sizes = [
            ("cpu", json!(terminal.container_cpu)),
            ("memory_mib", json!(terminal.container_memory)),
            ("disk_mib", json!(terminal.container_disk)),
            ("cores_max", json!((terminal.container_cpu * 2.0).ceil() / 2.0)),
            ("memory_max_mib", json!(terminal.container_memory)),
            ("disk_max_mib", json!(terminal.container_disk)),
        ];
        for (key, size) in sizes.into_iter().filter(|(_, size)| size.as_f64() > Some(0.0)) {
            creation_body[key] = size;
        }
        creation_body
    }

    async fn extend_expiry(&self, id: &str) {
        let request = self.api.request(Method::PATCH, &["sandboxes", id, "lifecycle-policy"]);
        let request = request.json(&json!({"timeout_seconds": KEPT_SECONDS})).repeatable();
        if let Err(error) = request.value().await {
            tracing::warn!("cannot put off the expiry of {}: {error:#}", self.spec.name);
        }
    }

    async fn act(&self, id: &str, action: &str) -> Result<()> {
        let request = self.api.request(Method::POST, &["sandboxes", id, action]);
        if_found(request.repeatable().slow().value().await).map(drop)
    }

    async fn delete(&self, id: &str) -> Result<()> {
        let request = self.api.request(Method::DELETE, &["sandboxes", id]);
        if let Err(error) = if_found(request.repeatable().slow().value().await) {
            let status = self.refresh(id).await?["status"].take();
            ensure!(status == "deleting" || status == "deleted", error);
        }
        self.saved_id.forget();
        Ok(())
    }

    fn toolbox(&self) -> Result<Arc<Toolbox>> {
        lock(&self.toolbox).clone().context("the sandbox is not running")
    }

    fn reason(&self, thing: &Value) -> String {
        self.api.quote(thing["error"].as_str().or(thing["status"].as_str()).unwrap_or("it is gone"))
    }
}
