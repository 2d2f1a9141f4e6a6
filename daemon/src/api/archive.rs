//! Searching past sessions, and importing those of the Python program.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use hermes_core::toolsets;
use hermes_journal::{ImportOptions, SearchQuery};
use hermes_proto::error::Error;
use hermes_proto::gateway::Platform;
use hermes_proto::methods::{ImportSessions, Imported, Matches, SearchSessions};

use super::Caller;
use crate::session::not_saved;

/// How long one call indexes before it tells its client how much is left.
const INDEXING_TIME: Duration = Duration::from_secs(1);

const DEFAULT_MATCHES: u32 = 20;
const MAX_MATCHES: u32 = 1000;

impl Caller {
    pub(super) async fn search(&self, params: SearchSessions) -> Result<Matches, Error> {
        let (query, began) = (SearchQuery::parse(&params.query)?, Instant::now());
        let limit = params.limit.unwrap_or(DEFAULT_MATCHES);
        if limit > MAX_MATCHES {
            return Err(Error::invalid(format!("`limit` may be at most {MAX_MATCHES}")));
        }
        while let unindexed @ 1.. = self.journal().index_some().await? {
            if began.elapsed() > INDEXING_TIME {
                return Ok(Matches { sessions: Vec::new(), unindexed });
            }
        }
        Ok(Matches { sessions: self.journal().search(query, limit).await?, unindexed: 0 })
    }

    /// Does one step of the import, with the keys and tools of this profile.
    pub(super) async fn import(&self, params: ImportSessions) -> Result<Imported, Error> {
        self.api.check_not_draining()?;
        let (home, env) = (&self.services().home, params.env.unwrap_or_default());
        let context = self.environments().context_of(&env).map_err(Error::of_config)?;
        let config = &context.settings.config;
        let root_rights =
            hermes_tools::root_tools::for_root(config, None).map_err(Error::of_config)?;
        let mut chats = HashMap::new();
        for platform in Platform::ALL.map(Platform::as_str) {
            let chat =
                self.environments().unattended_session(platform).map_err(Error::of_config)?;
            let rights = hermes_tools::root_tools::for_root(config, chat.toolsets.as_deref());
            chats.insert(platform, (chat.cwd, rights.map_err(Error::of_config)?));
        }
        let import = ImportOptions {
            database: home.join("state.db"),
            child_rights: toolsets::for_child(&root_rights, None, false)?,
            root_rights,
            chats,
            max_iterations: config.delegation.max_iterations,
            masker: context.masker,
            preview: hermes_tools::preview,
        };
        let step = self.journal().plan_import(import, params.cursor.unwrap_or(0)).await?;
        let saved = self.journal().commit_import(step).await;
        let (imported, additions) =
            saved.map_err(|error| not_saved(&error, "the import has stopped partway"))?;
        for (session, events) in additions {
            self.sessions().hub.publish(&session, events);
        }
        Ok(imported)
    }
}
