//! Running one command outside the sandbox, once a person has allowed that.

use anyhow::{Result, ensure};
use hermes_core::shell_state::ShellState;
use hermes_core::tool::{LEAVE_SANDBOX, Question};
use hermes_proto::text::one_line;

use super::{Request, run_request};
use crate::{Context, ToolOutcome, guard};

const MAX_REASON_BYTES: usize = 300;

pub async fn run(cx: &Context<'_>, request: Request) -> Result<ToolOutcome> {
    let Some(backend) = cx.backend.outside() else { return run_request(cx, request).await };
    // The person approves the command's text. An exported `PATH` or `GIT_SSH` would change what it does.
    let shell = &ShellState { cwd: cx.shell.cwd.clone(), ..ShellState::default() };
    let outside = Context { backend, shell, ..*cx };
    if cx.running.is_none() {
        ensure!(!cx.read_only, "not run: a read-only agent cannot leave the sandbox");
        request.check(cx)?;
        if let Some(outcome) = ask(cx, &outside, &request).await? {
            return Ok(outcome);
        }
    }
    let mut outcome = run_request(&outside, request).await?;
    if let ToolOutcome::Done(output) = &mut outcome {
        // Nothing that it exported, such as a token, is carried back in.
        output.shell = None;
    }
    Ok(outcome)
}

/// Returns `None` if the command may leave. One question also covers the other rules that it trips.
async fn ask(
    cx: &Context<'_>,
    outside: &Context<'_>,
    request: &Request,
) -> Result<Option<ToolOutcome>> {
    let workdir = request.workdir.as_deref().filter(|path| !path.trim().is_empty());
    let folder =
        workdir.map_or_else(|| Ok(cx.cwd()), |path| crate::files::access::absolute(cx, path))?;
    let is_at_start = cx.backend.start_dir().as_ref() == Some(&folder);
    let place = if is_at_start { String::new() } else { format!(" in {}", folder.display()) };
    // A rule names one command, so that `approve --always` does not open the sandbox for good.
    let rule = format!("{LEAVE_SANDBOX}{place}: {}", request.command.trim());
    let rule = cx.masker.mask(&rule).into_owned();
    if cx.approved || guard::lets_leave_sandbox(cx.config, &rule, &request.command) {
        return Ok(None);
    }
    let why = one_line(&request.leave_sandbox, MAX_REASON_BYTES);
    let mut question = Question {
        command: format!("# outside the sandbox{place}\n{}", request.command),
        reason: format!("it would run with all your files and logins; the agent's reason: {why}"),
        rules: vec![rule],
        ..Question::default()
    };
    match guard::command(outside, &request.command, workdir).await? {
        Some(ToolOutcome::Ask(other)) => {
            question.reason = format!("{}; {}", other.reason, question.reason);
            question.rules.extend(other.rules);
        }
        Some(refusal) => return Ok(Some(refusal)),
        None => {}
    }
    Ok(Some(ToolOutcome::Ask(question)))
}
