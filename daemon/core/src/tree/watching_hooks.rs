//! The hooks that only watch. Each runs once its event is committed, and no agent waits for it.

use hermes_proto::event::Body;
use hermes_proto::session::Source;
use hermes_proto::subagent::{PauseCause, Status};

use super::{AgentIndex, Effect, ROOT, Tree};
use crate::hooks::Occasion;

impl Tree {
    /// Has the hooks that only watch an event run once it is committed.
    pub(super) fn show_to_hooks(&mut self, at: AgentIndex, body: &Body) {
        let occasion = match body {
            Body::TurnStarted | Body::SubagentResumed { .. } => {
                self.edit(ROOT).hooks.has_ended = false;
                return;
            }
            Body::SubagentSpawned { subagent } => {
                Occasion::SubagentSpawned { goal: subagent.goal.clone() }
            }
            Body::SubagentEnded { entry } => Occasion::SubagentEnded(entry.clone()),
            Body::TurnEnded { status, answer, .. } => {
                Occasion::TurnEnded { status: *status, answer: answer.clone() }
            }
            Body::ApprovalRequested { approval } => Occasion::Asked(approval.clone()),
            Body::ApprovalResolved { decision, .. } => match self[at].state.approval() {
                Some(approval) => Occasion::Answered(Box::new(approval.clone()), *decision),
                None => return,
            },
            Body::StatusChanged { status: Status::Paused, pause: Some(pause) }
                if !matches!(pause.cause, PauseCause::Person | PauseCause::DaemonStopped)
                    && self.ancestors(at).all(|above| self[above].state.pause().is_none()) =>
            {
                Occasion::Paused { reason: pause.reason.clone() }
            }
            Body::SessionQuiet { outcome } => {
                if !self.session.oneshot && outcome.status != Status::Interrupted {
                    self.watch(ROOT, Occasion::Quiet);
                }
                let is_unattended = matches!(
                    self.session.view.source,
                    Source::Spawn | Source::Cron | Source::Board
                );
                if self.session.oneshot || is_unattended {
                    self.end_session_for_hooks();
                }
                return;
            }
            _ => return,
        };
        if matches!(occasion, Occasion::SubagentSpawned { .. }) {
            self.edit(ROOT).hooks.has_ended = false;
        }
        self.watch(at, occasion);
    }

    /// A session can always be continued, which hooks then see as a resume.
    pub fn end_session_for_hooks(&mut self) {
        let has_worked = self[ROOT].state.run.number > 0 || self.agents.len() > 1;
        if self.has_hooks_for(&Occasion::SessionEnd) || self[ROOT].state.hooks.has_started {
            let hooks = &mut self.edit(ROOT).hooks;
            hooks.has_started = false;
            if !std::mem::replace(&mut hooks.has_ended, true) && has_worked {
                self.watch(ROOT, Occasion::SessionEnd);
            }
        }
    }

    fn watch(&mut self, at: AgentIndex, occasion: Occasion) {
        if self.has_hooks_for(&occasion) {
            let (agent, facts) = (self[at].spec.id.clone(), self.hook_facts(at));
            self.pending.effects.push(Effect::RunHooks(Box::new((agent, occasion, facts))));
        }
    }
}
