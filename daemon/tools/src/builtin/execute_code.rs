//! `execute_code`: a Python script that calls the agent's tools. It is an ordinary command of the
//! agent's backend, and speaks over its own input and output.

mod frames;

use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use async_trait::async_trait;
use hermes_backend::capture::OutputCapture;
use hermes_backend::{Command, Input};
use hermes_changes::CommandTargets;
use hermes_core::file_view::FileAccess;
use hermes_core::shell_state::ShellState;
use hermes_core::tool::{Answer, NOT_FOUND, Output};
use hermes_core::toolsets::{self, Rights};
use hermes_home::config::ApprovalMode;
use hermes_home::secrets::Masker;
use hermes_proto::history::ToolCall;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use self::frames::FrameParser;
use super::terminal;
use crate::call::recording;
use crate::{Arguments, Context, Tool, ToolOutcome, guard, mcp};

const BOOTSTRAP: &str = include_str!("execute_code/bootstrap.py");

/// The built-in tools that a script may call. It may call those of MCP servers too.
const CALLABLE: &[&str] =
    &["terminal", "read_file", "write_file", "patch", "search_files", "web_search", "web_extract"];

/// The `execute_code` tool.
pub struct ExecuteCode;

#[async_trait]
impl Tool for ExecuteCode {
    fn name(&self) -> &'static str {
        "execute_code"
    }

    fn description(&self) -> &'static str {
        "Run Python that chains or filters tool calls; you see only what it prints. Import your \
         terminal, file, web and MCP tools from hermes_tools; each returns a dict."
    }

    fn parameters(&self) -> Value {
        json!({"type": "object", "required": ["code"], "properties": {"code": {"type": "string"}}})
    }

    fn preview(&self, arguments: &Arguments) -> String {
        arguments.text("code").to_owned()
    }

    fn allowed_when_read_only(&self) -> bool {
        true
    }

    async fn run(&self, cx: &Context<'_>, arguments: Arguments) -> Result<ToolOutcome> {
        let code = arguments.text("code");
        ensure!(!code.trim().is_empty(), "`code` is empty");
        if let Some(outcome) = guard::command(cx, &python(code), None).await? {
            return Ok(outcome);
        }
        Ok(execute(cx, code).await?.into())
    }
}

fn python(code: &str) -> String {
    format!("python3 -u -c '{}'", code.replace('\'', r"'\''"))
}

async fn execute(cx: &Context<'_>, code: &str) -> Result<Output> {
    let command = Command {
        agent: cx.agent,
        text: &python(BOOTSTRAP),
        workspace: cx.workspace,
        env: cx.env,
        shell: cx.shell,
        workdir: None,
        input: true,
        pty: false,
    };
    let mut process = terminal::prepare(cx, command, hermes_backend::Retention::None).await?;
    let mut input = process.take_input().context("this backend gives a command no input")?;
    let stop = cx.cancel.child_token();
    let mut script = ScriptSession::new(cx, &stop);
    let marker = format!("<hermes-call-{:016x}>", fastrand::u64(..));
    let init = json!({"code": code, "marker": marker, "tools": script.names().await});
    let recording =
        recording::begin_command(cx, process.identity(), Some(CommandTargets::default()), false)
            .await?;

    let began = Instant::now();
    let folder = cx.home.session_files(cx.session);
    let mut capture = OutputCapture::new(cx.masker, terminal::output_budget(cx), folder)
        .watched(cx.host.output_watcher());
    let mut frames = FrameParser::new(&marker);
    // A script waits for each result, so only a broken one fills this.
    let (asked, calls) = mpsc::channel(4);
    let running = async {
        let mut sink = |bytes: &[u8]| {
            let calls = frames.push(bytes, &mut |output| capture.push(output));
            calls.into_iter().for_each(|call| _ = asked.try_send(call));
        };
        let exit = process.run(&mut sink, &stop).await;
        stop.cancel();
        exit
    };
    let (exit, ()) = tokio::join!(running, script.serve(&mut *input, init.to_string(), calls));
    capture.push(&frames.finish());
    let captured = capture.finish();

    let limit = cx.config.code_execution.timeout;
    let (status, error) = match &exit {
        Err(error) => ("error", Some(format!("{error:#}"))),
        Ok(exit) if exit.stopped && cx.cancel.is_cancelled() => {
            ("interrupted", Some("the script was stopped".into()))
        }
        Ok(exit) if exit.stopped => {
            let advice = "do less in one script, or run long work with terminal's `background`";
            let limit = terminal::counted(limit, "second");
            (
                "timeout",
                Some(format!("the script timed out after {limit}, and was ended; {advice}")),
            )
        }
        Ok(exit) if exit.code == 0 => ("success", None),
        Ok(exit) if exit.code == NOT_FOUND && script.calls_made == 0 => {
            ("error", Some("python3 seems to be missing where commands run".into()))
        }
        Ok(exit) => ("error", Some(format!("the script exited with code {}", exit.code))),
    };
    let mut result = json!({
        "status": status,
        "output": captured.text.trim_end(),
        "exit_code": exit.map_or(-1, |exit| exit.code),
        "tool_calls_made": script.calls_made,
        "duration_seconds": began.elapsed().as_millis() as f64 / 1000.0,
        "stdout_truncated": captured.cut.is_some(),
    });
    if let Some(path) = captured.cut.and_then(|cut| cut.file.ok()) {
        result["full_output_path"] = path.to_string_lossy().into();
    }
    if let Some(error) = &error {
        result["error"] = error.as_str().into();
    }
    let ScriptSession { files_changed, accesses, .. } = script;
    let output =
        Output { files_changed, accesses, ..Output::with_verdict(&result, error.is_some()) };
    Ok(recording::finish(cx, recording, output).await)
}

/// The daemon's side of a running script.
struct ScriptSession<'a> {
    cx: &'a Context<'a>,
    /// Fires when the script has ended, or must.
    stop: &'a CancellationToken,
    rights: Rights,
    /// The script's commands share a directory and exports, which end with the script.
    shell: ShellState,
    deadline: Instant,
    calls_made: u32,
    files_changed: Vec<String>,
    accesses: Vec<FileAccess>,
}

impl<'a> ScriptSession<'a> {
    fn new(cx: &'a Context<'a>, stop: &'a CancellationToken) -> Self {
        let mut rights = cx.rights.clone();
        rights.retain(|name| CALLABLE.contains(&name.as_str()) || toolsets::is_mcp(name));
        let deadline = Instant::now() + Duration::from_secs(cx.config.code_execution.timeout);
        let shell = cx.shell.clone();
        Self {
            cx,
            stop,
            rights,
            shell,
            deadline,
            calls_made: 0,
            files_changed: Vec::new(),
            accesses: Vec::new(),
        }
    }

    /// The tools that a script can import. Those that the agent lacks are included, so that a call
    /// says why it is refused.
    async fn names(&self) -> Vec<String> {
        let offered = mcp::offered(self.cx).await.into_iter().map(|tool| tool.spec.name.clone());
        CALLABLE.iter().map(|&name| name.to_owned()).chain(offered).collect()
    }

    async fn serve(
        &mut self,
        input: &mut dyn Input,
        init: String,
        mut calls: mpsc::Receiver<Vec<u8>>,
    ) {
        let mut line = init;
        loop {
            line.push('\n');
            let exchange = self.stop.run_until_cancelled(async {
                // A script that no longer reads may still have work to finish.
                let _ = input.write(line.as_bytes()).await;
                calls.recv().await
            });
            let Some(Some(call)) = self.with_deadline(exchange).await else { return };
            line = self.answer(&call).await.unwrap_or_else(|error| Output::error(error).text());
        }
    }

    /// Fires `stop` at the deadline, and then waits for the work to end by itself.
    async fn with_deadline<T>(&self, work: impl Future<Output = T>) -> T {
        let mut work = std::pin::pin!(work);
        if let Ok(done) = tokio::time::timeout_at(self.deadline, &mut work).await {
            return done;
        }
        self.stop.cancel();
        work.await
    }

    async fn answer(&mut self, call: &[u8]) -> Result<String> {
        let (name, arguments): (String, Value) =
            serde_json::from_slice(call).context("the call is garbled, or over 16 MiB")?;
        let most = self.cx.config.code_execution.max_tool_calls;
        ensure!(
            self.calls_made < most,
            "a script may make {most} calls (code_execution.max_tool_calls)"
        );
        self.calls_made += 1;
        let call =
            ToolCall { id: String::new(), name, arguments: arguments.to_string(), defect: None };
        let mut outcome = self.run(&call, false).await;
        while let ToolOutcome::Ask(question) = outcome {
            let unguarded = self.cx.config.approvals.mode == ApprovalMode::Off;
            let (asked, answer) = (Instant::now(), self.cx.host.ask(question, unguarded));
            let answer = self.stop.run_until_cancelled(answer).await.context("stopped")?;
            self.deadline += asked.elapsed();
            if let Answer::Refused(refusal) = answer {
                return Ok(refusal);
            }
            outcome = self.run(&call, true).await;
        }
        // A script cannot be run anew, so it does not wait for a login.
        if let ToolOutcome::Paused(pause) = &outcome {
            anyhow::bail!("not run: {}", pause.reason);
        }
        let ToolOutcome::Done(output) = outcome else {
            anyhow::bail!("a script cannot make this call")
        };
        let text = output.text();
        self.files_changed.extend(output.files_changed);
        self.accesses.extend(output.accesses);
        if let Some(shell) = output.shell {
            self.shell = shell;
        }
        Ok(text)
    }

    async fn run(&self, call: &ToolCall, approved: bool) -> ToolOutcome {
        let (rights, shell, cancel) = (&self.rights, &self.shell, self.stop);
        let script_accesses = Some(&self.accesses[..]);
        // A script may write back what it read, and what it prints is masked.
        let masker = if call.name == "read_file" { &Masker::off() } else { self.cx.masker };
        let cx = Context { rights, shell, cancel, approved, script_accesses, masker, ..*self.cx };
        self.with_deadline(crate::run(&cx, rights, call)).await
    }
}
