//! All that is Linux's own, in terms that another system could provide: processes, locks, clocks,
//! watching, safe opening and confinement. It must not know of profiles, sessions or the wire.

pub mod boot_clock;
pub mod confine;
pub mod control_group;
pub mod entry_watch;
pub mod fd;
pub mod file_id;
pub mod file_lock;
pub mod folder_watch;
pub mod fs;
pub mod heap;
pub mod isolated;
pub mod process;
pub mod pty;
pub mod service_manager;
pub mod socket;
pub mod sync;
pub mod tasks;
pub mod threads;
pub mod wake;
