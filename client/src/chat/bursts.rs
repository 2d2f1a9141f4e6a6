//! Keys that come faster than anyone types. A terminal without bracketed paste sends a paste so.

use std::collections::VecDeque;
use std::time::Duration;

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use tokio::time::{Instant, timeout};

use crate::keyboard::{Keyboard, TerminalEvent};

/// Keys that are closer together than this were not typed one by one.
const KEY_GAP: Duration = Duration::from_millis(5);
/// How long an Enter in a burst waits for more, and how long a paste may pause.
const LINE_GAP: Duration = Duration::from_millis(15);
const PASTE_GAP: Duration = Duration::from_millis(50);

/// The terminal's events, a burst at a time.
pub struct KeyBursts {
    keyboard: Keyboard,
    /// The rest of the present burst.
    events: VecDeque<TerminalEvent>,
    last_key: Option<Instant>,
}

impl KeyBursts {
    pub fn open() -> std::io::Result<Self> {
        Ok(Self { keyboard: Keyboard::open()?, events: VecDeque::new(), last_key: None })
    }

    /// Waits for the next event. It is safe to cancel.
    pub async fn first(&mut self) -> Option<TerminalEvent> {
        self.keyboard.next().await
    }

    /// Reads all that comes with `first`. A typed key is not held up.
    pub async fn gather(&mut self, first: TerminalEvent) {
        let follows_key = self.last_key.is_some_and(|at| at.elapsed() < KEY_GAP);
        let mut is_paste = false;
        self.events.push_back(first);
        while !self.events.back().is_some_and(hands_over_terminal) {
            let is_fast = follows_key || self.events.len() > 1;
            let after_line = self.events.back().and_then(character).is_some_and(is_line_end);
            let wait = if is_paste {
                PASTE_GAP
            } else if after_line && is_fast {
                LINE_GAP
            } else {
                Duration::ZERO
            };
            let Some(event) = self.next_within(wait).await else { break };
            is_paste |= after_line && character(&event).is_some();
            self.events.push_back(event);
        }
        self.last_key = Some(Instant::now());
    }

    async fn next_within(&mut self, wait: Duration) -> Option<TerminalEvent> {
        match wait.is_zero() {
            true => self.keyboard.try_next().ok()?,
            false => timeout(wait, self.keyboard.next()).await.ok()?,
        }
    }

    pub fn pop(&mut self) -> Option<TerminalEvent> {
        self.events.pop_front()
    }

    /// Takes the text that the rest of the burst starts with, if it is a paste and must not act as
    /// keys. It is one if it starts with a line end or a tab that more text follows.
    /// `enter_is_idle` says that an Enter would do nothing now, and so needs no such care.
    pub fn pop_pasted(&mut self, enter_is_idle: bool) -> Option<String> {
        let mut characters = self.events.iter().map_while(character);
        let first = characters.next().filter(|c| *c == '\t' || (*c == '\r' && !enter_is_idle))?;
        characters.find(|c| !is_line_end(*c))?;
        let rest = || String::from_iter(self.events.iter().map_while(character));
        // A single line with a tab in it is still sent by its Enter.
        let text = if first == '\t' { first.into() } else { rest() };
        self.events.drain(..text.chars().count());
        Some(text)
    }
}

/// What follows Ctrl-G is for the editor, and what follows Ctrl-Z for the shell.
fn hands_over_terminal(event: &TerminalEvent) -> bool {
    let control = |c| TerminalEvent::Key(KeyEvent::new(KeyCode::Char(c), KeyModifiers::CONTROL));
    *event == control('g') || *event == control('z')
}

fn is_line_end(c: char) -> bool {
    matches!(c, '\r' | '\n')
}

/// The character that a terminal sends for this key, if it can be a part of text.
fn character(event: &TerminalEvent) -> Option<char> {
    let TerminalEvent::Key(key) = event else { return None };
    match (key.code, key.modifiers - KeyModifiers::SHIFT) {
        (KeyCode::Char(c), KeyModifiers::NONE) => Some(c),
        (KeyCode::Char('j'), KeyModifiers::CONTROL) => Some('\n'),
        (KeyCode::Enter, _) if key.modifiers.is_empty() => Some('\r'),
        (KeyCode::Tab, KeyModifiers::NONE) => Some('\t'),
        _ => None,
    }
}
