//! A fake editor. Every line that it reads must be JSON-RPC, and where `TEST_ACP_SCHEMA`
//! names the protocol's schema, valid by that.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::{LazyLock, mpsc};

use crate::support::*;

/// A running `hermes acp`, and the editor's end of its pipes.
pub struct Editor {
    /// The session that was last created or loaded.
    pub session: String,
    cwd: PathBuf,
    child: Child,
    input: Option<ChildStdin>,
    lines: mpsc::Receiver<String>,
    /// Every message that has been read.
    seen: Vec<Value>,
    /// The method of each request, by the request's id.
    methods: Vec<String>,
}

impl Editor {
    pub fn start(hermes: &Hermes) -> Self {
        Self::of(hermes, &mut hermes.command(&["acp"]))
    }

    pub fn of(hermes: &Hermes, command: &mut Command) -> Self {
        // An editor does not start its agent in the project.
        command.current_dir("/").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut child = command.spawn().unwrap();
        let (output, (sender, lines)) = (child.stdout.take().unwrap(), mpsc::channel());
        std::thread::spawn(move || {
            BufReader::new(output).lines().map_while(Result::ok).try_for_each(|it| sender.send(it))
        });
        let (input, cwd) = (child.stdin.take(), hermes.project.clone());
        let (session, seen, methods) = Default::default();
        let mut editor = Self { session, cwd, child, input, lines, seen, methods };
        editor.call("initialize", json!({"protocolVersion": 1, "clientCapabilities": {}}));
        editor
    }

    pub fn with_session(hermes: &Hermes) -> Self {
        let mut editor = Self::start(hermes);
        editor.new_session(json!([]));
        editor
    }

    pub fn new_session(&mut self, servers: Value) {
        let created = self.call("session/new", json!({"cwd": self.cwd, "mcpServers": servers}));
        self.session = created["sessionId"].text().into();
    }

    pub fn load(&mut self, session: &str, servers: Value) {
        self.session = session.into();
        self.call(
            "session/load",
            json!({"sessionId": session, "cwd": self.cwd, "mcpServers": servers}),
        );
    }

    pub fn send(&mut self, line: impl AsRef<[u8]>) {
        self.input.as_mut().unwrap().write_all(&[line.as_ref(), b"\n"].concat()).unwrap();
    }

    /// Returns the request's id.
    pub fn request(&mut self, method: &str, params: Value) -> usize {
        let id = self.methods.len();
        self.methods.push(method.into());
        self.send(
            json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params}).to_string(),
        );
        id
    }

    #[track_caller]
    pub fn response(&mut self, id: usize) -> Value {
        self.wait("a response", |message| message["id"] == id)
    }

    #[track_caller]
    pub fn result(&mut self, id: usize) -> Value {
        let response = self.response(id);
        assert!(response.get("result").is_some(), "{response}");
        response["result"].clone()
    }

    #[track_caller]
    pub fn call(&mut self, method: &str, params: Value) -> Value {
        let id = self.request(method, params);
        self.result(id)
    }

    /// Prompts without waiting.
    pub fn begin(&mut self, text: &str) -> usize {
        let prompt = json!([{"type": "text", "text": text}]);
        self.request("session/prompt", json!({"sessionId": self.session, "prompt": prompt}))
    }

    /// Returns the stop reason.
    #[track_caller]
    pub fn prompt(&mut self, text: &str) -> String {
        let id = self.begin(text);
        self.result(id)["stopReason"].text().into()
    }

    pub fn cancel(&mut self) {
        let params = json!({"sessionId": self.session});
        self.send(
            json!({"jsonrpc": "2.0", "method": "session/cancel", "params": params}).to_string(),
        );
    }

    /// The next permission request.
    #[track_caller]
    pub fn asked(&mut self) -> Value {
        let request = self.wait("a request", |it| it["method"] == "session/request_permission");
        self.seen.retain(|message| *message != request);
        request
    }

    pub fn choose(&mut self, request: &Value, option: &str) {
        self.reply(request, json!({"outcome": "selected", "optionId": option}));
    }

    pub fn reply(&mut self, request: &Value, outcome: Value) {
        let result = json!({ "outcome": outcome });
        self.send(json!({"jsonrpc": "2.0", "id": request["id"], "result": result}).to_string());
    }

    /// The first message, read already or still to come, that is `wanted`.
    #[track_caller]
    pub fn wait(&mut self, what: &str, wanted: impl Fn(&Value) -> bool) -> Value {
        self.until(what, |editor| editor.seen.iter().find(|message| wanted(message)).cloned())
    }

    #[track_caller]
    pub fn wait_said(&mut self, text: &str) {
        self.until(text, |editor| editor.said().contains(text).then_some(()));
    }

    /// Waits until one of [`Editor::calls`] has this status, and `text` somewhere in it.
    #[track_caller]
    pub fn wait_call(&mut self, status: &str, text: &str) -> Value {
        let fits = |call: &Value| call["status"] == status && call.to_string().contains(text);
        self.until(text, |editor| editor.calls().into_iter().find(fits))
    }

    pub fn forget(&mut self) {
        self.seen.clear();
    }

    /// The updates that have been read so far.
    pub fn updates(&self, kind: &str) -> Vec<&Value> {
        let updates = self.seen.iter().map(|message| &message["params"]["update"]);
        updates.filter(|update| update["sessionUpdate"] == kind).collect()
    }

    pub fn said(&self) -> String {
        self.updates("agent_message_chunk").iter().map(|it| it["content"]["text"].text()).collect()
    }

    /// The tool calls, each with its updates laid over it.
    pub fn calls(&self) -> Vec<Value> {
        let mut calls = Vec::from_iter(self.updates("tool_call").into_iter().cloned());
        for update in self.updates("tool_call_update") {
            let mut same = calls.iter_mut().filter(|it| it["toolCallId"] == update["toolCallId"]);
            let call = same.next().unwrap_or_else(|| panic!("an update of no call: {update}"));
            assert!(same.next().is_none(), "two calls have the id of {update}");
            call.as_object_mut().unwrap().extend(update.as_object().unwrap().clone());
        }
        calls
    }

    /// Closes its end, and waits for a clean exit.
    pub fn close(mut self) {
        self.input = None;
        eventually("hermes acp to exit", || self.child.try_wait().unwrap().is_some());
        assert!(self.child.wait().unwrap().success());
    }

    #[track_caller]
    fn until<T>(&mut self, what: &str, found: impl Fn(&Self) -> Option<T>) -> T {
        loop {
            if let Some(found) = found(self) {
                return found;
            }
            let Ok(line) = self.lines.recv_timeout(deadline()) else {
                panic!("gave up waiting for {what}, after:\n{:#}", json!(self.seen));
            };
            let message: Value = serde_json::from_str(&line).expect("only JSON on stdout");
            assert_eq!(message["jsonrpc"], "2.0", "{message}");
            let answers = message["id"].as_u64().and_then(|id| self.methods.get(id as usize));
            if let Some(Err(error)) = SCHEMA.as_ref().map(|it| it.check(&message, answers)) {
                panic!("{message} is not valid: {error}");
            }
            self.seen.push(message);
        }
    }
}

impl Drop for Editor {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

pub static SCHEMA: LazyLock<Option<Schema>> =
    LazyLock::new(|| std::env::var("TEST_ACP_SCHEMA").ok().map(|path| Schema::load(&path)));

/// The protocol's JSON Schema, compiled.
pub struct Schema {
    compiled: boon::Schemas,
    /// Each request and response has its own part, since the schema's root accepts anything.
    parts: HashMap<(String, bool), boon::SchemaIndex>,
}

impl Schema {
    fn load(path: &str) -> Self {
        let document: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
        let (mut compiler, mut compiled) = (boon::Compiler::new(), boon::Schemas::new());
        compiler.add_resource("urn:acp", document.clone()).unwrap();
        let mut parts = HashMap::new();
        for (name, part) in document["$defs"].as_object().unwrap() {
            if let Some(method) = part["x-method"].as_str().or((name == "Error").then_some("error"))
            {
                let index = compiler.compile(&format!("urn:acp#/$defs/{name}"), &mut compiled);
                parts.insert((method.into(), name.ends_with("Response")), index.unwrap());
            }
        }
        Self { compiled, parts }
    }

    /// `answers` is the method of the request that has the message's id.
    pub fn check(&self, message: &Value, answers: Option<&String>) -> Result<(), String> {
        let (key, value) = match (message["method"].as_str(), message.get("error")) {
            (Some(method), _) => ((method.to_owned(), false), &message["params"]),
            (None, Some(error)) => (("error".to_owned(), false), error),
            (None, None) => ((answers.cloned().unwrap_or_default(), true), &message["result"]),
        };
        let index = self.parts.get(&key).ok_or(format!("the schema has no {key:?}"))?;
        self.compiled.validate(value, *index).map_err(|error| format!("{error:#}"))
    }
}
