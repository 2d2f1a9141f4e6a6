//! Builds a reply from the bytes of a response, however they were cut into chunks.

use hermes_proto::history::{AssistantMessage, Message, ProviderData};
use hermes_proto::subagent::Tokens;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use super::wire::{CallDelta, Chunk, Delta, Part, Usage};
use super::{CALL_FIELDS, MESSAGE_FIELDS};
use crate::model::calls::{Repairer, check_count};
use crate::model::failure::{Failure, Kind};
use crate::model::json::{self, Pieces};
use crate::model::sse::Payloads;
use crate::model::{BYTES_PER_TOKEN, MAX_REPLY_BYTES, Reply, refusal};

const AT_OUTPUT_LIMIT: &str = "the reply was cut off at the output limit (finish reason `length`); \
                               raise `model.max_tokens`, or ask for less at a time";
const FILTERED: &str = "the provider's content filter stopped the reply (`content_filter`)";

pub struct Assembler {
    payloads: Payloads,
    draft: Draft,
    origin: String,
    request_bytes: usize,
}

#[derive(Default)]
struct Draft {
    text: Pieces,
    calls: Vec<Call>,
    reasoning: Option<Pieces>,
    reasoning_content: Option<Pieces>,
    reasoning_details: Vec<Value>,
    extra_content: Option<Value>,
    tokens: Tokens,
    finish_reason: Option<String>,
    done: bool,
    /// Of what is kept, without the framing, which can be a hundred times as large.
    bytes: usize,
}

#[derive(Default)]
struct Call {
    index: Option<i64>,
    id: String,
    name: String,
    arguments: Pieces,
    extra_content: Option<Value>,
}

impl Assembler {
    pub fn new(origin: String, request_bytes: usize) -> Self {
        Self { payloads: Payloads::default(), draft: Draft::default(), origin, request_bytes }
    }

    pub fn feed(&mut self, bytes: &[u8], on_text: &dyn Fn(&str)) -> Result<(), Failure> {
        let result = self.payloads.feed(bytes, &mut |payload| self.draft.read(payload, on_text));
        self.unless_whole(result)
    }

    pub fn end_of_stream(&mut self, on_text: &dyn Fn(&str)) -> Result<(), Failure> {
        let result = self.payloads.finish(&mut |payload| self.draft.read(payload, on_text));
        self.unless_whole(result)
    }

    /// The model has finished; usage may still follow.
    pub fn is_whole(&self) -> bool {
        self.draft.finish_reason.is_some()
    }

    pub fn is_done(&self) -> bool {
        self.draft.done
    }

    /// Reaches new heights only while the reply itself grows.
    pub fn progress(&self) -> usize {
        self.draft.bytes + self.payloads.buffered()
    }

    pub fn finish(self, history: &[Message]) -> Result<Reply, Failure> {
        let Self { mut draft, origin, request_bytes, .. } = self;
        draft.calls.retain(|c| !(c.id.is_empty() && c.name.is_empty() && c.arguments.is_empty()));
        let mut fields = draft.take_provider_fields();
        let text = draft.text.into_string();
        let is_empty = text.trim().is_empty() && draft.calls.is_empty();
        let cut_short = match draft.finish_reason.as_deref() {
            Some("length" | "max_tokens" | "model_length") => Some(AT_OUTPUT_LIMIT),
            Some("content_filter") => Some(FILTERED),
            Some(_) => None,
            None if draft.done && !is_empty => None,
            None if draft.bytes == 0 => {
                return Err(Failure::new(Kind::Broken, "the stream ended with no reply in it"));
            }
            None => return Err(Failure::new(Kind::Broken, "the stream ended in mid-reply")),
        };
        match cut_short {
            Some(why) if draft.calls.is_empty() => return Err(Failure::cut_short(why, text)),
            _ if is_empty => {
                return Err(Failure::new(Kind::Final, "the model sent an empty reply"));
            }
            _ => {}
        }

        let mut repairer = Repairer::new(if draft.calls.is_empty() { &[] } else { history });
        let mut calls = draft.calls.into_iter().peekable();
        while let Some(call) = calls.next() {
            let cut_off = cut_short.is_some() && calls.peek().is_none();
            let id = repairer.add(&call.id, &call.name, &call.arguments.into_string(), cut_off)?;
            if let Some(extra) = call.extra_content {
                fields[CALL_FIELDS][id] = json!({ "extra_content": extra });
            }
        }
        let provider_data = (!fields.is_null()).then_some(ProviderData { origin, data: fields });
        let or_estimate = |reported: u64, bytes: usize| match reported {
            0 => bytes.div_ceil(BYTES_PER_TOKEN) as u64,
            reported => reported,
        };
        Ok(Reply {
            message: AssistantMessage { text, tool_calls: repairer.into_calls(), provider_data },
            tokens: Tokens {
                input: or_estimate(draft.tokens.input, request_bytes),
                output: or_estimate(draft.tokens.output, draft.bytes),
                ..Tokens::default()
            },
        })
    }

    /// A garbled tail is no reason to pay for a finished reply twice.
    fn unless_whole(&mut self, result: Result<(), Failure>) -> Result<(), Failure> {
        match result {
            Err(failure) if failure.kind == Kind::Broken && self.is_whole() => {
                self.draft.done = true;
                Ok(())
            }
            result => result,
        }
    }
}

impl Draft {
    fn read(&mut self, payload: &str, on_text: &dyn Fn(&str)) -> Result<(), Failure> {
        self.done |= payload == "[DONE]";
        if self.done || !payload.starts_with(['{', '[']) {
            return Ok(());
        }
        if payload.starts_with('[') {
            return Err(refusal::in_reply(payload));
        }
        let chunk: Chunk = serde_json::from_str(payload).map_err(|error| {
            Failure::new(Kind::Broken, format!("the reply is cut or garbled ({error})"))
        })?;
        if chunk.error.is_some() || (chunk.choices.is_none() && chunk.message.is_some()) {
            return Err(refusal::in_reply(payload));
        }
        if let Some(Ok(usage)) = chunk.usage.map(|raw| serde_json::from_str::<Usage>(raw.get())) {
            self.tokens.input = usage.prompt_tokens.unwrap_or(self.tokens.input);
            self.tokens.output = usage.completion_tokens.unwrap_or(self.tokens.output);
        }
        let Some(choice) = chunk.choices.into_iter().flatten().next() else { return Ok(()) };
        let mut finish_reason = choice.finish_reason.filter(|reason| !reason.is_empty());
        if let Some(error) = choice.error {
            return Err(refusal::in_reply(error.get()));
        }
        if let Some(reason @ ("error" | "abort" | "insufficient_system_resource")) =
            finish_reason.as_deref()
        {
            return Err(Failure::new(Kind::Broken, format!("the server gave up (`{reason}`)")));
        }
        match (choice.delta, choice.message) {
            (Some(delta), _) => self.add(delta, on_text)?,
            (None, Some(mut whole)) => {
                // After deltas, a whole message only repeats them.
                if self.bytes == 0 {
                    let calls = whole.tool_calls.iter_mut().flatten();
                    calls.zip(0..).for_each(|(call, index)| call.index = Some(index));
                    self.add(whole, on_text)?;
                }
                finish_reason.get_or_insert_with(|| "stop".into());
            }
            (None, None) => {}
        }
        self.finish_reason = self.finish_reason.take().or(finish_reason);
        if self.bytes > MAX_REPLY_BYTES { Err(Failure::too_large()) } else { Ok(()) }
    }

    fn add(&mut self, delta: Delta, on_text: &dyn Fn(&str)) -> Result<(), Failure> {
        let list = delta.content.filter(|content| content.get().starts_with('['));
        let parts: Vec<Part> =
            list.and_then(|list| serde_json::from_str(list.get()).ok()).unwrap_or_default();
        let texts = delta.content.into_iter().chain(parts.iter().filter_map(|part| part.text));
        for piece in texts.chain(delta.refusal) {
            let added = self.text.push(piece);
            self.bytes += added.len();
            if !added.is_empty() {
                on_text(added);
            }
        }
        for (piece, kept) in [
            (delta.reasoning, &mut self.reasoning),
            (delta.reasoning_content, &mut self.reasoning_content),
        ] {
            self.bytes += piece.map_or(0, |piece| kept.get_or_insert_default().push(piece).len());
        }
        for detail in delta.reasoning_details.into_iter().flatten() {
            let detail = self.opaque(Some(detail));
            self.reasoning_details.extend(detail);
        }
        self.extra_content = self.opaque(delta.extra_content).or(self.extra_content.take());
        delta.tool_calls.into_iter().flatten().try_for_each(|call| self.add_call(call))
    }

    fn add_call(&mut self, delta: CallDelta) -> Result<(), Failure> {
        let function = delta.function.unwrap_or_default();
        let (id, name) = (json::label(delta.id), json::label(function.name));
        let extra_content = self.opaque(delta.extra_content);
        // Servers reuse an index or leave it out, so a new id or a new name also starts a call.
        let at_index = |call: &Call| delta.index.is_none() || call.index == delta.index;
        let same_id = |call: &Call| id.is_empty() || call.id.is_empty() || call.id == id;
        let renames = |call: &Call| !name.is_empty() && !call.name.is_empty() && call.name != name;
        let open = self.calls.iter().rposition(|call| at_index(call) && same_id(call));
        let at = match open.map(|at| (at, &self.calls[at])) {
            Some((at, call)) if !renames(call) || (call.arguments.is_empty() && !id.is_empty()) => {
                at
            }
            _ => {
                check_count(self.calls.len())?;
                self.calls.push(Call { index: delta.index, ..Call::default() });
                self.calls.len() - 1
            }
        };
        let call = &mut self.calls[at];
        for (given, kept) in [(id, &mut call.id), (name, &mut call.name)] {
            if !given.is_empty() && given != *kept {
                self.bytes += given.len();
                *kept = given;
            }
        }
        match function.arguments {
            Some(piece) if piece.get().starts_with('"') => {
                self.bytes += call.arguments.push(piece).len();
            }
            Some(unquoted) => {
                self.bytes += unquoted.get().len();
                call.arguments.push_text(unquoted.get());
            }
            None => {}
        }
        call.extra_content = extra_content.or(call.extra_content.take());
        Ok(())
    }

    fn opaque(&mut self, raw: Option<&RawValue>) -> Option<Value> {
        self.bytes += raw?.get().len();
        json::value(raw?)
    }

    /// Null if the provider sent nothing that it may want back.
    fn take_provider_fields(&mut self) -> Value {
        let text = |pieces: Pieces| Value::from(pieces.into_string());
        let details = Some(std::mem::take(&mut self.reasoning_details)).filter(|d| !d.is_empty());
        // Beside the details, the plain text is only a copy.
        let reasoning = self.reasoning.take().filter(|text| details.is_none() && !text.is_empty());
        let fields = [
            ("reasoning", reasoning.map(text)),
            ("reasoning_content", self.reasoning_content.take().map(text)),
            ("reasoning_details", details.map(Value::from)),
            ("extra_content", self.extra_content.take()),
        ];
        let fields: Map<_, _> =
            fields.into_iter().filter_map(|(name, value)| Some((name.into(), value?))).collect();
        if fields.is_empty() { Value::Null } else { json!({ MESSAGE_FIELDS: fields }) }
    }
}
