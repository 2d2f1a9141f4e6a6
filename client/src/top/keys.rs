//! What each key does. A mode holds the agent or request that it was opened for, so that nothing
//! which happens meanwhile can redirect an answer or a stop to another.

use anyhow::{Result, anyhow};
use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use hermes_proto::methods::{PauseSession, PauseSubagent, Prompt, StopSession, StopSubagent};
use hermes_proto::session::{Approval, ApprovalKind, Decision};
use hermes_proto::subagent::{Status, Subagent};

use super::{ConnectionState, ScreenExit, Top};
use crate::daemon::{Daemon, request_id};
use crate::screen::typing;
use crate::view::{approval, format};

/// What the keys act on at the moment.
pub enum InputMode {
    Browse,
    Help,
    Find,
    Steer(Subagent),
    Stop(Subagent),
    Answer(ApprovalReview),
}

/// An approval that is being read before it is answered, and how far the person has scrolled.
#[derive(Default)]
pub struct ApprovalReview {
    pub approval: Approval,
    pub width: usize,
    pub first_row: usize,
    /// How many rows from the start have been on the screen, and whether that is all of them.
    pub seen_rows: usize,
    pub seen_whole: bool,
}

impl Top {
    pub(super) fn handle_key(&mut self, key: KeyEvent) -> Option<ScreenExit> {
        self.notice = None;
        if self.pager.is_some() {
            self.pager.take_if(|pager| !pager.press(key));
            return None;
        }
        let control = key.modifiers.contains(KeyModifiers::CONTROL);
        let cancels = key.code == KeyCode::Esc || (control && key.code == KeyCode::Char('c'));
        match std::mem::replace(&mut self.mode, InputMode::Browse) {
            InputMode::Browse if control && key.code == KeyCode::Char('o') => {
                let agent = self.selected.as_ref().and_then(|id| self.profile.agent(id));
                self.pager = agent.filter(|_| self.is_reachable()).map(|agent| {
                    let (session, agent) = (agent.session_id.clone(), agent.subagent_id.clone());
                    crate::pager::Pager::open(self.daemon.clone(), session, agent)
                });
            }
            InputMode::Browse if control => {
                return matches!(key.code, KeyCode::Char('c' | 'd')).then_some(ScreenExit::Quit);
            }
            InputMode::Browse => return self.browse(key.code),
            InputMode::Stop(agent) if key.code == KeyCode::Char('y') => self.stop(agent),
            InputMode::Help | InputMode::Stop(_) => {}
            InputMode::Find if cancels => self.filter.text.clear(),
            _ if cancels => {}
            InputMode::Find if key.code == KeyCode::Enter => {}
            InputMode::Steer(agent) if key.code == KeyCode::Enter => self.steer(agent),
            InputMode::Answer(review) if key.code == KeyCode::Enter => self.answer(review),
            mode => {
                self.mode = mode;
                self.edit(key.code, control);
            }
        }
        None
    }

    /// Pastes only into a line that is being typed, so that pasted text is never taken for keys.
    pub(super) fn handle_paste(&mut self, text: &str) {
        if let Some(pager) = &mut self.pager {
            pager.paste(text);
        } else if matches!(self.mode, InputMode::Find | InputMode::Steer(_) | InputMode::Answer(_))
        {
            typing::paste(&mut self.editor, text);
            self.edit(KeyCode::Null, false);
        }
    }

    fn browse(&mut self, key: KeyCode) -> Option<ScreenExit> {
        use KeyCode::*;
        let page = self.page as isize;
        let agent = self.selected.as_ref().and_then(|id| self.profile.agent(id)).cloned();
        match (key, agent) {
            (Char('q'), _) => return Some(ScreenExit::Quit),
            (Up | Char('k'), _) => self.move_selection(-1),
            (Down | Char('j'), _) => self.move_selection(1),
            (PageUp, _) => self.move_selection(-page),
            (PageDown | Char(' '), _) => self.move_selection(page),
            (Home | Char('g'), _) => self.move_selection(-isize::MAX),
            (End | Char('G'), _) => self.move_selection(isize::MAX),
            (Tab | Char('t'), _) => (self.zoomed, self.pane.scrolled) = (!self.zoomed, 0),
            (Esc, _) if self.zoomed => (self.zoomed, self.pane.scrolled) = (false, 0),
            (Esc, _) => self.filter.text.clear(),
            (Char('e'), _) => self.filter.hide_ended ^= true,
            (Char('?' | 'h') | F(1), _) => self.mode = InputMode::Help,
            (Char('/'), _) => {
                self.filter.text.clear();
                self.open(InputMode::Find);
            }
            (Char('a'), _) => self.review(),
            (Enter, Some(agent)) if self.is_reachable() => {
                return Some(ScreenExit::Attach(agent.session_id, agent.subagent_id));
            }
            (Char('s'), Some(agent)) => self.open(InputMode::Steer(agent)),
            (Char('x'), Some(agent)) => self.mode = InputMode::Stop(agent),
            (Char('p'), Some(agent)) => self.pause_or_resume(agent),
            _ => {}
        }
        None
    }

    fn move_selection(&mut self, step: isize) {
        if self.zoomed {
            self.pane.scrolled = self.pane.scrolled.saturating_add_signed(-step);
            return;
        }
        let rows = self.profile.rows(&self.filter);
        let at =
            rows.iter().position(|row| Some(&row.subagent.subagent_id) == self.selected.as_ref());
        let to = at.unwrap_or(0).saturating_add_signed(step);
        self.selected = rows.get(to).or(rows.last()).map(|row| row.subagent.subagent_id.clone());
    }

    fn open(&mut self, mode: InputMode) {
        self.editor.take();
        self.mode = mode;
    }

    fn edit(&mut self, key: KeyCode, control: bool) {
        use KeyCode::*;
        typing::edit(&mut self.editor, key, control);
        let scroll = match key {
            Up => -1,
            Down => 1,
            PageUp => -(self.page as isize),
            PageDown => self.page as isize,
            _ => 0,
        };
        match &mut self.mode {
            InputMode::Find => self.filter.text = self.editor.text().trim().to_lowercase(),
            InputMode::Answer(review) => {
                // Keys that come faster than frames must not scroll past rows that were never
                // drawn.
                review.first_row =
                    review.first_row.saturating_add_signed(scroll).min(review.seen_rows);
            }
            _ => {}
        }
    }

    /// Opens the selected agent's approval, or else the oldest one.
    fn review(&mut self) {
        let own = self.selected.as_ref().and_then(|agent| self.profile.approval_of(agent));
        let Some(approval) = own.or(self.profile.approvals.first()).cloned() else {
            return self.report(Ok("Nothing waits for approval.".into()));
        };
        self.selected = Some(approval.agent_id.clone());
        self.open(InputMode::Answer(ApprovalReview { approval, ..ApprovalReview::default() }));
    }

    fn answer(&mut self, review: ApprovalReview) {
        let is_command = review.approval.kind == ApprovalKind::Command;
        let error = match approval::answer(&review.approval, self.editor.text()) {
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
        self.report(Err(anyhow!(error)));
        self.mode = InputMode::Answer(review);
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
                let references = Some(true);
                daemon
                    .call(Prompt { session_id, text, references, request_id, ..Default::default() })
                    .await?;
                return Ok(format!("Sent to {id}."));
            }
            Ok(match daemon.steer_or_resume(id.clone(), message, Some(true), request_id).await? {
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
            Ok(format!("Stopped {}.", format::short_list(&daemon.call(stop).await?.stopped)))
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
        let group = self.profile.group(&agent.session_id).filter(|_| agent.status == Status::Idle);
        let paused = |agent: &Subagent| agent.status == Status::Paused || agent.pause.is_some();
        paused(agent)
            || group.is_some_and(|group| group.is_live() && group.live_subagents().all(paused))
    }

    /// While this is false no call is made, since it would start a daemon that someone has stopped.
    fn is_reachable(&self) -> bool {
        !matches!(self.connection, ConnectionState::Down(..))
    }

    fn act(&mut self, action: impl AsyncFnOnce(Daemon) -> Result<String> + 'static) {
        if !self.is_reachable() {
            return self.report(Err(anyhow!("Nothing was done: the daemon is not running.")));
        }
        let daemon = self.daemon.clone();
        self.actions.push(Box::pin(async move { action(daemon).await }));
    }
}
