//! Keeping a folder on another machine in step with files on this one.

mod pull;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, Metadata};
use std::io::Read;
use std::ops::ControlFlow;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use hermes_core::file_view::ContentHash;
use hermes_home::Home;
use hermes_sys::tasks::spawn_blocking;
use tokio_util::sync::CancellationToken;

use super::Machine;
use super::connection::call;
use crate::files::{Files, LocalFiles, Search};
use crate::provisions::SHARED_FOLDERS;
use crate::script::{print_bytes, quote, quote_path};

/// A larger file stays where it is.
const MAX_FILE_BYTES: u64 = 32 << 20;
const MAX_WORKSPACE_BYTES: u64 = 1 << 30;
/// The newest skills and uploads that fit within this size are sent.
const MAX_PROVISIONS_BYTES: u64 = 192 << 20;
const BATCH_BYTES: usize = 4 << 20;
const BATCH_FILES: usize = 400;

/// Each file by its name within the remote folder, with its path here.
pub type Listing = BTreeMap<PathBuf, (PathBuf, Metadata)>;

/// One remote folder that is kept in step with local files.
pub struct Mirror {
    folder: PathBuf,
    /// The files as they were when both sides last had the same.
    known: BTreeMap<PathBuf, SyncedFile>,
    /// Folders over there that git would ignore, and that are not looked into.
    ignored: BTreeSet<PathBuf>,
    /// The files there that are too large to fetch, which the agent has been told.
    too_large: BTreeSet<PathBuf>,
    /// Times there have only whole seconds, so a file as new as this may have changed unseen.
    checked_at: i64,
    last_note: Option<String>,
}

/// A file as it was when both sides last had the same content.
#[derive(Clone)]
struct SyncedFile {
    here: LocalStamp,
    /// A link has none: links are sent, and never fetched.
    there: Option<RemoteStamp>,
    hash: ContentHash,
}

/// The inode, the size and the time of the last change.
type LocalStamp = (u64, u64, i64, i64);

/// What a listing of the remote folder shows of a file, by which a change is noticed.
#[derive(Clone, Copy, PartialEq)]
struct RemoteStamp {
    modified: i64,
    size: u64,
    executable: bool,
}

impl Mirror {
    pub fn new(folder: &Path) -> Self {
        let (known, ignored, too_large) = Default::default();
        let checked_at = jiff::Timestamp::now().as_second();
        Self { folder: folder.to_owned(), known, ignored, too_large, checked_at, last_note: None }
    }

    /// Whether this differs from what was last told about the mirror.
    pub fn is_new_note(&mut self, report: Option<String>) -> bool {
        std::mem::replace(&mut self.last_note, report) != self.last_note
    }

    /// Sends what has changed here. With no change, the machine is not reached.
    pub async fn push(
        &mut self,
        machine: &dyn Machine,
        host: LocalFiles,
        list: impl FnOnce(&LocalFiles) -> Result<Listing> + Send + 'static,
    ) -> Result<()> {
        let host = Arc::new(host);
        let lister = host.clone();
        let mut listing = spawn_blocking(move || list(&lister)).await??;
        let folder = quote_path(&self.folder);
        let enter = format!("(umask 077; mkdir -p {folder}) && cd {folder} || exit");

        let gone = self.known.keys().filter(|name| !listing.contains_key(*name));
        for batch in gone.cloned().collect::<Vec<_>>().chunks(BATCH_FILES) {
            let names: Vec<_> = batch.iter().map(|name| quote(&name.to_string_lossy())).collect();
            call(machine, &format!("{enter}\nrm -f -- {}", names.join(" ")))
                .await?
                .answer()
                .await?;
            batch.iter().for_each(|name| drop(self.known.remove(name)));
        }
        listing.retain(|name, (_, file)| {
            self.known.get(name).is_none_or(|known| known.here != stamp(file))
        });
        while !listing.is_empty() {
            let host = host.clone();
            let packing = spawn_blocking(move || (pack(&host, &mut listing), listing));
            let packed;
            (packed, listing) = packing.await?;
            let (archive, packed) = packed?;
            if !packed.is_empty() {
                let script = format!("{enter}\n{} | tar -xof -", print_bytes(&archive));
                call(machine, &script).await?.answer().await?;
                self.known.extend(packed);
            }
        }
        Ok(())
    }
}

/// Skills and uploads, and the given credential files.
pub fn provisions(home: &Home, credentials: Vec<(PathBuf, PathBuf)>) -> Listing {
    let walk = |folder| {
        let mut walk = ignore::WalkBuilder::new(home.join(folder));
        walk.standard_filters(false).hidden(true).follow_links(true).build().flatten()
    };
    let shared = SHARED_FOLDERS.iter().flat_map(walk).filter_map(|entry| {
        Some((entry.path().strip_prefix(home.path()).ok()?.to_owned(), entry.into_path()))
    });
    let described = |(name, path): (PathBuf, PathBuf)| {
        let file = path.metadata().ok().filter(|file| file.is_file() && can_send(&name, file))?;
        Some((name, (path, file)))
    };
    let mut shared: Vec<_> = shared.filter_map(described).collect();
    shared.sort_by_key(|(name, (_, file))| (name.starts_with("cache"), -file.mtime()));
    let mut total = 0;
    let fitting = shared.into_iter().take_while(|(_, (_, file))| {
        total += file.len();
        total <= MAX_PROVISIONS_BYTES
    });
    fitting.chain(credentials.into_iter().filter_map(described)).collect()
}

/// The files of a workspace that git would not ignore, without `.git`.
pub fn workspace(host: &LocalFiles, root: &Path) -> Result<Listing> {
    let search =
        Search { hidden: true, ..Search::of(root, Instant::now() + Duration::from_secs(60)) };
    let mut listing = Listing::new();
    let coverage = host.search(&search, &CancellationToken::new(), &mut |found| {
        if let (Ok(name), Ok(file)) = (found.path.strip_prefix(root), found.path.symlink_metadata())
            && can_send(name, &file)
        {
            listing.insert(name.to_owned(), (found.path.to_owned(), file));
        }
        ControlFlow::Continue(())
    })?;
    let total: u64 = listing.values().map(|(_, file)| file.len()).sum();
    let fits = !coverage.out_of_time && total <= MAX_WORKSPACE_BYTES;
    ensure!(fits, "it is too large (the limit is 1 GiB); have git ignore more of it");
    Ok(listing)
}

fn can_send(name: &Path, file: &Metadata) -> bool {
    file.len() <= MAX_FILE_BYTES && name.to_str().is_some_and(|name| !name.contains('\n'))
}

/// Moves a batch of files from the listing into an archive.
fn pack(
    host: &LocalFiles,
    listing: &mut Listing,
) -> Result<(Vec<u8>, BTreeMap<PathBuf, SyncedFile>)> {
    let mut archive = tar::Builder::new(Vec::new());
    let mut packed = BTreeMap::new();
    while archive.get_ref().len() < BATCH_BYTES
        && let Some((name, (path, file))) = listing.pop_first()
    {
        let mut header = tar::Header::new_gnu();
        header.set_mode(file.mode() & 0o777);
        header.set_mtime(file.mtime().max(0).cast_unsigned());
        header.set_uid(0);
        header.set_gid(0);
        let mut content = Vec::new();
        let mut there = None;
        if file.is_symlink() {
            let Ok(target) = fs::read_link(&path) else { continue };
            header.set_entry_type(tar::EntryType::Symlink);
            header.set_size(0);
            archive.append_link(&mut header, &name, target)?;
        } else {
            let read = host
                .open(&path)
                .and_then(|file| file.take(MAX_FILE_BYTES).read_to_end(&mut content));
            let Ok(size) = read.map(|size| size as u64) else { continue };
            header.set_size(size);
            archive.append_data(&mut header, &name, &content[..])?;
            there = Some(RemoteStamp::new(file.mtime().max(0), size, file.mode()));
        }
        packed.insert(
            name,
            SyncedFile { here: stamp(&file), there, hash: ContentHash::of(&content) },
        );
    }
    Ok((archive.into_inner()?, packed))
}

impl RemoteStamp {
    fn new(modified: i64, size: u64, mode: u32) -> Self {
        Self { modified, size, executable: mode & 0o100 != 0 }
    }
}

fn stamp(file: &Metadata) -> LocalStamp {
    (file.ino(), file.len(), file.ctime(), file.ctime_nsec())
}
