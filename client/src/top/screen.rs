//! The loop of keys, events and frames. With nothing going on, no timer runs.

use std::fmt::Write;
use std::time::Duration;

use anyhow::{Result, bail};
use crossterm::event::{Event, KeyCode, KeyEventKind, KeyModifiers};
use futures_util::StreamExt;
use tokio::time::Instant;

use super::{ConnectionState, ScreenExit, Top, layout};
use crate::exit::Exit;
use crate::output;
use crate::view::raw_mode::{self, RawMode};
use crate::view::{live, text};
use crate::watch::Interrupts;

/// The least time between frames: after a key, and after an event from the daemon.
const KEY_FRAME_INTERVAL: Duration = Duration::from_millis(8);
const EVENT_FRAME_INTERVAL: Duration = Duration::from_millis(80);
const TICK: Duration = Duration::from_secs(1);

pub async fn run(top: &mut Top) -> Result<ScreenExit> {
    let mut interrupts = Interrupts::catch_all()?;
    let mut keys = raw_mode::keys();
    let raw_mode = RawMode::full_screen()?;
    let mut drawn = DrawnFrame::default();
    let (mut due, mut drawn_at, mut cost) = (Some(Instant::now()), Instant::now(), Duration::ZERO);

    while !output::is_closed() {
        if due.is_some_and(|due| due <= Instant::now()) {
            drawn_at = Instant::now();
            output::raw(drawn.frame(top));
            cost = drawn_at.elapsed();
            let animated =
                !matches!(top.connection, ConnectionState::Down(..)) && top.profile.is_animated();
            due = animated.then(|| drawn_at + TICK);
        }
        let gap = tokio::select! {
            biased;
            () = interrupts.next() => break,
            event = keys.next() => {
                match event {
                    Some(Ok(Event::Key(key))) if key.kind != KeyEventKind::Release => {
                        match (key.code, key.modifiers) {
                            (KeyCode::Char('l'), KeyModifiers::CONTROL) => {
                                drawn = DrawnFrame::default()
                            }
                            (KeyCode::Char('z'), KeyModifiers::CONTROL) => {
                                raw_mode.suspend()?;
                                drawn = DrawnFrame::default();
                            }
                            _ => if let Some(exit) = top.press(key) {
                                top.finish_actions().await;
                                return Ok(exit);
                            },
                        }
                    }
                    Some(Ok(Event::Paste(text))) => top.paste(&text),
                    Some(Ok(Event::Resize(..))) => drawn = DrawnFrame::default(),
                    Some(Ok(_)) => {}
                    Some(Err(_)) | None => break,
                }
                KEY_FRAME_INTERVAL
            }
            () = top.step() => {
                if top.pane.needs_first_draw() { KEY_FRAME_INTERVAL } else { EVENT_FRAME_INTERVAL }
            }
            Some(()) = async { tokio::time::sleep_until(due?).await; Some(()) } => continue,
        };
        // A slow terminal or a huge tree gets fewer frames, and keys are still read.
        let earliest = drawn_at + gap.max(cost * 3);
        due = Some(due.map_or(earliest, |due| due.min(earliest)));
    }
    bail!(Exit::Interrupted("Interrupted.".into()))
}

/// What the terminal shows, so that a frame holds only the rows that changed.
#[derive(Default)]
struct DrawnFrame {
    rows: Vec<String>,
    cursor: String,
}

impl DrawnFrame {
    fn frame(&mut self, top: &mut Top) -> String {
        let ((width, height), color) = (live::size(), text::wants_color());
        let (lines, cursor) = layout::compose(top, width, height);
        let encode = |line| text::encode(&text::fit(line, width), color);
        let rows: Vec<_> = lines.into_iter().map(encode).collect();
        let show = |at: live::Position| format!("\x1b[{};{}H\x1b[?25h", at.row + 1, at.column + 1);
        let cursor = cursor.map(show).unwrap_or_default();
        if rows == self.rows && cursor == self.cursor {
            return String::new();
        }
        // With wrapping off, a character wider than we think cannot spill into the next row.
        let mut frame = String::from("\x1b[?2026h\x1b[?25l\x1b[?7l");
        for (at, row) in rows.iter().enumerate().filter(|(at, row)| self.rows.get(*at) != Some(row))
        {
            _ = write!(frame, "\x1b[{};1H\x1b[K{row}", at + 1);
        }
        _ = write!(frame, "\x1b[?7h{cursor}\x1b[?2026l");
        *self = Self { rows, cursor };
        frame
    }
}
