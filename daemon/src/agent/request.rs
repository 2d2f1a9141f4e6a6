//! The step that calls the model.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use hermes_proto::history::AssistantMessage;

use super::prompt::{self, Setting};
use super::{Report, Runner, Surroundings};
use crate::epoch::Epoch;
use crate::model::{Backoff, Endpoint, Reply};
use crate::tools;

/// The failed attempts at one request.
pub struct Retries {
    backoff: Backoff,
    attempts: u32,
    wait: Duration,
}

impl Runner {
    pub(super) async fn request(
        &mut self,
        around: &Surroundings,
        had_reply: bool,
    ) -> Result<Report> {
        let (cancel, draining) = (self.cancel.clone(), self.services.draining.clone());
        tokio::select! {
            biased;
            () = cancel.cancelled() => Ok(Report::Yielded),
            () = draining.cancelled() => Ok(Report::Yielded),
            report = self.attempt(around, had_reply) => report,
        }
    }

    async fn attempt(&mut self, around: &Surroundings, had_reply: bool) -> Result<Report> {
        if let Some(wait) = self.retries.as_mut().map(|retries| std::mem::take(&mut retries.wait))
            && !wait.is_zero()
        {
            tokio::time::sleep(wait).await;
            // The agent may have been paused or steered meanwhile.
            return Ok(Report::Yielded);
        }
        let missing = self.link.missing_secrets(around);
        if missing != self.brief.told_missing {
            self.brief.told_missing.clone_from(&missing);
            return Ok(Report::SecretsMissing(missing));
        }
        if self.route.is_none()
            && let Some(epoch) = self.find_route(around).await?
        {
            return Ok(Report::NewEpoch(epoch));
        }
        self.history.catch_up(&self.services.journal, &self.brief.spec.id).await?;
        let Some((endpoint, epoch)) = &self.route else { return Ok(Report::Yielded) };
        let on_text = |text: &str| self.link.stream(text);
        let messages = &self.history.messages;
        // Boxed, so that a runner that is not calling the model stays small.
        let failure = match Box::pin(
            self.services.models.complete(endpoint, epoch, messages, &on_text),
        )
        .await
        {
            Ok(Reply { message, tokens }) => {
                self.retries = None;
                self.history.open_calls.clone_from(&message.tool_calls);
                return Ok(Report::Replied { previews: previews(&message), message, tokens });
            }
            Err(failure) => failure,
        };
        let error = around.masker.mask(&failure.to_string()).into_owned();
        let mut retries = self.retries.take().unwrap_or_else(|| Retries {
            backoff: Backoff::new(&around.settings, had_reply),
            attempts: 0,
            wait: Duration::ZERO,
        });
        let Some(wait) = retries.backoff.next(&failure) else {
            return Ok(Report::Failed {
                error,
                partial_text: failure.partial_text().map(Into::into),
            });
        };
        retries.attempts += 1;
        let attempt = retries.attempts;
        self.retries = Some(Retries { wait, ..retries });
        Ok(Report::Retrying { attempt, wait_seconds: wait.as_millis() as f64 / 1000.0, error })
    }

    /// Keeps the agent's epoch unless its model or tools have changed: then returns a new one.
    async fn find_route(&mut self, around: &Surroundings) -> Result<Option<Arc<Epoch>>> {
        let (spec, choice) = (self.brief.spec.clone(), self.brief.choice());
        let endpoint = match spec.parent_id {
            None => Endpoint::for_root(&around.routing, &choice)?,
            Some(_) => Endpoint::for_child(&around.routing, &choice, spec.chosen_model.as_deref())?,
        };
        let tools = tools::specs(&spec.rights, &around.routing.config);
        let stored = self.services.journal.epoch(spec.session_id.clone(), spec.id.clone()).await?;
        let same_tools =
            |epoch: &Epoch| epoch.tools.iter().map(|t| &t.name).eq(tools.iter().map(|t| &t.name));
        if let Some(epoch) =
            stored.filter(|epoch| epoch.model == endpoint.model() && same_tools(epoch))
        {
            self.route = Some((endpoint, Arc::new(epoch)));
            return Ok(None);
        }
        let (services, settings) = (self.services.clone(), around.routing.clone());
        let workspace = self.brief.workspace.clone();
        // A few at a time: a wide spawn would otherwise start a thread for each child.
        static BUILDERS: tokio::sync::Semaphore = tokio::sync::Semaphore::const_new(2);
        let _turn = BUILDERS.acquire().await?;
        let system = tokio::task::spawn_blocking(move || {
            let (home, config, rights) = (&services.home, &settings.config, &spec.rights);
            let setting = Setting { home, config, workspace: &workspace, rights };
            match spec.parent_id {
                None => prompt::for_root(&setting),
                Some(_) => prompt::for_child(&setting, &spec.goal, spec.context.as_deref()),
            }
        });
        let system =
            system.await?.iter().map(|section| around.masker.mask(section).into()).collect();
        let epoch = Arc::new(Epoch { model: endpoint.model().to_owned(), system, tools });
        self.route = Some((endpoint, epoch.clone()));
        Ok(Some(epoch))
    }
}

fn previews(message: &AssistantMessage) -> Vec<String> {
    message.tool_calls.iter().map(tools::preview).collect()
}
