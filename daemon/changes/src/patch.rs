//! Edits as a list of files, and as a patch that `git apply` takes.

use std::collections::{BTreeSet, HashMap};
use std::fmt::Write as _;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use hermes_proto::methods::{FileChange, FileStatus};
use similar::{ChangeTag, TextDiff};

use super::disk::{FileContent, LINK};
use super::edit::{Blobs, FileEdit, FileVersion};
use super::{binary_patch, display_path};

/// How a patch shows a file that is no text.
#[derive(Clone, Copy, PartialEq)]
pub enum BinaryFormat {
    /// It says only that the file differs.
    Named,
    /// It holds the file, for a repository whose ids are SHA-1 or SHA-256.
    Whole { sha256: bool },
}

pub fn files(blobs: &dyn Blobs, edits: &[FileEdit], top: &Path) -> Result<Vec<FileChange>> {
    pairs(edits).iter().map(|pair| Ok(pair.describe(blobs, top, BinaryFormat::Named)?.0)).collect()
}

/// The old and the new side of one file's patch. They are of different edits if a file was renamed.
pub struct EditPair<'a> {
    from: &'a FileEdit,
    to: &'a FileEdit,
}

/// Pairs up edits. A file counts as renamed if a new file has exactly its bytes.
pub fn pairs(edits: &[FileEdit]) -> Vec<EditPair<'_>> {
    let deleted = edits.iter().filter(|edit| edit.new == FileVersion::Absent);
    let mut deleted = HashMap::<_, _>::from_iter(deleted.map(|edit| (&edit.old, edit)));
    let (mut pairs, mut moved) = (Vec::new(), BTreeSet::new());
    for to in edits {
        let from = if to.old == FileVersion::Absent { deleted.remove(&to.new) } else { None };
        moved.extend(from.map(|from| &from.path));
        pairs.push(EditPair { from: from.unwrap_or(to), to });
    }
    pairs.retain(|pair| !moved.contains(&pair.to.path));
    pairs
}

impl EditPair<'_> {
    pub fn describe(
        &self,
        blobs: &dyn Blobs,
        top: &Path,
        binary: BinaryFormat,
    ) -> Result<(FileChange, String)> {
        let (old, new) = (blobs.content(&self.from.old)?, blobs.content(&self.to.new)?);
        let mut file =
            FileChange { path: display_path(&self.to.path, top), ..FileChange::default() };
        let (from, to) = (&self.from.path, &self.to.path);
        let mut patch = String::new();
        file.status = match (&old, &new) {
            (None, _) => FileStatus::Added,
            (_, None) => FileStatus::Deleted,
            _ if from == to => FileStatus::Modified,
            _ => FileStatus::Renamed,
        };
        if file.status == FileStatus::Renamed {
            file.from = Some(display_path(from, top));
            let [a, b, from, to] = [("a/", from), ("b/", to), ("", from), ("", to)]
                .map(|(side, name)| quoted(side, name, top));
            write!(
                patch,
                "diff --git {a} {b}\nsimilarity index 100%\nrename from {from}\nrename to {to}\n"
            )?;
        } else if matches!((&old, &new), (Some(old), Some(new)) if (old.mode == LINK) != (new.mode == LINK))
        {
            write_patch(&mut patch, &mut file, (to, top), [&old, &None], binary)?;
            write_patch(&mut patch, &mut file, (to, top), [&None, &new], binary)?;
        } else {
            write_patch(&mut patch, &mut file, (to, top), [&old, &new], binary)?;
        }
        Ok((file, patch))
    }
}

fn write_patch(
    patch: &mut String,
    file: &mut FileChange,
    (name, top): (&Path, &Path),
    sides @ [old, new]: [&Option<FileContent>; 2],
    binary: BinaryFormat,
) -> Result<()> {
    let (a, b) = (quoted("a/", name, top), quoted("b/", name, top));
    let mode = |side: &Option<FileContent>| {
        side.as_ref().map(|side| match side.mode {
            LINK => LINK,
            mode if mode & 0o100 == 0 => 0o100_644,
            _ => 0o100_755,
        })
    };
    // Git refuses a header with nothing under it, as for permissions that it cannot express.
    if mode(old) == mode(new)
        && old.as_ref().map(|old| &old.bytes) == new.as_ref().map(|new| &new.bytes)
    {
        return Ok(());
    }
    writeln!(patch, "diff --git {a} {b}")?;
    match (mode(old), mode(new)) {
        (None, Some(mode)) => writeln!(patch, "new file mode {mode:o}")?,
        (Some(mode), None) => writeln!(patch, "deleted file mode {mode:o}")?,
        (Some(old), Some(new)) if old != new => {
            writeln!(patch, "old mode {old:o}\nnew mode {new:o}")?
        }
        _ => {}
    }
    let label =
        |side: &Option<FileContent>, name| if side.is_some() { name } else { "/dev/null".into() };
    let (a, b) = (label(old, a), label(new, b));
    let [old, new] = [old, new].map(|side| side.as_ref().map_or(&[][..], |side| &side.bytes));
    if old == new {
        return Ok(());
    }
    let [Some(old), Some(new)] =
        [old, new].map(|bytes| str::from_utf8(bytes).ok().filter(|_| !bytes.contains(&0)))
    else {
        file.binary = true;
        return match binary {
            BinaryFormat::Named => Ok(writeln!(patch, "Binary files {a} and {b} differ")?),
            BinaryFormat::Whole { sha256 } => binary_patch::write(patch, sides, sha256),
        };
    };
    // Git ends a line at a line feed only.
    let [old, new] = [old, new].map(|text| Vec::from_iter(text.split_inclusive('\n')));
    let diff = TextDiff::configure().timeout(Duration::from_secs(2)).diff_slices(&old, &new);
    let end = |name: &str| if name.contains(' ') { "\t" } else { "" };
    writeln!(patch, "--- {a}{}\n+++ {b}{}", end(&a), end(&b))?;
    for hunk in diff.unified_diff().iter_hunks() {
        writeln!(patch, "{}", hunk.header())?;
        for line in hunk.iter_changes() {
            file.added += usize::from(line.tag() == ChangeTag::Insert);
            file.removed += usize::from(line.tag() == ChangeTag::Delete);
            write!(patch, "{}{}", line.tag(), line.value())?;
            if !line.value().ends_with('\n') {
                patch.push_str("\n\\ No newline at end of file\n");
            }
        }
    }
    Ok(())
}

/// Quotes a name as git does in a patch.
fn quoted(side: &str, name: &Path, top: &Path) -> String {
    let path = name.strip_prefix(top).or_else(|_| name.strip_prefix("/")).unwrap_or(name);
    let odd = |c: char| c.is_control() || c == '"' || c == '\\';
    if let Some(plain) = path.to_str().filter(|text| !text.contains(odd)) {
        return format!("{side}{plain}");
    }
    let escaped = path.as_os_str().as_bytes().iter().map(|&byte| match char::from(byte) {
        c if odd(c) || !c.is_ascii() => format!("\\{byte:03o}"),
        c => c.to_string(),
    });
    format!("\"{side}{}\"", String::from_iter(escaped))
}
