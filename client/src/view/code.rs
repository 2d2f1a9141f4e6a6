//! Syntax colours, from a small lexer that knows no grammar. It is ours, since the crates for this
//! bring a regex engine or parsers, which every start of `hermes` would have to load.

mod languages;

use ratatui::style::{Color, Style};

use self::languages::Language;
use super::text::{self, ACCENT, DIM, Line, PLAIN, WARN, span};

const KEYWORD: Style = Style::new().fg(Color::Magenta);
const STRING: Style = WARN;
/// A longer line is minified or data, and gets no colours.
const MAX_LINE_BYTES: usize = 2000;

/// Colours the lines of one piece of code, in order.
pub struct Highlighter {
    language: Option<&'static Language>,
    /// What ends the comment or string that the last line left open, and its style.
    open: Option<(&'static str, Style)>,
}

impl Highlighter {
    /// `name` is that of a language, or a file's path. An unknown one gives no colours.
    pub fn new(name: &str) -> Self {
        Self { language: languages::named(name), open: None }
    }

    /// Text that is no special token gets the style `base`.
    pub fn line(&mut self, code: &str, base: Style) -> Line {
        let Some(language) = self.language.filter(|_| code.len() <= MAX_LINE_BYTES) else {
            return text::line(code, base);
        };
        let (mut line, mut at) = (Line::default(), 0);
        while at < code.len() {
            let (length, style) = self.token(language, &code[..at], &code[at..]);
            let style = if style == PLAIN { base } else { style };
            text::append(&mut line, &span(&code[at..at + length], style).content, style);
            at += length;
        }
        line
    }

    /// The length and style of the token that `rest` starts with.
    fn token(&mut self, language: &Language, before: &str, rest: &str) -> (usize, Style) {
        if let Some((closing, style)) = self.open {
            let end = end_of(rest, closing, style == STRING);
            self.open = self.open.filter(|_| end.is_none());
            return (end.unwrap_or(rest.len()), style);
        }
        let comment = language.block_comment.map(|(opening, closing)| (opening, closing, DIM));
        let strings = language.long_quotes.iter().map(|quote| (*quote, *quote, STRING));
        let mut long = comment.into_iter().chain(strings);
        if let Some((opening, closing, style)) = long.find(|long| rest.starts_with(long.0)) {
            self.open = Some((closing, style));
            return (opening.len(), style);
        }
        let after_space = before.chars().next_back().is_none_or(char::is_whitespace);
        if after_space && language.line_comments.iter().any(|mark| rest.starts_with(mark)) {
            return (rest.len(), DIM);
        }
        let is_key = |length: usize| {
            language.key_mark.is_some_and(|mark| rest[length..].trim_start().starts_with(mark))
        };
        let first = rest.chars().next().unwrap_or_default();
        if language.quotes.contains(first) && !is_lifetime(language, rest) {
            // A quote that nothing closes is more likely an apostrophe.
            let Some(end) = end_of(&rest[1..], &rest[..1], true) else { return (1, PLAIN) };
            return (end + 1, if is_key(end + 1) { ACCENT } else { STRING });
        }
        let in_word =
            |c: char| c.is_alphanumeric() || c == '_' || (c == '-' && language.key_mark.is_some());
        let word = &rest[..rest.find(|c| !in_word(c)).unwrap_or(rest.len())];
        let is_same = |keyword: &str| {
            keyword == word || (language.ignores_case && keyword.eq_ignore_ascii_case(word))
        };
        let style = if word.is_empty() {
            return (first.len_utf8(), PLAIN);
        } else if !before.ends_with('.') && language.keywords.split(' ').any(is_same) {
            KEYWORD
        } else if first.is_ascii_digit() {
            STRING
        } else if is_key(word.len()) || (language.has_types && first.is_uppercase()) {
            ACCENT
        } else {
            PLAIN
        };
        (word.len(), style)
    }
}

/// In Rust, `'a` is no string, but `'a'` and `'\n'` are.
fn is_lifetime(language: &Language, rest: &str) -> bool {
    let mut after = rest.chars().skip(1);
    rest.starts_with('\'')
        && languages::named("rust").is_some_and(|rust| std::ptr::eq(rust, language))
        && after.next() != Some('\\')
        && after.next() != Some('\'')
}

/// The length of `text` up to and with `closing`, if it has that.
fn end_of(text: &str, closing: &str, has_escapes: bool) -> Option<usize> {
    let mut escaped = false;
    let found = text.char_indices().find(|&(at, c)| {
        let closes = !escaped && text[at..].starts_with(closing);
        escaped = has_escapes && c == '\\' && !escaped;
        closes
    });
    found.map(|(at, _)| at + closing.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn styled(name: &str, code: &str, style: Style) -> Vec<String> {
        let mut highlighter = Highlighter::new(name);
        let spans = code.lines().flat_map(|line| highlighter.line(line, PLAIN));
        spans.filter(|span| span.style == style).map(|span| span.content.into_owned()).collect()
    }

    #[test]
    fn strings_and_comments_may_span_lines_and_a_lifetime_is_no_string() {
        assert_eq!(styled("a.py", "x = \"\"\"if\nelse\"\"\" if y", KEYWORD), ["if"]);
        assert_eq!(styled("c", "a /* b\nc */ d // e", DIM), ["/* b", "c */", "// e"]);
        assert_eq!(styled("rust", "f::<'a, 'b>('é', \"\\\"\")", STRING), ["'é'", "\"\\\"\""]);
        assert_eq!(styled("json", "{\"a\": \"b\"}", ACCENT), ["\"a\""]);
    }
}
