//! Styled lines: the palette, fitting to a width, and the escape sequences that draw them.

use std::fmt::Write;

use ratatui::style::{Color, Modifier, Style};
use ratatui::text::Span;
use unicode_segmentation::UnicodeSegmentation;
use unicode_width::UnicodeWidthStr;

use crate::sanitize;

/// One row of styled text.
pub type Line = ratatui::text::Line<'static>;

// The palette uses the terminal's own colours, so that light and dark themes both work.
pub const PLAIN: Style = Style::new();
pub const DIM: Style = Style::new().add_modifier(Modifier::DIM);
pub const BOLD: Style = Style::new().add_modifier(Modifier::BOLD);
pub const ACCENT: Style = Style::new().fg(Color::Cyan);
pub const GOOD: Style = Style::new().fg(Color::Green);
pub const WARN: Style = Style::new().fg(Color::Yellow);
pub const BAD: Style = Style::new().fg(Color::Red);

/// Makes a span in which tabs are expanded, and line breaks and control characters are made
/// visible.
pub fn span(text: impl AsRef<str>, style: Style) -> Span<'static> {
    Span::styled(sanitize::line(&text.as_ref().replace('\t', "    ")).into_owned(), style)
}

pub fn line(text: impl AsRef<str>, style: Style) -> Line {
    span(text, style).into()
}

/// Whether the terminal can move its cursor.
pub fn can_move_cursor() -> bool {
    std::env::var_os("TERM").is_some_and(|term| !term.is_empty() && term != "dumb")
}

pub fn wants_color() -> bool {
    can_move_cursor() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

/// Cuts a line to `width` columns, with `…` where it was cut.
pub fn fit(line: Line, width: usize) -> Line {
    if line.width() <= width {
        return line;
    }
    let (mut fitted, mut room) = (Line::default(), width.saturating_sub(1));
    for span in &line.spans {
        for grapheme in span.content.graphemes(true) {
            let Some(left) = room.checked_sub(grapheme.width()) else {
                append(&mut fitted, "…", span.style);
                return fitted;
            };
            append(&mut fitted, grapheme, span.style);
            room = left;
        }
    }
    fitted
}

/// Breaks a line between words. The first row starts with `first`, and the others with `rest`.
pub fn wrap(line: &Line, width: usize, first: &Line, rest: &Line) -> Vec<Line> {
    break_rows(line, width, first, rest, true)
}

/// As [`wrap`], but the space at a break starts the next row: in a command, every space counts.
pub fn fold(line: &Line, width: usize, first: &Line, rest: &Line) -> Vec<Line> {
    break_rows(line, width, first, rest, false)
}

fn break_rows(line: &Line, width: usize, first: &Line, rest: &Line, drop_space: bool) -> Vec<Line> {
    let room = width.saturating_sub(first.width().max(rest.width())).max(4);
    let cells: Vec<(&str, Style)> = (line.spans.iter())
        .flat_map(|span| span.content.graphemes(true).map(|grapheme| (grapheme, span.style)))
        .collect();
    let (mut rows, mut cells) = (Vec::new(), &cells[..]);
    while rows.is_empty() || !cells.is_empty() {
        let mut used = 0;
        let fitting = cells.iter().take_while(|(grapheme, _)| {
            used += grapheme.width();
            used <= room
        });
        let mut end = fitting.count().max(1).min(cells.len());
        if end < cells.len() {
            // Chinese and Japanese have no spaces, and may break after any wide character.
            let breaks = |&at: &usize| cells[at].0 == " " || cells[at - 1].0.width() > 1;
            end = (1..=end).rev().find(breaks).unwrap_or(end);
        }
        let mut row = if rows.is_empty() { first.clone() } else { rest.clone() };
        cells[..end].iter().for_each(|&(grapheme, style)| append(&mut row, grapheme, style));
        rows.push(row);
        let space = cells.get(end).is_some_and(|&(grapheme, _)| grapheme == " ");
        cells = &cells[end + usize::from(space && drop_space)..];
    }
    rows
}

/// Text of any number of lines, wrapped and indented under a mark.
pub fn marked(mark: Span<'static>, text: &str, style: Style, width: usize) -> Vec<Line> {
    let indent = line(" ".repeat(mark.width()), PLAIN);
    let mut mark = Some(Line::from(mark));
    let wrapped = |text| {
        let first = mark.take().unwrap_or_else(|| indent.clone());
        wrap(&line(text, style), width, &first, &indent)
    };
    text.lines().flat_map(wrapped).collect()
}

/// Keeps at most `max` rows, and says in the last how many are left out.
pub fn abridge(mut rows: Vec<Line>, max: usize) -> Vec<Line> {
    if rows.len() > max.max(1) {
        let hidden = rows.split_off(max.max(1) - 1).len();
        rows.push(line(format!("  … {hidden} more lines"), DIM));
    }
    rows
}

pub fn append(line: &mut Line, text: &str, style: Style) {
    match line.spans.last_mut() {
        Some(last) if last.style == style => last.content.to_mut().push_str(text),
        _ => line.spans.push(Span::styled(text.to_owned(), style)),
    }
}

/// Encodes the line with escape sequences. Without `color` it keeps only bold, dim and the like.
pub fn encode(line: &Line, color: bool) -> String {
    const MODIFIERS: [(Modifier, u8); 6] = [
        (Modifier::BOLD, 1),
        (Modifier::DIM, 2),
        (Modifier::ITALIC, 3),
        (Modifier::UNDERLINED, 4),
        (Modifier::REVERSED, 7),
        (Modifier::CROSSED_OUT, 9),
    ];
    const COLORS: [Color; 6] =
        [Color::Red, Color::Green, Color::Yellow, Color::Blue, Color::Magenta, Color::Cyan];
    let mut encoded = String::new();
    for Span { content, style } in &line.spans {
        let modifiers = MODIFIERS.iter().filter(|(flag, _)| style.add_modifier.contains(*flag));
        let hue = COLORS.iter().zip(31..).find(|(hue, _)| color && style.fg == Some(**hue));
        let codes = modifiers.map(|(_, code)| *code).chain(hue.map(|(_, code)| code));
        let codes = codes.map(|code| code.to_string()).collect::<Vec<_>>().join(";");
        match sanitize::line(content) {
            content if codes.is_empty() => encoded.push_str(&content),
            content => _ = write!(encoded, "\x1b[{codes}m{content}\x1b[0m"),
        }
    }
    encoded
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rows(text: &str, width: usize) -> Vec<String> {
        marked(span("> ", PLAIN), text, PLAIN, width).iter().map(Line::to_string).collect()
    }

    #[test]
    fn lines_break_between_words_and_never_inside_a_wide_character() {
        assert_eq!(rows("one two three", 9), ["> one two", "  three"]);
        assert_eq!(rows("abcdefghij", 6), ["> abcd", "  efgh", "  ij"]);
        assert_eq!(rows("你好世界", 7), ["> 你好", "  世界"]);
        assert_eq!(fit(line("你好世界", PLAIN), 6).to_string(), "你好…");
    }
}
