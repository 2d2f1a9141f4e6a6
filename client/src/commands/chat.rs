//! `hermes`, `hermes chat` and `hermes -z`

pub mod oneshot;
mod piped_input;
mod script_options;

use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use hermes_proto::session::{ApprovalPolicy, Source};

use self::oneshot::{Oneshot, Verbosity};
use self::script_options::ScriptOptions;
use super::setup;
use crate::app::App;
use crate::session_options::SessionOptions;
use crate::view::format;
use crate::{chat, exit};

// The options that work both with and without the word `chat`. As a doc comment, clap would take
// this for the help of `chat`.
#[derive(clap::Args, Default, PartialEq)]
pub struct SharedArgs {
    /// Answer one prompt and exit, printing only the answer; piped input is added to it
    #[arg(short = 'z', long, value_name = "PROMPT", allow_hyphen_values = true)]
    oneshot: Option<String>,
    /// For one prompt: stop the session after this long, with exit code 124
    #[arg(long, value_name = "SECONDS", value_parser = format::parse_seconds)]
    timeout: Option<Duration>,
    /// Work in this folder instead of the current one
    #[arg(short = 'C', long = "cd", value_name = "DIR")]
    folder: Option<PathBuf>,
    #[command(flatten)]
    script: ScriptOptions,
    #[command(flatten)]
    options: SessionOptions,
}

#[derive(clap::Args, Default)]
pub struct Args {
    /// Start the chat with this message
    #[arg(conflicts_with_all = ["query", "oneshot"])]
    prompt: Option<String>,
    /// Answer one prompt and exit, showing progress on stderr; piped input is added to it
    #[arg(
        short,
        long,
        value_name = "PROMPT",
        allow_hyphen_values = true,
        conflicts_with = "oneshot"
    )]
    query: Option<String>,
    /// With -q: no progress, only the answer and the session's id
    #[arg(short = 'Q', long)]
    quiet: bool,
    #[command(flatten)]
    shared: SharedArgs,
}

/// `before` holds the options that stood before the word `chat`.
pub async fn run(args: Args, before: SharedArgs, app: &App) -> Result<()> {
    let mut options = args.shared.options.or(before.options);
    let script = args.shared.script.or(before.script);
    if let Some(folder) = args.shared.folder.or(before.folder) {
        enter(&folder, &mut options)?;
    }
    let timeout = args.shared.timeout.or(before.timeout);
    let (prompt, verbosity) = match (args.query, args.shared.oneshot.or(before.oneshot)) {
        (Some(query), _) => {
            (query, if args.quiet { Verbosity::SessionId } else { Verbosity::Progress })
        }
        (None, Some(prompt)) => (prompt, Verbosity::Nothing),
        (None, None) if !std::io::stdin().is_terminal() => {
            (args.prompt.unwrap_or("-".into()), Verbosity::Nothing)
        }
        (None, None) if timeout.is_some() || app.json => {
            return Err(exit::usage("--timeout and --json need a prompt: add `-z PROMPT`"));
        }
        (None, None) if script != ScriptOptions::default() => {
            return Err(exit::usage(
                "--check, --output-schema, --max-turns and --events need a prompt: add `-z PROMPT`. \
                 In a chat, /goal takes a check",
            ));
        }
        (None, None) => {
            let options = SessionOptions { first_prompt: args.prompt, ..options };
            return run_interactive(options, app).await;
        }
    };
    oneshot::run(Oneshot { prompt, verbosity, timeout, options, script }, app).await
}

/// Changes to the folder of `-C`. Other paths on the command line still start from the old one.
fn enter(folder: &Path, options: &mut SessionOptions) -> Result<()> {
    for image in &mut options.image {
        *image = std::path::absolute(&image)?;
    }
    let entered = std::env::set_current_dir(folder).and_then(|()| std::env::current_dir());
    let here = entered.with_context(|| format!("cannot work in {}", folder.display()))?;
    // SAFETY: the process has no other thread yet, since its runtime starts them on demand.
    unsafe { std::env::set_var("PWD", here) };
    Ok(())
}

async fn run_interactive(mut options: SessionOptions, app: &App) -> Result<()> {
    // A bad image fails here, before a session is created for it.
    options.images()?;
    let daemon = app.daemon().await?;
    if let Some(name @ None) = &mut options.resume {
        *name = Some(chat::picker::sessions::choose(&daemon).await?.to_string());
    }
    let earlier = options.earlier(&daemon, Source::Chat).await?;
    if let Some(cwd) = earlier.as_ref().map(|it| it.cwd.clone()).or(std::env::current_dir().ok()) {
        super::trust::offer(&daemon, &cwd).await?;
    }
    let Some(session) = earlier else {
        return match chat::start(daemon.clone(), options.clone()).await {
            Err(error) if setup::offer(&daemon, &error).await? => {
                chat::start(daemon, options).await
            }
            ended => ended,
        };
    };
    // An earlier `--yolo`, or a script's `deny`, holds only for the work that it began.
    let mut changes = options.clone();
    if !session.status.is_live()
        && session.live_subagents == 0
        && session.approval_policy != ApprovalPolicy::Ask
    {
        changes.policy = changes.policy.or(ApprovalPolicy::Ask);
    }
    let id = session.session_id;
    changes.update(&daemon, &id).await?;
    chat::attach(daemon, id.clone(), id.root(), options).await
}
