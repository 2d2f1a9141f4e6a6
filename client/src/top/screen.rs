//! The loop of keys, events and frames. With nothing going on, no timer runs.

use std::time::Duration;

use anyhow::{Result, bail};
use crossterm::event::{Event, KeyCode, KeyEventKind, KeyModifiers};
use futures_util::StreamExt;
use tokio::time::Instant;

use super::{ConnectionState, ScreenExit, Top, layout};
use crate::exit::Exit;
use crate::output;
use crate::view::full_screen::DrawnFrame;
use crate::view::live;
use crate::view::raw_mode::{self, RawMode};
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
            let (width, height) = live::size();
            let (lines, cursor) = match &mut top.pager {
                Some(pager) => pager.compose(width, height),
                None => layout::compose(top, width, height),
            };
            output::raw(drawn.frame(lines, cursor) + &top.notifier.take());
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
                    Some(Ok(Event::FocusGained)) => top.notifier.set_focus(true),
                    Some(Ok(Event::FocusLost)) => top.notifier.set_focus(false),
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
