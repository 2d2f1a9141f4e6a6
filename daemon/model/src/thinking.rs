//! Reasoning that a server leaves in the text of a reply, between `<think>` and `</think>`.

const TAGS: [(&str, &str); 4] = [
    ("<think>", "</think>"),
    ("<thinking>", "</thinking>"),
    ("<seed:think>", "</seed:think>"),
    ("[THINK]", "[/THINK]"),
];

/// The field of provider data that holds such reasoning, tags and all.
pub const INLINE: &str = "inline_reasoning";

/// The reasoning that the text starts with, and the answer after it.
pub fn split(text: &str) -> (&str, &str) {
    let mut answer = text;
    while let Some((_, close)) = opening(answer) {
        answer = answer.split_once(close).map_or("", |(_, rest)| rest.trim_start());
    }
    if answer.len() == text.len() {
        answer = after_lone_closing_tag(text).unwrap_or(text);
    }
    text.split_at(text.len() - answer.len())
}

pub fn without_tags(reasoning: &str) -> String {
    let tags = TAGS.iter().flat_map(|(open, close)| [open, close]);
    tags.fold(reasoning.to_owned(), |text, tag| text.replace(tag, ""))
}

fn opening(text: &str) -> Option<(&'static str, &'static str)> {
    TAGS.into_iter().find(|(open, _)| text.trim_start().starts_with(open))
}

/// Some chat templates put the opening tag in the prompt, so the reply has only the closing one.
fn after_lone_closing_tag(text: &str) -> Option<&str> {
    let (open, close) = TAGS[0];
    let (before, after) = text.split_once(close)?;
    let is_named = before.ends_with([' ', '`', '"', '\'', '(']) && !after.starts_with('\n');
    let is_quoted = before.contains(open) || before.matches("```").count() % 2 == 1;
    (!is_named && !is_quoted).then(|| after.trim_start())
}

/// Keeps that reasoning out of the text that is shown while a reply streams.
#[derive(Default)]
pub struct ReasoningFilter {
    held: String,
    state: FilterState,
}

#[derive(Clone, Copy, Default)]
enum FilterState {
    #[default]
    Start,
    Thinking {
        close: &'static str,
    },
    AfterThinking,
    Answer,
}

impl ReasoningFilter {
    pub fn pass(&mut self, piece: &str, show: &dyn Fn(&str)) {
        if matches!(self.state, FilterState::Answer) {
            return show(piece);
        }
        self.held += piece;
        loop {
            if let FilterState::Thinking { close } = self.state {
                let Some(at) = self.held.find(close) else {
                    let kept = self.held.len().saturating_sub(close.len());
                    self.held.drain(..self.held.floor_char_boundary(kept));
                    return;
                };
                self.held.drain(..at + close.len());
                self.state = FilterState::AfterThinking;
            }
            let start = self.held.trim_start();
            match opening(start) {
                Some((_, close)) => self.state = FilterState::Thinking { close },
                None if TAGS.iter().any(|(open, _)| open.starts_with(start))
                    && self.held.len() < MAX_HELD =>
                {
                    return;
                }
                None => {
                    show(if matches!(self.state, FilterState::Start) { &self.held } else { start });
                    self.state = FilterState::Answer;
                    return;
                }
            }
        }
    }
}

/// Blank text is held back only this far, since each new piece has it read again.
const MAX_HELD: usize = 1024;

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;

    #[test]
    fn leading_reasoning_is_neither_shown_nor_kept_however_it_is_cut() {
        for (text, answer) in [
            ("<think>é, hm</think>\n\nyes", "yes"),
            ("\n<thinking>a</thinking> <think>b</think>yes <think>", "yes <think>"),
            ("<think>never closed", ""),
            ("[THINK]hm[/THINK]yes", "yes"),
            ("<thead> is a tag", "<thead> is a tag"),
            (" Use <think> and </think>\nthus", " Use <think> and </think>\nthus"),
            ("```\n</think>\n```", "```\n</think>\n```"),
            ("End it with `</think>`.", "End it with `</think>`."),
        ] {
            assert_eq!(split(text).1, answer);
            for size in 1..12 {
                let (mut filter, shown) = (ReasoningFilter::default(), RefCell::new(String::new()));
                for piece in Vec::from_iter(text.chars()).chunks(size) {
                    filter.pass(&String::from_iter(piece), &|text| *shown.borrow_mut() += text);
                }
                assert_eq!(shown.into_inner(), answer, "{text} in pieces of {size}");
            }
        }
        assert_eq!(split("Let me see.\n</think>\n\nyes"), ("Let me see.\n</think>\n\n", "yes"));
        assert_eq!(split("So it is.</think>yes").1, "yes");
    }
}
