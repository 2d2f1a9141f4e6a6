//! What `hermes inbox` and `hermes migrate` have this program read. Neither starts a daemon, and
//! each prints its result as JSON.

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;
use hermes_home::Home;
use serde::Serialize;

pub fn print_inbox(home: &Home) -> Result<ExitCode> {
    let runtime = hermes_sys::threads::runtime(1)?;
    let inbox = runtime.block_on(crate::api::inbox_without_daemon(home));
    runtime.shutdown_background();
    print(&inbox?)
}

/// Prints the cards of one of the Python program's databases.
pub fn print_python_board(database: &std::path::Path) -> Result<ExitCode> {
    print(&hermes_journal::read_python_board(database)?)
}

fn print(data: &impl Serialize) -> Result<ExitCode> {
    std::io::stdout().write_all(&serde_json::to_vec(data)?)?;
    Ok(ExitCode::SUCCESS)
}
