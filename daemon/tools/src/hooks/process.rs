//! One run of a hook as a command of a backend, with its input, and its two outputs kept apart.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use hermes_backend::{Command, Process};
use hermes_home::hooks::{self, Hook, quote};
use hermes_proto::text::one_line;
use tokio_util::sync::CancellationToken;

use super::HookContext;
use super::placement::place;

/// A hook that prints more than this is ended.
const MAX_OUTPUT_BYTES: usize = 1 << 20;
/// What a hook without an agent leaves running, such as a sound, has this long to finish.
const LEFTOVER_TIMEOUT: Duration = Duration::from_secs(10);

/// A hook that ran to its end.
#[derive(Default)]
pub struct HookExit {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

/// An error says why the hook gave no answer. One that is `async` counts as having given an empty one.
pub async fn run(cx: &HookContext<'_>, hook: &Hook, input: String) -> Result<HookExit> {
    if let Some(fault) = &hook.fault {
        bail!("{fault}");
    }
    let marker = format!("<hermes-hook-{:016x}>", fastrand::u64(..));
    let text = script(hook, &marker)?;
    let placement = place(cx, hook).await?;
    let command = Command {
        agent: &placement.owner,
        text: &text,
        workspace: &placement.workspace,
        env: &placement.env,
        // An agent's `cd` and exports, such as a `PATH` of its own, must not reach a hook.
        shell: &Default::default(),
        workdir: Some(&placement.folder.to_string_lossy()),
        input: true,
        pty: false,
    };
    let prepared = cx.cancel.run_until_cancelled(placement.backend.prepare(command)).await;
    let process = prepared.context("the agent was stopped").and_then(|process| process);
    let cancel = if hook.is_async { CancellationToken::new() } else { cx.cancel.clone() };
    let (backends, seconds) = (cx.backends.clone(), hook.timeout_seconds);
    let made_up = Some(placement.owner.clone()).filter(|owner| owner != cx.agent);
    let running = async move {
        let exit = match process {
            Ok(process) => execute(process, input, &marker, seconds, &cancel).await,
            Err(error) => Err(error),
        };
        if let Some(owner) = made_up {
            hermes_sys::tasks::spawn(async move {
                tokio::time::sleep(LEFTOVER_TIMEOUT).await;
                backends.end_agent(&owner).await;
            });
        }
        exit
    };
    if hook.is_async {
        hermes_sys::tasks::spawn(running);
        return Ok(HookExit::default());
    }
    running.await
}

/// A backend mixes the two outputs. So standard error is held back until the hook has exited, and
/// then follows its exit code, each after a marker. A process that the hook leaves behind is not
/// waited for.
fn script(hook: &Hook, marker: &str) -> Result<String> {
    let command = if hook.event.is_shared() {
        format!("\"${{BASH:-sh}}\" -c {}", quote(&hook.command))
    } else {
        let words = hooks::words(&hook.command).context("its command has an unclosed quote")?;
        let word = |word: &String| match word.strip_prefix("~/") {
            Some(rest) => format!("\"${{HERMES_REAL_HOME:-$HOME}}\"/{}", quote(rest)),
            None => quote(word),
        };
        Vec::from_iter(words.iter().map(word)).join(" ")
    };
    Ok(format!(
        "export CLAUDE_PROJECT_DIR=\"$PWD\" HERMES_PROJECT_DIR=\"$PWD\"; exec 3>&1; \
         {{ (exec {command}) 2>&1 >&3 3>&-; printf '{marker}%s' $? >&3; printf '\\0'; }} 2>/dev/null | \
         {{ LC_ALL=C; IFS= read -r -d '' -n {MAX_OUTPUT_BYTES} said; printf '{marker}%s{marker}' \"$said\"; }}"
    ))
}

async fn execute(
    mut process: Box<dyn Process>,
    input: String,
    marker: &str,
    seconds: u64,
    cancel: &CancellationToken,
) -> Result<HookExit> {
    let mut pipe = process.take_input().context("this backend gives a command no input")?;
    let (stop, mut printed) = (cancel.child_token(), Vec::new());
    let feeding = stop.run_until_cancelled(async move {
        // A hook need not read its input.
        let _ = pipe.write((input + "\n").as_bytes()).await;
        let _ = pipe.close().await;
    });
    let running = async {
        let mut sink = |bytes: &[u8]| match printed.len() > MAX_OUTPUT_BYTES {
            true => stop.cancel(),
            false => printed.extend_from_slice(bytes),
        };
        let exit = process.run_within(seconds, &mut sink, &stop).await;
        stop.cancel();
        exit
    };
    let (exit, _) = tokio::join!(running, feeding);
    ensure!(printed.len() <= MAX_OUTPUT_BYTES, "it printed more than 1 MiB, and was ended");
    ensure!(!cancel.is_cancelled(), "the agent was stopped");
    ensure!(!exit?.stopped, "it timed out after {seconds} s, and was ended");
    let printed = String::from_utf8_lossy(&printed);
    let (stdout, code, stderr) = match Vec::from_iter(printed.split(marker))[..] {
        [stdout, code, stderr, _] => (stdout, code, stderr),
        _ => bail!("its shell failed: {}", one_line(&printed.replace(marker, " "), 2000)),
    };
    // A process that it left behind may have printed right after the code.
    let code = code.split(|c: char| !c.is_ascii_digit()).next().unwrap_or_default();
    let code = code.parse().context("its exit code was lost")?;
    Ok(HookExit { code, stdout: stdout.into(), stderr: stderr.into() })
}
