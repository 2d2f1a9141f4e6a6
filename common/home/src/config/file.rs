//! A settings file as text: its size limit, its encoding, and replacing it safely.

use std::fs::{self, File, OpenOptions, Permissions};
use std::io::{ErrorKind, Read, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::Problem;

const MAX_BYTES: u64 = 1 << 20;

#[derive(Default)]
pub struct Contents {
    pub text: String,
    encoding: Encoding,
}

#[derive(Clone, Copy, Default)]
enum Encoding {
    #[default]
    Utf8,
    Utf8WithMark,
    Utf16 {
        big_endian: bool,
    },
}

/// A missing file is empty.
pub fn read(path: &Path) -> Result<Contents> {
    let failed = || format!("cannot read {}", path.display());
    // Without O_NONBLOCK, opening a pipe would wait for a writer.
    let file = match OpenOptions::new().read(true).custom_flags(nix::libc::O_NONBLOCK).open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            ensure!(!path.is_symlink(), "{} is a link to a missing file", path.display());
            return Ok(Contents::default());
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

pub fn decode(bytes: &[u8]) -> Result<Contents, Problem> {
    let (encoding, body) = match bytes {
        [0xef, 0xbb, 0xbf, body @ ..] => (Encoding::Utf8WithMark, body),
        [0xff, 0xfe, body @ ..] => (Encoding::Utf16 { big_endian: false }, body),
        [0xfe, 0xff, body @ ..] => (Encoding::Utf16 { big_endian: true }, body),
        [1..=255, 0, _, 0, ..] => (Encoding::Utf16 { big_endian: false }, bytes),
        [0, 1..=255, 0, _, ..] => (Encoding::Utf16 { big_endian: true }, bytes),
        _ => (Encoding::Utf8, bytes),
    };
    let mut text = String::new();
    let whole = if let Encoding::Utf16 { big_endian } = encoding {
        let (pairs, odd) = body.as_chunks();
        let unit = if big_endian { u16::from_be_bytes } else { u16::from_le_bytes };
        let mut chars = char::decode_utf16(pairs.iter().copied().map(unit));
        chars.all(|c| c.map(|c| text.push(c)).is_ok()) && odd.is_empty()
    } else {
        text.extend(body.utf8_chunks().next().map(|chunk| chunk.valid()));
        text.len() == body.len()
    };
    if !whole {
        return Err(Problem::at(line_at(&text, text.len()), "not valid text; save it as UTF-8"));
    }
    Ok(Contents { text, encoding })
}

impl Contents {
    fn encode(&self) -> Vec<u8> {
        match self.encoding {
            Encoding::Utf8 => self.text.clone().into_bytes(),
            Encoding::Utf8WithMark => format!("\u{feff}{}", self.text).into_bytes(),
            Encoding::Utf16 { big_endian } => {
                let bytes = if big_endian { u16::to_be_bytes } else { u16::to_le_bytes };
                [0xfeff].into_iter().chain(self.text.encode_utf16()).flat_map(bytes).collect()
            }
        }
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
