//! Running git on the host, with no variable and no config of the user's.
//!
//! The git folder is always one of ours, which no sandbox can write, so no hook, filter or monitor
//! is ever run. The exception is `Repository`, which only asks the user's for a few values.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Output, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use hermes_proto::text::one_line;
use nix::sys::signal::{Signal, kill};
use nix::sys::stat::{Mode, umask};
use nix::unistd::Pid;

/// Not the session's `PATH`, a part of which an agent may be able to write.
const FOLDERS: [&str; 4] = ["/usr/local/bin", "/usr/bin", "/bin", "/run/current-system/sw/bin"];
/// A pipe named `.gitignore` would hold git for ever.
const PATIENCE: Duration = Duration::from_secs(60);
const CHECKOUT_PATIENCE: Duration = Duration::from_secs(900);

/// Turns off whatever a `.gitattributes` could do to a file's bytes.
const VERBATIM: &str = "* -text -eol -filter -ident -working-tree-encoding !merge\n";

pub struct Git {
    command: Command,
    patience: Duration,
}

impl Git {
    pub fn new(git_dir: &Path) -> Result<Self> {
        let mut programs = FOLDERS.iter().map(|folder| Path::new(folder).join("git"));
        let program = programs.find(|program| program.is_file());
        let mut command = Command::new(program.context("git is not installed; install it")?);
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
        Ok(Self { command, patience: PATIENCE })
    }

    pub fn within(mut self, top: &Path) -> Self {
        self.command.env("GIT_WORK_TREE", top).current_dir(top);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn args(mut self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.command.args(arguments);
        self
    }

    pub fn printing_to(mut self, file: File) -> Self {
        self.command.stdout(file);
        self
    }

    /// For a checkout, whose modes must not depend on how the daemon was started.
    pub fn checking_out(mut self) -> Self {
        let usual_mask = || {
            umask(Mode::from_bits_truncate(0o022));
            Ok(())
        };
        // SAFETY: `umask` is a bare system call.
        unsafe { self.command.pre_exec(usual_mask) };
        Self { patience: CHECKOUT_PATIENCE, ..self }
    }

    pub fn run(self) -> Result<Vec<u8>> {
        self.feed(&[])
    }

    pub fn line(self) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.run()?).trim().to_owned())
    }

    pub fn feed(self, input: &[u8]) -> Result<Vec<u8>> {
        let action = self.command.get_args().next().unwrap_or_default().display().to_string();
        let output = self.output(input)?;
        ensure!(output.status.success(), "git {action} failed: {}", complaint(&output));
        Ok(output.stdout)
    }

    pub fn output(mut self, input: &[u8]) -> Result<Output> {
        let mut child = self.command.spawn().context("cannot run git")?;
        let (stdin, pid) = (child.stdin.take(), Pid::from_raw(child.id().cast_signed()));
        let ((finished, ended), patience) = (mpsc::channel::<()>(), self.patience);
        std::thread::scope(|scope| {
            if let Some(mut stdin) = stdin.filter(|_| !input.is_empty()) {
                scope.spawn(move || stdin.write_all(input));
            }
            let watch = scope.spawn(move || {
                let late = ended.recv_timeout(patience) == Err(RecvTimeoutError::Timeout);
                late && kill(pid, Signal::SIGKILL).is_ok()
            });
            let output = child.wait_with_output();
            drop(finished);
            let killed = watch.join().unwrap_or_default();
            ensure!(!killed, "git did not finish in {} seconds", patience.as_secs());
            output.context("cannot run git")
        })
    }
}

pub fn complaint(output: &Output) -> String {
    one_line(&String::from_utf8_lossy(&output.stderr), 400)
}

/// The items of what git prints with `-z`.
pub fn items(output: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut start = 0;
    memchr::memchr_iter(0, output)
        .map(move |end| &output[std::mem::replace(&mut start, end + 1)..end])
}

/// The words before the tab of an item, and the path after it.
pub fn described(item: &[u8]) -> (Vec<&str>, &[u8]) {
    let tab = memchr::memchr(b'\t', item).unwrap_or(item.len());
    let words = std::str::from_utf8(&item[..tab]).unwrap_or_default().split(' ');
    (words.collect(), item.get(tab + 1..).unwrap_or_default())
}

pub fn path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

/// Makes a git folder that has no hooks and takes files byte for byte.
pub fn lay_out(git_dir: &Path, format: &str, branch: &str, config: &str) -> Result<()> {
    for folder in ["objects/info", "objects/pack", "refs/heads", "info"] {
        std::fs::create_dir_all(git_dir.join(folder))?;
    }
    let format = match format {
        "sha256" => "repositoryformatversion = 1\n[extensions]\n\tobjectformat = sha256",
        _ => "repositoryformatversion = 0",
    };
    std::fs::write(git_dir.join("config"), format!("[core]\n\t{format}\n{config}"))?;
    std::fs::write(git_dir.join("info/attributes"), VERBATIM)?;
    Ok(std::fs::write(git_dir.join("HEAD"), format!("ref: refs/heads/{branch}\n"))?)
}

/// Lets a git folder read the objects in these folders, and in no others.
pub fn borrow(git_dir: &Path, folders: &[&Path]) -> Result<()> {
    let lines = folders.iter().flat_map(|folder| [folder.as_os_str().as_bytes(), b"\n"]);
    Ok(std::fs::write(git_dir.join("objects/info/alternates"), Vec::from_iter(lines).concat())?)
}
