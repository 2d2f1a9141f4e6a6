//! Working out what an undo does to each file, and which files it must leave.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use hermes_proto::methods::LeftBecause;
use similar::TextMerge;

use super::log::Member;
use crate::changes::disk::{self, Content};
use crate::changes::edit::{BlobFolder, Blobs, Edit, Version};
use crate::changes::snapshots::version_of;

/// Larger texts are not compared line by line.
const LARGEST_MERGED_TEXT: usize = 1 << 20;

pub struct Plan {
    /// From each file's present version to the one that it gets back.
    pub edits: Vec<Edit>,
    pub blobs: BlobFolder,
    /// Files that were changed since.
    pub refused: Vec<PathBuf>,
    pub left: Vec<(PathBuf, LeftBecause)>,
}

enum Outcome {
    Restore(Option<Content>),
    Refuse,
    Leave(LeftBecause),
}

impl Plan {
    /// With `force`, each file goes back to before its first edit, whatever has happened since.
    pub fn new(
        members: &[Member],
        saved: &dyn Blobs,
        blobs: BlobFolder,
        force: bool,
    ) -> Result<Self> {
        let mut by_file = BTreeMap::<&Path, Vec<&Member>>::new();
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
            let outcome = match first {
                _ if *first == version_of(&now) => continue,
                Version::Unknown if force => Outcome::Leave(LeftBecause::NotCovered),
                _ if force => Outcome::Restore(saved.content(first)?),
                _ => take_back(&members, now.clone(), saved)?,
            };
            match outcome {
                Outcome::Restore(old) if old == now => {}
                Outcome::Restore(old) => {
                    let edit = Edit { path: path.into(), old: plan.put(now)?, new: plan.put(old)? };
                    plan.edits.push(edit);
                }
                Outcome::Refuse => plan.refused.push(path.into()),
                Outcome::Leave(cause) => plan.left.push((path.into(), cause)),
            }
        }
        Ok(plan)
    }

    fn put(&self, content: Option<Content>) -> Result<Version> {
        let version = version_of(&content);
        if let Some((blob, content)) = version.blob().zip(content) {
            self.blobs.put(blob, &mut &*content.bytes)?;
        }
        Ok(version)
    }
}

/// Takes one file's certain edits back, the last first. What others wrote between them stays.
fn take_back(
    members: &[&Member],
    mut content: Option<Content>,
    saved: &dyn Blobs,
) -> Result<Outcome> {
    let mut stretches = Vec::<(&Version, &Version)>::new();
    for Edit { old, new, .. } in
        members.iter().filter(|member| member.certain).map(|member| &member.edit)
    {
        match stretches.last_mut() {
            Some((_, end)) if end.is_same(old) => *end = new,
            _ => stretches.push((old, new)),
        }
    }
    let has_uncertain = members.iter().any(|member| !member.certain);
    if stretches.is_empty() {
        return Ok(Outcome::Leave(LeftBecause::Uncertain));
    }
    for (index, (old, new)) in stretches.into_iter().rev().enumerate() {
        let now = version_of(&content);
        content = match (old, new) {
            (Version::Unknown, _) => return Ok(Outcome::Leave(LeftBecause::NotCovered)),
            _ if now == *old || old == new => continue,
            _ if now == *new => saved.content(old)?,
            (_, Version::Unknown) => return Ok(Outcome::Leave(LeftBecause::Uncertain)),
            _ if index > 0 => match merged([saved.content(new)?, content, saved.content(old)?]) {
                None => return Ok(Outcome::Leave(LeftBecause::EditedByOthers)),
                merged => merged,
            },
            _ if has_uncertain => return Ok(Outcome::Leave(LeftBecause::Uncertain)),
            // A log or a build's output must not stand in the way of the rest.
            _ if members.iter().all(|member| member.incidental) => {
                return Ok(Outcome::Leave(LeftBecause::EditedByOthers));
            }
            _ => return Ok(Outcome::Refuse),
        };
    }
    Ok(Outcome::Restore(content))
}

/// None unless all three are texts whose changes do not meet.
fn merged(sides: [Option<Content>; 3]) -> Option<Content> {
    let [Some(base), Some(ours), Some(theirs)] = &sides else { return None };
    let [Some(base_text), Some(our_text), Some(their_text)] = [base, ours, theirs].map(|side| {
        str::from_utf8(&side.bytes)
            .ok()
            .filter(|text| text.len() <= LARGEST_MERGED_TEXT && side.mode != disk::LINK)
    }) else {
        return None;
    };
    let merge = TextMerge::from_lines(base_text, our_text, their_text);
    let mode = if ours.mode == base.mode { theirs.mode } else { ours.mode };
    (!merge.is_conflicted()).then(|| Content { mode, bytes: merge.to_string().into_bytes() })
}
