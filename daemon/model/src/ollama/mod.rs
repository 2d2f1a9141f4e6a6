//! Ollama's native dialect. Its compatible API drops the oldest messages of a request that is too
//! long, the task first, and reports nothing. Only here can it be told to refuse such a request.

mod detect;
mod read;
mod render;

pub use detect::{OllamaServers, ServerKind};
pub use read::OllamaReader;
pub use render::render;

/// The `system_fingerprint` of every reply from Ollama's compatible API.
pub const FINGERPRINT: &str = "fp_ollama";
/// The field of provider data that holds a reply's reasoning.
const THINKING: &str = "thinking";
