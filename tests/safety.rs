//! Under default settings all work ends, commands tell the truth, and the daemon stays up.

mod daemon;
mod files;
mod truth;
