//! Foreground commands that wait for a person: ending the wait, and saying what to do instead.

use std::borrow::Cow;
use std::time::Duration;

use anyhow::Result;
use hermes_backend::{Exit, Input, Process, Sink};
use hermes_proto::env::Env;
use memchr::memmem::{find, rfind, rfind_iter};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

pub const HINT: &str = "Nobody can answer a prompt here. Give the answer by an option such as -y \
    or on standard input, or run it with `background` and `pty`, and type with `process`.";

const END_OF_INPUT_INTERVAL: Duration = Duration::from_millis(100);
/// A full-screen program that draws nothing for this long waits for a key.
const FULL_SCREEN_IDLE: Duration = Duration::from_secs(2);
const VIM_WARNING: &[u8] = b"Vim: Warning: Input is not from a terminal";
const ENTER_FULL_SCREEN: &[u8] = b"\x1b[?1049h";
const LEAVE_FULL_SCREEN: &[u8] = b"\x1b[?1049l";
const ENTER_KEYPAD_MODE: &[u8] = b"\x1b[?1h";
const LEAVE_KEYPAD_MODE: &[u8] = b"\x1b[?1l";
const CURSOR_HOME: &[u8] = b"\x1b[H";
/// Each follows the end of the escape that highlights it.
const PAGER_PROMPTS: [&[u8]; 2] = [b"m--More--", b"m(END)"];

/// Whether a program that takes keys had the screen when its command ended.
#[derive(Clone, Copy, PartialEq)]
pub enum FullScreen {
    Closed,
    Open,
    /// The command was ended because that program waited.
    Waited,
}

/// Without a type of terminal, editors and pagers wait in ways that cannot be recognised.
pub fn environment(env: &Env, has_terminal: bool) -> Cow<'_, Env> {
    let mut env = Cow::Borrowed(env);
    if has_terminal && matches!(env.value("TERM"), None | Some("dumb")) {
        env.to_mut().insert("TERM".into(), "xterm".into());
    }
    env
}

/// Like `run_within`, but the command does not wait for keys.
pub async fn run(
    mut process: Box<dyn Process>,
    seconds: u64,
    output: Sink<'_>,
    cancel: &CancellationToken,
) -> (Result<Exit>, FullScreen) {
    // A foreground command takes input only at a terminal.
    let (terminal, stop) = (process.take_input(), cancel.child_token());
    let mut screen =
        if terminal.is_some() { Screen::Terminal(Modes::default()) } else { Screen::Pipe };
    let (drawn, last_drawn) = watch::channel(None);
    let mut watched = |bytes: &[u8]| {
        let was_open = drawn.borrow().is_some();
        let is_open = screen.is_full_after(bytes).unwrap_or(was_open);
        if is_open || was_open {
            drawn.send_replace(is_open.then(Instant::now));
        }
        output(bytes);
    };
    let mut running = Box::pin(process.run_within(seconds, &mut watched, &stop));
    tokio::select! {
        biased;
        exit = &mut running => {
            let is_open = drawn.borrow().is_some();
            (exit, if is_open { FullScreen::Open } else { FullScreen::Closed })
        }
        () = until_stuck(terminal, last_drawn) => {
            stop.cancel();
            (running.await, FullScreen::Waited)
        }
    }
}

/// Where a command's output goes, which decides how a full-screen program shows itself.
#[derive(Clone, Copy)]
enum Screen {
    Terminal(Modes),
    Pipe,
    /// Vim says that it has no terminal, and then draws into the pipe and waits all the same.
    PipeWithVim,
}

impl Screen {
    /// Whether a full-screen program is open after this output, if the output tells.
    fn is_full_after(&mut self, output: &[u8]) -> Option<bool> {
        if let Self::Terminal(modes) = self {
            return Some(modes.is_full_after(output));
        }
        if matches!(self, Self::Pipe) {
            find(output, VIM_WARNING)?;
            *self = Self::PipeWithVim;
        }
        switched(last_cursor_address(output), memchr::memrchr(b'\n', output))
    }
}

/// The ways in which a program has taken over a terminal.
#[derive(Clone, Copy, Default)]
struct Modes {
    alternate_screen: bool,
    /// Programs that only print set this too, so it says nothing by itself.
    keypad: bool,
    /// A program in keypad mode has drawn from the top left corner, as `top` does.
    drawn_over: bool,
    at_pager_prompt: bool,
}

impl Modes {
    fn is_full_after(&mut self, output: &[u8]) -> bool {
        let last = |sign: &[u8]| rfind(output, sign);
        let prompt = PAGER_PROMPTS.into_iter().filter_map(last).max();
        for (mode, on, off) in [
            (&mut self.alternate_screen, last(ENTER_FULL_SCREEN), last(LEAVE_FULL_SCREEN)),
            (&mut self.keypad, last(ENTER_KEYPAD_MODE), last(LEAVE_KEYPAD_MODE)),
            (&mut self.at_pager_prompt, prompt, last(b"\n").max(last(LEAVE_KEYPAD_MODE))),
        ] {
            *mode = switched(on, off).unwrap_or(*mode);
        }
        self.drawn_over = self.keypad && (self.drawn_over || last(CURSOR_HOME).is_some());
        self.alternate_screen || self.drawn_over || self.at_pager_prompt
    }
}

/// Whether something is on, by the last places at which it was turned on and off.
fn switched(on: Option<usize>, off: Option<usize>) -> Option<bool> {
    (on != off).then_some(on > off)
}

/// Where the last `ESC [ row ; column H` is.
fn last_cursor_address(output: &[u8]) -> Option<usize> {
    rfind_iter(output, b"\x1b[").find(|at| {
        let mut rest = output[at + 2..].iter();
        rest.find(|byte| !matches!(byte, b'0'..=b'9' | b';')) == Some(&b'H')
    })
}

/// Ends every read of the terminal. Returns once a full-screen program waits for a key.
async fn until_stuck(
    mut terminal: Option<Box<dyn Input>>,
    mut last_drawn: watch::Receiver<Option<Instant>>,
) {
    loop {
        let drawn = *last_drawn.borrow_and_update();
        match (drawn, &mut terminal) {
            (Some(at), _) if at.elapsed() >= FULL_SCREEN_IDLE => return,
            // It would take the end of input for a key, and draw again.
            (Some(at), _) => sleep_until(at + FULL_SCREEN_IDLE).await,
            (None, Some(terminal)) => {
                let _ = timeout(END_OF_INPUT_INTERVAL, terminal.close()).await;
                sleep(END_OF_INPUT_INTERVAL).await;
            }
            // The sender outlives this future.
            (None, None) => _ = last_drawn.changed().await,
        }
    }
}
