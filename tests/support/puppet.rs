//! An agent whose every tool call the test chooses, and processes that can be told by sight.

use std::fs;

use serde_json::{Value, json};

use super::{Hermes, Json, Reply, Request, Role, Rpc, eventually, is_alive};

const ORDER: &str = "Call: ";

/// The root of one session. Its fixture's script must be [`follow_orders`].
pub struct Puppet<'a> {
    pub hermes: &'a Hermes,
    pub rpc: Rpc,
    pub session: String,
    /// Its first prompt.
    pub name: String,
}

/// Makes the calls that the latest [`orders`] name, one a step, and then says `done`.
pub fn follow_orders(request: &Request) -> Reply {
    let mut made = 0;
    for message in request.messages.iter().rev() {
        made += usize::from(message.role == Role::Tool);
        let Some(calls) = message.text.strip_prefix(ORDER) else { continue };
        let calls: Value = serde_json::from_str(calls.lines().next().unwrap()).unwrap();
        let Some(call) = calls.get(made) else { break };
        return Reply::call(call[0].text(), call[1].clone());
    }
    Reply::text("done")
}

/// A prompt or a goal for [`follow_orders`].
pub fn orders(calls: &[(&str, Value)]) -> String {
    format!("{ORDER}{}", json!(calls))
}

/// A call of `terminal`, for [`orders`].
pub fn shell(command: impl AsRef<str>) -> (&'static str, Value) {
    ("terminal", json!({"command": command.as_ref()}))
}

impl<'a> Puppet<'a> {
    pub fn new(hermes: &'a Hermes) -> Self {
        Self::with_env(hermes, &[])
    }

    /// Its client has these variables besides the fixture's.
    #[track_caller]
    pub fn with_env(hermes: &'a Hermes, more: &[(&str, String)]) -> Self {
        let env: Value = hermes.env().into_iter().chain(more.iter().cloned()).collect();
        Self::with(hermes, json!({"env": env}))
    }

    /// `params` are those of `session.create`.
    #[track_caller]
    pub fn with(hermes: &'a Hermes, params: Value) -> Self {
        let mut rpc = hermes.rpc();
        let session = rpc.session_with(params);
        let name = format!("You are {session}.");
        rpc.turn(&session, &name);
        Self { hermes, rpc, session, name }
    }

    /// After the daemon has gone.
    pub fn reconnect(&mut self) {
        self.rpc = self.hermes.rpc();
        self.rpc.subscribe(&self.session, 0);
    }

    #[track_caller]
    pub fn call(&mut self, tool: &str, arguments: Value) -> Value {
        self.rpc.turn(&self.session, &orders(&[(tool, arguments)]));
        self.last_result()
    }

    #[track_caller]
    pub fn shell(&mut self, command: impl AsRef<str>) -> Value {
        let (tool, arguments) = shell(command);
        self.call(tool, arguments)
    }

    /// The output of a command that must succeed.
    #[track_caller]
    pub fn output(&mut self, command: impl AsRef<str>) -> String {
        let result = self.shell(command);
        assert_eq!(result["exit_code"], 0, "{result}");
        result["output"].text().to_owned()
    }

    /// Starts a background process, and gives its id.
    #[track_caller]
    pub fn background(&mut self, command: impl AsRef<str>) -> String {
        let started =
            self.call("terminal", json!({"command": command.as_ref(), "background": true}));
        assert!(started["error"].is_null(), "{started}");
        started["session_id"].text().to_owned()
    }

    #[track_caller]
    pub fn process(&mut self, action: &str, id: &str) -> Value {
        self.call("process", json!({"action": action, "session_id": id}))
    }

    /// Gives the call without waiting for it, and returns the prompt's `seq`.
    #[track_caller]
    pub fn begin(&mut self, call: (&str, Value)) -> u64 {
        self.rpc.prompt(&self.session, &orders(&[call]))
    }

    /// The result of the call that [`Puppet::begin`] gave.
    #[track_caller]
    pub fn finish(&mut self, seq: u64) -> Value {
        self.rpc.wait_quiet(&self.session, seq);
        self.last_result()
    }

    /// A subagent that makes these calls. Gives its id.
    #[track_caller]
    pub fn spawn(&mut self, calls: &[(&str, Value)]) -> String {
        self.rpc.spawn(&self.session, &[&orders(calls)]).remove(0)
    }

    /// The results that a subagent gets from these calls.
    #[track_caller]
    pub fn delegate(&mut self, calls: &[(&str, Value)]) -> Vec<Value> {
        let id = self.spawn(calls);
        assert_eq!(self.rpc.wait_ended(&id)["status"], "completed");
        self.hermes.model.last(&orders(calls)).results()
    }

    #[track_caller]
    fn last_result(&self) -> Value {
        self.hermes.model.last(&self.name).last_result()
    }
}

/// A `sleep` of its own length. It is found by that in a container or a pod too, where its pid
/// would mean nothing.
pub struct Sleeper(String);

impl Default for Sleeper {
    fn default() -> Self {
        Self(fastrand::u32(100_000_000..1_000_000_000).to_string())
    }
}

impl Sleeper {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn is_running(&self) -> bool {
        let line = format!("sleep\0{}\0", self.0);
        let pids = fs::read_dir("/proc").unwrap().flatten();
        pids.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).any(|pid: u32| {
            let found = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
            found.ends_with(line.as_bytes()) && is_alive(pid)
        })
    }

    #[track_caller]
    pub fn wait_running(&self) {
        eventually(&format!("`{self}` to start"), || self.is_running());
    }

    #[track_caller]
    pub fn wait_gone(&self) {
        eventually(&format!("`{self}` to end"), || !self.is_running());
    }
}

/// As a shell command.
impl std::fmt::Display for Sleeper {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "sleep {}", self.0)
    }
}
