//! Starting a run's subagent: its session, its task, and the work that its worktree starts with.

use std::path::{Path, PathBuf};

use hermes_core::board::{Author, CardRecord, Kanban};
use hermes_core::toolsets::{KANBAN_REVIEWER, KANBAN_WORKER};
use hermes_home::Home;
use hermes_home::config::Settings;
use hermes_home::project::Project;
use hermes_home::secrets::is_secret_file;
use hermes_proto::env::Env;
use hermes_proto::error::Error;
use hermes_proto::hint::HERMES;
use hermes_proto::ids::{AgentId, SessionId};
use hermes_proto::kanban::{RunRole, WorkspaceKind};
use hermes_proto::methods::*;
use hermes_proto::session::Source;
use hermes_proto::subagent::{StartingWork, Task, WorkUsage};
use hermes_sys::tasks;

use super::run::{RunDriver, RunState, may_pass};

/// Of these a worker gets what its profile has.
const WORKER_TOOLSETS: &str = "terminal,file,web,skills,todo";

impl RunDriver<'_> {
    /// Gives `None` if the run was stopped before anything of it began.
    pub(super) async fn start(&self, state: RunState) -> Result<Option<AgentId>, Error> {
        let RunState { card, run, open } = state;
        if run.session_id.is_none() && open.stopping.is_some() {
            return Ok(None);
        }
        self.check_profile()?;
        let folder = self.folder(&card)?;
        let mut env = self.board.environment(&card).await?;
        env.insert("PWD".into(), folder.to_string_lossy().into_owned());
        if run.session_id.is_none() {
            let session = match &open.resumes {
                Some(author) => author.worker.session_id.clone(),
                None => self.create_session(&folder, &env).await?,
            };
            let note =
                |board: &mut Kanban| Ok(board.note_session(self.id, session, folder.clone()));
            if !self.board.change(note).await? {
                return Ok(None);
            }
        }
        let state = self.state().await?;
        let subagent = match &open.resumes {
            Some(author) => self.resume(&state, author, env).await?,
            None => self.spawn(&state, &folder, env).await?,
        };
        let note = |board: &mut Kanban| {
            board.note_subagent(self.id, subagent.clone());
            Ok(Some(subagent))
        };
        self.board.change(note).await
    }

    fn folder(&self, card: &CardRecord) -> Result<PathBuf, Error> {
        match (&card.view.workspace_path, card.view.workspace_kind) {
            (Some(folder), _) if folder.is_absolute() && folder.is_dir() => Ok(folder.clone()),
            (_, WorkspaceKind::Scratch) => Ok(self.board.scratch_folder(self.id)?),
            (folder, _) => Err(Error::invalid(format!(
                "its folder {}is not there; `{HERMES} kanban edit {} --workspace-path PATH` says \
                 where it is now",
                folder.as_ref().map(|it| format!("{} ", it.display())).unwrap_or_default(),
                self.id
            ))),
        }
    }

    async fn create_session(&self, folder: &Path, env: &Env) -> Result<SessionId, Error> {
        let RunState { card, run, open } = self.state().await?;
        let of = if run.role == RunRole::Review { "review of " } else { "" };
        let create = CreateSession {
            cwd: folder.into(),
            env: Some(env.clone()),
            title: Some(format!("{of}{}: {}", self.id, card.view.title)),
            model: open.placement.model,
            provider: open.placement.provider,
            source: Some(Source::Board),
            request_id: self.request_id(),
            ..CreateSession::default()
        };
        Ok(self.call(create).await?.session_id)
    }

    async fn resume(&self, state: &RunState, author: &Author, env: Env) -> Result<AgentId, Error> {
        let message = self.board.read(|board| board.message_to_author(self.id, author)).await?;
        // A check cannot be taken away, so one that always passes stands in.
        let check = state.open.check.clone().unwrap_or_else(|| "true".into());
        let resume = ResumeSubagent {
            subagent_id: author.worker.subagent_id.clone(),
            message: Some(message),
            budget: Some(state.card.task_budget()),
            card: Some(self.id.clone()),
            check: (state.open.check != author.check).then_some(check),
            env: Some(env),
            request_id: self.request_id(),
            ..ResumeSubagent::default()
        };
        self.call(resume).await.map(|_| author.worker.subagent_id.clone())
    }

    async fn spawn(&self, state: &RunState, folder: &Path, env: Env) -> Result<AgentId, Error> {
        let (card, role) = (&state.card, state.run.role);
        let in_worktree = card.view.workspace_kind == WorkspaceKind::Worktree;
        let starts_from = self.board.read(|board| starting_work(board, card, role)).await?;
        let shared = Task {
            budget: card.task_budget().in_force().if_any(),
            worktree: Some(in_worktree),
            starts_from: if in_worktree { starts_from } else { Vec::new() },
            ..Task::default()
        };
        let task = match role {
            RunRole::Work => self.work(state, folder, &env, shared).await?,
            RunRole::Review => self.review(card, in_worktree, shared).await?,
        };
        let spawn = Spawn {
            session_id: state.run.session_id.clone().unwrap_or_default(),
            tasks: vec![task],
            env: Some(env),
            request_id: self.request_id(),
        };
        let spawned = self.call(spawn).await?.subagent_ids.pop();
        spawned.ok_or_else(|| Error::internal("nothing was spawned"))
    }

    async fn work(
        &self,
        RunState { card, open, .. }: &RunState,
        folder: &Path,
        env: &Env,
        shared: Task,
    ) -> Result<Task, Error> {
        let mut context = self.board.read(|board| board.briefing(self.id)).await?;
        if !card.view.skills.is_empty() {
            let (home, names) = (self.peer.0.clone(), card.view.skills.clone());
            let (folder, env) = (folder.to_owned(), env.clone());
            let read = tasks::spawn_blocking(move || skills(&home, &folder, &env, &names));
            context += &read.await.map_err(Error::internal)?.map_err(Error::config)?;
        }
        let usual = if card.view.agent.is_some() { "all" } else { WORKER_TOOLSETS };
        let mut toolsets = card.toolsets.clone().unwrap_or_else(|| vec![usual.into()]);
        toolsets.push(KANBAN_WORKER.into());
        Ok(Task {
            goal: card.goal(),
            context: Some(context),
            toolsets: Some(toolsets),
            model: open.placement.model.clone(),
            max_iterations: card.max_iterations,
            check: open.check.clone(),
            setup: card.setup.clone(),
            agent: card.view.agent.clone(),
            ..shared
        })
    }

    /// In a worktree the reviewer gets a copy that is thrown away, since tests write files. In
    /// place it is read-only.
    async fn review(
        &self,
        card: &CardRecord,
        in_worktree: bool,
        shared: Task,
    ) -> Result<Task, Error> {
        let version = self.board.capture(card).await?;
        let note = |board: &mut Kanban| {
            board.note_reviewed(self.id, version);
            Ok(())
        };
        self.board.change(note).await?;
        let diff = match self.board.diff(card).await {
            Err(error) if card.view.unlanded || may_pass(&error) => return Err(error),
            diff => patches_without_secrets(diff.unwrap_or_default()),
        };
        let context = self.board.read(|board| board.review_briefing(self.id, &diff)).await?;
        Ok(Task {
            goal: format!("Review the work on this card:\n{}", card.goal()),
            context: Some(context),
            toolsets: Some(vec![KANBAN_REVIEWER.into()]),
            read_only: Some(!in_worktree),
            // An empty one keeps the project's own check from being asked of the reviewer.
            check: Some(String::new()),
            setup: card.setup.clone().filter(|_| in_worktree),
            ..shared
        })
    }
}

fn starting_work(board: &Kanban, card: &CardRecord, role: RunRole) -> Vec<StartingWork> {
    let work =
        |card: &CardRecord, usage| Some(StartingWork { worker: card.holder.clone()?, usage });
    let own = if role == RunRole::Review { WorkUsage::Copy } else { WorkUsage::Continue };
    let parents = board.ancestors(&card.view.id).into_iter();
    parents.filter_map(|parent| work(parent, WorkUsage::BuildOn)).chain(work(card, own)).collect()
}

fn skills(home: &Home, folder: &Path, env: &Env, names: &[String]) -> anyhow::Result<String> {
    let config = Settings::in_folder(home, env, folder)?.config;
    let all = Project::of(home, &config, folder).skills();
    let text =
        |name: &String| Ok(format!("\n\n{}", all.find(name)?.invocation("", &config, None)?));
    names.iter().map(text).collect()
}

/// A file such as `.env` is named without its patch, since an old secret in it is not masked.
fn patches_without_secrets(diff: Diff) -> String {
    let (mut text, mut is_hidden) = (String::new(), false);
    for part in &diff.parts {
        let files = part.files.iter().flat_map(|file| file.from.iter().chain([&file.path]));
        let secret = Vec::from_iter(files.filter(|path| is_secret_file(Path::new(path))));
        for line in part.patch.split_inclusive('\n') {
            let is_header = line.starts_with("diff --git ");
            if is_header {
                is_hidden = secret.iter().any(|path| line.contains(*path));
            }
            text.extend((is_header || !is_hidden).then_some(line));
        }
    }
    text.extend(diff.truncated.then_some("[Some files were left out for their size.]\n"));
    text
}
