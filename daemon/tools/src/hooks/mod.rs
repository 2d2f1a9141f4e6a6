//! Running hooks, in the Python program's shape and in the one that Claude Code and Codex share.
//! `hermes_home::hooks` reads their definitions, and the session's tree says when they are due.

mod answer;
mod calls;
mod inline;
mod load_errors;
pub(crate) mod occasions;
mod placement;
mod process;
mod set;
mod tool_results;
mod tool_views;
mod transcript;
mod trial;

use std::path::Path;
use std::sync::{Arc, Mutex};

use futures_util::future::{join, join_all};
use hermes_backend::Backends;
use hermes_changes::{Changes, CommandTargets, EditAuthor, HostAccess, Recording};
use hermes_core::hooks::{CallHooks, HookFacts};
use hermes_home::Home;
use hermes_home::config::{ApprovalMode, Config, Settings};
use hermes_home::hooks::Hook;
use hermes_home::secrets::Masker;
use hermes_home::worktree::WorktreeBounds;
use hermes_journal::Journal;
use hermes_proto::env::Env;
use hermes_proto::ids::{AgentId, SessionId};
use hermes_proto::session::ApprovalPolicy;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use self::answer::Answer;
pub(crate) use self::calls::around;
pub use self::set::{HookSet, ProjectWarnings, TrustedParts};
use crate::ToolHost;

const MAX_AT_ONCE: usize = 8;

/// All that the hooks of one agent may use.
#[derive(Clone, Copy)]
pub struct HookContext<'a> {
    pub set: &'a HookSet,
    pub home: &'a Home,
    pub journal: &'a Journal,
    pub backends: &'a Backends,
    pub changes: &'a Arc<Changes>,
    pub config: &'a Config,
    /// The settings that choose the session's backend.
    pub routing: &'a Settings,
    pub env: &'a Env,
    pub masker: &'a Masker,
    pub session: &'a SessionId,
    pub agent: &'a AgentId,
    /// The session's directory, or its counterpart in the agent's worktree.
    pub workspace: &'a Path,
    pub bounds: Option<&'a WorktreeBounds>,
    pub cancel: &'a CancellationToken,
    /// None if no session waits for the hooks, as in a test.
    pub host: Option<&'a Arc<dyn ToolHost>>,
    /// Hooks that only watch are no processes of the agent, which may have ended.
    pub is_detached: bool,
    /// The hooks of the present call of an `execute_code` script, which no recovery takes up.
    pub script_call: &'a Mutex<CallHooks>,
}

/// One run of a hook that is due.
struct HookJob<'a> {
    hook: &'a Hook,
    input: Value,
}

impl HookContext<'_> {
    /// Gives an answer for each job, in order. Hooks of the Python program's shape run one after
    /// another and the others side by side, as under their own programs.
    async fn run_all(&self, jobs: &[HookJob<'_>]) -> Vec<Answer> {
        let run = |is_shared: bool, at_once: usize| async move {
            let mut chosen = Vec::from_iter(0..jobs.len());
            chosen.retain(|&index| jobs[index].hook.event.is_shared() == is_shared);
            let mut answers = Vec::new();
            for batch in chosen.chunks(at_once) {
                let running = Vec::from_iter(batch.iter().map(|&index| self.run_one(&jobs[index])));
                answers.extend(batch.iter().copied().zip(join_all(running).await));
            }
            answers
        };
        let (mut answers, others) = join(run(true, MAX_AT_ONCE), run(false, 1)).await;
        answers.extend(others);
        answers.sort_by_key(|(index, _)| *index);
        answers.into_iter().map(|(_, answer)| answer).collect()
    }

    async fn run_one(&self, job: &HookJob<'_>) -> Answer {
        let ran = process::run(self, job.hook, job.input.to_string()).await;
        let answer = Answer::read(job.hook, ran, self.masker);
        if let Some(host) = self.host.filter(|_| !self.cancel.is_cancelled()) {
            answer.warnings(job.hook).into_iter().for_each(|warning| host.warn(warning));
        }
        answer
    }

    /// Like `run_all`, for hooks such as formatters, whose edits an undo must take back too.
    async fn run_recorded(&self, jobs: &[HookJob<'_>], facts: &HookFacts) -> Vec<Answer> {
        let Some(reach) = HostAccess::under(self.config).filter(|_| self.bounds.is_none()) else {
            return self.run_all(jobs).await;
        };
        let (scopes, recorder) = (facts.scopes.clone(), self.changes.undo.recorder.clone());
        let author = EditAuthor::new(self.agent, scopes, self.workspace, reach, self.config);
        let begin = move || recorder.begin_command(author, &CommandTargets::default(), false);
        let recording: Recording =
            hermes_sys::tasks::spawn_blocking(begin).await.unwrap_or_default();
        let answers = self.run_all(jobs).await;
        let _ = hermes_sys::tasks::spawn_blocking(|| recording.finish()).await;
        answers
    }

    /// A hook's whole input, of which `fields` is the part that its event adds.
    fn input(&self, hook: &Hook, facts: &HookFacts, cwd: &Path, mut fields: Value) -> Value {
        let (event, cwd) = (hook.event.name(), cwd.to_string_lossy());
        let turn = format!("{}:{}", self.agent, facts.run);
        if !hook.event.is_shared() {
            let mut take = |name| fields.as_object_mut().and_then(|it| it.shift_remove(name));
            let (tool_name, tool_input) = (take("tool_name"), take("tool_input"));
            let extra = json!({
                "task_id": self.agent, "turn_id": turn, "model": facts.model,
                "platform": occasions::platform(facts.source),
            });
            return json!({
                "hook_event_name": event, "tool_name": tool_name, "tool_input": tool_input,
                "session_id": self.session, "cwd": cwd, "extra": merged(extra, fields),
            });
        }
        let permission_mode = match facts.approval_policy {
            _ if facts.read_only => "plan",
            _ if self.skips_approvals(facts) => "bypassPermissions",
            ApprovalPolicy::Deny => "dontAsk",
            _ => "default",
        };
        let mut input = json!({
            "session_id": self.session, "transcript_path": transcript::path(self).to_string_lossy(),
            "cwd": cwd, "hook_event_name": event, "permission_mode": permission_mode,
            "model": facts.model, "turn_id": turn,
        });
        if facts.parent.is_some() {
            input["agent_id"] = json!(self.agent);
            input["agent_type"] = occasions::agent_type(facts).into();
        }
        merged(input, fields)
    }

    fn skips_approvals(&self, facts: &HookFacts) -> bool {
        facts.approval_policy == ApprovalPolicy::Allow
            || self.config.approvals.mode == ApprovalMode::Off
    }
}

/// Adds a job, unless its command is already due, as when a project defines one hook for two programs.
fn add_job<'a>(jobs: &mut Vec<HookJob<'a>>, hook: &'a Hook, input: Value) -> bool {
    let is_same = |job: &HookJob<'_>| {
        (&job.hook.command, &job.hook.folder, job.hook.event)
            == (&hook.command, &hook.folder, hook.event)
            && job.hook.fault == hook.fault
            && (job.hook.file != hook.file || job.input == input)
    };
    let is_new = !jobs.iter().any(is_same);
    if is_new {
        jobs.push(HookJob { hook, input });
    }
    is_new
}

/// The fields of `base`, with those of `over` laid over them.
fn merged(mut base: Value, over: Value) -> Value {
    if let (Value::Object(base), Value::Object(over)) = (&mut base, over) {
        base.extend(over);
    }
    base
}
