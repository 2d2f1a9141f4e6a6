//! The events at which hooks run, under the names that their definitions use.

use serde::{Deserialize, Serialize};

macro_rules! events {
    ($($variant:ident: $name:literal,)*) => {
        /// An event at which hooks run. Those that Claude Code and Codex share have capitalised
        /// names, and those of the Python program have lowercase ones.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        pub enum HookEvent {
            $(#[serde(rename = $name)] $variant,)*
        }

        impl HookEvent {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }
    };
}

events! {
    PreToolUse: "PreToolUse",
    PermissionRequest: "PermissionRequest",
    PostToolUse: "PostToolUse",
    PostToolUseFailure: "PostToolUseFailure",
    UserPromptSubmit: "UserPromptSubmit",
    Stop: "Stop",
    SubagentStart: "SubagentStart",
    SubagentStop: "SubagentStop",
    SessionStart: "SessionStart",
    SessionEnd: "SessionEnd",
    PreCompact: "PreCompact",
    PostCompact: "PostCompact",
    Interrupt: "Interrupt",
    Notification: "Notification",
    PreToolCall: "pre_tool_call",
    PostToolCall: "post_tool_call",
    PreLlmCall: "pre_llm_call",
    PostLlmCall: "post_llm_call",
    PreVerify: "pre_verify",
    OnSessionStart: "on_session_start",
    OnSessionEnd: "on_session_end",
    OnSessionFinalize: "on_session_finalize",
    OnSubagentStart: "subagent_start",
    OnSubagentStop: "subagent_stop",
    PreApprovalRequest: "pre_approval_request",
    PostApprovalResponse: "post_approval_response",
}

impl HookEvent {
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|event| event.name() == name)
    }

    /// Whether it has the shape that Claude Code and Codex share.
    pub fn is_shared(self) -> bool {
        self.name().starts_with(char::is_uppercase)
    }

    /// Whether its hooks decide if a tool call runs.
    pub fn is_guard(self) -> bool {
        matches!(self, Self::PreToolUse | Self::PreToolCall | Self::PermissionRequest)
    }

    pub fn is_about_a_call(self) -> bool {
        self.is_guard()
            || matches!(self, Self::PostToolUse | Self::PostToolUseFailure | Self::PostToolCall)
    }
}
