//! `hermes report`

use std::fs::{File, Permissions};
use std::io::{IsTerminal, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use hermes_home::Home;
use hermes_proto::ids::{AgentId, DelegationId, SessionId};
use hermes_proto::methods::{BoardReport, GetBoardReport, ListSessions, Report, Resolve};
use hermes_proto::session::{Session, Source};

use crate::app::App;
use crate::daemon::Daemon;
use crate::hint::hint;
use crate::view::{format, live, text};
use crate::{exit, output, report, session_options};

/// Other sessions that were active since this many seconds ago are named.
const RECENT_SECONDS: f64 = 24.0 * 3600.0;

#[derive(clap::Args)]
pub struct Args {
    /// Its id or title, or a subagent of it; if left out, the latest session and the board's last day
    session: Option<String>,
    /// Write one self-contained page with a timeline and a plot of spend; `-` is standard output
    #[arg(long, value_name = "FILE")]
    html: Option<Option<PathBuf>>,
    /// Show only the cards: of all boards, or of this one
    #[arg(long, value_name = "SLUG", conflicts_with = "session")]
    board: Option<Option<String>>,
    /// Show only the cards, from this far back, such as 8h or 7d [default: 1d]
    #[arg(long, value_name = "TIME", conflicts_with = "session", value_parser = super::kanban::seconds)]
    since: Option<u64>,
}

/// What is shown. In JSON, the session's fields are at the top.
#[derive(serde::Serialize)]
struct Reports<'a> {
    #[serde(flatten)]
    session: Option<&'a Report>,
    #[serde(skip_serializing_if = "Option::is_none")]
    board: Option<&'a BoardReport>,
}

pub async fn run(args: Args, app: &App) -> Result<()> {
    let Args { mut session, mut html, board, since } = args;
    // In `report --html se-12ab` the word is the session, not a file.
    if let (None, Some(file)) = (&session, &mut html) {
        session = file.take_if(|file| is_id(file)).map(|id| id.to_string_lossy().into());
    }
    let to_stdout = html.as_ref().is_some_and(|file| match file {
        Some(file) => file == Path::new("-"),
        None => !std::io::stdout().is_terminal(),
    });
    if app.json && to_stdout {
        return Err(exit::usage("with --json, --html needs a FILE"));
    }
    let home = app.home()?;
    let since = since.map(|seconds| hermes_proto::now() as i64 - seconds as i64);
    let (mut of_board, mut of_session, mut others) = (None, None, Vec::new());
    if board.is_some() || since.is_some() {
        of_board = Some(board_report(&home, board.flatten(), since).await?);
    } else if let Some(name) = session {
        let daemon = app.daemon().await?;
        of_session = Some(report::fetch(&daemon, named(&daemon, name).await?).await?);
    } else {
        let daemon = app.daemon().await?;
        of_board = active_board(&home).await;
        if let Some((latest, recent)) = latest(&daemon, of_board.is_some()).await? {
            (of_session, others) = (Some(report::fetch(&daemon, latest).await?), recent);
        }
    }
    let (session, board) = (of_session.as_ref(), of_board.as_ref());
    ensure!(session.is_some() || board.is_some(), "no session has done anything yet");
    let page = || match session {
        Some(session) => report::page(session, board, &home),
        None => board.map(|board| report::board_page(board, &home)).unwrap_or_default(),
    };
    if to_stdout {
        output::raw(page());
    } else if let Some(file) = &html {
        let name = session.map_or("board", |report| report.session.session_id.as_str());
        let file = file.clone().unwrap_or_else(|| format!("hermes-report-{name}.html").into());
        write_private(&file, &page())
            .with_context(|| format!("cannot write {}", file.display()))?;
        note!("Wrote {}.", file.display());
    }
    if app.json {
        return output::json(&Reports { session, board });
    }
    if html.is_none() {
        print(&Reports { session, board }, &home);
    }
    if !others.is_empty() {
        let (others, hint) = (format::short_list(&others), hint(&home, "report SESSION"));
        note!("\nAlso at work, or active in the last day: {others}. `{hint}` shows one.");
    }
    Ok(())
}

fn print(reports: &Reports<'_>, home: &Home) {
    let styled = std::io::stdout().is_terminal() && text::can_move_cursor();
    let width = if styled { live::size().0 } else { 100 };
    let mut lines = reports.session.map(|it| report::lines(it, home, width)).unwrap_or_default();
    if let Some(board) = reports.board {
        lines.extend(reports.session.map(|_| text::Line::default()));
        lines.extend(report::board_lines(board, home, width));
    }
    for line in lines {
        match styled {
            true => output::raw(text::encode(&line, text::wants_color()) + "\n"),
            false => outln!("{line}"),
        }
    }
}

async fn board_report(
    home: &Home,
    board: Option<String>,
    since: Option<i64>,
) -> Result<BoardReport> {
    Daemon::open(home.own_root()).await?.call(GetBoardReport { board, since }).await
}

/// The report of the boards, if a card has ended or been worked on in the last day.
async fn active_board(home: &Home) -> Option<BoardReport> {
    if !home.board_files().exists() {
        return None;
    }
    let report = board_report(home, None, None).await;
    let report = report.inspect_err(|error| note!("warning: the board is left out: {error:#}"));
    report.ok().filter(|report| report.active > 0)
}

/// Writes a file that only its owner can read. An existing file is restricted before it gets the
/// text, and a device keeps its mode.
fn write_private(path: &Path, text: &str) -> std::io::Result<()> {
    let mut file =
        File::options().write(true).create(true).truncate(true).mode(0o600).open(path)?;
    if file.metadata()?.is_file() {
        file.set_permissions(Permissions::from_mode(0o600))?;
    }
    file.write_all(text.as_bytes())
}

fn is_id(word: &Path) -> bool {
    let word = word.to_string_lossy();
    [SessionId::PREFIX, AgentId::PREFIX, DelegationId::PREFIX]
        .iter()
        .any(|prefix| word.starts_with(prefix))
        && !word.contains(['.', '/'])
}

async fn named(daemon: &Daemon, name: String) -> Result<SessionId> {
    match session_options::named(daemon, &name).await {
        Ok(session) => Ok(session.session_id),
        Err(unknown) => {
            Ok(daemon.call(Resolve { id: name }).await.map_err(|_| unknown)?.session_id)
        }
    }
}

/// The session that was last active, and the others that a person who was away may ask about.
/// With `has_board`, the cards stand for the sessions of their runs.
async fn latest(daemon: &Daemon, has_board: bool) -> Result<Option<(SessionId, Vec<SessionId>)>> {
    let is_own = |session: &Session| !has_board || session.source != Source::Board;
    let mut sessions =
        daemon.sessions(ListSessions { limit: Some(50), ..Default::default() }).await?;
    // A session without a title has not been given any work.
    sessions.retain(|session| !session.title.is_empty() && is_own(session));
    let Some(latest) = sessions.first().map(|it| it.session_id.clone()) else { return Ok(None) };
    sessions.retain(|session| hermes_proto::now() - session.updated_at < RECENT_SECONDS);
    let mut others = Vec::new();
    for session in daemon.live_sessions().await?.into_iter().filter(is_own).chain(sessions) {
        if session.session_id != latest && !others.contains(&session.session_id) {
            others.push(session.session_id);
        }
    }
    Ok(Some((latest, others)))
}
