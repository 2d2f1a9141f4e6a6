//! One step of importing the Python program's sessions, with the keys and tools of this profile.

use std::collections::HashMap;

use hermes_core::toolsets;
use hermes_journal::Import;
use hermes_proto::error::Error;
use hermes_proto::gateway::Platform;
use hermes_proto::methods::{ImportSessions, Imported};
use hermes_tools as tools;

use super::Sessions;
use super::owner::not_saved;

impl Sessions {
    pub async fn import(&self, params: ImportSessions) -> Result<Imported, Error> {
        self.check_not_draining()?;
        let (home, env) = (&self.services.home, params.env.unwrap_or_default());
        let around = self.context_of(&env).map_err(Error::of_config)?;
        let config = &around.settings.config;
        let root_rights =
            hermes_tools::root_tools::for_root(config, None).map_err(Error::of_config)?;
        let mut chats = HashMap::new();
        for platform in Platform::ALL.map(Platform::as_str) {
            let chat = self.unattended_session(platform).map_err(Error::of_config)?;
            let rights = hermes_tools::root_tools::for_root(config, chat.toolsets.as_deref());
            chats.insert(platform, (chat.cwd, rights.map_err(Error::of_config)?));
        }
        let import = Import {
            database: home.join("state.db"),
            child_rights: toolsets::for_child(&root_rights, None, false)?,
            root_rights,
            chats,
            max_iterations: config.delegation.max_iterations,
            masker: around.masker,
            preview: tools::preview,
        };
        let step = self.journal().plan_import(import, params.cursor.unwrap_or(0)).await?;
        let saved = self.journal().commit_import(step).await;
        let (imported, additions) =
            saved.map_err(|error| not_saved(&error, "the import has stopped partway"))?;
        for (session, events) in additions {
            self.hub.publish(&session, events);
        }
        Ok(imported)
    }
}
