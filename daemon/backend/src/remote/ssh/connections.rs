//! Keeps within sshd's default limits: ten commands on a connection (`MaxSessions`), and ten logins
//! under way, past which it drops new ones at random (`MaxStartups`).

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::{StreamExt, TryStreamExt, stream};
use sha2::{Digest, Sha256};
use tokio::sync::Semaphore;

use crate::lock;
use crate::program::Program;
use crate::script::Output;

/// This leaves room for commands that have ended here and that sshd still counts.
const COMMANDS_A_CONNECTION: usize = 8;
/// Any start may turn into a login, since `ssh` makes one by itself when a shared connection refuses.
const CONCURRENT_STARTS: usize = 5;
const START_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_RETRIES: u32 = 5;
/// `ssh` says one of these when it is turned away before the login, so nothing has run.
const DROPPED_LOGIN: [&str; 2] = ["kex_exchange_identification", "banner exchange: Connection to"];

/// The load on each host, by the name of its sockets. All sessions share it.
static HOSTS: Mutex<BTreeMap<String, Arc<HostLoad>>> = Mutex::new(BTreeMap::new());

struct HostLoad {
    starts: Semaphore,
    /// How many commands each connection carries.
    commands: Mutex<Vec<usize>>,
}

/// Counts as one command on a connection until it is dropped.
struct ConnectionUse {
    load: Arc<HostLoad>,
    index: usize,
}

/// The shared connections to one host.
pub struct Connections {
    ssh: Program,
    address: String,
    socket: String,
}

impl Connections {
    pub fn new(ssh: Program, address: &str) -> Self {
        // The path is relative to the home's `run`, so that it fits a socket's address in any home.
        let socket = format!("ssh-{:.12x}", Sha256::digest(format!("{address} {:?}", ssh.args)));
        Self { ssh, address: address.into(), socket }
    }

    pub async fn run(&self, command: &[&str], input: &str, limit: Duration) -> Result<()> {
        let ended = async { self.stream(command, input).await?.try_concat().await };
        tokio::time::timeout(limit, ended).await.ok().context("ssh did not answer")?.map(drop)
    }

    /// Returns once the command has printed something or has ended.
    pub async fn stream(&self, command: &[&str], input: &str) -> Result<Output> {
        let load = self.load();
        let _start = load.starts.acquire().await?;
        let connection = ConnectionUse::of(load.clone());
        let socket = format!("-oControlPath={}-{}", self.socket, connection.index);
        let ssh = self.ssh.clone().with([socket.as_str(), "--", self.address.as_str()]);
        let mut retries = 0;
        let (first, rest) = loop {
            let mut output = ssh.stream(command, input)?;
            let first = tokio::time::timeout(START_TIMEOUT, output.try_next()).await;
            match first.ok().context("ssh did not answer")? {
                Err(error) if retries < MAX_RETRIES && is_dropped_login(&error) => retries += 1,
                first => break (first?, output),
            }
            tokio::time::sleep(Duration::from_millis(fastrand::u64(100..200) << retries)).await;
        };
        let Some(first) = first else { return Ok(stream::empty().boxed()) };
        let counted = rest.inspect(move |_| {
            let _held = &connection;
        });
        Ok(stream::iter([Ok(first)]).chain(counted).boxed())
    }

    fn load(&self) -> Arc<HostLoad> {
        let new =
            || HostLoad { starts: Semaphore::new(CONCURRENT_STARTS), commands: Mutex::default() };
        lock(&HOSTS).entry(self.socket.clone()).or_insert_with(|| Arc::new(new())).clone()
    }
}

impl ConnectionUse {
    fn of(load: Arc<HostLoad>) -> Self {
        let mut commands = lock(&load.commands);
        let free = commands.iter().position(|&count| count < COMMANDS_A_CONNECTION);
        let index = free.unwrap_or(commands.len());
        if free.is_none() {
            commands.push(0);
        }
        commands[index] += 1;
        drop(commands);
        Self { load, index }
    }
}

impl Drop for ConnectionUse {
    fn drop(&mut self) {
        lock(&self.load.commands)[self.index] -= 1;
    }
}

fn is_dropped_login(error: &anyhow::Error) -> bool {
    let printed = error.to_string();
    DROPPED_LOGIN.iter().any(|words| printed.contains(words))
}
