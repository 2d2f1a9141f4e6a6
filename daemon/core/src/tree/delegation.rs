//! Spawning, for a person or a model, and the model's `list`, `steer` and `stop`.

use std::collections::BTreeSet;
use std::sync::Arc;

use hermes_proto::budget::Budget;
use hermes_proto::error::{Error, Kind};
use hermes_proto::event::Body;
use hermes_proto::history::UserKind;
use hermes_proto::ids::{AgentId, DelegationId};
use hermes_proto::methods::Spawned;
use hermes_proto::subagent::{MAX_TASKS, Status, Task};
use hermes_proto::text::one_line;
use serde_json::{Value, json};

use super::budget::limits_of;
use super::pipeline::check_order;
use super::{AgentIndex, ROOT, Tree, unknown_subagent};
use crate::actor::Actor;
use crate::batch::Write;
use crate::records::{AgentSpec, AgentState, CallStage, Lifecycle, describe};
use crate::tool::{Delegate, Output};

/// Keeps a model's `list` within the size of a tool result.
const LISTED: usize = 60;

impl Tree {
    pub fn spawn_for_person(&mut self, tasks: &[Task]) -> Result<Spawned, Error> {
        if tasks.len() > MAX_TASKS {
            let message = format!(
                "{} tasks is more than the {MAX_TASKS} of one spawn; split them",
                tasks.len()
            );
            return Err(Error::new(Kind::TooLarge, message));
        }
        let spawned = self.spawn(ROOT, tasks, true)?;
        self.name_after(&tasks[0].goal, tasks.len() - 1);
        Ok(spawned)
    }

    /// Starts every task or none.
    fn spawn(
        &mut self,
        parent: AgentIndex,
        tasks: &[Task],
        by_person: bool,
    ) -> Result<Spawned, Error> {
        if tasks.is_empty() {
            return Err(Error::invalid("there is nothing to spawn; give at least one goal"));
        }
        check_order(tasks).map_err(|error| Error::invalid(error.to_string()))?;
        let delegation_id = DelegationId::random();
        let (mut specs, mut notes) = (Vec::new(), Vec::new());
        for (task_index, task) in tasks.iter().enumerate() {
            let spec = self
                .grant(parent, task, by_person, &mut notes)
                .map_err(|error| Error::invalid(format!("task {task_index}: {error:#}")))?;
            specs.push(AgentSpec {
                task_index,
                delegation_id: Some(delegation_id.clone()),
                ..spec
            });
        }
        let subagent_ids = Vec::from_iter(specs.iter().map(|spec| spec.id.clone()));
        for (spec, task) in specs.into_iter().zip(tasks) {
            let after = BTreeSet::from_iter(task.after.iter().flatten());
            let after = after.into_iter().map(|&index| subagent_ids[index].clone()).collect();
            self.add_child(parent, AgentSpec { after, ..spec }, limits_of(task.budget));
        }
        self.members(&delegation_id).into_iter().for_each(|at| self.link_to_predecessors(at));
        Ok(Spawned { session_id: self.session.id().clone(), delegation_id, subagent_ids, notes })
    }

    fn add_child(&mut self, parent: AgentIndex, spec: AgentSpec, budget: Option<Budget>) {
        let spec = Arc::new(spec);
        let mut state = AgentState {
            lifecycle: Lifecycle::open(false),
            status: Status::Queued,
            ..AgentState::default()
        };
        let model = spec.preferred_model.as_ref().or(spec.chosen_model.as_ref());
        state.model = model.unwrap_or(&self.session.setup.child_model).clone();
        (state.awaits_tasks, state.needs_setup) = (!spec.after.is_empty(), spec.setup.is_some());
        state.budget_state.budget = budget;
        state.run.number = 1;
        (state.run.started_at, state.run.start_seq) = (self.now, self.session.view.last_seq);
        let subagent = Box::new(describe(&spec, &state, self.now));
        self.write(Write::AgentSpec(spec.clone()));
        let at = self.insert(spec.clone(), state, Vec::new());
        // Children of a spawn that was under way when its caller was paused start paused too.
        let pause = self[parent].state.pause().cloned().filter(|_| !spec.spawned_by_person);
        self.edit(at).lifecycle.set_paused(pause.map(Into::into));
        self.enqueue(at, UserKind::Goal, spec.goal.clone(), true);
        self.emit(at, Body::SubagentSpawned { subagent });
    }

    /// Carries out a `delegate_task` call, in the same commit as its result.
    pub(super) fn delegate(&mut self, caller: AgentIndex, call: &str, request: Delegate) {
        let result = match request {
            Delegate::Spawn { tasks, .. } if self.spawns_too_many(caller, &tasks) => {
                let error = "nothing was spawned: one message of a person may not set so many \
                             subagents going; if a person resumes you, you may ask again";
                self.finish_call(caller, call, Output::error(error));
                return self.pause_at_spawn_limit(caller);
            }
            Delegate::Spawn { tasks, background } => {
                match self.spawn_for_model(caller, call, &tasks, background).transpose() {
                    Some(result) => result,
                    None => return,
                }
            }
            Delegate::List => Ok(self.list_for_model(caller)),
            Delegate::Steer { subagent_id, message } => {
                self.own(caller, &subagent_id).and_then(|id| {
                    let by = Actor::Agent(self[caller].spec.id.clone());
                    self.steer(&id, &message, &by, None)?;
                    Ok(json!({ "action": "steer", "subagent_id": id, "status": "queued" }))
                })
            }
            Delegate::Stop { subagent_id } => self.own(caller, &subagent_id).and_then(|id| {
                let by = Actor::Agent(self[caller].spec.id.clone());
                let stopped = self.stop_subagent(&id, &by)?.stopped;
                Ok(json!({
                    "action": "stop", "subagent_id": id, "status": "interrupt_requested",
                    "stopped": stopped, "note": "Its partial result will follow.",
                }))
            }),
        };
        self.finish_call(
            caller,
            call,
            result.map_or_else(Output::error, |value| Output::json(&value)),
        );
    }

    /// A call that is too large for its own turn is only refused, and the model may ask for fewer.
    fn spawns_too_many(&self, caller: AgentIndex, tasks: &[Task]) -> bool {
        let in_turn = self[caller].state.run.spawns.saturating_add(count_of(tasks));
        in_turn <= self.session.setup.limits.max_spawns_per_turn
            && self.passes_spawn_limit(caller, count_of(tasks))
    }

    /// Returns `None` if the call blocks until the children have ended.
    fn spawn_for_model(
        &mut self,
        caller: AgentIndex,
        call: &str,
        tasks: &[Task],
        background: Option<bool>,
    ) -> Result<Option<Value>, Error> {
        let (cap, used) =
            (self.session.setup.limits.max_spawns_per_turn, self[caller].state.run.spawns);
        let total = used.saturating_add(count_of(tasks));
        if cap > 0 && total > cap {
            return Err(Error::invalid(format!(
                "nothing was spawned: a turn may spawn {cap} subagents \
                 (delegation.max_spawns_per_turn) and {} are left; list, steer and stop still work",
                cap.saturating_sub(used)
            )));
        }
        let Spawned { delegation_id, notes, .. } = self.spawn(caller, tasks, false)?;
        self.edit(caller).run.spawns = total;
        self.count_spawns(caller, count_of(tasks));
        self.call_mut(caller, call).into_iter().for_each(|open| open.spawned = true);
        let note = (!notes.is_empty()).then(|| notes.join("; "));
        let background = background.unwrap_or(caller == ROOT && !self.session.oneshot);
        if let Some(open) = self.call_mut(caller, call).filter(|_| !background) {
            (open.stage, open.note) = (CallStage::AwaitingChildren(delegation_id), note);
            // A steer that came while the model was writing this call must not wait for it.
            if self[caller].has_unread_instructions() {
                self.stop_blocking(caller);
            }
            return Ok(None);
        }
        Ok(Some(with_note(self.handle(&delegation_id), note)))
    }

    /// Lets an agent's blocking delegations return early and go on in the background.
    pub(super) fn stop_blocking(&mut self, at: AgentIndex) {
        if !self[at].state.is_open() {
            return;
        }
        for call in self[at].state.calls.clone() {
            if let CallStage::AwaitingChildren(id) = &call.stage {
                let handle = with_note(self.handle(id), call.note);
                self.finish_call(at, &call.id, Output::json(&handle));
                self.post_failures(at, id);
            }
        }
    }

    fn handle(&self, id: &DelegationId) -> Value {
        json!({
            "status": "dispatched", "delegation_id": id, "subagent_ids": self.ids(self.members(id)),
            "hint": "They run in the background and their results will come as a message. Do not poll.",
        })
    }

    fn list_for_model(&self, caller: AgentIndex) -> Value {
        let live = self.live_below(caller);
        let listed = live.iter().take(LISTED).map(|&at| {
            let mut subagent = describe(&self[at].spec, &self[at].state, self.now);
            // The activity already names it, and the model pays for each copy.
            subagent.command = None;
            subagent.goal = one_line(&subagent.goal, 200);
            subagent
        });
        let list =
            json!({ "action": "list", "count": live.len(), "subagents": Vec::from_iter(listed) });
        with_note(list, (live.len() > LISTED).then(|| format!("only the first {LISTED} are shown")))
    }

    /// The descendant of `caller` that an id or a unique prefix stands for.
    fn own(&self, caller: AgentIndex, prefix: &AgentId) -> Result<AgentId, Error> {
        let mut matches = self.by_id.iter().filter(|&(id, &at)| {
            id.as_str().starts_with(prefix.as_str()) && self.ancestors(at).any(|up| up == caller)
        });
        match (matches.next(), matches.next()) {
            (Some((id, _)), None) => Ok(id.clone()),
            _ => Err(unknown_subagent(prefix.as_str())),
        }
    }
}

fn count_of(tasks: &[Task]) -> u32 {
    u32::try_from(tasks.len()).unwrap_or(u32::MAX)
}

pub(super) fn with_note(mut reply: Value, note: Option<String>) -> Value {
    if let Some(note) = note {
        reply["note"] = note.into();
    }
    reply
}
