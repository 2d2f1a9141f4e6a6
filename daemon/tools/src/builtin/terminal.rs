//! `terminal`: runs a shell command, to its end or in the background.

mod leave_sandbox;
mod prompts;
mod questions;

use anyhow::{Context as _, Result, ensure};
use async_trait::async_trait;
use hermes_backend::capture::{OutputCapture, Truncation};
use hermes_backend::jobs::{BackgroundProcess, JobOptions};
use hermes_backend::watch::PatternWatcher;
use hermes_backend::{
    Backends, Command, DirectoryGone, LeftoverWatch, OutcomeUnknown, Process, Retention,
};
use hermes_changes::Recording;
use hermes_core::shell_state::{ProcessIdentity, ShellState};
use hermes_core::tool::{CommandResult, Output, ToolResult};
use hermes_home::secrets::Secret;
use serde::Deserialize;
use serde_json::{Value, json};

use self::prompts::FullScreen;
use crate::call::{recording, result};
use crate::files::near_names;
use crate::{Arguments, Context, Tool, ToolOutcome, guard};

const TIMED_OUT: i32 = 124;
const INTERRUPTED: i32 = 130;

/// Room in a result for all but the output.
const ENVELOPE_BYTES: usize = 800;

/// The `terminal` tool.
pub struct Terminal;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Request {
    command: String,
    background: bool,
    timeout: Option<u64>,
    workdir: Option<String>,
    pty: bool,
    notify_on_complete: bool,
    watch_patterns: Vec<String>,
    /// The reason why the command must run outside the sandbox, or empty.
    leave_sandbox: String,
}

#[async_trait]
impl Tool for Terminal {
    fn name(&self) -> &'static str {
        "terminal"
    }

    fn description(&self) -> &'static str {
        "Run a bash command, non-interactively. `cd` and `export` persist. Start servers and long \
         jobs with `background`, not `&`, and manage them with `process`."
    }

    fn parameters(&self) -> Value {
        json!({"type": "object", "required": ["command"], "properties": {
            "command": {"type": "string"},
            "background": {"type": "boolean"},
            "timeout": {"type": "integer", "minimum": 1, "description": "Seconds"},
            "workdir": {"type": "string", "description": "For this command only"},
            "pty": {"type": "boolean"},
            "notify_on_complete": {"type": "boolean", "description": "Background only"},
            "watch_patterns": {
                "type": "array",
                "items": {"type": "string"},
                "description": "Background: notify when it prints one",
            },
            "leave_sandbox": {"type": "string", "unlisted": true},
        }})
    }

    fn parameters_for(&self, config: &hermes_home::config::Config) -> Option<Value> {
        let mut schema = (config.terminal.backend == "sandbox").then(|| self.parameters())?;
        let description = "Why it must run outside, as git push must; asks the user";
        schema["properties"]["leave_sandbox"] =
            json!({"type": "string", "description": description});
        Some(schema)
    }

    fn preview(&self, arguments: &Arguments) -> String {
        arguments.text("command").to_owned()
    }

    fn allowed_when_read_only(&self) -> bool {
        true
    }

    async fn run(&self, cx: &Context<'_>, arguments: Arguments) -> Result<ToolOutcome> {
        let request: Request = arguments.parse()?;
        match request.leave_sandbox.trim() {
            "" => run_request(cx, request).await,
            _ => leave_sandbox::run(cx, request).await,
        }
    }
}

async fn run_request(cx: &Context<'_>, request: Request) -> Result<ToolOutcome> {
    if let Some((backends, shell)) = cx.running {
        return Ok(take_over(cx, backends, shell, request).await.into());
    }
    request.check(cx)?;
    let workdir = request.workdir.as_deref().filter(|path| !path.trim().is_empty());
    let targets = match guard::command_with_targets(cx, &request.command, workdir).await? {
        Ok(targets) => targets,
        Err(outcome) => return Ok(outcome),
    };
    let command = Command {
        agent: cx.agent,
        text: &request.command,
        workspace: cx.workspace,
        env: &prompts::environment(cx.env, request.pty),
        shell: cx.shell,
        workdir,
        input: request.background,
        pty: request.pty,
    };
    let begun = async {
        let retention = match (request.background, cx.script_accesses) {
            (true, _) => Retention::Background,
            (false, None) => Retention::Foreground,
            (false, Some(_)) => Retention::None,
        };
        let process = prepare(cx, command, retention).await?;
        let (shell, background) = (process.identity(), request.background);
        let recording = if targets.is_none() && !background {
            cx.host.begin_harmless(shell).await.map(|()| Recording::default())?
        } else {
            recording::begin_command(cx, shell, targets, background).await?
        };
        anyhow::Ok((process, recording))
    };
    let begun = begun.await;
    Ok(complete(cx, begun, request).await.into())
}

/// Goes on with a call whose command an earlier daemon has checked and started.
async fn take_over(
    cx: &Context<'_>,
    backends: &Backends,
    shell: &ProcessIdentity,
    request: Request,
) -> Output {
    if let Some(job) = backends.jobs().started_as(shell) {
        return started(&job);
    }
    let begun = async {
        let process = backends.take_over(cx.agent, shell, request.background).await?;
        // This fails only after a stop, which the command's own result then reports.
        Ok((process, recording::begin_wait(cx, request.background).await.unwrap_or_default()))
    };
    let begun = begun.await;
    complete(cx, begun, request).await
}

async fn complete(
    cx: &Context<'_>,
    begun: Result<(Box<dyn Process>, Recording)>,
    request: Request,
) -> Output {
    let workdir = request.workdir.clone();
    let error = match begun {
        Err(error) => error,
        Ok((process, recording)) if request.background => {
            match background(cx, process, request, recording) {
                Ok(output) => return output,
                Err(error) => error,
            }
        }
        Ok((process, recording)) => {
            let ran = foreground(cx, process, &request.command, request.timeout).await;
            let (output, leftovers) = match ran {
                Ok(ended) => ended,
                Err(error) => (failure(cx, error, workdir).await, None),
            };
            return recording::finish_command(cx, recording, leftovers, output).await;
        }
    };
    failure(cx, error, workdir).await
}

impl Request {
    fn check(&self, cx: &Context<'_>) -> Result<()> {
        ensure!(!self.command.trim().is_empty(), "`command` is empty");
        ensure!(!self.command.contains('\0'), "`command` holds a NUL; print one with printf '\\0'");
        if let Some(mask) = cx.masker.first_mask_in(&self.command) {
            anyhow::bail!(
                "not run: {mask} stands for a secret, and the command would get the mask itself. Let \
                 it take the value from its variable or file; patch and write_file keep a file's secrets"
            );
        }
        if self.background {
            return cx.backend.jobs().check_room(cx.agent);
        }
        let longest = cx.config.terminal.longest_timeout();
        ensure!(
            self.timeout.is_none_or(|seconds| seconds <= longest),
            "`timeout` is at most {longest} seconds; run a longer command with `background`"
        );
        Ok(())
    }
}

/// Every process of an agent is prepared here, so that a read-only agent gets only read-only ones.
pub(super) async fn prepare(
    cx: &Context<'_>,
    command: Command<'_>,
    retention: Retention,
) -> Result<Box<dyn Process>> {
    let preparing = async {
        if !cx.read_only {
            return cx.backend.prepare(command).await;
        }
        let scratch = cx.home.session_files(cx.session).join("scratch");
        cx.backend.prepare_read_only(command, &scratch).await.with_context(|| {
            let backend = &cx.config.terminal.backend;
            format!("the `{backend}` backend could not run the command read-only")
        })
    };
    let claiming = async {
        let mut process = preparing.await?;
        if let Some(supervised) = process.supervised() {
            supervised.claim(retention, cx.masker).await?;
        }
        anyhow::Ok(process)
    };
    let prepared = cx.cancel.run_until_cancelled(claiming).await;
    prepared.context("the command was not run: the agent was stopped")?
}

async fn foreground(
    cx: &Context<'_>,
    process: Box<dyn Process>,
    command: &str,
    timeout: Option<u64>,
) -> Result<(Output, Option<LeftoverWatch>)> {
    let seconds = timeout.unwrap_or(cx.config.terminal.timeout);
    let folder = cx.home.session_files(cx.session);
    let mut capture = OutputCapture::new(cx.masker, output_budget(cx), folder)
        .of_shell(process.identity())
        .watched(cx.host.output_watcher());
    let (ran, screen) =
        prompts::run(process, seconds, &mut |bytes| capture.push(bytes), cx.cancel).await;
    let mut advice = None;
    let mut captured = capture.finish();
    let cut_off = ran.as_ref().is_err_and(|error| error.is::<OutcomeUnknown>());
    let (exit, error) = match ran {
        Ok(exit) if !exit.stopped => (exit, None),
        Ok(exit) if cx.cancel.is_cancelled() => {
            (exit.with_code(INTERRUPTED), Some("the command was stopped".to_owned()))
        }
        Ok(exit) if screen == FullScreen::Waited => {
            let cause = "the command opened a full screen and waited for a key, so it was ended";
            (exit.with_code(INTERRUPTED), Some(cause.to_owned()))
        }
        Ok(exit) => {
            let longest = cx.config.terminal.longest_timeout();
            advice = Some(match screen {
                FullScreen::Closed => format!(
                    "If it needs longer, give a `timeout` of up to {longest}. Run a server, a \
                     watcher or a longer job with `background`."
                ),
                _ => "A full-screen program runs until a key ends it. Use its batch mode, such as \
                      `top -bn1`, or run it with `background` and `pty`."
                    .to_owned(),
            });
            let limit = counted(seconds, "second");
            let cause = format!("the command timed out after {limit}, and was ended");
            (exit.with_code(TIMED_OUT), Some(cause))
        }
        Err(error) if captured.text.is_empty() || error.is::<DirectoryGone>() => return Err(error),
        Err(error) => (hermes_backend::Exit::default().with_code(-1), Some(format!("{error:#}"))),
    };
    let exported = exit.shell.iter().flat_map(|shell| Secret::of_variables(&shell.exported));
    let in_files = hermes_home::secrets::Masker::of_named_files(command, &cx.cwd());
    let new_secrets = cx.masker.unknown(exported.chain(in_files));
    // The command may have printed a secret that it exported or saved, which the capture could not know.
    if !new_secrets.is_empty() {
        captured.mask_again(&cx.masker.with(new_secrets));
    }
    // Leading spaces stay: in `git status --short`, they mean something.
    let output = captured.text.trim_start_matches(['\n', '\r']).trim_end();
    let (output, exit_code) = (output.to_owned(), exit.code);
    let mut result =
        CommandResult { output, exit_code, error, cut_off, ..CommandResult::default() };
    let mut notes = exit.notes;
    if let Some(cut) = captured.cut {
        notes.push(describe(&cut));
        result.truncated = true;
        result.full_output_path = cut.file.ok().map(|path| path.to_string_lossy().into());
    }
    notes.extend(advice);
    if screen == FullScreen::Waited
        || questions::was_asking(command, &captured.text, exit_code != 0)
    {
        notes.push(prompts::HINT.into());
    }
    if captured.redrawn > 0 {
        let lines = counted(captured.redrawn as u64, "overwritten line");
        notes.push(format!("{lines} left out; `|& cat -v` shows all."));
    }
    result.note = (!notes.is_empty()).then(|| notes.join(" "));
    Ok((Output { shell: exit.shell, ..ToolResult::Command(result).into() }, exit.leftovers))
}

fn background(
    cx: &Context<'_>,
    process: Box<dyn Process>,
    request: Request,
    recording: Recording,
) -> Result<Output> {
    let warnings = recording.warnings.clone();
    let options = JobOptions {
        session: cx.session,
        agent: cx.agent,
        command: &request.command,
        masker: cx.masker,
        on_complete: request.notify_on_complete,
        watch: PatternWatcher::new(request.watch_patterns),
        author: recording.author().and_then(|author| serde_json::to_value(author).ok()),
        guard: Box::new(recording),
    };
    let job = cx.backend.jobs().start(process, options)?;
    Ok(recording::with_warnings(started(&job), &warnings))
}

fn started(job: &BackgroundProcess) -> Output {
    Output::json(&json!({
        "output": "Background process started",
        "session_id": job.id,
        "pid": job.pid,
        "exit_code": 0,
        "error": null,
    }))
}

async fn failure(cx: &Context<'_>, error: anyhow::Error, workdir: Option<String>) -> Output {
    let shell = error.downcast_ref().map(|DirectoryGone { now, .. }| ShellState {
        cwd: (now != cx.workspace).then(|| now.clone()),
        ..cx.shell.clone()
    });
    let cut_off = error.is::<OutcomeUnknown>();
    let near = match workdir {
        Some(workdir) => near_names::folders(cx, &workdir).await,
        None => None,
    };
    let error = Some(format!("{error:#}{}", near.unwrap_or_default()));
    let result = CommandResult { exit_code: -1, error, cut_off, ..CommandResult::default() };
    Output { shell, ..ToolResult::Command(result).into() }
}

pub(super) fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

fn describe(cut: &Truncation) -> String {
    let saved = match &cut.file {
        Ok(_) if cut.file_is_partial => "the file holds the first 64 MiB".to_owned(),
        Ok(_) => "read_file and search_files can read the file".to_owned(),
        Err(error) => format!("the rest could not be saved: {error:#}"),
    };
    format!("The output was {} bytes; {saved}.", cut.total_bytes)
}

/// The most bytes that output may take within the JSON of a result.
pub(super) fn output_budget(cx: &Context<'_>) -> usize {
    result::limit(cx.config) - ENVELOPE_BYTES
}
