//! An agent that calls whichever tool the test names.

use super::{Hermes, Json, Reply, Request, Role, Rpc, Value, json};

const ORDER: &str = "use the tool ";

/// A prompt or goal that makes an agent with the script [`perform`] make this call.
pub fn order(tool: &str, arguments: Value) -> String {
    format!("{ORDER}{tool} {arguments}")
}

/// Carries out an [`order`], and then says `done`.
pub fn perform(request: &Request) -> Reply {
    let last = request.messages.last().filter(|message| message.role == Role::User);
    match last.and_then(|message| message.text.strip_prefix(ORDER)?.split_once(' ')) {
        Some((tool, arguments)) => Reply::text("").and_call(tool, arguments),
        None => Reply::text("done"),
    }
}

/// The root of an interactive session, under the script [`perform`].
pub struct Hands<'a> {
    pub rpc: Rpc,
    pub session: String,
    hermes: &'a Hermes,
    last_order: u64,
}

impl<'a> Hands<'a> {
    #[track_caller]
    pub fn new(hermes: &'a Hermes) -> Self {
        Self::with(hermes, json!({}))
    }

    /// `params` are those of `session.create`.
    #[track_caller]
    pub fn with(hermes: &'a Hermes, params: Value) -> Self {
        let mut rpc = hermes.rpc();
        let session = rpc.session_with(params);
        Self { rpc, session, hermes, last_order: 0 }
    }

    /// The result as the model got it. The call must not wait for a person.
    #[track_caller]
    pub fn call(&mut self, tool: &str, arguments: Value) -> Value {
        assert_eq!(self.start(tool, arguments)["type"], "tool_finished");
        self.result()
    }

    /// Makes a call that must wait for a person, and gives its request.
    #[track_caller]
    pub fn ask(&mut self, tool: &str, arguments: Value) -> Value {
        let event = self.start(tool, arguments);
        assert_eq!(event["type"], "approval_requested", "{event}");
        event["approval"].clone()
    }

    /// Waits for the turn to end, and gives the last result that the model was sent.
    #[track_caller]
    pub fn result(&mut self) -> Value {
        self.rpc.wait_quiet(&self.session, self.last_order);
        self.hermes.model.requests().last().unwrap().last_result()
    }

    #[track_caller]
    fn start(&mut self, tool: &str, arguments: Value) -> Value {
        self.last_order = self.rpc.prompt(&self.session, &order(tool, arguments));
        self.rpc.wait_until("the call to end or to ask", |event| {
            ["tool_finished", "approval_requested"].contains(&event["type"].text())
                && event["seq"].as_u64() > Some(self.last_order)
        })
    }
}
