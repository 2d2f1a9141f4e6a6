//! A worktree that a merge makes for itself, to run its check and the repository's filters on the
//! session's backend.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use hermes_backend::{BackendContext, Backends, Command, can_mount_worktrees};
use hermes_core::shell_state::ShellState;
use hermes_core::tool::NOT_FOUND;
use hermes_home::config::Settings;
use hermes_home::secrets::Masker;
use hermes_home::worktree::{
    BOUNDS_FILE, GIT_LOCATION_VARIABLES, WorktreeBounds, WorktreeOrigin, setup_advice,
};
use hermes_proto::env::Env;
use hermes_proto::ids::{AgentId, SessionId};
use hermes_proto::text::{one_line, tail};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::MergeTarget;
use crate::worktrees::{
    CheckoutSpec, FileTree, GitOutput, TEMPORARY_PREFIX, TemporaryRepository, WorkingTree,
};
use crate::{disk, git, refusal};

const MAX_OUTPUT_BYTES: usize = 8000;

/// What a session's commands run with.
#[derive(Clone)]
pub struct CheckEnv {
    pub session: SessionId,
    /// The session's directory.
    pub workspace: PathBuf,
    pub backends: Backends,
    pub settings: Arc<Settings>,
    pub env: Env,
    pub masker: Masker,
    pub cancel: CancellationToken,
}

/// A worktree for a merge's check or filters. It is removed when it is dropped, with all that its
/// commands started.
pub struct TemporaryWorktree<'a> {
    context: &'a CheckEnv,
    id: AgentId,
    bounds: WorktreeBounds,
}

/// A command of a check that did not succeed.
pub struct CheckFailure {
    pub output: String,
    /// The shell did not find its program, which no change of the files would fix.
    pub cannot_run: bool,
}

struct CommandOutput {
    /// This is `None` if it was ended at its time limit.
    code: Option<i32>,
    printed: String,
}

impl CheckEnv {
    pub fn check_not_stopped(&self) -> Result<()> {
        match self.cancel.is_cancelled() {
            true => Err(refusal("the merge was stopped, and nothing was merged".into())),
            false => Ok(()),
        }
    }
}

impl<'a> TemporaryWorktree<'a> {
    /// Checks out `files` in a repository that can read the store's objects.
    pub fn new(context: &'a CheckEnv, target: &MergeTarget, files: &FileTree) -> Result<Self> {
        let terminal = &context.settings.config.terminal;
        anyhow::ensure!(
            terminal.works_in_host_folder(),
            "the `{}` backend has no worktrees to run a check or a filter in; use local or sandbox",
            terminal.backend
        );
        let (store, id) =
            (&target.store, AgentId::from(format!("{TEMPORARY_PREFIX}{:08x}", fastrand::u32(..))));
        let mut checkout = store.check_out(CheckoutSpec {
            id: &id,
            user: &target.user,
            settings: &target.settings,
            workspace: &store.repository.top,
            parent: &target.working,
            files,
            start: WorktreeOrigin { commit: store.repository.head()?, ..WorktreeOrigin::default() },
        })?;
        store.forget_index(id.as_str());
        let objects = store.folder.join("objects");
        git::set_alternates(&checkout.top().join(".git"), &[&checkout.bounds.objects, &objects])?;
        checkout.bounds.borrowed.push(objects);
        checkout.move_into_place()?;
        let made = Self { context, id, bounds: checkout.bounds };
        made.save_bounds()?;
        Ok(made)
    }

    /// Runs the commands in turn in the session's directory, out of reach of the user's own files.
    pub fn check(
        &mut self,
        target: &MergeTarget,
        commands: &[&str],
    ) -> Result<Option<CheckFailure>> {
        self.bounds.workspace = self.context.workspace.canonicalize()?;
        disk::OpenFolder::make(&self.bounds.own_workspace())?;
        self.save_bounds()?;
        let CheckEnv { env, masker, settings, .. } = self.context;
        let MergeTarget { store, working, files, .. } = target;
        if can_mount_worktrees(&store.layout.home, &settings.config, &self.bounds.project) {
            let trust = crate::worktrees::GitUser::of(env, &settings.config).trust;
            store.share_ignored(working, files, &mut self.bounds, trust)?;
        }
        for command in commands {
            let CommandOutput { code, printed } =
                self.run(command, &self.bounds.environment(env), true)?;
            let ending = match code {
                Some(0) => continue,
                Some(code) => format!("exited with {code}"),
                None => {
                    let seconds = settings.config.terminal.longest_timeout();
                    format!("ran for {seconds} seconds (terminal.max_foreground_timeout)")
                }
            };
            let mut output = format!("{printed}\n`{}` {ending}", masker.mask(command));
            let advice = setup_advice(&self.bounds.project, &self.bounds.workspace, env);
            output.extend(
                advice
                    .filter(|_| commands.len() == 1 && !self.bounds.mounted)
                    .map(|advice| format!("\n{advice}")),
            );
            return Ok(Some(CheckFailure {
                output: output.trim_start().into(),
                cannot_run: code == Some(NOT_FOUND),
            }));
        }
        Ok(None)
    }

    /// Returns those of the `files` that it was made with which are different now.
    pub fn altered(&self, target: &MergeTarget, files: &FileTree) -> Result<Vec<PathBuf>> {
        let working = WorkingTree {
            top: self.bounds.own.clone(),
            git_dir: self.bounds.own.join(".git"),
            name: self.id.to_string(),
            excludes: b"*".into(),
            excluded_paths: Default::default(),
            base: Some(files.clone()),
            overlays: Vec::new(),
        };
        let now = target.store.capture(&working, u64::MAX);
        target.store.forget_index(self.id.as_str());
        let mut differences = target.store.differences(&files.tree, &now?.tree)?;
        differences.retain(|_, [old, _]| old.is_some());
        Ok(differences.into_keys().collect())
    }

    fn save_bounds(&self) -> Result<()> {
        Ok(std::fs::write(
            self.bounds.folder().join(BOUNDS_FILE),
            serde_json::to_vec(&self.bounds)?,
        )?)
    }

    fn run(&self, text: &str, env: &Env, isolated: bool) -> Result<CommandOutput> {
        let CheckEnv { session, backends, settings, masker, cancel, .. } = self.context;
        let (agent, workspace, shell) =
            (&self.id, &*self.bounds.own_workspace(), &ShellState::default());
        let backend = backends.open(&BackendContext {
            session,
            agent,
            workspace,
            settings,
            cancel,
            isolated,
        })?;
        let command =
            Command { agent, text, workspace, env, shell, workdir: None, input: false, pty: false };
        let mut printed = Vec::new();
        let mut sink = |bytes: &[u8]| {
            printed.extend_from_slice(bytes);
            // More is kept than is shown, so that no cut falls into a secret before it is masked.
            if printed.len() > 8 * MAX_OUTPUT_BYTES {
                printed.drain(..printed.len() - 4 * MAX_OUTPUT_BYTES);
            }
        };
        let seconds = settings.config.terminal.longest_timeout();
        let running =
            async { backend.prepare(command).await?.run_within(seconds, &mut sink, cancel).await };
        let exit = Handle::current().block_on(running)?;
        self.context.check_not_stopped()?;
        let printed = masker.mask(&String::from_utf8_lossy(&printed)).into_owned();
        Ok(CommandOutput {
            code: (!exit.stopped).then_some(exit.code),
            printed: tail(printed.trim_end(), MAX_OUTPUT_BYTES).into(),
        })
    }
}

impl TemporaryRepository for TemporaryWorktree<'_> {
    fn top(&self) -> &Path {
        &self.bounds.own
    }

    /// A filter may well be a program in the project's own environment, so that stays in reach on
    /// the `local` backend.
    fn git(&self, arguments: &[&str], input: &[u8]) -> Result<GitOutput> {
        let mut env = self.context.env.clone();
        env.retain(|name, _| !GIT_LOCATION_VARIABLES.contains(&name.as_str()));
        disk::write_new(&self.top().join(".git/input"), input)?;
        let words = Vec::from_iter(
            arguments.iter().map(|word| format!("'{}'", word.replace('\'', r"'\''"))),
        );
        let text =
            format!("git -c core.hooksPath=/dev/null {} <.git/input >.git/output", words.join(" "));
        let CommandOutput { code, printed } =
            self.run(&text, &env, self.context.settings.config.terminal.backend != "local")?;
        let stdout =
            disk::read(&self.top().join(".git/output"))?.map(|file| file.bytes).unwrap_or_default();
        Ok(GitOutput {
            code: code.unwrap_or(-1),
            stdout,
            stderr_summary: one_line(tail(&printed, 600), 600),
        })
    }
}

impl Drop for TemporaryWorktree<'_> {
    fn drop(&mut self) {
        Handle::current().block_on(self.context.backends.end_agent(&self.id));
        disk::remove_tree(self.bounds.folder()).unwrap_or_else(|error| tracing::warn!("{error:#}"));
    }
}
