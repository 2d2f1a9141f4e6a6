//! Reads the chunks of a Chat Completions reply.

use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use super::wire::{CallDelta, Chunk, ContentPart, Delta};
use super::{CALL_FIELDS, MESSAGE_FIELDS};
use crate::assemble::{DialectReader, FinishReason, OnText, PartialCall, PartialReply};
use crate::failure::{Failure, FailureKind};
use crate::json::{self, StreamedString};
use crate::{error_response, ollama, usage};

/// How many of the latest reasoning blocks are searched for the one that a piece continues.
const OPEN_DETAILS: usize = 64;

/// The state of reading one Chat Completions reply.
#[derive(Default)]
pub struct ChatReader {
    /// The reply is given up at its first chunk if that comes from Ollama.
    stops_at_ollama: bool,
    /// The provider's extra fields for each call of the reply, in the same order.
    calls: Vec<CallExtras>,
    reasoning: Option<StreamedString>,
    reasoning_content: Option<StreamedString>,
    reasoning_details: Vec<Value>,
    /// The reasoning that came as parts of the content.
    thinking: String,
    extra_content: Option<Value>,
}

struct CallExtras {
    index: Option<i64>,
    extra_content: Option<Value>,
}

impl DialectReader for ChatReader {
    fn read(
        &mut self,
        payload: &str,
        partial: &mut PartialReply,
        on_text: OnText,
    ) -> Result<(), Failure> {
        if payload.starts_with('[') {
            return Err(error_response::in_reply(payload));
        }
        let chunk: Chunk = serde_json::from_str(payload).map_err(Failure::garbled)?;
        if self.stops_at_ollama && json::label(chunk.system_fingerprint) == ollama::FINGERPRINT {
            return Err(Failure::new(FailureKind::FromOllama, "the reply comes from Ollama"));
        }
        let of_groq = || chunk.x_groq.and_then(json::value)?.get_mut("usage").map(Value::take);
        let of_choice = || json::value(chunk.choices.as_ref()?.first()?.usage?);
        if let Some(counts) = chunk.usage.and_then(json::value).or_else(of_groq).or_else(of_choice)
        {
            usage::read(&counts, ["prompt", "completion"], partial);
        }
        if chunk.error.is_some() || (chunk.choices.is_none() && chunk.message.is_some()) {
            return Err(error_response::in_reply(payload));
        }
        let Some(choice) = chunk.choices.into_iter().flatten().next() else { return Ok(()) };
        if let Some(error) = choice.error {
            return Err(error_response::in_reply(error.get()));
        }
        let mut ending = FinishReason::named(choice.finish_reason.as_deref().unwrap_or_default())?;
        match (choice.delta, choice.message) {
            (Some(delta), _) => {
                partial.awaits_usage = true;
                self.add(delta, partial, on_text)?;
            }
            (None, Some(mut whole)) => {
                // After deltas, a whole message only repeats them.
                if partial.bytes == 0 {
                    let calls = whole.tool_calls.iter_mut().flatten();
                    calls.zip(0..).for_each(|(call, index)| call.index = Some(index));
                    self.add(whole, partial, on_text)?;
                }
                ending.get_or_insert(FinishReason::Complete);
            }
            (None, None) => {}
        }
        partial.finish_reason = partial.finish_reason.take().or(ending);
        Ok(())
    }

    fn reasoning(&self) -> String {
        // A server that fills several of these fields repeats itself in them.
        let mut fields = [&self.reasoning_content, &self.reasoning].into_iter().flatten();
        if let Some(text) = fields.find(|text| !text.is_empty()) {
            return text.as_str().into();
        }
        let details = self.reasoning_details.iter().flat_map(|it| [&it["text"], &it["summary"]]);
        Vec::from_iter(details.filter_map(Value::as_str).chain([&*self.thinking])).join("\n\n")
    }

    fn provider_data(&mut self, ids: &[Option<String>]) -> Value {
        let text = |pieces: StreamedString| Value::from(pieces.into_string());
        let details = Some(std::mem::take(&mut self.reasoning_details)).filter(|d| !d.is_empty());
        // When `reasoning_details` is present, `reasoning` only repeats it.
        let reasoning = self.reasoning.take().filter(|text| details.is_none() && !text.is_empty());
        let fields = [
            ("reasoning", reasoning.map(text)),
            ("reasoning_content", self.reasoning_content.take().map(text)),
            ("reasoning_details", details.map(Value::from)),
            ("extra_content", self.extra_content.take()),
        ];
        let fields: Map<_, _> =
            fields.into_iter().filter_map(|(name, value)| Some((name.into(), value?))).collect();
        let mut data =
            if fields.is_empty() { Value::Null } else { json!({ MESSAGE_FIELDS: fields }) };
        for (call, id) in self.calls.drain(..).zip(ids) {
            if let (Some(extra), Some(id)) = (call.extra_content, id) {
                data[CALL_FIELDS][id] = json!({ "extra_content": extra });
            }
        }
        data
    }
}

impl ChatReader {
    pub fn stopping_at_ollama() -> Self {
        Self { stops_at_ollama: true, ..Self::default() }
    }

    fn add(
        &mut self,
        delta: Delta,
        partial: &mut PartialReply,
        on_text: OnText,
    ) -> Result<(), Failure> {
        let list = delta.content.filter(|content| content.get().starts_with('['));
        let parts: Vec<ContentPart> =
            list.and_then(|list| serde_json::from_str(list.get()).ok()).unwrap_or_default();
        for pieces in parts.iter().filter_map(|part| json::value(part.thinking?)) {
            for piece in json::items(&pieces).iter().map(|piece| json::text(&piece["text"])) {
                partial.bytes += piece.len();
                self.thinking += piece;
            }
        }
        let texts = delta.content.into_iter().chain(parts.iter().filter_map(|part| part.text));
        partial.bytes += delta.refusal.map_or(0, |piece| partial.refusal.push(piece).len());
        for piece in texts {
            let added = partial.text.push(piece);
            partial.bytes += added.len();
            if !added.is_empty() {
                on_text(added);
            }
        }
        for (piece, kept) in [
            (delta.reasoning, &mut self.reasoning),
            (delta.reasoning_content, &mut self.reasoning_content),
        ] {
            partial.bytes +=
                piece.map_or(0, |piece| kept.get_or_insert_default().push(piece).len());
        }
        let details = delta.reasoning_details.into_iter().flatten();
        details.filter_map(|detail| opaque(Some(detail), partial)).for_each(|d| self.add_detail(d));
        self.extra_content = opaque(delta.extra_content, partial).or(self.extra_content.take());
        let calls = delta.tool_calls.filter(|calls| !calls.is_empty());
        let function = delta.function_call.filter(|_| calls.is_none());
        let lone = function.map(|it| CallDelta { function: Some(it), ..CallDelta::default() });
        calls.into_iter().flatten().chain(lone).try_for_each(|call| self.add_call(call, partial))
    }

    /// A block of reasoning streams in pieces, and its signature is valid only for all its text.
    fn add_detail(&mut self, piece: Value) {
        let field = match json::text(&piece["type"]) {
            "reasoning.text" => "text",
            "reasoning.summary" => "summary",
            _ => return self.reasoning_details.push(piece),
        };
        let is_same =
            |block: &&mut Value| block["type"] == piece["type"] && block["index"] == piece["index"];
        // Text after a signature starts another block, even at the same index.
        let is_open = |block: &&mut Value| {
            json::text(&block["signature"]).is_empty() || json::text(&piece[field]).is_empty()
        };
        let mut recent = self.reasoning_details.iter_mut().rev().take(OPEN_DETAILS);
        let Some(block) = recent.find(is_same).filter(is_open) else {
            return self.reasoning_details.push(piece);
        };
        for (name, value) in piece.as_object().into_iter().flatten() {
            if name == field {
                json::append(&mut block[field], json::text(value));
            } else if !value.is_null() && value != "" {
                block[name] = value.clone();
            }
        }
    }

    fn add_call(&mut self, delta: CallDelta, partial: &mut PartialReply) -> Result<(), Failure> {
        let function = delta.function.unwrap_or_default();
        let (id, name) = (json::label(delta.id), json::label(function.name));
        let extra_content = opaque(delta.extra_content, partial);
        // Servers reuse an index or leave it out, so a new id or a new name also starts a call.
        let at_index = |call: &CallExtras| delta.index.is_none() || call.index == delta.index;
        let same_id = |call: &PartialCall| id.is_empty() || call.id.is_empty() || call.id == id;
        let renames =
            |call: &PartialCall| !name.is_empty() && !call.name.is_empty() && call.name != name;
        let mut calls = self.calls.iter().zip(&partial.calls);
        let open = calls.rposition(|(extras, call)| at_index(extras) && same_id(call));
        let at = match open.map(|at| (at, &partial.calls[at])) {
            Some((at, call)) if !renames(call) || (call.arguments.is_empty() && !id.is_empty()) => {
                at
            }
            _ => {
                self.calls.push(CallExtras { index: delta.index, extra_content: None });
                partial.open_call("", "", "")?
            }
        };
        let call = &mut partial.calls[at];
        for (given, kept) in [(id, &mut call.id), (name, &mut call.name)] {
            if !given.is_empty() && given != *kept {
                partial.bytes += given.len();
                *kept = given;
            }
        }
        match function.arguments {
            Some(piece) if piece.get().starts_with('"') => {
                partial.bytes += call.arguments.push(piece).len();
            }
            Some(unquoted) => {
                partial.bytes += unquoted.get().len();
                call.arguments.push_text(unquoted.get());
            }
            None => {}
        }
        let kept = &mut self.calls[at].extra_content;
        *kept = extra_content.or(kept.take());
        Ok(())
    }
}

fn opaque(raw: Option<&RawValue>, partial: &mut PartialReply) -> Option<Value> {
    partial.bytes += raw?.get().len();
    json::value(raw?)
}
