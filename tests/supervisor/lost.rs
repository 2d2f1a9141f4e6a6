//! A supervisor that was killed, is frozen or is of an unknown version.

use std::io::{Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};

use nix::sys::signal::Signal;

use crate::support::*;

/// Starts a command and a background process, lets `harm` strike, and checks what must then hold.
fn agent_is_told_and_strays_end(cause: &str, harm: impl Fn(&Hermes, u32)) {
    let hermes = Hermes::new(scripted_calls);
    let all @ [job, stray, running] = &[(); 3].map(|()| Sleeper::new());
    let mut agent = ScriptedAgent::new(&hermes);
    let id = agent.background(job.to_string());
    agent.begin(shell(format!("echo ran >>ledger; setsid -f {stray}; {running}")));
    all.iter().for_each(Sleeper::wait_running);
    let supervisor = hermes.supervisor_pid().unwrap();
    harm(&hermes, supervisor);
    agent.reconnect();
    let error = agent.finish()["error"].take();
    assert_contains(error.text(), "outcome unknown");
    assert_contains(error.text(), cause);
    all.iter().for_each(Sleeper::wait_gone);
    assert!(!is_alive(supervisor));
    assert_eq!(agent.process("wait", &id)["exit_code"], -1);
    assert_eq!(agent.output("cat ledger"), "ran");
    assert_eq!(hermes.model.last(&agent.name).times_told("exited with code -1"), 1);
}

#[test]
fn killed() {
    agent_is_told_and_strays_end("supervisor of commands died", |hermes, _| {
        hermes.kill_supervisor()
    });
}

#[test]
fn killed_with_the_daemon() {
    agent_is_told_and_strays_end("the daemon stopped", |hermes, _| hermes.crash_both_and_restart());
}

#[test]
fn frozen() {
    agent_is_told_and_strays_end("froze", |_, supervisor| send_signal(supervisor, Signal::SIGSTOP));
}

#[test]
fn frozen_when_the_next_daemon_starts() {
    agent_is_told_and_strays_end("the daemon stopped", |hermes, supervisor| {
        hermes.kill_daemon();
        send_signal(supervisor, Signal::SIGSTOP);
        hermes.start_daemon();
        assert_contains(&hermes.log(), "supervisor of commands froze");
    });
}

#[test]
fn of_an_unknown_version() {
    agent_is_told_and_strays_end("the daemon stopped", |hermes, supervisor| {
        hermes.kill_daemon();
        // The real one must not notice that its socket has been replaced.
        send_signal(supervisor, Signal::SIGSTOP);
        let socket = hermes.home.join("run/supervisor.sock");
        std::fs::remove_file(&socket).unwrap();
        let listener = UnixListener::bind(socket).unwrap();
        let newer = std::thread::spawn(move || {
            let (mut daemon, _) = listener.accept().unwrap();
            daemon.write_all(&[200, 0, 0, 0]).unwrap();
            let _ = daemon.read_to_end(&mut Vec::new());
        });
        hermes.start_daemon();
        newer.join().unwrap();
        assert_contains(&hermes.log(), "unknown version");
    });
}

#[test]
fn a_command_for_a_supervisor_that_is_dead_or_frozen_runs_once_under_a_new_one() {
    for signal in [Signal::SIGKILL, Signal::SIGSTOP] {
        let (hermes, sleeper) = (Hermes::new(scripted_calls), Sleeper::new());
        let mut agent = ScriptedAgent::new(&hermes);
        agent.background(sleeper.to_string());
        sleeper.wait_running();
        send_signal(hermes.supervisor_pid().unwrap(), signal);
        assert_eq!(agent.output("echo ran >>ledger; cat ledger"), "ran");
        sleeper.wait_gone();
    }
}

#[test]
fn a_command_that_is_about_to_end_is_not_cut_in_the_middle() {
    let (hermes, latch) = (Hermes::new(scripted_calls), Latch::new());
    let mut agent = ScriptedAgent::new(&hermes);
    agent.begin(shell(format!("{}; echo whole >ledger", latch.command())));
    latch.wait_reached(1);
    hermes.kill_supervisor();
    latch.open();
    assert_contains(agent.finish()["error"].text(), "outcome unknown");
    assert_eq!(hermes.read("ledger"), "whole\n");
}

#[test]
fn only_the_daemon_is_answered() {
    let hermes = Hermes::new(scripted_calls);
    ScriptedAgent::new(&hermes).background("sleep 600");
    let mut stranger = UnixStream::connect(hermes.home.join("run/supervisor.sock")).unwrap();
    let _ = stranger.write_all(b"\x01\x06\0\0\0\0\0\0\0\"List\"");
    let mut answer = Vec::new();
    let _ = stranger.read_to_end(&mut answer);
    assert_eq!(answer, b"");
}

#[test]
fn a_check_is_run_again_without_using_a_try() {
    let (hermes, latch) = (Hermes::new(|_| Reply::text("done")), Latch::new());
    let id = hermes.json(&["spawn", "work", "--check", &latch.command()])["subagent_ids"][0].take();
    latch.wait_reached(1);
    hermes.kill_supervisor();
    latch.wait_reached(2);
    latch.open();
    let entry = hermes.wait(id.text());
    assert_eq!((entry["status"].text(), &entry["check"]["attempts"]), ("completed", &json!(1)));
    assert_eq!(hermes.model.requests().len(), 1);
}

#[test]
fn a_check_that_kills_its_supervisor_is_not_run_for_ever() {
    let hermes = Hermes::new(|_| Reply::text("done"));
    hermes.write("check.sh", "echo ran >>ledger; kill -9 $1");
    hermes.write("tasks.yaml", "- {goal: work, check: 'sh check.sh $PPID', check_retries: 0}");
    hermes.configure("approvals: {mode: 'off'}");
    let id = hermes.json(&["spawn", "--tasks", "tasks.yaml"])["subagent_ids"][0].take();
    assert_eq!(hermes.rpc().wait_status(id.text(), "failed")["status"], "failed");
    assert_eq!(hermes.read("ledger").lines().count(), 4);
}
