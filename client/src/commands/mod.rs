//! The table of commands. Each has a file, with its `Args` and a `run(args, &App)`.

mod agents;
mod approvals;
mod attach;
mod auth;
mod changes;
mod chat;
pub mod cli;
mod completion;
mod config;
mod context;
mod cron;
mod cron_card;
mod daemon;
mod demo;
mod doctor;
mod gateway;
mod help;
mod hooks;
mod install;
mod kanban;
mod list;
mod logs;
mod mcp;
mod migrate;
mod model;
mod pairing;
mod pause;
mod profile;
mod ps;
mod report;
mod resume;
mod sessions;
mod setup;
mod skills;
mod spawn;
mod steer;
mod stop;
mod trust;
mod update;
mod usage;
mod wait;

use std::pin::Pin;

use anyhow::{Context, Result};

use self::cli::Cli;
use crate::app::App;

// Every subcommand. Its arguments are built only when it is used, because building all of them
// takes a third of a short run.
#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Talk to the agent, or with -q answer one prompt
    #[command(after_help = help::work::CHAT)]
    Chat(chat::Args),
    /// Join a session or a subagent; any number of terminals can
    Attach(attach::Args),
    /// Watch and control every agent of the profile, live
    #[command(after_help = help::work::TOP)]
    Top(crate::top::Args),
    /// Start subagents, one for each goal
    #[command(after_help = help::work::SPAWN)]
    Spawn(spawn::Args),
    /// Show the live subagents as a tree
    #[command(alias = "ls")]
    #[command(after_help = help::work::LIST)]
    List(list::Args),
    /// Show the background processes of agents, such as servers
    #[command(after_help = help::work::PS)]
    Ps(ps::Args),
    /// Send a running subagent a correction
    #[command(after_help = help::work::STEER)]
    Steer(steer::Args),
    /// Stop subagents, sessions or processes at once, keeping their partial results
    #[command(after_help = help::work::STOP)]
    Stop(stop::Args),
    /// Wait for results; exit 1 if any did not succeed
    #[command(after_help = help::work::WAIT)]
    Wait(wait::Args),
    /// Print the transcript of a subagent, delegation or session, or a process's output
    #[command(after_help = help::work::LOGS)]
    Logs(logs::Args),
    /// Show what happened in a session, and what waits for you
    #[command(after_help = help::work::REPORT)]
    Report(report::Args),
    /// Show tokens, cache hits and cost by day, model and session
    #[command(after_help = help::work::USAGE)]
    Usage(usage::Args),
    /// Hold work after its current step
    #[command(after_help = help::work::PAUSE)]
    Pause(pause::Args),
    /// Set paused work going, or give an ended subagent more to do
    #[command(after_help = help::work::RESUME)]
    Resume(resume::Args),
    /// Show what a subagent, delegation or session changed
    #[command(after_help = help::work::DIFF)]
    Diff(changes::DiffArgs),
    /// Apply the work of subagents' worktrees to your files, or commit it to a branch
    #[command(after_help = help::work::MERGE)]
    Merge(changes::MergeArgs),
    /// Delete subagents' worktrees and the work in them
    #[command(after_help = help::work::DISCARD)]
    Discard(changes::DiscardArgs),
    /// Take back what a turn, a delegation or a merge did to your files
    #[command(after_help = help::work::UNDO)]
    Undo(changes::UndoArgs),
    /// Review and answer everything that waits for you, in all profiles
    Inbox(crate::inbox::Args),
    /// Keep a backlog of cards that profiles work on, review and land
    Kanban(kanban::Args),
    /// List the commands and questions that wait for a person
    Approvals(approvals::ListArgs),
    /// Allow a command, or answer a question
    #[command(after_help = help::work::APPROVE)]
    Approve(approvals::ApproveArgs),
    /// Refuse a command
    Deny(approvals::DenyArgs),
    /// List, search, fork, rewind, export, delete and import sessions
    #[command(after_help = help::admin::SESSIONS)]
    Sessions(sessions::Args),
    /// Run prompts on a schedule
    Cron(cron::Args),
    /// Start, stop and look at the profile's daemon
    #[command(after_help = help::admin::DAEMON)]
    Daemon(daemon::Args),
    /// Choose a provider, a key and a model, and test them
    #[command(after_help = help::admin::SETUP)]
    Setup,
    /// List the provider's models, and pick one
    #[command(after_help = help::admin::MODEL)]
    Model(model::Args),
    /// Sign in to a ChatGPT plan or an MCP server
    Auth(auth::Args),
    /// Check the installation and the profile, and say how to fix what is wrong
    #[command(after_help = help::admin::DOCTOR)]
    Doctor(doctor::Args),
    /// Print the completion script for a shell
    Completion(completion::Args),
    /// Connect Telegram and Discord bots
    #[command(after_help = help::admin::GATEWAY)]
    Gateway(gateway::Args),
    /// Choose who may talk to the bots
    #[command(after_help = help::admin::PAIRING)]
    Pairing(pairing::Args),
    /// Read and change settings and keys
    #[command(after_help = help::admin::CONFIG)]
    Config(config::Args),
    /// Keep several isolated instances, each with its own settings, memory and daemon
    #[command(after_help = help::admin::PROFILE)]
    Profile(profile::Args),
    /// List and read the skills of the profile and of this project
    Skills(skills::Args),
    /// List the named agents that a task can ask for
    Agents(agents::Args),
    /// Show what a session here would load, and what it would pass over
    Context(context::Args),
    /// Add, list, test and remove MCP servers, whose tools agents can call
    #[command(after_help = help::admin::MCP)]
    Mcp(mcp::Args),
    /// List and try out the commands that run around tool calls and turns
    #[command(after_help = help::admin::HOOKS)]
    Hooks(hooks::Args),
    /// Review what a project would run, such as its hooks and MCP servers, and allow it
    #[command(after_help = help::admin::TRUST)]
    Trust(trust::Args),
    /// Serve an editor, such as Zed, over the Agent Client Protocol on stdio
    Acp(crate::acp::Args),
    /// Sync the bundled skills into every profile, and restart outdated daemons
    #[command(after_help = help::admin::UPDATE)]
    Update(update::Args),
    /// Move every profile over from the Python program, or back
    #[command(after_help = help::admin::MIGRATE)]
    Migrate(migrate::Args),
    /// Watch three subagents being steered and stopped; needs no key and no network
    Demo(demo::Args),
}

pub fn run(cli: Cli) -> Result<()> {
    let app = &App { profile: cli.profile, json: cli.json };
    let command = cli.command.unwrap_or_else(|| Command::Chat(chat::Args::default()));
    if !matches!(command, Command::Chat(_)) && cli.chat != chat::SharedArgs::default() {
        return Err(crate::exit::usage("the options of a command go after its name"));
    }
    match command {
        Command::Chat(args) => block_on(chat::run(args, cli.chat, app)),
        Command::Attach(args) => block_on(attach::run(args, app)),
        Command::Top(args) => block_on(crate::top::run(args, app)),
        Command::Spawn(args) => block_on(spawn::run(args, app)),
        Command::List(args) => block_on(list::run(args, app)),
        Command::Ps(args) => block_on(ps::run(args, app)),
        Command::Steer(args) => block_on(steer::run(args, app)),
        Command::Stop(args) => block_on(stop::run(args, app)),
        Command::Wait(args) => block_on(wait::run(args, app)),
        Command::Logs(args) => block_on(logs::run(args, app)),
        Command::Report(args) => block_on(report::run(args, app)),
        Command::Usage(args) => block_on(usage::run(args, app)),
        Command::Pause(args) => block_on(pause::run(args, app)),
        Command::Resume(args) => block_on(resume::run(args, app)),
        Command::Diff(args) => block_on(changes::diff(args, app)),
        Command::Merge(args) => block_on(changes::merge(args, app)),
        Command::Discard(args) => block_on(changes::discard(args, app)),
        Command::Undo(args) => block_on(changes::undo(args, app)),
        Command::Inbox(args) => block_on(crate::inbox::run(args, app)),
        Command::Kanban(args) => block_on(kanban::run(args, app)),
        Command::Approvals(args) => block_on(approvals::list(args, app)),
        Command::Approve(args) => block_on(approvals::approve(args, app)),
        Command::Deny(args) => block_on(approvals::deny(args, app)),
        Command::Sessions(args) => block_on(sessions::run(args, app)),
        Command::Cron(args) => block_on(cron::run(args, app)),
        Command::Daemon(args) => daemon::run(args, app),
        Command::Setup => block_on(setup::run(app)),
        Command::Model(args) => block_on(model::run(args, app)),
        Command::Auth(args) => block_on(auth::run(args, app)),
        Command::Doctor(args) => block_on(doctor::run(args, app)),
        Command::Completion(args) => completion::run(args),
        Command::Gateway(args) => block_on(gateway::run(args, app)),
        Command::Pairing(args) => pairing::run(args, app),
        Command::Config(args) => config::run(args, app),
        Command::Profile(args) => profile::run(args, app),
        Command::Skills(args) => skills::run(args, app),
        Command::Agents(args) => agents::run(args, app),
        Command::Context(args) => context::run(args, app),
        Command::Mcp(args) => mcp::run(args, app),
        Command::Hooks(args) => hooks::run(args, app),
        Command::Trust(args) => block_on(trust::run(args, app)),
        Command::Acp(args) => block_on(crate::acp::run(args, app)),
        Command::Update(args) => block_on(update::run(args, app)),
        Command::Migrate(args) => block_on(migrate::run(args, app)),
        Command::Demo(args) => block_on(demo::run(args, app)),
    }
}

/// Runs an async command. Only commands that talk to the daemon pay for a runtime.
fn block_on<T>(command: impl Future<Output = Result<T>>) -> Result<T> {
    // Boxed, all commands share one copy of the runtime's code.
    let command: Pin<Box<dyn Future<Output = _>>> = Box::pin(command);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.context("cannot start the async runtime")?;
    let result = runtime.block_on(command);
    // A thread that is blocked on stdin must not hold up the exit.
    runtime.shutdown_background();
    result
}
