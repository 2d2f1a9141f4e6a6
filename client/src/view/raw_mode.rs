//! The terminal in raw mode with bracketed paste, put back as it was on any way out.

use std::fs::File;
use std::io::Read;
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use crossterm::event::EventStream;
use crossterm::terminal::{disable_raw_mode, enable_raw_mode};
use nix::errno::Errno;
use nix::libc::O_NONBLOCK;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use crate::output;

static ACTIVE: AtomicBool = AtomicBool::new(false);
static FULL_SCREEN: AtomicBool = AtomicBool::new(false);

/// A guard that keeps the terminal in raw mode until it is dropped.
pub struct RawMode(());

impl RawMode {
    pub fn enter() -> Result<Self> {
        Self::begin(false)
    }

    /// Also switches to the alternate screen, which leaves the scrollback as it was.
    pub fn full_screen() -> Result<Self> {
        Self::begin(true)
    }

    fn begin(full_screen: bool) -> Result<Self> {
        FULL_SCREEN.store(full_screen, Ordering::Relaxed);
        static HOOK: Once = Once::new();
        // The terminal is restored before a panic's message, which raw mode would garble.
        HOOK.call_once(|| {
            let report = std::panic::take_hook();
            std::panic::set_hook(Box::new(move |panic| {
                restore();
                report(panic);
            }));
            std::thread::spawn(exit_after_hang_up);
        });
        enable()?;
        Ok(Self(()))
    }

    /// Moves to the alternate screen, or back.
    pub fn set_full_screen(&self, full_screen: bool) {
        if FULL_SCREEN.swap(full_screen, Ordering::Relaxed) != full_screen {
            // Each of the two screens has a keyboard mode of its own.
            let switch = if full_screen { "\x1b[?1049h" } else { "\x1b[?1049l" };
            output::raw(format!("\x1b[<u{switch}\x1b[>1u\x1b[?25h"));
        }
    }

    /// Gives the terminal back as it was, until [`Self::resume`].
    pub fn pause(&self) {
        restore();
    }

    pub fn resume(&self) -> Result<()> {
        enable()
    }

    /// Stops this job as Ctrl-Z would, and returns when the shell continues it.
    pub fn suspend(&self) -> Result<()> {
        restore();
        nix::sys::signal::killpg(nix::unistd::getpgrp(), nix::sys::signal::SIGTSTP)?;
        enable()
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        restore();
    }
}

/// Opens the stream of key events. Call it before entering raw mode.
pub fn keys() -> EventStream {
    let keys = EventStream::new();
    // An earlier stream leaves a wake-up behind, and crossterm overlooks a key that it finds
    // together with that.
    _ = crossterm::event::poll(Duration::ZERO);
    keys
}

/// Whether input waits that crossterm has not read. It reads 1,024 bytes for each wake-up, or none if
/// the window was resized too, and leaves the rest until the next key. So this wakes it again, by
/// setting the terminal's modes as they are.
pub fn wake_for_unread_input() -> bool {
    use nix::sys::termios::{SetArg, tcgetattr, tcsetattr};
    let stdin = std::io::stdin();
    let mut terminal = [PollFd::new(stdin.as_fd(), PollFlags::POLLIN)];
    poll(&mut terminal, PollTimeout::ZERO) == Ok(1)
        && tcgetattr(&stdin).and_then(|modes| tcsetattr(&stdin, SetArg::TCSANOW, &modes)).is_ok()
}

/// The whole lines that were typed before raw mode. Their Enter has become a line feed, which raw
/// mode would read as Ctrl-J.
pub fn lines_typed_ahead() -> Vec<String> {
    let mut typed = Vec::new();
    let terminal = File::options().read(true).custom_flags(O_NONBLOCK).open("/dev/tty");
    // The read fails once there is no more input, but keeps what it has read.
    _ = terminal.and_then(|terminal| terminal.take(1 << 20).read_to_end(&mut typed));
    String::from_utf8_lossy(&typed).lines().map(str::to_owned).collect()
}

/// Crossterm's reader spins without end on a terminal that has closed, and may hold the thread
/// that would handle SIGHUP.
fn exit_after_hang_up() {
    let stdin = std::io::stdin();
    let mut terminal = [PollFd::new(stdin.as_fd(), PollFlags::empty())];
    while poll(&mut terminal, PollTimeout::NONE) == Err(Errno::EINTR) {}
    if terminal[0].revents().is_some_and(|events| events.contains(PollFlags::POLLHUP)) {
        std::thread::sleep(Duration::from_secs(1));
        std::process::exit(130);
    }
}

fn enable() -> Result<()> {
    enable_raw_mode().context("cannot take over the terminal")?;
    ACTIVE.store(true, Ordering::Relaxed);
    if FULL_SCREEN.load(Ordering::Relaxed) {
        output::raw("\x1b[?1049h");
    }
    // These turn on bracketed paste and reports of focus, and ask for Shift-Enter as a key of its own.
    output::raw("\x1b[?2004h\x1b[?1004h\x1b[>1u");
    Ok(())
}

fn restore() {
    if ACTIVE.swap(false, Ordering::Relaxed) {
        output::raw("\x1b[<u\x1b[?1004l\x1b[?2004l\x1b[?2026l\x1b[?7h\x1b[?25h\x1b[0m");
        if FULL_SCREEN.load(Ordering::Relaxed) {
            output::raw("\x1b[?1049l");
        }
        _ = disable_raw_mode();
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use nix::sys::termios::tcgetattr;

    use super::*;

    const IN_TERMINAL: &str = "HERMES_TEST_IN_TERMINAL";

    /// Runs itself again in a pseudo-terminal, to panic there.
    #[test]
    fn a_panic_restores_the_terminal_before_its_message() {
        if std::env::var_os(IN_TERMINAL).is_some() {
            // As in an abort, or a panic of another thread, nothing is dropped.
            std::mem::forget(RawMode::full_screen().unwrap());
            panic!("first\nsecond");
        }
        let pty = nix::pty::openpty(None, None).unwrap();
        let before = tcgetattr(&pty.slave).unwrap();
        let status = Command::new(std::env::current_exe().unwrap())
            .args(["--nocapture", "a_panic_restores_the_terminal_before_its_message"])
            .envs([(IN_TERMINAL, "1"), ("RUST_BACKTRACE", "0")])
            .stdin(pty.slave.try_clone().unwrap())
            .stdout(pty.slave.try_clone().unwrap())
            .stderr(pty.slave.try_clone().unwrap())
            .status();
        assert_eq!(status.unwrap().code(), Some(101));
        assert_eq!(tcgetattr(&pty.slave).unwrap(), before);

        drop(pty.slave);
        let mut shown = Vec::new();
        // Reading a closed pseudo-terminal ends with an error.
        _ = File::from(pty.master).read_to_end(&mut shown);
        let shown = String::from_utf8_lossy(&shown);
        let (modes, _) = shown.split_once("first\r\nsecond").expect(&shown);
        let (_, undone) = modes.split_once("\x1b[?1049h").expect(&shown);
        for reset in ["\x1b[?1049l", "\x1b[?2004l", "\x1b[?25h", "\x1b[<u"] {
            assert!(undone.contains(reset), "no {reset:?} in {shown:?}");
        }
    }
}
