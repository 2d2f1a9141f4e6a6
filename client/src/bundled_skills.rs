//! The skills that come with Hermes, and keeping a home's copies of them up to date.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use hermes_home::config::Config;
use hermes_home::{Home, create_private_dir, document, skills};
use md5::{Digest, Md5};
use serde::Serialize;

macro_rules! bundled {
    ($($name:literal),*) => {
        [$(($name, include_str!(concat!("../../packaging/skills/", $name, "/SKILL.md")))),*]
    };
}

/// No name may be one that the Python program bundles: the two share a manifest.
const BUNDLED: [(&str, &str); 3] = bundled!["merge-work", "review-changes", "split-work"];

pub const OPT_OUT_MARKER: &str = ".no-bundled-skills";
const MANIFEST: &str = ".bundled_manifest";

/// What a sync did, by the names of the skills.
#[derive(Debug, Default, Serialize)]
pub struct SyncResult {
    /// The home has the marker that asks for no bundled skills.
    pub skipped: bool,
    pub added: Vec<&'static str>,
    pub updated: Vec<&'static str>,
    /// The skills that were left alone because the home has its own version.
    pub kept: Vec<&'static str>,
}

/// Adds new bundled skills and updates unchanged ones. What a person edited or deleted stays so.
pub fn sync(home: &Home) -> Result<SyncResult> {
    if home.join(OPT_OUT_MARKER).exists() {
        return Ok(SyncResult { skipped: true, ..SyncResult::default() });
    }
    let root = home.join("skills");
    create_private_dir(&root)?;
    sync_into(home, &root).with_context(|| format!("cannot sync the skills in {}", root.display()))
}

/// Gives a brand-new home the bundled skills. Any home that the Python program has used has a
/// `skills` folder, and is left for `hermes update`.
pub fn seed(home: &Home) {
    if fs::symlink_metadata(home.join("skills")).is_err() && !home.join("state.db").exists() {
        // Nothing depends on these skills, and `hermes update` says what keeps them out.
        _ = sync(home);
    }
}

fn sync_into(home: &Home, root: &Path) -> Result<SyncResult> {
    let lock = File::open(root)?;
    lock.lock()?;
    let before = match document::read(&root.join(MANIFEST)) {
        Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
        read => read.context("cannot read its manifest")?,
    };
    let mut lines: Vec<String> = before.lines().map(str::to_owned).collect();
    let catalog = skills::discover(home, &Config::default());
    let mut synced = SyncResult::default();
    for (name, text) in BUNDLED {
        let line = lines.iter().position(|line| entry(line).0 == name);
        let recorded = line.map(|line| entry(&lines[line]).1);
        let bundled = hash([(skills::FILE.into(), text.into())]);
        let folder = catalog.get(name).map_or(root.join(name), |skill| skill.folder().to_owned());
        let local = folder.exists().then(|| hash_folder(&folder)).transpose()?;
        match (recorded, local) {
            (Some(_), None) => continue,
            (None, None) => {
                let staging = tempfile::Builder::new().prefix(".new-").tempdir_in(root)?;
                fs::write(staging.path().join(skills::FILE), text)?;
                fs::rename(staging.path(), &folder)?;
                synced.added.push(name);
            }
            // This also restores our manifest line if the Python program has dropped it, as it does
            // for skills that it does not bundle.
            (_, Some(local)) if local == bundled => {}
            (Some(recorded), Some(local)) if recorded == local => {
                document::write(&folder.join(skills::FILE), text.as_bytes())?;
                synced.updated.push(name);
            }
            (_, Some(_)) => {
                synced.kept.push(name);
                continue;
            }
        }
        match line {
            Some(line) => lines[line] = format!("{name}:{bundled}"),
            None => lines.push(format!("{name}:{bundled}")),
        }
    }
    let after = lines.join("\n") + "\n";
    if before.is_empty() {
        // This is not synced, to keep a home's first start fast. The next sync restores lost lines.
        fs::write(root.join(MANIFEST), after)?;
    } else if !before.lines().eq(&lines) {
        document::write(&root.join(MANIFEST), after.as_bytes())?;
    }
    Ok(synced)
}

/// Splits a manifest line into a name and a hash. An old manifest has names only.
fn entry(line: &str) -> (&str, &str) {
    let (name, hash) = line.split_once(':').unwrap_or((line, ""));
    (name.trim(), hash.trim())
}

fn hash_folder(folder: &Path) -> Result<String> {
    let read = |relative: PathBuf| Ok((relative.clone(), fs::read(folder.join(relative))?));
    Ok(hash(skills::files_in(folder).into_iter().map(read).collect::<Result<Vec<_>>>()?))
}

/// Hashes each relative path and then its bytes, in order of path.
fn hash(files: impl IntoIterator<Item = (PathBuf, Vec<u8>)>) -> String {
    let mut digest = Md5::new();
    for (path, bytes) in files {
        digest.update(path.as_os_str().as_encoded_bytes());
        digest.update(bytes);
    }
    format!("{:x}", digest.finalize())
}
