//! Finding the processes that commands started, and ending them and no others.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::{Pid, getpgrp};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::child::PidFd;
use super::procfs::{self, Key, Stat};

/// After this, a process that outlives KILL is stuck in the kernel, or is not ours to signal.
const KILL_PATIENCE: Duration = Duration::from_secs(3);

/// A scan that takes longer is followed by an equal rest, so that scans never fill a core.
const SLOW_SCAN: Duration = Duration::from_millis(10);

pub struct Sweeper {
    /// Processes that started earlier are of no interest.
    since: u64,
    last: Mutex<Option<Census>>,
}

/// The processes to end. Their descendants go with them.
pub struct Selection<'a> {
    pub marked: &'a (dyn Fn(&str) -> bool + Sync),
    /// Processes known to be in a session that a command began. While one of them exists, even as
    /// a zombie, that session's id cannot have passed to a stranger, so all its members are ours.
    pub anchors: &'a [Key],
}

struct Census {
    began: Instant,
    next_allowed: Instant,
    /// Oldest first, so a parent comes before its children.
    processes: Arc<[(Stat, Option<String>)]>,
}

impl Sweeper {
    pub fn new(since: u64) -> Self {
        Self { since, last: Mutex::default() }
    }

    /// Sends TERM, and KILL after `grace`, until a fresh scan finds nothing.
    pub async fn end(&self, selection: Selection<'_>, grace: Duration) {
        let kill_at = Instant::now() + grace;
        let give_up_at = kill_at + KILL_PATIENCE;
        let mut seen = HashSet::new();
        let mut killed = false;
        loop {
            let victims = selection.pick(&self.scan().await, &seen);
            if victims.is_empty() {
                return;
            }
            if killed && Instant::now() >= give_up_at {
                let pids: Vec<i32> = victims.iter().map(|victim| victim.pid).collect();
                return tracing::warn!(?pids, "processes outlived SIGKILL");
            }
            // Once its parent has died, nothing else may tie a descendant to the selection.
            seen.extend(victims.iter().map(Stat::key));
            killed = Instant::now() >= kill_at;
            let (signals, deadline) = match killed {
                // A suspended process acts on TERM only when it continues.
                false => (&[Signal::SIGTERM, Signal::SIGCONT][..], kill_at),
                true => (&[Signal::SIGKILL][..], give_up_at),
            };
            for handle in signal(&victims, signals) {
                let _ = timeout_at(deadline, handle.exited()).await;
            }
        }
    }

    pub async fn members(&self, session: i32) -> Vec<Key> {
        let processes = self.scan().await;
        let members = processes.iter().filter(|(stat, _)| stat.session == session);
        members.map(|(stat, _)| stat.key()).collect()
    }

    /// A scan that began after this call. All who ask during one scan share the next.
    async fn scan(&self) -> Arc<[(Stat, Option<String>)]> {
        let asked = Instant::now();
        let mut last = self.last.lock().await;
        match &*last {
            Some(census) if census.began > asked => return census.processes.clone(),
            Some(census) if census.next_allowed > asked => sleep_until(census.next_allowed).await,
            _ => {}
        }
        let (began, since) = (Instant::now(), self.since);
        let scan = hermes_sys::threads::spawn_reserved(move || {
            let recent = procfs::all().filter(|stat| stat.start_time >= since);
            let mut processes: Vec<_> = recent.map(|stat| (stat, stat.marker())).collect();
            processes.sort_by_key(|(stat, _)| (stat.start_time, stat.pid));
            Arc::from(processes)
        });
        let processes: Arc<[_]> = scan.await.unwrap_or_default();
        let took = began.elapsed();
        let next_allowed = if took > SLOW_SCAN { began + 2 * took } else { began };
        *last = Some(Census { began, next_allowed, processes: processes.clone() });
        processes
    }
}

impl Selection<'_> {
    fn pick(&self, processes: &[(Stat, Option<String>)], seen: &HashSet<Key>) -> Vec<Stat> {
        let anchors = processes.iter().filter(|(stat, _)| self.anchors.contains(&stat.key()));
        let mut sessions: HashSet<i32> = anchors.map(|(stat, _)| stat.session).collect();
        let mut parents = HashSet::new();
        let mut victims = Vec::new();
        let daemon = std::process::id().cast_signed();
        for (stat, marker) in processes {
            let ours = marker.as_deref().is_some_and(self.marked)
                || sessions.contains(&stat.session)
                || parents.contains(&stat.parent)
                || seen.contains(&stat.key());
            // A command that outlived one daemon may have started the next.
            if ours && stat.pid != daemon && !stat.is_dead() {
                parents.insert(stat.pid);
                if stat.session == stat.pid {
                    sessions.insert(stat.session);
                }
                victims.push(*stat);
            }
        }
        victims
    }
}

/// Returns handles to those that were still there.
fn signal(victims: &[Stat], signals: &[Signal]) -> Vec<PidFd> {
    let mut groups = HashSet::new();
    let mut handles = Vec::new();
    for victim in victims {
        let Ok(handle) = PidFd::open(victim.pid) else { continue };
        let Some(now) = Stat::of(victim.pid).filter(|now| now.key() == victim.key()) else {
            continue;
        };
        // A whole group at once, which takes in children forked since the scan.
        let leads = now.group == now.pid && now.group != getpgrp().as_raw();
        for &signal in signals {
            if leads {
                let _ = killpg(Pid::from_raw(now.group), signal);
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
