//! Reads the events of a Messages reply.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::BLOCKS;
use crate::assemble::{Draft, Ending, OnText, Reader};
use crate::failure::Failure;
use crate::json::{self, text};
use crate::layout::{Layout, Part};
use crate::{refusal, usage};

#[derive(Default)]
pub struct MessagesReader {
    layout: Layout,
    /// From a block's index to its place in the layout.
    places: HashMap<Option<u64>, usize>,
    uncached_input: u64,
}

impl Reader for MessagesReader {
    fn read(&mut self, payload: &str, draft: &mut Draft, on_text: OnText) -> Result<(), Failure> {
        let event = json::event(payload)?;
        let index = event["index"].as_u64();
        match text(&event["type"]) {
            _ if !event["error"].is_null() => return Err(refusal::in_reply(payload)),
            "message_start" => self.count(&event["message"]["usage"], draft),
            "content_block_start" => self.open(index, &event["content_block"], draft, on_text)?,
            "content_block_delta" => self.extend(index, &event["delta"], draft, on_text),
            "message_delta" => {
                self.count(&event["usage"], draft);
                draft.ending = ending(&event["delta"])?.or(draft.ending.take());
            }
            "message_stop" => draft.done = true,
            // From a server that does not stream.
            "message" => {
                for block in json::items(&event["content"]) {
                    self.open(None, block, draft, on_text)?;
                }
                self.count(&event["usage"], draft);
                draft.ending = ending(&event)?.or(Some(Ending::Whole));
            }
            _ => {}
        }
        Ok(())
    }

    fn provider_data(&mut self, ids: &[Option<String>]) -> Value {
        let mut layout = std::mem::take(&mut self.layout);
        // A blank text block is refused when it comes back.
        layout.0.retain(|part| match part {
            Part::Verbatim(block) if block["type"] == "text" => {
                !text(&block["text"]).trim().is_empty()
            }
            _ => true,
        });
        let is_thinking = |part: &Part| matches!(part, Part::Verbatim(b) if b["type"] != "text");
        if layout.0.iter().any(is_thinking) { layout.store(BLOCKS, ids) } else { Value::Null }
    }
}

impl MessagesReader {
    fn open(
        &mut self,
        index: Option<u64>,
        block: &Value,
        draft: &mut Draft,
        on_text: OnText,
    ) -> Result<(), Failure> {
        let part = match text(&block["type"]) {
            "text" => {
                draft.say(text(&block["text"]), on_text);
                Part::Verbatim(json!({"type": "text", "text": text(&block["text"])}))
            }
            "tool_use" => {
                let input = Some(&block["input"]).filter(|input| **input != json!({}));
                let input = input.filter(|input| !input.is_null()).map(Value::to_string);
                let (id, name) = (text(&block["id"]), text(&block["name"]));
                Part::Call(draft.open_call(id, name, &input.unwrap_or_default())?, Value::Null)
            }
            "thinking" | "redacted_thinking" => {
                Part::Verbatim(json::kept(block, &mut draft.bytes)?)
            }
            // Those of the server's own tools, which we never offer.
            _ => {
                self.places.remove(&index);
                return Ok(());
            }
        };
        // An endless run of empty blocks must reach the limit too.
        draft.bytes += size_of::<Part>();
        self.places.insert(index, self.layout.0.len());
        self.layout.0.push(part);
        Ok(())
    }

    fn extend(&mut self, index: Option<u64>, delta: &Value, draft: &mut Draft, on_text: OnText) {
        let part = self.places.get(&index).map(|&place| &mut self.layout.0[place]);
        match (text(&delta["type"]).strip_suffix("_delta"), part) {
            (Some("input_json"), Some(Part::Call(at, _))) => {
                let piece = text(&delta["partial_json"]);
                draft.bytes += piece.len();
                draft.calls[*at].arguments.push_text(piece);
            }
            (Some(field @ ("text" | "thinking" | "signature")), Some(Part::Verbatim(block))) => {
                let piece = text(&delta[field]);
                match field {
                    "text" => draft.say(piece, on_text),
                    _ => draft.bytes += piece.len(),
                }
                json::append(&mut block[field], piece);
            }
            _ => {}
        }
    }

    /// Counts are totals so far, and the three kinds of input do not overlap.
    fn count(&mut self, usage: &Value, draft: &mut Draft) {
        let tokens = &mut draft.tokens;
        json::count(&mut self.uncached_input, &usage["input_tokens"]);
        json::count(&mut tokens.cached, &usage["cache_read_input_tokens"]);
        json::count(&mut tokens.cache_written, &usage["cache_creation_input_tokens"]);
        json::count(&mut tokens.output, &usage["output_tokens"]);
        tokens.input = self.uncached_input + tokens.cached + tokens.cache_written;
        usage::read_cost(usage, draft);
    }
}

fn ending(message: &Value) -> Result<Option<Ending>, Failure> {
    let details = ["category", "explanation"].map(|field| &message["stop_details"][field]);
    Ok(Ending::named(text(&message["stop_reason"]))?.map(|ending| ending.explained(details)))
}
