//! Reads the events of a Responses reply. Items are taken when they are done; deltas only show text.

use serde_json::{Value, json};

use super::ITEMS;
use crate::assemble::{DialectReader, FinishReason, OnText, PartialReply};
use crate::failure::Failure;
use crate::json::{self, text};
use crate::layout::{ReplyLayout, ReplyPart};
use crate::{error_response, usage};

/// The state of reading one Responses reply.
#[derive(Default)]
pub struct ResponsesReader {
    layout: ReplyLayout,
    has_items: bool,
    reasoning: String,
    /// The text that deltas have shown since the last message was done.
    streamed: String,
    /// What other deltas have added to the reply's size since the last item was done.
    pending_bytes: usize,
}

impl DialectReader for ResponsesReader {
    fn read(
        &mut self,
        payload: &str,
        partial: &mut PartialReply,
        on_text: OnText,
    ) -> Result<(), Failure> {
        let event = json::event(payload)?;
        let delta = text(&event["delta"]);
        partial.streamed_bytes += delta.len();
        match text(&event["type"]) {
            "response.output_text.delta" => {
                partial.say(delta, on_text);
                self.streamed += delta;
            }
            "response.refusal.delta" => {
                partial.bytes += delta.len();
                partial.refusal.push_text(delta);
            }
            "response.output_item.done" => self.item(&event["item"], partial, on_text)?,
            "response.completed" | "response.incomplete" | "response.failed" => {
                self.end(&event["response"], partial, on_text)?;
            }
            kind if kind == "error" || !event["error"].is_null() => {
                return Err(error_response::in_reply(payload));
            }
            // A server that does not stream sends the whole response.
            "" if event["output"].is_array() => self.end(&event, partial, on_text)?,
            _ => {
                partial.bytes += delta.len();
                self.pending_bytes += delta.len();
            }
        }
        Ok(())
    }

    fn reasoning(&self) -> String {
        self.reasoning.clone()
    }

    fn provider_data(&mut self, ids: &[Option<String>]) -> Value {
        let mut layout = std::mem::take(&mut self.layout);
        let is_reasoning =
            |part: &ReplyPart| matches!(part, ReplyPart::Verbatim(i) if i["type"] == "reasoning");
        // Reasoning with nothing after it is refused when it comes back.
        while layout.0.pop_if(|part| is_reasoning(part)).is_some() {}
        let has_phase =
            |part: &ReplyPart| matches!(part, ReplyPart::Verbatim(i) if i["phase"].is_string());
        match layout.0.iter().any(|part| is_reasoning(part) || has_phase(part)) {
            true => layout.store(ITEMS, ids),
            false => Value::Null,
        }
    }
}

impl ResponsesReader {
    /// Items are kept without their ids, by which the server would look for what it never stored.
    fn item(
        &mut self,
        item: &Value,
        partial: &mut PartialReply,
        on_text: OnText,
    ) -> Result<(), Failure> {
        self.has_items = true;
        let counted = std::mem::take(&mut self.pending_bytes);
        let before = partial.bytes;
        if item["type"] == "reasoning" {
            for part in [&item["summary"], &item["content"]].into_iter().flat_map(json::items) {
                self.reasoning.extend([text(&part["text"]), "\n\n"]);
            }
            // Reasoning that is not kept for the provider must reach the limit too.
            if !item["encrypted_content"].is_string() {
                partial.bytes += item.to_string().len();
            }
        }
        match text(&item["type"]) {
            "function_call" => {
                let (id, name) = (text(&item["call_id"]), text(&item["name"]));
                let at = partial.open_call(id, name, text(&item["arguments"]))?;
                self.layout.0.push(ReplyPart::Call(at, Value::Null));
            }
            "reasoning" if item["encrypted_content"].is_string() => {
                let kept = json!({
                    "type": "reasoning",
                    "summary": json::items(&item["summary"]),
                    "encrypted_content": item["encrypted_content"],
                });
                self.layout
                    .0
                    .push(ReplyPart::Verbatim(json::storable_copy(&kept, &mut partial.bytes)?));
            }
            "message" => {
                let parts = json::items(&item["content"]).iter();
                let said: String = parts.clone().map(|part| text(&part["text"])).collect();
                if partial.refusal.is_empty() {
                    parts.for_each(|part| partial.refusal.push_text(text(&part["refusal"])));
                }
                partial.say(said.strip_prefix(&self.streamed).unwrap_or_default(), on_text);
                let streamed = std::mem::take(&mut self.streamed);
                self.keep_message(if said.is_empty() { &streamed } else { &said }, &item["phase"]);
            }
            _ => {}
        }
        // The item repeats its deltas, and must not count twice.
        partial.bytes -= counted.min(partial.bytes - before);
        Ok(())
    }

    fn keep_message(&mut self, said: &str, phase: &Value) {
        if said.trim().is_empty() {
            return;
        }
        let mut message = json!({"type": "message", "role": "assistant", "content": said});
        if phase.is_string() {
            message["phase"] = phase.clone();
        }
        self.layout.0.push(ReplyPart::Verbatim(message));
    }

    fn end(
        &mut self,
        response: &Value,
        partial: &mut PartialReply,
        on_text: OnText,
    ) -> Result<(), Failure> {
        usage::read(&response["usage"], ["input", "output"], partial);
        if response["status"] == "failed" || !response["error"].is_null() {
            return Err(error_response::in_reply(&json!({"error": response["error"]}).to_string()));
        }
        if !self.has_items {
            for item in json::items(&response["output"]) {
                self.item(item, partial, on_text)?;
            }
        }
        let unfinished = std::mem::take(&mut self.streamed);
        self.keep_message(&unfinished, &Value::Null);
        let reason = response["incomplete_details"]["reason"].as_str();
        let reason = reason.unwrap_or_else(|| text(&response["status"]));
        partial.finish_reason = FinishReason::named(reason)?.or(Some(FinishReason::Complete));
        partial.done = true;
        Ok(())
    }
}
