//! How a `hermesd` that fails says why, and how a client reads that back.

use std::fmt::Display;

use crate::Home;

const STDERR_PREFIX: &str = "error: ";
/// In a line of the log, this stands between the time and the message of an error.
const LOG_LEVEL: &str = " ERROR ";

pub fn print(error: impl Display) {
    eprintln!("{STDERR_PREFIX}{error:#}");
}

/// Returns the message that was given to [`print()`].
pub fn from_stderr(stderr: &[u8]) -> String {
    String::from_utf8_lossy(stderr).trim().trim_start_matches(STDERR_PREFIX).to_owned()
}

/// Returns the message of the log's last line, if that is an error.
pub fn from_log(home: &Home) -> Option<String> {
    let log = std::fs::read_to_string(home.log()).ok()?;
    Some(log.lines().last()?.split_once(LOG_LEVEL)?.1.to_owned())
}
