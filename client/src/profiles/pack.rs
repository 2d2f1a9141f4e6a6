//! A profile as a gzip tar with one top folder, and without its secrets or any file of a project.

use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, ErrorKind, Read, Seek, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use aho_corasick::AhoCorasick;
use anyhow::{Context, Result, ensure};
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use hermes_home::Home;
use hermes_home::config::{Settings, edit, file};
use hermes_home::secrets::{FINGERPRINTS, Fingerprint, Masker, Secret, is_dotenv};
use hermes_proto::env::Env;

use super::copy::{IDENTITY, RUNTIME, is_temporary};
use crate::hermesd::task;

/// The root also holds the other profiles and the Python program itself, so only these are taken.
const ROOT_ALLOWLIST: &str = "config.yaml SOUL.md MEMORY.md USER.md todo.json system_prompt.md \
    AGENTS.md CLAUDE.md .cursorrules skills commands agents cron scripts sessions plugins memories knowledge \
    preferences workspace profile.yaml .no-bundled-skills state.db";
/// The entries at the top of a home that hold logins, or copies of files with keys.
const CREDENTIAL_PATHS: &str = "home auth mcp-tokens whatsapp gateway.json .anthropic_oauth.json \
    google_token.json backups state-snapshots";
/// Copies of projects' files, most of which no model has seen. `*` stands for any session.
const PROJECT_COPIES: &str = "sessions/changes sessions/outbox sessions/*/replaced \
    sessions/*/scratch trash checkpoints sandboxes";
/// The folder of worktrees, from which `hermesd` exports only the unmerged work.
const WORKTREES: &str = "worktrees";
/// Each database, and the option by which `hermesd` makes a consistent copy of it.
const DATABASES: &[(&str, &str)] =
    &[("sessions/journal.db", "--backup-journal"), ("state.db", "--backup-state")];
/// A larger file is not held in memory, and is treated like a binary one.
const MAX_TEXT_BYTES: u64 = 80 << 20;

/// What an archive lacks, by paths within the home.
#[derive(Default)]
pub struct Omissions {
    pub left_out: Vec<PathBuf>,
    /// Files in which a secret was masked.
    pub masked: Vec<PathBuf>,
}

/// Writes the archive whole or not at all.
pub fn pack(home: &Home, archive: &Path) -> Result<Omissions> {
    let folder = archive.parent().context("the archive needs a file name")?;
    let failed = || format!("cannot write {}", archive.display());
    ensure!(
        is_replaceable(archive, home),
        "{} exists and is no earlier export of `{}`; remove it, or name another file with -o",
        archive.display(),
        home.name()
    );
    // If the scratch folder lies inside the profile, its suffix keeps it out of the archive.
    let scratch =
        tempfile::Builder::new().suffix(".tmp").tempdir_in(folder).with_context(failed)?;
    let output = tempfile::NamedTempFile::new_in(&scratch).with_context(failed)?;
    let file = output.reopen()?;
    let masker = masker_of(home)?;
    let mut packer = Packer {
        home,
        tar: tar::Builder::new(GzEncoder::new(&file, flate2::Compression::default())),
        values: AhoCorasick::new(masker.secrets().map(|secret| secret.value))?,
        masker,
        scratch: scratch.path(),
        replaced: archive.canonicalize().ok(),
        omissions: Omissions::default(),
    };
    packer.add_folder(Path::new(""))?;
    if home.join(WORKTREES).exists() {
        let work = scratch.path().canonicalize()?.join(WORKTREES);
        task::output(home, ["--export-worktrees".as_ref(), work.as_os_str()])?;
        if work.exists() {
            packer.add_work(&work, Path::new(WORKTREES))?;
        }
    }
    packer
        .tar
        .into_inner()
        .and_then(GzEncoder::finish)
        .and_then(File::sync_all)
        .with_context(failed)?;
    let omissions = packer.omissions;
    output.persist(archive).with_context(failed)?;
    Ok(omissions)
}

/// Whether nothing would be lost but an earlier export of this profile.
fn is_replaceable(archive: &Path, home: &Home) -> bool {
    let top_folder = || {
        let mut earlier = tar::Archive::new(GzDecoder::new(File::open(archive).ok()?));
        let first = earlier.entries().ok()?.next()?.ok()?;
        first.path().ok().map(|path| path.into_owned())
    };
    match archive.metadata() {
        Ok(found) if !found.is_file() => false,
        // An empty one may come from `mktemp`.
        Ok(found) => {
            found.len() == 0 || top_folder().is_some_and(|top| top == Path::new(home.name()))
        }
        Err(_) => true,
    }
}

/// A broken config is an error, since its keys could not be found.
fn masker_of(home: &Home) -> Result<Masker> {
    let config = Settings::load(home, &Env::default())?.config;
    let inline = config.inline_keys().into_iter().flat_map(|key| Secret::known("api_key", key));
    let masker = Masker::load(home, &Env::of_this_process(), None, inline.collect());
    Ok(masker.with_fingerprints(Fingerprint::load(home)?))
}

struct Packer<'a> {
    home: &'a Home,
    tar: tar::Builder<GzEncoder<&'a File>>,
    masker: Masker,
    values: AhoCorasick,
    scratch: &'a Path,
    /// An earlier archive that this one takes the place of.
    replaced: Option<PathBuf>,
    omissions: Omissions,
}

impl Packer<'_> {
    fn add_folder(&mut self, relative: &Path) -> Result<()> {
        let folder = self.home.join(relative);
        let failed = || format!("cannot read {}", folder.display());
        let mut header = header(&fs::metadata(&folder).with_context(failed)?, 0);
        self.tar.append_data(
            &mut header,
            Path::new(self.home.name()).join(relative),
            io::empty(),
        )?;
        let entries = fs::read_dir(&folder).with_context(failed)?;
        let mut names = entries.map(|entry| Ok(entry?.file_name())).collect::<Result<Vec<_>>>()?;
        names.sort();
        names.iter().try_for_each(|name| self.add(&relative.join(name), &name.to_string_lossy()))
    }

    /// Adds what `hermesd` exported of the unmerged worktrees. Names of temporary files are not
    /// skipped here, since they may be work.
    fn add_work(&mut self, path: &Path, relative: &Path) -> Result<()> {
        let found = path.symlink_metadata()?;
        if found.is_dir() {
            let name = Path::new(self.home.name()).join(relative);
            self.tar.append_data(&mut header(&found, 0), name, io::empty())?;
            for entry in fs::read_dir(path)? {
                let name = entry?.file_name();
                self.add_work(&path.join(&name), &relative.join(&name))?;
            }
        } else if found.is_file()
            && !holds_keys(&path.file_name().unwrap_or_default().to_string_lossy())
        {
            self.add_file(relative, &found, File::open(path)?)?;
        } else {
            self.omissions.left_out.push(relative.into());
        }
        Ok(())
    }

    fn add(&mut self, relative: &Path, name: &str) -> Result<()> {
        let (path, text) = (self.home.join(relative), relative.to_string_lossy());
        let in_any_session = format!("sessions/*/{name}");
        let is_in_session = relative.starts_with("sessions") && relative.iter().count() == 3;
        let listed = |list: &str| {
            list.split(' ').any(|item| item == text || (is_in_session && item == in_any_session))
        };
        let is_side_file = DATABASES.iter().any(|(db, _)| text.starts_with(&format!("{db}-")));
        let is_foreign = text == name && !self.home.is_named() && !listed(ROOT_ALLOWLIST);
        let is_runtime =
            RUNTIME.contains(&&*text) || text == "gateway.lock" || text == FINGERPRINTS;
        if is_temporary(name) || is_side_file || is_runtime || text == WORKTREES {
            return Ok(());
        }
        let holds_identity = IDENTITY.iter().any(|file| Path::new(file).starts_with(relative));
        let found = match if holds_identity { path.metadata() } else { path.symlink_metadata() } {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
            found => found.with_context(|| format!("cannot read {}", path.display()))?,
        };
        let is_old_config = text.starts_with("config.") && text != "config.yaml";
        let is_private = listed(CREDENTIAL_PATHS) || listed(PROJECT_COPIES) || holds_keys(name);
        if is_private || is_foreign || is_old_config || found.is_symlink() {
            let is_empty = fs::read_dir(&path).is_ok_and(|mut entries| entries.next().is_none());
            self.omissions.left_out.extend((!is_empty).then(|| relative.to_owned()));
        } else if found.is_dir() {
            self.add_folder(relative)?;
        } else if found.is_file()
            && (self.replaced.is_none() || path.canonicalize().ok() != self.replaced)
        {
            let added =
                self.contents(&text, &path).and_then(|c| self.add_file(relative, &found, c));
            added.with_context(|| format!("cannot export {}", path.display()))?;
        }
        Ok(())
    }

    fn contents(&self, relative: &str, path: &Path) -> Result<Box<dyn Read>> {
        if relative == "config.yaml" {
            let text = edit::without_secrets(&file::read(path)?.text)?;
            return Ok(Box::new(io::Cursor::new(text)));
        }
        let Some((_, option)) = DATABASES.iter().find(|(name, _)| *name == relative) else {
            return Ok(Box::new(File::open(path)?));
        };
        let copy = self.scratch.join(relative.replace('/', "-"));
        task::output(self.home, [option.as_ref(), copy.as_os_str()])?;
        Ok(Box::new(File::open(copy)?))
    }

    fn add_file(
        &mut self,
        relative: &Path,
        found: &fs::Metadata,
        mut contents: impl Read,
    ) -> Result<()> {
        let mut masked = BufWriter::new(tempfile::tempfile_in(self.scratch)?);
        let mut start = Vec::new();
        contents.by_ref().take(32 << 10).read_to_end(&mut start)?;
        let mut any_masked = false;
        if start.contains(&0) || found.len() > MAX_TEXT_BYTES {
            // The mask has the secret's length, which keeps a database's pages in place.
            let contents = start.chain(contents);
            self.values.try_stream_replace_all_with(contents, &mut masked, |_, secret, out| {
                any_masked = true;
                out.write_all(&vec![b'*'; secret.len()])
            })?;
        } else {
            contents.read_to_end(&mut start)?;
            let text = self.masker.mask_bytes(&start);
            any_masked = text != start;
            masked.write_all(&text)?;
        }
        self.omissions.masked.extend(any_masked.then(|| relative.to_owned()));
        let mut masked = masked.into_inner()?;
        let mut header = header(found, masked.stream_position()?);
        masked.rewind()?;
        let name = Path::new(self.home.name()).join(relative);
        Ok(self.tar.append_data(&mut header, name, BufReader::new(masked))?)
    }
}

fn holds_keys(name: &str) -> bool {
    is_dotenv(name) || name.starts_with("auth.json") || name.starts_with(hermes_home::LOGINS_FILE)
}

fn header(found: &fs::Metadata, size: u64) -> tar::Header {
    let mut header = tar::Header::new_gnu();
    header.set_entry_type(if found.is_dir() {
        tar::EntryType::Directory
    } else {
        tar::EntryType::Regular
    });
    header.set_mode(found.mode() & 0o777);
    header.set_mtime(found.mtime().max(0) as u64);
    header.set_uid(0);
    header.set_gid(0);
    header.set_size(size);
    header
}
