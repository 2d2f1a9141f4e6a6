//! The snapshot of one folder, and bringing it up to date.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use hermes_proto::ids::SessionId;
use hermes_sys::sync::lock;
use rusqlite::{Transaction, params};

use super::git_index::GitIndex;
use super::ignore_rules::CompiledRules;
use super::listing::{self, Backup, FileStamp, FolderListing, ListedFile};
use super::walk::{ChangedFile, FolderWalk, ListingDiff};
use super::{Durability, NewBlobs, Snapshots, bytes};
use crate::disk::{self, FileContent, MAX_FILE_BYTES};
use crate::edit::{BlobFolder, Blobs, FileEdit, FileVersion};
use crate::repository::Repository;

const MAX_IGNORED_FILE_BYTES: u64 = 1 << 20;
/// This bounds all ignored files of a folder together, each counted as at least
/// `IGNORED_FILE_COST`.
const MAX_IGNORED_BYTES: u64 = 32 << 20;
const IGNORED_FILE_COST: u64 = 16 << 10;
/// A file takes about this much in the database besides its bytes.
const ROW_COST: u64 = 300;
/// With fewer files and bytes than these, copying is quicker than asking git which of them it has.
const WORTH_ASKING_GIT: (usize, u64) = (100, 1 << 20);
/// One transaction takes about this much, so that memory stays small and others get their turn.
const BATCH_BYTES: u64 = 8 << 20;
const BATCH_FILES: usize = 20_000;

/// The last seen state of every file in one folder.
pub struct FolderSnapshot {
    snapshots: Arc<Snapshots>,
    id: Arc<i64>,
    top: PathBuf,
    listing: FolderListing,
    rules: CompiledRules,
    git_index: Option<GitIndex>,
    /// When the last scan began, by the clock of the file system.
    pub scanned_at: SystemTime,
}

/// A change that a scan found.
pub struct FoundEdit {
    pub edit: FileEdit,
    pub ignored: bool,
    /// It came from where no scan looks, as an ignored file does that is moved.
    pub appeared: bool,
    /// Its own stamp is older than the last scan, so only its folder or the ignore rules have
    /// changed.
    pub untouched: bool,
}

/// A row to write, or to delete.
struct RowUpdate {
    path: PathBuf,
    file: Option<ListedFile>,
    created_at: SystemTime,
    /// Whether the caller wants its edit.
    wanted: bool,
    /// Whether there is space for its contents.
    fits: bool,
}

impl FolderSnapshot {
    pub fn load(snapshots: &Arc<Snapshots>, top: &Path, git: Option<Repository>) -> Result<Self> {
        let (id, listing) = snapshots.commit(Durability::Process, |database| {
            let sql = "INSERT INTO folders (path, used)
                       VALUES (?, (SELECT coalesce(max(used), 0) + 1 FROM folders))
                       ON CONFLICT (path) DO UPDATE SET used = excluded.used RETURNING id";
            let id = Arc::new(database.query_row(sql, [bytes(top)], |row| row.get::<_, i64>(0))?);
            let mut loaded = lock(&snapshots.loaded);
            loaded.retain(|other| other.strong_count() > 0);
            loaded.push(Arc::downgrade(&id));
            let listing = listing::read(database, *id)?;
            Ok((id, listing))
        })?;
        Ok(Self {
            git_index: git.map(|repository| GitIndex::new(snapshots.layout.clone(), repository)),
            snapshots: snapshots.clone(),
            id,
            top: top.into(),
            listing,
            rules: CompiledRules::default(),
            scanned_at: SystemTime::UNIX_EPOCH,
        })
    }

    /// The snapshot stays until every session that has used it is deleted.
    pub fn note_use(&self, transaction: &Transaction<'_>, session: &SessionId) -> Result<()> {
        let mut insert =
            transaction.prepare_cached("INSERT OR IGNORE INTO folder_sessions VALUES (?, ?)")?;
        Ok(insert.execute(params![*self.id, session.as_str()]).map(drop)?)
    }

    /// Whether the last scan left a copy of the file at this absolute path.
    pub fn covers(&self, path: &Path) -> bool {
        let file = path.strip_prefix(&self.top).ok().and_then(|inner| self.last_seen(inner));
        file.is_some_and(|file| file.copy != Backup::None)
    }

    /// Brings the snapshot up to date. `log` gets the edits of the files that are `wanted`, in the
    /// transaction that saves them.
    pub fn scan(
        &mut self,
        size_limit: u64,
        wanted: impl Fn(&Path) -> bool,
        mut log: impl FnMut(&Transaction<'_>, Vec<FoundEdit>) -> Result<()>,
    ) -> Result<()> {
        let now = disk::file_system_time(&self.snapshots.layout.join("clock"))?;
        let (top, profiles_root) = (&*self.top, &*self.snapshots.layout.profiles_root);
        let git_index = self.git_index.as_ref();
        let walk = FolderWalk {
            top,
            profiles_root,
            listing: &self.listing,
            rules: &self.rules,
            git_index,
        };
        let ListingDiff { candidates, gone } = walk.run()?;
        let update = |path: PathBuf, file, created_at| RowUpdate {
            wanted: wanted(&top.join(&path)),
            path,
            file,
            created_at,
            fits: false,
        };
        let present = candidates.into_iter();
        let present = present
            .map(|ChangedFile { path, file, created_at }| update(path, Some(file), created_at));
        let mut updates =
            Vec::from_iter(gone.into_iter().map(|path| update(path, None, now)).chain(present));
        if !updates.is_empty() {
            self.borrow_from_git(&mut updates);
            self.allocate_space(&mut updates, size_limit)?;
            // Files of one directory are read through one descriptor.
            updates.sort_unstable_by(|a, b| bytes(&a.path).cmp(bytes(&b.path)));
            self.save(updates, now, &mut log)?;
        }
        self.scanned_at = now;
        Ok(())
    }

    fn last_seen(&self, path: &Path) -> Option<&ListedFile> {
        self.listing.get(path.parent()?)?.get(path.file_name()?)
    }

    /// The edit of a wanted file needs its contents at hand, so only the others are left to git.
    fn borrow_from_git(&self, updates: &mut [RowUpdate]) {
        let others = updates.iter_mut().filter(|update| !update.wanted);
        let files = others.filter_map(|update| Some((&update.path, update.file.as_mut()?)));
        let files = Vec::from_iter(files.filter(|(_, file)| !file.ignored));
        let size: i64 = files.iter().map(|(_, file)| file.stamp.size).sum();
        let worth = files.len() > WORTH_ASKING_GIT.0 || size.cast_unsigned() > WORTH_ASKING_GIT.1;
        let Some(git_index) = self.git_index.as_ref().filter(|_| worth) else { return };
        let unchanged = git_index.unchanged().inspect_err(|error| tracing::debug!("{error:#}"));
        let mut unchanged = unchanged.unwrap_or_default();
        for (path, file) in files {
            let object = unchanged.remove(bytes(path)).filter(|(_, size)| *size == file.stamp.size);
            file.copy = object.map_or(Backup::None, |(id, _)| Backup::GitObject(id));
        }
    }

    /// Chooses the files to copy, the smallest first. A quarter of the limit is left to the edits.
    fn allocate_space(&self, updates: &mut [RowUpdate], size_limit: u64) -> Result<()> {
        let size = |file: &ListedFile| file.stamp.size.cast_unsigned();
        let costs = |file: &ListedFile| match file.ignored {
            true => (size(file) + ROW_COST, size(file).max(IGNORED_FILE_COST)),
            false => (size(file) + ROW_COST, 0),
        };
        let is_copied = |file: &&ListedFile| matches!(file.copy, Backup::Blob(_));
        let total = |files: &mut dyn Iterator<Item = &ListedFile>| {
            files
                .filter(is_copied)
                .map(costs)
                .fold((0, 0), |sum, cost| (sum.0 + cost.0, sum.1 + cost.1))
        };
        let held = total(&mut self.listing.values().flat_map(|files| files.values()));
        let replaced = total(&mut updates.iter().filter_map(|update| self.last_seen(&update.path)));
        let mut left = (size_limit / 4 * 3).saturating_sub(held.0 - replaced.0);
        let mut ignored_left = MAX_IGNORED_BYTES.saturating_sub(held.1 - replaced.1);

        let files = updates.iter_mut().filter_map(|RowUpdate { path, file, fits, .. }| {
            let file = file.as_ref().filter(|file| file.copy == Backup::None)?;
            let largest = if file.ignored { MAX_IGNORED_FILE_BYTES } else { MAX_FILE_BYTES };
            // Settings such as `.env` lie near the top, and build output far below.
            let depth = if file.ignored { path.iter().count() } else { 0 };
            (size(file) <= largest).then(|| ((depth, size(file)), costs(file), fits))
        });
        let mut files = Vec::from_iter(files);
        files.sort_unstable_by_key(|(rank, ..)| *rank);
        files.retain(|((depth, _), (cost, ignored_cost), _)| {
            let fits = *cost <= left && (*ignored_cost <= ignored_left || *depth == 1);
            if fits {
                (left, ignored_left) = (left - cost, ignored_left.saturating_sub(*ignored_cost));
            }
            fits
        });
        let needed = files.iter().map(|(_, (cost, _), _)| cost).sum();
        let mut free = self.snapshots.free_space(size_limit, needed)?;
        for (_, (cost, _), fits) in files {
            *fits = cost <= free;
            free -= if *fits { cost } else { 0 };
        }
        Ok(())
    }

    fn save(
        &mut self,
        updates: Vec<RowUpdate>,
        now: SystemTime,
        log: &mut dyn FnMut(&Transaction<'_>, Vec<FoundEdit>) -> Result<()>,
    ) -> Result<()> {
        let replaced =
            || updates.iter().filter_map(|update| Some((update, self.last_seen(&update.path)?)));
        let objects = replaced().filter_map(|(update, old)| match &old.copy {
            Backup::GitObject(id) if update.wanted => Some(&**id),
            _ => None,
        });
        let objects = Vec::from_iter(objects);
        let git = self.git_index.as_ref().filter(|_| !objects.is_empty());
        let objects = git.and_then(|git| git.fetch(objects).ok());
        // A file that was renamed keeps its age, and its old name brings it back.
        let copied = replaced().filter(|(_, old)| old.copy != Backup::None);
        let movable = HashSet::<i64>::from_iter(copied.map(|(_, old)| old.stamp.inode));

        let (mut reader, mut updates) =
            (disk::FileReader::default(), updates.into_iter().peekable());
        while updates.peek().is_some() {
            let (mut blobs, mut rows, mut found) = (NewBlobs::default(), Vec::new(), Vec::new());
            while blobs.size() < BATCH_BYTES
                && rows.len() < BATCH_FILES
                && let Some(mut update) = updates.next()
            {
                let path = self.top.join(&update.path);
                let untouched = update
                    .file
                    .as_ref()
                    .is_some_and(|file| changed_at(&file.stamp) < self.scanned_at);
                let new = copy(&mut update, &path, &mut reader, &mut blobs, now);
                if update.wanted {
                    let last_seen = self.last_seen(&update.path);
                    let is_moved = update
                        .file
                        .as_ref()
                        .is_some_and(|file| movable.contains(&file.stamp.inode));
                    let appeared =
                        last_seen.is_none() && update.created_at < self.scanned_at && !is_moved;
                    let old = match last_seen {
                        Some(last_seen) => old_version(last_seen, objects.as_ref(), &mut blobs),
                        None if appeared => FileVersion::Unknown,
                        None => FileVersion::Absent,
                    };
                    let ignored =
                        update.file.as_ref().or(last_seen).is_some_and(|file| file.ignored);
                    if !old.is_same(&new) {
                        let (edit, untouched) =
                            (FileEdit { path, old, new }, appeared && untouched);
                        found.push(FoundEdit { edit, ignored, appeared, untouched });
                    }
                }
                rows.push(update);
            }
            self.snapshots.commit(Durability::Disk, |transaction| {
                blobs.save(&self.snapshots, transaction)?;
                rows.iter().try_for_each(|row| {
                    listing::write(transaction, *self.id, &row.path, row.file.as_ref())
                })?;
                log(transaction, found)
            })?;
            rows.into_iter().for_each(|row| self.note(row));
        }
        self.listing.retain(|_, files| !files.is_empty());
        Ok(())
    }

    fn note(&mut self, RowUpdate { path, file, .. }: RowUpdate) {
        let Some((directory, name)) = path.parent().zip(path.file_name()) else { return };
        let files = self.listing.entry(directory.into()).or_default();
        match file {
            Some(file) => files.insert(name.into(), file),
            None => files.remove(name),
        };
    }
}

/// Reads a file into `blobs` if it fits the limit, and returns its version.
fn copy(
    update: &mut RowUpdate,
    path: &Path,
    reader: &mut disk::FileReader,
    blobs: &mut NewBlobs,
    now: SystemTime,
) -> FileVersion {
    let Some(file) = &mut update.file else { return FileVersion::Absent };
    let version = match update.fits.then(|| reader.read(path)) {
        Some(Ok(content)) => blobs.add(content),
        _ => FileVersion::Unknown,
    };
    match &version {
        FileVersion::Absent => update.file = None,
        FileVersion::Unknown => {}
        FileVersion::File { mode, blob } => {
            (file.mode, file.copy) = (*mode, Backup::Blob(blob.clone()));
            if may_change_unnoticed(&file.stamp, now) {
                file.stamp.changed = 0;
            }
        }
    }
    version
}

/// A second write within one tick of the file system's clock would leave the stamp as it is.
fn may_change_unnoticed(stamp: &FileStamp, now: SystemTime) -> bool {
    let has_fractions = stamp.changed % 1_000_000_000 != 0;
    let tick = if has_fractions { Duration::ZERO } else { Duration::from_secs(2) };
    changed_at(stamp) + tick >= now
}

fn changed_at(stamp: &FileStamp) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_nanos(stamp.changed.max(0).cast_unsigned())
}

fn old_version(
    last_seen: &ListedFile,
    objects: Option<&BlobFolder>,
    blobs: &mut NewBlobs,
) -> FileVersion {
    match &last_seen.copy {
        Backup::None => FileVersion::Unknown,
        Backup::Blob(blob) => FileVersion::File { mode: last_seen.mode, blob: blob.clone() },
        Backup::GitObject(id) => match objects.map(|objects| objects.read(id)) {
            Some(Ok(bytes)) => blobs.add(Some(FileContent { mode: last_seen.mode, bytes })),
            _ => FileVersion::Unknown,
        },
    }
}
