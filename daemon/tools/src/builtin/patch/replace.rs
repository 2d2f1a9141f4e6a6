//! Replacing one piece of text: exactly if it is there, else by whole lines with their whitespace
//! forgiven. Text that could mean two places is refused.

use std::iter::successors;

use anyhow::{Result, bail, ensure};
use memchr::memmem;

use super::indent::Indentation;
use super::lines::{LENIENCIES, Leniency, LineEdit, Lines};
use super::loose;
use super::miss::Miss;
use super::text::NormalizedText;

/// The most that `replace_all` may write.
const MAX_NEW_BYTES: usize = 32 << 20;
const TOO_MUCH: &str = "replace_all would write more than 32 MiB";
/// A new text with fewer letters and digits says nothing by being in the file.
const MIN_TELLING_CHARS: usize = 2;

pub fn apply(content: &[u8], old: &str, new: &str, all: bool) -> Result<Vec<u8>> {
    let [old, new] =
        [old, new].map(|text| text.trim_start_matches('\u{feff}').replace("\r\n", "\n"));
    ensure!(!old.is_empty(), "old_string is empty; write_file makes or replaces a whole file");
    ensure!(old != new, "old_string and new_string are the same");
    let text = NormalizedText::new(content);
    let finder = memmem::Finder::new(&old);
    let Some(first) = finder.find(&text.body) else {
        return by_lines(&Lines::new(text), &old, &new, all);
    };
    // Two places may overlap.
    if let Some(next) = finder.find(&text.body[first + 1..]).filter(|_| !all) {
        return ambiguous(text.line_at(first), text.line_at(first + 1 + next));
    }
    let places: Vec<_> = finder.find_iter(&text.body).collect();
    ensure!(places.len() * new.len() <= MAX_NEW_BYTES && places.len() <= 1 << 20, TOO_MUCH);
    let splice = |at: usize| (at..at + old.len(), new.clone().into_bytes());
    Ok(text.spliced(&places.into_iter().map(splice).collect::<Vec<_>>(), false))
}

fn by_lines(file: &Lines, old: &str, new: &str, all: bool) -> Result<Vec<u8>> {
    let (mut old, mut new): (Vec<_>, Vec<_>) =
        (old.split('\n').collect(), new.split('\n').collect());
    // Both end with a line end, or the model means whole lines all the same.
    if old.last().is_some_and(|last| last.is_empty()) {
        old.pop();
        new.pop_if(|last| last.is_empty());
    } else if new == [""] {
        new.clear();
    }
    ensure!(old.iter().any(|line| !line.trim().is_empty()), "old_string is not in the file");
    for leniency in LENIENCIES {
        let find = |from| file.find(&old, leniency, from);
        let Some(first) = find(0) else { continue };
        if let Some(second) = find(first + 1).filter(|_| !all) {
            return ambiguous(first + 1, second + 1);
        }
        let places: Vec<_> = successors(Some(first), |at| find(at + old.len())).collect();
        let size: usize = new.iter().map(|line| line.len() + 1).sum();
        ensure!(places.len() * size <= MAX_NEW_BYTES, TOO_MUCH);
        let edits = places.into_iter().map(|at| edit(file, at, &old, &new));
        return file.edited(edits.collect::<Result<_>>()?);
    }
    let place = place_of_new(file, &old, &new, all).map(|at| at..at + new.len());
    Err(Miss::of(file, "old_string is", &old, place).into())
}

/// Where the new text stands already, unless it may well be there by chance.
fn place_of_new(file: &Lines, old: &[&str], new: &[&str], all: bool) -> Option<usize> {
    let text = new.join("\n");
    if text.chars().filter(|c| c.is_alphanumeric()).count() < MIN_TELLING_CHARS {
        return None;
    }
    // What a deletion keeps of a line is there whether it was made or not.
    let is_deletion = old.join("\n").contains(&text);
    let find = |from| {
        let part = file.find_part(&text, from).filter(|_| !is_deletion);
        part.or_else(|| file.find(new, Leniency::Typography, from))
    };
    find(0).filter(|first| all || find(first + 1).is_none())
}

/// Lines at either end that the model did not change stay as the file has them.
fn edit(file: &Lines, at: usize, old: &[&str], new: &[&str]) -> Result<LineEdit> {
    let same = |(a, b): &(&&str, &&str)| a == b;
    let start = old.iter().zip(new).take_while(same).count();
    let end = old[start..].iter().rev().zip(new[start..].iter().rev()).take_while(same).count();
    let indentation = Indentation::between(old, (at..at + old.len()).map(|index| file.line(index)));
    let changed = at + start..at + old.len() - end;
    let actual = Vec::from_iter(changed.clone().map(|index| file.line(index)));
    let (old, new) = (&old[start..old.len() - end], &new[start..new.len() - end]);
    Ok((changed, loose::replacement(old, &actual, new, &indentation)?))
}

fn ambiguous(first: usize, second: usize) -> Result<Vec<u8>> {
    bail!(
        "old_string occurs more than once, first at lines {first} and {second}; add the lines \
         around the one you mean, or set replace_all"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn replaced(file: &str, old: &str, new: &str) -> Result<String> {
        Ok(String::from_utf8(apply(file.as_bytes(), old, new, false)?)?)
    }

    #[test]
    fn whitespace_is_forgiven_and_new_lines_follow_the_file() {
        for (file, old, new, expected) in [
            ("a  \nb\nc", "a\nb", "a\nB", "a  \nB\nc"),
            ("  if x:\n    y\n", "if x:\n  y", "if x:\n  y\n  z", "  if x:\n    y\n    z\n"),
            ("a\n b\n", "    a\n     b", "    a\n      c", "a\n  c\n"),
            ("f {\n\tx\n}\n", "f {\n    x", "f {\n    if {\n        x", "f {\n\tif {\n\t\tx\n}\n"),
            ("say(“hi”,  1)\n", "say(\"hi\", 1)", "bye()", "bye()\n"),
            ("a\n\tb\nc\n", "  b\n", "", "a\nc\n"),
            ("a\nb", "b\n", "c\nd\n", "a\nc\nd"),
        ] {
            assert_eq!(replaced(file, old, new).unwrap(), expected, "{file:?}");
        }
    }

    #[test]
    fn a_loose_match_changes_only_what_differs_between_old_and_new() {
        for (file, old, new, expected) in [
            ("a(“x” – 3)  \n", "a(\"x\" - 3)", "a(\"x\" - 4)", "a(“x” – 4)  \n"),
            ("a(“hi”)\n", "a(\"hi\")", "a(\"ho\")", "a(“ho”)\n"),
            ("a(“hi”)\n", "a(\"hi\")", "a(\"x\", \"hi\")", "a(\"x\", “hi”)\n"),
            ("x\u{a0}=   1\t# it’s\n", "x = 1 # it's", "y = 2 # it's", "y\u{a0}=   2\t# it’s\n"),
            (
                "a – 1\nb – 2  \nc – 3\n",
                "a - 1\nb - 2\nc - 3",
                "A - 1\nb - 2\nC - 3",
                "A – 1\nb – 2  \nC – 3\n",
            ),
            ("a – 1\nb – 2\n", "a - 1\nb - 2", "b - 2\na - 1", "b – 2\na – 1\n"),
            ("\ta – 1\n", "  a - 1", "  if x:\n    a - 1", "\tif x:\n\t\ta – 1\n"),
        ] {
            assert_eq!(replaced(file, old, new).unwrap(), expected, "{file:?}");
        }
        let stray = apply(b"T\xfcr = 1\n", "T\u{fffd}r = 1", "T\u{fffd}r = 2", false);
        assert_eq!(stray.unwrap(), b"T\xfcr = 2\n");
    }

    #[test]
    fn line_ends_the_mark_and_other_encodings_survive() {
        let file = "\u{feff}a\r\nb\nc\r\n";
        assert_eq!(replaced(file, "a\nb\nc", "a\nb\nc\nd").unwrap(), "\u{feff}a\r\nb\nc\r\nd\r\n");
        assert_eq!(apply(b"caf\xe9 one", "one", "two", false).unwrap(), b"caf\xe9 two");
    }

    #[test]
    fn what_is_unclear_is_refused_with_the_reason() {
        for (file, old, new, expected) in [
            ("x\ny\nx\n", "x", "z", "at lines 1 and 3"),
            ("aaa", "aa", "b", "more than once"),
            ("\tx\n\t\tx\n", "  x", "  z", "at lines 1 and 2"),
            ("one\ntwo\nc\n", "one\ntwo\nd", "z", "line 3 is `c`, not `d`"),
            ("if a:\n  b\nc\n", "if a:\nb\nc", "if a:\nb\nnew\nc", "no regular way"),
            ("a\n\nb\n", "  ", "x", "not in the file"),
        ] {
            let error = replaced(file, old, new).unwrap_err().to_string();
            assert!(error.contains(expected), "{error}");
        }
    }
}
