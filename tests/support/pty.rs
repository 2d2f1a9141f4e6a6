//! The real client in a pseudo-terminal, read through a screen emulator that answers no queries.

use std::fs::File;
use std::io::{Read, Write};
use std::num::NonZeroU16;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command};

use nix::fcntl::OFlag;
use nix::libc;
use nix::pty::{grantpt, posix_openpt, ptsname_r, unlockpt};
use nix::sys::signal::Signal;
use nix::sys::termios::{LocalFlags, tcgetattr};

use super::wait::{Watched, deadline, eventually};
use super::{Hermes, send_signal};

/// A program that runs in a pseudo-terminal. Dropping this kills it.
pub struct Pty {
    child: Child,
    master: File,
    output: Watched<Emulator>,
}

#[derive(Default)]
struct Emulator {
    parser: vt100::Parser,
    bytes: Vec<u8>,
    closed: bool,
}

impl Hermes {
    /// `hermes ARGS` in a window of 100 columns and 30 rows.
    pub fn terminal(&self, args: &[&str]) -> Pty {
        Pty::start(self.command(args), 100, 30)
    }
}

impl Pty {
    pub const CTRL_C: &str = "\x03";
    pub const CTRL_D: &str = "\x04";
    pub const UP: &str = "\x1b[A";
    pub const DOWN: &str = "\x1b[B";

    /// `TERM` is `xterm-256color` unless the command sets it.
    pub fn start(mut command: Command, columns: u16, rows: u16) -> Self {
        // `openpty` is not used, since its descriptors would leak into the programs that other
        // tests start.
        let master = posix_openpt(OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC).unwrap();
        grantpt(&master).and_then(|()| unlockpt(&master)).unwrap();
        let mut options = File::options();
        options.read(true).write(true).custom_flags(libc::O_NOCTTY);
        let slave = options.open(ptsname_r(&master).unwrap()).unwrap();
        let master = File::from(OwnedFd::from(master));
        set_size(&master, columns, rows);

        if !command.get_envs().any(|(name, _)| name == "TERM") {
            command.env("TERM", "xterm-256color");
        }
        command.stdin(slave.try_clone().unwrap()).stdout(slave.try_clone().unwrap()).stderr(slave);
        // SAFETY: both are plain system calls, which are safe between fork and exec.
        unsafe {
            command.pre_exec(|| {
                nix::unistd::setsid()?;
                Ok(nix::errno::Errno::result(libc::ioctl(0, libc::TIOCSCTTY, 0)).map(drop)?)
            });
        }
        let child = command.spawn().unwrap();

        let output = Watched::<Emulator>::default();
        output.get().parser = vt100::Parser::new(cells(rows), cells(columns), 10_000);
        let (mut reader, emulator) = (master.try_clone().unwrap(), output.clone());
        std::thread::spawn(move || {
            let mut buffer = [0; 1 << 16];
            while let Ok(length @ 1..) = reader.read(&mut buffer) {
                emulator.change(|emulator| {
                    emulator.parser.process(&buffer[..length]);
                    emulator.bytes.extend(&buffer[..length]);
                });
            }
            emulator.change(|emulator| emulator.closed = true);
        });
        Self { child, master, output }
    }

    pub fn press(&self, keys: &str) {
        (&self.master).write_all(keys.as_bytes()).unwrap();
    }

    /// Types a line and Enter.
    pub fn enter(&self, line: &str) {
        self.press(&format!("{line}\r"));
    }

    pub fn paste(&self, text: &str) {
        self.press(&format!("\x1b[200~{text}\x1b[201~"));
    }

    pub fn resize(&self, columns: u16, rows: u16) {
        self.output.get().parser.screen_mut().set_size(cells(rows), cells(columns));
        set_size(&self.master, columns, rows);
    }

    pub fn signal(&self, signal: Signal) {
        send_signal(self.child.id(), signal);
    }

    /// Waits until the window shows `text`, and returns the window.
    #[track_caller]
    pub fn wait_for(&self, text: &str) -> String {
        self.wait_until(text, |window| window.contains(text))
    }

    #[track_caller]
    pub fn wait_until(&self, what: &str, wanted: impl Fn(&str) -> bool) -> String {
        let found = self.output.wait_at_most(deadline(), |emulator| {
            let window = rows(emulator.parser.screen()).join("\n");
            let found = emulator.between_frames() && wanted(&window);
            (found || emulator.closed).then_some(found.then_some(window))
        });
        let Some(window) = found.flatten() else {
            panic!("never saw {what:?}; the terminal holds:\n{}", self.transcript())
        };
        window
    }

    /// The scrollback and then the window, a row a line.
    pub fn transcript(&self) -> String {
        let settled = |emulator: &Emulator| {
            emulator.between_frames().then(|| emulator.parser.screen().clone())
        };
        let mut screen = self.output.wait("the end of a frame", settled);
        screen.set_scrollback(usize::MAX);
        let mut lines = Vec::new();
        for above in (1..=screen.scrollback()).rev() {
            screen.set_scrollback(above);
            lines.extend(screen.rows(0, screen.size().1.get()).next());
        }
        screen.set_scrollback(0);
        lines.extend(rows(&screen));
        lines.join("\n").trim_end().to_owned()
    }

    /// The emulator's screen, for checks of colours, the cursor and modes.
    pub fn screen(&self) -> vt100::Screen {
        self.output.get().parser.screen().clone()
    }

    /// All that the program wrote, escape sequences included.
    pub fn raw(&self) -> String {
        String::from_utf8_lossy(&self.output.get().bytes).into_owned()
    }

    /// Waits for the program to end, and asserts its exit code and that it left the terminal sane.
    #[track_caller]
    pub fn exits(&mut self, code: i32) {
        eventually("the program to exit", || self.child.try_wait().unwrap().is_some());
        self.output.wait("the last output", |emulator| emulator.closed.then_some(()));
        let status = self.child.wait().unwrap();
        let found = status.code().or(status.signal().map(|signal| 128 + signal));
        assert_eq!(found, Some(code), "the terminal holds:\n{}", self.transcript());
        let (screen, flags) = (self.screen(), tcgetattr(&self.master).unwrap().local_flags);
        assert!(flags.contains(LocalFlags::ICANON | LocalFlags::ECHO), "left in raw mode");
        assert!(!screen.hide_cursor() && !screen.bracketed_paste() && !screen.alternate_screen());
    }
}

impl Drop for Pty {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

impl Emulator {
    /// A read can end in the middle of a redraw, which mode 2026 brackets.
    fn between_frames(&self) -> bool {
        let last = self.bytes.windows(8).rev().find(|bytes| bytes.starts_with(b"\x1b[?2026"));
        self.closed || last.is_none_or(|bytes| bytes[7] == b'l')
    }
}

fn rows(screen: &vt100::Screen) -> Vec<String> {
    screen.rows(0, screen.size().1.get()).map(|row| row.trim_end().to_owned()).collect()
}

fn cells(count: u16) -> NonZeroU16 {
    NonZeroU16::new(count).unwrap()
}

fn set_size(master: &File, columns: u16, rows: u16) {
    let size = libc::winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 };
    // SAFETY: the descriptor is open, and the pointer is to the struct that this request reads.
    assert_eq!(unsafe { libc::ioctl(master.as_raw_fd(), libc::TIOCSWINSZ, &size) }, 0);
}
