//! The files that a command's text says it will change, as they are on this machine now.

use std::fs;
use std::path::{Path, PathBuf};

use hermes_changes::{CommandTargets, HostAccess, is_cache};

use super::protected_paths::ProtectedPaths;

/// What a wildcard or a copied folder stands for is looked at up to this many files.
const MAX_FILES: usize = 20_000;
/// What is lost in these is nobody's work, unless the project or the user's home lies there.
const TRANSIENT: [&str; 6] = ["/dev", "/proc", "/run", "/sys", "/tmp", "/var/tmp"];

/// What a command does to a path.
#[derive(Clone, Debug, PartialEq)]
pub enum WriteEffect {
    /// It keeps what the file holds, as an append does.
    Touch,
    Overwrite,
    Delete,
    Move,
    /// It puts the files of this folder there.
    CopyFrom(PathBuf),
}

/// Finds the files that these writes would move or destroy. This blocks.
pub fn resolve(
    writes: &[(WriteEffect, PathBuf)],
    protected: &ProtectedPaths,
    reach: HostAccess,
) -> CommandTargets {
    let real = |folder: &Path| folder.canonicalize().unwrap_or_else(|_| folder.into());
    let (workspace, homes) = (real(&protected.workspace), real(protected.hermes.path()));
    let user_homes = Vec::from_iter(protected.user_homes.iter().map(|home| real(home)));
    let matters = |file: &Path| {
        let is_transient = TRANSIENT.iter().any(|folder| file.starts_with(folder))
            && !user_homes.iter().any(|home| file.starts_with(home));
        let is_own = file.starts_with(&workspace)
            && (workspace.starts_with(&homes) || !file.starts_with(&homes));
        (is_own || !(is_transient || file.starts_with(&homes)))
            && !file.ancestors().skip(1).take_while(|up| !workspace.starts_with(up)).any(is_cache)
    };
    let mut targets = CommandTargets::default();
    for (effect, pattern) in writes {
        let removes = matches!(effect, WriteEffect::Delete | WriteEffect::Move);
        let is_literal = wildcard(pattern).is_none() && !matches!(effect, WriteEffect::CopyFrom(_));
        for path in expand(effect, pattern).iter().filter(|path| reach.includes(&workspace, path)) {
            let kind = path.symlink_metadata().map(|about| about.file_type()).ok();
            if removes || !kind.is_some_and(|kind| kind.is_dir()) {
                targets.named.insert(path.clone());
                targets.literal.extend(is_literal.then(|| path.clone()));
                targets.removed.extend(removes.then(|| path.clone()));
            }
            match effect {
                _ if !kind.is_some_and(|kind| kind.is_file() || kind.is_symlink())
                    || !matters(path) =>
                {
                    false
                }
                WriteEffect::Touch => false,
                WriteEffect::Move => targets.moved.insert(path.clone()),
                _ => targets.destroyed.insert(path.clone()),
            };
        }
    }
    targets
}

/// Returns a pattern's text if it has a wildcard, and is not the very name of a file.
fn wildcard(pattern: &Path) -> Option<&str> {
    pattern.to_str().filter(|text| text.contains(['*', '?', '[']) && !pattern.exists())
}

/// The files that a pattern with a wildcard stands for now.
pub fn matches(pattern: &Path) -> Option<Vec<PathBuf>> {
    let options =
        glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
    // To the shell, two stars are one.
    let all = glob::glob_with(&wildcard(pattern)?.replace("**", "*"), options).ok()?;
    Some(all.flatten().take(MAX_FILES).collect())
}

/// The paths that a pattern means, with linked folders resolved. A write also follows a link at the
/// end.
fn expand(effect: &WriteEffect, pattern: &Path) -> Vec<PathBuf> {
    let mut paths = matches(pattern).unwrap_or_else(|| vec![pattern.into()]);
    if let WriteEffect::CopyFrom(source) = effect {
        paths = files_in(source)
            .iter()
            .map(|inner| pattern.join(inner))
            .filter(|path| path.exists())
            .collect();
    }
    let unfollowed = |path: &PathBuf| {
        let (above, real) =
            path.ancestors().skip(1).find_map(|above| Some((above, above.canonicalize().ok()?)))?;
        Some(real.join(path.strip_prefix(above).ok()?))
    };
    let follows = !matches!(effect, WriteEffect::Delete | WriteEffect::Move);
    let followed = paths
        .iter()
        .filter(|path| follows && path.is_symlink())
        .flat_map(|path| path.canonicalize());
    paths.iter().filter_map(unfollowed).chain(followed).collect()
}

/// Lists the files below a folder, by their paths from it.
fn files_in(folder: &Path) -> Vec<PathBuf> {
    let (mut files, mut open) = (Vec::new(), vec![PathBuf::new()]);
    while files.len() < MAX_FILES
        && let Some(inner) = open.pop()
    {
        for entry in fs::read_dir(folder.join(&inner)).into_iter().flatten().flatten() {
            let list = if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                &mut open
            } else {
                &mut files
            };
            list.push(inner.join(entry.file_name()));
        }
    }
    files
}
