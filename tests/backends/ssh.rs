//! The `ssh` backend against a real sshd on loopback, one for each test.

use std::fs;
use std::net::{TcpListener, TcpStream};

use nix::sys::signal::Signal;

use super::{BackendFixture, BackendTarget, component, install};
use crate::support::*;

fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

fn ssh(hermes: &Hermes) -> BackendTarget {
    let (folder, port) = (hermes.scratch("ssh"), free_port());
    fs::create_dir_all(folder.join("home")).unwrap();
    for key in ["host", "user"] {
        hermes
            .program("ssh-keygen")
            .args(["-q", "-t", "ed25519", "-N", "", "-f"])
            .arg(folder.join(key))
            .run()
            .ok();
    }
    let at = folder.display();
    let config = format!(
        "ListenAddress 127.0.0.1:{port}\nHostKey {at}/host\nAuthorizedKeysFile {at}/user.pub\nPidFile none\n\
         StrictModes no\nPasswordAuthentication no\nKbdInteractiveAuthentication no\nPermitUserRC no\n\
         SetEnv HOME={at}/home\n"
    );
    fs::write(folder.join("config"), config).unwrap();
    let sshd = hermes
        .program(component("TEST_SSHD"))
        .arg("-Df")
        .arg(folder.join("config"))
        .arg("-E")
        .arg(folder.join("config.log"))
        .start();
    eventually("sshd to listen", || TcpStream::connect(("127.0.0.1", port)).is_ok());
    // The real user's config and known hosts are left out of it.
    let wrapper = format!("exec /usr/bin/ssh -F /dev/null -oUserKnownHostsFile={at}/known \"$@\"");
    BackendTarget {
        config: format!("backend: ssh\nssh_host: 127.0.0.1\nssh_port: {port}\nssh_key: {at}/user"),
        env: vec![install(hermes, "ssh", &wrapper)],
        sees_the_host: true,
        _server: Some(Box::new(sshd)),
        ..BackendTarget::default()
    }
}

conformance!(
    #[ignore = "needs sshd: packaging/components/ssh.sh"]
    ssh
);

#[test]
#[ignore = "needs sshd: packaging/components/ssh.sh"]
fn one_connection_is_shared_and_made_again_after_a_loss() {
    let fixture = BackendFixture::new(ssh, "");
    let (hermes, mut agent) = (&fixture.hermes, fixture.agent());
    let logins =
        || hermes.read(hermes.scratch("ssh/config.log")).matches("Accepted publickey").count();
    // The session's sshd, whose child the script's shell is.
    let server = agent.output("p=$$; until grep -q sshd /proc/$p/comm; do p=$(cut -d' ' -f4 /proc/$p/stat); done; echo $p");
    agent.output("export KEPT=yes");
    assert_eq!(logins(), 1);
    send_signal(server.parse().unwrap(), Signal::SIGKILL);
    wait_gone(server.parse().unwrap());
    assert_eq!(agent.output("echo $KEPT"), "yes");
    assert_eq!(logins(), 2);
}

#[test]
#[ignore = "needs sshd: packaging/components/ssh.sh"]
fn a_command_can_have_a_terminal_and_the_profiles_own_home() {
    let fixture = BackendFixture::new(ssh, "home_mode: profile");
    let result = fixture
        .agent()
        .call("terminal", json!({"command": "test -t 0 && echo $HOME; exit 3", "pty": true}));
    assert!(result["output"].text().ends_with("/.hermes-homes/default"), "{result}");
    assert_eq!(result["exit_code"], 3);
}

#[test]
#[ignore = "needs ssh: packaging/components/ssh.sh"]
fn a_host_that_refuses_is_an_error_that_names_it() {
    let closed = |hermes: &Hermes| BackendTarget {
        config: format!("backend: ssh\nssh_host: 127.0.0.1\nssh_port: {}", free_port()),
        env: vec![install(hermes, "ssh", "exec /usr/bin/ssh -F /dev/null \"$@\"")],
        ..BackendTarget::default()
    };
    let refusal = BackendFixture::new(closed, "").refusal();
    assert_contains(&refusal, "cannot log in to 127.0.0.1");
    assert_contains(&refusal, "Connection refused");
}

#[test]
#[ignore = "needs sshd: packaging/components/ssh.sh"]
fn fifty_subagents_lose_no_command_to_the_default_limits() {
    let fixture = BackendFixture::new(ssh, "");
    let (hermes, latch) = (&fixture.hermes, Latch::new());
    let config = hermes.read(hermes.home.join("config.yaml"));
    hermes.write(hermes.home.join("config.yaml"), config.replace("children: 12", "children: 50"));
    let (mut agent, log) = (fixture.agent(), hermes.scratch("ran"));
    let goal = |number| {
        let note = |step| shell(format!("echo {number} {step} >>{}", log.display()));
        calls_prompt(&[note("before"), shell(latch.command()), note("after")])
    };
    let goals = Vec::from_iter((0..50).map(goal));
    let session = agent.session.clone();
    let ids = agent.rpc.spawn(&session, &Vec::from_iter(goals.iter().map(String::as_str)));
    latch.wait_reached(50);
    latch.open();
    ids.iter().for_each(|id| assert_eq!(agent.rpc.wait_ended(id)["status"], "completed"));
    let ran = hermes.read(&log);
    assert_eq!(
        (ran.lines().count(), std::collections::HashSet::<&str>::from_iter(ran.lines()).len()),
        (100, 100)
    );
    assert_lacks(&hermes.read(hermes.scratch("ssh/config.log")), "MaxStartups");
}
