//! Decides whether a call may run, must ask a person, or is refused whatever the policy.
//!
//! This guards against mistakes. It is no boundary: a script can do what its command line hides.

#[cfg(test)]
mod cases;
mod files;
mod git;
mod options;
mod pattern;
mod programs;
mod protected_paths;
mod publishing;
mod read_only;
mod redirects;
mod rules;
mod script;
mod syntax;
mod targets;
mod word;
mod worktree;
mod wrappers;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use hermes_changes::{Targets, listed, room};
use hermes_core::tool::{Output, Question};
use hermes_home::config::Config;
use hermes_proto::event::BlockedBy;
use hermes_proto::session::ApprovalKind;
use hermes_proto::text::{head, one_line};

use self::protected_paths::Places;
pub use self::read_only::only_reads;
use self::rules::Rule;
use self::script::{Scene, Stream};
use crate::call::recording;
use crate::files::access::{absolute, shell_home};
use crate::{Arguments, Context, Outcome};

/// A longer command is examined on a blocking thread.
const QUICK_COMMAND: usize = 2048;
const LONGEST_SHOWN_CHANGE: usize = 4000;

/// Checks a shell command. None lets it run.
pub async fn command(
    cx: &Context<'_>,
    text: &str,
    workdir: Option<&str>,
) -> Result<Option<Outcome>> {
    Ok(command_with_targets(cx, text, workdir).await?.err())
}

/// The same. For a command that may run, it gives the files that the command names.
pub async fn command_with_targets(
    cx: &Context<'_>,
    text: &str,
    workdir: Option<&str>,
) -> Result<Result<Targets, Outcome>> {
    let mut scene = scene(cx);
    let mut shown = text.to_owned();
    if let Some(workdir) = workdir {
        scene.cwd = absolute(cx, workdir)?;
        shown = format!("# in {}\n{text}", scene.cwd.display());
    }
    let owned = text.to_owned();
    let report = examine(text.len(), move || script::examine(&owned, &Stream::Nothing, &scene));
    let (mut report, mut targets) = (report.await?, Targets::default());
    if let Some(reach) = recording::reach(cx).filter(|_| !report.writes.is_empty()) {
        let (writes, places, room) =
            (std::mem::take(&mut report.writes), places(cx), room(cx.config));
        let resolving = tokio::task::spawn_blocking(move || {
            let targets = targets::resolve(&writes, &places, reach);
            (listed(targets.beyond_undo(room), &places.workspace), targets)
        });
        let beyond_undo;
        (beyond_undo, targets) = resolving.await?;
        if !beyond_undo.is_empty() {
            report.findings.push((Rule::NoUndo, text.trim().into()));
            shown = format!("# no undo for {}\n{shown}", one_line(&beyond_undo, 400));
        }
    }
    targets.discards = report.discards;
    Ok(outcome(cx, judge(&report, text, cx.config), || shown).map_or(Ok(targets), Err))
}

/// Checks what is typed into the running command `program`, if that is a shell or the like.
pub async fn input(cx: &Context<'_>, program: &str, data: &str) -> Result<Option<Outcome>> {
    let (scene, owned, typed) = (scene(cx), program.to_owned(), data.to_owned());
    let report = examine(program.len() + data.len(), move || typed_into(&owned, typed, &scene));
    let verdict = judge(&report.await?, data, cx.config);
    Ok(outcome(cx, verdict, || format!("# typed into {program}\n{data}")))
}

/// Checks a change that a file tool is about to make. None lets it go ahead.
pub fn file_changes(
    cx: &Context<'_>,
    paths: &BTreeSet<PathBuf>,
    description: impl FnOnce() -> String,
) -> Option<Outcome> {
    if let Some(bounds) = cx.bounds
        && let Some(path) = paths
            .iter()
            .map(|path| protected_paths::normal(path))
            .find(|path| bounds.keeps_from(path))
    {
        let (own, path) = (bounds.counterpart(&path), path.display());
        let cause =
            format!("nothing was changed: {path} is outside your worktree; use {}", own.display());
        return Some(Output::error(cause).into());
    }
    let places = places(cx);
    let rules = paths.iter().filter_map(|path| places.rule_for_writing(path));
    let rules: BTreeSet<Rule> = rules.filter(|rule| !allowed(*rule, cx.config)).collect();
    let verdict = if rules.is_empty() { Verdict::Run } else { Verdict::Ask(rules) };
    outcome(cx, verdict, || {
        // The files come first, so that no cut hides one.
        let guarded = paths.iter().filter(|path| places.rule_for_writing(path).is_some());
        let heading: String =
            guarded.map(|path| format!("# changes {}\n", path.display())).collect();
        let whole = cx.masker.mask(&description()).into_owned();
        match head(&whole, LONGEST_SHOWN_CHANGE) {
            shown if shown == whole => heading + shown,
            shown => format!("{heading}{shown}\n[and {} more bytes]", whole.len() - shown.len()),
        }
    })
}

/// Checks a write to memory or skills that the config's `key` wants approved.
/// The key also names the rule.
pub fn lasting_write(
    cx: &Context<'_>,
    tool: &str,
    key: &str,
    arguments: &Arguments,
) -> Option<Outcome> {
    let reason = format!("later sessions will read this, and {key} is on");
    named_rule(cx, key, &reason, || format!("{tool} {arguments}"))
}

/// Checks a call that is no command, and trips `rule`. `shown` is what a person sees of it.
pub fn named_rule(
    cx: &Context<'_>,
    rule: &str,
    reason: &str,
    shown: impl FnOnce() -> String,
) -> Option<Outcome> {
    let listed = cx.config.command_allowlist.iter().any(|entry| pattern::matches(entry, rule));
    (!cx.approved && !listed).then(|| {
        Outcome::Ask(Question {
            command: shown(),
            reason: reason.to_owned(),
            rules: vec![rule.to_owned()],
            ..Question::default()
        })
    })
}

/// What a look at a script turned up.
#[derive(Debug, Default)]
struct Report {
    /// Each with the simple command that trips it.
    findings: Vec<(Rule, Arc<str>)>,
    refusal: Option<&'static str>,
    /// Every simple command, without quotes, and again without each wrapper such as `sudo`.
    commands: Vec<String>,
    /// The paths on this machine that it changes, which may hold wildcards.
    writes: Vec<(targets::Effect, PathBuf)>,
    /// It has git discard or stash uncommitted changes.
    discards: bool,
}

#[derive(Debug, PartialEq)]
enum Verdict {
    Run,
    Ask(BTreeSet<Rule>),
    Refuse(String),
}

async fn examine(size: usize, work: impl FnOnce() -> Report + Send + 'static) -> Result<Report> {
    Ok(if size <= QUICK_COMMAND { work() } else { tokio::task::spawn_blocking(work).await? })
}

/// What the input adds to what the program was let through with.
fn typed_into(program: &str, data: String, scene: &Scene) -> Report {
    let before = script::examine(program, &Stream::Nothing, scene);
    let mut after = script::examine(program, &Stream::Text(data), scene);
    // One line of a longer construct does not parse.
    after.findings.retain(|found| found.0 != Rule::Unparsed && !before.findings.contains(found));
    after
}

fn judge(report: &Report, text: &str, config: &Config) -> Verdict {
    let text = text.trim();
    if let Some(cause) = report.refusal {
        return Verdict::Refuse(format!("{cause}. Hermes never runs this, under any policy"));
    }
    for denied in &config.approvals.deny {
        let lower = denied.to_lowercase();
        let mut commands = report.commands.iter().map(String::as_str).chain([text]);
        if commands.any(|command| pattern::matches(&lower, &command.to_lowercase())) {
            return Verdict::Refuse(format!(
                "the user forbids `{denied}` (approvals.deny); do not try it in another form"
            ));
        }
    }
    let listed = |command: &str| {
        // `/tmp/*` is not meant to cover `/tmp/../home`.
        let covers = |entry: &String| !command.contains("..") && pattern::matches(entry, command);
        config
            .command_allowlist
            .iter()
            .any(|entry| entry == command || entry == text || covers(entry))
    };
    let open = report
        .findings
        .iter()
        .filter(|(rule, command)| !allowed(*rule, config) && !listed(command));
    let rules: BTreeSet<Rule> = open.map(|(rule, _)| *rule).collect();
    if rules.is_empty() { Verdict::Run } else { Verdict::Ask(rules) }
}

fn allowed(rule: Rule, config: &Config) -> bool {
    config.command_allowlist.iter().any(|entry| rule.is_called(entry))
}

fn outcome(cx: &Context<'_>, verdict: Verdict, shown: impl FnOnce() -> String) -> Option<Outcome> {
    match verdict {
        Verdict::Run => None,
        Verdict::Ask(_) if cx.approved => None,
        Verdict::Ask(rules) => Some(Outcome::Ask(Question {
            kind: ApprovalKind::Command,
            command: shown(),
            reason: rules.iter().map(|rule| rule.reason()).collect::<Vec<_>>().join("; "),
            rules: rules.iter().map(|rule| rule.name().to_owned()).collect(),
            choices: Vec::new(),
        })),
        Verdict::Refuse(cause) => Some(Output::blocked("terminal", BlockedBy::Rule, cause).into()),
    }
}

fn scene(cx: &Context<'_>) -> Scene {
    let mut env = cx.env.clone();
    env.retain(|name, _| !cx.shell.unset.contains(name));
    env.extend(cx.shell.exported.0.clone());
    Scene { places: places(cx), cwd: cx.cwd(), env }
}

fn places(cx: &Context<'_>) -> Places {
    let homes = [shell_home(cx).ok(), hermes_home::user_home().ok()];
    Places {
        user_homes: homes.into_iter().flatten().collect(),
        hermes: cx.home.own_root(),
        workspace: cx.workspace.to_owned(),
        bounds: cx.bounds.cloned(),
    }
}
