//! Showing changes, as a list of files and as a patch that `git apply` takes.

use std::collections::BTreeSet;
use std::fmt::Write as _;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use hermes_proto::methods::{Diff, DiffPart, FileChange, FileStatus};
use similar::{ChangeTag, TextDiff};

use super::disk::{Content, LINK, Name};
use super::record::{Edit, Kept, content};
use super::{Changes, Family, family, listed, refusal, shown};

/// For all patches of one answer, which must fit a message on the socket.
const LONGEST_PATCH: usize = 2 << 20;

impl Changes {
    /// The work that is in worktrees, and else what was changed in place. `id` is whole.
    pub async fn diff(self: &Arc<Self>, family: &Family, id: &str, room: u64) -> Result<Diff> {
        let (session, members) = (family.session.id().clone(), self.members(family, id)?);
        let apart = members.iter().filter(|spec| spec.worktree);
        let apart = Vec::from_iter(apart.map(|spec| (spec.id.clone(), spec.goal.clone())));
        let in_place = members.iter().find(|spec| !spec.worktree);
        let is_session = id == session.as_str();
        let key = match in_place {
            Some(spec) if !is_session && !family.within(spec).is_empty() => {
                let above = &family.within(spec)[0];
                return Err(refusal(format!("{id} works in the worktree of {above}; diff that")));
            }
            Some(spec) if !is_session => family::delegation(spec),
            _ => id,
        };
        // One snapshot covers all siblings, so only the file tools know whose a change is.
        let siblings = family.members(key).into_iter().filter(|spec| !spec.worktree).count();
        let own = in_place.filter(|spec| spec.id.as_str() == id && siblings > 1);
        let own =
            own.map(|spec| family.state(&spec.id).map(|state| state.run.files_changed.clone()));
        let own: Option<BTreeSet<String>> = own.transpose()?;
        let wants_record = apart.is_empty() || (in_place.is_some() && !is_session);
        let (span, id, key) = (self.span(key).await, id.to_owned(), key.to_owned());
        self.work(move |changes| {
            let mut page = Page { diff: Diff::default(), room: LONGEST_PATCH };
            for (agent, goal) in apart {
                let Some(worktree) = changes.worktree(&session, &agent)? else { continue };
                if worktree.merged && is_session {
                    continue;
                }
                let worktree = changes.refresh(worktree, room)?;
                let (store, top) = (changes.store(&worktree.repository)?, &worktree.fence.own);
                for (_, base, result) in worktree.open_runs() {
                    let mut draft = changes.draft()?;
                    let lost = store.fetch(store.compare(base, result, top)?, &mut draft)?;
                    page.diff.notes.extend(
                        (!lost.is_empty()).then(|| format!("Not shown: {}.", listed(&lost, top))),
                    );
                    page.add(
                        agent.as_str(),
                        Some(goal.clone()),
                        draft.folder(),
                        &draft.edits,
                        top,
                    )?;
                }
                let notes = &mut page.diff.notes;
                notes.extend(worktree.check_whole().err().map(|error| format!("{error}.")));
                notes.extend(worktree.merged.then(|| format!("{agent} has been merged.")));
            }
            let wants_record = wants_record || (is_session && page.diff.parts.is_empty());
            if !wants_record {
                return Ok(page.diff);
            }
            let live = span.map(|span| changes.so_far(&span, &key)).transpose()?;
            let fits = |kept: &Kept| {
                is_session || kept.record.subject == key || kept.record.id.as_str() == key
            };
            let kept = changes.records(&session).into_iter().find(fits);
            let (folder, edits, record) = match (&live, &kept) {
                (Some((draft, record)), _) => (draft.folder(), &draft.edits, record),
                (None, Some(Kept { folder, record })) => (&**folder, &record.edits, record),
                (None, None) => return Ok(page.diff),
            };
            let mut edits = edits.clone();
            if let Some(own) = own {
                edits.retain(|edit| own.contains(&*edit.path.0.to_string_lossy()));
                let note = format!(
                    "Its siblings shared its files; `hermes diff {key}` adds what commands changed."
                );
                page.diff.notes.push(note);
            }
            if is_session && live.is_none() {
                page.diff
                    .notes
                    .push(format!("This is the session's latest change, {}.", record.id));
            }
            page.diff.notes.extend(record.notes.iter().cloned());
            page.add(&id, None, folder, &edits, &record.top.0)?;
            Ok(page.diff)
        })
        .await
    }
}

struct Page {
    diff: Diff,
    room: usize,
}

impl Page {
    fn add(
        &mut self,
        id: &str,
        goal: Option<String>,
        folder: &Path,
        edits: &[Edit],
        top: &Path,
    ) -> Result<()> {
        let mut part = DiffPart { id: id.into(), goal, ..DiffPart::default() };
        for pair in pairs(folder, edits)? {
            let (file, patch) = pair.describe(folder, top)?;
            match self.room.checked_sub(patch.len()) {
                Some(left) => (self.room, ()) = (left, part.patch.push_str(&patch)),
                None => self.diff.truncated = true,
            }
            part.files.push(file);
        }
        self.diff.parts.push(part);
        Ok(())
    }
}

pub fn files(folder: &Path, edits: &[Edit], top: &Path) -> Result<Vec<FileChange>> {
    pairs(folder, edits)?.iter().map(|pair| Ok(pair.describe(folder, top)?.0)).collect()
}

/// The two sides are of different edits if a file was renamed.
struct Pair<'a> {
    from: &'a Edit,
    to: &'a Edit,
}

/// A file counts as renamed if another has its very bytes.
fn pairs<'a>(folder: &Path, edits: &'a [Edit]) -> Result<Vec<Pair<'a>>> {
    use std::hash::BuildHasher;
    let (hasher, mut deleted) = (std::hash::RandomState::new(), std::collections::HashMap::new());
    let key = |version| {
        let found = content(folder, version)?.filter(|found| !found.bytes.is_empty());
        anyhow::Ok(found.map(|found| hasher.hash_one((found.mode, found.bytes))))
    };
    for edit in edits.iter().filter(|edit| edit.new.is_none()) {
        deleted.extend(key(&edit.old)?.map(|key| (key, edit)));
    }
    let (mut pairs, mut moved) = (Vec::new(), BTreeSet::new());
    for to in edits {
        let added = to.old.is_none() && !deleted.is_empty();
        let from = if added { key(&to.new)?.and_then(|key| deleted.remove(&key)) } else { None };
        moved.extend(from.map(|from| &from.path));
        pairs.push(Pair { from: from.unwrap_or(to), to });
    }
    pairs.retain(|pair| !moved.contains(&pair.to.path));
    Ok(pairs)
}

impl Pair<'_> {
    fn describe(&self, folder: &Path, top: &Path) -> Result<(FileChange, String)> {
        let (old, new) = (content(folder, &self.from.old)?, content(folder, &self.to.new)?);
        let mut file = FileChange { path: shown(&self.to.path, top), ..FileChange::default() };
        let (from, to) = (&self.from.path, &self.to.path);
        let mut patch = String::new();
        file.status = match (&old, &new) {
            (None, _) => FileStatus::Added,
            (_, None) => FileStatus::Deleted,
            _ if from == to => FileStatus::Modified,
            _ => FileStatus::Renamed,
        };
        if file.status == FileStatus::Renamed {
            file.from = Some(shown(from, top));
            let [a, b, from, to] = [("a/", from), ("b/", to), ("", from), ("", to)]
                .map(|(side, name)| quoted(side, name, top));
            write!(
                patch,
                "diff --git {a} {b}\nsimilarity index 100%\nrename from {from}\nrename to {to}\n"
            )?;
        } else if matches!((&old, &new), (Some(old), Some(new)) if (old.mode == LINK) != (new.mode == LINK))
        {
            write_patch(&mut patch, &mut file, (to, top), &old, &None)?;
            write_patch(&mut patch, &mut file, (to, top), &None, &new)?;
        } else {
            write_patch(&mut patch, &mut file, (to, top), &old, &new)?;
        }
        Ok((file, patch))
    }
}

fn write_patch(
    patch: &mut String,
    file: &mut FileChange,
    (name, top): (&Name, &Path),
    old: &Option<Content>,
    new: &Option<Content>,
) -> Result<()> {
    let (a, b) = (quoted("a/", name, top), quoted("b/", name, top));
    writeln!(patch, "diff --git {a} {b}")?;
    let mode = |side: &Option<Content>| {
        side.as_ref().map(|side| if side.mode == LINK { LINK } else { 0o100_000 | side.mode })
    };
    match (mode(old), mode(new)) {
        (None, Some(mode)) => writeln!(patch, "new file mode {mode:o}")?,
        (Some(mode), None) => writeln!(patch, "deleted file mode {mode:o}")?,
        (Some(old), Some(new)) if old != new => {
            writeln!(patch, "old mode {old:o}\nnew mode {new:o}")?
        }
        _ => {}
    }
    let label =
        |side: &Option<Content>, name| if side.is_some() { name } else { "/dev/null".into() };
    let (a, b) = (label(old, a), label(new, b));
    let [old, new] = [old, new].map(|side| side.as_ref().map_or(&[][..], |side| &side.bytes));
    if old == new {
        return Ok(());
    }
    let [Some(old), Some(new)] =
        [old, new].map(|bytes| str::from_utf8(bytes).ok().filter(|_| !bytes.contains(&0)))
    else {
        file.binary = true;
        return Ok(writeln!(patch, "Binary files {a} and {b} differ")?);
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

/// As git writes a name in a patch.
fn quoted(side: &str, name: &Name, top: &Path) -> String {
    let path = name.0.strip_prefix(top).or_else(|_| name.0.strip_prefix("/")).unwrap_or(&name.0);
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
