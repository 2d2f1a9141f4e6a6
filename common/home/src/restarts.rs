//! The record in `run/` of how the last daemon ended, so that one which keeps dying is started again
//! ever more slowly, and the next can say why.

use std::fs::{File, OpenOptions};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::time::Duration;

use hermes_sys::boot_clock;
use serde::{Deserialize, Serialize};

use crate::Home;

const FILE: &str = "restarts";

/// A crash counts with the ones before if the daemon started less than this long ago.
const RECENT: Duration = Duration::from_secs(300);
/// This many crashes in a row cost no wait. The next costs `FIRST_DELAY`, which then doubles.
const CRASHES_WITHOUT_DELAY: u32 = 2;
const FIRST_DELAY: Duration = Duration::from_millis(500);
const MAX_DELAY: Duration = Duration::from_secs(60);

/// Whether a daemon runs, or how it ended. It is the file's first byte, so that a signal handler
/// can set it with one write.
#[derive(Clone, Copy)]
#[repr(u8)]
pub enum ExitMarker {
    Running = b'R',
    Stopped = b'S',
    Aborted = b'A',
    Faulted = b'F',
}

#[derive(Serialize, Deserialize)]
struct StartRecord {
    pid: u32,
    deaths_before: u32,
    /// The time since boot, which no step of the wall clock changes.
    at: Duration,
}

/// A daemon's abnormal end.
pub struct DaemonCrash {
    pub pid: u32,
    /// The number of crashes in a row, this one included.
    pub in_a_row: u32,
    pub cause: &'static str,
}

impl DaemonCrash {
    /// Gives `None` if the last daemon stopped cleanly. Call it only while no other runs.
    pub fn of_last_daemon(home: &Home) -> Option<Self> {
        let bytes = std::fs::read(home.run().join(FILE)).ok()?;
        let (&mark, start) = bytes.split_first()?;
        let StartRecord { pid, deaths_before, at } = serde_json::from_slice(start).ok()?;
        let cause = match mark {
            mark if mark == ExitMarker::Stopped as u8 => return None,
            mark if mark == ExitMarker::Aborted as u8 => {
                "it aborted (SIGABRT), as when memory runs out"
            }
            mark if mark == ExitMarker::Faulted as u8 => {
                "it hit a fault (SIGSEGV, SIGBUS, SIGILL or SIGFPE), such as a stack overflow"
            }
            _ => {
                "it was killed, as by SIGKILL or for lack of memory, or the machine went down, or \
                 the lines above name an internal error"
            }
        };
        let is_recent = boot_clock::now().checked_sub(at).is_some_and(|age| age < RECENT);
        Some(Self {
            pid,
            cause,
            in_a_row: if is_recent { deaths_before.saturating_add(1) } else { 1 },
        })
    }

    /// How long to wait before a start that no person has asked for.
    pub fn delay(&self) -> Duration {
        let Some(doublings) = self.in_a_row.checked_sub(CRASHES_WITHOUT_DELAY + 1) else {
            return Duration::ZERO;
        };
        FIRST_DELAY.saturating_mul(2_u32.saturating_pow(doublings)).min(MAX_DELAY)
    }
}

/// Records that this process runs. Gives the file, for its later [`ExitMarker`].
pub fn record_start(home: &Home, deaths_before: u32) -> anyhow::Result<File> {
    let mut options = OpenOptions::new();
    let file = options.write(true).create(true).mode(0o600).open(home.run().join(FILE))?;
    let start = StartRecord { pid: std::process::id(), deaths_before, at: boot_clock::now() };
    // A fixed length, written in place, needs no new space on a full disk.
    let text =
        format!("{}{:<126}\n", ExitMarker::Running as u8 as char, serde_json::to_string(&start)?);
    file.write_all_at(text.as_bytes(), 0)?;
    Ok(file)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_delay_doubles_from_the_third_death_up_to_a_minute() {
        let delay = |in_a_row| DaemonCrash { pid: 1, in_a_row, cause: "" }.delay().as_secs_f64();
        assert_eq!([1, 2, 3, 4, 5, 10, u32::MAX].map(delay), [0.0, 0.0, 0.5, 1.0, 2.0, 60.0, 60.0]);
    }
}
