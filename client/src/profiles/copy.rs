//! What a clone takes from its source: identity and settings, never history.

use std::fs::{self, Permissions};
use std::io::ErrorKind;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::Path;

use anyhow::{Context, Result};
use hermes_home::config::{self, dotenv, file};
use hermes_home::{Home, create_private_dir};
use hermes_proto::env::Env;
use hermes_sys::file_id::FileId;
use serde_json::Value;

use crate::files::remove_if_present;

pub const IDENTITY: &[&str] =
    &["config.yaml", ".env", "SOUL.md", "memories/MEMORY.md", "memories/USER.md"];
/// These would make a copy believe that the source's processes are its own, or let an archive
/// decide which projects are trusted.
pub const RUNTIME: &[&str] =
    &["gateway.pid", "gateway_state.json", "processes.json", "run", hermes_home::trust::TRUST_FILE];
pub const INFRASTRUCTURE: &[&str] =
    &["hermes-agent", ".worktrees", "profiles", "bin", "node_modules"];
const HISTORY: &[&str] = &[
    "state.db",
    "state.db-wal",
    "state.db-shm",
    "sessions",
    "backups",
    "state-snapshots",
    "checkpoints",
    "worktrees",
    "trash",
    "kanban",
];
const JOBS: &str = "cron/jobs.json";

pub fn identity(source: &Home, clone: &Home) -> Result<()> {
    IDENTITY.iter().try_for_each(|name| copy_contents(source, clone, name))
}

pub fn everything(source: &Home, clone: &Home) -> Result<()> {
    let infrastructure = if source.is_named() { &[] } else { INFRASTRUCTURE };
    // A refresh token works once, so two profiles with one login would end it for both.
    let skipped = [HISTORY, RUNTIME, infrastructure, &[hermes_home::LOGINS_FILE]].concat();
    // `profiles` may be a link to a folder elsewhere in the source.
    let profiles = fs::metadata(clone.own_root().join("profiles"))?;
    if source.path().exists() {
        copy_folder(source.path(), clone.path(), &skipped, FileId::of(&profiles))?;
    }
    identity(source, clone)?;
    copy_contents(source, clone, JOBS)
}

/// Whether a name is that of a cache or a temporary file, which no copy needs at any depth.
pub fn is_temporary(name: &str) -> bool {
    name == "__pycache__" || [".pyc", ".pyo", ".sock", ".tmp"].iter().any(|end| name.ends_with(end))
}

/// Links are copied as links, so a loop is never entered.
fn copy_folder(from: &Path, to: &Path, skipped: &[&str], avoided: FileId) -> Result<()> {
    for entry in fs::read_dir(from).with_context(|| format!("cannot read {}", from.display()))? {
        let entry = entry?;
        let name = entry.file_name();
        let (from, to, name) = (entry.path(), to.join(&name), name.to_string_lossy());
        if skipped.contains(&&*name) || is_temporary(&name) {
            continue;
        }
        let copied = entry.metadata().and_then(|found| {
            let is_folder = found.is_dir() && FileId::of(&found) != avoided;
            if found.is_symlink() {
                symlink(fs::read_link(&from)?, &to)?;
            } else if found.is_file() {
                fs::copy(&from, &to)?;
            } else if is_folder {
                fs::create_dir(&to)?;
                fs::set_permissions(&to, Permissions::from_mode(found.mode() | 0o700))?;
            }
            Ok(is_folder)
        });
        match copied {
            Ok(true) => copy_folder(&from, &to, &[], avoided)?,
            Ok(false) => {}
            // The source is in use, and files come and go.
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => return Err(error).context(format!("cannot copy {}", from.display())),
        }
    }
    Ok(())
}

/// Copies a file's contents even if it is a link, so that editing the clone never changes the
/// source.
fn copy_contents(source: &Home, clone: &Home, name: &str) -> Result<()> {
    let (from, to) = (source.join(name), clone.join(name));
    let folder = to.parent().context("a file has a folder")?;
    if folder.is_symlink() {
        fs::remove_file(folder)?;
    }
    if !from.is_file() {
        return remove_if_present(&to);
    }
    let bytes = fs::read(&from).with_context(|| format!("cannot read {}", from.display()))?;
    create_private_dir(folder)?;
    file::replace(&to, &bytes, 0o600)
}

/// Keeps a copy from running its source's schedule a second time. Gives the number paused.
pub fn pause_jobs(copy: &Home) -> Result<usize> {
    let path = copy.join(JOBS);
    let bytes = fs::read(&path).unwrap_or_default();
    let text = file::decode(&bytes).context(JOBS)?.text;
    if text.trim().is_empty() {
        return Ok(0);
    }
    let mut all: Value = serde_json::from_str(&text).with_context(|| {
        format!("the jobs in {JOBS} cannot be paused; repair or remove that file")
    })?;
    let jobs = if all.is_array() { Some(&mut all) } else { all.get_mut("jobs") };
    let jobs = jobs.and_then(Value::as_array_mut).into_iter().flatten();
    let mut paused = 0;
    for job in jobs.filter(|job| job.is_object() && job["enabled"] != false) {
        job["enabled"] = false.into();
        job["state"] = "paused".into();
        job["paused_at"] = jiff::Timestamp::now().strftime("%FT%T%:z").to_string().into();
        job["paused_reason"] = "copied from another profile".into();
        paused += 1;
    }
    if paused > 0 {
        file::replace(&path, &serde_json::to_vec_pretty(&all)?, 0o600)?;
    }
    Ok(paused)
}

/// The names of the bot tokens that a home holds.
pub fn bot_tokens(home: &Home) -> Vec<String> {
    let variables = dotenv::load(home, &Env::default()).unwrap_or_default();
    let is_token = |name: &&String| name.ends_with("_BOT_TOKEN") && variables.value(name).is_some();
    let mut names: Vec<String> = variables.keys().filter(is_token).cloned().collect();
    if let Ok(document) = config::document(home) {
        let keys = ["telegram", "discord", "slack"].into_iter().flat_map(|platform| {
            ["", "platforms.", "gateway.platforms."].map(|above| format!("{above}{platform}.token"))
        });
        names.extend(keys.filter(|key| document.find(key).is_some_and(|node| !node.is_blank())));
    }
    names
}
