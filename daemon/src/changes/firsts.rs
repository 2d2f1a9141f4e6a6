//! The first version of each file that the file tools edit within a span. Each is a note in the
//! span's folder: a line of JSON, and then the file's bytes.

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::disk::{self, Content, Name};

/// The files that were edited, each with its note.
pub type Firsts = BTreeMap<Name, PathBuf>;

pub struct First {
    /// None if there was no file.
    pub content: Option<Content>,
    /// The file was there before the span.
    pub older: bool,
}

/// A stored format: a new field needs a default.
#[derive(Serialize, Deserialize)]
struct Heading {
    path: Name,
    mode: Option<u32>,
    size: usize,
    #[serde(default)]
    older: bool,
}

impl First {
    pub fn write(self, note: &Path, of: &Path) -> Result<()> {
        let (mode, bytes) = self.content.map(|old| (old.mode, old.bytes)).unzip();
        let bytes = bytes.unwrap_or_default();
        let heading = Heading { path: Name(of.into()), mode, size: bytes.len(), older: self.older };
        let mut file = tempfile::NamedTempFile::new_in(note.parent().context("it has no folder")?)?;
        file.write_all(&[&serde_json::to_vec(&heading)?[..], b"\n", &bytes].concat())?;
        file.persist(note)?;
        Ok(())
    }

    pub fn read(note: &Path) -> Result<Self> {
        let (Heading { mode, older, .. }, bytes) = parse(note)?;
        Ok(Self { content: mode.map(|mode| Content { mode, bytes }), older })
    }
}

pub fn all_in(folder: &Path) -> Firsts {
    let notes = disk::names(folder).into_iter().filter(|name| !name.contains('.'));
    let notes = notes.map(|name| folder.join(name));
    notes.filter_map(|note| Some((parse(&note).ok()?.0.path, note))).collect()
}

fn parse(note: &Path) -> Result<(Heading, Vec<u8>)> {
    let mut bytes = fs::read(note)?;
    let end = memchr::memchr(b'\n', &bytes).context("the note is cut short")?;
    let heading: Heading = serde_json::from_slice(&bytes[..end])?;
    bytes.drain(..=end);
    ensure!(bytes.len() == heading.size, "the note is cut short");
    Ok((heading, bytes))
}
