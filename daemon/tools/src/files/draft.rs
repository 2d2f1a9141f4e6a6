//! How `write_file` and `patch` change files: ask if need be, lock the files against other agents,
//! work on a draft in memory, and then apply all of it or none.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail, ensure};
use encoding_rs::Encoding;
use hermes_backend::capture::create_private;
use hermes_backend::files::{Expected, FileChange, FileEntry, FileKind, Files};
use hermes_core::file_view::{AccessKind, ContentHash, FileAccess, FileView};
use hermes_core::tool::Output;
use hermes_home::secrets::Masker;
use hermes_proto::text::tail;
use serde_json::Value;

use super::access::{expect_file, inspect, run_read_only, run_recorded};
use super::locks::PathLocks;
use super::near_names::Missing;
use super::overwrite::{OverwritePermit, SeenContent};
use super::{edit_hunks, syntax};
use crate::{Context, ToolOutcome, guard};

pub const MAX_FILE_BYTES: u64 = 16 << 20;
/// The limit for all the files of one call together.
const MAX_DRAFT_BYTES: usize = 128 << 20;
/// The folder, among the session's files, that keeps copies of files that were replaced unread.
const BACKUP_FOLDER: &str = "replaced";

/// Runs `work`, which may touch the files at `paths` and gives the call's result. `description` is
/// what a person sees if they are asked.
pub async fn edit(
    cx: &Context<'_>,
    paths: Vec<PathBuf>,
    description: impl FnOnce() -> String + Send,
    work: impl FnOnce(&mut Draft<'_>) -> Result<Value> + Send + 'static,
) -> Result<ToolOutcome> {
    let own_files =
        if cx.backend.is_host() { vec![cx.home.config(), cx.home.dotenv()] } else { Vec::new() };
    let names = run_read_only(cx, move |files| {
        let mut names = BTreeSet::new();
        for path in paths {
            let real = inspect(files, &path)?.path;
            // The config may be a link into a folder of dotfiles.
            let leads_here = |own: &&PathBuf| files.inspect(own).is_ok_and(|own| own.path == real);
            names.extend(own_files.iter().find(leads_here).cloned());
            names.extend([resolve_parent(files, &path)?, real, path]);
        }
        Ok(names)
    });
    let names = names.await?;
    if let Some(outcome) = guard::file_changes(cx, &names, description) {
        return Ok(outcome);
    }
    let seen = SeenContent::load(cx, Vec::from_iter(names.iter().cloned())).await?;
    let (masker, cancel) = (cx.masker.clone(), cx.cancel.clone());
    let backups = cx.home.session_files(cx.session).join(BACKUP_FOLDER);
    let by_script = cx.script_accesses.is_some();
    let output = run_recorded(cx, move |files, write| {
        let locks = PathLocks::acquire(names);
        let (masker, seen, loaded, edits) = (&masker, &seen, HashMap::new(), Vec::new());
        let mut draft =
            Draft { files, locks: &locks, masker, seen, loaded, edits, unresolved_mask: None };
        let mut result = work(&mut draft).context("nothing was changed")?;
        ensure!(!cancel.is_cancelled(), "stopped; nothing was changed");
        if let Some(mask) = &draft.unresolved_mask {
            // Such a file is likely to take the place of the one with the real values.
            let mut names = draft.edits.iter().filter_map(|edit| edit.path.file_name()?.to_str());
            ensure!(
                !names.any(hermes_home::secrets::is_dotenv),
                "nothing was changed: {mask} would stand in place of its secret; copy the file with cp, and then edit the copy"
            );
        }
        let accesses = draft.edits.iter().filter_map(|edit| edit.access(by_script)).collect();
        draft.edits.retain(DraftEdit::changes_anything);
        let applied = draft.protect(&backups).and_then(|()| draft.apply(write));
        if applied.is_err() {
            draft
                .edits
                .iter()
                .flat_map(|edit| &edit.backup)
                .for_each(|copy| _ = fs::remove_file(copy));
        }
        let files_changed = applied.context("nothing was changed")?;
        let unresolved = draft.unresolved_mask.iter().map(|mask| {
            format!(
                "{mask} was written as it stands. To copy a secret to another file, use a command."
            )
        });
        let warnings =
            Vec::from_iter(draft.edits.iter().flat_map(DraftEdit::warnings).chain(unresolved));
        if !warnings.is_empty() {
            result["warning"] = warnings.join(" ").into();
        }
        if let Some(report) = syntax::report(&draft.edits) {
            result["syntax_error"] = report.into();
        }
        let edits = edit_hunks::of(&draft.edits, masker);
        Ok(Output { files_changed, accesses, edits, ..Output::json(&result) })
    });
    Ok(output.await?.into())
}

/// The changes of one call, held in memory until all of them can be applied.
pub struct Draft<'a> {
    pub files: &'a dyn Files,
    pub masker: &'a Masker,
    locks: &'a PathLocks,
    seen: &'a SeenContent,
    /// Each file is read once, so that what is checked, edited and replaced is one version.
    loaded: HashMap<PathBuf, Vec<u8>>,
    pub edits: Vec<DraftEdit>,
    unresolved_mask: Option<String>,
}

/// One file of a draft, with its content before and after the call.
#[derive(Default)]
pub struct DraftEdit {
    pub path: PathBuf,
    pub existed: bool,
    /// None if there was no file, or it could not be read.
    pub old: Option<Vec<u8>>,
    pub load_error: Option<String>,
    /// None to remove the file.
    pub new: Option<Vec<u8>>,
    pub moved_from: Option<PathBuf>,
    /// The encoding that the agent named, if it named one.
    pub encoding: Option<&'static Encoding>,
    /// When the old file last changed.
    pub modified: Option<f64>,
    /// A copy of an old file that the agent had not seen.
    pub backup: Option<PathBuf>,
    hard_links: u64,
    /// The path is a symbolic link, and the link itself goes.
    is_link: bool,
    /// The old content is dropped as a whole, and not edited or moved.
    discards_old: bool,
    is_moved_away: bool,
    /// The agent gave all of the new content.
    is_given_whole: bool,
}

impl DraftEdit {
    pub fn changes_anything(&self) -> bool {
        self.existed != self.new.is_some() || (self.existed && self.old != self.new)
    }

    fn access(&self, by_script: bool) -> Option<FileAccess> {
        let kind = match self.new.as_deref().map(ContentHash::of) {
            None => AccessKind::Removed,
            Some(hash) if self.is_given_whole => AccessKind::Wrote(FileView {
                hash: Some(hash),
                encoding: self.encoding.map(|named| named.name().to_owned()),
                ..FileView::default()
            }),
            // Under its new name, the file has not been read.
            Some(_) if self.moved_from.is_some() => AccessKind::Removed,
            Some(to) => AccessKind::Patched { from: ContentHash::of(self.old.as_ref()?), to },
        };
        Some(FileAccess { path: self.path.clone(), kind, by_script })
    }

    fn warnings(&self) -> impl Iterator<Item = String> {
        let path = self.path.display();
        let backup = self.backup.as_ref().map(|copy| {
            format!("You had not read all of {path}; what it held is kept in {}.", copy.display())
        });
        let others = if self.new.is_some() { self.hard_links.saturating_sub(1) } else { 0 };
        let split = (others > 0).then(|| {
            format!(
                "{path} had {others} other hard link(s). They keep the old content, and are no \
                 longer the same file."
            )
        });
        backup.into_iter().chain(split)
    }
}

impl Draft<'_> {
    pub fn exists(&self, path: &Path) -> Result<bool> {
        let entry = inspect(self.files, path)?;
        Ok(self
            .edit_of(&entry.path)
            .map_or(entry.kind != FileKind::Missing, |edit| edit.new.is_some()))
    }

    /// The file as the draft has it so far.
    pub fn read(&mut self, path: &Path) -> Result<Vec<u8>> {
        let entry = inspect(self.files, path)?;
        match self.edit_of(&entry.path) {
            Some(DraftEdit { new: Some(content), .. }) => Ok(content.clone()),
            Some(_) => bail!("{} is gone by this point of the patch", path.display()),
            None => self.load(&entry),
        }
    }

    /// The encoding that the agent has named before for a file that the draft has read.
    pub fn known_encoding(&self, path: &Path) -> Result<Option<&'static Encoding>> {
        let path = inspect(self.files, path)?.path;
        Ok(self.loaded.get(&path).and_then(|content| self.seen.encoding(&path, content)))
    }

    /// `new`, with the secrets of `old` in the place of their masks.
    pub fn unmask(&mut self, old: &[u8], new: &[u8]) -> Result<Vec<u8>> {
        let restored = self.masker.restore(old, new)?;
        self.unresolved_mask = self.unresolved_mask.take().or(restored.unresolved);
        Ok(restored.text)
    }

    /// Like [`Self::unmask`], with the secrets of a file that the draft may have removed.
    pub fn unmask_for(
        &mut self,
        path: &Path,
        new: &str,
        encoding: Option<&'static Encoding>,
    ) -> Result<String> {
        let old = self.edit_of(&self.target(path)?).and_then(|edit| edit.old.as_deref());
        let old = super::encoding::display(old.unwrap_or_default(), encoding);
        Ok(String::from_utf8(self.unmask(old.as_bytes(), new.as_bytes())?)?)
    }

    /// Takes an edited version of what [`Self::read`] gave. Writes through links, and returns the
    /// file's own path.
    pub fn write(
        &mut self,
        path: &Path,
        content: Vec<u8>,
        encoding: Option<&'static Encoding>,
    ) -> Result<PathBuf> {
        let edit = self.set(&self.target(path)?, Some(content))?;
        edit.encoding = encoding;
        Ok(edit.path.clone())
    }

    /// Like [`Self::write`], for content that replaces the file as a whole.
    pub fn replace(
        &mut self,
        path: &Path,
        content: Vec<u8>,
        encoding: Option<&'static Encoding>,
    ) -> Result<PathBuf> {
        let edit = self.set(&self.target(path)?, Some(content))?;
        // A file that was moved away first has lost nothing.
        edit.discards_old |= edit.existed && !edit.is_moved_away;
        (edit.encoding, edit.is_given_whole) = (encoding, true);
        Ok(edit.path.clone())
    }

    /// Removes a link, and not what it leads to.
    pub fn remove(&mut self, path: &Path) -> Result<()> {
        let edit = self.unlink(path)?;
        edit.discards_old = true;
        // What a move brought here goes too, so its source must be checked like a deletion.
        let source = edit.moved_from.take();
        if let Some(source) = self.edits.iter_mut().find(|edit| Some(&edit.path) == source.as_ref())
        {
            source.discards_old = true;
        }
        Ok(())
    }

    pub fn rename(
        &mut self,
        from: &Path,
        to: &Path,
        content: Vec<u8>,
        encoding: Option<&'static Encoding>,
    ) -> Result<()> {
        let source = inspect(self.files, from)?;
        let old = self.unlink(from)?;
        old.is_moved_away = true;
        let (origin, hard_links) = (old.moved_from.take(), old.hard_links);
        ensure!(!self.exists(to)?, "{} exists already; delete it first", to.display());
        let edit = self.set(&inspect(self.files, to)?.path, Some(content))?;
        edit.moved_from = origin.or((source.kind == FileKind::File).then_some(source.path));
        (edit.encoding, edit.hard_links, edit.is_given_whole) = (encoding, hard_links, false);
        Ok(())
    }

    fn unlink(&mut self, path: &Path) -> Result<&mut DraftEdit> {
        ensure!(self.exists(path)?, Missing(path.into()));
        self.set(&resolve_parent(self.files, path)?, None)
    }

    fn target(&self, path: &Path) -> Result<PathBuf> {
        // A link that the draft has removed must not be followed.
        let name = resolve_parent(self.files, path)?;
        Ok(if self.edit_of(&name).is_some() { name } else { inspect(self.files, path)?.path })
    }

    fn set(&mut self, path: &Path, new: Option<Vec<u8>>) -> Result<&mut DraftEdit> {
        ensure!(self.locks.contains(path), "{} moved meanwhile; try again", path.display());
        let sizes =
            self.edits.iter().flat_map(|edit| [&edit.old, &edit.new]).flatten().map(Vec::len);
        ensure!(sizes.sum::<usize>() <= MAX_DRAFT_BYTES, "the files are too large for one call");
        let index =
            self.edits.iter().position(|edit| edit.path == path).unwrap_or(self.edits.len());
        if index == self.edits.len() {
            let entry = inspect(self.files, path)?;
            let existed = entry.kind != FileKind::Missing;
            if existed {
                expect_file(&entry)?;
            }
            let (old, is_link) = (self.load(&entry), entry.path != path);
            self.edits.push(DraftEdit {
                path: path.into(),
                existed,
                load_error: old.as_ref().err().map(|error| format!("{error:#}")),
                old: old.ok(),
                modified: entry.modified,
                hard_links: if is_link { 0 } else { entry.links },
                is_link,
                ..DraftEdit::default()
            });
        }
        self.edits[index].new = new;
        Ok(&mut self.edits[index])
    }

    fn edit_of(&self, path: &Path) -> Option<&DraftEdit> {
        self.edits.iter().find(|edit| edit.path == path)
    }

    fn load(&mut self, entry: &FileEntry) -> Result<Vec<u8>> {
        if let Some(content) = self.loaded.get(&entry.path) {
            return Ok(content.clone());
        }
        expect_file(entry)?;
        let path = entry.path.display();
        let mut content = Vec::new();
        if entry.size <= MAX_FILE_BYTES {
            let file = self.files.open(&entry.path);
            let read =
                file.and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut content));
            read.with_context(|| format!("cannot read {path}"))?;
        }
        let size = entry.size.max(content.len() as u64);
        ensure!(size <= MAX_FILE_BYTES, "{path} is larger than 16 MiB; edit it in the terminal");
        self.loaded.insert(entry.path.clone(), content.clone());
        Ok(content)
    }

    /// Refuses to destroy what the agent has not seen, or keeps a copy of it in `folder`.
    fn protect(&mut self, folder: &Path) -> Result<()> {
        let at_risk = |edit: &&mut DraftEdit| edit.existed && edit.discards_old && !edit.is_link;
        for edit in self.edits.iter_mut().filter(at_risk) {
            if self.seen.check(edit, self.masker)? == OverwritePermit::WithBackup {
                let name = edit.path.file_name().unwrap_or_default().to_string_lossy();
                let copy = folder.join(format!("{:08x}-{}", fastrand::u32(..), tail(&name, 200)));
                let mut file = create_private(&copy)?;
                edit.backup = Some(copy);
                let old = edit.old.as_deref().unwrap_or_default();
                let saved = file.write_all(old).and_then(|()| file.sync_all());
                saved.context("cannot keep a copy of the old file")?;
            }
        }
        Ok(())
    }

    fn apply(&self, write: &dyn Fn(&[FileChange]) -> Result<()>) -> Result<Vec<String>> {
        let mut changes = Vec::new();
        for edit in &self.edits {
            let expected = match &edit.old {
                _ if !edit.existed => Expected::Nothing,
                Some(old) if !edit.is_link => Expected::Content(ContentHash::of(old)),
                _ => Expected::Anything,
            };
            let (path, like) = (edit.path.clone(), edit.moved_from.clone());
            changes.push(match edit.new.clone() {
                Some(content) => FileChange::Write { path, content, like, expected },
                None => FileChange::Remove { path, expected },
            });
        }
        // Removals go last, so that a crash in the middle of a move loses no file.
        changes.sort_by_key(|change| matches!(change, FileChange::Remove { .. }));
        write(&changes)?;
        Ok(changes.iter().map(|change| change.path().to_string_lossy().into_owned()).collect())
    }
}

/// The path with the links among its folders followed, but not one at its end.
fn resolve_parent(files: &dyn Files, path: &Path) -> Result<PathBuf> {
    match (path.parent(), path.file_name()) {
        (Some(folder), Some(name)) => Ok(inspect(files, folder)?.path.join(name)),
        _ => Ok(inspect(files, path)?.path),
    }
}
