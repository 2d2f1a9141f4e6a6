//! Turning events into styled lines, and putting those on a terminal. Nothing here calls the daemon.
//!
//! Lines are ratatui's. Text from outside enters them through [`text::span`], which makes it inert.

pub mod approval;
pub mod format;
pub mod live;
pub mod log;
pub mod progress;
pub mod text;
pub mod tree;
