//! File contents by their hash: small ones in the database, large ones as files beside it.
//!
//! They are encrypted, with a key in the same private folder. That stops no one who means to read
//! them, but a search of the home then turns up no copy of a project's `.env`.

use std::collections::HashMap;
use std::path::PathBuf;

use anyhow::{Context, Result};
use hermes_home::config::file;
use hermes_home::create_private_dir;
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::digest::{SHA256, digest};
use ring::rand::SystemRandom;
use rusqlite::{Transaction, params};

use super::Snapshots;
use crate::disk::FileContent;
use crate::edit::{Blobs, FileVersion};

/// A larger blob would be written twice, to the database's log and then to its file.
const MAX_INLINE_BYTES: usize = 128 << 10;

/// Contents that wait for the transaction that first refers to them, so that none is ever collected
/// as garbage in between.
#[derive(Default)]
pub struct NewBlobs {
    contents: HashMap<String, Vec<u8>>,
    size: u64,
}

pub fn version_of(content: &Option<FileContent>) -> FileVersion {
    let Some(FileContent { mode, bytes }) = content else { return FileVersion::Absent };
    FileVersion::File { mode: *mode, blob: hex::encode(&digest(&SHA256, bytes).as_ref()[..20]) }
}

impl NewBlobs {
    pub fn add(&mut self, content: Option<FileContent>) -> FileVersion {
        let version = version_of(&content);
        if let (Some(blob), Some(content)) = (version.blob(), content) {
            self.size += content.bytes.len() as u64;
            self.contents.insert(blob.into(), content.bytes);
        }
        version
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn save(&mut self, snapshots: &Snapshots, transaction: &Transaction<'_>) -> Result<()> {
        let mut insert =
            transaction.prepare_cached("INSERT OR IGNORE INTO blobs VALUES (?, ?, ?)")?;
        for (id, mut bytes) in std::mem::take(self).contents {
            let sealed =
                snapshots.key()?.seal_in_place_append_tag(nonce(&id)?, Aad::empty(), &mut bytes);
            sealed.ok().context("cannot encrypt a file's copy")?;
            let inline = (bytes.len() <= MAX_INLINE_BYTES).then_some(&bytes);
            if insert.execute(params![id, bytes.len() as i64, inline])? > 0 && inline.is_none() {
                create_private_dir(&snapshots.blob_folder())?;
                file::replace(&snapshots.blob_folder().join(id), &bytes, 0o600)?;
            }
        }
        Ok(())
    }
}

impl Snapshots {
    pub(super) fn blob_folder(&self) -> PathBuf {
        self.layout.join("blobs")
    }

    /// This is called with the database locked, so that the key is made only once.
    fn key(&self) -> Result<&LessSafeKey> {
        if let Some(key) = self.key.get() {
            return Ok(key);
        }
        let file = self.layout.join("snapshots.key");
        if !file.exists() {
            let random = ring::rand::generate::<[u8; 32]>(&SystemRandom::new());
            file::replace(&file, &random.ok().context("no random bytes")?.expose(), 0o600)?;
        }
        let key = UnboundKey::new(&CHACHA20_POLY1305, &std::fs::read(&file)?).ok();
        let key = key.with_context(|| format!("{} is damaged", file.display()))?;
        Ok(self.key.get_or_init(|| LessSafeKey::new(key)))
    }
}

impl Blobs for Snapshots {
    fn read(&self, blob: &str) -> Result<Vec<u8>> {
        let (key, inline) = self.query(|database| {
            let mut select = database.prepare_cached("SELECT data FROM blobs WHERE id = ?")?;
            let inline: Option<Vec<u8>> = select
                .query_row([blob], |row| row.get(0))
                .context("the saved copy of a file is gone")?;
            Ok((self.key()?, inline))
        })?;
        let mut bytes = inline.map_or_else(|| self.blob_folder().as_path().read(blob), Ok)?;
        let opened = key.open_in_place(nonce(blob)?, Aad::empty(), &mut bytes).ok();
        let length = opened.context("the saved copy of a file is damaged")?.len();
        bytes.truncate(length);
        Ok(bytes)
    }
}

/// An id is a hash of the contents, so no two contents share a nonce.
fn nonce(blob: &str) -> Result<Nonce> {
    let bytes = hex::decode(blob)?;
    Ok(Nonce::assume_unique_for_key(*bytes.first_chunk::<NONCE_LEN>().context("a short id")?))
}
