//! Gemini's native dialect, `generateContent`.

mod read;
mod render;

pub use read::GeminiReader;
pub use render::render;

/// Stands for the signature of a call that another model made.
pub const UNSIGNED: &str = "skip_thought_signature_validator";

/// The field of provider data that holds a reply's layout.
const PARTS: &str = "parts";
const SIGNATURE: &str = "thoughtSignature";
