//! One home, used in turn by the real Python program and by ours.

mod board;

use std::fs;
use std::path::Path;
use std::time::UNIX_EPOCH;

use crate::support::*;

const OFFLINE: &str = "  context_length: 200000
model_catalog: {enabled: false}
security: {tirith_enabled: false, allow_lazy_installs: false}
auxiliary: {title_generation: {enabled: false}}";

const SKILL: &str = "---\nname: brew-tea\ndescription: Brew tea properly\n---\nWarm the pot.\n";

fn script(request: &Request) -> Reply {
    let add = |content: &str| json!({"target": "memory", "action": "add", "content": content});
    match request.last_text().as_str() {
        "remember the port" => Reply::call("memory", add("The port is 8123")),
        "delegate the count" => Reply::delegate(json!({"goal": "count the files"})),
        "remember the host" => Reply::call("memory", add("The host is 北京")).and_call(
            "skill_manage",
            json!({"action": "create", "name": "brew-tea", "content": SKILL}),
        ),
        "remember the user" => Reply::call("memory", add("The user is root")),
        _ => Reply::text("noted"),
    }
}

/// Two look-ups have no switch, but a fresh cache stops them.
pub fn stay_offline(hermes: &Hermes, home: &Path) {
    let check = json!({"ts": UNIX_EPOCH.elapsed().unwrap().as_secs(), "behind": 0, "rev": null, "ver": "0.19.0"});
    hermes.write(home.join(".update_check"), check.to_string());
    hermes.write(home.join("models_dev_cache.json"), r#"{"test": {"models": {}}}"#);
}

#[test]
#[ignore = "needs the Python program: run packaging/components/python-hermes.sh"]
fn we_continue_a_python_home_and_it_reads_what_we_wrote() {
    let program = std::env::var("PYTHON_HERMES").expect("PYTHON_HERMES names the Python program");
    let hermes = Hermes::with_config(OFFLINE, script);
    let python = |args: &[&str]| {
        hermes.program(&program).args(args).env("AWS_EC2_METADATA_DISABLED", "true").run().ok()
    };
    let work = hermes.home.join("profiles/work");

    stay_offline(&hermes, &hermes.home);
    hermes.write(hermes.home.join("SOUL.md"), "You are Marvin.");
    python(&["-z", "remember the port"]);
    python(&["-z", "delegate the count"]);
    python(&["profile", "create", "work", "--clone", "--no-alias"]);
    stay_offline(&hermes, &work);
    python(&["-p", "work", "-z", "hello from work"]);
    let database = fs::read(hermes.home.join("state.db")).unwrap();

    assert_eq!(hermes.json(&["profile", "list"])["profiles"].column("name"), ["default", "work"]);
    assert_eq!(hermes.json(&["sessions", "import"])["sessions"], 2);
    let found = hermes.json(&["sessions", "search", "remember port"]);
    let session = found["sessions"][0]["session_id"].text();
    hermes.run(&["-r", session, "-z", "remember the host"]).ok();
    let continued = hermes.model.last("remember the port");
    assert_eq!(continued.texts(Role::User), ["remember the port", "remember the host"]);
    assert_eq!(continued.results().iter().filter(|result| result["success"] == true).count(), 3);
    assert!(continued.system.starts_with("You are Marvin."));
    assert_contains(&continued.system, "The port is 8123");

    hermes.run(&["-p", "work", "sessions", "import"]).ok();
    hermes.run(&["-p", "work", "-c", "-z", "hello again"]).ok();
    let continued = hermes.model.last("hello from work");
    assert_eq!(continued.texts(Role::User), ["hello from work", "hello again"]);
    assert_contains(&continued.system, "The port is 8123");
    assert_lacks(&continued.system, "北京");

    hermes.run(&["config", "set", "agent.max_turns", "37"]).ok();
    hermes.run(&["profile", "create", "ours", "--clone", "--no-alias"]).ok();
    hermes.run(&["update"]).ok();
    assert!(fs::read(hermes.home.join("state.db")).unwrap() == database);

    python(&["-z", "remember the user"]);
    for part in ["The port is 8123", "The host is 北京", "Brew tea properly", "review-changes"] {
        assert_contains(&hermes.model.last("remember the user").system, part);
    }
    assert_eq!(
        hermes.read(hermes.home.join("memories/MEMORY.md")),
        "The port is 8123\n§\nThe host is 北京\n§\nThe user is root"
    );
    assert_eq!(python(&["config", "get", "agent.max_turns"]).trim(), "37");
    assert_contains(&python(&["profile", "list"]), "ours");
    assert_contains(&python(&["sessions", "list"]), session);
    assert_eq!(hermes.json(&["sessions", "import"])["sessions"], 1);
}
