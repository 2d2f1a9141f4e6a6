//! Background processes, from one daemon to the next.

use crate::support::*;

#[test]
fn a_process_keeps_its_id_its_log_its_input_and_its_exit_code() {
    for pty in [false, true] {
        let hermes = Hermes::new(scripted_calls);
        let mut agent = ScriptedAgent::new(&hermes);
        let command =
            "[ -t 0 ] && stty -echo; echo ready; while read line; do echo got $line; done; exit 4";
        let started =
            agent.call("terminal", json!({"command": command, "background": true, "pty": pty}));
        let id = started["session_id"].text();
        eventually("its output", || agent.process("poll", id)["output_preview"] == "ready");
        for word in ["one", "two"] {
            agent.call("process", json!({"action": "submit", "session_id": id, "data": word}));
            hermes.crash_and_restart();
            agent.reconnect();
        }
        assert_eq!(agent.process("poll", id)["pid"], started["pid"]);
        agent.process("close", id);
        let ended = agent.process("wait", id);
        assert_eq!(
            (ended["output"].text(), &ended["exit_code"]),
            ("ready\ngot one\ngot two", &json!(4))
        );

        hermes.crash_and_restart();
        agent.reconnect();
        assert_eq!(agent.process("wait", id), ended);
    }
}

#[test]
fn each_notice_arrives_once_even_if_its_cause_came_while_no_daemon_ran() {
    let (hermes, latch) = (Hermes::new(scripted_calls), Latch::new());
    let mut agent = ScriptedAgent::new(&hermes);
    let command = format!("echo list''ening; {}; exit 5", latch.command());
    let options = json!({
        "command": command, "background": true, "notify_on_complete": true, "watch_patterns": ["listening"],
    });
    agent.begin(("terminal", options));
    hermes.model.wait_for(|request| request.times_told("matched") > 0);
    let shell = latch.wait_reached(1)[0];
    hermes.crash_and_restart();
    hermes.kill_daemon();
    latch.open();
    wait_gone(shell);
    hermes.start_daemon();
    hermes.model.wait_for(|request| request.times_told("exited with code 5") > 0);
    hermes.crash_and_restart();
    hermes.run(&["-z", "anything else?", "-r", &agent.session]).ok();
    let last = hermes.model.last(&agent.name);
    assert_eq!(["matched", "exited with code 5"].map(|text| last.times_told(text)), [1, 1]);
}

#[test]
fn a_wait_for_a_process_goes_on_and_holds_up_no_restart() {
    let hermes = Hermes::with_config("agent: {restart_drain_timeout: 600}", scripted_calls);
    let (mut agent, latch) = (ScriptedAgent::new(&hermes), Latch::new());
    let id = agent.background(format!("{}; echo passed", latch.command()));
    agent.begin(("process", json!({"action": "wait", "session_id": id})));
    agent.rpc.wait_for(json!({"type": "tool_started", "tool": "process"}));
    hermes.run(&["daemon", "restart"]).ok();
    hermes.crash_and_restart();
    latch.open();
    agent.reconnect();
    let result = agent.finish();
    assert_eq!((result["output"].text(), &result["exit_code"]), ("passed", &json!(0)));
}

#[test]
fn what_a_subagent_left_running_under_an_earlier_daemon_ends_with_it() {
    let (hermes, latch) = (Hermes::new(scripted_calls), Latch::new());
    let all @ [job, leftover] = &[(); 2].map(|()| Sleeper::new());
    let id = hermes.spawn(&calls_prompt(&[
        ("terminal", json!({"command": job.to_string(), "background": true})),
        shell(format!("setsid -f {leftover} &>/dev/null")),
        shell(latch.command()),
    ]));
    latch.wait_reached(1);
    all.iter().for_each(Sleeper::wait_running);
    (0..2).for_each(|_| hermes.crash_and_restart());
    assert!(all.iter().all(Sleeper::is_running));
    let supervisor = hermes.supervisor_pid().unwrap();
    latch.open();
    assert_eq!(hermes.wait(&id)["status"], "completed");
    assert!(!all.iter().any(Sleeper::is_running));
    wait_gone(supervisor);
}

#[test]
fn the_agent_is_told_once_that_daemon_stop_ended_its_process() {
    for has_crashed in [false, true] {
        let hermes = Hermes::new(scripted_calls);
        let mut agent = ScriptedAgent::new(&hermes);
        agent.background("sleep 600");
        if has_crashed {
            hermes.kill_daemon();
        }
        for _ in 0..2 {
            hermes.run(&["daemon", "stop"]).ok();
            hermes.run(&["-z", "and now?", "-r", &agent.session]).ok();
            assert_eq!(hermes.model.last(&agent.name).times_told("the daemon was stopped"), 1);
        }
    }
}
