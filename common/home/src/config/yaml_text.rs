//! Finding what YAML would silently take out of a sentence or a command: all from ` #` on is a comment
//! to it, and a first word that starts with `!` or `&` is a tag or an anchor.

use std::collections::BTreeMap;

use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle};

use super::ConfigError;
use super::file::line_at;
use super::schema::parse_flag;

const QUOTE_IT: &str = "put the whole text in single quotes";

/// Refuses a file of free text from which YAML would drop words. The file must have parsed.
pub fn refuse_lost_text(text: &str) -> Result<(), ConfigError> {
    let (mut unused_anchors, mut last_end) = (BTreeMap::new(), 0);
    let mut parser = Parser::new_from_str(text);
    while let Some(Ok((event, span))) = parser.next() {
        let (line, bytes, anchor) =
            (span.start.line(), span.byte_range().unwrap_or_default(), event.anchor_id());
        match event {
            Event::Alias { anchor_id, .. } => _ = unused_anchors.remove(&anchor_id),
            Event::Scalar { value, style, tag, .. } => {
                if tag.is_some_and(|tag| !is_type(tag.suffix())) {
                    let message =
                        format!("YAML would drop the word with `!` at the start; {QUOTE_IT}");
                    return Err(ConfigError::at(line, message));
                }
                unused_anchors.extend(anchor.map(|anchor| (anchor, line)));
                let is_plain = matches!(style, ScalarStyle::Plain { .. });
                let is_word = value.parse::<f64>().is_ok() || parse_flag(&value).is_some();
                // A value that is left out has no place of its own.
                let is_absent =
                    is_plain && (value.is_empty() || text[bytes.clone()] != *value && value == "~");
                let rest = match is_absent {
                    true => text[last_end..].trim_start_matches([':', ' ']),
                    false => &text[bytes.end..],
                };
                // A text on the lines below its key may begin with what YAML takes for a comment.
                let above = text[last_end..].strip_prefix(':').filter(|_| !is_absent);
                let in_sentence = || {
                    rest.strip_prefix(' ').filter(|it| it.starts_with('#') && value.contains(' '))
                };
                if is_plain
                    && !is_word
                    && let Some(cut) =
                        cut_off(rest).or_else(in_sentence).or_else(|| cut_off(above?))
                {
                    let message = format!(
                        "YAML would drop all from `#` on as a comment; {QUOTE_IT}, or put two \
                         spaces before the `#` of a comment and one after it"
                    );
                    return Err(ConfigError::at(line_at(text, text.len() - cut.len()), message));
                }
                last_end = if is_absent { last_end } else { bytes.end };
            }
            Event::StreamEnd { .. } => break,
            _ => {}
        }
    }
    unused_anchors.values().next().map_or(Ok(()), |&line| {
        Err(ConfigError::at(
            line,
            format!("YAML would drop the word with `&` at the start; {QUOTE_IT}"),
        ))
    })
}

/// Whether a tag names a standard type, as in `!!str`.
fn is_type(suffix: &str) -> bool {
    matches!(suffix, "str" | "int" | "float" | "bool" | "null")
}

/// The rest of the file from a `#` after a value that reads like more of it: `#45` or `#general` on
/// its line, or `#45` at the start of the next.
fn cut_off(rest: &str) -> Option<&str> {
    let from_mark = rest.trim_start();
    let comment = from_mark.strip_prefix('#')?;
    let is_number = |text: &str| text.starts_with(|c: char| c.is_ascii_digit());
    let is_text = match rest[..rest.len() - from_mark.len()].matches('\n').count() {
        0 => {
            comment.trim_start_matches('#').starts_with(|c: char| !c.is_whitespace())
                || is_number(comment.trim_start_matches(' '))
        }
        1 => is_number(comment),
        _ => false,
    };
    is_text.then_some(from_mark)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_that_yaml_would_cut_is_refused_with_its_line() {
        for (text, line, mark) in [
            ("- a\n- Close PR #45, but do not merge it\n", 2, "`#`"),
            ("- goal: post in #general\r\n", 1, "`#`"),
            ("- goal: fix issue # 7 only\n", 1, "`#`"),
            ("- goal: é\n  context: #45 is related\n  check: x\n", 2, "`#`"),
            ("- goal: close the PR\n    #45 but keep its branch\n", 2, "`#`"),
            ("- goal: count the # of rows, and delete none\n", 1, "`#`"),
            ("- goal: x\n  check: echo 'a # b'\n", 2, "`#`"),
            ("- context:\n    #45 must stay open\n    and more\n", 2, "`#`"),
            ("- goal: x\n  check: ! grep -rq TODO .\n", 2, "`!`"),
            ("- !important fix the build\n", 1, "`!`"),
            ("- goal: x\n  setup: && make\n", 2, "`&`"),
        ] {
            let problem = refuse_lost_text(text).expect_err(text);
            assert_eq!(problem.line, Some(line), "{text}");
            assert!(problem.message.contains(mark), "{text}: {problem}");
        }
    }

    #[test]
    fn comments_quotes_and_anchors_that_are_meant_pass() {
        for text in [
            "#tasks\n- goal: fix C# and a#b  # the slow one\n#- goal: later\n  after: 0 #first\n",
            "- 'Close PR #45'\n- goal: |\n    Close PR #45\n    ! now\n  check: '! grep x'\n",
            "- goal: !!str 5\n  check: &test cargo test\n- goal: b\n  check: *test\n  context:\n",
        ] {
            assert_eq!(refuse_lost_text(text), Ok(()), "{text}");
        }
    }
}
