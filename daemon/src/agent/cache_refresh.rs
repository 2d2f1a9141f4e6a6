//! Keeping a parent's prompt cache while it waits for its children, by sending its last request
//! again just before the cache would expire.

use std::time::Duration;

use hermes_core::step::StepReport;
use hermes_proto::history::{Message, ToolCall};
use hermes_proto::subagent::Tokens;
use tokio::time::{Instant, sleep_until, timeout};

use super::Runner;
use super::metered::ModelRequest;

/// The cap is small because the reply is thrown away.
const OUTPUT_CAP: u64 = 16;
/// The agent's next step waits for a refresh that is under way.
const REFRESH_TIMEOUT: Duration = Duration::from_secs(30);

/// The last request that was answered, which a refresh sends again.
#[derive(Clone, Copy)]
pub struct LastRequest {
    pub sent_at: Instant,
    /// How many messages of the history it held.
    pub messages: usize,
    pub tokens: Tokens,
}

impl Runner {
    /// Refreshes the cache of a parked runner, until another refresh would not pay off.
    pub(super) async fn refresh_cache(&mut self) -> Option<()> {
        let (last, endpoint) = (self.last_request?, self.endpoint.clone()?);
        let LastRequest { mut sent_at, tokens, .. } = last;
        if tokens.cached + tokens.cache_written == 0
            || !endpoint.has_short_cache()
            || !self.has_delegated()
            || !self.link.awaits_children().await
        {
            return None;
        }
        let (epoch, endpoint) = (self.history.epoch.clone()?, endpoint.capped(OUTPUT_CAP));
        let price = self.services.models.price(&endpoint, false).await?;
        let draining = self.services.draining.clone();
        self.metered.permit = None;
        for _ in 0..price.refreshes_worth_a_miss(tokens.input, OUTPUT_CAP) {
            let context = self.link.context().await.ok()?;
            let interval = context.settings.config.prompt_caching.refresh_seconds;
            let interval = Duration::try_from_secs_f64(interval).ok().filter(|i| !i.is_zero())?;
            let wakes = hermes_sys::wake::count();
            draining.run_until_cancelled(sleep_until(sent_at.checked_add(interval)?)).await?;
            // After the machine has slept, the cache is gone anyway.
            if hermes_sys::wake::count() != wakes
                || !self.link.begin_cache_refresh(tokens.total()).await
            {
                return None;
            }
            sent_at = Instant::now();
            let history = self.history.messages.get(..last.messages).unwrap_or_default();
            let (input, on_text) = (tokens.input, &|_: &str| ());
            let request =
                ModelRequest { endpoint: &endpoint, epoch: &epoch, history, input, on_text };
            let refresh = timeout(REFRESH_TIMEOUT, self.metered.send(&context, request));
            let outcome = draining.run_until_cancelled(refresh).await;
            self.metered.permit = None;
            self.link.report(StepReport::Yielded, self.metered.bill.take()).await;
            self.metered.descriptor = None;
            if !matches!(outcome, Some(Ok(Ok(Ok(reply)))) if reply.tokens.cached > 0) {
                return None;
            }
        }
        Some(())
    }

    fn has_delegated(&self) -> bool {
        let delegates = |calls: &[ToolCall]| {
            calls.iter().any(|call| call.name == hermes_core::tool::DELEGATE_TASK)
        };
        let in_reply = |message: &Message| matches!(message, Message::Assistant(reply) if delegates(&reply.tool_calls));
        delegates(&self.history.open_calls) || self.history.messages.iter().any(in_reply)
    }
}
