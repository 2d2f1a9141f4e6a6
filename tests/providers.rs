//! Reaching a provider: set-up, keys, refusals and retries.

mod key_command;

use std::net::TcpListener;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::support::*;

const OTHER_KEY: &str = "sk-other-9876543210fedcba";

/// Gives these replies in turn, and the last one from then on.
pub fn in_turn(replies: impl Into<Vec<Reply>>) -> impl Fn(&Request) -> Reply + Send + Sync {
    let (replies, next) = (replies.into(), AtomicUsize::new(0));
    move |_| replies[next.fetch_add(1, Ordering::SeqCst).min(replies.len() - 1)].clone()
}

fn answering() -> Model {
    Model::new(|_| Reply::text("hello"))
}

fn closed_url() -> String {
    format!("http://{}/v1", TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap())
}

fn point_at(hermes: &Hermes, url: &str) {
    hermes
        .write(hermes.home.join("config.yaml"), format!("model:\n  default: m\n  base_url: {url}"));
}

#[test]
fn a_key_alone_is_enough_in_the_environment_or_in_dotenv() {
    let hermes = Hermes::unconfigured(|_| Reply::text("hello"));
    let url = hermes.model.url();
    let env = [("OPENAI_API_KEY", KEY), ("OPENAI_BASE_URL", &url)];
    assert_eq!(hermes.command(&["-z", "one"]).envs(env).run().ok().trim(), "hello");
    let request = hermes.model.last("one");
    assert_eq!((request.key(), request.model.as_str()), (Some(KEY), "gpt-6.2-sol"));

    let dotenv = format!("OPENROUTER_API_KEY={OTHER_KEY}\nOPENROUTER_BASE_URL={url}\n");
    hermes.write(hermes.home.join(".env"), dotenv);
    hermes.run(&["-z", "two"]).ok();
    assert_eq!(hermes.model.last("two").key(), Some(OTHER_KEY));
    assert_contains(&hermes.model.last("two").model, "anthropic/");
}

#[test]
fn a_missing_or_unknown_provider_says_what_to_type() {
    let hermes = Hermes::unconfigured(|_| Reply::text("hello"));
    for command in ["-z", "spawn"] {
        assert_contains(&hermes.run(&[command, "hi"]).fails(1), "config set OPENROUTER_API_KEY");
    }
    hermes.configure("");
    let error = hermes.run(&["-z", "hi", "--provider", "opnai"]).fails(1);
    assert_contains(&error, "unknown provider \"opnai\"");
    assert!(hermes.model.requests().is_empty());
}

#[test]
fn provider_keys_do_not_go_to_a_custom_server() {
    let hermes = Hermes::unconfigured(|_| Reply::text("hello"));
    point_at(&hermes, &hermes.model.url());
    let keys = [("OPENAI_API_KEY", KEY), ("OPENROUTER_API_KEY", OTHER_KEY)];
    hermes.command(&["-z", "hi"]).envs(keys).run().ok();
    assert_eq!(hermes.model.last("hi").headers.get("authorization"), None);
}

#[test]
fn subagents_routed_elsewhere_carry_only_their_own_key() {
    let (hermes, elsewhere) = (Hermes::new(|_| Reply::text("hello")), answering());
    let route = format!("delegation:\n  model: small\n  base_url: {}\n", elsewhere.url());
    hermes.configure(&route);
    hermes.wait(&hermes.spawn("keyless"));
    assert_eq!(elsewhere.last("keyless").key(), None);

    hermes.configure(&format!("{route}  provider: openai\n  api_key: {OTHER_KEY}"));
    hermes.wait(&hermes.spawn("keyed"));
    let request = elsewhere.last("keyed");
    assert_eq!((request.key(), request.model.as_str()), (Some(OTHER_KEY), "small"));
    hermes.run(&["-z", "root"]).ok();
    assert_eq!(hermes.model.last("root").key(), Some(KEY));
}

#[test]
fn a_redirect_is_followed_only_within_the_server() {
    let elsewhere = answering();
    let target = format!("{}/chat/completions", elsewhere.url());
    let hermes = Hermes::new(move |request| match request.path.as_str() {
        "/moved/chat/completions" => Reply::text("hello"),
        _ if request.is("near") => {
            Reply::error(308, "").header("location", "/moved/chat/completions")
        }
        _ => Reply::error(307, "").header("location", &target),
    });
    assert_eq!(hermes.run(&["-z", "near"]).ok().trim(), "hello");
    assert_contains(&hermes.run(&["-z", "far"]).fails(1), &elsewhere.url());
    assert!(elsewhere.requests().is_empty());
}

#[test]
fn the_proxy_is_that_of_the_client_and_not_of_the_daemon() {
    let hermes = Hermes::unconfigured(|_| Reply::text("hello"));
    point_at(&hermes, "http://model.invalid/v1");
    hermes.command(&["daemon", "start"]).env("http_proxy", closed_url()).run().ok();
    hermes.command(&["-z", "hi"]).env("HTTP_PROXY", hermes.model.url()).run().ok();
    assert_eq!(hermes.model.last("hi").path, "http://model.invalid/v1/chat/completions");
}

#[test]
fn a_refused_key_fails_at_once_and_is_not_shown() {
    let hermes = Hermes::new(|_| Reply::error(401, &format!("Incorrect API key: {KEY}")));
    let error = hermes.run(&["-z", "hi"]).fails(1);
    for part in ["401", "Incorrect API key", "hermes config set model.api_key"] {
        assert_contains(&error, part);
    }
    assert_lacks(&(error + &hermes.log()), KEY);
    assert_eq!(hermes.model.requests().len(), 1);
}

#[test]
fn a_key_that_was_mangled_by_pasting_is_never_sent() {
    let hermes = Hermes::unconfigured(|_| Reply::text("hello"));
    let env =
        [("OPENAI_API_KEY", "sk\u{2011}0123456789"), ("OPENAI_BASE_URL", &hermes.model.url())];
    let error = hermes.command(&["-z", "hi"]).envs(env).run().fails(1);
    assert_contains(&error, "OPENAI_API_KEY");
    assert_lacks(&error, "0123456789");
    assert!(hermes.model.requests().is_empty());
}

#[test]
fn an_unknown_model_or_an_empty_account_is_not_retried() {
    let quota = json!({"error": {"type": "insufficient_quota", "message": "Check your plan"}});
    let hermes = Hermes::new(move |request| match request.is("typo") {
        true => Reply::error(404, "No such model"),
        false => Reply::raw([quota.to_string()]).status(429),
    });
    assert_contains(&hermes.run(&["-z", "typo"]).fails(1), "404 Not Found: No such model");
    assert_contains(&hermes.run(&["-z", "broke"]).fails(1), "out of credit");
    assert_eq!(hermes.model.requests().len(), 2);
}

#[test]
fn a_refused_first_connection_fails_and_names_the_server() {
    let (hermes, url) = (Hermes::unconfigured(|_| Reply::text("hello")), closed_url());
    point_at(&hermes, &url);
    let error = hermes.run(&["-z", "hi"]).fails(1);
    for part in [&url, "refused", "model.base_url"] {
        assert_contains(&error, part);
    }
}

#[test]
fn once_a_session_has_had_a_reply_lost_connections_are_retried() {
    let lost = Reply::hang_up();
    let replies = [Reply::text("one"), lost.clone(), lost, Reply::text("two")];
    let hermes = Hermes::with_config("agent:\n  api_max_retries: 0", in_turn(replies));
    let mut rpc = hermes.rpc();
    let session = rpc.session();
    assert_eq!(rpc.turn(&session, "first")["answer"], "one");
    assert_eq!(rpc.turn(&session, "second")["answer"], "two");
}

#[test]
fn ten_rate_limits_and_an_outage_cost_only_time_and_show_as_events() {
    let mut replies = vec![Reply::error(429, "Slow down").header("retry-after", "0.01"); 10];
    replies.extend([Reply::error(503, "Back soon"), Reply::text("hello")]);
    let hermes = Hermes::new(in_turn(replies));
    let mut rpc = hermes.rpc();
    let session = rpc.session();
    assert_eq!(rpc.turn(&session, "hi")["answer"], "hello");

    let retries = rpc.seen(json!({"type": "model_retry"}));
    assert_eq!(retries.len(), 11);
    assert!(retries.iter().all(|retry| retry["wait_seconds"].as_f64() >= Some(0.01)));
    assert_contains(retries[0]["error"].text(), "429 Too Many Requests: Slow down");
    assert_contains(retries[10]["error"].text(), "503");
    let requests = hermes.model.requests();
    assert!(requests.iter().all(|request| request.body == requests[0].body));
}
