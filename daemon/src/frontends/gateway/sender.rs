//! Sends the outbox, one worker a chat. Between messages it shows what the agents are doing, which
//! is not worth saving.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hermes_proto::gateway::{Platform, Target};
use hermes_proto::methods::LinkState;
use hermes_sys::sync::lock;
use hermes_sys::tasks;
use hermes_tools::media;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

use super::bot::{Bot, MessagePart, PlatformError};
use super::markup::literal;
use super::rate_limit::{Backoff, RateLimiter};
use super::state::{GatewayState, retry_until_ok};
use super::workers::KeyedWorkers;
use crate::api::{DeliveryResult, OutboundMessage, QueuedMessage};

const TYPING_INTERVAL: Duration = Duration::from_secs(4);
/// Steps that finish within this delay get no progress message.
const PROGRESS_DELAY: Duration = Duration::from_millis(1500);
const STEPS_SHOWN: usize = 6;
/// A message that still fails after this long no longer holds up those behind it.
const DELIVERY_TIMEOUT: Duration = Duration::from_secs(86_400);

/// The workers that send the outbox, and the progress that each chat is shown.
#[derive(Default)]
pub struct OutboxSender {
    workers: KeyedWorkers<Target>,
    progress_by_chat: Mutex<HashMap<Target, Progress>>,
}

/// Something that an agent is doing, which a chat shows as typing or as a line of progress.
pub enum AgentActivity {
    Typing(bool),
    /// A line of Markdown.
    Step(String),
    Finished,
}

#[derive(Default)]
struct Progress {
    typing_due: Option<Instant>,
    steps: VecDeque<String>,
    steps_due: Option<Instant>,
    /// The progress message, which is edited in place.
    message: Option<String>,
}

pub async fn run(gateway: Arc<GatewayState>) {
    let mut changes = gateway.api.outbox().watch();
    loop {
        for (to, _) in retry_until_ok(|| gateway.api.outbox().recipients()).await {
            wake(&gateway, &to);
        }
        if changes.changed().await.is_err() {
            return;
        }
    }
}

pub fn show_activity(gateway: &Arc<GatewayState>, to: &Target, activity: AgentActivity) {
    let types = gateway.settings().config.platform(to.platform).typing_indicator;
    let (mut progress_by_chat, now) = (lock(&gateway.sender.progress_by_chat), Instant::now());
    let progress = progress_by_chat.entry(to.clone()).or_default();
    match activity {
        AgentActivity::Typing(on) => progress.typing_due = (on && types).then_some(now),
        AgentActivity::Step(line) => {
            progress.steps.push_back(line);
            progress.steps.drain(..progress.steps.len().saturating_sub(STEPS_SHOWN));
            progress.steps_due.get_or_insert(now + PROGRESS_DELAY);
        }
        AgentActivity::Finished => _ = progress_by_chat.remove(to),
    }
    drop(progress_by_chat);
    wake(gateway, to);
}

fn wake(gateway: &Arc<GatewayState>, to: &Target) {
    if let Some(bot) = gateway.bot(to.platform)
        && let Some(wakeup) = gateway.sender.workers.wake(to)
    {
        let is_group = to.platform == Platform::Telegram && to.chat.starts_with(['-', '@']);
        let limiter = RateLimiter::new(Duration::from_secs(if is_group { 3 } else { 1 }), 3);
        gateway.spawn(
            ChatWorker { gateway: gateway.clone(), bot, to: to.clone(), limiter }.run(wakeup),
        );
    }
}

struct ChatWorker {
    gateway: Arc<GatewayState>,
    bot: Arc<dyn Bot>,
    to: Target,
    limiter: RateLimiter,
}

impl ChatWorker {
    async fn run(self, wakeup: Arc<Notify>) {
        let (outbox, to) = (self.gateway.api.outbox(), &self.to);
        while self.gateway.bot(to.platform).is_some() {
            if let Some(queued) = retry_until_ok(|| outbox.next_for(to.clone())).await {
                self.deliver(queued).await;
                continue;
            }
            let due = self.with_progress(|progress| {
                progress.typing_due.into_iter().chain(progress.steps_due).min()
            });
            // The worker stays until its rate limiter has refilled, or its successor would start with a full burst.
            let rest = Some(self.limiter.refilled_at()).filter(|at| *at > Instant::now());
            match due.flatten().or(rest) {
                Some(at) => tokio::select! {
                    biased;
                    () = wakeup.notified() => {}
                    () = sleep_until(at) => self.show_progress().await,
                },
                None if self.gateway.sender.workers.leave(to) => return,
                None => {}
            }
        }
    }

    async fn deliver(
        &self,
        QueuedMessage { id, message: outbound, parts_sent, queued_at }: QueuedMessage,
    ) {
        let (outbox, bot, text) =
            (self.gateway.api.outbox(), self.bot.clone(), outbound.text.clone());
        // A reply may be megabytes of Markdown.
        let texts = tasks::spawn_blocking(move || bot.render(&text)).await;
        let texts = texts.unwrap_or_else(|_| self.bot.render(&literal(&outbound.text)));
        let buttons = |index| if index + 1 == texts.len() { &outbound.buttons[..] } else { &[] };
        let parts =
            texts.iter().enumerate().map(|(index, text)| MessagePart::Text(text, buttons(index)));
        let parts =
            Vec::from_iter(parts.chain(outbound.files.iter().map(|path| MessagePart::File(path))));
        let (mut backoff, began, mut next) = (Backoff::default(), Instant::now(), parts_sent);
        while let Some(part) = parts.get(next) {
            self.limiter.acquire().await;
            let nonce = format!("{:x}-{id:x}-{next:x}", (queued_at * 1000.0) as u64);
            let in_flight = self.gateway.sending.read().await;
            match self.bot.send(&self.to, part, &nonce).await {
                Ok(message) if next + 1 == parts.len() => {
                    return self.close(id, &outbound, Ok(message)).await;
                }
                Ok(_) => {
                    next += 1;
                    retry_until_ok(|| outbox.record_parts_sent(id, next)).await;
                }
                // The message waits for a token that works.
                Err(PlatformError::Fatal(cause)) => {
                    return self.gateway.report(self.to.platform, Some(LinkState::Fatal), &cause);
                }
                Err(error)
                    if matches!(error, PlatformError::Refused(_))
                        || began.elapsed() > DELIVERY_TIMEOUT =>
                {
                    self.report("was dropped", &error);
                    if matches!(part, MessagePart::File(_)) {
                        let text =
                            format!("⚠️ A file was not sent: {}", literal(&error.to_string()));
                        let _ = outbox.enqueue(OutboundMessage::new(self.to.clone(), text)).await;
                    }
                    return self.close(id, &outbound, Err(error.to_string())).await;
                }
                Err(error) => {
                    drop(in_flight);
                    self.report("has to wait", &error);
                    backoff.after(&error).await;
                }
            }
        }
        self.close(id, &outbound, Err("the message is empty".into())).await;
    }

    async fn close(&self, id: i64, outbound: &OutboundMessage, receipt: DeliveryResult) {
        retry_until_ok(|| self.gateway.api.outbox().finish(id, receipt.clone())).await;
        media::discard(outbound);
    }

    /// Sends the typing indicator and the progress update if they are due. Failures are not retried.
    async fn show_progress(&self) {
        let now = Instant::now();
        let due = self.with_progress(|progress| {
            let typing = progress.typing_due.as_mut().filter(|due| **due <= now);
            let typing = typing.map(|due| *due = now + TYPING_INTERVAL).is_some();
            let steps =
                progress.steps_due.take_if(|due| *due <= now).map(|_| progress.steps.clone());
            (typing, steps, progress.message.clone())
        });
        let Some((typing, steps, message)) = due else { return };
        if typing {
            let _ = tokio::time::timeout(TYPING_INTERVAL, self.bot.typing(&self.to)).await;
        }
        let Some(steps) = steps else { return };
        let lines = String::from_iter(steps.iter().map(|step| format!("⚙ {step}\n")));
        let Some(text) = self.bot.render(&lines).pop() else { return };
        self.limiter.acquire().await;
        let shown = match message {
            Some(message) => self.bot.edit(&self.to, &message, &text).await.map(|()| message),
            None => {
                let nonce = format!("{:x}", fastrand::u64(..));
                self.bot.send(&self.to, &MessagePart::Text(&text, &[]), &nonce).await
            }
        };
        match shown {
            Ok(message) => _ = self.with_progress(|progress| progress.message = Some(message)),
            Err(PlatformError::RateLimited(wait)) => tokio::time::sleep(wait).await,
            Err(_) => {}
        }
    }

    fn with_progress<T>(&self, look: impl FnOnce(&mut Progress) -> T) -> Option<T> {
        lock(&self.gateway.sender.progress_by_chat).get_mut(&self.to).map(look)
    }

    fn report(&self, outcome: &str, error: &PlatformError) {
        self.gateway.report(
            self.to.platform,
            None,
            &format!("a message to {} {outcome}: {error}", self.to),
        );
    }
}
