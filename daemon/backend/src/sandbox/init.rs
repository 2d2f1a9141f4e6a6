//! The first process of a sandbox, which keeps it up for as long as it is needed.
//!
//! A lease is a shared lock on a file that no command sees. The sandbox ends once nobody has one
//! and no other process is left in it.

use std::fs::File;
use std::os::fd::RawFd;

use anyhow::Result;
use hermes_sys::confine::pid_namespace;
use hermes_sys::fd::inherited;
use hermes_sys::process::set_own_name;

use crate::namespaces::helper::say_ready;

pub const FLAG: &str = "--sandbox-init";
pub(super) const LEASE_FILE_FD: RawFd = 21;

pub fn run() -> Result<()> {
    pid_namespace::set_private(true)?;
    pid_namespace::reap_automatically()?;
    let _ = set_own_name("hermes-init");
    let leases = File::from(inherited(LEASE_FILE_FD)?);
    say_ready()?;
    loop {
        leases.lock()?;
        let Some(other) = pid_namespace::any_other_process() else {
            // Whoever waits for a lease now must not take this sandbox for one that runs.
            return Ok(leases.set_len(0)?);
        };
        leases.unlock()?;
        pid_namespace::wait_for_exit(other.pid);
    }
}
