//! The provider keys that cards had only from a shell, and that went with the last daemon. As for a
//! session, a shell that has the same key brings it back, with the card's other secrets.

use std::collections::BTreeMap;

use hermes_core::board::{CardRecord, Kanban};
use hermes_home::config::Config;
use hermes_home::secrets::is_credential;
use hermes_proto::env::Env;
use hermes_proto::error::Error;

use super::Board;
use crate::session::fingerprint;

/// What [`secret_names`] gave for each environment of an unfinished card, by the environment's key.
pub(super) type SavedSecretNames = BTreeMap<String, Env>;

/// The names of these secrets. A provider key has its fingerprint as its value, and the others none.
pub(super) fn secret_names(secrets: &Env, config: &Config) -> Env {
    let mark = |name: &str, value: &str| match is_credential(config, name, value) {
        true => fingerprint(value),
        false => String::new(),
    };
    secrets.iter().map(|(name, value)| (name.as_str(), mark(name, value))).collect()
}

impl<'a> Board<'a> {
    /// Only the cards of an earlier daemon can have lost anything, so the journal is read once.
    async fn saved_secret_names(self) -> &'a SavedSecretNames {
        // A board that cannot be read says so to whoever uses it.
        let read = || async move { self.read_secret_names().await.unwrap_or_default() };
        self.0.board.secret_names.get_or_init(read).await
    }

    async fn read_secret_names(self) -> Result<SavedSecretNames, Error> {
        let mut all = SavedSecretNames::new();
        if self.0.home().is_named() || !self.0.home().board_files().exists() {
            return Ok(all);
        }
        for key in self.read(Kanban::environments_in_use).await? {
            let saved = self.0.journal().card_environment(&key).await?;
            all.extend(saved.map(|saved| (key, saved.secret_names)));
        }
        Ok(all)
    }

    /// The keys of an environment that are not in memory, with their fingerprints.
    fn lost_of(self, key: &str, names: &Env) -> Env {
        let (held, mut lost) = (self.secrets(key), names.clone());
        lost.retain(|name, mark| !mark.is_empty() && !held.contains_key(name));
        lost
    }

    pub(in crate::api) async fn wants_keys(self) -> bool {
        let all = self.saved_secret_names().await;
        all.iter().any(|(key, names)| !self.lost_of(key, names).is_empty())
    }

    /// The names of the keys that a card has lost, if it has lost any.
    pub async fn lost_keys(self, card: &CardRecord) -> Option<String> {
        let key = card.environment.as_ref()?;
        let lost = self.lost_of(key, self.saved_secret_names().await.get(key)?);
        (!lost.is_empty()).then(|| Vec::from_iter(lost.0.into_keys()).join(", "))
    }

    pub(in crate::api) async fn restore_secrets(self, shell: &Env) {
        let is_same = |(name, mark): (&String, &String)| {
            shell.value(name).is_some_and(|value| fingerprint(value) == *mark)
        };
        for (key, names) in self.saved_secret_names().await {
            if self.lost_of(key, names).iter().any(is_same) {
                let (held, mut found) = (self.secrets(key), shell.clone());
                found.retain(|name, _| {
                    let fits = |mark: &String| mark.is_empty() || is_same((name, mark));
                    !held.contains_key(name) && names.get(name).is_some_and(fits)
                });
                self.keep_secrets(key, &found);
                self.0.board.changes.send_replace(());
            }
        }
    }
}
