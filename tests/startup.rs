//! Starting the daemon, whatever state its home is in.

use std::fs;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};

use crate::support::*;

fn done(_: &Request) -> Reply {
    Reply::text("done")
}

fn daemons(hermes: &Hermes) -> Vec<u32> {
    let name = |pid: &u32| fs::read_to_string(format!("/proc/{pid}/comm")).unwrap_or_default();
    hermes.processes().into_iter().filter(|pid| name(pid).trim() == "hermesd").collect()
}

#[test]
fn status_socket_and_stop_start_nothing_and_start_is_idempotent() {
    let hermes = Hermes::new(done);
    assert_eq!(hermes.run(&["daemon", "status", "--json"]).json()["running"], false);
    assert_eq!(hermes.run(&["daemon", "socket"]).ok().trim(), hermes.socket().to_str().unwrap());
    hermes.run(&["daemon", "stop"]).ok();
    assert!(daemons(&hermes).is_empty());

    hermes.start_daemon();
    let status = hermes.json(&["daemon", "status"]);
    assert_eq!(status["running"], true);
    assert_eq!(status["version"], env!("CARGO_PKG_VERSION"));
    hermes.start_daemon();
    assert_eq!(json!(daemons(&hermes)), json!([status["pid"]]));
    assert_eq!(fs::metadata(hermes.home.join("run")).unwrap().permissions().mode() & 0o777, 0o700);

    hermes.run(&["daemon", "stop"]).ok();
    assert_eq!(hermes.run(&["daemon", "status", "--json"]).json()["running"], false);
    wait_gone(status["pid"].as_u64().unwrap() as u32);
}

#[test]
fn hermesd_runs_in_the_foreground_and_a_second_one_gives_way() {
    let hermes = Hermes::new(done);
    let first = hermes.program("hermesd").start();
    eventually("the socket", || hermes.try_rpc().is_some());
    assert_contains(&hermes.program("hermesd").run().fails(3), "already");
    assert_eq!(hermes.rpc().call("daemon.status", json!({}))["pid"], first.pid());
    first.signal(nix::sys::signal::Signal::SIGTERM);
    first.finish().exits(0);
}

#[test]
fn twenty_clients_race_past_a_stale_socket_in_a_deep_home_to_one_daemon() {
    let mut hermes = Hermes::unconfigured(done);
    hermes.home = hermes.user_home.join("deep-".repeat(30));
    hermes.configure("");
    hermes.start_daemon();
    hermes.kill_daemon();
    assert!(hermes.socket().exists());

    let clients: Vec<_> = (0..20).map(|_| hermes.start(&["-z", "hello"])).collect();
    for client in clients {
        assert_eq!(client.finish().ok(), "done\n");
    }
    assert_eq!(daemons(&hermes), [hermes.daemon_pid()]);
    assert_eq!(hermes.model.requests().len(), 20);

    let printed = hermes.run(&["daemon", "socket"]).ok();
    let path = std::path::Path::new(printed.trim());
    UnixStream::connect(path).expect("the printed path must suit any program");
    fs::remove_file(path.parent().unwrap()).unwrap();
}

#[test]
fn a_leftover_lock_that_names_an_unrelated_process_blocks_nothing_and_harms_nobody() {
    let hermes = Hermes::new(done);
    let stranger = hermes.program("sleep").arg("600").start();
    hermes.write(hermes.home.join("run/hermesd.lock"), json!({"pid": stranger.pid()}).to_string());
    hermes.write(hermes.socket(), "not a socket");
    hermes.run(&["daemon", "stop"]).ok();
    hermes.run(&["daemon", "restart"]).ok();
    hermes.run(&["-z", "hello"]).ok();
    assert!(is_alive(stranger.pid()));
}

/// Puts a proxy in front of the daemon, so that clients seem to speak protocol 99.
fn skew_the_protocol(hermes: &Hermes) {
    let real = hermes.scratch("real.sock");
    fs::rename(hermes.socket(), &real).unwrap();
    let listener = UnixListener::bind(hermes.socket()).unwrap();
    std::thread::spawn(move || -> io::Result<()> {
        loop {
            let (client, mut daemon) = (listener.accept()?.0, UnixStream::connect(&real)?);
            let (mut from, mut to) = (daemon.try_clone()?, client.try_clone()?);
            std::thread::spawn(move || {
                (io::copy(&mut from, &mut to), to.shutdown(std::net::Shutdown::Both))
            });
            std::thread::spawn(move || {
                let mut lines = BufReader::new(client).lines();
                lines.try_for_each(|line| {
                    writeln!(daemon, "{}", line?.replace("\"protocol\":1", "\"protocol\":99"))
                })
            });
        }
    });
}

#[test]
fn with_another_protocol_the_error_names_both_and_status_restart_and_stop_work() {
    let hermes = Hermes::new(done);
    let error = hermes.rpc().refused("daemon.hello", json!({"protocol": 99, "version": "9.8.7"}));
    assert_eq!(error.kind, "version_mismatch");
    assert_contains(&error.message, "9.8.7");
    assert_contains(&error.message, env!("CARGO_PKG_VERSION"));

    skew_the_protocol(&hermes);
    assert_contains(&hermes.run(&["list"]).fails(1), "daemon restart");
    let old = hermes.daemon_pid();
    hermes.run(&["daemon", "restart"]).ok();
    let new = hermes.daemon_pid();
    assert_ne!(new, old);
    hermes.run(&["list"]).ok();

    skew_the_protocol(&hermes);
    hermes.run(&["daemon", "stop"]).ok();
    wait_gone(new);
}

#[test]
fn a_daemon_that_is_frozen_or_has_lost_its_socket_can_be_replaced() {
    let hermes = Hermes::new(done);
    hermes.start_daemon();
    for frozen in [true, false] {
        let old = hermes.daemon_pid();
        match frozen {
            true => send_signal(old, nix::sys::signal::Signal::SIGSTOP),
            false => fs::remove_file(hermes.socket()).unwrap(),
        }
        assert_eq!(hermes.daemon_pid(), old);
        hermes.run(&["daemon", "restart"]).ok();
        wait_gone(old);
        assert_eq!(hermes.run(&["-z", "hello"]).ok(), "done\n");
    }
}
