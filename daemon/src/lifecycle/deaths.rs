//! Recording how this daemon ends, and logging how the last one did.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::OnceLock;

use hermes_home::Home;
use hermes_home::restarts::{self, DaemonCrash, ExitMarker};
use nix::libc::{c_int, c_void, siginfo_t};
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, raise, sigaction, signal};

static RECORD: OnceLock<File> = OnceLock::new();

const FATAL: [Signal; 5] =
    [Signal::SIGABRT, Signal::SIGBUS, Signal::SIGFPE, Signal::SIGILL, Signal::SIGSEGV];

/// Marks this daemon as running. Dropping it, other than in a panic, records an orderly end.
pub struct RunMarker(());

/// Call it with the lock held.
pub fn record_start(home: &Home) -> RunMarker {
    let death = DaemonCrash::of_last_daemon(home);
    if let Some(death @ DaemonCrash { pid, in_a_row, cause }) = &death {
        tracing::warn!("the last daemon (pid {pid}) died: {cause}");
        if !death.delay().is_zero() {
            let seconds = death.delay().as_secs_f64();
            tracing::warn!("that is {in_a_row} deaths in a row, so restarts wait {seconds} s");
        }
    }
    match restarts::record_start(home, death.map_or(0, |death| death.in_a_row)) {
        Ok(file) => _ = RECORD.set(file),
        Err(error) => tracing::warn!("cannot record this start: {error:#}"),
    }
    // On the spare stack that Rust gives each thread, since its own may be what has run out.
    let action = SigAction::new(SigHandler::SigAction(die), SaFlags::SA_ONSTACK, SigSet::empty());
    for fatal in FATAL {
        // SAFETY: `die` makes only system calls that are safe in a handler.
        let _ = unsafe { sigaction(fatal, &action) };
    }
    RunMarker(())
}

impl Drop for RunMarker {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            mark(ExitMarker::Stopped);
        }
    }
}

fn mark(mark: ExitMarker) {
    if let Some(file) = RECORD.get() {
        let _ = file.write_at(&[mark as u8], 0);
    }
}

extern "C" fn die(number: c_int, _: *mut siginfo_t, _: *mut c_void) {
    let Ok(fatal) = Signal::try_from(number) else { return };
    mark(if fatal == Signal::SIGABRT { ExitMarker::Aborted } else { ExitMarker::Faulted });
    // SAFETY: the default action runs no code of ours.
    let _ = unsafe { signal(fatal, SigHandler::SigDfl) };
    let _ = raise(fatal);
}
