//! Running git on the host, with no variable and no config of the user's.
//!
//! The git folder is always one of ours, which no sandbox can write, so no hook, filter or monitor
//! is ever run. The exception is `Repository`, which only asks the user's for a few values.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Output, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use hermes_proto::env::Env;
use hermes_proto::text::one_line;
use nix::sys::signal::{Signal, kill};
use nix::sys::stat::{Mode, umask};
use nix::unistd::Pid;

use super::disk::{self, MAX_FILE_BYTES};
use super::edit::BlobFolder;

/// A pipe named `.gitignore` would hold git for ever.
const TIMEOUT: Duration = Duration::from_secs(60);
const LONG_TIMEOUT: Duration = Duration::from_secs(900);

/// Turns off whatever a `.gitattributes` could do to a file's bytes.
pub const VERBATIM: &str = "* -text -eol -filter -ident -working-tree-encoding !merge\n";

/// A git command that is being built, with a clean environment and a timeout.
pub struct Git {
    command: Command,
    timeout: Duration,
}

impl Git {
    pub fn new(git_dir: &Path) -> Result<Self> {
        let mut command = Command::new(hermes_home::git::program()?);
        command.env_clear().env("GIT_DIR", git_dir).current_dir("/").envs([
            ("GIT_CONFIG_NOSYSTEM", "1"),
            ("GIT_ATTR_NOSYSTEM", "1"),
            ("GIT_NO_REPLACE_OBJECTS", "1"),
            ("GIT_ALLOW_PROTOCOL", "none"),
            ("GIT_CONFIG_COUNT", "2"),
            ("GIT_CONFIG_KEY_0", "core.hooksPath"),
            ("GIT_CONFIG_VALUE_0", "/dev/null"),
            ("GIT_CONFIG_KEY_1", "core.fsmonitor"),
            ("GIT_CONFIG_VALUE_1", "false"),
            ("GIT_AUTHOR_NAME", "Hermes"),
            ("GIT_AUTHOR_EMAIL", "hermes@localhost"),
            ("GIT_COMMITTER_NAME", "Hermes"),
            ("GIT_COMMITTER_EMAIL", "hermes@localhost"),
            ("LC_ALL", "C"),
        ]);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let prepare = || {
            // The modes of a checkout must not depend on how the daemon was started.
            umask(Mode::from_bits_truncate(0o022));
            // After a crash it would go on writing where the next daemon works.
            hermes_sys::process::die_with_parent()
        };
        // SAFETY: both are bare system calls.
        unsafe { command.pre_exec(prepare) };
        Ok(Self { command, timeout: TIMEOUT })
    }

    pub fn within(mut self, top: &Path) -> Self {
        self.command.env("GIT_WORK_TREE", top).current_dir(top);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    /// Also reads the objects in another folder. Its name is quoted, since it may hold a colon.
    pub fn with_objects(self, folder: &Path) -> Self {
        let bytes = folder.as_os_str().as_encoded_bytes().iter();
        let quoted = String::from_iter(bytes.map(|byte| format!("\\{byte:03o}")));
        self.env("GIT_ALTERNATE_OBJECT_DIRECTORIES", format!("\"{quoted}\""))
    }

    pub fn args(mut self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.command.args(arguments);
        self
    }

    pub fn printing_to(mut self, file: File) -> Self {
        self.command.stdout(file);
        self
    }

    pub fn reading(mut self, file: File) -> Self {
        self.command.stdin(file);
        self
    }

    /// Allows more time, for a command that may read or write every file of a large project.
    pub fn slow(self) -> Self {
        Self { timeout: LONG_TIMEOUT, ..self }
    }

    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Lets git read the system's and the user's config.
    pub fn with_config_of(mut self, env: &Env) -> Self {
        self.command.env_remove("GIT_CONFIG_NOSYSTEM").env_remove("GIT_CONFIG_COUNT");
        self.command.envs(env.iter());
        self
    }

    pub fn run(self) -> Result<Vec<u8>> {
        self.run_with_input(&[])
    }

    pub fn line(self) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.run()?).trim().to_owned())
    }

    pub fn run_with_input(self, input: &[u8]) -> Result<Vec<u8>> {
        let action = self.command.get_args().next().unwrap_or_default().display().to_string();
        let output = self.output(input)?;
        ensure!(output.status.success(), "git {action} failed: {}", stderr_summary(&output));
        Ok(output.stdout)
    }

    pub fn output(mut self, input: &[u8]) -> Result<Output> {
        let mut child = self.command.spawn().context("cannot run git")?;
        let (stdin, pid) = (child.stdin.take(), Pid::from_raw(child.id().cast_signed()));
        let ((finished, ended), timeout) = (mpsc::channel::<()>(), self.timeout);
        std::thread::scope(|scope| {
            if let Some(mut stdin) = stdin.filter(|_| !input.is_empty()) {
                scope.spawn(move || stdin.write_all(input));
            }
            let watch = scope.spawn(move || {
                let late = ended.recv_timeout(timeout) == Err(RecvTimeoutError::Timeout);
                late && kill(pid, Signal::SIGKILL).is_ok()
            });
            let output = child.wait_with_output();
            drop(finished);
            let killed = watch.join().unwrap_or_default();
            ensure!(!killed, "git did not finish in {} seconds", timeout.as_secs());
            output.context("cannot run git")
        })
    }
}

pub fn stderr_summary(output: &Output) -> String {
    one_line(&String::from_utf8_lossy(&output.stderr), 400)
}

/// Splits what git prints with `-z` into its items.
pub fn split_nul(output: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut start = 0;
    memchr::memchr_iter(0, output)
        .map(move |end| &output[std::mem::replace(&mut start, end + 1)..end])
}

/// Splits an item into the words before its tab, and the path after it.
pub fn split_item(item: &[u8]) -> (Vec<&str>, &[u8]) {
    let tab = memchr::memchr(b'\t', item).unwrap_or(item.len());
    let words = std::str::from_utf8(&item[..tab]).unwrap_or_default().split(' ');
    (words.collect(), item.get(tab + 1..).unwrap_or_default())
}

pub fn path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

/// Makes a git folder that has no hooks.
pub fn init_git_dir(git_dir: &Path, format: &str, branch: &str, config: &str) -> Result<()> {
    for folder in ["objects/info", "objects/pack", "refs/heads", "info"] {
        fs::create_dir_all(git_dir.join(folder))?;
    }
    let format = match format {
        "sha256" => "repositoryformatversion = 1\n[extensions]\n\tobjectformat = sha256",
        _ => "repositoryformatversion = 0",
    };
    fs::write(git_dir.join("config"), format!("[core]\n\t{format}\n{config}"))?;
    Ok(fs::write(git_dir.join("HEAD"), format!("ref: refs/heads/{branch}\n"))?)
}

/// Lets a git folder read the objects in these folders, and in no others.
pub fn set_alternates(git_dir: &Path, folders: &[&Path]) -> Result<()> {
    let lines = folders.iter().flat_map(|folder| [folder.as_os_str().as_bytes(), b"\n"]);
    Ok(fs::write(git_dir.join("objects/info/alternates"), Vec::from_iter(lines).concat())?)
}

/// Joins names into the input of a command with `-z`.
pub fn join_nul<'a>(names: impl IntoIterator<Item = &'a [u8]>) -> Vec<u8> {
    Vec::from_iter(names.into_iter().flat_map(|name| [name, b"\0"])).concat()
}

/// Copies the index of the git folder `from` to the file `to`, for use with `git_dir`. It keeps its
/// time, by which git knows the entries that it cannot trust. A missing index counts as an empty
/// one.
pub fn copy_index(from: &Path, to: &Path, git_dir: &Path) -> Result<()> {
    let _ = fs::remove_file(to);
    let Ok(mut source) = disk::open(&from.join("index")) else { return Ok(()) };
    let (metadata, mut target) = (source.metadata()?, File::create(to)?);
    ensure!(metadata.len() < 1 << 30, "the index in {} is too large", from.display());
    std::io::copy(&mut source, &mut target)?;
    // A split index has most of its entries in one of these.
    for name in disk::names(from).iter().filter(|name| name.starts_with("sharedindex.")) {
        disk::copy(&from.join(name), &git_dir.join(name))?;
    }
    Ok(target.set_modified(metadata.modified()?)?)
}

/// Returns the size of each object, or `None` for one that is missing.
pub fn object_sizes<'a>(git: Git, ids: impl Iterator<Item = &'a str>) -> Result<Vec<Option<i64>>> {
    let git = git.args(["cat-file", "--batch-check=%(objectsize)", "--buffer"]);
    let sizes = git.run_with_input(String::from_iter(ids.flat_map(|id| [id, "\n"])).as_bytes())?;
    Ok(String::from_utf8(sizes)?.lines().map(|size| size.parse().ok()).collect())
}

/// Copies blobs into a folder. Returns the ids of those that are missing or too large.
pub fn fetch_blobs<'a>(
    git: Git,
    ids: impl IntoIterator<Item = &'a str>,
    folder: &BlobFolder,
) -> Result<BTreeSet<&'a str>> {
    let (ids, mut lacking) = (BTreeSet::from_iter(ids), BTreeSet::new());
    if ids.is_empty() {
        return Ok(lacking);
    }
    let mut file = tempfile::tempfile_in(folder.0.path())?;
    let git = git.slow().args(["cat-file", "--batch", "--buffer"]).printing_to(file.try_clone()?);
    git.run_with_input(String::from_iter(ids.iter().flat_map(|id| [id, "\n"])).as_bytes())?;
    file.rewind()?;
    let mut objects = BufReader::new(file);
    for id in ids {
        let mut header = String::new();
        objects.read_line(&mut header)?;
        match header.split_whitespace().nth(2).and_then(|size| size.parse::<u64>().ok()) {
            Some(size) if size <= MAX_FILE_BYTES => {
                folder.put(id, &mut (&mut objects).take(size))?;
                objects.seek_relative(1)?;
            }
            size => {
                objects.seek_relative(size.map_or(0, |size| size.cast_signed() + 1))?;
                lacking.insert(id);
            }
        }
    }
    Ok(lacking)
}

pub fn is_id(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}
