//! Working out what has changed since a span opened, from its snapshot and its first versions.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use hermes_proto::ids::ChangeId;
use hermes_proto::methods::ChangeKind;

use super::disk::{self, Name};
use super::firsts::{self, First, Firsts};
use super::record::{Draft, Edit, Kept, Record};
use super::span::{Span, without_snapshot};
use super::store::{Snapshot, Store};
use super::{Changes, SPANS, git, listed};

impl Changes {
    pub(super) fn so_far(&self, span: &Span, key: &str) -> Result<(Draft, Record)> {
        let is_turn = key == span.session.as_str();
        let mut record = Record {
            id: ChangeId::random(),
            kind: if is_turn { ChangeKind::Turn } else { ChangeKind::Delegation },
            session: span.session.clone(),
            subject: key.into(),
            began: span.began,
            top: span.workspace.clone(),
            workspace: span.workspace.clone(),
            notes: span.notes.clone(),
            ..Record::default()
        };
        let (mut draft, mut firsts) =
            (self.draft()?, firsts::all_in(&self.folder(SPANS).join(key)));
        if let Some((repository, before)) = &span.before {
            record.top = Name(repository.top.clone());
            let compared = self
                .store(repository)
                .and_then(|store| compare(&store, span, before, &mut firsts, &mut draft));
            match compared {
                Ok(notes) => record.notes.extend(notes),
                Err(error) => record.notes.push(without_snapshot(&error)),
            }
        }
        for (path, note) in firsts {
            match (First::read(&note).map(|first| first.content), disk::read(&path.0)) {
                (Ok(old), Ok(new)) if old != new => draft.add(path, old, new)?,
                _ => {}
            }
        }
        draft.edits.sort_by(|a, b| a.path.cmp(&b.path));
        // Undoing it takes these merges back too.
        let merges = self.labels().into_iter().take_while(|label| label.ended >= span.began);
        for label in merges.filter(|label| label.session == span.session) {
            let Record { lands, runs, .. } = Kept::load(label.folder)?.record;
            record.runs.extend(runs.into_iter().filter(|(id, _)| lands.contains(id)));
            record.lands.extend(lands);
        }
        Ok((draft, record))
    }
}

/// Drafts what differs from `before`, and leaves in `firsts` only what that snapshot lacks. Gives
/// notes on the files that cannot be covered.
fn compare(
    store: &Store,
    span: &Span,
    before: &Snapshot,
    firsts: &mut Firsts,
    draft: &mut Draft,
) -> Result<Vec<String>> {
    let (top, after) = (&store.repository.top, store.snapshot(&store.project(), span.room)?);
    let mut edits = store.compare(before, &after, top)?;
    let is_left_out = |edit: &Edit| {
        let mut all = before.left_out.iter().chain(&after.left_out);
        all.any(|name| edit.path.0.starts_with(top.join(&name.0)))
    };
    // A file comes and goes with the rules for ignoring it too.
    let is_still_there =
        |edit: &Edit| edit.new.is_none() && matches!(disk::read(&edit.path.0), Ok(Some(_)));
    edits.retain(|edit| !is_left_out(edit) && !is_still_there(edit));
    let mut older = only_uncovered(store, span, &edits, firsts)?;
    if older.iter().any(|file| span.has_seen_edit_of(&file.0)) {
        for (from, to) in renames(store, before, &after)? {
            let is_gone = edits.iter().any(|edit| edit.path == from && edit.new.is_none());
            if is_gone && span.has_seen_edit_of(&to.0) {
                older.remove(&to);
            }
        }
    }
    edits.retain(|edit| !older.contains(&edit.path));
    for edit in &edits {
        firsts.remove(&edit.path);
    }
    if !firsts.is_empty() {
        let whole = |name: &Name| Name(top.join(&name.0));
        let unchanged = store.files(before, |name| firsts.contains_key(&whole(name)))?;
        for (name, ..) in unchanged {
            firsts.remove(&whole(&name));
        }
    }
    let mut lost = store.fetch(edits, draft)?;
    let came_or_went = before.left_out.symmetric_difference(&after.left_out);
    lost.extend(came_or_went.map(|name| Name(top.join(&name.0))));
    let note = |cause: &str, names: Vec<Name>| {
        (!names.is_empty()).then(|| format!("{cause}: {}.", listed(&names, top)))
    };
    let lost = note("Not covered, being too large, unreadable or another repository", lost);
    let older = note("No undo deletes these, which existed before", Vec::from_iter(older));
    Ok(lost.into_iter().chain(older).collect())
}

/// The files that seem added, but are older than the span: they were ignored or out of sight. One
/// that has the bytes of a deleted file was renamed, and does not count.
fn only_uncovered(
    store: &Store,
    span: &Span,
    edits: &[Edit],
    firsts: &Firsts,
) -> Result<BTreeSet<Name>> {
    let new_rules = edits.iter().any(|edit| edit.path.0.ends_with(".gitignore"));
    let mut deleted = BTreeMap::<&str, usize>::new();
    for old in edits.iter().filter(|edit| edit.new.is_none()).flat_map(|edit| &edit.old) {
        *deleted.entry(&old.blob).or_default() += 1;
    }
    let mut found = BTreeSet::new();
    for Edit { path, old, new } in edits {
        let (None, Some(new)) = (old, new) else { continue };
        // The file tools replace a file, so only their note knows its age.
        let blob = match firsts.get(path).and_then(|note| First::read(note).ok()) {
            Some(First { content: Some(content), older }) if older || new_rules => {
                let id = store.git()?.args(["hash-object", "--stdin"]).feed(&content.bytes)?;
                String::from_utf8(id)?.trim().to_owned()
            }
            _ if span.is_younger_than(&path.0) => new.blob.clone(),
            _ => continue,
        };
        match deleted.get_mut(blob.as_str()).filter(|left| **left > 0) {
            Some(left) => *left -= 1,
            None => _ = found.insert(path.clone()),
        }
    }
    Ok(found)
}

/// Old and new paths, by git's likeness. A file that is renamed and then edited in place keeps its age.
fn renames(store: &Store, before: &Snapshot, after: &Snapshot) -> Result<Vec<(Name, Name)>> {
    let options = ["diff-tree", "-r", "-z", "-M25%", "--diff-filter=R", "--name-status"];
    let listed = store.git()?.args(options).args([&before.tree, &after.tree]).run()?;
    let name = |bytes: &[u8]| Name(store.repository.top.join(git::path(bytes)));
    let items = Vec::from_iter(git::items(&listed));
    Ok(items.chunks_exact(3).map(|rename| (name(rename[1]), name(rename[2]))).collect())
}
