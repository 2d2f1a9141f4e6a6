//! The child process that runs `bridge.py`: numbered requests and answers, a line of JSON each.

use std::collections::HashMap;
use std::process::Stdio;

use anyhow::{Context, Result, anyhow};
use hermes_home::expand_tilde;
use hermes_proto::text;
use hermes_sys::tasks;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};
use tokio::sync::{mpsc, oneshot};

use crate::remote::MachineSpec;

const SOURCE: &str = include_str!("bridge.py");
const KEYS: [&str; 2] = ["MODAL_TOKEN_ID", "MODAL_TOKEN_SECRET"];

type Answer = oneshot::Sender<Result<Value, String>>;

/// The connection to the Python process that runs Modal's SDK.
pub struct Bridge {
    requests: mpsc::UnboundedSender<(Value, Option<Answer>)>,
    keys: Vec<String>,
}

impl Bridge {
    pub fn start(spec: &MachineSpec) -> Result<Self> {
        let python =
            spec.program(&expand_tilde(&spec.terminal.modal_python, None).to_string_lossy());
        let python = python.context("check terminal.modal_python")?;
        let keys = Vec::from_iter(KEYS.iter().filter_map(|&key| Some((key, spec.env.value(key)?))));
        let child = Command::new(&python.path)
            .args(["-c", "import os; exec(os.environ.pop('HERMES_MODAL_BRIDGE'))", &spec.name])
            .env_clear()
            .envs(python.env.iter())
            .envs(keys.iter().copied())
            .env("HERMES_MODAL_BRIDGE", SOURCE)
            .current_dir(&python.cwd)
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .kill_on_drop(true)
            .spawn()
            .with_context(|| format!("cannot start {}", python.path.display()))?;
        let (requests, queue) = mpsc::unbounded_channel();
        tasks::spawn(relay_requests(child, queue));
        Ok(Self { requests, keys: keys.into_iter().map(|(_, key)| key.into()).collect() })
    }

    pub fn is_alive(&self) -> bool {
        !self.requests.is_closed()
    }

    pub async fn ask(&self, action: &str, arguments: Value) -> Result<Value> {
        let (answer, answered) = oneshot::channel();
        let _ = self.requests.send((json!([action, arguments]), Some(answer)));
        let answer = answered.await.ok().context(
            "the process for Modal's SDK has ended; check that terminal.modal_python is Python 3.11 \
             or later",
        )?;
        answer.map_err(|message| {
            let message =
                self.keys.iter().fold(message, |message, key| message.replace(key, "***"));
            anyhow!(text::one_line(&message, 1000))
        })
    }

    pub fn tell(&self, action: &str, arguments: Value) {
        let _ = self.requests.send((json!([action, arguments]), None));
    }
}

async fn relay_requests(
    mut child: Child,
    mut queue: mpsc::UnboundedReceiver<(Value, Option<Answer>)>,
) -> Option<()> {
    let (mut input, output) = child.stdin.take().zip(child.stdout.take())?;
    let (mut lines, mut waiting) = (BufReader::new(output).lines(), HashMap::<u64, Answer>::new());
    let mut count = 0;
    loop {
        tokio::select! {
            request = queue.recv() => {
                let (request, answer) = request?;
                count += 1;
                waiting.extend(answer.map(|answer| (count, answer)));
                // A thread over there always reads, so this cannot wait on our own reading.
                input.write_all(format!("[{count},{request}]\n").as_bytes()).await.ok()?;
            }
            line = lines.next_line() => {
                let parsed = serde_json::from_str::<(u64, Value, Option<String>)>(&line.ok()??);
                let Ok((number, result, error)) = parsed else { continue };
                if let Some(answer) = waiting.remove(&number) {
                    let _ = answer.send(error.map_or(Ok(result), Err));
                }
            }
        }
    }
}
