//! The part of a patch that holds a binary file, as `git diff --binary` writes it.

use std::fmt::Write as _;
use std::io::Write as _;

use anyhow::Result;
use flate2::Compression;
use flate2::write::ZlibEncoder;
use ring::digest::{Context, SHA1_FOR_LEGACY_USE_ONLY, SHA256};

use super::disk::FileContent;

const DIGITS: &[u8; 85] =
    b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";
const BYTES_IN_LINE: usize = 52;

/// Appends one binary file to `patch`. Git applies it only with the full ids of both sides.
pub fn write(
    patch: &mut String,
    [old, new]: [&Option<FileContent>; 2],
    sha256: bool,
) -> Result<()> {
    let algorithm = if sha256 { &SHA256 } else { &SHA1_FOR_LEGACY_USE_ONLY };
    let id = |side: &Option<FileContent>| {
        let Some(FileContent { bytes, .. }) = side else {
            return "00".repeat(algorithm.output_len());
        };
        let mut hash = Context::new(algorithm);
        hash.update(format!("blob {}\0", bytes.len()).as_bytes());
        hash.update(bytes);
        hex::encode(hash.finish())
    };
    let bytes = new.as_ref().map_or(&[][..], |new| &new.bytes);
    writeln!(patch, "index {}..{}\nGIT binary patch\nliteral {}", id(old), id(new), bytes.len())?;
    let mut packed = ZlibEncoder::new(Vec::new(), Compression::fast());
    packed.write_all(bytes)?;
    for line in packed.finish()?.chunks(BYTES_IN_LINE) {
        // The lengths 1 to 52 are the letters, capitals first.
        patch.push(char::from(DIGITS[9 + line.len()]));
        for group in line.chunks(4) {
            let mut padded = [0; 4];
            padded[..group.len()].copy_from_slice(group);
            let value = u32::from_be_bytes(padded);
            patch.extend(
                (0..5)
                    .rev()
                    .map(|place| char::from(DIGITS[(value / 85_u32.pow(place) % 85) as usize])),
            );
        }
        patch.push('\n');
    }
    patch.push('\n');
    Ok(())
}
