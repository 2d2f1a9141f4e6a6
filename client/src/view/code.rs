//! Colour for code and diffs. It goes by the look of one line, and knows no grammar.

use ratatui::style::{Color, Style};

use super::text::{self, BAD, DIM, GOOD, Line, PLAIN, WARN, span};

const KEYWORD: Style = Style::new().fg(Color::Magenta);
const KEYWORDS: &str = "as async await break case catch class const continue def do done elif else \
    enum esac except export extends false False fi finally fn for from func function if impl import \
    in interface let loop match mod mut new nil None null package pub raise return self static \
    struct switch then throw trait true True try type use var void while with yield";

pub fn highlight(code: &str, language: &str) -> Line {
    let comment = match language {
        "diff" | "patch" => return diff_line(code),
        "bash" | "sh" | "shell" | "zsh" | "python" | "py" | "ruby" | "toml" | "yaml" | "yml" => "#",
        "c" | "cpp" | "csharp" | "go" | "java" | "javascript" | "js" | "json" | "jsx"
        | "kotlin" | "php" | "rs" | "rust" | "swift" | "ts" | "tsx" | "typescript" => "//",
        "lua" | "sql" => "--",
        _ => return text::line(code, PLAIN),
    };
    // In Rust a lone `'` is a lifetime.
    let quotes: &[char] =
        if matches!(language, "rs" | "rust") { &['"'] } else { &['"', '\'', '`'] };
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    let (mut line, mut rest, mut after_space) = (Line::default(), code, true);
    while let Some(first) = rest.chars().next() {
        let (length, style) = if after_space && rest.starts_with(comment) {
            (rest.len(), DIM)
        } else if quotes.contains(&first) {
            (string_length(rest, first), GOOD)
        } else if is_word(first) {
            let word = rest.split(|c| !is_word(c)).next().unwrap_or(rest);
            let is_keyword = KEYWORDS.split(' ').any(|keyword| keyword == word);
            (
                word.len(),
                if is_keyword {
                    KEYWORD
                } else if first.is_ascii_digit() {
                    WARN
                } else {
                    PLAIN
                },
            )
        } else {
            (first.len_utf8(), PLAIN)
        };
        text::append(&mut line, &span(&rest[..length], style).content, style);
        (rest, after_space) = (&rest[length..], first.is_whitespace());
    }
    line
}

pub fn diff_line(line: &str) -> Line {
    let style = match line.as_bytes() {
        [b'+', b'+', b'+', b' ', ..] | [b'-', b'-', b'-', b' ', ..] | [b'@', b'@', ..] => DIM,
        [b'+', ..] => GOOD,
        [b'-', ..] => BAD,
        _ => PLAIN,
    };
    text::line(line, style)
}

/// The length of the string literal at the start of `text`, quotes included, or of all of `text` if
/// it does not close.
fn string_length(text: &str, quote: char) -> usize {
    let mut escaped = false;
    let close = text.char_indices().skip(1).find(|&(_, c)| {
        let closes = c == quote && !escaped;
        escaped = c == '\\' && !escaped;
        closes
    });
    close.map_or(text.len(), |(at, _)| at + 1)
}
