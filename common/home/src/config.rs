//! `config.yaml` and `.env`, as both programs read them.

mod budget;
pub mod dotenv;
pub mod edit;
pub mod file;
mod keys;
mod parts;
mod providers;
mod safety;
pub mod schema;
pub mod splice;
#[cfg(test)]
mod tests;
pub mod yaml;
pub mod yaml_text;

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Result, anyhow};
use hermes_proto::env::Env;

pub use self::keys::*;
pub use self::parts::parts;
pub use self::safety::PYTHON_SAFETY_KEYS;
pub(crate) use self::safety::check as check_safety_keys;
use self::schema::{Setting, Shape};
use self::yaml::Node;
use crate::Home;
use crate::parameters::url_parameters;
use crate::sensitivity::{Sensitivity, sensitivity};

/// The most that `${VAR}` and YAML aliases may add to one file.
const MAX_EXPANSION: usize = 4 << 20;

/// A profile's config together with the variables that apply to it.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub config: Config,
    /// The client's variables, with the home's `.env` laid over them.
    pub env: Env,
}

impl Settings {
    /// A missing file counts as empty; a broken one is an error.
    pub fn load(home: &Home, client_env: &Env) -> Result<Self> {
        let mut env = client_env.clone();
        env.extend(dotenv::load(home, client_env)?.0);
        let path = home.config();
        let mut document = document(home)?;
        let config = document.expand(&env).and_then(|()| {
            // The Python program's `config set` puts variables such as allowlists here.
            for entry in document.entries().iter().filter(|entry| is_variable(&entry.key)) {
                if let Some(value) = entry.value.as_text().filter(|_| !entry.value.is_blank()) {
                    env.entry(entry.key.clone()).or_insert_with(|| value.to_owned());
                }
            }
            Config::from_document(document, &env)
        });
        Ok(Self { config: config.map_err(|problem| problem.in_file(&path))?, env })
    }
}

/// The home's `config.yaml` as it is written.
pub fn document(home: &Home) -> Result<Node> {
    let path = home.config();
    yaml::parse(&file::read(&path)?.text).map_err(|problem| problem.in_file(&path))
}

/// Whether a name is written as those of environment variables are.
pub fn is_variable(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_uppercase())
        && name.chars().all(|c| matches!(c, 'A'..='Z' | '0'..='9' | '_'))
}

impl Config {
    pub fn parse(text: &str, env: &Env) -> Result<Self, ConfigError> {
        let mut document = yaml::parse(text)?;
        document.expand(env)?;
        Self::from_document(document, env)
    }

    /// Each key comes from its own name, else an older name, else the environment, else its default.
    fn from_document(mut document: Node, env: &Env) -> Result<Self, ConfigError> {
        providers::normalize_keys(&mut document);
        let mut config = Self::default();
        for (key, variable) in fallback_variables() {
            if let Some(value) = env.value(&variable)
                && written(&document, &key).is_none()
            {
                config.read_key(&key, &Node::text(value)).map_err(|problem| ConfigError {
                    line: None,
                    message: format!("the variable {variable} {}", problem.message),
                    key: String::new(),
                })?;
            }
        }
        for (old, key) in OLDER_NAMES {
            if let Some((name, node)) = written(&document, key).filter(|(name, _)| name == old) {
                let read = config.read_key(key, node);
                read.map_err(|problem| ConfigError { key: name.to_owned(), ..problem })?;
            }
        }
        safety::check(&document)?;
        config.inline_keys = secrets_in(&document)?;
        // The Python program takes a platform's keys from three places; the last here wins.
        let moved = |config: &mut Self, from: &str, to: &str| match document.find(from) {
            Some(node) if !node.entries().is_empty() => config.read_key(to, node),
            _ => Ok(()),
        };
        moved(&mut config, "gateway.platforms", "platforms")?;
        config.read(&without_bare_model(document.clone()))?;
        moved(&mut config, "telegram", "platforms.telegram")?;
        moved(&mut config, "discord", "platforms.discord")?;
        Ok(config)
    }

    /// Every key or token written in the config, under keys that we do not know too.
    pub fn inline_keys(&self) -> Vec<&str> {
        self.inline_keys.iter().map(String::as_str).collect()
    }

    fn read_key(&mut self, key: &str, value: &Node) -> Result<(), ConfigError> {
        self.read(&parts(key).into_iter().rfold(value.clone(), Node::under))
    }
}

impl Terminal {
    const BACKENDS: [&str; 10] = [
        "local",
        "sandbox",
        "docker",
        "ssh",
        "singularity",
        "kubernetes",
        "modal",
        "daytona",
        "vercel_sandbox",
        "managed_modal",
    ];

    /// What is wrong with this value of `terminal.backend`, if anything is.
    pub fn problem_with_backend(name: &str) -> Option<String> {
        let known = Self::BACKENDS.join(", ");
        (!Self::BACKENDS.contains(&name))
            .then(|| format!("`{name}` is not a backend; set terminal.backend to one of {known}"))
    }

    /// The most seconds that a command may run in the foreground.
    pub fn longest_timeout(&self) -> u64 {
        self.max_foreground_timeout.max(self.timeout)
    }

    /// Whether tools work in the session's directory on this machine.
    pub fn works_in_host_folder(&self) -> bool {
        matches!(&*self.backend, "local" | "sandbox")
    }
}

/// The value that the file gives a key, and the name, current or older, under which it does.
pub fn written<'a, 'k>(document: &'a Node, key: &'k str) -> Option<(&'k str, &'a Node)> {
    let older = OLDER_NAMES.iter().filter(|(_, new)| *new == key).map(|(old, _)| *old);
    let is_given = |node: &&Node| !schema::is_empty(shape_of(key).unwrap_or(Shape::Free), node);
    let current = document.find(key).filter(is_given).map(|node| (key, node));
    current.or_else(|| {
        let mut found = older.filter_map(|name| Some((name, document.find(name)?)));
        found.find(|(_, node)| node.as_text().is_some() && !node.is_blank())
    })
}

/// `model: NAME` is an older name of `model.default`, and no section.
fn without_bare_model(mut document: Node) -> Node {
    if let yaml::NodeKind::Map(entries) = &mut document.kind {
        entries.retain(|entry| entry.key != "model" || entry.value.as_text().is_none());
    }
    document
}

/// Each key that falls back to a variable, with that variable.
pub fn fallback_variables() -> impl Iterator<Item = (String, String)> {
    let twins = Terminal::shape().fields().iter().filter_map(|(name, _)| {
        let variable = match *name {
            "backend" => "TERMINAL_ENV".to_owned(),
            name if TERMINAL_KEYS_WITHOUT_VARIABLE.contains(&name) => return None,
            name => format!("TERMINAL_{}", name.to_ascii_uppercase()),
        };
        Some((format!("terminal.{name}"), variable))
    });
    VARIABLES.iter().map(|(key, variable)| ((*key).into(), (*variable).into())).chain(twins)
}

/// What a key holds, if it is one that we act on.
pub fn shape_of(key: &str) -> Option<Shape> {
    let mut names: Vec<String> = parts(key).into_iter().map(Into::into).collect();
    if let [section, _, name, ..] = &mut names[..]
        && section == "providers"
    {
        *name = providers::canonical_name(name);
    }
    names.iter().try_fold(Config::shape(), |shape, name| shape.field(name))
}

/// Whether a value in the config is a key, token or password, going by its own key's name.
pub fn is_secret(name: &str, value: &str) -> bool {
    let name = name.replace('-', "_").to_ascii_lowercase();
    let names_one = name.ends_with("_env") || NOT_SECRET.contains(&name.as_str());
    let name = if names_one { "" } else { &name };
    let in_parameter = url_parameters(value)
        .any(|(name, _)| sensitivity(&name.replace('-', "_"), "") != Sensitivity::Plain);
    !value.trim().is_empty() && (in_parameter || sensitivity(name, value) != Sensitivity::Plain)
}

/// These keys look like the names of secrets, but hold a path, a command, a mode or a keystroke.
const NOT_SECRET: &[&str] = &["auth", "key_command", "record_key", "session_key", "ssh_key"];

fn secrets_in(document: &Node) -> Result<Vec<String>, ConfigError> {
    let mut secrets = Vec::new();
    for (name, node) in document.secrets() {
        let value = node.as_text().unwrap_or_default().trim();
        if name == "api_key" && !fits_a_header(value) {
            return Err(ConfigError::at(node.line, format!("`api_key` {NOT_ASCII}")));
        }
        secrets.extend(value.strip_prefix("Bearer ").map(str::to_owned));
        secrets.push(value.to_owned());
    }
    Ok(secrets)
}

const NOT_ASCII: &str =
    "holds a character that no key has, perhaps a look-alike letter or quote; paste it again";

fn fits_a_header(key: &str) -> bool {
    key.trim().chars().all(|c| c.is_ascii() && !c.is_ascii_control())
}

/// What is wrong in a file. It never quotes a value, which might be secret.
#[derive(Debug, PartialEq, Eq)]
pub struct ConfigError {
    pub line: Option<usize>,
    /// The dotted key that the message is about, if any.
    pub key: String,
    pub message: String,
}

impl ConfigError {
    fn at(line: usize, message: impl Into<String>) -> Self {
        Self { line: Some(line), key: String::new(), message: message.into() }
    }

    pub(crate) fn under(mut self, name: &str) -> Self {
        self.key = if self.key.is_empty() { name.into() } else { format!("{name}.{}", self.key) };
        self
    }

    pub fn in_file(self, path: &Path) -> anyhow::Error {
        match self.line {
            Some(line) => anyhow!("{}, line {line}: {self}", path.display()),
            None => self.into(),
        }
    }
}

impl std::fmt::Display for ConfigError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if !self.key.is_empty() {
            write!(f, "`{}` ", self.key.escape_debug())?;
        }
        f.write_str(&self.message)
    }
}

impl std::error::Error for ConfigError {}

/// The versions of `config.yaml` and `.env` on disk. It differs from an earlier value once either
/// file has changed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct SettingsStamp([Option<(u64, u64, i64, i64)>; 2]);

impl SettingsStamp {
    pub fn of(home: &Home) -> Self {
        Self([home.config(), home.dotenv()].map(|path| {
            let file = std::fs::metadata(path).ok()?;
            Some((file.ino(), file.size(), file.ctime(), file.ctime_nsec()))
        }))
    }
}
