//! The sandbox that an agent's commands share: what they see of each other, and when it ends.

use std::fs;

use super::sandbox;
use crate::backends::BackendFixture;
use crate::support::*;

/// Prints its port once it listens.
const SERVER: &str = r#"perl -MIO::Socket::INET -e '$s = IO::Socket::INET->new(Listen => 9, LocalAddr => "127.0.0.1");
    open P, ">/tmp/new"; print P $s->sockport; close P; rename "/tmp/new", "/tmp/port"; print {$s->accept} "served\n" while 1'"#;
const ASK: &str =
    "until [ -e /tmp/port ]; do sleep 0.01; done; head -1 </dev/tcp/127.0.0.1/$(cat /tmp/port)";

fn has_sandbox(hermes: &Hermes) -> bool {
    let is_bwrap =
        |pid: &u32| fs::read(format!("/proc/{pid}/comm")).is_ok_and(|it| it == b"bwrap\n");
    hermes.processes().iter().any(is_bwrap)
}

#[test]
#[ignore = "needs bubblewrap and perl: packaging/components/sandbox.sh"]
fn a_later_command_reaches_and_ends_an_earlier_ones_server_and_then_the_sandbox_ends() {
    for network in [true, false] {
        let fixture = BackendFixture::new(sandbox, &format!("sandbox_network: {network}"));
        let (hermes, mut agent) = (&fixture.hermes, fixture.agent());
        agent.output(format!("{SERVER} & echo $! >/tmp/pid"));
        assert_eq!(agent.output(ASK), "served");
        assert_eq!(agent.output("pgrep -c perl"), "1");
        agent.output("test $(lsof -ti :$(cat /tmp/port)) = $(cat /tmp/pid)");
        // Another agent has a sandbox of its own.
        assert_eq!(agent.run_subagent(&[shell("pgrep -c perl")])[0]["output"], "0");
        agent.output("kill $(cat /tmp/pid); while pgrep perl; do sleep 0.01; done");
        eventually("the sandbox to end", || !has_sandbox(hermes));
    }
}

#[test]
#[ignore = "needs bubblewrap and perl: packaging/components/sandbox.sh"]
fn a_background_process_has_the_id_that_the_model_was_told() {
    let fixture = BackendFixture::new(sandbox, "");
    let mut agent = fixture.agent();
    let started =
        agent.call("terminal", json!({"command": format!("exec {SERVER}"), "background": true}));
    assert_eq!(agent.output(ASK), "served");
    agent.output(format!("kill {}", started["pid"]));
    assert_eq!(agent.process("wait", started["session_id"].text())["exit_code"], 143);
}

#[test]
#[ignore = "needs bubblewrap: packaging/components/sandbox.sh"]
fn what_hides_in_the_sandbox_ends_with_its_agent() {
    let fixture = BackendFixture::new(sandbox, "");
    let (mut agent, sleeper) = (fixture.agent(), Sleeper::new());
    let hide = format!("(env -i setsid {sleeper} &); until pgrep -x sleep; do :; done");
    assert_eq!(agent.run_subagent(&[shell(hide)])[0]["exit_code"], 0);
    sleeper.wait_gone();
    eventually("the sandbox to end", || !has_sandbox(&fixture.hermes));
}

#[test]
#[ignore = "needs bubblewrap: packaging/components/sandbox.sh"]
fn a_command_has_no_privilege_and_no_descriptor_of_ours_and_cannot_touch_the_first_process() {
    let fixture = BackendFixture::new(sandbox, "sandbox_network: false");
    let mut agent = fixture.agent();
    let rights = agent
        .output("grep -E '^(Cap(Eff|Prm|Bnd)|NoNewPrivs)' /proc/self/status | cut -f2 | sort -u");
    assert_eq!(rights, "0000000000000000\n1");
    assert_eq!(agent.output("id -u"), nix::unistd::geteuid().to_string());
    assert_eq!(agent.output("ls -vm /proc/$$/fd"), "0, 1, 2, 217");
    assert_eq!(
        agent.output("kill -9 1; ! readlink /proc/1/exe /proc/1/fd/* && echo closed"),
        "closed"
    );
}

#[test]
#[ignore = "needs bubblewrap: packaging/components/sandbox.sh"]
fn a_credential_file_that_is_replaced_or_removed_takes_effect_while_a_server_runs() {
    let fixture = BackendFixture::new(sandbox, "credential_files: [token.json]");
    let (hermes, mut agent) = (&fixture.hermes, fixture.agent());
    let (file, read) =
        (hermes.home.join("token.json"), "cat $HERMES_HOME/token.json 2>/dev/null || echo gone");
    hermes.write(&file, "old");
    agent.background(Sleeper::new().to_string());
    assert_eq!(agent.output(read), "old");
    hermes.write(file.with_extension("new"), "new");
    fs::rename(file.with_extension("new"), &file).unwrap();
    assert_eq!(agent.output(read), "new");
    fs::remove_file(&file).unwrap();
    assert_eq!(agent.output(read), "gone");
}

#[test]
#[ignore = "needs bubblewrap: packaging/components/sandbox.sh"]
fn an_agent_that_becomes_read_only_gets_a_read_only_sandbox() {
    let fixture = BackendFixture::new(sandbox, "");
    let mut agent = fixture.agent();
    agent.background(Sleeper::new().to_string());
    agent.rpc.call("session.update", json!({"session_id": agent.session, "read_only": true}));
    assert_contains(agent.shell("touch one")["output"].text(), "Read-only file system");
    assert_eq!(fs::read_dir(&fixture.hermes.project).unwrap().count(), 0);
}

#[test]
#[ignore = "needs bubblewrap and perl: packaging/components/sandbox.sh"]
fn the_next_daemon_finds_the_sandbox_with_its_server_and_a_stop_ends_it() {
    let fixture = BackendFixture::new(sandbox, "sandbox_network: false");
    let (hermes, mut agent) = (&fixture.hermes, fixture.agent());
    agent.background(SERVER);
    assert_eq!(agent.output(ASK), "served");
    hermes.crash_and_restart();
    agent.reconnect();
    assert_eq!(agent.output(format!("{ASK}; pgrep -c perl")), "served\n1");
    hermes.run(&["daemon", "stop"]).ok();
    eventually("the sandbox to end", || !has_sandbox(hermes));
}
