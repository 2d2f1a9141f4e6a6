//! A remote backend as one tool call uses it: naming its machine, leasing it, and syncing files.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use hermes_home::config::schema::Setting;
use hermes_home::config::{Settings, Terminal};
use hermes_home::secrets::{SavableEnv, credentials};
use hermes_proto::ids::AgentId;
use sha2::{Digest, Sha256};

use super::command::RemoteProcess;
use super::connection::{self, Connection};
use super::pool::{Lease, MachineSlot};
use super::{BackendKind, Capability, MachineProperties, MachineScope, MachineSpec, mirror};
use crate::files::{Files, LocalFiles};
use crate::jobs::BackgroundProcesses;
use crate::provisions::CredentialFiles;
use crate::script::{ScriptCall, ScriptFiles, ScriptRunner};
use crate::{Backend, BackendContext, Command, Process, Shared, lock};

/// The backend for any remote machine.
pub struct Remote {
    files: ScriptFiles<Arc<RemoteContext>>,
}

/// What one agent's tool call needs to reach its machine, with the lease once it has one.
pub struct RemoteContext {
    pub kind: &'static BackendKind,
    pub spec: MachineSpec,
    pub properties: MachineProperties,
    pub agent: AgentId,
    shared: Arc<Shared>,
    lease: tokio::sync::Mutex<Option<Arc<Lease>>>,
    notes: Mutex<Vec<String>>,
}

impl Remote {
    pub fn new(
        kind: &'static BackendKind,
        shared: &Arc<Shared>,
        context: &BackendContext<'_>,
    ) -> Result<Self> {
        let terminal = &context.settings.config.terminal;
        let owner = if kind.scope == MachineScope::Agent {
            context.agent.clone()
        } else {
            context.session.root()
        };
        let home_id = shared.tracker.home_id.clone();
        let Settings { config, env } = context.settings;
        let (savable, _) = SavableEnv::split(env, config, &credentials(env, &[context.settings]));
        let spec = MachineSpec {
            name: machine_name(kind, &home_id, &owner, terminal),
            home: shared.home.clone(),
            home_id,
            session: context.session.clone(),
            owner,
            terminal: terminal.clone(),
            env: env.clone(),
            savable,
            workspace: context.workspace.to_owned(),
            marker: shared.tracker.helper_marker(),
        };
        let remote = RemoteContext {
            kind,
            properties: (kind.machine)(&spec)?.properties(),
            spec,
            agent: context.agent.clone(),
            shared: shared.clone(),
            lease: Default::default(),
            notes: Mutex::default(),
        };
        remote.credentials()?;
        Ok(Self { files: ScriptFiles::new(Arc::new(remote), shared, context) })
    }
}

/// A change to a setting that shapes the machine calls for another machine. Saved disks are found
/// by this name, so defaults and the order of keys, which a release may change, play no part.
fn machine_name(kind: &BackendKind, home_id: &str, owner: &AgentId, terminal: &Terminal) -> String {
    let family = kind.name.split('_').find(|word| *word != "managed").unwrap_or_default();
    let shapes = |key: &str| {
        [family, "container_", "cwd", "home_mode"].iter().any(|start| key.starts_with(start))
    };
    let (settings, defaults) = (terminal.to_json(), Terminal::default().to_json());
    let settings = settings.as_object().into_iter().flatten();
    let chosen = settings.filter(|(key, value)| shapes(key) && defaults[key] != **value);
    let mut identity = Sha256::new_with_prefix(format!("{home_id} {owner} {}", kind.name));
    for (key, value) in BTreeMap::from_iter(chosen) {
        identity.update(format!(" {key}={value}"));
    }
    format!("hermes-{:.16x}", identity.finalize())
}

#[async_trait]
impl Backend for Remote {
    fn files(&self) -> &dyn Files {
        &self.files
    }

    fn jobs(&self) -> &BackgroundProcesses {
        &self.files.scripts.shared.jobs
    }

    async fn prepare(&self, command: Command<'_>) -> Result<Box<dyn Process>> {
        Ok(Box::new(RemoteProcess::prepare(self.files.scripts.clone(), &command).await?))
    }

    fn start_dir(&self) -> Option<PathBuf> {
        let remote = &self.files.scripts;
        Some(connection::start_dir(remote.kind, &remote.spec))
    }

    fn home(&self) -> Option<PathBuf> {
        let RemoteContext { spec, properties, .. } = &*self.files.scripts;
        Some(Path::new("~").join(connection::own_home(spec, properties).unwrap_or_default()))
    }

    fn hermes_home(&self) -> Option<PathBuf> {
        let folder = self.files.scripts.properties.hermes_home.as_deref();
        Some(Path::new("~").join(folder.unwrap_or(".hermes")))
    }

    fn take_notes(&self) -> Vec<String> {
        std::mem::take(&mut lock(&self.files.scripts.notes))
    }

    async fn check(&self) -> Result<()> {
        let RemoteContext { kind, spec, .. } = &*self.files.scripts;
        let found = (kind.machine)(spec)?.find().await;
        found.map(drop).with_context(|| format!("the {} backend cannot be used", kind.name))
    }
}

impl RemoteContext {
    pub fn needs(&self, capability: Capability, request: &str) -> Result<()> {
        let name = match capability {
            Capability::Streaming => "streaming",
            Capability::Upload => "upload",
            Capability::Input => "input",
        };
        let backend = self.kind.name;
        ensure!(self.has(capability), "the {backend} backend lacks {name}, which {request} needs");
        Ok(())
    }

    pub fn has(&self, capability: Capability) -> bool {
        !self.kind.lacks.contains(&capability)
    }

    pub fn slot(&self) -> Arc<MachineSlot> {
        self.shared.pool.slot(self.kind, &self.spec, &self.shared)
    }

    /// Leases the machine, and brings its credential files, skills and workspace up to date.
    pub async fn lease(&self) -> Result<Arc<Lease>> {
        let mut held = self.lease.lock().await;
        if let Some(lease) = &*held {
            return Ok(lease.clone());
        }
        let slot = self.slot();
        let mut lease = slot.lease(&self.spec, &self.agent).await?;
        if let Err(error) = self.push_files(&lease.connection).await {
            if !lease.is_lost().await {
                return Err(error);
            }
            lease = slot.lease(&self.spec, &self.agent).await?;
            self.push_files(&lease.connection).await?;
        }
        if slot.take_replacement_notice(&self.agent) {
            self.note(format!(
                "The {} backend's machine was lost or removed, and a new one took its place. \
                 Its processes are gone, and files may be: check before you rely on them.",
                self.kind.name
            ));
        }
        Ok(held.insert(Arc::new(lease)).clone())
    }

    /// Whether the machine is gone, in which case the next lease is of a new one.
    pub async fn is_lost(&self, lease: &Lease) -> bool {
        let lost = lease.is_lost().await;
        if lost {
            *self.lease.lock().await = None;
        }
        lost
    }

    /// Brings changed files back to a mirrored workspace.
    pub async fn collect(&self, connection: &Connection) {
        let Some(workspace) = &self.properties.mirrored else { return };
        let host = LocalFiles::new(&self.spec.home);
        match connection.workspace.lock().await.pull(&*connection.machine, host, workspace).await {
            Ok(notes) => lock(&self.notes).extend(notes),
            Err(error) => self.note(format!("Changed files were not copied back: {error:#}.")),
        }
    }

    async fn push_files(&self, connection: &Connection) -> Result<()> {
        let (home, credentials) = (self.spec.home.clone(), self.credentials()?);
        let mut provisions = connection.provisions.lock().await;
        if provisions.is_new_note(credentials.report()) {
            lock(&self.notes).extend(credentials.report());
        }
        if self.has(Capability::Upload) {
            let list = move |_: &LocalFiles| Ok(mirror::provisions(&home, credentials.files));
            let pushed =
                provisions.push(&*connection.machine, LocalFiles::new(&self.spec.home), list).await;
            pushed.context("cannot copy skills and credential files in")?;
        }
        if let Some(workspace) = self.properties.mirrored.clone() {
            let list = move |host: &LocalFiles| mirror::workspace(host, &workspace);
            let mut mirror = connection.workspace.lock().await;
            let pushed =
                mirror.push(&*connection.machine, LocalFiles::new(&self.spec.home), list).await;
            pushed.context("cannot copy the workspace in")?;
        }
        Ok(())
    }

    fn credentials(&self) -> Result<CredentialFiles> {
        let credentials =
            CredentialFiles::of(&self.spec.home, &self.spec.session, &self.spec.terminal)?;
        if !credentials.files.is_empty() {
            self.needs(Capability::Upload, "a credential file")?;
        }
        Ok(credentials)
    }

    fn note(&self, text: String) {
        lock(&self.notes).push(text);
    }
}

#[async_trait]
impl ScriptRunner for Arc<RemoteContext> {
    async fn call(&self, script: &str) -> Result<ScriptCall> {
        let attempt = async |lease: &Lease| {
            let mut call = connection::call(&*lease.connection.machine, script).await?;
            call.wait_for_start().await.map(|()| call)
        };
        let lease = self.lease().await?;
        let call = match attempt(&lease).await {
            Err(_) if self.is_lost(&lease).await => attempt(&*self.lease().await?).await,
            other => other,
        };
        call.with_context(|| format!("the {} backend failed", self.kind.name))
    }

    async fn changed(&self) {
        if let Ok(lease) = self.lease().await {
            self.collect(&lease.connection).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::remote::docker;

    #[test]
    fn a_machines_name_follows_its_own_chosen_settings_and_is_the_same_in_every_release() {
        let name = |terminal| machine_name(&docker::KIND, "home", &"owner".into(), &terminal);
        assert_eq!(name(Terminal::default()), "hermes-0c5576a2e5b5ccc6");
        assert_eq!(name(Terminal { ssh_port: 1, ..<_>::default() }), name(Terminal::default()));
        let chosen = Terminal { docker_network: false, cwd: Some("a".into()), ..<_>::default() };
        assert_eq!(name(chosen), "hermes-d51f607e3032d2c9");
    }
}
