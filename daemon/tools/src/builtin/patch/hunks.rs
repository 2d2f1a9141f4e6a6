//! Placing the hunks of a V4A patch in a file. A hunk that could go in two places is refused.

use std::iter::successors;

use anyhow::{Context, Result, bail, ensure};

use super::indent::Indentation;
use super::lines::{LENIENCIES, Leniency, LineEdit, Lines};
use super::loose;
use super::miss::Miss;
use super::text::NormalizedText;
use super::v4a::{Hunk, LineKind};

/// An anchor that occurs more often than this points nowhere.
const MAX_ANCHORS: usize = 32;

pub fn apply(content: &[u8], hunks: &[Hunk]) -> Result<Vec<u8>> {
    let file = Lines::new(NormalizedText::new(content));
    let (mut edits, mut cursor) = (Vec::new(), 0);
    for (index, hunk) in hunks.iter().enumerate() {
        let old = hunk.lines.iter().filter(|(mark, _)| *mark != LineKind::Add);
        let old: Vec<&str> = old.map(|(_, line)| line.as_str()).collect();
        let placed =
            place(&file, hunk, &old, cursor).and_then(|at| edits_of(&file, hunk, &old, at));
        let placed = placed.with_context(|| format!("hunk {}", index + 1))?;
        cursor = placed.last().map_or(cursor, |(lines, _)| lines.end);
        edits.extend(placed);
    }
    file.edited(edits)
}

/// The line at which the hunk starts. Hunks usually come in order, so one that fits after `cursor`
/// goes there.
fn place(file: &Lines, hunk: &Hunk, old: &[&str], cursor: usize) -> Result<usize> {
    if old.is_empty() {
        return match anchored(file, &hunk.anchors, 0)[..] {
            _ if hunk.anchors.is_empty() || hunk.at_end => Ok(file.len()),
            [anchor] => Ok(anchor + 1),
            _ => bail!("its @@ line is not in the file just once; add lines of context"),
        };
    }
    let has_anchor = !anchored(file, &hunk.anchors, 0).is_empty();
    for from in [cursor, 0] {
        let anchors = anchored(file, &hunk.anchors, from);
        for leniency in LENIENCIES {
            let find = |from| file.find(old, leniency, from);
            let mut places: Vec<usize> = if hunk.at_end {
                file.len().checked_sub(old.len()).and_then(find).into_iter().collect()
            } else if has_anchor {
                // The hunk's own lines may hold the anchor.
                let holds =
                    |line: &&str| hunk.anchors.last().is_some_and(|last| line.contains(last));
                let lead = old.iter().position(holds).unwrap_or(0);
                anchors.iter().filter_map(|anchor| find(anchor.saturating_sub(lead))).collect()
            } else {
                successors(find(from), |at| find(at + 1)).take(2).collect()
            };
            places.dedup();
            if let [first, others @ ..] = &places[..] {
                ensure!(
                    others.is_empty(),
                    "it fits at line {} and at line {}; add lines of context",
                    first + 1,
                    others[0] + 1
                );
                return Ok(*first);
            }
        }
    }
    match file.find(old, Leniency::Typography, 0) {
        Some(at) => bail!("its lines are at line {}, not where its @@ or End of File says", at + 1),
        None => Err(miss(file, hunk, old).into()),
    }
}

fn miss(file: &Lines, hunk: &Hunk, old: &[&str]) -> Miss {
    let new = hunk.lines.iter().filter(|(mark, _)| *mark != LineKind::Remove);
    let new = Vec::from_iter(new.map(|(_, line)| line.as_str()));
    // Lines of context on one side of a removal are there whether it was made or not.
    let is_inner = |at: Option<&(LineKind, String)>| at.is_some_and(|it| it.0 == LineKind::Keep);
    let tells =
        hunk.lines.iter().any(|(mark, line)| *mark == LineKind::Add && !line.trim().is_empty())
            || (is_inner(hunk.lines.first()) && is_inner(hunk.lines.last()));
    let find = |from| file.find(&new, Leniency::Typography, from);
    // The hunk's own lines may hold the anchor.
    let anchor = anchored(file, &hunk.anchors, 0).first().copied();
    let from = anchor.map_or(0, |anchor| (anchor + 1).saturating_sub(new.len()));
    let place = tells.then(|| find(from)).flatten().filter(|first| find(first + 1).is_none());
    Miss::of(file, "its lines are", old, place.map(|at| at..at + new.len()))
}

/// The lines from `from` on that the innermost anchor may mean. An anchor that is nowhere in the
/// file, such as the numbers of a unified diff, is only a remark.
fn anchored(file: &Lines, anchors: &[String], from: usize) -> Vec<usize> {
    let mut places: Option<Vec<usize>> = None;
    for anchor in anchors.iter().take(MAX_ANCHORS) {
        let whole = |from| file.find(&[anchor], Leniency::Indentation, from);
        let is_whole = whole(0).is_some();
        let find = |from| if is_whole { whole(from) } else { file.find_part(anchor, from) };
        let all = |from| successors(find(from), |at| find(at + 1)).take(MAX_ANCHORS + 1);
        match &mut places {
            _ if find(0).is_none() => {}
            Some(outer) => *outer = outer.iter().filter_map(|at| find(at + 1)).collect(),
            None if all(0).count() > MAX_ANCHORS => {}
            None => places = Some(all(from).collect()),
        }
    }
    let mut places = places.unwrap_or_default();
    places.dedup();
    places
}

/// Lines of context stay as the file has them.
fn edits_of(file: &Lines, hunk: &Hunk, old: &[&str], start: usize) -> Result<Vec<LineEdit>> {
    let indentation = Indentation::between(old, (start..start + old.len()).map(|at| file.line(at)));
    let (mut edits, mut at) = (Vec::new(), start);
    for run in hunk.lines.chunk_by(|a, b| (a.0 == LineKind::Keep) == (b.0 == LineKind::Keep)) {
        let from = at;
        at += run.iter().filter(|(mark, _)| *mark != LineKind::Add).count();
        if run[0].0 != LineKind::Keep {
            let added = run.iter().filter(|(mark, _)| *mark == LineKind::Add);
            let added = Vec::from_iter(added.map(|(_, line)| line.as_str()));
            let actual = Vec::from_iter((from..at).map(|at| file.line(at)));
            let removed = &old[from - start..at - start];
            edits.push((from..at, loose::replacement(removed, &actual, &added, &indentation)?));
        }
    }
    Ok(edits)
}

#[cfg(test)]
pub mod tests {
    use super::super::v4a::{FileAction, parse};
    use super::*;

    pub fn patched(file: &str, hunks: &str) -> Result<String> {
        let FileAction::Update(hunks) =
            parse(&format!("*** Update File: f\n{hunks}"))?.remove(0).action
        else {
            unreachable!()
        };
        Ok(String::from_utf8(apply(file.as_bytes(), &hunks)?)?)
    }

    const DUPLICATES: &str = "class A:\n  def f():\n    x\nclass B:\n  def f():\n    x\n";

    #[test]
    fn anchors_order_and_the_end_of_the_file_tell_duplicates_apart() {
        let second = "class A:\n  def f():\n    x\nclass B:\n  def f():\n    y\n";
        for hunks in [
            "@@ class B:\n-    x\n+    y",
            "@@ class B @@\n@@ def f():\n-    x\n+    y",
            "@@ class B:\n class B:\n   def f():\n-    x\n+    y",
            "-    x\n+    y\n*** End of File",
            "@@\n-class B:\n+class B:\n@@\n-    x\n+    y",
        ] {
            assert_eq!(patched(DUPLICATES, hunks).unwrap(), second, "{hunks}");
        }
    }

    #[test]
    fn a_hunk_with_no_sure_place_is_refused() {
        for (hunks, expected) in [
            ("-    x\n+    y", "fits at line 3 and at line 6"),
            ("@@ def f():\n-    x\n+    y", "fits at line 3 and at line 6"),
            ("@@ class B:\n-class A:\n+class C:", "at line 1, not where"),
            ("@@ def f():\n+    y", "not in the file just once"),
            ("-class A:\n+a\n@@\n-class A:\n+b", "two hunks change line 1"),
            ("-class Z:\n+a", "hunk 1: its lines are not in the file"),
        ] {
            let error = format!("{:#}", patched(DUPLICATES, hunks).unwrap_err());
            assert!(error.contains(expected), "{error}");
        }
    }

    #[test]
    fn hunks_apply_in_any_order_and_at_the_edges() {
        for (file, hunks, expected) in [
            ("a\nb\nc\n", "-c\n+C\n@@ -1,1 +1,1 @@\n-a\n+A", "A\nb\nC\n"),
            ("a\r\nb", "+c", "a\r\nb\r\nc"),
            ("a\nb", " a\n-b", "a"),
            ("", "+a", "a\n"),
            ("“a” – 1 \n", "-\"a\" - 1\n+\"a\" - 2", "“a” – 2 \n"),
            ("a\nb\n", "@@ a\n+x", "a\nx\nb\n"),
            ("a\n\nb\n", " a\n\n-b\n+c\n\n", "a\n\nc\n"),
        ] {
            assert_eq!(patched(file, hunks).unwrap(), expected, "{hunks}");
        }
    }
}
