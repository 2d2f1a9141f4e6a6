//! Cutting text to size without splitting a character.

/// The text on one line of at most `max` characters, with `…` where it was cut.
pub fn one_line(text: &str, max: usize) -> String {
    let mut chars = text.split_whitespace().flat_map(|word| [' '].into_iter().chain(word.chars()));
    let mut line: String = chars.by_ref().skip(1).take(max).collect();
    if chars.next().is_some() {
        line.pop();
        line.push('…');
    }
    line
}

/// At most the first `bytes` bytes.
pub fn head(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

/// At most the last `bytes` bytes.
pub fn tail(text: &str, bytes: usize) -> &str {
    &text[text.ceil_char_boundary(text.len().saturating_sub(bytes))..]
}

/// The text if it has at most `bytes`; else that much of its start and end, with `note` between.
pub fn ends(text: &str, bytes: usize, note: &str) -> String {
    if text.len() <= bytes {
        return text.to_owned();
    }
    format!("{}\n[… {note} …]\n{}", head(text, bytes * 3 / 4), tail(text, bytes / 4))
}

/// The size to cut the large ones to, so that all `sizes` fit in `allowance` and small ones stay whole.
pub fn fair_share(mut sizes: Vec<usize>, allowance: usize) -> usize {
    sizes.sort_unstable();
    let mut left = allowance;
    for (index, &size) in sizes.iter().enumerate() {
        let share = left / (sizes.len() - index);
        if size > share {
            return share;
        }
        left -= size;
    }
    allowance
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cuts_fall_between_characters() {
        assert_eq!(one_line("  a\n\tb  ", 3), "a b");
        assert_eq!(one_line("héllo wörld", 5), "héll…");
        assert_eq!(head("a🙂b", 3), "a");
        assert_eq!(tail("a🙂b", 3), "b");
    }
}
