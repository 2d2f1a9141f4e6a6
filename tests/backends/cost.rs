//! Measures what a step costs on a backend: the time from one request to the model to the next.

use std::time::Duration;

use super::{Bench, Setup};
use crate::support::*;

const STEPS: usize = 21;

pub fn measure(setup: Setup) {
    let bench = Bench::new(setup, "");
    let mut agent = bench.puppet();
    agent.output("echo hello >file");
    for call in [
        shell("cat file"),
        ("read_file", json!({"path": "file"})),
        ("write_file", json!({"path": "hello", "content": "text"})),
        ("search_files", json!({"pattern": "hello"})),
    ] {
        bench.hermes.model.take_requests();
        agent.rpc.turn(&agent.session, &orders(&vec![call.clone(); STEPS]));
        let requests = bench.hermes.model.requests();
        let step = |pair: &[std::sync::Arc<Request>]| {
            assert_contains(&pair[1].last_text(), "hello");
            pair[1].arrived.unwrap() - pair[0].arrived.unwrap()
        };
        let mut steps: Vec<Duration> = requests.windows(2).map(step).collect();
        steps.sort();
        println!("{}: least {:.1?}, median {:.1?}", call.0, steps[0], steps[STEPS / 2]);
    }
}
