//! Converting and merging files as the user's git would, by their attributes. That happens in a
//! temporary repository: on the host for line ends, and on the session's backend if a filter or a
//! merge driver must run.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::git_settings::GitSettings;
use super::store::TreeStore;
use super::trees::{TreeEntries, staged};
use crate::disk;
use crate::git::{self, Git};
use crate::snapshots::bytes;

/// How conflict markers name the side that is not a subagent's.
pub const PRESENT: &str = "present";
/// These options go with every command in a temporary repository.
const OPTIONS: [&str; 6] = [
    "-c",
    "core.safecrlf=false",
    "-c",
    "merge.directoryRenames=false",
    "-c",
    "core.sparseCheckout=false",
];

/// A temporary repository that borrows the objects of a store.
pub trait TemporaryRepository {
    fn top(&self) -> &Path;

    fn git(&self, arguments: &[&str], input: &[u8]) -> Result<GitOutput>;
}

/// The exit code and output of a git command in a temporary repository.
pub struct GitOutput {
    pub code: i32,
    pub stdout: Vec<u8>,
    pub stderr_summary: String,
}

/// Makes a temporary repository in which programs may run.
pub type OpenOnBackend<'a> = &'a dyn Fn() -> Result<Box<dyn TemporaryRepository + 'a>>;

/// The temporary repositories of one merge, each made when it is first needed.
pub struct Converters<'a> {
    pub store: &'a TreeStore,
    pub settings: &'a GitSettings,
    /// Filters belong to commits. Files that land in a working tree have been through none.
    filters: bool,
    open_on_backend: Option<OpenOnBackend<'a>>,
    on_host: OnceCell<Box<dyn TemporaryRepository + 'a>>,
    on_backend: OnceCell<Box<dyn TemporaryRepository + 'a>>,
}

/// A temporary repository that has been chosen to convert or merge some paths.
pub struct Converter<'a> {
    store: &'a TreeStore,
    repository: &'a dyn TemporaryRepository,
}

/// A tree with conflict markers in it, and the paths that conflict.
pub struct MergedTree {
    pub tree: String,
    pub conflicts: Vec<PathBuf>,
}

struct HostRepository(tempfile::TempDir);

impl<'a> Converters<'a> {
    /// Without a backend, a file with a merge driver is merged as text.
    pub fn new(
        store: &'a TreeStore,
        settings: &'a GitSettings,
        filters: bool,
        open_on_backend: Option<OpenOnBackend<'a>>,
    ) -> Self {
        Self {
            store,
            settings,
            filters,
            open_on_backend,
            on_host: OnceCell::new(),
            on_backend: OnceCell::new(),
        }
    }

    /// Whether any attribute may apply to the paths, by the rules in one of the trees.
    pub fn apply_to(&self, trees: &[&str], paths: &BTreeSet<PathBuf>) -> Result<bool> {
        for tree in trees {
            if self.store.entries(tree, attribute_files(paths))?.values().any(Option::is_some) {
                return Ok(true);
            }
        }
        Ok(self.settings.has_own_attributes())
    }

    /// Returns those of the paths that a filter of the user's applies to, by the rules in a tree.
    pub fn filtered(&self, tree: &str, paths: &BTreeSet<PathBuf>) -> Result<BTreeSet<PathBuf>> {
        if paths.is_empty() || !self.apply_to(&[tree], paths)? {
            return Ok(BTreeSet::new());
        }
        let host = self.on_host()?;
        host.use_attributes_of(tree, paths)?;
        let output = host.run(&["check-attr", "-z", "--stdin", "filter"], &names(paths))?;
        let items = Vec::from_iter(git::split_nul(&output));
        let filtered = items.as_chunks().0.iter().filter(|[_, _, name]| self.has_filter(name));
        Ok(filtered.map(|[path, _, _]| git::path(path).into()).collect())
    }

    fn has_filter(&self, name: &[u8]) -> bool {
        let name = String::from_utf8_lossy(name);
        let has = |key: &&str| self.settings.get(&format!("filter.{name}.{key}")).is_some();
        ["clean", "process", "required"].iter().any(has)
    }

    /// Returns the git folder in which filters have run, if any have.
    pub fn backend_git_dir(&self) -> Option<PathBuf> {
        self.on_backend.get().map(|repository| repository.top().join(".git"))
    }

    pub fn on_host(&self) -> Result<Converter<'_>> {
        self.converter(&self.on_host, || {
            let folder = self.store.layout.temporary_folder()?;
            let git_dir = folder.path().join(".git");
            git::init_git_dir(&git_dir, &self.store.format, "unused", "")?;
            git::set_alternates(&git_dir, &[&self.store.folder.join("objects")])?;
            self.settings.write_to(&git_dir, false)?;
            Ok(Box::new(HostRepository(folder)))
        })
    }

    /// Returns the backend's converter if, by the rules in one of the trees, a path needs a
    /// program, and else the host's.
    pub fn choose(&self, trees: &[&str], paths: &BTreeSet<PathBuf>) -> Result<Converter<'_>> {
        let host = self.on_host()?;
        let Some(open) = self.open_on_backend else { return Ok(host) };
        let has = |key: String| self.settings.get(&key).is_some();
        for tree in trees {
            host.use_attributes_of(tree, paths)?;
            let output =
                host.run(&["check-attr", "-z", "--stdin", "filter", "merge"], &names(paths))?;
            let needs_program = Vec::from_iter(git::split_nul(&output)).as_chunks().0.iter().any(
                |[_, attribute, value]| {
                    let value = String::from_utf8_lossy(value);
                    match *attribute {
                        b"merge" => has(format!("merge.{value}.driver")),
                        _ => self.filters && self.has_filter(value.as_bytes()),
                    }
                },
            );
            if needs_program {
                return self.converter(&self.on_backend, open);
            }
        }
        Ok(host)
    }

    fn converter<'b>(
        &'b self,
        cell: &'b OnceCell<Box<dyn TemporaryRepository + 'a>>,
        open: impl FnOnce() -> Result<Box<dyn TemporaryRepository + 'a>>,
    ) -> Result<Converter<'b>> {
        if cell.get().is_none() {
            let repository = open()?;
            if !self.filters {
                let attributes = repository.top().join(".git/info/attributes");
                std::fs::File::options()
                    .append(true)
                    .open(attributes)?
                    .write_all(b"\n* -filter\n")?;
            }
            let _ = cell.set(repository);
        }
        Ok(Converter { store: self.store, repository: &**cell.get().context("it was just made")? })
    }
}

impl Converter<'_> {
    fn git_dir(&self) -> PathBuf {
        self.repository.top().join(".git")
    }

    /// Makes the rules of a tree those that hold for these paths.
    pub fn use_attributes_of(&self, tree: &str, paths: &BTreeSet<PathBuf>) -> Result<()> {
        self.store
            .write_files(&self.store.entries(tree, attribute_files(paths))?, self.repository.top())
    }

    /// Returns files of a working tree, as `git add` would store them on top of the entries
    /// `committed`. Those matter, since git leaves the line ends of a file that was committed with
    /// CRLF.
    pub fn clean(&self, files: &TreeEntries, committed: &TreeEntries) -> Result<TreeEntries> {
        let paths = BTreeSet::from_iter(files.keys().cloned());
        let present = BTreeSet::from_iter(
            files.iter().filter(|(_, entry)| entry.is_some()).map(|(path, _)| path.clone()),
        );
        self.store.write_files(files, self.repository.top())?;
        self.set_index(
            &committed
                .iter()
                .filter(|(path, _)| present.contains(*path))
                .map(|(a, b)| (a.clone(), b.clone()))
                .collect(),
        )?;
        self.run(&["update-index", "-z", "--add", "--replace", "--stdin"], &names(&present))?;
        let cleaned = staged(paths, &self.run(&["ls-files", "-z", "--stage"], &[])?);
        let ids = cleaned.values().flatten().flat_map(|entry| [&*entry.id, "\n"]);
        self.store.import(&self.git_dir(), &String::from_iter(ids))?;
        Ok(cleaned)
    }

    /// Returns stored files as a checkout would write them.
    pub fn smudge(&self, files: &TreeEntries) -> Result<TreeEntries> {
        self.set_index(files)?;
        self.run(&["checkout-index", "--all", "--force"], &[])?;
        self.store.read_files(files.keys().cloned().collect(), self.repository.top())
    }

    /// Merges three trees. Conflict markers call `theirs` by `label`.
    pub fn merge(&self, [base, ours, theirs]: [&str; 3], label: &str) -> Result<MergedTree> {
        let commit = |tree: &str, parent: &[&str]| {
            self.store.git()?.args(["commit-tree", "-m", "merge", tree]).args(parent).line()
        };
        let root = commit(base, &[])?;
        for (name, tree) in [(PRESENT, ours), (label, theirs)] {
            disk::write_new(
                &self.git_dir().join("refs/heads").join(name),
                commit(tree, &["-p", &root])?.as_bytes(),
            )?;
        }
        let options =
            ["merge-tree", "--write-tree", "-z", "--name-only", "--no-messages", PRESENT, label];
        let output = self.repository.git(&[&OPTIONS[..], &options].concat(), &[])?;
        let mut items = git::split_nul(&output.stdout);
        let tree = items.next().filter(|_| matches!(output.code, 0 | 1));
        let tree = String::from_utf8_lossy(
            tree.with_context(|| format!("git cannot merge: {}", output.stderr_summary))?,
        );
        ensure!(git::is_id(&tree), "cannot understand git merge-tree");
        self.store.import(&self.git_dir(), &format!("{tree}\n^{ours}\n"))?;
        let mut conflicts = Vec::from_iter(items.map(|name| git::path(name).to_owned()));
        if output.code != 0 && conflicts.is_empty() {
            conflicts.push(".".into());
        }
        Ok(MergedTree { tree: tree.into(), conflicts })
    }

    fn set_index(&self, entries: &TreeEntries) -> Result<()> {
        disk::remove(&self.git_dir().join("index"))?;
        self.run(&["update-index", "-z", "--index-info"], &self.store.index_info(entries)).map(drop)
    }

    fn run(&self, arguments: &[&str], input: &[u8]) -> Result<Vec<u8>> {
        let output = self.repository.git(&[&OPTIONS[..], arguments].concat(), input)?;
        ensure!(output.code == 0, "git {} failed: {}", arguments[0], output.stderr_summary);
        Ok(output.stdout)
    }
}

impl TemporaryRepository for HostRepository {
    fn top(&self) -> &Path {
        self.0.path()
    }

    fn git(&self, arguments: &[&str], input: &[u8]) -> Result<GitOutput> {
        let git = Git::new(&self.top().join(".git"))?.slow().within(self.top());
        let output = git.args(arguments).output(input)?;
        let (code, stderr_summary) =
            (output.status.code().unwrap_or(-1), git::stderr_summary(&output));
        Ok(GitOutput { code, stderr_summary, stdout: output.stdout })
    }
}

fn attribute_files(paths: &BTreeSet<PathBuf>) -> BTreeSet<PathBuf> {
    paths
        .iter()
        .flat_map(|path| path.ancestors().skip(1))
        .map(|folder| folder.join(".gitattributes"))
        .collect()
}

fn names(paths: &BTreeSet<PathBuf>) -> Vec<u8> {
    git::join_nul(paths.iter().map(|path| bytes(path)))
}
