//! Markdown as Telegram's HTML. The text is cut first and tagged after, so each piece is balanced.

use std::ops::Range;

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag};

use super::{cut, split};

/// Telegram's limit on a message with its tags, and on the number of styled stretches in it.
const MAX_HTML_BYTES: usize = 32_000;
const MAX_STYLES: usize = 100;
/// Styling can cost the square of a text's length, so a longer text is styled in sections.
const MAX_SECTION_LENGTH: usize = 16_000;

/// What the reader sees, and which stretches of it are styled. These nest, outer ones first.
#[derive(Default)]
struct Styled {
    text: String,
    styles: Vec<Style>,
}

struct Style {
    range: Range<usize>,
    open: String,
    close: &'static str,
}

/// Pieces that each show at most `limit` UTF-16 units.
pub fn render(markdown: &str, limit: usize) -> Vec<String> {
    if markdown.len() <= MAX_SECTION_LENGTH {
        return render_section(markdown, limit);
    }
    let sections = split(markdown, MAX_SECTION_LENGTH);
    sections.iter().flat_map(|section| render_section(section, limit)).collect()
}

fn render_section(markdown: &str, limit: usize) -> Vec<String> {
    let mut styled = Styled::read(markdown);
    if styled.text.trim().is_empty() {
        styled = Styled { text: markdown.into(), styles: Vec::new() };
    }
    let (mut pieces, mut start, text) = (Vec::new(), 0, styled.text.trim_end());
    while start < text.len() {
        let mut room = limit;
        let (end, piece) = loop {
            let end = start + cut(&text[start..], room);
            let (piece, styles) = styled.tagged(start..end);
            if room < 8 || (piece.len() <= MAX_HTML_BYTES && styles <= MAX_STYLES) {
                break (end, piece);
            }
            room /= 2;
        };
        pieces.extend(Some(piece).filter(|_| !text[start..end].trim().is_empty()));
        start = end;
    }
    pieces
}

/// What a piece shows.
pub fn plain(html: &str) -> String {
    let parts = html.split('<').map(|part| part.split_once('>').map_or(part, |(_, text)| text));
    let text = String::from_iter(parts).replace("&lt;", "<").replace("&gt;", ">");
    text.replace("&quot;", "\"").replace("&amp;", "&")
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

/// What the end of an element calls for.
enum CloseAction {
    Nothing,
    Style(usize),
    Text(String),
}

impl Styled {
    fn read(source: &str) -> Self {
        let (mut styled, mut close_actions, mut lists) = (Self::default(), Vec::new(), Vec::new());
        let options = Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH;
        let mut events = Parser::new_ext(source, options).into_offset_iter();
        // Where the text of the latest list item or quote begins.
        let mut opened_at = 0;
        while let Some((event, range)) = events.next() {
            let (written, before) = (&source[range.clone()], &source[..range.start]);
            let begins_block = matches!(&event, Event::Start(tag) if is_block(tag));
            if (begins_block || event == Event::Rule) && styled.text.len() != opened_at {
                styled.break_line(before.trim_end_matches([' ', '>']).ends_with("\n\n"));
            }
            match event {
                Event::Start(Tag::Table(_)) => {
                    styled.add(written.trim_end(), "<pre>", "</pre>");
                    events.find(|(event, _)| *event == Event::End(pulldown_cmark::TagEnd::Table));
                }
                Event::Start(Tag::List(first)) => {
                    lists.push(first);
                    close_actions.push(CloseAction::Nothing);
                }
                Event::Start(Tag::Item) => {
                    styled.text += &"  ".repeat(lists.len().clamp(1, 8) - 1);
                    styled.text += &match lists.last() {
                        Some(Some(_)) => {
                            format!("{} ", written.split_whitespace().next().unwrap_or_default())
                        }
                        _ => "• ".into(),
                    };
                    opened_at = styled.text.len();
                    close_actions.push(CloseAction::Nothing);
                }
                Event::Start(tag) => {
                    if matches!(tag, Tag::BlockQuote(_)) {
                        opened_at = styled.text.len();
                    }
                    let ending = styled.open(&tag, written, before, &close_actions);
                    close_actions.push(ending);
                }
                Event::End(tag) => {
                    if matches!(tag, pulldown_cmark::TagEnd::List(_)) {
                        lists.pop();
                    }
                    match close_actions.pop() {
                        Some(CloseAction::Style(index)) => {
                            let style = &mut styled.styles[index];
                            style.range.end = styled.text.len();
                        }
                        Some(CloseAction::Text(text)) => styled.text += &text,
                        _ => {}
                    }
                }
                Event::Code(code) => styled.add(&code, "<code>", "</code>"),
                Event::Text(text) | Event::Html(text) | Event::InlineHtml(text) => {
                    styled.text += &text;
                }
                Event::SoftBreak | Event::HardBreak => styled.text.push('\n'),
                _ => styled.text += written,
            }
        }
        styled
    }

    fn open(
        &mut self,
        tag: &Tag,
        written: &str,
        before: &str,
        enclosing: &[CloseAction],
    ) -> CloseAction {
        let (open, close) = match tag {
            // Text such as `__init__` and `2*3*4` is not meant to be styled.
            Tag::Strong | Tag::Emphasis
                if written.starts_with("__")
                    || before.ends_with(|c: char| c.is_ascii_alphanumeric()) =>
            {
                let mark = &written[..if *tag == Tag::Strong { 2 } else { 1 }];
                self.text += mark;
                return CloseAction::Text(mark.into());
            }
            Tag::Strikethrough if !written.starts_with("~~") => {
                self.text.push('~');
                return CloseAction::Text("~".into());
            }
            Tag::Strong | Tag::Heading { .. } => ("<b>".into(), "</b>"),
            Tag::Emphasis => ("<i>".into(), "</i>"),
            Tag::Strikethrough => ("<s>".into(), "</s>"),
            Tag::BlockQuote(_) => ("<blockquote>".into(), "</blockquote>"),
            Tag::CodeBlock(CodeBlockKind::Fenced(language)) if !language.is_empty() => {
                let language = escape(hermes_proto::text::head(language, 30));
                (format!("<pre><code class=\"language-{language}\">"), "</code></pre>")
            }
            Tag::CodeBlock(_) => ("<pre>".into(), "</pre>"),
            Tag::Link { dest_url: url, .. } | Tag::Image { dest_url: url, .. } => {
                // Another scheme is a path, or could mention a user.
                if !(url.starts_with("https://") || url.starts_with("http://")) || url.len() > 2000
                {
                    let is_shown = written.starts_with('<') || url.is_empty();
                    return CloseAction::Text(if is_shown {
                        String::new()
                    } else {
                        format!(" ({url})")
                    });
                }
                (format!("<a href=\"{}\">", escape(url)), "</a>")
            }
            _ => return CloseAction::Nothing,
        };
        // Telegram refuses a quote in a quote.
        let is_same = |e: &CloseAction| matches!(e, CloseAction::Style(at) if self.styles[*at].close == close);
        if enclosing.iter().rev().take(64).any(is_same) || enclosing.len() > 64 {
            return CloseAction::Nothing;
        }
        self.styles.push(Style { range: self.text.len()..self.text.len(), open, close });
        CloseAction::Style(self.styles.len() - 1)
    }

    fn add(&mut self, text: &str, open: &str, close: &'static str) {
        let start = self.text.len();
        self.text += text;
        self.styles.push(Style { range: start..self.text.len(), open: open.into(), close });
    }

    fn break_line(&mut self, blank: bool) {
        for ending in ["\n", "\n\n"].into_iter().take(1 + usize::from(blank)) {
            if !self.text.ends_with(ending) {
                self.text.push('\n');
            }
        }
    }

    /// A stretch of the text with its tags, and how many styles it has.
    fn tagged(&self, piece: Range<usize>) -> (String, usize) {
        let (mut html, mut at, mut open) = (String::new(), piece.start, Vec::new());
        let inside = self.styles.iter().take_while(|style| style.range.start < piece.end);
        let inside = inside.filter(|style| style.range.end > style.range.start.max(piece.start));
        let inside = Vec::from_iter(inside);
        for next in inside.iter().map(Some).chain([None]) {
            let start = next.map_or(piece.end, |style| style.range.start.max(piece.start));
            while let Some((end, close)) = open.pop_if(|(end, _)| *end <= start) {
                html += &escape(&self.text[at..end]);
                html += close;
                at = end;
            }
            html += &escape(&self.text[at..start]);
            at = start;
            if let Some(style) = next {
                html += &style.open;
                open.push((style.range.end.min(piece.end), style.close));
            }
        }
        (html, inside.len())
    }
}

fn is_block(tag: &Tag) -> bool {
    !matches!(
        tag,
        Tag::Emphasis | Tag::Strong | Tag::Strikethrough | Tag::Link { .. } | Tag::Image { .. }
    )
}

#[cfg(test)]
mod tests {
    fn html(markdown: &str) -> String {
        super::render(markdown, 4096).join("|")
    }

    #[test]
    fn markdown_becomes_the_tags_that_telegram_knows() {
        assert_eq!(
            html("# T\n\n- **a** `<b>`\n  1. b"),
            "<b>T</b>\n\n• <b>a</b> <code>&lt;b&gt;</code>\n  1. b"
        );
        assert_eq!(html("> a\n> > b"), "<blockquote>a\nb</blockquote>");
        assert_eq!(html("[a](https://x.test/?a&b)"), "<a href=\"https://x.test/?a&amp;b\">a</a>");
        assert_eq!(html("[a](tg://user?id=1)"), "a (tg://user?id=1)");
    }

    #[test]
    fn marks_that_meant_no_style_stay() {
        for text in ["snake_case_name", "__init__.py", "2*3*4", "an `open tick", "~a or ~b~"] {
            assert_eq!(html(text), text);
        }
    }

    #[test]
    fn a_style_that_is_cut_is_closed_and_opened_again() {
        assert_eq!(super::render("**aaaa bbbb cccc**", 10), ["<b>aaaa bbbb </b>", "<b>cccc</b>"]);
    }
}
