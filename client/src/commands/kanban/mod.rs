//! `hermes kanban`. The commands, flags and JSON that the Python program has keep its form.

mod attachments;
mod boards;
mod card_file;
mod chats;
mod create;
mod edit;
mod list;
mod moves;
mod plan;
mod show;
mod swarm;
mod watch;

use anyhow::{Result, bail};
use hermes_proto::hint::HERMES;
use hermes_proto::ids::CardId;
use hermes_proto::methods::{CardAction, Cards};

pub use self::create::seconds;
use crate::app::App;
use crate::daemon::Daemon;
use crate::screen;

#[derive(clap::Args)]
#[command(after_help = "With no command, a terminal shows the board live.\n\nExample:\n  \
    hermes kanban create \"add retries\" --assignee coder --workspace worktree --check \"make test\"")]
pub struct Args {
    /// Use this board instead of $HERMES_KANBAN_BOARD or the current one
    #[arg(long, global = true, value_name = "SLUG", display_order = 899)]
    board: Option<String>,
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(clap::Subcommand)]
#[command(defer = true)]
enum Action {
    /// Add a card, or with --tasks many
    Create(Box<create::Args>),
    /// Add cards that run side by side, then one that verifies and one that combines their results
    Swarm(Box<swarm::Args>),
    /// Have a model write out a card that is in triage
    Specify(plan::Args),
    /// Have a model split a card that is in triage into cards for your profiles
    Decompose(plan::Args),
    /// List the cards
    #[command(alias = "ls")]
    List(list::ListArgs),
    /// Show a card with its runs, comments and cost
    Show(show::ShowArgs),
    /// Show a card's attempts and reviews
    Runs(show::ShowArgs),
    /// Show what a card has changed
    Diff { id: CardId },
    /// Apply the work of cards to your files, or commit each to a branch
    Land(moves::LandArgs),
    /// Add a comment; a running agent reads it at once
    Comment(edit::CommentArgs),
    /// Give a card to a profile, and stop the run of another
    #[command(alias = "reassign")]
    Assign(edit::AssignArgs),
    /// Change the fields of a card
    Edit(Box<edit::EditArgs>),
    /// Choose a card's model
    SetModel(edit::ModelArgs),
    /// Make a card wait for another
    Link { parent: CardId, child: CardId },
    /// Let a card no longer wait for another
    Unlink { parent: CardId, child: CardId },
    /// Mark cards as done; in review, that approves them
    Complete(moves::CompleteArgs),
    /// Hand a card to its reviewer
    RequestReview(moves::ReviewArgs),
    /// Send a card back to its author, with what to change
    RequestChanges {
        id: CardId,
        #[arg(required = true)]
        text: Vec<String>,
    },
    /// Send cards that are in review back to their authors
    ReopenReview(moves::SeveralArgs),
    /// Stop a card until you unblock it
    Block(moves::BlockArgs),
    /// Put a card aside until you unblock it
    Schedule(moves::OneArgs),
    /// Let blocked or scheduled cards go on; the agent reads --reason
    Unblock(moves::SeveralArgs),
    /// Make a card in triage, todo or blocked ready
    Promote(moves::PromoteArgs),
    /// Stop a card's run, and make the card ready again
    Reclaim(moves::SeveralArgs),
    /// Let imported cards start
    Release(moves::ReleaseArgs),
    /// Delete the work of cards that has not landed, and archive them
    Discard(moves::DiscardArgs),
    /// Take cards off the board
    Archive(moves::ArchiveArgs),
    /// Keep a copy of a file with a card
    Attach(attachments::AttachArgs),
    /// List a card's files
    Attachments { id: CardId },
    /// Delete one of a card's files, by its number
    AttachRm { number: u64 },
    /// Print what a new agent on a card is told
    Context { id: CardId },
    /// Print the transcripts of a card's agents
    Log(show::LogArgs),
    /// Print a card's events, and follow them
    Tail(watch::TailArgs),
    /// Follow the events of the board
    Watch(watch::WatchArgs),
    /// Show counts and costs
    Stats,
    /// List the profiles, with their counts of cards
    Assignees,
    /// List the cards that wait for you, and why
    #[command(alias = "diag")]
    Diagnostics(list::DiagnosticsArgs),
    /// Have a chat hear of a card's endings
    NotifySubscribe(chats::SubscribeArgs),
    /// Have a chat no longer hear of a card
    NotifyUnsubscribe(chats::ChatArgs),
    /// List the chats that follow cards
    NotifyList { id: Option<CardId> },
    /// List, make, switch and remove boards
    Boards(boards::Args),
    /// Delete old events, and the scratch folders of archived cards
    Gc(boards::GcArgs),
    #[command(hide = true)]
    Init,
    #[command(hide = true, aliases = ["heartbeat", "dispatch", "daemon"])]
    Claim {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        ignored: Vec<String>,
    },
}

/// A command's way to the board, which the default profile's daemon owns.
struct Kanban<'a> {
    app: &'a App,
    daemon: Daemon,
    /// The board that was named, if any.
    board: Option<String>,
    /// The name of the selected profile.
    profile: String,
}

pub async fn run(Args { board, action }: Args, app: &App) -> Result<()> {
    let home = app.home()?;
    if matches!(action, Some(Action::Claim { .. })) {
        bail!(
            "there are no claims, heartbeats or dispatcher: a card starts as soon as it is ready. \
             `{HERMES} kanban diagnostics` says why one has not"
        );
    }
    let board = board.or(std::env::var("HERMES_KANBAN_BOARD").ok());
    let board = board.map(|slug| slug.trim().to_lowercase()).filter(|slug| !slug.is_empty());
    let daemon = Daemon::open(home.own_root()).await?;
    daemon.notify_of_paused_work();
    let kanban = &Kanban { app, daemon, board, profile: home.name().into() };
    let Some(action) = action else {
        if app.json || !screen::is_possible() {
            return list::list(list::ListArgs::default(), kanban).await;
        }
        let Kanban { daemon, board, profile, .. } = kanban;
        return crate::board::run(daemon.clone(), board.clone(), profile.clone()).await;
    };
    match action {
        Action::Create(args) => create::run(*args, kanban).await,
        Action::Swarm(args) => swarm::run(*args, kanban).await,
        Action::Specify(args) => plan::run(args, false, kanban).await,
        Action::Decompose(args) => plan::run(args, true, kanban).await,
        Action::List(args) => list::list(args, kanban).await,
        Action::Show(args) => show::show(args, kanban).await,
        Action::Runs(args) => show::runs(args, kanban).await,
        Action::Diff { id } => show::diff(id, kanban).await,
        Action::Land(args) => moves::land(args, kanban).await,
        Action::Comment(args) => edit::comment(args, kanban).await,
        Action::Assign(args) => edit::assign(args, kanban).await,
        Action::Edit(args) => edit::edit(*args, kanban).await,
        Action::SetModel(args) => edit::set_model(args, kanban).await,
        Action::Link { parent, child } => edit::link(parent, child, false, kanban).await,
        Action::Unlink { parent, child } => edit::link(parent, child, true, kanban).await,
        Action::Complete(args) => moves::complete(args, kanban).await,
        Action::RequestReview(args) => moves::request_review(args, kanban).await,
        Action::RequestChanges { id, text } => moves::request_changes(id, text, kanban).await,
        Action::ReopenReview(args) => args.run(CardAction::RequestChanges, kanban).await,
        Action::Block(args) => args.cards.run(CardAction::Block, args.kind, kanban).await,
        Action::Schedule(args) => args.run(CardAction::Schedule, None, kanban).await,
        Action::Unblock(args) => args.run(CardAction::Unblock, kanban).await,
        Action::Promote(args) => moves::promote(args, kanban).await,
        Action::Reclaim(args) => args.run(CardAction::Reclaim, kanban).await,
        Action::Release(args) => moves::release(args, kanban).await,
        Action::Discard(args) => moves::discard(args, kanban).await,
        Action::Archive(args) => moves::archive(args, kanban).await,
        Action::Attach(args) => attachments::attach(args, kanban).await,
        Action::Attachments { id } => attachments::list(id, kanban).await,
        Action::AttachRm { number } => attachments::remove(number, kanban).await,
        Action::Context { id } => show::context(id, kanban).await,
        Action::Log(args) => show::log(args, kanban).await,
        Action::Tail(args) => watch::tail(args, kanban).await,
        Action::Watch(args) => watch::watch(args, kanban).await,
        Action::Stats => list::stats(kanban).await,
        Action::Assignees => list::assignees(kanban).await,
        Action::Diagnostics(args) => list::diagnostics(args, kanban).await,
        Action::NotifySubscribe(args) => chats::subscribe(args, kanban).await,
        Action::NotifyUnsubscribe(args) => chats::unsubscribe(args, kanban).await,
        Action::NotifyList { id } => chats::list(id, kanban).await,
        Action::Boards(args) => boards::run(args, kanban).await,
        Action::Gc(args) => boards::gc(args, kanban).await,
        Action::Init | Action::Claim { .. } => boards::show_current(kanban).await,
    }
}

impl Kanban<'_> {
    /// Prints the cards that a request has changed, each after `verb`.
    fn print_changed(&self, verb: &str, changed: &Cards) -> Result<()> {
        changed.notes.iter().for_each(|note| note!("note: {note}"));
        self.app.print(changed, |changed| {
            for card in &changed.tasks {
                let assignee = card.assignee.as_deref().unwrap_or("-");
                let assignee = crate::sanitize::line(assignee);
                outln!("{verb} {}  ({}, assignee={assignee})", card.id, card.status);
            }
        })
    }
}

/// Several words of the command line as one text.
fn joined(words: &[String]) -> Option<String> {
    Some(words.join(" ")).filter(|text| !text.trim().is_empty())
}

/// Reads the value of `--metadata`.
fn metadata(text: &str) -> Result<serde_json::Value> {
    match serde_json::from_str(text) {
        Ok(object @ serde_json::Value::Object(_)) => Ok(object),
        Ok(_) => bail!("expected a JSON object, such as {{\"tests_run\": 12}}"),
        Err(error) => bail!("not valid JSON: {error}"),
    }
}

/// The daemon has another working folder, so every path is sent whole.
fn absolute(path: impl AsRef<std::path::Path>) -> Result<std::path::PathBuf> {
    Ok(std::path::absolute(hermes_home::expand_tilde(path, None))?)
}
