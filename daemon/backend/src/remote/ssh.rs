//! The `ssh` backend: a host of the user's, through the system's `ssh` and shared connections.

mod connections;

use std::time::Duration;

use anyhow::{Context, Result};
use async_trait::async_trait;
use hermes_home::expand_tilde;
use hermes_proto::hint::HERMES;

use self::connections::Connections;
use super::{BackendKind, Machine, MachineProperties, MachineScope, MachineSpec, upload_command};
use crate::script::{Output, quote};

const SHORT_TIMEOUT: Duration = Duration::from_secs(60);
const LONG_TIMEOUT: Duration = Duration::from_secs(900);

const OPTIONS: &[&str] = &[
    "-T",
    "-oBatchMode=yes",
    "-oConnectTimeout=10",
    "-oServerAliveInterval=15",
    "-oStrictHostKeyChecking=accept-new",
    "-oControlMaster=auto",
    "-oControlPersist=300",
    "-oLogLevel=ERROR",
    // Whatever the user's own config says of this host, an agent gets no way back.
    "-oForwardAgent=no",
    "-oForwardX11=no",
    "-oClearAllForwardings=yes",
    "-oRemoteCommand=none",
];

pub const KIND: BackendKind = BackendKind {
    name: "ssh",
    scope: MachineScope::Session,
    lacks: &[],
    start_dir: |_| "~",
    machine: host,
};

struct Host {
    ssh: Connections,
    address: String,
    /// The session's `$HERMES_HOME`: the host may have a `~/.hermes` of its own.
    folder: String,
}

fn host(spec: &MachineSpec) -> Result<Box<dyn Machine>> {
    let terminal = &spec.terminal;
    let address = terminal.ssh_host.clone();
    let address = address.context(format!(
        "the ssh backend has no host; run `{HERMES} config set terminal.ssh_host HOST`"
    ))?;
    let mut ssh = spec.program("ssh")?.with(OPTIONS);
    ssh = ssh.with(terminal.ssh_user.iter().flat_map(|user| ["-l", user]));
    // The usual port is left to the user's own config.
    ssh = ssh.with((terminal.ssh_port != 22).then(|| format!("-p{}", terminal.ssh_port)));
    if let Some(key) = &terminal.ssh_key {
        ssh = ssh
            .with(["-oIdentitiesOnly=yes", "-i"])
            .with([spec.workspace.join(expand_tilde(key, None))]);
    }
    let ssh = Connections::new(ssh, &address);
    Ok(Box::new(Host { ssh, address, folder: format!(".cache/hermes/{}", spec.name) }))
}

#[async_trait]
impl Machine for Host {
    async fn find(&self) -> Result<bool> {
        self.ssh.run(&["true"], "", SHORT_TIMEOUT).await.map(|()| true).with_context(|| {
            let address = &self.address;
            format!("cannot log in to {address} without a password; check terminal.ssh_host, ssh_user, ssh_port and ssh_key")
        })
    }

    async fn create(&self) -> Result<()> {
        Ok(())
    }

    async fn exec(&self, script: &str) -> Result<Output> {
        self.ssh.stream(&["sh"], script).await
    }

    async fn upload(&self, path: &str, text: &str) -> Result<()> {
        let [shell, option, script] = upload_command(path, text);
        // The first output shows that the login is over, so that the next may begin.
        let script = quote(&format!("echo; {script}"));
        self.ssh.run(&[&shell, &option, &script], text, LONG_TIMEOUT).await
    }

    async fn remove(&self) -> Result<()> {
        self.ssh.run(&["sh"], &format!("rm -rf \"$HOME\"/{}\n", self.folder), SHORT_TIMEOUT).await
    }

    fn properties(&self) -> MachineProperties {
        MachineProperties { hermes_home: Some(self.folder.clone()), ..MachineProperties::default() }
    }
}
