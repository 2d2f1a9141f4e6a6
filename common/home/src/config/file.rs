//! A settings file as text: its size limit, its encoding, and replacing it safely.

use std::fs::{self, File, OpenOptions, Permissions};
use std::io::{ErrorKind, Read, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use encoding_rs::{DecoderResult, Encoding, UTF_8, UTF_16BE};

use super::ConfigError;

const MAX_BYTES: u64 = 1 << 20;

/// The decoded text of a settings file, with what is needed to write it back in the same encoding.
#[derive(Default)]
pub struct SettingsText {
    pub text: String,
    /// The encoding that the file's byte order mark names. A file without a mark is UTF-8.
    marked_encoding: Option<&'static Encoding>,
}

/// Reads a settings file. A missing one counts as empty.
pub fn read(path: &Path) -> Result<SettingsText> {
    let failed = || format!("cannot read {}", path.display());
    // Without O_NONBLOCK, opening a pipe would wait for a writer.
    let file = match OpenOptions::new().read(true).custom_flags(nix::libc::O_NONBLOCK).open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            ensure!(!path.is_symlink(), "{} is a link to a missing file", path.display());
            return Ok(SettingsText::default());
        }
        opened => opened.with_context(failed)?,
    };
    let found = file.metadata().with_context(failed)?;
    ensure!(found.is_file(), "{} is not a regular file", path.display());
    let mut bytes = Vec::with_capacity(found.len().min(MAX_BYTES) as usize + 1);
    file.take(MAX_BYTES + 1).read_to_end(&mut bytes).with_context(failed)?;
    ensure!(bytes.len() as u64 <= MAX_BYTES, "{} is over the limit of 1 MiB", path.display());
    decode(&bytes).map_err(|problem| problem.in_file(path))
}

/// Refuses malformed bytes, since an edit would otherwise write replacement characters over them.
pub fn decode(bytes: &[u8]) -> Result<SettingsText, ConfigError> {
    let mut decoder = UTF_8.new_decoder();
    let capacity = decoder.max_utf8_buffer_length_without_replacement(bytes.len());
    let mut text = String::with_capacity(capacity.unwrap_or_default());
    let (result, _) = decoder.decode_to_string_without_replacement(bytes, &mut text, true);
    if result != DecoderResult::InputEmpty {
        return Err(ConfigError::at(
            line_at(&text, text.len()),
            "not valid text; save it as UTF-8",
        ));
    }
    let marked_encoding = Encoding::for_bom(bytes).map(|(encoding, _)| encoding);
    Ok(SettingsText { text, marked_encoding })
}

impl SettingsText {
    /// Gives the text in the encoding that it was read in. `encoding_rs` does not write UTF-16.
    fn encode(&self) -> Vec<u8> {
        let Some(encoding) = self.marked_encoding else { return self.text.clone().into_bytes() };
        let text = format!("\u{feff}{}", self.text);
        if encoding == UTF_8 {
            return text.into_bytes();
        }
        let bytes = if encoding == UTF_16BE { u16::to_be_bytes } else { u16::to_le_bytes };
        text.encode_utf16().flat_map(bytes).collect()
    }
}

/// The number of the line that holds a byte.
pub(super) fn line_at(text: &str, at: usize) -> usize {
    1 + text[..at].replace("\r\n", "\n").matches(['\r', '\n']).count()
}

/// Replaces a file's text by what `change` makes of it, one writer at a time. Says if it changed.
pub fn update(path: &Path, change: impl FnOnce(&str) -> Result<String>) -> Result<bool> {
    let (target, _lock) = lock(path)?;
    let mut contents = read(path)?;
    let text = change(&contents.text)?;
    if text == contents.text {
        return Ok(false);
    }
    contents.text = text;
    let bytes = contents.encode();
    if bytes.len() as u64 > MAX_BYTES {
        bail!("{} would be over the limit of 1 MiB", path.display());
    }
    replace(&target, &bytes, 0o600).map(|()| true)
}

/// Keeps other writers out. Gives the path to replace, so that a link to a dotfile stays a link.
pub fn lock(path: &Path) -> Result<(PathBuf, File)> {
    let target = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
    let folder = target.parent().context("a file has a folder")?;
    crate::create_private_dir(folder)?;
    // The file is replaced by rename, so the folder carries the lock.
    let lock = File::open(folder).and_then(|folder| folder.lock().map(|()| folder));
    let lock = lock.with_context(|| format!("cannot lock {}", folder.display()))?;
    Ok((target, lock))
}

/// Readers see the old file or the new one, also after a crash.
pub fn replace(path: &Path, bytes: &[u8], mode: u32) -> Result<()> {
    let folder = path.parent().context("a file has a folder")?;
    let write = || -> std::io::Result<()> {
        let mut file = tempfile::Builder::new().suffix(".tmp").tempfile_in(folder)?;
        file.write_all(bytes)?;
        file.as_file().set_permissions(Permissions::from_mode(mode))?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        File::open(folder)?.sync_all()
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_written_back_with_the_bytes_that_it_had() {
        let (text, marked) = ("a: é🙂\r\n", "\u{feff}a: é🙂\r\n");
        let utf16 = |bytes: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(bytes).collect();
        let files: [Vec<u8>; 4] =
            [text.into(), marked.into(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)];
        for bytes in files {
            let contents = decode(&bytes).unwrap();
            assert_eq!((&*contents.text, contents.encode()), (text, bytes));
        }
    }

    #[test]
    fn malformed_bytes_are_refused_with_their_line() {
        for bytes in [&b"a\ncaf\xe9\n"[..], b"\xff\xfea\0\n\0b"] {
            assert_eq!(decode(bytes).err().and_then(|problem| problem.line), Some(2));
        }
    }
}
