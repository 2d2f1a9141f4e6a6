//! The table of commands. Each has a file, with its `Args` and a `run(args, &App)`.

mod steer;

use anyhow::{Context, Result};

use crate::app::App;
use crate::cli::Cli;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Send a running subagent a correction
    Steer(steer::Args),
    /// Watch three subagents being steered and stopped; needs no key and no network
    Demo(crate::demo::Args),
}

pub fn run(cli: Cli) -> Result<()> {
    let app = &App { profile: cli.profile, json: cli.json };
    let Some(command) = cli.command else {
        return Err(crate::exit::usage("give a command; `hermes --help` lists them"));
    };
    match command {
        Command::Steer(args) => block_on(steer::run(args, app)),
        Command::Demo(args) => block_on(crate::demo::run(args)),
    }
}

/// Only commands that talk to the daemon pay for a runtime.
pub fn block_on<T>(command: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.context("cannot start the async runtime")?;
    let result = runtime.block_on(command);
    // A thread that is blocked on stdin must not hold up the exit.
    runtime.shutdown_background();
    result
}
