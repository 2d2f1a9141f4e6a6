//! How `write_file` and `patch` change files: ask if need be, hold the files against other agents,
//! work on a draft in memory, and then apply all of it or none.

use std::collections::BTreeSet;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::{Condvar, Mutex, PoisonError};

use anyhow::{Context as _, Result, bail, ensure};
use serde_json::Value;

use super::file_access::{change, expect_file, inspect, look};
use super::{Context, Outcome, Output, guard};
use crate::backend::files::{Change, Entry, Files, Kind};
use crate::changes::Spans;
use crate::secrets::{MASK, Masker};

const LARGEST_FILE: u64 = 16 << 20;
/// For all the files of one call together.
const LARGEST_DRAFT: usize = 128 << 20;

/// Runs `work`, which may touch the files at `paths` and gives the call's result. `description` is
/// what a person sees if they are asked.
pub async fn edit(
    cx: &Context<'_>,
    paths: Vec<PathBuf>,
    description: impl FnOnce() -> String + Send,
    work: impl FnOnce(&mut Draft<'_>) -> Result<Value> + Send + 'static,
) -> Result<Outcome> {
    let own_files =
        if cx.backend.is_host() { vec![cx.home.config(), cx.home.dotenv()] } else { Vec::new() };
    let names = look(cx, move |files| {
        let mut names = BTreeSet::new();
        for path in paths {
            let real = inspect(files, &path)?.path;
            // The config may be a link into a folder of dotfiles.
            let leads_here = |own: &&PathBuf| files.inspect(own).is_ok_and(|own| own.path == real);
            names.extend(own_files.iter().find(leads_here).cloned());
            names.extend([unfollowed(files, &path)?, real, path]);
        }
        Ok(names)
    });
    let names = names.await?;
    if let Some(outcome) = guard::file_changes(cx, &names, description) {
        return Ok(outcome);
    }
    let (masker, cancel) = (cx.masker.clone(), cx.cancel.clone());
    let (changes, session, agent) = (cx.changes.clone(), cx.session.clone(), cx.agent.clone());
    let output = change(cx, move |files, spans| {
        let held = Held::take(names);
        let mut draft = Draft { files, held: &held, masker: &masker, edits: Vec::new() };
        let mut result = work(&mut draft).context("nothing was changed")?;
        ensure!(!cancel.is_cancelled(), "stopped; nothing was changed");
        let files_changed = draft.apply(spans).context("nothing was changed")?;
        let stale = files_changed.iter().filter_map(|path| {
            let other = changes.siblings.edited(&session, &agent, Path::new(path))?;
            Some(format!("{other} changed {path} after you read it."))
        });
        let stale = Vec::from_iter(stale).join(" ");
        if !stale.is_empty() {
            let advice = "Read it again, and put back what your edit has undone of theirs.";
            result["warning"] = format!("{stale} {advice}").into();
        }
        Ok(Output { files_changed, ..Output::json(&result) })
    });
    Ok(output.await?.into())
}

pub struct Draft<'a> {
    pub files: &'a dyn Files,
    pub masker: &'a Masker,
    held: &'a Held,
    pub edits: Vec<Edit>,
}

pub struct Edit {
    pub path: PathBuf,
    pub existed: bool,
    /// None if there was no file, or it could not be read.
    pub old: Option<Vec<u8>>,
    /// None to remove the file.
    pub new: Option<Vec<u8>>,
    moved_from: Option<PathBuf>,
}

impl Edit {
    pub fn changes_anything(&self) -> bool {
        self.existed != self.new.is_some() || (self.existed && self.old != self.new)
    }
}

impl Draft<'_> {
    pub fn exists(&self, path: &Path) -> Result<bool> {
        let entry = inspect(self.files, path)?;
        Ok(self.edit_of(&entry.path).map_or(entry.kind != Kind::Missing, |edit| edit.new.is_some()))
    }

    /// The file as the draft has it so far.
    pub fn read(&self, path: &Path) -> Result<Vec<u8>> {
        let entry = inspect(self.files, path)?;
        match self.edit_of(&entry.path) {
            Some(Edit { new: Some(content), .. }) => Ok(content.clone()),
            Some(_) => bail!("{} is gone by this point of the patch", path.display()),
            None => self.load(&entry),
        }
    }

    /// Writes through links, and returns the file's own path.
    pub fn write(&mut self, path: &Path, content: Vec<u8>) -> Result<PathBuf> {
        // A link that the draft has removed leads nowhere any more.
        let name = unfollowed(self.files, path)?;
        let path =
            if self.edit_of(&name).is_some() { name } else { inspect(self.files, path)?.path };
        self.set(&path, Some(content))?;
        Ok(path)
    }

    /// Removes a link, and not what it leads to.
    pub fn remove(&mut self, path: &Path) -> Result<()> {
        ensure!(self.exists(path)?, "{} does not exist", path.display());
        self.set(&unfollowed(self.files, path)?, None).map(drop)
    }

    pub fn rename(&mut self, from: &Path, to: &Path, content: Vec<u8>) -> Result<()> {
        let source = inspect(self.files, from)?;
        self.remove(from)?;
        ensure!(!self.exists(to)?, "{} exists already; delete it first", to.display());
        let edit = self.set(&inspect(self.files, to)?.path, Some(content))?;
        edit.moved_from = (source.kind == Kind::File).then_some(source.path);
        Ok(())
    }

    fn set(&mut self, path: &Path, new: Option<Vec<u8>>) -> Result<&mut Edit> {
        ensure!(self.held.0.contains(path), "{} moved meanwhile; try again", path.display());
        let sizes =
            self.edits.iter().flat_map(|edit| [&edit.old, &edit.new]).flatten().map(Vec::len);
        ensure!(sizes.sum::<usize>() <= LARGEST_DRAFT, "the files are too large for one call");
        let index =
            self.edits.iter().position(|edit| edit.path == path).unwrap_or(self.edits.len());
        if index == self.edits.len() {
            let entry = inspect(self.files, path)?;
            let existed = entry.kind != Kind::Missing;
            if existed {
                expect_file(&entry)?;
            }
            let old = self.load(&entry).ok();
            self.edits.push(Edit { path: path.into(), existed, old, new: None, moved_from: None });
        }
        self.edits[index].new = new;
        Ok(&mut self.edits[index])
    }

    fn edit_of(&self, path: &Path) -> Option<&Edit> {
        self.edits.iter().find(|edit| edit.path == path)
    }

    fn load(&self, entry: &Entry) -> Result<Vec<u8>> {
        expect_file(entry)?;
        let path = entry.path.display();
        let mut content = Vec::new();
        if entry.size <= LARGEST_FILE {
            let file = self.files.open(&entry.path);
            let read = file.and_then(|file| file.take(LARGEST_FILE + 1).read_to_end(&mut content));
            read.with_context(|| format!("cannot read {path}"))?;
        }
        let size = entry.size.max(content.len() as u64);
        ensure!(size <= LARGEST_FILE, "{path} is larger than 16 MiB; edit it in the terminal");
        Ok(content)
    }

    fn apply(self, spans: &Spans) -> Result<Vec<String>> {
        let mut changes = Vec::new();
        for edit in self.edits.into_iter().filter(Edit::changes_anything) {
            ensure!(
                !masks_a_secret(&edit, self.masker),
                "{MASK} stands for a secret in {}, which this would overwrite; use patch on the \
                 other lines only",
                edit.path.display()
            );
            spans.keep(&edit.path).context("cannot keep the old version for an undo")?;
            changes.push(match edit.new {
                Some(content) => Change::Write { path: edit.path, content, like: edit.moved_from },
                None => Change::Remove { path: edit.path },
            });
        }
        // Removals go last, so that a crash in the middle of a move loses no file.
        changes.sort_by_key(|change| matches!(change, Change::Remove { .. }));
        self.files.apply(&changes)?;
        Ok(changes.iter().map(|change| change.path().to_string_lossy().into_owned()).collect())
    }
}

/// Whether a secret goes, and the mask that the model saw in its place comes.
fn masks_a_secret(edit: &Edit, masker: &Masker) -> bool {
    let masks = |text: &[u8]| memchr::memmem::find_iter(text, MASK).count();
    let secrets = |text: &[u8]| {
        masks(masker.mask(&String::from_utf8_lossy(text)).as_bytes()).saturating_sub(masks(text))
    };
    match (&edit.old, &edit.new) {
        (Some(old), Some(new)) => masks(new) > masks(old) && secrets(new) < secrets(old),
        (None, Some(new)) => edit.existed && masks(new) > 0,
        (_, None) => false,
    }
}

/// The path with the links among its folders followed, but not one at its end.
fn unfollowed(files: &dyn Files, path: &Path) -> Result<PathBuf> {
    match (path.parent(), path.file_name()) {
        (Some(folder), Some(name)) => Ok(inspect(files, folder)?.path.join(name)),
        _ => Ok(inspect(files, path)?.path),
    }
}

/// Files that no other call may change meanwhile. Taking all at once rules out a deadlock.
struct Held(BTreeSet<PathBuf>);

static HELD: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());
static RELEASED: Condvar = Condvar::new();

impl Held {
    fn take(paths: BTreeSet<PathBuf>) -> Self {
        let held = HELD.lock().unwrap_or_else(PoisonError::into_inner);
        let held = RELEASED.wait_while(held, |held| !held.is_disjoint(&paths));
        held.unwrap_or_else(PoisonError::into_inner).extend(paths.iter().cloned());
        Self(paths)
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        HELD.lock().unwrap_or_else(PoisonError::into_inner).retain(|path| !self.0.contains(path));
        RELEASED.notify_all();
    }
}
