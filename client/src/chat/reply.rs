//! A reply while it streams. Its end stays in the live region, where it can still change or be
//! taken back; only what outgrows that region is printed for good.

use crate::view::markdown::{self, MarkdownBlock};
use crate::view::text::{self, Line, WARN};
use crate::view::transcript::{SectionKind, Transcript};

/// The text of the reply that is streaming, and how much of it is printed.
#[derive(Default)]
pub struct StreamingReply {
    text: String,
    /// Where the first block that is not wholly printed starts.
    base: usize,
    /// The rows of that block that are printed, and the width at which they were counted.
    partly: Option<(usize, usize)>,
    /// How much of the text there was when something was last printed.
    printed: usize,
    /// The text of a retried request, for as long as it only repeats the first attempt.
    retry: Option<String>,
    /// Whether the start of the reply was missed. If so, nothing is printed until the whole text
    /// has come.
    joined_late: bool,
}

impl StreamingReply {
    pub fn joined_late() -> Self {
        Self { joined_late: true, ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.text.is_empty()
    }

    pub fn is_partly_printed(&self) -> bool {
        self.printed > 0
    }

    pub fn push(&mut self, delta: &str, transcript: &mut Transcript) {
        let Some(retry) = &mut self.retry else { return self.text.push_str(delta) };
        retry.push_str(delta);
        // Without its start, the retried text cannot be compared with the first attempt.
        let has_start = !self.joined_late || retry.starts_with(&self.text[..self.printed]);
        if has_start && !self.text.starts_with(&**retry) {
            let text = std::mem::take(retry);
            self.joined_late = false;
            self.replace(text, transcript);
        }
    }

    /// Prepares for a retry of the request, whose reply streams from the start again.
    pub fn restart(&mut self) {
        match self.printed {
            0 => *self = Self::default(),
            _ => (self.retry, self.joined_late) = (Some(String::new()), false),
        }
    }

    /// The feed broke off, so what comes next may start anywhere in this attempt or a later one.
    pub fn note_gap(&mut self) {
        self.restart();
        self.joined_late = true;
    }

    /// Prints the rest of `whole`, the reply as the journal has it, or else of the text that was
    /// streamed.
    pub fn finish(&mut self, whole: Option<&str>, transcript: &mut Transcript, width: usize) {
        if let Some(whole) = whole {
            self.replace(whole.to_owned(), transcript);
        }
        for (at, block) in self.blocks(width).into_iter().enumerate() {
            self.print(block.lines, at == 0, transcript);
        }
        *self = Self::default();
    }

    /// Prints what does not fit in `room` rows, and returns the rows that are left.
    pub fn print_overflow(
        &mut self,
        transcript: &mut Transcript,
        width: usize,
        room: usize,
    ) -> Vec<Line> {
        let (base, mut blocks) = (self.base, self.blocks(width));
        let mut excess = blocks
            .iter()
            .map(|block| block.lines.len() + 1)
            .sum::<usize>()
            .saturating_sub(room + 1);
        // A block that starts on the unfinished last line may yet turn out to belong to the one
        // before.
        let settled = self.text[base..].rfind('\n').unwrap_or(0);
        let mut whole = 0;
        while excess > 0 && !self.joined_late {
            let next =
                blocks.get(whole + 1).map(|next| next.start).filter(|start| *start <= settled);
            let MarkdownBlock { lines, has_table, .. } = &mut blocks[whole];
            if let Some(next) = next {
                excess = excess.saturating_sub(lines.len() + 1);
                self.print(std::mem::take(lines), whole == 0, transcript);
                (self.base, self.partly, whole) = (base + next, None, whole + 1);
                continue;
            }
            // The last rows may be an unfinished line and the fence that is assumed after it.
            let count = if *has_table { 0 } else { excess.min(lines.len().saturating_sub(3)) };
            if count > 0 {
                self.print(lines.drain(..count).collect(), whole == 0, transcript);
                let (rows, width) = self.partly.unwrap_or((0, width));
                self.partly = Some((rows + count, width));
            }
            break;
        }
        let spaced = |block: MarkdownBlock| std::iter::once(Line::default()).chain(block.lines);
        let mut rows: Vec<Line> = blocks.drain(whole..).flat_map(spaced).collect();
        rows.drain(
            ..rows
                .len()
                .saturating_sub(room + 1)
                .max(usize::from(self.partly.is_some()))
                .min(rows.len()),
        );
        rows
    }

    /// Renders the blocks from `base` on, without the rows that are printed already.
    fn blocks(&self, width: usize) -> Vec<MarkdownBlock> {
        let mut blocks = markdown::blocks(&self.text[self.base..], width);
        if let (Some((rows, counted_at)), Some(first)) = (self.partly, blocks.first_mut()) {
            if counted_at != width {
                *first = markdown::blocks(&self.text[self.base..], counted_at).swap_remove(0);
            }
            first.lines.drain(..rows.min(first.lines.len()));
        }
        blocks
    }

    fn print(&mut self, rows: Vec<Line>, of_first_block: bool, transcript: &mut Transcript) {
        match self.partly {
            Some(_) if of_first_block => transcript.lines.extend(rows),
            _ => transcript.add(SectionKind::Message, rows),
        }
        self.printed = self.text.len();
    }

    fn replace(&mut self, text: String, transcript: &mut Transcript) {
        if !text.starts_with(self.text[..self.printed].trim_end()) {
            let note = text::line("· Cut off here; starting again.", WARN);
            transcript.add(SectionKind::Note, vec![note]);
            *self = Self::default();
        }
        (self.base, self.printed) =
            (text.floor_char_boundary(self.base), text.floor_char_boundary(self.printed));
        (self.text, self.retry) = (text, None);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LONG: &str = "# Title\n\nOne **two** three four five six seven eight nine ten eleven twelve \
        thirteen fourteen fifteen sixteen seventeen eighteen nineteen twenty 你好 twenty-two.\n\n\
        1. a\n2. b\n\n3. c\n4. d\n5. e\n6. f\n\n```rust\nlet a = 1;\n\nlet b = 2;\nlet c = 3;\n\
        let d = 4;\n```\n\n| a | b |\n|---|---|\n| 1 | 2 |\n| 3 | 4 |\n| 5 | 6 |\n| longer | 8 |\n\nEnd.";

    fn stream(
        reply: &mut StreamingReply,
        text: &str,
        transcript: &mut Transcript,
        chunks: &mut fastrand::Rng,
    ) {
        let mut rest = text;
        while !rest.is_empty() {
            let (delta, later) = rest.split_at(rest.ceil_char_boundary(chunks.usize(1..12)));
            reply.push(delta, transcript);
            assert!(reply.print_overflow(transcript, 20, 4).len() <= 5);
            rest = later;
        }
    }

    #[test]
    fn any_chunking_and_any_retry_print_the_reply_exactly_once() {
        for seed in 0..100 {
            let mut chunks = fastrand::Rng::with_seed(seed);
            let (mut reply, mut transcript) = (StreamingReply::default(), Transcript::default());
            let cut = LONG.floor_char_boundary(chunks.usize(..LONG.len()));
            stream(&mut reply, &LONG[..cut], &mut transcript, &mut chunks);
            reply.restart();
            stream(&mut reply, LONG, &mut transcript, &mut chunks);
            assert!(transcript.lines.len() > 20);
            reply.finish(Some(LONG), &mut transcript, 20);
            assert_eq!(transcript.lines, markdown::render(LONG, 20), "seed {seed}");
        }
    }

    #[test]
    fn a_feed_that_comes_back_in_the_middle_prints_the_reply_exactly_once() {
        for seed in 0..100 {
            let mut chunks = fastrand::Rng::with_seed(seed);
            let (mut reply, mut transcript) = (StreamingReply::default(), Transcript::default());
            let [cut, back] =
                [(); 2].map(|()| LONG.floor_char_boundary(chunks.usize(..LONG.len())));
            stream(&mut reply, &LONG[..cut], &mut transcript, &mut chunks);
            reply.note_gap();
            stream(&mut reply, &LONG[back..], &mut transcript, &mut chunks);
            reply.finish(Some(LONG), &mut transcript, 20);
            assert_eq!(transcript.lines, markdown::render(LONG, 20), "seed {seed}");
        }
    }

    #[test]
    fn a_retry_that_says_something_else_is_marked_and_printed_whole() {
        let (mut reply, mut transcript) = (StreamingReply::default(), Transcript::default());
        stream(&mut reply, LONG, &mut transcript, &mut fastrand::Rng::with_seed(0));
        reply.restart();
        reply.push("# Tx", &mut transcript);
        reply.finish(Some("# Tx"), &mut transcript, 20);
        let last: Vec<_> = transcript.lines.iter().rev().take(3).map(Line::to_string).collect();
        assert_eq!(last, ["Tx", "", "· Cut off here; starting again."]);
    }
}
