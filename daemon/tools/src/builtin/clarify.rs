//! `clarify`: puts a question to the person. The session waits for the answer and makes the result.

use anyhow::{Result, ensure};
use async_trait::async_trait;
use hermes_core::tool::Question;
use hermes_proto::session::ApprovalKind;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{Arguments, Context, Tool, ToolOutcome};

const MAX_CHOICES: usize = 4;
const MAX_BYTES: usize = 8000;

/// The `clarify` tool.
pub struct Clarify;

#[derive(Deserialize)]
struct Request {
    question: String,
    #[serde(default)]
    choices: Vec<String>,
}

#[async_trait]
impl Tool for Clarify {
    fn name(&self) -> &'static str {
        "clarify"
    }

    fn description(&self) -> &'static str {
        "Ask the user about a decision that you cannot settle yourself. Risky commands ask for \
         approval on their own."
    }

    fn parameters(&self) -> Value {
        json!({"type": "object", "required": ["question"], "properties": {
            "question": {"type": "string"},
            "choices": {
                "type": "array",
                "items": {"type": "string"},
                "description": "Up to 4",
            },
        }})
    }

    fn preview(&self, arguments: &Arguments) -> String {
        arguments.text("question").to_owned()
    }

    fn allowed_when_read_only(&self) -> bool {
        true
    }

    async fn run(&self, _: &Context<'_>, arguments: Arguments) -> Result<ToolOutcome> {
        let Request { question, mut choices } = arguments.parse()?;
        choices.retain(|choice| !choice.trim().is_empty());
        ensure!(!question.trim().is_empty(), "`question` is empty");
        ensure!(choices.len() <= MAX_CHOICES, "give at most {MAX_CHOICES} choices");
        let length = question.len() + choices.iter().map(String::len).sum::<usize>();
        ensure!(length <= MAX_BYTES, "keep the question and its choices within {MAX_BYTES} bytes");
        Ok(ToolOutcome::Ask(Question {
            kind: ApprovalKind::Question,
            command: question.trim().to_owned(),
            choices,
            ..Question::default()
        }))
    }
}
