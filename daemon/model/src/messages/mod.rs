//! Anthropic's Messages dialect.

mod read;
mod render;

pub use read::MessagesReader;
pub use render::{breakpoints, cache_marker, render, system_blocks};

/// The field of provider data that holds a reply's layout.
const BLOCKS: &str = "blocks";
