//! The integration tests: one binary, which drives the real programs.

pub mod support;

mod approvals;
mod bad_input;
mod compaction;
mod chat;
mod config;
mod crash;
mod delegation;
mod demo;
mod file_tools;
mod import;
mod journal;
mod keys;
mod memory;
mod oneshot;
mod pause;
mod profiles;
mod prompts;
mod providers;
mod python_hermes;
mod recovery;
mod restart;
mod sessions;
mod skills;
mod socket;
mod startup;
mod streams;
mod subagent_commands;
