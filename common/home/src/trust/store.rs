//! `trust.json`: for each project, the digests of the items that a person has trusted.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{KnownGuard, TrustItem};
use crate::config::{Config, file};
use crate::{Home, document};

/// The store's name in a profile's home.
pub const TRUST_FILE: &str = "trust.json";
/// Earlier versions stay trusted, so that a change of branch does not ask again. The oldest go first.
const MAX_DIGESTS: usize = 2000;

/// What a person has trusted of one project.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct TrustStore {
    /// Changes whenever a person reviews the project.
    pub revision: u64,
    digests: Vec<String>,
    pub(super) guards: Vec<KnownGuard>,
}

type Projects = BTreeMap<String, TrustStore>;

impl TrustStore {
    /// If the file is missing or damaged, nothing is trusted.
    pub fn load(home: &Home, root: &Path) -> Self {
        read(&home.join(TRUST_FILE)).remove(&key(root)).unwrap_or_default()
    }

    pub fn covers(&self, item: &TrustItem) -> bool {
        self.digests.contains(&item.digest)
    }

    /// Records a person's review of what a session in `cwd` would have.
    pub fn grant(home: &Home, cwd: &Path, digests: &[String]) -> Result<()> {
        let root = &super::project_root(cwd);
        let hooks = crate::hooks::discover(home, &Config::default(), cwd).hooks;
        edit(home, |projects| {
            let store = projects.entry(key(root)).or_default();
            store.revision = fastrand::u64(1..1 << 53);
            store.digests.retain(|digest| !digests.contains(digest));
            store.digests.drain(..store.digests.len().saturating_sub(MAX_DIGESTS));
            store.digests.extend_from_slice(digests);
            store.review_guards(root, cwd, &hooks);
        })
    }

    pub fn is_empty(&self) -> bool {
        self.digests.is_empty()
    }

    pub fn revoke(home: &Home, root: &Path) -> Result<()> {
        edit(home, |projects| {
            if let Some(store) = projects.get_mut(&key(root)) {
                *store = Self { revision: fastrand::u64(1..1 << 53), ..Self::default() };
            }
        })
    }
}

fn read(path: &Path) -> Projects {
    let reader = document::open(path).map(|(file, _)| std::io::BufReader::new(file));
    reader.ok().and_then(|reader| serde_json::from_reader(reader).ok()).unwrap_or_default()
}

fn edit(home: &Home, change: impl FnOnce(&mut Projects)) -> Result<()> {
    let (path, _lock) = file::lock(&home.join(TRUST_FILE))?;
    let mut projects = read(&path);
    change(&mut projects);
    file::replace(&path, &serde_json::to_vec_pretty(&projects)?, 0o600)
}

fn key(root: &Path) -> String {
    main_checkout(root).as_deref().unwrap_or(root).to_string_lossy().into_owned()
}

/// The repository of which `root` is a `git worktree`. The repository must name the worktree too,
/// since anyone can ship a `.git` file that points at it.
fn main_checkout(root: &Path) -> Option<PathBuf> {
    let marker = root.join(".git");
    let pointer = document::read(&marker).ok()?;
    let own = fs::canonicalize(root.join(pointer.strip_prefix("gitdir:")?.trim())).ok()?;
    let back = fs::canonicalize(own.join(document::read(&own.join("gitdir")).ok()?.trim())).ok()?;
    let common = own.parent().filter(|up| up.ends_with("worktrees"))?.parent()?;
    let top = if common.ends_with(".git") { common.parent()? } else { common };
    (back == marker).then(|| top.to_owned())
}
