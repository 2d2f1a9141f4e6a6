//! A profile on disk: its paths, config, `.env`, secrets, skills, locks and pairing. Both programs
//! read it. It must not know of SQL, models or running sessions.

pub mod config;
pub mod daemon_error;
pub mod disk_reserve;
pub mod document;
pub mod flock;
pub mod gateway;
pub mod git;
pub mod hooks;
pub mod injection_scan;
pub mod input_history;
pub mod lock;
pub mod mcp_catalog;
mod parameters;
mod paths;
pub mod pattern;
mod profile_description;
pub mod project;
pub mod project_file;
pub mod project_servers;
pub mod restarts;
pub mod secrets;
pub mod sensitivity;
pub mod skills;
pub mod slash;
pub mod socket;
pub mod trust;
pub mod worktree;

pub use self::paths::*;
pub use self::profile_description::profile_description;
