//! The step that calls the model.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};

use super::compaction::Cause;
use super::{Report, Runner, Surroundings};
use crate::model::{Backoff, Endpoint, Failure, Fallbacks, Reply};
use crate::tools;

/// The failed attempts at one request.
pub struct Retries {
    backoff: Backoff,
    attempts: u32,
    wait: Duration,
}

impl Runner {
    pub(super) async fn request(
        &mut self,
        around: &Surroundings,
        had_reply: bool,
    ) -> Result<Report> {
        if let Some(wait) = self.retries.as_mut().map(|retries| std::mem::take(&mut retries.wait))
            && !wait.is_zero()
        {
            tokio::time::sleep(wait).await;
            // The agent may have been paused or steered meanwhile.
            return Ok(Report::Yielded);
        }
        let missing = self.link.missing_secrets(around);
        if missing != self.brief.told_missing {
            self.brief.told_missing.clone_from(&missing);
            return Ok(Report::SecretsMissing(missing));
        }
        let endpoint = match self.get_ready(around).await? {
            Ok(endpoint) => endpoint,
            Err(first) => return Ok(first),
        };
        if let Some(report) = self.compact(around, &endpoint, Cause::Filling).await? {
            return Ok(report);
        }
        let epoch = self.history.epoch.clone().context("the agent has no epoch")?;
        let on_text = |text: &str| self.link.stream(text);
        let attempt =
            self.services.models.complete(&endpoint, &epoch, &self.history.messages, &on_text);
        let failure = match attempt.await {
            Ok(Reply { message, tokens }) => {
                (self.retries, self.fallbacks) = (None, None);
                self.gauge.replied(tokens, self.history.messages.len());
                self.history.open_calls.clone_from(&message.tool_calls);
                self.outcomes.clear();
                let previews = message.tool_calls.iter().map(tools::preview).collect();
                return Ok(Report::Replied { message, previews, tokens });
            }
            Err(failure) => failure,
        };
        if let Some(report) = self.drop_rejected_tools(around, &failure.to_string()) {
            return Ok(report);
        }
        if failure.is_overflow()
            && let Some(report) = self.compact(around, &endpoint, Cause::Overflow).await?
        {
            return Ok(report);
        }
        Ok(self.retry_or_fail(around, &endpoint, &failure, had_reply))
    }

    /// Brings the history up to date. The error is a report that must be committed before any request.
    pub(super) async fn get_ready(
        &mut self,
        around: &Surroundings,
    ) -> Result<Result<Arc<Endpoint>, Report>> {
        self.history.catch_up(&self.services.journal, &self.brief.spec).await?;
        if let Some(endpoint) = &self.endpoint {
            return Ok(Ok(endpoint.clone()));
        }
        let endpoint =
            Arc::new(self.stand_in.take().map_or_else(|| self.find_endpoint(around), Ok)?);
        self.endpoint = Some(endpoint.clone());
        let Some(epoch) = self.new_epoch(around, &endpoint).await? else { return Ok(Ok(endpoint)) };
        Ok(Err(Report::NewEpoch(self.history.epoch.insert(Arc::new(epoch)).clone())))
    }

    fn retry_or_fail(
        &mut self,
        around: &Surroundings,
        endpoint: &Endpoint,
        failure: &Failure,
        had_reply: bool,
    ) -> Report {
        let error = around.masker.mask(&failure.to_string()).into_owned();
        let mut retries = self.retries.take().unwrap_or_else(|| Retries {
            backoff: Backoff::new(&around.settings, had_reply),
            attempts: 0,
            wait: Duration::ZERO,
        });
        let wait = retries.backoff.next(failure);
        if self.fallbacks.is_none() {
            let (first, is_child) =
                (self.find_endpoint(around), self.brief.spec.parent_id.is_some());
            self.fallbacks =
                first.ok().map(|first| Fallbacks::new(&around.routing, first, endpoint, is_child));
        }
        if let Some(fallbacks) = &mut self.fallbacks
            && let Some(next) = fallbacks.next(endpoint, failure, wait, retries.attempts)
        {
            let error = format!("{error}. Trying {} instead", next.model());
            (self.endpoint, self.stand_in) = (None, Some(next));
            return Report::Retrying { attempt: retries.attempts + 1, wait_seconds: 0.0, error };
        }
        let Some(wait) = wait else {
            return Report::Failed { error, partial_text: failure.partial_text().map(Into::into) };
        };
        let attempt = retries.attempts + 1;
        self.retries = Some(Retries { wait, attempts: attempt, ..retries });
        Report::Retrying { attempt, wait_seconds: wait.as_millis() as f64 / 1000.0, error }
    }
}
