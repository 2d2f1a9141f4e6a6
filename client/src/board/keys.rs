//! What each key of the board does. A mode holds the card that it was opened for, so that nothing
//! which happens meanwhile can redirect it to another.

use anyhow::anyhow;
use crossterm::event::{KeyCode, KeyEvent};
use hermes_proto::ids::CardId;
use hermes_proto::kanban::{Card, CardStatus, NewCard, Worker, WorkspaceKind};
use hermes_proto::methods::{CardAction, CommentOnCard, CreateCards, EditCard, MoveCards};

use super::{BoardScreen, OpenCard};
use crate::daemon::request_id;
use crate::screen::typing;
use crate::view::card;
use crate::view::text::{self, DIM};

/// What the keys act on at the moment.
pub enum InputMode {
    Browse,
    Help,
    Typing(Purpose),
    /// A new card waits for the choice of its workspace.
    Place(Box<NewCard>),
    Move(Box<Card>),
    Land(CardId),
}

/// What the line that is being typed is for.
pub enum Purpose {
    Find,
    Title,
    /// Holds the new card's title.
    NewAssignee(String),
    Assignee(CardId),
    Comment(CardId),
    Reason(CardId, CardAction),
}

/// The moves that a card in this status can make, each with its key and its name.
pub fn moves(card: &Card) -> Vec<(&'static str, &'static str, CardAction)> {
    use CardAction::*;
    let (done, block, schedule) =
        (("d", "done", Complete), ("b", "block", Block), ("s", "schedule", Schedule));
    let (review, send_back) = (("v", "review", RequestReview), ("s", "send back", RequestChanges));
    let mut moves = Vec::from_iter(card.held.then_some(("g", "let it start", Release)));
    moves.extend(match card.status {
        CardStatus::Triage | CardStatus::Todo => vec![("r", "ready", Promote), schedule],
        CardStatus::Scheduled => vec![("r", "ready", Unblock)],
        CardStatus::Blocked => vec![("r", "ready", Unblock), done, schedule],
        CardStatus::Ready => vec![done, block, schedule],
        CardStatus::Running => vec![("r", "restart", Reclaim), review, done, block, schedule],
        CardStatus::Review => vec![("d", "approve", Complete), send_back],
        CardStatus::Done if card.unlanded => vec![send_back],
        CardStatus::Done | CardStatus::Archived => Vec::new(),
    });
    moves.push(("x", "archive", Archive));
    moves
}

impl BoardScreen {
    pub(super) fn handle_key(&mut self, key: KeyEvent) -> Option<Option<Worker>> {
        self.notice = None;
        let control = typing::is_control(key);
        match std::mem::replace(&mut self.mode, InputMode::Browse) {
            InputMode::Browse if control => {
                return matches!(key.code, KeyCode::Char('c' | 'd')).then_some(None);
            }
            InputMode::Browse => return self.browse(key.code),
            InputMode::Typing(Purpose::Find) if typing::cancels(key) => self.filter.clear(),
            _ if typing::cancels(key) => {}
            InputMode::Typing(purpose) if key.code == KeyCode::Enter => self.submit(purpose),
            mode @ InputMode::Typing(_) => {
                self.mode = mode;
                typing::edit(&mut self.editor, key.code, control);
                self.follow_search();
            }
            InputMode::Place(card) => self.place(card, key.code),
            InputMode::Move(card) => {
                let is_pressed =
                    |name: &str| matches!(key.code, KeyCode::Char(c) if name.starts_with(c));
                match moves(&card).into_iter().find(|(name, ..)| is_pressed(name) && !control) {
                    Some((.., action @ (CardAction::Block | CardAction::RequestChanges))) => {
                        self.ask(Purpose::Reason(card.id, action), "");
                    }
                    Some((.., action)) => self.move_card(card.id, action, None),
                    None => {}
                }
            }
            InputMode::Land(id) if key.code == KeyCode::Char('y') => {
                self.notice = Some(text::line(format!("Landing {id}…"), DIM));
                self.act(async move |daemon| {
                    let landings = daemon.land_cards(None, vec![id], None).await?;
                    Ok((card::landings(&landings, daemon.home())?, None))
                });
            }
            InputMode::Help | InputMode::Land(_) => {}
        }
        None
    }

    pub(super) fn follow_search(&mut self) {
        if matches!(self.mode, InputMode::Typing(Purpose::Find)) {
            self.filter = self.editor.text().trim().to_lowercase();
        }
    }

    fn browse(&mut self, key: KeyCode) -> Option<Option<Worker>> {
        use KeyCode::*;
        let (status, row, page) = (self.selection.status, self.selection.row, self.selection.page);
        match (key, self.current_card().cloned()) {
            (Char('q'), _) => return Some(None),
            (Char('?') | F(1), _) => self.mode = InputMode::Help,
            (Char('n'), _) => self.ask(Purpose::Title, ""),
            (Char('m'), Some(card)) => self.mode = InputMode::Move(card.into()),
            (Char('c'), Some(card)) => self.ask(Purpose::Comment(card.id), ""),
            (Char('a'), Some(card)) => self.ask(Purpose::Assignee(card.id), ""),
            (Char('l'), Some(card)) => self.mode = InputMode::Land(card.id),
            (Char('t'), Some(card)) if self.is_live() => match card.worker {
                Some(worker) => return Some(Some(worker)),
                None => self.report(Err(anyhow!("No agent has worked on {} yet.", card.id))),
            },
            (Esc | Enter, _) if self.open.is_some() => self.open = None,
            _ if self.open.is_some() => self.open.iter_mut().for_each(|open| open.pane.press(key)),
            (Enter, Some(card)) if self.is_live() => {
                self.open = Some(OpenCard::new(card.id, &self.daemon));
            }
            (Esc, _) => self.filter.clear(),
            (Char('/'), _) => {
                self.filter.clear();
                self.ask(Purpose::Find, "");
            }
            (Left | BackTab, _) => self.select_column(false),
            (Right | Tab, _) => self.select_column(true),
            (Up | Char('k'), _) => self.select(status, row.saturating_sub(1)),
            (Down | Char('j'), _) => self.select(status, row + 1),
            (PageUp, _) => self.select(status, row.saturating_sub(page)),
            (PageDown | Char(' '), _) => self.select(status, row + page),
            (Home | Char('g'), _) => self.select(status, 0),
            (End | Char('G'), _) => {
                self.selection.wants_last = !self.columns.has_at_least(None);
                self.select(status, usize::MAX);
            }
            _ => {}
        }
        None
    }

    fn ask(&mut self, purpose: Purpose, text: &str) {
        self.editor.set(text.into());
        self.mode = InputMode::Typing(purpose);
    }

    fn submit(&mut self, purpose: Purpose) {
        let typed = self.editor.text().trim().to_owned();
        match purpose {
            Purpose::Find => {}
            Purpose::NewAssignee(text) => {
                // Of pasted lines, the first is the title.
                let (title, body) = text.split_once('\n').unwrap_or((&text, ""));
                let [body, assignee] =
                    [body.trim(), &typed].map(|it| (!it.is_empty()).then(|| it.into()));
                let card = NewCard { title: title.into(), body, assignee, ..NewCard::default() };
                self.mode = InputMode::Place(card.into());
            }
            _ if typed.is_empty() => {}
            Purpose::Title => self.ask(Purpose::NewAssignee(typed), &self.profile.clone()),
            Purpose::Reason(id, action) => self.move_card(id, action, Some(typed)),
            Purpose::Assignee(task_id) => self.act(async move |daemon| {
                let done = format!("Assigned {task_id} to {typed}.");
                let assignee = Some(if typed == "none" { String::new() } else { typed });
                let (env, request_id) = (Some(daemon.env()), request_id());
                daemon
                    .call(EditCard { task_id, assignee, env, request_id, ..Default::default() })
                    .await?;
                Ok((done, None))
            }),
            Purpose::Comment(task_id) => self.act(async move |daemon| {
                let (done, request_id) = (format!("Commented on {task_id}."), request_id());
                daemon
                    .call(CommentOnCard { task_id, body: typed, request_id, ..Default::default() })
                    .await?;
                Ok((done, None))
            }),
        }
    }

    fn place(&mut self, mut card: Box<NewCard>, key: KeyCode) {
        let cwd = std::env::current_dir().ok();
        match key {
            KeyCode::Char('w') => card.workspace_kind = Some(WorkspaceKind::Worktree),
            KeyCode::Char('s') => card.workspace_kind = Some(WorkspaceKind::Scratch),
            KeyCode::Char('d') => {
                (card.workspace_kind, card.workspace_path) =
                    (Some(WorkspaceKind::Dir), cwd.clone());
            }
            KeyCode::Char('t') => card.initial_status = Some(CardStatus::Triage),
            _ => return self.mode = InputMode::Place(card),
        }
        let board = Some(self.columns.board.clone());
        self.act(async move |daemon| {
            let (tasks, env, request_id) = (vec![*card], Some(daemon.env()), request_id());
            let create = CreateCards { board, tasks, cwd, env, request_id, ..Default::default() };
            let mut made = daemon.call(create).await?;
            let id = made.tasks.pop().unwrap_or_default().id;
            Ok((format!("Created {id}. {}", made.notes.join(" ")), Some(id)))
        });
    }

    fn move_card(&mut self, id: CardId, action: CardAction, reason: Option<String>) {
        self.act(async move |daemon| {
            let request = MoveCards { task_ids: vec![id], action, reason, ..Default::default() };
            let mut moved = daemon.move_cards(request).await?;
            let Card { id, status, .. } = moved.tasks.pop().unwrap_or_default();
            Ok((format!("Moved {id} to {status}. {}", moved.notes.join(" ")), None))
        });
    }
}
