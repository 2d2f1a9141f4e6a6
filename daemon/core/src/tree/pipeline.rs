//! Tasks that start `after` others of their spawn.

use anyhow::{Result, bail, ensure};
use hermes_proto::subagent::{Status, Task};

use super::{AgentIndex, Tree};

impl Tree {
    /// Must be called once the whole spawn is in the tree, since a task may name a later one.
    pub(super) fn link_to_predecessors(&mut self, at: AgentIndex) {
        for before in self.predecessors(at).collect::<Vec<_>>() {
            self[before].successors.push(at);
        }
    }

    /// Starts or skips the tasks that come after an agent that has just ended.
    pub(super) fn tell_successors(&mut self, at: AgentIndex) {
        let (id, index) = (self[at].spec.id.clone(), self[at].spec.task_index);
        let status = self[at].state.status;
        for next in self[at].successors.clone() {
            if status == Status::Completed {
                self.start_if_ready(next);
            } else if self[next].state.awaits_tasks {
                let error = format!("it comes after task {index} ({id}), which ended as {status}");
                self.conclude(next, Status::Skipped, Some(error));
            }
        }
    }

    /// Starts a task once no predecessor is live. A skipped task that is resumed ignores failed
    /// ones.
    pub(super) fn start_if_ready(&mut self, at: AgentIndex) {
        let state = &self[at].state;
        let waits = state.awaits_tasks && state.is_open();
        if !waits || self.predecessors(at).rev().any(|before| self[before].state.is_live()) {
            return;
        }
        let entries =
            self.predecessors(at).filter_map(|before| self[before].state.entry().cloned());
        let entries = entries.collect();
        self.edit(at).awaits_tasks = false;
        self.post_results(at, "The tasks that yours comes after have ended", entries, true);
    }

    /// Reopens the tasks that were skipped because of a resumed agent, so that they wait for it
    /// again.
    pub(super) fn reopen_successors(&mut self, at: AgentIndex) -> Vec<AgentIndex> {
        let (mut reopened, mut unvisited) = (Vec::new(), self[at].successors.clone());
        while let Some(next) = unvisited.pop() {
            let skipped =
                self[next].state.entry().is_some_and(|entry| entry.status == Status::Skipped);
            let may_succeed =
                |before: AgentIndex| self[before].state.entry().is_none_or(|entry| entry.success);
            if skipped && self.predecessors(next).all(may_succeed) {
                self.start_new_run(next, false);
                reopened.push(next);
                unvisited.extend(&self[next].successors);
            }
        }
        reopened
    }

    fn predecessors(&self, at: AgentIndex) -> impl DoubleEndedIterator<Item = AgentIndex> {
        self[at].spec.after.iter().filter_map(|id| self.by_id.get(id).copied())
    }
}

/// Refuses an `after` that names no task, or that no order could satisfy.
pub(crate) fn check_order(tasks: &[Task]) -> Result<()> {
    let after = |index: usize| tasks[index].after.as_deref().unwrap_or_default();
    let mut successors = vec![Vec::new(); tasks.len()];
    for index in 0..tasks.len() {
        for &before in after(index) {
            ensure!(
                before < tasks.len(),
                "task {index}: `after` names task {before}, but the tasks are numbered 0 to {}",
                tasks.len() - 1
            );
            successors[before].push(index);
        }
    }
    let mut waits = Vec::from_iter((0..tasks.len()).map(|index| after(index).len()));
    let mut ready = Vec::from_iter((0..tasks.len()).filter(|&index| waits[index] == 0));
    while let Some(index) = ready.pop() {
        for &next in &successors[index] {
            waits[next] -= 1;
            ready.extend((waits[next] == 0).then_some(next));
        }
    }
    // Going back through the tasks that still wait must end up in a cycle.
    let stuck = |index: &usize| waits[*index] > 0;
    let back = |&index: &usize| after(index).iter().copied().find(stuck);
    if let Some(index) = std::iter::successors((0..tasks.len()).find(stuck), back).nth(tasks.len())
    {
        bail!(
            "task {index}: `after` makes a cycle, in which it waits for itself; tasks count from 0"
        );
    }
    Ok(())
}
