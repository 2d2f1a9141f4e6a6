//! Where an agent's requests go, and the epoch that they are made in.

use std::sync::Arc;

use anyhow::Result;
use tokio::sync::Semaphore;

use super::prompt::{self, Setting};
use super::{Runner, Surroundings};
use crate::epoch::Epoch;
use crate::model::Endpoint;
use crate::tools;

/// A wide spawn would otherwise start a thread for each child's prompt.
static PROMPT_BUILDERS: Semaphore = Semaphore::const_new(2);

impl Runner {
    pub(super) fn find_endpoint(&self, around: &Surroundings) -> Result<Endpoint> {
        let (spec, choice) = (&self.brief.spec, self.brief.choice());
        match spec.parent_id {
            None => Endpoint::for_root(&around.routing, &choice),
            Some(_) => Endpoint::for_child(&around.routing, &choice, spec.chosen_model.as_deref()),
        }
    }

    /// None while the agent's epoch has this model and these tools.
    pub(super) async fn new_epoch(
        &self,
        around: &Surroundings,
        endpoint: &Endpoint,
    ) -> Result<Option<Epoch>> {
        let spec = self.brief.spec.clone();
        let tools = tools::specs(&spec.rights, &around.routing.config);
        let before = self.history.epoch.as_deref();
        if before.is_some_and(|epoch| {
            let names = epoch.tools.iter().map(|tool| &tool.name);
            epoch.model == endpoint.model() && names.eq(tools.iter().map(|tool| &tool.name))
        }) {
            return Ok(None);
        }
        let (services, settings) = (self.services.clone(), around.routing.clone());
        let (workspace, source) = (self.brief.workspace.clone(), self.brief.source);
        let _turn = PROMPT_BUILDERS.acquire().await?;
        let system = tokio::task::spawn_blocking(move || {
            let (home, config, rights) = (&services.home, &settings.config, &spec.rights);
            let setting = Setting { home, config, workspace: &workspace, rights };
            match spec.parent_id {
                None => [prompt::for_root(&setting), prompt::for_source(source)].concat(),
                Some(_) => prompt::for_child(&setting, &spec.goal, spec.context.as_deref()),
            }
        });
        Ok(Some(Epoch {
            model: endpoint.model().to_owned(),
            system: system
                .await?
                .iter()
                .map(|section| around.masker.mask(section).into())
                .collect(),
            tools,
            preface: before.map(|epoch| Arc::clone(&epoch.preface)).unwrap_or_default(),
            inherited: self.history.messages.len(),
        }))
    }
}
