//! Working out what an undo does to each file, and which files it must leave.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use anyhow::Result;
use hermes_proto::methods::LeftBecause;
use similar::TextMerge;

use super::log::Member;
use crate::disk::{self, Content};
use crate::edit::{BlobFolder, Blobs, Edit, Version};
use crate::snapshots::version_of;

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
    /// With the reason, if its earlier edits stay.
    Restore(Option<Content>, Option<LeftBecause>),
    Refuse,
    Leave(LeftBecause),
}

impl Plan {
    /// With `force`, each file goes back to before its first edit, whatever has happened since.
    /// A file that is as in `later` was last changed by an agent, whose lines stay.
    pub fn new(
        members: &[Member],
        saved: &dyn Blobs,
        later: &HashMap<PathBuf, Version>,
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
            let (present, last) = (version_of(&now), &members[members.len() - 1].edit.new);
            let as_at_first = *first == present;
            let outcome = match first {
                // If it ends as it began, an edit on the way may still have replaced somebody's text.
                _ if as_at_first && *last != present => continue,
                Version::Unknown if force => Outcome::Leave(LeftBecause::NotCovered),
                _ if force && !as_at_first => Outcome::Restore(saved.content(first)?, None),
                _ => take_back(&members, now.clone(), saved, later.get(path) == Some(&present))?,
            };
            match outcome {
                Outcome::Restore(old, rest) => {
                    if old != now {
                        let (old, new) = (put(&plan.blobs, now)?, put(&plan.blobs, old)?);
                        plan.edits.push(Edit { path: path.into(), old, new });
                    }
                    plan.left.extend(rest.map(|cause| (path.into(), cause)));
                }
                _ if as_at_first => {}
                Outcome::Refuse => plan.refused.push(path.into()),
                Outcome::Leave(cause) => plan.left.push((path.into(), cause)),
            }
        }
        Ok(plan)
    }
}

pub fn put(blobs: &BlobFolder, content: Option<Content>) -> Result<Version> {
    let version = version_of(&content);
    if let Some((blob, content)) = version.blob().zip(content) {
        blobs.put(blob, &mut &*content.bytes)?;
    }
    Ok(version)
}

/// Takes one file's certain edits back, the last first. What others wrote between them stays.
fn take_back(
    members: &[&Member],
    mut content: Option<Content>,
    saved: &dyn Blobs,
    is_agents: bool,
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
            (Version::Unknown, _) | (_, Version::Unknown) if index > 0 => {
                return Ok(Outcome::Restore(content, Some(LeftBecause::NotCovered)));
            }
            (Version::Unknown, _) => return Ok(Outcome::Leave(LeftBecause::NotCovered)),
            _ if now == *old || old == new => continue,
            _ if now == *new => saved.content(old)?,
            (_, Version::Unknown) => return Ok(Outcome::Leave(LeftBecause::Uncertain)),
            _ if (index > 0 || is_agents)
                && let Some(merged) =
                    merged([saved.content(new)?, content.clone(), saved.content(old)?]) =>
            {
                Some(merged)
            }
            _ if index > 0 => {
                return Ok(Outcome::Restore(content, Some(LeftBecause::EditedByOthers)));
            }
            _ if has_uncertain => return Ok(Outcome::Leave(LeftBecause::Uncertain)),
            // A log or a build's output must not stand in the way of the rest.
            _ if members.iter().all(|member| member.incidental) => {
                return Ok(Outcome::Leave(LeftBecause::EditedByOthers));
            }
            _ => return Ok(Outcome::Refuse),
        };
    }
    Ok(Outcome::Restore(content, None))
}

/// What a file would hold without these edits, of which `last` is the outcome.
pub fn without(members: &[&Member], last: &Version, saved: &dyn Blobs) -> Result<Option<Content>> {
    let last = saved.content(last)?;
    match take_back(members, last.clone(), saved, false)? {
        Outcome::Restore(content, _) => Ok(content),
        _ => Ok(last),
    }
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
