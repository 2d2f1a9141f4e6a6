//! What each key does. A mode holds the agent or request that it was opened for, so that nothing
//! which happens meanwhile can turn an answer or a stop on another.

use anyhow::{Result, anyhow};
use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use hermes_proto::methods::{PauseSession, PauseSubagent, Prompt, StopSession, StopSubagent};
use hermes_proto::session::{Approval, ApprovalKind, Decision};
use hermes_proto::subagent::{Status, Subagent};

use super::{Leave, Link, Top};
use crate::chat::editor::Motion;
use crate::daemon::{Daemon, request_id};
use crate::view::{approval, format};

pub enum Mode {
    Browse,
    Help,
    Find,
    Steer(Subagent),
    Stop(Subagent),
    Answer(Review),
}

#[derive(Default)]
pub struct Review {
    pub approval: Approval,
    pub width: usize,
    pub first_row: usize,
    /// How many rows from the start have been on the screen, and whether that is all of them.
    pub seen_rows: usize,
    pub seen_whole: bool,
}

impl Top {
    pub(super) fn press(&mut self, key: KeyEvent) -> Option<Leave> {
        self.notice = None;
        let control = key.modifiers.contains(KeyModifiers::CONTROL);
        let cancels = key.code == KeyCode::Esc || (control && key.code == KeyCode::Char('c'));
        match std::mem::replace(&mut self.mode, Mode::Browse) {
            Mode::Browse if control => {
                return matches!(key.code, KeyCode::Char('c' | 'd')).then_some(Leave::Quit);
            }
            Mode::Browse => return self.browse(key.code),
            Mode::Stop(agent) if key.code == KeyCode::Char('y') => self.stop(agent),
            Mode::Help | Mode::Stop(_) => {}
            Mode::Find if cancels => self.filter.text.clear(),
            _ if cancels => {}
            Mode::Find if key.code == KeyCode::Enter => {}
            Mode::Steer(agent) if key.code == KeyCode::Enter => self.steer(agent),
            Mode::Answer(review) if key.code == KeyCode::Enter => self.answer(review),
            mode => {
                self.mode = mode;
                self.edit(key.code, control);
            }
        }
        None
    }

    /// Only into a line that is being typed: pasted text is never taken for keys.
    pub(super) fn paste(&mut self, text: &str) {
        if matches!(self.mode, Mode::Find | Mode::Steer(_) | Mode::Answer(_)) {
            self.editor.insert(&text.replace("\r\n", "\n").replace('\r', "\n"));
            self.edit(KeyCode::Null, false);
        }
    }

    fn browse(&mut self, key: KeyCode) -> Option<Leave> {
        use KeyCode::*;
        let page = self.page as isize;
        let agent = self.selected.as_ref().and_then(|id| self.board.agent(id)).cloned();
        match (key, agent) {
            (Char('q'), _) => return Some(Leave::Quit),
            (Up | Char('k'), _) => self.go(-1),
            (Down | Char('j'), _) => self.go(1),
            (PageUp, _) => self.go(-page),
            (PageDown | Char(' '), _) => self.go(page),
            (Home | Char('g'), _) => self.go(-isize::MAX),
            (End | Char('G'), _) => self.go(isize::MAX),
            (Tab | Char('t'), _) => (self.zoomed, self.pane.scrolled) = (!self.zoomed, 0),
            (Esc, _) if self.zoomed => (self.zoomed, self.pane.scrolled) = (false, 0),
            (Esc, _) => self.filter.text.clear(),
            (Char('e'), _) => self.filter.hide_ended ^= true,
            (Char('?' | 'h') | F(1), _) => self.mode = Mode::Help,
            (Char('/'), _) => {
                self.filter.text.clear();
                self.open(Mode::Find);
            }
            (Char('a'), _) => self.review(),
            (Enter, Some(agent)) if self.is_reachable() => {
                return Some(Leave::Attach(agent.session_id, agent.subagent_id));
            }
            (Char('s'), Some(agent)) => self.open(Mode::Steer(agent)),
            (Char('x'), Some(agent)) => self.mode = Mode::Stop(agent),
            (Char('p'), Some(agent)) => self.pause_or_resume(agent),
            _ => {}
        }
        None
    }

    fn go(&mut self, step: isize) {
        if self.zoomed {
            self.pane.scrolled = self.pane.scrolled.saturating_add_signed(-step);
            return;
        }
        let rows = self.board.rows(&self.filter);
        let at =
            rows.iter().position(|row| Some(&row.subagent.subagent_id) == self.selected.as_ref());
        let to = at.unwrap_or(0).saturating_add_signed(step);
        self.selected = rows.get(to).or(rows.last()).map(|row| row.subagent.subagent_id.clone());
    }

    fn open(&mut self, mode: Mode) {
        self.editor.take();
        self.mode = mode;
    }

    fn edit(&mut self, key: KeyCode, control: bool) {
        use KeyCode::*;
        let mut scroll = 0;
        match (key, control) {
            (Char(c), false) => self.editor.insert(c.encode_utf8(&mut [0; 4])),
            (Backspace, _) | (Char('h'), true) => self.editor.delete(Motion::Left),
            (Delete, _) => self.editor.delete(Motion::Right),
            (Char('w'), true) => self.editor.delete(Motion::WordLeft),
            (Char('u'), true) => self.editor.clear(),
            (Left, _) => self.editor.go(if control { Motion::WordLeft } else { Motion::Left }),
            (Right, _) => self.editor.go(if control { Motion::WordRight } else { Motion::Right }),
            (Home, _) | (Char('a'), true) => self.editor.go(Motion::LineStart),
            (End, _) | (Char('e'), true) => self.editor.go(Motion::LineEnd),
            (Up, _) => scroll = -1,
            (Down, _) => scroll = 1,
            (PageUp, _) => scroll = -(self.page as isize),
            (PageDown, _) => scroll = self.page as isize,
            _ => {}
        }
        match &mut self.mode {
            Mode::Find => self.filter.text = self.editor.text().trim().to_lowercase(),
            Mode::Answer(review) => {
                // Keys that outrun the frames must not carry rows past unseen.
                review.first_row =
                    review.first_row.saturating_add_signed(scroll).min(review.seen_rows);
            }
            _ => {}
        }
    }

    /// The selected agent's request, or else the oldest.
    fn review(&mut self) {
        let own = self.selected.as_ref().and_then(|agent| self.board.approval_of(agent));
        let Some(approval) = own.or(self.board.approvals.first()).cloned() else {
            return self.report(Ok("Nothing waits for approval.".into()));
        };
        self.selected = Some(approval.agent_id.clone());
        self.open(Mode::Answer(Review { approval, ..Review::default() }));
    }

    fn answer(&mut self, review: Review) {
        let is_command = review.approval.kind == ApprovalKind::Command;
        let objection = match approval::answer(&review.approval, self.editor.text()) {
            None if is_command => "Type y, s, a or n, and then Enter.",
            None => "Type an answer, and then Enter.",
            Some(respond)
                if is_command && respond.decision != Decision::Deny && !review.seen_whole =>
            {
                "Read to the end of the command first: PgDn."
            }
            Some(respond) => {
                let verdict =
                    if is_command { approval::verdict(Some(respond.decision)) } else { "answered" };
                return self.act(async move |daemon| {
                    Ok(format!("{} {verdict}.", daemon.call(respond).await?.approval_id))
                });
            }
        };
        self.report(Err(anyhow!(objection)));
        self.mode = Mode::Answer(review);
    }

    fn steer(&mut self, agent: Subagent) {
        let message = self.editor.text().trim().to_owned();
        if message.is_empty() {
            return;
        }
        let (id, request_id) = (agent.subagent_id.clone(), request_id());
        self.act(async move |daemon| {
            if agent.depth == 0 {
                let (session_id, text) = (agent.session_id, message);
                daemon.call(Prompt { session_id, text, request_id, ..Default::default() }).await?;
                return Ok(format!("Sent to {id}."));
            }
            Ok(match daemon.steer_or_resume(id.clone(), message, request_id).await? {
                true => format!("Resumed {id} with that message."),
                false => format!("Sent to {id}."),
            })
        });
    }

    fn stop(&mut self, Subagent { subagent_id, session_id, depth, .. }: Subagent) {
        self.act(async move |daemon| {
            if depth == 0 {
                daemon.call(StopSession { session_id }).await?;
                return Ok(format!("Stopped {subagent_id}."));
            }
            let stop = StopSubagent { subagent_id, session_id: None, request_id: request_id() };
            Ok(format!("Stopped {}.", format::some_of(&daemon.call(stop).await?.stopped)))
        });
    }

    fn pause_or_resume(&mut self, agent: Subagent) {
        let paused = self.is_paused(&agent);
        let Subagent { subagent_id, session_id, depth, .. } = agent;
        self.act(async move |daemon| {
            let id = subagent_id.clone();
            match (paused, depth) {
                (true, 0) => drop(daemon.resume_session(session_id, None).await?),
                (true, _) => drop(daemon.resume_subagent(subagent_id, None, request_id()).await?),
                (false, 0) => drop(daemon.call(PauseSession { session_id }).await?),
                _ => drop(daemon.call(PauseSubagent { subagent_id, session_id: None }).await?),
            }
            Ok(match paused {
                true => format!("Resumed {id}."),
                false => format!("Pausing {id} after its current step."),
            })
        });
    }

    /// A root between turns counts as paused when all the work below it is.
    pub(super) fn is_paused(&self, agent: &Subagent) -> bool {
        let group = self.board.group(&agent.session_id).filter(|_| agent.status == Status::Idle);
        let held = |agent: &Subagent| agent.status == Status::Paused || agent.pause.is_some();
        held(agent)
            || group.is_some_and(|group| group.is_live() && group.live_subagents().all(held))
    }

    /// A call would start a daemon that someone has stopped.
    fn is_reachable(&self) -> bool {
        !matches!(self.link, Link::Down(..))
    }

    fn act(&mut self, action: impl AsyncFnOnce(Daemon) -> Result<String> + 'static) {
        if !self.is_reachable() {
            return self.report(Err(anyhow!("Nothing was done: the daemon is not running.")));
        }
        let daemon = self.daemon.clone();
        self.actions.push(Box::pin(async move { action(daemon).await }));
    }
}
