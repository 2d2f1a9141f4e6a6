//! Measuring and cutting text by the room that it takes in a JSON string.

/// The size of a character in a JSON string.
fn json_width(c: char) -> usize {
    match c {
        '"' | '\\' | '\n' | '\r' | '\t' | '\u{8}' | '\u{c}' => 2,
        '\0'..' ' => 6,
        _ => c.len_utf8(),
    }
}

pub fn json_length(text: &str) -> usize {
    text.chars().map(json_width).sum()
}

/// The longest start of the text that takes at most `budget` bytes in a JSON string.
pub fn json_head(text: &str, budget: usize) -> &str {
    &text[..fitting(text.chars(), budget)]
}

pub fn json_tail(text: &str, budget: usize) -> &str {
    &text[text.len() - fitting(text.chars().rev(), budget)..]
}

fn fitting(chars: impl Iterator<Item = char>, budget: usize) -> usize {
    let mut used = 0;
    let fits = |c: &char| {
        used += json_width(*c);
        used <= budget
    };
    chars.take_while(fits).map(char::len_utf8).sum()
}
