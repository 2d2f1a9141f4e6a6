//! `logins.json`, which only its owner can read. It is read again when another program has changed it.

use std::collections::VecDeque;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard};

use anyhow::{Result, anyhow};
use hermes_home::Home;
use hermes_home::config::file;
use hermes_home::secrets::{Fingerprint, Secret};
use hermes_sys::sync::lock;
use serde::{Deserialize, Serialize};

use crate::login::{Login, LoginKey};

const MASKED_TOKENS: usize = 128;

/// A profile's `logins.json`.
pub struct Store {
    home: Home,
    path: PathBuf,
    state: Mutex<StoreState>,
}

#[derive(Default)]
struct StoreState {
    /// The file as it was last read or written; none while it is missing.
    stamp: Option<(u64, i64, i64)>,
    file: LoginsFile,
    /// The last write failed, so only memory has the newest tokens.
    is_unsaved: bool,
    /// Newest last.
    known_tokens: VecDeque<String>,
}

#[derive(Default, Serialize, Deserialize)]
struct LoginsFile {
    logins: Vec<Login>,
}

impl Store {
    pub fn new(home: &Home) -> Self {
        Self { home: home.clone(), path: home.logins(), state: Mutex::default() }
    }

    pub fn read<T>(&self, look: impl FnOnce(&[Login]) -> T) -> Result<T> {
        let mut state = self.current()?;
        if state.is_unsaved {
            let _ = self.save(&mut state);
        }
        Ok(look(&state.file.logins))
    }

    pub fn get(&self, key: &LoginKey) -> Result<Option<Login>> {
        self.read(|logins| logins.iter().find(|login| login.key == *key).cloned())
    }

    /// The change holds in memory even if it cannot be saved: a refresh token works only once.
    pub fn change(&self, key: &LoginKey, change: impl FnOnce(&mut Option<Login>)) -> Result<()> {
        let mut state = self.current()?;
        let logins = &mut state.file.logins;
        let mut login = logins.iter().position(|it| it.key == *key).map(|at| logins.remove(at));
        let existed = login.is_some();
        change(&mut login);
        if !existed && login.is_none() {
            return Ok(());
        }
        logins.extend(login);
        logins.sort_by(|a, b| a.key.name.cmp(&b.key.name));
        state.note_tokens();
        let saved = self.save(&mut state);
        // A replaced access token may stay valid, so it must be masked after a restart too.
        let held = state.file.logins.iter().filter_map(|login| login.tokens.as_ref());
        let secrets = held.flat_map(|tokens| Secret::known("login", &tokens.access_token));
        if let Err(error) = Fingerprint::save(&self.home, secrets) {
            tracing::warn!("{error:#}");
        }
        saved
    }

    pub fn secrets(&self) -> Vec<Secret> {
        let state = lock(&self.state);
        state.known_tokens.iter().flat_map(|token| Secret::known("login", token)).collect()
    }

    fn save(&self, state: &mut StoreState) -> Result<()> {
        state.is_unsaved = true;
        file::replace(&self.path, &serde_json::to_vec_pretty(&state.file)?, 0o600)?;
        (state.stamp, state.is_unsaved) = (self.stamp(), false);
        Ok(())
    }

    fn current(&self) -> Result<MutexGuard<'_, StoreState>> {
        let mut state = lock(&self.state);
        let stamp = self.stamp();
        if stamp != state.stamp {
            let text = file::read(&self.path)?.text;
            // The parser's own message may quote a token.
            let damaged = |error: serde_json::Error| {
                let (path, line) = (self.path.display(), error.line());
                anyhow!("{path} is damaged at line {line}; delete it, and sign in again")
            };
            state.file = match text.trim() {
                "" => LoginsFile::default(),
                _ => serde_json::from_str(&text).map_err(damaged)?,
            };
            (state.stamp, state.is_unsaved) = (stamp, false);
            state.note_tokens();
        }
        Ok(state)
    }

    fn stamp(&self) -> Option<(u64, i64, i64)> {
        self.path.metadata().ok().map(|file| (file.ino(), file.mtime(), file.mtime_nsec()))
    }
}

impl StoreState {
    fn note_tokens(&mut self) {
        let held = self.file.logins.iter().filter_map(|login| login.tokens.as_ref());
        for token in held.flat_map(|it| it.refresh_token.iter().chain([&it.access_token])) {
            self.known_tokens.retain(|known| known != token);
            self.known_tokens.push_back(token.clone());
        }
        self.known_tokens.drain(..self.known_tokens.len().saturating_sub(MASKED_TOKENS));
    }
}
