//! A root agent on strings: the test says which `delegate_task` call it makes next.

use super::{Hermes, Json, Reply, Request, Role, Rpc, Value, json};

const ORDER: &str = "call delegate_task with ";

/// The script of a [`Lead`], whose goal is `lead`. To anything but an order it says `noted`.
pub fn obey(request: &Request) -> Reply {
    let mut new = request.messages.iter().rev().take_while(|message| message.role == Role::User);
    match new.find_map(|message| message.text.strip_prefix(ORDER)) {
        Some(arguments) => Reply::text("").and_call("delegate_task", arguments),
        None => Reply::text("noted"),
    }
}

/// An interactive session, and a connection that is subscribed to it.
pub struct Lead {
    pub rpc: Rpc,
    pub session: String,
}

impl Lead {
    #[track_caller]
    pub fn new(hermes: &Hermes) -> Self {
        Self::with(hermes, json!({}))
    }

    /// `params` are those of `session.create`.
    #[track_caller]
    pub fn with(hermes: &Hermes, params: Value) -> Self {
        let mut rpc = hermes.rpc();
        let session = rpc.session_with(params);
        rpc.turn(&session, "lead");
        Self { rpc, session }
    }

    /// Makes the call, and gives its result once the turn is over.
    #[track_caller]
    pub fn delegate(&mut self, arguments: Value) -> Value {
        let seq = self.order(arguments);
        self.result(seq)
    }

    /// Spawns a subagent a goal in the background. Gives their ids.
    #[track_caller]
    pub fn dispatch(&mut self, goals: &[&str]) -> Vec<String> {
        let tasks: Vec<_> = goals.iter().map(|goal| json!({"goal": goal})).collect();
        let handle = self.delegate(json!({"tasks": tasks}));
        assert_eq!(handle["status"], "dispatched", "{handle}");
        handle["subagent_ids"].items().iter().map(|id| id.text().to_owned()).collect()
    }

    /// Asks for the call without waiting for it. Gives the `seq` to pass to [`Lead::result`].
    #[track_caller]
    pub fn order(&mut self, arguments: Value) -> u64 {
        self.rpc.prompt(&self.session, &format!("{ORDER}{arguments}"))
    }

    #[track_caller]
    pub fn result(&mut self, seq: u64) -> Value {
        let finished = self.next("tool_finished", seq);
        self.next("turn_ended", finished["seq"].as_u64().unwrap());
        serde_json::from_str(finished["result"].text()).expect("a result that is not JSON")
    }

    /// Waits until the whole tree has nothing left to do.
    #[track_caller]
    pub fn settle(&mut self) {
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
    fn next(&mut self, kind: &str, seq: u64) -> Value {
        self.rpc.wait_until(&format!("the root's {kind}"), |event| {
            event["type"] == kind
                && event["agent_id"] == self.session
                && event["seq"].as_u64() > Some(seq)
        })
    }
}
