//! Reads the chunks of a `generateContent` reply.

use serde_json::{Value, json};

use super::{PARTS, SIGNATURE};
use crate::assemble::{DialectReader, FinishReason, OnText, PartialReply};
use crate::error_response;
use crate::failure::Failure;
use crate::json::{self, text};
use crate::layout::{ReplyLayout, ReplyPart};

/// The state of reading one Gemini reply.
#[derive(Default)]
pub struct GeminiReader {
    layout: ReplyLayout,
    reasoning: String,
}

impl DialectReader for GeminiReader {
    fn read(
        &mut self,
        payload: &str,
        partial: &mut PartialReply,
        on_text: OnText,
    ) -> Result<(), Failure> {
        match json::event(payload)? {
            // A proxy that drops `alt=sse` makes the reply one JSON array.
            Value::Array(chunks) => chunks.iter().try_for_each(|c| self.chunk(c, partial, on_text)),
            chunk => self.chunk(&chunk, partial, on_text),
        }
    }

    fn reasoning(&self) -> String {
        self.reasoning.clone()
    }

    fn provider_data(&mut self, ids: &[Option<String>]) -> Value {
        let layout = std::mem::take(&mut self.layout);
        let is_plain =
            |part: &ReplyPart| matches!(part, ReplyPart::Verbatim(part) if is_plain_text(part));
        if layout.0.iter().all(is_plain) { Value::Null } else { layout.store(PARTS, ids) }
    }
}

impl GeminiReader {
    fn chunk(
        &mut self,
        chunk: &Value,
        partial: &mut PartialReply,
        on_text: OnText,
    ) -> Result<(), Failure> {
        if !chunk["error"].is_null() {
            return Err(error_response::in_reply(&chunk.to_string()));
        }
        let (usage, tokens) = (&chunk["usageMetadata"], &mut partial.tokens);
        let (mut prompt, mut of_tools) = (0, 0);
        json::count(&mut prompt, &usage["promptTokenCount"]);
        json::count(&mut of_tools, &usage["toolUsePromptTokenCount"]);
        if prompt > 0 {
            tokens.input = prompt + of_tools;
        }
        json::count(&mut tokens.cached, &usage["cachedContentTokenCount"]);
        let (mut said, mut thought, mut total) = (0, 0, 0);
        json::count(&mut total, &usage["totalTokenCount"]);
        json::count(&mut said, &usage["candidatesTokenCount"]);
        json::count(&mut thought, &usage["thoughtsTokenCount"]);
        let rest = if tokens.input > 0 { total.saturating_sub(tokens.input) } else { 0 };
        tokens.output = tokens.output.max(said + thought).max(rest);

        let candidate = &chunk["candidates"][0];
        for part in json::items(&candidate["content"]["parts"]) {
            self.part(part, partial, on_text)?;
        }
        let (feedback, reason) = (&chunk["promptFeedback"], text(&candidate["finishReason"]));
        if let Some(reason) = feedback["blockReason"].as_str() {
            let refused = FinishReason::Refused(format!("`{reason}`"));
            partial.finish_reason = Some(refused.explained([&feedback["blockReasonMessage"]]));
        } else if reason == "MISSING_THOUGHT_SIGNATURE" {
            return Err(Failure::gave_up(reason).about_request());
        } else if let Some(finish_reason) = FinishReason::named(reason)? {
            let ratings = json::items(&candidate["safetyRatings"]).iter();
            let blocked = ratings.filter(|rating| rating["blocked"] == true);
            let details = blocked.map(|rating| &rating["category"]);
            partial.finish_reason =
                Some(finish_reason.explained(details.chain([&candidate["finishMessage"]])));
        }
        Ok(())
    }

    fn part(
        &mut self,
        part: &Value,
        partial: &mut PartialReply,
        on_text: OnText,
    ) -> Result<(), Failure> {
        let signature = part.get(SIGNATURE).filter(|signature| signature.is_string());
        if let Some(call) = part.get("functionCall").filter(|call| call.is_object()) {
            let id = call.get("id").filter(|id| id.is_string());
            let fields = [("id", id), (SIGNATURE, signature)].into_iter();
            let fields = fields.filter_map(|(name, value)| Some((name, value?.clone())));
            let fields = json::storable_copy(&fields.collect(), &mut partial.bytes)?;
            let arguments = call["args"].to_string();
            let at = partial.open_call(text(&call["id"]), text(&call["name"]), &arguments)?;
            self.layout.0.push(ReplyPart::Call(at, fields));
            return Ok(());
        }
        let (piece, is_thought) = (text(&part["text"]), part["thought"] == true);
        match is_thought {
            true => {
                partial.bytes += piece.len();
                self.reasoning += piece;
            }
            false => partial.say(piece, on_text),
        }
        match self.layout.0.last_mut() {
            // A signed part goes back as it came, even with no text.
            _ if signature.is_some() => {
                self.layout
                    .0
                    .push(ReplyPart::Verbatim(json::storable_copy(part, &mut partial.bytes)?));
            }
            _ if is_thought || piece.is_empty() => {}
            Some(ReplyPart::Verbatim(last)) if is_plain_text(last) => {
                json::append(&mut last["text"], piece)
            }
            _ => self.layout.0.push(ReplyPart::Verbatim(json!({"text": piece}))),
        }
        Ok(())
    }
}

fn is_plain_text(part: &Value) -> bool {
    part.get(SIGNATURE).is_none()
}
