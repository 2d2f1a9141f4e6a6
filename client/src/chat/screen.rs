//! The chat on a terminal that can draw: its loop of keys, events and frames.

use std::time::Duration;

use anyhow::{Result, bail};
use crossterm::event::{Event, KeyCode, KeyEvent, KeyEventKind, KeyModifiers};
use hermes_proto::subagent::Status;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::Instant;

use super::bursts::KeyBursts;
use super::history::InputHistory;
use super::keys::Composer;
use super::{Chat, layout};
use crate::exit::Exit;
use crate::pager::Pager;
use crate::view::full_screen::DrawnFrame;
use crate::view::live::{self, LiveRegion};
use crate::view::raw_mode::{RawMode, lines_typed_ahead};
use crate::view::text::BAD;
use crate::watch::Interrupts;
use crate::{external_editor, output};

const FRAME_INTERVAL: Duration = Duration::from_millis(16);
const SPINNER_INTERVAL: Duration = Duration::from_millis(100);

/// The terminal, and what is drawn on it.
struct Screen {
    raw_mode: RawMode,
    composer: Composer,
    live: LiveRegion,
    /// What the pager has drawn on the alternate screen.
    drawn: DrawnFrame,
    /// Ctrl-G has been pressed.
    wants_editor: bool,
}

pub async fn run(chat: &mut Chat) -> Result<()> {
    let mut interrupts = Interrupts::catch_all()?;
    let typed_ahead = lines_typed_ahead();
    let mut keys = KeyBursts::open()?;
    let mut screen = Screen {
        raw_mode: RawMode::enter()?,
        composer: Composer::new(InputHistory::open(chat.daemon.home())),
        live: LiveRegion::default(),
        drawn: DrawnFrame::default(),
        wants_editor: false,
    };
    super::paths::prepare(chat);
    // No approval has been shown yet, so none of these lines can answer one.
    for line in typed_ahead {
        screen.composer.paste(&line, chat);
        screen.composer.press(KeyCode::Enter.into(), chat);
    }
    // Changes are gathered into frames. With nothing going on, no frame is due and no timer runs.
    let (mut due, mut drawn_at, mut cost) = (Some(Instant::now()), Instant::now(), Duration::ZERO);

    let mut signalled = false;
    while !chat.quitting && !signalled && !output::is_closed() {
        if due.is_some_and(|due| due <= Instant::now()) {
            drawn_at = Instant::now();
            screen.draw(chat);
            cost = drawn_at.elapsed();
            due = animation_interval(chat).map(|step| drawn_at + step.max(cost * 4));
        }
        // A slow terminal or a huge reply gets fewer frames, but what is typed shows at once.
        let (mut gap, was_behind) =
            (FRAME_INTERVAL.max(cost * 4), screen.composer.paths.is_behind());
        tokio::select! {
            biased;
            () = interrupts.next() => signalled = true,
            event = keys.first() => match event {
                Some(event) => {
                    keys.gather(event).await;
                    screen.handle_burst(&mut keys, chat)?;
                    gap = Duration::ZERO;
                }
                None => signalled = true,
            },
            () = screen.composer.paths.step() => {
                screen.composer.show_paths(was_behind, chat);
                gap = Duration::ZERO;
            }
            () = chat.step() => {}
            Some(()) = async { tokio::time::sleep_until(due?).await; Some(()) } => continue,
        }
        if std::mem::take(&mut screen.wants_editor) {
            // The editor must get every key, and a Ctrl-C in it is not for the chat.
            drop(keys);
            signalled = !screen.edit_externally(chat).await?;
            (keys, interrupts) = (KeyBursts::open()?, Interrupts::catch_all()?);
            screen.raw_mode.resume()?;
        }
        due = Some(due.map_or(drawn_at + gap, |due| due.min(drawn_at + gap)));
    }
    screen.raw_mode.set_full_screen(false);
    chat.print_exit_summary();
    output::raw(screen.live.close(&std::mem::take(&mut chat.transcript.lines)));
    if signalled {
        bail!(Exit::Interrupted("Interrupted.".into()));
    }
    Ok(())
}

impl Screen {
    fn handle_burst(&mut self, keys: &mut KeyBursts, chat: &mut Chat) -> Result<()> {
        loop {
            let may_paste = chat.pager.is_none() && !self.composer.takes_keys_as_typed();
            let is_idle = self.composer.editor.text().is_empty() && self.composer.chosen.is_none();
            let pasted = may_paste.then(|| keys.pop_pasted(is_idle)).flatten();
            match (pasted.map(Event::Paste).or_else(|| keys.pop()), &mut chat.pager) {
                (None, _) => return Ok(()),
                (Some(Event::Key(key)), _) if key.kind != KeyEventKind::Release => {
                    self.press(key, chat)?
                }
                (Some(Event::Paste(text)), Some(pager)) => pager.paste(&text),
                (Some(Event::Paste(text)), None) => self.composer.paste(&text, chat),
                (Some(Event::FocusGained), _) => chat.notifier.set_focus(true),
                (Some(Event::FocusLost), _) => chat.notifier.set_focus(false),
                (Some(Event::Resize(..)), _) => self.drawn = DrawnFrame::default(),
                _ => {}
            }
        }
    }

    fn press(&mut self, key: KeyEvent, chat: &mut Chat) -> Result<()> {
        let control = Some(key.code).filter(|_| key.modifiers == KeyModifiers::CONTROL);
        match (control.and_then(|code| code.as_char()), chat.pager.is_some()) {
            (Some('l'), true) => self.drawn = DrawnFrame::default(),
            (Some('l'), false) => output::raw(self.live.close(&[]) + "\x1b[H\x1b[2J"),
            (Some('z'), is_paging) => {
                output::raw(if is_paging { String::new() } else { self.live.close(&[]) });
                self.raw_mode.suspend()?;
                self.drawn = DrawnFrame::default();
            }
            (_, true) => {
                chat.pager.take_if(|pager| !pager.press(key));
                self.raw_mode.set_full_screen(chat.pager.is_some());
            }
            (Some('o'), false) => {
                let (conversation, daemon) = (&chat.conversation, chat.daemon.clone());
                let session = conversation.session.session_id.clone();
                chat.pager = Some(Pager::open(daemon, session, conversation.agent.clone()));
                chat.inputs.push_back(super::QueuedInput::Reconnect);
                output::raw(self.live.close(&std::mem::take(&mut chat.transcript.lines)));
                self.raw_mode.set_full_screen(true);
                self.drawn = DrawnFrame::default();
            }
            (Some('g'), false) => self.wants_editor = true,
            _ => self.composer.press(key, chat),
        }
        Ok(())
    }

    /// Puts what the person saves into the input, unsent. Returns false if the chat is told to end.
    async fn edit_externally(&mut self, chat: &mut Chat) -> Result<bool> {
        let (mut terminate, draft) =
            (signal(SignalKind::terminate())?, self.composer.editor.text().to_owned());
        output::raw(self.live.close(&std::mem::take(&mut chat.transcript.lines)));
        self.raw_mode.pause();
        let edited = tokio::select! {
            edited = hermes_sys::tasks::spawn_blocking(move || external_editor::edit_text(&draft)) => edited?,
            _ = terminate.recv() => return Ok(false),
        };
        match edited {
            Ok(text) => self.composer.editor.set(text),
            Err(error) => chat.say(&format!("{error:#}; the input is as it was"), BAD),
        }
        self.composer.refresh(chat);
        Ok(true)
    }

    fn draw(&mut self, chat: &mut Chat) {
        let composer = &mut self.composer;
        let frame = if let Some(pager) = &mut chat.pager {
            pager.is_awaited = !chat.conversation.approvals.is_empty();
            let (width, height) = live::size();
            let (rows, cursor) = pager.compose(width, height);
            self.drawn.frame(rows, cursor)
        } else {
            if let Some(line) = chat.unsent.take().filter(|_| composer.editor.text().is_empty()) {
                composer.editor.set(line);
            }
            let newly_asked = composer.show(chat.conversation.approvals.first());
            let (region, cursor) = layout::compose(chat, composer, newly_asked);
            self.live.frame(&std::mem::take(&mut chat.transcript.lines), region, cursor)
        };
        output::raw(frame + &chat.notifier.take());
    }
}

/// How soon a spinner or a timer needs a new frame, if any is shown.
fn animation_interval(chat: &Chat) -> Option<Duration> {
    let conversation = &chat.conversation;
    chat.feed.as_ref().filter(|_| chat.pager.is_none())?;
    match conversation.status() {
        _ if conversation.shells.any() => Some(SPINNER_INTERVAL),
        Status::Running | Status::Queued => Some(SPINNER_INTERVAL),
        Status::Waiting if conversation.approvals.is_empty() => Some(SPINNER_INTERVAL),
        _ => {
            let running =
                conversation.descendants().any(|subagent| subagent.status == Status::Running);
            running.then_some(Duration::from_secs(1))
        }
    }
}
