//! `hermes kanban edit`, `assign`, `set-model`, `comment`, `link` and `unlink`

use std::path::PathBuf;

use anyhow::Result;
use hermes_proto::budget::Budget;
use hermes_proto::ids::CardId;
use hermes_proto::methods::{CommentOnCard, EditCard, LinkCards};

use super::moves::HandoffArgs;
use super::{Kanban, absolute};
use crate::daemon::request_id;
use crate::exit;

#[derive(clap::Args)]
#[command(
    after_help = "An empty text clears its field. --result, --summary and --metadata are for \
                        a card that is done."
)]
pub struct EditArgs {
    id: CardId,
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    title: Option<String>,
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    body: Option<String>,
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    priority: Option<i64>,
    #[arg(long)]
    tenant: Option<String>,
    /// A profile, or `person` for you
    #[arg(long, value_name = "PROFILE")]
    reviewer: Option<String>,
    #[arg(long, value_name = "COMMAND")]
    check: Option<String>,
    /// New totals for the limits that it names, such as usd=10
    #[arg(long, value_name = "LIMITS", allow_hyphen_values = true)]
    budget: Option<Budget>,
    /// Where a project that has moved is now
    #[arg(long, value_name = "PATH")]
    workspace_path: Option<PathBuf>,
    /// What came of it
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    result: Option<String>,
    #[command(flatten)]
    handoff: HandoffArgs,
}

#[derive(clap::Args)]
pub struct AssignArgs {
    id: CardId,
    // `profile` is the name of the global option.
    /// A profile, or `none`
    #[arg(value_name = "PROFILE")]
    assignee: String,
    /// Why
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    reason: Option<String>,
    /// A run is always stopped first
    #[arg(long, hide = true)]
    reclaim: bool,
}

#[derive(clap::Args)]
pub struct ModelArgs {
    id: CardId,
    /// A model, or `none` for the assignee's
    model: String,
    /// The provider of that model
    #[arg(long)]
    provider: Option<String>,
}

#[derive(clap::Args)]
pub struct CommentArgs {
    id: CardId,
    #[arg(required = true)]
    text: Vec<String>,
    /// Who is recorded as its author
    #[arg(long, value_name = "NAME")]
    author: Option<String>,
    /// Cut it to this many characters
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    max_len: Option<u32>,
}

async fn send(verb: &str, edit: EditCard, kanban: &Kanban<'_>) -> Result<()> {
    let (board, env, request_id) = (kanban.board.clone(), Some(kanban.daemon.env()), request_id());
    kanban.print_changed(
        verb,
        &kanban.daemon.call(EditCard { board, env, request_id, ..edit }).await?,
    )
}

/// The daemon clears a field that is empty.
fn unless_none(name: String) -> String {
    if matches!(&*name.to_lowercase(), "none" | "null" | "-") { String::new() } else { name }
}

pub async fn edit(args: EditArgs, kanban: &Kanban<'_>) -> Result<()> {
    let edit = EditCard {
        title: args.title,
        body: args.body,
        priority: args.priority,
        tenant: args.tenant,
        reviewer: args.reviewer.map(unless_none),
        check: args.check,
        budget: args.budget,
        workspace_path: args.workspace_path.map(absolute).transpose()?,
        result: args.result,
        summary: args.handoff.summary,
        metadata: args.handoff.metadata,
        ..EditCard::default()
    };
    if serde_json::to_value(&edit)? == serde_json::to_value(EditCard::default())? {
        return Err(exit::usage("say what to change, such as --title or --budget"));
    }
    send("Edited", EditCard { task_id: args.id, ..edit }, kanban).await
}

pub async fn assign(args: AssignArgs, kanban: &Kanban<'_>) -> Result<()> {
    let (task_id, assignee, reason) = (args.id, Some(unless_none(args.assignee)), args.reason);
    send("Assigned", EditCard { task_id, assignee, reason, ..EditCard::default() }, kanban).await
}

pub async fn set_model(args: ModelArgs, kanban: &Kanban<'_>) -> Result<()> {
    // The provider of the earlier model may not have this one.
    let (model, provider) =
        (Some(unless_none(args.model)), Some(args.provider.unwrap_or_default()));
    let edit = EditCard { task_id: args.id, model, provider, ..EditCard::default() };
    send("Set the model of", edit, kanban).await
}

pub async fn comment(args: CommentArgs, kanban: &Kanban<'_>) -> Result<()> {
    let mut body = args.text.join(" ");
    if let Some((end, _)) = args.max_len.and_then(|max| body.char_indices().nth(max as usize)) {
        body.truncate(end);
        note!("note: the comment was cut to --max-len.");
    }
    let (board, task_id, author) = (kanban.board.clone(), args.id, args.author);
    let comment = CommentOnCard {
        board,
        task_id,
        body,
        author,
        request_id: request_id(),
        on_behalf_of: None,
    };
    kanban.print_changed("Commented on", &kanban.daemon.call(comment).await?)
}

pub async fn link(
    parent_id: CardId,
    child_id: CardId,
    remove: bool,
    kanban: &Kanban<'_>,
) -> Result<()> {
    let done = format!("{} {parent_id} -> {child_id}", if remove { "Unlinked" } else { "Linked" });
    let (board, remove, request_id) = (kanban.board.clone(), Some(remove), request_id());
    let link = LinkCards { board, parent_id, child_id, remove, request_id, on_behalf_of: None };
    let linked = kanban.daemon.call(link).await?;
    linked.notes.iter().for_each(|note| note!("note: {note}"));
    kanban.app.print(&linked, |_| outln!("{done}"))
}
