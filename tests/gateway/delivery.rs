//! No message is lost or answered twice, and a bot that cannot receive reports it.

use super::*;

#[test]
fn a_chat_is_an_ordinary_session_in_the_workspace_without_the_shells_secrets() {
    let bots = Bots::new(run_or_echo);
    bots.command(&["gateway", "start"])
        .envs([("COLOUR", "teal"), ("GITHUB_TOKEN", "ghp_0123456789")])
        .run()
        .ok();
    bots.telegram.say(ME, "run echo $PWD $COLOUR [$GITHUB_TOKEN$TELEGRAM_BOT_TOKEN]");
    bots.telegram.wait_for(ME, "exit 0");
    let request = bots.model.last("run echo");
    assert_contains(request.last_result()["output"].text(), "/.hermes/workspace teal []");
    assert_contains(&request.system, "MEDIA:");

    let session = &bots.json(&["sessions", "list"])["sessions"][0];
    assert_eq!(session["source"], "gateway");
    bots.run(&["-r", session["session_id"].text(), "-z", "from the desk"]).ok();
    bots.telegram.wait_for(ME, "re: from the desk");
    assert_lacks(&bots.read(bots.home.join("run/environment.json")), "ghp_");
}

#[test]
fn what_was_sent_while_we_were_down_is_answered_in_order() {
    let bots = Bots::new(echo);
    for text in ["one", "two", "three"] {
        bots.telegram.say(ME, text);
    }
    bots.start();
    bots.telegram.wait_for(ME, "re: three");
    assert_eq!(bots.telegram.texts(ME), ["re: one", "re: two", "re: three"]);
}

#[test]
fn an_update_that_is_delivered_again_makes_no_second_turn() {
    let bots = Bots::started(echo);
    let update = bots.telegram.say(ME, "once");
    bots.telegram.wait_for(ME, "re: once");
    bots.wait_sent();
    bots.kill_daemon();
    bots.telegram.deliver(update);
    bots.telegram.say(ME, "next");
    bots.start_daemon();
    bots.telegram.wait_for(ME, "re: next");
    assert_eq!(bots.telegram.texts(ME), ["re: once", "re: next"]);
    assert_eq!(bots.model.requests().len(), 2);
}

#[test]
fn a_reply_survives_a_crash_before_it_was_written_and_one_before_it_was_sent() {
    let gate = Gate::new();
    let held = gate.clone();
    let bots = Bots::started(move |request| echo(request).after(&held));
    bots.telegram.say(ME, "hello");
    gate.wait_reached(1);
    eventually("the acknowledgement", || bots.telegram.unconfirmed() == 0);
    bots.crash_and_restart();
    bots.telegram.fail("sendMessage", 0, "");
    gate.open();
    bots.telegram.wait_called("sendMessage", 1);
    bots.crash_and_restart();
    bots.telegram.say(ME, "again");
    bots.telegram.wait_for(ME, "re: again");
    assert_eq!(bots.telegram.texts(ME), ["re: hello", "re: again"]);
}

#[test]
fn work_that_ends_while_the_gateway_is_off_is_reported_at_the_next_start() {
    let (bots, latch) = (Bots::started(run_or_echo), Latch::new());
    bots.telegram.say(ME, &format!("run {}", latch.command()));
    latch.wait_reached(1);
    bots.run(&["gateway", "stop"]).ok();
    latch.open();
    let session = bots.json(&["sessions", "list"])["sessions"][0]["session_id"].clone();
    bots.run(&["wait", session.text()]).ok();
    assert!(bots.telegram.texts(ME).is_empty());
    bots.start();
    bots.telegram.wait_for(ME, "exit ");
}

#[test]
fn a_conflict_and_a_timeout_show_in_the_status_and_then_messages_flow() {
    let bots = Bots::started(echo);
    bots.wait_state("telegram", "connected");
    bots.telegram.fail("getUpdates", 409, "Conflict: terminated by other getUpdates request");
    bots.telegram.fail("getUpdates", 0, "");
    assert_contains(
        bots.wait_state("telegram", "retrying")["last_error"].text(),
        "another program",
    );
    bots.telegram.say(ME, "still there?");
    bots.telegram.wait_for(ME, "re: still there?");
    let status = bots.run(&["gateway", "status"]).ok();
    assert_contains(&status, "connected as @hermes_bot");
    assert_contains(&status, "did not answer in time");
    assert_lacks(&(status + &bots.log()), Telegram::TOKEN);
}

#[test]
fn a_webhook_and_an_undecodable_update_are_got_out_of_the_way() {
    let bots = Bots::new(echo);
    bots.telegram.fail(
        "getUpdates",
        409,
        "Conflict: can't use getUpdates method while webhook is active",
    );
    bots.telegram.deliver(json!({"message": {"chat": "nonsense"}}));
    bots.telegram.say(ME, "after it");
    bots.start();
    bots.telegram.wait_for(ME, "re: after it");
    assert_eq!(bots.telegram.count("deleteWebhook"), 1);
    assert_contains(&bots.log(), "skipping update 1");
}

#[test]
fn a_transient_failure_is_tried_again_and_a_refusal_holds_up_nothing() {
    let bots = Bots::started(echo);
    bots.telegram.fail("sendMessage", 403, "Forbidden: bot was blocked by the user");
    bots.telegram.fail("sendMessage", 429, "Too Many Requests");
    bots.telegram.fail("sendMessage", 502, "Bad Gateway");
    bots.telegram.say(ME, "one");
    bots.telegram.say(ME, "two");
    bots.telegram.wait_for(ME, "re: two");
    assert_eq!(bots.telegram.texts(ME), ["re: two"]);
    assert_contains(&bots.log(), "was dropped: Forbidden");
}

#[test]
fn a_refused_token_is_named_once_and_leaves_the_other_platform_running() {
    let bots = Bots::both(echo);
    bots.run(&["config", "set", "TELEGRAM_BOT_TOKEN", "1:wrong-wrong-wrong"]).ok();
    bots.start();
    assert_contains(
        bots.wait_state("telegram", "fatal")["last_error"].text(),
        "TELEGRAM_BOT_TOKEN",
    );
    bots.wait_state("discord", "connected");
    bots.discord.say(ME, "hello");
    bots.discord.wait_for(ME, "re: hello");
    assert_eq!(bots.telegram.count("getMe"), 1);
    assert_lacks(&bots.log(), "wrong-wrong");
    assert_contains(&bots.run(&["doctor"]).exits(1).stdout, "refused the bot token");

    bots.run(&["config", "set", "TELEGRAM_BOT_TOKEN", Telegram::TOKEN]).ok();
    bots.start();
    bots.wait_state("telegram", "connected");
}

#[test]
fn two_hundred_chats_at_once_are_all_answered_in_order() {
    let (bots, chats) = (Bots::both(echo), 1000..1100);
    bots.start();
    bots.wait_state("discord", "connected");
    for text in ["first", "second"] {
        for chat in chats.clone() {
            bots.telegram.say(chat, &format!("{text} {chat}"));
            bots.discord.say(chat, &format!("{text} {chat}"));
        }
    }
    for screen in [&*bots.telegram, &*bots.discord] {
        for chat in chats.clone() {
            screen.wait_for(chat, "re: second");
            assert_eq!(
                screen.texts(chat),
                [format!("re: first {chat}"), format!("re: second {chat}")]
            );
        }
    }
}

/// A debug build maps far more code, so there only what it allocates is held to the limit.
#[test]
fn idle_with_both_platforms_connected_the_daemon_is_small() {
    let bots = Bots::both(echo);
    bots.start();
    bots.wait_state("discord", "connected");
    bots.telegram.say(ME, "hello");
    bots.discord.say(ME, "hello");
    bots.telegram.wait_for(ME, "re: hello");
    bots.discord.wait_for(ME, "re: hello");
    let kibibytes = |pid: u64, field: &str| -> u64 {
        let status = bots.read(format!("/proc/{pid}/status"));
        status.split(field).nth(1).unwrap().split_whitespace().next().unwrap().parse().unwrap()
    };
    let daemon = bots.daemon_pid().into();
    let holder = bots.json(&["gateway", "status"])["pid"].as_u64().unwrap();
    for field in ["VmRSS:", "RssAnon:"] {
        println!(
            "{field} daemon {} KiB, holder {} KiB",
            kibibytes(daemon, field),
            kibibytes(holder, field)
        );
    }
    let field = if cfg!(debug_assertions) { "RssAnon:" } else { "VmRSS:" };
    assert!(kibibytes(daemon, field) < 25 << 10);
}
