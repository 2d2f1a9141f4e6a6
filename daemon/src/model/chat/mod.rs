//! The Chat Completions dialect, as OpenAI and the many compatible servers speak it.

mod assemble;
mod render;
mod wire;

pub use assemble::Assembler;
pub use render::render;

pub const PATH: &str = "chat/completions";

// Provider data has these two parts: fields of the message, and fields of each call by its id.
const MESSAGE_FIELDS: &str = "message";
const CALL_FIELDS: &str = "calls";

#[cfg(test)]
mod tests;
