//! The paths that a model may have meant, when the one that it gave is not there.

use std::fmt::Write;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use hermes_backend::files::{FileKind, Files, Search};
use tokio_util::sync::CancellationToken;
use unicode_normalization::UnicodeNormalization;

use super::access::{absolute, run_read_only};
use crate::Context;

const MAX_OFFERED: usize = 3;
const TIMEOUT: Duration = Duration::from_secs(2);
/// No file system takes a longer name.
const MAX_NAME_BYTES: usize = 255;
const MIN_SIMILARITY: f64 = 0.7;

/// The error for a path at which there is nothing.
#[derive(Debug)]
pub struct Missing(pub PathBuf);

impl std::fmt::Display for Missing {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} does not exist", self.0.display())
    }
}

impl std::error::Error for Missing {}

/// Adds near names to an error that is about a missing path.
pub async fn offer(cx: &Context<'_>, error: anyhow::Error) -> anyhow::Error {
    let Some(Missing(path)) = error.downcast_ref() else { return error };
    let advice = question(cx, path.clone(), false).await;
    anyhow::anyhow!(
        "{error:#}{}",
        advice.as_deref().unwrap_or("; search_files finds files by name")
    )
}

/// The end of an error that offers near folders, if this one is not there.
pub async fn folders(cx: &Context<'_>, path: &str) -> Option<String> {
    let path = absolute(cx, path).ok()?;
    question(cx, path, true).await
}

async fn question(cx: &Context<'_>, path: PathBuf, only_folders: bool) -> Option<String> {
    let (cwd, cancel) = (cx.cwd(), cx.cancel.clone());
    let names = run_read_only(cx, move |files| {
        let is_folder =
            |path: &Path| files.inspect(path).is_ok_and(|it| it.kind == FileKind::Directory);
        if only_folders && is_folder(&path) {
            return Ok(Vec::new());
        }
        let cwd = files.inspect(&cwd)?.path;
        let finder = Finder { files, cancel: &cancel, deadline: Instant::now() + TIMEOUT };
        let mut near = finder.misspelt(&path);
        if near.is_empty() && path.starts_with(&cwd) {
            near = finder.elsewhere(&path, &cwd);
        }
        near.retain(|near| !only_folders || is_folder(near));
        let relative = |path: &Path| path.strip_prefix(&cwd).unwrap_or(path).display().to_string();
        Ok(Vec::from_iter(near.iter().map(|near| spelled(&relative(near), &relative(&path)))))
    });
    let names = names.await.unwrap_or_default().join(", ");
    (!names.is_empty()).then(|| format!("; did you mean {names}?"))
}

/// A name without the differences of case and Unicode form.
pub fn folded(name: &str) -> String {
    name.nfkc().flat_map(char::to_lowercase).collect()
}

/// A name that looks like what was asked for is also given in escapes, by which it can be typed.
pub fn spelled(name: &str, asked: &str) -> String {
    let is_look_alike = name.nfkc().ne(name.chars()) || asked.nfkc().ne(asked.chars());
    if name.is_ascii() || !is_look_alike {
        return name.to_owned();
    }
    let mut escaped = String::new();
    for unit in name.encode_utf16() {
        let _ = match u8::try_from(unit) {
            Ok(byte @ b' '..=b'~') => escaped.write_char(byte.into()),
            _ => write!(escaped, "\\u{unit:04x}"),
        };
    }
    format!("{name} (in another Unicode form: {escaped})")
}

struct Finder<'a> {
    files: &'a dyn Files,
    cancel: &'a CancellationToken,
    deadline: Instant,
}

impl Finder<'_> {
    /// Goes down from the last folder that exists, taking the nearest names at each level.
    fn misspelt(&self, path: &Path) -> Vec<PathBuf> {
        let exists = |folder: &&Path| {
            Instant::now() > self.deadline
                || self.files.inspect(folder).is_ok_and(|entry| entry.kind == FileKind::Directory)
        };
        let Some(start) = path.ancestors().skip(1).find(exists) else { return Vec::new() };
        let mut found = vec![start.to_owned()];
        for part in path.strip_prefix(start).unwrap_or(path) {
            if part.len() > MAX_NAME_BYTES {
                return Vec::new();
            }
            let (wanted, mut ranked) = (folded(&part.to_string_lossy()), Vec::new());
            for folder in &found {
                self.visit(
                    Search { entries_only: true, ..Search::of(folder, self.deadline) },
                    |entry| {
                        let likeness = likeness(&wanted, &name_of(entry));
                        ranked.extend(
                            (likeness >= MIN_SIMILARITY).then(|| (likeness, entry.to_owned())),
                        );
                    },
                );
            }
            ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
            found = ranked.into_iter().take(MAX_OFFERED).map(|(_, path)| path).collect();
        }
        found
    }

    /// Files of the same name in other folders.
    fn elsewhere(&self, path: &Path, root: &Path) -> Vec<PathBuf> {
        let (wanted, mut found) = (name_of(path), Vec::new());
        self.visit(Search::of(root, self.deadline), |file| {
            found.extend((name_of(file) == wanted).then(|| file.to_owned()));
        });
        let shared_folders =
            |file: &PathBuf| file.iter().filter(|it| path.iter().any(|own| own == *it)).count();
        found.sort_by_cached_key(|file| std::cmp::Reverse(shared_folders(file)));
        found.truncate(MAX_OFFERED);
        found
    }

    fn visit(&self, search: Search, mut each: impl FnMut(&Path)) {
        if Instant::now() < self.deadline {
            // Whatever goes wrong here only means that less is offered.
            let _ = self.files.search(&search, self.cancel, &mut |found| {
                each(found.path);
                ControlFlow::Continue(())
            });
        }
    }
}

fn name_of(path: &Path) -> String {
    folded(&path.file_name().unwrap_or_default().to_string_lossy())
}

fn likeness(wanted: &str, name: &str) -> f64 {
    let stem = |name| Path::new(name).file_stem();
    // One slip is a large share of a name of three letters.
    let is_slip = wanted.len() == 3 && strsim::damerau_levenshtein(wanted, name) == 1;
    let floor = if is_slip || stem(wanted) == stem(name) { MIN_SIMILARITY } else { 0.0 };
    strsim::normalized_damerau_levenshtein(wanted, name).max(floor)
}
