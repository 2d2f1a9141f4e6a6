//! `backend.*`: where commands and file tools run.

use super::{params, results};
use crate::env::Env;

params! {
    /// Fails, with the cause and the fix, unless the backend is set up and can be reached. It makes
    /// no container or pod.
    pub struct CheckBackend {
        pub env: Option<Env>,
        /// The backend to check instead of `terminal.backend`.
        pub backend: Option<String>,
    }
}

results! {
    /// The terminal backend that was found to work.
    pub struct CheckedBackend {
        pub backend: String,
        /// Why this machine cannot show a project's ignored folders in worktrees, if it cannot.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub worktree_mounts_error: Option<String>,
    }
}
