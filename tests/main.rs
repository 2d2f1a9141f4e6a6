//! The integration tests: one binary, which drives the real programs.

pub mod support;

mod config;
mod demo;
mod import;
mod memory;
mod profiles;
mod prompts;
mod providers;
mod python_hermes;
mod sessions;
mod skills;
mod streams;
