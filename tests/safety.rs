//! Under default settings all work ends, commands report accurately, and the daemon stays up.

mod clock;
mod daemon;
mod ending;
mod files;
mod jobs;
mod last_calls;
mod status_output;
