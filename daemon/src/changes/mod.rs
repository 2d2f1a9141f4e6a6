//! What agents change in files: worktrees, snapshots, and showing, merging and undoing the result.
//!
//! Its state is files in the home, beside the journal. Methods that are not `async` block.

mod apply;
mod branching;
mod check;
mod checkout;
mod conflicts;
mod diff;
mod disk;
mod family;
mod firsts;
mod git;
mod land;
mod making;
mod merge;
mod patch;
mod reconcile;
mod record;
mod repository;
mod siblings;
mod span;
mod store;
mod stranded;
mod tally;
mod tidy;
mod trees;
mod undo;
mod worktrees;

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use futures_util::future::{BoxFuture, Shared};
use hermes_proto::config::Config;
use hermes_proto::error::{Error, Kind};
use hermes_proto::home::{Home, create_private_dir};
use hermes_proto::ids::{AgentId, SessionId};
use hermes_proto::methods::Merged;
use tokio::sync::{Notify, RwLock};

pub use self::check::Bench;
use self::disk::Name;
pub use self::family::Family;
pub use self::making::Wish;
pub use self::merge::Merging;
use self::repository::Repository;
pub use self::siblings::Siblings;
pub use self::span::Spans;
use self::store::{Snapshot, Store};
use crate::sync::lock;

/// Among the sessions' files, which no sandbox sees and no copy of a profile takes.
const FOLDER: &str = "sessions/changes";
const STORES: &str = "stores";
const SPANS: &str = "open";
const PLANS: &str = "plans";
const BRANCHING: &str = "branching";
const RECEIPTS: &str = "receipts";
const RECORDS: &str = "records";
const STATES: &str = "worktrees";
const WRITTEN: &str = "written";
const SCRATCH: &str = "scratch";

type Underway = Shared<BoxFuture<'static, Result<Merged, Error>>>;

pub struct Changes {
    /// With its links resolved.
    home: Home,
    pub siblings: Siblings,
    /// The merges that people wait for, by their `request_id`.
    pub merges: Mutex<HashMap<String, Underway>>,
    stores: Mutex<HashMap<PathBuf, Arc<Store>>>,
    spans: Mutex<HashMap<String, (SessionId, span::Opening)>>,
    /// The snapshots that worktrees of one delegation start from.
    starts: Mutex<HashMap<String, Arc<Mutex<Option<Snapshot>>>>>,
    /// Worktrees that are being made, merged or removed.
    claimed: Mutex<HashSet<AgentId>>,
    released: Notify,
    applying: Mutex<()>,
    /// Read by all work. Tidying up writes it, and so drops nothing that is in use.
    in_use: Arc<RwLock<()>>,
}

impl Changes {
    /// Finishes what the last daemon left half done.
    pub fn start(home: &Home) -> Result<Arc<Self>> {
        disk::keep_out_of(home);
        let changes = Self {
            home: Home::at(home.path().canonicalize()?),
            siblings: Siblings::default(),
            merges: Mutex::default(),
            stores: Mutex::default(),
            spans: Mutex::default(),
            starts: Mutex::default(),
            claimed: Mutex::default(),
            released: Notify::new(),
            applying: Mutex::default(),
            in_use: Arc::default(),
        };
        if changes.home.join(FOLDER).exists() {
            changes.finish_plans();
            changes.finish_branches();
            changes.reopen();
            changes.remove_leftovers();
        }
        Ok(Arc::new(changes))
    }

    /// Runs to its end, even if nobody waits for it.
    fn work<T, F>(self: &Arc<Self>, work: F) -> impl Future<Output = Result<T>> + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce(&Arc<Self>) -> Result<T> + Send + 'static,
    {
        let changes = self.clone();
        let task = tokio::task::spawn_blocking(move || {
            let _in_use = changes.in_use.blocking_read();
            work(&changes)
        });
        async { task.await.context("an internal error; see logs/hermesd.log")? }
    }

    fn folder(&self, name: &str) -> PathBuf {
        self.home.join(FOLDER).join(name)
    }

    fn store_folder(&self, repository: &Repository) -> PathBuf {
        self.folder(STORES).join(store::digest(&repository.top))
    }

    fn store(&self, repository: &Repository) -> Result<Arc<Store>> {
        let (mut stores, folder) = (lock(&self.stores), self.store_folder(repository));
        let known = stores.get(&folder).filter(|store| store.repository == *repository);
        if let Some(store) = known.filter(|_| folder.exists()) {
            return Ok(store.clone());
        }
        create_private_dir(&folder)?;
        let hermes = self.home.own_root().path().to_owned();
        let store = Arc::new(Store::open(folder.clone(), repository.clone(), hermes)?);
        stores.insert(folder, store.clone());
        Ok(store)
    }

    fn claim(self: &Arc<Self>, ids: &[AgentId]) -> Result<Claim> {
        let mut claimed = lock(&self.claimed);
        if let Some(id) = ids.iter().find(|id| claimed.contains(id)) {
            return Err(refusal(format!("the worktree of {id} is being merged; wait for that")));
        }
        claimed.extend(ids.iter().cloned());
        Ok(Claim { changes: self.clone(), ids: ids.into() })
    }

    async fn until_unclaimed(&self, id: &AgentId) {
        loop {
            let released = self.released.notified();
            if !lock(&self.claimed).contains(id) {
                return;
            }
            released.await;
        }
    }
}

struct Claim {
    changes: Arc<Changes>,
    ids: Vec<AgentId>,
}

impl Drop for Claim {
    fn drop(&mut self) {
        let mut claimed = lock(&self.changes.claimed);
        self.ids.iter().for_each(|id| _ = claimed.remove(id));
        self.changes.released.notify_waiters();
    }
}

/// The bytes that snapshots and records may take.
pub fn room(config: &Config) -> u64 {
    config.undo.max_size_mb.saturating_mul(1 << 20)
}

fn refusal(message: String) -> anyhow::Error {
    Error::new(Kind::WrongState, message).into()
}

/// From `top`, if it lies there.
fn shown(name: &Name, top: &Path) -> String {
    name.0.strip_prefix(top).unwrap_or(&name.0).display().to_string()
}

fn listed(names: &[Name], top: &Path) -> String {
    const MOST: usize = 20;
    let some = Vec::from_iter(names.iter().take(MOST).map(|name| shown(name, top))).join(", ");
    if names.len() > MOST { format!("{some} and {} more", names.len() - MOST) } else { some }
}
