//! What a prompt says of the workspace's repository.

use std::path::PathBuf;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use hermes_changes::{GitUser, Overview};
use hermes_core::records::AgentSpec;
use hermes_core::rendering::{escape_markers, quoted};
use hermes_home::injection_scan;
use hermes_proto::ids::{AgentId, DelegationId};
use hermes_proto::text::{head, one_line};
use hermes_sys::sync::lock;

use super::PromptInputs;

const MAX_STATUS_LINES: usize = 10;
/// Every request carries the status and the commits, so fewer lines are shown if they are long.
const MAX_LIST_BYTES: usize = 200;
const MAX_LINE_BYTES: usize = 72;
/// Siblings that start within this time share one look at the repository.
const SHARED_FOR: Duration = Duration::from_secs(5);

/// A delegation, the tasks that these siblings have waited for, and their folder.
type Siblings = (Option<DelegationId>, Vec<AgentId>, PathBuf);

static LAST_SHARED: Mutex<Option<(Siblings, Instant, Option<String>)>> = Mutex::new(None);

pub fn section(inputs: &PromptInputs) -> Option<String> {
    if !hermes_backend::reaches_workspace(&inputs.config.terminal) {
        return None;
    }
    let overview =
        inputs.changes.overview(inputs.workspace, &GitUser::of(inputs.env, inputs.config));
    let overview = overview.inspect_err(|error| tracing::debug!("{error:#}")).ok()??;
    let mut text = describe(overview);
    escape_markers(&mut text);
    Some(text)
}

/// A wide spawn would otherwise run git for every child.
pub fn shared_section(inputs: &PromptInputs, spec: &AgentSpec) -> Option<String> {
    let siblings = (spec.delegation_id.clone(), spec.after.clone(), inputs.workspace.to_owned());
    let mut last = lock(&LAST_SHARED);
    last.take_if(|(whose, at, _)| *whose != siblings || at.elapsed() > SHARED_FOR);
    let look = || {
        let text = section(inputs);
        (siblings, Instant::now(), text)
    };
    last.get_or_insert_with(look).2.clone()
}

fn describe(Overview { branch, unfinished, status, commits }: Overview) -> String {
    let branch = branch.map(|name| format!("On branch {}", one_line(&name, MAX_LINE_BYTES)));
    let mut text =
        format!("# Git, when you began\n{}", branch.as_deref().unwrap_or("Detached HEAD"));
    text.extend(unfinished.map(|operation| format!(", in an unfinished {operation}")));
    text += &match status {
        None => ".".to_owned(),
        Some(lines) if lines.is_empty() => ". The status is clean.".to_owned(),
        Some(lines) => {
            let (shown, rest) = lines.split_at(fitting(&lines).min(MAX_STATUS_LINES));
            let more = (!rest.is_empty()).then(|| format!("\nand {} more", rest.len()));
            format!(". Status:\n{}{}", list(shown), more.unwrap_or_default())
        }
    };
    if !commits.is_empty() {
        text += &format!("\nLast commits:\n{}", list(&commits[..fitting(&commits)]));
    }
    text
}

fn fitting(lines: &[String]) -> usize {
    let mut used = 0;
    let fits = |line: &&String| {
        used += line.len().min(MAX_LINE_BYTES);
        used <= MAX_LIST_BYTES
    };
    lines.iter().take_while(fits).count()
}

/// Whoever made the repository has written these lines.
fn list(lines: &[String]) -> String {
    let shown = lines.iter().map(|line| match injection_scan::rejection_reason(line) {
        Some(_) => "[left out]".to_owned(),
        None if line.len() > MAX_LINE_BYTES => format!("{}…", head(line, MAX_LINE_BYTES)),
        None => line.clone(),
    });
    quoted(&Vec::from_iter(shown).join("\n"))
}
