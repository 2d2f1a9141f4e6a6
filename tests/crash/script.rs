//! The model. A reply depends only on the agent and its step, so a step that is wrongly taken twice
//! writes the same line, or spawns the same goal, twice.

use std::hash::{DefaultHasher, Hash, Hasher};

use fastrand::Rng;

use crate::support::*;

/// A goal, prompt or steer is a name in brackets, so that none is part of another.
pub fn tag(name: &str) -> String {
    format!("<{name}>")
}

pub fn reply(seed: u64, request: &Request) -> Reply {
    let (name, step) = (request.goal().trim_matches(['<', '>']), request.step());
    let mut hasher = DefaultHasher::new();
    (seed, name, step).hash(&mut hasher);
    let mut rng = Rng::with_seed(hasher.finish());
    let root = !name.contains('.');
    // A root acts only on a prompt, so that the work runs out when the prompts do.
    let acts = if root { request.last_text().contains("-prompt") } else { step < rng.usize(1..5) };
    if !acts {
        return Reply::text("done");
    }
    if request.offers("delegate_task") && rng.u8(..3) == 0 {
        let task = |index| {
            let role = if rng.bool() { "orchestrator" } else { "leaf" };
            json!({"goal": tag(&format!("{name}.{step}c{index}")), "role": role})
        };
        let tasks: Vec<_> = (0..1 + hasher.finish() % 3).map(task).collect();
        return Reply::delegate(json!({"tasks": tasks, "background": rng.bool()}));
    }
    (0..rng.u8(1..3)).fold(Reply::text("working"), |reply, index| {
        let then = match rng.u8(..8) {
            0 | 1 => "; sleep 0.05",
            2 if !root => "; setsid sleep 600 > /dev/null 2>&1 &",
            _ => "",
        };
        reply.and_shell(format!("echo {name}/{step}/{index} | tee -a ledger{then}"))
    })
}
