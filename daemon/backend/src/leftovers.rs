//! What finished commands have left running on this machine, as with `server &`. It is found by its
//! marker when somebody asks, so it costs a command nothing.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use hermes_proto::ids::AgentId;
use hermes_proto::methods::PROCESS_PREFIX;
use hermes_proto::text::one_line;
use hermes_sys::process::{self, ProcessInfo, ProcessKey};
use sha2::{Digest, Sha256};

use crate::recovery::let_finish;
use crate::{Backends, Shared};

const GRACE: Duration = Duration::from_secs(2);

/// The processes that one finished command has left running.
pub struct Leftover {
    pub id: String,
    pub agent: AgentId,
    /// The name of the oldest one's program. Its arguments may hold secrets.
    pub name: String,
    /// The oldest process.
    pub process: ProcessKey,
    pub started_at: f64,
    marker: String,
}

/// The processes that a command left in its group, as they were when it ended.
pub struct LeftoverWatch {
    shared: Arc<Shared>,
    marker: String,
    left: Vec<ProcessKey>,
}

impl LeftoverWatch {
    /// Returns `None` if the command left nothing.
    pub(crate) fn new(shared: &Arc<Shared>, marker: &str, left: Vec<ProcessKey>) -> Option<Self> {
        (!left.is_empty()).then(|| Self { shared: shared.clone(), marker: marker.to_owned(), left })
    }

    /// Keeps `guard` until they have exited, and all that they started.
    pub fn hold(self, guard: Box<dyn Send>) {
        let Self { shared, marker, left } = self;
        hermes_sys::tasks::spawn(async move {
            shared.tracker.wait_for_exit(&marker, left).await;
            drop(guard);
        });
    }
}

impl std::fmt::Debug for LeftoverWatch {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(&self.left).finish()
    }
}

impl Backends {
    /// Returns them oldest first.
    pub async fn leftovers(&self) -> Vec<Leftover> {
        find(&self.shared).await
    }

    /// Returns the TCP ports on which each of these listens.
    pub async fn leftover_ports(&self, leftovers: &[Leftover]) -> Vec<Vec<u16>> {
        let commands =
            Vec::from_iter(leftovers.iter().map(|it| (it.marker.as_str(), Some(it.process))));
        self.shared.tracker.ports_of(&commands).await
    }

    pub async fn end_leftover(&self, leftover: &Leftover) {
        self.shared.tracker.end_command(&leftover.marker, leftover.process, GRACE).await;
    }
}

/// Has all that a lost supervisor's commands left ended soon. What later commands leave is safe
/// once this has returned.
pub async fn end_after_loss(shared: &Arc<Shared>) {
    let (strays, backends) = (find(shared).await, Backends { shared: shared.clone() });
    hermes_sys::tasks::spawn(async move {
        // The commands that were still running are among them.
        let oldest: Vec<ProcessKey> = strays.iter().map(|stray| stray.process).collect();
        let_finish(&oldest).await;
        let mut endings = Vec::new();
        for stray in &strays {
            endings.push(backends.end_leftover(stray));
        }
        join_all(endings).await;
    });
}

async fn find(shared: &Shared) -> Vec<Leftover> {
    let marked = shared.tracker.marked().await;
    let supervisor = shared.supervisor.pid();
    // A command runs for as long as the supervisor has its shell.
    let running = marked.iter().filter(|(info, ..)| Some(info.parent) == supervisor);
    let mut skipped: HashSet<&String> = running.map(|(_, marker, _)| marker).collect();
    let mut leftovers = Vec::new();
    for (info, marker, agent) in &marked {
        let name = info.name().filter(|name| !skipped.contains(marker) && !is_ours(info, name));
        let Some(name) = name else { continue };
        skipped.insert(marker);
        let digits: String =
            Sha256::digest(marker.as_bytes())[..6].iter().map(|it| format!("{it:02x}")).collect();
        leftovers.push(Leftover {
            id: format!("{PROCESS_PREFIX}{digits}"),
            agent: agent.clone(),
            name: one_line(&name, 40),
            process: info.key(),
            started_at: hermes_proto::now() - info.age().as_secs_f64(),
            marker: marker.clone(),
        });
    }
    leftovers
}

/// A sandbox's own processes carry a marker too, and so does a daemon that a command has started.
fn is_ours(info: &ProcessInfo, name: &str) -> bool {
    info.pid == process::own_pid()
        || ["bwrap", "hermesd", "hermes-init", "hermes-watch"].contains(&name)
}
