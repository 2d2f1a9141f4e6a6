//! What a session is loaded from, and every change to it, as values for the journal.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use hermes_proto::env::Env;
use hermes_proto::event::Event;
use hermes_proto::history::Message;
use hermes_proto::ids::{AgentId, ApprovalId};
use hermes_proto::session::Approval;

use crate::epoch::Epoch;
use crate::file_view::FileAccess;
use crate::records::{AgentSpec, AgentState, Checkpoint, InboxItem, SessionRecord};
use crate::shell_state::ProcessIdentity;
use crate::spend::{Charge, CostEstimate};

/// A session without its histories and events.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Snapshot {
    pub session: SessionRecord,
    /// In the order of spawning, the root first.
    pub agents: Vec<(AgentSpec, AgentState)>,
    pub inboxes: HashMap<AgentId, Vec<InboxItem>>,
    /// The result of each request that carried a `request_id`.
    pub requests: HashMap<String, String>,
}

/// What a commit must outlast before anybody acts on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Durability {
    /// The death of the daemon. Losing it in a power cut would repeat only harmless work.
    Process,
    /// A power cut too, so the commit waits for the disk.
    Disk,
}

/// Changes that commit together.
pub struct Batch {
    pub session: SessionRecord,
    pub writes: Vec<Write>,
    pub events: Vec<Event>,
    /// The session is deleted, with all that belongs to it.
    pub deletes: bool,
}

/// One change to a session's rows or files.
#[derive(Debug)]
pub enum Write {
    Environment(Env),
    AgentSpec(Arc<AgentSpec>),
    AgentState(AgentId, Box<AgentState>),
    Enqueue(AgentId, InboxItem),
    /// Nothing that is in the inbox now will wake the agent.
    MuteInbox(AgentId),
    ClearInbox(AgentId),
    Append(AgentId, Message),
    Epoch(AgentId, Arc<Epoch>),
    /// The root as the turn with this `start_seq` began.
    Checkpoint(u64, Box<Checkpoint>),
    FileAccess(AgentId, FileAccess),
    /// What the agent has read of files has left its window.
    CompactFileViews(AgentId),
    Request {
        key: String,
        result: String,
    },
    Ask(Box<Approval>),
    Answered(ApprovalId),
    ProcessStarted(AgentId, ProcessIdentity),
    ProcessesEnded(AgentId),
    Reserve(CostEstimate),
    Release(CostEstimate),
    Charge(Charge),
    /// A text that a message points to. It is on disk before that message is.
    File(PathBuf, String),
}
