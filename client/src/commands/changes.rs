//! `hermes diff`, `merge`, `discard` and `undo`

use std::fs::File;
use std::io::{BufRead, BufReader, IsTerminal};

use anyhow::{Context, Result, bail};
use hermes_proto::hint::HERMES;
use hermes_proto::ids::AgentId;
use hermes_proto::methods::{Diff, DiffPart, Discard, GetDiff, Merge, MergeStatus, Merged, Undo};
use hermes_proto::text::one_line;

use super::wait;
use crate::app::App;
use crate::daemon::{Daemon, request_id};
use crate::exit::Exit;
use crate::view::changes::{describe_undo, row};
use crate::view::format;
use crate::watch::ProgressDetail;
use crate::{ask, output, sanitize};

#[derive(clap::Args)]
#[command(arg_required_else_help = true)]
pub struct DiffArgs {
    /// A subagent, a delegation, a session or a change
    id: String,
    /// Only list the files
    #[arg(long)]
    stat: bool,
    /// For a session: all that it has changed, not only its latest change
    #[arg(long)]
    all: bool,
}

#[derive(clap::Args)]
#[command(arg_required_else_help = true)]
pub struct MergeArgs {
    /// Subagents, delegations or a session
    #[arg(required = true, value_name = "ID")]
    ids: Vec<String>,
    /// Commit the work to this new branch, and leave your files as they are
    #[arg(long, value_name = "NAME")]
    branch: Option<String>,
    /// Merge only if this succeeds on the combined files
    #[arg(long, value_name = "COMMAND")]
    check: Option<String>,
    /// Have a neutral subagent fix a conflict or a failed check
    #[arg(long)]
    reconcile: bool,
}

#[derive(clap::Args)]
#[command(arg_required_else_help = true)]
pub struct DiscardArgs {
    /// Subagents, delegations or a session
    #[arg(required = true, value_name = "ID")]
    ids: Vec<String>,
    /// Do not ask on a terminal
    #[arg(short, long)]
    yes: bool,
}

#[derive(clap::Args)]
#[command(arg_required_else_help = true)]
pub struct UndoArgs {
    /// A session (its latest change), a delegation, a subagent or a change
    id: String,
    /// Only show what would be done
    #[arg(long)]
    dry_run: bool,
    /// Undo the other files even if some were changed since
    #[arg(long)]
    partial: bool,
    /// Also take back files that somebody else has changed, or may have
    #[arg(long)]
    force: bool,
}

pub async fn diff(args: DiffArgs, app: &App) -> Result<()> {
    // A piped diff is for `git apply`, which needs it complete and byte for byte.
    let as_file = !args.stat && !app.json && !std::io::stdout().is_terminal();
    let diff = app
        .daemon()
        .await?
        .call(GetDiff { id: args.id, as_file: Some(as_file), all: args.all.then_some(true) })
        .await?;
    if let Some(path) = &diff.patch_file {
        let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
        std::fs::remove_file(path)?;
        let mut patch = BufReader::new(file);
        let mut line = String::new();
        while patch.read_line(&mut line)? > 0 {
            if line.len() > 1 << 16 {
                output::raw(std::mem::take(&mut line));
            }
        }
        output::raw(line);
    }
    app.print(&diff, |Diff { parts, truncated, notes, .. }| {
        for part in parts.iter().filter(|part| !as_file && !part.files.is_empty()) {
            if let Some(goal) = &part.goal {
                outln!("# {}: {}", part.id, one_line(goal, 200));
            }
            match args.stat {
                true => part.files.iter().for_each(|file| outln!("{}", row(file))),
                false => print_patch(&part.patch),
            }
        }
        if parts.iter().all(|part| part.files.is_empty()) {
            note!("No changes.");
        } else if *truncated && !args.stat {
            note!("Some patches were left out, past 2 MiB in all; into a pipe, all are printed.");
        }
        notes.iter().for_each(|note| note!("{note}"));
    })?;
    if as_file && diff.incomplete { Err(Exit::Failed.into()) } else { Ok(()) }
}

pub async fn merge(args: MergeArgs, app: &App) -> Result<()> {
    let daemon = app.daemon().await?;
    let MergeArgs { ids, branch, check, reconcile } = args;
    let env = Some(daemon.env());
    let merge = Merge { ids, branch, check, reconcile: Some(reconcile), env, ..Merge::default() };
    let mut merged = attempt(&daemon, &merge).await?;
    if let Some(id) = &merged.reconciler_id {
        reconciled(&daemon, id).await?;
        merged = attempt(&daemon, &Merge { reconcile: None, ..merge }).await?;
    }
    app.print(&merged, |merged| print_merged(&daemon, merged, reconcile))?;
    let left_out = merged.status == MergeStatus::Nothing && !merged.notes.is_empty();
    match merged.status {
        MergeStatus::Merged | MergeStatus::Nothing if !left_out => Ok(()),
        _ => Err(Exit::Failed.into()),
    }
}

async fn attempt(daemon: &Daemon, merge: &Merge) -> Result<Merged> {
    let merge = Merge { request_id: request_id(), ..merge.clone() };
    loop {
        let merged = daemon.call(merge.clone()).await?;
        if merged.status != MergeStatus::Running {
            return Ok(merged);
        }
        note!("Still at it. The merge goes on if you leave, and `{HERMES} stop ID` ends it.");
    }
}

async fn reconciled(daemon: &Daemon, id: &AgentId) -> Result<()> {
    note!(
        "The work does not fit together, so {id} reconciles it. If you leave, merge again later."
    );
    if wait::wait(daemon, &[id.to_string()], ProgressDetail::Quiet, None, None)
        .await?
        .verdict()
        .is_err()
    {
        let logs = daemon.hint(format!("logs {id}"));
        bail!("{id} could not reconcile the work, and nothing was merged; see `{logs}`");
    }
    Ok(())
}

fn print_merged(daemon: &Daemon, merged: &Merged, reconciled: bool) {
    merged.files.iter().for_each(|file| outln!("{}", row(file)));
    let who = format::short_list(&merged.subagent_ids);
    let advice = if reconciled { "" } else { "; --reconcile has a subagent fix that" };
    match (merged.status, &merged.change_id, &merged.branch) {
        (MergeStatus::Merged, _, None) if merged.files.is_empty() => {
            outln!("The work of {who} changes no file, so there is nothing to land or to undo.");
        }
        (MergeStatus::Merged, Some(id), _) => {
            let undo = daemon.hint(format!("undo {id}"));
            outln!("Merged {who}, uncommitted; `{undo}` takes it back.");
        }
        (MergeStatus::Merged, _, Some(branch)) => outln!("Committed {who} to the branch {branch}."),
        (MergeStatus::Conflict, ..) => {
            let all = |ids: &[AgentId]| Vec::from_iter(ids.iter().map(AgentId::as_str)).join(" ");
            for path in &merged.conflicts {
                let whose = merged.conflicting.get(path).map(|ids| format!(" ({})", all(ids)));
                outln!("conflict  {}{}", sanitize::line(path), whose.unwrap_or_default());
            }
            note!("Nothing was merged, because of conflicts{advice}.");
            if !merged.mergeable.is_empty() {
                note!("These fit together, and can be merged by name: {}", all(&merged.mergeable));
            }
        }
        (MergeStatus::CheckFailed, ..) => {
            outln!("{}", merged.check_output.as_deref().unwrap_or_default());
            note!("Nothing was merged, because the check failed{advice}.");
        }
        _ => outln!("Nothing to merge."),
    }
    merged.notes.iter().for_each(|note| note!("{note}"));
}

pub async fn discard(args: DiscardArgs, app: &App) -> Result<()> {
    let daemon = app.daemon().await?;
    if !args.yes && std::io::stdin().is_terminal() && std::io::stderr().is_terminal() {
        for id in &args.ids {
            // Work that cannot be read can be discarded all the same.
            let diff = daemon
                .call(GetDiff { id: id.clone(), ..GetDiff::default() })
                .await
                .unwrap_or_default();
            for DiffPart { id, goal, files, .. } in
                diff.parts.iter().filter(|part| part.goal.is_some())
            {
                note!(
                    "{id}: {} ({})",
                    one_line(goal.as_deref().unwrap_or_default(), 70),
                    format::count(files.len(), "changed file")
                );
            }
            diff.notes.iter().for_each(|note| note!("{note}"));
        }
        ask::confirm("Delete these worktrees for good, with all that is in them?")?;
    }
    let done = daemon.call(Discard { ids: args.ids, card: None }).await?;
    app.print(&done, |done| match &done.discarded[..] {
        [] => outln!("Nothing to discard."),
        ids => outln!("Discarded the work of {}.", format::short_list(ids)),
    })
}

pub async fn undo(args: UndoArgs, app: &App) -> Result<()> {
    let daemon = app.daemon().await?;
    let (dry_run, partial, force) = (Some(args.dry_run), Some(args.partial), Some(args.force));
    let mut params = Undo { id: args.id, dry_run, partial, force, ..Undo::default() };
    let can_ask = std::io::stdin().is_terminal() && std::io::stderr().is_terminal() && !app.json;
    if can_ask && !args.dry_run && !args.force {
        let planned = daemon.call(Undo { dry_run: Some(true), ..params.clone() }).await?;
        if crate::view::changes::needs_question(&planned, &params) {
            note!("{}:", crate::view::changes::UNNAMED);
            planned.unnamed.iter().for_each(|path| note!("  {}", crate::sanitize::line(path)));
            let answer = crate::ask::line("Take them back too? [y/N]")?.to_lowercase();
            params.keep_unnamed = Some(!matches!(&*answer, "y" | "yes"));
        }
    }
    let undone = daemon.call(Undo { request_id: request_id(), ..params }).await?;
    app.print(&undone, |undone| {
        describe_undo(undone, |id| daemon.hint(format!("undo {id}")))
            .iter()
            .for_each(|line| outln!("{line}"));
    })?;
    let would_fail = args.dry_run && !args.partial && !undone.refused.is_empty();
    if would_fail { Err(Exit::Failed.into()) } else { Ok(()) }
}

pub fn print_patch(patch: &str) {
    let patch = sanitize::text(patch);
    let is_coloured = std::io::stdout().is_terminal() && crate::view::text::wants_color();
    output::raw(if is_coloured { coloured(&patch) } else { patch.into() });
}

fn coloured(patch: &str) -> String {
    let paint = |line: &str| match line.as_bytes() {
        [b'd', b'i', b'f', b'f', ..]
        | [b'+', b'+', b'+', b' ', ..]
        | [b'-', b'-', b'-', b' ', ..] => {
            format!("\x1b[1m{line}\x1b[0m\n")
        }
        [b'+', ..] => format!("\x1b[32m{line}\x1b[0m\n"),
        [b'-', ..] => format!("\x1b[31m{line}\x1b[0m\n"),
        [b'@', ..] => format!("\x1b[36m{line}\x1b[0m\n"),
        _ => format!("{line}\n"),
    };
    patch.lines().map(paint).collect()
}
