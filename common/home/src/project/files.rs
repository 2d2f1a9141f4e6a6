//! Finding and reading a project's files, without being led to the user's other files.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use super::{Cause, Project};
use crate::secrets::is_secret_file;
use crate::trust::TrustItem;
use crate::{document, skills};

const MAX_DEPTH: usize = 6;
/// How many files and folders are looked at below one folder of definitions.
const MAX_ENTRIES: usize = 2000;

/// A folder of definitions of one kind.
pub(super) struct Source {
    pub folder: PathBuf,
    pub origin: Origin,
}

/// Whose a definition is, and so whose conventions it follows.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Origin {
    Profile,
    Opencode,
    Project,
}

impl Project<'_> {
    /// The project's folders of a kind, such as `commands`, in order of precedence.
    pub(super) fn sources(&self, kind: &str) -> Vec<Source> {
        let mut sources = Vec::new();
        for folder in self.tool_folders() {
            let is_opencode = folder.ends_with(".opencode");
            let origin = if is_opencode { Origin::Opencode } else { Origin::Project };
            sources.push(Source { folder: folder.join(kind), origin });
            if is_opencode {
                sources.push(Source { folder: folder.join(kind.trim_end_matches('s')), origin });
            }
        }
        sources
    }

    /// The project's folders of a kind, and then the profile's.
    pub(super) fn sources_with_profile(&self, kind: &str) -> Vec<Source> {
        let mut sources = self.sources(kind);
        sources.push(Source { folder: self.home.join(kind), origin: Origin::Profile });
        sources
    }

    /// The files below a folder that end in one of `endings`, in order. A folder that holds a
    /// `SKILL.md` has nothing else when that is what is looked for. `seen` has the real paths of
    /// what was found before, since one folder is often a link to another.
    pub(super) fn find(
        &self,
        source: &Source,
        endings: &[&str],
        seen: &mut HashSet<PathBuf>,
    ) -> Vec<PathBuf> {
        let (mut found, mut pending) = (Vec::new(), vec![(source.folder.clone(), 0)]);
        let mut room = MAX_ENTRIES;
        while let Some((path, depth)) = pending.pop() {
            let is_folder = path.is_dir();
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            let is_wanted = is_folder || endings.iter().any(|ending| name.ends_with(ending));
            // A link that leads nowhere is named by `admit`.
            if !is_wanted && (!path.is_symlink() || path.exists()) {
                continue;
            }
            let real = match source.origin {
                Origin::Profile => path.canonicalize().ok(),
                _ => self.admit(&path),
            };
            if !real.is_some_and(|real| seen.insert(real)) {
                continue;
            }
            let skill = path.join(skills::FILE);
            if !is_folder {
                found.push(path);
            } else if endings == [skills::FILE] && depth > 0 && skill.symlink_metadata().is_ok() {
                pending.push((skill, depth + 1));
            } else if depth < MAX_DEPTH {
                let mut children = self.children(&path, room + 1);
                if children.len() > room {
                    children.truncate(room);
                    let reason = format!("only the first {MAX_ENTRIES} entries are read");
                    self.pass_over(&source.folder, Cause::Broken, reason);
                }
                room -= children.len();
                pending.extend(children.into_iter().rev().map(|child| (child, depth + 1)));
            }
        }
        found
    }

    fn children(&self, folder: &Path, most: usize) -> Vec<PathBuf> {
        let entries = fs::read_dir(folder)
            .inspect_err(|error| self.pass_over(folder, Cause::Broken, error.to_string()));
        let is_wanted = |entry: &fs::DirEntry| {
            let name = entry.file_name();
            !name.as_encoded_bytes().starts_with(b".") && name != "node_modules"
        };
        let entries = entries.into_iter().flatten().flatten().filter(is_wanted);
        let mut children = Vec::from_iter(entries.take(most).map(|entry| entry.path()));
        children.sort();
        children
    }

    /// The real path of a file or folder of the project, if it exists and may be read.
    pub(super) fn admit(&self, path: &Path) -> Option<PathBuf> {
        let real = match path.canonicalize() {
            Ok(real) => real,
            Err(error) if path.is_symlink() => {
                self.pass_over(path, Cause::Broken, format!("its link leads nowhere: {error}"));
                return None;
            }
            Err(_) => return None,
        };
        if real == path {
            return Some(real);
        }
        // Within the project too, a link may lead to a key file.
        if path.is_symlink() && !real.is_dir() && !is_like(&real, path) {
            self.pass_over(path, Cause::Broken, "it links to a file of another kind");
            return None;
        }
        let mut steps = Vec::from_iter(path.ancestors().take_while(|step| *step != self.root));
        let mut trusted = Vec::new();
        while let Some(step) = steps.pop() {
            let target = step.canonicalize().ok()?;
            if !trusted.iter().any(|folder| target.starts_with(folder)) {
                if !self.may_lead(step, &target, "it links out of the project") {
                    return None;
                }
                trusted.extend(Some(target).filter(|target| !target.starts_with(&self.root)));
            }
        }
        Some(real)
    }

    /// Whether a link or an import in `file` may be followed to the real path `target`.
    pub(super) fn may_lead(&self, file: &Path, target: &Path, what: &str) -> bool {
        if !target.starts_with(&self.root) {
            let is_trusted = self.trusts(TrustItem::link(&self.root, file, target));
            if !is_trusted {
                self.pass_over(file, Cause::Untrusted, self.needs_trust(what));
            }
            return is_trusted;
        }
        // A confined agent can write such a file, and must not get to read more by it.
        let escapes = self.config.terminal.backend != "local"
            && file.starts_with(&self.cwd)
            && !target.starts_with(&self.cwd);
        if escapes {
            let reason = "it leads out of the folder that the backend confines agents to";
            self.pass_over(file, Cause::Unused, reason);
        }
        !escapes
    }

    pub(super) fn read(&self, path: &Path) -> Option<String> {
        self.or_broken(path, document::read(path).map_err(Into::into))
    }

    pub(super) fn or_broken<T>(&self, path: &Path, result: anyhow::Result<T>) -> Option<T> {
        result.inspect_err(|error| self.pass_over(path, Cause::Broken, format!("{error:#}"))).ok()
    }

    pub(super) fn shadowed(&self, path: &Path, name: &str, winner: &Path) {
        let winner = self.relative(winner).display();
        self.pass_over(path, Cause::Shadowed, format!("`{name}` is taken by {winner}"));
    }
}

/// Whether the target of a link is the kind of file that its name promises.
fn is_like(target: &Path, link: &Path) -> bool {
    let name = target.to_string_lossy().to_lowercase();
    let is_prose = [".md", ".mdc", ".markdown", "rules"].iter().any(|end| name.ends_with(end));
    is_prose || (link.extension().is_some() && target.extension() == link.extension())
}

/// Whether a file is one that no definition may have sent to a model.
pub(super) fn is_private(path: &Path) -> bool {
    is_secret_file(path) || path.iter().any(|part| part == ".git")
}
