//! The parts of a reply that we read. Fields whose type differs between servers stay raw.

use serde::Deserialize;
use serde_json::value::RawValue;

type Raw<'a> = Option<&'a RawValue>;

/// One event of a stream, or a whole response.
#[derive(Deserialize)]
pub struct Chunk<'a> {
    #[serde(borrow)]
    pub choices: Option<Vec<Choice<'a>>>,
    #[serde(borrow)]
    pub usage: Raw<'a>,
    /// Groq reports `usage` inside this field.
    #[serde(borrow)]
    pub x_groq: Raw<'a>,
    #[serde(borrow)]
    pub system_fingerprint: Raw<'a>,
    #[serde(borrow)]
    pub error: Raw<'a>,
    /// This is the text of an error that is not wrapped in `error`.
    #[serde(borrow)]
    pub message: Raw<'a>,
}

/// One item of `choices`. Only the first is read.
#[derive(Deserialize)]
pub struct Choice<'a> {
    #[serde(borrow)]
    pub delta: Option<Delta<'a>>,
    /// The whole reply, from a server that does not stream.
    #[serde(borrow)]
    pub message: Option<Delta<'a>>,
    pub finish_reason: Option<String>,
    /// Some servers report usage here, and not beside the choices.
    #[serde(borrow)]
    pub usage: Raw<'a>,
    #[serde(borrow)]
    pub error: Raw<'a>,
}

/// What a chunk adds to the assistant's message.
#[derive(Deserialize)]
pub struct Delta<'a> {
    #[serde(borrow)]
    pub content: Raw<'a>,
    #[serde(borrow)]
    pub refusal: Raw<'a>,
    #[serde(borrow)]
    pub tool_calls: Option<Vec<CallDelta<'a>>>,
    /// The older form of a call, which some servers still send.
    #[serde(borrow)]
    pub function_call: Option<FunctionDelta<'a>>,
    #[serde(borrow)]
    pub reasoning: Raw<'a>,
    #[serde(borrow)]
    pub reasoning_content: Raw<'a>,
    #[serde(borrow)]
    pub reasoning_details: Option<Vec<&'a RawValue>>,
    #[serde(borrow)]
    pub extra_content: Raw<'a>,
}

/// An item of a `content` that is a list.
#[derive(Deserialize)]
pub struct ContentPart<'a> {
    #[serde(borrow)]
    pub text: Raw<'a>,
    #[serde(borrow)]
    pub thinking: Raw<'a>,
}

/// What a chunk adds to one tool call.
#[derive(Default, Deserialize)]
pub struct CallDelta<'a> {
    pub index: Option<i64>,
    #[serde(borrow)]
    pub id: Raw<'a>,
    #[serde(borrow)]
    pub function: Option<FunctionDelta<'a>>,
    #[serde(borrow)]
    pub extra_content: Raw<'a>,
}

/// The name of a called function, and a piece of its arguments.
#[derive(Default, Deserialize)]
pub struct FunctionDelta<'a> {
    #[serde(borrow)]
    pub name: Raw<'a>,
    #[serde(borrow)]
    pub arguments: Raw<'a>,
}
