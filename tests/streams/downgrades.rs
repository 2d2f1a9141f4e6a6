//! A refused request is changed so that the provider accepts it.

use std::sync::atomic::{AtomicUsize, Ordering};

use super::*;

#[test]
fn a_cap_that_is_refused_is_lowered() {
    for (status, message, remembers) in [
        (400, "max_tokens: 9000 > 4000, the most that m-20250101 can write", true),
        (402, "You asked for 9000 tokens, but can only afford 4000.", false),
    ] {
        let hermes = Hermes::with_config("  max_tokens: 9000", move |request| {
            match request.body["max_tokens"] == 4000 {
                true => Reply::text("done"),
                false => Reply::error(status, message),
            }
        });
        hermes.run(&["-z", "one"]).ok();
        hermes.run(&["-z", "two"]).ok();
        assert_eq!(hermes.model.requests_of("two").len(), if remembers { 1 } else { 2 });
    }
    let hermes = Hermes::new(|_| Reply::error(402, "You can only afford 12."));
    assert_eq!(hermes.run(&["-z", "go", "--json"]).json()["status"], "paused");
}

#[test]
fn a_cap_under_the_wrong_name_is_renamed_for_good() {
    let hermes = Hermes::with_config("  max_tokens: 9000", |request| match request.step() {
        _ if request.body["max_completion_tokens"] != 9000 => {
            Reply::error(400, "Send max_completion_tokens in place of max_tokens")
        }
        0 => Reply::shell("true"),
        _ => Reply::text("done"),
    });
    hermes.run(&["-z", "go"]).ok();
    assert_eq!(hermes.model.requests().len(), 3);
}

/// Runs a command with a long output six times, and refuses as `refuses` says.
fn long_job(refuses: impl Fn(&Request) -> bool + Send + Sync + 'static) -> Hermes {
    let steps = AtomicUsize::new(0);
    Hermes::new(move |request| match () {
        () if request.tools.is_empty() => Reply::text("Some numbers were printed."),
        () if refuses(request) => Reply::error(400, "Nope"),
        () => match steps.fetch_add(1, Ordering::SeqCst) {
            step @ ..6 => Reply::shell(format!("seq {step}10000 {step}12000")),
            _ => Reply::text("done"),
        },
    })
}

#[test]
fn an_unexplained_refusal_of_the_largest_request_is_tried_once_after_compaction() {
    let hermes = long_job(|request| request.body.to_string().len() > 60_000);
    assert_eq!(hermes.run(&["-z", "go"]).ok(), "done\n");

    let hermes = long_job(|request| request.step() > 1 || request.times_told("summary") > 0);
    assert_contains(&hermes.run(&["-z", "go"]).fails(1), "Nope");
    let requests = hermes.model.requests();
    assert_eq!(requests.iter().filter(|request| !request.tools.is_empty()).count(), 4);
}

#[test]
fn an_unexplained_refusal_of_a_size_that_has_passed_loses_no_history() {
    let hermes = Hermes::new(|request| match request.step() {
        0 if request.is("large") => Reply::shell("seq 10000 15000"),
        0 => Reply::shell("seq 10000 13000"),
        _ if request.is("large") => Reply::text("done"),
        _ => Reply::error(400, "Nope"),
    });
    hermes.run(&["-z", "large"]).ok();
    hermes.run(&["-z", "small"]).fails(1);
    assert_eq!(hermes.model.requests().len(), 4);
}
