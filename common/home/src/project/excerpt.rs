//! As much of a text file as a prompt has room for.

use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use crate::config::Config;
use crate::document;

pub(super) const MOST: usize = 500_000;
/// The window that a request assumes for a model of which nothing is known.
pub(super) const ASSUMED_WINDOW: u64 = 256_000;

/// The config by which files are cut for a model with this context window.
pub fn for_window(config: &Config, tokens: u64) -> Config {
    let mut config = config.clone();
    config.model.context_length = Some(tokens);
    config
}

/// How many characters of one file a prompt takes.
pub fn allowance(config: &Config) -> usize {
    let window = config.model.context_length.unwrap_or(ASSUMED_WINDOW) as f64;
    let by_window = ((window * 0.24) as usize).clamp(20_000, MOST);
    config.context_file_max_chars.filter(|chars| *chars > 0).unwrap_or(by_window)
}

/// None unless it is a regular file with some text.
pub fn read_capped(path: &Path, allowance: usize) -> Option<String> {
    let text = read_ends(path, allowance).ok().filter(|text| !text.is_empty())?;
    Some(shorten(text, allowance))
}

/// Of a huge file only the two ends are read, which are together still over the allowance.
pub(super) fn read_ends(path: &Path, allowance: usize) -> io::Result<String> {
    let (file, size) = document::open(path)?;
    let end = allowance.saturating_mul(char::MAX_LEN_UTF8).min(16 << 20) as u64;
    let mut bytes = vec![0; size.min(2 * end) as usize];
    if size <= 2 * end {
        file.read_exact_at(&mut bytes, 0)?;
    } else {
        let (head, tail) = bytes.split_at_mut(end as usize);
        file.read_exact_at(head, 0)?;
        file.read_exact_at(tail, size - end)?;
    }
    Ok(document::decode(&bytes).trim().to_owned())
}

/// Cuts a text that is over its allowance to a head of 70% and a tail of 20% of that allowance.
pub fn shorten(text: String, allowance: usize) -> String {
    let length = text.chars().count();
    if length <= allowance {
        return text;
    }
    let head: String = text.chars().take(allowance * 7 / 10).collect();
    let tail: String = text.chars().skip(length - allowance / 5).collect();
    format!(
        "{head}\n\n[The middle is left out for length; read the file if you need it.]\n\n{tail}"
    )
}
