//! `process`: looks at and controls an agent's own background processes.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use async_trait::async_trait;
use hermes_backend::jobs::BackgroundProcess;
use hermes_changes::Recording;
use hermes_core::json_text::{json_head, json_tail};
use hermes_core::tool::Output;
use hermes_proto::text::one_line;
use hermes_sys::tasks;
use serde::Deserialize;
use serde_json::{Value, json};

use super::terminal::output_budget;
use crate::call::recording;
use crate::{Arguments, Context, Tool, ToolOutcome, guard};

const DEFAULT_LINES: usize = 200;
const PREVIEW_BYTES: usize = 1000;
const LAST_OUTPUT_BYTES: usize = 4000;

/// The `process` tool.
pub struct Process;

#[derive(Deserialize)]
struct Request {
    action: Action,
    session_id: Option<String>,
    #[serde(default)]
    data: String,
    timeout: Option<u64>,
    offset: Option<usize>,
    limit: Option<usize>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Action {
    List,
    Poll,
    Log,
    Wait,
    Kill,
    Write,
    Submit,
    Close,
}

#[async_trait]
impl Tool for Process {
    fn name(&self) -> &'static str {
        "process"
    }

    fn description(&self) -> &'static str {
        "Manage background processes. poll: status and new output. log: lines from `offset`. wait: \
         for exit. write: send `data` as input; submit: with Enter; close: end input."
    }

    fn parameters(&self) -> Value {
        let actions = ["list", "poll", "log", "wait", "kill", "write", "submit", "close"];
        json!({"type": "object", "required": ["action"], "properties": {
            "action": {"type": "string", "enum": actions},
            "session_id": {"type": "string"},
            "data": {"type": "string"},
            "timeout": {"type": "integer", "minimum": 1, "description": "Seconds"},
            "offset": {"type": "integer", "minimum": 0},
            "limit": {"type": "integer", "minimum": 1},
        }})
    }

    fn preview(&self, arguments: &Arguments) -> String {
        format!("{} {}", arguments.text("action"), arguments.text("session_id"))
    }

    fn allowed_when_read_only(&self) -> bool {
        true
    }

    async fn run(&self, cx: &Context<'_>, arguments: Arguments) -> Result<ToolOutcome> {
        let request: Request = arguments.parse()?;
        let jobs = cx.backend.jobs().of(cx.agent);
        let job = || find(&jobs, request.session_id.as_deref());
        // The process may be older than the restriction.
        anyhow::ensure!(
            !cx.read_only || !matches!(request.action, Action::Write | Action::Submit),
            "you are read-only, and cannot send a process input"
        );
        if matches!(request.action, Action::Write | Action::Submit)
            && let Some(outcome) = guard::input(cx, &job()?.command, &request.data).await?
        {
            return Ok(outcome);
        }
        // While its agent waits for it or types into it, what changes is likely a process's doing.
        let interacts = matches!(request.action, Action::Wait | Action::Write | Action::Submit);
        let mut recording = Recording::default();
        if interacts && recording::reach(cx).is_some() && job()?.ending().is_none() {
            recording = recording::begin_wait(cx, false).await?;
        }
        let result = match request.action {
            Action::List => {
                json!({"processes": Value::from_iter(jobs.iter().map(|job| poll(job, 200)))})
            }
            Action::Poll => poll(job()?, PREVIEW_BYTES),
            Action::Log => {
                let (job, budget) = (job()?.clone(), output_budget(cx));
                let (offset, limit) = (request.offset, request.limit.unwrap_or(DEFAULT_LINES));
                tasks::spawn_blocking(move || log(&job, offset, limit, budget)).await?
            }
            Action::Wait => wait(cx, job()?, request.timeout).await,
            Action::Kill => kill(cx, job()?).await?,
            Action::Write => write(cx, job()?, &request.data).await?,
            Action::Submit => write(cx, job()?, &format!("{}\n", request.data)).await?,
            Action::Close => {
                let job = job()?;
                cx.host.begin(None).await?;
                cx.cancel.run_until_cancelled(job.close_input()).await.transpose()?;
                json!({"status": "ok", "message": "Its input is closed."})
            }
        };
        Ok(recording::finish(cx, recording, Output::json(&result)).await.into())
    }
}

fn find<'a>(
    jobs: &'a [Arc<BackgroundProcess>],
    id: Option<&str>,
) -> Result<&'a Arc<BackgroundProcess>> {
    let id = id.map(str::trim).filter(|id| !id.is_empty());
    let id = id.context("`session_id` is missing; the action `list` shows yours")?;
    let mut matching = jobs.iter().filter(|job| job.id.starts_with(id));
    match (matching.next(), matching.next()) {
        (Some(job), None) => Ok(job),
        _ => bail!(
            "you have no background process `{}`; the action `list` shows yours, and a stop \
             ends them all",
            one_line(id, 40)
        ),
    }
}

fn describe_running(job: &BackgroundProcess) -> Value {
    json!({"session_id": job.id, "command": job.command, "status": "running"})
}

fn describe(job: &BackgroundProcess) -> Value {
    let mut result = describe_running(job);
    if let Some(ending) = job.ending() {
        result["status"] = "exited".into();
        result["exit_code"] = ending.code.into();
        result["completion_reason"] = if ending.killed { "killed" } else { "exited" }.into();
    }
    result
}

fn recent_output(job: &BackgroundProcess, bytes: usize) -> Value {
    json_tail(job.log().recent().trim_end(), bytes).into()
}

fn poll(job: &BackgroundProcess, preview: usize) -> Value {
    let mut result = describe(job);
    result["pid"] = job.pid.into();
    result["uptime_seconds"] = job.uptime().as_secs().into();
    result["output_preview"] = recent_output(job, preview);
    result
}

fn log(job: &BackgroundProcess, offset: Option<usize>, limit: usize, budget: usize) -> Value {
    let mut result = describe(job);
    let (text, lost) = job.log().read();
    let kept = text.lines().count();
    let skipped = offset.map_or(kept.saturating_sub(limit), |offset| offset.saturating_sub(lost));
    let mut lines = text.split_inclusive('\n').map(str::len);
    let start: usize = lines.by_ref().take(skipped).sum();
    let wanted = text[start..start + lines.take(limit).sum::<usize>()].trim_end_matches('\n');
    let output =
        if offset.is_some() { json_head(wanted, budget) } else { json_tail(wanted, budget) };
    result["output"] = output.into();
    result["total_lines"] = (lost + kept).into();
    result["showing"] = format!("{} lines", output.lines().count()).into();
    if output.len() < wanted.len() {
        result["truncated"] = true.into();
        result["full_output_path"] = job.log().path.to_string_lossy().into();
    }
    if offset.is_some_and(|offset| offset < lost) {
        result["note"] = format!("The first {lost} lines are no longer kept.").into();
    }
    result
}

async fn wait(cx: &Context<'_>, job: &BackgroundProcess, timeout: Option<u64>) -> Value {
    let terminal = &cx.config.terminal;
    let seconds = timeout.unwrap_or(terminal.timeout).min(terminal.longest_timeout());
    let ended = async {
        job.wait().await;
        // A daemon that hands the process over has no ending to report. The next one waits on.
        if job.ending().is_none() {
            std::future::pending().await
        }
    };
    let waiting = tokio::time::timeout(Duration::from_secs(seconds), ended);
    let stopped = cx.cancel.run_until_cancelled(waiting).await.is_none();
    let exited = job.ending().is_some();
    let mut result = if exited { describe(job) } else { describe_running(job) };
    if !exited && stopped {
        result["status"] = "interrupted".into();
    } else if !exited {
        result["status"] = "timeout".into();
        result["note"] = format!("It still runs after a wait of {seconds} seconds. Wait again, do other work meanwhile, or kill it.").into();
    }
    result["output"] = recent_output(job, LAST_OUTPUT_BYTES);
    result
}

async fn kill(cx: &Context<'_>, job: &BackgroundProcess) -> Result<Value> {
    let running = job.ending().is_none();
    if running {
        cx.host.begin(None).await?;
        job.kill().await;
    }
    let mut result = describe(job);
    result["status"] = if running { "killed" } else { "already_exited" }.into();
    result["output"] = recent_output(job, LAST_OUTPUT_BYTES);
    Ok(result)
}

async fn write(cx: &Context<'_>, job: &BackgroundProcess, data: &str) -> Result<Value> {
    cx.host.begin(None).await?;
    let written = cx.cancel.run_until_cancelled(job.write(data.as_bytes())).await;
    written.context("the agent was stopped")??;
    Ok(json!({"status": "ok", "bytes_written": data.len()}))
}
