//! Where a price and a window come from: the config, the provider, or the catalogue.

mod catalog;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::Router;
use axum::routing::get;

use crate::support::*;

fn counted(usage: Value) -> Reply {
    let choice = json!({"delta": {"content": "hi"}, "finish_reason": "stop"});
    Reply::events([json!({"choices": [choice], "usage": usage})])
}

/// Reports as many tokens of input as the prompt says, half of them cached, and 1,000 of output.
fn as_told(request: &Request) -> Reply {
    let input: u64 = request.last_text().parse().unwrap();
    let details = json!({"cached_tokens": input / 2});
    counted(
        json!({"prompt_tokens": input, "completion_tokens": 1000, "prompt_tokens_details": details}),
    )
}

fn use_provider(hermes: &Hermes, provider: &str, url: &str, rest: &str) {
    let model = format!("model: {{provider: {provider}, base_url: '{url}', api_key: {KEY}}}");
    hermes.write(hermes.home.join("config.yaml"), format!("{model}\n{rest}\n"));
}

fn cost(hermes: &Hermes, model: &str, input: &str) -> Value {
    hermes.json(&["-z", input, "-m", model])["tokens"]["usd"].clone()
}

#[test]
fn the_catalogue_prices_known_models_by_tier_and_guesses_for_no_other() {
    let hermes = Hermes::unconfigured(as_told);
    use_provider(&hermes, "openai", &hermes.model.url(), "");
    for (model, input, usd) in [
        ("gpt-4o", "2000", json!(0.01375)),
        ("openai/GPT-4o-2024-08-06", "2000", json!(0.01375)),
        ("gpt-4o-2024-11-20", "2000", json!(0.01375)),
        ("gpt-4o-2024-05-13", "2000", json!(0.025)),
        ("gpt-5.5", "200000", json!(0.58)),
        ("gpt-5.5", "400000", json!(2.245)),
        ("gpt-4o-next", "2000", Value::Null),
        ("glm-5.2", "2000", Value::Null),
    ] {
        assert_eq!(cost(&hermes, model, input), usd, "{model}");
    }
    use_provider(
        &hermes,
        "openai",
        &hermes.model.url(),
        "pricing: {gpt-4o: {input: 1, output: 1}}",
    );
    assert_eq!(cost(&hermes, "gpt-4o", "2000"), 0.003);
    // A local server that borrows the name.
    use_provider(&hermes, "custom", &hermes.model.url(), "");
    assert_eq!(cost(&hermes, "gpt-4o", "2000"), Value::Null);
}

#[test]
fn what_openrouter_says_that_a_reply_cost_outranks_all_but_the_config() {
    let usage = json!({"prompt_tokens": 1000, "completion_tokens": 1000, "cost": 0.5});
    let hermes = Hermes::unconfigured(move |_| counted(usage.clone()));
    for (provider, rest, usd) in [
        ("openrouter", "", json!(0.5)),
        ("openrouter", "pricing: {some-model: {input: 1, output: 1}}", json!(0.002)),
        ("custom", "", Value::Null),
    ] {
        use_provider(&hermes, provider, &hermes.model.url(), rest);
        assert_eq!(cost(&hermes, "some-model", "go"), usd);
    }
}

/// A server with a list of prices. Returns its base URL, and how often it was asked for the list.
fn price_server(models: Value) -> (String, Arc<AtomicUsize>) {
    let asked = Arc::new(AtomicUsize::new(0));
    let count = asked.clone();
    let list = async move || {
        count.fetch_add(1, Ordering::SeqCst);
        axum::Json(json!({"data": models}))
    };
    let choice = json!({"message": {"content": "hi"}, "finish_reason": "stop"});
    let usage = json!({"prompt_tokens": 30_000, "completion_tokens": 1000});
    let reply = async move || axum::Json(json!({"choices": [choice], "usage": usage}));
    let router = Router::new().route("/v1/models", get(list)).fallback(reply);
    (crate::setup::serve(router), asked)
}

#[test]
fn a_providers_list_is_asked_for_once_and_only_for_a_budget() {
    let dearer = json!([{"min_prompt_tokens": 20_000, "prompt": "0.000002"}]);
    let (url, asked) = price_server(json!([
        {"id": "flat", "pricing": {"prompt": "0.000001", "completion": "0.00001"}},
        {"id": "tiered", "pricing": {"prompt": "0.000001", "completion": "0.00001", "overrides": dearer}},
        {"id": "router", "pricing": {"prompt": "-1", "completion": "-1"}},
    ]));
    let hermes = Hermes::unconfigured(as_told);
    use_provider(&hermes, "custom", &url, "");
    assert_eq!((cost(&hermes, "flat", "go"), asked.load(Ordering::SeqCst)), (Value::Null, 0));

    use_provider(&hermes, "custom", &url, "budget: {day: {usd: 5}}");
    assert_eq!(cost(&hermes, "flat", "go"), 0.04);
    hermes.crash_and_restart();
    assert_eq!(cost(&hermes, "tiered", "go"), 0.07);
    assert_contains(&hermes.run(&["-z", "go", "-m", "router"]).fails(1), "none is known");
    assert_eq!(asked.load(Ordering::SeqCst), 1);
}

#[test]
fn a_listed_window_decides_when_to_compact_unless_the_config_has_one() {
    for (rest, compacts) in [("", true), ("context_length: 500000", false)] {
        let (url, _) = price_server(json!([{"id": "small", "context_length": 32_000}]));
        let hermes = Hermes::unconfigured(as_told);
        use_provider(&hermes, "custom", &url, rest);
        let mut rpc = hermes.rpc();
        rpc.call("model.list", json!({}));
        let session = rpc.session_with(json!({"model": "small"}));
        for _ in 0..6 {
            rpc.turn(&session, &"word ".repeat(3000));
        }
        assert_eq!(!rpc.seen(json!({"type": "compacted"})).is_empty(), compacts);
    }
}
