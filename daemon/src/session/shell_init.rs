//! The variables that a user's shell start-up files set. They are kept in memory only.

use std::collections::VecDeque;
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Mutex, mpsc};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use hermes_home::expand_tilde;
use hermes_proto::env::Env;
use hermes_sys::sync::lock;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::runtime::{Handle, RuntimeFlavor};

pub const USUAL_FILES: [&str; 3] = ["~/.profile", "~/.bash_profile", "~/.bashrc"];

const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_CACHED: usize = 32;
/// These describe the shell that read the files, and not the one that will run a command.
const SHELL_OWNED: [&str; 4] = ["OLDPWD", "PWD", "SHLVL", "_"];
/// An empty entry marks the end, since a program that a file has started may keep the pipe open.
const SCRIPT: &str = r#"__hermes_files=("$@"); set --
for __hermes_file in "${__hermes_files[@]}"; do set +eu; . "$__hermes_file" >/dev/null; done
command -p env -0 && builtin printf '\0'"#;

/// Files with the times of their last change, and the environment that they start from.
type Input = (Vec<(PathBuf, SystemTime)>, Env);

static CACHE: Mutex<VecDeque<(Input, Env)>> = Mutex::new(VecDeque::new());

/// Gives `env` as it is after bash has read those of `files` that exist.
pub fn apply(files: &[String], env: Env) -> Result<Env> {
    let user_home = Path::new(env.value("HOME").unwrap_or("/"));
    let found = files.iter().filter_map(|name| {
        let name = name.strip_prefix("$HOME/").map_or(name.clone(), |rest| format!("~/{rest}"));
        let path = user_home.join(expand_tilde(&name, Some(user_home)));
        let modified = path.metadata().ok().filter(|file| file.is_file())?.modified().ok()?;
        Some((path, modified))
    });
    let input: Input = (found.collect(), env);
    if input.0.is_empty() {
        return Ok(input.1);
    }
    if let Some((_, known)) = lock(&CACHE).iter().find(|(key, _)| *key == input) {
        return Ok(known.clone());
    }
    let result = match Handle::try_current().map(|runtime| runtime.runtime_flavor()) {
        Ok(RuntimeFlavor::MultiThread) => tokio::task::block_in_place(|| read(&input)),
        _ => read(&input),
    }?;
    let mut cache = lock(&CACHE);
    cache.truncate(MAX_CACHED - 1);
    cache.push_front((input, result.clone()));
    Ok(result)
}

fn read((files, env): &Input) -> Result<Env> {
    let mut shell = Command::new("bash")
        .args(["--norc", "-c", SCRIPT, "bash"])
        .args(files.iter().map(|(path, _)| path))
        .env_clear()
        .envs(env.iter())
        .current_dir("/")
        .process_group(0)
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .context("cannot start bash to read the shell's start-up files")?;
    let output = BufReader::new(shell.stdout.take().context("bash has no output")?);
    let (sender, receiver) = mpsc::channel();
    std::thread::Builder::new().spawn(move || sender.send(variables(output)).is_ok())?;
    let read = receiver.recv_timeout(TIMEOUT).ok().flatten();
    if read.is_none() {
        let _ = killpg(Pid::from_raw(shell.id().cast_signed()), Signal::SIGKILL);
    }
    let _ = shell.kill().and_then(|()| shell.wait());
    let mut after = read.with_context(|| {
        let names = Vec::from_iter(files.iter().map(|(path, _)| path.to_string_lossy()));
        format!(
            "bash exited or hung while it read {}; list only files that set variables in \
             terminal.shell_init_files",
            names.join(", ")
        )
    })?;
    for name in SHELL_OWNED {
        after.remove(name);
        after.extend(env.get(name).map(|value| (name.to_owned(), value.clone())));
    }
    Ok(after)
}

/// Returns `None` if the output ends before its end mark.
fn variables(output: impl BufRead) -> Option<Env> {
    let mut env = Env::default();
    for entry in output.split(0).map_while(Result::ok) {
        if entry.is_empty() {
            return Some(env);
        }
        let pair = str::from_utf8(&entry).ok().and_then(|entry| entry.split_once('='));
        env.extend(pair.map(|(name, value)| (name.to_owned(), value.to_owned())));
    }
    None
}
