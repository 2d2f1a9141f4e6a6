//! What a provider needs in order to find a conversation in its cache.

use super::*;

fn two_steps(request: &Request) -> Reply {
    if request.step() == 0 { Reply::shell("true") } else { Reply::text("done") }
}

#[test]
fn reasoning_that_streams_in_pieces_goes_back_in_blocks() {
    let detail = |index, kind: &str, field: &str, value| json!({"type": format!("reasoning.{kind}"), "index": index, field: value});
    let pieces = [
        detail(0, "text", "text", "First "),
        detail(0, "text", "text", "this."),
        detail(0, "text", "signature", "one"),
        detail(1, "summary", "summary", "In "),
        detail(1, "summary", "summary", "short."),
        detail(1, "encrypted", "data", "two"),
    ];
    let deltas = pieces.map(|piece| json!({"reasoning_details": [piece]}));
    let first =
        stream(deltas.into_iter().chain([call(None, "a", "terminal", &append("1"))]), "stop");
    let hermes = Hermes::new(in_turn([first, Reply::text("done")]));
    hermes.run(&["-z", "go"]).ok();
    let blocks = json!([
        {"type": "reasoning.text", "index": 0, "text": "First this.", "signature": "one"},
        detail(1, "summary", "summary", "In short."),
        detail(1, "encrypted", "data", "two"),
    ]);
    assert_eq!(hermes.model.last("go").body["messages"][2]["reasoning_details"], blocks);
}

#[test]
fn a_conversation_has_one_cache_key_where_that_keeps_it_on_one_cache() {
    for provider in ["openrouter", "xai"] {
        let hermes = user_of(provider, "  default: m", two_steps);
        hermes.run(&["-z", "one"]).ok();
        hermes.run(&["-z", "two"]).ok();
        let name = |request: &std::sync::Arc<Request>| match provider {
            "xai" => request.headers["x-grok-conv-id"].clone(),
            _ => request.body["session_id"].text().to_owned(),
        };
        let names = Vec::from_iter(hermes.model.requests().iter().map(name));
        assert!(names[0] == names[1] && names[1] != names[2] && names[2] == names[3], "{names:?}");
    }
}

#[test]
fn the_newest_gpt_gets_its_prompt_at_the_front() {
    let hermes = user_of("openai", "  default: gpt-6.2-sol\n  api_mode: responses", two_steps);
    hermes.run(&["-z", "go"]).ok();
    let body = &hermes.model.last("go").body;
    assert_eq!((&body["input"][0]["role"], body.get("instructions")), (&json!("developer"), None));
}

/// A parent with Claude whose child waits for `gate`. A refresh is answered as from the cache.
fn waiting_parent(rest: &str, background: bool, gate: &Gate) -> Hermes {
    let gate = gate.clone();
    let rest = format!("prompt_caching: {{refresh_seconds: 0.05}}\n{rest}");
    user_of("anthropic", &rest, move |request| match request.step() {
        _ if request.is("child") => Reply::text("found").after(&gate),
        _ if is_refresh(request) => Reply::text("unread"),
        0 => Reply::delegate(json!({"goal": "child", "background": background})),
        _ => Reply::text("done"),
    })
}

fn is_refresh(request: &Request) -> bool {
    request.body["max_tokens"] == 16
}

#[test]
fn a_waiting_parent_keeps_its_cache_for_as_long_as_that_pays() {
    // A miss costs as much as three refreshes.
    let price =
        "pricing: {claude-sonnet-5-6: {input: 4, output: 0, cache_read: 1, cache_write: 4.5}}";
    for background in [false, true] {
        let gate = Gate::new();
        let hermes = waiting_parent(price, background, &gate);
        let mut rpc = hermes.rpc();
        let session = rpc.session_with(json!({"budget": {"usd": 5}}));
        let running = hermes.start(&["-r", &session, "-z", "parent", "--json"]);
        let refreshes =
            || Vec::from_iter(hermes.model.requests().into_iter().filter(|r| is_refresh(r)));
        eventually("three refreshes", || refreshes().len() == 3);
        let requests = hermes.model.requests_of("parent");
        let (kept, refresh) = (&requests[requests.len() - 4], &requests[requests.len() - 1]);
        for field in ["tools", "system", "messages", "thinking"] {
            assert_eq!(refresh.body[field], kept.body[field]);
        }
        gate.open();
        let outcome = running.finish().exits(0).json();
        assert_eq!((&outcome["answer"], refreshes().len()), (&json!("done"), 3));
        assert_eq!(
            outcome["tokens"]["output"],
            hermes.model.requests().len() as u64 * Reply::OUTPUT_TOKENS
        );
        assert_lacks(&hermes.model.last("parent").body.to_string(), "unread");
    }
}

#[test]
fn a_crash_or_a_result_during_a_refresh_loses_nothing() {
    for crashes in [false, true] {
        let (child, refresh) = (Gate::new(), Gate::new());
        let gates = (child.clone(), refresh.clone());
        let config = "prompt_caching: {refresh_seconds: 0.05}";
        let hermes = user_of("anthropic", config, move |request| match request.step() {
            _ if request.is("child") => Reply::text("found").after(&gates.0),
            _ if is_refresh(request) => Reply::text("unread").after(&gates.1),
            0 => Reply::delegate(json!({"goal": "child", "background": true})),
            _ => Reply::text(format!("told {}", request.times_told("found"))),
        });
        let running = hermes.start(&["-z", "parent"]);
        hermes.model.wait_for(is_refresh);
        if crashes {
            hermes.crash_and_restart();
        }
        child.open();
        eventually("the child's end", || {
            hermes.run(&["list", "--all", "--json"]).stdout.contains("\"completed\"")
        });
        refresh.open();
        assert_eq!(running.finish().ok(), "told 1\n");
    }
}

#[test]
fn a_cache_of_an_hour_is_asked_for_and_billed_at_its_own_rate() {
    let usage =
        json!({"input_tokens": 0, "cache_creation_input_tokens": 1_000_000, "output_tokens": 1});
    let reply =
        json!({"type": "message", "content": [{"type": "text", "text": "hi"}], "usage": usage});
    let config = "  default: claude-haiku-4-5\nprompt_caching: {cache_ttl: 1h}";
    let hermes = user_of("anthropic", config, in_turn([Reply::raw([reply.to_string()])]));
    assert_eq!(hermes.json(&["-z", "go"])["tokens"]["usd"], 2.000005);
    assert_eq!(hermes.model.last("go").body["system"][0]["cache_control"]["ttl"], "1h");
}
