//! `hermes -z` and `hermes chat -q`.

use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::Duration;

use nix::sys::signal::Signal;

use crate::support::*;

#[test]
fn it_prints_the_answer_alone_or_the_outcome_as_json() {
    let hermes = Hermes::new(|request| match request.step() {
        0 => {
            Reply::text("Writing.").and_call("write_file", json!({"path": "a.txt", "content": "a"}))
        }
        _ => Reply::text("It is written."),
    });
    assert_eq!(hermes.run(&["-z", "write"]).ok(), "It is written.\n");
    assert_eq!(hermes.run(&["chat", "-q", "write", "-Q"]).ok(), "It is written.\n");

    std::fs::remove_file(hermes.project.join("a.txt")).unwrap();
    let outcome = hermes.json(&["-z", "write"]);
    assert!(outcome["session_id"].is_string());
    assert_eq!(outcome["status"], "completed");
    assert_eq!(outcome["answer"], "It is written.");
    assert_eq!(
        outcome["tokens"],
        json!({"input": 2 * Reply::INPUT_TOKENS, "output": 2 * Reply::OUTPUT_TOKENS})
    );
    assert_eq!(outcome["files_changed"], json!([hermes.project.join("a.txt")]));
    let session = outcome["session_id"].text();
    assert_eq!(hermes.json(&["wait", session, session])["sessions"], json!([outcome]));
}

#[test]
fn it_waits_until_the_whole_tree_is_quiet_and_prints_the_last_answer() {
    let gate = Gate::new();
    let held = gate.clone();
    let hermes = Hermes::new(move |request| match (request.goal(), request.step()) {
        ("top", 0) => Reply::delegate(json!({"goal": "errand", "background": true})),
        ("top", 1) => Reply::text("dispatched"),
        ("top", _) => Reply::text("all back"),
        _ => Reply::text("done").after(&held),
    });
    let client = hermes.start(&["-z", "top"]);
    hermes.model.wait_for(|request| request.is("top") && request.step() == 1);
    gate.open();
    assert_eq!(client.finish().ok(), "all back\n");
}

#[test]
fn it_takes_a_model_toolsets_and_piped_input() {
    let hermes = Hermes::new(|_| Reply::text("done"));
    let mut command = hermes.command(&["-z", "review this", "-m", "other-model", "-t", "file"]);
    command.run_with_input("a piped diff").ok();
    let request = hermes.model.last("review this");
    assert_contains(request.goal(), "a piped diff");
    assert_eq!(request.model, "other-model");
    assert!(request.offers("read_file") && !request.offers("terminal"));
}

#[test]
fn it_continues_the_latest_or_a_given_session() {
    let hermes = Hermes::new(|_| Reply::text("done"));
    let older = hermes.json(&["-z", "older"])["session_id"].take();
    hermes.run(&["-z", "newer"]).ok();
    hermes.run(&["-z", "more", "-c"]).ok();
    assert_eq!(hermes.model.last("newer").texts(Role::User), ["newer", "more"]);
    assert_eq!(hermes.json(&["-z", "back", "-r", &older.text()[..9]])["session_id"], older);
    assert_eq!(hermes.model.last("older").texts(Role::User), ["older", "back"]);
}

#[test]
fn each_request_extends_the_last_and_holds_the_projects_context_file() {
    let hermes = Hermes::new(|request| match request.step() {
        0 => Reply::shell("echo changed > AGENTS.md"),
        _ => Reply::text("done"),
    });
    hermes.write("AGENTS.md", "Indent with three spaces.");
    hermes.run(&["-z", "work"]).ok();
    hermes.crash_and_restart();
    hermes.run(&["-z", "more", "-c"]).ok();

    let requests = hermes.model.requests();
    assert_eq!(requests.len(), 3);
    assert_contains(&requests[0].system, "Indent with three spaces.");
    for pair in requests.windows(2) {
        assert!(pair[1].body["messages"].items().starts_with(pair[0].body["messages"].items()));
        assert_eq!(pair[1].body["tools"], pair[0].body["tools"]);
    }
}

#[test]
fn max_turns_ends_a_turn_and_the_session_stays_usable() {
    let hermes = Hermes::with_config("agent:\n  max_turns: 3", |request| {
        if request.times_told("enough") == 0 { Reply::shell("true") } else { Reply::text("fine") }
    });
    let outcome = hermes.run(&["-z", "loop", "--json"]).exits(1).json();
    assert_eq!(outcome["status"], "max_iterations");
    assert_eq!(hermes.model.requests().len(), 3);
    assert_eq!(hermes.run(&["-z", "enough", "-c"]).ok(), "fine\n");
}

/// A root that waits for a child, which waits in a command.
fn held_tree(latch: &Latch) -> Hermes {
    let command = latch.command();
    Hermes::new(move |request| match (request.goal(), request.step()) {
        ("top", 0) => Reply::delegate(json!({"goal": "errand"})),
        ("errand", 0) => Reply::shell(&command),
        _ => Reply::text("done"),
    })
}

#[test]
fn ctrl_c_and_sigterm_stop_the_session() {
    for signal in [Signal::SIGINT, Signal::SIGTERM] {
        for args in [&["-z", "top"][..], &["chat", "-q", "top"]] {
            let latch = Latch::new();
            let hermes = held_tree(&latch);
            let client = hermes.start(args);
            let shell = latch.wait_reached(1)[0];
            client.signal(signal);
            client.finish().exits(130);
            assert!(!is_alive(shell));
            assert_eq!(
                hermes.json(&["list", "--all"])["subagents"].column("status"),
                ["interrupted"]
            );
            assert_eq!(hermes.json(&["sessions", "list"])["sessions"].column("status"), ["idle"]);
            assert_eq!(hermes.model.requests().len(), 2);
        }
    }
}

#[test]
fn a_timeout_stops_the_session() {
    let hermes = Hermes::new(|_| Reply::silence());
    hermes.start_daemon();
    hermes.run(&["-z", "slow", "--timeout", "2"]).exits(124);
    assert_eq!(hermes.json(&["sessions", "list"])["sessions"].column("status"), ["idle"]);
}

#[test]
fn an_interrupt_stops_a_prompt_that_the_daemon_is_slow_to_take() {
    let hermes = Hermes::new(|_| Reply::silence());
    let mut rpc = hermes.rpc();
    let real = hermes.scratch("real.sock");
    std::fs::rename(hermes.socket(), &real).unwrap();
    let relay = UnixListener::bind(hermes.socket()).unwrap();
    let client = hermes.start(&["-z", "slow"]);
    let (near, mut daemon) = (relay.accept().unwrap().0, UnixStream::connect(real).unwrap());
    let (mut from, mut to) = (daemon.try_clone().unwrap(), near.try_clone().unwrap());
    std::thread::spawn(move || io::copy(&mut from, &mut to));

    let mut lines = BufReader::new(&near).lines();
    while let Some(Ok(line)) = lines.next() {
        if line.contains("session.prompt") {
            client.signal(Signal::SIGINT);
            // Whatever the client sends without waiting for the answer overtakes the prompt.
            near.set_read_timeout(Some(Duration::from_millis(500))).unwrap();
            if let Some(Ok(early)) = lines.next() {
                writeln!(daemon, "{early}").unwrap();
            }
            near.set_read_timeout(None).unwrap();
        }
        writeln!(daemon, "{line}").unwrap();
    }
    client.finish().exits(130);
    assert_eq!(rpc.call("session.list", json!({}))["sessions"].column("status"), ["idle"]);
}

#[test]
fn an_interrupt_does_not_wait_for_ever_on_a_frozen_daemon() {
    let hermes = Hermes::new(|_| Reply::silence());
    let client = hermes.start(&["-z", "slow"]);
    hermes.model.wait_for(|request| request.is("slow"));
    send_signal(hermes.daemon_pid(), Signal::SIGSTOP);
    client.signal(Signal::SIGTERM);
    assert_contains(&client.finish().exits(130).stderr, "hermes stop");
}

#[test]
fn a_hang_up_only_detaches() {
    let latch = Latch::new();
    let hermes = held_tree(&latch);
    let client = hermes.start(&["-z", "top"]);
    latch.wait_reached(1);
    // A terminal hangs up on the whole process group, which must not hold the daemon.
    nix::sys::signal::killpg(nix::unistd::Pid::from_raw(client.pid() as i32), Signal::SIGHUP)
        .unwrap();
    client.finish();
    latch.open();
    let last = hermes.model.wait_for(|request| request.is("top") && request.step() == 1);
    assert_eq!(last.last_result()["results"][0]["status"], "completed");
}

#[test]
fn a_killed_one_shot_does_not_leave_its_policy_to_the_session() {
    let gate = Gate::new();
    let held = gate.clone();
    let hermes = Hermes::new(move |request| match &*request.last_text() {
        "second" => Reply::text("done").after(&held),
        _ => Reply::text("done"),
    });
    let mut rpc = hermes.rpc();
    let session = rpc.session();
    rpc.turn(&session, "first");
    let get = json!({"session_id": session});
    let client = hermes.start(&["-r", &session, "--yolo", "-z", "second"]);
    hermes.model.wait_for(|request| request.last_text() == "second");
    client.signal(Signal::SIGKILL);
    client.finish();
    let during = rpc.call("session.get", get.clone());
    assert_eq!(during["approval_policy"], "allow");
    gate.open();
    rpc.wait_quiet(&session, during["last_seq"].as_u64().unwrap());
    assert_eq!(rpc.call("session.get", get)["approval_policy"], "ask");
}

#[test]
fn a_one_shot_that_is_refused_or_pauses_does_not_leave_its_policy_either() {
    let hermes = Hermes::new(|request| {
        if request.last_text() == "first" { Reply::text("done") } else { Reply::shell("false") }
    });
    let mut rpc = hermes.rpc();
    let session = rpc.session();
    rpc.turn(&session, "first");
    let get = json!({"session_id": session});
    hermes.run(&["-r", &session, "--yolo", "-z", "/no-such-command"]).exits(1);
    assert_eq!(rpc.call("session.get", get.clone())["approval_policy"], "ask");

    let prompt = json!({"session_id": session, "text": "go on", "approval_policy": "allow"});
    rpc.call("session.prompt", prompt);
    eventually("the pause", || rpc.call("session.get", get.clone())["pause"]["cause"] == "loop");
    assert_eq!(rpc.call("session.get", get)["approval_policy"], "ask");
}

#[test]
fn commands_run_in_the_folder_and_environment_of_their_own_client() {
    let hermes = Hermes::new(|request| match request.step() {
        0 => Reply::shell("echo ${PWD##*/} $SHELL_NAME ${ONLY_FIRST-unset} $PATH"),
        _ => Reply::text(request.last_result()["output"].text()),
    });
    let from = |name: &str| {
        hermes.write(format!("{name}/file"), "");
        let mut command = hermes.command(&["-z", name]);
        command.current_dir(hermes.project.join(name)).env("SHELL_NAME", name);
        command.env("PATH", format!("/opt/{name}:/usr/bin:/bin"));
        command
    };
    assert_eq!(
        from("one").env("ONLY_FIRST", "set").run().ok(),
        "one one set /opt/one:/usr/bin:/bin\n"
    );
    assert_eq!(from("two").run().ok(), "two two unset /opt/two:/usr/bin:/bin\n");
}

#[test]
fn continuing_a_paused_session_gives_the_reason_once() {
    let priced = "pricing:\n  test-model: {input: 1000000, output: 1000000}";
    let hermes = Hermes::with_config(priced, |_| Reply::text("done"));
    hermes.run(&["-z", "work", "--budget", "usd=1"]).exits(1);
    for _ in 0..3 {
        let stderr = hermes.run(&["-z", "more", "-c"]).exits(1).stderr;
        assert_eq!(stderr.matches("is paused: ").count(), 1, "{stderr}");
    }
}

#[test]
fn continuing_beside_a_subagent_that_is_paused_for_looping_answers_and_ends() {
    let hermes = Hermes::new(|request| match request.is("stuck") {
        true => Reply::shell("cat missing"),
        false if request.last_text() == "tidy" || request.is("push") => {
            Reply::shell("git push --force origin main")
        }
        false if request.last_text() == "hand on" => {
            Reply::delegate(json!({"goal": "push", "background": true}))
        }
        false if request.last_text().contains("interrupted") => Reply::text("it was stopped"),
        false => Reply::text("it is going in circles"),
    });
    let mut rpc = hermes.rpc();
    let session = rpc.session();
    let id = rpc.spawn(&session, &["stuck"]).remove(0);
    rpc.wait_status(&id, "paused");
    let ended = hermes.run(&["-z", "how is it?", "-r", &session, "--json"]).exits(1).json();
    assert_eq!([&ended["status"], &ended["answer"]], ["paused", "it is going in circles"]);

    let asking = hermes.start(&["-z", "tidy", "-r", &session, "--approvals", "ask", "--json"]);
    asking.wait_for("needs approval");
    let waiting = hermes.json(&["approvals"]);
    hermes.run(&["deny", waiting["approvals"][0]["approval_id"].text()]).ok();
    assert_eq!(asking.finish().exits(1).json()["answer"], "it is going in circles");

    // A subagent asks beside the root, and is still waiting when the root has answered.
    let asking = hermes.start(&["-z", "tidy", "-r", &session, "--approvals", "ask", "--json"]);
    asking.wait_for("needs approval");
    let approvals = || hermes.json(&["approvals"])["approvals"].clone();
    let of_root = approvals()[0]["approval_id"].text().to_owned();
    let pusher = rpc.spawn(&session, &["push"]).remove(0);
    eventually("a second approval", || !approvals()[1].is_null());
    hermes.run(&["deny", &of_root]).ok();
    let mut wait_for_the_root = || {
        eventually("the root's answer", || {
            rpc.call("session.get", json!({"session_id": session}))["status"] == "idle"
        })
    };
    wait_for_the_root();
    hermes.run(&["stop", &pusher]).ok();
    assert_eq!(asking.finish().exits(1).json()["answer"], "it is going in circles");

    // A subagent asks, and is stopped instead of being answered, which wakes the root.
    let asking = hermes.start(&["-z", "hand on", "-r", &session, "--approvals", "ask", "--json"]);
    asking.wait_for("needs approval");
    wait_for_the_root();
    hermes.run(&["stop", approvals()[0]["agent_id"].text()]).ok();
    assert_eq!(asking.finish().exits(1).json()["answer"], "it was stopped");
}

#[test]
fn continue_stays_within_the_project_and_a_chat_prefers_a_chat() {
    let hermes = Hermes::new(|_| Reply::text("fine"));
    hermes.write(".git/HEAD", "");
    hermes.write("src/a", "");
    let other = hermes.scratch("other");
    std::fs::create_dir_all(&other).unwrap();
    let mut rpc = hermes.rpc();
    let chat = rpc.session_with(json!({"source": "chat"}));
    rpc.turn(&chat, "a person's talk");
    let script = hermes.json(&["-z", "a script's run"])["session_id"].take();

    for args in [&["-c", "-z", "more"][..], &["-c", "a script's run", "-z", "more"]] {
        let refusal = hermes.command(args).current_dir(&other).run().fails(1);
        assert_contains(&refusal, &format!("-r {}", script.text()));
    }
    let mut below = hermes.command(&["-c", "-z", "more", "--json"]);
    assert_eq!(below.current_dir(hermes.project.join("src")).run().json()["session_id"], script);
    hermes.terminal(&["-c"]).wait_for("a person's talk");
}
