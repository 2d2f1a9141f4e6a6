//! Looking at the supervisor of commands, and killing it.

use nix::sys::signal::Signal;
use serde_json::Value;

use super::{Hermes, is_alive, send_signal, wait_gone};

impl Hermes {
    /// The supervisor of this home, if one is running.
    pub fn supervisor_pid(&self) -> Option<u32> {
        let record = std::fs::read(self.home.join("run/supervisor.json")).ok()?;
        let pid = serde_json::from_slice::<Value>(&record).ok()?["pid"].as_u64()? as u32;
        let line = std::fs::read_to_string(format!("/proc/{pid}/cmdline")).ok()?;
        (line.contains(self.home.to_str()?) && is_alive(pid)).then_some(pid)
    }

    /// Sends it SIGKILL if it runs, and returns once it is gone.
    pub fn kill_supervisor(&self) {
        if let Some(pid) = self.supervisor_pid() {
            send_signal(pid, Signal::SIGKILL);
            wait_gone(pid);
        }
    }

    /// Kills the daemon and the supervisor, but not their commands, and starts a daemon.
    #[track_caller]
    pub fn crash_both_and_restart(&self) {
        self.kill_daemon();
        self.kill_supervisor();
        self.start_daemon();
    }
}
