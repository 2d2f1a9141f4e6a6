//! What the full screens share: the loop of keys, events and frames, in which no timer runs while
//! nothing goes on.

pub mod pane;
pub mod typing;
pub mod widgets;

use std::io::IsTerminal;
use std::time::Duration;

use anyhow::{Result, bail};
use crossterm::event::{Event, KeyCode, KeyEvent, KeyEventKind, KeyModifiers};
use futures_util::StreamExt;
use hermes_home::Home;
use hermes_proto::ids::{AgentId, SessionId};
use tokio::time::Instant;

use self::widgets::Frame;
use crate::daemon::Daemon;
use crate::exit::Exit;
use crate::session_options::SessionOptions;
use crate::view::full_screen::DrawnFrame;
use crate::view::raw_mode::{self, RawMode};
use crate::view::{live, text};
use crate::watch::Interrupts;
use crate::{chat, output};

/// The least time between frames: after a key, and after an event from the daemon.
const KEY_FRAME_INTERVAL: Duration = Duration::from_millis(8);
const EVENT_FRAME_INTERVAL: Duration = Duration::from_millis(80);

/// The state of a program that fills the window.
pub trait Screen {
    /// Why its loop has ended.
    type Exit;

    /// Exactly `height` lines.
    fn compose(&mut self, width: usize, height: usize) -> Frame;

    fn press(&mut self, key: KeyEvent) -> Option<Self::Exit>;

    /// Pasted text must never be taken for keys.
    fn paste(&mut self, text: &str);

    /// Waits for the next result or event, and applies it. It must be safe to cancel.
    async fn step(&mut self) -> Urgency;

    /// Runs before the screen closes.
    async fn finish(&mut self) {}

    /// When the screen changes next even without an event.
    fn redraw_after(&mut self) -> Option<Duration> {
        None
    }

    fn set_focus(&mut self, _has_focus: bool) {}

    /// The escape sequences that go out with the next frame.
    fn take_notifications(&mut self) -> String {
        String::new()
    }
}

/// How soon a change must be drawn.
pub enum Urgency {
    /// The person is waiting for it.
    Awaited,
    Background,
}

/// Whether input and output are a terminal that can show a screen.
pub fn is_possible() -> bool {
    std::io::stdin().is_terminal() && std::io::stdout().is_terminal() && text::can_move_cursor()
}

/// Opens the chat between two runs of a screen. Returns the error that the screen should show.
pub async fn attach(
    home: Home,
    session: SessionId,
    agent: AgentId,
) -> Result<Option<anyhow::Error>> {
    let attached = async {
        // The chat gets a handle of its own, since it adopts its session and takes over the notices.
        chat::attach(Daemon::open(home).await?, session, agent, SessionOptions::default()).await
    };
    match attached.await {
        Err(error) if error.is::<Exit>() => Err(error),
        attached => Ok(attached.err()),
    }
}

pub async fn run<S: Screen>(screen: &mut S) -> Result<S::Exit> {
    let mut interrupts = Interrupts::catch_all()?;
    let mut keys = raw_mode::keys();
    let raw_mode = RawMode::full_screen()?;
    let mut drawn = DrawnFrame::default();
    let (mut due, mut drawn_at, mut cost) = (Some(Instant::now()), Instant::now(), Duration::ZERO);

    while !output::is_closed() {
        if due.is_some_and(|due| due <= Instant::now()) {
            drawn_at = Instant::now();
            let (width, height) = live::size();
            let (lines, cursor) = screen.compose(width, height);
            output::raw(drawn.frame(lines, cursor) + &screen.take_notifications());
            cost = drawn_at.elapsed();
            due = screen.redraw_after().map(|delay| drawn_at + delay);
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
                            _ => if let Some(exit) = screen.press(key) {
                                screen.finish().await;
                                return Ok(exit);
                            },
                        }
                    }
                    Some(Ok(Event::Paste(text))) => screen.paste(&text),
                    Some(Ok(Event::FocusGained)) => screen.set_focus(true),
                    Some(Ok(Event::FocusLost)) => screen.set_focus(false),
                    Some(Ok(Event::Resize(..))) => drawn = DrawnFrame::default(),
                    Some(Ok(_)) => {}
                    Some(Err(_)) | None => break,
                }
                raw_mode::wake_for_unread_input();
                KEY_FRAME_INTERVAL
            }
            urgency = screen.step() => match urgency {
                Urgency::Awaited => KEY_FRAME_INTERVAL,
                Urgency::Background => EVENT_FRAME_INTERVAL,
            },
            Some(()) = async { tokio::time::sleep_until(due?).await; Some(()) } => continue,
        };
        // A slow terminal or a huge tree gets fewer frames, and keys are still read.
        let earliest = drawn_at + gap.max(cost * 3);
        due = Some(due.map_or(earliest, |due| due.min(earliest)));
    }
    bail!(Exit::Interrupted("Interrupted.".into()))
}
