//! Measures what a step costs on a backend: the time from one request to the model to the next.

use std::time::Duration;

use super::{BackendFixture, TargetSetup};
use crate::support::*;

const STEPS: usize = 21;

type CallAtStep = fn(usize) -> (&'static str, Value);

pub fn measure(setup: TargetSetup) {
    let fixture = BackendFixture::new(setup, "");
    let mut agent = fixture.agent();
    agent.output(format!("for n in $(seq 0 {STEPS}); do mkdir $n; echo hello >$n/file; done"));
    // No two calls are alike, or the agent would be paused for going round in a loop.
    let calls: [CallAtStep; 4] = [
        |step| shell(format!("cat {step}/file")),
        |step| ("read_file", json!({"path": format!("{step}/file")})),
        |step| ("write_file", json!({"path": "hello", "content": step.to_string()})),
        |step| ("search_files", json!({"pattern": "hello", "path": step.to_string()})),
    ];
    for call in calls {
        fixture.hermes.model.take_requests();
        agent.rpc.turn(&agent.session, &calls_prompt(&Vec::from_iter((0..STEPS).map(call))));
        let requests = fixture.hermes.model.requests();
        let step = |pair: &[std::sync::Arc<Request>]| {
            assert_contains(&pair[1].last_text(), "hello");
            pair[1].arrived.unwrap() - pair[0].arrived.unwrap()
        };
        let mut steps: Vec<Duration> = requests.windows(2).map(step).collect();
        steps.sort();
        println!("{}: least {:.1?}, median {:.1?}", call(0).0, steps[0], steps[STEPS / 2]);
    }
}
