//! A session's state machine. It does no I/O: a command changes the tree and leaves behind writes
//! for the journal, and effects that may happen only once those are committed.

mod approvals;
mod budget;
mod cache_refresh;
mod changes;
mod clock;
mod commands;
mod completion;
mod delegation;
mod denied;
mod ending;
mod flaws;
mod fork;
mod grant;
mod hooks;
mod inbox;
mod input;
mod jobs;
mod last_calls;
mod limits;
mod loops;
mod pausing;
mod pipeline;
mod processes;
mod recovery;
mod reports;
mod requirements;
mod reservations;
mod results;
mod schedule;
mod stalls;
#[cfg(test)]
mod tests;
mod timeout;
mod watching_hooks;

use std::collections::{BTreeSet, HashMap};
use std::ops::{Index, IndexMut};
use std::path::PathBuf;
use std::sync::Arc;

use hermes_proto::error::{Error, Kind};
use hermes_proto::event::{Body, Event};
use hermes_proto::ids::{AgentId, DelegationId, SessionId};
use hermes_proto::subagent::PauseCause;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::changes::NewCommands;
pub use self::commands::SessionUpdate;
pub use self::fork::ForkSpec;
pub use self::jobs::JobGrant;
pub(crate) use self::pipeline::check_order;
use crate::batch::{Batch, Durability, Snapshot, Write};
use crate::hooks::{HookFacts, Occasion};
use crate::records::{AgentSpec, AgentState, InboxItem, Lifecycle, SessionRecord};
use crate::spend::Amount;
use crate::step::{RunnerInit, Step};

/// A session and all its agents, in memory.
pub struct Tree {
    session: SessionRecord,
    /// The agents, in the order of spawning.
    agents: Vec<Agent>,
    by_id: HashMap<AgentId, AgentIndex>,
    delegations: HashMap<DelegationId, Delegation>,
    requests: HashMap<String, String>,
    /// Where long summaries go.
    folder: PathBuf,
    now: f64,
    /// The daemon is stopping: no step is handed out.
    draining: bool,
    deleted: bool,
    /// Agents that changed and have not been looked at since.
    needs_advance: BTreeSet<AgentIndex>,
    /// Agents whose requests wait for a reservation, in the order in which they asked.
    budget_queue: BTreeSet<(u64, AgentIndex)>,
    /// A budget or a reservation has changed, so `budget_queue` must be checked again.
    budgets_changed: bool,
    /// The agent whose runner waits for an answer to its report, and that answer.
    reporter: Option<(AgentIndex, Step)>,
    pending: Pending,
}

/// A place in `Tree::agents`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct AgentIndex(usize);

const ROOT: AgentIndex = AgentIndex(0);

#[derive(Default)]
struct Agent {
    spec: Arc<AgentSpec>,
    state: AgentState,
    inbox: Vec<InboxItem>,
    // The rest is derived when the tree is loaded.
    parent: Option<AgentIndex>,
    children: Vec<AgentIndex>,
    live_below: usize,
    slots_taken: u32,
    /// Children that wait for a slot, ordered by `start_seq`.
    queue: BTreeSet<(u64, AgentIndex)>,
    /// Siblings that come `after` it.
    successors: Vec<AgentIndex>,
    /// What is reserved for the requests of this agent and its descendants.
    reserved: Amount,
    /// The cause of its pause, as last announced.
    announced_cause: Option<PauseCause>,
    worktree_ending: changes::WorktreeEnding,
}

#[derive(Default)]
struct Delegation {
    members: Vec<AgentIndex>,
    /// How many are still in their first run.
    open: usize,
}

#[derive(Default)]
struct Pending {
    session_changed: bool,
    changed: BTreeSet<AgentIndex>,
    writes: Vec<Write>,
    events: Vec<Event>,
    effects: Vec<Effect>,
    cancels: Vec<AgentId>,
}

/// Something that the session's task must do once the tree's changes are committed.
#[derive(Debug)]
pub enum Effect {
    /// Answers a call that asked after it started.
    Answer {
        agent: AgentId,
        answer: crate::tool::Answer,
    },
    Launch(Box<RunnerInit>),
    /// Look at what an ending subagent leaves in its worktree, then call `Tree::worktree_finished`.
    FinishWorktree(AgentId),
    /// Run the hooks that watch this agent.
    RunHooks(Box<(AgentId, Occasion, HookFacts)>),
    /// The session has no work left.
    Quiet,
    /// Wait for the agent's runner to exit, end its processes if asked, then call `Tree::halted`.
    Halt {
        agent: AgentId,
        processes: bool,
    },
    /// Call `Tree::check_deadline` after this many seconds.
    Deadline {
        agent: AgentId,
        seconds: f64,
    },
    /// For `Tree::reserve`: the most that the reply may have, or none if the request must not be sent.
    Granted {
        agent: AgentId,
        output: Option<u64>,
    },
    /// Call `Tree::settle_for_job` on the tree of `payer`.
    SettleWithPayer {
        payer: SessionId,
        agent: AgentId,
        charged: Amount,
    },
    /// Call `Tree::wake` at this time, unless it will be called earlier.
    Wake {
        time: f64,
    },
}

impl Effect {
    /// What the commit before this effect needs. Only a request under a budget is granted output.
    pub fn durability(&self) -> Durability {
        match self {
            Self::Granted { output: Some(0), .. } => Durability::Process,
            _ => Durability::Disk,
        }
    }
}

impl Tree {
    pub fn load(mut snapshot: Snapshot, folder: PathBuf) -> Self {
        let mut tree = Self {
            now: snapshot.session.view.updated_at,
            session: snapshot.session,
            agents: Vec::new(),
            by_id: HashMap::new(),
            delegations: HashMap::new(),
            requests: snapshot.requests,
            folder,
            draining: false,
            deleted: false,
            needs_advance: BTreeSet::new(),
            budget_queue: BTreeSet::new(),
            budgets_changed: false,
            reporter: None,
            pending: Pending::default(),
        };
        for (spec, state) in snapshot.agents {
            let inbox = snapshot.inboxes.remove(&spec.id).unwrap_or_default();
            let at = tree.insert(Arc::new(spec), state, inbox);
            if tree[at].wants_slot() && tree[at].state.slot_since.is_none() {
                tree.join_queue(at);
            }
            let budget_state = &tree[at].state.budget_state;
            let (position, reserved) = (
                budget_state.queued.as_ref().map(|queued| queued.0),
                budget_state.reserved.as_ref(),
            );
            if let Some(reserved) = reserved.map(|estimate| estimate.amount()) {
                tree.lineage(at).into_iter().for_each(|above| tree[above].reserved += reserved);
            }
            tree.budget_queue.extend(position.map(|position| (position, at)));
        }
        for reserved in Vec::from_iter(tree.session.jobs.reserved.values().copied()) {
            tree[ROOT].reserved += reserved;
        }
        (0..tree.agents.len()).for_each(|index| tree.link_to_predecessors(AgentIndex(index)));
        tree
    }

    /// Runs a command at the time `now`, and then everything that follows from it. A command that
    /// fails has changed nothing.
    pub fn run<T>(&mut self, now: f64, command: impl FnOnce(&mut Self) -> T) -> T {
        self.now = now;
        let result = command(self);
        self.advance_all();
        result
    }

    /// Runs `command` unless `request_id` has been seen with this method: then its first result.
    pub fn once<T: Serialize + DeserializeOwned>(
        &mut self,
        method: &str,
        request_id: Option<&str>,
        command: impl FnOnce(&mut Self) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let Some(request_id) = request_id else { return command(self) };
        let key = request_key(method, request_id);
        if let Some(first) = self.requests.get(&key) {
            return serde_json::from_str(first).map_err(Error::internal);
        }
        let value = command(self)?;
        let result = serde_json::to_string(&value).map_err(Error::internal)?;
        self.requests.insert(key.clone(), result.clone());
        self.write(Write::Request { key, result });
        Ok(value)
    }

    /// Whether [`Self::once`] has run a command for this `request_id`.
    pub fn has_run(&self, method: &str, request_id: &str) -> bool {
        self.requests.contains_key(&request_key(method, request_id))
    }

    /// What has changed since the last call, if anything, and what to do once that is committed.
    pub fn take_changes(&mut self) -> (Option<Batch>, Vec<Effect>) {
        let Pending { session_changed, changed, mut writes, events, effects, cancels } =
            std::mem::take(&mut self.pending);
        self.pending.cancels = cancels;
        writes.extend(changed.into_iter().map(|at| {
            Write::AgentState(self[at].spec.id.clone(), Box::new(self[at].state.clone()))
        }));
        if !session_changed && writes.is_empty() && events.is_empty() {
            return (None, effects);
        }
        (
            Some(Batch { session: self.session.clone(), writes, events, deletes: self.deleted }),
            effects,
        )
    }

    /// Agents whose runners must be cancelled now: a stop does not wait for the journal.
    pub fn take_cancels(&mut self) -> Vec<AgentId> {
        std::mem::take(&mut self.pending.cancels)
    }

    /// Whether there is unfinished work.
    pub fn is_active(&self) -> bool {
        let root = &self[ROOT];
        root.state.is_live()
            || root.live_below > 0
            || root.has_pending_turn()
            || root.state.is_busy()
    }

    pub fn is_closing(&self, id: &AgentId) -> bool {
        self.by_id
            .get(id)
            .is_some_and(|&at| matches!(self[at].state.lifecycle, Lifecycle::Closing(_)))
    }

    fn insert(
        &mut self,
        spec: Arc<AgentSpec>,
        state: AgentState,
        inbox: Vec<InboxItem>,
    ) -> AgentIndex {
        let at = AgentIndex(self.agents.len());
        let parent = spec.parent_id.as_ref().and_then(|id| self.by_id.get(id)).copied();
        let (live, has_slot) = (state.is_live(), state.slot_since.is_some());
        if let Some(id) = &spec.delegation_id {
            let delegation = self.delegations.entry(id.clone()).or_default();
            delegation.members.push(at);
            delegation.open += usize::from(live && state.run.number == 1);
        }
        self.by_id.insert(spec.id.clone(), at);
        let announced_cause = state.pause().map(|pause| pause.cause);
        self.agents.push(Agent { spec, state, inbox, parent, announced_cause, ..Agent::default() });
        if let Some(parent) = parent {
            self[parent].children.push(at);
            self[parent].slots_taken += u32::from(has_slot);
        }
        if live {
            self.count_live(at, 1);
        }
        at
    }

    fn count_live(&mut self, at: AgentIndex, change: isize) {
        for ancestor in self.ancestors(at).collect::<Vec<_>>() {
            self[ancestor].live_below = self[ancestor].live_below.saturating_add_signed(change);
        }
    }

    fn find(&self, id: &AgentId) -> Result<AgentIndex, Error> {
        self.by_id.get(id).copied().ok_or_else(|| unknown_subagent(id.as_str()))
    }

    /// Returns `None` for an agent that is ending, has ended or is between turns.
    fn find_open(&self, id: &AgentId) -> Option<AgentIndex> {
        self.by_id.get(id).copied().filter(|&at| self[at].state.is_open())
    }

    /// The agent's ancestors, the nearest first.
    fn ancestors(&self, at: AgentIndex) -> impl Iterator<Item = AgentIndex> {
        std::iter::successors(self[at].parent, |&at| self[at].parent)
    }

    /// The agent and its ancestors, the nearest first.
    fn lineage(&self, at: AgentIndex) -> Vec<AgentIndex> {
        std::iter::once(at).chain(self.ancestors(at)).collect()
    }

    /// The agent, live or not, and the live agents under it, each before its own children.
    fn subtree(&self, at: AgentIndex) -> Vec<AgentIndex> {
        let (mut found, mut unvisited) = (Vec::new(), vec![at]);
        while let Some(next) = unvisited.pop() {
            if next == at || self[next].state.is_live() {
                found.push(next);
            }
            if self[next].live_below > 0 {
                unvisited.extend(self[next].children.iter().rev());
            }
        }
        found
    }

    fn live_below(&self, at: AgentIndex) -> Vec<AgentIndex> {
        self.subtree(at).split_off(1)
    }

    fn ids(&self, agents: impl IntoIterator<Item = AgentIndex>) -> Vec<AgentId> {
        agents.into_iter().map(|at| self[at].spec.id.clone()).collect()
    }

    /// The only way to change an agent's state, so that every change is saved and acted on.
    fn edit(&mut self, at: AgentIndex) -> &mut AgentState {
        self.pending.changed.insert(at);
        self.needs_advance.insert(at);
        &mut self[at].state
    }

    fn edit_session(&mut self) -> &mut SessionRecord {
        self.pending.session_changed = true;
        &mut self.session
    }

    fn write(&mut self, write: Write) {
        self.pending.writes.push(write);
    }

    fn emit(&mut self, at: AgentIndex, body: Body) -> u64 {
        if !self.session.setup.hooks.events.is_empty() {
            self.show_to_hooks(at, &body);
        }
        let view = &mut self.session.view;
        view.last_seq += 1;
        view.updated_at = self.now;
        let (seq, session_id) = (view.last_seq, view.session_id.clone());
        let agent_id = self[at].spec.id.clone();
        self.pending.events.push(Event {
            seq: Some(seq),
            at: self.now,
            session_id,
            agent_id,
            body,
        });
        seq
    }
}

fn request_key(method: &str, request_id: &str) -> String {
    format!("{method} {request_id}")
}

/// Another session's id gets this error too, so that nobody learns what runs elsewhere.
pub fn unknown_subagent(id: &str) -> Error {
    let id = hermes_proto::text::one_line(id, 80);
    Error::new(Kind::NotFound, format!("unknown subagent `{id}`; `list` shows the live ones"))
}

impl Index<AgentIndex> for Tree {
    type Output = Agent;

    fn index(&self, at: AgentIndex) -> &Agent {
        &self.agents[at.0]
    }
}

impl IndexMut<AgentIndex> for Tree {
    fn index_mut(&mut self, at: AgentIndex) -> &mut Agent {
        &mut self.agents[at.0]
    }
}
