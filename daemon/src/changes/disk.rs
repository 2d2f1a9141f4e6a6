//! Reading and writing files in a tree that an agent can change meanwhile. No link is followed,
//! at any depth, so nothing that it plants there leads the daemon outside.

use std::ffi::OsString;
use std::fs::{self, File, Metadata, OpenOptions, Permissions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown, symlink};
use std::path::{Component, Path, PathBuf};
use std::sync::OnceLock;

use anyhow::{Context, Result, ensure};
use hermes_proto::file_id::FileId;
use hermes_proto::home::Home;
use nix::libc::{ELOOP, O_DIRECTORY, O_NOFOLLOW, O_NONBLOCK, O_PATH};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A larger file is in no snapshot, and is neither merged nor restored.
pub const LARGEST_FILE: u64 = 64 << 20;
/// The mode of a symbolic link, whose bytes are its target. Any other mode is a file's permissions.
pub const LINK: u32 = 0o120_000;

/// Never opened, by whatever name. Keys belong in no record, and closing any descriptor of the
/// journal would cost the whole process its locks on it.
static OFF_LIMITS: OnceLock<Vec<PathBuf>> = OnceLock::new();

pub fn keep_out_of(home: &Home) {
    let journal = ["", "-wal", "-shm"].map(|end| home.journal().with_extension(format!("db{end}")));
    let keys = [home.config(), home.dotenv(), home.join("auth.json")];
    let _ = OFF_LIMITS.set([journal, keys].concat());
}

#[derive(Clone, Debug, PartialEq)]
pub struct Content {
    pub mode: u32,
    pub bytes: Vec<u8>,
}

/// A path that JSON can hold, whatever its bytes: each is saved as one character.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name(pub PathBuf);

impl Serialize for Name {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let bytes = self.0.as_os_str().as_bytes().iter();
        serializer.serialize_str(&String::from_iter(bytes.map(|&byte| char::from(byte))))
    }
}

impl<'de> Deserialize<'de> for Name {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = String::deserialize(deserializer)?.chars().map(|c| c as u8).collect();
        Ok(Self(OsString::from_vec(bytes).into()))
    }
}

/// Whether the group may write an ordinary file follows from a umask, and counts as no difference.
pub fn mode_of(file: &Metadata) -> u32 {
    match file.mode() & 0o777 {
        _ if file.is_symlink() => LINK,
        mode @ (0o664 | 0o775) => mode & !0o020,
        mode => mode,
    }
}

/// One that git can express.
pub fn is_ordinary(mode: u32) -> bool {
    matches!(mode, 0o644 | 0o755 | LINK)
}

/// An open folder. Paths into it stay there, whatever is renamed above it.
pub struct Folder(File);

impl Folder {
    pub fn open(path: &Path) -> io::Result<Self> {
        Self::reach(path, false)
    }

    pub fn make(path: &Path) -> io::Result<Self> {
        Self::reach(path, true)
    }

    fn reach(path: &Path, make: bool) -> io::Result<Self> {
        let mut options = OpenOptions::new();
        options.read(true).custom_flags(O_PATH | O_DIRECTORY | O_NOFOLLOW);
        let mut folder = Self(options.open("/")?);
        for part in path.components().filter(|part| *part != Component::RootDir) {
            let Component::Normal(name) = part else { return Err(ErrorKind::InvalidInput.into()) };
            let next = folder.join(name);
            folder = Self(match options.open(&next) {
                Err(error) if make && error.kind() == ErrorKind::NotFound => {
                    fs::create_dir(&next).and_then(|()| options.open(&next))?
                }
                opened => opened?,
            });
        }
        Ok(folder)
    }

    pub fn join(&self, name: impl AsRef<Path>) -> PathBuf {
        Path::new(&format!("/proc/self/fd/{}", self.0.as_raw_fd())).join(name)
    }

    pub fn sync(&self) -> io::Result<()> {
        File::open(self.join("."))?.sync_all()
    }
}

/// A path whose folder is held open.
pub struct Place {
    pub folder: Folder,
    pub path: PathBuf,
}

impl Place {
    pub fn find(path: &Path) -> io::Result<Self> {
        Self::reach(path, false)
    }

    pub fn make(path: &Path) -> io::Result<Self> {
        Self::reach(path, true)
    }

    fn reach(path: &Path, make: bool) -> io::Result<Self> {
        let (above, name) = path.parent().zip(path.file_name()).ok_or(ErrorKind::InvalidInput)?;
        let folder = Folder::reach(above, make)?;
        Ok(Self { path: folder.join(name), folder })
    }

    /// A regular file, and nothing that could block.
    pub fn open(&self) -> io::Result<File> {
        let about = self.path.symlink_metadata()?;
        let is_it = |own: Metadata| FileId::of(&own) == FileId::of(&about);
        if OFF_LIMITS.get().into_iter().flatten().flat_map(fs::metadata).any(is_it) {
            return Err(io::Error::other("it is Hermes's own journal or keys"));
        }
        let file =
            OpenOptions::new().read(true).custom_flags(O_NOFOLLOW | O_NONBLOCK).open(&self.path)?;
        match file.metadata()?.is_file() {
            true => Ok(file),
            false => Err(io::Error::other("it is not a regular file")),
        }
    }
}

pub fn open(path: &Path) -> io::Result<File> {
    Place::find(path)?.open()
}

/// None if no file or link is there. A folder is neither.
pub fn read(path: &Path) -> Result<Option<Content>> {
    let attempt = || {
        let found = Place::find(path).and_then(|at| Ok((at.path.symlink_metadata()?, at)));
        let (about, place) = match found {
            Err(error) if is_absence(&error) => return Ok(None),
            found => found?,
        };
        let mut bytes = Vec::new();
        if about.is_dir() {
            return Ok(None);
        } else if about.is_symlink() {
            bytes = fs::read_link(&place.path)?.into_os_string().into_vec();
        } else {
            ensure!(about.len() <= LARGEST_FILE, "it is larger than 64 MiB");
            place.open()?.take(LARGEST_FILE).read_to_end(&mut bytes)?;
        }
        Ok(Some(Content { mode: mode_of(&about), bytes }))
    };
    attempt().with_context(|| format!("cannot read {}", path.display()))
}

/// Replaces a file in one step, by way of the name `spare` beside it. The folder is not synced.
pub fn write(path: &Path, content: &Content, spare: &str) -> Result<()> {
    let attempt = || {
        let place = Place::make(path)?;
        let (spare, old) = (place.folder.join(spare), place.path.symlink_metadata().ok());
        let _ = fs::remove_file(&spare);
        if old.as_ref().is_some_and(Metadata::is_dir) {
            fs::remove_dir(&place.path)?;
        }
        let made = match content.mode {
            LINK => symlink(super::git::path(&content.bytes), &spare),
            _ => fill(&spare, content, &old.filter(Metadata::is_file), &place.folder),
        };
        made.and_then(|()| fs::rename(&spare, &place.path))
            .inspect_err(|_| drop(fs::remove_file(&spare)))
    };
    attempt().with_context(|| format!("cannot write {}", path.display()))
}

fn fill(
    spare: &Path,
    content: &Content,
    old: &Option<Metadata>,
    folder: &Folder,
) -> io::Result<()> {
    let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(spare)?;
    file.write_all(&content.bytes)?;
    let like = old.clone().map_or_else(|| folder.0.metadata(), Ok)?;
    // Only root can give a file away, and only root has to.
    let _ = fchown(&file, Some(like.uid()), Some(like.gid()));
    let group = if is_ordinary(content.mode) { like.mode() & 0o020 } else { 0 };
    file.set_permissions(Permissions::from_mode(content.mode | group))?;
    file.sync_all()
}

pub fn remove(path: &Path) -> Result<()> {
    match Place::find(path).and_then(|place| fs::remove_file(&place.path)) {
        Err(error) if is_absence(&error) || error.kind() == ErrorKind::IsADirectory => Ok(()),
        removed => removed.with_context(|| format!("cannot remove {}", path.display())),
    }
}

/// Removes a folder of ours with all that is in it, write-protected caches too.
pub fn remove_tree(path: &Path) -> Result<()> {
    fn unprotect(folder: &Folder) {
        let _ = fs::set_permissions(folder.join(""), Permissions::from_mode(0o700));
        for entry in fs::read_dir(folder.join(".")).into_iter().flatten().flatten() {
            let mut options = OpenOptions::new();
            options.read(true).custom_flags(O_PATH | O_DIRECTORY | O_NOFOLLOW);
            options.open(entry.path()).into_iter().for_each(|inner| unprotect(&Folder(inner)));
        }
    }
    let removed = fs::remove_dir_all(path).or_else(|_| {
        Folder::open(path).iter().for_each(unprotect);
        fs::remove_dir_all(path)
    });
    match removed {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        removed => removed.with_context(|| format!("cannot remove {}", path.display())),
    }
}

/// Copies a file, a link or a folder, without any `.git` in it, unless something is there already.
pub fn copy(from: &Path, to: &Path) -> Result<()> {
    let source = Place::find(from)?;
    let about = source.path.symlink_metadata()?;
    if about.is_dir() {
        let names = fs::read_dir(Folder::open(from)?.join("."))?.flatten().map(|e| e.file_name());
        let names = Vec::from_iter(names.filter(|name| name != ".git"));
        return names.iter().try_for_each(|name| copy(&from.join(name), &to.join(name)));
    }
    let target = Place::make(to)?;
    if target.path.symlink_metadata().is_ok() {
    } else if about.is_symlink() {
        symlink(fs::read_link(&source.path)?, &target.path)?;
    } else if about.is_file() {
        let mut options = OpenOptions::new();
        options.write(true).create_new(true).mode(about.mode() & 0o777);
        io::copy(&mut source.open()?, &mut options.open(&target.path)?)?;
    }
    Ok(())
}

/// The bytes of all files in a folder of ours.
pub fn size(folder: &Path) -> u64 {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let of = |entry: fs::DirEntry| match entry.metadata() {
        Ok(about) if about.is_dir() => size(&entry.path()),
        about => about.map_or(0, |about| about.blocks() * 512),
    };
    entries.map(of).sum()
}

/// The names in a folder of ours.
pub fn names(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().into_string().ok()).collect()
}

pub fn save(path: &Path, value: &impl Serialize) -> Result<()> {
    path.parent().map(hermes_proto::home::create_private_dir).transpose()?;
    hermes_proto::config::file::replace(path, &serde_json::to_vec(value)?, 0o600)
}

pub fn load<T: serde::de::DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let read = || match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        bytes => anyhow::Ok(Some(serde_json::from_slice(&bytes?)?)),
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

fn is_absence(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
        || error.raw_os_error() == Some(ELOOP)
}
