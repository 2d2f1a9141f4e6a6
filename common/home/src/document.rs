//! Text files that people write: skills, memory, a persona, a project's instructions.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::sync::OnceLock;

use hermes_sys::file_id::FileId;
use nix::libc;

pub const MAX_BYTES: u64 = 1 << 20;

static NEVER_OPENED: OnceLock<Vec<FileId>> = OnceLock::new();

/// Makes [`open`] refuse these files. A link could pass the daemon's journal off as a document, and
/// closing any descriptor of it would drop SQLite's locks.
pub fn never_open(files: impl Iterator<Item = std::path::PathBuf>) {
    NEVER_OPENED.get_or_init(|| files.filter_map(FileId::at).collect());
}

/// The whole text of a regular file of at most [`MAX_BYTES`].
pub fn read(path: &Path) -> io::Result<String> {
    read_bytes(path).map(|bytes| decode(&bytes))
}

pub fn read_bytes(path: &Path) -> io::Result<Vec<u8>> {
    let (file, size) = open(path)?;
    if size > MAX_BYTES {
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, "it is larger than 1 MiB"));
    }
    let mut bytes = Vec::with_capacity(size as usize + 1);
    file.take(MAX_BYTES).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// A regular file and its size. A FIFO or a device is refused without waiting for it.
pub fn open(path: &Path) -> io::Result<(File, u64)> {
    if let Some(files) = NEVER_OPENED.get() {
        let file = fs::metadata(path)?;
        if files.contains(&FileId::of(&file)) {
            return Err(io::Error::new(io::ErrorKind::PermissionDenied, "it is the live journal"));
        }
    }
    let flags = libc::O_NONBLOCK | libc::O_NOCTTY;
    let file = OpenOptions::new().read(true).custom_flags(flags).open(path)?;
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        return Err(io::Error::new(io::ErrorKind::InvalidInput, "it is not a regular file"));
    }
    Ok((file, metadata.len()))
}

/// Decodes by the byte order mark, or else as UTF-8. The text has LF line ends and no NULs, and
/// malformed bytes become `�`.
pub fn decode(bytes: &[u8]) -> String {
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    if text.contains(['\r', '\0']) {
        let line_end = if text.contains('\n') { "\r\n" } else { "\r" };
        text.replace(line_end, "\n").replace('\0', "")
    } else {
        text.into_owned()
    }
}

/// Replaces a file atomically. It keeps its mode, and a symbolic link to it stays one.
pub fn write(path: &Path, bytes: &[u8]) -> anyhow::Result<()> {
    let path = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
    let mode = fs::metadata(&path).map_or(0o600, |old| old.mode());
    crate::config::file::replace(&path, bytes, mode)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn marks_line_ends_and_encodings_read_like_clean_text() {
        let utf16: Vec<u8> = "\u{feff}é\r\nb".encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(decode(&utf16), "é\nb");
        assert_eq!(decode("\u{feff}é\r\nb".as_bytes()), "é\nb");
        assert_eq!(decode(b"caf\xe9\0"), "caf�");
    }
}
