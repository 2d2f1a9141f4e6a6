//! `session.report` and `usage.get`: what was done, and what it cost.

use super::{RunningProcess, params, results};
use crate::ids::{AgentId, SessionId};
use crate::session::{Approval, Session};
use crate::subagent::{Status, Subagent, Tokens};

params! {
    /// What a session has done over its life. Later pages hold only more `subagents`.
    pub struct GetReport {
        pub session_id: SessionId,
        pub cursor: Option<u64>,
    }

    /// Tokens and cost, of deleted sessions too.
    pub struct GetUsage {
        /// Only this many days, of which today is the last.
        pub days: Option<u32>,
        pub session_id: Option<SessionId>,
    }
}

results! {
    /// What a session has done, what it cost, and what in it waits for a person.
    pub struct Report {
        /// When the report was made.
        pub at: f64,
        pub session: Session,
        pub approvals: Vec<Approval>,
        /// Subagents that have ended, and whose worktrees are neither merged nor discarded. One
        /// that did not succeed and changed nothing is left out.
        pub unmerged: Vec<AgentId>,
        /// Other sessions with an approval, a pause or unmerged work.
        #[serde(default)]
        pub waiting_elsewhere: Vec<SessionId>,
        /// The session's background processes that are still running.
        #[serde(default)]
        pub processes: Vec<RunningProcess>,
        /// How the root's last turn ended.
        pub last_turn: Option<LastTurn>,
        /// What the root did itself.
        pub root: Work,
        /// The files that any agent changed. A file in a worktree is listed by its path in the project.
        pub files_changed: Vec<String>,
        /// The part of the session's tokens that is an estimate for requests that were cut off.
        #[serde(default)]
        pub cut_off: Tokens,
        /// The session's cumulative spending, at up to 300 points in time.
        pub spend: Vec<SpendPoint>,
        /// The subagents, in the order in which they were spawned.
        pub subagents: Vec<SubagentReport>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub next_cursor: Option<u64>,
    }

    /// How the latest turn of a session's root ended.
    pub struct LastTurn {
        pub status: Status,
        pub answer: String,
        pub error: Option<String>,
    }

    /// One subagent in a report, with its work.
    pub struct SubagentReport {
        #[serde(flatten)]
        pub subagent: Subagent,
        pub work: Work,
    }

    /// One agent's work over all its runs.
    pub struct Work {
        /// The agent's own tokens, excluding those of its subagents.
        pub tokens: Tokens,
        /// The files that the agent changed, including those changed by its ended subagents.
        pub files_changed: Vec<String>,
        pub steers: Vec<SteerReport>,
        /// The times for which it was live, in order.
        pub spans: Vec<Span>,
    }

    /// One steer that an agent was sent, and what became of it.
    pub struct SteerReport {
        pub at: f64,
        pub text: String,
        /// The agent that sent it; none for a person.
        pub from: Option<AgentId>,
        pub status: SteerStatus,
    }

    /// Whether a steer has reached the model.
    #[derive(Copy, PartialEq, Eq)]
    #[serde(rename_all = "snake_case")]
    pub enum SteerStatus {
        #[default]
        Queued,
        /// The model answered a request that held it.
        Seen,
        /// The subagent ended first.
        Missed,
    }

    /// A period for which an agent had one status.
    pub struct Span {
        pub status: Status,
        pub from: f64,
        pub to: f64,
    }

    /// What a session had spent in all at one time.
    pub struct SpendPoint {
        pub at: f64,
        pub tokens: u64,
        pub usd: Option<f64>,
    }

    /// Tokens and cost, in total and by day, session and model.
    pub struct Usage {
        /// The first day that counts, if `days` was given.
        pub since: Option<String>,
        pub total: Spent,
        /// Newest first.
        pub days: Vec<DayUsage>,
        /// The 1,000 most expensive sessions, most expensive first.
        pub sessions: Vec<SessionUsage>,
        /// The models, most expensive first.
        pub models: Vec<ModelUsage>,
    }

    /// A number of model requests, with their tokens and cost.
    pub struct Spent {
        pub requests: u64,
        pub tokens: Tokens,
    }

    /// What was spent on one day.
    pub struct DayUsage {
        /// The date, such as `2026-12-31`, in the profile's time zone.
        pub day: String,
        #[serde(flatten)]
        pub spent: Spent,
    }

    /// What one session has spent.
    pub struct SessionUsage {
        pub session_id: SessionId,
        /// The session's title; absent once the session is deleted.
        pub title: Option<String>,
        #[serde(flatten)]
        pub spent: Spent,
    }

    /// What was spent on one model.
    pub struct ModelUsage {
        pub model: String,
        #[serde(flatten)]
        pub spent: Spent,
    }
}

impl SteerStatus {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Queued => "queued",
            Self::Seen => "seen",
            Self::Missed => "missed",
        }
    }
}
