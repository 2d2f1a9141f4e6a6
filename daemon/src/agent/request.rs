//! The step that calls the model.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use hermes_core::step::StepReport;
use hermes_model::{Backoff, Endpoint, Failure, Fallbacks, Reply};
use hermes_proto::subagent::Pause;
use hermes_tools as tools;

use super::cache_refresh::LastRequest;
use super::compaction::CompactionCause;
use super::metered::ModelRequest;
use super::{Runner, SessionContext, StallCause};

/// The failed attempts at one request.
pub struct Retries {
    backoff: Backoff,
    attempts: u32,
    wait: Duration,
}

impl Runner {
    pub(super) async fn request(
        &mut self,
        context: &SessionContext,
        had_reply: bool,
        probe: Option<Box<Pause>>,
    ) -> Result<StepReport> {
        if let Some(wait) = self.retries.as_mut().map(|retries| std::mem::take(&mut retries.wait))
            && !wait.is_zero()
        {
            tokio::time::sleep(wait).await;
            // The agent may have been paused or steered meanwhile.
            return Ok(StepReport::Yielded);
        }
        let missing = self.link.missing_secrets(context);
        if missing != self.init.told_missing {
            self.init.told_missing.clone_from(&missing);
            return Ok(StepReport::SecretsMissing(missing));
        }
        let endpoint = match self.prepare_request(context).await? {
            Ok(endpoint) => endpoint,
            Err(first) => return Ok(first),
        };
        if let Some(report) = self.deeper_rules(context).await? {
            return Ok(report);
        }
        if self.route.is_none() {
            let (route, interval) =
                (endpoint.fingerprint(), context.settings.config.agent.probe_interval());
            if let Some(pause) = self.services.stalls.check(&route, probe.as_deref(), interval) {
                return Ok(StepReport::Stalled { route, pause });
            }
            self.route = Some(route);
        }
        if let Some(report) = self.compact(context, &endpoint, CompactionCause::Filling).await? {
            return Ok(report);
        }
        if self.metered.queue(&endpoint).await {
            // The agent may have been paused or steered during the wait.
            return Ok(StepReport::Yielded);
        }
        let epoch = self.history.epoch.clone().context("the agent has no epoch")?;
        let on_text = |text: &str| self.link.stream(text);
        let history = &self.history.messages;
        let input = self.context_usage.high_estimate(&epoch, history);
        let request =
            ModelRequest { endpoint: &endpoint, epoch: &epoch, history, input, on_text: &on_text };
        let (sent_at, messages) = (tokio::time::Instant::now(), history.len());
        let failure = match self.metered.send(context, request).await {
            Err(report) => return Ok(report),
            Ok(Ok(Reply { message, reasoning, tokens, flaw, .. })) => {
                (self.retries, self.fallbacks, self.stall_cause) = (None, None, None);
                if let Some(route) =
                    self.route.take().filter(|route| self.services.stalls.end(route))
                {
                    self.link.route_recovered(&route);
                }
                self.last_request = Some(LastRequest { sent_at, messages, tokens });
                self.context_usage.replied(tokens, self.history.messages.len());
                if let Some(flaw) = flaw {
                    let follows_work = self.history.ends_in_work();
                    return Ok(StepReport::Flawed { message, flaw, follows_work, tokens });
                }
                self.history.open_calls.clone_from(&message.tool_calls);
                self.outcomes.clear();
                let reasoning = context.masker.mask(&reasoning).into_owned();
                let previews = message.tool_calls.iter().map(tools::preview).collect();
                return Ok(StepReport::Replied { message, reasoning, previews, tokens });
            }
            Ok(Err(failure)) => failure,
        };
        if let Some(report) = self.drop_rejected_tools(context, &failure) {
            return Ok(report);
        }
        if let Some(report) = self.drop_preferred_model(context, &endpoint, &failure) {
            return Ok(report);
        }
        let cause = if failure.is_overflow() {
            CompactionCause::Overflow
        } else {
            CompactionCause::Unexplained
        };
        if (failure.is_overflow() || failure.may_be_too_long())
            && let Some(report) = self.compact(context, &endpoint, cause).await?
        {
            return Ok(report);
        }
        Ok(self.retry_or_fail(context, &endpoint, &failure, had_reply, probe.is_some()).await)
    }

    /// Brings the history up to date. The error is a report that must be committed before any request.
    pub(super) async fn prepare_request(
        &mut self,
        context: &SessionContext,
    ) -> Result<Result<Arc<Endpoint>, StepReport>> {
        self.history.catch_up(&self.services.journal, &self.init.spec).await?;
        self.follow_mcp_changes();
        if let Some(endpoint) = &self.endpoint {
            return Ok(Ok(endpoint.clone()));
        }
        let endpoint = self.next_endpoint.take().map_or_else(|| self.find_endpoint(context), Ok)?;
        let endpoint = endpoint.in_conversation(&self.init.spec.session_id.to_string());
        let endpoint = Arc::new(self.services.models.with_listed_window(endpoint));
        (self.endpoint, self.last_request) = (Some(endpoint.clone()), None);
        let Some(epoch) = self.new_epoch(context, &endpoint).await? else {
            return Ok(Ok(endpoint));
        };
        let epoch = Arc::new(epoch);
        self.history.enter(epoch.clone());
        Ok(Err(StepReport::NewEpoch(epoch)))
    }

    async fn retry_or_fail(
        &mut self,
        context: &SessionContext,
        endpoint: &Endpoint,
        failure: &Failure,
        had_reply: bool,
        is_probe: bool,
    ) -> StepReport {
        let error = context.masker.mask(&failure.to_string()).into_owned();
        let mut retries = self.retries.take().unwrap_or_else(|| Retries {
            backoff: Backoff::new(&context.settings, had_reply || is_probe),
            attempts: 0,
            wait: Duration::ZERO,
        });
        let stall_cause = retries.backoff.stall(failure);
        // Any other failure of a probe says nothing of the stall, and gets the usual retries.
        let wait = retries.backoff.next(failure).filter(|_| !is_probe || stall_cause.is_none());
        let stall_cause = stall_cause.map(|(cause, advised)| StallCause {
            cause,
            advised,
            error: error.clone(),
            login: failure.required_login().cloned(),
        });
        if self.fallbacks.is_none() {
            let (first, is_child) =
                (self.find_endpoint(context), self.init.spec.parent_id.is_some());
            self.fallbacks =
                first.ok().map(|first| Fallbacks::new(&context.routing, first, endpoint, is_child));
            if let Some(fallbacks) =
                self.fallbacks.as_mut().filter(|_| self.metered.needs_price(context))
            {
                fallbacks.drop_unpriced(&self.services.models).await;
            }
        }
        if let Some(fallbacks) = &mut self.fallbacks
            && let Some(next) = fallbacks.next(endpoint, failure, wait, retries.attempts)
        {
            self.stall_cause = self.stall_cause.take().or(stall_cause);
            let error = format!("{error}. Trying {} instead", next.model());
            (self.endpoint, self.next_endpoint) = (None, Some(next));
            self.context_usage.forget_window();
            return StepReport::Retrying {
                attempt: retries.attempts + 1,
                wait_seconds: 0.0,
                error,
            };
        }
        let Some(wait) = wait else {
            let earlier = self.stall_cause.take().filter(|_| !failure.is_about_conversation());
            let route = self.route.take().unwrap_or_default();
            let both = |first: StallCause| StallCause {
                error: format!("{}. Then {error}", first.error),
                ..first
            };
            if let Some(stall_cause) = earlier.map(both).or(stall_cause) {
                let pause =
                    stall_cause.pause(is_probe, context.settings.config.agent.probe_interval());
                self.services.stalls.begin(&route, &pause);
                self.fallbacks = None;
                return StepReport::Stalled { route, pause };
            }
            if is_probe {
                self.services.stalls.end(&route);
            }
            return StepReport::Failed {
                error,
                partial_text: failure.partial_text().map(Into::into),
            };
        };
        let attempt = retries.attempts + 1;
        self.retries = Some(Retries { wait, attempts: attempt, ..retries });
        StepReport::Retrying { attempt, wait_seconds: wait.as_millis() as f64 / 1000.0, error }
    }
}
