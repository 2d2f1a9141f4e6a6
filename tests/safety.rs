//! Under default settings all work ends, commands tell the truth, and the daemon stays up.

mod clock;
mod daemon;
mod ending;
mod files;
mod jobs;
mod last_calls;
mod truth;
