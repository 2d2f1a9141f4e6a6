//! The daemon as a process: its flags, its start, its signals and its end.

mod deaths;
mod handover;
mod home_move;
mod job_check;
mod log;
mod model_tasks;
mod reading_tasks;
mod succession;
mod systemd;

use std::fs::File;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use hermes_backend::Backends;
use hermes_home::restarts::DaemonCrash;
use hermes_home::{Home, daemon_error, lock, socket};
use hermes_journal::{self as journal, Journal};
use hermes_model::Models;
use hermes_sys::file_id::FileId;
use hermes_sys::tasks;
use hermes_tools::{html, output_schema};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;

use crate::agent::Services;
use crate::api::Api;
use crate::frontends::gateway::{self, Gateway};
use crate::frontends::rpc::{self, Successor};
use crate::session::{Sessions, StartMode, Vault};

const MAX_WORKERS: usize = 4;

/// The Hermes daemon, in the foreground. `hermes` starts it in the background when it needs it.
#[derive(Parser)]
#[command(name = "hermesd", version)]
struct Flags {
    /// The profile to serve
    #[arg(short, long, value_name = "NAME")]
    profile: Option<String>,
    /// The home to serve, whichever profile is active
    #[arg(long, value_name = "PATH", conflicts_with = "profile")]
    home: Option<PathBuf>,
    /// Write a consistent copy of the journal to FILE and exit; no agent runs
    #[arg(long, value_name = "FILE")]
    backup_journal: Option<PathBuf>,
    /// Write a consistent copy of the Python program's state.db to FILE and exit
    #[arg(long, value_name = "FILE", conflicts_with = "backup_journal")]
    backup_state: Option<PathBuf>,
    /// Write the unmerged worktrees into this folder, for an export, and exit
    #[arg(long, hide = true)]
    export_worktrees: Option<PathBuf>,
    /// Print the ids of the subagents whose work is unmerged, and exit
    #[arg(long, hide = true)]
    unmerged_worktrees: bool,
    /// Print what waits for a person, and exit
    #[arg(long, hide = true)]
    print_inbox: bool,
    /// Print the cards in this database of the Python program, and exit
    #[arg(long, hide = true)]
    print_python_board: Option<PathBuf>,
    /// Run as a systemd service: wait for a daemon that is on its way out, keep paused what
    /// `hermes daemon stop` paused, and leave restarts to systemd
    #[arg(long, conflicts_with = "detached")]
    service: bool,
    /// Close stderr once the socket listens
    #[arg(long, hide = true)]
    detached: bool,
    /// Pause unfinished work instead of carrying it on
    #[arg(long, hide = true)]
    hold: bool,
    /// Take the lock from stdout and the secrets from stdin
    #[arg(long, hide = true)]
    take_over: bool,
    /// Wait for the running daemon to hand over
    #[arg(long, hide = true)]
    succeed: bool,
    /// End the commands that a dead daemon left running, and exit
    #[arg(long, hide = true)]
    end_commands: bool,
    /// Download the catalogue of models and exit
    #[arg(long, hide = true)]
    refresh_catalog: bool,
    /// Say why no session could start, if none could, and exit
    #[arg(long, hide = true)]
    check_model: bool,
    /// Say which of the Python program's jobs will not work, and exit
    #[arg(long, hide = true)]
    check_jobs: bool,
    /// Do one task on what stdin holds, under caps on time and memory, and exit
    #[arg(long, hide = true)]
    isolated: Option<String>,
}

pub fn main() -> ExitCode {
    if let Some(code) =
        hermes_backend::serve_as_supervisor().or_else(hermes_backend::serve_namespace_helper)
    {
        return code;
    }
    if let Some(code) = gateway::lock_holder::serve().or_else(hermes_backend::isolation::serve) {
        return code;
    }
    run(&Flags::parse()).unwrap_or_else(|error| {
        // In the foreground the log is on stderr already.
        if !log::is_on_stderr() {
            daemon_error::print(&error);
        }
        tracing::error!("{error:#}");
        ExitCode::FAILURE
    })
}

fn run(flags: &Flags) -> Result<ExitCode> {
    if let Some(task) = &flags.isolated {
        return do_isolated(task).map(|()| ExitCode::SUCCESS);
    }
    let home = match &flags.home {
        Some(path) => Home::at(std::path::absolute(path)?),
        None => Home::select(flags.profile.as_deref())?,
    };
    home.use_in_hints();
    if flags.end_commands {
        hermes_sys::threads::runtime(1)?.block_on(hermes_backend::end_all_commands(&home));
        return Ok(ExitCode::SUCCESS);
    }
    if flags.refresh_catalog {
        return model_tasks::refresh_catalog(&home);
    }
    if flags.check_model {
        return model_tasks::check_model(&home);
    }
    if flags.check_jobs {
        return job_check::run(&home);
    }
    if flags.print_inbox {
        return reading_tasks::print_inbox(&home);
    }
    if let Some(database) = &flags.print_python_board {
        return reading_tasks::print_python_board(database);
    }
    if let Some(copy) = &flags.backup_journal {
        check_backup_target(&home, copy)?;
        journal::back_up(&home.journal(), copy)?;
        return Ok(ExitCode::SUCCESS);
    }
    if let Some(copy) = &flags.backup_state {
        check_backup_target(&home, copy)?;
        journal::copy_database(&home.join("state.db"), copy)?;
        return Ok(ExitCode::SUCCESS);
    }
    if let Some(folder) = &flags.export_worktrees {
        return hermes_changes::Changes::export_worktrees(&home, folder)
            .map(|()| ExitCode::SUCCESS);
    }
    if flags.unmerged_worktrees {
        hermes_changes::Changes::unmerged_worktrees(&home)?.iter().for_each(|id| println!("{id}"));
        return Ok(ExitCode::SUCCESS);
    }
    hermes_home::worktree::check_outside_mounts(&home)?;
    home.prepare()?;
    let inherited = systemd::inherit()?;
    if flags.service && lock::holder(&home).is_none() {
        std::thread::sleep(
            DaemonCrash::of_last_daemon(&home).map(|it| it.delay()).unwrap_or_default(),
        );
    }
    let claimed = if flags.take_over {
        handover::receive().map(|(lock, vault)| Some((lock, Some(vault))))?
    } else if flags.service || flags.succeed {
        succession::claim(&home, lock::drain_timeout(&home))?
    } else {
        lock::acquire(&home)?.map(|lock| (lock, None))
    };
    let Some((lock, vault)) = claimed else {
        let pid = lock::holder(&home).unwrap_or_default().pid;
        daemon_error::print(format!(
            "a daemon (pid {pid}) already serves {}",
            home.path().display()
        ));
        return Ok(lock::ALREADY_RUNNING.into());
    };
    let vault = vault.or(inherited.vault).unwrap_or_default();
    log::start(&home, !flags.detached);
    crate::agent::descriptors::raise_limit();
    let workers = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_WORKERS);
    hermes_sys::heap::limit_arenas(workers);
    let runtime = hermes_sys::threads::runtime(workers)?;
    let served = runtime.block_on(serve(home, lock, vault, inherited.listener, flags));
    // A file tool may be stuck in a system call, and must not keep the process alive.
    runtime.shutdown_background();
    served
}

fn do_isolated(task: &str) -> Result<()> {
    match task {
        html::TASK => html::serve(),
        output_schema::CHECK_TASK => output_schema::serve_check(),
        output_schema::FIT_TASK => output_schema::serve_fit(),
        _ => anyhow::bail!("there is no task `{task}`"),
    }
}

/// The copy replaces FILE, which is easily taken for the one to back up.
fn check_backup_target(home: &Home, copy: &Path) -> Result<()> {
    let originals = [home.journal(), home.join("state.db")].map(FileId::at);
    ensure!(
        FileId::at(copy).is_none_or(|copy| !originals.contains(&Some(copy))),
        "{} is the profile's own database; name the file that the copy goes to",
        copy.display()
    );
    Ok(())
}

async fn serve(
    home: Home,
    lock: File,
    vault: Vault,
    activated: Option<UnixListener>,
    flags: &Flags,
) -> Result<ExitCode> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    // Handled, not ignored: commands would inherit that. A file-size limit is then a failed write.
    let _survived =
        (signal(SignalKind::hangup())?, signal(SignalKind::from_raw(nix::libc::SIGXFSZ))?);
    hermes_home::disk_reserve::make_room(&home);
    let holder = lock::sign(&lock)?;
    let running = deaths::record_start(&home);
    hermes_home::disk_reserve::keep_reserve(&home);
    let backends = Backends::new(&home);
    let journal = Journal::open(&home.journal())?;
    let leftovers = journal.processes().await?;
    let any_recorded = !leftovers.is_empty();
    let with_processes = backends.recover(leftovers).await;
    if any_recorded {
        // If this is not saved, the next start merely looks for them again.
        drop(journal.forget_processes(with_processes));
    }
    let changes = hermes_changes::Changes::start(&home, &journal, backends.command_ends()).await?;
    let logins = hermes_auth::Logins::new(&home);
    let services = Services {
        days: crate::agent::DailyBudgets::load(&journal).await?,
        stalls: Default::default(),
        journal,
        models: Models::new(&home, &logins),
        mcp: hermes_tools::mcp::client::McpServers::new(&home, backends.helpers(), &logins),
        logins,
        backends,
        changes,
        draining: Default::default(),
        home: home.clone(),
    };
    let hold = flags.hold || (flags.service && home.stop_marker().exists());
    let start = match (hold, flags.detached || flags.service) {
        (true, _) => StartMode::Hold,
        (false, true) => StartMode::Continue,
        (false, false) => StartMode::Release,
    };
    let sessions = Sessions::start(services, vault, start).await?;
    let _ = std::fs::remove_file(home.stop_marker());
    // A daemon that ran outside the service may have replaced the file of systemd's socket.
    let activated = activated.filter(|_| socket::connect(&home).is_ok());
    let owns_socket = activated.is_none();
    let listener = listen(&home, activated)
        .with_context(|| format!("cannot listen on {}", socket::file(&home).display()))?;
    tracing::info!(
        pid = holder.pid,
        version = holder.version,
        "listening on {}",
        socket::file(&home).display()
    );
    if flags.detached {
        nix::unistd::dup2_stderr(File::options().write(true).open("/dev/null")?)?;
    }
    let api = Api::new(sessions.clone());
    if hold {
        api.board().note_stop();
    }
    api.finish_rewinds().await;
    let gateway = Gateway::recover(api.clone(), holder.started_at).await;
    let (shutdown, mut requests) = mpsc::unbounded_channel();
    let server = tasks::spawn(rpc::serve(
        listener,
        rpc::Server { api: api.clone(), gateway: gateway.clone(), holder, shutdown },
    ));

    tasks::spawn(crate::frontends::board::serve(api.clone()));
    tasks::spawn(crate::frontends::cron::serve(api));
    systemd::ready(&sessions);

    let mut signalled =
        async || tokio::select! { _ = terminate.recv() => (), _ = interrupt.recv() => () };
    let mut successor = tokio::select! {
        () = signalled() => None,
        () = home_move::moved(&home) => Some(Successor::Nobody),
        request = requests.recv() => request,
    };
    tracing::info!("stopping");
    let grace = lock::drain_timeout(&home);
    systemd::stopping(grace);
    let timeout = tokio::time::timeout(grace, signalled());
    let is_restarted =
        flags.service && successor.is_none() && !systemd::is_being_stopped(&home).await;
    let has_successor = |successor: &Option<Successor>| match successor {
        Some(Successor::Program(_) | Successor::Awaited) => true,
        Some(Successor::Nobody) => false,
        None => is_restarted,
    };
    sessions.drain(async { _ = timeout.await }, has_successor(&successor)).await;
    gateway.suspend().await;
    server.abort();
    // For an awaited successor, systemd may be listening there already.
    if owns_socket && !matches!(successor, Some(Successor::Awaited)) {
        let _ = std::fs::remove_file(socket::file(&home));
    }
    sessions.journal().close().await;
    // The last word counts: a stop during a restart is a stop.
    while let Ok(request) = requests.try_recv() {
        successor = Some(request);
    }
    if !has_successor(&successor) {
        sessions.services.backends.end_commands().await;
    }
    // Before a successor can read the record.
    drop(running);
    let vault = &sessions.environments.vault;
    match successor {
        Some(Successor::Awaited) => succession::offer(&home, lock, vault).await?,
        None | Some(Successor::Program(_)) if flags.service => {
            if let Err(error) = systemd::deposit(vault) {
                tracing::warn!("cannot leave the secrets with systemd: {error:#}");
            }
            return Ok(systemd::RESTART.into());
        }
        Some(Successor::Program(program)) => handover::give(&program, &home, &lock, vault)?,
        None | Some(Successor::Nobody) => {}
    }
    Ok(ExitCode::SUCCESS)
}

fn listen(
    home: &Home,
    activated: Option<UnixListener>,
) -> std::io::Result<tokio::net::UnixListener> {
    let listener = activated.map_or_else(|| socket::bind(home), Ok)?;
    listener.set_nonblocking(true)?;
    listener.try_into()
}
