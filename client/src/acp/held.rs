//! The editor's prompts that are still to be answered, and which event of the root ends each.

use agent_client_protocol_schema::v1 as acp;
use anyhow::{Result, anyhow};
use hermes_proto::event::{Body, Event};
use hermes_proto::history::UserKind;
use hermes_proto::subagent::{Pause, PauseCause, Status};

use super::wire::Request;

#[derive(Default)]
pub struct Prompts {
    held: Vec<Held>,
    /// Whatever ends a prompt meanwhile, the editor is told that it was cancelled.
    pub cancelling: bool,
}

/// A prompt that waits for the end of its turn.
struct Held {
    request: Request,
    /// Of its `message_queued`; for the answer to a question, of the event before.
    seq: u64,
    /// Until it has reached the history, a turn that ends is an earlier one.
    delivered: bool,
    /// It answers a question, and the event that says so is still to come.
    answers: bool,
}

impl Prompts {
    pub fn hold(&mut self, request: Request, seq: u64) {
        self.held.push(Held { request, seq, delivered: false, answers: false });
    }

    pub fn hold_answer(&mut self, request: Request, seq: u64) {
        self.held.push(Held { request, seq, delivered: true, answers: true });
    }

    pub fn is_empty(&self) -> bool {
        self.held.is_empty()
    }

    pub fn holds(&self, seq: u64) -> bool {
        self.held.iter().any(|held| held.seq == seq)
    }

    /// Whether the editor has this event by way of a prompt: as its own words, or as its error.
    pub fn account_for(&mut self, event: &Event) -> bool {
        let seq = event.seq.unwrap_or(0);
        match &event.body {
            Body::MessageQueued { .. } => self.holds(seq),
            Body::ApprovalResolved { .. } if event.agent_id == event.session_id.root() => {
                self.held.iter_mut().any(|held| std::mem::take(&mut held.answers))
            }
            Body::TurnEnded { status: Status::Failed, .. } => {
                self.held.iter().any(|held| held.is_in_turn(seq))
            }
            _ => false,
        }
    }

    /// Takes an event of the root.
    pub fn apply(&mut self, event: Event, question_waits: bool) {
        let seq = event.seq.unwrap_or(0);
        match event.body {
            Body::MessageDelivered { kind: UserKind::Prompt, .. } => {
                self.held.iter_mut().for_each(|held| held.delivered |= held.seq < seq);
            }
            Body::TurnEnded { status, error, .. } => {
                self.release(|held| held.is_in_turn(seq), ending(status, error))
            }
            // An interruption leaves unread prompts in the inbox, and no turn follows for them.
            Body::StatusChanged { status: Status::Idle, .. } | Body::SessionQuiet { .. } => {
                self.release(|held| held.seq < seq, Ok(acp::StopReason::Cancelled));
            }
            Body::StatusChanged { pause: Some(pause), .. } => self.hand_back(&pause, seq),
            Body::ApprovalRequested { .. } if question_waits => {
                self.release(|held| held.seq < seq, Ok(acp::StopReason::EndTurn));
            }
            _ => {}
        }
    }

    /// Ends the prompts before `seq` if the person must act, since editors take no input during one.
    pub fn hand_back(&mut self, pause: &Pause, seq: u64) {
        let reason = match pause.cause {
            _ if pause.resume_at.is_some() => return,
            PauseCause::Budget => acp::StopReason::MaxTokens,
            PauseCause::Loop | PauseCause::Limit | PauseCause::OutOfCredit | PauseCause::Config => {
                acp::StopReason::EndTurn
            }
            _ => return,
        };
        self.release(|held| held.seq < seq, Ok(reason));
    }

    pub fn release_all(&mut self, ending: Result<acp::StopReason>) {
        self.release(|_| true, ending);
    }

    fn release(&mut self, which: impl Fn(&Held) -> bool, ending: Result<acp::StopReason>) {
        let ending = if self.cancelling { Ok(acp::StopReason::Cancelled) } else { ending };
        for Held { request, .. } in self.held.extract_if(.., |held| which(held)) {
            match &ending {
                Ok(reason) => request.answer(acp::PromptResponse::new(*reason)),
                Err(error) => request.fail(error),
            }
        }
    }
}

impl Held {
    fn is_in_turn(&self, seq: u64) -> bool {
        self.delivered && self.seq < seq
    }
}

fn ending(status: Status, error: Option<String>) -> Result<acp::StopReason> {
    match status {
        Status::Completed => Ok(acp::StopReason::EndTurn),
        Status::Interrupted => Ok(acp::StopReason::Cancelled),
        Status::MaxIterations => Ok(acp::StopReason::MaxTurnRequests),
        Status::BudgetExhausted => Ok(acp::StopReason::MaxTokens),
        _ => Err(anyhow!(error.unwrap_or_else(|| format!("the turn ended as {status}")))),
    }
}
