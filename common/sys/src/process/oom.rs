//! Making the kernel end a child, and not its parent, when the machine runs out of memory.

use std::fs::File;
use std::os::unix::fs::FileExt;

const SETTING: &str = "/proc/self/oom_score_adj";
const HIGHEST: i32 = 1000;
/// A child then counts as if it held half of the machine's memory more than it does.
const STEP: i32 = 500;

/// Starts children that the OOM killer prefers to this process.
pub struct OomPreference {
    setting: File,
    own: String,
    raised: String,
}

impl OomPreference {
    pub fn new() -> Option<Self> {
        let own: i32 = std::fs::read_to_string(SETTING).ok()?.trim().parse().ok()?;
        let setting = File::options().write(true).open(SETTING).ok()?;
        let raised = (own.max(0) + STEP).min(HIGHEST);
        Some(Self { setting, own: own.to_string(), raised: raised.to_string() })
    }

    /// The child inherits the setting. If it were set afterwards, its first children could lack it.
    pub fn apply_to<T>(&self, spawn: impl FnOnce() -> T) -> T {
        let _ = self.setting.write_at(self.raised.as_bytes(), 0);
        let spawned = spawn();
        let _ = self.setting.write_at(self.own.as_bytes(), 0);
        spawned
    }
}
