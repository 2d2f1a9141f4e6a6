//! OpenAI's Responses dialect, used without state on the server.

mod read;
mod render;

pub use read::ResponsesReader;
pub use render::render;

/// The field of provider data that holds a reply's layout.
const ITEMS: &str = "items";
