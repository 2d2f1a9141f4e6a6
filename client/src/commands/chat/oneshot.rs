//! `-z` and `chat -q`: one prompt, and its answer once the whole tree is quiet.

use std::collections::HashSet;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail, ensure};
use hermes_home::config::{ApprovalMode, Settings};
use hermes_home::slash::FrontDoor;
use hermes_proto::event::{BlockedBy, Body};
use hermes_proto::ids::SessionId;
use hermes_proto::input::Reference;
use hermes_proto::methods::{GetEvents, GetSession, Prompt, Prompted, StopSession};
use hermes_proto::session::{ApprovalPolicy, DeniedCall, Outcome, Session, Source};
use hermes_proto::subagent::{Pause, PauseCause, Status};
use hermes_sys::tasks;
use serde::Serialize;
use tokio::task::JoinHandle;

use super::piped_input;
use super::script_options::{EventPrinter, ScriptOptions};
use crate::app::App;
use crate::daemon::{Daemon, request_id};
use crate::exit::Exit;
use crate::output;
use crate::session_options::{self, SessionOptions};
use crate::view::format;
use crate::watch::{self, Interrupts, ProgressDetail, TerminalInput, Watcher};

/// How long a run that is cut short waits to hear that its session has stopped.
const STOP_TIMEOUT: Duration = Duration::from_secs(10);

/// The daemon holds the timeout. The client acts this much later, in case the daemon has not.
const TIMEOUT_GRACE: Duration = Duration::from_secs(1);

/// A prompt to answer without a chat, and how to run it.
pub struct Oneshot {
    /// The prompt, where `-` stands for stdin.
    pub prompt: String,
    pub verbosity: Verbosity,
    pub timeout: Option<Duration>,
    pub options: SessionOptions,
    pub script: ScriptOptions,
}

/// What goes to stderr besides warnings.
#[derive(Clone, Copy, PartialEq)]
pub enum Verbosity {
    Nothing,
    SessionId,
    Progress,
}

/// How far the run has come, for whatever ends it early.
#[derive(Default)]
struct RunState {
    session: Option<(Daemon, SessionId)>,
    /// The prompt's call while it is in flight. A stop must wait for it, or the prompt could arrive
    /// later and run.
    prompt: Option<JoinHandle<Result<Prompted>>>,
    references: Vec<Reference>,
    events: Option<EventPrinter>,
}

/// What `--json` prints of a session that has become quiet.
#[derive(Serialize)]
pub struct SessionOutcome {
    pub session_id: SessionId,
    #[serde(flatten)]
    pub outcome: Outcome,
    /// What the prompt's `@` references attached, or why not.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub references: Vec<Reference>,
}

pub async fn run(oneshot: Oneshot, app: &App) -> Result<()> {
    let mut interrupts = Interrupts::catch()?;
    let mut state = RunState::default();
    let limit = oneshot.timeout.map(|limit| limit.saturating_add(TIMEOUT_GRACE));
    let ended = tokio::select! {
        outcome = oneshot.run_to_outcome(app, &mut state) => Ok(outcome),
        () = interrupts.next() => Err(Status::Interrupted),
        () = watch::sleep_for_limit(limit) => Err(Status::Timeout),
    };
    let cut_short = |status, what: &str| match status {
        Status::Timeout => Exit::TimedOut(format!("Timed out{what}.")),
        _ => Exit::Interrupted(format!("Interrupted{what}.")),
    };
    let Some((daemon, session_id)) = &state.session else {
        return ended.map_err(|status| cut_short(status, ""))?.map(drop);
    };
    let cut = ended.as_ref().err().copied();
    let outcome = match ended {
        Ok(outcome) => outcome,
        Err(status) => {
            let stopped = tokio::select! {
                outcome = stop(daemon, session_id, state.prompt.take()) => Some(outcome),
                () = interrupts.next() => None,
                () = tokio::time::sleep(STOP_TIMEOUT) => None,
            };
            let Some(outcome) = stopped else {
                let stop = daemon.hint(format!("stop {session_id}"));
                let advice = format!("; `{stop}` makes sure that the session has stopped");
                bail!(cut_short(status, &advice));
            };
            outcome.map(|outcome| Outcome { status, ..outcome })
        }
    };
    // Other runs have printed every event up to `session_quiet`.
    if let (Some(events), Ok(Outcome { status, .. })) = (&mut state.events, &outcome)
        && (cut.is_some() || *status == Status::Paused)
    {
        events.catch_up(daemon, session_id).await?;
    }

    let references = std::mem::take(&mut state.references);
    let answer = SessionOutcome { session_id: session_id.clone(), outcome: outcome?, references };
    match &answer.outcome {
        _ if app.json => output::json(&answer)?,
        _ if oneshot.script.events => {}
        Outcome { output: Some(fitted), .. } => output::json(fitted)?,
        // A script that asked for JSON must not be handed something else.
        Outcome { answer, .. } if oneshot.script.has_schema() => note!("{}", answer.trim_end()),
        Outcome { answer, .. } if !answer.trim().is_empty() => outln!("{}", answer.trim_end()),
        _ => {}
    }
    if let Some(verdict) = answer.outcome.check.as_ref().filter(|it| !it.passed && !app.json) {
        note!("{}", verdict.output.trim_end());
    }
    let outcome = answer.outcome;
    if let Some(DeniedCall { tool, preview, .. }) = outcome.denied.first().filter(|_| !app.json) {
        let calls =
            format::count(outcome.denied.len() + outcome.denied_omitted as usize, "refused call");
        note!("warning: the run had {calls}, starting with {tool}: {preview}");
    }
    for process in outcome.processes.iter().filter(|_| !app.json) {
        let stop = daemon.hint(format!("stop {}", process.id));
        let command = crate::sanitize::line(&process.command);
        note!("warning: `{command}` is still running in the background; `{stop}` ends it");
    }
    if oneshot.options.worktree
        && let Ok(detail) = daemon.call(GetSession { session_id: session_id.clone() }).await
        && let Some(advice) = crate::view::changes::worktree_advice(&detail.session, daemon.home())
    {
        note!("{advice}");
    }
    match oneshot.verbosity {
        Verbosity::Nothing => {}
        Verbosity::SessionId => note!("session_id: {session_id}"),
        Verbosity::Progress => {
            let (tokens, resume) =
                (format::spent(outcome.tokens), daemon.hint(format!("-r {session_id}")));
            note!("\n{tokens}; `{resume}` continues this session.");
        }
    }
    match (cut, outcome.status, outcome.error) {
        (Some(status), ..) | (None, status @ Status::Timeout, _) => {
            bail!(cut_short(status, &format!("; session {session_id} is stopped")))
        }
        (_, Status::Completed, _) => Ok(()),
        (_, Status::Paused, _) => {
            let wait = daemon.hint(format!("wait {session_id}"));
            bail!(
                "session {session_id} is paused, and nothing is lost; once it goes on, `{wait}` gives its answer"
            )
        }
        (_, _, Some(error)) => Err(anyhow!(error)),
        (_, Status::Interrupted, None) => bail!("the session was stopped before it had an answer"),
        (_, status, None) => bail!("the turn ended as {status}"),
    }
}

impl Oneshot {
    async fn run_to_outcome(&self, app: &App, state: &mut RunState) -> Result<Outcome> {
        let started = Instant::now();
        let images = self.options.images()?;
        let (text, piped) = self.text().await?;
        let daemon = app.daemon().await?;
        let terminal = TerminalInput::open();
        let earlier = self.options.earlier(&daemon, Source::Oneshot).await?;
        let folder = earlier.as_ref().map_or(Path::new("."), |session| &session.cwd);
        // A config that turns approvals off has nothing to ask, and so nothing to deny.
        let approvals_off = || {
            let settings = Settings::in_folder(daemon.home(), &daemon.env(), folder);
            settings.is_ok_and(|settings| settings.config.approvals.mode == ApprovalMode::Off)
        };
        let default_policy = if terminal.is_some() || approvals_off() {
            ApprovalPolicy::Ask
        } else {
            ApprovalPolicy::Deny
        };
        let options = SessionOptions {
            policy: self.options.policy.or(default_policy),
            ..self.options.clone()
        };
        let session_id = match &earlier {
            Some(session) => {
                let changes = SessionOptions { policy: Default::default(), ..options.clone() };
                changes.update(&daemon, &session.session_id).await?;
                if session.read_only && options.read_only.is_none() {
                    note!("This session is read-only; --read-only=false lifts that.");
                }
                if std::env::current_dir().is_ok_and(|here| here != session.cwd) {
                    note!("Continuing {} in {}.", session.session_id, format::path(&session.cwd));
                }
                session.session_id.clone()
            }
            // The warnings of a new session are about unattended work. They are dropped, since this
            // client stays to supply its keys.
            None => options.create(&daemon, Source::Oneshot).await?.session_id,
        };
        daemon.register_session(&session_id);
        state.session = Some((daemon.clone(), session_id.clone()));

        let expanded = crate::custom_commands::expand(&daemon, &session_id, &text).await;
        let expanded = expanded.and_then(|prompt| match prompt {
            None => check_is_message(&text).map(|()| None),
            found => Ok(found),
        });
        if expanded.is_err() && earlier.is_none() {
            session_options::discard(&daemon, &session_id).await;
        }
        let (text, tool_rules) = expanded?.map_or((text, Vec::new()), |prompt| {
            prompt.warnings.iter().for_each(|warning| note!("warning: {warning}"));
            (prompt.text, prompt.tool_rules)
        });
        let (env, request_id) = (Some(daemon.env()), request_id());
        let prompt = Prompt {
            session_id: session_id.clone(),
            text,
            images: Some(images),
            oneshot: Some(true),
            timeout_seconds: self
                .timeout
                .map(|it| it.saturating_sub(started.elapsed()).as_secs_f64()),
            requirements: self.script.requirements(),
            approval_policy: earlier.as_ref().and(options.policy.chosen()),
            env,
            request_id,
            references: Some(true),
            verbatim: Some(piped),
            tool_rules,
            ..Prompt::default()
        };
        let sender = daemon.clone();
        let sending = tasks::spawn(async move { sender.call(prompt).await });
        let prompted = state.prompt.insert(sending).await?;
        state.prompt = None;
        state.references = prompted.as_ref().map(|it| it.references.clone()).unwrap_or_default();
        if prompted.is_err() && earlier.is_none() {
            session_options::discard(&daemon, &session_id).await;
        }
        let detail = if self.verbosity == Verbosity::Progress {
            ProgressDetail::Steps
        } else {
            ProgressDetail::Quiet
        };
        let mut watch = Watcher::new(&daemon, detail, terminal);
        let (mut seq, mut caught_up) = (prompted?.seq, u64::MAX);
        // The prompt's own event is printed too, and a new session's first.
        let after_seq = if earlier.is_some() { seq - 1 } else { 0 };
        state.events = self.script.events.then(|| EventPrinter::after(after_seq));
        watch.follow(&session_id, &[session_id.root()], after_seq).await?;
        if earlier.is_some() {
            watch.catch_up(&session_id).await?;
            caught_up = watch::last_seq(&daemon, &session_id, &session_id.root()).await?;
        }
        let mut explain =
            self.options.policy.chosen().is_none() && default_policy == ApprovalPolicy::Deny;
        // An agent that waits for an answer will run again.
        let mut askers = HashSet::new();
        // A pause has no `session_quiet` event, so its outcome is put together here.
        let mut so_far = Outcome::default();
        loop {
            // A prompt lifts every pause but that for a loop. An earlier one sends no new event, so
            // it is looked for here, once no agent is left that could end it.
            let loops = |pause: &&Pause| pause.cause == PauseCause::Loop;
            let looping = (seq >= caught_up).then(|| watch.pauses().find(loops).cloned());
            if let Some(pause) =
                looping.flatten().filter(|_| watch.is_paused() && askers.is_empty())
            {
                // The rest of the same commit may set another agent going.
                caught_up = watch::last_seq(&daemon, &session_id, &session_id.root()).await?;
                if seq >= caught_up {
                    return paused(&daemon, &session_id, earlier.as_ref(), pause, so_far).await;
                }
            }
            let event = watch.next().await?;
            seq = event.seq.unwrap_or(seq);
            state.events.iter_mut().try_for_each(|events| events.print(&event))?;
            if let Body::ToolFinished { tool, preview, blocked_by: Some(by), .. } = &event.body {
                let (agent_id, tool, preview) =
                    (event.agent_id.clone(), tool.clone(), preview.clone());
                so_far.add_denied(DeniedCall { agent_id, tool, preview, blocked_by: *by });
            }
            match event.body {
                Body::ApprovalRequested { .. } => _ = askers.insert(event.agent_id.clone()),
                Body::StatusChanged { status: Status::Waiting | Status::Queued, .. } => {}
                Body::StatusChanged { .. } | Body::SubagentEnded { .. } => {
                    askers.remove(&event.agent_id);
                }
                _ => {}
            }
            match event.body {
                Body::TurnEnded { answer, .. } => so_far.answer = answer,
                Body::SessionQuiet { outcome } => return Ok(outcome),
                Body::StatusChanged { pause: Some(pause), .. } if pause.cause.ends_oneshot() => {
                    so_far.answer.clear();
                    return paused(&daemon, &session_id, earlier.as_ref(), pause, so_far).await;
                }
                Body::ToolFinished { preview, blocked_by: Some(BlockedBy::Policy), .. }
                    if explain =>
                {
                    watch.note(&format!(
                        "Refused: {preview}\nWith no terminal to ask on, what needs approval is denied. \
                         `--yolo` allows it; `--approvals ask` waits for `{}`.",
                        daemon.hint("approve")
                    ));
                    explain = false;
                }
                _ => {}
            }
        }
    }

    /// The person's own words, and what was piped in.
    async fn text(&self) -> Result<(String, String)> {
        let prompt = if self.prompt == "-" { "" } else { &self.prompt };
        let needed = self.prompt == "-";
        let input = tasks::spawn_blocking(move || piped_input::read(needed)).await??;
        let is_empty = prompt.trim().is_empty() && input.trim().is_empty();
        ensure!(!is_empty, "the prompt is empty; say what to do, or pipe it in");
        Ok((prompt.into(), input))
    }
}

/// Fails for a prompt that starts with the name of a command, and not with a path such as `/tmp`.
fn check_is_message(text: &str) -> Result<()> {
    let is_path = |name: &str| {
        let name = name.trim_end_matches([',', ':', '.', '?', ';', '!']);
        Path::new("/").join(name).exists()
    };
    let Some(typed) = FrontDoor::Chat.parse(text).filter(|it| !is_path(&it.name)) else {
        return Ok(());
    };
    let name = crate::sanitize::line(&typed.name);
    let cause =
        if typed.spec.is_some() { "works only in a chat" } else { "is no skill or custom command" };
    bail!("/{name} {cause}; a leading space sends the prompt as it is")
}

async fn paused(
    daemon: &Daemon,
    id: &SessionId,
    earlier: Option<&Session>,
    pause: Pause,
    so_far: Outcome,
) -> Result<Outcome> {
    let mut tokens = daemon.call(GetSession { session_id: id.clone() }).await?.session.tokens;
    let before = earlier.map(|session| session.tokens).unwrap_or_default();
    tokens.input -= before.input;
    tokens.output -= before.output;
    tokens.cached -= before.cached;
    tokens.cache_written -= before.cache_written;
    tokens.usd = tokens.usd.map(|usd| usd - before.usd.unwrap_or_default());
    Ok(Outcome { status: Status::Paused, error: Some(pause.reason), tokens, ..so_far })
}

/// Stops the session, and returns what it had done by then.
async fn stop(
    daemon: &Daemon,
    session: &SessionId,
    prompt: Option<JoinHandle<Result<Prompted>>>,
) -> Result<Outcome> {
    if let Some(prompt) = prompt {
        _ = prompt.await;
    }
    let session_id = session.clone();
    daemon.call(StopSession { session_id: session_id.clone() }).await?;
    let query = GetEvents { session_id, limit: Some(5), tail: Some(true), ..Default::default() };
    let mut events = daemon.call(query).await?.events.into_iter().rev();
    let outcome = events.find_map(|event| match event.body {
        Body::SessionQuiet { outcome } => Some(outcome),
        _ => None,
    });
    Ok(outcome.unwrap_or_default())
}
