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
use hermes_sys::sync::lock;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::{Receiver, Sender};
use tokio_util::sync::CancellationToken;

use super::Backends;
use super::child::{Child, Spawn};
use super::runner::find_program;

/// Leaves a watcher in the program's process group, which ends the group once the daemon's end of
/// descriptor 3 is closed. The kernel closes it, however the daemon dies.
const WATCHED: &str = "(trap '' TERM; read _ <&3; kill -TERM 0; sleep 2; kill -KILL 0) \
    </dev/null >/dev/null 2>&1 & exec \"$@\" 3<&-";

const LAST_WORDS: usize = 600;
const LAST_WORDS_PATIENCE: Duration = Duration::from_millis(300);

#[derive(Clone)]
pub struct Helpers {
    /// By it a later daemon finds what left the group, and the socket knows that no person calls.
    marker: String,
}

/// Dropping it ends the program and all that it started: TERM, then KILL.
pub struct Helper {
    _lifeline: PipeWriter,
    stderr: Arc<Mutex<Vec<u8>>>,
    ended: CancellationToken,
}

impl Backends {
    pub fn helpers(&self) -> Helpers {
        Helpers { marker: format!("{}helper:", self.shared.tracker.daemon_prefix()) }
    }
}

impl Helpers {
    /// With the program's output and input.
    pub fn start(
        &self,
        program: &Path,
        args: &[String],
        env: &Env,
        cwd: &Path,
    ) -> Result<(Helper, Receiver, Sender)> {
        let name = program.to_string_lossy();
        let path =
            if name.contains('/') { Some(cwd.join(program)) } else { find_program(&name, env) };
        let path = path.filter(|path| path.is_file()).with_context(|| {
            format!("cannot find the program `{name}`; install it, or give its whole path")
        })?;
        let mut argv = Vec::from(["/bin/sh", "-c", WATCHED, "sh"].map(OsStr::new));
        argv.extend(std::iter::once(path.as_os_str()).chain(args.iter().map(OsStr::new)));
        let mut env = env.clone();
        env.insert(AGENT_MARKER.into(), self.marker.clone());

        let ((its_input, input), (output, its_output)) = (std::io::pipe()?, std::io::pipe()?);
        let ((errors, its_errors), (watched, lifeline)) = (std::io::pipe()?, std::io::pipe()?);
        let descriptors = &[
            (0, its_input.as_fd()),
            (1, its_output.as_fd()),
            (2, its_errors.as_fd()),
            (3, watched.as_fd()),
        ];
        let child =
            Child::spawn(&Spawn { argv: &argv, env: &env, cwd, terminal: None, descriptors })
                .with_context(|| format!("cannot start `{name}` in {}", cwd.display()))?;
        let helper =
            Helper { _lifeline: lifeline, stderr: Arc::default(), ended: Default::default() };
        let (errors, stderr) = (Receiver::from_owned_fd(errors.into())?, helper.stderr.clone());
        let ended = helper.ended.clone().drop_guard();
        tokio::spawn(async move {
            let _ended = ended;
            tokio::select! {
                biased;
                () = keep_the_end(errors, &stderr) => child.exited().await,
                () = child.exited() => {}
            }
        });
        Ok((helper, Receiver::from_owned_fd(output.into())?, Sender::from_owned_fd(input.into())?))
    }
}

impl Helper {
    pub fn has_ended(&self) -> bool {
        self.ended.is_cancelled()
    }

    /// The end of its stderr, as one line.
    pub async fn last_words(&self) -> String {
        let _ = tokio::time::timeout(LAST_WORDS_PATIENCE, self.ended.cancelled()).await;
        one_line(&String::from_utf8_lossy(&lock(&self.stderr)), LAST_WORDS)
    }
}

async fn keep_the_end(mut pipe: Receiver, kept: &Mutex<Vec<u8>>) {
    let mut buffer = vec![0; 8192];
    while let Ok(length @ 1..) = pipe.read(&mut buffer).await {
        let mut kept = lock(kept);
        kept.extend_from_slice(&buffer[..length]);
        let excess = kept.len().saturating_sub(LAST_WORDS);
        kept.drain(..excess);
    }
}
