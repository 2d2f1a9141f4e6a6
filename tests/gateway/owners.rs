//! What an owner's chat hears of a job that began in a terminal, and what it can ask.

use nix::sys::signal::Signal;

use super::*;

/// The goal `ask` needs an approval.
fn job(yaml: &str) -> Bots {
    let bots = Bots::new(|request| match request.step() {
        0 if request.is("ask") => Reply::shell("rm -rf ~/old"),
        0 if request.is("brief") => Reply::shell("true"),
        _ => Reply::text("done"),
    });
    bots.configure(&format!("gateway: {{owners: [telegram:7]{yaml}}}"));
    bots.start();
    bots
}

fn times_told(bots: &Bots, text: &str) -> usize {
    bots.telegram.texts(ME).iter().filter(|sent| sent.contains(text)).count()
}

#[test]
fn a_pause_that_a_terminal_leaves_behind_is_reported_once_and_the_chat_knows_the_job() {
    let bots = job("");
    let terminal = bots.hermes.start(&["spawn", "dig", "--budget", "seconds=0", "--wait"]);
    terminal.wait_for("is paused");
    terminal.signal(Signal::SIGHUP);
    let message = bots.telegram.wait_for(ME, "Paused").text;
    let session = bots.json(&["list"])["subagents"][0]["session_id"].text().to_owned();
    let attach = format!("/attach {session}");
    assert_contains(&message, &format!("{attach} and then /budget seconds=N"));

    for command in ["agents", "status", "report", "resume", "budget"] {
        bots.telegram
            .say(ME, &format!("/{command}{}", if command == "budget" { " 1h" } else { "" }));
        let answer = match command {
            "agents" => bots.telegram.wait_for(ME, "Unfinished work").text,
            _ => bots.telegram.wait_for(ME, &format!("/{command} again")).text,
        };
        assert_contains(&answer, &attach);
    }
    assert_eq!(times_told(&bots, "No subagents"), 0);

    // Another client leaves, and the message about its approval comes after any repeat of the
    // pause.
    let other = bots.hermes.start(&["spawn", "ask", "--wait"]);
    other.wait_for("needs approval");
    other.signal(Signal::SIGHUP);
    bots.telegram.wait_for(ME, "needs approval");
    bots.run(&["gateway", "restart"]).ok();
    bots.spawn("last");
    bots.telegram.wait_for(ME, "Finished");
    assert_eq!(times_told(&bots, "Paused"), 1);

    bots.telegram.say(ME, &attach);
    bots.telegram.say(ME, "/budget");
    bots.telegram.wait_for(ME, "The budget is 0 s");
}

#[test]
fn what_a_client_that_still_follows_leaves_unanswered_is_reported() {
    let bots = job(", unanswered_seconds: 1");
    let _asking = bots.hermes.start(&["spawn", "first", "ask for leave", "--wait"]);
    let message = bots.telegram.wait_for(ME, "needs approval").text;
    assert_contains(&message, "first (and 1 more)");
    assert_contains(&message, "Task: ask for leave");
    let _paused = bots.hermes.start(&["spawn", "dig", "--budget", "seconds=0", "--wait"]);
    bots.telegram.wait_for(ME, "Paused");
    assert_eq!(times_told(&bots, "needs approval"), 1);
}

#[test]
fn stopping_an_idle_session_sends_no_notification() {
    let bots = job("");
    bots.run(&["-z", "brief"]).ok();
    bots.run(&["stop", "--all"]).ok();
    bots.spawn("last");
    bots.telegram.wait_for(ME, "1 of 1 subagents succeeded");
    assert_eq!(times_told(&bots, "Finished"), 1, "{:?}", bots.telegram.texts(ME));
}

#[test]
fn work_that_finished_unwatched_while_the_gateway_was_off_is_told_once_at_its_start() {
    let bots = job("");
    bots.run(&["gateway", "stop"]).ok();
    bots.crash_and_restart();
    bots.run(&["-z", "watched"]).ok();
    let id = bots.spawn("unwatched");
    bots.rpc().wait_status(&id, "completed");
    bots.run(&["daemon", "restart"]).ok();
    bots.start();
    assert_contains(&bots.telegram.wait_for(ME, "1 of 1 subagents succeeded").text, "unwatched");

    bots.run(&["gateway", "restart"]).ok();
    bots.spawn("last");
    bots.telegram.wait_for(ME, "last");
    assert_eq!(times_told(&bots, "Finished"), 2, "{:?}", bots.telegram.texts(ME));
}
