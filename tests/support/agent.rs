//! An agent whose tool calls the test chooses.

use serde_json::{Value, json};

use super::{Hermes, Json, Reply, Request, Role, Rpc};

const PREFIX: &str = "Call: ";

/// A model script that makes the calls of the latest [`calls_prompt`], one per step, and then says
/// `done`.
pub fn scripted_calls(request: &Request) -> Reply {
    let mut made = 0;
    for message in request.messages.iter().rev() {
        made += usize::from(message.role == Role::Tool);
        let Some(calls) = message.text.strip_prefix(PREFIX) else { continue };
        let calls: Value = serde_json::from_str(calls.lines().next().unwrap()).unwrap();
        let Some(call) = calls.get(made) else { break };
        return Reply::call(call[0].text(), call[1].clone());
    }
    Reply::text("done")
}

/// A prompt or goal that makes an agent under [`scripted_calls`] make these calls.
pub fn calls_prompt(calls: &[(&str, Value)]) -> String {
    format!("{PREFIX}{}", json!(calls))
}

/// A [`calls_prompt`] with one call.
pub fn call_prompt(tool: &str, arguments: Value) -> String {
    calls_prompt(&[(tool, arguments)])
}

/// A call of `terminal`, for [`calls_prompt`].
pub fn shell(command: impl AsRef<str>) -> (&'static str, Value) {
    ("terminal", json!({"command": command.as_ref()}))
}

/// The root of an interactive session. A test makes it, or a subagent of it, call tools and reads
/// the results. The model's script must answer it with [`scripted_calls`].
pub struct ScriptedAgent<'a> {
    pub hermes: &'a Hermes,
    /// A connection that is subscribed to the session.
    pub rpc: Rpc,
    pub session: String,
    /// The session's first prompt, by which [`Request::is`] recognises this agent's requests.
    pub name: String,
    /// The `seq` of the prompt that asked for the latest call.
    prompt_seq: u64,
}

impl<'a> ScriptedAgent<'a> {
    #[track_caller]
    pub fn new(hermes: &'a Hermes) -> Self {
        Self::with(hermes, json!({}))
    }

    /// The session gets these variables besides the fixture's.
    #[track_caller]
    pub fn with_env(hermes: &'a Hermes, more: &[(&str, String)]) -> Self {
        let env: Value = hermes.env().into_iter().chain(more.iter().cloned()).collect();
        Self::with(hermes, json!({"env": env}))
    }

    /// `params` are those of `session.create`.
    #[track_caller]
    pub fn with(hermes: &'a Hermes, params: Value) -> Self {
        Self::start(hermes, None, params)
    }

    /// A fixed name lets a script tell this root from its subagents.
    #[track_caller]
    pub fn named(hermes: &'a Hermes, name: &str) -> Self {
        Self::named_with(hermes, name, json!({}))
    }

    /// `params` are those of `session.create`.
    #[track_caller]
    pub fn named_with(hermes: &'a Hermes, name: &str, params: Value) -> Self {
        Self::start(hermes, Some(name), params)
    }

    /// Takes over a session that `rpc` is subscribed to, and whose first prompt was `name`.
    pub fn from_session(hermes: &'a Hermes, rpc: Rpc, session: String, name: &str) -> Self {
        Self { hermes, rpc, session, name: name.into(), prompt_seq: 0 }
    }

    /// Creates the session and runs a first turn, whose prompt is the agent's name.
    #[track_caller]
    fn start(hermes: &'a Hermes, name: Option<&str>, params: Value) -> Self {
        let mut rpc = hermes.rpc();
        let session = rpc.session_with(params);
        let name = name.map_or_else(|| format!("You are {session}."), str::to_owned);
        rpc.turn(&session, &name);
        Self::from_session(hermes, rpc, session, &name)
    }

    /// Opens a new connection, after a daemon has ended.
    pub fn reconnect(&mut self) {
        self.rpc = self.hermes.rpc();
        self.rpc.subscribe(&self.session, 0);
    }

    /// Makes a call that must need no approval, and returns the result as the model got it.
    #[track_caller]
    pub fn call(&mut self, tool: &str, arguments: Value) -> Value {
        self.begin((tool, arguments));
        let event = self.wait_result_or_approval();
        assert_eq!(event["type"], "tool_finished", "{event}");
        self.finish()
    }

    /// Makes a call that must wait for a person, and returns the approval request.
    #[track_caller]
    pub fn call_for_approval(&mut self, tool: &str, arguments: Value) -> Value {
        self.begin((tool, arguments));
        let event = self.wait_result_or_approval();
        assert_eq!(event["type"], "approval_requested", "{event}");
        event["approval"].clone()
    }

    /// Starts a call without waiting for it.
    #[track_caller]
    pub fn begin(&mut self, call: (&str, Value)) {
        self.prompt_seq = self.rpc.prompt(&self.session, &calls_prompt(&[call]));
    }

    /// Waits until the session is quiet, and returns the latest call's result as the model got it.
    #[track_caller]
    pub fn finish(&mut self) -> Value {
        self.rpc.wait_quiet(&self.session, self.prompt_seq);
        let mut result = self.hermes.model.last(&self.name).last_result();
        // A model is spared these fields, which programs get.
        let is_result =
            |it: &&Value| it["type"] == "tool_finished" && it["agent_id"] == self.session;
        let stored = self.rpc.events.iter().rfind(is_result).map(|event| event["result"].text());
        let stored: Value = stored.and_then(|it| serde_json::from_str(it).ok()).unwrap_or_default();
        for name in ["file_size", "resolved_path", "duration_seconds"] {
            if let Some(value) = stored.get(name) {
                result[name] = value.clone();
            }
        }
        result
    }

    /// Waits only for the root's turn, so subagents may still run, and returns the latest call's
    /// result as its event has it.
    #[track_caller]
    pub fn finish_turn(&mut self) -> Value {
        let finished = self.wait_root_event("tool_finished", self.prompt_seq);
        self.wait_root_event("turn_ended", finished["seq"].as_u64().unwrap());
        serde_json::from_str(finished["result"].text()).expect("a result that is not JSON")
    }

    #[track_caller]
    pub fn shell(&mut self, command: impl AsRef<str>) -> Value {
        let (tool, arguments) = shell(command);
        self.call(tool, arguments)
    }

    /// Returns the output of a command that must succeed.
    #[track_caller]
    pub fn output(&mut self, command: impl AsRef<str>) -> String {
        let result = self.shell(command);
        assert_eq!(result["exit_code"], 0, "{result}");
        result["output"].text().to_owned()
    }

    /// Starts a background process, and returns its id.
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

    /// Calls `delegate_task`, and returns its result once the root's turn is over.
    #[track_caller]
    pub fn delegate(&mut self, arguments: Value) -> Value {
        self.begin(("delegate_task", arguments));
        self.finish_turn()
    }

    /// Delegates each goal to a subagent in the background, and returns their ids.
    #[track_caller]
    pub fn dispatch(&mut self, goals: &[&str]) -> Vec<String> {
        let tasks: Vec<_> = goals.iter().map(|goal| json!({"goal": goal})).collect();
        let handle = self.delegate(json!({"tasks": tasks}));
        assert_eq!(handle["status"], "dispatched", "{handle}");
        handle["subagent_ids"].items().iter().map(|id| id.text().to_owned()).collect()
    }

    /// Spawns, as a person would, a subagent that makes these calls. Returns its id.
    #[track_caller]
    pub fn spawn(&mut self, calls: &[(&str, Value)]) -> String {
        self.rpc.spawn(&self.session, &[&calls_prompt(calls)]).remove(0)
    }

    /// Runs a subagent that makes these calls, and returns the results that it got.
    #[track_caller]
    pub fn run_subagent(&mut self, calls: &[(&str, Value)]) -> Vec<Value> {
        let id = self.spawn(calls);
        assert_eq!(self.rpc.wait_ended(&id)["status"], "completed");
        self.hermes.model.last(&calls_prompt(calls)).results()
    }

    /// Waits until the whole tree has nothing left to do.
    #[track_caller]
    pub fn wait_idle(&mut self) {
        let session = self.rpc.call("session.get", json!({"session_id": self.session}));
        let last = session["last_seq"].as_u64().unwrap();
        self.rpc.wait_for(json!({"session_id": self.session, "seq": last}));
        let busy = self.rpc.events.iter().rev().find(|event| {
            ["turn_started", "subagent_spawned", "subagent_resumed"].contains(&event["type"].text())
        });
        let since = busy.and_then(|event| event["seq"].as_u64()).unwrap_or(0);
        self.rpc.wait_quiet(&self.session, since);
    }

    #[track_caller]
    fn wait_result_or_approval(&mut self) -> Value {
        self.rpc.wait_until("the call to end or to ask", |event| {
            ["tool_finished", "approval_requested"].contains(&event["type"].text())
                && event["seq"].as_u64() > Some(self.prompt_seq)
        })
    }

    #[track_caller]
    fn wait_root_event(&mut self, kind: &str, after_seq: u64) -> Value {
        self.rpc.wait_until(&format!("the root's {kind}"), |event| {
            event["type"] == kind
                && event["agent_id"] == self.session
                && event["seq"].as_u64() > Some(after_seq)
        })
    }
}
