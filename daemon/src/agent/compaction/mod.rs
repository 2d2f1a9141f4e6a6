//! Making room in the model's window. The journal keeps every message; a new epoch puts a shorter
//! preface in the place of those so far.

mod plan;
mod report;
mod summary;

use std::sync::Arc;

use anyhow::{Context, Result};
use hermes_core::epoch::{CompactedHistory, Epoch};
use hermes_core::rendering::Rendering;
use hermes_core::step::{Compaction, StepReport};
use hermes_model::Endpoint;
use hermes_proto::history::Message;
use hermes_proto::subagent::Tokens;

use self::plan::{CompactionPlan, SizeLimits, size};
pub use self::report::context_report;
use super::{Runner, SessionContext};

const BYTES_PER_TOKEN: u64 = 4;
/// Used for reservations, where an overestimate is the safer error.
const BYTES_PER_DENSE_TOKEN: u64 = 3;
/// Below this many tokens a window is used to three quarters at least, as each compaction loses detail.
const LARGE_WINDOW: u64 = 512_000;
/// A history of fewer bytes is not taken for the cause of an unexplained refusal.
const MIN_HISTORY_TO_BLAME: usize = 4096;
const MAX_OVERFLOWS: u32 = 6;
/// Whatever the prompt and the tools take, the history gets this many bytes.
const SMALLEST_HISTORY: usize = 1500;

/// Why a compaction is being considered.
#[derive(Clone, Copy, PartialEq)]
pub enum CompactionCause {
    /// A request is about to be sent, and needs one only if the window is nearly full.
    Filling,
    /// The provider has refused the request as too long.
    Overflow,
    /// The provider has refused the request, which may be too long, and has not said why.
    Unexplained,
    Person,
}

/// What a runner knows of how full the window is.
#[derive(Default)]
pub struct ContextUsage {
    /// The provider's count for the last request and its reply, and the messages in that request.
    counted: u64,
    counted_messages: Option<usize>,
    /// A smaller window than the configured one, learnt from a refusal.
    window: Option<u64>,
    /// The number of compactions since the last reply.
    compactions: u32,
}

impl ContextUsage {
    pub fn starting_at(counted: u64) -> Self {
        Self { counted, ..Self::default() }
    }

    pub fn replied(&mut self, tokens: Tokens, messages: usize) {
        *self = Self {
            counted: tokens.total(),
            counted_messages: Some(messages),
            window: self.window,
            compactions: 0,
        };
    }

    /// What was learnt of one model says nothing of another.
    pub fn forget_window(&mut self) {
        self.window = None;
    }

    pub fn high_estimate(&self, epoch: &Epoch, messages: &[Message]) -> u64 {
        self.estimate(messages, epoch.size() + size(messages), BYTES_PER_DENSE_TOKEN)
    }

    /// Estimates the tokens of a request of `bytes`.
    fn estimate(&self, messages: &[Message], bytes: usize, bytes_per_token: u64) -> u64 {
        let last_reply =
            || messages.iter().rposition(|message| matches!(message, Message::Assistant(_)));
        let since =
            self.counted_messages.or_else(last_reply).and_then(|reply| messages.get(reply + 1..));
        let added = size(since.unwrap_or_default()) as u64 / bytes_per_token;
        self.counted.saturating_add(added).max(bytes as u64 / bytes_per_token).max(1)
    }
}

/// The share of the window that may be used before a compaction.
fn threshold(configured: f64, window: u64) -> f64 {
    configured.clamp(if window < LARGE_WINDOW { 0.75 } else { 0.1 }, 0.95)
}

impl Runner {
    pub(super) async fn compact_on_request(
        &mut self,
        context: &SessionContext,
    ) -> Result<StepReport> {
        match self.prepare_request(context).await? {
            Ok(endpoint) => self
                .compact(context, &endpoint, CompactionCause::Person)
                .await?
                .context("nothing to compact"),
            Err(first) => Ok(first),
        }
    }

    /// Returns `None` if no compaction is needed, or if none would make room.
    pub(super) async fn compact(
        &mut self,
        context: &SessionContext,
        endpoint: &Endpoint,
        cause: CompactionCause,
    ) -> Result<Option<StepReport>> {
        let config = &context.settings.config.compression;
        let epoch = self.history.epoch.clone().context("the agent has no epoch")?;
        let (messages, context_usage) = (&self.history.messages, &mut self.context_usage);
        let (fixed, history) = (epoch.size(), size(messages));
        let tokens_before = context_usage.estimate(messages, fixed + history, BYTES_PER_TOKEN);
        let mut window = context_usage.window.unwrap_or_else(|| endpoint.context_length());
        let threshold = threshold(config.threshold, window);
        match cause {
            CompactionCause::Person => {}
            _ if !config.enabled || context_usage.compactions >= MAX_OVERFLOWS => return Ok(None),
            CompactionCause::Overflow => {
                window = *context_usage.window.insert(window.min(tokens_before * 3 / 4))
            }
            CompactionCause::Unexplained
                if context_usage.compactions == 0 && history >= MIN_HISTORY_TO_BLAME =>
            {
                window = window.min(tokens_before * 3 / 4);
            }
            CompactionCause::Filling
                if context_usage.compactions == 0
                    && tokens_before as f64 > window as f64 * threshold => {}
            CompactionCause::Filling | CompactionCause::Unexplained => return Ok(None),
        }
        // The limits are in bytes, at the bytes per token that this conversation has shown.
        let usable = window as f64 * threshold * (fixed + history) as f64 / tokens_before as f64;
        let total = ((usable * 2.0 / 3.0) as usize).saturating_sub(fixed).max(SMALLEST_HISTORY);
        let tail = ((usable * config.target_ratio) as usize).min(total / 2).min(history / 4);
        let limits = SizeLimits {
            total,
            tail,
            clips_instructions: cause == CompactionCause::Overflow && context_usage.compactions > 0,
        };
        let whole = self.history.without_repeat_notes();
        let plan = CompactionPlan::new(&whole, limits);
        if (cause != CompactionCause::Person && history <= total)
            || (cause == CompactionCause::Filling && plan.gains_little())
        {
            return Ok(None);
        }
        self.run_hooks_before_compaction(context, cause == CompactionCause::Person).await;
        let summary = summary::write(
            &mut self.metered,
            context,
            endpoint,
            plan.older,
            usable as usize / 2,
            total / 4,
        )
        .await;
        let summary = match summary {
            // The request itself will be refused too, and pause with its history whole.
            Ok(summary) if summary.is_account_blocked && cause == CompactionCause::Filling => {
                return Ok(None);
            }
            Ok(summary) => summary,
            Err(report) => return Ok(Some(report)),
        };
        self.context_usage.compactions += 1;
        let folder = self.services.home.session_files(&self.init.spec.session_id);
        let covers = self.history.last();
        let (preface, clipped) = plan.finish(
            summary.text.map(|text| text + &hermes_core::todo::reminder(&self.init.todos)),
            &folder.join(format!("shortened-{covers}-{}", self.context_usage.compactions)),
        );
        if cause != CompactionCause::Person && size(&preface) >= history {
            // Only the instructions are left. If the provider refuses again, they are shortened
            // too.
            return Ok((cause == CompactionCause::Overflow && !limits.clips_instructions)
                .then_some(StepReport::Yielded));
        }
        if cause == CompactionCause::Unexplained {
            self.context_usage.window = Some(window);
        }
        let tokens_after =
            tokens_before * (fixed + size(&preface)) as u64 / (fixed + history) as u64;
        let epoch = Arc::new(Epoch {
            inherited: preface.len(),
            rendering: Rendering::Text,
            preface: Arc::new(CompactedHistory { messages: preface, covers }),
            ..(*epoch).clone()
        });
        self.history.restart(epoch.clone());
        self.last_request = None;
        (self.context_usage.counted, self.context_usage.counted_messages) = (0, None);
        Ok(Some(StepReport::Compacted(Box::new(Compaction {
            epoch,
            clipped,
            tokens_before,
            tokens_after,
            spent: summary.tokens,
            summary_error: summary.error,
        }))))
    }
}
