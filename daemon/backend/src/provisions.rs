//! What a backend other than `local` is given from this machine: some variables, and under
//! `$HERMES_HOME` the skills, the upload cache and the session's credential files.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Component, Path, PathBuf};
use std::sync::Mutex;

use anyhow::{Context, Result, bail, ensure};
use hermes_home::config::Terminal;
use hermes_home::sensitivity::{Sensitivity, sensitivity};
use hermes_home::{Home, create_private_dir, expand_tilde};
use hermes_proto::env::Env;
use hermes_proto::ids::SessionId;

use super::lock;

/// The folders of a home that every backend may read.
pub const SHARED_FOLDERS: &[&str] = &[
    "skills",
    "cache/documents",
    "cache/images",
    "cache/audio",
    "cache/videos",
    "cache/screenshots",
];

/// Parts of a home that hold keys, conversations, sockets or other profiles. An agent can write a
/// skill, so what a skill may ask for must stop short of these.
pub(crate) const PRIVATE_PARTS: &[&str] = &[
    "backups",
    "config.yaml",
    "logs",
    "profiles",
    "run",
    "sandboxes",
    "sessions",
    "state.db",
    "trust.json",
];

/// The credential files that a session's skills have asked for, as a JSON list.
const REGISTRY: &str = "credential-files.json";

/// The credential files that a session's backend is to be given.
#[derive(Default)]
pub struct CredentialFiles {
    /// Each file's name within the home, and the real path that the name leads to.
    pub files: Vec<(PathBuf, PathBuf)>,
    pub missing: Vec<String>,
}

impl CredentialFiles {
    pub fn of(home: &Home, session: &SessionId, terminal: &Terminal) -> Result<Self> {
        let mut all = Self::default();
        let asked = registered(&home.session_files(session));
        let asked = asked.iter().filter(|name| credential_file(home, name).is_ok());
        for name in terminal.credential_files.iter().chain(asked).collect::<BTreeSet<_>>() {
            match credential_file(home, name).context("terminal.credential_files is not valid")? {
                Some(file) => all.files.push((Path::new(name).components().collect(), file)),
                None => all.missing.push(name.clone()),
            }
        }
        Ok(all)
    }

    pub fn report(&self) -> Option<String> {
        let names = self.missing.join(", ");
        (!names.is_empty()).then(|| format!("These credential files do not exist: {names}."))
    }
}

/// The file that a name leads to, if it exists; an error if it may not be handed out.
pub fn credential_file(home: &Home, name: &str) -> Result<Option<PathBuf>> {
    let refused = |relative: &Path| {
        let first = relative.iter().find(|part| *part != ".").unwrap_or_default().to_string_lossy();
        let last = relative.file_name().unwrap_or_default().to_string_lossy();
        PRIVATE_PARTS
            .iter()
            .any(|part| first == *part || (part.contains('.') && first.starts_with(part)))
            || [".env", "auth.json", hermes_home::LOGINS_FILE]
                .iter()
                .any(|store| last.starts_with(store))
    };
    let within = |part| matches!(part, Component::Normal(_) | Component::CurDir);
    ensure!(
        Path::new(name).components().all(within),
        "{name:?} must be a path within the Hermes home"
    );
    ensure!(!refused(Path::new(name)), "{name:?} is one of Hermes's own files, which stay here");
    let Ok(file) = home.join(name).canonicalize() else { return Ok(None) };
    match file.strip_prefix(home.path().canonicalize()?) {
        Err(_) => bail!("{name:?} is a link that leads out of the Hermes home"),
        Ok(relative) if refused(relative) => {
            bail!("{name:?} is a link to one of Hermes's own files")
        }
        Ok(_) => Ok(file.is_file().then_some(file)),
    }
}

/// Adds to a session's credential files, for as long as the session exists.
pub fn register(home: &Home, session: &SessionId, names: &[String]) -> Result<()> {
    static WRITING: Mutex<()> = Mutex::new(());
    let _writing = lock(&WRITING);
    let folder = home.session_files(session);
    let mut all = registered(&folder);
    let before = all.len();
    all.extend(names.iter().filter(|name| credential_file(home, name).is_ok()).cloned());
    if all.len() > before {
        create_private_dir(&folder)?;
        let new = tempfile::NamedTempFile::new_in(&folder)?;
        serde_json::to_writer(&new, &all)?;
        new.persist(folder.join(REGISTRY))?;
    }
    Ok(())
}

fn registered(folder: &Path) -> BTreeSet<String> {
    let text = fs::read(folder.join(REGISTRY)).unwrap_or_default();
    serde_json::from_slice(&text).unwrap_or_default()
}

/// The variables of a session that these names let through. Provider keys never pass.
pub fn passthrough_env<'a>(env: &Env, names: impl IntoIterator<Item = &'a String>) -> Env {
    let found = names.into_iter().filter_map(|name| env.get_key_value(name));
    found.filter(|(name, value)| sensitivity(name, value) != Sensitivity::Credential).collect()
}

/// Where backends keep what outlives a machine.
pub fn storage(home: &Home, terminal: &Terminal, backend: &str) -> PathBuf {
    let folder = terminal.sandbox_dir.as_deref().unwrap_or("sandboxes");
    home.join(expand_tilde(folder, None)).join(backend)
}
