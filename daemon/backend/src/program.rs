//! Running a backend's own command-line program, such as `docker` or `ssh`, on this machine.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use futures_util::StreamExt;
use hermes_proto::env::Env;
use hermes_sys::tasks;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, Command};

use super::script::{Output, error_summary};

/// A program with the arguments that every use of it starts with.
#[derive(Clone)]
pub struct Program {
    pub path: PathBuf,
    pub args: Vec<OsString>,
    pub env: Env,
    pub cwd: PathBuf,
}

impl Program {
    pub fn new(path: PathBuf, env: Env, cwd: PathBuf) -> Self {
        Self { path, args: Vec::new(), env, cwd }
    }

    pub fn with(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.args.extend(args.into_iter().map(|arg| arg.as_ref().to_owned()));
        self
    }

    /// Runs it to its end, and gives its output. If it fails, the error holds its stderr.
    pub async fn run(
        &self,
        args: &[impl AsRef<OsStr>],
        input: &str,
        limit: Duration,
    ) -> Result<String> {
        let mut output = self.stream(args, input)?;
        let gather = async {
            let mut whole = Vec::new();
            while let Some(more) = output.next().await {
                whole.extend(more?);
            }
            Ok(String::from_utf8_lossy(&whole).trim().to_owned())
        };
        let late =
            |_| anyhow!("{} did not answer in {} seconds", self.path.display(), limit.as_secs());
        tokio::time::timeout(limit, gather).await.map_err(late)?
    }

    /// Starts it with `input` on its standard input. Dropping the output kills it.
    pub fn stream(&self, args: &[impl AsRef<OsStr>], input: &str) -> Result<Output> {
        let mut child = Command::new(&self.path)
            .args(&self.args)
            .args(args)
            .env_clear()
            .envs(self.env.iter())
            .current_dir(&self.cwd)
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .with_context(|| format!("cannot start {}", self.path.display()))?;
        let (stdin, input) = (child.stdin.take(), input.to_owned());
        tasks::spawn(async move { stdin?.write_all(input.as_bytes()).await.ok() });
        let state = (child, Vec::new());
        let chunks = futures_util::stream::try_unfold(state, |mut state| async move {
            Ok(next_chunk(&mut state.0, &mut state.1).await?.map(|chunk| (chunk, state)))
        });
        Ok(chunks.boxed())
    }
}

/// Gathers the end of standard error in `printed` meanwhile.
async fn next_chunk(child: &mut Child, printed: &mut Vec<u8>) -> Result<Option<Vec<u8>>> {
    const KEPT: usize = 4096;
    loop {
        tokio::select! {
            chunk = read(&mut child.stdout, 32 * 1024) => match chunk {
                Some(chunk) => return Ok(Some(chunk)),
                None => break,
            },
            more = read(&mut child.stderr, KEPT), if child.stderr.is_some() => {
                printed.drain(..printed.len().saturating_sub(KEPT));
                printed.extend(more.unwrap_or_default());
            }
        }
    }
    // Standard error is not read to its end, since a daemon that the program started may hold it.
    let succeeded = child.wait().await?.success();
    if !succeeded {
        let last =
            tokio::time::timeout(Duration::from_millis(50), read(&mut child.stderr, 16 * KEPT));
        printed.extend(last.await.ok().flatten().unwrap_or_default());
    }
    ensure!(succeeded, error_summary(printed));
    Ok(None)
}

/// Reads one chunk. At the end of the stream, it closes the pipe and returns `None`.
async fn read(pipe: &mut Option<impl AsyncRead + Unpin>, size: usize) -> Option<Vec<u8>> {
    let mut chunk = Vec::with_capacity(size);
    let length = pipe.as_mut()?.read_buf(&mut chunk).await.unwrap_or(0);
    pipe.take_if(|_| length == 0).is_none().then_some(chunk)
}
