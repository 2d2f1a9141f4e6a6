//! Putting the real values back into an edited copy of a masked text.

use std::collections::HashMap;
use std::ops::Range;

use anyhow::{Result, bail, ensure};

use super::private_key::{self, KeyState};
use super::{MASK_START, Masker, masked, shapes};

/// An edited text with its masks replaced by the real values.
pub struct Restored {
    pub text: Vec<u8>,
    /// A mask that stays as it is, since the old text has no such secret.
    pub unresolved: Option<String>,
}

/// A mask, and the line around it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct MaskContext<'a> {
    mask: &'a [u8],
    before: &'a [u8],
    after: &'a [u8],
}

impl MaskContext<'_> {
    /// Whether they differ at most in a comment mark at the start.
    fn is_like(&self, other: &Self) -> bool {
        let bare = |before: &'_ [u8]| {
            Vec::from_iter(before.iter().copied().skip_while(|c| b"#/; \t".contains(c)))
        };
        self.mask == other.mask
            && self.after == other.after
            && bare(self.before) == bare(other.before)
    }
}

impl Masker {
    /// `new` with each mask replaced by the secret that it stands for in `old`. Where `old` has several
    /// secrets of one name, the line tells which is meant.
    pub fn restore(&self, old: &[u8], new: &[u8]) -> Result<Restored> {
        let wanted = masks(new);
        // A model may shorten a mask to `[redacted]`.
        let loose = |text: &[u8]| {
            let starts = ["[redacted", "[REDACTED"]
                .map(|start| memchr::memmem::find_iter(text, start).count());
            starts.iter().sum::<usize>() - masks(text).len()
        };
        let has_loose = loose(new) > loose(old);
        if wanted.is_empty() && !has_loose {
            return Ok(Restored { text: new.to_vec(), unresolved: None });
        }
        let spans = self.scan(old, &mut KeyState::default()).spans;
        let shown = masked(old, 0, &spans);
        // Text of the file's own that looks like a mask stands for itself.
        let mut values = HashMap::new();
        let (mut from, mut at) = (0, 0);
        for span in &spans {
            at += span.range.start - from;
            values.insert(at, &old[span.range.clone()]);
            (from, at) = (span.range.end, at + super::mask_of(span.name).len());
        }
        let known = Vec::from_iter(masks(&shown).into_iter().map(|(range, place)| {
            (place, values.get(&range.start).copied().unwrap_or(place.mask))
        }));
        ensure!(
            known.len() * wanted.len() <= 1 << 24,
            "it has too many secrets; edit it in the terminal"
        );

        let (mut text, mut from, mut unresolved) = (Vec::new(), 0, None);
        for (index, (range, place)) in wanted.iter().enumerate() {
            let fitting = |fits: &dyn Fn(&MaskContext) -> bool| {
                let same = known.iter().filter(|(it, _)| it.mask == place.mask && fits(it));
                Vec::from_iter(same.map(|(_, value)| *value))
            };
            let duplicates = |among: &[(Range<usize>, MaskContext)]| {
                among.iter().filter(|it| it.1 == *place).count()
            };
            let (named, same_line) = (fitting(&|_| true), fitting(&|it| it == place));
            let mask = String::from_utf8_lossy(place.mask);
            let value = if named.is_empty() {
                unresolved = unresolved.or(self.first_mask_in(&mask));
                place.mask
            } else if same_line.len() == duplicates(&wanted) {
                let value = same_line[duplicates(&wanted[..index])];
                // Moving a comment mark from one such line to the next reads like swapping the lines.
                let (old, new) = (
                    fitting(&|it| it.is_like(place)),
                    wanted.iter().filter(|it| it.1.is_like(place)),
                );
                let rank = new.clone().take_while(|it| it.0 != *range).count();
                ensure!(
                    old.len() != new.count() || old[rank] == value,
                    "it is unclear which secret each {mask} stands for; edit these lines with sed"
                );
                value
            } else if let Some(value) = [named, same_line, fitting(&|it| it.before == place.before)]
                .into_iter()
                .find_map(|values| {
                    values.first().copied().filter(|first| values.iter().all(|it| it == first))
                })
            {
                value
            } else {
                bail!(
                    "{mask} stands for several secrets here; keep the start of each of their lines as it is"
                );
            };
            text.extend([&new[from..range.start], value].concat());
            from = range.end;
        }
        text.extend(&new[from..]);
        if let Some(mask) = unresolved.as_deref().or(has_loose.then_some("[redacted]")) {
            let is_kept = |value: &&[u8]| memchr::memmem::find(&text, value).is_some();
            ensure!(
                values.values().all(is_kept),
                "{mask} stands for a secret that is not in this file, and a real one would be lost; \
                 keep each mask as read_file shows it"
            );
        }
        Ok(Restored { text, unresolved })
    }

    /// The first mask in the text that this masker could have made.
    pub fn first_mask_in(&self, text: &str) -> Option<String> {
        let is_ours = |mask: &String| {
            let name = &mask[MASK_START.len()..mask.len() - 1];
            name == private_key::NAME
                || shapes::is_name(name)
                || self.0.secrets.iter().any(|it| it.name == name)
                || self.0.fingerprints.iter().any(|it| it.name() == name)
        };
        masks(text.as_bytes()).into_iter().map(|(range, _)| text[range].to_owned()).find(is_ours)
    }
}

fn masks(text: &[u8]) -> Vec<(Range<usize>, MaskContext<'_>)> {
    /// How much of the line on each side tells two masks apart.
    const NEAR: usize = 200;
    let is_in_line = |c: &&u8| !matches!(c, b'\n' | b'\r');
    let found = memchr::memmem::find_iter(text, MASK_START).filter_map(|start| {
        let name = &text[start + MASK_START.len()..];
        let length =
            name.iter().take_while(|c| c.is_ascii_alphanumeric() || b"_-.".contains(c)).count();
        let end = start + MASK_START.len() + length + 1;
        (name.get(length) == Some(&b']')).then(|| {
            let before = text[..start].iter().rev().take(NEAR).take_while(is_in_line).count();
            let after = text[end..].iter().take(NEAR).take_while(is_in_line).count();
            let (before, after) = (&text[start - before..start], &text[end..end + after]);
            (start..end, MaskContext { mask: &text[start..end], before, after })
        })
    });
    found.collect()
}
