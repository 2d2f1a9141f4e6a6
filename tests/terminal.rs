//! `terminal` and `process` on this machine, beyond what `backends` asks of every backend.

use std::fs;

use crate::support::*;

fn fixture(config: &str) -> Hermes {
    Hermes::with_config(&format!("approvals:\n  mode: 'off'\n{config}"), scripted_calls)
}

#[test]
fn each_session_has_its_own_clients_environment() {
    let hermes = fixture("");
    hermes.command(&["daemon", "start"]).env("STARTER", "first").run().ok();
    for name in ["one", "two"] {
        let folder = hermes.scratch(name);
        hermes.write(folder.join("rc"), "echo from an rc file");
        let env = json!({"PATH": format!("/{name}:/usr/bin:/bin"), "WHO": name, "BASH_ENV": folder.join("rc")});
        let mut agent = ScriptedAgent::with(&hermes, json!({"cwd": folder, "env": env}));
        let expected = format!("{name} /{name} {} .", folder.display());
        assert_eq!(agent.output("echo $WHO ${PATH%%:*} $PWD .$STARTER"), expected);
    }
}

#[test]
fn state_is_kept_however_the_shell_ends() {
    let hermes = fixture("");
    let mut agent = ScriptedAgent::new(&hermes);
    for (index, (ending, code, output)) in [
        ("trap 'echo bye' EXIT", 0, "bye"),
        ("trap 'echo bye; exit' EXIT; false; exit", 1, "bye"),
        ("trap 'echo bye; exit' EXIT; set -e; (exit 6)", 6, "bye"),
        ("set -euo pipefail; false; echo unreached", 1, ""),
        ("(export STEP=subshell; exit 1); exec >/dev/null 2>&1 3>&1 9>&1 200>&1", 0, ""),
        ("printf() { :; }; export() { :; }; PATH=/nowhere:$PATH; set -a; IFS=x", 0, ""),
        ("set -x; true", 0, "++ true"),
    ]
    .into_iter()
    .enumerate()
    {
        let result = agent.shell(format!("export STEP={index}; {ending}"));
        assert_eq!(
            (&result["exit_code"], result["output"].text()),
            (&json!(code), output),
            "{ending}"
        );
        // With a trap of the command's own, only its end or its `exit` can report.
        if code != 6 {
            assert_eq!(agent.output("echo $STEP"), index.to_string(), "{ending}");
        }
    }
    assert_eq!(agent.output("exec echo replaced"), "replaced");
    assert_eq!(agent.shell("kill -KILL $$")["exit_code"], 137);
    assert_contains(
        agent.shell("true\nno-such-program")["output"].text(),
        "line 2: no-such-program",
    );
    agent.output("cd /usr");
    assert_eq!(agent.output("cd -"), hermes.project.to_string_lossy());
}

#[test]
fn a_value_that_cannot_be_kept_does_not_break_later_commands() {
    let hermes = fixture("");
    let mut agent = ScriptedAgent::new(&hermes);
    let result = agent.shell(
        r"mkdir $'\377'; export ODD=$'\1\t\e\177é\\' EMPTY= BAD=$'\377' HUGE=$(printf %200000s .)
        declare -ax LIST=('a b' c); cd $'\377'",
    );
    for name in ["BAD", "HUGE", "directory"] {
        assert_contains(result["note"].text(), name);
    }
    agent.output(
        r"[[ $ODD == $'\1\t\e\177é\\' && ${EMPTY+set} && ! ${BAD+set}${HUGE+set}${LIST+set} ]]",
    );
}

#[test]
fn half_a_gigabyte_on_one_line_costs_neither_memory_nor_disk() {
    let hermes = fixture("");
    let mut agent = ScriptedAgent::new(&hermes);
    let peak = || {
        let status = hermes.read(format!("/proc/{}/status", hermes.daemon_pid()));
        let peak = status.split("VmHWM:").nth(1).unwrap().split_whitespace().next().unwrap();
        peak.parse::<u64>().unwrap()
    };
    agent.shell("true");
    let before = peak();
    let result =
        agent.shell(r"printf first; head -c 500M /dev/zero | tr '\0' x; printf last; exit 7");
    let output = result["output"].text();
    assert!(output.starts_with("firstxxx") && output.ends_with("xxxlast"));
    assert!(result.to_string().len() <= 50_000);
    assert_eq!(result["exit_code"], 7);
    assert_eq!(fs::metadata(result["full_output_path"].text()).unwrap().len(), 64 << 20);
    assert!(peak() < before + 16 * 1024, "from {before} to {} kB", peak());
    assert_eq!(agent.call("terminal", json!({"command": "yes", "timeout": 1}))["exit_code"], 124);
}

#[test]
fn binary_output_and_emoji_at_the_cut_leave_the_session_usable() {
    let hermes = fixture("tool_output:\n  max_bytes: 2000");
    let mut agent = ScriptedAgent::new(&hermes);
    for lead in 0..4 {
        let output = agent.output(format!("printf '%{lead}s'; printf '🙂%.0s' {{1..2000}}"));
        assert!(
            output.contains("🙂\n[") && output.contains("]\n🙂") && !output.contains('\u{fffd}')
        );
    }
    for junk in
        ["head -c 99999 /dev/urandom", "head -c 900 /dev/zero", r#"printf '"\\\n%.0s' {1..400}"#]
    {
        let result = agent.shell(junk);
        assert!(result["truncated"] == true && result.to_string().len() <= 2000, "{result}");
    }
    assert_eq!(agent.output("echo fine"), "fine");
}

#[test]
fn a_key_is_masked_across_the_cut_in_the_file_and_in_logs() {
    let hermes = fixture("tool_output:\n  max_bytes: 2000");
    let mut agent = ScriptedAgent::new(&hermes);
    hermes.write("key", format!("{KEY} "));
    let result = agent
        .shell("head -c 9 key; sleep 0.1; tail -c +10 key; for i in {1..500}; do cat key; done");
    assert_lacks(result["output"].text(), "-test");
    assert_lacks(result["output"].text(), "cdef");
    assert_eq!(hermes.read(result["full_output_path"].text()), "[redacted:api_key] ".repeat(501));
    let id = agent.background("cat key");
    agent.process("wait", &id);
    let log = hermes.home.join("sessions").join(&agent.session).join(format!("{id}.log"));
    assert_eq!(hermes.read(log), "[redacted:api_key] ");
}

#[test]
fn a_command_gets_term_first_and_default_signals() {
    let hermes = fixture("terminal:\n  timeout: 1\n  daemon_term_grace_seconds: 60");
    let mut agent = ScriptedAgent::new(&hermes);
    let result = agent.shell("trap 'echo tidied; exit' TERM; sleep 100 & wait");
    assert_eq!((result["output"].text(), &result["exit_code"]), ("tidied", &json!(124)));
    let signals = agent.call(
        "terminal",
        json!({"command": "grep -E 'Sig(Ign|Blk)' /proc/self/status", "timeout": 60}),
    );
    assert_eq!(signals["output"], "SigBlk:\t0000000000000000\nSigIgn:\t0000000000000000");
    let too_long = agent.call("terminal", json!({"command": "true", "timeout": 601}));
    assert_contains(too_long["error"].text(), "at most 600 seconds");
}

#[test]
fn a_process_that_cleared_its_environment_still_ends_with_its_agent() {
    let hermes = fixture("");
    let mut agent = ScriptedAgent::new(&hermes);
    let [left, job, detached, running] = [(); 4].map(|()| Sleeper::new());
    let id = agent.spawn(&[
        shell(format!("env -i {left} &")),
        (
            "terminal",
            json!({"command": job.to_string(), "background": true, "notify_on_complete": true}),
        ),
        shell(format!("env -i setsid {detached} & {running}")),
    ]);
    let all = [left, job, detached, running];
    all.iter().for_each(Sleeper::wait_running);
    agent.rpc.stop(&id);
    assert!(!all.iter().any(Sleeper::is_running));
}

#[test]
fn recovery_without_a_supervisor_ends_background_processes_and_no_unrelated_ones() {
    let (hermes, neighbour) = (fixture(""), fixture(""));
    let [job, cleared, neighbours, users] = [(); 4].map(|()| Sleeper::new());
    ScriptedAgent::new(&neighbour).background(neighbours.to_string());
    let _users = hermes.program("sh").args(["-c", &format!("exec {users}")]).start();
    let mut agent = ScriptedAgent::new(&hermes);
    agent.background(job.to_string());
    agent.begin(shell(format!("exec env -i {cleared}")));
    [&job, &cleared, &neighbours, &users].into_iter().for_each(Sleeper::wait_running);
    hermes.crash_both_and_restart();
    assert!(!job.is_running() && !cleared.is_running());
    assert!(neighbours.is_running() && users.is_running());
    neighbour.run(&["daemon", "stop"]).ok();
    assert!(!neighbours.is_running());
}

#[test]
fn a_background_process_is_listed_read_and_waited_for_by_its_agent_alone() {
    let hermes = fixture("");
    let mut agent = ScriptedAgent::new(&hermes);
    let id = agent.background("seq 300; read; exit 2");
    eventually("the output", || agent.process("log", &id)["total_lines"] == 300);
    assert!(agent.process("log", &id)["output"].text().starts_with("101\n"));
    let page =
        agent.call("process", json!({"action": "log", "session_id": id, "offset": 10, "limit": 2}));
    assert_eq!((page["output"].text(), page["showing"].text()), ("11\n12", "2 lines"));
    let waited = agent.call("process", json!({"action": "wait", "session_id": id, "timeout": 1}));
    assert_eq!(waited["status"], "timeout");

    let kill = ("process", json!({"action": "kill", "session_id": id}));
    let foreign = agent.run_subagent(&[kill, ("process", json!({"action": "list"}))]);
    assert_contains(foreign[0]["error"].text(), "you have no background process");
    assert_eq!(foreign[1]["processes"], json!([]));

    assert_eq!(agent.process("list", "")["processes"].column("status"), ["running"]);
    agent.process("submit", &id);
    assert_eq!(agent.process("wait", &id)["exit_code"], 2);
    assert_eq!(agent.process("kill", &id)["status"], "already_exited");
    assert_contains(agent.process("submit", &id)["error"].text(), "no more input");
}

#[test]
fn a_background_log_keeps_its_newest_output_within_bounds() {
    let hermes = fixture("");
    let mut agent = ScriptedAgent::new(&hermes);
    let id = agent.background("yes $(printf %01023d 0) | head -n 40000; echo last");
    assert!(agent.process("wait", &id)["output"].text().ends_with("last"));
    assert_eq!(agent.process("log", &id)["total_lines"], 40_001);
    let files = fs::read_dir(hermes.home.join("sessions").join(&agent.session)).unwrap();
    assert!(files.map(|file| file.unwrap().metadata().unwrap().len()).sum::<u64>() < 17 << 20);
}

#[test]
fn a_terminal_can_be_had_and_typed_into() {
    let hermes = fixture("");
    let mut agent = ScriptedAgent::new(&hermes);
    let result = agent
        .call("terminal", json!({"command": "cat; test -t 1 && echo yes >/dev/tty", "pty": true}));
    assert_eq!(result["output"], "yes");
    let command = json!({"command": "read -p 'Name? ' name; echo hello $name", "pty": true, "background": true});
    let id = agent.call("terminal", command)["session_id"].text().to_owned();
    eventually("the prompt", || agent.process("poll", &id)["output_preview"] == "Name?");
    agent.call("process", json!({"action": "submit", "session_id": id, "data": "Ada"}));
    assert_eq!(agent.process("wait", &id)["output"], "Name? Ada\nhello Ada");
}

#[test]
fn an_agent_is_woken_by_a_match_and_by_an_end_but_not_by_a_flood_or_its_own_kill() {
    let (hermes, first, second) = (fixture(""), Latch::new(), Latch::new());
    let mut agent = ScriptedAgent::new(&hermes);
    let killed = json!({"command": "sleep 100", "background": true, "notify_on_complete": true});
    let killed = agent.call("terminal", killed)["session_id"].text().to_owned();
    agent.process("kill", &killed);
    let (first_wait, second_wait) = (first.command(), second.command());
    let command = format!(
        "{first_wait}; for i in 1 2 3; do echo now READY $i; sleep 0.05; done; {second_wait}; exit 4"
    );
    agent.call("terminal", json!({"command": command, "background": true, "notify_on_complete": true, "watch_patterns": ["READY"]}));
    first.open();
    hermes.model.wait_for(|request| request.last_text().contains("now READY 1"));
    second.open();
    let told = hermes.model.wait_for(|request| request.last_text().contains("exited with code 4"));
    assert_eq!((told.times_told("matched \"READY\""), told.times_told("exited with")), (1, 1));
}

#[test]
fn stopping_everything_ends_what_an_idle_session_left_running_and_wakes_nobody() {
    let (hermes, job, stray) = (fixture(""), Sleeper::new(), Sleeper::new());
    let mut agent = ScriptedAgent::new(&hermes);
    let call = json!({"command": job.to_string(), "background": true, "notify_on_complete": true});
    agent.call("terminal", call);
    ScriptedAgent::new(&hermes).shell(format!("setsid {stray} > /dev/null 2>&1 &"));
    [&job, &stray].into_iter().for_each(Sleeper::wait_running);
    let before = hermes.model.requests().len();

    hermes.run(&["stop", "--all"]).ok();
    assert!(!job.is_running() && !stray.is_running());
    assert_eq!(hermes.json(&["sessions", "list", "--live"])["sessions"], json!([]));
    assert_eq!(hermes.model.requests().len(), before);
}

#[test]
fn commands_leave_no_zombie_and_no_descriptor() {
    let hermes = fixture("");
    let mut agent = ScriptedAgent::new(&hermes);
    let pid = hermes.daemon_pid();
    let open = || {
        let targets = fs::read_dir(format!("/proc/{pid}/fd"))
            .unwrap()
            .flat_map(|fd| fs::read_link(fd?.path()));
        let of_commands = ["pipe", "pidfd", "memfd", "ptmx", "proc_"];
        targets
            .filter(|target| of_commands.iter().any(|kind| target.to_string_lossy().contains(kind)))
            .count()
    };
    let before = open();
    agent.run_subagent(&[
        shell("sleep 100 &"),
        ("terminal", json!({"command": "cat", "background": true})),
        ("terminal", json!({"command": "cat", "background": true, "pty": true})),
    ]);
    assert_eq!(agent.output("ls /proc/self/fd | sort -n | xargs"), "0 1 2 3 217");
    eventually("descriptors to close", || open() == before);
    let children =
        agent.output(format!("cat /proc/[0-9]*/stat 2>/dev/null | awk '$4 == {pid}' | wc -l"));
    assert_eq!(children, "1");
}

#[test]
fn home_mode_chooses_home_and_hermes_in_a_command_reaches_its_own_daemon() {
    let hermes = fixture("terminal:\n  home_mode: profile");
    let mut agent = ScriptedAgent::new(&hermes);
    let pid = hermes.daemon_pid();
    assert_eq!(agent.output("cd && pwd"), hermes.home.join("home").to_string_lossy());
    hermes.run(&["profile", "create", "work"]).ok();
    hermes.run(&["profile", "use", "work"]).ok();
    let status: Value = serde_json::from_str(&agent.output("hermes daemon status --json")).unwrap();
    assert_eq!(status["pid"], pid);
}
