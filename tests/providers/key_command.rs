//! Keys that a program gives, and `config check`, which tries a config as a session would.

use crate::support::*;

/// `$HOME/token` is what the command prints, and `$HOME/asked` has a line for each time it ran.
const COMMAND: &str = "echo >> ~/asked; cat ~/token";

fn user(command: &str, script: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Hermes {
    let hermes = Hermes::unconfigured(script);
    let config = format!("model:\n  default: m\n  base_url: {}\n", hermes.model.url());
    hermes.write(hermes.home.join("config.yaml"), config);
    hermes.run(&["config", "set", "model.key_command", command]).ok();
    hermes.write(hermes.user_home.join("token"), "first-token-0123\r\nlogin: me\n");
    hermes
}

fn times_asked(hermes: &Hermes) -> usize {
    hermes.read(hermes.user_home.join("asked")).len()
}

#[test]
fn many_agents_ask_once_and_again_when_the_key_has_expired() {
    let hermes = user(COMMAND, |request| match (request.is("later"), request.key()) {
        (false, Some("first-token-0123")) | (true, Some("second-token-0123")) => {
            Reply::text("done")
        }
        (_, key) => Reply::error(401, &format!("{key:?} has expired")),
    });
    hermes.run(&["spawn", "a", "b", "c", "--wait"]).ok();
    assert_eq!(times_asked(&hermes), 1);
    let error = hermes.run(&["-z", "later"]).fails(1);
    assert_contains(&error, "The key from `model.key_command` was refused");
    assert_lacks(&error, "first-token");

    hermes.write(hermes.user_home.join("token"), "second-token-0123");
    hermes.run(&["spawn", "later a", "later b", "--wait"]).ok();
    assert_eq!(times_asked(&hermes), 3);
    assert_lacks(&hermes.log(), "-token-0123");
}

#[test]
fn a_command_that_gives_no_key_is_an_error_that_says_why() {
    for (command, cause) in [
        (
            "cat ~/token; echo 'The vault is locked' >&2; exit 3",
            "exit status: 3): The vault is locked",
        ),
        ("no-such-vault show", "not found"),
        ("true", "printed no key"),
        ("echo '{\"token\": \"first-token-0123\"}'", "must be the key alone"),
        ("yes", "more than 64 KiB"),
    ] {
        let hermes = user(command, |_| Reply::text("done"));
        for error in
            [hermes.run(&["-z", "go"]).fails(1), hermes.run(&["config", "check"]).exits(1).stdout]
        {
            assert_contains(&error, "`model.key_command`");
            assert_contains(&error, cause);
            assert_lacks(&error, "first-token");
        }
        assert!(hermes.model.requests().is_empty());
    }
}

#[test]
fn a_login_that_lapses_in_mid_work_pauses_it() {
    let hermes = user(COMMAND, |request| match (request.step(), request.key()) {
        (0, _) => Reply::shell("rm ~/token"),
        (_, Some("second-token-0123")) => Reply::text("done"),
        _ => Reply::error(401, "expired"),
    });
    let outcome = hermes.run(&["-z", "go", "--yolo", "--json"]).json();
    assert_eq!(outcome["status"], "paused");
    hermes.write(hermes.user_home.join("token"), "second-token-0123");
    hermes.run(&["resume", "--all"]).ok();
    assert_contains(&hermes.run(&["wait", outcome["session_id"].text()]).ok(), "done");
}

#[test]
fn config_check_fails_where_no_session_can_start_and_its_fix_works() {
    let hermes = Hermes::unconfigured(|_| Reply::text("done"));
    let server = format!("default: m, base_url: '{}'", hermes.model.url());
    let check = |config: String| {
        hermes.write(hermes.home.join("config.yaml"), config);
        hermes.run(&["config", "check"]).exits(1).stdout
    };
    assert_contains(&check(String::new()), "hermes setup");
    assert_contains(&check("provider: groq".into()), "GROQ_API_KEY");
    assert_contains(
        &check(format!("model: {{{server}}}\nbudget: {{day: {{usd: 1}}}}")),
        "none is known",
    );
    assert!(!hermes.socket().exists());
    for provider in ["grooq", "our-gateway"] {
        let error = check(format!("model: {{provider: {provider}, {server}}}"));
        let fix = error.split("`hermes ").nth(1).unwrap().split('`').next().unwrap();
        hermes.run(&Vec::from_iter(fix.split(' '))).ok();
        hermes.run(&["config", "check"]).ok();
        hermes.run(&["-z", "go"]).ok();
    }
}

#[test]
fn a_commands_key_is_masked_if_an_agent_prints_it() {
    let hermes = user(COMMAND, |request| match request.step() {
        0 => Reply::shell("head -1 ~/token"),
        _ => Reply::text("done"),
    });
    hermes.run(&["-z", "go"]).ok();
    let result = hermes.model.last("go").last_text();
    assert_contains(&result, "redacted");
    assert_lacks(&result, "first-token");
}
