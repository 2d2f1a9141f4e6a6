//! OpenAI's Responses dialect, used without state on the server.
//! It is written by hand because encrypted reasoning must be sent back unchanged and in place, and
//! client crates drop such provider data.

mod read;
mod render;

pub use read::ResponsesReader;
pub use render::render;

/// The field of provider data that holds a reply's layout.
const ITEMS: &str = "items";
