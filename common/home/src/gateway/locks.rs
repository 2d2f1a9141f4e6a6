//! Lock files that give each bot token one holder. All profiles share them, also with the Python
//! program.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use hermes_proto::env::Env;
use hermes_proto::text::one_line;
use hermes_sys::process::ProcessInfo;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::Platform;
use crate::config::file;
use crate::{Home, create_private_dir, user_home};

/// The Python program honours a lock only if its holder has such a name.
pub const HOLDER_NAME: &str = "hermes-gateway";

/// The Python program creates a lock, and only then writes it.
const UNWRITTEN_GRACE: Duration = Duration::from_millis(300);

/// A request for the lock on a bot token.
pub struct TokenLockRequest<'a> {
    pub platform: Platform,
    pub token: &'a str,
    pub home: &'a Home,
    pub pid: u32,
    /// The current time in ISO 8601.
    pub now: String,
}

/// A held lock on a bot token. Dropping it removes the file, unless another process has taken it
/// since.
pub struct TokenLock {
    path: PathBuf,
    pid: u32,
}

/// Takes the lock. The caller must be the daemon of `claim.home`, and hold no lock on this token
/// yet.
pub fn take(folder: &Path, claim: &TokenLockRequest) -> Result<TokenLock> {
    let TokenLockRequest { platform, token, home, pid, now } = claim;
    let (scope, hash) =
        (format!("{platform}-bot-token"), format!("{:.16x}", Sha256::digest(token)));
    let path = folder.join(format!("{scope}-{hash}.lock"));
    let failed = || format!("cannot take the lock {}", path.display());
    create_private_dir(folder)?;
    // Of two who find the same stale lock, the second must not remove the first one's new lock.
    let folder_lock = File::open(folder).with_context(failed)?;
    folder_lock.lock().with_context(failed)?;
    let ours = json!({
        "pid": pid,
        "kind": HOLDER_NAME,
        "argv": [HOLDER_NAME, "-p", home.name()],
        "start_time": start_time((*pid).into()),
        "scope": scope,
        "identity_hash": hash,
        "metadata": {"platform": platform, "program": "hermesd"},
        "updated_at": now,
        "hermes_home": fs::canonicalize(home.path())?.to_string_lossy(),
        "profile": home.name(),
    });
    for _ in 0..3 {
        // The file must appear with its content, since the Python program deletes an empty lock at
        // once.
        let mut draft = tempfile::NamedTempFile::new_in(folder).with_context(failed)?;
        draft.write_all(ours.to_string().as_bytes()).with_context(failed)?;
        match draft.persist_noclobber(&path) {
            Ok(_) => return Ok(TokenLock { path, pid: *pid }),
            Err(taken) if taken.error.kind() == ErrorKind::AlreadyExists => {}
            Err(other) => return Err(other.error).with_context(failed),
        }
        let theirs = record(&path).or_else(|| {
            std::thread::sleep(UNWRITTEN_GRACE);
            record(&path)
        });
        if let Some(theirs) = theirs.filter(|theirs| !is_from_last_daemon(theirs, home))
            && let Some(pid) = holder(&theirs)
        {
            bail!("the {platform} bot token is in use by {}", describe(&theirs, pid, home));
        }
        match fs::remove_file(&path) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error).with_context(failed)?,
            _ => {}
        }
    }
    bail!("{}: another program keeps taking it", failed())
}

impl Drop for TokenLock {
    fn drop(&mut self) {
        if record(&self.path).is_some_and(|record| record["pid"] == self.pid) {
            let _ = fs::remove_file(&self.path);
        }
    }
}

pub fn folder(env: &Env) -> Result<PathBuf> {
    if let Some(folder) = env.value("HERMES_GATEWAY_LOCK_DIR") {
        return Ok(Path::new(env.value("PWD").unwrap_or("/")).join(folder));
    }
    let state = match env.value("XDG_STATE_HOME") {
        Some(state) => state.into(),
        None => user_home()?.join(".local/state"),
    };
    Ok(state.join("hermes/gateway-locks"))
}

/// Reads a lock, or one of the Python program's files about its gateway.
pub fn record(path: &Path) -> Option<Value> {
    let record: Value = serde_json::from_str(&file::read(path).ok()?.text).ok()?;
    Some(if record.is_u64() { json!({"pid": record}) } else { record })
}

pub fn owner(record: &Value) -> Option<Home> {
    record["hermes_home"].as_str().map(Home::at)
}

/// The process that a record names, if it still lives. A pid that has passed to another process has
/// another start time; where none was recorded, the command line tells.
pub fn holder(record: &Value) -> Option<u64> {
    let pid = record["pid"].as_u64()?;
    let (recorded, started) = (&record["start_time"], start_time(pid)?);
    (*recorded == started || (recorded.is_null() && looks_like_a_gateway(pid))).then_some(pid)
}

/// When a process started, in clock ticks since boot, or `None` if it has ended.
pub fn start_time(pid: u64) -> Option<u64> {
    process(pid).filter(|process| !process.is_dead()).map(|process| process.start_time)
}

fn process(pid: u64) -> Option<ProcessInfo> {
    ProcessInfo::of(pid.try_into().ok()?)
}

/// Whether this profile's previous daemon took the lock. Its holder process may outlive that daemon
/// by a moment.
fn is_from_last_daemon(record: &Value, home: &Home) -> bool {
    record["metadata"]["program"] == "hermesd" && owner(record).is_some_and(|owner| owner.is(home))
}

fn describe(lock: &Value, pid: u64, home: &Home) -> String {
    // Older versions of the Python program name no profile in the lock.
    let runs_it = |home: &Home| record(&home.join("gateway.pid")).is_some_and(|r| r["pid"] == pid);
    let Some(theirs) = owner(lock).or_else(|| home.profiles().into_iter().find(runs_it)) else {
        return match lock["profile"].as_str().map(|name| one_line(name, 64)) {
            Some(name) => {
                format!(
                    "profile `{name}` (pid {pid}); stop it with `hermes -p {name} gateway stop`"
                )
            }
            None => format!("a gateway of the Python program (pid {pid}); stop that first"),
        };
    };
    let (name, root) = (theirs.name(), theirs.own_root());
    let elsewhere = match root.is(&home.own_root()) {
        true => String::new(),
        false => format!(" and HERMES_HOME set to {}", root.path().display()),
    };
    format!(
        "profile `{name}` (pid {pid}); stop it with `hermes -p {name} gateway stop`{elsewhere}, or \
         give this profile a bot of its own"
    )
}

pub fn looks_like_a_gateway(pid: u64) -> bool {
    let line = process(pid).and_then(|process| process.command_line()).unwrap_or_default();
    is_gateway_command(&line.to_lowercase())
}

fn is_gateway_command(line: &str) -> bool {
    let mut all = line.split(['\0', ' ']).filter(|word| !word.is_empty());
    let mut words = Vec::new();
    while let Some(word) = all.next() {
        match word {
            "-p" | "--profile" => drop(all.next()),
            _ if word.starts_with("--profile=") => {}
            _ => words.push(word),
        }
    }
    let names = |name| words.iter().any(|word| word.rsplit('/').next() == Some(name));
    let is_hermes =
        names("hermes") || line.contains("hermes_cli.main") || line.contains("hermes_cli/main.py");
    let action = words.iter().position(|word| *word == "gateway").map(|at| words.get(at + 1));
    names("hermes-gateway")
        || words.iter().any(|word| word.ends_with("gateway/run.py"))
        || (is_hermes && matches!(action, Some(None | Some(&("run" | "restart")))))
}

#[cfg(test)]
mod tests {
    use super::is_gateway_command;

    #[test]
    fn only_a_command_that_runs_a_gateway_counts() {
        for (line, expected) in [
            ("/venv/bin/python /venv/bin/hermes -p work gateway run --replace", true),
            ("python -m hermes_cli.main gateway --profile work", true),
            ("hermes-gateway", true),
            ("python /src/gateway/run.py", true),
            ("hermes gateway status", false),
            ("hermes -p gateway", false),
            ("sleep 100", false),
        ] {
            assert_eq!(is_gateway_command(&line.replace(' ', "\0")), expected, "{line}");
        }
    }
}
