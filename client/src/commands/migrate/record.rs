//! How a profile was before `migrate`. It is saved before anything is changed, so a run that was cut
//! off can be repeated or undone.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result};
use hermes_home::Home;
use hermes_home::config::file;
use hermes_home::gateway::GatewaySwitch;
use serde::{Deserialize, Serialize};

use super::python::PythonUnit;

/// What `migrate` found in a profile and what it changed, as saved in `migration.json`.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct MigrationRecord {
    /// The text of each alias that named the Python program.
    pub aliases: BTreeMap<PathBuf, String>,
    pub units: Vec<PythonUnit>,
    /// The Python gateway ran, but not as a service.
    pub ran_by_hand: bool,
    pub moved_launcher: bool,
    /// Our own gateway has been started in place of the other.
    pub swapped: bool,
    /// Our service is there because of `migrate`.
    pub installed_service: bool,
    pub had_switch: bool,
}

impl MigrationRecord {
    pub fn new(home: &Home) -> Self {
        Self { had_switch: GatewaySwitch::read(home).is_some(), ..Self::default() }
    }

    pub fn read(home: &Home) -> Result<Option<Self>> {
        let (path, text) = (Self::path(home), file::read(&Self::path(home))?.text);
        let record = (!text.is_empty()).then(|| serde_json::from_str(&text)).transpose();
        record.with_context(|| format!("{} is damaged; repair or remove it", path.display()))
    }

    pub fn write(&self, home: &Home) -> Result<()> {
        home.prepare()?;
        file::replace(&Self::path(home), &serde_json::to_vec_pretty(self)?, 0o600)
    }

    /// The record lies in `run/`, which no clone or export takes along.
    pub fn path(home: &Home) -> PathBuf {
        home.run().join("migration.json")
    }
}
