//! The session's background processes: `/ps`, and what is said of them as the chat is left.

use anyhow::Result;
use hermes_proto::ids::SessionId;
use hermes_proto::methods::ListProcesses;

use super::actions::ActionOutcome;
use super::width;
use crate::daemon::Daemon;
use crate::hermesd::call_once;
use crate::view::processes;
use crate::view::text::{self, DIM};

pub(super) async fn list(daemon: Daemon, session: SessionId) -> Result<ActionOutcome> {
    let running = daemon.call(ListProcesses { session_id: Some(session) }).await?.processes;
    if running.is_empty() {
        return Ok(ActionOutcome::Say("This session has no background process.".into()));
    }
    let hint = format!("/stop ID ends one, and `{}` shows its output.", daemon.hint("logs ID"));
    let lines = running.iter().map(|process| processes::line(process, width()));
    Ok(ActionOutcome::Show(lines.chain([text::fit(text::line(hint, DIM), width())]).collect()))
}

/// Leaving must neither wait long for a daemon nor start one.
pub(super) async fn print_still_running(daemon: &Daemon, session: &SessionId) {
    let query = ListProcesses { session_id: Some(session.clone()) };
    let running = call_once(daemon.home(), &query).await.map(|it| it.processes).unwrap_or_default();
    if running.is_empty() {
        return;
    }
    outln!("Still running: {}.", processes::count(&running));
    running
        .iter()
        .for_each(|process| outln!("  {}", processes::line(process, width().saturating_sub(2))));
    let id = if let [only] = &running[..] { only.id.as_str() } else { "ID" };
    outln!("Stop: {}", daemon.hint(format!("stop {id}")));
}
