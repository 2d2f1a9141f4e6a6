//! The record of the machines that may exist. An entry is on disk before its machine is made, so
//! that the next daemon can take over or remove whatever a crash leaves.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use hermes_home::config::schema::Setting;
use hermes_home::config::{Config, dotenv, file};
use hermes_home::secrets::{Masker, SavableEnv};
use hermes_home::{Home, create_private_dir};
use hermes_proto::env::Env;
use hermes_proto::ids::{AgentId, SessionId};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{BackendKind, KINDS, MachineSpec};
use crate::Shared;

/// The file that describes one machine. It is a stored format, so a new field needs a default.
#[derive(Serialize, Deserialize)]
struct MachineRecord {
    kind: String,
    name: String,
    session: SessionId,
    owner: AgentId,
    workspace: PathBuf,
    /// The settings that the machine was made with, since the config may name another host by now.
    terminal: Value,
    env: Env,
    daemon: String,
}

/// A machine that an earlier daemon left.
pub struct OrphanedMachine {
    pub kind: &'static BackendKind,
    pub spec: MachineSpec,
    pub daemon: String,
}

pub fn record(kind: &BackendKind, spec: &MachineSpec, daemon: &str) -> Result<()> {
    // These may hold secrets, and only making a machine needs them.
    let mut terminal = spec.terminal.clone();
    (terminal.docker_env, terminal.docker_extra_args) = Default::default();
    let entry = MachineRecord {
        kind: kind.name.into(),
        name: spec.name.clone(),
        session: spec.session.clone(),
        owner: spec.owner.clone(),
        workspace: spec.workspace.clone(),
        terminal: terminal.to_json(),
        env: spec.savable.clone().into_env(),
        daemon: daemon.into(),
    };
    let folder = folder(&spec.home);
    create_private_dir(&folder)?;
    file::replace(&folder.join(&spec.name), &serde_json::to_vec(&entry)?, 0o600)
}

pub fn forget(home: &Home, name: &str) {
    let _ = fs::remove_file(folder(home).join(name));
}

pub fn read(shared: &Shared) -> Vec<OrphanedMachine> {
    let files = fs::read_dir(folder(&shared.home)).into_iter().flatten().flatten();
    let named = files.filter(|file| file.file_name().to_string_lossy().starts_with("hermes-"));
    let read = |file: fs::DirEntry| {
        let orphan =
            fs::read(file.path()).map_err(Into::into).and_then(|text| parse(shared, &text));
        orphan.inspect_err(|error| tracing::warn!("{}: {error:#}", file.path().display())).ok()
    };
    named.filter_map(read).collect()
}

fn parse(shared: &Shared, text: &[u8]) -> Result<OrphanedMachine> {
    let MachineRecord { kind, name, session, owner, workspace, terminal, mut env, daemon } =
        serde_json::from_slice(text)?;
    let config = Config::parse(&json!({"terminal": terminal}).to_string(), &Env::default());
    let config = config.map_err(|problem| anyhow!(problem.message))?;
    let ((savable, _), terminal) =
        (SavableEnv::split(&env, &config, &Masker::default()), config.terminal);
    let saved = dotenv::load(&shared.home, &env).unwrap_or_default();
    env.extend(saved.0);
    let kind = KINDS.iter().find(|known| known.name == kind).context("an unknown backend")?;
    let (home, home_id) = (shared.home.clone(), shared.tracker.home_id.clone());
    let marker = shared.tracker.helper_marker();
    let spec = MachineSpec {
        name,
        home,
        home_id,
        session,
        owner,
        terminal,
        env,
        savable,
        workspace,
        marker,
    };
    Ok(OrphanedMachine { kind, spec, daemon })
}

fn folder(home: &Home) -> PathBuf {
    home.run().join("machines")
}
