//! Finding a run of whole lines in a file, ignoring more and more of how they were typed.

use std::cell::OnceCell;
use std::ops::Range;

use anyhow::{Result, ensure};
use memchr::memmem;

use super::text::NormalizedText;

/// Which differences are ignored when a model's lines are compared with a file's.
#[derive(Clone, Copy)]
pub enum Leniency {
    Exact,
    LineEnds,
    Indentation,
    /// This also ignores runs of spaces within a line, and typographic quotes and dashes.
    Typography,
}

pub const LENIENCIES: [Leniency; 4] =
    [Leniency::Exact, Leniency::LineEnds, Leniency::Indentation, Leniency::Typography];

/// A file as a list of lines, which can be searched at each leniency.
pub struct Lines {
    text: NormalizedText,
    unfinished: bool,
    /// Where each line starts in the body, and where the last ends.
    starts: Vec<usize>,
    views: [OnceCell<NormalizedLines>; LENIENCIES.len()],
}

/// Lines without what a leniency ignores, each between two `\n`, so that a search is linear.
struct NormalizedLines {
    joined: Vec<u8>,
    /// Where the `\n` before each line is, and the last one.
    breaks: Vec<usize>,
}

/// A range of lines, and the lines, each with its `\n`, that take their place.
pub type LineEdit = (Range<usize>, Vec<u8>);

impl Lines {
    pub fn new(mut text: NormalizedText) -> Self {
        let unfinished = text.finish_last_line();
        let ends = memchr::memchr_iter(b'\n', &text.body).map(|at| at + 1);
        Self {
            starts: [0].into_iter().chain(ends).collect(),
            text,
            unfinished,
            views: <_>::default(),
        }
    }

    pub fn len(&self) -> usize {
        self.starts.len() - 1
    }

    pub fn line(&self, index: usize) -> &[u8] {
        &self.text.body[self.starts[index]..self.starts[index + 1] - 1]
    }

    /// The first line from `from` on at which `wanted` stands.
    pub fn find(&self, wanted: &[&str], leniency: Leniency, from: usize) -> Option<usize> {
        let view = self.views[leniency as usize].get_or_init(|| {
            NormalizedLines::of((0..self.len()).map(|index| self.line(index)), leniency)
        });
        let needle =
            NormalizedLines::of(wanted.iter().map(|line| line.as_bytes()), leniency).joined;
        let start = *view.breaks.get(from)?;
        let at = memmem::find(&view.joined[start..], &needle)?;
        view.breaks.binary_search(&(start + at)).ok()
    }

    /// The first line from `from` on that holds `part`.
    pub fn find_part(&self, part: &str, from: usize) -> Option<usize> {
        let start = *self.starts.get(from)?;
        let at = start + memmem::find(&self.text.body[start..], part.as_bytes())?;
        Some(self.starts.partition_point(|&start| start <= at) - 1)
    }

    pub fn edited(&self, mut edits: Vec<LineEdit>) -> Result<Vec<u8>> {
        edits.sort_by_key(|(range, _)| (range.start, range.end));
        for pair in edits.windows(2) {
            let line = pair[1].0.start;
            ensure!(pair[0].0.end <= line, "two hunks change line {}; join them", line + 1);
        }
        let splice =
            |(lines, new): LineEdit| (self.starts[lines.start]..self.starts[lines.end], new);
        Ok(self.text.spliced(&edits.into_iter().map(splice).collect::<Vec<_>>(), self.unfinished))
    }

    /// All the lines before this one, which may be the one after the last.
    pub fn text_before(&self, index: usize) -> &[u8] {
        &self.text.body[..self.starts[index]]
    }
}

impl NormalizedLines {
    fn of<'a>(lines: impl Iterator<Item = &'a [u8]>, leniency: Leniency) -> Self {
        let (mut joined, mut breaks) = (vec![b'\n'], vec![0]);
        for line in lines {
            match leniency {
                Leniency::Exact => joined.extend(line),
                Leniency::LineEnds => joined.extend(line.trim_ascii_end()),
                Leniency::Indentation => joined.extend(line.trim_ascii()),
                Leniency::Typography => joined.extend(plain(line).bytes()),
            }
            breaks.push(joined.len());
            joined.push(b'\n');
        }
        Self { joined, breaks }
    }
}

fn plain(line: &[u8]) -> String {
    let ascii = |c| match c {
        '\u{2010}'..='\u{2015}' | '\u{2212}' => '-',
        '\u{2018}'..='\u{201b}' => '\'',
        '\u{201c}'..='\u{201f}' => '"',
        other => other,
    };
    let line = String::from_utf8_lossy(line);
    line.split_whitespace()
        .flat_map(|word| [' '].into_iter().chain(word.chars()))
        .skip(1)
        .map(ascii)
        .collect()
}
