//! Working out what an undo does to each file, and which files it must leave.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use anyhow::Result;
use hermes_proto::methods::LeftBecause;

use super::log::LoggedEdit;
use crate::disk::{self, FileContent};
use crate::edit::{BlobFolder, Blobs, FileEdit, FileVersion};
use crate::snapshots::version_of;

/// Larger texts are not compared line by line.
const MAX_MERGED_TEXT_BYTES: usize = 1 << 20;

/// What an undo would write, and which files it would refuse or leave.
pub struct UndoPlan {
    /// These lead from each file's present version to the one that it gets back.
    pub edits: Vec<FileEdit>,
    pub blobs: BlobFolder,
    /// Files that were changed since.
    pub refused: Vec<PathBuf>,
    pub left: Vec<(PathBuf, LeftBecause)>,
}

enum FileOutcome {
    /// The file gets these contents. A reason is given if its earlier edits stay.
    Restore(Option<FileContent>, Option<LeftBecause>),
    Refuse,
    Leave(LeftBecause),
}

impl UndoPlan {
    /// With `force`, each file goes back to before its first edit, whatever has happened since.
    /// A file that is as in `later` was last changed by an agent, whose lines stay.
    pub fn new(
        members: &[LoggedEdit],
        saved: &dyn Blobs,
        later: &HashMap<PathBuf, FileVersion>,
        blobs: BlobFolder,
        force: bool,
    ) -> Result<Self> {
        let mut by_file = BTreeMap::<&Path, Vec<&LoggedEdit>>::new();
        members
            .iter()
            .for_each(|member| by_file.entry(&member.edit.path).or_default().push(member));
        let mut plan = Self { edits: Vec::new(), blobs, refused: Vec::new(), left: Vec::new() };
        for (path, members) in by_file {
            let first = &members[0].edit.old;
            let Ok(now) = disk::read(path) else {
                plan.left.push((path.into(), LeftBecause::NotCovered));
                continue;
            };
            let (present, last) = (version_of(&now), &members[members.len() - 1].edit.new);
            let as_at_first = *first == present;
            let outcome = match first {
                // If it ends as it began, an edit on the way may still have replaced somebody's
                // text.
                _ if as_at_first && *last != present => continue,
                FileVersion::Unknown if force => FileOutcome::Leave(LeftBecause::NotCovered),
                _ if force && !as_at_first => FileOutcome::Restore(saved.content(first)?, None),
                _ => revert_edits(&members, now.clone(), saved, later.get(path) == Some(&present))?,
            };
            match outcome {
                FileOutcome::Restore(old, rest) => {
                    if old != now {
                        let (old, new) = (put(&plan.blobs, now)?, put(&plan.blobs, old)?);
                        plan.edits.push(FileEdit { path: path.into(), old, new });
                    }
                    plan.left.extend(rest.map(|cause| (path.into(), cause)));
                }
                _ if as_at_first => {}
                FileOutcome::Refuse => plan.refused.push(path.into()),
                FileOutcome::Leave(cause) => plan.left.push((path.into(), cause)),
            }
        }
        Ok(plan)
    }

    /// Returns the files that it would write and that merely changed while a command ran. A scan
    /// cannot tell the command's writes from what a person saved meanwhile.
    pub fn unnamed(&self, members: &[LoggedEdit]) -> BTreeSet<PathBuf> {
        let unnamed = members.iter().filter(|member| member.certain && !member.named);
        let unnamed = BTreeSet::from_iter(unnamed.map(|member| &member.edit.path));
        let paths = self.edits.iter().map(|edit| &edit.path);
        paths.filter(|path| unnamed.contains(path)).cloned().collect()
    }

    /// Takes those files out of the plan, and returns them.
    pub fn take_unnamed(&mut self, members: &[LoggedEdit]) -> BTreeSet<PathBuf> {
        let unnamed = self.unnamed(members);
        self.edits.retain(|edit| !unnamed.contains(&edit.path));
        self.left.retain(|(path, _)| !unnamed.contains(path));
        unnamed
    }
}

pub fn put(blobs: &BlobFolder, content: Option<FileContent>) -> Result<FileVersion> {
    let version = version_of(&content);
    if let Some((blob, content)) = version.blob().zip(content) {
        blobs.put(blob, &mut &*content.bytes)?;
    }
    Ok(version)
}

/// Takes one file's certain edits back, the last first. What others wrote between them stays.
fn revert_edits(
    members: &[&LoggedEdit],
    mut content: Option<FileContent>,
    saved: &dyn Blobs,
    is_agents: bool,
) -> Result<FileOutcome> {
    let mut spans = Vec::<(&FileVersion, &FileVersion)>::new();
    for FileEdit { old, new, .. } in
        members.iter().filter(|member| member.certain).map(|member| &member.edit)
    {
        match spans.last_mut() {
            Some((_, end)) if end.is_same(old) => *end = new,
            _ => spans.push((old, new)),
        }
    }
    let has_uncertain = members.iter().any(|member| !member.certain);
    if spans.is_empty() {
        return Ok(FileOutcome::Leave(LeftBecause::Uncertain));
    }
    for (index, (old, new)) in spans.into_iter().rev().enumerate() {
        let now = version_of(&content);
        content = match (old, new) {
            (FileVersion::Unknown, _) | (_, FileVersion::Unknown) if index > 0 => {
                return Ok(FileOutcome::Restore(content, Some(LeftBecause::NotCovered)));
            }
            (FileVersion::Unknown, _) => return Ok(FileOutcome::Leave(LeftBecause::NotCovered)),
            _ if now == *old || old == new => continue,
            _ if now == *new => saved.content(old)?,
            (_, FileVersion::Unknown) => return Ok(FileOutcome::Leave(LeftBecause::Uncertain)),
            _ if (index > 0 || is_agents)
                && let Some(merged) =
                    merged([saved.content(new)?, content.clone(), saved.content(old)?]) =>
            {
                Some(merged)
            }
            _ if index > 0 => {
                return Ok(FileOutcome::Restore(content, Some(LeftBecause::EditedByOthers)));
            }
            _ if has_uncertain => return Ok(FileOutcome::Leave(LeftBecause::Uncertain)),
            // A log or a build's output must not stand in the way of the rest.
            _ if members.iter().all(|member| member.incidental) => {
                return Ok(FileOutcome::Leave(LeftBecause::EditedByOthers));
            }
            _ => return Ok(FileOutcome::Refuse),
        };
    }
    Ok(FileOutcome::Restore(content, None))
}

/// Returns what a file would hold without these edits, of which `last` is the outcome.
pub fn without(
    members: &[&LoggedEdit],
    last: &FileVersion,
    saved: &dyn Blobs,
) -> Result<Option<FileContent>> {
    let last = saved.content(last)?;
    match revert_edits(members, last.clone(), saved, false)? {
        FileOutcome::Restore(content, _) => Ok(content),
        _ => Ok(last),
    }
}

/// Merges three ways. Returns `None` unless all three are texts whose changes do not overlap.
fn merged(sides: [Option<FileContent>; 3]) -> Option<FileContent> {
    let [Some(base), Some(ours), Some(theirs)] = &sides else { return None };
    let [Some(base_text), Some(our_text), Some(their_text)] = [base, ours, theirs].map(|side| {
        str::from_utf8(&side.bytes)
            .ok()
            .filter(|text| text.len() <= MAX_MERGED_TEXT_BYTES && side.mode != disk::LINK)
    }) else {
        return None;
    };
    let text = diffy_imara::merge(base_text, our_text, their_text).ok()?;
    let mode = if ours.mode == base.mode { theirs.mode } else { ours.mode };
    Some(FileContent { mode, bytes: text.into_bytes() })
}
