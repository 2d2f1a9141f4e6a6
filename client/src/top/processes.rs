//! The background processes in `top`. No event reports their ports or their ends, so they are listed
//! again after a command, and for as long as there are any.

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use hermes_proto::event::{Body, Event};
use hermes_proto::methods::{ListProcesses, RunningProcess};

use crate::daemon::Daemon;
use crate::hermesd::call_once;
use crate::view::processes;
use crate::view::text::{self, DIM, Line};

const INTERVAL: Duration = Duration::from_secs(1);

/// A request for the running processes that is under way.
pub type ProcessFetch = LocalBoxFuture<'static, Option<Vec<RunningProcess>>>;

/// Lists them after a pause, so that a burst of commands costs one call.
pub fn fetch(daemon: &Daemon) -> ProcessFetch {
    let home = daemon.home().clone();
    async move {
        tokio::time::sleep(INTERVAL).await;
        call_once(&home, &ListProcesses::default()).await.ok().map(|listed| listed.processes)
    }
    .boxed_local()
}

pub fn may_have_started_one(event: &Event) -> bool {
    let Body::ToolFinished { tool, .. } = &event.body else { return false };
    ["terminal", "execute_code"].contains(&tool.as_str())
}

/// A heading and the processes, in at most `height` lines.
pub fn lines(running: &[RunningProcess], width: usize, height: usize) -> Vec<Line> {
    if running.is_empty() || height == 0 {
        return Vec::new();
    }
    let heading = text::fit(text::line(processes::count(running), DIM), width);
    let rows = running.iter().map(|process| processes::line(process, width));
    [heading].into_iter().chain(rows).take(height).collect()
}
