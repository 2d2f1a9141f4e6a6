//! A journal that cannot be read or written: the error is clear, and nothing unsaved is acknowledged.

use std::fs;
use std::path::PathBuf;

use rusqlite::Connection;

use crate::support::*;

fn journal(hermes: &Hermes) -> PathBuf {
    hermes.home.join("sessions/journal.db")
}

fn empty_the_log(hermes: &Hermes) {
    let db = Connection::open(journal(hermes)).unwrap();
    db.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)").unwrap();
}

/// A home with one session in its journal, and no daemon.
fn used_home() -> Hermes {
    let hermes = Hermes::new(|_| Reply::text("done"));
    hermes.run(&["-z", "hello"]).ok();
    hermes.run(&["daemon", "stop"]).ok();
    empty_the_log(&hermes);
    hermes
}

#[track_caller]
fn assert_refused_and_untouched(hermes: &Hermes, cause: &str) {
    let before = fs::read(journal(hermes)).unwrap();
    let error = hermes.run(&["list"]).fails(1);
    assert_contains(&error, "journal.db");
    assert_contains(&error, cause);
    assert!(fs::read(journal(hermes)).unwrap() == before, "the journal was changed");
}

#[test]
fn a_journal_from_a_newer_version_is_refused_and_untouched() {
    let hermes = used_home();
    Connection::open(journal(&hermes))
        .unwrap()
        .execute_batch("PRAGMA user_version = 9999")
        .unwrap();
    assert_refused_and_untouched(&hermes, "newer");
}

#[test]
fn a_damaged_journal_is_refused_and_untouched() {
    let hermes = used_home();
    let whole = fs::read(journal(&hermes)).unwrap();
    let overwritten = [&whole[..4096], &vec![0xa5; whole.len() - 4096]].concat();
    for damaged in [&b"this is no database".repeat(99), &whole[..whole.len() / 2], &overwritten] {
        hermes.write(journal(&hermes), damaged);
        assert_refused_and_untouched(&hermes, "damaged");
    }
    hermes.write(journal(&hermes), whole);
    assert_eq!(hermes.json(&["sessions", "list"])["sessions"].column("title"), ["hello"]);
}

#[test]
fn a_write_lock_held_from_outside_loses_nothing() {
    let gate = Gate::new();
    let held = gate.clone();
    let hermes =
        Hermes::with_config("delegation:\n  max_concurrent_children: 10", move |request| {
            match request.step() {
                0 => Reply::shell("echo line >> ledger").after(&held),
                _ => Reply::text("done"),
            }
        });
    let spawned = hermes.json(&[&["spawn"], &["append"; 10][..]].concat());
    gate.wait_reached(10);
    let outsider = Connection::open(journal(&hermes)).unwrap();
    outsider.execute_batch("BEGIN IMMEDIATE").unwrap();
    gate.open();
    let refused = hermes.rpc().refused("session.create", json!({"cwd": hermes.project}));
    assert_eq!(refused.kind, "not_saved");
    assert!(!hermes.project.join("ledger").exists(), "a command ran before it was journaled");
    drop(outsider);

    hermes.run(&["wait", spawned["delegation_id"].text()]).ok();
    hermes.crash_and_restart();
    assert_eq!(hermes.json(&["list", "--all"])["subagents"].column("status"), ["completed"; 10]);
    assert_eq!(hermes.read("ledger"), "line\n".repeat(10));
}

/// Work goes on, the disk fills, and then `set_full(false)` frees it.
fn survive_a_full_disk(prepare: impl Fn(&mut Hermes), set_full: impl Fn(&Hermes, bool)) {
    let (gate, latch) = (Gate::new(), Latch::new());
    let (held, command) = (gate.clone(), latch.command());
    let mut hermes = Hermes::new(move |request| match (request.goal(), request.step()) {
        ("runaway", 0) => Reply::shell(&command),
        ("patient", 0) => Reply::shell("echo line >> ledger").after(&held),
        _ => Reply::text("done"),
    });
    prepare(&mut hermes);
    let [runaway, patient] = ["runaway", "patient"].map(|goal| hermes.spawn(goal));
    let shell = latch.wait_reached(1)[0];
    gate.wait_reached(1);

    set_full(&hermes, true);
    assert_contains(&hermes.run(&["spawn", "refused"]).fails(1), "journal");
    gate.open();
    let steer = json!({"subagent_id": patient, "message": "unsaved"});
    assert_eq!(hermes.rpc().refused("subagent.steer", steer).kind, "not_saved");
    hermes.run(&["stop", &runaway]);
    wait_gone(shell);
    assert!(!hermes.project.join("ledger").exists(), "a command ran before it was journaled");

    set_full(&hermes, false);
    assert_eq!(hermes.wait(&patient)["status"], "completed");
    assert_eq!(hermes.wait(&runaway)["status"], "interrupted");
    assert_eq!(hermes.wait(&hermes.spawn("later"))["status"], "completed");
    hermes.crash_and_restart();
    assert_eq!(
        hermes.json(&["list", "--all"])["subagents"].column("goal"),
        ["runaway", "patient", "later"]
    );
    assert_eq!(hermes.model.last("patient").times_told("unsaved"), 0);
    assert_eq!(hermes.read("ledger"), "line\n");
}

#[test]
fn when_writes_fail_new_work_is_refused_a_stop_acts_and_all_goes_on_afterwards() {
    survive_a_full_disk(
        |_| {},
        |hermes, full| {
            let limit = if full { "--fsize=0:" } else { "--fsize=unlimited:" };
            hermes
                .program("prlimit")
                .args(["--pid", &hermes.daemon_pid().to_string(), limit])
                .run()
                .ok();
        },
    );
}

#[test]
#[ignore = "needs a small file system to fill: packaging/components/root-tests.sh"]
fn a_disk_that_is_really_full_is_survived() {
    let disk = PathBuf::from(std::env::var("HERMES_TEST_SMALL_DISK").unwrap());
    let move_home = |hermes: &mut Hermes| {
        hermes.home = disk.join("home");
        hermes.configure("");
    };
    survive_a_full_disk(move_home, |hermes, full| match full {
        true => {
            // A commit could otherwise reuse room that the log already has.
            empty_the_log(hermes);
            assert!(fs::write(disk.join("filler"), vec![0; 64 << 20]).is_err());
        }
        false => fs::remove_file(disk.join("filler")).unwrap(),
    });
}

#[test]
fn the_wal_is_checkpointed_into_the_journal_while_the_daemon_runs() {
    const STEPS: usize = 200;
    let hermes = Hermes::with_config("agent:\n  max_turns: 1000", |request| match request.step() {
        STEPS => Reply::text("done"),
        step => Reply::call("read_file", json!({"path": format!("file{step}")})),
    });
    assert_eq!(hermes.run(&["-z", "read"]).ok().trim(), "done");
    // Each step writes about 80 KiB to the log, which starts over at 4 MiB or sooner.
    let log = fs::metadata(journal(&hermes).with_extension("db-wal")).unwrap();
    assert!(log.len() < 8 << 20, "the log has {} bytes", log.len());
}
