//! `hermes setup`, against the scripted model and fakes of local servers.

use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use axum::Router;
use axum::routing::{get, post};
use nix::sys::signal::Signal;

use crate::support::*;

const NEW_KEY: &str = "sk-typed-9876543210fedcba";

fn capable(request: &Request) -> Reply {
    match request.step() {
        0 if request.offers("check_in") => Reply::call("check_in", json!({"word": "ready"})),
        _ => Reply::text("hello from the model"),
    }
}

/// A server with one model that calls tools, and one route of its own. Returns its base URL.
fn local_server(route: &'static str, own: impl Fn() -> Value + Send + Sync + 'static) -> String {
    let call = json!({"id": "a", "function": {"name": "check_in", "arguments": "{}"}});
    let choice = json!({"message": {"tool_calls": [call]}, "finish_reason": "tool_calls"});
    let own = Arc::new(own);
    let router = Router::new()
        .route(route, get(async move || axum::Json(own())))
        .route("/v1/models", get(async || axum::Json(json!({"data": [{"id": "qwen"}]}))))
        .route(
            "/v1/chat/completions",
            post(async move || axum::Json(json!({"choices": [choice]}))),
        );
    serve(router)
}

/// Returns the server's base URL.
pub fn serve(router: Router) -> String {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/v1", listener.local_addr().unwrap());
    listener.set_nonblocking(true).unwrap();
    std::thread::spawn(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async {
            axum::serve(tokio::net::TcpListener::from_std(listener).unwrap(), router).await
        })
    });
    url
}

#[track_caller]
fn reply(pty: &Pty, question: &str, answer: &str) {
    pty.wait_until(question, |window| {
        window.trim_end().lines().last().is_some_and(|last| last.contains(question))
    });
    pty.enter(answer);
}

#[test]
fn a_first_chat_offers_setup_and_then_works_with_a_key_that_was_never_shown() {
    let hermes = Hermes::unconfigured(capable);
    let mut chat = hermes.terminal(&[]);
    reply(&chat, "Set one up now?", "");
    reply(&chat, "Choice", "custom");
    reply(&chat, "Base URL", &hermes.model.url());
    reply(&chat, "API key", NEW_KEY);
    reply(&chat, "Model [test-model]", "");
    reply(&chat, "Daily cap", "");
    eventually("the chat", || chat.screen().bracketed_paste());
    chat.enter("greet");
    chat.wait_for("hello from the model");
    chat.press(Pty::CTRL_D);
    chat.exits(0);

    assert_eq!(hermes.model.last("check_in").last_result(), json!({"ok": true}));
    assert_eq!(hermes.model.last("greet").key(), Some(NEW_KEY));
    for text in [chat.raw(), hermes.read(hermes.home.join("config.yaml")), hermes.log()] {
        assert_lacks(&text, NEW_KEY);
    }
    assert_eq!(hermes.home.join(".env").metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn a_named_provider_replaces_the_old_server_and_keeps_the_rest_of_the_file() {
    let hermes = Hermes::with_config("# mine\nagent:\n  max_turns: 7", capable);
    let service = Model::new(capable);
    hermes.write(hermes.home.join(".env"), format!("OPENROUTER_BASE_URL={}\n", service.url()));
    hermes.command(&["setup"]).run_with_input(format!("openrouter\n{NEW_KEY}\n1\n")).ok();

    hermes.run(&["-z", "greet"]).ok();
    assert!(service.requests().iter().all(|request| request.key() == Some(NEW_KEY)));
    assert_eq!((service.requests().len(), hermes.model.requests().len()), (3, 0));
    let config = hermes.read(hermes.home.join("config.yaml"));
    assert_contains(&config, "# mine\nagent:\n  max_turns: 7");
    assert_lacks(&config, KEY);
    assert_contains(
        &hermes.read(hermes.home.join(".env")),
        &format!("OPENROUTER_API_KEY={NEW_KEY}"),
    );
}

#[test]
fn the_old_key_is_kept_for_its_own_server_and_sent_to_no_other() {
    let (hermes, other) = (Hermes::new(capable), Model::new(capable));
    for (model, key) in [(&hermes.model, Some(KEY)), (&other, None)] {
        hermes.command(&["setup"]).run_with_input(format!("custom\n{}\n\n\n", model.url())).ok();
        hermes.run(&["-z", "greet"]).ok();
        assert_eq!(Vec::from_iter(model.requests().iter().map(|request| request.key())), [key; 3]);
    }
}

#[test]
fn a_daily_cap_is_offered_in_dollars_only_where_the_price_is_known() {
    for (pricing, answers, unit, amount) in [
        ("pricing: {test-model: {input: 1, output: 2}}", "-3\nlots\n$7.50\n", "usd", json!(7.5)),
        ("", "$5\n2M\n", "tokens", json!(2_000_000)),
        ("", "none\n", "tokens", Value::Null),
    ] {
        let hermes = Hermes::with_config(pricing, capable);
        let answers = format!("custom\n{}\n\n\n{answers}", hermes.model.url());
        hermes.command(&["setup"]).run_with_input(answers).ok();
        let config = hermes.read(hermes.home.join("config.yaml"));
        match amount {
            Value::Null => assert_lacks(&config, "budget"),
            amount => assert_contains(&config, &format!("day:\n    {unit}: {amount}")),
        }
    }
}

#[test]
fn a_failed_test_says_why_and_saves_nothing() {
    for (reply, why) in [
        (Reply::text("I have no tools."), "did not call the tool"),
        (Reply::error(401, &format!("bad key {NEW_KEY}")), "refused"),
    ] {
        let hermes = Hermes::unconfigured(move |_| reply.clone());
        let answers = format!("custom\n{}\n{NEW_KEY}\n\nquit\n", hermes.model.url());
        let said = hermes.command(&["setup"]).run_with_input(answers).fails(1);
        assert_contains(&said, why);
        assert_lacks(&said, NEW_KEY);
        assert!(!hermes.home.join("config.yaml").exists() && !hermes.home.join(".env").exists());
    }
}

#[test]
fn leaving_at_any_question_changes_nothing_and_restores_the_echo() {
    let hermes = Hermes::new(capable);
    let before = hermes.read(hermes.home.join("config.yaml"));
    let answers = ["custom\n".into(), hermes.model.url() + "\n", format!("{NEW_KEY}\n")];
    for given in 0..=answers.len() {
        let said = hermes.command(&["setup"]).run_with_input(answers[..given].concat()).fails(1);
        assert_contains(&said, "nothing was changed");
    }
    for by_signal in [true, false] {
        let mut setup = hermes.terminal(&["setup"]);
        reply(&setup, "Choice", "openai");
        setup.wait_for("API key");
        if by_signal {
            setup.signal(Signal::SIGTERM)
        } else {
            setup.press(Pty::CTRL_C)
        }
        setup.exits(130);
    }
    assert_eq!(hermes.read(hermes.home.join("config.yaml")), before);
    assert!(!hermes.home.join(".env").exists());
}

#[test]
fn ollama_is_found_and_its_small_window_is_caught_until_it_is_raised() {
    let window = Arc::new(AtomicU64::new(4096));
    let served = window.clone();
    let url = local_server(
        "/api/ps",
        move || json!({"models": [{"name": "qwen:latest", "context_length": served.load(Ordering::SeqCst)}]}),
    );
    let hermes = Hermes::unconfigured(capable);
    let mut command = hermes.command(&["setup"]);
    command.env("HERMES_LOCAL_SERVERS", &url);
    let mut setup = Pty::start(command, 120, 40);
    assert_contains(&setup.wait_for("Choice"), &format!("Ollama       running at {url}, 1 model"));
    setup.enter("");
    reply(&setup, "Model [qwen]", "");
    assert_contains(&setup.wait_for("What now?"), "OLLAMA_CONTEXT_LENGTH");
    assert!(!hermes.home.join("config.yaml").exists());

    window.store(65536, Ordering::SeqCst);
    setup.enter("test");
    setup.exits(0);
    assert_contains(&hermes.read(hermes.home.join("config.yaml")), "context_length: 65536");

    window.store(2048, Ordering::SeqCst);
    assert_contains(&hermes.run(&["doctor", "--online"]).ok(), "2048 tokens is too small");
}

#[test]
fn llama_cpp_and_lm_studio_are_told_apart_and_each_gets_its_own_fix() {
    let llama = local_server("/props", || json!({"default_generation_settings": {"n_ctx": 8192}}));
    let studio = local_server(
        "/api/v0/models",
        || json!({"data": [{"id": "qwen", "max_context_length": 131072, "loaded_context_length": 4096}]}),
    );
    let hermes = Hermes::unconfigured(capable);
    for (name, window, fix) in
        [("llama", 8192, "--ctx-size"), ("lm st", 4096, "again in LM Studio")]
    {
        let mut command = hermes.command(&["setup"]);
        command.env("HERMES_LOCAL_SERVERS", format!("{llama}, {studio}"));
        let said = command.run_with_input(format!("{name}\n\nsave\n")).exits(0).stderr;
        assert_contains(&said, &format!("{window} tokens is too small"));
        assert_contains(&said, fix);
    }
    assert_contains(&hermes.read(hermes.home.join("config.yaml")), &studio);
}
