//! Creating, prompting, changing, reading and deleting sessions.

use futures_util::future::OptionFuture;
use hermes_core::batch::Durability;
use hermes_core::records::{Payer, PersonPrompt, SessionRecord, Setup};
use hermes_core::step::ModelChoice;
use hermes_core::tree::{NewCommands, SessionUpdate, Tree};
use hermes_model::Endpoint;
use hermes_proto::error::Error;
use hermes_proto::history::{UserKind, UserMessage};
use hermes_proto::ids::{AgentId, SessionId};
use hermes_proto::image::Image;
use hermes_proto::methods::*;
use hermes_proto::session::{Requirements, Session, Source};
use hermes_proto::tool_rule::RuleEffect;
use hermes_tools::root_tools::for_root_in_project;

use super::board::Bypass;
use super::references::Attachments;
use super::{Access, Caller, DEFAULT_PAGE, invalid, unknown_session};
use crate::session::OnSaveFailure::Refuse;
use crate::session::{
    PreparedSetup, PreparedWork, check_directory, default_environment, not_saved,
};

impl Caller {
    pub(super) async fn create_session(&self, params: CreateSession) -> Result<Created, Error> {
        self.create_restricted(params, &|_| true, None).await
    }

    /// Of the tools that its toolsets name, the session gets only those that are `allowed`.
    pub(super) async fn create_restricted(
        &self,
        params: CreateSession,
        allowed: &(dyn Fn(&str) -> bool + Sync),
        payer: Option<Payer>,
    ) -> Result<Created, Error> {
        self.api.check_not_draining()?;
        check_directory(&params.cwd)?;
        let chosen_budget = params.budget.unwrap_or_default();
        chosen_budget.check().map_err(invalid)?;
        let (home, id) = (&self.services().home, SessionId::random());
        let choice = ModelChoice { model: params.model, provider: params.provider, effort: None };
        let env = params.env.unwrap_or_else(default_environment);
        let prepared = PreparedSetup::new(home, env, &params.cwd, &choice, &Setup::default())
            .map_err(Error::of_config)?;
        let config = &prepared.context.settings.config;
        let servers = &prepared.context.trusted.server_names;
        let mut rights =
            for_root_in_project(config, servers, params.toolsets.as_deref()).map_err(invalid)?;
        rights.retain(|tool| allowed(tool));
        if params.source == Some(Source::Board) {
            rights.extend(hermes_core::toolsets::of_board_sessions());
        }
        let backend = self.services().backends.check(&prepared.context.settings, &params.cwd);
        backend.await.map_err(Error::of_config)?;
        let in_worktree = params.worktree == Some(true);
        if in_worktree {
            let (worktrees, env) = (&self.services().changes.worktrees, &prepared.context.tool_env);
            worktrees.check_possible(&params.cwd, env, config).map_err(invalid)?;
        }
        if chosen_budget.needs_price() {
            let settings = &prepared.context.settings;
            let root = Endpoint::for_root(settings, &choice).ok();
            // The root of a spawn's session may never be asked anything.
            if let Some(root) = root.filter(|_| !params.source.is_some_and(Source::only_spawns)) {
                self.check_priced(&root).await?;
            }
        }
        // A chat or a one-shot gets these as events with its first prompt. A spawn follows none.
        let of_project = match params.source {
            Some(Source::Chat | Source::Oneshot) => Default::default(),
            _ => prepared.context.project_warnings(home, &params.cwd),
        };
        let record = SessionRecord {
            view: Session {
                session_id: id.clone(),
                title: prepared.context.masker.mask(&params.title.unwrap_or_default()).into(),
                source: params.source.unwrap_or_default(),
                cwd: params.cwd,
                created_at: hermes_proto::now(),
                approval_policy: params.approval_policy.unwrap_or_default(),
                read_only: params.read_only.unwrap_or_default(),
                in_worktree,
                ..Session::default()
            },
            chosen_model: choice.model,
            chosen_provider: choice.provider,
            chosen_budget,
            payer,
            project_warnings: if params.source == Some(Source::Spawn) {
                of_project.digest
            } else {
                0
            },
            setup: prepared.setup.clone(),
            ..SessionRecord::default()
        };
        let warnings = [prepared.warnings(home), of_project.texts].concat();
        let batch = Tree::first_batch(record, rights, prepared.plain);
        // A one-shot's session holds no work until its prompt, which waits for the disk.
        let is_oneshot = params.source == Some(Source::Oneshot);
        let durability = if is_oneshot { Durability::Process } else { Durability::Disk };
        let saved = self.journal().create(batch, params.request_id, durability).await;
        let session_id = match saved.map_err(|error| not_saved(&error, "nothing was done"))? {
            Ok(events) => {
                self.environments().save_fingerprints(&prepared.secrets);
                self.environments().vault.set_variables(&id, prepared.secrets);
                self.sessions().hub.publish(&id, events);
                id
            }
            Err(earlier) => earlier,
        };
        let notice = prepared.notice;
        Ok(Created { session_id, warnings, notice })
    }

    pub(super) async fn prompt(&self, params: Prompt) -> Result<Prompted, Error> {
        let Prompt { session_id, text, images, oneshot, requirements, env, request_id, .. } =
            params;
        let session_id = self.session(&session_id).await?;
        let policy = params.approval_policy;
        if policy.is_some() {
            self.check_access("`approval_policy`", Access::Person)?;
            if params.next_turn == Some(true) {
                return Err(Error::invalid("a prompt with a policy cannot wait for the next turn"));
            }
        }
        let timeout = params.timeout_seconds;
        if timeout.is_some_and(|seconds| seconds < 0.0) {
            return Err(Error::invalid("`timeout_seconds` cannot be negative"));
        }
        if timeout.is_some() && params.next_turn == Some(true) {
            return Err(Error::invalid("a prompt with a timeout cannot wait for the next turn"));
        }
        if params.tool_rules.iter().any(|rule| rule.effect == RuleEffect::Allow) {
            return Err(Error::invalid("a prompt's `tool_rules` can only deny or ask"));
        }
        let mut images = Image::checked(&images.unwrap_or_default()).map_err(invalid)?;
        let work = self.sessions().prepare(&session_id, env, None).await?;
        if work.source == Source::Board {
            self.refuse_for_card(&session_id, Bypass::Resume).await?;
        }
        let endpoint =
            Endpoint::for_root(work.settings(), &work.choice).map_err(Error::of_config)?;
        if let Some(requirements) = &requirements {
            self.check_requirements(&work, requirements).await?;
        }
        let text = work.mask(&text);
        let mut attached = Attachments::default();
        if params.references == Some(true) {
            self.check_access("`references`", Access::Person)?;
            // A skill's instructions are not the person's words.
            let words = hermes_home::skills::without_instructions(&text);
            attached = self.expand_references(&work, &session_id.root(), words, endpoint).await;
            images.append(&mut attached.images);
            Image::check_amount(&images).map_err(invalid)?;
        }
        let plan_task = (params.plan == Some(true)).then(|| text.clone());
        let parts = [text, work.mask(&params.verbatim.unwrap_or_default())];
        let parts = Vec::from_iter(parts.into_iter().filter(|part| !part.trim().is_empty()));
        let message = UserMessage {
            images,
            attached_bytes: attached.text.len(),
            plan_task,
            tool_rules: params.tool_rules,
            ..UserMessage::new(UserKind::Prompt, parts.join("\n\n") + &attached.text)
        };
        let prompt = PersonPrompt { message, references: attached.references, request_id };
        let next_turn = params.next_turn == Some(true);
        self.sessions()
            .submit_work(work, move |tree| {
                tree.once(Prompt::NAME, prompt.request_id.as_deref(), |tree| {
                    requirements
                        .iter()
                        .try_for_each(|it| tree.check_requirements(it, next_turn))?;
                    let prompted = tree.submit(prompt.clone(), oneshot, next_turn)?;
                    requirements.iter().for_each(|it| tree.require(it));
                    policy.into_iter().for_each(|it| tree.override_policy(it));
                    if timeout.is_some() || (oneshot.is_some() && !next_turn) {
                        tree.set_timeout(timeout);
                    }
                    Ok(prompted)
                })
            })
            .await
    }

    pub(super) async fn unqueue(&self, params: Unqueue) -> Result<Unqueued, Error> {
        let session = self.session(&params.session_id).await?;
        let unqueue = move |tree: &mut Tree| {
            let id = params.request_id.as_deref();
            tree.once(Unqueue::NAME, id, |tree| tree.unqueue(params.position))
        };
        self.sessions().call(&session, Refuse, unqueue).await
    }

    async fn check_requirements(
        &self,
        work: &PreparedWork,
        Requirements { check, output_schema, .. }: &Requirements,
    ) -> Result<(), Error> {
        // A check runs even in a session that has no `terminal` tool.
        self.check_access("`requirements`", Access::Person)?;
        work.refuse_secret_in("check", check.as_deref().unwrap_or_default())?;
        let Some(schema) = output_schema else { return Ok(()) };
        hermes_tools::output_schema::check_one(schema).await.map_err(invalid)
    }

    pub(super) async fn resume_session(&self, params: ResumeSession) -> Result<Resumed, Error> {
        let session_id = self.session(&params.session_id).await?;
        if params.message.is_some() {
            self.refuse_for_card(&session_id, Bypass::Resume).await?;
        }
        self.resume_agent(
            session_id.root(),
            ResumeSession { session_id, ..params },
            NewCommands::default(),
            None,
        )
        .await
    }

    /// `agent` is a subagent of the session, or its root. Both ids are whole.
    pub(super) async fn resume_agent(
        &self,
        agent: AgentId,
        params: ResumeSession,
        commands: NewCommands,
        references: Option<bool>,
    ) -> Result<Resumed, Error> {
        let ResumeSession { session_id, message, budget, env, request_id } = params;
        let work = self.sessions().prepare(&session_id, env, None).await?;
        self.check_dollars(&work, Some(&agent).filter(|&id| *id != session_id.root()), budget)
            .await?;
        let message = message.map(|text| work.mask(&text));
        for (what, command) in [("check", &commands.check), ("setup", &commands.setup)] {
            work.refuse_secret_in(what, command.as_deref().unwrap_or_default())?;
        }
        let steer = message.clone().map(|text| {
            self.steer_message((&session_id, &agent), text, references, request_id.clone())
        });
        let steer = OptionFuture::from(steer).await.transpose()?;
        self.services().models.retry_long_waits();
        let source = work.source;
        self.sessions()
            .submit_work(work, move |tree| {
                let (message, id) = (message.as_deref(), request_id.as_deref());
                tree.once(&format!("resume {agent}"), id, |tree| match agent == session_id.root() {
                    true => tree.resume_session(message, budget, id),
                    false => {
                        tree.check_new_commands(&agent, &commands)?;
                        let resumed = tree.resume_subagent(&agent, steer.clone(), budget)?;
                        tree.replace_commands(&agent, commands.clone());
                        Ok(resumed)
                    }
                })
            })
            .await
            .inspect(|resumed| self.api.board().wake_after(source, &resumed.resumed))
    }

    pub(super) async fn update_session(&self, params: UpdateSession) -> Result<Session, Error> {
        let UpdateSession {
            session_id,
            title,
            model,
            provider,
            effort,
            toolsets,
            approval_policy,
            read_only,
            budget,
            env,
        } = params;
        let session_id = self.session(&session_id).await?;
        let title =
            OptionFuture::from(title.map(|title| self.sessions().mask(&session_id, title))).await;
        let mut update =
            SessionUpdate { title, approval_policy, read_only, budget, ..SessionUpdate::default() };
        let effort = effort.map(|word| word.trim().to_ascii_lowercase());
        let rerouted = model.is_some() || provider.is_some() || effort.is_some();
        if !rerouted && toolsets.is_none() && budget.is_none() {
            return self
                .sessions()
                .call(&session_id, Refuse, move |tree| tree.update(update.clone()))
                .await;
        }
        let work = self
            .sessions()
            .prepare(&session_id, env, Some(ModelChoice { model, provider, effort }))
            .await?;
        Endpoint::for_root(work.settings(), &work.choice).map_err(Error::of_config)?;
        self.check_dollars(&work, None, budget).await?;
        let rights = |chosen: Vec<_>| {
            for_root_in_project(
                &work.settings().config,
                &work.context().trusted.server_names,
                Some(&chosen),
            )
        };
        update.rights = toolsets.map(rights).transpose().map_err(invalid)?;
        update.choice = rerouted.then(|| work.choice.clone());
        let check = move |tree: &Tree| tree.check_budget(budget);
        self.sessions().submit_work_if(work, check, move |tree| tree.update(update.clone())).await
    }

    pub(super) async fn compact(
        &self,
        Compact { session_id, agent_id, env }: Compact,
    ) -> Result<Empty, Error> {
        let (session_id, agent_id) = self.readable(Compact::NAME, session_id, agent_id).await?;
        let work = self.sessions().prepare(&session_id, env, None).await?;
        let agent = agent_id.unwrap_or_else(|| session_id.root());
        self.sessions().submit_work(work, move |tree| tree.compact(&agent)).await.map(|()| Empty {})
    }

    pub(super) async fn pause_session(&self, params: PauseSession) -> Result<Paused, Error> {
        let session = self.session(&params.session_id).await?;
        let root = session.root();
        self.sessions().call(&session, Refuse, move |tree| tree.pause(&root)).await
    }

    pub(super) async fn delete_session(&self, params: DeleteSession) -> Result<Empty, Error> {
        let session = &self.session(&params.session_id).await?;
        hermes_home::disk_reserve::make_room(&self.services().home);
        // A session that is at work is refused by its tree, with a better reason.
        if !self.sessions().call(session, Refuse, |tree| Ok(tree.is_active())).await? {
            let id = session.clone();
            self.services()
                .changes
                .run(move |changes| changes.worktrees.check_all_merged(&id))
                .await?;
        }
        self.sessions().call(session, Refuse, Tree::delete).await?;
        self.api.shells.stop(session);
        self.services().changes.forget(session).await;
        self.services().backends.end_agent(&session.root()).await;
        self.environments().vault.forget(session);
        self.services().mcp.supply(session, &[]);
        self.services().mcp.set_project(session, &[], &Default::default());
        self.sessions().hub.close(session);
        // Most sessions have no files.
        let home = &self.services().home;
        let files = match tokio::fs::remove_dir_all(home.session_files(session)).await {
            Err(error) if error.kind() != std::io::ErrorKind::NotFound => Err(error.into()),
            _ => hermes_home::input_history::forget(home, session),
        };
        let mut purged = self.journal().purge().await;
        if purged.is_err() {
            // On a full disk, the deletion may have used up the room that was made for it.
            hermes_home::disk_reserve::make_room(home);
            purged = self.journal().purge().await;
        }
        purged.and(files).map(|()| Empty {}).map_err(|error| {
            anyhow::anyhow!("{session} is deleted, but some of it is still on the disk: {error:#}")
                .into()
        })
    }

    pub(super) async fn list_sessions(
        &self,
        ListSessions { live, limit, cursor }: ListSessions,
    ) -> Result<SessionPage, Error> {
        let limit = limit.unwrap_or(DEFAULT_PAGE);
        Ok(self.journal().sessions(live == Some(true), limit, cursor.unwrap_or(0)).await?)
    }

    pub(super) async fn get_session(
        &self,
        GetSession { session_id }: GetSession,
    ) -> Result<SessionDetail, Error> {
        let found = self.journal().session(self.session(&session_id).await?).await?;
        found.ok_or_else(|| unknown_session(session_id.as_str()))
    }

    pub(super) async fn history(&self, params: GetHistory) -> Result<HistoryPage, Error> {
        let (session, agent) =
            self.readable(GetHistory::NAME, params.session_id, params.agent_id).await?;
        let (limit, cursor) = (params.limit.unwrap_or(DEFAULT_PAGE), params.cursor.unwrap_or(0));
        Ok(self.journal().history(agent.unwrap_or_else(|| session.root()), limit, cursor).await?)
    }
}
