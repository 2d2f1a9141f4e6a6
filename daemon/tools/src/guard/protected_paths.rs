//! Which paths need approval to be changed. Paths are absolute, and judged by their text alone.

use std::path::{Path, PathBuf};

use hermes_home::trust::scripts::is_neighbour;
use hermes_home::worktree::WorktreeBounds;
use hermes_home::{Home, normalize};

use super::rules::Rule;
use super::word::is_one_of;

const SYSTEM: &str = "/bin /boot /etc /lib /lib32 /lib64 /proc/sys /proc/sysrq-trigger /sbin /sys \
    /usr /var/lib /var/spool";
const CRITICAL: &str = "/ /bin /boot /etc /home /lib /lib64 /root /sbin /usr /var";
const DISKS: &str = "sd hd vd xvd nvme mmcblk md dm- mapper/ disk/";
const CREDENTIALS: &str = ".aws .azure .cargo/credentials .cargo/credentials.toml .config/gcloud \
    .config/gh .docker/config.json .git-credentials .gnupg .kube .netrc .npmrc .pgpass .pypirc .ssh";
const STARTUP: &str = ".bash_login .bash_logout .bash_profile .bashrc .config/autostart \
    .config/environment.d .config/fish .config/systemd .profile .zlogin .zprofile .zshenv .zshrc";
const HERMES: &str = ".env active_profile agent-hooks agents auth.json commands config.yaml cron \
    hooks logins.json run state.db state.db-wal trust.json sessions/journal.db \
    sessions/journal.db-shm sessions/journal.db-wal";

/// The folders by which the guard judges whether a path may be changed unasked.
pub struct ProtectedPaths {
    /// The user's home directories. The first is the shell's `HOME`, which `~` stands for.
    pub user_homes: Vec<PathBuf>,
    /// The home that holds all profiles.
    pub hermes: Home,
    pub workspace: PathBuf,
    /// The bounds of the agent's worktree, if it works in one.
    pub bounds: Option<WorktreeBounds>,
    /// The definitions and scripts of the project's guard hooks, and the files of `permissions`.
    pub guard_files: Vec<PathBuf>,
}

impl ProtectedPaths {
    pub fn rule_for_writing(&self, path: &Path) -> Option<Rule> {
        let path = &normalize(path);
        let under = |folder: &Path, names: &str| {
            let inner = path.strip_prefix(folder);
            inner.is_ok_and(|inner| names.split_whitespace().any(|name| inner.starts_with(name)))
        };
        let at_home = |names| self.user_homes.iter().any(|home| under(home, names));
        // A project's config may hold limits on its agents.
        if path.ends_with(".hermes/config.yaml")
            || path.ancestors().any(|folder| self.is_profile(folder) && under(folder, HERMES))
        {
            Some(Rule::HermesConfig)
        } else if self.guard_files.iter().any(|it| it == path || is_neighbour(it, path)) {
            Some(Rule::ProjectHooks)
        } else if at_home(CREDENTIALS) {
            Some(Rule::CredentialFile)
        } else if at_home(STARTUP) {
            Some(Rule::StartupFile)
        } else {
            let system = SYSTEM.split_whitespace().any(|folder| path.starts_with(folder));
            (system && !self.is_own(path)).then_some(Rule::SystemFile)
        }
    }

    /// Unlike a write into a folder, its removal takes along what it holds.
    pub fn rule_for_removing(&self, path: &Path) -> Option<Rule> {
        let whole = without_wildcard(path);
        let profiles = self.is_profile(&whole) || whole == self.hermes.join("profiles");
        let holds_guard = self.guard_files.iter().any(|file| file.starts_with(&whole));
        self.rule_for_writing(path)
            .or((profiles || takes_project_config(&whole)).then_some(Rule::HermesConfig))
            .or(self.is_critical(path).then_some(Rule::SystemFile))
            .or(holds_guard.then_some(Rule::ProjectHooks))
    }

    /// Whether this is the root, a home directory or a top folder of the system, or all that is in
    /// one.
    pub fn is_critical(&self, path: &Path) -> bool {
        let path = without_wildcard(path);
        self.user_homes.iter().any(|home| home.starts_with(&path))
            || is_one_of(CRITICAL, &path.to_string_lossy())
    }

    pub fn is_trust_store(&self, path: &Path) -> bool {
        path.ends_with(hermes_home::trust::TRUST_FILE)
            && normalize(path).parent().is_some_and(|folder| self.is_profile(folder))
    }

    fn is_profile(&self, folder: &Path) -> bool {
        let root = Home::at(folder).own_root();
        root == self.hermes
            || self.user_homes.iter().any(|home| root.path() == home.join(".hermes"))
    }

    /// Projects live in such places as `/usr/src/app` and `/var/lib/jenkins`.
    fn is_own(&self, path: &Path) -> bool {
        let deep =
            |folder: &&PathBuf| folder.components().count() > 3 && !folder.starts_with("/etc");
        self.user_homes
            .iter()
            .chain([&self.workspace])
            .filter(deep)
            .any(|own| path.starts_with(own))
    }
}

pub fn is_disk(path: &Path) -> bool {
    let device = path.to_str().and_then(|path| path.strip_prefix("/dev/"));
    device.is_some_and(|device| DISKS.split_whitespace().any(|kind| device.starts_with(kind)))
}

/// Whether the path, which may hold wildcards, names a `.hermes` folder or the config in one.
pub fn takes_project_config(path: &Path) -> bool {
    let names = |path: &Path, name: &str| {
        let written = path.file_name().unwrap_or_default().to_string_lossy();
        // A wildcard does not match a leading dot.
        written.starts_with('.') == name.starts_with('.')
            && hermes_home::pattern::matches(&written, name)
    };
    names(path, ".hermes")
        || names(path, "config.yaml") && path.parent().is_some_and(|it| names(it, ".hermes"))
}

fn without_wildcard(path: &Path) -> PathBuf {
    let mut path = normalize(path);
    while path.file_name().is_some_and(|name| name == "*" || name == "**") {
        path.pop();
    }
    path
}
