//! What to say of a change whose old text is not in the file: that it has been made already, or
//! which lines come nearest.

use std::ops::Range;

use hermes_home::secrets::Masker;
use hermes_proto::text::{head, one_line};

use super::lines::{Leniency, Lines};

/// The lines that are shown on each side.
const MARGIN: usize = 2;
const MAX_SHOWN: usize = 40;
const MAX_LINE_BYTES: usize = 300;
/// This many of the wanted lines are compared, one for each bit of a mask.
const COMPARED: usize = u64::BITS as usize;
/// The nearest lines are looked for in this much of a file.
const SEARCHED_BYTES: usize = 4 << 20;
/// The least score of a place, as a share of that of an exact match.
const MIN_SCORE: f32 = 0.15;
/// Two lines that are more alike than this are versions of one line.
const SAME_LINE: f64 = 0.5;

/// The error for a change that does not fit.
#[derive(Debug)]
pub struct Miss {
    cause: String,
    /// Lines of the file, with their numbers.
    nearest: Vec<(usize, String)>,
    /// What to say instead if the change is known to have been made.
    if_made: Option<Box<Miss>>,
}

impl std::fmt::Display for Miss {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.cause)
    }
}

impl std::error::Error for Miss {}

impl Miss {
    /// `what` names the `old` text, which is not there. The new text stands in the lines `new`,
    /// which proves something only if that is where the old text would have been.
    pub fn of(file: &Lines, what: &str, old: &[&str], new: Option<Range<usize>>) -> Self {
        let old = &old[old.iter().position(|line| !line.trim().is_empty()).unwrap_or(0)..];
        let at = nearest(file, old);
        let mut miss = Self::not_found(file, what, old, at);
        let Some(new) = new else { return miss };
        match at {
            Some(at) if has_replaced(file, old, at, &new) => {
                return Self::already_applied(file, new);
            }
            Some(_) => {}
            None => miss.cause += &format!(". Line {} has text like the new one", new.start + 1),
        }
        Self { if_made: Some(Box::new(Self::already_applied(file, new))), ..miss }
    }

    /// Takes into account that this very change has succeeded before.
    pub fn was_made_before(&mut self) {
        if let Some(applied) = self.if_made.take() {
            *self = *applied;
        }
    }

    fn already_applied(file: &Lines, lines: Range<usize>) -> Self {
        let cause = format!(
            "the change seems to be already applied: the old text is gone, and the new text is at \
             line {}",
            lines.start + 1
        );
        Self { cause, nearest: around(file, lines), if_made: None }
    }

    fn not_found(file: &Lines, what: &str, wanted: &[&str], at: Option<usize>) -> Self {
        let Some(at) = at else {
            let advice = "read the file again and copy its text, without line numbers";
            let cause = format!("{what} not in the file, nor anything like it; {advice}");
            return Self { cause, nearest: Vec::new(), if_made: None };
        };
        let fits =
            |count: &usize| file.find(&wanted[..*count], Leniency::Typography, at) == Some(at);
        let same = Vec::from_iter(1..wanted.len()).partition_point(fits);
        let nearest = around(file, at..at + wanted.len());
        let difference = match nearest.iter().find(|(number, _)| *number == at + same + 1) {
            Some((number, line)) if same > 0 && line.len() <= MAX_LINE_BYTES => {
                format!(
                    ": line {number} is `{}`, not `{}`",
                    line.trim(),
                    one_line(wanted[same], 200)
                )
            }
            _ => String::new(),
        };
        let advice = "Copy the text from the nearest lines, without their numbers";
        Self {
            cause: format!("{what} not in the file{difference}. {advice}"),
            nearest,
            if_made: None,
        }
    }

    /// As `read_file` would show them.
    pub fn nearest_lines(&self, masker: &Masker) -> Option<String> {
        let lines = self.nearest.iter().map(|(number, line)| {
            let line = masker.mask(line);
            let cut = if line.len() > MAX_LINE_BYTES { "…" } else { "" };
            format!("{number}|{}{cut}", head(&line, MAX_LINE_BYTES))
        });
        lines.reduce(|all, next| all + "\n" + &next)
    }
}

/// Whether the lines `new` take the place of `old`, which fits best `at` that line, and nothing
/// like an old line is left beside them.
fn has_replaced(file: &Lines, old: &[&str], at: usize, new: &Range<usize>) -> bool {
    let is_left = |(index, wanted): (usize, &&str)| {
        let line = String::from_utf8_lossy(file.line(index));
        let [line, wanted] = [&*line, *wanted].map(|text| head(text.trim(), MAX_LINE_BYTES));
        !new.contains(&index)
            && wanted.contains(char::is_alphanumeric)
            && strsim::normalized_levenshtein(line, wanted) > SAME_LINE
    };
    let overlaps = at < new.end && new.start < at + old.len();
    overlaps && !(at..file.len()).zip(old).take(COMPARED).any(is_left)
}

fn around(file: &Lines, lines: Range<usize>) -> Vec<(usize, String)> {
    let start = lines.start.saturating_sub(MARGIN);
    let end = (lines.end + MARGIN).min(file.len()).min(start + MAX_SHOWN);
    // A line of a private key is known only by the lines before it.
    let text = String::from_utf8_lossy(file.text_before(end));
    let masked = Masker::default().mask(&text);
    (1..).zip(masked.lines().map(String::from)).skip(start).collect()
}

/// The line from which the file is most like `wanted`, by the runs of three bytes that each pair
/// of lines shares.
fn nearest(file: &Lines, wanted: &[&str]) -> Option<usize> {
    fn runs(line: &[u8]) -> impl ExactSizeIterator<Item = usize> {
        let hash = |run: &[u8]| run.iter().fold(0, |hash, &byte| hash * 251 + usize::from(byte));
        line.trim_ascii().windows(3).map(move |run| hash(run) & 0xffff)
    }
    let (mut lines_with, mut sizes) = (vec![0_u64; 1 << 16], [0; COMPARED]);
    for (index, line) in wanted.iter().take(COMPARED).enumerate() {
        sizes[index] = runs(line.as_bytes()).len();
        runs(line.as_bytes()).for_each(|run| lines_with[run] |= 1 << index);
    }
    let searched = (0..file.len()).take_while(|&at| file.text_before(at).len() < SEARCHED_BYTES);
    let mut scores = vec![0.0_f32; searched.count()];
    for at in 0..scores.len() {
        let (line, mut shared) = (runs(file.line(at)), [0; COMPARED]);
        let size = line.len();
        for mut lines in line.take(SEARCHED_BYTES).map(|run| lines_with[run]) {
            while lines != 0 {
                shared[lines.trailing_zeros() as usize] += 1;
                lines &= lines - 1;
            }
        }
        for (index, (&shared, &own)) in shared.iter().zip(&sizes).enumerate().take(wanted.len()) {
            // The wanted text may be only a part of the line.
            let likeness =
                usize::min(shared, own) as f32 / (0.8 * own as f32 + 0.2 * size as f32 + 1.0);
            if let Some(start) = at.checked_sub(index) {
                scores[start] += likeness.min(1.0).powi(2) * own as f32;
            }
        }
    }
    let (at, best) = scores.iter().enumerate().rev().max_by(|a, b| a.1.total_cmp(b.1))?;
    (*best > MIN_SCORE * sizes.iter().sum::<usize>() as f32).then_some(at)
}
