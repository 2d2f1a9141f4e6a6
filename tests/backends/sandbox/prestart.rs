//! The shell that is started ahead of an agent's next command.

use std::fs;

use crate::backends::{BackendFixture, BackendTarget};
use crate::support::*;

/// An agent that has run one command, and whose model is held before it asks for a second.
struct WaitingAgent {
    fixture: BackendFixture,
    rpc: Rpc,
    session: String,
    seq: u64,
    gate: Gate,
    shell_pid: u32,
}

impl WaitingAgent {
    /// `more` adds a line to the `terminal:` block.
    fn between(more: &str, first: &str, second: &str) -> Self {
        let gate = Gate::new();
        let (held, first, second) = (gate.clone(), first.to_owned(), second.to_owned());
        let config = format!("approvals:\n  mode: 'off'\nterminal:\n  backend: sandbox\n  {more}");
        let hermes = Hermes::with_config(&config, move |request| match request.step() {
            0 => Reply::shell(&first),
            1 => Reply::shell(&second).after(&held),
            _ => Reply::text("done"),
        });
        hermes.write(hermes.home.join("token.json"), "old");
        let mut rpc = hermes.rpc();
        let session = rpc.session_with(json!({"env": Value::from_iter(hermes.env())}));
        let seq = rpc.prompt(&session, "work");
        gate.wait_reached(1);
        let mut found = Vec::new();
        eventually("a prestarted shell", || {
            found = shells(&hermes);
            found.len() == 1
        });
        let shell_pid = found[0];
        Self {
            fixture: BackendFixture { hermes, target: BackendTarget::default() },
            rpc,
            session,
            seq,
            gate,
            shell_pid,
        }
    }

    /// The result of the second command.
    fn finish(&mut self) -> Value {
        self.gate.open();
        self.rpc.wait_quiet(&self.session, self.seq);
        self.fixture.hermes.model.last("work").last_result()
    }
}

fn shells(hermes: &Hermes) -> Vec<u32> {
    let is_bash = |pid: &u32| fs::read(format!("/proc/{pid}/comm")).is_ok_and(|it| it == b"bash\n");
    // In the middle of `exec` it has its name, but not yet its variables.
    let has_variables = |pid: &u32| {
        let variables = fs::read_to_string(format!("/proc/{pid}/environ"));
        variables.is_ok_and(|all| all.contains("HERMES_AGENT_MARKER"))
    };
    hermes.processes().into_iter().filter(is_bash).filter(has_variables).collect()
}

#[test]
#[ignore = "needs bubblewrap: packaging/components/sandbox.sh"]
fn the_next_command_runs_in_the_prestarted_shell_with_its_state_and_an_idle_agent_has_none() {
    let second = "grep -zo HERMES_AGENT_MARKER.* /proc/$$/environ | tr '\\0' '\\n'\n\
                  echo \"${PWD##*/}\" $WORD 'é\\'; cat; exit 3";
    let mut agent = WaitingAgent::between("", "mkdir sub; cd sub; export WORD=kept", second);
    // Each shell has a marker of its own.
    let variables = fs::read_to_string(format!("/proc/{}/environ", agent.shell_pid)).unwrap();
    let marker = variables.split('\0').find(|one| one.starts_with("HERMES_AGENT_MARKER"));
    let output = format!("{}\nsub kept é\\", marker.unwrap());
    assert_eq!(agent.finish(), json!({"output": output, "exit_code": 3, "error": null}));
    let hermes = &agent.fixture.hermes;
    let quiet = std::time::Instant::now();
    eventually("the daemon alone", || hermes.processes() == [hermes.daemon_pid()]);
    assert!(quiet.elapsed().as_secs() < 25, "the shell was left to expire");
}

#[test]
#[ignore = "needs bubblewrap: packaging/components/sandbox.sh"]
fn a_credential_file_that_is_replaced_or_removed_meanwhile_takes_effect() {
    for replaced in [true, false] {
        let read = "cat $HERMES_HOME/token.json 2>/dev/null || echo gone";
        let mut agent = WaitingAgent::between("credential_files: [token.json]", read, read);
        let hermes = &agent.fixture.hermes;
        fs::remove_file(hermes.home.join("token.json")).unwrap();
        if replaced {
            hermes.write(hermes.home.join("token.json"), "new");
        }
        assert_eq!(agent.finish()["output"], if replaced { "new" } else { "gone" });
    }
}

#[test]
#[ignore = "needs bubblewrap: packaging/components/sandbox.sh"]
fn a_directory_that_is_replaced_or_removed_meanwhile_is_noticed() {
    for replaced in [true, false] {
        let mut agent = WaitingAgent::between("", "mkdir sub; cd sub", "cat file");
        let hermes = &agent.fixture.hermes;
        fs::remove_dir(hermes.project.join("sub")).unwrap();
        if replaced {
            hermes.write("sub/file", "new");
            assert_eq!(agent.finish()["output"], "new");
        } else {
            assert_contains(agent.finish()["error"].text(), "no longer exists");
        }
    }
}

#[test]
#[ignore = "needs bubblewrap: packaging/components/sandbox.sh"]
fn a_shell_that_has_died_or_cannot_take_the_command_is_passed_over() {
    let mut agent = WaitingAgent::between("", "true", "echo ran");
    let parent = |pid: u32| {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
        status.lines().find_map(|line| line.strip_prefix("PPid:")?.trim().parse().ok()).unwrap()
    };
    // Above a sandbox's shell is the helper that waits for it.
    let started = parent(agent.shell_pid);
    send_signal(agent.shell_pid, nix::sys::signal::Signal::SIGKILL);
    wait_gone(started);
    assert_eq!(agent.finish()["output"], "ran");

    let long = format!("echo {} | wc -c", "x".repeat(100_000));
    assert_eq!(WaitingAgent::between("", "true", &long).finish()["output"], "100001");
}

#[test]
#[ignore = "needs bubblewrap: packaging/components/sandbox.sh"]
fn a_prestarted_shell_ends_with_the_daemon() {
    let agent = WaitingAgent::between("", "true", "touch ran");
    let hermes = &agent.fixture.hermes;
    hermes.kill_daemon();
    eventually("no process", || hermes.processes().is_empty());
    assert!(!hermes.project.join("ran").exists());
}

#[test]
#[ignore = "needs bubblewrap: packaging/components/sandbox.sh"]
fn a_protected_file_that_is_replaced_or_made_meanwhile_is_read_only() {
    for (persons, name) in
        [("git config a.b c; git config a.b d", ".git/config"), ("touch .mcp.json", ".mcp.json")]
    {
        let mut agent = WaitingAgent::between("", "git init -q", &format!("echo x >>{name}"));
        super::sh(&agent.fixture.hermes, persons);
        assert_contains(agent.finish()["output"].text(), "Read-only file system");
    }
}
