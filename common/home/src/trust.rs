//! What of a project would run code or widen rights, and which of that a person has trusted.
//! Trust is of content: an item that changes, or whose scripts do, is another item.

mod guards;
pub mod scripts;
mod store;
mod task_files;

use std::path::{Path, PathBuf};

use serde::Serialize;
use sha2::{Digest, Sha256};

pub use self::guards::KnownGuard;
use self::scripts::Script;
pub use self::store::{TRUST_FILE, TrustStore};
use crate::Home;
use crate::config::Config;

/// Why an item needs trust.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum TrustKind {
    Hook,
    McpServer,
    InlineShell,
    /// A link or an import that leads out of the project.
    Link,
    Setting,
}

impl TrustKind {
    pub fn noun(self) -> &'static str {
        match self {
            Self::Hook => "hook",
            Self::McpServer => "MCP server",
            Self::InlineShell => "inline command",
            Self::Link => "outside link",
            Self::Setting => "setting",
        }
    }
}

/// One thing of a project that takes effect only once a person has trusted it.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct TrustItem {
    pub kind: TrustKind,
    /// The file that defines it, from the project's top.
    pub file: PathBuf,
    /// Its name, or when it runs.
    pub label: String,
    /// Exactly what would run, or where a link leads.
    pub text: String,
    /// The project's scripts that it runs.
    pub scripts: Vec<Script>,
    pub digest: String,
}

impl TrustItem {
    pub fn new(kind: TrustKind, root: &Path, file: &Path, text: &str) -> Self {
        let file = file.strip_prefix(root).unwrap_or(file).to_owned();
        let (label, scripts, digest) = Default::default();
        Self { kind, file, label, text: text.to_owned(), scripts, digest }.with_digest()
    }

    /// A command that runs at the project's top.
    pub fn command(kind: TrustKind, root: &Path, file: &Path, text: &str) -> Self {
        Self::command_in(kind, root, root, file, text)
    }

    /// A command that runs in `folder`, with its scripts as they are now.
    pub fn command_in(
        kind: TrustKind,
        root: &Path,
        folder: &Path,
        file: &Path,
        text: &str,
    ) -> Self {
        let scripts = scripts::run_by(text, root, folder);
        Self { scripts, ..Self::new(kind, root, file, text) }.with_digest()
    }

    pub fn link(root: &Path, file: &Path, target: &Path) -> Self {
        Self::new(TrustKind::Link, root, file, &target.to_string_lossy())
    }

    pub fn labelled(self, label: impl Into<String>) -> Self {
        Self { label: label.into(), ..self }.with_digest()
    }

    fn with_digest(self) -> Self {
        let Self { kind, file, label, text, scripts, .. } = &self;
        let content = serde_json::json!([kind, file.to_string_lossy(), label, text, scripts]);
        Self { digest: format!("{:x}", Sha256::digest(content.to_string())), ..self }
    }
}

/// The top of the repository that holds `folder`, or else `folder` itself, with links resolved.
pub fn project_root(folder: &Path) -> PathBuf {
    let folder = folder.canonicalize().unwrap_or_else(|_| folder.to_owned());
    let top = folder.ancestors().find(|above| above.join(".git").exists());
    top.unwrap_or(&folder).to_owned()
}

/// Everything that needs trust for a session in `cwd`, whether or not it has it.
pub fn items(home: &Home, cwd: &Path) -> Vec<TrustItem> {
    let config = &Config::default();
    let hooks = crate::hooks::discover(home, config, cwd).hooks;
    let servers = crate::project_servers::discover(home, config, cwd).servers;
    let mut items = Vec::from_iter(hooks.into_iter().filter_map(|hook| hook.item));
    items.extend(servers.into_iter().map(|server| server.item));
    items.extend(crate::project::trust_items(home, cwd));
    let mut seen = std::collections::HashSet::new();
    items.retain(|item| seen.insert(item.digest.clone()));
    items
}

/// Those of [`items`] that wait for a person.
pub fn untrusted(home: &Home, cwd: &Path) -> Vec<TrustItem> {
    let mut items = items(home, cwd);
    if !items.is_empty() {
        let store = TrustStore::load(home, &project_root(cwd));
        items.retain(|item| !store.covers(item));
    }
    items
}

/// Such as `2 hooks, 1 MCP server`.
pub fn summary(items: &[TrustItem]) -> String {
    let mut counts = std::collections::BTreeMap::<TrustKind, usize>::new();
    items.iter().for_each(|item| *counts.entry(item.kind).or_default() += 1);
    let parts = counts.into_iter().map(|(kind, count)| {
        format!("{count} {}{}", kind.noun(), if count == 1 { "" } else { "s" })
    });
    Vec::from_iter(parts).join(", ")
}
