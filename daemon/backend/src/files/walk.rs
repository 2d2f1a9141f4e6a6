//! Walking a local folder in a fixed order, past the hidden and ignored files that git does not
//! track.
//!
//! The `ignore` crate's own walker opens ignore files unchecked, and one may be a pipe or a link to
//! the journal. So this one reads them itself, and borrows only the matching.

use std::cell::OnceCell;
use std::fs::{self, FileType, ReadDir};
use std::io::Read;
use std::ops::ControlFlow;
use std::path::Path;

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use ignore::overrides::Override;

use super::local::open;
use super::protected_files::ProtectedFiles;
use super::{Search, SearchCoverage, TrackedFiles};

/// A later one overrides an earlier one.
const IGNORE_FILES: [&str; 3] = [".git/info/exclude", ".gitignore", ".ignore"];
const MAX_IGNORE_FILE_BYTES: u64 = 1 << 20;
/// Compiling a rule recurses once for each level of its braces, and could overflow the stack.
const MAX_RULE_BYTES: usize = 1024;
const MAX_DEPTH: usize = 256;

/// How a walk reaches files.
pub trait FileSource {
    fn list(&self, folder: &Path) -> Option<ReadDir>;

    fn open(&self, file: &Path) -> Option<Box<dyn Read + Send>>;

    /// The kind of what a link leads to.
    fn follow(&self, link: &Path) -> Option<FileType>;
}

impl FileSource for ProtectedFiles {
    fn list(&self, folder: &Path) -> Option<ReadDir> {
        fs::read_dir(folder).ok()
    }

    fn open(&self, file: &Path) -> Option<Box<dyn Read + Send>> {
        Some(Box::new(open(file, self).ok()?))
    }

    fn follow(&self, link: &Path) -> Option<FileType> {
        Some(link.metadata().ok()?.file_type())
    }
}

/// One walk of a folder, which calls `visit` for each file that its search covers.
pub struct Walk<'a> {
    source: &'a dyn FileSource,
    search: &'a Search,
    globs: Override,
    interrupted: &'a dyn Fn() -> bool,
    visit: &'a mut dyn FnMut(&Path) -> ControlFlow<()>,
    tracked: OnceCell<Option<TrackedFiles>>,
    coverage: SearchCoverage,
}

impl<'a> Walk<'a> {
    pub fn run(
        source: &'a dyn FileSource,
        search: &'a Search,
        interrupted: &'a dyn Fn() -> bool,
        visit: &'a mut dyn FnMut(&Path) -> ControlFlow<()>,
    ) -> anyhow::Result<SearchCoverage> {
        let (root, globs) = (&search.root, super::search::globs(search)?);
        let (tracked, coverage) = Default::default();
        let mut walk = Self { source, search, globs, interrupted, visit, tracked, coverage };
        let repository = root.ancestors().position(|folder| folder.join(".git").exists());
        let above = root.ancestors().skip(1).take(repository.unwrap_or(0));
        let mut rules: Vec<_> = above.map(|folder| walk.rules_in(folder)).collect();
        rules.reverse();
        // Whoever names an ignored folder wants to see into it.
        if root.ancestors().take(rules.len()).any(|folder| ignored(&rules, folder, true)) {
            rules.clear();
        }
        let _ = walk.enter(root, &mut rules, false);
        Ok(walk.coverage)
    }

    fn enter(
        &mut self,
        folder: &Path,
        rules: &mut Vec<Gitignore>,
        is_ignored: bool,
    ) -> ControlFlow<()> {
        let Some(listing) = self.source.list(folder).filter(|_| rules.len() < MAX_DEPTH) else {
            self.coverage.unreadable += 1;
            return ControlFlow::Continue(());
        };
        let listing = listing.flatten().take_while(|_| !(self.interrupted)());
        let mut entries: Vec<_> = listing
            .filter_map(|entry| Some((entry.file_name(), entry.file_type().ok()?)))
            .collect();
        entries.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        if self.search.entries_only {
            return entries.iter().try_for_each(|(name, _)| (self.visit)(&folder.join(name)));
        }
        let has_rules = |name| IGNORE_FILES.iter().any(|file| Path::new(file).starts_with(name));
        let has_rules = entries.iter().any(|(name, _)| has_rules(name));
        rules.push(if has_rules { self.rules_in(folder) } else { Gitignore::empty() });
        for (name, kind) in &entries {
            if (self.interrupted)() {
                return ControlFlow::Break(());
            }
            let (path, is_folder) = (folder.join(name), kind.is_dir());
            let is_unwanted = !is_folder && self.globs.matched(&path, false).is_ignore();
            if name == ".git" || (is_unwanted && !kind.is_symlink()) {
                continue;
            }
            // Of the hidden files that git does not track, many hold keys or caches.
            let is_hidden = name.as_encoded_bytes().starts_with(b".") && name != ".github";
            let is_ignored = is_ignored || ignored(rules, &path, is_folder);
            if (is_ignored || (is_hidden && !self.search.hidden)) && !self.is_tracked(&path) {
                if !is_unwanted {
                    let name = path.strip_prefix(&self.search.root).unwrap_or(&path).display();
                    self.coverage
                        .left_out
                        .add(format!("{name}{}", if is_folder { "/" } else { "" }));
                }
            } else if is_folder {
                self.enter(&path, rules, is_ignored)?;
            } else {
                let kind = if kind.is_symlink() { self.source.follow(&path) } else { Some(*kind) };
                if kind.is_some_and(|kind| kind.is_dir()) {
                    let name = path.strip_prefix(&self.search.root).unwrap_or(&path);
                    self.coverage.left_out.links.push(name.to_owned());
                } else if !is_unwanted && kind.is_some_and(|kind| kind.is_file()) {
                    (self.visit)(&path)?;
                }
            }
        }
        rules.pop();
        ControlFlow::Continue(())
    }

    /// Whether git tracks the path, or anything below it.
    fn is_tracked(&self, path: &Path) -> bool {
        let look_up = || self.search.tracked.as_ref()?(&self.search.root);
        let Some((top, names)) = self.tracked.get_or_init(look_up) else { return false };
        let Ok(name) = path.strip_prefix(top) else { return false };
        let name = name.as_os_str().as_encoded_bytes();
        let first_from = |start: &[u8]| names.get(names.partition_point(|it| &it[..] < start));
        let below = [name, b"/"].concat();
        first_from(name).is_some_and(|it| it == name)
            || first_from(&below).is_some_and(|it| it.starts_with(&below))
    }

    fn rules_in(&self, folder: &Path) -> Gitignore {
        let mut builder = GitignoreBuilder::new(folder);
        for file in IGNORE_FILES.iter().flat_map(|name| self.source.open(&folder.join(name))) {
            let mut bytes = Vec::new();
            let _ = file.take(MAX_IGNORE_FILE_BYTES).read_to_end(&mut bytes);
            for line in String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').lines() {
                // Git skips a line that it cannot read, too.
                if line.len() <= MAX_RULE_BYTES {
                    let _ = builder.add_line(None, line);
                }
            }
        }
        builder.build().unwrap_or_else(|_| Gitignore::empty())
    }
}

fn ignored(rules: &[Gitignore], path: &Path, is_folder: bool) -> bool {
    let applicable = rules.iter().rev().filter(|rules| path.starts_with(rules.path()));
    let mut verdicts = applicable.map(|rules| rules.matched(path, is_folder));
    verdicts.find(|verdict| !verdict.is_none()).is_some_and(|verdict| verdict.is_ignore())
}
