//! SIGKILL at any point of a rewind. `HERMES_CRASH_KILLS` sets how many points are tried.

use std::time::Instant;

use nix::sys::signal::Signal;

use super::{count_sessions, runs_prompts, say, session};
use crate::support::*;

const FILES: usize = 30;

/// How many of the files have the second turn's text.
fn later_files(hermes: &Hermes) -> usize {
    (1..=FILES).filter(|n| hermes.read(format!("f{n}")) == "two\n").count()
}

#[test]
fn a_rewind_is_done_whole_or_not_at_all_and_asking_again_does_it_once() {
    let hermes = Hermes::new(runs_prompts);
    let fill = |word| format!("run for n in $(seq {FILES}); do echo {word} >f$n; done");
    let mut id = session(&hermes, &[&fill("one"), &fill("two")]);
    let began = Instant::now();
    let first = hermes.rpc().call("session.rewind", json!({"session_id": id, "force": true}));
    // The kills are spread over the time that one takes on this machine.
    let (length, kills) = (began.elapsed(), setting("HERMES_CRASH_KILLS", 20) as u32);
    id = first["session_id"].text().into();
    let mut finished = 0;
    for kill in 0..kills {
        say(&hermes, &id, &fill("two"));
        let (sessions, daemon) = (count_sessions(&hermes), hermes.daemon_pid());
        let params = json!({"session_id": id, "force": true, "request_id": "same"});
        let mut rpc = hermes.rpc();
        rpc.send(
            json!({"jsonrpc": "2.0", "id": 1, "method": "session.rewind", "params": params})
                .to_string(),
        );
        std::thread::sleep(length * kill / kills);
        send_signal(daemon, Signal::SIGKILL);
        wait_gone(daemon);

        let mut rpc = hermes.rpc();
        let state = (count_sessions(&hermes) - sessions, later_files(&hermes));
        assert!(state == (0, FILES) || state == (1, 0), "kill {kill} left {state:?}");
        finished += state.0;
        let rewound = rpc.call("session.rewind", params);
        assert_eq!(rewound["files"].items().len(), FILES);
        assert_eq!((count_sessions(&hermes) - sessions, later_files(&hermes)), (1, 0));
        assert_eq!(std::fs::read_dir(&hermes.project).unwrap().count(), FILES);
        id = rewound["session_id"].text().into();
    }
    assert_eq!(say(&hermes, &id, "next").texts(Role::User), [&fill("one"), "next"]);
    println!("{finished} of {kills} rewinds were finished without being asked again");
}

#[test]
fn a_start_finishes_a_rewind_that_was_killed_between_two_files() {
    const MANY: usize = 1000;
    let hermes = Hermes::new(runs_prompts);
    let id = session(&hermes, &[&format!("run touch $(seq 1001 {})", 1000 + MANY)]);
    let (daemon, mut rpc) = (hermes.daemon_pid(), hermes.rpc());
    let params = json!({"session_id": id, "force": true});
    rpc.send(
        json!({"jsonrpc": "2.0", "id": 1, "method": "session.rewind", "params": params})
            .to_string(),
    );
    let began = Instant::now();
    while hermes.project.join("1001").exists() {
        assert!(began.elapsed() < deadline(), "no file was removed");
        std::thread::yield_now();
    }
    send_signal(daemon, Signal::SIGKILL);
    wait_gone(daemon);
    assert_eq!(count_sessions(&hermes), 2);
    assert_eq!(std::fs::read_dir(&hermes.project).unwrap().count(), 0);
}
