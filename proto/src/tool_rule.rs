//! A limit on a tool's calls, such as Claude Code's `Bash(git push:*)`, in our terms.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// One rule of a list. Of the rules that match a call, the last one decides.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ToolRule {
    pub effect: RuleEffect,
    pub target: RuleTarget,
    /// A pattern of paths is absolute, unless it is `*`.
    pub pattern: String,
    /// A pattern that covers all of this folder does not match inside it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub except: Option<PathBuf>,
    /// The rule as `file` has it.
    pub written: String,
    pub file: PathBuf,
}

impl ToolRule {
    /// The pattern that matches everything.
    pub const ANY: &str = "*";
}

/// What becomes of a call that a rule decides.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum RuleEffect {
    /// It makes an exception to the rules before it, and skips no approval.
    Allow,
    Ask,
    Deny,
}

impl RuleEffect {
    pub fn name(self) -> &'static str {
        match self {
            Self::Allow => "allow",
            Self::Ask => "ask",
            Self::Deny => "deny",
        }
    }
}

/// What a rule's pattern is matched against.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum RuleTarget {
    Command,
    /// The path of a file that is read.
    Read,
    /// The path of a file that is changed.
    Edit,
    /// The host of a page that is fetched.
    Host,
    Agent,
    Skill,
    /// The name of the tool that is called.
    Tool,
}
