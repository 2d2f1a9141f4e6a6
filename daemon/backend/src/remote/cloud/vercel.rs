//! The `vercel_sandbox` backend. A sandbox has our name, and runs in one session after another.

mod logs;

use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail, ensure};
use async_trait::async_trait;
use flate2::Compression;
use flate2::write::GzEncoder;
use reqwest::Method;
use serde_json::json;

use self::logs::VercelLogs;
use super::api::{ApiRequest, CloudApi, CloudService, code_of, if_found, status_of, unset};
use super::{PollBackoff, remove_hermes_home, service_idle_timeout};
use crate::lock;
use crate::remote::{BackendKind, Machine, MachineProperties, MachineScope, MachineSpec};
use crate::script::Output;

const VERCEL: CloudService = CloudService {
    name: "Vercel",
    url: "https://vercel.com/api",
    url_variable: "VERCEL_SANDBOX_API_URL",
    key_variable: "VERCEL_TOKEN",
};

/// The longest session that every plan allows.
const MAX_SESSION_LENGTH: Duration = Duration::from_secs(45 * 60);
const MEGABYTES_A_CPU: u64 = 2048;
/// How often a session in use has its end put off.
const RENEWAL: Duration = Duration::from_secs(60);

pub const KIND: BackendKind = BackendKind {
    name: "vercel_sandbox",
    scope: MachineScope::Session,
    lacks: &[],
    start_dir: |_| "/vercel/sandbox",
    machine: |spec| {
        ensure!(
            spec.terminal.vercel_image.is_none() || spec.terminal.vercel_runtime.is_none(),
            "terminal.vercel_image and vercel_runtime exclude each other; unset vercel_runtime"
        );
        let needed = |name| {
            let value = spec.env.value(name).map(String::from).with_context(|| unset(name));
            value.context("the vercel_sandbox backend cannot be used")
        };
        Ok(Box::new(VercelSandbox {
            api: CloudApi::new(&VERCEL, &spec.env)?,
            team: needed("VERCEL_TEAM_ID")?,
            project: needed("VERCEL_PROJECT_ID")?,
            spec: spec.clone(),
            session: Mutex::default(),
        }))
    },
};

struct VercelSandbox {
    api: CloudApi,
    team: String,
    project: String,
    spec: MachineSpec,
    session: Mutex<Option<Arc<VercelSession>>>,
}

struct VercelSession {
    api: CloudApi,
    team: String,
    id: String,
    /// How far ahead its end is kept.
    margin: Duration,
    end: Mutex<SystemTime>,
}

#[async_trait]
impl Machine for VercelSandbox {
    async fn find(&self) -> Result<bool> {
        Ok(self.refresh(false).await?.as_deref() == Some("running"))
    }

    async fn create(&self) -> Result<()> {
        if !self.spec.terminal.container_persistent {
            self.delete().await?;
        }
        let (mut backoff, mut requested) = (PollBackoff::slow(), false);
        loop {
            let status = self.refresh(!requested).await;
            match (code_of(&status), requested) {
                (Some("sandbox_stopping" | "sandbox_snapshotting"), _) => {}
                // Only a sandbox whose saved disk has expired may be deleted to make way.
                (Some("snapshot_not_found"), false) => self.delete().await?,
                _ => match status?.as_deref() {
                    Some("running") => return Ok(()),
                    Some("pending" | "stopping" | "snapshotting") => {}
                    Some(status) => bail!("the sandbox did not start: it is {status}"),
                    None if requested => bail!("the new sandbox has gone"),
                    None => {
                        self.request_creation().await?;
                        requested = true;
                        continue;
                    }
                },
            }
            backoff.wait_for("the sandbox to start").await?;
        }
    }

    /// The script goes as a file, since Vercel keeps a record of each command's arguments.
    async fn exec(&self, script: &str) -> Result<Output> {
        let path = format!("/tmp/.hermes-{:016x}", fastrand::u64(..));
        self.upload(&path, &format!("rm -f {path}\n{script}")).await?;
        let session = self.session()?;
        session.renew().await;
        let command = json!({
            "command": "sh", "args": [path], "env": {}, "sudo": false, "wait": true, "logs": true,
        });
        let lines = session.request(Method::POST, &["cmd"]).json(&command).slow().lines().await?;
        Ok(VercelLogs::follow(session, lines))
    }

    async fn upload(&self, path: &str, text: &str) -> Result<()> {
        let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
        let mut header = tar::Header::new_ustar();
        header.set_size(text.len() as u64);
        header.set_mode(0o600);
        archive.append_data(&mut header, path.trim_start_matches('/'), text.as_bytes())?;
        let (session, archive) = (self.session()?, archive.into_inner()?.finish()?);
        let request = session.request(Method::POST, &["fs", "write"]).header("x-cwd", "/");
        request.body("application/gzip", archive).repeatable().slow().value().await.map(drop)
    }

    async fn remove(&self) -> Result<()> {
        let Some(status) = self.refresh(false).await? else { return Ok(()) };
        let keep = self.spec.terminal.container_persistent;
        if keep && status == "running" {
            remove_hermes_home(self).await;
        }
        if matches!(status.as_str(), "running" | "pending") {
            let session = self.session()?;
            if_found(session.request(Method::POST, &["stop"]).repeatable().slow().value().await)?;
        }
        if keep { Ok(()) } else { self.delete().await }
    }

    fn properties(&self) -> MachineProperties {
        MachineProperties { outlives_daemon: true, ..MachineProperties::default() }
    }
}

impl VercelSandbox {
    /// The status of its latest session, which becomes the one in use.
    async fn refresh(&self, resume: bool) -> Result<Option<String>> {
        let request = self.request(Method::GET).query("resume", &resume.to_string());
        let answer = if resume { request.slow() } else { request }.value().await;
        if status_of(&answer) == Some(404) {
            return Ok(None);
        }
        if status_of(&answer) == Some(410) && !resume {
            return Ok(Some("stopped".into()));
        }
        let session = &answer?["session"];
        let field = |name| session[name].as_str().map(String::from);
        let (id, status) =
            field("id").zip(field("status")).context("the sandbox has no session")?;
        let time = |name| session[name].as_u64();
        let start = time("startedAt").or(time("requestedAt")).unwrap_or(0);
        let end = start.saturating_add(time("timeout").unwrap_or(0));
        *lock(&self.session) = Some(Arc::new(VercelSession {
            api: self.api.clone(),
            team: self.team.clone(),
            id,
            margin: self.margin(),
            end: Mutex::new(SystemTime::UNIX_EPOCH + Duration::from_millis(end)),
        }));
        Ok(Some(status))
    }

    async fn request_creation(&self) -> Result<()> {
        let MachineSpec { name, terminal, home_id, session, .. } = &self.spec;
        let for_memory = terminal.container_memory.div_ceil(MEGABYTES_A_CPU);
        let cpus = (terminal.container_cpu.ceil() as u64).max(for_memory).min(1024);
        let mut body = json!({
            "projectId": self.project,
            "name": name,
            "timeout": self.margin().as_secs() * 1000,
            "resources": {"vcpus": cpus.next_power_of_two()},
            "persistent": terminal.container_persistent,
            "tags": {"hermes-home": home_id, "hermes-session": session},
        });
        if terminal.container_persistent {
            // Each stop saves the disk anew, and Vercel charges for every copy that it keeps.
            body["keepLastSnapshots"] = json!({"count": 1});
        }
        if let Some(image) = &terminal.vercel_image {
            body["image"] = image.as_str().into();
        }
        if let Some(runtime) = &terminal.vercel_runtime {
            body["runtime"] = runtime.as_str().into();
        }
        let version = if terminal.vercel_runtime.is_some() { "v2" } else { "v3" };
        let request = self.api.post(&[version, "sandboxes"], &body).query("teamId", &self.team);
        request.slow().value().await.map(drop).context(
            "cannot make a sandbox; check VERCEL_PROJECT_ID, terminal.vercel_image, \
             container_cpu and container_memory",
        )
    }

    async fn delete(&self) -> Result<()> {
        let request = self.request(Method::DELETE).query("deleteOrphanSnapshots", "true");
        if_found(request.slow().value().await).map(drop)
    }

    fn request(&self, method: Method) -> ApiRequest<'_> {
        let request = self.api.request(method, &["v2", "sandboxes", &self.spec.name]);
        request.query("teamId", &self.team).query("projectId", &self.project).repeatable()
    }

    fn session(&self) -> Result<Arc<VercelSession>> {
        lock(&self.session).clone().context("the sandbox is not running")
    }

    fn margin(&self) -> Duration {
        service_idle_timeout(&self.spec.terminal).min(MAX_SESSION_LENGTH)
    }
}

impl VercelSession {
    fn request(&self, method: Method, path: &[&str]) -> ApiRequest<'_> {
        let path = [&["v2", "sandboxes", "sessions", &self.id], path].concat();
        self.api.request(method, &path).query("teamId", &self.team)
    }

    /// Vercel ends a session at a fixed time, busy or not. Past the plan's limit this is refused,
    /// and the end then counts as a loss like any other.
    async fn renew(&self) {
        let wanted = SystemTime::now() + self.margin;
        let more = {
            let mut end = lock(&self.end);
            let more = wanted.duration_since(*end).unwrap_or_default();
            if more < RENEWAL {
                return;
            }
            *end = wanted;
            more.min(self.margin)
        };
        let body = json!({"duration": more.as_secs() * 1000});
        let request = self.request(Method::POST, &["extend-timeout"]).json(&body);
        if let Err(error) = request.value().await {
            tracing::warn!("cannot extend the session {}: {error:#}", self.id);
        }
    }
}
