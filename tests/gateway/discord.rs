//! Discord's socket, threads and buttons.

use super::*;

fn connected(script: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Bots {
    let bots = Bots::both(script);
    bots.start();
    bots.wait_state("discord", "connected");
    bots
}

#[test]
fn a_silent_socket_shows_in_the_status_and_is_resumed_without_loss_or_repeat() {
    let bots = connected(echo);
    let first = bots.discord.say(ME, "before");
    bots.discord.wait_for(ME, "re: before");
    bots.discord.go_silent();
    bots.discord.dispatch("MESSAGE_CREATE", first);
    bots.discord.dispatch("MESSAGE_CREATE", json!({"id": 1}));
    bots.discord.say(ME, "during");
    bots.discord.wait_for(ME, "re: during");
    assert_contains(bots.wait_state("discord", "connected")["last_error"].text(), "heartbeats");
    assert_eq!(bots.discord.texts(ME), ["re: before", "re: during"]);
    assert_eq!(bots.discord.count("identify"), 1);
}

#[test]
fn the_session_is_kept_through_an_outage_of_several_attempts() {
    let bots = connected(echo);
    bots.discord.go_down(3);
    bots.discord.wait_called("refused", 1);
    // Only a resumed session brings this: no chat is known yet whose history could be read.
    bots.discord.say(ME, "during");
    bots.discord.wait_for(ME, "re: during");
    assert_eq!(["refused", "resume", "identify"].map(|call| bots.discord.count(call)), [3, 1, 1]);
}

#[test]
fn messages_sent_while_the_daemon_was_down_are_answered_with_or_without_a_session() {
    let bots = connected(echo);
    bots.discord.say(ME, "one");
    bots.discord.wait_for(ME, "re: one");
    bots.kill_daemon();
    bots.discord.say(ME, "two");
    bots.start_daemon();
    bots.discord.wait_for(ME, "re: two");
    assert_eq!(bots.discord.count("identify"), 1);

    bots.kill_daemon();
    bots.discord.forget_session();
    bots.discord.say(ME, "three");
    bots.discord.say(ME, "four");
    bots.start_daemon();
    bots.discord.wait_for(ME, "re: four");
    assert_eq!(bots.discord.texts(ME), ["re: one", "re: two", "re: three", "re: four"]);
}

#[test]
fn a_send_whose_answer_is_lost_arrives_once() {
    let bots = connected(echo);
    bots.discord.lose_next_answer();
    bots.discord.say(ME, "@everyone");
    bots.discord.say(ME, "next");
    bots.discord.wait_for(ME, "re: next");
    assert_eq!(bots.discord.texts(ME), ["re: @everyone", "re: next"]);
}

#[test]
fn a_missing_intent_is_named_and_not_tried_again() {
    let bots = Bots::both(echo);
    bots.discord.close(4014);
    bots.start();
    assert_contains(bots.wait_state("discord", "fatal")["last_error"].text(), "Message Content");
    bots.telegram.say(ME, "hello");
    bots.telegram.wait_for(ME, "re: hello");
    assert_eq!(bots.discord.count("identify"), 1);
}

#[test]
fn a_mention_opens_a_thread_in_which_none_is_needed() {
    let bots = connected(echo);
    bots.discord.post(Discord::CHANNEL, ME, json!({"content": "just talking"}));
    let asked = bots.discord.post(Discord::CHANNEL, ME, json!({"content": "<@999> help"}));
    let thread = asked["id"].text().parse().unwrap();
    bots.discord.wait_for(thread, "re: [user7] help");
    bots.discord.post(thread, OTHER, json!({"content": "me too"}));
    bots.discord.wait_for(thread, "me too");
    assert_eq!(bots.model.last("help").texts(Role::User), ["[user7] help", "[user8] me too"]);
    assert_eq!(bots.model.requests().len(), 2);
}

#[test]
fn a_button_answers_an_approval() {
    let bots = connected(run_or_echo);
    bots.discord.say(ME, "run rm -r build");
    let ask = bots.discord.wait_for(ME, "needs approval");
    bots.discord.press(ME, &ask, "Deny");
    bots.discord.wait_for(ME, "exit -1");
    bots.discord.wait_called("callback", 1);
    bots.discord.wait_until("no buttons", |sent| sent.id == ask.id && sent.buttons.is_empty());
}
