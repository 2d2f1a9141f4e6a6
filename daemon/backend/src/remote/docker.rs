//! The `docker` backend: one hardened container a session, through the `docker` or `podman` command.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use async_trait::async_trait;
use hermes_home::{create_private_dir, expand_tilde};
use nix::unistd::{getgid, getuid};

use super::{BackendKind, Machine, MachineProperties, MachineScope, MachineSpec, upload_command};
use crate::program::Program;
use crate::protected_folders::ProtectedFolders;
use crate::provisions::storage;
use crate::script::Output;

const SHORT_TIMEOUT: Duration = Duration::from_secs(10);
/// This is long enough to pull an image.
const LONG_TIMEOUT: Duration = Duration::from_secs(900);

/// Few storage drivers can set a quota. These are the words of Docker's and of Podman's refusals.
const QUOTA_REFUSALS: [&str; 4] =
    ["storage-opt", "storage opt", "overlay.size", "does not support any options"];
/// Docker looks here for an image whose name has no registry. Podman has to be told.
const DEFAULT_REGISTRY: &str = "docker.io/";

const HARDENING: &[&str] = &[
    "--init",
    "--cap-drop=ALL",
    "--cap-add=DAC_OVERRIDE",
    "--cap-add=CHOWN",
    "--cap-add=FOWNER",
    "--security-opt=no-new-privileges",
    "--pids-limit=256",
    "--tmpfs=/tmp:rw,exec,nosuid,size=512m",
    "--tmpfs=/var/tmp:rw,noexec,nosuid,size=256m",
    "--tmpfs=/run:rw,noexec,nosuid,size=64m",
    // Credential files stay off the disk, and out of the `/root` that sessions share.
    "--tmpfs=/root/.hermes:rw,exec,nosuid,size=256m,mode=1777",
];

pub const KIND: BackendKind = BackendKind {
    name: "docker",
    scope: MachineScope::Session,
    lacks: &[],
    start_dir: |terminal| {
        if terminal.docker_mount_cwd_to_workspace { "/workspace" } else { "/root" }
    },
    machine: |spec| {
        if spec.terminal.docker_mount_cwd_to_workspace {
            ProtectedFolders::of(&spec.home, &spec.env).workspace(&spec.workspace, "docker")?;
        }
        let mut docker =
            spec.program("docker").or_else(|error| spec.program("podman").or(Err(error)))?;
        // Rootless Podman would map the user's id to another, which may not write the user's files.
        if spec.terminal.docker_run_as_host_user && !getuid().is_root() {
            docker.env.entry("PODMAN_USERNS".into()).or_insert_with(|| "keep-id".into());
        }
        Ok(Box::new(Container { docker, spec: spec.clone() }))
    },
};

struct Container {
    docker: Program,
    spec: MachineSpec,
}

#[async_trait]
impl Machine for Container {
    async fn find(&self) -> Result<bool> {
        let filter = format!("--filter=name=^/?{}$", self.spec.name);
        let found = self
            .docker
            .run(&["ps", "--quiet", "--filter=status=running", &filter], "", SHORT_TIMEOUT)
            .await;
        Ok(!found.context("start the Docker engine, or set DOCKER_HOST")?.is_empty())
    }

    async fn create(&self) -> Result<()> {
        let (terminal, options) = (&self.spec.terminal, self.options()?);
        let mut image = terminal.docker_image.clone();
        let mut quota = Some(terminal.container_disk).filter(|&size| size > 0);
        loop {
            self.remove().await?;
            let size = quota.map(|size| format!("--storage-opt=size={size}m"));
            let docker = self.docker.clone().with(["run", "--detach"]).with(size).with(&options);
            let command = ["--entrypoint=sleep", "--", &image, "2147483647"];
            let Err(error) = docker.run(&command, "", LONG_TIMEOUT).await else { return Ok(()) };
            let printed = error.to_string();
            if quota.is_some() && QUOTA_REFUSALS.iter().any(|words| printed.contains(words)) {
                quota = None;
            } else if printed.contains("short-name") && !image.starts_with(DEFAULT_REGISTRY) {
                image.insert_str(0, DEFAULT_REGISTRY);
            } else {
                return Err(error.context("cannot start a container; check terminal.docker_image"));
            }
        }
    }

    async fn exec(&self, script: &str) -> Result<Output> {
        self.docker.stream(&["exec", "--interactive", &self.spec.name, "sh"], script)
    }

    async fn upload(&self, path: &str, text: &str) -> Result<()> {
        let exec = self.docker.clone().with(["exec", "--interactive", &self.spec.name]);
        exec.run(&upload_command(path, text), text, LONG_TIMEOUT).await.map(drop)
    }

    async fn remove(&self) -> Result<()> {
        match self
            .docker
            .run(&["rm", "--force", "--volumes", &self.spec.name], "", 6 * SHORT_TIMEOUT)
            .await
        {
            Err(error) if error.to_string().to_lowercase().contains("no such container") => Ok(()),
            other => other.map(drop),
        }
    }

    fn properties(&self) -> MachineProperties {
        let terminal = &self.spec.terminal;
        MachineProperties {
            outlives_daemon: terminal.docker_persist_across_processes,
            places_home: true,
            env: terminal.docker_env.iter().collect(),
            forwarded: terminal.docker_forward_env.clone(),
            ..MachineProperties::default()
        }
    }
}

impl Container {
    fn options(&self) -> Result<Vec<String>> {
        let MachineSpec { name, home, home_id, session, terminal, workspace, .. } = &self.spec;
        let mut options = vec![
            format!("--name={name}"),
            "--env=HOME=/root".into(),
            "--label=hermes-agent=1".into(),
            format!("--label=hermes-task-id={session}"),
            format!("--label=hermes-profile={}", home.name()),
            format!("--label=hermes-home={home_id}"),
        ];
        options.extend(HARDENING.iter().map(|&option| option.into()));
        if terminal.docker_run_as_host_user {
            options.push(format!("--user={}:{}", getuid(), getgid()));
        } else {
            // Package managers drop to a user of their own.
            options
                .extend(["--user=0:0", "--cap-add=SETUID", "--cap-add=SETGID"].map(String::from));
        }
        options.extend((!terminal.docker_network).then(|| "--network=none".into()));
        options.extend(
            (terminal.container_cpu > 0.0).then(|| format!("--cpus={}", terminal.container_cpu)),
        );
        let memory = terminal.container_memory;
        options.extend((memory > 0).then(|| format!("--memory={memory}m")));

        let kept = storage(home, terminal, "docker").join("default");
        let kept = |part| terminal.container_persistent.then(|| kept.join(part));
        let own_home = (terminal.home_mode == "profile").then(|| home.join("home"));
        let mounted = terminal.docker_mount_cwd_to_workspace.then(|| workspace.clone());
        let folders =
            [("/root", own_home.or(kept("home"))), ("/workspace", mounted.or(kept("workspace")))];
        for (target, source) in folders {
            let mut volumes = terminal.docker_volumes.iter();
            match source {
                _ if volumes.any(|volume| volume.split(':').nth(1) == Some(target)) => {}
                Some(source) => options.push(mount(&source, target)?),
                None if terminal.docker_run_as_host_user => {
                    options.push(format!("--tmpfs={target}:rw,exec,mode=1777"));
                }
                None => {}
            }
        }
        let volumes = terminal.docker_volumes.iter();
        options.extend(
            volumes.map(|volume| format!("--volume={}", expand_tilde(volume, None).display())),
        );
        options.extend(terminal.docker_extra_args.iter().cloned());
        Ok(options)
    }
}

fn mount(source: &Path, target: &str) -> Result<String> {
    create_private_dir(source)?;
    // The option is a line of CSV.
    let source = source.to_string_lossy().replace('"', "\"\"");
    Ok(format!("--mount=type=bind,\"source={source}\",target={target}"))
}
