//! `hermes`, the client: it turns a command line into calls on the daemon, and events into text.
//! It knows nothing of SQL or of models.
//!
//! Imports go one way, from the top of this list to the bottom:
//!
//! - `commands`: the command line, with one file or folder for each command.
//! - `acp`, `top`, `inbox`, `board`, `screen`, `chat`: the interactive front ends.
//! - `watch`, `pager`, `report`, `custom_commands`, `session_options`, `profiles`, `view`, `app`: what
//!   several commands share.
//! - `daemon`: the handle that starts a daemon on demand, calls it and reconnects.
//! - `service`: the systemd user service.
//! - `hermesd`: the daemon's process and one connection to it.
//! - The remaining files: output, prompts, exit codes, hints, the environment and bundled skills.
// `println!` panics on a closed pipe and passes escape sequences on: use `outln!` and `note!`.
#![warn(clippy::print_stdout, clippy::print_stderr)]

#[macro_use]
mod output;

mod acp;
mod app;
mod ask;
mod board;
mod bundled_skills;
mod chat;
mod commands;
mod custom_commands;
mod daemon;
mod environment;
mod exit;
mod external_editor;
mod files;
mod hermesd;
mod hint;
mod http_server;
mod inbox;
mod pager;
mod profiles;
mod report;
mod sanitize;
mod screen;
mod service;
mod session_options;
mod top;
mod view;
mod watch;

pub use self::commands::cli::command_line;

pub fn main() -> std::process::ExitCode {
    exit::report(commands::run(commands::cli::parse()))
}
