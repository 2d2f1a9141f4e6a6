//! Turning events into styled lines, and putting those on a terminal. Nothing here calls the daemon.
//!
//! Lines are ratatui's. Text from outside enters them through [`text::span`], which makes it inert.

pub mod approval;
pub mod card;
pub mod changes;
mod code;
pub mod command_output;
pub mod diff;
pub mod format;
pub mod full_screen;
pub mod live;
pub mod log;
pub mod markdown;
pub mod notifier;
pub mod processes;
pub mod progress;
pub mod raw_mode;
pub mod step;
pub mod text;
pub mod transcript;
pub mod tree;
