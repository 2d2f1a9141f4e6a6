//! `hermes`, the client: it turns a command line into calls on the daemon, and events into text.
// `println!` panics on a closed pipe and passes escape sequences on: use `outln!` and `note!`.
#![warn(clippy::print_stdout, clippy::print_stderr)]

#[macro_use]
mod output;

mod acp;
mod app;
mod ask;
mod chat;
mod cli;
mod commands;
mod daemon;
mod demo;
mod doctor;
mod environment;
mod exit;
mod inert;
mod migrate;
mod oneshot;
mod opening;
mod piped;
mod profiles;
mod report;
mod service;
mod setup;
mod skills;
mod task_file;
mod top;
mod view;
mod watch;

pub fn main() -> std::process::ExitCode {
    exit::report(commands::run(cli::parse()))
}
