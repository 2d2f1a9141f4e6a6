//! A long task is not cut short by a default, and no task is cut short in silence.

use crate::support::*;

const FEW: &str = "model calls left";
const LAST: &str = "your last model call";

fn works_until_told(request: &Request) -> Reply {
    match request.step() {
        _ if request.times_told(LAST) > 0 => Reply::text("half of it is done"),
        20 => Reply::text("all is done"),
        step => Reply::call("read_file", json!({"path": format!("file{step}")})),
    }
}

fn run(hermes: &Hermes, args: &[&str]) -> Value {
    hermes.wait(hermes.json(&[&["spawn"], args].concat())["subagent_ids"][0].text())
}

#[test]
fn a_budget_of_tokens_lifts_the_default_limit_of_a_persons_task_and_no_other() {
    let hermes = Hermes::with_config("delegation:\n  max_iterations: 4", works_until_told);
    for (args, calls) in [
        (&["a", "--budget", "tokens=10M"][..], 21),
        (&["b", "--task-budget", "tokens=10M"], 21),
        (&["c", "--task-budget", "1h"], 4),
        (&["d", "--budget", "tokens=10M", "--max-iterations", "6"], 6),
    ] {
        assert_eq!(run(&hermes, args)["api_calls"], calls, "{args:?}");
    }
}

#[test]
fn dollars_are_no_bound_on_a_model_that_is_free() {
    let config = "delegation:\n  max_iterations: 4\npricing:\n  test-model: {input: 0, output: 0}";
    let hermes = Hermes::with_config(config, works_until_told);
    assert_eq!(run(&hermes, &["a", "--budget", "usd=5"])["api_calls"], 4);
}

#[test]
fn an_agent_is_warned_once_and_its_last_call_gives_a_report_that_is_no_success() {
    let hermes = Hermes::with_config("agent:\n  max_turns: 12", works_until_told);
    let entry = run(&hermes, &["port", "--max-iterations", "12"]);
    assert_eq!((&entry["status"], &entry["api_calls"]), (&json!("max_iterations"), &json!(12)));
    assert!(entry["summary"].text().starts_with("half of it is done"));
    let outcome = hermes.run(&["-z", "root", "--json"]).exits(1).json();
    assert_eq!(outcome["status"], "max_iterations");
    assert_contains(&outcome.to_string(), "half of it is done");
    for goal in ["port", "root"] {
        let requests = hermes.model.requests_of(goal);
        let first = |text| requests.iter().position(|request| request.times_told(text) > 0);
        assert_eq!((first("5 model calls left"), first(LAST)), (Some(7), Some(11)));
        assert_eq!(requests[11].times_told(FEW), 1);
    }
}

#[test]
fn a_check_that_passes_shows_that_the_last_call_was_enough() {
    let hermes = Hermes::new(works_until_told);
    for (check, status) in [("true", "completed"), ("false", "max_iterations")] {
        assert_eq!(
            run(&hermes, &["a", "--max-iterations", "3", "--check", check])["status"],
            status
        );
    }
}

#[test]
fn a_task_whose_budget_runs_low_is_warned_too() {
    let hermes = Hermes::new(|request| {
        let usage = json!({"prompt_tokens": 5000, "completion_tokens": 10});
        let function = json!({"name": "read_file", "arguments": format!(r#"{{"path": "{}"}}"#, request.step())});
        let delta = match request.times_told(FEW) {
            0 => {
                json!({"tool_calls": [{"index": 0, "id": format!("c{}", request.step()), "function": function}]})
            }
            _ => json!({"content": "half of it is done"}),
        };
        Reply::events([
            json!({"choices": [{"delta": delta, "finish_reason": "stop"}], "usage": usage}),
        ])
    });
    let entry = run(&hermes, &["port", "--task-budget", "tokens=80k"]);
    assert!(entry["api_calls"].as_u64() > Some(6), "{entry}");
    assert!(entry["summary"].text().starts_with("half of it is done"), "{entry}");
    assert_eq!(hermes.model.last("port").times_told(FEW), 1);
}
