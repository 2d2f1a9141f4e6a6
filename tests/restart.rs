//! Stopping and restarting the daemon on purpose.

use nix::sys::signal::Signal;

use crate::support::*;

/// A subagent that runs a held command, then a second one.
fn two_commands(latch: &Latch) -> Hermes {
    let command = format!("{}; echo first | tee -a ledger", latch.command());
    Hermes::with_config("agent:\n  restart_drain_timeout: 600", move |request| {
        match request.step() {
            0 => Reply::shell(&command),
            1 => Reply::shell("echo second >> ledger"),
            _ => Reply::text("done"),
        }
    })
}

fn wait_draining(rpc: &mut Rpc) {
    eventually("the daemon to drain", || rpc.call("daemon.status", json!({}))["stopping"] == true);
}

#[test]
fn sigterm_lets_a_running_command_finish_and_refuses_new_work() {
    let latch = Latch::new();
    let hermes = two_commands(&latch);
    let id = hermes.spawn("work");
    latch.wait_reached(1);
    let (pid, mut rpc) = (hermes.daemon_pid(), hermes.rpc());
    send_signal(pid, Signal::SIGTERM);
    wait_draining(&mut rpc);
    assert_eq!(rpc.refused("session.create", json!({"cwd": hermes.project})).kind, "shutting_down");
    assert_eq!(rpc.subagent(&id)["goal"], "work");
    latch.open();
    wait_gone(pid);
    assert_eq!(hermes.read("ledger"), "first\n");

    assert_eq!(hermes.wait(&id)["status"], "completed");
    assert_eq!(hermes.model.last("work").results()[0]["output"], "first");
    assert_eq!(hermes.read("ledger"), "first\nsecond\n");
}

#[test]
fn a_restart_is_unseen_by_the_model_and_by_a_client_that_waits() {
    let latch = Latch::new();
    let hermes = two_commands(&latch);
    let client = hermes.start(&["-z", "work"]);
    latch.wait_reached(1);
    let old = hermes.daemon_pid();
    hermes.run(&["daemon", "restart"]).ok();
    latch.open();

    assert_ne!(hermes.daemon_pid(), old);
    assert_eq!(client.finish().ok(), "done\n");
    assert_eq!(hermes.model.last("work").results()[0]["output"], "first");
    assert_eq!(hermes.read("ledger"), "first\nsecond\n");
}

#[test]
fn a_command_that_outlasts_the_grace_is_cut_off() {
    let latch = Latch::new();
    let hermes = two_commands(&latch);
    hermes.configure("agent:\n  restart_drain_timeout: 0.2");
    let id = hermes.spawn("work");
    let shell = latch.wait_reached(1)[0];
    hermes.run(&["daemon", "stop"]).ok();
    assert!(!is_alive(shell));

    hermes.start_daemon();
    assert_eq!(hermes.wait(&id)["status"], "completed");
    assert_contains(&hermes.model.last("work").results()[0].to_string(), "unknown");
    assert_eq!(hermes.read("ledger"), "second\n");
}

#[test]
fn after_a_stop_a_query_leaves_work_paused_until_start_or_resume() {
    for by_resume in [false, true] {
        let gate = Gate::new();
        let held = gate.clone();
        let hermes = Hermes::new(move |_| Reply::text("done").after(&held));
        let id = hermes.spawn("work");
        gate.wait_reached(1);
        hermes.run(&["daemon", "stop"]).ok();
        gate.open();

        let look = hermes.run(&["list", "--json"]).exits(0);
        assert_contains(&look.stderr, "daemon start");
        assert_eq!(look.json()["subagents"][0]["pause"]["cause"], "daemon_stopped");
        hermes.kill_daemon();
        assert_eq!(hermes.json(&["list"])["subagents"].column("status"), ["paused"]);
        assert_eq!(hermes.model.requests().len(), 1);

        hermes.run(&if by_resume { ["resume", &id] } else { ["daemon", "start"] }).ok();
        assert_eq!(hermes.wait(&id)["status"], "completed");
    }
}

#[test]
fn a_stop_after_a_crash_holds_the_work_too() {
    let hermes = Hermes::new(|_| Reply::silence());
    hermes.spawn("work");
    hermes.model.wait_for(|request| request.is("work"));
    hermes.kill_daemon();
    hermes.run(&["daemon", "stop"]).ok();
    assert_eq!(hermes.json(&["list"])["subagents"][0]["pause"]["cause"], "daemon_stopped");
    assert_eq!(hermes.model.requests().len(), 1);
}

#[test]
fn clients_that_wait_do_not_undo_a_stop() {
    let hermes = Hermes::new(|_| Reply::silence());
    let id = hermes.spawn("endless");
    let clients = [hermes.start(&["logs", &id, "-f"]), hermes.start(&["-z", "ask"])];
    clients[0].wait_for("endless");
    hermes.model.wait_for(|request| request.is("ask"));
    hermes.run(&["daemon", "stop"]).ok();
    for client in clients {
        assert_contains(&client.finish().fails(1), "stopped");
    }
    assert_eq!(hermes.run(&["daemon", "status", "--json"]).json()["running"], false);
}

#[test]
fn a_stop_during_a_restart_wins_and_a_signal_ends_the_wait() {
    let latch = Latch::new();
    let hermes = Hermes::with_config("agent:\n  restart_drain_timeout: 600", scripted_calls);
    // A restart waits for a script, which no other daemon can take over.
    let code = format!("from hermes_tools import terminal\nterminal({:?})", latch.command());
    ScriptedAgent::new(&hermes).begin(("execute_code", json!({"code": code})));
    let shell = latch.wait_reached(1)[0];
    let (pid, mut rpc) = (hermes.daemon_pid(), hermes.rpc());
    rpc.call("daemon.shutdown", json!({"successor": env!("CARGO_BIN_EXE_hermesd")}));
    wait_draining(&mut rpc);
    rpc.call("daemon.shutdown", json!({}));
    send_signal(pid, Signal::SIGTERM);
    wait_gone(pid);
    assert!(!is_alive(shell));
    assert_eq!(hermes.json(&["daemon", "status"])["running"], false);
    assert_eq!(hermes.json(&["sessions", "list"])["sessions"].column("status"), ["paused"]);
}

#[test]
fn a_backup_is_never_written_over_an_original() {
    let hermes = Hermes::new(|_| Reply::text("done"));
    hermes.run(&["-z", "hi"]).ok();
    hermes.run(&["daemon", "stop"]).ok();
    hermes.write(hermes.home.join("state.db"), "the Python program's");
    for original in ["sessions/journal.db", "state.db"].map(|name| hermes.home.join(name)) {
        let before = hermes.read(&original);
        for flag in ["--backup-journal", "--backup-state"] {
            let refused = hermes.program("hermesd").arg(flag).arg(&original).run();
            assert_contains(&refused.fails(1), "own database");
            assert!(hermes.read(&original) == before);
        }
    }
    hermes.program("hermesd").args(["--backup-journal", "copy.db"]).run().ok();
    let whole = hermes.read("copy.db");
    assert_contains(&whole, "done");
    hermes.program("hermesd").args(["--backup-state", "copy.db"]).run().fails(1);
    assert!(hermes.read("copy.db") == whole, "a backup that failed spoilt the last one");
}
