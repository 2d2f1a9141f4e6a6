//! `session.expand`: a skill or a custom command as a prompt.

use super::{params, results};
use crate::env::Env;
use crate::ids::SessionId;
use crate::tool_rule::ToolRule;

params! {
    /// Makes the prompt for `/NAME ARGUMENTS`, and runs its inline shell. It sends nothing.
    pub struct Expand {
        pub session_id: SessionId,
        /// The name, without the slash.
        pub name: String,
        pub arguments: Option<String>,
        /// The secrets in it replace those that the session holds.
        pub env: Option<Env>,
    }
}

results! {
    /// The prompt that a skill or a command stands for.
    pub struct Expanded {
        /// The text for `session.prompt`. It is absent if nothing has that name.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub text: Option<String>,
        /// Its `disallowed-tools`, which hold only if `session.prompt` gets them with the text.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub tool_rules: Vec<ToolRule>,
        /// What was left out or failed, for the person.
        pub warnings: Vec<String>,
    }
}
