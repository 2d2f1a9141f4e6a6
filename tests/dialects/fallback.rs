//! Moving to another provider while one fails.

use crate::providers::in_turn;
use crate::support::*;

fn fall_back_on(spare: &Model) -> String {
    format!(
        "fallback_providers:\n- {{provider: gemini, model: lacks-a-key, key_env: UNSET}}\n\
         - {{base_url: '{}', model: spare, api_mode: anthropic_messages, api_key: spare-key}}\n",
        spare.url()
    )
}

#[test]
fn a_turn_goes_on_at_the_fallback_and_the_next_starts_at_the_primary() {
    let spare = Model::new(in_turn([Reply::shell("true"), Reply::text("from the spare")]));
    let replies = [Reply::shell("true"), Reply::error(402, "Pay up"), Reply::text("from home")];
    let hermes = Hermes::with_config(&fall_back_on(&spare), in_turn(replies));
    let mut rpc = hermes.rpc();
    let session = rpc.session();
    assert_eq!(rpc.turn(&session, "one")["answer"], "from the spare");
    assert_contains(rpc.seen(json!({"type": "model_retry"}))[0]["error"].text(), "Trying spare");
    let request = spare.last("one");
    assert_eq!(
        (request.key(), request.step(), request.signatures.len()),
        (Some("spare-key"), 2, 1)
    );
    assert_eq!(rpc.turn(&session, "two")["answer"], "from home");
}

#[test]
fn a_rate_limit_is_still_retried_if_the_fallback_fails_for_good() {
    let spare = Model::new(|_| Reply::error(401, "No"));
    let mut replies = vec![Reply::error(429, "Slow down").header("retry-after", "0.01"); 8];
    replies.push(Reply::text("hello"));
    let hermes = Hermes::with_config(&fall_back_on(&spare), in_turn(replies));
    assert_eq!(hermes.run(&["-z", "hi"]).ok().trim(), "hello");
    assert_eq!(spare.requests().len(), 1);
}

#[test]
fn when_all_fail_each_says_why_and_children_with_a_server_of_their_own_stay_there() {
    let spare = Model::new(|_| Reply::error(401, "Nor here"));
    let hermes = Hermes::unconfigured(|_| Reply::error(402, "Pay up"));
    let url = hermes.model.url();
    hermes.configure(&format!("{}delegation: {{base_url: '{url}'}}", fall_back_on(&spare)));
    let private = hermes.spawn("private");
    assert_contains(
        hermes.rpc().wait_status(&private, "paused")["pause"]["reason"].text(),
        "Pay up",
    );
    assert!(spare.requests().is_empty());
    assert_contains(&hermes.run(&["-z", "hi"]).fails(1), "Nor here");
}
