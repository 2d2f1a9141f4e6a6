//! Keeping keys out of what a model, the journal, a log or an event gets to see.

use std::borrow::Cow;

pub const MASK: &str = "[redacted]";

/// A shorter value is a placeholder, and masking it would mangle ordinary text.
const SHORTEST_SECRET: usize = 8;

#[derive(Clone, Default)]
pub struct Masker {
    /// Longest first, so that a secret that holds another is masked whole.
    secrets: Vec<String>,
}

impl Masker {
    pub fn new<'a>(secrets: impl IntoIterator<Item = &'a str>) -> Self {
        let secrets = secrets.into_iter().map(str::trim).filter(|s| s.len() >= SHORTEST_SECRET);
        let mut secrets: Vec<String> = secrets.map(str::to_owned).collect();
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        Self { secrets }
    }

    pub fn mask<'a>(&self, text: &'a str) -> Cow<'a, str> {
        self.secrets.iter().fold(Cow::Borrowed(text), |text, secret| {
            if text.contains(secret) { Cow::Owned(text.replace(secret, MASK)) } else { text }
        })
    }

    /// The length of the longest end of the text that more text could make a secret of.
    pub fn unfinished(&self, text: &str) -> usize {
        let starts = text.len().saturating_sub(self.longest())..text.len();
        let begins_one = |end: &&str| self.secrets.iter().any(|secret| secret.starts_with(end));
        starts.filter_map(|start| text.get(start..)).find(begins_one).map_or(0, str::len)
    }

    pub fn longest(&self) -> usize {
        self.secrets.first().map_or(0, String::len)
    }

    pub fn reveals(&self, text: &str) -> bool {
        self.secrets.iter().any(|secret| text.contains(secret))
    }
}
