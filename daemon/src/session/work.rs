//! Giving a session more work: its config is read again first, and its client's secrets taken.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use hermes_core::step::ModelChoice;
use hermes_core::tree::Tree;
use hermes_home::config::Settings;
use hermes_home::sensitivity::{Sensitivity, sensitivity};
use hermes_proto::budget::Budget;
use hermes_proto::env::Env;
use hermes_proto::error::Error;
use hermes_proto::ids::SessionId;
use hermes_proto::session::Source;

use super::owner::{self, OnSaveFailure};
use super::setup::{PreparedSetup, lost_keys, lost_keys_reason};
use super::{Sessions, default_environment, unknown_session};

/// A session that has been found fit for more work. Nothing has been changed yet.
pub struct PreparedWork {
    pub id: SessionId,
    pub choice: ModelChoice,
    /// The session's directory, from now on.
    pub folder: PathBuf,
    /// The session's budget, as chosen or else as configured.
    pub budget: Budget,
    pub source: Source,
    /// Whether the root works in a worktree of its own.
    pub in_worktree: bool,
    prepared: PreparedSetup,
    /// Whether the session has no environment yet, as after an import.
    takes_environment: bool,
    /// The client's folder, for an imported session whose own is gone or was never recorded.
    moves_to: Option<PathBuf>,
}

impl PreparedWork {
    pub fn settings(&self) -> &Settings {
        &self.prepared.context.settings
    }

    pub fn context(&self) -> &crate::agent::SessionContext {
        &self.prepared.context
    }

    /// Refuses a command that holds a secret, since masking it would break the command.
    pub fn refuse_secret_in(&self, what: &str, command: &str) -> Result<(), Error> {
        self.prepared.context.masker.first_in(command).map_or(Ok(()), |name| {
            Err(Error::invalid(format!(
                "the {what} holds a secret ({name}), which would be saved and shown to the model. \
                 Export it, and write '$NAME' in single quotes in its place"
            )))
        })
    }

    pub fn mask(&self, text: &str) -> String {
        self.prepared.context.masker.mask(text).into_owned()
    }
}

impl Sessions {
    /// The parts that `chosen` has replace the session's choice of model.
    pub async fn prepare(
        &self,
        id: &SessionId,
        offered: Option<Env>,
        chosen: Option<ModelChoice>,
    ) -> Result<PreparedWork, Error> {
        self.check_not_draining()?;
        let found = self.journal().environment(id.clone()).await?;
        let (record, saved) = found.ok_or_else(|| unknown_session(id.as_str()))?;
        let takes_environment = saved.is_none();
        let moves_to = offered.as_ref().and_then(|env| env.value("PWD")).map(PathBuf::from);
        let moves_to =
            moves_to.filter(|_| takes_environment && check_directory(record.cwd()).is_err());
        let folder = moves_to.as_ref().unwrap_or(record.cwd()).clone();
        check_directory(&folder)?;
        let env = match saved {
            None => offered.unwrap_or_else(default_environment),
            Some(mut env) => {
                env.extend(self.environments.vault.variables(id).0.clone());
                env.extend(offered.unwrap_or_default().0.into_iter().filter(|(name, value)| {
                    sensitivity(name, value) != Sensitivity::Plain
                        || record.setup.withheld.contains(name)
                }));
                env
            }
        };
        let chosen = chosen.unwrap_or_default();
        let choice = ModelChoice {
            model: chosen.model.or(record.chosen_model),
            provider: chosen.provider.or(record.chosen_provider),
            effort: chosen.effort.or(record.view.effort.clone()).filter(|word| word != "default"),
        };
        let home = &self.services.home;
        // Unfinished work must not fall to another provider because its own key is gone.
        if record.active
            && lost_keys(&record.setup, &env).is_some()
            && let Some(names) =
                lost_keys(&record.setup, &Settings::load(home, &env).map_err(Error::of_config)?.env)
        {
            return Err(Error::config(format!(
                "session {id} is paused: {}",
                lost_keys_reason(&names)
            )));
        }
        let prepared = PreparedSetup::new(home, env, &folder, &choice, &record.setup)
            .map_err(Error::of_config)?;
        self.services
            .backends
            .open_for_session(&prepared.context.settings, &record.view.cwd)
            .map_err(Error::of_config)?;
        let budget = record.chosen_budget.or(prepared.setup.limits.session_budget);
        Ok(PreparedWork {
            id: id.clone(),
            choice,
            budget,
            source: record.view.source,
            in_worktree: record.view.in_worktree,
            folder,
            prepared,
            takes_environment,
            moves_to,
        })
    }

    /// Masks a person's words that need no [`PreparedWork`]. The keys are read afresh, as a session that is idle
    /// or paused has none loaded; while the config is broken, those last read are masked.
    pub async fn mask(&self, id: &SessionId, mut text: String) -> String {
        self.mask_each(id, vec![&mut text]).await;
        text
    }

    pub async fn mask_each(&self, id: &SessionId, mut texts: Vec<&mut String>) {
        if let Some(cache) = self.cache_of(id) {
            texts.iter_mut().for_each(|text| **text = cache.mask(text));
        }
        if let Ok((context, _)) = self.environments.read_context(id, None).await {
            texts.into_iter().for_each(|text| *text = context.masker.mask(text).into_owned());
        }
    }

    pub async fn submit_work<T: Send + 'static>(
        self: &Arc<Self>,
        work: PreparedWork,
        command: impl FnMut(&mut Tree) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        self.submit_work_if(work, |_| Ok(()), command).await
    }

    /// If `check` fails, the session does not even take the model that `work` was prepared for.
    pub async fn submit_work_if<T: Send + 'static>(
        self: &Arc<Self>,
        work: PreparedWork,
        check: impl Fn(&Tree) -> Result<(), Error> + Send + 'static,
        mut command: impl FnMut(&mut Tree) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let PreparedWork { id, prepared, takes_environment, moves_to, folder, .. } = work;
        let PreparedSetup { setup, context, stamp, plain, secrets, .. } = prepared;
        let warnings = context.project_warnings(&self.services.home, &folder);
        self.services.mcp.set_project(&id, &context.trusted.servers, &context.tool_env);
        self.environments.save_fingerprints(&secrets);
        self.environments.vault.set_variables(&id, secrets);
        self.environments.vault.set_lacking_keys(&id, false);
        self.services.stalls.allow_retry();
        let command = move |tree: &mut Tree| {
            check(tree)?;
            if takes_environment {
                tree.save_environment(plain.clone());
            }
            if let Some(folder) = &moves_to {
                tree.move_to(folder.clone());
            }
            tree.set_up(&setup);
            let result = command(tree);
            if result.is_ok() {
                tree.warn_of_project(&warnings.texts, warnings.digest);
            }
            tree.unblock();
            result
        };
        let (queued, answer) = owner::new_command(command, OnSaveFailure::Refuse);
        self.with_owner(&id, |handle| {
            handle.context.set(stamp, context);
            let _ = handle.mailbox.send(queued);
        });
        answer.await
    }
}

pub fn check_directory(path: &Path) -> Result<(), Error> {
    let problem = match path.metadata() {
        _ if path.is_relative() => "is not an absolute path".into(),
        Ok(found) if found.is_dir() => return Ok(()),
        Ok(_) => "is not a directory".into(),
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => "does not exist".into(),
        Err(error) => format!("cannot be used: {error}"),
    };
    Err(Error::invalid(format!("the session's directory {} {problem}", path.display())))
}
