//! Pictures in a history, and the limits that every provider accepts them within.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};

use crate::text::one_line;

/// In base64 this is 5 MB, the lowest limit among the providers.
const MAX_BYTES: usize = 3_750_000;
const MAX_IN_PROMPT: usize = 10;
/// Leaves room for a prompt's text in one RPC message.
const MAX_PROMPT_BYTES: usize = 2 * MAX_BYTES;

/// A PNG, JPEG, GIF or WebP image in a message.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Image {
    /// The name that is shown where the image cannot be.
    #[serde(default)]
    pub name: String,
    /// The media type, which the daemon detects from the bytes whatever a client says.
    #[serde(default)]
    pub media_type: String,
    /// The bytes, in base64.
    pub data: Arc<str>,
}

impl Image {
    pub fn open(path: &Path) -> Result<Self> {
        let unreadable = || format!("cannot read the image {}", path.display());
        // Opening a pipe would block.
        let is_file = path.metadata().with_context(unreadable)?.is_file();
        ensure!(is_file, "{} is not a file", path.display());
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        Self::read(&name, File::open(path).with_context(unreadable)?)
    }

    pub fn read(name: &str, file: impl Read) -> Result<Self> {
        let name = one_line(if name.is_empty() { "image" } else { name }, 100);
        let mut bytes = Vec::new();
        let read = file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes);
        read.with_context(|| format!("cannot read {name}"))?;
        let media_type = media_type(&bytes)
            .with_context(|| format!("{name} is not a PNG, JPEG, GIF or WebP image; convert it"))?;
        ensure!(
            bytes.len() <= MAX_BYTES,
            "{name} is larger than the 3.75 MB that an image may have; make a smaller copy, as \
             with `convert IN -resize 2000x2000 OUT.jpg`"
        );
        Ok(Self { name, media_type: media_type.into(), data: STANDARD.encode(bytes).into() })
    }

    /// The images of one prompt, as a client sent them, made safe to store.
    pub fn checked(images: &[Self]) -> Result<Vec<Self>> {
        Self::check_amount(images)?;
        let check = |image: &Self| {
            let bytes =
                STANDARD.decode(&*image.data).ok().context("an image's `data` is not base64")?;
            Self::read(&image.name, bytes.as_slice())
        };
        images.iter().map(check).collect()
    }

    pub fn check_amount(images: &[Self]) -> Result<()> {
        let bytes = images.iter().map(|image| image.data.len() / 4 * 3).sum::<usize>();
        ensure!(
            images.len() <= MAX_IN_PROMPT && bytes <= MAX_PROMPT_BYTES,
            "a prompt may have {MAX_IN_PROMPT} images, of 7.5 MB together; send the rest with another"
        );
        Ok(())
    }
}

/// Detects an image's type from its first bytes.
pub fn media_type(start: &[u8]) -> Option<&'static str> {
    match start {
        [0x89, b'P', b'N', b'G', b'\r', b'\n', 0x1a, b'\n', ..] => Some("image/png"),
        [0xff, 0xd8, 0xff, ..] => Some("image/jpeg"),
        [b'G', b'I', b'F', b'8', b'7' | b'9', b'a', ..] => Some("image/gif"),
        [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => Some("image/webp"),
        _ => None,
    }
}

impl std::fmt::Debug for Image {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Image({}, {} bytes of base64)", self.name, self.data.len())
    }
}
