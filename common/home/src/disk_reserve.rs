//! The reserve file for a full disk. Freeing space takes a little space itself, to record a stop or
//! a deletion, so this file keeps some back.

use std::fs::{File, OpenOptions};
use std::os::unix::fs::OpenOptionsExt;

use hermes_proto::hint::HERMES;
use nix::sys::statvfs::statvfs;

use crate::Home;

const FILE: &str = "reserve";
const RESERVE: u64 = 8 << 20;
/// The reserve is released in steps, since a command that is still writing takes at once whatever
/// is free.
const RELEASE_STEP: u64 = 2 << 20;
/// With less than this free, the disk counts as full.
const MIN_FREE: u64 = 1 << 20;

/// Refills the reserve, if the disk can spare it.
pub fn keep_reserve(home: &Home) {
    if reserved(home) < RESERVE
        && available(home) > 2 * RESERVE
        && let Ok(file) = open(home)
    {
        // Without a reserve, a full disk has to be cleared by hand.
        let _ = hermes_sys::fs::allocate(&file, RESERVE);
    }
}

/// Releases a part of the reserve if the disk is full. Call it before a command that frees space.
pub fn make_room(home: &Home) {
    if available(home) < MIN_FREE
        && let Ok(file) = open(home)
    {
        let _ = file.set_len(reserved(home).saturating_sub(RELEASE_STEP));
    }
}

/// What to tell a person, if the disk is full. Room that came from the reserve does not count as free.
pub fn problem(home: &Home) -> Option<String> {
    (available(home).saturating_add(reserved(home)) < RESERVE + MIN_FREE).then(|| {
        format!(
            "the disk that holds {} is full, and agents wait whenever their work cannot be saved; \
             `{HERMES} stop`, `{HERMES} discard` and `{HERMES} sessions prune` free room",
            home.path().display()
        )
    })
}

fn open(home: &Home) -> std::io::Result<File> {
    OpenOptions::new()
        .write(true)
        .create(true)
        .truncate(false)
        .mode(0o600)
        .open(home.run().join(FILE))
}

fn reserved(home: &Home) -> u64 {
    home.run().join(FILE).metadata().map_or(0, |file| file.len())
}

fn available(home: &Home) -> u64 {
    let Ok(disk) = statvfs(home.path()) else { return u64::MAX };
    let is_root = nix::unistd::geteuid().is_root();
    match if is_root { disk.blocks_free() } else { disk.blocks_available() } {
        // Some network file systems give no size at all.
        _ if disk.blocks() == 0 => u64::MAX,
        _ if disk.files() > 0 && disk.files_free() == 0 => 0,
        blocks => blocks.saturating_mul(disk.fragment_size()),
    }
}
