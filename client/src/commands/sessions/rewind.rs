//! `hermes sessions fork` and `rewind`

use anyhow::Result;
use hermes_proto::ids::SessionId;
use hermes_proto::methods::{ForkSession, GetSession, Restore, RewindSession};
use hermes_proto::text::one_line;

use crate::app::App;
use crate::daemon::request_id;
use crate::exit::Exit;
use crate::view::changes::{describe_rewind, restored_rows};
use crate::view::format;

#[derive(clap::Args)]
pub struct ForkArgs {
    /// The session
    id: SessionId,
    /// The title of the copy
    #[arg(long)]
    title: Option<String>,
}

#[derive(clap::Args)]
pub struct RewindArgs {
    /// The session
    id: SessionId,
    /// How many prompts to go back
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    turns: u32,
    /// Leave the files as they are
    #[arg(long, conflicts_with_all = ["files_only", "partial", "force"])]
    conversation_only: bool,
    /// Leave the conversation as it is
    #[arg(long)]
    files_only: bool,
    /// Only show what would be done
    #[arg(long)]
    dry_run: bool,
    /// Go back even if some files were changed since, and leave those as they are
    #[arg(long)]
    partial: bool,
    /// Also take back files that somebody else has changed, or may have
    #[arg(long)]
    force: bool,
}

pub async fn fork(ForkArgs { id, title }: ForkArgs, app: &App) -> Result<()> {
    let daemon = app.daemon().await?;
    let forked =
        daemon.call(ForkSession { session_id: id, title, request_id: request_id() }).await?;
    let detail = daemon.call(GetSession { session_id: forked.session_id.clone() }).await.ok();
    app.print(&forked, |forked| {
        outln!("{}", forked.session_id);
        detail.iter().filter_map(format::budget_left).for_each(|left| note!("{left}"));
        note!("`{}` goes on in the copy.", daemon.hint(format!("-r {}", forked.session_id)));
    })
}

pub async fn rewind(args: RewindArgs, app: &App) -> Result<()> {
    let daemon = app.daemon().await?;
    let rewind = RewindSession {
        session_id: args.id,
        turns: Some(args.turns as usize),
        turn: None,
        restore: Some(match (args.conversation_only, args.files_only) {
            (true, _) => Restore::Conversation,
            (_, true) => Restore::Files,
            _ => Restore::Both,
        }),
        dry_run: Some(args.dry_run),
        partial: Some(args.partial),
        force: Some(args.force),
        retry: None,
        env: None,
        request_id: request_id(),
    };
    let rewound = daemon.call(rewind).await?;
    let resume = |session: &str| daemon.hint(format!("-r {session}"));
    app.print(&rewound, |rewound| {
        if args.dry_run {
            let files = restored_rows(&rewound.restored);
            files.iter().for_each(|line| outln!("{line}"));
            let prompt = one_line(&rewound.prompt, 60);
            return outln!("This would go back to before “{prompt}”; nothing was changed.");
        }
        outln!("{}", rewound.session_id);
        let undo = |change: &str| daemon.hint(format!("undo {change}"));
        describe_rewind(rewound, undo, resume).iter().for_each(|line| note!("{line}"));
        note!("`{}` goes on from here.", resume(rewound.session_id.as_str()));
    })?;
    let would_fail = args.dry_run && !args.partial && !rewound.restored.refused.is_empty();
    if would_fail { Err(Exit::Failed.into()) } else { Ok(()) }
}
