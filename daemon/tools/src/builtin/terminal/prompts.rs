//! Foreground commands that wait for a person: ending the wait, and saying what to do instead.

use std::borrow::Cow;
use std::time::Duration;

use anyhow::Result;
use hermes_backend::{Exit, Input, Process, Sink};
use hermes_proto::env::Env;
use hermes_proto::text::tail;
use memchr::memmem::{find, rfind, rfind_iter};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

pub const HINT: &str = "Nobody can answer a prompt here. Give the answer by an option such as -y \
    or on standard input, or run it with `background` and `pty`, and type with `process`.";

/// What programs say when they find nobody to ask.
const COMPLAINTS: [&str; 10] = [
    "terminal prompts disabled",
    "eof when reading a line",
    "a terminal is required",
    "not from a terminal",
    "not a terminal",
    "not a tty",
    "no tty",
    "/dev/tty",
    "[y/n]",
    "(y/n)",
];

const END_OF_INPUT_INTERVAL: Duration = Duration::from_millis(100);
/// A full-screen program that draws nothing for this long waits for a key.
const FULL_SCREEN_IDLE: Duration = Duration::from_secs(2);
const VIM_WARNING: &[u8] = b"Vim: Warning: Input is not from a terminal";
const ENTER_FULL_SCREEN: &[u8] = b"\x1b[?1049h";
const LEAVE_FULL_SCREEN: &[u8] = b"\x1b[?1049l";

/// Whether the output of a command that failed shows that it asked for something.
pub fn was_asking(output: &str) -> bool {
    let end = tail(output, 500).to_lowercase();
    let ends_in_prompt = [": ", "? ", "> "].iter().any(|mark| end.ends_with(mark));
    ends_in_prompt || COMPLAINTS.iter().any(|words| end.contains(words))
}

/// Without a type of terminal, editors and pagers wait in ways that cannot be recognised.
pub fn environment(env: &Env, has_terminal: bool) -> Cow<'_, Env> {
    let mut env = Cow::Borrowed(env);
    if has_terminal && matches!(env.value("TERM"), None | Some("dumb")) {
        env.to_mut().insert("TERM".into(), "xterm".into());
    }
    env
}

/// Like `run_within`, but the command does not wait for keys. The flag says that it was ended
/// because it did.
pub async fn run(
    mut process: Box<dyn Process>,
    seconds: u64,
    output: Sink<'_>,
    cancel: &CancellationToken,
) -> (Result<Exit>, bool) {
    // A foreground command takes input only at a terminal.
    let (terminal, stop) = (process.take_input(), cancel.child_token());
    let mut screen = if terminal.is_some() { Screen::Terminal } else { Screen::Pipe };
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
        exit = &mut running => (exit, false),
        () = until_stuck(terminal, last_drawn) => {
            stop.cancel();
            (running.await, true)
        }
    }
}

/// Where a command's output goes, which decides how a full-screen program shows itself.
#[derive(Clone, Copy)]
enum Screen {
    Terminal,
    Pipe,
    /// Vim says that it has no terminal, and then draws into the pipe and waits all the same.
    PipeWithVim,
}

impl Screen {
    /// Whether a full-screen program is open after this output, if the output tells.
    fn is_full_after(&mut self, output: &[u8]) -> Option<bool> {
        if matches!(self, Self::Pipe) {
            find(output, VIM_WARNING)?;
            *self = Self::PipeWithVim;
        }
        let (opened, closed) = match self {
            Self::Terminal => (rfind(output, ENTER_FULL_SCREEN), rfind(output, LEAVE_FULL_SCREEN)),
            _ => (last_cursor_address(output), memchr::memrchr(b'\n', output)),
        };
        (opened != closed).then_some(opened > closed)
    }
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
