//! The environments of cards: the plain variables in the journal, and the secret ones in memory.

use std::path::Path;
use std::sync::Arc;

use hermes_core::board::{CardRecord, Kanban};
use hermes_home::secrets::{Masker, SavableEnv};
use hermes_journal::CardEnvironment;
use hermes_proto::env::{AGENT_MARKER, Env};
use hermes_proto::error::Error;
use hermes_proto::ids::{CardId, SessionId};
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::Board;
use super::lost_keys::secret_names;
use crate::session::default_environment;

/// These say where one command ran, and mean nothing to a card's runs.
const PER_COMMAND: [&str; 7] = [
    AGENT_MARKER,
    "PWD",
    "OLDPWD",
    "_",
    "HERMES_KANBAN_TASK",
    "HERMES_KANBAN_BOARD",
    "HERMES_TENANT",
];

/// The variables that came with a request, and the secrets to keep out of its texts.
pub(super) struct OfferedEnv {
    /// What the journal keeps, if the request had any variables.
    pub saved: Option<CardEnvironment>,
    pub secrets: Env,
    masker: Masker,
}

impl OfferedEnv {
    pub fn key(&self) -> Option<String> {
        self.saved.as_ref().map(|saved| saved.key.clone())
    }

    pub fn mask(&self, text: &mut String) {
        if let std::borrow::Cow::Owned(masked) = self.masker.mask(text) {
            *text = masked;
        }
    }

    pub fn mask_all<'a>(&self, texts: impl IntoIterator<Item = &'a mut Option<String>>) {
        texts.into_iter().flatten().for_each(|text| self.mask(text));
    }

    pub fn mask_json(&self, value: &mut Value) {
        match value {
            Value::String(text) => self.mask(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.mask_json(item)),
            Value::Object(fields) => fields.values_mut().for_each(|field| self.mask_json(field)),
            _ => {}
        }
    }

    /// Masking would break the command.
    pub fn refuse_secret_in(&self, what: &str, command: &Option<String>) -> Result<(), Error> {
        command.as_ref().and_then(|it| self.masker.first_in(it)).map_or(Ok(()), |name| {
            Err(Error::invalid(format!(
                "the {what} holds a secret ({name}), which would be saved and shown to the model. \
                 Export it, and write '$NAME' in single quotes in its place"
            )))
        })
    }
}

impl Board<'_> {
    pub(super) fn offered(
        self,
        env: Option<Env>,
        folder: Option<&Path>,
    ) -> Result<OfferedEnv, Error> {
        let environments = &self.0.sessions.environments;
        let (is_given, mut env) = (env.is_some(), env.unwrap_or_default());
        env.retain(|name, _| !PER_COMMAND.contains(&name.as_str()));
        let context = environments.context_of(&env).map_err(Error::of_config)?;
        let masker = context.masker.with(folder.into_iter().flat_map(Masker::of_project));
        let (plain, secrets) = SavableEnv::split(&env, &context.settings.config, &masker);
        let plain = plain.into_env();
        let secret_names = secret_names(&secrets, &context.settings.config);
        let digest = Sha256::digest(serde_json::json!([plain, secret_names]).to_string());
        let key = format!("{digest:.24x}");
        let saved = is_given.then_some(CardEnvironment { key, variables: plain, secret_names });
        Ok(OfferedEnv { saved, secrets, masker })
    }

    /// The secrets in memory for the cards whose environment has this key.
    pub(super) fn secrets(self, key: &str) -> Arc<Env> {
        self.0.sessions.environments.vault.variables(&vault_entry(key))
    }

    pub(super) fn keep_secrets(self, key: &str, added: &Env) {
        if !added.is_empty() {
            let (environments, mut secrets) =
                (&self.0.sessions.environments, (*self.secrets(key)).clone());
            secrets.extend(added.0.clone());
            environments.save_fingerprints(&secrets);
            environments.vault.set_variables(&vault_entry(key), secrets);
        }
    }

    /// Gives cards the secrets that they may have lost in a crash, and an environment if they have none.
    pub(super) fn supply(self, board: &mut Kanban, ids: &[CardId], offered: &OfferedEnv) {
        let Some(new) = offered.key() else { return };
        let mut keys = std::collections::BTreeSet::new();
        for id in ids {
            let Some(card) = board.get(id) else { continue };
            let own = card.environment.clone();
            if own.is_none() {
                board.set_environment(id, &new);
            }
            keys.insert(own.unwrap_or_else(|| new.clone()));
        }
        keys.iter().for_each(|key| self.keep_secrets(key, &offered.secrets));
    }

    /// All variables of a card's runs.
    pub async fn environment(self, card: &CardRecord) -> Result<Env, Error> {
        let mut env = default_environment();
        if let Some(key) = &card.environment {
            env = self.0.journal().card_environment(key).await?.map_or(env, |it| it.variables);
            env.extend(self.secrets(key).0.clone());
        }
        env.insert("HERMES_KANBAN_TASK".into(), card.view.id.to_string());
        env.insert("HERMES_KANBAN_BOARD".into(), card.view.board.clone());
        env.extend(card.view.tenant.clone().map(|tenant| ("HERMES_TENANT".into(), tenant)));
        Ok(env)
    }
}

fn vault_entry(key: &str) -> SessionId {
    format!("cards {key}").into()
}
