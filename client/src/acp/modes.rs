//! A session's approval policy and read-only switch, as the modes of an editor's menu.

use agent_client_protocol_schema::v1 as acp;
use hermes_proto::error::Error;
use hermes_proto::ids::SessionId;
use hermes_proto::methods::UpdateSession;
use hermes_proto::session::{ApprovalPolicy, Session};

/// The id, name and description of each mode.
const MODES: &[(&str, &str, &str)] = &[
    ("ask", "Ask", "Destructive commands ask first"),
    ("allow", "Allow", "Destructive commands run without asking"),
    ("deny", "Deny", "Destructive commands are refused"),
    ("read_only", "Read-only", "No agent can change a file"),
];

pub fn of(session: &Session) -> &'static str {
    match session.approval_policy {
        _ if session.read_only => "read_only",
        ApprovalPolicy::Ask => "ask",
        ApprovalPolicy::Allow => "allow",
        ApprovalPolicy::Deny => "deny",
    }
}

pub fn menu(current: &'static str) -> acp::SessionModeState {
    let modes =
        MODES.iter().map(|&(id, name, about)| acp::SessionMode::new(id, name).description(about));
    acp::SessionModeState::new(current, modes.collect())
}

pub fn switch(session_id: SessionId, mode: &str) -> Result<UpdateSession, Error> {
    let read_only = mode == "read_only";
    let approval_policy = serde_json::from_value(mode.into()).ok();
    if approval_policy.is_none() && !read_only {
        return Err(Error::invalid("a mode is `ask`, `allow`, `deny` or `read_only`"));
    }
    let read_only = Some(read_only);
    Ok(UpdateSession { session_id, approval_policy, read_only, ..Default::default() })
}
