//! `session.*`: conversations, their histories and their events.

use std::path::PathBuf;

use super::{params, results};
use crate::budget::Budget;
use crate::env::Env;
use crate::event::Event;
use crate::history::Message;
use crate::ids::{AgentId, SessionId};
use crate::image::Image;
use crate::session::{Approval, ApprovalPolicy, Requirements, Session, Source};
use crate::tool_rule::ToolRule;

params! {
    /// Makes a session that works in `cwd`, an absolute path.
    pub struct CreateSession {
        pub cwd: PathBuf,
        /// The environment of its commands. Without one they get only `HOME` and a plain `PATH`.
        pub env: Option<Env>,
        pub title: Option<String>,
        pub model: Option<String>,
        pub provider: Option<String>,
        pub toolsets: Option<Vec<String>>,
        pub source: Option<Source>,
        pub approval_policy: Option<ApprovalPolicy>,
        /// No agent of the session may change a file.
        pub read_only: Option<bool>,
        /// The root works in a worktree of its own, which `changes.merge` of the session lands.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub worktree: Option<bool>,
        /// Each limit takes the place of the config's.
        pub budget: Option<Budget>,
        pub request_id: Option<String>,
    }

    /// Starts a turn; during one, the text lands at the next tool boundary.
    pub struct Prompt {
        pub session_id: SessionId,
        pub text: String,
        /// Attaches what `@path`, `@diff` and the like in `text` stand for. Only a person may ask.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub references: Option<bool>,
        /// Follows `text` after a blank line, and is never expanded: piped input, for example.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub verbatim: Option<String>,
        /// Marks `text` as a task to plan and `verbatim` as the instructions, for a later rewind.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub plan: Option<bool>,
        /// During a turn, holds the prompt until a turn has completed, and then starts the next.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub next_turn: Option<bool>,
        pub images: Option<Vec<Image>>,
        /// No further prompt will follow: delegation blocks by default, nobody answers `clarify`, and
        /// a check waits for the background processes whose end is to wake the root.
        pub oneshot: Option<bool>,
        /// Stops the session after this long, as `timeout`, unless it is quiet or paused for a person
        /// by then. A later prompt that gives this or `oneshot` replaces it.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub timeout_seconds: Option<f64>,
        pub requirements: Option<Requirements>,
        /// Limits from `session.expand`. They hold from when the model gets this prompt until the
        /// session is quiet. None may be an `allow`.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub tool_rules: Vec<ToolRule>,
        /// Replaces the session's policy until its work ends, or pauses at a limit or a fault.
        pub approval_policy: Option<ApprovalPolicy>,
        /// The secrets in it replace those that the session holds.
        pub env: Option<Env>,
        pub request_id: Option<String>,
    }

    /// Lists sessions, most recently active first.
    pub struct ListSessions {
        /// Only sessions with unfinished work.
        pub live: Option<bool>,
        pub limit: Option<usize>,
        pub cursor: Option<u64>,
    }

    /// The session, with what in it waits for a person.
    pub struct GetSession {
        pub session_id: SessionId,
    }

    /// Lists an agent's messages, oldest first.
    pub struct GetHistory {
        pub session_id: SessionId,
        /// The agent; the session's root if absent.
        pub agent_id: Option<AgentId>,
        pub limit: Option<usize>,
        pub cursor: Option<u64>,
    }

    /// Past events, oldest first.
    pub struct GetEvents {
        pub session_id: SessionId,
        /// Only this agent's events.
        pub agent_id: Option<AgentId>,
        pub after_seq: Option<u64>,
        pub limit: Option<usize>,
        /// The last `limit` events instead of the first.
        pub tail: Option<bool>,
    }

    /// All events after `after_seq` (0 if absent), then live ones.
    pub struct Subscribe {
        pub session_id: SessionId,
        pub after_seq: Option<u64>,
        /// Only this agent's events.
        pub agent_id: Option<AgentId>,
        /// False leaves out token deltas and the output of running commands.
        pub deltas: Option<bool>,
    }

    /// A change of model or tools holds from the root's next request.
    pub struct UpdateSession {
        pub session_id: SessionId,
        pub title: Option<String>,
        pub model: Option<String>,
        pub provider: Option<String>,
        /// How hard the model thinks, from `none` to `max`. `default` goes back to the config's.
        pub effort: Option<String>,
        pub toolsets: Option<Vec<String>>,
        pub approval_policy: Option<ApprovalPolicy>,
        /// No agent of the session may change a file.
        pub read_only: Option<bool>,
        /// New totals for the limits that it names.
        pub budget: Option<Budget>,
        /// The secrets in it replace those that the session holds.
        pub env: Option<Env>,
    }

    /// Makes room in an agent's window after its current step; a `compacted` event follows.
    pub struct Compact {
        pub session_id: SessionId,
        /// The agent; the session's root if absent.
        pub agent_id: Option<AgentId>,
        /// The secrets in it replace those that the session holds.
        pub env: Option<Env>,
    }

    /// Ends the root's turn. Its subagents go on in the background.
    pub struct Interrupt {
        pub session_id: SessionId,
    }

    /// Ends the root's turn and every subagent, and returns once their processes are gone.
    pub struct StopSession {
        pub session_id: SessionId,
    }

    /// Pauses the root and every subagent after their current step.
    pub struct PauseSession {
        pub session_id: SessionId,
    }

    /// Resumes a paused session.
    pub struct ResumeSession {
        pub session_id: SessionId,
        /// Sent to the root as a prompt.
        pub message: Option<String>,
        /// New totals for the limits that it names.
        pub budget: Option<Budget>,
        pub env: Option<Env>,
        pub request_id: Option<String>,
    }

    /// Deletes a session. It is refused while the session has unfinished work.
    pub struct DeleteSession {
        pub session_id: SessionId,
    }
}

results! {
    /// The session that was made.
    pub struct Created {
        pub session_id: SessionId,
        /// Warnings for the user, such as that the key would not survive a crash.
        pub warnings: Vec<String>,
        /// For the person: which model was picked, if neither they nor the config named one.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub notice: Option<String>,
    }

    /// Where a prompt stands among its session's events.
    pub struct Prompted {
        pub session_id: SessionId,
        /// The sequence number of the prompt's `message_queued` event, or if it is held for the next
        /// turn, of the `session_updated` event that lists it.
        pub seq: u64,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub references: Vec<crate::input::Reference>,
    }

    /// One page of sessions.
    pub struct SessionPage {
        pub sessions: Vec<Session>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub next_cursor: Option<u64>,
    }

    /// A session, with the approvals that wait in it.
    pub struct SessionDetail {
        #[serde(flatten)]
        pub session: Session,
        pub approvals: Vec<Approval>,
        /// What may still be spent. For a fork, what its source had spent counts too.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub budget_left: Option<Budget>,
    }

    /// One page of an agent's messages.
    pub struct HistoryPage {
        pub messages: Vec<Message>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub next_cursor: Option<u64>,
    }

    /// One page of a session's events.
    pub struct EventPage {
        pub events: Vec<Event>,
        /// The `after_seq` that continues from here, for this method or `session.subscribe`.
        pub last_seq: u64,
        pub more: bool,
    }

    /// What an interrupt ended, and what goes on.
    pub struct Interrupted {
        /// Whether there was a turn to end.
        pub interrupted: bool,
        /// The subagents that are still live.
        pub running: Vec<AgentId>,
    }
}
