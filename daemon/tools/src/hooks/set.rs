//! The hooks and the project's MCP servers that are in force for a session.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use hermes_core::hooks::{HookSetup, TrustedGuard};
use hermes_home::Home;
use hermes_home::config::Config;
use hermes_home::hooks::{self, Hook, Matcher, Skipped};
use hermes_home::project_servers::{self, ProjectServer};
use hermes_home::trust::{self, TrustStore, scripts};
use hermes_proto::hint::HERMES;
use hermes_proto::hooks::HookEvent;
use sha2::{Digest, Sha256};

const MAX_NAMED: usize = 5;

/// What a session may run of its profile's hooks and of its project.
#[derive(Default)]
pub struct TrustedParts {
    pub hooks: HookSet,
    pub servers: Vec<ProjectServer>,
    /// The names of all the project's servers, since one may be trusted later in the session.
    pub server_names: Vec<String>,
    skipped: Vec<Skipped>,
}

/// The hooks that run for a session.
#[derive(Default)]
pub struct HookSet {
    pub(super) hooks: Vec<Hook>,
    /// Guards that were trusted, and have changed or gone since. Their calls ask. One that this
    /// session never had has no digest.
    pub(super) lapsed: Vec<(TrustedGuard, Matcher)>,
    /// The project's top and the session's directory, with links resolved.
    pub(super) root: PathBuf,
    pub(super) cwd: PathBuf,
    revision: u64,
}

/// What a person is told once about the parts that a session goes without.
#[derive(Clone, Default)]
pub struct ProjectWarnings {
    pub texts: Vec<String>,
    /// It changes with the parts themselves, and is 0 if there are none.
    pub digest: u32,
}

impl TrustedParts {
    pub fn load(home: &Home, config: &Config, cwd: &Path, before: &HookSetup) -> Self {
        let hooks::Discovered { mut hooks, mut skipped } = hooks::discover(home, config, cwd);
        let found = project_servers::discover(home, config, cwd);
        let mut servers = found.servers;
        for more in found.skipped {
            if !skipped.contains(&more) {
                skipped.push(more);
            }
        }
        let root = trust::project_root(cwd);
        let store = TrustStore::load(home, &root);
        let known =
            Vec::from_iter(store.lapsed_guards(&root, cwd, &hooks).into_iter().map(|guard| {
                TrustedGuard {
                    event: guard.event,
                    matcher: guard.matcher.clone(),
                    file: root.join(&guard.file),
                    digest: String::new(),
                    revision: store.revision,
                }
            }));
        let server_names = servers.iter().map(|server| server.name.clone()).collect();
        servers.retain(|server| store.covers(&server.item));
        hooks.retain(|hook| hook.item.as_ref().is_none_or(|item| store.covers(item)));
        let is_there = |guard: &TrustedGuard| {
            hooks.iter().flat_map(|hook| &hook.item).any(|item| item.digest == guard.digest)
        };
        let lapsed =
            before.guards.iter().filter(|it| it.revision == store.revision && !is_there(it));
        let lapsed = Vec::from_iter(lapsed.chain(&known).map(|guard| {
            (guard.clone(), Matcher::at_least(&guard.matcher, guard.event.is_shared()))
        }));
        let cwd = cwd.canonicalize().unwrap_or_else(|_| cwd.to_owned());
        let hooks = HookSet { hooks, lapsed, root, cwd, revision: store.revision };
        Self { hooks, servers, server_names, skipped }
    }

    pub fn warnings(&self, home: &Home, cwd: &Path) -> ProjectWarnings {
        let (untrusted, mut texts) = (trust::untrusted(home, cwd), Vec::new());
        if !untrusted.is_empty() {
            texts.push(format!(
                "this project is not trusted, so these are left out: {}; `{HERMES} trust {}` shows \
                 what they would run",
                trust::summary(&untrusted),
                hooks::quote_if_needed(&cwd.to_string_lossy())
            ));
        }
        for file in BTreeSet::from_iter(self.hooks.lapsed.iter().map(|(guard, _)| &guard.file)) {
            texts.push(format!(
                "a trusted guard of {} has changed or gone, so it is off and its calls ask; \
                 `{HERMES} trust {}` accepts that",
                file.display(),
                hooks::quote_if_needed(&cwd.to_string_lossy())
            ));
        }
        for Skipped { file, reason } in self.skipped.iter().take(MAX_NAMED) {
            texts.push(format!("passed over in {}: {reason}", file.display()));
        }
        if let more @ 1.. = self.skipped.len().saturating_sub(MAX_NAMED) {
            texts.push(format!("{more} more are passed over; `{HERMES} context` shows them"));
        }
        if texts.is_empty() {
            return ProjectWarnings::default();
        }
        let mut hasher = Sha256::new();
        texts.iter().chain(untrusted.iter().map(|it| &it.digest)).for_each(|it| hasher.update(it));
        let hash = hasher.finalize();
        ProjectWarnings { texts, digest: u32::from_le_bytes([hash[0], hash[1], hash[2], 1]) }
    }
}

impl HookSet {
    pub fn has(&self, event: HookEvent) -> bool {
        self.hooks.iter().any(|hook| hook.event == event)
    }

    pub fn is_about_calls(&self) -> bool {
        !self.lapsed.is_empty() || self.hooks.iter().any(|hook| hook.event.is_about_a_call())
    }

    /// The files by which an agent could change the project's guards. A path is given as it is, and
    /// as the agent's `workspace` names it, which may be through a link. Some stand for the
    /// [`scripts::neighbours`] of a script.
    pub fn guard_files(&self, workspace: &Path) -> Vec<PathBuf> {
        let guards = self.hooks.iter().filter(|hook| hook.event.is_guard());
        let mut files = BTreeSet::new();
        for item in guards.flat_map(|hook| &hook.item) {
            files.insert(self.root.join(&item.file));
            if hooks::CLAUDE_FILES.iter().any(|name| item.file.ends_with(name)) {
                for folder in self.cwd.ancestors().take_while(|it| it.starts_with(&self.root)) {
                    files.extend(hooks::CLAUDE_FILES.map(|name| folder.join(name)));
                }
            }
            let beside =
                item.scripts.iter().filter_map(|it| scripts::neighbours(Path::new(&it.path)));
            files.extend(beside.map(|pattern| self.root.join(pattern)));
            // Of a `package.json` only a part is trusted, and most edits leave that alone.
            let scripts = item.scripts.iter().filter(|it| !it.path.ends_with("package.json"));
            files.extend(scripts.map(|script| self.root.join(&script.path)));
        }
        let within = files.iter().filter_map(|file| file.strip_prefix(&self.cwd).ok());
        within.map(|inner| workspace.join(inner)).chain(files.iter().cloned()).collect()
    }

    /// What the session's tree keeps of this.
    pub fn setup(&self) -> HookSetup {
        let events = self.hooks.iter().map(|hook| hook.event);
        let guards = self.hooks.iter().filter_map(|hook| {
            Some(TrustedGuard {
                event: hook.event,
                matcher: hook.matcher.text().to_owned(),
                file: hook.file.clone(),
                digest: hook.item.as_ref().filter(|_| hook.holds_calls())?.digest.clone(),
                revision: self.revision,
            })
        });
        let lapsed = self.lapsed.iter().map(|(guard, _)| guard.clone());
        HookSetup {
            events: events.filter(|event| !event.is_about_a_call()).collect(),
            guards: guards.chain(lapsed.filter(|guard| !guard.digest.is_empty())).collect(),
        }
    }
}
