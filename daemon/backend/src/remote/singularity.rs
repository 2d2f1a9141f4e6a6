//! The `singularity` backend: one Apptainer or Singularity instance a session.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use async_trait::async_trait;
use hermes_home::{create_private_dir, expand_tilde};
use hermes_proto::env::AGENT_MARKER;
use hermes_sys::tasks;
use serde_json::Value;

use super::{BackendKind, Machine, MachineProperties, MachineScope, MachineSpec, upload_command};
use crate::program::Program;
use crate::provisions::storage;
use crate::script::Output;

const SHORT_TIMEOUT: Duration = Duration::from_secs(20);
/// This is long enough to pull and convert an image.
const LONG_TIMEOUT: Duration = Duration::from_secs(1800);

pub const KIND: BackendKind = BackendKind {
    name: "singularity",
    scope: MachineScope::Session,
    lacks: &[],
    start_dir: |_| "/root",
    machine: |spec| {
        let program = spec.program("singularity");
        let program = spec.program("apptainer").or_else(|error| program.map_err(|_| error))?;
        Ok(Box::new(Instance { program, spec: spec.clone() }))
    },
};

struct Instance {
    program: Program,
    spec: MachineSpec,
}

#[async_trait]
impl Machine for Instance {
    async fn find(&self) -> Result<bool> {
        let listed = self
            .program
            .run(&["instance", "list", "--json", &self.spec.name], "", SHORT_TIMEOUT)
            .await?;
        let listed: Value =
            serde_json::from_str(&listed).context("its list of instances is not JSON")?;
        Ok(listed["instances"].as_array().is_some_and(|instances| !instances.is_empty()))
    }

    async fn create(&self) -> Result<()> {
        let MachineSpec { name, home, terminal, .. } = &self.spec;
        let own = self.own_folder();
        let kept =
            if terminal.container_persistent { own.with_file_name("default") } else { own.clone() };
        let root =
            if terminal.home_mode == "profile" { home.join("home") } else { kept.join("home") };
        // The instance's own `/tmp` would be too small to use.
        create_private_dir(&own.join("scratch"))?;
        let mut start =
            self.program.clone().with(["instance", "start", "--containall", "--no-home"]);
        start = start.with(["--writable-tmpfs", "--workdir"]).with([own.join("scratch")]);
        let folders = [
            (root, "/root"),
            (own.join("hermes"), "/root/.hermes"),
            (kept.join("workspace"), "/workspace"),
        ];
        for (source, target) in folders {
            create_private_dir(&source)?;
            // The option is a line of CSV.
            let source = source.to_string_lossy().replace('"', "\"\"");
            start =
                start.with([format!("--mount=type=bind,\"source={source}\",destination={target}")]);
        }
        // The next daemon takes the instance over, and must not end it as a leftover process.
        start.env.remove(AGENT_MARKER);
        let image = expand_tilde(&terminal.singularity_image, None);
        let started =
            start.with(["--"]).run(&[image.as_os_str(), name.as_ref()], "", LONG_TIMEOUT).await;
        started.map(drop).context("cannot start an instance; check terminal.singularity_image")
    }

    async fn exec(&self, script: &str) -> Result<Output> {
        self.inside().stream(&["sh", "-c", "HOME=/root exec sh"], script)
    }

    async fn upload(&self, path: &str, text: &str) -> Result<()> {
        self.inside().run(&upload_command(path, text), text, LONG_TIMEOUT).await.map(drop)
    }

    async fn remove(&self) -> Result<()> {
        if self.find().await? {
            self.program
                .run(&["instance", "stop", "--force", &self.spec.name], "", SHORT_TIMEOUT)
                .await?;
        }
        let own = self.own_folder();
        let _ = tasks::spawn_blocking(move || fs::remove_dir_all(own)).await;
        Ok(())
    }

    fn properties(&self) -> MachineProperties {
        MachineProperties { places_home: true, ..MachineProperties::default() }
    }
}

impl Instance {
    fn inside(&self) -> Program {
        let instance = format!("instance://{}", self.spec.name);
        self.program.clone().with(["exec", "--cleanenv", "--pwd=/", &instance])
    }

    fn own_folder(&self) -> PathBuf {
        storage(&self.spec.home, &self.spec.terminal, "singularity").join(&self.spec.name)
    }
}
