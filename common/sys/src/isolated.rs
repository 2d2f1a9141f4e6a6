//! Work whose cost an input controls, done in a process of its own under caps on time and memory.
//! An input that takes minutes, or overflows the stack, then costs only that process.

use std::io::{Read, Write};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::sys::resource::{Resource, setrlimit};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};
use tokio::sync::Semaphore;

const MAX_MEMORY_BYTES: u64 = 512 << 20;
/// How long to wait before another attempt to start, when the limit on processes is reached.
const RETRY_AFTER: Duration = Duration::from_millis(500);
const ATTEMPTS: u32 = 120;

static PERMITS: Semaphore = Semaphore::const_new(4);

/// Has `hermesd --isolated TASK` work on `input`. Returns `None` if that exceeded a cap.
/// Dropping the future ends the process.
pub async fn run<O: DeserializeOwned>(task: &str, input: &impl Serialize) -> Result<Option<O>> {
    let input = serde_json::to_vec(input)?;
    let _permit = PERMITS.acquire().await?;
    let mut child = start(task).await.context("cannot start a helper process")?;
    if let Some(mut stdin) = child.stdin.take() {
        // If it has died, the lack of output says so.
        let _ = stdin.write_all(&input).await;
    }
    Ok(serde_json::from_slice(&child.wait_with_output().await?.stdout).ok())
}

async fn start(task: &str) -> std::io::Result<Child> {
    let mut command = Command::new(crate::process::own_program());
    command.arg0("hermesd").args(["--isolated", task]).env_clear().kill_on_drop(true);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    for _ in 1..ATTEMPTS {
        match command.spawn() {
            Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => {
                tokio::time::sleep(RETRY_AFTER).await;
            }
            started => return started,
        }
    }
    command.spawn()
}

/// Runs in the helper process: applies the caps, reads the input and prints the result.
pub fn serve<I: DeserializeOwned, O: Serialize>(
    cpu_seconds: u64,
    work: impl FnOnce(I) -> Result<O>,
) -> Result<()> {
    use Resource::{RLIMIT_CORE, RLIMIT_CPU, RLIMIT_DATA};
    for (resource, limit) in
        [(RLIMIT_CORE, 0), (RLIMIT_CPU, cpu_seconds), (RLIMIT_DATA, MAX_MEMORY_BYTES)]
    {
        // This fails only where the limit is lower already.
        let _ = setrlimit(resource, limit, limit);
    }
    let mut input = Vec::new();
    std::io::stdin().read_to_end(&mut input)?;
    let output = work(serde_json::from_slice(&input)?)?;
    Ok(std::io::stdout().write_all(&serde_json::to_vec(&output)?)?)
}
