//! The integration tests: one binary, which drives the real programs.

pub mod support;

mod approvals;
mod backends;
mod bad_input;
mod chat;
mod compaction;
mod config;
mod crash;
mod delegation;
mod demo;
mod dialects;
mod doctor;
mod file_tools;
mod gateway;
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
mod real_models;
mod recovery;
mod restart;
mod sessions;
mod setup;
mod skills;
mod socket;
mod startup;
mod streams;
mod subagent_commands;
mod terminal;
mod top;
