//! The slash commands of a chat.

use anyhow::{Context, Result, bail, ensure};
use hermes_home::config::edit;
use hermes_journal::{IdSpace, SubagentQuery};
use hermes_proto::budget::Budget;
use hermes_proto::ids::{AgentId, ApprovalId, SessionId};
use hermes_proto::methods::{ResumeSession, SessionDetail, Steer, StopSubagent};
use hermes_proto::session::{Approval, ApprovalKind, Decision, Session};
use hermes_proto::subagent::Subagent;
use hermes_proto::text::one_line;

use super::markup::literal;
use super::turn::Turn;
use super::{report, wording};

/// Each with its arguments and what it does.
pub const MENU: &[(&str, &str, &str)] = &[
    ("new", "", "start a fresh conversation"),
    ("agents", "", "list the subagents at work"),
    ("steer", " [ID] TEXT", "correct a subagent, or the agent itself"),
    ("stop", " [ID]", "stop a subagent, or all that this chat set going"),
    ("resume", "", "set paused work going"),
    ("status", "", "show the session and what it is doing"),
    ("usage", "", "show the tokens used, and their cost"),
    ("report", "", "show what happened while you were away"),
    ("approve", " [ID] [session|always]", "allow the command that waits"),
    ("deny", " [ID] [REASON]", "refuse it"),
    ("sethome", "", "deliver scheduled results here"),
    ("help", "", "list the commands"),
];
const FOR_OWNERS: &[(&str, &str, &str)] = &[
    ("sessions", "", "list the profile's sessions"),
    ("attach", " ID", "follow and steer one of them; /new leaves it"),
    (
        "budget",
        " [LIMITS]",
        "show the session's budget, or set its total, such as usd=10, and go on",
    ),
];
const MOST_LISTED: usize = 30;

pub async fn run(turn: &mut Turn<'_>, name: &str, rest: &str) -> Result<()> {
    let mut answer = match name {
        // Which session is meant is never guessed, least of all for a budget.
        "status" | "usage" | "report" | "resume" | "budget"
            if turn.is_owner() && turn.chat.session.is_none() =>
        {
            format!(
                "This chat is in no session. Attach one (/sessions lists all), then send /{name} again."
            )
        }
        "new" | "reset" => new(turn).await?,
        "agents" | "tasks" => agents(turn).await?,
        "steer" => steer(turn, rest).await?,
        "stop" => stop(turn, rest).await?,
        "resume" => resume(turn, None).await?,
        "status" => wording::status(&current(turn).await?),
        "usage" => wording::usage(&current(turn).await?.session),
        "report" => {
            report::of(&turn.desk.sessions, current(turn).await?.session.session_id).await?
        }
        "approve" | "deny" => decide(turn, name == "approve", rest).await?,
        "sethome" => set_home(turn).await?,
        "sessions" | "attach" | "budget" if !turn.is_owner() => {
            bail!("/{name} works only in the direct chat of a user in gateway.owners")
        }
        "budget" if rest.is_empty() => wording::budget(&current(turn).await?.session),
        "budget" => resume(turn, Some(rest.parse()?)).await?,
        "sessions" => sessions(turn).await?,
        "attach" => return attach(turn, rest).await,
        "start" | "help" | "commands" => help(turn),
        // In a group it may be another bot's.
        _ if !turn.incoming.direct && !turn.incoming.addressed => return Ok(()),
        _ => bail!("there is no command /{}; /help lists them", one_line(name, 40)),
    };
    let is_about_work =
        matches!(name, "agents" | "tasks" | "status" | "usage" | "report" | "resume" | "budget");
    if is_about_work && turn.is_owner() {
        answer += &other_work(turn).await?;
    }
    turn.say(answer);
    Ok(())
}

/// The profile's sessions with unfinished work, but for the chat's present one.
async fn other_work(turn: &Turn<'_>) -> Result<String> {
    let mut live = turn.desk.journal().sessions(true, MOST_LISTED, 0).await?.sessions;
    live.retain(|session| Some(&session.session_id) != turn.chat.session.as_ref());
    let line =
        |each: &Session| format!("\n{} (`/attach {}`)", wording::session(each), each.session_id);
    Ok(match String::from_iter(live.iter().map(line)) {
        lines if lines.is_empty() => lines,
        lines => format!("\n\nUnfinished work that this chat is not in:{lines}"),
    })
}

fn help(turn: &Turn) -> String {
    let commands = MENU.iter().chain(FOR_OWNERS.iter().filter(|_| turn.is_owner()));
    let lines = commands.map(|(name, rest, does)| format!("\n/{name}{}: {does}", literal(rest)));
    format!(
        "Write to me, or send a file. You are `{}`.\n{}",
        turn.incoming.user(),
        String::from_iter(lines)
    )
}

async fn new(turn: &mut Turn<'_>) -> Result<String> {
    let (journal, left) = (turn.desk.journal(), turn.chat.session.take());
    journal.save_chat(turn.chat.clone(), None).await?;
    let (own, mut running) = (turn.sessions().await?, 0);
    if let Some(left) = left.filter(|left| own.contains(left)) {
        running = turn.desk.sessions.interrupt(&left).await?.running.len();
    }
    Ok(match running {
        0 => "Your next message starts a new conversation.".into(),
        _ => "Your next message starts a new conversation. Subagents of the last one go on and \
              report here; /stop ends them."
            .into(),
    })
}

async fn agents(turn: &Turn<'_>) -> Result<String> {
    let live = live_subagents(turn).await?;
    let mut lines = Vec::from_iter(live.iter().take(MOST_LISTED).map(wording::subagent));
    match live.len() {
        0 => lines.push("No subagents are at work.".into()),
        count if count > MOST_LISTED => lines.push(format!("… and {} more", count - MOST_LISTED)),
        _ => {}
    }
    Ok(lines.join("\n"))
}

async fn steer(turn: &mut Turn<'_>, rest: &str) -> Result<String> {
    ensure!(!rest.is_empty(), "say what to do: /steer [ID] TEXT");
    let (id, message) = first_word(rest);
    if !id.starts_with(AgentId::PREFIX) {
        turn.message(rest.to_owned()).await?;
        return Ok("The agent gets that at its next step.".into());
    }
    let Subagent { subagent_id, session_id, .. } = subagent(turn, id).await?;
    let (message, request_id) = (message.to_owned(), turn.request_id());
    let params = Steer { subagent_id, message, session_id: None, request_id };
    let steered = turn.desk.sessions.steer(&session_id, params, None).await?;
    Ok(format!("`{}` gets that at its next step.", steered.subagent_id))
}

async fn stop(turn: &Turn<'_>, id: &str) -> Result<String> {
    let sessions = &turn.desk.sessions;
    if !id.is_empty() {
        let Subagent { subagent_id, session_id, .. } = subagent(turn, id).await?;
        let done = format!("Stopped `{subagent_id}`.");
        let params = StopSubagent { subagent_id, session_id: None, request_id: turn.request_id() };
        sessions.stop_subagent(&session_id, params, None).await?;
        return Ok(done);
    }
    let (own, mut active) = (turn.sessions().await?, sessions.journal().active_sessions().await?);
    active.retain(|record| own.contains(record.id()));
    // An idle session may still have a process in the background.
    let mut ids = Vec::from_iter(active.iter().map(|record| record.id()).chain(&turn.chat.session));
    ids.sort();
    ids.dedup();
    for id in ids {
        sessions.stop(id).await?;
    }
    Ok(if active.is_empty() { "Nothing was at work." } else { "Stopped." }.into())
}

async fn resume(turn: &Turn<'_>, budget: Option<Budget>) -> Result<String> {
    let session_id = current(turn).await?.session.session_id;
    let (root, env) = (session_id.root(), turn.environment_for(&session_id).await?);
    let params =
        ResumeSession { session_id, message: None, budget, env, request_id: turn.request_id() };
    let resumed = turn.desk.sessions.resume(root, params).await?.resumed;
    let set = budget.map(|budget| format!("The budget is now {budget}. ")).unwrap_or_default();
    Ok(set + if resumed.is_empty() { "Nothing was paused." } else { "Going on." })
}

async fn decide(turn: &mut Turn<'_>, allow: bool, rest: &str) -> Result<String> {
    let (mut waiting, own) = (turn.approvals().await?, turn.sessions().await?);
    let (id, mut text) = first_word(rest);
    if id.starts_with(ApprovalId::PREFIX) {
        waiting.retain(|approval| approval.approval_id.as_str().starts_with(id));
    } else {
        text = rest;
        if waiting.iter().any(|approval| own.contains(&approval.session_id)) {
            waiting.retain(|approval| own.contains(&approval.session_id));
        }
    }
    let approval = match &waiting[..] {
        [] => bail!("nothing like that waits for an answer"),
        [only] => only,
        // A guess could allow a command that the person has not read.
        several => {
            let line =
                |a: &Approval| format!("\n`{}` {}", a.approval_id, wording::short(&a.command));
            let lines = String::from_iter(several.iter().take(MOST_LISTED).map(line));
            return Ok(format!("Several wait, so give the id or press a button:{lines}"));
        }
    };
    let (decision, text) = match (allow, approval.kind, &*text.to_lowercase()) {
        (false, ..) => (Decision::Deny, text),
        (_, ApprovalKind::Question, _) => (Decision::Once, text),
        (.., "" | "once") => (Decision::Once, ""),
        (.., "session") => (Decision::Session, ""),
        (.., "always") => (Decision::Always, ""),
        _ => bail!("write /approve, /approve session or /approve always"),
    };
    turn.respond(approval, decision, text).await?;
    Ok(wording::decided(approval, decision, text))
}

async fn set_home(turn: &Turn<'_>) -> Result<String> {
    ensure!(
        turn.desk.owners.is_empty() || turn.desk.is_owner(&turn.incoming.user()),
        "only a user in gateway.owners may move the home channel"
    );
    let (home, here) = (turn.desk.home().clone(), turn.chat.target.clone());
    tokio::task::spawn_blocking(move || {
        let thread = here.platform.variable("HOME_CHANNEL_THREAD_ID");
        match &here.thread {
            Some(id) => edit::set_variable(&home, &thread, id)?,
            None => _ = edit::unset_variable(&home, &thread)?,
        }
        edit::set_variable(&home, &here.platform.variable("HOME_CHANNEL"), &here.chat)?;
        Ok(format!("This is now the home channel on {}.", here.platform))
    })
    .await?
}

async fn sessions(turn: &Turn<'_>) -> Result<String> {
    let journal = turn.desk.journal();
    let mut listed = journal.sessions(true, MOST_LISTED, 0).await?.sessions;
    for recent in journal.sessions(false, 10, 0).await?.sessions {
        if listed.iter().all(|live| live.session_id != recent.session_id) {
            listed.push(recent);
        }
    }
    if listed.is_empty() {
        return Ok("There are no sessions yet.".into());
    }
    Ok(Vec::from_iter(listed.iter().map(wording::session)).join("\n"))
}

async fn attach(turn: &mut Turn<'_>, id: &str) -> Result<()> {
    ensure!(!id.is_empty(), "say which: /attach ID; /sessions lists them");
    let journal = turn.desk.journal();
    let prefixed = format!("{}{id}", SessionId::PREFIX);
    let mut found = journal.ids_starting(IdSpace::Sessions, id.into(), None, None).await?;
    found.extend(journal.ids_starting(IdSpace::Sessions, prefixed, None, None).await?);
    let (_, session) = only(found, id, "session")?;
    let detail = journal.session(session.clone()).await?.context("the session is gone")?;
    turn.join(session.clone(), detail.session.last_seq, Some(turn.incoming.user())).await?;
    // It may have gone on since it was read.
    super::relay::wake(turn.desk, session);
    turn.say(format!(
        "{}\n\nYour messages go to it now; /new leaves it.",
        wording::status(&detail)
    ));
    for waiting in &detail.approvals {
        let goal = turn.desk.goal_behind(waiting).await?;
        turn.answers.push(wording::ask(&turn.chat.target, waiting, goal.as_deref(), ""));
    }
    Ok(())
}

async fn current(turn: &Turn<'_>) -> Result<SessionDetail> {
    let session = turn.chat.session.clone().context("there is no conversation yet; write to me")?;
    turn.desk.journal().session(session).await?.context("the session is gone")
}

async fn live_subagents(turn: &Turn<'_>) -> Result<Vec<Subagent>> {
    let whole_profile = turn.is_owner();
    let (own, mut live, mut cursor) = (turn.sessions().await?, Vec::new(), Some(0));
    while let Some(from) = cursor {
        let query = SubagentQuery { cursor: from, ..SubagentQuery::default() };
        let page = turn.desk.journal().subagents(query).await?;
        let visible = |subagent: &Subagent| whole_profile || own.contains(&subagent.session_id);
        live.extend(page.subagents.into_iter().filter(visible));
        cursor = page.next_cursor;
    }
    Ok(live)
}

/// Another chat's subagent is as unknown as one that never was.
async fn subagent(turn: &Turn<'_>, id: &str) -> Result<Subagent> {
    let mut live = live_subagents(turn).await?;
    let start = format!("{}{}", AgentId::PREFIX, id.trim_start_matches(AgentId::PREFIX));
    live.retain(|subagent| subagent.subagent_id.as_str().starts_with(&start));
    only(live, id, "live subagent")
}

fn only<T>(mut found: Vec<T>, id: &str, noun: &str) -> Result<T> {
    let id = one_line(id, 60);
    ensure!(found.len() < 2, "{id} fits more than one {noun}; type more of the id");
    found.pop().with_context(|| format!("there is no {noun} {id}"))
}

fn first_word(text: &str) -> (&str, &str) {
    text.split_once(char::is_whitespace).map_or((text, ""), |(word, rest)| (word, rest.trim()))
}
