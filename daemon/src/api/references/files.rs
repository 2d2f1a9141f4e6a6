//! Reading the file or folder that a reference names. All of it blocks.

use std::collections::BTreeSet;
use std::io::Read;
use std::ops::{ControlFlow, RangeInclusive};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use hermes_backend::files::{FileEntry, FileKind, Files, Search};
use hermes_home::secrets::{Masker, is_secret_file};
use hermes_proto::image::{Image, media_type};
use tokio_util::sync::CancellationToken;

use super::{Content, too_large};
use crate::session::RootFolder;

/// Not even some lines are taken from a larger file.
const MAX_FILE_BYTES: u64 = 32 << 20;
const START_BYTES: u64 = 8 << 10;
/// This many lines before a range are masked with it, since it may start inside a private key.
const MAX_PRIVATE_KEY_LINES: usize = 200;
const FOLDER_ENTRIES: usize = 200;
const FOLDER_TIMEOUT: Duration = Duration::from_secs(5);

/// Reads the first of `spellings` that exists. Text of more than `room` bytes is refused.
pub fn read(
    folder: &RootFolder,
    masker: &Masker,
    spellings: &[String],
    lines: Option<RangeInclusive<usize>>,
    room: usize,
) -> Result<Content> {
    let files = folder.backend.files();
    for path in spellings.iter().map(|path| folder.resolve(path)) {
        let entry = files.inspect(&path).context("it cannot be reached")?;
        if entry.kind == FileKind::Missing {
            continue;
        }
        ensure!(!is_secret_file(&path) && !is_secret_file(&entry.path), "it holds secrets");
        return match entry.kind {
            FileKind::File => file(files, &entry, masker, lines, room),
            FileKind::Directory if lines.is_some() => bail!("it is a folder, which has no lines"),
            FileKind::Directory => listing(files, &entry.path, masker),
            _ => bail!("it is a pipe, socket or device"),
        };
    }
    bail!("there is no such file or folder")
}

fn file(
    files: &dyn Files,
    entry: &FileEntry,
    masker: &Masker,
    lines: Option<RangeInclusive<usize>>,
    room: usize,
) -> Result<Content> {
    let (mut file, mut bytes) = (files.open(&entry.path)?, Vec::new());
    file.by_ref().take(START_BYTES).read_to_end(&mut bytes)?;
    let is_utf16 = matches!(bytes[..], [0xff, 0xfe, ..] | [0xfe, 0xff, ..]);
    // Providers refuse a broken picture in every later request, so a mere signature is not enough.
    let is_image = media_type(&bytes)
        .is_some_and(|kind| kind != "image/png" || bytes.get(12..16) == Some(b"IHDR"));
    if is_image && bytes.contains(&0) {
        let name = entry.path.file_name().unwrap_or_default().to_string_lossy();
        return Image::read(&name, bytes.as_slice().chain(file)).map(Content::Image);
    }
    ensure!(is_utf16 || !bytes.contains(&0), "it is a binary file");
    let most = if lines.is_some() { MAX_FILE_BYTES } else { 2 * room as u64 };
    ensure!(entry.size <= MAX_FILE_BYTES, "it is too large (over 32 MiB); let the agent search it");
    ensure!(entry.size <= most, too_large(entry.size, room));
    file.take(most + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= most, too_large(bytes.len() as u64, room));
    let decoded = hermes_home::config::file::decode(&bytes).map(|contents| contents.text);
    let text = decoded.unwrap_or_else(|_| String::from_utf8_lossy(&bytes).into_owned());
    let unreadable = text.matches('\u{fffd}').count();
    ensure!(!text.contains('\0') && unreadable <= text.len() / 20 + 2, "it is a binary file");
    let Some(lines) = lines else { return Ok(Content::Text(masker.mask(&text).into_owned())) };

    let (first, last, count) = (*lines.start(), *lines.end(), text.lines().count());
    ensure!(first >= 1 && first <= last, "lines count from 1, and the lower number comes first");
    ensure!(first <= count, "it has only {count} lines");
    let lead = (first - 1).min(MAX_PRIVATE_KEY_LINES);
    let part = Vec::from_iter(text.split_inclusive('\n').take(last).skip(first - 1 - lead));
    let size: usize = part[lead..].iter().map(|line| line.len()).sum();
    ensure!(size <= room, too_large(size as u64, room));
    Ok(Content::Text(masker.mask(&part.concat()).split_inclusive('\n').skip(lead).collect()))
}

/// Lists the entries nearest to the top first, so that one large folder does not hide the others.
fn listing(files: &dyn Files, folder: &Path, masker: &Masker) -> Result<Content> {
    let mut all = BTreeSet::new();
    search_names(files, folder, FOLDER_TIMEOUT, &mut |path| {
        let ends = path.match_indices('/').map(|(at, _)| at + 1).chain([path.len()]);
        all.extend(ends.enumerate().map(|(depth, end)| (depth, path[..end].to_owned())));
        ControlFlow::Continue(())
    })?;
    let left_out = all.len().saturating_sub(FOLDER_ENTRIES);
    let nearest = all.iter().take(FOLDER_ENTRIES).map(|(_, path)| masker.mask(path).into_owned());
    let mut entries = Vec::from_iter(nearest);
    entries.sort();
    Ok(Content::Folder { entries, left_out })
}

/// Gives `found` the path from `folder` of each file below it that is not ignored, in order.
pub fn search_names(
    files: &dyn Files,
    folder: &Path,
    timeout: Duration,
    found: &mut dyn FnMut(&str) -> ControlFlow<()>,
) -> Result<()> {
    // A backend may know the folder by another name, as when the path starts with `~`.
    let root = files.inspect(folder)?.path;
    let search = Search { hidden: true, ..Search::of(&root, Instant::now() + timeout) };
    let root = root.to_string_lossy();
    files.search(&search, &CancellationToken::new(), &mut |hit| {
        let path = hit.path.to_string_lossy();
        found(path.strip_prefix(&*root).unwrap_or(&path).trim_start_matches('/'))
    })?;
    Ok(())
}
