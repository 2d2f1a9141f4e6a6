//! Every token that a provider bills is counted.

use super::*;

fn billed(delta: Value, finish_reason: &str, usage: Value) -> Reply {
    let choice = json!({"delta": delta, "finish_reason": finish_reason});
    Reply::events([json!({"choices": [choice]}), json!({"choices": [], "usage": usage})])
}

#[test]
fn reasoning_left_out_of_the_output_is_counted_and_a_stated_cost_is_taken() {
    let usage = json!({"prompt_tokens": 40, "completion_tokens": 2, "total_tokens": 542, "cost_in_usd_ticks": 70_000_000});
    let hermes = user_of("xai", "", in_turn([billed(json!({"content": "hi"}), "stop", usage)]));
    let tokens = hermes.json(&["-z", "go"])["tokens"].clone();
    assert_eq!(tokens, json!({"input": 40, "output": 502, "usd": 0.007}));
}

#[test]
fn reasoning_that_no_cap_bounds_is_reserved_for() {
    let hermes = user_of("xai", "", |request| {
        let usage = json!({"prompt_tokens": 10, "completion_tokens": 10, "total_tokens": 30_000});
        billed(call(None, "a", "terminal", &append(&request.step().to_string())), "stop", usage)
    });
    let outcome = hermes.run(&["-z", "go", "--budget", "tokens=115k", "--json"]).json();
    assert_eq!(outcome["status"], "paused");
    assert!(hermes.model.requests().len() * 30_000 <= 115_000);
    assert!(hermes.model.requests().len() >= 2);
}

#[test]
fn a_reply_that_the_server_gave_up_costs_what_it_says() {
    let usage = json!({"prompt_tokens": 700, "completion_tokens": 30});
    let broken = billed(json!({"content": "so"}), "error", usage);
    let hermes = Hermes::new(in_turn([broken, Reply::text("done")]));
    let tokens = hermes.json(&["-z", "go", "--budget", "tokens=1M"])["tokens"].clone();
    assert_eq!(tokens, json!({"input": 800, "output": 40}));
}
