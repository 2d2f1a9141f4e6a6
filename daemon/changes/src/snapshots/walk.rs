//! Finding the files of a folder that differ from its listing, by their metadata alone.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ffi::OsString;
use std::fs::{self, Metadata};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::SystemTime;

use anyhow::{Result, ensure};
use hermes_sys::sync::lock;

use super::git_index::GitIndex;
use super::ignore_rules::{CompiledRules, IgnoreRules, is_cache};
use super::listing::{Backup, FileStamp, FolderListing, ListedFile};
use crate::disk;

const MAX_FILES_IN_GIT: usize = 1_000_000;
const MAX_FILES_OUTSIDE_GIT: usize = 50_000;
/// An ignored folder with more entries is build output or data, and is not looked into.
const MAX_IGNORED_FOLDER_ENTRIES: usize = 200;
/// With fewer folders at one depth, starting threads takes longer than it saves.
const FOLDERS_FOR_THREADS: usize = 32;
const MAX_THREADS: usize = 8;

/// A file that is new, or whose stamp differs.
pub struct ChangedFile {
    /// The path is relative to the top folder.
    pub path: PathBuf,
    pub file: ListedFile,
    pub created_at: SystemTime,
}

/// The files that are new, changed or gone since a folder was last listed.
#[derive(Default)]
pub struct ListingDiff {
    pub candidates: Vec<ChangedFile>,
    pub gone: Vec<PathBuf>,
}

/// One pass over a folder that compares it with its listing.
pub struct FolderWalk<'a> {
    pub top: &'a Path,
    /// This folder is left out, with all that is in it.
    pub profiles_root: &'a Path,
    pub listing: &'a FolderListing,
    pub rules: &'a CompiledRules,
    pub git_index: Option<&'a GitIndex>,
}

struct Directory {
    path: PathBuf,
    rules: IgnoreRules,
    ignored: bool,
}

#[derive(Default)]
struct WalkResult {
    differences: ListingDiff,
    files: usize,
    visited: Vec<PathBuf>,
    next: Vec<Directory>,
    skipped: Vec<PathBuf>,
}

impl FolderWalk<'_> {
    pub fn run(&self) -> Result<ListingDiff> {
        let (mut rules, mut all) = (IgnoreRules::default(), WalkResult::default());
        if let Some(git_index) = self.git_index {
            rules = self.rules.extend(&rules, self.top, &git_index.excludes());
        }
        let most = self.git_index.map_or(MAX_FILES_OUTSIDE_GIT, |_| MAX_FILES_IN_GIT);
        all.next.push(Directory { path: PathBuf::new(), rules, ignored: false });
        while !all.next.is_empty() {
            let level = std::mem::take(&mut all.next);
            let budget = most - all.files;
            self.visit_level(level, budget).into_iter().for_each(|found| all.absorb(found));
            ensure!(all.files <= most, "it has more than {most} files");
        }
        let (visited, skipped) =
            (std::mem::take(&mut all.visited), std::mem::take(&mut all.skipped));
        self.visit_named(&HashSet::from_iter(visited), &skipped, &mut all);
        let mut differences = all.differences;
        for candidate in differences.candidates.iter_mut().filter(|found| found.file.ignored) {
            candidate.file.ignored = !self.git_index.is_some_and(|git| git.tracks(&candidate.path));
        }
        Ok(differences)
    }

    /// Stops early once more than `budget` files are found.
    fn visit_level(&self, level: Vec<Directory>, budget: usize) -> Vec<WalkResult> {
        let threads = match level.len() < FOLDERS_FOR_THREADS {
            true => 1,
            false => std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS),
        };
        let queue = Mutex::new(level);
        let next = || lock(&queue).pop();
        let work = || {
            let mut found = WalkResult::default();
            while let Some(directory) = next().filter(|_| found.files <= budget) {
                self.visit(directory, &mut found);
            }
            found
        };
        std::thread::scope(|scope| {
            // At a limit on processes this thread does it all.
            let start = |_| std::thread::Builder::new().spawn_scoped(scope, work).ok();
            let others = Vec::from_iter((1..threads).filter_map(start));
            let own = work();
            let join = |other: std::thread::ScopedJoinHandle<'_, WalkResult>| {
                other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            };
            others.into_iter().map(join).chain([own]).collect()
        })
    }

    fn visit(&self, directory: Directory, found: &mut WalkResult) {
        let Directory { path, mut rules, ignored } = directory;
        let (whole, known) = (self.top.join(&path), self.listing.get(&path));
        let entries = match fs::read_dir(&whole) {
            Ok(entries) => {
                Vec::from_iter(entries.flatten().map(|entry| (entry.file_name(), entry)))
            }
            Err(_) => return found.skipped.push(path),
        };
        if !ignored && entries.iter().any(|(name, _)| name == ".gitignore") {
            rules = self.rules.extend(&rules, &whole, &whole.join(".gitignore"));
        }
        let (mut present, mut still_listed) = (Vec::new(), 0);
        for (name, entry) in
            entries.iter().filter(|(name, _)| name != ".git" && !is_being_written(name))
        {
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                let (inner, folder) = (path.join(name), whole.join(name));
                let is_ignored = ignored || rules.ignore(&folder, true);
                let may_be_cache = is_ignored || self.git_index.is_none();
                if folder == self.profiles_root {
                } else if (may_be_cache && is_cache(&folder))
                    || (is_ignored && !ignored && !is_small(&folder))
                {
                    found.skipped.push(inner);
                } else {
                    let rules = rules.clone();
                    found.next.push(Directory { path: inner, rules, ignored: is_ignored });
                }
                continue;
            }
            let Some(metadata) = entry.metadata().ok().filter(is_file_or_link) else { continue };
            let last_seen = known.and_then(|files| files.get(name));
            still_listed += usize::from(last_seen.is_some());
            present.push(name);
            if last_seen.is_none_or(|last_seen| last_seen.stamp != FileStamp::of(&metadata)) {
                let is_ignored = ignored || rules.ignore(&whole.join(name), false);
                found.differences.candidates.push(candidate(
                    path.join(name),
                    &metadata,
                    is_ignored,
                ));
            }
        }
        found.files += entries.len();
        if let Some(known) = known.filter(|known| known.len() > still_listed) {
            let present = HashSet::<&OsString>::from_iter(present);
            let gone = known.keys().filter(|name| !present.contains(name));
            found.differences.gone.extend(gone.map(|name| path.join(name)));
        }
        found.visited.push(path);
    }

    /// Visits the files that are known or that git tracks in the directories that were not listed.
    fn visit_named(&self, visited: &HashSet<PathBuf>, skipped: &[PathBuf], found: &mut WalkResult) {
        let mut named = BTreeMap::<PathBuf, BTreeSet<OsString>>::new();
        for (path, files) in self.listing.iter().filter(|(path, _)| !visited.contains(*path)) {
            named.insert(path.clone(), files.keys().cloned().collect());
        }
        let tracked = self.git_index.into_iter().flat_map(|git| git.tracked_within(skipped));
        for file in tracked {
            if let Some((directory, name)) = file.parent().zip(file.file_name()) {
                named.entry(directory.into()).or_default().insert(name.into());
            }
        }
        for (path, names) in named {
            let (folder, known) =
                (disk::OpenFolder::open(&self.top.join(&path)), self.listing.get(&path));
            for name in names {
                let last_seen = known.and_then(|files| files.get(&name));
                let metadata = match &folder {
                    Ok(folder) => {
                        folder.join(&name).symlink_metadata().map_err(|error| error.kind())
                    }
                    Err(error) => Err(error.kind()),
                };
                match metadata {
                    Err(ErrorKind::PermissionDenied) => {}
                    Ok(metadata) if is_file_or_link(&metadata) => {
                        if last_seen
                            .is_none_or(|last_seen| last_seen.stamp != FileStamp::of(&metadata))
                        {
                            let file = candidate(path.join(name), &metadata, true);
                            found.differences.candidates.push(file);
                        }
                    }
                    _ => found.differences.gone.extend(last_seen.map(|_| path.join(name))),
                }
            }
        }
    }
}

impl WalkResult {
    fn absorb(&mut self, other: Self) {
        self.differences.candidates.extend(other.differences.candidates);
        self.differences.gone.extend(other.differences.gone);
        self.files += other.files;
        self.visited.extend(other.visited);
        self.next.extend(other.next);
        self.skipped.extend(other.skipped);
    }
}

/// A file tool, a merge and an undo write a file under such a name, and then rename it.
fn is_being_written(name: &OsString) -> bool {
    let rest = name.as_encoded_bytes().strip_prefix(b".hermes-");
    rest.is_some_and(|rest| rest.ends_with(b".tmp") || rest.starts_with(b"ch-"))
}

fn is_file_or_link(metadata: &Metadata) -> bool {
    metadata.is_file() || metadata.is_symlink()
}

fn candidate(path: PathBuf, metadata: &Metadata, ignored: bool) -> ChangedFile {
    let (stamp, mode) = (FileStamp::of(metadata), disk::mode_of(metadata));
    let created_at =
        metadata.created().or_else(|_| metadata.modified()).unwrap_or(SystemTime::UNIX_EPOCH);
    ChangedFile { path, file: ListedFile { stamp, mode, ignored, copy: Backup::None }, created_at }
}

fn is_small(folder: &Path) -> bool {
    let (mut open, mut count) = (vec![folder.to_owned()], 0);
    while let Some(folder) = open.pop() {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            count += 1;
            if count > MAX_IGNORED_FOLDER_ENTRIES {
                return false;
            }
            open.extend(entry.file_type().is_ok_and(|kind| kind.is_dir()).then(|| entry.path()));
        }
    }
    true
}
