//! The commands of a session, for every front door. Their ids are whole, not prefixes.

use std::path::Path;
use std::sync::Arc;

use futures_util::future::OptionFuture;
use hermes_core::actor::Actor;
use hermes_core::records::{Payer, SessionRecord, Setup};
use hermes_core::step::ModelChoice;
use hermes_core::tree::{NewCommands, Tree, Update};
use hermes_home::config::edit;
use hermes_model::Endpoint;
use hermes_proto::error::Error;
use hermes_proto::ids::{AgentId, SessionId};
use hermes_proto::image::Image;
use hermes_proto::methods::*;
use hermes_proto::session::{Decision, Session, Source};

use super::Sessions;
use super::owner::Unsaved::Refuse;
use super::owner::not_saved;
use super::setup::Prepared;
use super::work::default_environment;

impl Sessions {
    pub async fn create(&self, params: CreateSession) -> Result<Created, Error> {
        self.create_within(params, &|_| true, None).await
    }

    /// Of the tools that its toolsets name, the session gets only those that are `allowed`.
    pub async fn create_within(
        &self,
        params: CreateSession,
        allowed: &(dyn Fn(&str) -> bool + Sync),
        payer: Option<Payer>,
    ) -> Result<Created, Error> {
        self.check_not_draining()?;
        check_directory(&params.cwd)?;
        let chosen_budget = params.budget.unwrap_or_default();
        chosen_budget.check().map_err(invalid)?;
        let (home, id) = (&self.services.home, SessionId::random());
        let choice = ModelChoice { model: params.model, provider: params.provider };
        let env = params.env.unwrap_or_else(default_environment);
        let prepared = Prepared::new(home, &id, env, &params.cwd, &choice, &Setup::default())
            .map_err(Error::of_config)?;
        let config = &prepared.context.settings.config;
        let mut rights = hermes_tools::root_tools::for_root(config, params.toolsets.as_deref())
            .map_err(invalid)?;
        rights.retain(|tool| allowed(tool));
        let backend = self.services.backends.check(&prepared.context.settings, &params.cwd);
        backend.await.map_err(Error::of_config)?;
        if chosen_budget.needs_price() {
            let settings = &prepared.context.settings;
            let root = Endpoint::for_root(settings, &choice).ok();
            // The root of a spawn's session may never be asked anything.
            if let Some(root) = root.filter(|_| params.source != Some(Source::Spawn)) {
                self.check_priced(&root).await?;
            }
        }
        let record = SessionRecord {
            view: Session {
                session_id: id.clone(),
                title: prepared.context.masker.mask(&params.title.unwrap_or_default()).into(),
                source: params.source.unwrap_or_default(),
                cwd: params.cwd,
                created_at: hermes_proto::now(),
                approval_policy: params.approval_policy.unwrap_or_default(),
                read_only: params.read_only.unwrap_or_default(),
                ..Session::default()
            },
            chosen_model: choice.model,
            chosen_provider: choice.provider,
            chosen_budget,
            payer,
            setup: prepared.setup.clone(),
            ..SessionRecord::default()
        };
        let warnings = prepared.warnings(home);
        let batch = Tree::first_batch(record, rights, prepared.plain);
        let saved = self.journal().create(batch, params.request_id).await;
        let session_id = match saved.map_err(|error| not_saved(&error, "nothing was done"))? {
            Ok(events) => {
                self.save_fingerprints(&id, &prepared.secrets);
                self.vault.set_variables(&id, prepared.secrets);
                self.hub.publish(&id, events);
                id
            }
            Err(earlier) => earlier,
        };
        let notice = prepared.notice;
        Ok(Created { session_id, warnings, notice })
    }

    pub async fn prompt(self: &Arc<Self>, params: Prompt) -> Result<Prompted, Error> {
        let Prompt { session_id, text, images, oneshot, env, request_id } = params;
        let images = Image::checked(&images.unwrap_or_default()).map_err(invalid)?;
        let work = self.prepare(&session_id, env, None).await?;
        Endpoint::for_root(work.settings(), &work.choice).map_err(Error::of_config)?;
        let text = work.mask(&text);
        self.give(work, move |tree| {
            let id = request_id.as_deref();
            tree.once(Prompt::NAME, id, |tree| tree.prompt(&text, &images, oneshot, id))
        })
        .await
    }

    pub async fn spawn(self: &Arc<Self>, params: Spawn) -> Result<Spawned, Error> {
        let Spawn { session_id, mut tasks, env, request_id } = params;
        let work = self.prepare(&session_id, env, None).await?;
        self.check_models(&work, &tasks).await?;
        let (env, config) = (&work.context().tool_env, &work.settings().config);
        let advice =
            self.services.changes.worktrees.check_tasks(&tasks, &work.folder, env, config)?;
        hermes_tools::output_schema::check(&tasks).await.map_err(invalid)?;
        for task in &mut tasks {
            task.goal = work.mask(&task.goal);
            task.context = task.context.as_deref().map(|text| work.mask(text));
            for (what, command) in [("check", &task.check), ("setup", &task.setup)] {
                work.refuse_secret_in(what, command.as_deref().unwrap_or_default())?;
            }
        }
        self.give(work, move |tree| {
            tree.once(Spawn::NAME, request_id.as_deref(), |tree| {
                let mut spawned = tree.spawn_for_person(&tasks)?;
                spawned.notes.extend(advice.clone());
                Ok(spawned)
            })
        })
        .await
    }

    /// `agent` is a subagent of the session, or its root.
    pub async fn resume(
        self: &Arc<Self>,
        agent: AgentId,
        params: ResumeSession,
    ) -> Result<Resumed, Error> {
        self.resume_with(agent, params, NewCommands::default()).await
    }

    pub async fn resume_with(
        self: &Arc<Self>,
        agent: AgentId,
        params: ResumeSession,
        commands: NewCommands,
    ) -> Result<Resumed, Error> {
        let ResumeSession { session_id, message, budget, env, request_id } = params;
        let work = self.prepare(&session_id, env, None).await?;
        self.check_dollars(&work, Some(&agent).filter(|&id| *id != session_id.root()), budget)
            .await?;
        let message = message.map(|text| work.mask(&text));
        for (what, command) in [("check", &commands.check), ("setup", &commands.setup)] {
            work.refuse_secret_in(what, command.as_deref().unwrap_or_default())?;
        }
        self.services.models.doubt_long_waits();
        self.give(work, move |tree| {
            let (message, id) = (message.as_deref(), request_id.as_deref());
            tree.once(&format!("resume {agent}"), id, |tree| match agent == session_id.root() {
                true => tree.resume_session(message, budget, id),
                false => {
                    tree.check_new_commands(&agent, &commands)?;
                    let resumed = tree.resume_subagent(&agent, message, budget, id)?;
                    tree.replace_commands(&agent, commands.clone());
                    Ok(resumed)
                }
            })
        })
        .await
    }

    pub async fn update(self: &Arc<Self>, params: UpdateSession) -> Result<Session, Error> {
        let UpdateSession {
            session_id,
            title,
            model,
            provider,
            toolsets,
            approval_policy,
            read_only,
            budget,
            env,
        } = params;
        let title = OptionFuture::from(title.map(|title| self.mask(&session_id, title))).await;
        let mut update = Update { title, approval_policy, read_only, budget, ..Update::default() };
        let rerouted = model.is_some() || provider.is_some();
        if !rerouted && toolsets.is_none() && budget.is_none() {
            return self.call(&session_id, Refuse, move |tree| tree.update(update.clone())).await;
        }
        let work = self.prepare(&session_id, env, Some(ModelChoice { model, provider })).await?;
        Endpoint::for_root(work.settings(), &work.choice).map_err(Error::of_config)?;
        self.check_dollars(&work, None, budget).await?;
        let rights = |chosen: Vec<_>| {
            hermes_tools::root_tools::for_root(&work.settings().config, Some(&chosen))
        };
        update.rights = toolsets.map(rights).transpose().map_err(invalid)?;
        update.choice = rerouted.then(|| work.choice.clone());
        let check = move |tree: &Tree| tree.check_budget(budget);
        self.give_if(work, check, move |tree| tree.update(update.clone())).await
    }

    pub async fn compact(self: &Arc<Self>, params: Compact) -> Result<(), Error> {
        let Compact { session_id, agent_id, env } = params;
        let work = self.prepare(&session_id, env, None).await?;
        let agent = agent_id.unwrap_or_else(|| session_id.root());
        self.give(work, move |tree| tree.compact(&agent)).await
    }

    /// `by` is the agent whose command asks for it, or none for a person.
    pub async fn steer(
        self: &Arc<Self>,
        session: &SessionId,
        params: Steer,
        by: Option<AgentId>,
    ) -> Result<Steered, Error> {
        let Steer { subagent_id, message, request_id, .. } = params;
        let by = by.map_or(Actor::Person, Actor::Agent);
        let message = self.mask(session, message).await;
        self.call(session, Refuse, move |tree| {
            let id = request_id.as_deref();
            let steer = |tree: &mut Tree| tree.steer(&subagent_id, &message, &by, id);
            tree.once(&format!("steer {subagent_id}"), id, steer)
        })
        .await
    }

    pub async fn pause(
        self: &Arc<Self>,
        session: &SessionId,
        agent: AgentId,
    ) -> Result<Paused, Error> {
        self.call(session, Refuse, move |tree| tree.pause(&agent)).await
    }

    pub async fn respond(
        self: &Arc<Self>,
        session: &SessionId,
        params: Respond,
    ) -> Result<Responded, Error> {
        let Respond { approval_id, decision, text, request_id } = params;
        let text = OptionFuture::from(text.map(|text| self.mask(session, text))).await;
        let id = approval_id.clone();
        let rules = self.call(session, Refuse, move |tree| {
            let respond = |tree: &mut Tree| tree.respond(&id, decision, text.as_deref());
            tree.once(&format!("respond {id}"), request_id.as_deref(), respond)
        });
        let (decision, rules) = rules.await?;
        if decision == Decision::Always && !rules.is_empty() {
            let home = self.services.home.clone();
            let remember = move || edit::append_to_list(&home, "command_allowlist", &rules);
            let saved = tokio::task::spawn_blocking(remember).await.map_err(Error::internal)?;
            saved.map_err(|error| {
                Error::config(format!("allowed for this session, but not for always: {error:#}"))
            })?;
        }
        Ok(Responded { approval_id, decision })
    }

    pub async fn delete(self: &Arc<Self>, session: &SessionId) -> Result<(), Error> {
        hermes_home::disk_reserve::make_room(&self.services.home);
        // While it works, the tree refuses, and says so.
        if !self.call(session, Refuse, |tree| Ok(tree.is_active())).await? {
            let id = session.clone();
            self.services
                .changes
                .run(move |changes| changes.worktrees.check_all_merged(&id))
                .await?;
        }
        self.call(session, Refuse, Tree::delete).await?;
        self.services.changes.forget(session).await;
        self.services.backends.end_agent(&session.root()).await;
        self.vault.forget(session);
        self.services.mcp.supply(session, &[]);
        self.hub.close(session);
        // Most sessions have no files.
        let home = &self.services.home;
        let files = match tokio::fs::remove_dir_all(home.session_files(session)).await {
            Err(error) if error.kind() != std::io::ErrorKind::NotFound => Err(error.into()),
            _ => hermes_home::input_history::forget(home, session),
        };
        self.journal().purge().await.and(files).map_err(|error| {
            anyhow::anyhow!("{session} is deleted, but some of it is still on the disk: {error:#}")
                .into()
        })
    }
}

pub(super) fn check_directory(path: &Path) -> Result<(), Error> {
    let problem = match path.metadata() {
        _ if path.is_relative() => "is not an absolute path".into(),
        Ok(found) if found.is_dir() => return Ok(()),
        Ok(_) => "is not a directory".into(),
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => "does not exist".into(),
        Err(error) => format!("cannot be used: {error}"),
    };
    Err(Error::invalid(format!("the session's directory {} {problem}", path.display())))
}

fn invalid(cause: anyhow::Error) -> Error {
    Error::invalid(format!("{cause:#}"))
}
