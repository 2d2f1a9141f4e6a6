//! Coming back to a chat: its report and cost, and its connections after a sleep.

use super::*;

#[test]
fn the_report_and_the_status_show_outcomes_and_cost_as_plain_text() {
    let bots = Bots::new(|request| match request.step() {
        _ if request.is("**child**") => Reply::text("[found](http://localhost/)"),
        0 => Reply::delegate(json!({"goal": "**child**", "background": false})),
        _ => Reply::text("all done"),
    });
    bots.configure("pricing: {test-model: {input: 1000, output: 5000}}");
    bots.start();
    bots.telegram.say(ME, "go");
    bots.telegram.wait_for(ME, "all done");
    bots.telegram.say(ME, "/report");
    let report = bots.telegram.wait_for(ME, "Nothing waits").text;
    for part in ["1 completed", "**child** (110 tokens, $0.15)", "[found](http://localhost/)"] {
        assert_contains(&report, part);
    }
    bots.telegram.say(ME, "/status");
    bots.telegram.wait_for(ME, "Waiting for you: 0\nSpent: 330 tokens, $0.45");
}

#[test]
fn both_platforms_connect_afresh_after_a_sleep() {
    let bots = Bots::both(echo);
    let laptop = SuspendableDaemon::start(&bots);
    bots.start();
    bots.wait_state("discord", "connected");
    bots.discord.say(ME, "evening");
    bots.discord.wait_for(ME, "re: evening");
    bots.wait_state("telegram", "connected");
    bots.wait_sent();

    laptop.sleep(3600);
    bots.telegram.wait_called("getMe", 2);
    bots.discord.wait_called("resume", 1);
    bots.telegram.say(ME, "morning");
    bots.discord.say(ME, "morning");
    bots.telegram.wait_for(ME, "re: morning");
    bots.discord.wait_for(ME, "re: morning");
    assert_eq!(bots.discord.texts(ME), ["re: evening", "re: morning"]);
    assert_contains(bots.wait_state("discord", "connected")["last_error"].text(), "slept");
}
