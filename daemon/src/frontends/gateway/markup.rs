//! Markdown, as a model writes it, for platforms that count a message's length in UTF-16 units.

pub mod html;

/// Text that Markdown shows as it is.
pub fn literal(text: &str) -> String {
    let mut escaped = String::new();
    for line in text.split_inclusive('\n') {
        let mut at_start = true;
        for c in line.chars() {
            if "\\`*_[]<>|~&".contains(c) || (at_start && "#-+=.)".contains(c)) {
                escaped.push('\\');
            }
            at_start &= c == ' ' || c.is_ascii_digit();
            escaped.push(c);
        }
    }
    escaped
}

/// A block of code. Discord knows no longer fence, so one inside is broken up by an invisible mark.
pub fn fenced(code: &str) -> String {
    let code = if code.contains("```") { code.replace("``", "`\u{200b}`") } else { code.into() };
    format!("```\n{}\n```", code.replace("```", "`\u{200b}``"))
}

/// Pieces of Markdown that each fit. A code block that is cut is closed and opened again.
pub fn split(markdown: &str, limit: usize) -> Vec<String> {
    const CLOSE: &str = "\n```";
    let (mut pieces, mut rest, mut open) = (Vec::new(), markdown.trim_end(), None::<String>);
    while !rest.is_empty() {
        let mut piece = String::from_iter(open.iter().map(|fence| format!("{fence}\n")));
        let room = limit - width(&piece);
        let end = match cut(rest, room) {
            whole if whole == rest.len() => whole,
            _ => cut(rest, room - CLOSE.len()),
        };
        let (head, tail) = rest.split_at(end);
        for line in head.lines().map(str::trim).filter(|line| line.matches("```").count() == 1) {
            open = match open {
                None if line.starts_with("```") => Some(hermes_proto::text::head(line, 24).into()),
                _ => None,
            };
        }
        piece += head;
        if open.is_some() && !tail.is_empty() {
            piece += if piece.ends_with('\n') { &CLOSE[1..] } else { CLOSE };
        }
        pieces.extend(Some(piece).filter(|piece| !piece.trim().is_empty()));
        rest = tail;
    }
    pieces
}

/// Where to end a piece of at most `limit` units: after a line if that wastes little, else a word.
fn cut(text: &str, limit: usize) -> usize {
    let mut used = 0;
    let too_far = |&(_, c): &(usize, char)| {
        used += c.len_utf16();
        used > limit
    };
    let Some((most, _)) = text.char_indices().find(too_far) else { return text.len() };
    let after = |mark| text[..most].rfind(mark).map(|at| at + 1).filter(|end| *end > most / 2);
    after('\n').or_else(|| after(' ')).unwrap_or(most)
}

fn width(text: &str) -> usize {
    text.chars().map(char::len_utf16).sum()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    #[test]
    fn a_code_block_that_is_cut_is_whole_in_each_piece() {
        let pieces = split(&format!("see\n```rust\n{}```\ndone", "let x = 1;\n".repeat(20)), 100);
        assert!(pieces.len() > 2 && pieces[1].starts_with("```rust\nlet"));
        assert!(pieces.iter().all(|piece| piece.matches("```").count() == 2), "{pieces:?}");
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

        #[test]
        fn pieces_fit_and_lose_no_letter(text in "(```|[q🙂 \n*_`<&>#|~-]){0,300}") {
            let letters = |text: &str| text.matches(['q', '🙂']).count();
            let shown = Vec::from_iter(html::render(&text, 60).iter().map(|piece| html::plain(piece)));
            for pieces in [split(&text, 60), shown] {
                prop_assert!(pieces.iter().all(|piece| width(piece) <= 60 && !piece.trim().is_empty()));
                prop_assert!(text.contains("```") || text.contains("~~~") || letters(&pieces.concat()) == letters(&text));
            }
        }

        #[test]
        fn literal_text_is_shown_as_it_is(text in "[q1.)*_`<&>#|~\\[\\]\\\\=+-]{1,30}") {
            prop_assert_eq!(html::plain(&html::render(&literal(&text), 4096)[0]), text);
        }
    }
}
