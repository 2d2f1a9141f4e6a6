//! Keeping the text of a file or a command from passing for a message of the person or of Hermes.

use hermes_proto::history::NOTICE_TAG;

/// How Hermes begins its own notices.
const NOTICES: [&str; 2] = [NOTICE_TAG, "[Background process "];

/// The markers of chat templates that do not have the usual `<|word|>` form.
const MARKERS: [&str; 13] = [
    "<start_of_turn>",
    "<end_of_turn>",
    "<tool_response>",
    "</tool_response>",
    "</tool_result>",
    "</function_results>",
    "</s>",
    "[INST]",
    "[/INST]",
    "[SYSTEM_PROMPT]",
    "[TOOL_CALLS]",
    "[TOOL_RESULTS]",
    "[/TOOL_RESULTS]",
];
const MAX_MARKER_BYTES: usize = 64;

/// Whether the text must stay inside a JSON string, where it starts no line and can be escaped.
pub(super) fn may_mislead(text: &str) -> bool {
    let is_notice = |line: &str| NOTICES.iter().any(|start| line.trim_start().starts_with(start));
    text.split(is_line_end).any(is_notice) || markers(text).next().is_some()
}

/// Writes the first character of each marker as a JSON escape. A local server reads a marker, even
/// within a result, as the end of one message or the start of the next.
pub fn escape_markers(text: &mut String) {
    let (mut escaped, mut copied) = (String::new(), 0);
    for at in markers(text) {
        let escape = if text[at..].starts_with('<') { r"\u003c" } else { r"\u005b" };
        escaped.extend([&text[copied..at], escape]);
        copied = at + 1;
    }
    if copied > 0 {
        *text = escaped + &text[copied..];
    }
}

/// Output as a quotation, for a notice, which reaches the model in the person's role.
pub fn quoted(output: &str) -> String {
    let lines = output.lines().flat_map(|line| line.split(is_line_end));
    Vec::from_iter(lines.map(|line| format!("> {line}"))).join("\n")
}

fn is_line_end(c: char) -> bool {
    matches!(c, '\n' | '\r' | '\u{b}' | '\u{c}' | '\u{85}' | '\u{2028}' | '\u{2029}')
}

fn markers(text: &str) -> impl Iterator<Item = usize> {
    let starts = text.bytes().enumerate().filter(|(_, byte)| matches!(byte, b'<' | b'['));
    starts.map(|(at, _)| at).filter(|&at| starts_with_marker(&text[at..]))
}

fn starts_with_marker(text: &str) -> bool {
    const BARS: [char; 2] = ['|', '｜'];
    let barred_word = || {
        let (inner, _) =
            hermes_proto::text::head(text, MAX_MARKER_BYTES).strip_prefix('<')?.split_once('>')?;
        let word = inner.trim_matches(BARS);
        let is_word = word.chars().all(|c| c.is_alphanumeric() || matches!(c, '_' | '▁'));
        Some(is_word && !word.is_empty() && word.len() < inner.len())
    };
    MARKERS.iter().any(|marker| text.starts_with(marker)) || barred_word() == Some(true)
}
