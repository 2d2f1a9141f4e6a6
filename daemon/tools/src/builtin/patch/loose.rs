//! Replacing lines that matched only loosely. What the model typed the same in its old and its new
//! text keeps the bytes that the file has there: its spaces, quotes, dashes and stray bytes.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use similar::{Algorithm, DiffTag, capture_diff_slices_deadline};

use super::indent::{Indentation, indent};

/// After this long the diff gets coarser, and fewer of the file's own bytes are kept.
const DIFF_TIMEOUT: Duration = Duration::from_secs(2);

/// A character or a run of spaces, as the model typed it and as the file has it.
#[derive(Clone, Copy)]
struct Unit<'a> {
    typed: &'a [u8],
    actual: &'a [u8],
}

/// The lines that take the place of `actual`, each with its `\n`. `old` is how the model typed those.
pub fn replacement(
    old: &[&str],
    actual: &[&[u8]],
    new: &[&str],
    indentation: &Indentation,
) -> Result<Vec<u8>> {
    let mut out = Vec::new();
    if old.iter().map(|line| line.as_bytes()).eq(actual.iter().copied()) {
        new.iter().try_for_each(|line| indentation.push(line, &mut out))?;
        return Ok(out);
    }
    let deadline = Some(Instant::now() + DIFF_TIMEOUT);
    let places: HashMap<&str, usize> = old.iter().copied().zip(0..).collect();
    for op in capture_diff_slices_deadline(Algorithm::Myers, old, new, deadline) {
        let (tag, before, after) = op.as_tag_tuple();
        if tag == DiffTag::Equal {
            actual[before].iter().for_each(|line| out.extend(line.iter().chain(b"\n")));
            continue;
        }
        let mut wanted = Vec::new();
        for line in &new[after] {
            // A line that only moves keeps its bytes too.
            match places.get(line).filter(|_| tag == DiffTag::Insert) {
                Some(&moved) => wanted.extend(actual[moved].iter().chain(b"\n")),
                None => indentation.push(line, &mut wanted)?,
            }
        }
        let known = before.flat_map(|at| aligned(old[at].as_bytes(), actual[at]));
        merge(&Vec::from_iter(known), &wanted, deadline, &mut out);
    }
    Ok(out)
}

fn merge(old: &[Unit], wanted: &[u8], deadline: Option<Instant>, out: &mut Vec<u8>) {
    let lines = wanted.split_inclusive(|&byte| byte == b'\n').map(|line| &line[..line.len() - 1]);
    let new = Vec::from_iter(lines.flat_map(|line| aligned(line, line)));
    let [old_words, new_words] = [old, &new].map(|units| Vec::from_iter(units.chunk_by(one_word)));
    let [old_keys, new_keys] = [&old_words, &new_words].map(|words| {
        Vec::from_iter(words.iter().map(|word| Vec::from_iter(word.iter().map(|unit| unit.typed))))
    });
    for op in capture_diff_slices_deadline(Algorithm::Myers, &old_keys, &new_keys, deadline) {
        let (old, new) = (old_words[op.old_range()].concat(), new_words[op.new_range()].concat());
        let same = |(a, b): &(&Unit, &Unit)| a.typed == b.typed;
        let start = old.iter().zip(&new).take_while(same).count();
        let end = old[start..].iter().rev().zip(new[start..].iter().rev()).take_while(same).count();
        let units = [&old[..start], &new[start..new.len() - end], &old[old.len() - end..]];
        units.into_iter().flatten().for_each(|unit| out.extend(unit.actual));
    }
}

/// A quote goes with the word that it touches, so that it is not taken for another word's.
fn one_word(a: &Unit, b: &Unit) -> bool {
    [a, b].iter().all(|unit| {
        let first = str::from_utf8(unit.typed).ok().and_then(|text| text.chars().next());
        first.is_some_and(|c| c.is_alphanumeric() || matches!(c, '_' | '"' | '\''))
    })
}

/// Pairs two lines that match. They have the same units but for the spaces at their ends.
fn aligned<'a>(typed: &'a [u8], actual: &'a [u8]) -> Vec<Unit<'a>> {
    let ((_, typed_body, typed_end), (start, body, end)) = (parts(typed), parts(actual));
    // New lines come with the file's indentation already.
    let lead = if typed == actual { start } else { indent(start) };
    let mut units = vec![Unit { typed: lead, actual: start }];
    let typed_body = if typed_body.len() == body.len() { &typed_body } else { &body };
    units.extend(typed_body.iter().zip(&body).map(|(&typed, &actual)| Unit { typed, actual }));
    units.extend([Unit { typed: typed_end, actual: end }, Unit { typed: b"\n", actual: b"\n" }]);
    units
}

/// The spaces at the start of a line, its units, and the spaces at its end.
fn parts(line: &[u8]) -> (&[u8], Vec<&[u8]>, &[u8]) {
    let mut units: Vec<(std::ops::Range<usize>, bool)> = Vec::new();
    let mut at = 0;
    for chunk in line.utf8_chunks() {
        let chars = chunk.valid().chars().map(|c| (c.len_utf8(), c.is_whitespace()));
        let stray = Some((chunk.invalid().len(), false)).filter(|(length, _)| *length > 0);
        for (length, is_space) in chars.chain(stray) {
            match units.last_mut() {
                Some((run, true)) if is_space => run.end += length,
                _ => units.push((at..at + length, is_space)),
            }
            at += length;
        }
    }
    let end = units.pop_if(|(_, is_space)| *is_space).map_or(&b""[..], |(run, _)| &line[run]);
    let indented = units.first().is_some_and(|(_, is_space)| *is_space);
    let start = if indented { &line[units.remove(0).0] } else { &b""[..] };
    (start, units.into_iter().map(|(range, _)| &line[range]).collect(), end)
}
