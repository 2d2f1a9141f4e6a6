//! The task of a subagent that resolves the conflicts of a merge, and the commands of the tasks that went into it.

use std::fmt::Write as _;

use anyhow::Result;
use hermes_proto::ids::AgentId;
use hermes_proto::methods::Merged;
use hermes_proto::subagent::Task;
use hermes_proto::text::one_line;

use crate::SessionAgents;
use crate::worktrees::PRESENT;

pub fn reconciler(family: &SessionAgents, failed: &Merged, check: Option<&str>) -> Result<Task> {
    let ids = &failed.subagent_ids;
    let mut context = String::from(
        "These tasks were done apart, and your worktree has all their changes at once, uncommitted. \
         You took no part in them: favour none, and keep what each was for.\n",
    );
    let mut checks = Vec::new();
    for id in ids {
        let (spec, entry) = (family.spec(id)?, family.state(id)?.entry());
        let report = one_line(entry.map_or("", |entry| &entry.summary), 1500);
        write!(context, "\n{id}\nGoal: {}\nReport: {report}\n", family.goal(spec))?;
        checks.extend(spec.check.as_deref());
    }
    if !failed.conflicts.is_empty() {
        write!(
            context,
            "\nThese files conflict: {}. In a text file, markers set `{PRESENT}` (the user's files \
             and the tasks before) against one task. Where there are none, a file was deleted, moved \
             or is binary, and one version stands.\n",
            failed.conflicts.join(", ")
        )?;
    }
    if let Some(output) = &failed.check_output {
        write!(context, "\nTogether they fail the check:\n{output}\n")?;
    }
    let no_markers =
        format!("! git grep --untracked -nE '^(<{{7}} {PRESENT}|>{{7}} s[ae]-)' -- :/");
    let checks = distinct([&*no_markers].into_iter().chain(checks).chain(check));
    let names = Vec::from_iter(ids.iter().map(AgentId::as_str)).join(", ");
    Ok(Task {
        goal: format!("Reconcile the work of {names}, so that it can be merged again"),
        context: Some(context),
        check: all_of(&checks),
        setup: all_of(&setups(family, ids)),
        worktree: Some(true),
        reconciles: ids.clone(),
        ..Task::default()
    })
}

/// Returns the setup commands of the tasks that succeeded, since only their commands are known to
/// have been allowed.
pub fn setups<'a>(family: &'a SessionAgents, ids: &[AgentId]) -> Vec<&'a str> {
    let specs = ids.iter().filter(|id| family.has_succeeded(id)).flat_map(|id| family.spec(id));
    distinct(specs.filter_map(|spec| spec.setup.as_deref()))
}

fn distinct<'a>(commands: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    let mut seen = std::collections::HashSet::new();
    commands.filter(|command| seen.insert(*command)).collect()
}

/// Builds one command that runs each in a shell of its own, until one fails.
fn all_of(commands: &[&str]) -> Option<String> {
    let each = Vec::from_iter(commands.iter().map(|command| format!("(\n{command}\n)")));
    (!each.is_empty()).then(|| each.join(" && "))
}
