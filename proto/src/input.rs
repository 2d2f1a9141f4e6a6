//! What a person's `@` references and `!` commands gave.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// One `@` reference in a prompt.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Reference {
    /// As it was written, without the `@`.
    pub name: String,
    #[serde(flatten)]
    pub outcome: ReferenceOutcome,
}

/// What the model was sent for a reference.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum ReferenceOutcome {
    /// A file, a part of one, or a diff.
    Text {
        lines: usize,
    },
    Folder {
        entries: usize,
        left_out: usize,
    },
    Image,
    /// Nothing of it was sent.
    Refused {
        error: String,
    },
}

/// How a person's own command ended.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ShellResult {
    /// Its start and its end, if it is long. Secrets are masked.
    pub output: String,
    pub exit_code: i32,
    /// Why it did not run to its end.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// The file that has more of the output, for `session.output`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub full_output_path: Option<PathBuf>,
}
