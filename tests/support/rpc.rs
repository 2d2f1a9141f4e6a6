//! A raw JSON-RPC client: it shares no code with the product, just like a plugin.

use std::collections::{BTreeMap, VecDeque};
use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::net::Shutdown;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::{Json, deadline, eventually};

/// One connection. It reads only while a test waits on it, so left alone it is a stalled client.
pub struct Rpc {
    /// Every event read so far, of all this connection's subscriptions.
    pub events: Vec<Value>,
    stream: BufReader<UnixStream>,
    replies: VecDeque<Value>,
    last_id: u64,
    cwd: PathBuf,
    env: BTreeMap<&'static str, String>,
}

/// The error of a failed call.
#[derive(Debug)]
pub struct RpcError {
    pub code: i64,
    /// `data.kind`; `disconnected` if the daemon went away without an answer.
    pub kind: String,
    pub message: String,
}

impl Rpc {
    pub(super) fn connect(
        socket: &Path,
        cwd: PathBuf,
        env: BTreeMap<&'static str, String>,
    ) -> io::Result<Self> {
        // This connects through the folder's descriptor, since the path may be too long for an
        // address.
        let folder = File::open(socket.parent().unwrap())?;
        let short = Path::new("/proc/self/fd").join(folder.as_raw_fd().to_string());
        let stream = UnixStream::connect(short.join(socket.file_name().unwrap()))?;
        stream.set_read_timeout(Some(deadline()))?;
        stream.set_write_timeout(Some(deadline()))?;
        let stream = BufReader::new(stream);
        Ok(Self { events: Vec::new(), stream, replies: VecDeque::new(), last_id: 0, cwd, env })
    }

    /// The result of a call that must succeed.
    #[track_caller]
    pub fn call(&mut self, method: &str, params: Value) -> Value {
        match self.try_call(method, params) {
            Ok(result) => result,
            Err(error) => panic!("{method} failed: {error:?}"),
        }
    }

    /// The error of a call that must fail.
    #[track_caller]
    pub fn refused(&mut self, method: &str, params: Value) -> RpcError {
        match self.try_call(method, params) {
            Ok(result) => panic!("{method} should have failed, but gave {result}"),
            Err(error) => error,
        }
    }

    #[track_caller]
    pub fn try_call(&mut self, method: &str, params: Value) -> Result<Value, RpcError> {
        self.last_id += 1;
        let id = self.last_id;
        self.send(
            json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params}).to_string(),
        );
        let Some(mut reply) = self.reply() else {
            return Err(RpcError { code: 0, kind: "disconnected".into(), message: String::new() });
        };
        assert_eq!(reply["id"], id, "a reply to another request: {reply}");
        match reply.get("error") {
            None => Ok(reply["result"].take()),
            Some(error) => Err(RpcError {
                code: error["code"].as_i64().expect("an error without a code"),
                kind: error["data"]["kind"].text().into(),
                message: error["message"].text().into(),
            }),
        }
    }

    /// A new session in the project, which this connection is subscribed to. Returns its id.
    #[track_caller]
    pub fn session(&mut self) -> String {
        self.session_with(json!({}))
    }

    /// `params` are those of `session.create`; `cwd` and `env` default to the fixture's.
    #[track_caller]
    pub fn session_with(&mut self, mut params: Value) -> String {
        let fields = params.as_object_mut().unwrap();
        fields.entry("cwd").or_insert(json!(self.cwd));
        fields.entry("env").or_insert(json!(self.env));
        let session = self.call("session.create", params)["session_id"].text().to_owned();
        self.subscribe(&session, 0);
        session
    }

    /// Returns the subscription's id.
    #[track_caller]
    pub fn subscribe(&mut self, session: &str, after_seq: u64) -> Value {
        self.call("session.subscribe", json!({"session_id": session, "after_seq": after_seq}))
    }

    /// Returns the `seq` of the prompt.
    #[track_caller]
    pub fn prompt(&mut self, session: &str, text: &str) -> u64 {
        let prompted = self.call("session.prompt", json!({"session_id": session, "text": text}));
        prompted["seq"].as_u64().expect("a prompt without a seq")
    }

    /// Prompts a subscribed session and waits until it is quiet. Returns the outcome.
    #[track_caller]
    pub fn turn(&mut self, session: &str, text: &str) -> Value {
        let seq = self.prompt(session, text);
        self.wait_quiet(session, seq)
    }

    /// Waits for the first `session_quiet` after `seq`. Returns the outcome.
    #[track_caller]
    pub fn wait_quiet(&mut self, session: &str, seq: u64) -> Value {
        let quiet = self.wait_until("the session to be quiet", |event| {
            event["type"] == "session_quiet"
                && event["session_id"] == session
                && event["seq"].as_u64() > Some(seq)
        });
        quiet["outcome"].clone()
    }

    /// Spawns one subagent per goal. Returns their ids.
    #[track_caller]
    pub fn spawn(&mut self, session: &str, goals: &[&str]) -> Vec<String> {
        let tasks: Vec<_> = goals.iter().map(|goal| json!({"goal": goal})).collect();
        let spawned = self.call("subagent.spawn", json!({"session_id": session, "tasks": tasks}));
        spawned["subagent_ids"].items().iter().map(|id| id.text().to_owned()).collect()
    }

    /// Calls `subagent.get`.
    #[track_caller]
    pub fn subagent(&mut self, subagent: &str) -> Value {
        self.call("subagent.get", json!({"subagent_id": subagent}))
    }

    /// The id of the subagent with this goal, once a subscribed session has spawned it.
    #[track_caller]
    pub fn id_of(&mut self, goal: &str) -> String {
        let event = self.wait_for(json!({"type": "subagent_spawned", "subagent": {"goal": goal}}));
        event["subagent"]["subagent_id"].text().to_owned()
    }

    #[track_caller]
    pub fn steer(&mut self, subagent: &str, message: &str) {
        let steer = json!({"subagent_id": subagent, "message": message});
        assert_eq!(self.call("subagent.steer", steer)["status"], "queued");
    }

    /// Returns the ids of the subagents that were stopped.
    #[track_caller]
    pub fn stop(&mut self, subagent: &str) -> Value {
        self.call("subagent.stop", json!({"subagent_id": subagent}))["stopped"].take()
    }

    /// Waits until a subagent has this status, and returns its listing.
    #[track_caller]
    pub fn wait_status(&mut self, subagent: &str, status: &str) -> Value {
        let what = format!("{subagent} to be {status}");
        eventually(&what, || self.subagent(subagent)["status"] == status);
        self.subagent(subagent)
    }

    /// Waits for the first end of a subagent of a subscribed session. Returns its entry.
    #[track_caller]
    pub fn wait_ended(&mut self, subagent: &str) -> Value {
        let pattern = json!({"type": "subagent_ended", "entry": {"subagent_id": subagent}});
        self.wait_for(pattern)["entry"].clone()
    }

    /// The first event, read already or still to come, that has all the fields of `pattern`.
    #[track_caller]
    pub fn wait_for(&mut self, pattern: Value) -> Value {
        self.wait_until(&pattern.to_string(), |event| fits(event, &pattern))
    }

    /// The first event, read already or still to come, that is `wanted`.
    #[track_caller]
    pub fn wait_until(&mut self, what: &str, mut wanted: impl FnMut(&Value) -> bool) -> Value {
        let mut looked_at = 0;
        loop {
            if let Some(event) = self.events[looked_at..].iter().find(|event| wanted(event)) {
                return event.clone();
            }
            looked_at = self.events.len();
            assert!(self.read(what), "the daemon hung up before {what}");
        }
    }

    /// The events read so far that have all the fields of `pattern`.
    pub fn seen(&self, pattern: Value) -> Vec<&Value> {
        self.events.iter().filter(|event| fits(event, &pattern)).collect()
    }

    /// Writes any bytes and a line end. If the daemon is gone, the next read shows it.
    pub fn send(&mut self, line: impl AsRef<[u8]>) {
        let _ = self.stream.get_mut().write_all(&[line.as_ref(), b"\n"].concat());
    }

    /// The next message that is not an event; none once the daemon has hung up.
    #[track_caller]
    pub fn reply(&mut self) -> Option<Value> {
        while self.replies.is_empty() && self.read("a reply") {}
        self.replies.pop_front()
    }

    /// Ends our side, as `echo … | socat` does.
    pub fn half_close(&self) {
        self.stream.get_ref().shutdown(Shutdown::Write).unwrap();
    }

    /// Reads one message. Returns false at the end of the stream.
    #[track_caller]
    fn read(&mut self, what: &str) -> bool {
        let mut line = Vec::new();
        let read = self.stream.read_until(b'\n', &mut line);
        if read.is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {
            let last = self.events.iter().rev().take(15).rev();
            let last: String = last.map(|event| format!("\n{:.400}", event.to_string())).collect();
            panic!("gave up waiting for {what}; the last events were:{last}");
        }
        if !line.ends_with(b"\n") {
            return false;
        }
        let mut message: Value = serde_json::from_slice(&line).expect("a line that is not JSON");
        if message.get("method").is_none() {
            self.replies.push_back(message);
        } else if let Some(event) = message.pointer_mut("/params/result") {
            self.events.push(event.take());
        }
        true
    }
}

fn fits(value: &Value, pattern: &Value) -> bool {
    match pattern.as_object() {
        Some(fields) => fields.iter().all(|(name, part)| fits(&value[name], part)),
        None => value == pattern,
    }
}
