//! Masking text that comes in pieces. The result is the same wherever it is cut.

use super::private_key::KeyState;
use super::{Masker, masked, shapes};

/// How much of the current line is kept to judge what follows it, such as the name before a value.
const CONTEXT: usize = 1024;
/// Text that may still prove a secret is held back up to this length.
const MAX_HELD: usize = 32 << 10;

/// Masks a stream, holding back text that may still turn out to be part of a secret.
pub struct MaskStream {
    masker: Masker,
    /// The end of the current line that has been given out, and then what is held back.
    text: String,
    given: usize,
    /// The state of the private-key scan at the start of `text`.
    state: KeyState,
}

impl MaskStream {
    pub fn new(masker: Masker) -> Self {
        Self { masker, text: String::new(), given: 0, state: KeyState::default() }
    }

    /// Gives all that can no longer become a part of a secret.
    pub fn push(&mut self, more: &str) -> String {
        self.text.push_str(more);
        let text = self.text.as_bytes();
        let scan = self.masker.scan(text, &mut self.state);
        let starts = [scan.open, shapes::unfinished_prefix(text), self.unfinished_value()];
        let starts = starts.into_iter().flatten().filter(|start| text.len() - start <= MAX_HELD);
        let mut safe = starts.min().unwrap_or(text.len());
        if let Some(span) = scan.spans.iter().find(|span| span.range.contains(&safe)) {
            safe = span.range.start;
        }
        let safe = safe.max(self.given);
        let out = masked(&text[..safe], self.given, &scan.spans);
        let line = memchr::memrchr(b'\n', &text[..safe]).map_or(0, |at| at + 1);
        let dropped = self.text.floor_char_boundary(line.max(safe.saturating_sub(CONTEXT)));
        self.text.drain(..dropped);
        self.given = safe - dropped;
        String::from_utf8_lossy(&out).into_owned()
    }

    pub fn finish(&mut self) -> String {
        let (text, given) = (std::mem::take(&mut self.text), std::mem::take(&mut self.given));
        let spans = self.masker.scan(text.as_bytes(), &mut std::mem::take(&mut self.state)).spans;
        String::from_utf8_lossy(&masked(text.as_bytes(), given, &spans)).into_owned()
    }

    /// Masks one whole line, given without its end. Do not mix it with [`Self::push`].
    pub fn line(&mut self, line: &str) -> String {
        let line = format!("{line}\n");
        let spans = self.masker.scan(line.as_bytes(), &mut self.state).spans;
        String::from_utf8_lossy(&masked(&line.as_bytes()[..line.len() - 1], 0, &spans)).into_owned()
    }

    /// Where the text ends in the first part of a known value.
    fn unfinished_value(&self) -> Option<usize> {
        let text = self.text.as_bytes();
        let starts = self.masker.0.secrets.iter().filter_map(|secret| {
            let value = secret.value.as_bytes();
            let from = text.len().saturating_sub(value.len() - 1);
            let mut starts = memchr::memchr_iter(value[0], &text[from..]).map(|at| from + at);
            starts.find(|&start| value.starts_with(&text[start..]))
        });
        starts.min()
    }
}
