//! The Chat Completions dialect, as OpenAI and the many compatible servers speak it.
//! It is written by hand because client crates drop fields that must be sent back, such as Gemini's
//! signatures.

mod read;
mod render;
mod wire;

pub use read::ChatReader;
pub use render::{render, tool};

// Provider data has these two parts: fields of the message, and fields of each call by its id.
const MESSAGE_FIELDS: &str = "message";
const CALL_FIELDS: &str = "calls";

#[cfg(test)]
mod tests;
