//! The guards that a person has trusted, so that no session goes without one that has changed or gone.

use std::path::{Path, PathBuf};

use hermes_proto::hooks::HookEvent;
use serde::{Deserialize, Serialize};

use super::{TrustItem, TrustStore};
use crate::hooks::Hook;

const MAX_GUARDS: usize = 2000;

/// A project's guard as it was defined when a person trusted it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KnownGuard {
    pub event: HookEvent,
    pub matcher: String,
    pub label: String,
    /// From the project's top.
    pub file: PathBuf,
    /// The digest of its definition, without its scripts.
    definition: String,
    /// The checkouts that had it at their last review. Another, such as a worktree, may lack it.
    checkouts: Vec<String>,
}

impl KnownGuard {
    /// Whether a session in `cwd` reads its file, which lies in a folder such as `.claude`.
    fn applies(&self, root: &Path, cwd: &Path) -> bool {
        let folder = self.file.ancestors().nth(2).unwrap_or(Path::new(""));
        cwd.canonicalize().as_deref().unwrap_or(cwd).starts_with(root.join(folder))
    }
}

impl TrustStore {
    /// The trusted guards for `cwd` that are no longer among `hooks` as they were trusted.
    pub fn lapsed_guards(&self, root: &Path, cwd: &Path, hooks: &[Hook]) -> Vec<&KnownGuard> {
        let items = || hooks.iter().filter_map(|hook| hook.item.as_ref());
        let has_lapsed = |guard: &&KnownGuard| {
            let alike = || items().filter(|it| it.file == guard.file && it.label == guard.label);
            let is_there = alike().any(|it| self.covers(it) && definition(it) == guard.definition);
            let is_expected = guard.checkouts.iter().any(|it| *it == root.to_string_lossy());
            !is_there && (is_expected || alike().any(|it| !self.covers(it)))
        };
        self.guards.iter().filter(has_lapsed).filter(|guard| guard.applies(root, cwd)).collect()
    }

    /// A review in `cwd` accepts that the trusted guards among `hooks` are all that it has.
    pub(super) fn review_guards(&mut self, root: &Path, cwd: &Path, hooks: &[Hook]) {
        let checkout = root.to_string_lossy().into_owned();
        for guard in self.guards.iter_mut().filter(|guard| guard.applies(root, cwd)) {
            guard.checkouts.retain(|it| *it != checkout);
        }
        for hook in hooks.iter().filter(|hook| hook.holds_calls()) {
            let Some(item) = hook.item.as_ref().filter(|item| self.covers(item)) else { continue };
            let definition = definition(item);
            let known = self.guards.iter().position(|it| it.definition == definition);
            let mut checkouts =
                known.map(|index| self.guards.remove(index).checkouts).unwrap_or_default();
            checkouts.push(checkout.clone());
            self.guards.push(KnownGuard {
                event: hook.event,
                matcher: hook.matcher.text().to_owned(),
                label: item.label.clone(),
                file: item.file.clone(),
                definition,
                checkouts,
            });
        }
        self.guards.drain(..self.guards.len().saturating_sub(MAX_GUARDS));
    }
}

fn definition(item: &TrustItem) -> String {
    TrustItem { scripts: Vec::new(), ..item.clone() }.with_digest().digest
}
