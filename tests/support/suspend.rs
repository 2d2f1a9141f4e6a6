//! A daemon on a machine that can be put to sleep, or have its clock set. A test cannot suspend
//! the real machine, so `suspend.c` fakes the kernel's clocks.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;

use nix::sys::stat::Mode;

use super::{Hermes, Run, Running, eventually};

/// A daemon whose clocks the test controls.
pub struct SuspendableDaemon {
    slept: File,
    woken: File,
    stepped: PathBuf,
    _daemon: Running,
}

impl SuspendableDaemon {
    /// Starts the daemon.
    pub fn start(hermes: &Hermes) -> Self {
        let [slept, woken, stepped] =
            ["slept", "woken", "stepped"].map(|name| hermes.scratch(name));
        let library = hermes.preload("suspend");
        nix::unistd::mkfifo(&woken, Mode::S_IRWXU).unwrap();
        let mut daemon = hermes.program("hermesd");
        daemon.env("LD_PRELOAD", library).env("SLEPT", &slept).env("WOKEN", &woken);
        daemon.env("STEPPED", &stepped);
        let slept = File::create(slept).unwrap();
        let woken = File::options().read(true).write(true).open(woken).unwrap();
        let laptop = Self { slept, woken, stepped, _daemon: daemon.start() };
        eventually("the daemon to listen", || hermes.try_rpc().is_some());
        laptop
    }

    /// Sets the wall clock this many seconds away from the real time.
    pub fn set_clock(&self, offset: i64) {
        let draft = self.stepped.with_extension("new");
        std::os::unix::fs::symlink(offset.to_string(), &draft).unwrap();
        std::fs::rename(draft, &self.stepped).unwrap();
        (&self.woken).write_all(b"!").unwrap();
    }

    pub fn sleep(&self, seconds: u64) {
        self.slept.set_len(self.slept.metadata().unwrap().len() + seconds).unwrap();
        (&self.woken).write_all(b"!").unwrap();
    }
}
