//! Anthropic's Messages dialect.
//! It is written by hand because signed thinking blocks must be sent back unchanged and in place,
//! and client crates drop such provider data.

mod read;
mod render;

pub use read::MessagesReader;
pub use render::{breakpoints, cache_marker, render, system_blocks};

/// The field of provider data that holds a reply's layout.
const BLOCKS: &str = "blocks";
