//! Long-lived programs on this machine that serve the daemon itself, and never outlive it.

use std::ffi::OsStr;
use std::io::PipeWriter;
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use hermes_proto::env::{AGENT_MARKER, Env};
use hermes_proto::text::one_line;
use hermes_sys::process::{Child, SpawnOptions};
use hermes_sys::sync::lock;
use hermes_sys::tasks;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::{Receiver, Sender};
use tokio_util::sync::CancellationToken;

use super::Backends;
use super::runner::find_program;

/// Leaves a watcher in the program's process group, which ends the group once the daemon's end of
/// descriptor 3 is closed. The kernel closes it, however the daemon dies.
const WATCHDOG_SCRIPT: &str = "(trap '' TERM; read _ <&3; kill -TERM 0; sleep 2; kill -KILL 0) \
    </dev/null >/dev/null 2>&1 & exec \"$@\" 3<&-";

const STDERR_TAIL_BYTES: usize = 600;
const STDERR_TIMEOUT: Duration = Duration::from_millis(300);

/// Starts long-lived programs, such as MCP servers, on behalf of the daemon.
#[derive(Clone)]
pub struct HelperLauncher {
    /// This lets a later daemon find processes that left the group, and tells the socket that a
    /// caller is not a person.
    marker: String,
}

/// A running long-lived program.
pub struct HelperProcess {
    _watchdog_pipe: PipeWriter,
    stderr: Arc<Mutex<Vec<u8>>>,
    ended: CancellationToken,
}

impl Backends {
    pub fn helpers(&self) -> HelperLauncher {
        HelperLauncher { marker: format!("{}helper:", self.shared.tracker.daemon_prefix()) }
    }
}

impl HelperLauncher {
    /// Returns the running program with its standard output and its standard input.
    pub fn start(
        &self,
        program: &Path,
        args: &[String],
        env: &Env,
        cwd: &Path,
    ) -> Result<(HelperProcess, Receiver, Sender)> {
        let name = program.to_string_lossy();
        let path =
            if name.contains('/') { Some(cwd.join(program)) } else { find_program(&name, env) };
        let path = path.filter(|path| path.is_file()).with_context(|| {
            format!("cannot find the program `{name}`; install it, or give its whole path")
        })?;
        let mut argv = Vec::from(["/bin/sh", "-c", WATCHDOG_SCRIPT, "sh"].map(OsStr::new));
        argv.extend(std::iter::once(path.as_os_str()).chain(args.iter().map(OsStr::new)));
        let mut env = env.clone();
        env.insert(AGENT_MARKER.into(), self.marker.clone());

        let ((child_input, input), (output, child_output)) = (std::io::pipe()?, std::io::pipe()?);
        let ((errors, child_errors), (watched, watchdog_pipe)) =
            (std::io::pipe()?, std::io::pipe()?);
        let descriptors = &[
            (0, child_input.as_fd()),
            (1, child_output.as_fd()),
            (2, child_errors.as_fd()),
            (3, watched.as_fd()),
        ];
        let child = Child::spawn(&SpawnOptions {
            argv: &argv,
            env: &env,
            cwd,
            terminal: None,
            descriptors,
        })
        .with_context(|| format!("cannot start `{name}` in {}", cwd.display()))?;
        let helper = HelperProcess {
            _watchdog_pipe: watchdog_pipe,
            stderr: Arc::default(),
            ended: Default::default(),
        };
        let (errors, stderr) = (Receiver::from_owned_fd(errors.into())?, helper.stderr.clone());
        let ended = helper.ended.clone().drop_guard();
        tasks::spawn(async move {
            let _ended = ended;
            tokio::select! {
                biased;
                () = keep_tail(errors, &stderr) => child.exited().await,
                () = child.exited() => {}
            }
        });
        Ok((helper, Receiver::from_owned_fd(output.into())?, Sender::from_owned_fd(input.into())?))
    }
}

impl HelperProcess {
    pub fn has_ended(&self) -> bool {
        self.ended.is_cancelled()
    }

    /// The end of its stderr, as one line.
    pub async fn stderr_tail(&self) -> String {
        let _ = tokio::time::timeout(STDERR_TIMEOUT, self.ended.cancelled()).await;
        one_line(&String::from_utf8_lossy(&lock(&self.stderr)), STDERR_TAIL_BYTES)
    }
}

async fn keep_tail(mut pipe: Receiver, kept: &Mutex<Vec<u8>>) {
    let mut buffer = vec![0; 8192];
    while let Ok(length @ 1..) = pipe.read(&mut buffer).await {
        let mut kept = lock(kept);
        kept.extend_from_slice(&buffer[..length]);
        let excess = kept.len().saturating_sub(STDERR_TAIL_BYTES);
        kept.drain(..excess);
    }
}
