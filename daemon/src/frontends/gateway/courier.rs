//! Sends the outbox, one worker a chat. Between letters it shows what the agents are doing, which
//! is not worth saving.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hermes_proto::gateway::{Platform, Target};
use hermes_proto::methods::LinkState;
use hermes_sys::sync::lock;
use hermes_tools::send_message::media;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

use super::bot::{Bot, Fault, Part};
use super::desk::{Desk, insist};
use super::lanes::Lanes;
use super::markup::literal;
use super::pace::{Backoff, Pace};
use crate::api::{OutboundMessage, Queued, Receipt};

const TYPING_INTERVAL: Duration = Duration::from_secs(4);
/// Steps that are over by then get no message.
const PROGRESS_DELAY: Duration = Duration::from_millis(1500);
const STEPS_SHOWN: usize = 6;
/// A letter that still fails after this long no longer holds up those behind it.
const PATIENCE: Duration = Duration::from_secs(86_400);

#[derive(Default)]
pub struct Courier {
    lanes: Lanes<Target>,
    shows: Mutex<HashMap<Target, Show>>,
}

pub enum Activity {
    Typing(bool),
    /// A line of Markdown.
    Step(String),
    Over,
}

#[derive(Default)]
struct Show {
    typing_due: Option<Instant>,
    steps: VecDeque<String>,
    steps_due: Option<Instant>,
    /// The one message that is edited.
    message: Option<String>,
}

pub async fn run(desk: Arc<Desk>) {
    let mut changes = desk.api.outbox().watch();
    loop {
        for (to, _) in insist(|| desk.api.outbox().recipients()).await {
            wake(&desk, &to);
        }
        if changes.changed().await.is_err() {
            return;
        }
    }
}

pub fn show(desk: &Arc<Desk>, to: &Target, activity: Activity) {
    let types = desk.settings().config.platform(to.platform).typing_indicator;
    let (mut shows, now) = (lock(&desk.courier.shows), Instant::now());
    let show = shows.entry(to.clone()).or_default();
    match activity {
        Activity::Typing(on) => show.typing_due = (on && types).then_some(now),
        Activity::Step(line) => {
            show.steps.push_back(line);
            show.steps.drain(..show.steps.len().saturating_sub(STEPS_SHOWN));
            show.steps_due.get_or_insert(now + PROGRESS_DELAY);
        }
        Activity::Over => _ = shows.remove(to),
    }
    drop(shows);
    wake(desk, to);
}

fn wake(desk: &Arc<Desk>, to: &Target) {
    if let Some(bot) = desk.bot(to.platform)
        && let Some(bell) = desk.courier.lanes.ring(to)
    {
        let is_group = to.platform == Platform::Telegram && to.chat.starts_with(['-', '@']);
        let pace = Pace::new(Duration::from_secs(if is_group { 3 } else { 1 }), 3);
        desk.spawn(Worker { desk: desk.clone(), bot, to: to.clone(), pace }.run(bell));
    }
}

struct Worker {
    desk: Arc<Desk>,
    bot: Arc<dyn Bot>,
    to: Target,
    pace: Pace,
}

impl Worker {
    async fn run(self, bell: Arc<Notify>) {
        let (outbox, to) = (self.desk.api.outbox(), &self.to);
        while self.desk.bot(to.platform).is_some() {
            if let Some(queued) = insist(|| outbox.next_for(to.clone())).await {
                self.deliver(queued).await;
                continue;
            }
            let due =
                self.with_show(|show| show.typing_due.into_iter().chain(show.steps_due).min());
            // It stays until it has rested, or its successor would start with a full burst.
            let rest = Some(self.pace.rested_at()).filter(|at| *at > Instant::now());
            match due.flatten().or(rest) {
                Some(at) => tokio::select! {
                    biased;
                    () = bell.notified() => {}
                    () = sleep_until(at) => self.perform().await,
                },
                None if self.desk.courier.lanes.leave(to) => return,
                None => {}
            }
        }
    }

    async fn deliver(&self, Queued { id, letter, parts_sent, queued_at }: Queued) {
        let (outbox, bot, text) = (self.desk.api.outbox(), self.bot.clone(), letter.text.clone());
        // A reply may be megabytes of Markdown.
        let texts = tokio::task::spawn_blocking(move || bot.render(&text)).await;
        let texts = texts.unwrap_or_else(|_| self.bot.render(&literal(&letter.text)));
        let buttons = |index| if index + 1 == texts.len() { &letter.buttons[..] } else { &[] };
        let parts = texts.iter().enumerate().map(|(index, text)| Part::Text(text, buttons(index)));
        let parts = Vec::from_iter(parts.chain(letter.files.iter().map(|path| Part::File(path))));
        let (mut backoff, began, mut next) = (Backoff::default(), Instant::now(), parts_sent);
        while let Some(part) = parts.get(next) {
            self.pace.turn().await;
            let nonce = format!("{:x}-{id:x}-{next:x}", (queued_at * 1000.0) as u64);
            let in_flight = self.desk.sending.read().await;
            match self.bot.send(&self.to, part, &nonce).await {
                Ok(message) if next + 1 == parts.len() => {
                    return self.close(id, &letter, Ok(message)).await;
                }
                Ok(_) => {
                    next += 1;
                    insist(|| outbox.record_parts_sent(id, next)).await;
                }
                // The letter waits for a token that works.
                Err(Fault::Fatal(cause)) => {
                    return self.desk.report(self.to.platform, Some(LinkState::Fatal), &cause);
                }
                Err(fault) if matches!(fault, Fault::Refused(_)) || began.elapsed() > PATIENCE => {
                    self.report("was dropped", &fault);
                    if matches!(part, Part::File(_)) {
                        let text =
                            format!("⚠️ A file was not sent: {}", literal(&fault.to_string()));
                        let _ = outbox.enqueue(OutboundMessage::new(self.to.clone(), text)).await;
                    }
                    return self.close(id, &letter, Err(fault.to_string())).await;
                }
                Err(fault) => {
                    drop(in_flight);
                    self.report("has to wait", &fault);
                    backoff.after(&fault).await;
                }
            }
        }
        self.close(id, &letter, Err("the message is empty".into())).await;
    }

    async fn close(&self, id: i64, letter: &OutboundMessage, receipt: Receipt) {
        insist(|| self.desk.api.outbox().finish(id, receipt.clone())).await;
        media::discard(letter);
    }

    /// Does what is due of typing and progress. What fails is not tried again.
    async fn perform(&self) {
        let now = Instant::now();
        let due = self.with_show(|show| {
            let typing = show.typing_due.as_mut().filter(|due| **due <= now);
            let typing = typing.map(|due| *due = now + TYPING_INTERVAL).is_some();
            let steps = show.steps_due.take_if(|due| *due <= now).map(|_| show.steps.clone());
            (typing, steps, show.message.clone())
        });
        let Some((typing, steps, message)) = due else { return };
        if typing {
            let _ = tokio::time::timeout(TYPING_INTERVAL, self.bot.typing(&self.to)).await;
        }
        let Some(steps) = steps else { return };
        let lines = String::from_iter(steps.iter().map(|step| format!("⚙ {step}\n")));
        let Some(text) = self.bot.render(&lines).pop() else { return };
        self.pace.turn().await;
        let shown = match message {
            Some(message) => self.bot.edit(&self.to, &message, &text).await.map(|()| message),
            None => {
                let nonce = format!("{:x}", fastrand::u64(..));
                self.bot.send(&self.to, &Part::Text(&text, &[]), &nonce).await
            }
        };
        match shown {
            Ok(message) => _ = self.with_show(|show| show.message = Some(message)),
            Err(Fault::Limited(wait)) => tokio::time::sleep(wait).await,
            Err(_) => {}
        }
    }

    fn with_show<T>(&self, look: impl FnOnce(&mut Show) -> T) -> Option<T> {
        lock(&self.desk.courier.shows).get_mut(&self.to).map(look)
    }

    fn report(&self, fate: &str, fault: &Fault) {
        self.desk.report(
            self.to.platform,
            None,
            &format!("a message to {} {fate}: {fault}", self.to),
        );
    }
}
