//! How a person finds, reads and stops the background processes of agents.

use crate::support::*;

const SERVER: &str = "import socket, time
s = socket.create_server(('127.0.0.1', 0))
print(s.getsockname()[1], flush=True)
time.sleep(600)
";

#[test]
fn ps_lists_a_server_with_its_port_and_logs_and_stop_take_its_id() {
    let hermes = Hermes::new(scripted_calls);
    hermes.write("server.py", SERVER);
    assert_contains(&hermes.run(&["ps"]).ok(), "No background process");
    let mut agent = ScriptedAgent::new(&hermes);
    let id = agent.background("python3 server.py | cat");
    let other = ScriptedAgent::new(&hermes).background("sleep 600");
    eventually("its port", || hermes.run(&["logs", &id]).ok().ends_with('\n'));
    hermes.crash_and_restart();
    let follower = hermes.start(&["logs", "-f", &id[..12]]);
    follower.wait_for("\n");
    let port: u16 = follower.printed().trim().parse().unwrap();

    assert_eq!(hermes.json(&["ps"])["processes"].column("id"), [id.as_str(), &other]);
    let [listed] =
        &hermes.json(&["ps", "--session", &agent.session])["processes"].items().to_vec()[..]
    else {
        panic!("the session has one process")
    };
    assert_eq!((&listed["ports"], listed["agent_id"].text()), (&json!([port]), &*agent.session));
    assert!(listed["command"] == "python3 server.py | cat" && listed["started_at"].is_f64());
    for view in [
        &["ps"][..],
        &["top", "--once"],
        &["report", &agent.session],
        &["report", &agent.session, "--html"],
    ] {
        let shown = hermes.run(view).ok();
        [&id, &port.to_string(), "server.py"].iter().for_each(|part| assert_contains(&shown, part));
    }

    assert_contains(
        &hermes.run(&["stop", &other, "--session", &agent.session]).fails(1),
        "unknown process",
    );
    assert_eq!(hermes.json(&["stop", &id])["stopped"], json!([id]));
    assert!(!is_alive(listed["pid"].as_u64().unwrap() as u32));
    assert_contains(&follower.finish().exits(0).stderr, "has exited");
    assert_eq!(hermes.json(&["ps"])["processes"].column("id"), [other.as_str()]);
    assert_contains(&hermes.run(&["stop", &id]).fails(1), "already ended");
    assert_contains(&hermes.run(&["logs", "proc_zz"]).fails(1), "hermes ps");

    let before = hermes.model.requests_of(&agent.name).len();
    hermes.run(&["-z", "and now?", "-r", &agent.session]).ok();
    assert_eq!(hermes.model.requests_of(&agent.name).len(), before + 1);
    assert_eq!(hermes.model.last(&agent.name).times_told("was stopped by a person"), 1);
}

#[test]
fn the_chat_and_top_show_them_and_leaving_the_chat_names_them() {
    let hermes = Hermes::new(|request| match request.step() {
        0 => Reply::call("terminal", json!({"command": "sleep 4711", "background": true})),
        _ => Reply::text("It is up."),
    });
    let top = hermes.terminal(&["top"]);
    top.wait_for("Nothing is running");
    let mut chat = hermes.terminal(&[]);
    chat.wait_for("test-model");
    chat.enter("serve");
    chat.wait_for("It is up.");
    let id = hermes.json(&["ps"])["processes"][0]["id"].take();
    top.wait_for("1 background process");
    chat.enter("/ps");
    chat.wait_for("/stop ID ends one");
    chat.enter("/quit");
    chat.exits(0);
    assert_contains(&chat.transcript(), &format!("Stop: hermes stop {}", id.text()));
    hermes.run(&["stop", id.text()]).ok();
    top.wait_until("the process to go", |window| !window.contains("1 background process"));
}
