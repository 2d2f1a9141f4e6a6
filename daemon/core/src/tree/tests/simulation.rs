//! A tree with a pretend journal, runners and people around it.

mod budgets;

use std::collections::{BTreeMap, HashMap, HashSet};

use hermes_proto::event::Body;
use hermes_proto::history::{AssistantMessage, Message, ToolCall};
use hermes_proto::ids::{AgentId, SessionId};
use hermes_proto::session::Decision;
use hermes_proto::subagent::{Entry, Role, Status, Task};

use self::budgets::{BudgetSimulation, Request};
use crate::actor::Actor;
use crate::batch::{Batch, Snapshot, Write};
use crate::records::{Lifecycle, Limits, SessionRecord};
use crate::step::{Step, StepReport};
use crate::tool::{CommandResult, Delegate, Output, Question, ToolResult};
use crate::tree::{Effect, ROOT, Tree};

const SLOTS: u32 = 2;

/// A tree, with a model of everything around it to check it against.
pub struct Simulation {
    pub tree: Tree,
    pub runners: BTreeMap<AgentId, Step>,
    pub histories: HashMap<AgentId, Vec<Message>>,
    pub budgets: BudgetSimulation,
    rng: fastrand::Rng,
    now: f64,
    saved: Snapshot,
    last_seq: u64,
    entries: Vec<Entry>,
    halts: Vec<(AgentId, bool)>,
    started_calls: HashSet<String>,
    steers: Vec<(AgentId, String)>,
    /// Steers that were in the history when a reply was committed to it, in the same run.
    seen: HashSet<String>,
    names: usize,
}

impl Simulation {
    pub fn new(seed: u64) -> Self {
        // Ids come from this generator too.
        fastrand::seed(seed);
        let mut session = SessionRecord::default();
        session.view.session_id = SessionId::random();
        session.setup.limits = Limits {
            max_turns: 12,
            max_iterations: 6,
            max_concurrent_children: SLOTS,
            max_spawn_depth: 3,
            max_spawns_per_turn: 6,
            orchestrator_enabled: true,
            inherit_mcp_toolsets: true,
            child_timeout_seconds: 120.0,
            check_retries: 1,
            ..Limits::default()
        };
        let rights = ["delegate_task", "terminal"].map(String::from).into();
        let first = Tree::first_batch(session, rights, Default::default());
        let mut simulation = Self {
            tree: Tree::load(Snapshot::default(), "/".into()),
            runners: BTreeMap::new(),
            histories: HashMap::new(),
            budgets: BudgetSimulation::default(),
            rng: fastrand::Rng::with_seed(seed),
            now: 0.0,
            saved: Snapshot::default(),
            last_seq: 0,
            entries: Vec::new(),
            halts: Vec::new(),
            started_calls: HashSet::new(),
            steers: Vec::new(),
            seen: HashSet::new(),
            names: 0,
        };
        simulation.save(first);
        simulation.reload();
        simulation
    }

    pub fn take_random_step(&mut self) {
        let agent = self.any_agent();
        let subagent = agent != self.tree[ROOT].spec.id;
        match self.rng.u32(..100) {
            0..52 => self.advance_something(true),
            52 => self.raise_session_budget(10_000),
            53..55 => {
                let tasks = Vec::from_iter(
                    (0..3).map(|index| self.any_task(task(Role::Orchestrator), index)),
                );
                self.command(|tree| tree.spawn_for_person(&tasks)).unwrap();
            }
            55..62 => {
                let oneshot = Some(self.rng.bool());
                self.command(|tree| tree.prompt("go", &[], oneshot, None)).unwrap();
            }
            62..66 => _ = self.spawn(),
            66..76 if subagent => {
                let text = self.name("steer");
                if self.command(|tree| tree.steer(&agent, &text, &Actor::Person, None)).is_ok() {
                    self.steers.push((agent, text));
                }
            }
            76..79 if subagent => {
                _ = self.command(|tree| tree.stop_subagent(&agent, &Actor::Person))
            }
            79 => _ = self.command(Tree::stop_session),
            80 => _ = self.command(Tree::interrupt),
            81..84 => _ = self.command(|tree| tree.pause(&agent)),
            84..89 if subagent => _ = self.command(|tree| tree.resume_subagent(&agent, None, None)),
            89 => _ = self.command(|tree| tree.resume_session(None, None, None)),
            90..93 => self.answer_approvals(),
            93..95 => self.command(|tree| tree.check_deadline(&agent)),
            95..98 => self.crash(),
            _ => {
                // A commit that fails: nothing outside has seen the command.
                let _ = self.tree.run(self.now, |tree| tree.spawn_for_person(&[task(Role::Leaf)]));
                self.reload();
            }
        }
    }

    pub fn run_to_the_end(&mut self) {
        for _ in 0..5000 {
            if self.tree[ROOT].state.pause().is_some() {
                self.raise_session_budget(10_000);
            }
            let _ = self.command(|tree| tree.resume_session(None, None, None));
            self.answer_approvals();
            if self.runners.is_empty() && self.halts.is_empty() {
                return;
            }
            self.advance_something(false);
        }
    }

    pub fn spawn(&mut self) -> AgentId {
        let tasks = [task(if self.rng.bool() { Role::Leaf } else { Role::Orchestrator })];
        self.command(|tree| tree.spawn_for_person(&tasks)).unwrap().subagent_ids.remove(0)
    }

    pub fn crash(&mut self) {
        self.runners.clear();
        self.budgets.requests.clear();
        self.halts.clear();
        self.reload();
        let pauses = self.rng.u32(..4) == 0;
        self.command(|tree| tree.recover(pauses, 0.0, &|_| None));
    }

    pub fn entry(&self, agent: &AgentId) -> &Entry {
        self.entries.iter().rfind(|entry| entry.subagent_id == *agent).unwrap()
    }

    /// Runs a command, commits it, carries out its effects and checks what must always hold.
    pub fn command<T>(&mut self, command: impl FnOnce(&mut Tree) -> T) -> T {
        self.now += 1.0;
        let result = self.tree.run(self.now, command);
        let (batch, effects) = self.tree.take_changes();
        batch.into_iter().for_each(|batch| self.save(batch));
        self.budgets.just_refused =
            effects.iter().any(|effect| matches!(effect, Effect::Granted { output: None, .. }));
        for effect in effects {
            match effect {
                Effect::Launch(init) => self.dispatch(&init.spec.id, init.first_step),
                Effect::Halt { agent, processes } => self.halts.push((agent, processes)),
                Effect::Granted { agent, output } => {
                    if output.is_none() {
                        self.check_refusal(&agent);
                    }
                    self.take_grant(&agent, output);
                }
                _ => {}
            }
        }
        self.check_tree();
        self.check_budgets();
        result
    }

    fn dispatch(&mut self, agent: &AgentId, step: Step) {
        match &step {
            Step::Park => return,
            Step::Compact | Step::Hooks(_) | Step::Validate { .. } => {}
            Step::Request { .. } => check_history(&self.histories[agent]),
            Step::Call { id, .. } => {
                assert!(!self.started_calls.contains(id), "{id} would run twice")
            }
        }
        let at = self.tree.find(agent).unwrap();
        // A refusal may pause or end others, also one that the same command gave a step.
        assert!(
            self.tree[at].may_run() || self.budgets.just_refused,
            "{agent} got a step while it was paused or ending"
        );
        assert!(self.runners.insert(agent.clone(), step).is_none(), "{agent} has two runners");
    }

    /// One runner does its step, or one halt completes. Unless `adversarial`, the model only ever answers.
    fn advance_something(&mut self, adversarial: bool) {
        let count = self.runners.len() + self.halts.len();
        let Some(index) = (count > 0).then(|| self.rng.usize(..count)) else { return };
        let Some(agent) = self.runners.keys().nth(index).cloned() else {
            let (agent, processes) = self.halts.remove(index - self.runners.len());
            if self.tree.is_closing(&agent) {
                self.runners.remove(&agent);
                self.budgets.requests.remove(&agent);
            }
            return self.command(|tree| tree.halted(&agent, processes));
        };
        let mut bill = None;
        let report = match self.runners[&agent].clone() {
            Step::Call { id, .. } if id.starts_with("delegate_task") => {
                StepReport::CallDelegates { id, request: self.any_delegation() }
            }
            Step::Call { id, approved: false, .. }
                if !self.started_calls.contains(&id) && self.rng.u32(..5) == 0 =>
            {
                StepReport::CallAsks { id, question: Question::default(), unguarded: false }
            }
            Step::Call { id, .. } if !self.started_calls.contains(&id) => {
                if self.command(|tree| tree.begin_call(&agent, &id, None)) {
                    self.started_calls.insert(id);
                    return;
                }
                StepReport::Yielded
            }
            Step::Call { id, .. } => {
                let output = Output::from(ToolResult::Command(CommandResult {
                    exit_code: self.rng.i32(0..3) / 2,
                    ..Default::default()
                }));
                StepReport::CallDone { id, output }
            }
            _ if matches!(self.budgets.requests.get(&agent), Some(Request::Asked(_))) => return,
            _ => {
                let Some((report, paid)) = self.advance_request(&agent, adversarial) else {
                    return;
                };
                bill = paid;
                report
            }
        };
        self.runners.remove(&agent);
        let step = self.command(|tree| tree.report(&agent, report, bill));
        self.dispatch(&agent, step);
    }

    fn any_reply(&mut self, adversarial: bool) -> StepReport {
        let count = if adversarial { self.rng.usize(..4) } else { 0 };
        let tool_calls = Vec::from_iter((0..count).map(|_| {
            let name = if self.rng.bool() { "delegate_task" } else { "terminal" };
            ToolCall {
                id: self.name(name),
                name: name.into(),
                arguments: "{}".into(),
                defect: None,
            }
        }));
        let message = AssistantMessage { text: "ok".into(), tool_calls, provider_data: None };
        StepReport::Replied {
            message,
            reasoning: String::new(),
            previews: vec![String::new(); count],
            tokens: Default::default(),
        }
    }

    fn any_delegation(&mut self) -> Delegate {
        match self.rng.u32(..6) {
            0 => Delegate::Stop { subagent_id: self.any_agent() },
            1 => Delegate::Steer { subagent_id: self.any_agent(), message: "from above".into() },
            _ => Delegate::Spawn {
                tasks: Vec::from_iter(
                    (0..self.rng.usize(1..4))
                        .map(|index| self.any_task(task(Role::Orchestrator), index)),
                ),
                background: [None, Some(true), Some(false)][self.rng.usize(..3)],
            },
        }
    }

    fn answer_approvals(&mut self) {
        let waiting = self.tree.agents.iter().filter_map(|agent| agent.state.approval());
        for id in Vec::from_iter(waiting.map(|approval| approval.approval_id.clone())) {
            let decision = if self.rng.bool() { Decision::Once } else { Decision::Deny };
            self.command(|tree| tree.respond(&id, decision, None)).unwrap();
            assert!(self.command(|tree| tree.respond(&id, decision, None)).is_err());
        }
    }

    fn any_agent(&mut self) -> AgentId {
        self.tree.agents[self.rng.usize(..self.tree.agents.len())].spec.id.clone()
    }

    fn name(&mut self, kind: &str) -> String {
        self.names += 1;
        format!("{kind}<{}>", self.names)
    }

    fn reload(&mut self) {
        self.tree = Tree::load(self.saved.clone(), "/".into());
    }

    fn save(&mut self, batch: Batch) {
        self.saved.session = batch.session;
        for write in batch.writes {
            let Snapshot { agents, inboxes, .. } = &mut self.saved;
            match write {
                Write::AgentSpec(spec) => agents.push(((*spec).clone(), Default::default())),
                Write::AgentState(id, state) => {
                    agents.iter_mut().find(|(spec, _)| spec.id == id).unwrap().1 = *state;
                }
                Write::Enqueue(id, item) => inboxes.entry(id).or_default().push(item),
                Write::MuteInbox(id) => {
                    inboxes.entry(id).or_default().iter_mut().for_each(|item| item.wakes = false);
                }
                Write::ClearInbox(id) => _ = inboxes.remove(&id),
                Write::Reserve(estimate) => self.budgets.reserved += estimate.amount(),
                Write::Release(estimate) => self.budgets.reserved -= estimate.amount(),
                Write::Append(id, message) => self.append(id, message),
                _ => {}
            }
        }
        for event in batch.events {
            self.last_seq += 1;
            assert_eq!(event.seq, Some(self.last_seq));
            if let Body::SubagentEnded { entry } = event.body {
                self.entries.push(*entry);
            }
        }
    }

    fn append(&mut self, agent: AgentId, message: Message) {
        let history = self.histories.entry(agent).or_default();
        if let Message::Assistant(_) = message {
            let missed =
                Vec::from_iter(self.entries.iter().filter_map(|e| e.missed_steer.as_ref()));
            let unanswered =
                history.iter().rev().take_while(|m| !matches!(m, Message::Assistant(_)));
            let texts =
                unanswered.map(text).filter(|text| !missed.iter().any(|m| m.contains(text)));
            self.seen.extend(texts.map(String::from));
        }
        history.push(message);
    }

    fn check_tree(&self) {
        assert_eq!(self.saved.session, self.tree.session, "a change to the session was not saved");
        let reloaded = Tree::load(self.saved.clone(), "/".into());
        for (live, saved) in self.tree.agents.iter().zip(&reloaded.agents) {
            assert_eq!((&live.state, &live.inbox), (&saved.state, &saved.inbox));
            assert_eq!(
                (live.live_below, live.slots_taken, &live.queue),
                (saved.live_below, saved.slots_taken, &saved.queue)
            );
            assert_eq!((live.reserved, &live.successors), (saved.reserved, &saved.successors));
            assert!(live.slots_taken <= SLOTS);
            assert!(live.queue.is_empty() || live.slots_taken == SLOTS, "a slot goes unused");
            assert!(live.state.status != Status::Running || live.state.is_live());
        }
    }

    pub fn check_every_steer_was_seen_or_missed(&self) {
        for (agent, steer) in &self.steers {
            let missed = self.entries.iter().filter_map(|entry| entry.missed_steer.as_ref());
            let missed = missed.map(|text| text.matches(steer).count()).sum::<usize>();
            assert_eq!(missed + usize::from(self.seen.contains(steer)), 1, "{steer} for {agent}");
            let history = self.histories.get(agent).into_iter().flatten();
            assert!(history.filter(|message| text(message) == steer).count() <= 1);
        }
    }

    pub fn check_every_result_arrived_once(&self) {
        let inboxes = self.saved.inboxes.values().flatten().map(|item| item.message.text.as_str());
        let texts = self.histories.values().flatten().map(text).chain(inboxes);
        let all = String::from_iter(texts.filter(|text| !text.contains("yours comes after")));
        for (spec, state) in &self.saved.agents[1..] {
            let arrivals = all.matches(&format!(r#""subagent_id":"{}","goal""#, spec.id)).count();
            assert_eq!(arrivals, state.run.number as usize, "results of {}", spec.id);
        }
    }
}

fn task(role: Role) -> Task {
    Task { goal: "work".into(), role: Some(role), ..Task::default() }
}

fn text(message: &Message) -> &str {
    match message {
        Message::User(user) => &user.text,
        Message::Assistant(reply) => &reply.text,
        Message::Tool(result) => &result.text,
    }
}

fn check_history(history: &[Message]) {
    let mut open = HashSet::new();
    for message in history {
        match message {
            Message::Tool(result) => {
                assert!(open.remove(&result.call_id), "a result without a call")
            }
            _ if !open.is_empty() => panic!("a call without a result"),
            Message::Assistant(reply) => open.extend(reply.tool_calls.iter().map(|call| &call.id)),
            Message::User(_) => {}
        }
    }
    assert!(open.is_empty() && !matches!(history.last(), Some(Message::Assistant(_))));
}
