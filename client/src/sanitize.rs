//! Makes untrusted text safe for a terminal, by replacing control characters with visible ones.

use std::borrow::Cow;
use std::fmt::Write;

use unicode_width::UnicodeWidthChar;

/// Sanitises text, keeping its line ends and tabs.
pub fn text(text: &str) -> Cow<'_, str> {
    let unwanted = |c| is_terminal_control(c) && c != '\n' && c != '\t';
    if text.contains("\r\n") {
        return make_visible(&text.replace("\r\n", "\n"), unwanted).into_owned().into();
    }
    make_visible(text, unwanted)
}

/// Sanitises text so that it stays on one line.
pub fn line(text: &str) -> Cow<'_, str> {
    make_visible(text, is_terminal_control)
}

/// Sanitises a command that awaits approval. It also shows characters that have no width or only
/// look like a space.
pub fn exact(text: &str) -> Cow<'_, str> {
    let blank = |c: char| c.is_whitespace() || c.width() == Some(0) || c == '\u{2800}';
    make_visible(text, |c| !matches!(c, '\n' | ' ') && (is_terminal_control(c) || blank(c)))
}

/// Whether `c` is a control character, a line separator or a mark that reorders text.
pub fn is_terminal_control(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn make_visible(text: &str, unwanted: impl Fn(char) -> bool) -> Cow<'_, str> {
    if !text.contains(&unwanted) {
        return text.into();
    }
    let mut shown = String::with_capacity(text.len() + 8);
    for c in text.chars() {
        match c {
            _ if !unwanted(c) => shown.push(c),
            // Unicode has a picture of each of these, such as ␛.
            '\0'..='\x1f' => shown.extend(char::from_u32(0x2400 + u32::from(c))),
            _ => _ = write!(shown, "<U+{:04X}>", u32::from(c)),
        }
    }
    shown.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn controls_are_shown_and_ordinary_text_is_kept() {
        assert_eq!(text("a\x1b[2J\u{9b}\rb\r\n\t👩‍💻"), "a␛[2J<U+009B>␍b\n\t👩‍💻");
        assert_eq!(line("a\nb\u{202e}"), "a␊b<U+202E>");
        assert_eq!(exact("r\u{200b}m\u{a0}-rf x\r\nls"), "r<U+200B>m<U+00A0>-rf x␍\nls");
    }
}
