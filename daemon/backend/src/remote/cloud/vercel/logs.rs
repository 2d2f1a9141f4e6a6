//! A command's output, taken up again where a broken connection left it.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use futures_util::{StreamExt, stream};
use reqwest::Method;
use serde_json::Value;

use super::{RENEWAL, VercelSession};
use crate::remote::cloud::Reconnection;
use crate::remote::cloud::api::ResponseLines;
use crate::script::Output;

/// The stream of one command's output.
pub struct VercelLogs {
    session: Arc<VercelSession>,
    lines: ResponseLines,
    command: Option<String>,
    /// Bytes passed on, and bytes that this connection has given. Each starts from the beginning.
    delivered: usize,
    received: usize,
    /// It is known to have exited, so the end of this connection is the end of its output.
    exited: bool,
    reconnection: Reconnection,
}

impl VercelLogs {
    pub fn follow(session: Arc<VercelSession>, lines: ResponseLines) -> Output {
        let (command, delivered, received, exited, reconnection) = Default::default();
        let logs = Self { session, lines, command, delivered, received, exited, reconnection };
        let next = |mut logs: Self| async move { Ok(logs.next().await?.map(|data| (data, logs))) };
        stream::try_unfold(logs, next).boxed()
    }

    async fn next(&mut self) -> Result<Option<Vec<u8>>> {
        loop {
            self.session.renew().await;
            let Ok(line) = tokio::time::timeout(RENEWAL, self.lines.next()).await else { continue };
            let Some(line) = line else {
                if self.exited {
                    return Ok(None);
                }
                self.reconnect().await?;
                continue;
            };
            let line: Value = serde_json::from_str(&line).unwrap_or_default();
            if let Some(id) = line["command"]["id"].as_str() {
                self.command = Some(id.into());
                if line["command"]["exitCode"].is_number() {
                    return Ok(None);
                }
            } else if line["stream"] == "error" {
                bail!(self.session.api.quote(line["data"]["message"].as_str().unwrap_or("error")));
            } else if let Some(data) = line["data"].as_str().filter(|_| line["stream"] == "stdout")
            {
                let known = (self.delivered - self.received.min(self.delivered)).min(data.len());
                self.received += data.len();
                if known < data.len() {
                    self.delivered = self.received;
                    self.reconnection.progressed();
                    return Ok(Some(data.as_bytes()[known..].to_vec()));
                }
            }
        }
    }

    async fn reconnect(&mut self) -> Result<()> {
        let id = self.command.as_deref().context("the connection ended")?;
        self.reconnection.pause().await?;
        let get = |path: &[&str]| self.session.request(Method::GET, path).repeatable();
        self.exited = get(&["cmd", id]).value().await?["command"]["exitCode"].is_number();
        self.lines = get(&["cmd", id, "logs"]).slow().lines().await?;
        self.received = 0;
        Ok(())
    }
}
