//! The slash commands of a chat.

use anyhow::{Context, Result, bail, ensure};
use hermes_home::config::edit;
use hermes_home::slash::{CommandSpec, FrontDoor, Invocation, SlashCommand};
use hermes_proto::budget::Budget;
use hermes_proto::error::Kind;
use hermes_proto::ids::{AgentId, ApprovalId};
use hermes_proto::methods::{
    GetSession, Interrupt, ListSessions, ListSubagents, ResumeSession, SessionDetail, Steer,
    StopSubagent,
};
use hermes_proto::session::{Approval, ApprovalKind, Decision, Session};
use hermes_proto::text::one_line;
use hermes_sys::tasks;

use super::markup::literal;
use super::update::UpdateHandler;
use super::{custom_commands, inbox, kanban, report, wording};

const MAX_LISTED: usize = 30;

/// The commands that a platform's menu offers to everybody.
pub fn public_menu() -> impl Iterator<Item = &'static CommandSpec> {
    FrontDoor::Gateway.menu().filter(|spec| !spec.owners_only)
}

pub async fn run(handler: &mut UpdateHandler<'_>, invocation: &Invocation) -> Result<()> {
    use SlashCommand::*;
    let (name, rest, command) = (&invocation.name, &*invocation.arguments, invocation.command());
    if invocation.spec.is_some_and(|spec| spec.owners_only) && !handler.is_owner() {
        bail!("/{name} works only in the direct chat of a user in gateway.owners");
    }
    let mut answer = match command {
        // Which session is meant is never guessed, least of all for a budget.
        Some(Status | Usage | Report | Resume | Budget)
            if handler.is_owner() && handler.chat.session.is_none() =>
        {
            format!(
                "This chat is in no session. Attach one (/sessions lists all), then send /{name} again."
            )
        }
        Some(New) => new(handler).await?,
        Some(Agents) => agents(handler).await?,
        Some(Steer) => steer(handler, rest).await?,
        Some(Stop) => stop(handler, rest).await?,
        Some(Resume) => resume(handler, None).await?,
        Some(Status) => wording::status(&current(handler).await?),
        Some(Usage) => wording::usage(&current(handler).await?.session),
        Some(Report) => {
            report::of(&handler.caller(), current(handler).await?.session.session_id).await?
        }
        Some(Approve) => decide(handler, true, rest).await?,
        Some(Deny) => decide(handler, false, rest).await?,
        Some(SetHome) => set_home(handler).await?,
        Some(Budget) if rest.is_empty() => wording::budget(&current(handler).await?.session),
        Some(Budget) => resume(handler, Some(rest.parse()?)).await?,
        Some(Sessions) => sessions(handler).await?,
        Some(Attach) => return attach(handler, rest).await,
        Some(Inbox) => return inbox::run(handler).await,
        Some(Kanban) => kanban::run(handler, rest).await?,
        Some(Help) => help(handler) + &custom_commands::help(handler).await,
        None if custom_commands::run(handler, invocation).await? => return Ok(()),
        // In a group the command may be another bot's.
        _ if !handler.incoming.direct && !handler.incoming.addressed => return Ok(()),
        _ => bail!("there is no command /{}; /help lists them", one_line(name, 40)),
    };
    let is_about_work = matches!(command, Some(Agents | Status | Usage | Report | Resume | Budget));
    if is_about_work && handler.is_owner() {
        answer += &other_work(handler).await?;
    }
    handler.send_text(answer);
    Ok(())
}

/// The profile's sessions with unfinished work, but for the chat's present one.
async fn other_work(handler: &UpdateHandler<'_>) -> Result<String> {
    let mut live = list_sessions(handler, true, MAX_LISTED).await?;
    live.retain(|session| Some(&session.session_id) != handler.chat.session.as_ref());
    let line =
        |each: &Session| format!("\n{} (`/attach {}`)", wording::session(each), each.session_id);
    Ok(match String::from_iter(live.iter().map(line)) {
        lines if lines.is_empty() => lines,
        lines => format!("\n\nUnfinished work that this chat is not in:{lines}"),
    })
}

fn help(handler: &UpdateHandler) -> String {
    let commands = FrontDoor::Gateway.menu().filter(|spec| !spec.owners_only || handler.is_owner());
    let lines = commands.map(|spec| {
        let hint = if spec.argument_hint.is_empty() {
            String::new()
        } else {
            format!(" {}", spec.argument_hint)
        };
        format!("\n/{}{}: {}", spec.name, literal(&hint), spec.description)
    });
    format!(
        "Write to me, or send a file. You are `{}`.\n{}",
        handler.incoming.user(),
        String::from_iter(lines)
    )
}

async fn new(handler: &mut UpdateHandler<'_>) -> Result<String> {
    let left = handler.chat.session.take();
    handler.gateway.api.chats().save(handler.chat.clone(), None).await?;
    let (own, mut running) = (handler.caller().chat_sessions().await?, 0);
    if let Some(left) = left.filter(|left| own.contains(left)) {
        running = handler.caller().call(Interrupt { session_id: left }).await?.running.len();
    }
    Ok(match running {
        0 => "Your next message starts a new conversation.".into(),
        _ => "Your next message starts a new conversation. Subagents of the last one go on and \
              report here; /stop ends them."
            .into(),
    })
}

async fn agents(handler: &UpdateHandler<'_>) -> Result<String> {
    let live = handler.caller().all_subagents(ListSubagents::default()).await?;
    let mut lines = Vec::from_iter(live.iter().take(MAX_LISTED).map(wording::subagent));
    match live.len() {
        0 => lines.push("No subagents are at work.".into()),
        count if count > MAX_LISTED => lines.push(format!("… and {} more", count - MAX_LISTED)),
        _ => {}
    }
    Ok(lines.join("\n"))
}

async fn steer(handler: &mut UpdateHandler<'_>, rest: &str) -> Result<String> {
    ensure!(!rest.is_empty(), "say what to do: /steer [ID] TEXT");
    let (id, message) = first_word(rest);
    if !id.starts_with(AgentId::PREFIX) {
        handler.message(rest.to_owned(), Vec::new()).await?;
        return Ok("The agent gets that at its next step.".into());
    }
    let subagent_id = handler.caller().live_subagent(id).await?;
    let (message, request_id) = (message.to_owned(), handler.request_id());
    let params = Steer { subagent_id, message, references: None, session_id: None, request_id };
    let steered = handler.caller().call(params).await?;
    Ok(format!("`{}` gets that at its next step.", steered.subagent_id))
}

async fn stop(handler: &UpdateHandler<'_>, id: &str) -> Result<String> {
    if !id.is_empty() {
        let subagent_id = handler.caller().live_subagent(id).await?;
        let done = format!("Stopped `{subagent_id}`.");
        let params =
            StopSubagent { subagent_id, session_id: None, request_id: handler.request_id() };
        handler.caller().call(params).await?;
        return Ok(done);
    }
    let was_at_work = handler.caller().stop_chat_sessions(handler.chat.session.clone()).await?;
    Ok(if was_at_work { "Stopped." } else { "Nothing was at work." }.into())
}

async fn resume(handler: &UpdateHandler<'_>, budget: Option<Budget>) -> Result<String> {
    let session_id = current(handler).await?.session.session_id;
    let env = handler.caller().chat_environment(&session_id).await?;
    let params =
        ResumeSession { session_id, message: None, budget, env, request_id: handler.request_id() };
    let resumed = handler.caller().call(params).await?.resumed;
    let set = budget.map(|budget| format!("The budget is now {budget}. ")).unwrap_or_default();
    Ok(set + if resumed.is_empty() { "Nothing was paused." } else { "Going on." })
}

async fn decide(handler: &mut UpdateHandler<'_>, allow: bool, rest: &str) -> Result<String> {
    let (mut waiting, own) =
        (handler.approvals(None).await?, handler.caller().chat_sessions().await?);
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
            let lines = String::from_iter(several.iter().take(MAX_LISTED).map(line));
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
    handler.respond(approval, decision, text).await?;
    Ok(wording::decided(approval, decision, text))
}

async fn set_home(handler: &UpdateHandler<'_>) -> Result<String> {
    ensure!(
        handler.gateway.owners.is_empty() || handler.gateway.is_owner(&handler.incoming.user()),
        "only a user in gateway.owners may move the home channel"
    );
    let (home, here) = (handler.gateway.home().clone(), handler.chat.target.clone());
    tasks::spawn_blocking(move || {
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

async fn sessions(handler: &UpdateHandler<'_>) -> Result<String> {
    let mut listed = list_sessions(handler, true, MAX_LISTED).await?;
    for recent in list_sessions(handler, false, 10).await? {
        if listed.iter().all(|live| live.session_id != recent.session_id) {
            listed.push(recent);
        }
    }
    if listed.is_empty() {
        return Ok("There are no sessions yet.".into());
    }
    Ok(Vec::from_iter(listed.iter().map(wording::session)).join("\n"))
}

async fn attach(handler: &mut UpdateHandler<'_>, id: &str) -> Result<()> {
    ensure!(!id.is_empty(), "say which: /attach ID; /sessions lists them");
    let detail = match handler.caller().call(GetSession { session_id: id.into() }).await {
        // The API's hint names a command line, which is of no use in a chat.
        Err(error) if error.kind == Kind::NotFound => {
            bail!("there is no session {}", one_line(id, 60))
        }
        found => found?,
    };
    let session = detail.session.session_id.clone();
    handler.join(session.clone(), detail.session.last_seq, Some(handler.incoming.user())).await?;
    // The session may have resumed since it was read.
    super::relay::wake(handler.gateway, session);
    handler.send_text(format!(
        "{}\n\nYour messages go to it now; /new leaves it.",
        wording::status(&detail)
    ));
    for waiting in &detail.approvals {
        let goal = handler.gateway.api.goal_of_requester(waiting).await?;
        handler.answers.push(wording::ask(&handler.chat.target, waiting, goal.as_deref(), ""));
    }
    Ok(())
}

async fn current(handler: &UpdateHandler<'_>) -> Result<SessionDetail> {
    let session =
        handler.chat.session.clone().context("there is no conversation yet; write to me")?;
    Ok(handler.caller().call(GetSession { session_id: session }).await?)
}

async fn list_sessions(
    handler: &UpdateHandler<'_>,
    live: bool,
    limit: usize,
) -> Result<Vec<Session>> {
    let params = ListSessions { live: Some(live), limit: Some(limit), cursor: None };
    Ok(handler.caller().call(params).await?.sessions)
}

pub(super) fn first_word(text: &str) -> (&str, &str) {
    text.split_once(char::is_whitespace).map_or((text, ""), |(word, rest)| (word, rest.trim()))
}
