//! The server within a Daytona sandbox. It takes a short-lived token, and never the API key.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use futures_util::{StreamExt, stream};
use reqwest::Method;
use serde_json::{Value, json};
use tokio::sync::Mutex;

use crate::remote::cloud::Reconnection;
use crate::remote::cloud::api::{CloudApi, ResponseLines, status_of};
use crate::script::Output;

/// A variable carries the script, since arguments show in `ps` and in the process's record.
const RUN: &str = r#"_hs=$HERMES_SCRIPT; unset HERMES_SCRIPT; eval "$_hs""#;

/// A client of the server within one sandbox.
pub struct Toolbox {
    control: CloudApi,
    sandbox: String,
    url: String,
    api: Mutex<Option<CloudApi>>,
}

impl Toolbox {
    pub fn new(control: &CloudApi, sandbox: &str, template: &str) -> Self {
        let mut url = template.replace("{sandbox_id}", sandbox).replace("{sandboxId}", sandbox);
        if url == template {
            url = format!("{}/{sandbox}", template.trim_end_matches('/'));
        }
        Self { control: control.clone(), sandbox: sandbox.into(), url, api: Mutex::default() }
    }

    pub async fn exec(self: Arc<Self>, script: &str) -> Result<Output> {
        let body = &json!({
            "argv": ["sh", "-c", RUN], "env": {"HERMES_SCRIPT": script}, "keepLogs": "on_exit_ttl",
        });
        let start =
            |api: CloudApi| async move { api.post(&["processes"], body).slow().value().await };
        let process = self.with_token(start).await?;
        let process = process["id"].as_str().context("the new process has no id")?.to_owned();
        let (lines, cursor, reconnection) = Default::default();
        let logs = DaytonaLogs { toolbox: self, process, lines, cursor, reconnection };
        let next =
            |mut logs: DaytonaLogs| async move { Ok(logs.next().await?.map(|data| (data, logs))) };
        Ok(stream::try_unfold(logs, next).boxed())
    }

    pub async fn upload(&self, path: &str, text: &str) -> Result<()> {
        let content = &bytes::Bytes::copy_from_slice(text.as_bytes());
        let upload = |api: CloudApi| async move {
            let request = api.request(Method::POST, &["files", "upload"]).query("path", path);
            request.form_file("file", "script", content.clone()).repeatable().slow().value().await
        };
        self.with_token(upload).await.map(drop)
    }

    /// A request that is refused for its token did nothing, so it is sent again with a new one.
    async fn with_token<T, F>(&self, request: impl Fn(CloudApi) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let answer = request(self.api(false).await?).await;
        if status_of(&answer) == Some(401) { request(self.api(true).await?).await } else { answer }
    }

    async fn api(&self, renew: bool) -> Result<CloudApi> {
        let mut api = self.api.lock().await;
        if let Some(api) = api.as_ref().filter(|_| !renew) {
            return Ok(api.clone());
        }
        let mint = self.control.post(&["sandboxes", &self.sandbox, "access-token"], &json!({}));
        let minted = mint.repeatable().value().await?;
        let token = minted["access_token"].as_str().context("Daytona gave no access token")?;
        Ok(api.insert(self.control.with_server(&self.url, token)?).clone())
    }
}

/// A process's output as server-sent events, taken up again after the last one seen.
struct DaytonaLogs {
    toolbox: Arc<Toolbox>,
    process: String,
    lines: Option<ResponseLines>,
    cursor: Option<String>,
    reconnection: Reconnection,
}

impl DaytonaLogs {
    async fn next(&mut self) -> Result<Option<Vec<u8>>> {
        loop {
            let lines = match &mut self.lines {
                Some(lines) => lines,
                None => {
                    let lines = self.open().await?;
                    self.lines.insert(lines)
                }
            };
            let Some(event) = LogEvent::read(lines).await else {
                self.lines = None;
                self.reconnection.pause().await?;
                continue;
            };
            let data: Value = serde_json::from_str(&event.data).unwrap_or_default();
            let message =
                || self.toolbox.control.quote(data["message"].as_str().unwrap_or_default());
            let output = match event.name.as_str() {
                "eof" => return Ok(None),
                "error" => bail!("Daytona broke off the output: {}", message()),
                "warning" => Some(format!("\n[Daytona: {}]\n", message())),
                "log" if data["channel"] == "stdout" => data["data"].as_str().map(String::from),
                _ => None,
            };
            let cursor = data["cursor"].as_str().map(String::from).or(event.id);
            self.cursor = cursor.or(self.cursor.take());
            if let Some(output) = output {
                self.reconnection.progressed();
                return Ok(Some(output.into_bytes()));
            }
        }
    }

    async fn open(&self) -> Result<ResponseLines> {
        let follow = |api: CloudApi| async move {
            let mut request = (api.get(&["processes", &self.process, "logs"]))
                .query("encoding", "text")
                .query("follow", "true")
                .header("accept", "text/event-stream");
            if let Some(cursor) = &self.cursor {
                request = request.query("cursor", cursor);
            }
            request.slow().lines().await
        };
        self.toolbox.with_token(follow).await
    }
}

#[derive(Default)]
struct LogEvent {
    name: String,
    id: Option<String>,
    data: String,
}

impl LogEvent {
    async fn read(lines: &mut ResponseLines) -> Option<Self> {
        let mut event = Self::default();
        loop {
            let line = lines.next().await?;
            match line.split_once(':').map(|(field, value)| (field, value.trim_start())) {
                Some(("event", name)) => event.name = name.into(),
                Some(("id", id)) => event.id = Some(id.into()),
                Some(("data", data)) => event.data += data,
                None if line.is_empty() => return Some(event),
                _ => {}
            }
        }
    }
}
