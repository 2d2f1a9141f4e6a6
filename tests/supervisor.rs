//! Commands belong to a supervisor, and so outlive the daemon.

mod background;
mod leftovers;
mod lost;
mod ps;

use std::fs;
use std::path::Path;

use crate::support::*;

const SECRET: &str = "q7Zp1xW9v3Lk8Rt2Yb6N";

/// Whether any file below `folder` holds `text`.
fn is_on_disk(folder: &Path, text: &str) -> bool {
    fs::read_dir(folder).unwrap().flatten().any(|entry| match entry.file_type().unwrap() {
        kind if kind.is_dir() => is_on_disk(&entry.path(), text),
        kind if kind.is_file() => {
            String::from_utf8_lossy(&fs::read(entry.path()).unwrap_or_default()).contains(text)
        }
        _ => false,
    })
}

/// Reads a figure in KiB from the kernel's status of a process.
fn memory(pid: u32, name: &str) -> u64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(name)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse().unwrap()
}

#[test]
fn the_agent_gets_the_real_result_whether_the_command_ends_under_the_next_daemon_or_under_none() {
    for way in ["crash", "restart", "no daemon"] {
        let (hermes, latch) = (Hermes::new(scripted_calls), Latch::new());
        hermes.write("sub/ledger", "");
        let mut agent = ScriptedAgent::new(&hermes);
        let held = latch.command();
        agent.begin(shell(format!(
            "cd sub; echo ran >>ledger; echo before; {held}; export STAGE=kept; echo after; exit 7"
        )));
        let command = latch.wait_reached(1)[0];
        match way {
            "crash" => (0..3).for_each(|_| hermes.crash_and_restart()),
            "restart" => _ = hermes.run(&["daemon", "restart"]).ok(),
            _ => hermes.kill_daemon(),
        }
        assert!(is_alive(command), "{way}");
        latch.open();
        wait_gone(command);
        agent.reconnect();
        let result = json!({"output": "before\nafter", "exit_code": 7, "error": null});
        assert_eq!(agent.finish(), result, "{way}");
        assert_eq!(agent.rpc.seen(json!({"type": "tool_finished"})).len(), 1);
        assert_eq!(agent.output("cat ledger; echo $STAGE"), "ran\nkept");
    }
}

#[test]
fn it_starts_with_the_first_command_and_exits_when_it_holds_nothing() {
    let hermes = Hermes::new(scripted_calls);
    let mut agent = ScriptedAgent::new(&hermes);
    assert_eq!(hermes.supervisor_pid(), None);
    for _ in 0..2 {
        let supervisor = agent.output("echo $PPID").parse().unwrap();
        assert_ne!(supervisor, hermes.daemon_pid());
        wait_gone(supervisor);
    }
}

#[test]
fn a_timeout_holds_while_no_daemon_runs() {
    let (hermes, sleeper, stray) = (Hermes::new(scripted_calls), Sleeper::new(), Sleeper::new());
    let mut agent = ScriptedAgent::new(&hermes);
    let daemon = hermes.daemon_pid();
    let command = format!("setsid -f {stray}; echo began; kill -9 {daemon}; {sleeper}");
    hermes.configure("approvals: {mode: 'off'}");
    hermes.write("script", command);
    agent.begin(("terminal", json!({"command": "sh script", "timeout": 3})));
    wait_gone(daemon);
    sleeper.wait_running();
    sleeper.wait_gone();
    stray.wait_gone();
    agent.reconnect();
    let result = agent.finish();
    assert_eq!(
        (result["output"].text().lines().next(), &result["exit_code"]),
        (Some("began"), &json!(124))
    );
}

#[test]
fn a_secret_that_is_printed_while_no_daemon_runs_is_masked_and_never_reaches_the_disk() {
    let (hermes, latch) = (Hermes::new(scripted_calls), Latch::new());
    let mut agent = ScriptedAgent::with_env(&hermes, &[("DEPLOY_TOKEN", SECRET.into())]);
    let halves =
        format!("printf %s ${{DEPLOY_TOKEN:0:10}}; {}; echo ${{DEPLOY_TOKEN:10}}", latch.command());
    let job = agent.background(&halves);
    agent.begin(shell(&halves));
    let shells = latch.wait_reached(2);
    hermes.kill_daemon();
    latch.open();
    shells.into_iter().for_each(wait_gone);
    agent.reconnect();
    assert_eq!(agent.finish()["output"], "[redacted:DEPLOY_TOKEN]");
    assert_eq!(agent.process("wait", &job)["output"], "[redacted:DEPLOY_TOKEN]");
    assert!(!is_on_disk(&hermes.home, &SECRET[..10]) && !is_on_disk(&hermes.home, &SECRET[10..]));
}

#[test]
fn endless_output_with_no_daemon_stays_within_bounds_and_keeps_its_start_and_its_end() {
    let (hermes, latch) = (Hermes::new(scripted_calls), Latch::new());
    let mut agent = ScriptedAgent::new(&hermes);
    let flood = format!("yes '{}' | head -n 400000", ". ".repeat(500));
    agent.begin(shell(format!("echo first; {}; {flood}; echo last", latch.command())));
    let command = latch.wait_reached(1)[0];
    hermes.kill_daemon();
    latch.open();
    wait_gone(command);
    assert!(memory(hermes.supervisor_pid().unwrap(), "RssAnon") < 72 * 1024);
    agent.reconnect();
    let result = agent.finish();
    assert!(
        result["output"].text().starts_with("first\n")
            && result["output"].text().ends_with("\nlast")
    );
    assert_contains(result["note"].text(), "in the middle of the output are lost");
}

#[test]
fn a_command_that_was_taken_over_can_be_stopped_and_keeps_its_agents_rights() {
    let (hermes, latch, sleeper) = (Hermes::new(scripted_calls), Latch::new(), Sleeper::new());
    let mut agent = ScriptedAgent::new(&hermes);
    let held = latch.command();
    agent.begin(shell(format!("{held}; hermes ps 2>refusal; echo partial; exec env -i {sleeper}")));
    latch.wait_reached(1);
    hermes.crash_and_restart();
    latch.open();
    sleeper.wait_running();
    agent.reconnect();
    agent.rpc.call("session.interrupt", json!({"session_id": agent.session}));
    assert!(!sleeper.is_running());
    assert_contains(
        agent.rpc.wait_for(json!({"type": "tool_finished"}))["result"].text(),
        "partial",
    );
    assert_contains(&hermes.read("refusal"), "only a person");
}

#[test]
fn a_result_waits_in_the_supervisor_while_the_session_cannot_go_on() {
    let (hermes, latch) = (Hermes::new(scripted_calls), Latch::new());
    let goal = calls_prompt(&[shell(format!("{}; echo real", latch.command()))]);
    let id = hermes.spawn(&goal);
    let command = latch.wait_reached(1)[0];
    hermes.kill_daemon();
    hermes.configure("terminal: [unclosed");
    hermes.rpc().wait_status(&id, "paused");
    latch.open();
    wait_gone(command);
    hermes.configure("");
    hermes.run(&["resume", &id]).ok();
    assert_eq!(hermes.wait(&id)["status"], "completed");
    assert_eq!(hermes.model.last(&goal).last_result()["output"], "real");
}

#[test]
fn daemon_stop_ends_everything_whether_or_not_a_daemon_runs() {
    for way in ["running", "taken over", "crashed"] {
        let hermes = Hermes::with_config("agent: {restart_drain_timeout: 0.1}", scripted_calls);
        let all @ [job, leftover, cleared] = &[(); 3].map(|()| Sleeper::new());
        let mut agent = ScriptedAgent::new(&hermes);
        agent.background(job.to_string());
        agent.output(format!("setsid -f {leftover} &>/dev/null"));
        agent.begin(shell(format!("exec env -i {cleared}")));
        all.iter().for_each(Sleeper::wait_running);
        let supervisor = hermes.supervisor_pid().unwrap();
        match way {
            "taken over" => hermes.crash_and_restart(),
            "crashed" => hermes.kill_daemon(),
            _ => {}
        }
        assert!(all.iter().all(Sleeper::is_running), "{way}");
        let said = hermes.run(&["daemon", "stop"]).ok();
        assert_eq!(said.contains("have been ended"), way == "crashed", "{said}");
        assert!(!all.iter().any(Sleeper::is_running) && !is_alive(supervisor), "{way}");
    }
}

#[test]
fn the_commands_of_a_deleted_home_end() {
    let (hermes, sleeper) = (Hermes::new(scripted_calls), Sleeper::new());
    ScriptedAgent::new(&hermes).background(sleeper.to_string());
    sleeper.wait_running();
    let supervisor = hermes.supervisor_pid().unwrap();
    hermes.kill_daemon();
    fs::remove_dir_all(&hermes.home).unwrap();
    sleeper.wait_gone();
    wait_gone(supervisor);
}

#[test]
fn the_oom_killer_prefers_a_command_to_the_daemon_and_the_supervisor() {
    let (hermes, latch) = (Hermes::new(scripted_calls), Latch::new());
    ScriptedAgent::new(&hermes).background(latch.command());
    let score =
        |pid: u32| hermes.read(format!("/proc/{pid}/oom_score_adj")).trim().parse::<i32>().unwrap();
    let (command, daemon) = (score(latch.wait_reached(1)[0]), score(hermes.daemon_pid()));
    assert_eq!(command, (daemon.max(0) + 500).min(1000));
    assert_eq!(score(hermes.supervisor_pid().unwrap()), daemon);
}

#[test]
fn a_command_keeps_its_masks_when_a_secret_is_replaced_before_a_restart() {
    for way in ["crash", "restart"] {
        let (hermes, latch) = (Hermes::new(scripted_calls), Latch::new());
        hermes.write(hermes.home.join(".env"), format!("MY_TOKEN={SECRET}\n"));
        let mut agent = ScriptedAgent::new(&hermes);
        let held = latch.command();
        agent.begin(shell(format!("echo $MY_TOKEN; {held}; export COPY=$MY_TOKEN; echo $COPY")));
        latch.wait_reached(1);
        hermes.write(hermes.home.join(".env"), "MY_TOKEN=n3Wv8Kd2Lq5Xz9Pb4Tc7\n");
        match way {
            "crash" => (0..2).for_each(|_| hermes.crash_and_restart()),
            _ => _ = hermes.run(&["daemon", "restart"]).ok(),
        }
        latch.open();
        agent.reconnect();
        assert_eq!(agent.finish()["output"], "[redacted:MY_TOKEN]\n[redacted:MY_TOKEN]", "{way}");
        assert!(!is_on_disk(&hermes.home, SECRET), "{way}");
    }
}

#[test]
fn the_seconds_of_a_running_command_count_after_a_crash_or_a_restart() {
    for way in ["crash", "restart"] {
        let (hermes, latch) = (Hermes::new(scripted_calls), Latch::new());
        let id = hermes.spawn(&calls_prompt(&[shell(latch.command())]));
        latch.wait_reached(1);
        let heartbeat = || {
            let bytes = fs::read(hermes.home.join("run/heartbeat")).unwrap_or_default();
            <[u8; 8]>::try_from(bytes).map_or(0.0, f64::from_le_bytes)
        };
        let began = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
        eventually("two seconds of work", || heartbeat() > began + 2.1);
        match way {
            "crash" => hermes.crash_and_restart(),
            _ => _ = hermes.run(&["daemon", "restart"]).ok(),
        }
        latch.open();
        let entry = hermes.wait(&id);
        assert!(entry["duration_seconds"].as_f64().unwrap() >= 2.0, "{way}: {entry}");
    }
}

#[test]
fn a_frozen_daemon_does_not_hold_a_command_up_and_one_file_has_all_of_its_output() {
    use nix::sys::signal::Signal::{SIGCONT, SIGSTOP};
    let (hermes, before, after) = (Hermes::new(scripted_calls), Latch::new(), Latch::new());
    let mut agent = ScriptedAgent::new(&hermes);
    agent.begin(shell(format!("{}; seq 1 400000; {}", before.command(), after.command())));
    before.wait_reached(1);
    send_signal(hermes.daemon_pid(), SIGSTOP);
    before.open();
    after.wait_reached(1);
    send_signal(hermes.daemon_pid(), SIGCONT);
    let saved = || {
        let files = fs::read_dir(hermes.home.join("sessions").join(&agent.session));
        let paths = files.into_iter().flatten().flatten().map(|file| file.path());
        Vec::from_iter(paths.filter(|path| path.to_string_lossy().contains("/output-")))
    };
    eventually("the output to be saved", || !saved().is_empty());
    let first = saved();
    hermes.crash_and_restart();
    after.open();
    agent.reconnect();
    let result = agent.finish();
    assert_eq!(first, [Path::new(result["full_output_path"].text())]);
    let whole: String = (1..=400_000).map(|number| format!("{number}\n")).collect();
    assert!(result["exit_code"] == 0 && hermes.read(&first[0]) == whole);
}

#[test]
fn a_commands_time_without_a_daemon_counts_against_the_budgets() {
    let (hermes, latch) = (Hermes::new(scripted_calls), Latch::new());
    let goal = calls_prompt(&[shell(format!("{}; sleep 3; touch over", latch.command()))]);
    let spawned = hermes.json(&["spawn", &goal, "--budget", "1000s"]);
    latch.wait_reached(1);
    hermes.kill_daemon();
    latch.open();
    eventually("the command's end", || hermes.project.join("over").exists());
    let entry = hermes.wait(spawned["subagent_ids"][0].text());
    assert!(entry["duration_seconds"].as_f64() >= Some(3.0), "{entry}");
    let session = hermes.json(&["sessions", "show", spawned["session_id"].text()]);
    assert!(session["budget_left"]["seconds"].as_f64().unwrap() <= 997.0, "{session}");
}
