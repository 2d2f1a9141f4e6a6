//! Recording what a call changes in files, for an undo and for `files_changed`.

use std::time::Duration;

use anyhow::{Context as _, Result};
use hermes_backend::LeftoverWatch;
use hermes_changes::{CommandTargets, EditAuthor, HostAccess, RecordedChanges, Recording};
use hermes_core::file_list::{MAX_FILES, shortened};
use hermes_core::scope::Scope;
use hermes_core::shell_state::ProcessIdentity;
use hermes_core::tool::Output;
use hermes_sys::tasks;

use crate::Context;

/// A stopped agent waits no longer for its last scan, which then ends by itself.
const WAIT_AFTER_STOP: Duration = Duration::from_secs(2);

/// Which files are recorded, if any. Work in a subagent's worktree is discarded, not undone.
pub fn reach(cx: &Context<'_>) -> Option<HostAccess> {
    let reach = HostAccess::under(cx.config).filter(|_| !cx.read_only)?;
    let Some(bounds) = cx.bounds else { return Some(reach) };
    bounds.folder().ends_with(cx.session.as_str()).then_some(HostAccess::Workspace)
}

/// Calls `ToolHost::begin` for a call that may change files, and says whose changes they will be.
pub async fn begin_change(
    cx: &Context<'_>,
    process: Option<ProcessIdentity>,
) -> Result<Option<EditAuthor>> {
    Ok(author(cx, cx.host.begin(process).await?))
}

fn author(cx: &Context<'_>, scopes: Vec<Scope>) -> Option<EditAuthor> {
    reach(cx).map(|reach| EditAuthor::new(cx.agent, scopes, cx.workspace, reach, cx.config))
}

/// Begins a program whose changes a scan has to find. `targets` is none if it can change nothing.
pub async fn begin_command(
    cx: &Context<'_>,
    process: Option<ProcessIdentity>,
    targets: Option<CommandTargets>,
    background: bool,
) -> Result<Recording> {
    if let Some(bounds) = cx.bounds.filter(|_| targets.as_ref().is_some_and(|it| it.discards)) {
        bounds.note_discard().context("not run: cannot write to the worktree's folder")?;
    }
    record(cx, begin_change(cx, process).await?.zip(targets), background).await
}

/// Records what changes while a call waits for a process that has begun already.
pub async fn begin_wait(cx: &Context<'_>, background: bool) -> Result<Recording> {
    let author = author(cx, cx.host.scopes().await);
    record(cx, author.zip(Some(CommandTargets::default())), background).await
}

async fn record(
    cx: &Context<'_>,
    what: Option<(EditAuthor, CommandTargets)>,
    background: bool,
) -> Result<Recording> {
    let Some((author, targets)) = what else { return Ok(Recording::default()) };
    let recorder = cx.changes.undo.recorder.clone();
    let beginning =
        tasks::spawn_blocking(move || recorder.begin_command(author, &targets, background));
    let recording = cx
        .cancel
        .run_until_cancelled(beginning)
        .await
        .context("not run: the agent was stopped")??;
    recording.warnings.iter().for_each(|warning| cx.host.warn(warning.clone()));
    Ok(recording)
}

/// Adds to a call's output what it changed, and what no undo will cover.
pub async fn finish(cx: &Context<'_>, recording: Recording, output: Output) -> Output {
    finish_command(cx, recording, None, output).await
}

/// Like [`finish`], but goes on recording what the command left running, as a background process.
pub async fn finish_command(
    cx: &Context<'_>,
    mut recording: Recording,
    leftovers: Option<LeftoverWatch>,
    mut output: Output,
) -> Output {
    let mut warnings = std::mem::take(&mut recording.warnings);
    if recording.is_open() {
        let given_up = async {
            cx.cancel.cancelled().await;
            tokio::time::sleep(WAIT_AFTER_STOP).await;
        };
        let finishing = tasks::spawn_blocking(move || {
            if let Some(leftovers) = leftovers {
                leftovers.hold(Box::new(recording.continue_in_background()));
            }
            recording.finish()
        });
        let RecordedChanges { files, warnings: more } = tokio::select! {
            recorded = finishing => recorded.unwrap_or_default(),
            () = given_up => RecordedChanges::default(),
        };
        output.files_changed.extend(shortened(files, MAX_FILES));
        more.iter().for_each(|warning| cx.host.warn(warning.clone()));
        warnings.extend(more);
    }
    with_warnings(output, &warnings)
}

pub fn with_warnings(mut output: Output, warnings: &[String]) -> Output {
    if !warnings.is_empty() {
        output.warning = Some(warnings.join(" "));
    }
    output
}
