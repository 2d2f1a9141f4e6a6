//! Reads the events of a Messages reply.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::BLOCKS;
use crate::assemble::{DialectReader, FinishReason, OnText, PartialReply};
use crate::failure::Failure;
use crate::json::{self, text};
use crate::layout::{ReplyLayout, ReplyPart};
use crate::{error_response, usage};

/// The state of reading one Messages reply.
#[derive(Default)]
pub struct MessagesReader {
    layout: ReplyLayout,
    /// Maps a block's index in the stream to its index in the layout.
    places: HashMap<Option<u64>, usize>,
    uncached_input: u64,
}

impl DialectReader for MessagesReader {
    fn read(
        &mut self,
        payload: &str,
        partial: &mut PartialReply,
        on_text: OnText,
    ) -> Result<(), Failure> {
        let event = json::event(payload)?;
        let index = event["index"].as_u64();
        match text(&event["type"]) {
            _ if !event["error"].is_null() => return Err(error_response::in_reply(payload)),
            "message_start" => self.count(&event["message"]["usage"], partial),
            "content_block_start" => self.open(index, &event["content_block"], partial, on_text)?,
            "content_block_delta" => self.extend(index, &event["delta"], partial, on_text),
            "message_delta" => {
                self.count(&event["usage"], partial);
                partial.finish_reason = ending(&event["delta"])?.or(partial.finish_reason.take());
            }
            "message_stop" => partial.done = true,
            // A server that does not stream sends the whole message.
            "message" => {
                for block in json::items(&event["content"]) {
                    self.open(None, block, partial, on_text)?;
                }
                self.count(&event["usage"], partial);
                partial.finish_reason = ending(&event)?.or(Some(FinishReason::Complete));
            }
            _ => {}
        }
        Ok(())
    }

    fn reasoning(&self) -> String {
        let thoughts = self.layout.0.iter().filter_map(|part| match part {
            ReplyPart::Verbatim(block) => block["thinking"].as_str(),
            ReplyPart::Call(..) => None,
        });
        Vec::from_iter(thoughts).join("\n\n")
    }

    fn provider_data(&mut self, ids: &[Option<String>]) -> Value {
        let mut layout = std::mem::take(&mut self.layout);
        // A blank text block is refused when it comes back.
        layout.0.retain(|part| match part {
            ReplyPart::Verbatim(block) if block["type"] == "text" => {
                !text(&block["text"]).trim().is_empty()
            }
            _ => true,
        });
        let is_thinking =
            |part: &ReplyPart| matches!(part, ReplyPart::Verbatim(b) if b["type"] != "text");
        if layout.0.iter().any(is_thinking) { layout.store(BLOCKS, ids) } else { Value::Null }
    }
}

impl MessagesReader {
    fn open(
        &mut self,
        index: Option<u64>,
        block: &Value,
        partial: &mut PartialReply,
        on_text: OnText,
    ) -> Result<(), Failure> {
        let part = match text(&block["type"]) {
            "text" => {
                partial.say(text(&block["text"]), on_text);
                ReplyPart::Verbatim(json!({"type": "text", "text": text(&block["text"])}))
            }
            "tool_use" => {
                let input = Some(&block["input"]).filter(|input| **input != json!({}));
                let input = input.filter(|input| !input.is_null()).map(Value::to_string);
                let (id, name) = (text(&block["id"]), text(&block["name"]));
                ReplyPart::Call(
                    partial.open_call(id, name, &input.unwrap_or_default())?,
                    Value::Null,
                )
            }
            "thinking" | "redacted_thinking" => {
                ReplyPart::Verbatim(json::storable_copy(block, &mut partial.bytes)?)
            }
            // Other blocks belong to the server's own tools, which we never offer.
            _ => {
                self.places.remove(&index);
                return Ok(());
            }
        };
        // An endless run of empty blocks must reach the limit too.
        partial.bytes += size_of::<ReplyPart>();
        self.places.insert(index, self.layout.0.len());
        self.layout.0.push(part);
        Ok(())
    }

    fn extend(
        &mut self,
        index: Option<u64>,
        delta: &Value,
        partial: &mut PartialReply,
        on_text: OnText,
    ) {
        let part = self.places.get(&index).map(|&place| &mut self.layout.0[place]);
        match (text(&delta["type"]).strip_suffix("_delta"), part) {
            (Some("input_json"), Some(ReplyPart::Call(at, _))) => {
                let piece = text(&delta["partial_json"]);
                partial.bytes += piece.len();
                partial.calls[*at].arguments.push_text(piece);
            }
            (
                Some(field @ ("text" | "thinking" | "signature")),
                Some(ReplyPart::Verbatim(block)),
            ) => {
                let piece = text(&delta[field]);
                match field {
                    "text" => partial.say(piece, on_text),
                    _ => partial.bytes += piece.len(),
                }
                json::append(&mut block[field], piece);
            }
            _ => {}
        }
    }

    /// Counts are totals so far, and the three kinds of input do not overlap.
    fn count(&mut self, usage: &Value, partial: &mut PartialReply) {
        let tokens = &mut partial.tokens;
        json::count(&mut self.uncached_input, &usage["input_tokens"]);
        json::count(&mut tokens.cached, &usage["cache_read_input_tokens"]);
        json::count(&mut tokens.cache_written, &usage["cache_creation_input_tokens"]);
        json::count(&mut tokens.output, &usage["output_tokens"]);
        tokens.input = self.uncached_input + tokens.cached + tokens.cache_written;
        usage::read_cost(usage, partial);
    }
}

fn ending(message: &Value) -> Result<Option<FinishReason>, Failure> {
    let details = ["category", "explanation"].map(|field| &message["stop_details"][field]);
    Ok(FinishReason::named(text(&message["stop_reason"]))?.map(|ending| ending.explained(details)))
}
