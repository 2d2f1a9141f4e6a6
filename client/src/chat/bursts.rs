//! Keys that come faster than anyone types. A terminal without bracketed paste sends a paste so.

use std::collections::VecDeque;
use std::time::Duration;

use crossterm::event::{Event, KeyCode, KeyEventKind, KeyModifiers};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::{Instant, timeout};

use super::key_reader::KeyReader;
use crate::view::live;

/// Keys that are closer together than this were not typed one by one.
const KEY_GAP: Duration = Duration::from_millis(5);
/// How long an Enter in a burst waits for more, and how long a paste may pause.
const LINE_GAP: Duration = Duration::from_millis(15);
const PASTE_GAP: Duration = Duration::from_millis(50);

/// The terminal's events, a burst at a time.
pub struct KeyBursts {
    /// It starts with the first wait for a key, by when the terminal is in raw mode.
    reader: Option<KeyReader>,
    resized: Signal,
    /// What has been read and is in no burst yet.
    arrived: VecDeque<Event>,
    /// The rest of the present burst.
    events: VecDeque<Event>,
    last_key: Option<Instant>,
}

impl KeyBursts {
    pub fn open() -> std::io::Result<Self> {
        let (resized, (arrived, events)) =
            (signal(SignalKind::window_change())?, Default::default());
        Ok(Self { reader: None, resized, arrived, events, last_key: None })
    }

    /// Waits for the next event. It is safe to cancel.
    pub async fn first(&mut self) -> Option<Event> {
        if self.reader.is_none() {
            self.reader = KeyReader::start().ok();
        }
        if self.arrived.is_empty() {
            tokio::select! {
                batch = self.reader.as_mut()?.batches.recv() => self.arrived = batch?.into(),
                _ = self.resized.recv() => {
                    let (width, height) = live::size();
                    return Some(Event::Resize(width as u16, height as u16));
                }
            }
        }
        self.arrived.pop_front()
    }

    /// Reads all that comes with `first`. A typed key is not held up.
    pub async fn gather(&mut self, first: Event) {
        let follows_key = self.last_key.is_some_and(|at| at.elapsed() < KEY_GAP);
        let mut is_paste = false;
        self.events.push_back(first);
        loop {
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

    async fn next_within(&mut self, wait: Duration) -> Option<Event> {
        if self.arrived.is_empty() {
            let batches = &mut self.reader.as_mut()?.batches;
            let batch = match wait.is_zero() {
                true => batches.try_recv().ok(),
                false => timeout(wait, batches.recv()).await.ok()?,
            };
            self.arrived = batch?.into();
        }
        self.arrived.pop_front()
    }

    pub fn pop(&mut self) -> Option<Event> {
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

fn is_line_end(c: char) -> bool {
    matches!(c, '\r' | '\n')
}

/// The character that a terminal sends for this key, if it can be a part of text.
fn character(event: &Event) -> Option<char> {
    let Event::Key(key) = event else { return None };
    match (key.code, key.modifiers - KeyModifiers::SHIFT) {
        _ if key.kind == KeyEventKind::Release => None,
        (KeyCode::Char(c), KeyModifiers::NONE) => Some(c),
        (KeyCode::Char('j'), KeyModifiers::CONTROL) => Some('\n'),
        (KeyCode::Enter, _) if key.modifiers.is_empty() => Some('\r'),
        (KeyCode::Tab, KeyModifiers::NONE) => Some('\t'),
        _ => None,
    }
}
