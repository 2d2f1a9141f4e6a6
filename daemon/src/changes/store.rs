//! Our own git folder for one of the user's repositories, and snapshots into it.
//!
//! It borrows the repository's objects and starts from a copy of its index, so a snapshot reads
//! and stores only the files that git does not have byte for byte.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, Metadata};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use serde::{Deserialize, Serialize};

use super::disk::{self, LARGEST_FILE, Name};
use super::git::{self, Git};
use super::repository::Repository;
use crate::sync::lock;

const CONFIG: &str = "[core]\n\tlooseCompression = 1\n\tfsync = loose-object\n\tfsyncMethod = batch\n\
    [merge]\n\tdirectoryRenames = false\n[gc]\n\tauto = 0\n";

/// An index is made anew well before `git gc` may drop objects that it names.
const INDEX_LIFE: Duration = Duration::from_secs(7 * 24 * 3600);

pub struct Store {
    pub folder: PathBuf,
    pub repository: Repository,
    pub format: String,
    /// The root of the Hermes homes, which is in no snapshot even if it lies in the repository.
    hermes: PathBuf,
    /// Held while an index or a branch of the store is in use.
    pub turn: Mutex<()>,
}

/// A tree of files to take snapshots of: the user's own, or a worktree.
pub struct Site<'a> {
    pub top: &'a Path,
    /// Its own index, which is only read. It says which ignored files are tracked all the same.
    pub index: PathBuf,
    /// Names our index of it.
    pub name: &'a str,
    /// Relative paths that are not the site's own.
    pub foreign: &'a [Name],
    /// A tree whose files count for as long as they are there, tracked or not.
    pub base: Option<&'a str>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Snapshot {
    pub tree: String,
    /// The permissions that a tree cannot hold, such as 600.
    pub modes: BTreeMap<Name, u32>,
    /// Files that are too large or unreadable, and other repositories.
    pub left_out: BTreeSet<Name>,
}

/// In the order of their bytes.
type Listing<'a> = Vec<(&'a [u8], Metadata)>;

impl Store {
    pub fn open(folder: PathBuf, repository: Repository, hermes: PathBuf) -> Result<Self> {
        let format = repository.format()?;
        git::lay_out(&folder, &format, "unused", CONFIG)?;
        git::borrow(&folder, &[&repository.objects()])?;
        Ok(Self { folder, repository, format, hermes, turn: Mutex::default() })
    }

    pub fn git(&self) -> Result<Git> {
        Git::new(&self.folder)
    }

    pub fn project(&self) -> Site<'_> {
        let Repository { top, git_dir, .. } = &self.repository;
        Site { top, index: git_dir.join("index"), name: "project", foreign: &[], base: None }
    }

    pub fn index_of(&self, name: &str) -> PathBuf {
        self.folder.join("indexes").join(name)
    }

    /// Fails if it would have to store more than `room` bytes.
    pub fn snapshot(&self, site: &Site<'_>, room: u64) -> Result<Snapshot> {
        let _turn = lock(&self.turn);
        let (index, stamp) =
            (self.index_of(site.name), self.index_of(&format!("{}.made", site.name)));
        let age = stamp
            .metadata()
            .and_then(|stamp| stamp.modified())
            .ok()
            .and_then(|at| at.elapsed().ok());
        let fresh = index.exists() && age.is_some_and(|age| age < INDEX_LIFE);
        // A daemon that was killed may have left it.
        let _ = fs::remove_file(self.index_of(&format!("{}.lock", site.name)));
        if fresh && let Ok(snapshot) = self.take(site, room, false) {
            return Ok(snapshot);
        }
        fs::create_dir_all(self.folder.join("indexes"))?;
        let _ = fs::remove_file(&stamp);
        let taken = self.take(site, room, true);
        let taken =
            taken.with_context(|| format!("cannot take a snapshot of {}", site.top.display()))?;
        fs::write(stamp, "")?;
        Ok(taken)
    }

    fn take(&self, site: &Site<'_>, room: u64, from_scratch: bool) -> Result<Snapshot> {
        let (index, theirs) = (self.index_of(site.name), self.index_of("theirs"));
        let git = || anyhow::Ok(self.git()?.within(site.top).env("GIT_INDEX_FILE", &index));
        copy_index(&site.index, &theirs)?;
        if from_scratch {
            copy_index(&theirs, &index)?;
        }
        let (kept, mut snapshot) = (std::cell::OnceCell::new(), Snapshot::default());
        let (present, known) = std::thread::scope(|scope| {
            let known = scope.spawn(|| match self.known(&git, from_scratch) {
                // As in `list`.
                Err(_) if from_scratch => Ok(fs::remove_file(&index).map(|()| Known::default())?),
                known => known,
            });
            let listed = self.list(site, &theirs)?;
            let listed = kept.get_or_init(|| listed);
            anyhow::Ok((self.inspect(site, listed, &mut snapshot), known.join()))
        })?;
        let known: Known = known.map_err(|_| anyhow!("the snapshot broke down"))??;
        let unfit = known.unfit(&present);
        update(&git, &["--force-remove"], &unfit)?;

        let stale = BTreeSet::from_iter(git::items(&known.stale).chain(unfit));
        let (mut gone, mut new, mut bytes) = (Vec::new(), Vec::new(), 0);
        let mut held = git::items(&known.names).peekable();
        for (name, about) in &present {
            gone.extend(std::iter::from_fn(|| held.next_if(|other| other < name)));
            if held.next_if_eq(name).is_some() && !stale.contains(name) {
                continue;
            }
            let path = site.top.join(git::path(name));
            match disk::Place::find(&path) {
                Ok(_) if about.is_symlink() => new.push(*name),
                Ok(place) if about.len() <= LARGEST_FILE && place.open().is_ok() => {
                    bytes += about.len();
                    new.push(*name);
                }
                found => {
                    // Otherwise a link stands where its folder was.
                    snapshot.left_out.extend(found.ok().map(|_| Name(git::path(name).into())));
                    gone.push(*name);
                }
            }
        }
        gone.extend(held);
        ensure!(
            bytes <= room,
            "it has {} MiB of files that git neither has nor ignores, which is more than \
             undo.max_size_mb allows; ignore them, or raise that",
            bytes >> 20
        );
        update(&git, &["--force-remove"], &gone)?;
        update(&git, &["--add", "--remove", "--replace"], &new)?;
        Ok(Snapshot { tree: git()?.args(["write-tree"]).line()?, ..snapshot })
    }

    /// What git tracks there, and what it would offer to add.
    fn list(&self, site: &Site<'_>, theirs: &Path) -> Result<Vec<u8>> {
        let excludes = disk::read(&self.repository.common_dir.join("info/exclude"));
        let excludes =
            excludes.ok().flatten().unwrap_or(disk::Content { mode: 0, bytes: Vec::new() });
        fs::write(self.folder.join("info/exclude"), excludes.bytes)?;
        let list = || {
            let git = self.git()?.within(site.top).env("GIT_INDEX_FILE", theirs);
            git.args(["ls-files", "-z", "--cached", "--others", "--exclude-standard"]).run()
        };
        // A split index cannot be read by itself, and then counts as empty.
        let mut listed = list()
            .or_else(|error| fs::remove_file(theirs).map_err(|_| error).and_then(|()| list()))?;
        if let Some(base) = site.base {
            listed.extend(self.git()?.args(["ls-tree", "-r", "-z", "--name-only", base]).run()?);
        }
        Ok(listed)
    }

    fn inspect<'a>(&self, site: &Site<'_>, listed: &'a [u8], into: &mut Snapshot) -> Listing<'a> {
        let mut names = Vec::from_iter(git::items(listed));
        // A few sorted runs, which this sort merges.
        names.sort();
        names.dedup();
        let hermes = self.hermes.strip_prefix(site.top).ok();
        let foreign = BTreeSet::from_iter(site.foreign.iter().map(|name| &*name.0).chain(hermes));
        let (mut present, mut full) =
            (Vec::new(), site.top.join("").into_os_string().into_encoded_bytes());
        let (start, up) = (full.len(), memchr::memmem::Finder::new("/../"));
        for name in names {
            let path = git::path(name);
            // An index that an agent wrote may name any path.
            let escapes =
                name.starts_with(b"/") || name.starts_with(b"../") || up.find(name).is_some();
            if escapes
                || (!foreign.is_empty() && path.ancestors().any(|above| foreign.contains(above)))
            {
                continue;
            }
            full.truncate(start);
            full.extend_from_slice(name);
            let Ok(about) = git::path(&full).symlink_metadata() else { continue };
            if about.is_file() || about.is_symlink() {
                let mode = disk::mode_of(&about);
                if !disk::is_ordinary(mode) {
                    into.modes.insert(Name(path.into()), mode);
                }
                present.push((name, about));
            } else if git::path(&full).join(".git").exists() {
                into.left_out.insert(Name(path.components().collect()));
            }
        }
        present
    }

    fn known(&self, git: &dyn Fn() -> Result<Git>, is_copy: bool) -> Result<Known> {
        let stale = git()?.args(["diff-files", "-z", "--name-only", "--ignore-submodules=all"]);
        let (stale, names) = (stale.run()?, git()?.args(["ls-files", "-z"]).run()?);
        let mut known = Known { names, stale, ..Known::default() };
        if is_copy {
            known.entries = git()?.args(["ls-files", "-z", "--stage", "-v"]).run()?;
            let mut ids = Vec::new();
            // Each is a tag, a mode, an id and more, with a space after each.
            for entry in git::items(&known.entries) {
                let rest = entry.get("H 100644 ".len()..).unwrap_or_default();
                ids.extend_from_slice(&rest[..memchr::memchr(b' ', rest).unwrap_or(0)]);
                ids.push(b'\n');
            }
            let sizes = self.git()?.args(["cat-file", "--batch-check=%(objectsize)", "--buffer"]);
            known.sizes = String::from_utf8(sizes.feed(&ids)?)?;
        }
        Ok(known)
    }
}

/// What our index says, as git prints it.
#[derive(Default)]
struct Known {
    names: Vec<u8>,
    /// The names whose file may have changed.
    stale: Vec<u8>,
    /// Only of a fresh copy of the site's index: its entries, and the size of each one's object.
    entries: Vec<u8>,
    sizes: String,
}

impl Known {
    /// The entries that say nothing of a file's bytes: those that git was told not to look at, and
    /// those whose object went through a filter or a change of line ends.
    fn unfit(&self, present: &Listing<'_>) -> Vec<&[u8]> {
        let (mut files, mut unfit) = (present.iter().peekable(), Vec::new());
        let entries = git::items(&self.entries).zip(self.sizes.lines());
        for (name, (entry, size)) in git::items(&self.names).zip(entries) {
            while files.next_if(|(other, _)| *other < name).is_some() {}
            let file = files.peek().filter(|(other, _)| *other == name);
            let same = file.is_some_and(|(_, about)| size.parse() == Ok(about.len()));
            if !same || !entry.starts_with(b"H") {
                unfit.push(name);
            }
        }
        unfit
    }
}

fn update(git: &dyn Fn() -> Result<Git>, options: &[&str], names: &[&[u8]]) -> Result<()> {
    if !names.is_empty() {
        let input = Vec::from_iter(names.iter().flat_map(|name| [*name, b"\0"])).concat();
        git()?.args(["update-index", "-z"]).args(options).args(["--stdin"]).feed(&input)?;
    }
    Ok(())
}

/// With its time, by which git knows the entries that it cannot trust. None is an empty index.
fn copy_index(from: &Path, to: &Path) -> Result<()> {
    let _ = fs::remove_file(to);
    let Ok(mut source) = disk::open(from) else { return Ok(()) };
    let (about, mut target) = (source.metadata()?, File::create(to)?);
    ensure!(about.len() < 1 << 30, "{} is too large", from.display());
    std::io::copy(&mut source, &mut target)?;
    Ok(target.set_modified(about.modified()?)?)
}

/// A short name for a path, to file things under.
pub fn digest(path: &Path) -> String {
    use sha2::Digest;
    format!("{:.24x}", sha2::Sha256::digest(path.as_os_str().as_bytes()))
}
