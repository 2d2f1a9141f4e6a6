//! The integration tests: one binary, which drives the real programs.

pub mod support;

mod config;
mod profiles;
