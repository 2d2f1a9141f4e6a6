//! The trash, where merged worktrees stay until they are too old or take too much space.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::Result;
use hermes_home::config::Config;
use hermes_home::create_private_dir;
use hermes_proto::ids::SessionId;
use hermes_sys::sync::lock;
use serde::{Deserialize, Serialize};

use crate::disk::{self, StoredPath};

const LABEL: &str = ".trashed.json";

/// The folder in which merged worktrees are kept for a while.
pub struct Trash {
    pub folder: PathBuf,
    emptying: Mutex<()>,
}

/// The age and total size beyond which the trash is emptied.
#[derive(Clone, Copy)]
pub struct TrashLimits {
    seconds: f64,
    bytes: u64,
}

/// What is known of one folder in the trash. It is stored, so a new field needs a default.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct TrashLabel {
    session: SessionId,
    at: f64,
    /// It holds something that did not land.
    has_leftovers: bool,
    /// Folders in it that a tool can make again.
    caches: Vec<StoredPath>,
    /// The size is in bytes, and is absent until it has been measured.
    size: Option<u64>,
}

impl TrashLimits {
    pub fn of(config: &Config) -> Self {
        let bytes = config.undo.trash_max_size_mb.saturating_mul(1 << 20);
        Self { seconds: config.undo.trash_days as f64 * 86_400.0, bytes }
    }
}

impl Trash {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, emptying: Mutex::default() }
    }

    /// Moves a folder in, and returns its name there. `caches` are paths within it.
    pub fn put(
        &self,
        folder: &Path,
        session: &SessionId,
        has_leftovers: bool,
        caches: Vec<StoredPath>,
    ) -> Result<String> {
        let label = TrashLabel {
            session: session.clone(),
            at: hermes_proto::now(),
            has_leftovers,
            caches,
            size: None,
        };
        disk::save(&folder.join(LABEL), &label)?;
        create_private_dir(&self.folder)?;
        let first = folder.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let mut names =
            [first.clone()].into_iter().chain((2..).map(|number| format!("{first}-{number}")));
        let name = names.find(|name| !self.folder.join(name).exists()).unwrap_or(first);
        fs::rename(folder, self.folder.join(&name))?;
        Ok(name)
    }

    pub fn forget(&self, session: &SessionId) -> Result<()> {
        let _guard = lock(&self.emptying);
        let mut own = self.contents().into_iter().filter(|(_, label)| label.session == *session);
        own.try_for_each(|(folder, _)| remove(&folder))
    }

    /// Over the size limit, fully merged worktrees go first, and then caches. What did not land has
    /// no other copy, so it stays for its whole time.
    pub fn enforce_limits(&self, limits: TrashLimits) -> Result<()> {
        let (_guard, now) = (lock(&self.emptying), hermes_proto::now());
        let mut kept = Vec::new();
        for (folder, mut label) in self.contents() {
            if now - label.at >= limits.seconds {
                remove(&folder)?;
                continue;
            }
            if label.size.is_none() {
                measure(&folder, &mut label);
            }
            kept.push((folder, label));
        }
        kept.sort_by(|(_, a), (_, b)| a.at.total_cmp(&b.at));
        let mut total: u64 = kept.iter().filter_map(|(_, label)| label.size).sum();
        // The sort is stable, so the oldest of each kind stay first.
        kept.sort_by_key(|(_, label)| label.has_leftovers);
        for (folder, mut label) in kept {
            if total <= limits.bytes {
                break;
            }
            total -= label.size.unwrap_or(0);
            if !label.has_leftovers {
                remove(&folder)?;
                continue;
            }
            if !label.caches.is_empty() {
                for cache in std::mem::take(&mut label.caches) {
                    let place = disk::AnchoredPath::find(&folder.join(cache.0));
                    place.iter().try_for_each(|place| disk::remove_tree(&place.path))?;
                }
                measure(&folder, &mut label);
            }
            total += label.size.unwrap_or(0);
        }
        Ok(())
    }

    /// Lists the folders that hold something which did not land.
    pub fn with_leftovers(&self) -> impl Iterator<Item = PathBuf> {
        self.contents().into_iter().filter(|(_, label)| label.has_leftovers).map(|(it, _)| it)
    }

    /// A folder without a label is not ours.
    fn contents(&self) -> Vec<(PathBuf, TrashLabel)> {
        let folders = disk::names(&self.folder).into_iter().map(|name| self.folder.join(name));
        folders
            .filter_map(|folder| Some((folder.clone(), disk::load(&folder.join(LABEL)).ok()??)))
            .collect()
    }
}

fn measure(folder: &Path, label: &mut TrashLabel) {
    label.size = Some(disk::size(folder));
    // On a full disk it is measured again the next time.
    let _ = disk::save(&folder.join(LABEL), label);
}

/// The label goes last, so that a removal which is cut off is taken up again.
fn remove(folder: &Path) -> Result<()> {
    let inner = disk::names(folder).into_iter().map(|name| folder.join(name));
    inner.filter(|path| path.is_dir()).try_for_each(|path| disk::remove_tree(&path))?;
    disk::remove_tree(folder)
}
