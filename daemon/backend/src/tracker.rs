//! Which processes on this machine belong to which agent.
//!
//! A command's marker is `HOME:DAEMON:AGENT:RUN:COMMAND:`, so each prefix of it names a set of
//! processes. `RUN` changes when an agent is ended, which keeps a resumed agent from being killed
//! too.

use std::collections::{HashMap, HashSet};
use std::os::unix::ffi::OsStrExt;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use hermes_core::shell_state::ProcessIdentity;
use hermes_home::Home;
use hermes_proto::env::AGENT_MARKER;
use hermes_proto::ids::AgentId;
use hermes_sys::process::{self, ProcessHandle, ProcessInfo, ProcessKey, listening_ports};
use sha2::{Digest, Sha256};

use super::kill::{ProcessKiller, ProcessSelection};

const RECOVERY_GRACE: Duration = Duration::from_secs(1);

/// Gives each command a marker, by which an agent's processes are found and ended.
pub struct ProcessTracker {
    /// Identifies the home in markers, and in the labels of containers.
    pub home_id: String,
    /// Identifies this daemon among all that have served the home.
    daemon_id: String,
    killer: ProcessKiller,
    runs: Mutex<HashMap<AgentId, AgentProcesses>>,
}

/// What is known of one agent's processes since it was last ended.
struct AgentProcesses {
    prefix: String,
    commands: u64,
    /// Whether the agent also has processes from earlier daemons.
    inherits: bool,
    grace: Duration,
    /// The shells of running commands, and what finished ones left in their sessions. These find a
    /// process that cleared its environment.
    known_members: Vec<ProcessKey>,
}

impl ProcessTracker {
    pub fn new(home: &Home) -> Self {
        let daemon = ProcessInfo::of(process::own_pid());
        Self {
            home_id: home_id(home),
            daemon_id: format!("{:08x}", fastrand::u32(..)),
            killer: ProcessKiller::new(daemon.map_or(0, |info| info.start_time)),
            runs: Mutex::default(),
        }
    }

    /// The marker for an agent's next command.
    pub fn next_marker(&self, agent: &AgentId, grace: Duration) -> String {
        let mut runs = self.runs();
        let run = runs.entry(agent.clone()).or_insert_with(|| self.new_run(agent));
        run.commands += 1;
        run.grace = grace;
        format!("{}{}:", run.prefix, run.commands)
    }

    fn new_run(&self, agent: &AgentId) -> AgentProcesses {
        let prefix = format!("{}{agent}:{:x}:", self.daemon_prefix(), fastrand::u32(..));
        let known_members = Vec::new();
        AgentProcesses {
            prefix,
            commands: 0,
            inherits: false,
            grace: RECOVERY_GRACE,
            known_members,
        }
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
        let selection = ProcessSelection { marked: &|found| found == marker, known_members: &[] };
        self.killer.end(selection, RECOVERY_GRACE).await;
    }

    pub fn started(&self, agent: &AgentId, shell: ProcessKey) {
        self.change_known_members(agent, |known_members| known_members.push(shell));
    }

    /// Call this once the shell has been reaped. Only a command that left something behind in its
    /// process group costs a scan. Returns what it left, oldest first.
    pub async fn finished(&self, agent: &AgentId, shell: ProcessKey) -> Vec<ProcessKey> {
        let mut left = Vec::new();
        if process::group_exists(shell.pid) {
            left = self.killer.members(shell.pid).await;
            self.change_known_members(agent, |known_members| known_members.extend(&left));
        }
        self.forget(agent, shell);
        left
    }

    /// Returns once the processes that a command left have exited, and all that they started.
    pub async fn wait_for_exit(&self, marker: &str, mut left: Vec<ProcessKey>) {
        while let Some(oldest) = left.first().copied() {
            // The handle is opened first, so that it cannot be of a later process with that pid.
            let handle = ProcessHandle::open(oldest.pid);
            if oldest.alive().is_some() {
                let Ok(handle) = handle else { return };
                handle.exited().await;
            }
            let selection =
                ProcessSelection { marked: &|found| found == marker, known_members: &left };
            let found = self.killer.find(&[selection]).await.concat();
            left = found.iter().map(ProcessInfo::key).collect();
        }
    }

    pub fn forget(&self, agent: &AgentId, shell: ProcessKey) {
        self.change_known_members(agent, |known_members| {
            known_members.retain(|&member| member != shell)
        });
    }

    /// Ends one command that has lost its supervisor.
    pub async fn end_command(&self, marker: &str, shell: ProcessKey, grace: Duration) {
        let selection =
            ProcessSelection { marked: &|found| found == marker, known_members: &[shell] };
        self.killer.end(selection, grace).await;
    }

    pub async fn end_agent(&self, agent: &AgentId) {
        let Some(run) = self.runs().remove(agent) else { return };
        let marked = &|marker: &str| {
            marker.starts_with(&run.prefix)
                || (run.inherits && self.earlier_owner(marker) == Some(agent.as_str()))
        };
        self.killer
            .end(ProcessSelection { marked, known_members: &run.known_members }, run.grace)
            .await;
    }

    /// Like `end_command`, for one whose marker is not known.
    pub async fn end_stray(&self, shell: ProcessKey) {
        let marker = shell.alive().and_then(|info| info.variable(AGENT_MARKER));
        self.end_command(&marker.unwrap_or(self.daemon_prefix()), shell, RECOVERY_GRACE).await;
    }

    /// Ends the commands whose shells are `strays`, and all else that earlier daemons left, except
    /// for what the `living` agents did. Returns those of them that have processes.
    pub async fn recover(
        &self,
        living: &HashSet<AgentId>,
        strays: &[ProcessKey],
    ) -> HashSet<AgentId> {
        let killer = ProcessKiller::new(0);
        let mut stray_markers = HashSet::new();
        let (mut agents, mut has_strays) = (HashSet::new(), !strays.is_empty());
        for (info, marker) in killer.scan().await.iter() {
            let Some(owner) = marker.as_deref().and_then(|it| self.earlier_owner(it)) else {
                continue;
            };
            match living.get(&AgentId::from(owner)) {
                Some(_) if strays.contains(&info.key()) => stray_markers.extend(marker.clone()),
                Some(agent) => {
                    self.killer.reach_back_to(info.start_time);
                    agents.insert(agent.clone());
                }
                None => has_strays = true,
            }
        }
        let marked = &|marker: &str| {
            stray_markers.contains(marker)
                || self.earlier_owner(marker).is_some_and(|it| !living.contains(&AgentId::from(it)))
        };
        if has_strays {
            killer.end(ProcessSelection { marked, known_members: strays }, RECOVERY_GRACE).await;
        }
        agents.iter().for_each(|agent| self.inherit(agent, None, None));
        agents
    }

    /// Counts what an agent started under earlier daemons as its own, and among that this shell.
    pub fn inherit(&self, agent: &AgentId, shell: Option<ProcessKey>, grace: Option<Duration>) {
        let mut runs = self.runs();
        let run = runs.entry(agent.clone()).or_insert_with(|| self.new_run(agent));
        (run.inherits, run.grace) = (true, grace.unwrap_or(run.grace));
        run.known_members.extend(shell);
        shell.iter().for_each(|shell| self.killer.reach_back_to(shell.start_time));
    }

    /// Returns the agent in a marker, if an earlier daemon of this home made that.
    fn earlier_owner<'a>(&self, marker: &'a str) -> Option<&'a str> {
        let mut parts = marker.split(':');
        let is_earlier =
            parts.next() == Some(&self.home_id) && parts.next() != Some(&self.daemon_id);
        is_earlier.then(|| parts.next().unwrap_or_default())
    }

    /// Returns the living processes of each command, which is given by its marker and its shell.
    pub async fn processes_of(
        &self,
        commands: &[(&str, Option<ProcessKey>)],
    ) -> Vec<Vec<ProcessInfo>> {
        let tests = Vec::from_iter(
            commands
                .iter()
                .map(|&(marker, shell)| move |found: &str| shell.is_some() && found == marker),
        );
        let selections = Vec::from_iter(commands.iter().zip(&tests).map(|((_, shell), marked)| {
            ProcessSelection { marked, known_members: shell.as_slice() }
        }));
        self.killer.find(&selections).await
    }

    /// Returns the TCP ports on which each of these commands listens.
    pub async fn ports_of(&self, commands: &[(&str, Option<ProcessKey>)]) -> Vec<Vec<u16>> {
        if commands.is_empty() {
            return Vec::new();
        }
        let processes = self.processes_of(commands).await;
        let ports = move || processes.iter().map(|it| listening_ports(it)).collect();
        hermes_sys::threads::spawn_reserved(ports).await.unwrap_or_default()
    }

    /// Returns the living processes that carry a command's marker, oldest first, each with its
    /// marker and its agent.
    pub async fn marked(&self) -> Vec<(ProcessInfo, String, AgentId)> {
        if self.runs().is_empty() {
            return Vec::new();
        }
        let mut marked = Vec::new();
        for (info, marker) in self.killer.scan().await.iter() {
            let Some(marker) = marker.as_ref().filter(|_| !info.is_dead()) else { continue };
            if let [home, _, agent, _, _, ""] = Vec::from_iter(marker.split(':'))[..]
                && home == self.home_id
            {
                marked.push((*info, marker.clone(), AgentId::from(agent)));
            }
        }
        marked
    }

    pub fn agents(&self) -> Vec<AgentId> {
        self.runs().keys().cloned().collect()
    }

    pub fn agent_of(&self, pid: i32) -> Option<AgentId> {
        let daemon = process::own_pid();
        let line = std::iter::successors(ProcessInfo::of(pid), |info| ProcessInfo::of(info.parent));
        line.take_while(|info| info.pid != daemon)
            .find_map(|info| self.agent_by_marker(&info).or_else(|| self.agent_by_session(&info)))
    }

    fn agent_by_marker(&self, info: &ProcessInfo) -> Option<AgentId> {
        let marker = info.variable(AGENT_MARKER)?;
        let mut parts = marker.split(':');
        (parts.next()? == self.home_id).then(|| parts.nth(1).map(AgentId::from))?
    }

    fn agent_by_session(&self, info: &ProcessInfo) -> Option<AgentId> {
        let runs = self.runs();
        let leads = |&ProcessKey { pid, start_time }: &ProcessKey| {
            pid == info.session
                && ProcessInfo::of(pid).is_some_and(|now| now.start_time == start_time)
        };
        let holds = |run: &AgentProcesses| {
            run.known_members.iter().any(|key| *key == info.key() || leads(key))
        };
        runs.iter().find(|(_, run)| holds(run)).map(|(agent, _)| agent.clone())
    }

    fn change_known_members(&self, agent: &AgentId, change: impl FnOnce(&mut Vec<ProcessKey>)) {
        if let Some(run) = self.runs().get_mut(agent) {
            change(&mut run.known_members);
        }
    }

    fn runs(&self) -> MutexGuard<'_, HashMap<AgentId, AgentProcesses>> {
        super::lock(&self.runs)
    }
}

/// The agent, of any profile that shares a root with `home`, whose command a process is part of.
pub fn agent_of_any_profile(home: &Home, pid: i32) -> Option<AgentId> {
    let daemon = process::own_pid();
    let line = std::iter::successors(ProcessInfo::of(pid), |info| ProcessInfo::of(info.parent));
    line.take_while(|info| info.pid != daemon).find_map(|info| {
        let marker = info.variable(AGENT_MARKER)?;
        let mut parts = marker.split(':');
        let (of_home, agent) = (parts.next()?, parts.nth(1)?);
        // A person's own `!` command has a marker too, with another kind of id.
        let prefixes = [AgentId::PREFIX, hermes_proto::ids::SessionId::PREFIX];
        let is_agent = prefixes.iter().any(|prefix| agent.starts_with(prefix));
        (is_agent && home.profiles().iter().any(|it| home_id(it) == of_home)).then(|| agent.into())
    })
}

pub fn home_id(home: &Home) -> String {
    let path = home.path().canonicalize().unwrap_or_else(|_| home.path().to_owned());
    let digest = Sha256::digest(path.as_os_str().as_bytes());
    digest[..8].iter().map(|byte| format!("{byte:02x}")).collect()
}

pub fn identity_of(ProcessKey { pid, start_time }: ProcessKey) -> ProcessIdentity {
    ProcessIdentity { pid, start_time, boot_id: process::boot_id().to_owned() }
}

/// Returns `None` for a process of an earlier boot.
pub fn key_of(process: &ProcessIdentity) -> Option<ProcessKey> {
    let key = ProcessKey { pid: process.pid, start_time: process.start_time };
    (process.boot_id == process::boot_id()).then_some(key)
}
