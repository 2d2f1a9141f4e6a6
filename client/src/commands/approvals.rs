//! `hermes approvals`, `approve` and `deny`

use anyhow::Result;
use hermes_proto::ids::{ApprovalId, SessionId};
use hermes_proto::methods::{ListApprovals, Respond};
use hermes_proto::session::{ApprovalKind, Decision};

use crate::app::App;
use crate::daemon::request_id;
use crate::exit;
use crate::view::{approval, format};

#[derive(clap::Args)]
pub struct ListArgs {
    /// Only this session's
    #[arg(long)]
    session: Option<SessionId>,
}

#[derive(clap::Args)]
pub struct ApproveArgs {
    /// The request, as `hermes approvals` lists it
    id: ApprovalId,
    /// For a question: the answer, or the number of a choice
    answer: Vec<String>,
    /// Allow commands like this one for the rest of its session
    #[arg(long, visible_alias = "for-session")]
    session: bool,
    /// Allow commands like this one from now on, by adding to `command_allowlist`
    #[arg(long, conflicts_with = "session")]
    always: bool,
}

#[derive(clap::Args)]
pub struct DenyArgs {
    /// The request, as `hermes approvals` lists it
    id: ApprovalId,
    /// Why, or what to do instead; the agent reads it
    reason: Vec<String>,
}

pub async fn list(args: ListArgs, app: &App) -> Result<()> {
    let daemon = app.daemon().await?;
    let waiting = daemon.call(ListApprovals { session_id: args.session }).await?;
    app.print(&waiting, |waiting| {
        if waiting.approvals.is_empty() {
            outln!("Nothing waits for approval.");
        }
        for (at, open) in waiting.approvals.iter().enumerate() {
            let (gap, asked) = (if at == 0 { "" } else { "\n" }, format::ago(open.requested_at));
            outln!("{gap}{} in {}, {asked}", open.approval_id, open.session_id);
            outln!("{}", approval::with_commands(open, daemon.home()));
        }
    })
}

pub async fn approve(args: ApproveArgs, app: &App) -> Result<()> {
    let daemon = app.daemon().await?;
    let decision = match (args.always, args.session) {
        (true, _) => Decision::Always,
        (_, true) => Decision::Session,
        _ => Decision::Once,
    };
    let mut respond = response(args.id, decision, &args.answer);
    if let Some(typed) = &respond.text {
        let waiting = daemon.call(ListApprovals { session_id: None }).await?.approvals;
        let start = respond.approval_id.as_str();
        let named = |id: &ApprovalId| {
            let bare = id.as_str().trim_start_matches(ApprovalId::PREFIX);
            id.as_str().starts_with(start) || bare.starts_with(start)
        };
        match Vec::from_iter(waiting.iter().filter(|open| named(&open.approval_id)))[..] {
            [open] if open.kind == ApprovalKind::Command => {
                return Err(exit::usage(format!(
                    "{} is a command, which takes no answer; give one id, and `--session` without a value",
                    open.approval_id
                )));
            }
            [open] => respond.text = approval::answer(open, typed).and_then(|answer| answer.text),
            // The daemon says what is wrong with the id.
            _ => {}
        }
    }
    let verdict =
        if respond.text.is_some() { "answered" } else { approval::verdict(Some(decision)) };
    app.print(&daemon.call(respond).await?, |done| outln!("{} {verdict}.", done.approval_id))
}

pub async fn deny(args: DenyArgs, app: &App) -> Result<()> {
    let done = app.daemon().await?.call(response(args.id, Decision::Deny, &args.reason)).await?;
    app.print(&done, |done| outln!("{} denied.", done.approval_id))
}

fn response(approval_id: ApprovalId, decision: Decision, words: &[String]) -> Respond {
    let text = (!words.is_empty()).then(|| words.join(" "));
    Respond { approval_id, decision, text, request_id: request_id() }
}
