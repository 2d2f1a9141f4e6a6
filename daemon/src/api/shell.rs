//! A person's own commands in a session, and the saved output of any command.

use std::collections::HashMap;
use std::io::{Read, Seek, SeekFrom};
use std::sync::Mutex;

use anyhow::{Context, Result};
use hermes_backend::capture::{FILE_PREFIX, OutputCapture};
use hermes_core::tree::Tree;
use hermes_home::secrets::{Masker, Secret};
use hermes_proto::error::{Error, Kind};
use hermes_proto::ids::{AgentId, SessionId};
use hermes_proto::input::ShellResult;
use hermes_proto::methods::*;
use hermes_sys::sync::lock;
use tokio_util::sync::CancellationToken;

use super::{Api, Caller};
use crate::agent::SessionContext;
use crate::session::OnSaveFailure::Retry;
use crate::session::RootFolder;

const MAX_COMMAND_BYTES: usize = 64 << 10;
const MIN_OUTPUT_BYTES: usize = 1000;
/// The answer waits this long for the end, so that a prompt sent right after it has the result.
const QUICK_COMMAND: std::time::Duration = std::time::Duration::from_millis(500);
const PAGE_BYTES: u64 = 1 << 20;

/// The running commands of people, by the id that marks their processes.
#[derive(Default)]
pub struct PersonShells(Mutex<HashMap<AgentId, (SessionId, CancellationToken)>>);

impl PersonShells {
    pub fn contains(&self, marker: &AgentId) -> bool {
        lock(&self.0).contains_key(marker)
    }

    pub fn stop(&self, session: &SessionId) {
        lock(&self.0).values().filter(|(of, _)| of == session).for_each(|(_, stop)| stop.cancel());
    }
}

/// One command of a person, from its commit to its result.
struct PersonShell {
    api: Api,
    session: SessionId,
    /// The agent that reads the result.
    agent: AgentId,
    id: String,
    marker: AgentId,
    command: String,
    folder: RootFolder,
    context: SessionContext,
    stop: CancellationToken,
}

impl Caller {
    pub(super) async fn run_shell(&self, params: RunShell) -> Result<ShellRun, Error> {
        let RunShell { session_id, agent_id, command, env, request_id } = params;
        if command.trim().is_empty() {
            return Err(Error::invalid("the command is empty; write one after the `!`"));
        }
        if command.contains('\0') || command.len() > MAX_COMMAND_BYTES {
            return Err(Error::invalid(
                "a command is text of at most 64 KiB; run a script instead",
            ));
        }
        let session = self.session(&session_id).await?;
        let work = self.sessions().prepare(&session, env, None).await?;
        let agent = self.agent_in(&session, agent_id).await?;
        let Some(folder) = self.sessions().folder_of(&work, &agent).await? else {
            let cause = format!("{agent} has no worktree now; a message to it makes a new one");
            return Err(Error::new(Kind::WrongState, cause));
        };
        let shell = PersonShell {
            api: self.api.clone(),
            session,
            agent: agent.clone(),
            id: format!("sh-{:012x}", fastrand::u64(..1 << 48)),
            marker: AgentId::random(),
            folder,
            context: work.context().clone(),
            stop: self.api.draining().child_token(),
            command,
        };
        let (id, shown) = (shell.id.clone(), work.mask(&shell.command));
        let begin = move |tree: &mut Tree| {
            tree.once(RunShell::NAME, request_id.as_deref(), |tree| {
                tree.begin_shell(&agent, id.clone(), shown.clone());
                Ok(ShellRun { command_id: id.clone() })
            })
        };
        // It runs in a task, so that a client which leaves cannot part the commit from the command.
        let (answer, answered) = tokio::sync::oneshot::channel();
        let (sessions, ended) = (self.sessions().clone(), CancellationToken::new());
        let running = ended.clone().drop_guard();
        self.sessions().spawn_work(Box::pin(async move {
            let (api, marker) = (shell.api.clone(), shell.marker.clone());
            lock(&api.shells.0).insert(marker.clone(), (shell.session.clone(), shell.stop.clone()));
            let begun = sessions.submit_work(work, begin).await;
            // A request that is sent again gets the first answer, and runs nothing.
            let is_new = begun.as_ref().is_ok_and(|run| run.command_id == shell.id);
            _ = answer.send(begun);
            if is_new {
                shell.run().await;
            }
            lock(&api.shells.0).remove(&marker);
            drop(running);
        }));
        let run = answered.await.map_err(Error::internal)??;
        _ = tokio::time::timeout(QUICK_COMMAND, ended.cancelled()).await;
        Ok(run)
    }

    /// Resolves the id of a session's subagent. Without one, the root is meant.
    pub(super) async fn agent_in(
        &self,
        session: &SessionId,
        id: Option<AgentId>,
    ) -> Result<AgentId, Error> {
        match id {
            Some(id) => Ok(self.subagent(&id, Some(session.clone())).await?.0),
            None => Ok(session.root()),
        }
    }

    pub(super) async fn stop_shell(&self, params: StopShell) -> Result<Empty, Error> {
        self.api.shells.stop(&self.session(&params.session_id).await?);
        Ok(Empty {})
    }

    pub(super) async fn saved_output(&self, params: GetOutput) -> Result<OutputPage, Error> {
        let session = self.session(&params.session_id).await?;
        let name = params.path.file_name().unwrap_or_default();
        let path = self.api.home().session_files(&session).join(name);
        let is_file = path.symlink_metadata().is_ok_and(|file| file.is_file());
        if !is_file || !name.to_string_lossy().starts_with(FILE_PREFIX) {
            let message = "the session has no such output; old ones make room for new ones";
            return Err(Error::new(Kind::NotFound, message));
        }
        let offset = params.offset.unwrap_or(0);
        let read = hermes_sys::tasks::spawn_blocking(move || {
            let (mut file, mut bytes) = (std::fs::File::open(path)?, Vec::new());
            file.seek(SeekFrom::Start(offset))?;
            file.take(PAGE_BYTES).read_to_end(&mut bytes).map(|_| bytes)
        });
        let mut bytes = read.await.map_err(Error::internal)?.context("cannot read the output")?;
        let more = bytes.len() as u64 == PAGE_BYTES;
        // The last character of a page may be incomplete, so it starts the next one.
        if more && let Some(last) = bytes.iter().rposition(|byte| byte & 0xc0 != 0x80) {
            bytes.truncate(last.max(1));
        }
        let next_offset = more.then_some(offset + bytes.len() as u64);
        Ok(OutputPage { text: String::from_utf8_lossy(&bytes).into_owned(), next_offset })
    }
}

impl PersonShell {
    async fn run(self) {
        let sessions = &self.api.sessions;
        let mut masker = self.context.masker.with(self.named_secrets());
        let result = self.capture(&mut masker).await.unwrap_or_else(|error| ShellResult {
            exit_code: -1,
            error: Some(masker.mask(&format!("{error:#}")).into_owned()),
            ..ShellResult::default()
        });
        sessions.services.backends.end_agent(&self.marker).await;
        let (id, agent) = (self.id, self.agent);
        let command = masker.mask(&self.command).into_owned();
        let finish = move |tree: &mut Tree| {
            tree.finish_shell(&agent, id.clone(), command.clone(), result.clone());
            Ok(())
        };
        // The session may have been deleted meanwhile.
        _ = sessions.call(&self.session, Retry, finish).await;
    }

    fn named_secrets(&self) -> Vec<Secret> {
        Masker::of_named_files(&self.command, &self.folder.cwd)
    }

    /// `masker` gains the secrets that the command has exported or saved.
    async fn capture(&self, masker: &mut Masker) -> Result<ShellResult> {
        let (config, sessions) = (&self.context.settings.config, &self.api.sessions);
        let process = self.folder.prepare(&self.marker, &self.command).await?;
        let (budget, files) = (
            config.tool_output.max_bytes.max(MIN_OUTPUT_BYTES),
            self.api.home().session_files(&self.session),
        );
        let watcher = sessions.output_watcher(&self.session, &self.agent, &self.id);
        let mut capture = OutputCapture::new(masker, budget, files).watched(watcher);
        // This starts the `tool_output` events, by which clients know that even a silent command lives.
        capture.push(&[]);
        let seconds = config.terminal.longest_timeout();
        let exit =
            process.run_within(seconds, &mut |bytes| capture.push(bytes), &self.stop).await?;
        let mut captured = capture.finish();
        let exported = exit.shell.iter().flat_map(|shell| Secret::of_variables(&shell.exported));
        let new_secrets = masker.unknown(exported.chain(self.named_secrets()));
        if !new_secrets.is_empty() {
            *masker = masker.with(new_secrets);
            captured.mask_again(masker);
        }
        let error = exit.stopped.then(|| match self.stop.is_cancelled() {
            true => "it was stopped".to_owned(),
            false => format!("it was ended after {seconds} seconds"),
        });
        Ok(ShellResult {
            output: captured.text.trim_start_matches(['\n', '\r']).trim_end().into(),
            exit_code: exit.code,
            error,
            full_output_path: captured.cut.and_then(|cut| cut.file.ok()),
        })
    }
}
