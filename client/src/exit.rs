//! How a command's result becomes a message and an exit code.

use std::process::ExitCode;

use crate::output;

/// An error with an exit code of its own. Any other error is printed, and exits 1.
#[derive(Debug, thiserror::Error)]
pub enum Exit {
    /// Exits 1 with no message, because the output has already said why.
    #[error("failed")]
    Failed,
    #[error("{0}")]
    Usage(String),
    #[error("{0}")]
    TimedOut(String),
    #[error("{0}")]
    Interrupted(String),
}

pub fn usage(message: impl Into<String>) -> anyhow::Error {
    Exit::Usage(message.into()).into()
}

/// Prints the error, if there is one, and returns the exit code.
pub fn report(result: anyhow::Result<()>) -> ExitCode {
    let Err(error) = result.and_then(|()| output::finish()) else {
        return ExitCode::SUCCESS;
    };
    let (code, label) = match error.downcast_ref() {
        Some(Exit::Failed) => return ExitCode::FAILURE,
        Some(Exit::Usage(_)) => (2, "error: "),
        Some(Exit::TimedOut(_)) => (124, ""),
        Some(Exit::Interrupted(_)) => (130, ""),
        None => (1, "error: "),
    };
    note!("{label}{error:#}");
    ExitCode::from(code)
}

pub fn partition<T>(outcomes: Vec<anyhow::Result<T>>) -> (Vec<T>, Vec<anyhow::Error>) {
    let mut errors = Vec::new();
    let done = outcomes.into_iter().filter_map(|outcome| outcome.map_err(|e| errors.push(e)).ok());
    (done.collect(), errors)
}

/// Reports each error of a command that went on past them, and fails if there was one.
pub fn all_of(mut errors: Vec<anyhow::Error>) -> anyhow::Result<()> {
    let last = errors.pop();
    errors.iter().for_each(|error| note!("error: {error:#}"));
    last.map_or(Ok(()), Err)
}
