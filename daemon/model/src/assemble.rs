//! Builds a reply from the bytes of a response, however they were cut into chunks.

use std::cell::RefCell;
use std::sync::Arc;

use hermes_core::epoch::ToolSpec;
use hermes_core::step::ReplyFlaw;
use hermes_proto::history::{AssistantMessage, Message, ProviderData, UserKind};
use hermes_proto::subagent::Tokens;
use serde_json::Value;

use super::calls::{CallRepairer, check_count};
use super::failure::{Failure, FailureKind};
use super::json::StreamedString;
use super::sse::PayloadSplitter;
use super::{BYTES_PER_TOKEN, MAX_REPLY_BYTES, Reply, text_call, thinking};

/// Reads one dialect's events into a [`PartialReply`], and keeps the data that its provider needs
/// in later requests.
pub trait DialectReader: Send {
    fn read(
        &mut self,
        payload: &str,
        partial: &mut PartialReply,
        on_text: OnText,
    ) -> Result<(), Failure>;

    /// The data to store with the reply: an object, or null for none. `ids` are the final ids of
    /// the reply's calls; a call that was dropped has none.
    fn provider_data(&mut self, ids: &[Option<String>]) -> Value;

    /// The reasoning that a person can read. It is asked for before `provider_data`.
    fn reasoning(&self) -> String;

    /// Whether each line of the response is an event of its own.
    fn is_line_delimited(&self) -> bool {
        false
    }
}

/// Receives the reply's visible text as it streams in.
pub type OnText<'a> = &'a dyn Fn(&str);

/// A reply as far as it has been read.
#[derive(Default)]
pub struct PartialReply {
    pub text: StreamedString,
    pub calls: Vec<PartialCall>,
    pub tokens: Tokens,
    /// The cost that the server stated. Its unit is known only for some providers.
    pub cost: Option<f64>,
    /// The model's own words, where it declines in a field apart from its text.
    pub refusal: StreamedString,
    /// The model has finished; usage may still follow.
    pub finish_reason: Option<FinishReason>,
    /// The stream has no more events.
    pub done: bool,
    /// Its dialect reports usage after the finish reason, and that part has not come yet.
    pub awaits_usage: bool,
    /// The size of the kept content. It leaves out the framing, which can be a hundred times as
    /// large.
    pub bytes: usize,
    /// The size of the text and arguments that have streamed in, where a dialect counts it.
    pub streamed_bytes: usize,
}

/// A tool call as far as it has been read, before it is repaired.
#[derive(Default)]
pub struct PartialCall {
    pub id: String,
    pub name: String,
    pub arguments: StreamedString,
}

/// Why the model stopped. The variants that give no answer hold the provider's reason.
pub enum FinishReason {
    Complete,
    AtLimit,
    Refused(String),
    /// The server gave up, or gave a reason that is not known to mean success.
    Broken(String),
}

impl FinishReason {
    /// Servers borrow each other's finish reasons, so all dialects share one list.
    pub fn named(reason: &str) -> Result<Option<Self>, Failure> {
        Ok(Some(match reason.to_ascii_lowercase().as_str() {
            "" | "null" | "finish_reason_unspecified" => return Ok(None),
            "stop" | "stop_sequence" | "end_turn" | "end" | "eos" | "eos_token" | "complete"
            | "completed" | "tool_calls" | "tool_call" | "tool_use" | "function_call" => {
                Self::Complete
            }
            "length" | "max_tokens" | "max_output_tokens" | "model_length" | "continuation"
            | "pause_turn" => Self::AtLimit,
            "content_filter"
            | "content_filtered"
            | "refusal"
            | "sensitive"
            | "safety"
            | "recitation"
            | "language"
            | "blocklist"
            | "prohibited_content"
            | "spii"
            | "image_safety"
            | "image_prohibited_content"
            | "image_recitation"
            | "model_armor"
            | "escalation"
            | "pup_limited_disabled"
            | "guardrail_intervened" => Self::Refused(format!("`{reason}`")),
            "model_context_window_exceeded" => {
                return Err(Failure::new(
                    FailureKind::ContextOverflow,
                    "the context window is full",
                ));
            }
            _ => Self::Broken(reason.into()),
        }))
    }

    /// Adds what else the provider says of a refusal.
    pub fn explained<'a>(self, details: impl IntoIterator<Item = &'a Value>) -> Self {
        let Self::Refused(reason) = self else { return self };
        let details = details.into_iter().filter_map(Value::as_str);
        Self::Refused(details.fold(reason, |reason, detail| format!("{reason}: {detail}")))
    }
}

impl PartialReply {
    pub fn say(&mut self, text: &str, on_text: OnText) {
        if !text.is_empty() {
            self.text.push_text(text);
            self.bytes += text.len();
            on_text(text);
        }
    }

    /// Adds a call, and returns its index in `calls`.
    pub fn open_call(&mut self, id: &str, name: &str, arguments: &str) -> Result<usize, Failure> {
        check_count(self.calls.len())?;
        let mut call = PartialCall { id: id.into(), name: name.into(), ..PartialCall::default() };
        call.arguments.push_text(arguments);
        self.bytes += id.len() + name.len() + arguments.len();
        self.calls.push(call);
        Ok(self.calls.len() - 1)
    }
}

/// Turns the bytes of one response into a [`Reply`].
pub struct Assembler {
    payloads: PayloadSplitter,
    reader: Box<dyn DialectReader>,
    partial: PartialReply,
    origin: String,
    shown: RefCell<thinking::ReasoningFilter>,
    /// The input tokens to assume if the server reports no usage.
    input_estimate: u64,
    /// A cap that the server refuses to be sent, and that is kept by hanging up.
    pub output_cap: Option<u64>,
}

impl Assembler {
    pub fn new(reader: Box<dyn DialectReader>, origin: String, input_estimate: u64) -> Self {
        let payloads = PayloadSplitter::new(reader.is_line_delimited());
        let (partial, shown) = Default::default();
        Self { payloads, reader, partial, origin, shown, input_estimate, output_cap: None }
    }

    pub fn feed(&mut self, bytes: &[u8], on_text: OnText) -> Result<(), Failure> {
        let Self { payloads, reader, partial, shown, .. } = self;
        let on_text = &|text: &str| shown.borrow_mut().pass(text, on_text);
        let result = payloads.feed(bytes, &mut |payload| read(reader, payload, partial, on_text));
        self.unless_complete(result)
    }

    pub fn end_of_stream(&mut self, on_text: OnText) -> Result<(), Failure> {
        let Self { payloads, reader, partial, shown, .. } = self;
        let on_text = &|text: &str| shown.borrow_mut().pass(text, on_text);
        let result = payloads.finish(&mut |payload| read(reader, payload, partial, on_text));
        self.unless_complete(result)
    }

    /// Ends a Responses reply that has passed `output_cap` as the server would have, and says so.
    pub fn cut_at_cap(&mut self, on_text: OnText) -> Result<bool, Failure> {
        const AT_CAP: &str = r#"{"type": "response.incomplete",
            "response": {"incomplete_details": {"reason": "max_output_tokens"}}}"#;
        let written = (self.partial.streamed_bytes / BYTES_PER_TOKEN) as u64;
        if self.is_complete() || self.output_cap.is_none_or(|cap| written <= cap) {
            return Ok(false);
        }
        self.reader.read(AT_CAP, &mut self.partial, on_text)?;
        self.partial.awaits_usage = true;
        Ok(true)
    }

    pub fn is_complete(&self) -> bool {
        self.partial.finish_reason.is_some()
    }

    pub fn is_done(&self) -> bool {
        self.partial.done
    }

    /// A measure that exceeds its earlier values only while the reply grows, and not for
    /// keep-alives.
    pub fn progress(&self) -> usize {
        self.partial.bytes + self.payloads.buffered()
    }

    /// Whether the model has done work that is paid for.
    pub fn has_begun(&self) -> bool {
        self.partial.bytes > 0 || self.partial.tokens.total() > 0 || self.is_complete()
    }

    /// The usage so far, as reported by the server or else estimated.
    pub fn tokens(&self) -> Tokens {
        let mut tokens = self.partial.tokens;
        let output_estimate = self.partial.bytes.div_ceil(BYTES_PER_TOKEN) as u64;
        // A count from the start of a reply says nothing of what was written before it failed.
        if !self.is_complete() && !self.is_done() && tokens.output < output_estimate {
            tokens.output = 0;
        }
        for (count, estimate) in
            [(&mut tokens.input, self.input_estimate), (&mut tokens.output, output_estimate)]
        {
            if *count == 0 {
                (*count, tokens.estimated) = (estimate, true);
            }
        }
        tokens
    }

    pub fn stated_cost(&self) -> Option<f64> {
        self.partial.cost
    }

    pub fn finish(self, history: &[Message], tools: &[Arc<ToolSpec>]) -> Result<Reply, Failure> {
        let tokens = self.tokens();
        let Self { mut reader, partial, origin, .. } = self;
        let is_call =
            |c: &PartialCall| !(c.id.is_empty() && c.name.is_empty() && c.arguments.is_empty());
        let last_call = partial.calls.iter().rposition(is_call);
        let written = partial.text.into_string();
        let (reasoning, text) = thinking::split(&written);
        let text = if is_control_token(text.trim()) { "" } else { text };
        let is_empty = text.trim().is_empty() && last_call.is_none();
        let refusal = partial.refusal.into_string();
        let is_cut = match partial.finish_reason {
            _ if !refusal.trim().is_empty() => return Err(Failure::refused(&refusal, text)),
            Some(FinishReason::Refused(reason)) => return Err(Failure::refused(&reason, text)),
            Some(FinishReason::Broken(reason)) => return Err(Failure::gave_up(&reason)),
            Some(FinishReason::AtLimit) => true,
            Some(FinishReason::Complete) => false,
            None if partial.done && !is_empty => false,
            None if partial.bytes == 0 => {
                return Err(Failure::new(
                    FailureKind::Broken,
                    "the stream ended with no reply in it",
                ));
            }
            None => return Err(Failure::new(FailureKind::Broken, "the stream ended in mid-reply")),
        };
        let said = || if is_empty { reasoning.into() } else { cut_text(history) + text };
        let flaw = match last_call {
            Some(_) => None,
            None if text_call::is_in(&said(), tools) => Some(ReplyFlaw::CallAsText),
            None if is_cut => Some(ReplyFlaw::Cut),
            None => is_empty.then_some(ReplyFlaw::Empty),
        };

        let mut repairer = CallRepairer::new(if last_call.is_none() { &[] } else { history });
        let mut ids = vec![None; partial.calls.len()];
        for (at, call) in partial.calls.into_iter().enumerate().filter(|(_, call)| is_call(call)) {
            let cut_off = is_cut && Some(at) == last_call;
            let id = repairer.add(&call.id, &call.name, &call.arguments.into_string(), cut_off)?;
            ids[at] = Some(id.to_owned());
        }
        let readable = [reader.reasoning(), thinking::without_tags(reasoning)].join("\n");
        let readable = hermes_proto::text::ends(readable.trim(), MAX_REASONING_BYTES, "shortened");
        let mut data = reader.provider_data(&ids);
        if !reasoning.is_empty() {
            data[thinking::INLINE] = reasoning.into();
        }
        if flaw == Some(ReplyFlaw::Cut) {
            data[CUT] = true.into();
        }
        let provider_data = (!data.is_null()).then_some(ProviderData { origin, data });
        let message = AssistantMessage {
            text: text.into(),
            tool_calls: repairer.into_calls(),
            provider_data,
        };
        let lost_usage = partial.awaits_usage && partial.tokens.output == 0;
        Ok(Reply { message, reasoning: readable, tokens, flaw, reached_cap: is_cut, lost_usage })
    }

    /// Ignores garbage after a finished reply, since a retry would pay for the reply twice.
    fn unless_complete(&mut self, result: Result<(), Failure>) -> Result<(), Failure> {
        match result {
            Err(failure) if failure.kind == FailureKind::Broken && self.is_complete() => {
                self.partial.done = true;
                Ok(())
            }
            result => result,
        }
    }
}

/// The most of a reply's reasoning that is kept for people to read.
const MAX_REASONING_BYTES: usize = 256 << 10;

/// The field of provider data that marks a reply which the next one continues.
const CUT: &str = "cut";

/// The text that a reply to `history` continues.
fn cut_text(history: &[Message]) -> String {
    let is_notice = |it: &&Message| matches!(it, Message::User(it) if it.kind == UserKind::Notice);
    let parts = history.iter().rev().filter(|it| !is_notice(it)).map_while(|it| match it {
        Message::Assistant(reply) if reply.provider_data.as_ref()?.data[CUT] == true => {
            Some(reply.text.as_str())
        }
        _ => None,
    });
    Vec::from_iter(parts).into_iter().rev().collect()
}

/// A server with the wrong chat template sends tokens such as `<|im_end|>` as text.
fn is_control_token(text: &str) -> bool {
    let name = text.strip_prefix("<|").and_then(|rest| rest.strip_suffix("|>"));
    name.is_some_and(|name| !name.contains(char::is_whitespace))
        || ["</s>", "<eos>", "<end_of_turn>"].contains(&text)
}

fn read(
    reader: &mut Box<dyn DialectReader>,
    payload: &str,
    partial: &mut PartialReply,
    on_text: OnText,
) -> Result<(), Failure> {
    if payload == "[DONE]" {
        (partial.done, partial.awaits_usage) = (true, false);
    }
    if partial.done || !payload.starts_with(['{', '[']) {
        return Ok(());
    }
    reader.read(payload, partial, on_text)?;
    if partial.bytes > MAX_REPLY_BYTES { Err(Failure::too_large()) } else { Ok(()) }
}
