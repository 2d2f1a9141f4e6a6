//! The bell and the desktop notification, for a person who is looking at another window.

use hermes_home::config::Settings;
use hermes_proto::event::{Body, Event};
use hermes_proto::session::ApprovalKind;
use hermes_proto::subagent::{PauseCause, Status};
use hermes_proto::text::one_line;

use crate::sanitize;

/// Decides which events call for the person, and makes the escape sequences that tell them.
#[derive(Default)]
pub struct Notifier {
    is_off: bool,
    /// None until the terminal has reported it, which not all do.
    has_focus: Option<bool>,
    /// Whether a request for approval rings even then.
    always_rings_for_requests: bool,
    due: String,
}

impl Notifier {
    pub fn new(settings: Option<&Settings>) -> Self {
        Self { is_off: settings.is_some_and(|it| !it.config.chat.notify), ..Self::default() }
    }

    /// Has a request for approval ring the bell also in a terminal that reports no focus.
    pub fn ringing_for_requests(self) -> Self {
        Self { always_rings_for_requests: true, ..self }
    }

    pub fn set_focus(&mut self, has_focus: bool) {
        self.has_focus = Some(has_focus);
    }

    /// `is_followed` says that the event's agent is one whose endings the person waits for.
    pub fn note(&mut self, event: &Event, is_followed: bool) {
        let ending = |status: Status, answer: &str, error: &Option<String>| match (status, error) {
            (Status::Interrupted, _) => None,
            (Status::Completed, _) if answer.trim().is_empty() => Some("Done".to_owned()),
            (Status::Completed, _) => Some(one_line(answer, 200)),
            (_, error) => Some(format!("Failed: {}", error.as_deref().unwrap_or(status.as_str()))),
        };
        let text = match &event.body {
            Body::ApprovalRequested { approval } => Some(match approval.kind {
                ApprovalKind::Command => format!("May it run {}", approval.command),
                ApprovalKind::Question => approval.command.clone(),
            }),
            _ if !is_followed => None,
            Body::TurnEnded { status, answer, error } => ending(*status, answer, error),
            Body::SubagentEnded { entry } => ending(entry.status, &entry.summary, &entry.error),
            Body::StatusChanged { pause: Some(pause), .. } if pause.cause != PauseCause::Person => {
                Some(format!("Paused: {}", pause.reason))
            }
            _ => None,
        };
        let Some(text) = text.filter(|_| !self.is_off) else { return };
        match self.has_focus {
            Some(false) => self.due = format!("{}\x07", notification(&text)),
            None if self.always_rings_for_requests
                && matches!(event.body, Body::ApprovalRequested { .. }) =>
            {
                self.due = "\x07".into()
            }
            _ => {}
        }
    }

    /// What to write to the terminal now.
    pub fn take(&mut self) -> String {
        std::mem::take(&mut self.due)
    }
}

fn notification(text: &str) -> String {
    // A semicolon would start another parameter.
    let text = sanitize::line(&one_line(text, 120)).replace(';', ",");
    let term = std::env::var("TERM").unwrap_or_default();
    let has = |name| std::env::var_os(name).is_some();
    let sequence = if has("VTE_VERSION") || term.starts_with("rxvt") || term.starts_with("foot") {
        format!("\x1b]777;notify;Hermes;{text}\x07")
    } else {
        format!("\x1b]9;Hermes: {text}\x07")
    };
    // tmux hands on only what is wrapped like this, with each escape doubled.
    if has("TMUX") { format!("\x1bPtmux;\x1b{sequence}\x1b\\") } else { sequence }
}
