//! Finding secrets in text, by their values and by their shapes, and putting masks in their place.
//! A mask never spans lines, so a masked file has the line numbers of the real one.

mod fingerprint;
mod private_key;
mod restore;
mod shapes;
mod sources;
mod stream;
#[cfg(test)]
mod tests;
mod values;
mod variables;

use std::borrow::Cow;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use aho_corasick::AhoCorasick;

pub use self::fingerprint::{FINGERPRINTS, Fingerprint};
use self::private_key::KeyState;
pub use self::restore::Restored;
use self::sources::WatchedFile;
pub use self::sources::{is_dotenv, is_secret_file};
pub use self::stream::MaskStream;
pub use self::values::Secret;
pub use self::variables::{SavableEnv, credentials, is_credential};

/// A mask is this, the name of what it hides, and `]`.
pub const MASK_START: &str = "[redacted:";

/// How much text may have to be looked at to know a secret by its shape.
const MAX_SHAPE_LEN: usize = 4096;

/// Replaces secrets in text by masks. It is cheap to clone, and the default one knows only the
/// shapes of secrets.
#[derive(Clone, Default)]
pub struct Masker(Arc<KnownSecrets>);

#[derive(Default)]
struct KnownSecrets {
    secrets: Vec<Secret>,
    watched: Vec<WatchedFile>,
    /// The sorted fingerprints of secrets whose values are not known.
    fingerprints: Vec<Fingerprint>,
    is_off: bool,
    /// The automaton is built at its first use, since many maskers never see a long text.
    finder: OnceLock<Option<AhoCorasick>>,
}

#[derive(Debug)]
struct SecretSpan<'a> {
    range: Range<usize>,
    name: &'a str,
}

/// The secrets that were found in a text.
#[derive(Default)]
struct SecretScan<'a> {
    /// The spans are sorted and do not overlap.
    spans: Vec<SecretSpan<'a>>,
    /// Where something starts that runs to the end of the text, and may prove a secret with more.
    open: Option<usize>,
}

impl SecretScan<'_> {
    fn open_at(&mut self, start: usize) {
        self.open = Some(self.open.map_or(start, |open| open.min(start)));
    }
}

impl Masker {
    /// Masks keys that have no name of their own.
    pub fn new<'a>(keys: impl IntoIterator<Item = &'a str>) -> Self {
        Self::of(keys.into_iter().flat_map(|key| Secret::known("API_KEY", key)))
    }

    /// Of two names for one value, the first is used.
    pub fn of(secrets: impl IntoIterator<Item = Secret>) -> Self {
        Self::watching(secrets, Vec::new())
    }

    fn watching(secrets: impl IntoIterator<Item = Secret>, watched: Vec<WatchedFile>) -> Self {
        Self(Arc::new(KnownSecrets {
            secrets: distinct(secrets),
            watched,
            ..KnownSecrets::default()
        }))
    }

    /// Masks nothing. It is for text that goes to a program which could read its source itself.
    pub fn off() -> Self {
        Self(Arc::new(KnownSecrets { is_off: true, ..KnownSecrets::default() }))
    }

    /// This masker, with these secrets too.
    pub fn with(&self, more: impl IntoIterator<Item = Secret>) -> Self {
        let more = self.unknown(more);
        if more.is_empty() {
            return self.clone();
        }
        self.with_known(distinct(self.secrets().chain(more)), self.0.fingerprints.clone())
    }

    /// Those of these secrets whose values this masker does not have yet.
    pub fn unknown(&self, secrets: impl IntoIterator<Item = Secret>) -> Vec<Secret> {
        let is_new = |new: &Secret| self.0.secrets.iter().all(|known| known.value != new.value);
        secrets.into_iter().filter(is_new).collect()
    }

    /// This masker, with the secrets of these fingerprints too.
    pub fn with_fingerprints(&self, mut more: Vec<Fingerprint>) -> Self {
        let mut known = self.0.secrets.iter().filter_map(Fingerprint::of);
        while !more.is_empty()
            && let Some(known) = known.next()
        {
            more.retain(|it| !it.is_of_same_value(&known));
        }
        if more.is_empty() {
            return self.clone();
        }
        more.extend(self.0.fingerprints.iter().cloned());
        more.sort();
        more.dedup();
        self.with_known(self.0.secrets.clone(), more)
    }

    fn with_known(&self, secrets: Vec<Secret>, fingerprints: Vec<Fingerprint>) -> Self {
        let (watched, is_off) = (self.0.watched.clone(), self.0.is_off);
        Self(Arc::new(KnownSecrets {
            secrets,
            watched,
            fingerprints,
            is_off,
            finder: OnceLock::new(),
        }))
    }

    pub fn secrets(&self) -> impl Iterator<Item = Secret> {
        self.0.secrets.iter().cloned()
    }

    pub fn mask<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let spans = self.scan(text.as_bytes(), &mut KeyState::default()).spans;
        if spans.is_empty() {
            return text.into();
        }
        String::from_utf8_lossy(&masked(text.as_bytes(), 0, &spans)).into_owned().into()
    }

    /// Masks like [`Self::mask`], and keeps bytes that are not UTF-8.
    pub fn mask_bytes(&self, text: &[u8]) -> Vec<u8> {
        masked(text, 0, &self.scan(text, &mut KeyState::default()).spans)
    }

    /// The name of the first secret in the text.
    pub fn first_in(&self, text: &str) -> Option<String> {
        let spans = self.scan(text.as_bytes(), &mut KeyState::default()).spans;
        spans.first().map(|span| span.name.to_owned())
    }

    pub fn reveals(&self, text: &str) -> bool {
        self.first_in(text).is_some()
    }

    /// Whether the text holds one of the known values, whatever else has the shape of a secret.
    pub fn holds_value(&self, text: &str) -> bool {
        self.0.secrets.iter().any(|secret| text.contains(&secret.value))
    }

    /// How far a secret may reach across a cut in a text.
    pub fn longest(&self) -> usize {
        let known = self.0.secrets.iter().map(|secret| secret.value.len());
        let lengths = known.chain(self.0.fingerprints.iter().map(Fingerprint::length));
        lengths.fold(MAX_SHAPE_LEN, usize::max)
    }

    /// Leaves `state` as it is at the start of the text's unfinished last line.
    fn scan<'a>(&'a self, text: &'a [u8], state: &mut KeyState) -> SecretScan<'a> {
        let mut scan = SecretScan::default();
        let KnownSecrets { secrets, fingerprints, finder, is_off: false, .. } = &*self.0 else {
            return scan;
        };
        let build = || {
            AhoCorasick::builder()
                .kind(Some(AUTOMATON_KIND))
                .build(secrets.iter().map(|it| &it.value))
                .ok()
        };
        if let Some(finder) = finder.get_or_init(build).as_ref().filter(|_| !secrets.is_empty()) {
            scan.spans.extend(finder.find_overlapping_iter(text).map(|found| SecretSpan {
                range: found.range(),
                name: &secrets[found.pattern().as_usize()].name,
            }));
        }
        fingerprint::find(fingerprints, text, &mut scan);
        shapes::find(text, &mut scan);
        private_key::find(text, state, &mut scan);
        // The sort is stable, so a value's own name wins over that of its shape.
        scan.spans.sort_by_key(|span| (span.range.start, std::cmp::Reverse(span.range.end)));
        scan.spans.dedup_by(|next, kept| {
            let overlaps = next.range.start < kept.range.end;
            if overlaps {
                kept.range.end = kept.range.end.max(next.range.end);
            }
            overlaps
        });
        scan
    }
}

/// Each active session has an automaton, and a DFA would take far more memory and time to build.
const AUTOMATON_KIND: aho_corasick::AhoCorasickKind = aho_corasick::AhoCorasickKind::ContiguousNFA;

fn distinct(secrets: impl IntoIterator<Item = Secret>) -> Vec<Secret> {
    let mut values = std::collections::HashSet::new();
    secrets.into_iter().filter(|secret| values.insert(secret.value.clone())).collect()
}

fn mask_of(name: &str) -> String {
    format!("{MASK_START}{name}]")
}

/// Gives the text from `from` on, with a mask in place of each span.
fn masked(text: &[u8], mut from: usize, spans: &[SecretSpan]) -> Vec<u8> {
    let mut out = Vec::with_capacity(text.len() - from);
    for span in spans {
        if span.range.end > from && span.range.start < text.len() {
            out.extend(&text[from..span.range.start.max(from)]);
            out.extend(mask_of(span.name).bytes());
            from = span.range.end;
        }
    }
    out.extend(&text[from..]);
    out
}
