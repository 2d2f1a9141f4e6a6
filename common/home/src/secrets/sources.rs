//! The files that secrets are learnt from: those of every profile, the user's SSH keys and logins, and a
//! project's `.env` files. A file that is missing or broken gives what can be read of it.

use std::collections::{BTreeSet, HashSet, VecDeque};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use hermes_proto::env::Env;
use serde_json::Value;

use super::values::is_words;
use super::{Masker, Secret, private_key};
use crate::config::{dotenv, yaml};
use crate::parameters::url_parameters;
use crate::{Home, document, expand_tilde, user_home};

/// How many names are looked at in search of a project's `.env` files, the nearest first.
const MAX_ENTRIES: usize = 10_000;
/// How many words of a command are tried as paths.
const MAX_WORDS: usize = 64;
const SKIPPED_FOLDERS: [&str; 7] =
    ["node_modules", "target", "vendor", "venv", "dist", "build", "__pycache__"];
/// These files are watched even while they are missing, since a command may make one.
const USUAL_NAMES: [&str; 2] = [".env", ".env.local"];
const NETRC: &str = ".netrc";
const PGPASS: &str = ".pgpass";

/// A file or folder, as it was when it was read.
#[derive(Clone, PartialEq)]
pub struct WatchedFile {
    path: PathBuf,
    stamp: Option<(u64, u64, i64, i64)>,
}

impl WatchedFile {
    fn now(path: PathBuf) -> Self {
        let stamp =
            fs::metadata(&path).ok().map(|it| (it.ino(), it.size(), it.ctime(), it.ctime_nsec()));
        Self { path, stamp }
    }
}

impl Masker {
    /// Loads the secrets of `first`, the variables, every profile of the home's root, the user's
    /// SSH keys, and the project around `folder`. This blocks.
    pub fn load(home: &Home, env: &Env, folder: Option<&Path>, first: Vec<Secret>) -> Self {
        let user = env.value("HOME").map(PathBuf::from).or_else(|| user_home().ok());
        let (mut watched, shared) = of_user(home, user);
        let mut secrets = Vec::from_iter(Secret::of_variables(env).chain(first).chain(shared));
        for file in folder.map(secret_files).unwrap_or_default().into_iter().map(WatchedFile::now) {
            secrets.extend(of_project_file(&file.path));
            watched.push(file);
        }
        Self::watching(secrets, watched)
    }

    /// Whether a file that it was loaded from has changed.
    pub fn is_stale(&self) -> bool {
        self.0.watched.iter().any(|file| WatchedFile::now(file.path.clone()) != *file)
    }

    /// The secrets of the `.env` and key files of the project around `folder`.
    pub fn of_project(folder: &Path) -> impl Iterator<Item = Secret> + use<> {
        secret_files(folder).into_iter().flat_map(|file| of_project_file(&file))
    }

    /// The secrets of the `.env` and key files that a command or a tool's arguments name, which may be
    /// new or outside the project. A path may start from `cwd`, or from a folder that the text names.
    pub fn of_named_files(text: &str, cwd: &Path) -> Vec<Secret> {
        let is_apart = |c: char| c.is_whitespace() || "\"'`;&|<>()=,".contains(c);
        let words = || text.split(is_apart).filter(|word| !word.is_empty());
        let path = |word: &str| match word.strip_prefix("$HOME/") {
            Some(rest) => expand_tilde(format!("~/{rest}"), None),
            None => expand_tilde(word, None),
        };
        let names = words().filter(|word| holds_secrets(word.rsplit('/').next().unwrap_or(word)));
        let names = Vec::from_iter(names.take(MAX_WORDS).map(path));
        if names.is_empty() {
            return Vec::new();
        }
        let folders = words().take(MAX_WORDS).map(|word| cwd.join(path(word)));
        let folders = folders.filter(|folder| folder.is_dir()).chain([cwd.to_owned()]);
        let files = folders.flat_map(|folder| names.iter().map(move |name| folder.join(name)));
        let files = BTreeSet::from_iter(files).into_iter().flat_map(expand_wildcards);
        files.flat_map(|file| of_project_file(&file)).collect()
    }
}

/// Wildcards count only in the last two parts of a path, so that no pattern walks a whole disk.
fn expand_wildcards(path: PathBuf) -> Vec<PathBuf> {
    let parts = Vec::from_iter(path.iter().map(|part| part.to_string_lossy()));
    let (fixed, open) = parts.split_at(parts.len().saturating_sub(2));
    if !open.iter().any(|part| part.contains(['*', '?'])) {
        return vec![path];
    }
    let fixed = fixed.iter().map(|part| glob::Pattern::escape(part));
    let pattern = PathBuf::from_iter(fixed.chain(open.iter().map(|it| it.replace("**", "*"))));
    let found = glob::glob(&pattern.to_string_lossy()).into_iter().flatten().flatten();
    found.take(MAX_WORDS).collect()
}

fn of_project_file(path: &Path) -> Vec<Secret> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    if is_dotenv(&name) { of_dotenv(path) } else { of_key(path) }
}

/// Whether a file or folder is, by its path, one that people keep keys and logins in, or a backup
/// of one.
pub fn is_secret_file(path: &Path) -> bool {
    let original = path.iter().map(|part| without_backup_marks(&part.to_string_lossy()).to_owned());
    is_secret_path(path) || is_secret_path(&PathBuf::from_iter(original))
}

/// Strips what editors, tools and people add to the name of a copy: `~`, `.bak`, `-2024`, ` (1)`.
fn without_backup_marks(name: &str) -> &str {
    const MARKS: &str = "autosave back backup bak bck bk bkp copy new old orig original prev \
        previous rej rpmsave sav save saved swo swp temp tmp";
    let mut name = name.trim_start_matches('#');
    loop {
        name = name.trim_end_matches(['~', '#', ')']);
        let Some((rest, last)) = name.rsplit_once(['.', '-', '_', ' ', '(', '~']) else {
            return name;
        };
        let word = last.trim_end_matches(|c: char| c.is_ascii_digit());
        let is_mark =
            word.is_empty() || MARKS.split_whitespace().any(|mark| mark.eq_ignore_ascii_case(word));
        if rest.is_empty() || !is_mark {
            return name;
        }
        name = rest;
    }
}

fn is_secret_path(path: &Path) -> bool {
    const PLACES: &str = ".aws .azure .cargo/credentials .cargo/credentials.toml .config/gcloud \
        .config/gh .docker/config.json .git-credentials .gnupg .kube .netrc .npmrc .password-store \
        .pgpass .pypirc .ssh etc/shadow";
    let is_place = |part: &Path| PLACES.split_whitespace().any(|place| part.ends_with(place));
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let is_key_store = [".p12", ".pfx", ".jks"].iter().any(|end| name.ends_with(end));
    holds_secrets(&name) || is_key_store || path.ancestors().any(is_place)
}

fn holds_secrets(name: &str) -> bool {
    is_dotenv(name)
        || [".pem", ".key", ".p8"].iter().any(|end| name.ends_with(end))
        || ["id_rsa", "id_ecdsa", "id_ed25519"].contains(&name)
}

/// Every session needs these, so they are read again only once they have changed.
fn of_user(home: &Home, user: Option<PathBuf>) -> (Vec<WatchedFile>, Vec<Secret>) {
    static LAST: Mutex<(Vec<WatchedFile>, Vec<Secret>)> = Mutex::new((Vec::new(), Vec::new()));
    let homes =
        std::iter::once(home.clone()).chain(home.profiles().into_iter().filter(|it| it != home));
    let files = homes
        .flat_map(|home| [home.dotenv(), home.config(), home.join("auth.json"), home.logins()]);
    let logins = user.iter().flat_map(|user| [NETRC, PGPASS].map(|name| user.join(name)));
    let files = Vec::from_iter(files.chain(logins).map(WatchedFile::now));
    let ssh = user.map(|user| user.join(".ssh"));
    let mut keys =
        Vec::from_iter(ssh.iter().flat_map(fs::read_dir).flatten().flatten().map(|it| it.path()));
    keys.retain(|key| {
        key.extension().is_none_or(|it| it != "pub")
            && !key.to_string_lossy().contains("known_hosts")
    });
    let folders = [Some(home.own_root().join("profiles")), ssh].into_iter().flatten();
    // A new key shows in its folder, and nobody edits one, so keys are not watched one by one.
    let watched = Vec::from_iter(folders.map(WatchedFile::now).chain(files.iter().cloned()));
    let mut last = LAST.lock().unwrap_or_else(PoisonError::into_inner);
    if last.0 != watched {
        let of_file = |file: &WatchedFile| match file.path.extension().and_then(|it| it.to_str()) {
            Some("yaml") => of_config(&file.path),
            Some("json") => of_logins(&file.path),
            _ if file.path.ends_with(NETRC) => of_netrc(&file.path),
            _ if file.path.ends_with(PGPASS) => of_pgpass(&file.path),
            _ => of_dotenv(&file.path),
        };
        let secrets = files.iter().flat_map(of_file).chain(keys.iter().flat_map(|key| of_key(key)));
        *last = (watched, secrets.collect());
    }
    last.clone()
}

fn of_dotenv(path: &Path) -> Vec<Secret> {
    let text = document::read(path).unwrap_or_default();
    let by_line = |_| text.lines().flat_map(dotenv::parse).flatten().collect();
    let bindings = dotenv::parse(&text).unwrap_or_else(by_line);
    let (mut secrets, mut plain) = (Vec::new(), HashSet::new());
    for dotenv::Binding { name, value, .. } in &bindings {
        let found = Secret::of_dotenv_entry(name, value);
        plain.extend(found.is_empty().then_some(value));
        secrets.extend(found);
    }
    // A password for development is often just the name of the project or of its database.
    let is_a_name =
        |value: &String| plain.contains(value) || path.to_string_lossy().contains(value);
    secrets.retain(|secret| !(is_words(&secret.value) && is_a_name(&secret.value)));
    secrets
}

fn of_config(path: &Path) -> Vec<Secret> {
    let text = document::read(path).unwrap_or_default();
    let of_text = |text: &str| {
        let document = yaml::parse(text).ok()?;
        let secrets =
            document.secrets().into_iter().filter_map(|(name, node)| Some((name, node.as_text()?)));
        Some(Vec::from_iter(secrets.flat_map(|(name, value)| of_setting(name, value))))
    };
    of_text(&text)
        .unwrap_or_else(|| text.lines().filter_map(|line| of_text(line.trim())).flatten().collect())
}

/// A value may also hold secrets as parameters, as in `https://host/mcp?api_key=…` and `--token=…`.
fn of_setting(name: &str, value: &str) -> Vec<Secret> {
    let pairs = [(name, value)].into_iter().chain(url_parameters(value));
    pairs
        .flat_map(|(name, value)| Secret::of_variable(name.trim_start_matches('-'), value))
        .collect()
}

fn of_logins(path: &Path) -> Vec<Secret> {
    let logins: Value =
        serde_json::from_str(&document::read(path).unwrap_or_default()).unwrap_or_default();
    let (mut secrets, mut pending) = (Vec::new(), vec![("", &logins)]);
    while let Some((name, value)) = pending.pop() {
        match value {
            Value::String(text) => secrets.extend(Secret::of_variable(name, text)),
            Value::Array(items) => pending.extend(items.iter().map(|item| (name, item))),
            Value::Object(fields) => {
                pending.extend(fields.iter().map(|(name, item)| (&**name, item)))
            }
            _ => {}
        }
    }
    secrets
}

fn of_netrc(path: &Path) -> Vec<Secret> {
    let text = document::read(path).unwrap_or_default();
    let pairs = text.split_whitespace().zip(text.split_whitespace().skip(1));
    let passwords = pairs.filter(|(word, _)| *word == "password");
    passwords.flat_map(|(_, value)| Secret::known("netrc", value.trim_matches('"'))).collect()
}

fn of_pgpass(path: &Path) -> Vec<Secret> {
    let text = document::read(path).unwrap_or_default();
    let passwords = text.lines().filter_map(|line| line.splitn(5, ':').nth(4));
    passwords.flat_map(|value| Secret::known("pgpass", value)).collect()
}

/// Learns each line of a private key, since `tail` or `grep` prints lines without the key's
/// markers.
fn of_key(path: &Path) -> Vec<Secret> {
    let text = document::read(path).unwrap_or_default();
    // Certificates in the same file are public.
    let keys = text.split("-----BEGIN ").filter_map(|block| {
        let (label, body) = block.split_once("-----")?;
        label.contains("PRIVATE KEY").then(|| body.split("-----END").next())?
    });
    keys.flat_map(|body| Secret::lines(private_key::NAME, body)).collect()
}

/// Finds `.env` and key files in the folder, in those above it up to the top of its repository, and
/// below all of these.
fn secret_files(folder: &Path) -> Vec<PathBuf> {
    let top = folder.ancestors().position(|folder| folder.join(".git").exists());
    let starts = Vec::from_iter(folder.ancestors().take(top.unwrap_or(0) + 1));
    let usual = starts.iter().flat_map(|folder| USUAL_NAMES.map(|name| folder.join(name)));
    let mut files = Vec::from_iter(usual);
    let mut pending = VecDeque::from_iter(starts.iter().map(|folder| folder.to_path_buf()));
    let mut remaining = MAX_ENTRIES;
    while let Some(folder) = pending.pop_front().filter(|_| remaining > 0) {
        // One huge folder must not use up the search.
        for entry in fs::read_dir(folder).into_iter().flatten().flatten().take(MAX_ENTRIES / 5) {
            remaining = remaining.saturating_sub(1);
            let name = entry.file_name();
            let name = name.to_string_lossy();
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                let is_entered = !name.starts_with('.') && !SKIPPED_FOLDERS.contains(&&*name);
                pending.extend(
                    Some(entry.path()).filter(|path| is_entered && !starts.contains(&&**path)),
                );
            } else if holds_secrets(&name) && !files.contains(&entry.path()) {
                files.push(entry.path());
            }
        }
    }
    files
}

/// Whether a file of this name holds variables that may be secret. A template holds only
/// placeholders.
pub fn is_dotenv(name: &str) -> bool {
    let is_template =
        [".example", ".sample", ".template", ".dist"].iter().any(|end| name.ends_with(end));
    (name.starts_with(".env") || name.ends_with(".env") || name == ".dev.vars") && !is_template
}
