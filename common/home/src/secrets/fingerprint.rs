//! Recognising a secret whose value is no longer known, such as one that was only in the memory of a
//! daemon that crashed. An agent may have written it to a file before that.

use std::io::ErrorKind;
use std::sync::Mutex;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{Secret, SecretScan, SecretSpan};
use crate::Home;
use crate::config::file;

/// The path of their file within a home.
pub const FINGERPRINTS: &str = "sessions/fingerprints.json";
/// Tokens that rotate would grow the file without end, so the oldest are dropped.
const MAX_SAVED: usize = 2048;
/// The number of bytes in the prefix hash. No secret is shorter.
const PREFIX: usize = 8;

/// Hashes of a secret, from which its value cannot be read.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Fingerprint {
    /// A cheap hash of the first bytes, which rules out nearly every position in a text.
    prefix: u16,
    length: usize,
    digest: u64,
    name: String,
}

impl Fingerprint {
    pub(super) fn of(secret: &Secret) -> Option<Self> {
        let value = secret.value.as_bytes();
        let prefix = prefix_hash(value.first_chunk()?);
        Some(Self { prefix, length: value.len(), digest: digest(value), name: secret.name.clone() })
    }

    pub(super) fn name(&self) -> &str {
        &self.name
    }

    pub(super) fn length(&self) -> usize {
        self.length
    }

    pub(super) fn is_of_same_value(&self, other: &Self) -> bool {
        self.digest == other.digest
    }

    /// Adds these secrets to those that the profile's sessions have had.
    pub fn save(home: &Home, secrets: impl Iterator<Item = Secret>) -> Result<()> {
        static SAVING: Mutex<()> = Mutex::new(());
        let mut all = Vec::from_iter(secrets.filter_map(|secret| Self::of(&secret)));
        if all.is_empty() {
            return Ok(());
        }
        let _saving = hermes_sys::sync::lock(&SAVING);
        let mut saved = Self::load(home)?;
        if all.iter().all(|new| saved.contains(new)) {
            return Ok(());
        }
        saved.retain(|old| !all.contains(old));
        all.extend(saved);
        all.truncate(MAX_SAVED);
        file::replace(&home.join(FINGERPRINTS), &serde_json::to_vec(&all)?, 0o600)
    }

    pub fn load(home: &Home) -> Result<Vec<Self>> {
        let path = home.join(FINGERPRINTS);
        let read = match std::fs::read(&path) {
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
            {
                return Ok(Vec::new());
            }
            read => read.and_then(|bytes| Ok(serde_json::from_slice(&bytes)?)),
        };
        read.with_context(|| format!("cannot read {}; remove it to go on", path.display()))
    }
}

/// Adds the secrets with these fingerprints to the scan. `sorted` must be in order.
pub(super) fn find<'a>(sorted: &'a [Fingerprint], text: &[u8], scan: &mut SecretScan<'a>) {
    if sorted.is_empty() {
        return;
    }
    for (start, window) in text.array_windows::<PREFIX>().enumerate() {
        let prefix = prefix_hash(window);
        let first = sorted.partition_point(|it| it.prefix < prefix);
        for candidate in sorted[first..].iter().take_while(|it| it.prefix == prefix) {
            let range = start..start + candidate.length;
            match text.get(range.clone()) {
                Some(value) if digest(value) == candidate.digest => {
                    scan.spans.push(SecretSpan { range, name: &candidate.name });
                }
                None if !text[start..].contains(&b'\n') => scan.open_at(start),
                _ => {}
            }
        }
    }
    // The last few bytes are too few to tell, unless their word has ended.
    let unsure =
        text.iter().rev().take(PREFIX - 1).take_while(|&&byte| !byte.is_ascii_whitespace()).count();
    let mut starts = text.len() - unsure..text.len();
    if let Some(start) = starts.find(|&at| text[at] & 0xc0 != 0x80) {
        scan.open_at(start);
    }
}

fn prefix_hash(bytes: &[u8; PREFIX]) -> u16 {
    (u64::from_le_bytes(*bytes).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 48) as u16
}

fn digest(value: &[u8]) -> u64 {
    Sha256::digest(value)[..6].iter().fold(0, |digest, &byte| digest << 8 | u64::from(byte))
}
