//! Gemini's native dialect, `generateContent`.
//! It is written by hand because client crates drop the thought signatures that must be sent back.

mod read;
mod render;

pub use read::GeminiReader;
pub use render::render;

/// Google's placeholder for the signature of a call that another model made.
pub const PLACEHOLDER_SIGNATURE: &str = "skip_thought_signature_validator";

/// The field of provider data that holds a reply's layout.
const PARTS: &str = "parts";
const SIGNATURE: &str = "thoughtSignature";
