//! Keys and other secrets: where they may go, and what becomes of them in a crash or a restart.

mod secrets;

use std::path::Path;

use crate::support::*;

const SHELL_KEY: &str = "sk-only-in-the-shell-4711";
const TOKEN: &str = "ghp_deploy_token_0815";

/// The key is in no file: only the client's environment can bring it.
fn keyless(script: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Hermes {
    let hermes = Hermes::unconfigured(script);
    hermes.write(
        hermes.home.join("config.yaml"),
        "model:\n  default: test-model\n  provider: openai\n",
    );
    hermes.write(hermes.home.join(".env"), format!("OPENAI_BASE_URL={}\n", hermes.model.url()));
    hermes
}

fn with_secrets(hermes: &Hermes, args: &[&str]) -> Output {
    hermes.command(args).env("OPENAI_API_KEY", SHELL_KEY).env("DEPLOY_TOKEN", TOKEN).run().exits(0)
}

/// Waits at the gate, then saves the token that its command sees.
fn saves_the_token(gate: &Gate) -> impl Fn(&Request) -> Reply + use<> {
    let gate = gate.clone();
    move |request| match request.step() {
        0 => Reply::shell("printf %s \"$DEPLOY_TOKEN\" > token").after(&gate),
        _ => Reply::text("done"),
    }
}

fn files_that_hold(folder: &Path, secret: &str) -> String {
    let mut grep = std::process::Command::new("grep");
    grep.args(["-rlaF", secret]).arg(folder).run().stdout
}

#[test]
fn keys_reach_no_command_journal_log_event_or_model() {
    let hermes = Hermes::new(|request| match request.step() {
        0 => Reply::shell(
            "env > env.txt; cat /proc/$PPID/environ >> env.txt; export COPY=$DEPLOY_TOKEN",
        )
        .and_shell("cat $HOME/.hermes/config.yaml $HOME/.hermes/.env"),
        _ => Reply::text("done"),
    });
    let bot = "123456:bot-token-from-dotenv";
    hermes.write(hermes.home.join(".env"), format!("TELEGRAM_BOT_TOKEN={bot}\n"));
    let session = with_secrets(&hermes, &["-z", "snoop", "--json"]).json()["session_id"].take();

    let events = hermes.rpc().call("session.events", json!({"session_id": session})).to_string();
    let sent = hermes.model.last("snoop").body.to_string();
    assert_contains(&sent, "TELEGRAM_BOT_TOKEN");
    assert_contains(&hermes.read("env.txt"), TOKEN);
    for secret in [KEY, SHELL_KEY, bot, TOKEN] {
        assert!(secret == TOKEN || !hermes.read("env.txt").contains(secret));
        assert_lacks(&events, secret);
        assert_lacks(&sent, secret);
        for folder in ["sessions", "logs", "run"] {
            assert_eq!(files_that_hold(&hermes.home.join(folder), secret), "", "{secret}");
        }
    }
}

#[test]
fn a_key_in_a_steer_a_title_or_a_refusal_is_masked_even_after_a_crash() {
    let hermes = Hermes::new(|request| match request.step() {
        0 => Reply::shell("rm -rf build"),
        _ => Reply::text("done"),
    });
    let mut rpc = hermes.rpc();
    let session = rpc.session();
    let id = rpc.spawn(&session, &["tidy"]).remove(0);
    let asked = rpc.wait_for(json!({"type": "approval_requested"}))["approval"].take();
    hermes.crash_and_restart();

    let words = format!("the key is {KEY}");
    hermes.run(&["steer", &id, &words]).ok();
    hermes.rpc().call("session.update", json!({"session_id": session, "title": words}));
    hermes.run(&["deny", asked["approval_id"].text(), &words]).ok();
    assert_eq!(hermes.wait(&id)["status"], "completed");
    assert_contains(&hermes.model.last("tidy").last_text(), "the key is [redacted:api_key]");
    assert_eq!(files_that_hold(&hermes.home.join("sessions"), KEY), "");
}

#[test]
fn a_restart_hands_over_the_secrets_that_are_only_in_memory() {
    let gate = Gate::new();
    let hermes = keyless(saves_the_token(&gate));
    let id = with_secrets(&hermes, &["spawn", "deploy", "--json"]).json()["subagent_ids"][0].take();
    gate.wait_reached(1);
    hermes.run(&["daemon", "restart"]).ok();
    gate.open();

    assert_eq!(hermes.wait(id.text())["status"], "completed");
    assert_eq!(hermes.model.last("deploy").key(), Some(SHELL_KEY));
    assert_eq!(hermes.read("token"), TOKEN);
    assert_eq!(files_that_hold(&hermes.user_home, SHELL_KEY), "");
}

#[test]
fn after_a_crash_work_without_its_key_pauses_until_a_client_brings_that_key() {
    let gate = Gate::new();
    let hermes = keyless(saves_the_token(&gate));
    let spawned = with_secrets(&hermes, &["spawn", "deploy", "--json"]);
    assert_contains(&spawned.stderr, "OPENAI_API_KEY");
    let id = spawned.json()["subagent_ids"][0].take();
    gate.wait_reached(1);
    hermes.crash_and_restart();
    gate.open();

    let pause = hermes.rpc().wait_status(id.text(), "paused")["pause"].take();
    assert_eq!(pause["cause"], "key_missing");
    assert_contains(pause["reason"].text(), "OPENAI_API_KEY");
    let look = hermes.command(&["list"]).env("OPENAI_API_KEY", "sk-of-another-account").run().ok();
    assert_contains(&look, "paused");
    assert_eq!(hermes.model.requests().len(), 1);

    with_secrets(&hermes, &["list"]);
    assert_eq!(hermes.wait(id.text())["status"], "completed");
    assert!(hermes.model.requests().iter().all(|request| request.key() == Some(SHELL_KEY)));
    assert_eq!(hermes.read("token"), TOKEN);
}

#[test]
fn after_a_crash_the_model_is_told_which_secrets_are_missing() {
    let gate = Gate::new();
    let hermes = Hermes::new(saves_the_token(&gate));
    let spawned = with_secrets(&hermes, &["spawn", "deploy", "--json"]);
    assert_lacks(&spawned.stderr, "OPENAI_API_KEY");
    gate.wait_reached(1);
    hermes.crash_and_restart();
    gate.open();

    hermes.wait(spawned.json()["subagent_ids"][0].text());
    let request = hermes.model.last("deploy");
    assert_contains(
        &[request.texts(Role::User), request.texts(Role::Tool)].concat().concat(),
        "DEPLOY_TOKEN",
    );
    assert_eq!(hermes.read("token"), "");
}

#[test]
fn a_client_that_comes_to_wait_after_a_crash_brings_the_secrets_back() {
    let gate = Gate::new();
    let hermes = Hermes::new(saves_the_token(&gate));
    let id = with_secrets(&hermes, &["spawn", "deploy", "--json"]).json()["subagent_ids"][0].take();
    gate.wait_reached(1);
    hermes.run(&["pause", id.text()]).ok();
    hermes.crash_and_restart();
    gate.open();

    let client = hermes.command(&["wait", id.text()]).env("DEPLOY_TOKEN", TOKEN).start();
    client.wait_for("paused");
    hermes.run(&["resume", id.text()]).ok();
    client.finish().ok();
    assert_eq!(hermes.read("token"), TOKEN);
}

#[test]
fn work_without_its_key_goes_on_with_one_that_is_saved_later() {
    let gate = Gate::new();
    let hermes = keyless(saves_the_token(&gate));
    let id = with_secrets(&hermes, &["spawn", "deploy", "--json"]).json()["subagent_ids"][0].take();
    gate.wait_reached(1);
    hermes.crash_and_restart();
    gate.open();
    hermes.rpc().wait_status(id.text(), "paused");

    hermes.run(&["config", "set", "OPENAI_API_KEY", KEY]).ok();
    hermes.run(&["resume", "--all"]).ok();
    assert_eq!(hermes.wait(id.text())["status"], "completed");
    assert_eq!(hermes.model.last("deploy").key(), Some(KEY));
}
