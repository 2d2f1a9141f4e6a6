//! `hermes report`

use std::fs::{File, Permissions};
use std::io::{IsTerminal, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use hermes_proto::ids::{AgentId, DelegationId, SessionId};
use hermes_proto::methods::{ListSessions, Resolve};

use crate::app::App;
use crate::daemon::Daemon;
use crate::view::{format, live, text};
use crate::{exit, output, report, session_options};

/// Other sessions that were active since this many seconds ago are named.
const RECENT_SECONDS: f64 = 24.0 * 3600.0;

#[derive(clap::Args)]
pub struct Args {
    /// Its id or title, or a subagent of it; the latest session if left out
    session: Option<String>,
    /// Write one self-contained page with a timeline and a plot of spend; `-` is standard output
    #[arg(long, value_name = "FILE")]
    html: Option<Option<PathBuf>>,
}

pub async fn run(Args { mut session, mut html }: Args, app: &App) -> Result<()> {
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
    let daemon = app.daemon().await?;
    let (session_id, others) = match session {
        Some(name) => (named(&daemon, name).await?, Vec::new()),
        None => latest(&daemon).await?,
    };
    let report = report::fetch(&daemon, session_id).await?;
    if to_stdout {
        output::raw(report::page(&report, daemon.home()));
    } else if let Some(file) = &html {
        let usual = || format!("hermes-report-{}.html", report.session.session_id).into();
        let file = file.clone().unwrap_or_else(usual);
        write_private(&file, &report::page(&report, daemon.home()))
            .with_context(|| format!("cannot write {}", file.display()))?;
        note!("Wrote {}.", file.display());
    }
    if app.json {
        return output::json(&report);
    }
    if html.is_none() {
        let styled = std::io::stdout().is_terminal() && text::can_move_cursor();
        let width = if styled { live::size().0 } else { 100 };
        for line in report::lines(&report, daemon.home(), width) {
            match styled {
                true => output::raw(text::encode(&line, text::wants_color()) + "\n"),
                false => outln!("{line}"),
            }
        }
    }
    if !others.is_empty() {
        let (others, hint) = (format::short_list(&others), daemon.hint("report SESSION"));
        note!("\nAlso at work, or active in the last day: {others}. `{hint}` shows one.");
    }
    Ok(())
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
async fn latest(daemon: &Daemon) -> Result<(SessionId, Vec<SessionId>)> {
    let mut sessions =
        daemon.sessions(ListSessions { limit: Some(50), ..Default::default() }).await?;
    // A session without a title has not been given any work.
    sessions.retain(|session| !session.title.is_empty());
    let latest = sessions.first().context("no session has done anything yet")?.session_id.clone();
    sessions.retain(|session| hermes_proto::now() - session.updated_at < RECENT_SECONDS);
    let mut others = Vec::new();
    for session in daemon.live_sessions().await?.into_iter().chain(sessions) {
        if session.session_id != latest && !others.contains(&session.session_id) {
            others.push(session.session_id);
        }
    }
    Ok((latest, others))
}
