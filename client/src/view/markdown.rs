//! Markdown as lines of a given width. Code is left unwrapped and unindented, to be copied.

use pulldown_cmark::{Alignment, CodeBlockKind, Event, Options, Parser, Tag, TagEnd};
use ratatui::style::{Modifier, Style};

use super::code::Highlighter;
use super::diff;
use super::text::{self, ACCENT, BOLD, DIM, Line, PLAIN, span};

/// Containers past this depth are indented no further.
const MAX_INDENTS: usize = 8;

/// A paragraph, list, table or the like at the top level.
pub struct MarkdownBlock {
    /// Where its first line starts in the text.
    pub start: usize,
    pub lines: Vec<Line>,
    /// Whether it holds a table, in which a later row may change the width of every earlier one.
    pub has_table: bool,
}

/// Renders all the blocks, with a blank line between them.
pub fn render(markdown: &str, width: usize) -> Vec<Line> {
    let spaced = |block: MarkdownBlock| std::iter::once(Line::default()).chain(block.lines);
    blocks(markdown, width).into_iter().flat_map(spaced).skip(1).collect()
}

pub fn blocks(markdown: &str, width: usize) -> Vec<MarkdownBlock> {
    let options =
        Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH | Options::ENABLE_TASKLISTS;
    let mut renderer = Renderer { width, ..Renderer::default() };
    let (mut blocks, mut depth) = (Vec::new(), 0usize);
    for (event, range) in Parser::new_ext(markdown, options).into_offset_iter() {
        match event {
            Event::Start(_) => depth += 1,
            Event::End(_) => depth -= 1,
            _ => {}
        }
        renderer.write(event);
        if depth == 0 {
            let start = markdown[..range.start].rfind('\n').map_or(0, |at| at + 1);
            let (lines, has_table) = (std::mem::take(&mut renderer.lines), renderer.has_table);
            blocks.push(MarkdownBlock { start, lines, has_table });
            renderer.has_table = false;
        }
    }
    blocks
}

/// Markdown that shows `text` as it is, whatever it holds.
pub fn fenced(text: &str) -> String {
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest.max(2) + 1);
    format!("{fence}\n{}\n{fence}", text.trim_end_matches('\n'))
}

/// Builds styled lines from the events of the Markdown parser.
#[derive(Default)]
struct Renderer {
    width: usize,
    lines: Vec<Line>,
    /// The inline text since the last line ended.
    inline: Line,
    styles: Vec<Style>,
    /// For each open quote or list item: what starts its next line, and what starts those after.
    indents: Vec<(String, String)>,
    /// The next number of each open list.
    numbers: Vec<Option<u64>>,
    links: Vec<String>,
    /// The language, and the code so far.
    code: Option<(String, String)>,
    table: Vec<Vec<Line>>,
    alignments: Vec<Alignment>,
    has_table: bool,
}

impl Renderer {
    fn write(&mut self, event: Event<'_>) {
        match event {
            Event::Start(tag) => self.open(tag),
            Event::End(tag) => self.close(tag),
            Event::Text(text) => match &mut self.code {
                Some((_, code)) => code.push_str(&text),
                None => self.push(&text, PLAIN),
            },
            Event::Code(text) => self.push(&text, ACCENT),
            Event::InlineHtml(text) => self.push(&text, PLAIN),
            Event::Html(text) => {
                self.push(text.trim_end_matches(['\r', '\n']), PLAIN);
                self.end_line();
            }
            // A soft break is kept as a break, since models break lines only on purpose.
            Event::SoftBreak | Event::HardBreak => self.end_line(),
            Event::Rule => {
                self.push(&"─".repeat(self.width.min(40) / 2), DIM);
                self.end_line();
            }
            Event::TaskListMarker(done) => self.push(if done { "[x] " } else { "[ ] " }, PLAIN),
            _ => {}
        }
    }

    fn open(&mut self, tag: Tag<'_>) {
        let with = |modifier| PLAIN.add_modifier(modifier);
        match tag {
            Tag::Heading { level, .. } => {
                self.end_line();
                self.styles.push(if level as u8 <= 2 { ACCENT.patch(BOLD) } else { BOLD });
            }
            Tag::Emphasis => self.styles.push(with(Modifier::ITALIC)),
            Tag::Strong | Tag::TableHead => self.styles.push(BOLD),
            Tag::Strikethrough => self.styles.push(with(Modifier::CROSSED_OUT)),
            Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. } => {
                self.styles.push(with(Modifier::UNDERLINED));
                self.links.push(dest_url.into_string());
            }
            Tag::BlockQuote(_) => {
                self.end_line();
                self.indents.push(("│ ".into(), "│ ".into()));
            }
            Tag::List(first) => {
                self.end_line();
                self.numbers.push(first);
            }
            Tag::Item => {
                let mark = match self.numbers.last_mut() {
                    Some(Some(number)) => format!("{}. ", std::mem::replace(number, *number + 1)),
                    _ => "• ".into(),
                };
                let indent = " ".repeat(mark.chars().count());
                self.indents.push((mark, indent));
            }
            Tag::CodeBlock(kind) => {
                self.end_line();
                let info = if let CodeBlockKind::Fenced(info) = &kind { info } else { "" };
                let language = info.split([' ', ',']).next().unwrap_or_default().to_lowercase();
                self.code = Some((language, String::new()));
            }
            Tag::Table(alignments) => {
                self.end_line();
                (self.alignments, self.has_table, self.table) =
                    (alignments, true, vec![Vec::new()]);
            }
            Tag::TableRow => self.table.push(Vec::new()),
            _ => {}
        }
    }

    fn close(&mut self, tag: TagEnd) {
        match tag {
            TagEnd::Paragraph => self.end_line(),
            TagEnd::Heading(_) => {
                self.styles.pop();
                self.end_line();
            }
            TagEnd::Emphasis | TagEnd::Strong | TagEnd::Strikethrough | TagEnd::TableHead => {
                self.styles.pop();
            }
            TagEnd::Link | TagEnd::Image => {
                self.styles.pop();
                let address = self.links.pop().unwrap_or_default();
                if self.inline.spans.last().is_none_or(|label| label.content != address) {
                    self.push(&format!(" ({address})"), DIM);
                }
            }
            TagEnd::BlockQuote(_) | TagEnd::Item => {
                self.end_line();
                self.indents.pop();
            }
            TagEnd::List(_) => drop(self.numbers.pop()),
            TagEnd::CodeBlock => {
                let (language, code) = self.code.take().unwrap_or_default();
                self.add(text::line(format!("```{language}"), DIM));
                let mut highlighter = Highlighter::new(&language);
                let rows = match &*language {
                    "diff" | "patch" => diff::render(&code),
                    _ => code.lines().map(|line| highlighter.line(line, PLAIN)).collect(),
                };
                rows.into_iter().for_each(|row| self.add(row));
                self.add(text::line("```", DIM));
            }
            TagEnd::TableCell => {
                let cell = std::mem::take(&mut self.inline);
                self.table.last_mut().into_iter().for_each(|row| row.push(cell.clone()));
            }
            TagEnd::Table => {
                let room = self.width.saturating_sub(self.indents.len() * 3);
                table(&self.table, &self.alignments, room)
                    .into_iter()
                    .for_each(|row| self.add(row));
            }
            _ => {}
        }
    }

    fn push(&mut self, text: &str, style: Style) {
        let outer = self.styles.iter().take(16).fold(PLAIN, |outer, inner| outer.patch(*inner));
        self.inline.push_span(span(text, outer.patch(style)));
    }

    fn end_line(&mut self) {
        if !self.inline.spans.is_empty() {
            let (first, rest) = (self.indent(), self.indent());
            self.lines.extend(text::wrap(
                &std::mem::take(&mut self.inline),
                self.width,
                &first,
                &rest,
            ));
        }
    }

    fn add(&mut self, line: Line) {
        let mut indented = self.indent();
        indented.extend(line);
        self.lines.push(indented);
    }

    fn indent(&mut self) -> Line {
        let next = |(next, later): &mut (String, String)| {
            span(std::mem::replace(next, later.clone()), DIM)
        };
        self.indents.iter_mut().take(MAX_INDENTS).map(next).collect()
    }
}

/// Wide columns are narrowed, and their cells wrapped, until the table fits.
fn table(rows: &[Vec<Line>], alignments: &[Alignment], width: usize) -> Vec<Line> {
    let widest = |column| rows.iter().filter_map(|row| row.get(column)).map(Line::width).max();
    let natural: Vec<usize> = (0..alignments.len()).map(|at| widest(at).unwrap_or(0)).collect();
    let fits = |cap: &usize| natural.iter().map(|own| own.min(cap) + 2).sum::<usize>() <= width + 2;
    let cap = (4..=width.min(400)).rev().find(fits).unwrap_or(4);
    let widths: Vec<usize> = natural.iter().map(|own| cap.min(*own)).collect();

    let (mut lines, none) = (Vec::new(), Line::default());
    for (number, row) in rows.iter().enumerate() {
        let cells: Vec<_> = row.iter().map(|cell| text::wrap(cell, cap, &none, &none)).collect();
        for at in 0..cells.iter().map(Vec::len).max().unwrap_or(0) {
            let (mut line, mut owed) = (Line::default(), 0);
            for ((cell, width), alignment) in cells.iter().zip(&widths).zip(alignments) {
                let part = cell.get(at).unwrap_or(&none);
                let spare = width.saturating_sub(part.width());
                let before = if *alignment == Alignment::Right { spare } else { 0 };
                line.push_span(" ".repeat(owed + before));
                line.extend(part.clone());
                owed = spare - before + 2;
            }
            lines.push(line);
        }
        if number == 0 {
            let rules: Vec<_> = widths.iter().map(|width| "─".repeat(*width)).collect();
            lines.push(text::line(rules.join("  "), DIM));
        }
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(markdown: &str, width: usize) -> String {
        let lines = render(markdown, width).into_iter();
        lines.map(|line| line.to_string().trim_end().to_owned()).collect::<Vec<_>>().join("\n")
    }

    #[test]
    fn lists_hang_and_code_is_not_wrapped() {
        let markdown =
            "# Plan\n1. **one** two three\n   - `inner`\n\n```sh\necho one two three\n```";
        let expected = "Plan\n\n1. one two\n   three\n   • inner\n\n```sh\necho one two three\n```";
        assert_eq!(shown(markdown, 12), expected);
    }

    #[test]
    fn a_table_is_narrowed_to_fit() {
        let markdown = "| a | n |\n|---|--:|\n| one two three | 10 |";
        assert_eq!(shown(markdown, 12), "a          n\n────────  ──\none two   10\nthree");
    }

    #[test]
    fn links_show_their_address_and_entities_cannot_smuggle_controls() {
        assert_eq!(shown("[docs](http://x) &#27;[2J <b>", 80), "docs (http://x) ␛[2J <b>");
    }
}
