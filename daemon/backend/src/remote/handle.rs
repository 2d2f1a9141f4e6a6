//! One tool call's hold on a remote backend.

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

use super::command::Far;
use super::fleet::{Lease, Slot};
use super::link::{self, Link};
use super::{Ability, Kind, Scope, Site, Traits, mirror};
use crate::files::{Files, LocalFiles};
use crate::jobs::Jobs;
use crate::provisions::Credentials;
use crate::script::{Call, ScriptFiles, Scripts};
use crate::{Backend, BackendContext, Command, Process, Shared, lock};

pub struct Remote {
    files: ScriptFiles<Arc<Reach>>,
}

/// An agent's way to its machine.
pub struct Reach {
    pub kind: &'static Kind,
    pub site: Site,
    pub traits: Traits,
    pub agent: AgentId,
    shared: Arc<Shared>,
    lease: tokio::sync::Mutex<Option<Arc<Lease>>>,
    notes: Mutex<Vec<String>>,
}

impl Remote {
    pub fn new(
        kind: &'static Kind,
        shared: &Arc<Shared>,
        seat: &BackendContext<'_>,
    ) -> Result<Self> {
        let terminal = &seat.settings.config.terminal;
        let owner =
            if kind.scope == Scope::Agent { seat.agent.clone() } else { seat.session.root() };
        let home_id = shared.tracker.home_id.clone();
        let Settings { config, env } = seat.settings;
        let (savable, _) = SavableEnv::split(env, config, &credentials(env, &[seat.settings]));
        let site = Site {
            name: machine_name(kind, &home_id, &owner, terminal),
            home: shared.home.clone(),
            home_id,
            session: seat.session.clone(),
            owner,
            terminal: terminal.clone(),
            env: env.clone(),
            savable,
            workspace: seat.workspace.to_owned(),
            marker: shared.tracker.helper_marker(),
        };
        let reach = Reach {
            kind,
            traits: (kind.machine)(&site)?.traits(),
            site,
            agent: seat.agent.clone(),
            shared: shared.clone(),
            lease: Default::default(),
            notes: Mutex::default(),
        };
        reach.credentials()?;
        Ok(Self { files: ScriptFiles::new(Arc::new(reach), shared, seat) })
    }
}

/// A change to a setting that shapes the machine calls for another machine. Saved disks are found
/// by this name, so defaults and the order of keys, which a release may change, play no part.
fn machine_name(kind: &Kind, home_id: &str, owner: &AgentId, terminal: &Terminal) -> String {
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

    fn jobs(&self) -> &Jobs {
        &self.files.scripts.shared.jobs
    }

    async fn prepare(&self, command: Command<'_>) -> Result<Box<dyn Process>> {
        Ok(Box::new(Far::prepare(self.files.scripts.clone(), &command).await?))
    }

    fn start_dir(&self) -> Option<PathBuf> {
        let reach = &self.files.scripts;
        Some(link::start_dir(reach.kind, &reach.site))
    }

    fn home(&self) -> Option<PathBuf> {
        let Reach { site, traits, .. } = &*self.files.scripts;
        Some(Path::new("~").join(link::own_home(site, traits).unwrap_or_default()))
    }

    fn hermes_home(&self) -> Option<PathBuf> {
        let folder = self.files.scripts.traits.hermes_home.as_deref();
        Some(Path::new("~").join(folder.unwrap_or(".hermes")))
    }

    fn take_notes(&self) -> Vec<String> {
        std::mem::take(&mut lock(&self.files.scripts.notes))
    }

    async fn check(&self) -> Result<()> {
        let Reach { kind, site, .. } = &*self.files.scripts;
        let found = (kind.machine)(site)?.find().await;
        found.map(drop).with_context(|| format!("the {} backend cannot be used", kind.name))
    }
}

impl Reach {
    pub fn needs(&self, ability: Ability, request: &str) -> Result<()> {
        let name = match ability {
            Ability::Streaming => "streaming",
            Ability::Upload => "upload",
            Ability::Input => "input",
        };
        let backend = self.kind.name;
        ensure!(self.has(ability), "the {backend} backend lacks {name}, which {request} needs");
        Ok(())
    }

    pub fn has(&self, ability: Ability) -> bool {
        !self.kind.lacks.contains(&ability)
    }

    pub fn slot(&self) -> Arc<Slot> {
        self.shared.fleet.slot(self.kind, &self.site, &self.shared)
    }

    /// The machine, with what it is to be given up to date.
    pub async fn lease(&self) -> Result<Arc<Lease>> {
        let mut held = self.lease.lock().await;
        if let Some(lease) = &*held {
            return Ok(lease.clone());
        }
        let slot = self.slot();
        let mut lease = slot.lease(&self.site, &self.agent).await?;
        if let Err(error) = self.supply(&lease.link).await {
            if !lease.is_lost().await {
                return Err(error);
            }
            lease = slot.lease(&self.site, &self.agent).await?;
            self.supply(&lease.link).await?;
        }
        if slot.take_news(&self.agent) {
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
    pub async fn collect(&self, link: &Link) {
        let Some(workspace) = &self.traits.mirrored else { return };
        let host = LocalFiles::new(&self.site.home);
        match link.workspace.lock().await.pull(&*link.machine, host, workspace).await {
            Ok(conflicts) => lock(&self.notes).extend(conflicts),
            Err(error) => self.note(format!("Changed files were not copied back: {error:#}.")),
        }
    }

    async fn supply(&self, link: &Link) -> Result<()> {
        let (home, credentials) = (self.site.home.clone(), self.credentials()?);
        let mut provisions = link.provisions.lock().await;
        if provisions.is_news(credentials.report()) {
            lock(&self.notes).extend(credentials.report());
        }
        if self.has(Ability::Upload) {
            let list = move |_: &LocalFiles| Ok(mirror::provisions(&home, credentials.files));
            let pushed =
                provisions.push(&*link.machine, LocalFiles::new(&self.site.home), list).await;
            pushed.context("cannot copy skills and credential files in")?;
        }
        if let Some(workspace) = self.traits.mirrored.clone() {
            let list = move |host: &LocalFiles| mirror::workspace(host, &workspace);
            let mut mirror = link.workspace.lock().await;
            let pushed = mirror.push(&*link.machine, LocalFiles::new(&self.site.home), list).await;
            pushed.context("cannot copy the workspace in")?;
        }
        Ok(())
    }

    fn credentials(&self) -> Result<Credentials> {
        let credentials =
            Credentials::of(&self.site.home, &self.site.session, &self.site.terminal)?;
        if !credentials.files.is_empty() {
            self.needs(Ability::Upload, "a credential file")?;
        }
        Ok(credentials)
    }

    fn note(&self, text: String) {
        lock(&self.notes).push(text);
    }
}

#[async_trait]
impl Scripts for Arc<Reach> {
    async fn call(&self, script: &str) -> Result<Call> {
        let attempt = async |lease: &Lease| {
            let mut call = link::call(&*lease.link.machine, script).await?;
            call.started_in_time().await.map(|()| call)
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
            self.collect(&lease.link).await;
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
