//! Telling the frames of a progress bar from text that merely has a carriage return in it.

/// No terminal is so wide.
const MAX_FRAME_BYTES: usize = 2048;
const PROBLEMS: [&str; 6] = ["error", "fail", "failed", "fatal", "panic", "warning"];

/// Whether `new`, which is written over `old`, is a later state of the same thing.
pub fn is_redraw(old: &str, new: &str) -> bool {
    if old.len().max(new.len()) > MAX_FRAME_BYTES {
        return false;
    }
    let old = old.trim_end();
    if new.trim().is_empty() {
        // Programs erase a line by writing spaces over it.
        return new.len() >= old.chars().count() && !reports_problem(old);
    }
    if shows_progress(old) && shows_progress(new) {
        let problems = |frame: &str| words(frame).filter(|word| is_problem(word)).count();
        return words(old).next() == words(new).next() && problems(old) <= problems(new);
    }
    let is_record = old.contains([',', ';', '\t']) && !old.contains(' ');
    !is_record && words(old).eq(words(new))
}

/// Such a line is kept even if the program erases it.
pub fn reports_problem(frame: &str) -> bool {
    words(frame).next().is_some_and(is_problem)
}

fn is_problem(word: &str) -> bool {
    PROBLEMS.iter().any(|problem| word.eq_ignore_ascii_case(problem))
}

/// The words without numbers and their units.
fn words(frame: &str) -> impl Iterator<Item = &str> {
    frame.split(|c: char| !c.is_alphanumeric()).filter(|word| word.starts_with(char::is_alphabetic))
}

/// Whether it has a percentage, a count such as `3/10`, a bar or a spinner.
fn shows_progress(frame: &str) -> bool {
    let bytes = frame.as_bytes();
    let is_count = |word: &str| {
        let parts = word.trim_matches(|c: char| !c.is_ascii_digit()).split_once('/');
        parts.is_some_and(|(done, all)| done.parse::<f32>().is_ok() && all.parse::<f32>().is_ok())
    };
    bytes.windows(2).any(|pair| matches!(pair, [b'0'..=b'9', b'%'] | [b'[', b'#' | b'=']))
        || frame.split(' ').any(is_count)
        || frame.contains(
            |c: char| matches!(c, '━' | '\u{2580}'..='\u{259f}' | '\u{2800}'..='\u{28ff}'),
        )
}
