//! Decides whether a call may run, must ask a person, or is refused whatever the policy.
//!
//! This guards against mistakes. It is no boundary: a script can do what its command line hides.

#[cfg(test)]
mod cases;
mod files;
mod git;
mod inline;
mod options;
mod permissions;
mod programs;
mod protected_paths;
mod publishing;
mod read_only;
mod redirects;
mod rules;
mod script;
pub mod syntax;
mod targets;
mod word;
mod worktree;
mod wrappers;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, ensure};
use hermes_changes::{CommandTargets, list_paths, size_limit};
use hermes_core::tool::{Output, Question};
use hermes_home::config::Config;
use hermes_home::pattern;
use hermes_home::trust::TRUST_FILE;
use hermes_proto::event::BlockedBy;
use hermes_proto::text::{head, one_line};
use hermes_proto::tool_rule::{RuleTarget, ToolRule};
use hermes_sys::tasks;

pub use self::inline::{InlineVerdict, inline_command, inline_simple_commands};
pub use self::permissions::{Permissions, ensure_not_denied};
use self::protected_paths::ProtectedPaths;
use self::rules::Rule;
use self::script::{ShellContext, Stream};
use crate::call::recording;
use crate::files::access::{absolute, inspect, run_read_only, shell_home};
use crate::{Arguments, Context, ToolOutcome};

/// A longer command is examined on a blocking thread.
const MAX_INLINE_BYTES: usize = 2048;
const MAX_SHOWN_CHANGE_BYTES: usize = 4000;

/// Checks a shell command. None lets it run.
pub async fn command(
    cx: &Context<'_>,
    text: &str,
    workdir: Option<&str>,
) -> Result<Option<ToolOutcome>> {
    Ok(command_with_targets(cx, text, workdir).await?.err())
}

/// Like [`command`], but for a command that may run it returns the files that the command names,
/// or none if it plainly changes nothing.
pub async fn command_with_targets(
    cx: &Context<'_>,
    text: &str,
    workdir: Option<&str>,
) -> Result<Result<Option<CommandTargets>, ToolOutcome>> {
    let mut context = shell_context(cx);
    let mut shown = text.to_owned();
    if let Some(workdir) = workdir {
        context.cwd = absolute(cx, workdir)?;
        shown = format!("# in {}\n{text}", context.cwd.display());
    }
    let owned = text.to_owned();
    let analysis = analyze(text.len(), move || script::analyze(&owned, &Stream::Nothing, &context));
    let (mut analysis, mut targets) = (analysis.await?, CommandTargets::default());
    // The kernel keeps a read-only agent from this machine's files, but not from a server's.
    let publishes = analysis.findings.iter().any(|(rule, _)| *rule == Rule::Publish);
    ensure!(
        !(cx.read_only && (analysis.pushes || publishes)),
        "not run: you are read-only, and this would change a remote repository or registry"
    );
    if analysis.written.is_empty() {
        // A bare redirect or assignment is a command too.
        analysis.written.push(text.trim().to_owned());
    }
    let permissions = Permissions::of(cx);
    if permissions.limits(RuleTarget::Read) {
        let patterns = analysis.reads.clone();
        let expand = move || Vec::from_iter(patterns.iter().filter_map(|it| targets::matches(it)));
        analysis.reads.extend(tasks::spawn_blocking(expand).await?.concat());
    }
    let against = permissions.against_script(&analysis, text);
    let is_store =
        |path: &PathBuf| path.ends_with(TRUST_FILE) && protected_paths(cx).is_trust_store(path);
    if analysis.writes.iter().any(|(_, path)| is_store(path)) {
        analysis.refusal = Some(GIVES_TRUST);
    }
    if let Some(reach) = recording::reach(cx).filter(|_| !analysis.writes.is_empty()) {
        let (writes, protected, size_limit) =
            (std::mem::take(&mut analysis.writes), protected_paths(cx), size_limit(cx.config));
        let resolving = tasks::spawn_blocking(move || {
            let targets = targets::resolve(&writes, &protected, reach);
            (list_paths(targets.unrecoverable(size_limit), &protected.workspace), targets)
        });
        let unrecoverable;
        (unrecoverable, targets) = resolving.await?;
        if !unrecoverable.is_empty() {
            analysis.findings.push((Rule::NoUndo, text.trim().into()));
            shown = format!("# no undo for {}\n{shown}", one_line(&unrecoverable, 400));
        }
    }
    targets.discards = analysis.discards;
    let verdict = judge(&analysis, text, cx.config);
    let only_reads = analysis.only_reads && read_only::has_original_variables(cx.shell);
    let targets = (!only_reads).then_some(targets);
    Ok(outcome(cx, "terminal", verdict, &against, || shown).map_or(Ok(targets), Err))
}

/// Checks what is typed into the running command `program`, if that is a shell or the like.
pub async fn input(cx: &Context<'_>, program: &str, data: &str) -> Result<Option<ToolOutcome>> {
    let (context, owned, typed) = (shell_context(cx), program.to_owned(), data.to_owned());
    let analysis = analyze(program.len() + data.len(), move || typed_into(&owned, typed, &context));
    let (analysis, permissions) = (analysis.await?, Permissions::of(cx));
    let (verdict, against) =
        (judge(&analysis, data, cx.config), permissions.against_script(&analysis, data));
    Ok(outcome(cx, "terminal", verdict, &against, || format!("# typed into {program}\n{data}")))
}

/// Checks a file that a tool is about to read. None lets it go ahead.
pub async fn file_read(cx: &Context<'_>, path: &Path) -> Result<Option<ToolOutcome>> {
    let (permissions, given) = (Permissions::of(cx), path.to_owned());
    if !permissions.limits(RuleTarget::Read) {
        return Ok(None);
    }
    let real = run_read_only(cx, move |files| inspect(files, &given)).await?.path;
    let against = permissions.against_reading(&[path, &real]);
    Ok(outcome(cx, "", Verdict::Run, &against, || format!("# reads {}", path.display())))
}

/// Checks the hosts, agents, skills or tools that a call names. None lets it go ahead.
pub fn names(
    cx: &Context<'_>,
    target: RuleTarget,
    names: &[&str],
    shown: impl FnOnce() -> String,
) -> Option<ToolOutcome> {
    let permissions = Permissions::of(cx);
    let against = names.iter().flat_map(|name| permissions.against_name(target, name));
    outcome(cx, "", Verdict::Run, &Vec::from_iter(against), shown)
}

/// Checks a change that a file tool is about to make. None lets it go ahead.
pub fn file_changes(
    cx: &Context<'_>,
    paths: &BTreeSet<PathBuf>,
    description: impl FnOnce() -> String,
) -> Option<ToolOutcome> {
    if let Some(bounds) = cx.bounds
        && let Some(path) = paths
            .iter()
            .map(|path| hermes_home::normalize(path))
            .find(|path| bounds.is_off_limits(path))
    {
        let (own, path) = (bounds.counterpart(&path), path.display());
        let cause =
            format!("nothing was changed: {path} is outside your worktree; use {}", own.display());
        return Some(Output::error(cause).into());
    }
    let protected = protected_paths(cx);
    if paths.iter().any(|path| protected.is_trust_store(path)) {
        return Some(Output::blocked("", BlockedBy::Rule, GIVES_TRUST).into());
    }
    let rules = paths.iter().filter_map(|path| protected.rule_for_writing(path));
    let rules: BTreeSet<Rule> = rules.filter(|rule| !allowed(*rule, cx.config)).collect();
    let verdict = if rules.is_empty() { Verdict::Run } else { Verdict::Ask(rules) };
    let permissions = Permissions::of(cx);
    let against = Vec::from_iter(paths.iter().flat_map(|path| permissions.against_editing(path)));
    outcome(cx, "", verdict, &against, || {
        // The files come first, so that no cut hides one.
        let guarded = paths.iter().filter(|path| protected.rule_for_writing(path).is_some());
        let heading: String =
            guarded.map(|path| format!("# changes {}\n", path.display())).collect();
        let whole = cx.masker.mask(&description()).into_owned();
        match head(&whole, MAX_SHOWN_CHANGE_BYTES) {
            shown if shown == whole => heading + shown,
            shown => format!("{heading}{shown}\n[and {} more bytes]", whole.len() - shown.len()),
        }
    })
}

/// Checks a write to memory or skills that the config's `key` wants approved.
/// The key also names the rule.
pub fn persistent_write(
    cx: &Context<'_>,
    tool: &str,
    key: &str,
    arguments: &Arguments,
) -> Option<ToolOutcome> {
    let reason = format!("later sessions will read this, and {key} is on");
    named_rule(cx, key, &reason, || format!("{tool} {arguments}"))
}

/// Checks a call that is no command and falls under `rule`. `shown` is what a person sees of it.
pub fn named_rule(
    cx: &Context<'_>,
    rule: &str,
    reason: &str,
    shown: impl FnOnce() -> String,
) -> Option<ToolOutcome> {
    let is_listed = cx.config.command_allowlist.iter().any(|entry| pattern::matches(entry, rule));
    (!cx.approved && !is_listed).then(|| {
        ToolOutcome::Ask(Question {
            command: shown(),
            reason: reason.to_owned(),
            rules: vec![rule.to_owned()],
            ..Question::default()
        })
    })
}

/// Every simple command of a script, as the rules see them.
pub fn simple_commands(cx: &Context<'_>, text: &str) -> Vec<String> {
    script::analyze(text, &Stream::Nothing, &shell_context(cx)).commands
}

/// Whether no hook may approve a call under this rule, since the call could widen an agent's rights.
pub fn only_a_person_lifts(rule: &str) -> bool {
    [Rule::HermesConfig.name(), Rule::ProjectHooks.name()].contains(&rule)
        || rule.starts_with(hermes_core::tool::LEAVE_SANDBOX)
}

const GIVES_TRUST: &str = "it changes which projects are trusted, and only a person may do that";

/// Whether `command_allowlist` has the `rule` by which `command` leaves the sandbox. A wildcard covers
/// only plain words, so that `git push*` does not let a second command out.
pub fn lets_leave_sandbox(config: &Config, rule: &str, command: &str) -> bool {
    let is_plain = command.trim().chars().all(|c| c.is_alphanumeric() || " +,-./:=@_".contains(c));
    let covers = |entry: &String| {
        is_plain
            && entry.starts_with(hermes_core::tool::LEAVE_SANDBOX)
            && pattern::matches(entry, rule)
    };
    config.command_allowlist.iter().any(|entry| entry == rule || covers(entry))
}

/// What the analysis of a script found.
#[derive(Debug, Default)]
struct Analysis {
    /// The rules that apply, each with the simple command that it applies to.
    findings: Vec<(Rule, Arc<str>)>,
    refusal: Option<&'static str>,
    /// Every simple command, without quotes, and again without each wrapper such as `sudo`.
    commands: Vec<String>,
    /// Every simple command, without quotes and with its wrappers.
    written: Vec<String>,
    /// The paths on this machine that it plainly prints or copies.
    reads: Vec<PathBuf>,
    /// The paths on this machine that it changes, which may hold wildcards.
    writes: Vec<(targets::WriteEffect, PathBuf)>,
    /// Whether the script has git discard or stash uncommitted changes.
    discards: bool,
    pushes: bool,
    only_reads: bool,
}

#[derive(Debug, PartialEq)]
enum Verdict {
    Run,
    Ask(BTreeSet<Rule>),
    Refuse(String),
}

async fn analyze(
    size: usize,
    work: impl FnOnce() -> Analysis + Send + 'static,
) -> Result<Analysis> {
    Ok(if size <= MAX_INLINE_BYTES { work() } else { tasks::spawn_blocking(work).await? })
}

/// Finds the rules that apply to the input, and did not already apply to the program itself.
fn typed_into(program: &str, data: String, context: &ShellContext) -> Analysis {
    let before = script::analyze(program, &Stream::Nothing, context);
    let mut after = script::analyze(program, &Stream::Text(data), context);
    // One line of a longer construct does not parse.
    after.findings.retain(|found| found.0 != Rule::Unparsed && !before.findings.contains(found));
    after.written.retain(|command| !before.written.contains(command));
    after.commands.retain(|command| !before.commands.contains(command));
    after
}

fn judge(analysis: &Analysis, text: &str, config: &Config) -> Verdict {
    let text = text.trim();
    if let Some(cause) = analysis.refusal {
        return Verdict::Refuse(format!("{cause}. Hermes never runs this, under any policy"));
    }
    for denied in &config.approvals.deny {
        let lower = denied.to_lowercase();
        let mut commands = analysis.commands.iter().map(String::as_str).chain([text]);
        if commands.any(|command| pattern::matches(&lower, &command.to_lowercase())) {
            return Verdict::Refuse(format!(
                "the user forbids `{denied}` (approvals.deny); do not try it in another form"
            ));
        }
    }
    let is_listed = |command: &str| {
        // `/tmp/*` is not meant to cover `/tmp/../home`.
        let covers = |entry: &String| !command.contains("..") && pattern::matches(entry, command);
        config
            .command_allowlist
            .iter()
            .any(|entry| entry == command || entry == text || covers(entry))
    };
    let open = analysis
        .findings
        .iter()
        .filter(|(rule, command)| !allowed(*rule, config) && !is_listed(command));
    let rules: BTreeSet<Rule> = open.map(|(rule, _)| *rule).collect();
    if rules.is_empty() { Verdict::Run } else { Verdict::Ask(rules) }
}

fn allowed(rule: Rule, config: &Config) -> bool {
    config.command_allowlist.iter().any(|entry| rule.matches_name(entry))
}

/// Joins the guard's own verdict with the rules `against` the call. An approval covers the whole
/// call, so one question names all that asks.
fn outcome(
    cx: &Context<'_>,
    tool: &str,
    verdict: Verdict,
    against: &[&ToolRule],
    shown: impl FnOnce() -> String,
) -> Option<ToolOutcome> {
    let blocked = |cause: String| Some(Output::blocked(tool, BlockedBy::Rule, cause).into());
    let own = match (verdict, ensure_not_denied(against)) {
        (Verdict::Refuse(cause), _) => return blocked(cause),
        (_, Err(denial)) => return blocked(denial.to_string()),
        (Verdict::Ask(rules), _) => rules,
        (Verdict::Run, _) => BTreeSet::new(),
    };
    let (mut rules, mut reasons): (Vec<_>, Vec<_>) =
        own.iter().map(|rule| (rule.name().to_owned(), rule.reason().to_owned())).unzip();
    for ToolRule { written, file, .. } in against {
        let name = format!("ask: {written}");
        if !rules.contains(&name) && !cx.config.command_allowlist.contains(&name) {
            rules.push(name);
            reasons.push(format!("`{written}` in {} asks", file.display()));
        }
    }
    (!cx.approved && !rules.is_empty()).then(|| {
        let (command, reason) = (shown(), reasons.join("; "));
        ToolOutcome::Ask(Question { command, reason, rules, ..Question::default() })
    })
}

fn shell_context(cx: &Context<'_>) -> ShellContext {
    let mut env = cx.env.clone();
    env.retain(|name, _| !cx.shell.unset.contains(name));
    env.extend(cx.shell.exported.0.clone());
    ShellContext { protected: protected_paths(cx), cwd: cx.cwd(), env }
}

fn protected_paths(cx: &Context<'_>) -> ProtectedPaths {
    let homes = [shell_home(cx).ok(), hermes_home::user_home().ok()];
    let hooks = cx.hooks.map(|hooks| hooks.set.guard_files(cx.workspace));
    let settings = BTreeSet::from_iter(cx.config.approvals.tool_rules.iter().map(|it| &it.file));
    let in_worktree = cx.bounds.iter().flat_map(|bounds| {
        let own = settings.iter().filter(move |file| file.starts_with(&bounds.project));
        own.map(move |file| bounds.counterpart(file))
    });
    let mut guard_files = hooks.unwrap_or_default();
    guard_files.extend(in_worktree.chain(settings.iter().copied().cloned()));
    ProtectedPaths {
        user_homes: homes.into_iter().flatten().collect(),
        hermes: cx.home.own_root(),
        workspace: cx.workspace.to_owned(),
        bounds: cx.bounds.cloned(),
        guard_files,
    }
}
