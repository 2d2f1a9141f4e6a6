//! `-z` and `chat -q`: one prompt, and its answer once the whole tree is quiet.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use hermes_home::config::{ApprovalMode, Settings};
use hermes_proto::event::{BlockedBy, Body};
use hermes_proto::ids::SessionId;
use hermes_proto::methods::{GetEvents, GetSession, Prompt, Prompted, StopSession, UpdateSession};
use hermes_proto::session::{ApprovalPolicy, Outcome, Session, Source};
use hermes_proto::subagent::{Pause, PauseCause, Status};
use serde::Serialize;
use tokio::task::JoinHandle;

use super::piped_input;
use crate::app::App;
use crate::daemon::{Daemon, StoppedOnPurpose, request_id};
use crate::exit::Exit;
use crate::opening::{self, SessionOptions};
use crate::view::format;
use crate::watch::{self, Detail, Interrupts, Terminal, Watch};

/// How long a run that is cut short waits to hear that its session has stopped.
const STOP_PATIENCE: Duration = Duration::from_secs(10);

pub struct Oneshot {
    /// `-` stands for stdin.
    pub prompt: String,
    pub voice: Voice,
    pub timeout: Option<Duration>,
    pub options: SessionOptions,
}

/// What goes to stderr besides warnings.
#[derive(Clone, Copy, PartialEq)]
pub enum Voice {
    Nothing,
    SessionId,
    Progress,
}

/// How far the run has come, for whatever ends it early.
#[derive(Default)]
struct Begun {
    session: Option<(Daemon, SessionId)>,
    /// What an earlier session had before this run set its own.
    policy: Option<ApprovalPolicy>,
    /// Sent and not yet answered. A stop could overtake it, and leave it to run.
    prompt: Option<JoinHandle<Result<Prompted>>>,
}

/// What `--json` prints of a session that has become quiet.
#[derive(Serialize)]
pub struct Answer {
    pub session_id: SessionId,
    #[serde(flatten)]
    pub outcome: Outcome,
}

pub async fn run(oneshot: Oneshot, app: &App) -> Result<()> {
    let mut interrupts = Interrupts::catch()?;
    let mut begun = Begun::default();
    let ended = tokio::select! {
        outcome = oneshot.converse(app, &mut begun) => Ok(outcome),
        () = interrupts.next() => Err(Status::Interrupted),
        () = watch::expiry(oneshot.timeout) => Err(Status::Timeout),
    };
    let cut_short = |status, what: &str| match status {
        Status::Timeout => Exit::TimedOut(format!("Timed out{what}.")),
        _ => Exit::Interrupted(format!("Interrupted{what}.")),
    };
    let Some((daemon, session_id)) = &begun.session else {
        return ended.map_err(|status| cut_short(status, ""))?.map(drop);
    };
    let cut = ended.as_ref().err().copied();
    let outcome = match ended {
        Ok(outcome) => outcome,
        Err(status) => {
            let stopped = tokio::select! {
                outcome = stop(daemon, session_id, begun.prompt.take()) => Some(outcome),
                () = interrupts.next() => None,
                () = tokio::time::sleep(STOP_PATIENCE) => None,
            };
            let Some(outcome) = stopped else {
                let stop = daemon.hint(format!("stop {session_id}"));
                let advice = format!("; `{stop}` makes sure that the session has stopped");
                bail!(cut_short(status, &advice));
            };
            outcome.map(|outcome| Outcome { status, ..outcome })
        }
    };
    if begun.policy.is_some()
        && !outcome.as_ref().is_err_and(|error| error.is::<StoppedOnPurpose>())
    {
        let (session_id, approval_policy) = (session_id.clone(), begun.policy);
        _ = daemon.call(UpdateSession { session_id, approval_policy, ..Default::default() }).await;
    }

    let answer = Answer { session_id: session_id.clone(), outcome: outcome? };
    app.print(&answer, |Answer { outcome, .. }| {
        if !outcome.answer.trim().is_empty() {
            outln!("{}", outcome.answer.trim_end());
        }
    })?;
    let outcome = answer.outcome;
    match oneshot.voice {
        Voice::Nothing => {}
        Voice::SessionId => note!("session_id: {session_id}"),
        Voice::Progress => {
            let (tokens, resume) =
                (format::spent(outcome.tokens), daemon.hint(format!("-r {session_id}")));
            note!("\n{tokens}; `{resume}` continues this session.");
        }
    }
    match (cut, outcome.status, outcome.error) {
        (Some(status), ..) => {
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
    async fn converse(&self, app: &App, begun: &mut Begun) -> Result<Outcome> {
        let images = self.options.images()?;
        let text = self.text().await?;
        let daemon = app.daemon().await?;
        let terminal = Terminal::open();
        // A config that turns approvals off has nothing to ask, and so nothing to deny.
        let unguarded = || {
            let settings = Settings::load(daemon.home(), &daemon.env());
            settings.is_ok_and(|settings| settings.config.approvals.mode == ApprovalMode::Off)
        };
        let unasked = if terminal.is_some() || unguarded() {
            ApprovalPolicy::Ask
        } else {
            ApprovalPolicy::Deny
        };
        let options =
            SessionOptions { policy: self.options.policy.or(unasked), ..self.options.clone() };
        let earlier = options.earlier(&daemon, Source::Oneshot).await?;
        let session_id = match &earlier {
            Some(session) => {
                options.update(&daemon, &session.session_id).await?;
                begun.policy = Some(session.approval_policy)
                    .filter(|old| Some(*old) != options.policy.chosen());
                if session.read_only && options.read_only.is_none() {
                    note!("This session is read-only; --read-only=false lifts that.");
                }
                if std::env::current_dir().is_ok_and(|here| here != session.cwd) {
                    note!("Continuing {} in {}.", session.session_id, format::path(&session.cwd));
                }
                session.session_id.clone()
            }
            // Its warnings are of work left unattended, and this client stays to supply its keys.
            None => options.create(&daemon, Source::Oneshot).await?.session_id,
        };
        daemon.adopt(&session_id);
        begun.session = Some((daemon.clone(), session_id.clone()));

        let (env, request_id) = (Some(daemon.env()), request_id());
        let prompt = Prompt {
            session_id: session_id.clone(),
            text,
            images: Some(images),
            oneshot: Some(true),
            env,
            request_id,
        };
        let sender = daemon.clone();
        let sending = tokio::spawn(async move { sender.call(prompt).await });
        let prompted = begun.prompt.insert(sending).await?;
        begun.prompt = None;
        if prompted.is_err() && earlier.is_none() {
            opening::discard(&daemon, &session_id).await;
        }
        let detail = if self.voice == Voice::Progress { Detail::Steps } else { Detail::Quiet };
        let mut watch = Watch::new(&daemon, detail, terminal);
        let (mut seq, mut caught_up, mut said) = (prompted?.seq, u64::MAX, String::new());
        watch.follow(&session_id, &[session_id.root()], seq).await?;
        if earlier.is_some() {
            watch.catch_up(&session_id).await?;
            caught_up = watch::last_seq(&daemon, &session_id, &session_id.root()).await?;
        }
        let mut explain = self.options.policy.chosen().is_none() && unasked == ApprovalPolicy::Deny;
        // An agent that waits for an answer will run again.
        let mut askers = HashSet::new();
        loop {
            // A prompt lifts the other pauses. This one sends no new event, and the root may yet end it.
            let loops = |pause: &&Pause| pause.cause == PauseCause::Loop;
            let looping = (seq >= caught_up).then(|| watch.pauses().find(loops).cloned());
            if let Some(pause) =
                looping.flatten().filter(|_| watch.is_paused() && askers.is_empty())
            {
                // The rest of the same commit may set another agent going.
                caught_up = watch::last_seq(&daemon, &session_id, &session_id.root()).await?;
                if seq >= caught_up {
                    let outcome = paused(&daemon, &session_id, earlier.as_ref(), pause).await?;
                    return Ok(Outcome { answer: said, ..outcome });
                }
            }
            let event = watch.next().await?;
            seq = event.seq.unwrap_or(seq);
            match event.body {
                Body::ApprovalRequested { .. } => _ = askers.insert(event.agent_id.clone()),
                Body::StatusChanged { status: Status::Waiting | Status::Queued, .. } => {}
                Body::StatusChanged { .. } | Body::SubagentEnded { .. } => {
                    askers.remove(&event.agent_id);
                }
                _ => {}
            }
            match event.body {
                Body::TurnEnded { answer, .. } => said = answer,
                Body::SessionQuiet { outcome } => return Ok(outcome),
                Body::StatusChanged { pause: Some(pause), .. }
                    if needs_more_than_a_moment(&pause) =>
                {
                    return paused(&daemon, &session_id, earlier.as_ref(), pause).await;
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

    async fn text(&self) -> Result<String> {
        let prompt = if self.prompt == "-" { "" } else { &self.prompt };
        let needed = self.prompt == "-";
        let input = tokio::task::spawn_blocking(move || piped_input::read(needed)).await??;
        let parts: Vec<&str> =
            [prompt, &input].into_iter().filter(|part| !part.trim().is_empty()).collect();
        ensure!(!parts.is_empty(), "the prompt is empty; say what to do, or pipe it in");
        Ok(parts.join("\n\n"))
    }
}

/// A script must not hang on these. The other pauses are a person's doing, or this client mends them.
fn needs_more_than_a_moment(pause: &Pause) -> bool {
    use PauseCause::*;
    matches!(pause.cause, Budget | Loop | Limit | OutOfCredit | Outage)
}

async fn paused(
    daemon: &Daemon,
    id: &SessionId,
    earlier: Option<&Session>,
    pause: Pause,
) -> Result<Outcome> {
    let mut tokens = daemon.call(GetSession { session_id: id.clone() }).await?.session.tokens;
    let before = earlier.map(|session| session.tokens).unwrap_or_default();
    tokens.input -= before.input;
    tokens.output -= before.output;
    tokens.cached -= before.cached;
    tokens.cache_written -= before.cache_written;
    tokens.usd = tokens.usd.map(|usd| usd - before.usd.unwrap_or_default());
    Ok(Outcome { status: Status::Paused, error: Some(pause.reason), tokens, ..Outcome::default() })
}

/// Gives what the session had done by then.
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
