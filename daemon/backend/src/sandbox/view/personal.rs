//! What a sandbox has in the person's home, which is read-only: folders of its own where programs
//! keep their state, the person's caches copy-on-write, and their settings without any login.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::Result;
use hermes_home::{create_private_dir, expand_tilde};
use hermes_proto::env::Env;
use sha2::{Digest, Sha256};

use super::{Mount, SandboxView, is_system};
use crate::protected_folders::ProtectedFolders;
use crate::sandbox::{git_config, logins};

/// A path in the tables below starts with one of these variables, or is absolute. Each row has the
/// variable's default; a path that starts with an unset one without a default is passed over.
const DEFAULTS: &[(&str, &str)] = &[
    ("CARGO_HOME", "~/.cargo"),
    ("GOCACHE", "$XDG_CACHE_HOME/go-build"),
    ("GOMODCACHE", "$GOPATH/pkg/mod"),
    ("GOPATH", "~/go"),
    ("GRADLE_USER_HOME", "~/.gradle"),
    ("NPM_CONFIG_CACHE", "~/.npm"),
    ("NPM_CONFIG_USERCONFIG", "~/.npmrc"),
    ("PIP_CACHE_DIR", "$XDG_CACHE_HOME/pip"),
    ("UV_CACHE_DIR", "$XDG_CACHE_HOME/uv"),
    ("XDG_CACHE_HOME", "~/.cache"),
    ("XDG_CONFIG_HOME", "~/.config"),
    ("XDG_DATA_HOME", "~/.local/share"),
    ("XDG_STATE_HOME", "~/.local/state"),
];

/// Programs must be able to write these. The sandboxes of a profile have their own.
const STATE: &str = "$XDG_CACHE_HOME $XDG_DATA_HOME $XDG_STATE_HOME $CARGO_HOME $NPM_CONFIG_CACHE \
    $PIP_CACHE_DIR $UV_CACHE_DIR $GOPATH/pkg $GOMODCACHE $GOCACHE $GRADLE_USER_HOME \
    ~/.bun/install/cache ~/.bundle ~/.dotnet ~/.gem ~/.ivy2 ~/.m2 ~/.nuget ~/.sbt ~/.yarn/berry";

const CACHES: &str = "$CARGO_HOME/registry $CARGO_HOME/git $NPM_CONFIG_CACHE/_cacache \
    $PIP_CACHE_DIR $UV_CACHE_DIR $GOMODCACHE $GOCACHE $GRADLE_USER_HOME/caches/modules-2 \
    $XDG_CACHE_HOME/yarn $XDG_CACHE_HOME/pnpm $XDG_DATA_HOME/pnpm/store \
    $XDG_CACHE_HOME/node/corepack $XDG_CACHE_HOME/pypoetry/artifacts ~/.bun/install/cache \
    ~/.m2/repository ~/.nuget/packages ~/.yarn/berry/cache";

/// These name the person's registries, and may hold their logins.
const SETTINGS: &str = "$CARGO_HOME/config $CARGO_HOME/config.toml $NPM_CONFIG_USERCONFIG \
    $NPM_CONFIG_GLOBALCONFIG $PIP_CONFIG_FILE $UV_CONFIG_FILE $XDG_CONFIG_HOME/pip/pip.conf \
    $XDG_CONFIG_HOME/uv/uv.toml $XDG_CONFIG_HOME/pnpm/rc $XDG_CONFIG_HOME/go/env ~/.pip/pip.conf \
    ~/.yarnrc ~/.yarnrc.yml ~/.bunfig.toml ~/.condarc ~/.gemrc /etc/pip.conf /etc/xdg/pip/pip.conf \
    /etc/uv/uv.toml /etc/npmrc /usr/etc/npmrc /usr/local/etc/npmrc";

const GIT_CONFIGS: &str = "$GIT_CONFIG_GLOBAL ~/.gitconfig $XDG_CONFIG_HOME/git/config";
const GIT_RULES: &str = "$XDG_CONFIG_HOME/git/ignore $XDG_CONFIG_HOME/git/attributes";

const CERTIFICATES: &str = "$SSL_CERT_FILE $CURL_CA_BUNDLE $REQUESTS_CA_BUNDLE $PIP_CERT \
    $NODE_EXTRA_CA_CERTS $NPM_CONFIG_CAFILE $CARGO_HTTP_CAINFO $GIT_SSL_CAINFO";

const MAX_FILE_BYTES: u64 = 4 << 20;

/// Where the person's programs keep their files.
#[derive(Clone)]
pub struct PersonalFiles {
    pub env: Env,
    pub home: PathBuf,
    /// The folder whose repository decides which conditional git settings apply.
    pub project: PathBuf,
    /// Where the sandboxes' own folders and the cleaned settings are.
    pub storage: PathBuf,
    pub protected: ProtectedFolders,
}

impl PersonalFiles {
    /// Identifies the present version of each settings file.
    pub fn versions(&self) -> Vec<Option<SystemTime>> {
        let files = [SETTINGS, GIT_CONFIGS].into_iter().flat_map(|table| self.paths(table));
        files.map(|file| file.metadata().and_then(|it| it.modified()).ok()).collect()
    }

    pub fn git_configs(&self) -> Vec<PathBuf> {
        self.paths(GIT_CONFIGS)
    }

    fn paths(&self, table: &str) -> Vec<PathBuf> {
        table.split_whitespace().filter_map(|path| self.expand(path)).collect()
    }

    fn expand(&self, path: &str) -> Option<PathBuf> {
        let Some(named) = path.strip_prefix('$') else {
            return Some(expand_tilde(path, Some(&self.home)));
        };
        let (name, rest) = named.split_once('/').unwrap_or((named, ""));
        // npm takes its variables in either case.
        let lower = || name.starts_with("NPM_").then(|| self.env.value(&name.to_lowercase()))?;
        let folder = match self.env.value(name).or_else(lower).map(PathBuf::from) {
            Some(set) if set.starts_with("/dev") || set.starts_with("/proc") => return None,
            Some(set) if set.is_absolute() => set,
            _ => self.expand(DEFAULTS.iter().find(|(known, _)| *known == name)?.1)?,
        };
        Some(if rest.is_empty() { folder } else { folder.join(rest) })
    }

    /// Saves a text under its hash, so that no running sandbox sees its file change.
    fn save(&self, text: &str) -> Result<PathBuf> {
        let folder = self.storage.join("settings");
        let file = folder.join(format!("{:.32x}", Sha256::digest(text)));
        if !file.exists() {
            create_private_dir(&folder)?;
            hermes_home::config::file::replace(&file, text.as_bytes(), 0o600)?;
        }
        Ok(file)
    }
}

impl SandboxView {
    pub(super) fn show_state_folders(&mut self, personal: &PersonalFiles) {
        for name in STATE.split_whitespace() {
            let Some(folder) = personal.expand(name) else { continue };
            let is_covered = matches!(self.mount_above(&folder), Some((above, Mount::Private(_))) if self.indirect.contains(above));
            let own = personal.storage.join("state").join(name.replace(['$', '~', '/', '.'], ""));
            if !is_covered && self.offer(folder.clone(), Mount::Private(own)) {
                self.indirect.push(folder);
            }
        }
        // Without this, `cargo install` would succeed, and the person would never get the program.
        if let Some(programs) = personal.expand("$CARGO_HOME/bin") {
            let real = programs.canonicalize().ok().filter(|it| self.is_trusted(it, personal));
            self.offer(programs, real.map_or(Mount::Empty, Mount::ReadOnly));
        }
    }

    /// Returns each cache by its path in the sandbox and its real one, and makes its mount point.
    pub fn personal_caches(&mut self) -> Vec<(PathBuf, PathBuf)> {
        let Some(personal) = self.personal.clone() else { return Vec::new() };
        let mut found = Vec::new();
        for cache in personal.paths(CACHES) {
            let Some(real) = cache.canonicalize().ok().filter(|it| it.is_dir()) else { continue };
            let mut below = self.mounts.iter().filter(|(path, _)| path.starts_with(&cache));
            let is_free = below.all(|(path, _)| *path == cache && self.indirect.contains(path));
            if is_free && self.is_trusted(&real, &personal) {
                // This is also what the sandbox has if the kernel refuses the overlay.
                let name = format!("{:.16x}", Sha256::digest(cache.as_os_str().as_encoded_bytes()));
                let own = Mount::Private(personal.storage.join("state").join(name));
                self.mounts.entry(cache.clone()).or_insert(own);
                found.push((cache, real));
            }
        }
        found
    }

    /// Reads the settings, which is done only for a sandbox that is about to start. This blocks.
    pub fn show_personal_settings(&mut self) -> Result<()> {
        let Some(personal) = self.personal.clone() else { return Ok(()) };
        let git = git_config::read(&personal.env, &personal.project);
        let named = git.rule_files.iter().map(|file| expand_tilde(file, Some(&personal.home)));
        for file in named.chain(personal.paths(GIT_RULES)) {
            if let Some((real, _)) = self.read_personal(&file, &personal) {
                self.offer(file, Mount::ReadOnly(real));
            }
        }
        let mut texts =
            Vec::from_iter(personal.paths(GIT_CONFIGS).into_iter().take(1).zip([git.text]));
        for file in personal.paths(SETTINGS) {
            let Some((real, text)) = self.read_personal(&file, &personal) else { continue };
            let clean = logins::remove_from_settings(&text);
            texts.extend(is_system(&real).then(|| (real, clean.clone())));
            texts.extend((!is_system(&file)).then_some((file, clean)));
        }
        let words = texts.iter().flat_map(|(_, text)| text.split(['\n', ' ', '=', '"', '\'']));
        let named = words.filter(|word| word.starts_with(['/', '~']));
        let named = Vec::from_iter(named.map(|word| expand_tilde(word, Some(&self.home))));
        for file in
            named.into_iter().chain(personal.paths(CERTIFICATES)).filter(|it| !is_system(it))
        {
            if let Some((real, text)) = self.read_personal(&file, &personal)
                && text.contains("BEGIN CERTIFICATE")
                && !text.contains("PRIVATE KEY")
            {
                self.offer(file, Mount::ReadOnly(real));
            }
        }
        for (file, text) in texts {
            self.offer(file, Mount::ReadOnly(personal.save(&text)?));
        }
        Ok(())
    }

    /// Returns a file's real path and its text.
    fn read_personal(&self, file: &Path, personal: &PersonalFiles) -> Option<(PathBuf, String)> {
        let real = file.canonicalize().ok().filter(|_| file.is_absolute())?;
        real.metadata().ok().filter(|it| it.is_file() && it.len() <= MAX_FILE_BYTES)?;
        let is_trusted = !self.is_writable(file) && personal.protected.check(&real).is_ok();
        let text = String::from_utf8_lossy(&fs::read(&real).ok().filter(|_| is_trusted)?).into();
        Some((real, text))
    }

    fn is_trusted(&self, real: &Path, personal: &PersonalFiles) -> bool {
        !self.is_writable(real) && personal.protected.check(real).is_ok()
    }

    /// Adds a mount unless the config or the workspace has decided on that path. Returns whether it
    /// did.
    fn offer(&mut self, path: PathBuf, mount: Mount) -> bool {
        let fits = match self.mount_above(&path) {
            _ if self.mounts.contains_key(&path) || self.home.starts_with(&path) => false,
            None | Some((_, Mount::Empty | Mount::Private(_))) => true,
            Some((_, Mount::ReadOnly(_))) => is_system(&path) && path.exists(),
            Some((_, Mount::Writable(_) | Mount::Link(_))) => false,
        };
        if fits {
            self.mounts.insert(path, mount);
        }
        fits
    }
}
