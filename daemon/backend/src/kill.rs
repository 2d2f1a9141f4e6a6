//! Finding the processes that commands started, and ending them and no others.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI32, AtomicU64};
use std::time::Duration;

use hermes_proto::env::AGENT_MARKER;
use hermes_sys::process::{self, ProcessHandle, ProcessInfo, ProcessKey, Signal};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep_until, timeout_at};

/// After this, a process that outlives KILL is stuck in the kernel, or is not ours to signal.
const KILL_TIMEOUT: Duration = Duration::from_secs(3);

/// A scan that takes longer is followed by an equally long pause, so that scans never fill a core.
const SLOW_SCAN: Duration = Duration::from_millis(10);

/// Finds processes by scanning all of them, and ends them. Concurrent callers share scans.
pub struct ProcessKiller {
    /// Processes that started earlier are of no interest.
    since: AtomicU64,
    /// The daemon, which is never ended, though a command that outlived the last may have started it.
    spared: AtomicI32,
    /// Whether a scan blocks its caller instead of needing another thread.
    scans_in_place: bool,
    last: Mutex<Option<ProcessScan>>,
}

/// The processes to end. Their descendants go with them.
pub struct ProcessSelection<'a> {
    /// Says whether a process with this marker is selected.
    pub marked: &'a (dyn Fn(&str) -> bool + Sync),
    /// Processes known to be in a session that a command began. While one of them exists, even as
    /// a zombie, that session's id cannot have passed to another process, so all its members are
    /// ours.
    pub known_members: &'a [ProcessKey],
}

/// The result of one scan.
struct ProcessScan {
    began: Instant,
    next_allowed: Instant,
    /// Each process with its marker. They are sorted by age, so a parent precedes its children.
    processes: Arc<[(ProcessInfo, Option<String>)]>,
}

impl ProcessKiller {
    pub fn new(since: u64) -> Self {
        let spared = process::own_pid().into();
        Self { since: since.into(), spared, scans_in_place: false, last: Mutex::default() }
    }

    /// For the supervisor, which must be able to end commands that have used up all processes.
    pub fn on_this_thread(since: u64) -> Self {
        Self { scans_in_place: true, ..Self::new(since) }
    }

    pub fn spare(&self, daemon: i32) {
        self.spared.store(daemon, Relaxed);
    }

    /// From now on, scans take in the processes that started at this time or later.
    pub fn reach_back_to(&self, start_time: u64) {
        self.since.fetch_min(start_time, Relaxed);
    }

    /// Returns the living processes of each selection, from one scan.
    pub async fn find(&self, selections: &[ProcessSelection<'_>]) -> Vec<Vec<ProcessInfo>> {
        let (processes, spared) = (self.scan().await, self.spared.load(Relaxed));
        selections.iter().map(|it| it.pick(&processes, &HashSet::new(), spared)).collect()
    }

    /// Sends TERM, and KILL after `grace`, until a fresh scan finds nothing.
    pub async fn end(&self, selection: ProcessSelection<'_>, grace: Duration) {
        let kill_at = Instant::now() + grace;
        let give_up_at = kill_at + KILL_TIMEOUT;
        let mut seen = HashSet::new();
        let mut killed = false;
        loop {
            let targets = selection.pick(&self.scan().await, &seen, self.spared.load(Relaxed));
            if targets.is_empty() {
                return;
            }
            if killed && Instant::now() >= give_up_at {
                let pids: Vec<i32> = targets.iter().map(|target| target.pid).collect();
                return tracing::warn!(?pids, "processes outlived SIGKILL");
            }
            // Once its parent has died, nothing else may tie a descendant to the selection.
            seen.extend(targets.iter().map(ProcessInfo::key));
            killed = Instant::now() >= kill_at;
            let (signals, deadline) = match killed {
                // A suspended process acts on TERM only when it continues.
                false => (&[Signal::Terminate, Signal::Continue][..], kill_at),
                true => (&[Signal::Kill][..], give_up_at),
            };
            for handle in signal(&targets, signals) {
                let _ = timeout_at(deadline, handle.exited()).await;
            }
        }
    }

    pub async fn members(&self, session: i32) -> Vec<ProcessKey> {
        let processes = self.scan().await;
        let members = processes.iter().filter(|(info, _)| info.session == session);
        members.map(|(info, _)| info.key()).collect()
    }

    /// Returns a scan that began after this call. All who ask during one scan share the next.
    pub async fn scan(&self) -> Arc<[(ProcessInfo, Option<String>)]> {
        let asked = Instant::now();
        let mut last = self.last.lock().await;
        match &*last {
            Some(scan) if scan.began > asked => return scan.processes.clone(),
            Some(scan) if scan.next_allowed > asked => sleep_until(scan.next_allowed).await,
            _ => {}
        }
        if self.scans_in_place {
            // Others who are about to ask then share this scan.
            tokio::task::yield_now().await;
        }
        let (began, since) = (Instant::now(), self.since.load(Relaxed));
        let scan = move || {
            let recent = process::list().filter(|info| info.start_time >= since);
            let mut processes: Vec<_> =
                recent.map(|info| (info, info.variable(AGENT_MARKER))).collect();
            processes.sort_by_key(|(info, _)| (info.start_time, info.pid));
            Arc::from(processes)
        };
        let processes: Arc<[_]> = match self.scans_in_place {
            true => scan(),
            false => hermes_sys::threads::spawn_reserved(scan).await.unwrap_or_default(),
        };
        let took = began.elapsed();
        let next_allowed = if took > SLOW_SCAN { began + 2 * took } else { began };
        *last = Some(ProcessScan { began, next_allowed, processes: processes.clone() });
        processes
    }
}

impl ProcessSelection<'_> {
    fn pick(
        &self,
        processes: &[(ProcessInfo, Option<String>)],
        seen: &HashSet<ProcessKey>,
        spared: i32,
    ) -> Vec<ProcessInfo> {
        let known_members =
            processes.iter().filter(|(info, _)| self.known_members.contains(&info.key()));
        let mut sessions: HashSet<i32> = known_members.map(|(info, _)| info.session).collect();
        let mut parents = HashSet::new();
        let mut targets = Vec::new();
        for (info, marker) in processes {
            let ours = marker.as_deref().is_some_and(self.marked)
                || sessions.contains(&info.session)
                || parents.contains(&info.parent)
                || seen.contains(&info.key());
            if ours && info.pid != spared && !info.is_dead() {
                parents.insert(info.pid);
                if info.session == info.pid {
                    sessions.insert(info.session);
                }
                targets.push(*info);
            }
        }
        targets
    }
}

/// Returns handles to those that were still there.
fn signal(targets: &[ProcessInfo], signals: &[Signal]) -> Vec<ProcessHandle> {
    let mut groups = HashSet::new();
    let mut handles = Vec::new();
    for target in targets {
        let Ok(handle) = ProcessHandle::open(target.pid) else { continue };
        let Some(now) = ProcessInfo::of(target.pid).filter(|now| now.key() == target.key()) else {
            continue;
        };
        // Signalling a whole group also reaches children forked since the scan.
        let leads = now.group == now.pid && now.group != process::own_group();
        for &signal in signals {
            if leads {
                process::signal_group(now.group, signal);
            } else if !groups.contains(&now.group) {
                handle.signal(signal);
            }
        }
        if leads {
            groups.insert(now.group);
        }
        handles.push(handle);
    }
    handles
}
