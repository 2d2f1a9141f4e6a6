//! The limits on each agent's commands, where a real user manager delegates control groups.

use super::SystemdLogin;
use crate::support::*;

#[test]
#[ignore = "needs cgroup v2: run packaging/components/control-groups.sh"]
fn a_runaway_meets_its_agents_limits_and_harms_no_other_agent() {
    let config = "terminal: {max_memory_mb: 64, max_processes: 20}";
    let (login, server) =
        (SystemdLogin::new(Hermes::with_config(config, scripted_calls)), Sleeper::new());
    login.json(&["daemon", "start"]);
    let (mut runaway, mut other) = (ScriptedAgent::new(&login.0), ScriptedAgent::new(&login.0));
    other.background(server.to_string());
    let result = runaway.shell("tail /dev/zero");
    assert_eq!(result["exit_code"], 137, "{result}");
    assert_contains(result["note"].text(), "64 MB (terminal.max_memory_mb)");
    assert_eq!(
        runaway.shell("echo fine"),
        json!({"output": "fine", "exit_code": 0, "error": null})
    );
    let on_terminal =
        runaway.call("terminal", json!({"command": "[ -t 1 ] && echo fine", "pty": true}));
    assert_eq!(on_terminal["output"], "fine");

    let result = runaway.shell("sh -c 'for i in $(seq 40); do sleep 600 & done'");
    assert_contains(result["note"].text(), "20 (terminal.max_processes)");
    assert_eq!(other.output("echo a | cat | cat | cat | cat"), "a");
    assert!(server.is_running());
}
