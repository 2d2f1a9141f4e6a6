//! The chat on a terminal that can draw: its loop of keys, events and frames.

use std::time::Duration;

use anyhow::{Result, bail};
use crossterm::event::{Event, KeyCode, KeyEventKind, KeyModifiers};
use futures_util::StreamExt;
use hermes_proto::subagent::Status;
use tokio::time::Instant;

use super::history::InputHistory;
use super::keys::Composer;
use super::{Chat, layout};
use crate::exit::Exit;
use crate::output;
use crate::view::live::LiveRegion;
use crate::view::raw_mode::{self, RawMode, lines_typed_ahead};
use crate::watch::Interrupts;

const FRAME_INTERVAL: Duration = Duration::from_millis(16);
const SPINNER_INTERVAL: Duration = Duration::from_millis(100);

pub async fn run(chat: &mut Chat) -> Result<()> {
    let mut interrupts = Interrupts::catch_all()?;
    let typed_ahead = lines_typed_ahead();
    let mut keys = raw_mode::keys();
    let raw_mode = RawMode::enter()?;
    let mut composer = Composer::new(InputHistory::open(chat.daemon.home()));
    // No approval has been shown yet, so none of these lines can answer one.
    for line in typed_ahead {
        composer.paste(&line, chat);
        composer.press(KeyCode::Enter.into(), chat);
    }
    let mut live = LiveRegion::default();
    // Changes are gathered into frames. With nothing going on, no frame is due and no timer runs.
    let (mut due, mut earliest) = (Some(Instant::now()), Instant::now());

    let mut signalled = false;
    while !chat.quitting && !signalled && !output::is_closed() {
        if due.is_some_and(|due| due <= Instant::now()) {
            let began = Instant::now();
            draw(chat, &mut composer, &mut live);
            // A slow terminal or a huge reply gets fewer frames, and keys are still read.
            earliest = Instant::now() + FRAME_INTERVAL.max(began.elapsed() * 3);
            due = animation_interval(chat).map(|step| earliest.max(began + step));
        }
        tokio::select! {
            biased;
            () = interrupts.next() => signalled = true,
            event = keys.next() => match event {
                Some(Ok(Event::Key(key))) if key.kind != KeyEventKind::Release => match (key.code, key.modifiers) {
                    (KeyCode::Char('l'), KeyModifiers::CONTROL) => {
                        output::raw(live.close(&[]) + "\x1b[H\x1b[2J");
                    }
                    (KeyCode::Char('z'), KeyModifiers::CONTROL) => {
                        output::raw(live.close(&[]));
                        raw_mode.suspend()?;
                    }
                    _ => composer.press(key, chat),
                },
                Some(Ok(Event::Paste(text))) => composer.paste(&text, chat),
                Some(Ok(_)) => {}
                Some(Err(_)) | None => signalled = true,
            },
            () = chat.step() => {}
            Some(()) = async { tokio::time::sleep_until(due?).await; Some(()) } => {}
        }
        due = Some(earliest);
    }
    chat.print_exit_summary();
    output::raw(live.close(&std::mem::take(&mut chat.transcript.lines)));
    if signalled {
        bail!(Exit::Interrupted("Interrupted.".into()));
    }
    Ok(())
}

fn draw(chat: &mut Chat, composer: &mut Composer, live: &mut LiveRegion) {
    if let Some(line) = chat.unsent.take().filter(|_| composer.editor.text().is_empty()) {
        composer.editor.set(line);
    }
    let newly_asked = composer.show(chat.conversation.approvals.first());
    let (region, cursor) = layout::compose(chat, composer, newly_asked);
    let frame = live.frame(&std::mem::take(&mut chat.transcript.lines), region, cursor);
    output::raw(frame + if newly_asked { "\x07" } else { "" });
}

/// How soon a spinner or a timer needs a new frame, if any is shown.
fn animation_interval(chat: &Chat) -> Option<Duration> {
    let conversation = &chat.conversation;
    chat.feed.as_ref()?;
    match conversation.status() {
        Status::Running | Status::Queued => Some(SPINNER_INTERVAL),
        Status::Waiting if conversation.approvals.is_empty() => Some(SPINNER_INTERVAL),
        _ => {
            let running =
                conversation.descendants().any(|subagent| subagent.status == Status::Running);
            running.then_some(Duration::from_secs(1))
        }
    }
}
