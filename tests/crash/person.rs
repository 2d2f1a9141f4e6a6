//! A client that prompts, spawns, steers and stops at random, and notes what was acknowledged.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use fastrand::Rng;

use super::script::tag;
use crate::support::*;

/// With this many live subagents a person adds no work.
const BUSY: usize = 6;

/// The requests of one client that the daemon acknowledged, and the events that it sent.
#[derive(Default)]
pub struct Acknowledged {
    pub name: String,
    pub session: String,
    /// The events in order of arrival, over many connections.
    pub events: Vec<Value>,
    pub prompts: Vec<String>,
    /// Goals, each with the id that it was given.
    pub spawns: Vec<(String, String)>,
    /// Subagents, each with a message.
    pub steers: Vec<(String, String)>,
    pub refused_steers: Vec<String>,
    /// The subagents that an answer to a stop named.
    pub stopped: Vec<String>,
}

/// A simulated user of one session.
pub struct Person<'a> {
    hermes: &'a Hermes,
    rpc: Option<Rpc>,
    requests: u64,
    notes: Acknowledged,
}

impl<'a> Person<'a> {
    /// Works until the round is over, then waits for the session to be quiet.
    pub fn work(hermes: &'a Hermes, name: String, mut rng: Rng, over: &AtomicBool) -> Acknowledged {
        let notes = Acknowledged { name: name.clone(), ..Acknowledged::default() };
        let mut person = Self { hermes, rpc: None, requests: 0, notes };
        let env = Value::from_iter(hermes.env());
        let created = person.change("session.create", json!({"cwd": hermes.project, "env": env}));
        person.notes.session = created.unwrap()["session_id"].text().into();
        person.rpc = None;
        person.prompt(tag(&name));
        while !over.load(Relaxed) {
            person.act(&mut rng);
            std::thread::sleep(Duration::from_millis(rng.u64(..40)));
        }
        person.wait_quiet();
        // One more prompt delivers any message that was queued without waking the root.
        person.prompt(tag(&format!("{name}-goodbye")));
        person.wait_quiet();
        person.notes
    }

    fn act(&mut self, rng: &mut Rng) {
        let session = json!({"session_id": self.notes.session});
        let live = self.call("subagent.list", &session).unwrap()["subagents"].column("subagent_id");
        let name = format!("{}-{}", self.notes.name, self.requests);
        match (rng.u8(..12), rng.choice(&live)) {
            (0..4, _) if live.len() < BUSY => self.prompt(tag(&format!("{name}-prompt"))),
            (4..7, _) if live.len() < BUSY => {
                let goal = tag(&format!("{name}.spawn"));
                let tasks = json!([{"goal": goal, "role": "orchestrator"}]);
                let spawned = self.change(
                    "subagent.spawn",
                    json!({"session_id": self.notes.session, "tasks": tasks}),
                );
                self.notes.spawns.push((goal, spawned.unwrap()["subagent_ids"][0].text().into()));
            }
            (7..11, Some(id)) => {
                let message = tag(&format!("{name}-steer"));
                match self.change("subagent.steer", json!({"subagent_id": id, "message": message}))
                {
                    Some(_) => self.notes.steers.push((id.text().into(), message)),
                    None => self.notes.refused_steers.push(message),
                }
            }
            (11, Some(id)) => {
                if let Some(result) = self.change("subagent.stop", json!({"subagent_id": id})) {
                    self.notes
                        .stopped
                        .extend(result["stopped"].items().iter().map(|id| id.text().into()));
                }
            }
            _ => {}
        }
    }

    fn prompt(&mut self, text: String) {
        self.change("session.prompt", json!({"session_id": self.notes.session, "text": text}))
            .unwrap();
        self.notes.prompts.push(text);
    }

    fn wait_quiet(&mut self) {
        let session = json!({"session_id": self.notes.session});
        eventually(&format!("{session} to be quiet"), || {
            let now = self.call("session.get", &session).unwrap();
            let last = self.notes.events.last().unwrap_or(&Value::Null);
            last["type"] == "session_quiet" && last["seq"] == now["last_seq"]
        });
    }

    fn change(&mut self, method: &str, mut params: Value) -> Option<Value> {
        self.requests += 1;
        params["request_id"] = json!(format!("{}-{}", self.notes.name, self.requests));
        self.call(method, &params)
    }

    /// Retries until a daemon answers. Returns `None` if the subagent has ended.
    fn call(&mut self, method: &str, params: &Value) -> Option<Value> {
        loop {
            let mut rpc = self.rpc.take().unwrap_or_else(|| self.connect());
            let answer = rpc.try_call(method, params.clone());
            self.notes.events.append(&mut rpc.events);
            match answer {
                Err(error) if error.kind == "disconnected" => continue,
                Err(error) if error.kind != "ended" => panic!("{method} {params}: {error:?}"),
                answer => {
                    self.rpc = Some(rpc);
                    return answer.ok();
                }
            }
        }
    }

    fn connect(&self) -> Rpc {
        let mut rpc = None;
        eventually("a daemon to listen", || {
            rpc = self.hermes.try_rpc();
            rpc.is_some()
        });
        let (mut rpc, Acknowledged { session, events, .. }) = (rpc.unwrap(), &self.notes);
        if !session.is_empty() {
            let after = events.last().map(|event| &event["seq"]);
            let params = json!({"session_id": session, "after_seq": after, "deltas": false});
            if let Err(error) = rpc.try_call("session.subscribe", params) {
                assert_eq!(error.kind, "disconnected", "{error:?}");
            }
        }
        rpc
    }
}
