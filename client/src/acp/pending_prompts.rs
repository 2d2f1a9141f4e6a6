//! The editor's prompts that are still to be answered, and which event of the root ends each.

use agent_client_protocol_schema::v1 as acp;
use anyhow::{Result, anyhow};
use hermes_proto::event::{Body, Event};
use hermes_proto::history::UserKind;
use hermes_proto::subagent::{Pause, PauseCause, Status};

use super::wire::EditorRequest;

/// The prompts of one session that the editor has sent and that have no response yet.
#[derive(Default)]
pub struct PendingPrompts {
    pending: Vec<PendingPrompt>,
    /// While this is set, every prompt that ends is reported as cancelled.
    pub cancelling: bool,
}

/// A prompt that waits for the end of its turn.
struct PendingPrompt {
    request: EditorRequest,
    /// The `seq` of its `message_queued` event. For the answer to a question, the last `seq` before
    /// it was sent.
    seq: u64,
    /// Whether it has reached the history. A turn that ends before then is an earlier prompt's.
    delivered: bool,
    /// Whether it answers a question whose `approval_resolved` event is still to come.
    answers: bool,
}

impl PendingPrompts {
    pub fn add(&mut self, request: EditorRequest, seq: u64) {
        self.pending.push(PendingPrompt { request, seq, delivered: false, answers: false });
    }

    pub fn add_answer(&mut self, request: EditorRequest, seq: u64) {
        self.pending.push(PendingPrompt { request, seq, delivered: true, answers: true });
    }

    pub fn is_empty(&self) -> bool {
        self.pending.is_empty()
    }

    pub fn contains(&self, seq: u64) -> bool {
        self.pending.iter().any(|pending| pending.seq == seq)
    }

    /// Whether the editor knows this event already: as a prompt that it sent, or as that prompt's
    /// error.
    pub fn is_known_to_editor(&mut self, event: &Event) -> bool {
        let seq = event.seq.unwrap_or(0);
        match &event.body {
            Body::MessageQueued { .. } => self.contains(seq),
            Body::ApprovalResolved { .. } if event.agent_id == event.session_id.root() => {
                self.pending.iter_mut().any(|pending| std::mem::take(&mut pending.answers))
            }
            Body::TurnEnded { status: Status::Failed, .. } => {
                self.pending.iter().any(|pending| pending.is_in_turn(seq))
            }
            _ => false,
        }
    }

    /// Responds to the prompts that this event of the root agent ends.
    pub fn apply(&mut self, event: Event, question_waits: bool) {
        let seq = event.seq.unwrap_or(0);
        match event.body {
            Body::MessageDelivered { kind: UserKind::Prompt, .. } => {
                self.pending.iter_mut().for_each(|pending| pending.delivered |= pending.seq < seq);
            }
            Body::TurnEnded { status, error, .. } => {
                self.finish(|pending| pending.is_in_turn(seq), reason_for(status, error))
            }
            // An interruption leaves unread prompts in the inbox, and no turn follows for them.
            Body::StatusChanged { status: Status::Idle, .. } | Body::SessionQuiet { .. } => {
                self.finish(|pending| pending.seq < seq, Ok(acp::StopReason::Cancelled));
            }
            Body::StatusChanged { pause: Some(pause), .. } => self.finish_for_pause(&pause, seq),
            Body::ApprovalRequested { .. } if question_waits => {
                self.finish(|pending| pending.seq < seq, Ok(acp::StopReason::EndTurn));
            }
            _ => {}
        }
    }

    /// Ends the prompts before `seq` if the person must act, since editors take no input during
    /// one.
    pub fn finish_for_pause(&mut self, pause: &Pause, seq: u64) {
        let reason = match pause.cause {
            _ if pause.resume_at.is_some() => return,
            PauseCause::Budget => acp::StopReason::MaxTokens,
            PauseCause::Loop
            | PauseCause::Limit
            | PauseCause::OutOfCredit
            | PauseCause::Config
            | PauseCause::Login => acp::StopReason::EndTurn,
            _ => return,
        };
        self.finish(|pending| pending.seq < seq, Ok(reason));
    }

    pub fn finish_all(&mut self, stop_reason: Result<acp::StopReason>) {
        self.finish(|_| true, stop_reason);
    }

    fn finish(
        &mut self,
        which: impl Fn(&PendingPrompt) -> bool,
        stop_reason: Result<acp::StopReason>,
    ) {
        let stop_reason =
            if self.cancelling { Ok(acp::StopReason::Cancelled) } else { stop_reason };
        for PendingPrompt { request, .. } in self.pending.extract_if(.., |pending| which(pending)) {
            match &stop_reason {
                Ok(reason) => request.answer(acp::PromptResponse::new(*reason)),
                Err(error) => request.fail(error),
            }
        }
    }
}

impl PendingPrompt {
    fn is_in_turn(&self, seq: u64) -> bool {
        self.delivered && self.seq < seq
    }
}

fn reason_for(status: Status, error: Option<String>) -> Result<acp::StopReason> {
    match status {
        Status::Completed => Ok(acp::StopReason::EndTurn),
        Status::Interrupted => Ok(acp::StopReason::Cancelled),
        Status::MaxIterations => Ok(acp::StopReason::MaxTurnRequests),
        Status::BudgetExhausted => Ok(acp::StopReason::MaxTokens),
        _ => Err(anyhow!(error.unwrap_or_else(|| format!("the turn ended as {status}")))),
    }
}
