//! The user's git config and ignore rules, as they apply to one repository. They are read as data:
//! the programs that they name run only on a session's backend.

use std::fmt::Write as _;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::Result;
use hermes_home::config::Config;
use hermes_home::expand_tilde;
use hermes_proto::env::Env;
use serde::{Deserialize, Serialize};

use crate::repository::{Repository, RepositoryTrust};
use crate::{disk, git};

const MAX_RULES_BYTES: u64 = 1 << 20;
const CONFIG_VARIABLES: [&str; 5] =
    ["HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM"];
/// The settings that decide a file's bytes and need no program.
const CONVERSION: [&str; 4] = ["core.autocrlf", "core.eol", "merge.default", "merge.renormalize"];
/// These are taken from the user's own files too, which a sandbox does not see and whose conditions
/// name the project's folder.
const PERSONAL: [&str; 6] =
    ["user.", "filter.", "merge.", "core.autocrlf", "core.eol", "core.sshcommand"];
/// These describe the repository's own folder, or would run its hooks or wait for a passphrase.
const NOT_CARRIED: [&str; 17] = [
    "core.repositoryformatversion",
    "core.bare",
    "core.worktree",
    "core.hookspath",
    "core.fsmonitor",
    "core.excludesfile",
    "core.attributesfile",
    "core.splitindex",
    "extensions.objectformat",
    "extensions.refstorage",
    "extensions.relativeworktrees",
    "extensions.worktreeconfig",
    "include",
    "maintenance.",
    "lfs.storage",
    "commit.gpgsign",
    "tag.gpgsign",
];

/// Whose git config counts. It is stored, so a new field needs a default.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GitUser {
    env: Env,
    pub trust: RepositoryTrust,
}

/// The git config, ignore rules and attributes that apply to one repository.
pub struct GitSettings {
    /// The entries are in the order in which git reads them, so the last one of a key counts.
    entries: Vec<(String, String)>,
    /// The global rules, and then the repository's own.
    pub excludes: Vec<u8>,
    global_attributes: Vec<u8>,
    info_attributes: Vec<u8>,
}

impl GitUser {
    pub fn of(env: &Env, config: &Config) -> Self {
        let mut env = env.clone();
        env.retain(|name, _| CONFIG_VARIABLES.contains(&name.as_str()));
        let trust = if config.terminal.backend == "local" {
            RepositoryTrust::Full
        } else {
            RepositoryTrust::Confined
        };
        Self { env, trust }
    }
}

/// The default is the user that the daemon runs as.
impl Default for GitUser {
    fn default() -> Self {
        let home = std::env::var("HOME").ok().map(|home| ("HOME", home));
        Self { env: home.into_iter().collect(), trust: RepositoryTrust::Confined }
    }
}

impl GitSettings {
    pub fn read(repository: &Repository, user: &GitUser) -> Result<Self> {
        let git = repository.query_git()?.with_config_of(&user.env);
        let output = git.args(["config", "--list", "-z", "--show-scope", "--show-origin"]).run()?;
        let items = Vec::from_iter(git::split_nul(&output).map(String::from_utf8_lossy));
        let home = user.env.value("HOME").map(Path::new);
        let xdg = user
            .env
            .value("XDG_CONFIG_HOME")
            .map(PathBuf::from)
            .or(home.map(|home| home.join(".config")));
        let [mut excludes, mut attributes] = ["git/ignore", "git/attributes"].map(|name| {
            xdg.as_ref().map(|folder| followed(&folder.join(name))).unwrap_or_default()
        });
        let own_files =
            [repository.common_dir.join("config"), repository.git_dir.join("config.worktree")];
        let mut entries = Vec::new();
        for [scope, origin, entry] in items.as_chunks().0 {
            let (key, value) = entry.split_once('\n').unwrap_or((entry, "true"));
            let is_own = ["local", "worktree"].contains(&&**scope);
            let is_suspect = is_own && user.trust == RepositoryTrust::Confined;
            let is_included =
                !own_files.iter().any(|file| origin.strip_prefix("file:") == file.to_str());
            let rules = || match home {
                _ if is_suspect => Some(repository.top.join(value))
                    .filter(|path| path.starts_with(&repository.top))
                    .map(|path| unfollowed(&path)),
                Some(_) => Some(followed(&repository.top.join(expand_tilde(value, home)))),
                None => Some(followed(&repository.top.join(value))),
            };
            let among = |prefixes: &[&str]| prefixes.iter().any(|prefix| key.starts_with(prefix));
            match key {
                _ if is_suspect && is_included => {}
                "core.excludesfile" => excludes = rules().unwrap_or(excludes),
                "core.attributesfile" => attributes = rules().unwrap_or(attributes),
                _ if among(&NOT_CARRIED) || !(is_own || among(&PERSONAL)) => {}
                _ => entries.push((key.to_owned(), absolute_url(key, value, &repository.top))),
            }
        }
        let info = |name: &str| unfollowed(&repository.common_dir.join("info").join(name));
        let excludes = [excludes, b"\n".into(), info("exclude")].concat();
        Ok(Self {
            entries,
            excludes,
            global_attributes: attributes,
            info_attributes: info("attributes"),
        })
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.entries.iter().rfind(|(other, _)| other == key).map(|(_, value)| &**value)
    }

    /// Whether a file may be converted or merged in a special way even without a `.gitattributes`.
    pub fn has_own_attributes(&self) -> bool {
        let is_off = |value: &str| ["false", "no", "off", "0"].contains(&&*value.to_lowercase());
        !self.global_attributes.is_empty()
            || !self.info_attributes.is_empty()
            || self.get("core.autocrlf").is_some_and(|value| !is_off(value))
    }

    /// Makes a repository that was laid out in `git_dir` behave like the user's. Without
    /// `programs`, it gets only the settings that name none.
    pub fn write_to(&self, git_dir: &Path, programs: bool) -> Result<()> {
        let mut config = std::fs::read_to_string(git_dir.join("config"))?;
        for (key, value) in
            self.entries.iter().filter(|(key, _)| programs || CONVERSION.contains(&&**key))
        {
            let Some((section, name)) = key.rsplit_once('.') else { continue };
            match section.split_once('.') {
                Some((section, subsection)) => {
                    writeln!(config, "[{section} {}]", quoted(subsection))?
                }
                None => writeln!(config, "[{section}]")?,
            }
            writeln!(config, "\t{name} = {}", quoted(value))?;
        }
        if !self.global_attributes.is_empty() {
            std::fs::write(git_dir.join("info/global-attributes"), &self.global_attributes)?;
            config.push_str("[core]\n\tattributesFile = .git/info/global-attributes\n");
        }
        std::fs::write(git_dir.join("info/exclude"), &self.excludes)?;
        std::fs::write(git_dir.join("info/attributes"), &self.info_attributes)?;
        Ok(std::fs::write(git_dir.join("config"), config)?)
    }
}

/// A remote's relative path starts at the project, not at a worktree.
fn absolute_url(key: &str, value: &str, top: &Path) -> String {
    let is_url = key.starts_with("remote.") && (key.ends_with(".url") || key.ends_with(".pushurl"));
    let folder =
        (is_url && !value.contains(':') && !value.starts_with('/')).then(|| top.join(value));
    folder
        .and_then(|folder| folder.canonicalize().ok())
        .map_or(value.into(), |folder| folder.display().to_string())
}

fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
}

/// Reads a file of the user's own, which may be a link into their dotfiles. The result is empty if
/// it cannot be read.
fn followed(path: &Path) -> Vec<u8> {
    path.canonicalize().map(|path| unfollowed(&path)).unwrap_or_default()
}

fn unfollowed(path: &Path) -> Vec<u8> {
    let mut bytes = Vec::new();
    let _ = disk::open(path).and_then(|file| file.take(MAX_RULES_BYTES).read_to_end(&mut bytes));
    bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec()
}
