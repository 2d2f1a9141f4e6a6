//! Which processes on this machine belong to which agent.
//!
//! A command's marker is `HOME:DAEMON:AGENT:RUN:COMMAND:`, so each prefix of it names a set of
//! processes. `RUN` changes when an agent is ended, which keeps a resumed agent out of that sweep.

use std::collections::HashMap;
use std::os::unix::ffi::OsStrExt;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use hermes_core::shell_state::ProcessIdentity;
use hermes_home::Home;
use hermes_proto::ids::AgentId;
use nix::sys::signal::killpg;
use nix::unistd::Pid;
use sha2::{Digest, Sha256};

use super::procfs::{BOOT_ID, Key, Stat};
use super::sweep::{Selection, Sweeper};

const RECOVERY_GRACE: Duration = Duration::from_secs(1);

pub struct Tracker {
    /// Stands for the home in markers, and in the labels of containers.
    pub home_id: String,
    /// Stands for this daemon, among all that have served the home.
    daemon_id: String,
    sweeper: Sweeper,
    runs: Mutex<HashMap<AgentId, Run>>,
}

struct Run {
    prefix: String,
    commands: u64,
    grace: Duration,
    /// The shells of running commands, and what finished ones left in their sessions. These find a
    /// process that cleared its environment.
    anchors: Vec<Key>,
}

impl Tracker {
    pub fn new(home: &Home) -> Self {
        let path = home.path().canonicalize().unwrap_or_else(|_| home.path().to_owned());
        let digest = Sha256::digest(path.as_os_str().as_bytes());
        let daemon = Stat::of(std::process::id().cast_signed());
        Self {
            home_id: digest[..8].iter().map(|byte| format!("{byte:02x}")).collect(),
            daemon_id: format!("{:08x}", fastrand::u32(..)),
            sweeper: Sweeper::new(daemon.map_or(0, |stat| stat.start_time)),
            runs: Mutex::default(),
        }
    }

    /// The marker for an agent's next command.
    pub fn next_marker(&self, agent: &AgentId, grace: Duration) -> String {
        let mut runs = self.runs();
        let run = runs.entry(agent.clone()).or_insert_with(|| {
            let prefix = format!("{}{agent}:{:x}:", self.daemon_prefix(), fastrand::u32(..));
            Run { prefix, commands: 0, grace, anchors: Vec::new() }
        });
        run.commands += 1;
        run.grace = grace;
        format!("{}{}:", run.prefix, run.commands)
    }

    pub fn daemon_prefix(&self) -> String {
        format!("{}:{}:", self.home_id, self.daemon_id)
    }

    /// The marker for a program that a backend runs itself, such as `ssh`.
    pub fn helper_marker(&self) -> String {
        format!("{}backend:", self.daemon_prefix())
    }

    pub async fn end_helpers(&self) {
        let marker = self.helper_marker();
        let selection = Selection { marked: &|found| found == marker, anchors: &[] };
        self.sweeper.end(selection, RECOVERY_GRACE).await;
    }

    pub fn started(&self, agent: &AgentId, shell: Key) {
        self.change_anchors(agent, |anchors| anchors.push(shell));
    }

    /// Call this once the shell has been reaped. Only a command that left something behind in its
    /// process group costs a scan, and not even that in a sandbox, whose init keeps the marker.
    pub async fn finished(&self, agent: &AgentId, shell: Key, sandboxed: bool) {
        if !sandboxed && killpg(Pid::from_raw(shell.0), None).is_ok() {
            let left = self.sweeper.members(shell.0).await;
            self.change_anchors(agent, |anchors| anchors.extend(left));
        }
        self.forget(agent, shell);
    }

    pub fn forget(&self, agent: &AgentId, shell: Key) {
        self.change_anchors(agent, |anchors| anchors.retain(|&anchor| anchor != shell));
    }

    /// Ends one command, whose shell has not been reaped.
    pub async fn end_command(&self, marker: &str, shell: Key, grace: Duration) {
        let selection = Selection { marked: &|found| found == marker, anchors: &[shell] };
        self.sweeper.end(selection, grace).await;
    }

    pub async fn end_agent(&self, agent: &AgentId) {
        let Some(run) = self.runs().remove(agent) else { return };
        let marked = &|marker: &str| marker.starts_with(&run.prefix);
        self.sweeper.end(Selection { marked, anchors: &run.anchors }, run.grace).await;
    }

    pub async fn recover(&self, started: Vec<ProcessIdentity>) {
        let this_boot = started.iter().filter(|process| process.boot_id == *BOOT_ID);
        let anchors: Vec<Key> = this_boot.map(|shell| (shell.pid, shell.start_time)).collect();
        let marked = &|marker: &str| {
            let mut parts = marker.split(':');
            parts.next() == Some(&self.home_id) && parts.next() != Some(&self.daemon_id)
        };
        Sweeper::new(0).end(Selection { marked, anchors: &anchors }, RECOVERY_GRACE).await;
    }

    pub fn agents(&self) -> Vec<AgentId> {
        self.runs().keys().cloned().collect()
    }

    pub fn agent_of(&self, pid: i32) -> Option<AgentId> {
        let daemon = std::process::id().cast_signed();
        let line = std::iter::successors(Stat::of(pid), |stat| Stat::of(stat.parent));
        line.take_while(|stat| stat.pid != daemon)
            .find_map(|stat| self.marked_agent(&stat).or_else(|| self.anchored_agent(&stat)))
    }

    fn marked_agent(&self, stat: &Stat) -> Option<AgentId> {
        let marker = stat.marker()?;
        let mut parts = marker.split(':');
        (parts.next()? == self.home_id).then(|| parts.nth(1).map(AgentId::from))?
    }

    fn anchored_agent(&self, stat: &Stat) -> Option<AgentId> {
        let runs = self.runs();
        let leads = |&(pid, start_time): &Key| {
            pid == stat.session && Stat::of(pid).is_some_and(|now| now.start_time == start_time)
        };
        let holds = |run: &Run| run.anchors.iter().any(|key| *key == stat.key() || leads(key));
        runs.iter().find(|(_, run)| holds(run)).map(|(agent, _)| agent.clone())
    }

    fn change_anchors(&self, agent: &AgentId, change: impl FnOnce(&mut Vec<Key>)) {
        if let Some(run) = self.runs().get_mut(agent) {
            change(&mut run.anchors);
        }
    }

    fn runs(&self) -> MutexGuard<'_, HashMap<AgentId, Run>> {
        super::lock(&self.runs)
    }
}
