//! Ollama, whose compatible API cuts a request that is too long without saying so.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::http::StatusCode;
use axum::routing::{get, post};

use crate::setup::serve;
use crate::support::*;

type Requests = Arc<Mutex<Vec<Value>>>;

/// Answers whatever it is sent, as Ollama does once it has dropped what does not fit.
fn compatible_api() -> Router {
    chat_completions("fp_ollama")
}

fn chat_completions(fingerprint: &str) -> Router {
    let choice = json!({"message": {"content": "compatible"}, "finish_reason": "stop"});
    let reply = json!({"system_fingerprint": fingerprint, "choices": [choice]});
    Router::new().route("/v1/chat/completions", post(async move || axum::Json(reply)))
}

/// A profile whose server is Ollama, with a window of this many bytes, and its native requests.
fn ollama(window: usize) -> (Hermes, Requests) {
    let requests = Requests::default();
    let seen = requests.clone();
    let chat = async move |axum::Json(request): axum::Json<Value>| {
        seen.lock().unwrap().push(request.clone());
        if request["truncate"] == false && request.to_string().len() > window {
            let error = json!({"error": "the input length exceeds the context length"});
            return (StatusCode::BAD_REQUEST, error.to_string());
        }
        let function = json!({"name": "terminal", "arguments": {"command": "echo $((6 * 7))"}});
        let pieces = match request["messages"].items().last().unwrap()["role"].text() {
            "tool" => [json!({"content": "nat"}), json!({"content": "ive"})],
            _ => [json!({"thinking": "hm"}), json!({"tool_calls": [{"function": function}]})],
        };
        let [first, second] = pieces.map(|message| json!({"message": message, "done": false}));
        let last =
            json!({"done": true, "done_reason": "stop", "prompt_eval_count": 9, "eval_count": 2});
        (StatusCode::OK, format!("{first}\n{second}\n{last}\n"))
    };
    let router = compatible_api()
        .route("/api/ps", get(async || axum::Json(json!({"models": []}))))
        .route("/api/chat", post(chat));
    (profile(router), requests)
}

fn profile(router: Router) -> Hermes {
    profile_at(&serve(router))
}

/// The router is reached as an HTTP proxy, since a real Ollama may hold the port on this machine.
fn profile_on_ollamas_port(router: Router) -> Hermes {
    let hermes = profile_at("http://ollama.invalid:11434/v1");
    hermes.write(hermes.home.join(".env"), format!("HTTP_PROXY={}\n", serve(router)));
    hermes
}

fn profile_at(url: &str) -> Hermes {
    let hermes = Hermes::unconfigured(|_| Reply::text("unused"));
    let config = format!(
        "model: {{provider: lab, default: qwen, max_tokens: 500}}
providers:
  lab: {{base_url: '{url}', extra_body: {{temperature: 0.5}}}}"
    );
    hermes.write(hermes.home.join("config.yaml"), config);
    hermes
}

#[test]
fn ollama_is_recognised_and_gets_calls_results_and_reasoning_in_its_own_dialect() {
    let (hermes, requests) = ollama(usize::MAX);
    assert_eq!(hermes.run(&["-z", "multiply"]).ok().trim(), "native");
    let last = requests.lock().unwrap().pop().unwrap();
    assert!(last["truncate"] == false && last["shift"] == false);
    assert_eq!(last["options"], json!({"num_predict": 500, "temperature": 0.5}));
    let [.., task, reply, result] = last["messages"].items() else { panic!("{last}") };
    assert_contains(task["content"].text(), "multiply");
    assert_eq!(reply["thinking"], "hm");
    assert_eq!(reply["tool_calls"][0]["function"]["arguments"]["command"], "echo $((6 * 7))");
    assert_eq!(result["tool_name"], "terminal");
    assert_contains(result["content"].text(), "42");
}

#[test]
fn a_request_that_cannot_fit_the_window_fails_and_names_the_fix() {
    let (hermes, _) = ollama(1000);
    assert_contains(&hermes.run(&["-z", "multiply"]).fails(1), "OLLAMA_CONTEXT_LENGTH");
}

#[test]
fn a_proxy_without_the_native_api_is_still_used() {
    assert_eq!(profile(compatible_api()).run(&["-z", "hello"]).ok().trim(), "compatible");
}

#[test]
fn a_proxy_that_answers_bad_gateway_for_the_native_api_is_still_used() {
    let router = compatible_api().route("/api/ps", get(async || StatusCode::BAD_GATEWAY));
    assert_eq!(profile(router).run(&["-z", "hello"]).ok().trim(), "compatible");
}

#[test]
fn a_proxy_that_answers_bad_gateway_is_not_probed_before_every_request() {
    // The port causes one probe, and Ollama's fingerprint one more.
    for (fingerprint, expected) in [("fp_other", 1), ("fp_ollama", 2)] {
        let probes = Arc::new(AtomicUsize::new(0));
        let counter = probes.clone();
        let loaded = async move || {
            counter.fetch_add(1, Ordering::SeqCst);
            StatusCode::BAD_GATEWAY
        };
        let router = chat_completions(fingerprint).route("/api/ps", get(loaded));
        let hermes = profile_on_ollamas_port(router);
        for _ in 0..3 {
            assert_eq!(hermes.run(&["-z", "hello"]).ok().trim(), "compatible");
        }
        assert_eq!(probes.load(Ordering::SeqCst), expected, "{fingerprint}");
    }
}

#[test]
fn an_ollama_that_was_still_starting_is_recognised_by_its_first_reply() {
    static PROBES: AtomicUsize = AtomicUsize::new(0);
    let loaded = async || match PROBES.fetch_add(1, Ordering::SeqCst) {
        0 => (StatusCode::SERVICE_UNAVAILABLE, ""),
        _ => (StatusCode::OK, r#"{"models": []}"#),
    };
    let reply = json!({"message": {"content": "native"}, "done": true, "done_reason": "stop"});
    let router = compatible_api()
        .route("/api/ps", get(loaded))
        .route("/api/chat", post(async move || format!("{reply}\n")));
    assert_eq!(profile_on_ollamas_port(router).run(&["-z", "hello"]).ok().trim(), "native");
}

#[test]
fn an_explicit_api_mode_is_kept() {
    let (hermes, _) = ollama(usize::MAX);
    hermes.run(&["config", "set", "providers.lab.api_mode", "chat_completions"]).ok();
    assert_eq!(hermes.run(&["-z", "hello"]).ok().trim(), "compatible");
}
