//! A list from which the person picks one item, with a search and a preview. It takes the place of
//! the input while it is open.

mod layout;
pub mod sessions;

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use ratatui::style::Style;

use self::sessions::SessionLookup;
use super::actions::{Action, ActionOutcome, QueuedInput};
use super::{Chat, can_draw, width};
use crate::view::transcript::SectionKind;

const MAX_QUERY_BYTES: usize = 200;
const PAGE: isize = 8;

/// A question, and the items that answer it.
pub struct Picker {
    title: String,
    items: Vec<Item>,
    /// What has been typed. A short menu has no search, and this is `None`.
    query: Option<String>,
    /// The indexes of the items that match the query.
    matching: Vec<usize>,
    /// The place of the selected item in `matching`.
    selected: usize,
    lookup: Option<SessionLookup>,
}

/// One row of a picker.
#[derive(Default)]
pub struct Item {
    pub id: String,
    pub label: String,
    /// Shown dimmed, to the right of the label.
    pub detail: String,
    /// The paragraphs that are shown while it is selected. `None` until they have been loaded.
    pub preview: Option<Vec<(String, Style)>>,
    /// The excerpt by which a search of the conversations has found it.
    pub found: Option<String>,
}

/// What a key has done to a picker.
pub enum KeyOutcome {
    StillOpen,
    Picked(usize),
    Cancelled,
    /// The key is text, which a menu leaves to the input.
    NotMine,
}

type OnPick = dyn FnOnce(&mut Chat, usize) -> Action;

/// A picker that is open in the chat, and what to do with the index of the item that is picked.
pub struct OpenPicker {
    pub picker: Picker,
    on_pick: Box<OnPick>,
}

impl Picker {
    pub fn menu(title: impl Into<String>, items: Vec<Item>) -> Self {
        let matching = (0..items.len()).collect();
        Self { title: title.into(), items, query: None, matching, selected: 0, lookup: None }
    }

    pub fn with_search(title: impl Into<String>, items: Vec<Item>) -> Self {
        Self { query: Some(String::new()), ..Self::menu(title, items) }
    }

    pub fn is_menu(&self) -> bool {
        self.query.is_none()
    }

    pub fn press(&mut self, key: KeyEvent) -> KeyOutcome {
        let control = key.modifiers.contains(KeyModifiers::CONTROL);
        match (key.code, control, &mut self.query) {
            (KeyCode::Enter, ..) => {
                let picked = self.matching.get(self.selected);
                return picked.map_or(KeyOutcome::StillOpen, |&at| KeyOutcome::Picked(at));
            }
            (KeyCode::Esc, ..) | (KeyCode::Char('c' | 'd'), true, _) => {
                return KeyOutcome::Cancelled;
            }
            (KeyCode::Up | KeyCode::BackTab, ..) | (KeyCode::Char('p'), true, _) => self.step(-1),
            (KeyCode::Down | KeyCode::Tab, ..) | (KeyCode::Char('n'), true, _) => self.step(1),
            (KeyCode::PageUp, ..) => self.step(-PAGE),
            (KeyCode::PageDown, ..) => self.step(PAGE),
            (KeyCode::Backspace, _, Some(query)) => {
                query.pop();
                self.search_again();
            }
            (KeyCode::Char('u' | 'w'), true, Some(query)) => {
                query.clear();
                self.search_again();
            }
            (KeyCode::Char(c), false, Some(_)) => _ = self.type_text(c.encode_utf8(&mut [0; 4])),
            (KeyCode::Char(c), false, None) => match self.numbered(c.encode_utf8(&mut [0; 4])) {
                Some(at) => self.selected = at,
                None => return KeyOutcome::NotMine,
            },
            _ => {}
        }
        KeyOutcome::StillOpen
    }

    /// Adds to the search. Returns false if there is none.
    pub fn type_text(&mut self, text: &str) -> bool {
        let Some(query) = &mut self.query else { return false };
        let text = hermes_proto::text::head(text, MAX_QUERY_BYTES.saturating_sub(query.len()));
        query.extend(text.chars().map(|c| if c.is_control() { ' ' } else { c }));
        self.search_again();
        true
    }

    /// The index of the item that a number from 1 stands for.
    fn numbered(&self, typed: &str) -> Option<usize> {
        typed.trim().parse::<usize>().ok()?.checked_sub(1).filter(|&at| at < self.items.len())
    }

    fn step(&mut self, by: isize) {
        let last = self.matching.len().saturating_sub(1);
        self.selected = self.selected.saturating_add_signed(by).min(last);
    }

    fn search_again(&mut self) {
        self.forget_matches();
        self.matching.clear();
        self.filter();
    }

    /// Keeps the selected item selected, so that late results do not change what Enter picks.
    fn filter(&mut self) {
        let chosen = self.matching.get(self.selected).copied();
        let query = self.query.as_deref().unwrap_or_default().to_lowercase();
        let matches = |item: &Item| {
            let text = format!("{} {} {}", item.label, item.detail, item.id).to_lowercase();
            item.found.is_some() || query.split_whitespace().all(|word| text.contains(word))
        };
        self.matching = (0..self.items.len()).filter(|&at| matches(&self.items[at])).collect();
        self.selected = self.matching.iter().position(|&at| Some(at) == chosen).unwrap_or(0);
    }

    /// The outcome of an action that ends by asking with this picker.
    pub(super) fn ask(
        self,
        on_pick: impl FnOnce(&mut Chat, usize) -> Action + 'static,
    ) -> ActionOutcome {
        let open = OpenPicker { picker: self, on_pick: Box::new(on_pick) };
        ActionOutcome::Then(Box::new(|chat| {
            if !can_draw() {
                chat.transcript.add(SectionKind::Message, open.picker.numbered_rows(width()));
            }
            chat.picker = Some(open);
        }))
    }
}

impl Chat {
    /// Gives the key to the open picker. Returns false if it is for the input.
    pub(super) fn press_in_picker(&mut self, key: KeyEvent) -> bool {
        let Some(mut open) = self.picker.take() else { return false };
        match open.picker.press(key) {
            KeyOutcome::StillOpen => self.picker = Some(open),
            KeyOutcome::Picked(at) => self.pick(open, at),
            KeyOutcome::Cancelled => {}
            KeyOutcome::NotMine => return false,
        }
        true
    }

    /// Takes pasted text into the open picker's search. A menu closes, and leaves it to the input.
    pub(super) fn paste_in_picker(&mut self, text: &str) -> bool {
        self.picker.take_if(|open| !open.picker.type_text(text));
        self.picker.is_some()
    }

    /// Takes a whole line as the number of an item. Any other line closes the picker.
    pub(super) fn enter_in_picker(&mut self, line: &str) -> bool {
        let Some(open) = self.picker.take() else { return false };
        let Some(at) = open.picker.numbered(line) else { return false };
        self.pick(open, at);
        true
    }

    fn pick(&mut self, open: OpenPicker, at: usize) {
        let run = QueuedInput::Run(Box::new(move |chat| (open.on_pick)(chat, at)));
        self.inputs.extend([QueuedInput::Reconnect, run]);
    }
}
