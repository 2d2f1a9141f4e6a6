//! Starting a program for an agent, within that agent's limits.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::{Arc, Mutex};

use anyhow::{Result, anyhow, ensure};
use hermes_proto::ids::AgentId;
use hermes_sys::control_group::{DelegatedGroup, LimitEvents, LimitedGroup};
use hermes_sys::process::{Child, OomPreference, SpawnOptions};

use crate::lock;
use crate::supervisor::protocol::{Limits, ProgramRequest, unpack};

/// With so many groups, those without processes are removed.
const MAX_IDLE_GROUPS: usize = 128;

/// Starts the supervisor's children.
pub struct Spawner {
    oom: Option<OomPreference>,
    delegated: Option<DelegatedGroup>,
    groups: Mutex<HashMap<AgentId, Arc<AgentGroup>>>,
}

/// The control group of one agent's commands.
pub struct AgentGroup {
    group: LimitedGroup,
    limits: Mutex<Limits>,
    reported: Mutex<LimitEvents>,
}

impl Spawner {
    pub fn new(is_scoped: bool) -> Self {
        let delegated = is_scoped.then(|| DelegatedGroup::take("supervisor").ok()).flatten();
        Self { oom: OomPreference::new(), delegated, groups: Mutex::default() }
    }

    /// The program gets `passed` under the numbers that the request names, and `own` besides.
    pub fn spawn(
        &self,
        program: &ProgramRequest,
        packed: &[u8],
        passed: &[OwnedFd],
        own: &[(RawFd, BorrowedFd<'_>)],
    ) -> Result<(Child, Option<Arc<AgentGroup>>)> {
        ensure!(passed.len() == program.descriptors.len(), "too many files are open");
        let passed = program.descriptors.iter().copied().zip(passed.iter().map(AsFd::as_fd));
        let descriptors = &Vec::from_iter(passed.chain(own.iter().copied()));
        let ((cwd, argv), terminal) = (unpack(packed), program.terminal.as_deref());
        ensure!(!argv.is_empty(), "no program was named");
        let options = SpawnOptions { argv: &argv, env: &program.env, cwd, terminal, descriptors };
        let group = self.group_of(&program.agent, program.limits);
        let spawn = || {
            let spawned = Child::spawn_in(group.as_ref().map(|it| it.group.as_fd()), &options);
            spawned.map_err(|error| match group.as_ref().and(program.limits.processes) {
                Some(limit) if error.kind() == ErrorKind::WouldBlock => anyhow!(
                    "your commands have {limit} processes and threads, which is their limit \
                     (terminal.max_processes); kill a background process"
                ),
                _ => error.into(),
            })
        };
        let restricted = || program.restriction.apply_to(spawn);
        let child = match &self.oom {
            Some(oom) => oom.apply_to(restricted),
            None => restricted(),
        };
        Ok((child?, group))
    }

    fn group_of(&self, agent: &AgentId, limits: Limits) -> Option<Arc<AgentGroup>> {
        let (delegated, mut groups) = (self.delegated.as_ref()?, lock(&self.groups));
        if !groups.contains_key(agent) {
            if groups.len() >= MAX_IDLE_GROUPS {
                groups.retain(|_, it| Arc::strong_count(it) > 1 || !it.group.remove());
            }
            let group = delegated.subgroup(&format!("agent-{agent}")).ok()?;
            let (limits, reported) = Default::default();
            groups.insert(agent.clone(), Arc::new(AgentGroup { group, limits, reported }));
        }
        let found = groups.get(agent)?.clone();
        if std::mem::replace(&mut *lock(&found.limits), limits) != limits {
            let bytes = limits.memory_mb.and_then(|megabytes| megabytes.checked_mul(1 << 20));
            found.group.set_limits(bytes, limits.processes);
        }
        Some(found)
    }
}

impl AgentGroup {
    /// Returns the limits that have struck since the last call.
    pub fn take_struck(&self) -> Limits {
        let (now, limits) = (self.group.events(), *lock(&self.limits));
        let before = std::mem::replace(&mut *lock(&self.reported), now);
        Limits {
            memory_mb: limits.memory_mb.filter(|_| now.memory > before.memory),
            processes: limits.processes.filter(|_| now.processes > before.processes),
        }
    }
}
