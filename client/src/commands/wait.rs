//! `hermes wait`

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use hermes_proto::event::Body;
use hermes_proto::ids::{AgentId, SessionId};
use hermes_proto::methods::{GetEvents, IdKind, Resolve, Resolved};
use hermes_proto::session::Outcome;
use hermes_proto::subagent::{Entry, Status};
use hermes_proto::text::one_line;
use serde::Serialize;

use super::chat::oneshot::SessionOutcome;
use crate::app::App;
use crate::daemon::Daemon;
use crate::exit::Exit;
use crate::view::{format, log, tree};
use crate::watch::{self, Interrupts, ProgressDetail, Watcher};

#[derive(clap::Args)]
pub struct Args {
    /// Subagents, delegations or sessions
    #[arg(required = true, value_name = "ID")]
    ids: Vec<String>,
    /// Give up with exit code 124; the work goes on
    #[arg(long, value_name = "SECONDS", value_parser = format::parse_seconds)]
    timeout: Option<Duration>,
}

/// The results of everything that was waited for.
#[derive(Default, Serialize)]
pub struct WaitResults {
    results: Vec<Entry>,
    /// How the last turn of each session that was waited for ended.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    sessions: Vec<SessionOutcome>,
}

/// The least time that the daemon gets to say how things stand, so that `--timeout 0` still gives
/// the results of work that has ended.
const MIN_RESPONSE_TIMEOUT: Duration = Duration::from_secs(3);

pub async fn run(Args { ids, timeout }: Args, app: &App) -> Result<()> {
    let began = Instant::now();
    let daemon = with_response_timeout(app.daemon(), timeout).await?;
    let left = timeout.map(|limit| limit.saturating_sub(began.elapsed()));
    let results = wait(&daemon, &ids, ProgressDetail::Quiet, None, left).await?;
    app.print(&results, WaitResults::print)?;
    results.verdict()
}

async fn with_response_timeout<T>(
    calls: impl Future<Output = Result<T>>,
    timeout: Option<Duration>,
) -> Result<T> {
    tokio::select! {
        biased;
        answer = calls => answer,
        () = watch::sleep_for_limit(timeout.map(|limit| limit.max(MIN_RESPONSE_TIMEOUT))) => {
            bail!(Exit::TimedOut("Timed out before the daemon answered.".into()))
        }
    }
}

/// Waits for the ids to end. Progress is shown from `since`, a `seq` of their one session, or else
/// from now.
pub async fn wait(
    daemon: &Daemon,
    ids: &[String],
    detail: ProgressDetail,
    since: Option<u64>,
    timeout: Option<Duration>,
) -> Result<WaitResults> {
    let (mut interrupts, began) = (Interrupts::catch()?, Instant::now());
    let left = || timeout.map(|limit| limit.saturating_sub(began.elapsed()));
    let [again, stop] =
        ["wait", "stop"].map(|verb| daemon.hint(format!("{verb} {}", ids.join(" "))));
    let exit_message = |watch: &Watcher| {
        let state = if watch.is_paused() { "is paused" } else { "goes on" };
        format!("The work {state}.\nWait again: {again}\nStop it:    {stop}")
    };

    let (mut watch, mut targets) = (Watcher::new(daemon, detail, None), Vec::new());
    let followed = async {
        for id in ids {
            targets.push(daemon.call(Resolve { id: id.clone() }).await?);
        }
        follow(daemon, &mut watch, &targets, since).await
    };
    let mut pending = tokio::select! {
        biased;
        () = interrupts.next() => bail!(Exit::Interrupted(exit_message(&watch))),
        pending = with_response_timeout(followed, timeout) => pending?,
    };
    let mut entries = HashMap::new();
    let ended = async {
        while !pending.is_empty() {
            let event = watch.next().await?;
            if matches!(event.body, Body::SubagentEnded { .. } | Body::SessionQuiet { .. }) {
                pending.remove(tree::subject(&event));
            }
            if let Body::SubagentEnded { entry } = event.body {
                entries.insert(entry.subagent_id.clone(), *entry);
            }
        }
        anyhow::Ok(())
    };
    tokio::select! {
        biased;
        () = interrupts.next() => bail!(Exit::Interrupted(exit_message(&watch))),
        ended = ended => ended?,
        () = watch::sleep_for_limit(left()) => bail!(Exit::TimedOut(format!("Timed out. {}", exit_message(&watch)))),
    }
    drop(watch);
    tokio::select! {
        () = interrupts.next() => bail!(Exit::Interrupted(format!("For the results: {again}"))),
        results = collect(daemon, &targets, entries) => results,
    }
}

/// Follows the targets, and gives the agents among them whose end is still to come.
async fn follow(
    daemon: &Daemon,
    watch: &mut Watcher,
    targets: &[Resolved],
    since: Option<u64>,
) -> Result<HashSet<AgentId>> {
    let mut sessions: BTreeMap<&SessionId, (u64, Vec<AgentId>)> = BTreeMap::new();
    for target in targets {
        let session = &target.session_id;
        let agents = daemon.agents_of(target).await?;
        let Some(first) = agents.first() else { continue };
        // The position is taken before the state is read, so that no ending falls between them.
        let seq = match since.or(sessions.get(session).map(|(seq, _)| *seq)) {
            Some(seq) => seq,
            None => watch::last_seq(daemon, session, first).await?,
        };
        let live = if since.is_some() { agents } else { daemon.live_agents_of(target).await? };
        sessions.entry(session).or_insert((seq, Vec::new())).1.extend(live);
    }
    sessions.retain(|_, (_, agents)| !agents.is_empty());
    for (session, (seq, agents)) in &sessions {
        watch.follow(session, agents, *seq).await?;
        if since.is_none() {
            watch.catch_up(session).await?;
        }
    }
    Ok(sessions.into_values().flat_map(|(_, agents)| agents).collect())
}

/// Fetches the results. `seen` has the endings that were watched, since one of those subagents may
/// have been resumed by now.
async fn collect(
    daemon: &Daemon,
    targets: &[Resolved],
    mut seen: HashMap<AgentId, Entry>,
) -> Result<WaitResults> {
    let (mut results, mut listed) = (WaitResults::default(), HashSet::new());
    for target in targets {
        for member in daemon.members(target, true).await? {
            if listed.insert(member.subagent_id.clone()) {
                results.results.extend(member.result.or(seen.remove(&member.subagent_id)));
            }
        }
        if target.kind == IdKind::Session && listed.insert(target.session_id.root()) {
            let session_id = target.session_id.clone();
            let (agent_id, limit, tail) = (Some(session_id.root()), Some(20), Some(true));
            let query = GetEvents { session_id, agent_id, limit, tail, after_seq: None };
            let mut events = daemon.call(query).await?.events.into_iter().rev();
            results.sessions.extend(events.find_map(|event| match event.body {
                Body::SessionQuiet { outcome } => Some(SessionOutcome {
                    session_id: event.session_id,
                    outcome,
                    references: Vec::new(),
                }),
                _ => None,
            }));
        }
    }
    Ok(results)
}

impl WaitResults {
    pub fn print(&self) {
        let mut blocks: Vec<String> = self.results.iter().map(describe).collect();
        for SessionOutcome { session_id, outcome: Outcome { status, answer, error, .. }, .. } in
            &self.sessions
        {
            if !answer.is_empty() || *status != Status::Completed || blocks.is_empty() {
                let text = error.as_ref().unwrap_or(answer);
                blocks.push(format!("{} {session_id} {status}\n{text}", tree::mark(*status).0));
            }
        }
        if !blocks.is_empty() {
            outln!(
                "{}",
                blocks.iter().map(|block| block.trim_end()).collect::<Vec<_>>().join("\n\n")
            );
        }
    }

    pub fn has_work_to_merge(&self) -> bool {
        let has_work = |entry: &Entry| entry.worktree.is_some() && !entry.files_changed.is_empty();
        self.results.iter().any(|entry| entry.success && has_work(entry))
    }

    pub fn verdict(&self) -> Result<()> {
        let turns_completed =
            self.sessions.iter().all(|turn| turn.outcome.status == Status::Completed);
        if turns_completed && self.results.iter().all(|entry| entry.success) {
            return Ok(());
        }
        bail!(Exit::Failed)
    }
}

fn describe(entry: &Entry) -> String {
    let (mark, goal) = (tree::mark(entry.status).0, one_line(&entry.goal, 70));
    let mut lines = vec![format!("{mark} {} {goal}", entry.subagent_id)];
    lines.push(format!("  {}", log::ending(entry)));
    // A worktree without changes has been removed already.
    if let Some(folder) = entry.worktree.as_ref().filter(|folder| folder.exists()) {
        let (folder, id) = (format::path(folder), &entry.subagent_id);
        lines.push(format!("  worktree {folder}; `diff`, `merge` and `discard` take {id}"));
    }
    // A partial result lists the changed files in its own summary.
    if entry.success && !entry.files_changed.is_empty() {
        lines.push(format!("  changed {}", format::short_list(&entry.files_changed)));
    }
    if let Some(verdict) = &entry.check {
        let what =
            verdict.command.as_deref().map_or("output_schema".into(), |check| one_line(check, 70));
        lines.push(format!("  check {}: {what}", if verdict.passed { "passed" } else { "failed" }));
        let shown = verdict.output.lines().filter(|_| !verdict.passed);
        lines.extend(shown.map(|line| format!("    {line}")));
    }
    lines.extend(entry.warnings.iter().map(|warning| format!("  warning: {warning}")));
    lines.extend(entry.missed_steer.iter().map(|steer| format!("  missed the steer: {steer}")));
    lines.push(entry.summary.clone());
    lines.join("\n")
}
