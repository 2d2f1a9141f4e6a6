//! Commands that a message suggests, written so that they reach the right profile when pasted.

use std::fmt;
use std::sync::{PoisonError, RwLock};

use serde::{Deserialize, Serialize};

static PROGRAM: RwLock<String> = RwLock::new(String::new());

/// Displays as `hermes`, with the `-p` that selects this process's profile if one is needed.
pub const HERMES: ProgramName = ProgramName;

/// The type of [`HERMES`].
pub struct ProgramName;

impl ProgramName {
    /// Each program calls this once it knows its profile.
    pub fn set(&self, program: String) {
        *PROGRAM.write().unwrap_or_else(PoisonError::into_inner) = program;
    }
}

impl fmt::Display for ProgramName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let program = PROGRAM.read().unwrap_or_else(PoisonError::into_inner);
        f.write_str(if program.is_empty() { "hermes" } else { &program })
    }
}

/// A command that deals with an error or ends a pause.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Hint {
    /// What follows `hermes` and its `-p`. A word in capitals is for the person to fill in.
    pub arguments: Vec<String>,
    /// What the command does, as the rest of a sentence that starts with it.
    pub effect: String,
}

impl Hint {
    /// `arguments` are separated by spaces.
    pub fn new(arguments: impl AsRef<str>, effect: impl Into<String>) -> Self {
        let arguments = arguments.as_ref().split(' ').map(str::to_owned).collect();
        Self { arguments, effect: effect.into() }
    }

    /// The whole command line.
    pub fn command(&self) -> String {
        format!("{HERMES} {}", self.arguments.join(" "))
    }

    /// The argument after `option`.
    pub fn value_of(&self, option: &str) -> Option<&str> {
        self.arguments.iter().skip_while(|it| *it != option).nth(1).map(String::as_str)
    }
}

impl fmt::Display for Hint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}` {}", self.command(), self.effect)
    }
}
