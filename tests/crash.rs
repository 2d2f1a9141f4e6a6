//! SIGKILL at random moments under a mixed load, checked from outside.
//!
//! `HERMES_CRASH_KILLS` sets the length of a run. `HERMES_CRASH_SEED` fixes the choices of the
//! model, the people and the killer, though not how their threads interleave.

mod check;
mod person;
mod script;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use nix::sys::signal::Signal;

use self::check::Coverage;
use self::person::Person;
use crate::support::*;

const PEOPLE: u64 = 3;
const KILLS_A_ROUND: u64 = 20;
const CONFIG: &str = "agent:\n  max_turns: 1000\ndelegation:\n  max_spawn_depth: 3\n  \
    max_concurrent_children: 2\n  max_spawns_per_turn: 1000";

/// What kills whom, and when.
struct Killer {
    rng: Rng,
    /// Kills are timed by a count of requests. Unlike time, that keeps the load the same on a slow
    /// machine.
    requests: Arc<AtomicU64>,
    kills_supervisor: bool,
}

#[test]
fn no_command_is_cut_off_or_repeated_when_the_daemon_alone_is_killed() {
    assert_eq!(run(false).commands_cut_off, 0);
}

#[test]
fn nothing_is_lost_or_repeated_when_the_supervisor_is_killed_too() {
    assert!(run(true).commands_run > 0);
}

fn run(kills_supervisor: bool) -> Coverage {
    let (seed, kills) = (setting("HERMES_CRASH_SEED", 1), setting("HERMES_CRASH_KILLS", 20));
    let requests = Arc::new(AtomicU64::new(0));
    let mut killer =
        Killer { rng: Rng::with_seed(seed), requests: requests.clone(), kills_supervisor };
    let hermes = Hermes::with_config(CONFIG, move |request| {
        requests.fetch_add(1, Relaxed);
        script::reply(seed, request)
    });
    let mut coverage = Coverage::default();
    for done in (0..kills).step_by(KILLS_A_ROUND as usize) {
        round(&hermes, &mut killer, done, KILLS_A_ROUND.min(kills - done), &mut coverage);
    }
    let journal = rusqlite::Connection::open(hermes.home.join("sessions/journal.db")).unwrap();
    let integrity: String =
        journal.query_row("PRAGMA integrity_check", [], |row| row.get(0)).unwrap();
    assert_eq!(integrity, "ok");
    println!("seed {seed}, {kills} kills: {coverage:#?}");
    coverage
}

/// New sessions live through some kills, run to their end, and are checked.
fn round(hermes: &Hermes, killer: &mut Killer, number: u64, kills: u64, coverage: &mut Coverage) {
    hermes.write("ledger", "");
    let over = AtomicBool::new(false);
    let (people, daemon) = thread::scope(|scope| {
        let work = |index| {
            let (rng, over) = (killer.rng.fork(), &over);
            scope.spawn(move || Person::work(hermes, format!("r{number}s{index}"), rng, over))
        };
        let people: Vec<_> = (0..PEOPLE).map(work).collect();
        let end_of_round = SetOnDrop(&over);
        (0..kills).for_each(|_| run_and_kill(hermes, killer));
        drop(end_of_round);
        let daemon = hermes.program("hermesd").start();
        (Vec::from_iter(people.into_iter().map(|person| person.join().unwrap())), daemon)
    });
    eventually("leftover processes to end", || hermes.processes() == [daemon.pid()]);
    eventually("the supervisor to hold nothing", || hermes.supervisor_pid().is_none());
    let (requests, ledger) = (hermes.model.take_requests(), hermes.read("ledger"));
    for person in &people {
        check::session(hermes, person, &requests, &ledger, coverage);
    }
    daemon.signal(Signal::SIGTERM);
    assert_lacks(&daemon.finish().exits(0).stderr, "panic");
    assert_lacks(&hermes.log(), "panic");
}

fn run_and_kill(hermes: &Hermes, Killer { rng, requests, kills_supervisor }: &mut Killer) {
    let daemon = hermes.program("hermesd").start();
    // The supervisor dies under a living daemon, or with it, or not at all.
    let supervisor_dies = if *kills_supervisor { rng.u8(..4) } else { u8::MAX };
    for is_last in [false, true].into_iter().skip(usize::from(supervisor_dies != 0)) {
        // One kill in five does not wait for requests, and so may hit start-up or recovery.
        if rng.u8(..5) > 0 {
            let target = requests.load(Relaxed) + rng.u64(1..16);
            eventually("work to go on", || {
                requests.load(Relaxed) >= target || !is_alive(daemon.pid())
            });
        }
        thread::sleep(Duration::from_micros(rng.u64(..40_000)));
        if !is_last || supervisor_dies == 1 {
            hermes.kill_supervisor();
        }
    }
    daemon.signal(Signal::SIGKILL);
    daemon.finish().exits(128 + Signal::SIGKILL as i32);
}

/// Sets a flag on drop, so that a failure too lets the other threads end.
struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}
