//! A ChatGPT plan as the model's provider.

use std::os::unix::fs::PermissionsExt;

use super::service::{Service, TOKEN, assert_tokens_stay_home, visit};
use crate::support::*;

const LOGIN: [&str; 3] = ["auth", "login", "chatgpt"];

/// A new user. The model answers only to the service's current token, and to what a plan takes.
fn user(script: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> (Hermes, Service) {
    let service = Service::start();
    let checker = service.clone();
    let hermes = Hermes::unconfigured(move |request| {
        assert!(request.body.get("max_output_tokens").is_none());
        assert_eq!(request.body["tools"].column("type"), ["namespace"]);
        let mut calls = request.body["input"].items().iter().filter(|it| it["name"].is_string());
        assert!(calls.all(|call| call["namespace"] == request.body["tools"][0]["name"]));
        match checker.takes(request.key()) {
            true => script(request),
            false => Reply::error(401, &format!("{:?} is no good", request.key())),
        }
    });
    let (api, issuer) = (hermes.model.url(), &service.url);
    let variables = format!("HERMES_CHATGPT_URL={api}\nHERMES_CHATGPT_ISSUER={issuer}\n");
    hermes.write(hermes.home.join(".env"), variables);
    (hermes, service)
}

fn signed_in(script: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> (Hermes, Service) {
    let (hermes, service) = user(script);
    service.sign_in(&hermes, "chatgpt");
    (hermes, service)
}

#[test]
fn a_pasted_address_signs_in_and_the_tokens_reach_only_the_service() {
    let (hermes, service) = user(|request| match request.step() {
        0 => Reply::shell("tr -d '\"_' < ~/.hermes/logins.json")
            .and_call("read_file", json!({"path": "~/.hermes/logins.json"})),
        _ => Reply::text("done"),
    });
    let mut sign_in = service.open(hermes.command(&LOGIN));
    let asked = service.state().asked.clone();
    assert_eq!(asked["client_id"], "dynamic_agent_client");
    assert_eq!(asked["agent_name_hint"], "Hermes");
    assert!(asked["ext_agent_host_id"].starts_with("urn:uuid:"));
    assert!(asked["redirect_uri"].ends_with("/auth/callback"));
    sign_in.paste(&format!("what?\n  '{}'\r", sign_in.consent));
    let said = sign_in.exits(0);
    assert_contains(&said, "Signed in to chatgpt as user@example.com");
    assert_contains(&said, "Your plan does not list gpt-");

    assert_eq!(hermes.run(&["-z", "look", "--yolo"]).ok().trim(), "done");
    let results = hermes.model.last("look").texts(Role::Tool).join("\n");
    assert_contains(&results, "[redacted:refresh_token]");
    assert_contains(&results, "tools may not read");
    assert_tokens_stay_home(&hermes);
    let file = hermes.home.join("logins.json");
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let listed = hermes.json(&["auth", "list"]);
    assert_eq!(listed["logins"].column("status"), ["active"]);
    assert_lacks(&listed.to_string(), TOKEN);
    hermes.run(&["profile", "create", "copy", "--clone-all", "--no-alias"]).ok();
    assert!(!hermes.home.join("profiles/copy/logins.json").exists());

    hermes.run(&["auth", "logout", "chatgpt"]).ok();
    assert_eq!(service.state().revoked, [format!("{TOKEN}-r1")]);
    assert_lacks(&hermes.read(&file), TOKEN);
    assert_contains(&hermes.run(&["-z", "more"]).fails(1), "hermes auth login chatgpt");
}

#[test]
fn a_sign_in_that_is_denied_abandoned_or_not_ours_stores_nothing() {
    let (hermes, service) = user(|_| Reply::text("done"));
    let mut hosts = Vec::new();
    for (from, to, cause) in [
        ("code=yes", "error=access_denied&error_description=%1B[2Jno", "access was denied"),
        ("state=", "state=x", "wrong `state`"),
        ("&state=", "&other=", "wrong `state`"),
        ("code=yes", "code=yes&iss=http://127.0.0.1:1", "does not come from the service"),
        ("client_id=", "other=", "did not finish registering"),
        ("client_id=", "client_id=x", "invalid_grant"),
    ] {
        let sign_in = service.open(hermes.command(&LOGIN));
        assert_contains(&visit(&sign_in.consent.replace(from, to)), "not signed in");
        let said = sign_in.exits(1);
        assert_contains(&said, cause);
        assert_lacks(&said, "\x1b");
        hosts.push(service.state().asked["ext_agent_host_id"].clone());
    }
    assert!(hosts.iter().all(|host| *host == hosts[0]));
    assert_eq!(service.state().grants.len(), 1);
    for (claims, response, cause) in [
        (json!({"nonce": "old"}), json!({}), "not made for this sign-in"),
        (json!({"aud": "other"}), json!({}), "not made for this sign-in"),
        (json!({"exp": 1}), json!({}), "has expired"),
        (json!({}), json!({"scope": "openid email"}), "plan was not allowed"),
    ] {
        service.state().claims = claims;
        service.state().response = response;
        let sign_in = service.open(hermes.command(&LOGIN));
        visit(&sign_in.consent);
        assert_contains(&sign_in.exits(1), cause);
    }
    let mut abandoned = service.open(hermes.command(&LOGIN));
    abandoned.client.kill().unwrap();
    abandoned.client.wait().unwrap();
    assert!(!hermes.home.join("logins.json").exists());
    assert_eq!(hermes.json(&["auth", "list"])["logins"], json!([]));
    assert_contains(&hermes.run(&["auth", "login", "claude"]).stderr, "ANTHROPIC_API_KEY");
}

#[test]
fn many_agents_refresh_once_and_the_new_token_outlives_a_crash() {
    let (hermes, service) = signed_in(|_| Reply::text("done"));
    for round in 1..=2 {
        service.state().access = None;
        hermes.run(&["spawn", "a", "b", "c", "d", "e", "f", "--wait"]).ok();
        assert_eq!(service.refreshes(), round);
        hermes.crash_and_restart();
    }
    assert_tokens_stay_home(&hermes);
}

#[test]
fn a_token_near_its_end_is_replaced_first_and_an_outage_ends_no_login() {
    let (hermes, service) = signed_in(|_| Reply::text("done"));
    let file = hermes.home.join("logins.json");
    let mut logins: Value = serde_json::from_str(&hermes.read(&file)).unwrap();
    logins["logins"][0]["tokens"]["expires_at"] = 1.into();
    hermes.write(&file, format!("\u{feff}{logins}\r\n"));
    service.state().is_down = true;
    assert_contains(&hermes.run(&["-z", "go"]).fails(1), "cannot refresh the login");
    service.state().is_down = false;
    hermes.run(&["-z", "go"]).ok();
    assert_eq!((service.refreshes(), hermes.model.requests().len()), (1, 1));
}

#[test]
fn an_expired_login_pauses_work_until_the_same_account_signs_in() {
    let (hermes, service) = signed_in(|_| Reply::text("done"));
    service.end_login();
    let mut rpc = hermes.rpc();
    let session = rpc.session();
    let ids = rpc.spawn(&session, &["one", "two", "three"]);
    for id in &ids {
        let pause = rpc.wait_status(id, "paused")["pause"].take();
        assert_eq!(pause["cause"], "login");
        assert_contains(pause["reason"].text(), "`hermes auth login chatgpt`");
    }
    assert_eq!(service.refreshes(), 1);
    assert_eq!(hermes.json(&["auth", "list"])["logins"].column("status"), ["expired"]);
    hermes.crash_and_restart();

    service.state().claims = json!({"sub": "user-2"});
    let sign_in = service.open(hermes.command(&LOGIN));
    assert_eq!(service.state().asked["client_id"], "issued-client");
    visit(&sign_in.consent);
    assert_contains(&sign_in.exits(1), "another account");
    service.state().claims = Value::Null;
    assert_contains(&service.sign_in(&hermes, "chatgpt"), "Resumed 3 agents");
    ids.iter().for_each(|id| assert_eq!(hermes.wait(id)["status"], "completed"));
    assert_tokens_stay_home(&hermes);
}

#[test]
fn a_spent_plan_pauses_and_keeps_its_login() {
    let (hermes, service) = signed_in(|_| {
        let error = json!({"code": "subscription_sharing_usage_limit_exceeded", "message": "No"});
        let response = json!({"status": "failed", "error": error});
        Reply::events([json!({"type": "response.failed", "response": response})])
    });
    let pause = hermes.rpc().wait_status(&hermes.spawn("work"), "paused")["pause"].take();
    assert_eq!(pause["cause"], "out_of_credit");
    assert_contains(pause["reason"].text(), "chatgpt.com/settings/usage");
    assert_eq!(service.refreshes(), 0);
}

#[test]
fn a_budget_hangs_up_on_a_reply_that_no_cap_can_bound() {
    let never = Gate::new();
    let (hermes, _service) = signed_in(move |_| {
        let delta = json!({"type": "response.output_text.delta", "delta": "word ".repeat(40_000)});
        Reply::events([delta]).held_midway(&never)
    });
    let id = hermes.json(&["spawn", "talk", "--budget", "tokens=20000"])["subagent_ids"][0].take();
    let pause = hermes.rpc().wait_status(id.text(), "paused")["pause"].take();
    assert_contains(pause["reason"].text(), "20000 of 20000 tokens spent");
    assert_eq!(hermes.model.requests_of("talk").len(), 1);
}

#[test]
fn setup_signs_in_and_goes_on_with_its_questions() {
    let (hermes, service) = user(|request| match request.step() {
        0 => Reply::call("check_in", json!({"word": "ready"})),
        _ => Reply::text("done"),
    });
    hermes.write("answers", "chatgpt\n");
    let mut setup = hermes.program("sh");
    setup.args(["-c", "cat answers - | hermes setup"]);
    let mut sign_in = service.open(setup);
    assert_contains(&visit(&sign_in.consent), "Hermes is signed in");
    // The browser is answered only once nothing more is read as a paste.
    sign_in.paste("test-model\n\n\n");
    drop(sign_in.client.stdin.take());
    sign_in.exits(0);
    let config = hermes.read(hermes.home.join("config.yaml"));
    assert_contains(&config, "provider: chatgpt");
    assert_contains(&config, "default: test-model");
}

#[test]
fn the_token_goes_to_no_other_server() {
    let (hermes, _service) = signed_in(|_| Reply::text("done"));
    let other = Model::new(|_| Reply::text("done"));
    let dotenv = hermes.home.join(".env");
    hermes.write(&dotenv, hermes.read(&dotenv).replace(&hermes.model.url(), &other.url()));
    assert_contains(&hermes.run(&["-z", "go"]).fails(1), "not signed in");
    assert!(other.requests().is_empty());
}
