//! Budgets, timeouts and schedules on a machine whose wall clock is set.

use crate::support::*;

const HOUR: i64 = 3600;

fn held_task(config: &str, args: &[&str]) -> (Hermes, SuspendableDaemon, Latch, String) {
    let latch = Latch::new();
    let command = latch.command();
    let hermes = Hermes::with_config(config, move |request| match request.step() {
        0 => Reply::shell(&command),
        _ => Reply::text("done"),
    });
    let laptop = SuspendableDaemon::start(&hermes);
    let id = hermes.json(&[&["spawn", "job"], args].concat())["subagent_ids"][0].text().to_owned();
    hermes.model.wait_for(|_| true);
    (hermes, laptop, latch, id)
}

#[test]
fn setting_the_clock_back_gives_no_more_time() {
    for (config, args, status) in [
        ("", &["--task-budget", "3s"][..], "budget_exhausted"),
        ("delegation:\n  child_timeout_seconds: 3", &[], "timeout"),
    ] {
        let (hermes, laptop, _latch, id) = held_task(config, args);
        laptop.set_clock(-HOUR);
        assert_eq!(hermes.wait(&id)["status"], status);
    }
}

#[test]
fn setting_the_clock_forward_takes_no_time_away() {
    let args = ["--task-budget", "10min", "--budget", "10min"];
    let (hermes, laptop, latch, id) = held_task("", &args);
    laptop.set_clock(HOUR);
    latch.open();
    let entry = hermes.wait(&id);
    assert_eq!(entry["status"], "completed");
    assert!(entry["duration_seconds"].as_f64() < Some(600.0), "{entry}");
}

#[test]
fn delays_keep_their_length_and_no_job_is_missed_or_left_behind() {
    let hermes = Hermes::with_config("timezone: UTC", |_| Reply::text("done"));
    let laptop = SuspendableDaemon::start(&hermes);
    let date = |words: &str, format: &str| {
        hermes.program("date").args(["-u", "-d", words, format]).run().ok().trim().to_owned()
    };
    let run_and_wait = |job: &str, count: usize| {
        hermes.run(&["cron", "run", job]).ok();
        eventually("the run", || {
            let runs = hermes.json(&["cron", "runs", job])["runs"].column("status");
            runs.len() == count && runs.iter().all(|status| status == "ok")
        });
    };
    let fixed = date("30 minutes", "+%FT%R");
    for (name, when) in
        [("interval", "every 2h"), ("delay", "30m"), ("fixed", &fixed), ("probe", "every 9h")]
    {
        hermes.run(&["cron", "create", when, name, "--name", name]).ok();
    }
    // After a run, the scheduler has seen all jobs.
    run_and_wait("probe", 1);
    let next = |name: &str| {
        let jobs = hermes.json(&["cron", "list"])["jobs"].take();
        let job = jobs.items().iter().find(|job| job["name"] == name).unwrap();
        date(job["next_run_at"].text(), "+%s").parse::<i64>().unwrap()
    };
    let planned = ["interval", "delay"].map(next);
    for (count, offset) in (2..).zip([5 * HOUR, -24 * HOUR]) {
        laptop.set_clock(offset);
        run_and_wait("probe", count);
        for (now, before) in ["interval", "delay"].map(next).into_iter().zip(planned) {
            assert!((now - before - offset).abs() <= 2, "{now} after {before}, by {offset}");
        }
        hermes.model.wait_for(|request| request.is("fixed"));
    }
    assert!(
        hermes.model.requests_of("interval").is_empty()
            && hermes.model.requests_of("delay").is_empty()
    );
}
