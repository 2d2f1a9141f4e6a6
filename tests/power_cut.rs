//! What a power cut leaves of the journal. A test cannot cut the power, so `power_cut.c` keeps a
//! copy of each file as it was last synced.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use rusqlite::Connection;

use crate::support::*;

/// Starts a daemon whose synced files are copied to the returned folder.
fn start(hermes: &Hermes) -> (Running, PathBuf) {
    let disk = hermes.scratch("disk");
    fs::create_dir(&disk).unwrap();
    let mut daemon = hermes.program("hermesd");
    let daemon = daemon.env("LD_PRELOAD", hermes.preload("power_cut")).env("DISK", &disk).start();
    eventually("the daemon to listen", || hermes.try_rpc().is_some());
    (daemon, disk)
}

/// A number from the journal that a power cut would leave now.
fn after_cut(disk: &Path, sql: &str) -> i64 {
    let copy = tempfile::tempdir().unwrap();
    Command::new("flock").arg(disk).args(["cp", "-rT"]).args([disk, copy.path()]).run().ok();
    let db = Connection::open(copy.path().join("journal.db")).unwrap();
    db.query_row(sql, [], |row| row.get(0)).unwrap()
}

#[test]
fn a_command_that_had_begun_is_not_run_again() {
    let hermes = Hermes::new(|request| match request.step() {
        0 => Reply::shell("sh work.sh"),
        _ => Reply::text("done"),
    });
    let (_daemon, disk) = start(&hermes);
    let cut = hermes.scratch("cut");
    let (from, to) = (disk.display(), cut.display());
    hermes.write("work.sh", format!("flock {from} cp -r {from} {to}; echo ran >> ledger"));
    let id = hermes.spawn("work");
    hermes.wait(&id);

    hermes.kill_daemon();
    fs::remove_file(hermes.home.join("sessions/journal.db-shm")).unwrap();
    Command::new("cp").arg("-rT").arg(cut).arg(hermes.home.join("sessions")).run().ok();
    hermes.model.take_requests();
    assert_eq!(hermes.wait(&id)["status"], "completed");
    assert_eq!(hermes.read("ledger"), "ran\n");
    assert_eq!(hermes.model.requests_of("work").len(), 1);
    assert_eq!(hermes.model.last("work").step(), 1);
}

#[test]
fn a_request_under_a_budget_is_counted_before_it_is_sent() {
    let (sender, counted) = std::sync::mpsc::channel();
    let place = std::sync::Arc::new(std::sync::OnceLock::<PathBuf>::new());
    let disk = place.clone();
    let hermes = Hermes::new(move |_| {
        let sql = "SELECT coalesce(sum(held_tokens), 0) FROM spending";
        sender.send(after_cut(disk.get().unwrap(), sql)).unwrap();
        Reply::text("done")
    });
    let (_daemon, disk) = start(&hermes);
    place.set(disk).unwrap();
    hermes.run(&["-z", "hello", "--budget", "tokens=100k"]).ok();
    assert!(counted.recv().unwrap() > 0);
}

#[test]
fn a_result_is_synced_although_no_commit_follows_it() {
    let gate = Gate::new();
    let held = gate.clone();
    let hermes = Hermes::new(move |request| match request.step() {
        0 => Reply::shell("echo $((6 * 7))-found"),
        _ => Reply::text("done").after(&held),
    });
    let (_daemon, disk) = start(&hermes);
    hermes.spawn("work");
    assert_eq!(after_cut(&disk, "SELECT count(*) FROM agents WHERE id != session_id"), 1);
    gate.wait_reached(1);
    let sql = "SELECT count(*) FROM messages WHERE message LIKE '%42-found%'";
    eventually("the result to be synced", || after_cut(&disk, sql) == 1);
}
