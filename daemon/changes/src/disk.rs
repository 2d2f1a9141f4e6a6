//! Reading and writing files in a tree that an agent can change meanwhile. No link is followed,
//! at any depth, so nothing that it plants there leads the daemon outside.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Metadata, OpenOptions, Permissions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown, symlink};
use std::path::{Component, Path, PathBuf};
use std::sync::OnceLock;
use std::time::SystemTime;

use anyhow::{Context, Result};
use hermes_home::Home;
use hermes_sys::file_id::FileId;
use hermes_sys::fs::{
    PathHandle, copy_permitted_extended_attributes, exchange, rename_without_replacing,
};
use nix::fcntl::{AtFlags, OFlag, openat, readlinkat};
use nix::libc::{ELOOP, S_IFDIR, S_IFLNK, S_IFMT};
use nix::sys::stat::{Mode, fstatat};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A larger file is in no snapshot, and is neither merged nor restored.
pub const MAX_FILE_BYTES: u64 = 64 << 20;
/// The mode of a symbolic link, whose bytes are its target. Any other mode is a file's permissions.
pub const LINK: u32 = 0o120_000;

/// These files are never opened, by whatever name. Keys belong in no record, and closing any
/// descriptor of the journal would cost the whole process its locks on it.
static PROTECTED_FILES: OnceLock<Vec<PathBuf>> = OnceLock::new();

pub fn protect_files_of(home: &Home) {
    let journal = ["", "-wal", "-shm"].map(|end| home.journal().with_extension(format!("db{end}")));
    let keys = [home.config(), home.dotenv(), home.join("auth.json"), home.logins()];
    let _ = PROTECTED_FILES.set([&journal[..], &keys].concat());
}

fn protected_files() -> Vec<FileId> {
    PROTECTED_FILES.get().into_iter().flatten().filter_map(FileId::at).collect()
}

/// The mode and bytes of a file or a symbolic link.
#[derive(Clone, Debug, PartialEq)]
pub struct FileContent {
    pub mode: u32,
    pub bytes: Vec<u8>,
}

/// A path that JSON can hold, whatever its bytes: each is saved as one character.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StoredPath(pub PathBuf);

impl Serialize for StoredPath {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let bytes = self.0.as_os_str().as_bytes().iter();
        serializer.serialize_str(&String::from_iter(bytes.map(|&byte| char::from(byte))))
    }
}

impl<'de> Deserialize<'de> for StoredPath {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = String::deserialize(deserializer)?.chars().map(|c| c as u8).collect();
        Ok(Self(OsString::from_vec(bytes).into()))
    }
}

pub fn mode_of(file: &Metadata) -> u32 {
    if file.is_symlink() { LINK } else { permissions(file.mode()) }
}

/// Whether the group may write an ordinary file follows from a umask, and counts as no difference.
fn permissions(mode: u32) -> u32 {
    match mode & 0o777 {
        mode @ (0o664 | 0o775) => mode & !0o020,
        mode => mode,
    }
}

/// Whether git can express the mode.
pub fn is_ordinary(mode: u32) -> bool {
    matches!(mode, 0o644 | 0o755 | LINK)
}

/// An open folder. Paths into it stay there, whatever is renamed above it.
pub struct OpenFolder(PathHandle);

impl OpenFolder {
    pub fn open(path: &Path) -> io::Result<Self> {
        Self::resolve(path, false)
    }

    pub fn make(path: &Path) -> io::Result<Self> {
        Self::resolve(path, true)
    }

    fn resolve(path: &Path, make: bool) -> io::Result<Self> {
        let mut folder = Self(PathHandle::open_folder(Path::new("/"))?);
        for part in path.components().filter(|part| *part != Component::RootDir) {
            let Component::Normal(name) = part else { return Err(ErrorKind::InvalidInput.into()) };
            let open = || folder.0.open_subfolder(name);
            if make && open().is_err_and(|error| error.kind() == ErrorKind::NotFound) {
                fs::create_dir(folder.join(name))?;
            }
            folder = Self(open()?);
        }
        Ok(folder)
    }

    pub fn join(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn sync(&self) -> io::Result<()> {
        File::open(self.join("."))?.sync_all()
    }

    /// Opens only a regular file, since anything else could block.
    fn open_file(&self, name: &OsStr, protected_files: &[FileId]) -> io::Result<File> {
        let metadata = fstatat(&self.0, name, AtFlags::AT_SYMLINK_NOFOLLOW)?;
        if protected_files.contains(&FileId::new(metadata.st_dev, metadata.st_ino)) {
            return Err(io::Error::other("it is Hermes's own journal or keys"));
        }
        let flags = OFlag::O_RDONLY | OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK | OFlag::O_CLOEXEC;
        let file = File::from(openat(&self.0, name, flags, Mode::empty())?);
        match file.metadata()?.is_file() {
            true => Ok(file),
            false => Err(io::Error::other("it is not a regular file")),
        }
    }

    fn read(&self, name: &OsStr, protected_files: &[FileId]) -> io::Result<Option<FileContent>> {
        let metadata = fstatat(&self.0, name, AtFlags::AT_SYMLINK_NOFOLLOW)?;
        match metadata.st_mode & S_IFMT {
            S_IFDIR => return Ok(None),
            S_IFLNK => {
                return Ok(Some(FileContent {
                    mode: LINK,
                    bytes: readlinkat(&self.0, name)?.into_vec(),
                }));
            }
            _ if metadata.st_size.cast_unsigned() > MAX_FILE_BYTES => {
                return Err(io::Error::other("it is larger than 64 MiB"));
            }
            _ => {}
        }
        let mut bytes = Vec::with_capacity(metadata.st_size as usize + 1);
        self.open_file(name, protected_files)?.take(MAX_FILE_BYTES).read_to_end(&mut bytes)?;
        Ok(Some(FileContent { mode: permissions(metadata.st_mode), bytes }))
    }
}

/// A path whose folder is held open.
pub struct AnchoredPath {
    pub folder: OpenFolder,
    pub path: PathBuf,
}

impl AnchoredPath {
    pub fn find(path: &Path) -> io::Result<Self> {
        Self::resolve(path, false)
    }

    pub fn make(path: &Path) -> io::Result<Self> {
        Self::resolve(path, true)
    }

    fn resolve(path: &Path, make: bool) -> io::Result<Self> {
        let (above, name) = split(path)?;
        let folder = OpenFolder::resolve(above, make)?;
        Ok(Self { path: folder.join(name), folder })
    }

    pub fn open(&self) -> io::Result<File> {
        let name = self.path.file_name().unwrap_or_default();
        self.folder.open_file(name, &protected_files())
    }
}

pub fn open(path: &Path) -> io::Result<File> {
    AnchoredPath::find(path)?.open()
}

/// Returns `None` if no file or link is there. A folder is neither.
pub fn read(path: &Path) -> Result<Option<FileContent>> {
    FileReader::default().read(path)
}

/// Reads many files. It keeps the folder of the last one open for the next.
pub struct FileReader {
    folder: Option<(PathBuf, OpenFolder)>,
    protected_files: Vec<FileId>,
}

impl Default for FileReader {
    fn default() -> Self {
        Self { folder: None, protected_files: protected_files() }
    }
}

impl FileReader {
    pub fn read(&mut self, path: &Path) -> Result<Option<FileContent>> {
        let mut attempt = || {
            let (above, name) = split(path)?;
            let folder = match &mut self.folder {
                Some((open, folder)) if open == above => folder,
                other => &mut other.insert((above.into(), OpenFolder::open(above)?)).1,
            };
            folder.read(name, &self.protected_files)
        };
        match attempt() {
            Err(error) if is_absence(&error) => Ok(None),
            read => read.with_context(|| format!("cannot read {}", path.display())),
        }
    }
}

/// Makes, replaces or removes a file in one step, by way of the name `temp_name` beside it,
/// provided that it holds `expected` at that moment. Returns false if it did not. The folder is not
/// synced.
pub fn swap(
    path: &Path,
    expected: &Option<FileContent>,
    new: &Option<FileContent>,
    temp_name: &str,
) -> Result<bool> {
    let attempt = || {
        let place = AnchoredPath::resolve(path, new.is_some())?;
        let (temp_path, old) = (place.folder.join(temp_name), place.path.symlink_metadata().ok());
        if expected.is_none() && old.as_ref().is_some_and(Metadata::is_dir) {
            fs::remove_dir(&place.path)?;
        }
        match new {
            Some(FileContent { mode: LINK, bytes }) => symlink(super::git::path(bytes), &temp_path),
            Some(content) => write_temp(&temp_path, content, &place),
            None => Ok(()),
        }?;
        let (from, to) = if expected.is_some() && new.is_none() {
            (&place.path, &temp_path)
        } else {
            (&temp_path, &place.path)
        };
        let rename =
            if expected.is_some() && new.is_some() { exchange } else { rename_without_replacing };
        if let Err(error) = rename(from, to) {
            return match error.kind() {
                // A network file system can do neither.
                ErrorKind::Unsupported => fs::rename(from, to).map(|()| true),
                ErrorKind::AlreadyExists | ErrorKind::NotFound => Ok(false),
                _ => Err(error),
            };
        }
        // An editor may have saved the file since the caller looked at it.
        let taken = place.folder.read(temp_name.as_ref(), &protected_files());
        let is_expected = expected.is_none() || taken.is_ok_and(|taken| taken == *expected);
        if !is_expected {
            fs::rename(&temp_path, &place.path)?;
        }
        Ok(is_expected)
    };
    let swapped = attempt();
    let _ = remove(&path.with_file_name(temp_name));
    swapped.with_context(|| format!("cannot write {}", path.display()))
}

fn write_temp(temp_name: &Path, content: &FileContent, place: &AnchoredPath) -> io::Result<()> {
    let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(temp_name)?;
    file.write_all(&content.bytes)?;
    let old = place.path.symlink_metadata().ok().filter(Metadata::is_file);
    copy_permitted_extended_attributes(&place.path, temp_name);
    let template = old.map_or_else(|| place.folder.0.metadata(), Ok)?;
    // Only root can give a file away, and only root has to.
    let _ = fchown(&file, Some(template.uid()), Some(template.gid()));
    let group = if is_ordinary(content.mode) { template.mode() & 0o020 } else { 0 };
    file.set_permissions(Permissions::from_mode(content.mode | group))?;
    file.sync_all()
}

/// Replaces a file in a folder where a program of the backend may have left a link.
pub fn write_new(path: &Path, content: &[u8]) -> Result<()> {
    remove(path)?;
    let place = AnchoredPath::make(path)?;
    Ok(File::create_new(&place.path)?.write_all(content)?)
}

pub fn remove(path: &Path) -> Result<()> {
    match AnchoredPath::find(path).and_then(|place| fs::remove_file(&place.path)) {
        Err(error) if is_absence(&error) || error.kind() == ErrorKind::IsADirectory => Ok(()),
        removed => removed.with_context(|| format!("cannot remove {}", path.display())),
    }
}

/// Removes a folder of ours with all that is in it, write-protected caches too.
pub fn remove_tree(path: &Path) -> Result<()> {
    fn unprotect(folder: &OpenFolder) {
        let _ = fs::set_permissions(folder.join(""), Permissions::from_mode(0o700));
        for entry in fs::read_dir(folder.join(".")).into_iter().flatten().flatten() {
            if let Ok(inner) = PathHandle::open_folder(&entry.path()) {
                unprotect(&OpenFolder(inner));
            }
        }
    }
    let removed = fs::remove_dir_all(path).or_else(|_| {
        OpenFolder::open(path).iter().for_each(unprotect);
        fs::remove_dir_all(path)
    });
    match removed {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        removed => removed.with_context(|| format!("cannot remove {}", path.display())),
    }
}

/// Copies a file, a link or a folder, without any `.git` in it, unless something is there already.
pub fn copy(from: &Path, to: &Path) -> Result<()> {
    let source = AnchoredPath::find(from)?;
    let metadata = source.path.symlink_metadata()?;
    if metadata.is_dir() {
        let names =
            fs::read_dir(OpenFolder::open(from)?.join("."))?.flatten().map(|e| e.file_name());
        let names = Vec::from_iter(names.filter(|name| name != ".git"));
        return names.iter().try_for_each(|name| copy(&from.join(name), &to.join(name)));
    }
    let target = AnchoredPath::make(to)?;
    if target.path.symlink_metadata().is_ok() {
    } else if metadata.is_symlink() {
        symlink(fs::read_link(&source.path)?, &target.path)?;
    } else if metadata.is_file() {
        let mut options = OpenOptions::new();
        options.write(true).create_new(true).mode(metadata.mode() & 0o777);
        let mut copy = options.open(&target.path)?;
        io::copy(&mut source.open()?, &mut copy)?;
        copy.set_modified(metadata.modified()?)?;
    }
    Ok(())
}

/// Sums the disk usage of all files in a folder of ours.
pub fn size(folder: &Path) -> u64 {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let of = |entry: fs::DirEntry| match entry.metadata() {
        Ok(metadata) if metadata.is_dir() => size(&entry.path()),
        metadata => metadata.map_or(0, |metadata| metadata.blocks() * 512),
    };
    entries.map(of).sum()
}

/// Lists the names in a folder of ours.
pub fn names(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().into_string().ok()).collect()
}

pub fn save(path: &Path, value: &impl Serialize) -> Result<()> {
    path.parent().map(hermes_home::create_private_dir).transpose()?;
    hermes_home::config::file::replace(path, &serde_json::to_vec(value)?, 0o600)
}

pub fn load<T: serde::de::DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let read = || match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        bytes => anyhow::Ok(Some(serde_json::from_slice(&bytes?)?)),
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// Returns the time that a file written now gets, which lags behind the system's clock. `probe` is
/// a file that this may overwrite.
pub fn file_system_time(probe: &Path) -> Result<SystemTime> {
    let mut file = OpenOptions::new().write(true).create(true).truncate(false).open(probe)?;
    file.write_all(b"\n")?;
    Ok(file.metadata()?.modified()?)
}

fn split(path: &Path) -> io::Result<(&Path, &OsStr)> {
    Ok(path.parent().zip(path.file_name()).ok_or(ErrorKind::InvalidInput)?)
}

fn is_absence(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
        || error.raw_os_error() == Some(ELOOP)
}
