//! Running a merge's check, in a worktree that is made for it and on the session's backend.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
use hermes_proto::config::Settings;
use hermes_proto::env::Env;
use hermes_proto::ids::{AgentId, SessionId};
use hermes_proto::text::tail;
use tokio_util::sync::CancellationToken;

use super::merge::Combination;
use super::worktrees::Worktree;
use super::{Changes, disk};
use crate::backend::{Backends, Command, Seat};
use crate::secrets::Masker;
use crate::shell_state::ShellState;

/// Starts the name of such a worktree, and of the agent that its commands count as.
pub const TRIAL: &str = "sa-check-";
const OUTPUT_KEPT: usize = 8000;

/// What a session's commands run with.
pub struct Bench<'a> {
    pub backends: &'a Backends,
    pub settings: &'a Settings,
    pub env: &'a Env,
    pub masker: &'a Masker,
    pub cancel: &'a CancellationToken,
}

impl Changes {
    /// Runs the commands in turn on the combined files. Gives what the first that fails printed.
    pub(super) async fn try_out(
        self: &Arc<Self>,
        combination: &Arc<Combination>,
        workspace: &Path,
        commands: &[&str],
        bench: &Bench<'_>,
    ) -> Result<Option<String>> {
        let backend = &bench.settings.config.terminal;
        ensure!(
            backend.works_in_host_folder(),
            "the `{}` backend has no worktrees to run a check in; use local or sandbox",
            backend.backend
        );
        let id = AgentId::from(format!("{TRIAL}{:08x}", fastrand::u32(..)));
        let (trial, workspace, combined) = (id.clone(), workspace.to_owned(), combination.clone());
        let made = self.work(move |changes| {
            let Combination { store, parent, files, .. } = &*combined;
            let site = parent.as_ref().map_or_else(|| store.project(), Worktree::site);
            let (fence, _) = changes.check_out(store, &trial, &workspace, &site, files, files)?;
            Ok(fence.own_workspace())
        });
        let failure = async {
            let (folder, session) = (made.await?, &combination.session);
            for command in commands {
                if let Some(failure) = bench.run(session, &id, &folder, command).await? {
                    return Ok(Some(failure));
                }
            }
            Ok(None)
        };
        let failure = failure.await;
        bench.backends.end_agent(&id).await;
        let removed = self.work(move |changes| disk::remove_tree(&changes.place(&id))).await;
        removed.unwrap_or_else(|error| tracing::warn!("{error:#}"));
        failure
    }
}

impl Bench<'_> {
    async fn run(
        &self,
        session: &SessionId,
        agent: &AgentId,
        workspace: &Path,
        text: &str,
    ) -> Result<Option<String>> {
        let Self { backends, settings, env, masker, cancel } = *self;
        let backend = backends.open(&Seat { session, agent, workspace, settings, cancel })?;
        let (env, shell) = (&*crate::worktree::environment(env), &ShellState::default());
        let command =
            Command { agent, text, workspace, env, shell, workdir: None, input: false, pty: false };
        let process = backend.prepare(command).await?;
        let seconds = settings.config.terminal.longest_timeout();
        let mut printed = Vec::new();
        let mut sink = |bytes: &[u8]| {
            printed.extend_from_slice(bytes);
            // More than is shown, so that no cut falls into a secret before it is masked.
            if printed.len() > 8 * OUTPUT_KEPT {
                printed.drain(..printed.len() - 4 * OUTPUT_KEPT);
            }
        };
        let exit = process.run_within(seconds, &mut sink, cancel).await?;
        ensure!(!cancel.is_cancelled(), "the check was stopped, and nothing was merged");
        let ending = match exit.code {
            _ if exit.stopped => {
                format!("ran for {seconds} seconds (terminal.max_foreground_timeout)")
            }
            0 => return Ok(None),
            code => format!("exited with {code}"),
        };
        let printed = masker.mask(&String::from_utf8_lossy(&printed)).into_owned();
        let account =
            format!("{}\n`{}` {ending}", tail(printed.trim_end(), OUTPUT_KEPT), masker.mask(text));
        Ok(Some(account.trim_start().into()))
    }
}
