//! Reads the lines of a reply from Ollama's `/api/chat`.

use serde_json::{Value, json};

use super::THINKING;
use crate::assemble::{DialectReader, FinishReason, OnText, PartialReply};
use crate::error_response;
use crate::failure::Failure;
use crate::json::{self, text};

/// The state of reading one Ollama reply.
#[derive(Default)]
pub struct OllamaReader {
    thinking: String,
}

impl DialectReader for OllamaReader {
    fn read(
        &mut self,
        payload: &str,
        partial: &mut PartialReply,
        on_text: OnText,
    ) -> Result<(), Failure> {
        let chunk = json::event(payload)?;
        if !chunk["error"].is_null() {
            return Err(error_response::in_reply(payload));
        }
        let message = &chunk["message"];
        let thought = text(&message["thinking"]);
        partial.bytes += thought.len();
        self.thinking += thought;
        partial.say(text(&message["content"]), on_text);
        for call in json::items(&message["tool_calls"]) {
            let (name, arguments) = (&call["function"]["name"], &call["function"]["arguments"]);
            partial.open_call(text(&call["id"]), text(name), &arguments.to_string())?;
        }
        if chunk["done"] == true {
            json::count(&mut partial.tokens.input, &chunk["prompt_eval_count"]);
            json::count(&mut partial.tokens.output, &chunk["eval_count"]);
            partial.finish_reason = FinishReason::named(text(&chunk["done_reason"]))?;
            partial.done = true;
        }
        Ok(())
    }

    fn reasoning(&self) -> String {
        self.thinking.clone()
    }

    fn provider_data(&mut self, _: &[Option<String>]) -> Value {
        if self.thinking.is_empty() { Value::Null } else { json!({THINKING: self.thinking}) }
    }

    fn is_line_delimited(&self) -> bool {
        true
    }
}
