//! What each key of the inbox does.

use anyhow::{Result, bail, ensure};
use crossterm::event::{KeyCode, KeyEvent};
use hermes_proto::methods::InboxSubject;
use hermes_proto::session::{ApprovalKind, Decision};

use super::actions::Request;
use super::item::{self, Action};
use super::open_item::{LineComment, feedback};
use super::state::{InboxScreen, ScreenExit};
use crate::screen::typing;
use crate::view::diff::DiffLine;
use crate::view::{approval, format};

/// What the keys act on at the moment.
pub enum InputMode {
    Browse,
    Help,
    Typing(Purpose),
    /// Holds the question, and what a yes does. Without a request, it quits.
    Confirm(String, Option<Request>),
}

/// What the line that is being typed is for.
pub enum Purpose {
    Answer,
    Assignee,
    Budget,
    SendBack,
    Comment(DiffLine),
}

impl InboxScreen {
    pub(super) fn handle_key(&mut self, key: KeyEvent) -> Option<ScreenExit> {
        self.notice = None;
        let control = typing::is_control(key);
        let repeats_landing = std::mem::take(&mut self.has_just_landed);
        let done = match std::mem::replace(&mut self.mode, InputMode::Browse) {
            InputMode::Browse => match (key.code, control) {
                (KeyCode::Char('q'), false) | (KeyCode::Char('c' | 'd'), true) => {
                    return self.quit();
                }
                (KeyCode::Char('r'), true) => {
                    self.read_again();
                    Ok(None)
                }
                (_, true) => Ok(None),
                (code, false) => self.browse(code, repeats_landing),
            },
            InputMode::Confirm(_, request) if key.code == KeyCode::Char('y') => {
                let Some(request) = request else { return Some(ScreenExit::Quit) };
                self.act(request);
                Ok(None)
            }
            InputMode::Help | InputMode::Confirm(..) => Ok(None),
            InputMode::Typing(_) if typing::cancels(key) => Ok(None),
            InputMode::Typing(purpose) if key.code == KeyCode::Enter => {
                let sent = self.submit(&purpose);
                if sent.is_err() {
                    self.mode = InputMode::Typing(purpose);
                }
                sent.map(|()| None)
            }
            mode @ InputMode::Typing(_) => {
                self.mode = mode;
                match (key.code, &mut self.open) {
                    (
                        KeyCode::Up | KeyCode::Down | KeyCode::PageUp | KeyCode::PageDown,
                        Some(open),
                    ) => {
                        open.pane.press(key.code);
                    }
                    _ => typing::edit(&mut self.editor, key.code, control),
                }
                Ok(None)
            }
        };
        done.unwrap_or_else(|error| {
            self.report(Err(error));
            None
        })
    }

    fn quit(&mut self) -> Option<ScreenExit> {
        let waiting = self.inbox.items.iter().map(item::identity);
        let unsent = waiting.filter(|identity| !self.busy.contains(identity));
        let unsent = unsent.filter_map(|identity| self.comments.get(&identity)).map(Vec::len).sum();
        if unsent == 0 {
            return Some(ScreenExit::Quit);
        }
        let question = format!("Quit, and lose {}?", format::count(unsent, "unsent comment"));
        self.mode = InputMode::Confirm(question, None);
        None
    }

    fn browse(&mut self, key: KeyCode, repeats_landing: bool) -> Result<Option<ScreenExit>> {
        use KeyCode::*;
        if matches!(key, Char('?') | F(1)) {
            self.mode = InputMode::Help;
        }
        let Some(open) = &mut self.open else { return Ok(None) };
        let is_reading = open.pane.cursor.is_some();
        let pressed =
            |(action, _): &(Action, _)| matches!(key, Char(c) if action.key().starts_with(c));
        let action = item::actions(&open.item).into_iter().find(pressed);
        match (key, action) {
            (_, Some((action, _))) => return self.begin(action, repeats_landing),
            (Enter | Tab | Esc, _) if is_reading => open.pane.cursor = None,
            (Enter | Tab, _) => open.start_reading(),
            (Char('c'), _) if item::has_diff(&open.item) => {
                if !is_reading {
                    open.start_reading();
                    return Ok(None);
                }
                let Some(line) = open.line_at_cursor() else {
                    bail!("Move to a line of the diff.")
                };
                let earlier = self.open_comments().iter().find(|comment| comment.line == line);
                let text = earlier.map(|comment| comment.text.clone()).unwrap_or_default();
                self.ask(Purpose::Comment(line), text);
            }
            (Up | Char('k'), _) if !is_reading => self.select(self.position.saturating_sub(1)),
            (Down | Char('j'), _) if !is_reading => self.select(self.position + 1),
            (Home | Char('g'), _) if !is_reading => self.select(0),
            (End | Char('G'), _) if !is_reading => self.select(usize::MAX),
            _ => open.pane.press(key),
        }
        Ok(None)
    }

    fn begin(&mut self, action: Action, repeats_landing: bool) -> Result<Option<ScreenExit>> {
        let Some(open) = &self.open else { return Ok(None) };
        let (item, has_shown_diff) = (open.item.clone(), open.has_shown_diff);
        let (id, comments) = (&item.id, self.open_comments().len());
        if action == Action::Attach {
            let home = self.scope.home_of(&item);
            return Ok(match item.subject {
                InboxSubject::Approval(it) => Some((home, it.session_id, it.agent_id)),
                InboxSubject::Paused(it) => Some((home, it.session_id, item.id.into())),
                InboxSubject::Work(it) => Some((home, it.session_id, it.agent_id)),
                InboxSubject::Card(card) => card
                    .task
                    .worker
                    .map(|it| (home.profile(&it.profile), it.session_id, it.subagent_id)),
            }
            .map(|(home, session, agent)| ScreenExit::Attach(home, session, agent)));
        }
        ensure!(!self.busy.contains(&item::identity(&item)), "Still working on {id}.");
        match action {
            Action::Answer => self.ask(Purpose::Answer, String::new()),
            Action::Assign => self.ask(Purpose::Assignee, String::new()),
            Action::SendBack => self.ask(Purpose::SendBack, String::new()),
            Action::Resume => match item::suggested_budget(&item) {
                Some(limits) => self.ask(Purpose::Budget, limits.into()),
                None => self.act(Request::Resume(None)),
            },
            Action::Land => {
                ensure!(
                    has_shown_diff || !item::has_diff(&item),
                    "Its diff has not been shown yet."
                );
                let doubt = match () {
                    () if item::check(&item).is_some_and(|it| !it.passed) => "Its check failed. ",
                    () if comments > 0 => "Your comments on it are not sent. ",
                    // A key that is held down must not land one item after another.
                    () if repeats_landing => "This is the next item. ",
                    () => "",
                };
                self.has_just_landed = true;
                match doubt {
                    "" => self.act(Request::Land),
                    _ => self.confirm(format!("{doubt}Land {id}?"), Request::Land),
                }
            }
            _ if matches!(item.subject, InboxSubject::Paused(_)) => {
                self.confirm(format!("Stop {id} and all below it?"), Request::Discard);
            }
            _ => self.confirm(format!("Discard {id} and its work?"), Request::Discard),
        }
        Ok(None)
    }

    fn ask(&mut self, purpose: Purpose, text: String) {
        self.editor.set(text);
        self.mode = InputMode::Typing(purpose);
    }

    fn confirm(&mut self, question: String, request: Request) {
        self.mode = InputMode::Confirm(question, Some(request));
    }

    fn submit(&mut self, purpose: &Purpose) -> Result<()> {
        let typed = self.editor.text().trim().to_owned();
        let message = feedback(&typed, self.open_comments());
        let Some(open) = &mut self.open else { return Ok(()) };
        let request = match (purpose, &open.item.subject) {
            (Purpose::Comment(line), _) => {
                let comments = self.comments.entry(item::identity(&open.item)).or_default();
                comments.retain(|comment| comment.line != *line);
                if !typed.is_empty() {
                    comments.push(LineComment { line: line.clone(), text: typed });
                }
                open.invalidate();
                return Ok(());
            }
            (Purpose::Answer, InboxSubject::Approval(asked)) => {
                let is_command = asked.kind == ApprovalKind::Command;
                let Some(answer) = approval::answer(asked, &typed) else {
                    bail!(
                        "Type {}, and then Enter.",
                        if is_command { "y, s, a or n" } else { "an answer" }
                    );
                };
                if is_command && answer.decision != Decision::Deny && !open.has_been_read() {
                    open.pane.show_unseen();
                    bail!("Read to the end of the command first: PgDn.");
                }
                Request::Respond(answer)
            }
            (Purpose::Budget, _) => Request::Resume(Some(typed.parse()?)),
            _ if message.is_empty() => bail!("Type something first, or Esc to leave it."),
            (Purpose::Answer, _) => Request::Unblock(message),
            (Purpose::Assignee, _) => Request::Assign(typed),
            (Purpose::SendBack, _) => Request::SendBack(message),
        };
        self.act(request);
        Ok(())
    }
}
