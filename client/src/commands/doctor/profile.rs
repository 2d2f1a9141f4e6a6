//! Checks of the profile: its config, model, daemon, journal and skills.

use hermes_home::{lock, skills};
use hermes_proto::VERSION;
use hermes_proto::methods::{GetRoute, ListSessions, TestModel};
use hermes_sys::process::ProcessInfo;

use super::{DoctorContext, Finding, machine};
use crate::commands::config::check::{self, FindingKind};
use crate::commands::setup::window;
use crate::view::format;

pub fn config(context: &DoctorContext) -> Vec<Finding> {
    let edit = context.fix_command("config edit");
    let found = match check::findings(&context.home, &context.settings) {
        Ok(found) => found,
        Err(error) => return vec![Finding::error(format!("{error:#}"), edit)],
    };
    let (ignored, found): (Vec<_>, Vec<_>) =
        found.into_iter().partition(|f| f.kind == FindingKind::NotActedOn);
    let convert = |found: check::ConfigFinding| match (found.kind, found.line) {
        (FindingKind::Permissions, _) => None,
        (FindingKind::Error, _) => {
            Some(Finding::error(found.message, "correct the file at that place"))
        }
        (_, Some(line)) => Some(Finding::warning(format!("line {line}: {}", found.message), &edit)),
        (_, None) => Some(Finding::warning(found.message, &edit)),
    };
    let mut findings: Vec<_> = found.into_iter().filter_map(convert).collect();
    if findings.is_empty() {
        let state = if context.home.config().exists() { "is valid" } else { "is not written yet" };
        findings.push(Finding::ok(format!("{} {state}", format::path(&context.home.config()))));
    }
    if !ignored.is_empty() {
        let (keys, list) =
            (format::count(ignored.len(), "key"), context.fix_command("config check"));
        findings.push(Finding::ok(format!("{keys} only for the Python program; to list, {list}")));
    }
    findings
}

pub async fn model(context: &DoctorContext) -> Vec<Finding> {
    let Ok(settings) = &context.settings else { return vec![Finding::skipped("a valid config")] };
    let Some(daemon) = context.daemon() else { return vec![Finding::skipped("the daemon")] };
    let failed = |error: anyhow::Error| {
        let message = format!("{error:#}");
        let cause =
            if crate::daemon::lacks_model(&error) { "no model is set up" } else { &message };
        Finding::error(cause, context.fix_command("setup"))
    };
    let route = match daemon.call(GetRoute { env: Some(daemon.env()), candidate: None }).await {
        Ok(route) => route,
        Err(error) => return vec![failed(error)],
    };
    let key =
        route.key_source.as_ref().map_or("no key".into(), |from| format!("the key in {from}"));
    let untested = if context.online { "" } else { " (--online tests it)" };
    let mut findings =
        vec![Finding::ok(format!("{} at {}, with {key}{untested}", route.model, route.base_url))];
    let to_warning = |problem| Finding::warning(problem, context.fix_command("config edit"));
    findings.extend(route.fallback_problems.iter().map(to_warning));
    let saved = hermes_home::config::Settings::load(&context.home, &Default::default());
    if let Some(source) = route.key_source.filter(|source| settings.env.contains_key(source))
        && saved.is_ok_and(|saved| saved.env.value(&source).is_none())
    {
        let message = format!("{source} is only in your shell, so a crash would pause work");
        findings
            .push(Finding::warning(message, context.fix_command(&format!("config set {source}"))));
    }
    if context.online {
        match daemon.call(TestModel { env: Some(daemon.env()), candidate: None }).await {
            Ok(tested) => {
                findings.push(Finding::ok(window::verdict(&tested)));
                findings
                    .extend(window::problem(&tested).map(|(why, fix)| Finding::warning(why, fix)));
            }
            Err(error) => findings.push(failed(error)),
        }
    }
    findings
}

pub fn daemon(context: &DoctorContext) -> Vec<Finding> {
    let (start, restart) =
        (context.fix_command("daemon start"), context.fix_command("daemon restart"));
    vec![match (&context.daemon, lock::holder(&context.home)) {
        (None, _) => Finding::warning("it was stopped, so unfinished work is paused", start),
        (Some(Err(error)), Some(_)) => Finding::error(format!("{error:#}"), restart),
        (Some(Err(error)), None) => {
            Finding::error(format!("{error:#}"), format!("remove that cause, then {start}"))
        }
        (_, None) => {
            let log = format::path(&context.home.log());
            Finding::error("it started, and has gone again", format!("read {log}"))
        }
        (_, Some(holder)) if holder.version != VERSION => {
            let message = format!("it is version {}, and this client is {VERSION}", holder.version);
            Finding::warning(message, restart)
        }
        (_, Some(holder)) if is_replaced(holder.pid) => {
            Finding::warning("it runs a program that has since been replaced", restart)
        }
        (_, Some(holder)) => Finding::ok(format!("version {VERSION}, pid {}", holder.pid)),
    }]
}

fn is_replaced(pid: u32) -> bool {
    ProcessInfo::of(pid.cast_signed()).is_some_and(|process| process.is_program_replaced())
}

/// A daemon checks the journal as it starts, and does not start on a damaged one.
pub async fn journal(context: &DoctorContext) -> Vec<Finding> {
    let Some(daemon) = context.daemon() else { return vec![Finding::skipped("the daemon")] };
    let path = format::path(&context.home.journal());
    let Ok(file) = context.home.journal().metadata() else {
        let fix =
            format!("put it back, or start a new one: {}", context.fix_command("daemon restart"));
        return vec![Finding::error(format!("{path} is gone, though the daemon has it open"), fix)];
    };
    vec![match daemon.call(ListSessions { limit: Some(100), ..Default::default() }).await {
        Ok(_) => Finding::ok(format!("{path} can be read, {}", machine::size(file.len()))),
        Err(error) => Finding::error(
            format!("{path} cannot be read: {error:#}"),
            "stop the daemon, then restore a backup or rescue it with `sqlite3 .recover`",
        ),
    }]
}

pub fn skills(context: &DoctorContext) -> Vec<Finding> {
    let Ok(settings) = &context.settings else { return vec![Finding::skipped("a valid config")] };
    let catalog = skills::discover(&context.home, &settings.config);
    let broken = catalog.broken.iter().map(|broken| {
        let message = format!("{} is left out: {}", format::path(&broken.path), broken.error);
        Finding::warning(message, "correct that file, or remove its folder")
    });
    [Finding::ok(format::count(catalog.skills.len(), "skill"))].into_iter().chain(broken).collect()
}
