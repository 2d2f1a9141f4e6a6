//! Reading an exported profile. Only files and folders are made, so no path can lead outside.

use std::ffi::OsString;
use std::fs::{File, OpenOptions};
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use flate2::read::MultiGzDecoder;
use hermes_home::{Home, create_private_dir};
use tar::{Archive, Entry, EntryType};

use super::copy::RUNTIME;
use super::staging::Staging;

const NOT_AN_ARCHIVE: &str = "it is not a whole gzip tar, as `hermes profile export` writes";

/// Unpacks into a profile that is yet to be published, called `name` or else as the top folder is.
pub fn unpack(archive: &Path, name: Option<&str>) -> Result<(Home, Staging)> {
    let mut archive = Archive::new(MultiGzDecoder::new(File::open(archive)?));
    let mut begun: Option<(OsString, Home, Staging)> = None;
    for entry in archive.entries().context(NOT_AN_ARCHIVE)? {
        let mut entry = entry.context(NOT_AN_ARCHIVE)?;
        let Some((top, relative)) = split_top_folder(&entry)? else { continue };
        let (first, _, staging) = match &mut begun {
            Some(begun) => begun,
            None => {
                let home = match name {
                    Some(name) => super::unused_home(name)?,
                    None => {
                        super::unused_home(&top.to_string_lossy()).context("give --name NAME")?
                    }
                };
                let staging = Staging::begin(&home)?;
                begun.insert((top.clone(), home, staging))
            }
        };
        ensure!(*first == top, "it has more than one top folder");
        if !RUNTIME.iter().any(|name| relative.starts_with(name)) {
            let written = write(&mut entry, &staging.home.join(&relative));
            written.with_context(|| format!("cannot unpack {}", relative.display()))?;
        }
    }
    // Reading to the end verifies the gzip checksum.
    io::copy(&mut archive.into_inner(), &mut io::sink()).context(NOT_AN_ARCHIVE)?;
    begun.map(|(_, home, staging)| (home, staging)).context("it holds no profile")
}

/// A member's top folder and its path below that. None for a member that is only padding.
fn split_top_folder(entry: &Entry<impl Read>) -> Result<Option<(OsString, PathBuf)>> {
    let (path, kind) = (entry.path()?, entry.header().entry_type());
    match kind {
        EntryType::XGlobalHeader => return Ok(None),
        EntryType::Regular | EntryType::Directory => {}
        _ => bail!("{path:?} is a link or a device; only files and folders are taken"),
    }
    let mut parts = path.components().filter(|part| *part != Component::CurDir);
    let is_inside = parts.clone().all(|part| matches!(part, Component::Normal(_)));
    ensure!(is_inside, "{path:?} would lie outside the profile");
    let Some(top) = parts.next() else { return Ok(None) };
    let relative: PathBuf = parts.collect();
    ensure!(kind.is_dir() || relative != Path::new(""), "{path:?} is not in a top folder");
    Ok(Some((top.as_os_str().to_owned(), relative)))
}

fn write(entry: &mut Entry<impl Read>, path: &Path) -> Result<()> {
    if entry.header().entry_type().is_dir() {
        return create_private_dir(path);
    }
    let folder = path.parent().context("a file has a folder")?;
    create_private_dir(folder)?;
    let disk = nix::sys::statvfs::statvfs(folder)?;
    let free = disk.blocks_available().saturating_mul(disk.fragment_size());
    ensure!(entry.size() < free, "it is larger than the free space on the disk");
    let mode = 0o600 | (entry.header().mode().unwrap_or(0) & 0o100);
    let mut file =
        OpenOptions::new().write(true).create(true).truncate(true).mode(mode).open(path)?;
    ensure!(io::copy(entry, &mut file)? == entry.size(), NOT_AN_ARCHIVE);
    Ok(())
}
