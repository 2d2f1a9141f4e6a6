//! Spawning, listing, steering, pausing and resuming subagents.

use hermes_core::tree::{NewCommands, Tree, unknown_subagent};
use hermes_journal::SubagentQuery;
use hermes_proto::error::{Error, Kind};
use hermes_proto::methods::*;
use hermes_proto::subagent::Subagent;
use hermes_tools::task_defaults::{self, Spawner};

use super::board::Bypass;
use super::{Caller, invalid};
use crate::session::OnSaveFailure::Refuse;

impl Caller {
    pub(super) async fn spawn(&self, params: Spawn) -> Result<Spawned, Error> {
        let Spawn { session_id, tasks, env, request_id } = params;
        let session_id = self.session(&session_id).await?;
        let work = self.sessions().prepare(&session_id, env, None).await?;
        let (home, config) = (&self.services().home, &work.settings().config);
        let (workspace, masker) = (&work.folder, &work.context().masker);
        let spawner = Spawner { home, config, workspace, masker, may_run: true };
        let mut tasks = task_defaults::apply(spawner, tasks).await.map_err(invalid)?;
        self.check_models(&work, &tasks).await?;
        let env = &work.context().tool_env;
        let advice =
            self.services().changes.worktrees.check_tasks(&tasks, &work.folder, env, config)?;
        hermes_tools::output_schema::check(&tasks).await.map_err(invalid)?;
        for task in &mut tasks {
            task.goal = work.mask(&task.goal);
            task.context = task.context.as_deref().map(|text| work.mask(text));
            for (what, command) in [("check", &task.check), ("setup", &task.setup)] {
                work.refuse_secret_in(what, command.as_deref().unwrap_or_default())?;
            }
        }
        let source = work.source;
        self.sessions()
            .submit_work(work, move |tree| {
                tree.once(Spawn::NAME, request_id.as_deref(), |tree| {
                    let mut spawned = tree.spawn_for_person(&tasks)?;
                    spawned.notes.extend(advice.clone());
                    Ok(spawned)
                })
            })
            .await
            .inspect(|spawned| self.api.board().wake_after(source, &spawned.subagent_ids))
    }

    pub(super) async fn list_subagents(
        &self,
        params: ListSubagents,
    ) -> Result<SubagentPage, Error> {
        let session = self.scope(params.session_id).await?;
        let mut delegation = None;
        if let Some(prefix) = params.delegation_id {
            delegation = Some(self.delegation(&prefix, session.clone()).await?.0);
        }
        let query = SubagentQuery {
            session,
            delegation,
            below: self.actor.agent().cloned(),
            ended_too: params.all == Some(true),
            with_results: params.results == Some(true),
            cursor: params.cursor.unwrap_or(0),
        };
        let mut page = self.journal().subagents(query).await?;
        self.retain_visible(&mut page.subagents, |subagent| &subagent.session_id).await?;
        Ok(page)
    }

    /// Every page of `subagent.list`.
    pub async fn all_subagents(&self, mut params: ListSubagents) -> Result<Vec<Subagent>, Error> {
        let mut all = Vec::new();
        loop {
            let page = self.list_subagents(params.clone()).await?;
            all.extend(page.subagents);
            params.cursor = page.next_cursor;
            if params.cursor.is_none() {
                return Ok(all);
            }
        }
    }

    pub(super) async fn get_subagent(&self, params: GetSubagent) -> Result<Subagent, Error> {
        let (id, _) = self.subagent(&params.subagent_id, params.session_id).await?;
        self.journal()
            .subagent(id)
            .await?
            .ok_or_else(|| unknown_subagent(params.subagent_id.as_str()))
    }

    pub(super) async fn wait_for_subagent(
        &self,
        params: WaitForSubagent,
    ) -> Result<Subagent, Error> {
        let (subagent_id, _) = self.subagent(&params.subagent_id, None).await?;
        // A listener of the session itself would count as a client that attends to it.
        let mut listener = self.api.events().listen(None);
        loop {
            let query = GetSubagent { subagent_id: subagent_id.clone(), session_id: None };
            let mut found = self.get_subagent(query).await?;
            let mut texts = Vec::from_iter(found.pause.iter_mut().map(|pause| &mut pause.reason));
            if let Some(entry) = &mut found.result {
                texts.extend([&mut entry.summary].into_iter().chain(&mut entry.error));
                texts.extend(entry.check.iter_mut().map(|verdict| &mut verdict.output));
            }
            if !texts.is_empty() {
                self.mask_for_board(&found.session_id, texts).await?;
            }
            let has_ended = !found.status.is_live();
            if has_ended || found.pause.as_ref().map(|it| &it.reason) != params.paused.as_ref() {
                return Ok(found);
            }
            while let Ok(events) = listener.events.recv().await
                && events.iter().all(|event| event.agent_id != subagent_id)
            {}
        }
    }

    pub(super) async fn steer(&self, params: Steer) -> Result<Steered, Error> {
        let Steer { subagent_id, message, references, session_id, request_id } = params;
        let (subagent_id, session) = self.subagent(&subagent_id, session_id).await?;
        let by = self.actor.clone();
        let message = self.sessions().mask(&session, message).await;
        let message = self
            .steer_message((&session, &subagent_id), message, references, request_id.clone())
            .await?;
        let steered = self
            .sessions()
            .call(&session, Refuse, move |tree| {
                let id = request_id.as_deref();
                let steer = |tree: &mut Tree| tree.steer_with(&subagent_id, message.clone(), &by);
                tree.once(&format!("steer {subagent_id}"), id, steer)
            })
            .await;
        match steered {
            // The usual advice is `resume`, which a card's subagent refuses.
            Err(error) if error.kind == Kind::Ended => {
                let refusal = self.refuse_for_card(&session, Bypass::Resume).await.err();
                Err(Error { hint: refusal.and_then(|it| it.hint).or(error.hint), ..error })
            }
            steered => steered,
        }
    }

    pub(super) async fn pause_subagent(&self, params: PauseSubagent) -> Result<Paused, Error> {
        let (id, session) = self.subagent(&params.subagent_id, params.session_id).await?;
        self.sessions().call(&session, Refuse, move |tree| tree.pause(&id)).await
    }

    pub(super) async fn resume_subagent(&self, params: ResumeSubagent) -> Result<Resumed, Error> {
        let (id, session_id) = self.subagent(&params.subagent_id, params.session_id).await?;
        if params.card.is_none() {
            let found = self.journal().subagent(id.clone()).await?;
            let sets_terms =
                params.budget.is_some() || params.check.is_some() || params.setup.is_some();
            // Lifting a pause only carries on a run that the board still follows.
            if sets_terms || !found.is_some_and(|it| it.status.is_live()) {
                self.refuse_for_card(&session_id, Bypass::Resume).await?;
            }
        }
        let ResumeSubagent { message, references, budget, check, setup, env, request_id, .. } =
            params;
        let params = ResumeSession { session_id, message, budget, env, request_id };
        self.resume_agent(id, params, NewCommands { check, setup }, references).await
    }
}
