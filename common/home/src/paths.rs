//! Which profile is selected, and where things are in its home.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use hermes_proto::hint::HERMES;

/// The OAuth logins of a profile. `auth.json` is the Python program's.
pub const LOGINS_FILE: &str = "logins.json";

pub const DEFAULT_PROFILE: &str = "default";
const NO_USER_HOME: &str = "cannot find your home folder; set HOME";

/// The folder of one profile.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Home(PathBuf);

impl Home {
    pub fn at(path: impl Into<PathBuf>) -> Self {
        Self(path.into())
    }

    /// `profile` if given; else a `HERMES_HOME` that names a profile; else the root's
    /// `active_profile`; else `HERMES_HOME` or `~/.hermes`.
    pub fn select(profile: Option<&str>) -> Result<Self> {
        let root = Self::root()?;
        if let Some(name) = profile {
            return root.existing_profile(name);
        }
        let given = Self::from_variable()?;
        // An agent's command stays with its own daemon, whichever profile a person has chosen since.
        let in_command = std::env::var_os(hermes_proto::env::AGENT_MARKER).is_some();
        match (given, root.active_profile()) {
            (Some(home), _) if home.is_named() || in_command => Ok(home),
            (_, Some(name)) => root.existing_profile(&name).with_context(|| {
                let file = root.join("active_profile");
                format!("{} is out of date; run `hermes profile use default`", file.display())
            }),
            (given, None) => Ok(given.unwrap_or(root)),
        }
    }

    /// The default profile's home, which holds all the others.
    pub fn root() -> Result<Self> {
        let usual = user_home().map(|home| home.join(".hermes"));
        Ok(match Self::from_variable()? {
            Some(home) if home.is_named() => home.own_root(),
            Some(home) if !usual.as_ref().is_ok_and(|usual| home.0.starts_with(usual)) => home,
            _ => Self(usual?),
        })
    }

    pub fn from_variable() -> Result<Option<Self>> {
        let Some(value) = std::env::var_os("HERMES_HOME").filter(|value| !value.is_empty()) else {
            return Ok(None);
        };
        let path = expand_tilde(&value, None);
        ensure!(!path.starts_with("~"), NO_USER_HOME);
        let path = std::path::absolute(path).context("cannot resolve HERMES_HOME")?;
        Ok(Some(Self(path.components().collect())))
    }

    /// The root that this home belongs to: itself, unless it is a named profile.
    pub fn own_root(&self) -> Self {
        let root = self.0.ancestors().nth(2).filter(|_| self.is_named());
        Self(root.unwrap_or(&self.0).to_owned())
    }

    pub fn is_named(&self) -> bool {
        self.0.parent().and_then(Path::file_name).is_some_and(|name| name == "profiles")
    }

    /// How a command for a person to type starts, so that it reaches this home whichever profile is active.
    pub fn program(&self) -> String {
        if self.is_named() || self.active_profile().is_some() {
            format!("hermes -p {}", self.name())
        } else {
            "hermes".into()
        }
    }

    /// Makes the commands that this process suggests reach this home.
    pub fn use_in_hints(&self) {
        HERMES.set(self.program());
    }

    pub fn name(&self) -> &str {
        let name = self.0.file_name().and_then(|name| name.to_str());
        name.filter(|_| self.is_named()).unwrap_or(DEFAULT_PROFILE)
    }

    /// The home that a profile of this root has, or would have.
    pub fn profile(&self, name: &str) -> Self {
        let root = self.own_root();
        if name == DEFAULT_PROFILE { root } else { Self(root.0.join("profiles").join(name)) }
    }

    pub fn existing_profile(&self, name: &str) -> Result<Self> {
        if !is_profile_name(name) {
            bail!("{name:?} is not a profile name: use 1 to 64 of a-z, 0-9, `-` and `_`");
        }
        let home = self.profile(name);
        let deleted = self.own_root().join("profiles/.deleted").join(name).exists();
        if home.is_named() && (deleted || !home.0.is_dir()) {
            bail!("there is no profile `{name}`; make it with `hermes profile create {name}`");
        }
        Ok(home)
    }

    /// Every profile of this root: `default`, then the others by name.
    pub fn profiles(&self) -> Vec<Self> {
        let entries = fs::read_dir(self.own_root().join("profiles")).into_iter().flatten();
        let names = entries.flatten().filter_map(|entry| entry.file_name().into_string().ok());
        let mut names: Vec<String> = names.filter(|name| name != DEFAULT_PROFILE).collect();
        names.sort();
        let named = names.iter().filter_map(|name| self.existing_profile(name).ok());
        std::iter::once(self.own_root()).chain(named).collect()
    }

    /// Whether both are one folder, by whatever paths.
    pub fn is(&self, other: &Self) -> bool {
        self == other
            || fs::canonicalize(&self.0)
                .is_ok_and(|path| fs::canonicalize(&other.0).ok() == Some(path))
    }

    pub fn active_profile(&self) -> Option<String> {
        let text = fs::read_to_string(self.own_root().join("active_profile")).ok()?;
        let name = text.trim_start_matches('\u{feff}').trim();
        (!name.is_empty()).then(|| name.to_owned())
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn join(&self, relative: impl AsRef<Path>) -> PathBuf {
        self.0.join(relative)
    }

    pub fn config(&self) -> PathBuf {
        self.join("config.yaml")
    }

    pub fn dotenv(&self) -> PathBuf {
        self.join(".env")
    }

    pub fn logins(&self) -> PathBuf {
        self.join(LOGINS_FILE)
    }

    pub fn journal(&self) -> PathBuf {
        self.join("sessions/journal.db")
    }

    /// Long outputs, long summaries and the logs of background processes.
    pub fn session_files(&self, session: &hermes_proto::ids::SessionId) -> PathBuf {
        self.join("sessions").join(session.as_str())
    }

    /// The files of the board, which all profiles share. It exists once a card has been made.
    pub fn board_files(&self) -> PathBuf {
        self.own_root().join("kanban/hermesd")
    }

    /// Holds a folder for each card that works in none of the person's.
    pub fn board_workspaces(&self) -> PathBuf {
        self.board_files().join("workspaces")
    }

    pub fn log(&self) -> PathBuf {
        self.join("logs/hermesd.log")
    }

    pub fn run(&self) -> PathBuf {
        self.join("run")
    }

    /// Names the supervisor of commands. It is left behind only by one that was killed.
    pub fn supervisor_record(&self) -> PathBuf {
        self.run().join("supervisor.json")
    }

    /// Present from a deliberate `daemon stop` until the next start.
    pub fn stop_marker(&self) -> PathBuf {
        self.join("run/stopped")
    }

    /// Makes the home and its `run/`, and closes the latter to other users.
    pub fn prepare(&self) -> Result<()> {
        let run = self.run();
        create_private_dir(&run)?;
        fs::set_permissions(&run, fs::Permissions::from_mode(0o700))
            .with_context(|| format!("cannot make {} private", run.display()))
    }
}

pub fn create_private_dir(path: &Path) -> Result<()> {
    let created = DirBuilder::new().recursive(true).mode(0o700).create(path);
    created.with_context(|| format!("cannot create {}", path.display()))
}

pub fn user_home() -> Result<PathBuf> {
    let dirs = directories::BaseDirs::new().context(NO_USER_HOME)?;
    Ok(dirs.home_dir().to_owned())
}

/// Replaces a leading `~` component by `home`, or by the user's home folder if `home` is `None`.
/// Any other path, `~name` included, is returned as it is; so is every path if no home is known.
pub fn expand_tilde(path: impl AsRef<Path>, home: Option<&Path>) -> PathBuf {
    let path = path.as_ref();
    let Ok(rest) = path.strip_prefix("~") else { return path.to_owned() };
    let home = home.map(Path::to_owned).or_else(|| user_home().ok());
    home.map_or_else(
        || path.to_owned(),
        |home| home.components().chain(rest.components()).collect(),
    )
}

/// Resolves `.` and `..` by the path's text alone.
pub fn normalize(path: &Path) -> PathBuf {
    let mut normal = PathBuf::new();
    for part in path.components() {
        match part {
            Component::ParentDir => drop(normal.pop()),
            part => normal.push(part),
        }
    }
    normal
}

pub fn is_profile_name(name: &str) -> bool {
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    name.len() <= 64
        && name.starts_with(plain)
        && name.chars().all(|c| plain(c) || c == '-' || c == '_')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_leading_tilde_component_is_expanded() {
        for (path, expected) in [("~", "/h"), ("~/a", "/h/a"), ("~a/b", "~a/b"), ("a/~", "a/~")] {
            assert_eq!(expand_tilde(path, Some(Path::new("/h"))).as_os_str(), expected);
        }
    }
}
