//! Who is answered, and in which session.

use super::*;

const GROUP: i64 = -100;

#[test]
fn nobody_is_let_in_until_a_person_approves_their_code() {
    let bots = Bots::new(echo);
    bots.variables("");
    let limits = bots.home.join("platforms/pairing/_rate_limits.json");
    bots.write(&limits, r#"{"telegram:long-gone": 1}"#);
    bots.start();
    bots.telegram.say(ME, "hello");
    bots.telegram.say(ME, "hello again");
    let offer = bots.telegram.wait_for(ME, "hermes pairing approve telegram").text;
    let code = offer.rsplit(' ').next().unwrap();
    assert_eq!(bots.json(&["pairing", "list"])["pending"].column("user_id"), ["7"]);
    assert_lacks(&bots.read(bots.home.join("platforms/pairing/telegram-pending.json")), code);
    assert_lacks(&bots.read(&limits), "long-gone");
    eventually("both refusals", || bots.log().matches("is not allowed").count() == 2);

    bots.run(&["pairing", "approve", "telegram", "WRONG234"]).fails(1);
    let approve = ["pairing", "approve", "telegram", &code.to_lowercase()];
    bots.command(&approve).env("HERMES_AGENT_MARKER", "x").run().fails(1);
    assert_contains(&bots.run(&approve).ok(), "telegram:7");
    bots.telegram.say(ME, "now?");
    bots.telegram.wait_for(ME, "re: now?");

    bots.run(&["pairing", "revoke", "telegram", "7"]).ok();
    bots.telegram.say(ME, "and now?");
    eventually("the refusal", || bots.log().matches("is not allowed").count() == 3);
    assert_eq!((bots.model.requests().len(), bots.telegram.texts(ME).len()), (1, 2));
}

#[test]
fn five_wrong_codes_lock_pairing() {
    let hermes = Hermes::new(echo);
    let approve = || hermes.run(&["pairing", "approve", "discord", "WRONG234"]).fails(1);
    (0..5).for_each(|_| assert_contains(&approve(), "no discord user waits"));
    assert_contains(&approve(), "locked");
}

#[test]
fn with_an_allowlist_unknown_users_get_nothing_and_a_change_holds_at_once() {
    let bots = Bots::new(echo);
    bots.variables("TELEGRAM_ALLOWED_USERS=7\nGATEWAY_ALLOW_ALL_USERS=true");
    bots.start();
    bots.telegram.say(OTHER, "let me in");
    eventually("the refusal", || bots.log().contains("telegram:8 is not allowed"));
    bots.variables("TELEGRAM_ALLOWED_USERS=7, 8");
    bots.telegram.say(OTHER, "please");
    bots.telegram.wait_for(OTHER, "re: please");
    assert_eq!(bots.telegram.texts(OTHER), ["re: please"]);
}

#[test]
fn in_a_group_each_member_has_a_session_and_a_topic_has_one_for_all() {
    let bots = Bots::both(echo);
    bots.configure("telegram: {require_mention: true}");
    bots.start();
    let say = |user, text: &str| bots.telegram.post(GROUP, user, json!({"text": text}));
    say(ME, "not for the bot");
    say(ME, "/new@another_bot");
    say(ME, "🙂 @Hermes_bot mine");
    say(OTHER, "@hermes_bot theirs");
    for (user, text) in [(ME, "@hermes_bot start"), (OTHER, "@hermes_bot join")] {
        bots.telegram.post(
            GROUP,
            user,
            json!({"text": text, "is_topic_message": true, "message_thread_id": 5}),
        );
    }
    bots.telegram.wait_for(GROUP, "mine");
    bots.telegram.wait_for(GROUP, "theirs");
    assert_eq!(bots.telegram.wait_for(GROUP, "join").thread, Some(5));
    assert_eq!(bots.model.last("mine").texts(Role::User), ["🙂  mine"]);
    assert_eq!(bots.model.last("theirs").texts(Role::User), ["theirs"]);
    assert_eq!(bots.model.last("start").texts(Role::User), ["[user7] start", "[user8] join"]);
    assert_eq!(bots.telegram.texts(GROUP).len(), 4);
}

#[test]
fn a_press_is_authorised_like_a_message_and_only_in_its_own_chat() {
    let bots = Bots::new(run_or_echo);
    bots.variables("TELEGRAM_ALLOWED_USERS=7,8");
    bots.write(bots.in_workspace("build/out"), "");
    bots.start();
    bots.telegram.post(GROUP, ME, json!({"text": "run rm -r build"}));
    let ask = bots.telegram.wait_for(GROUP, "needs approval");
    bots.telegram.press(9, &ask, "Allow once");
    eventually("the refusal", || bots.log().contains("telegram:9 is not allowed"));
    bots.telegram.press(OTHER, &ask, "Allow once");
    bots.telegram.wait_for(GROUP, "not this chat's");
    bots.telegram.say(OTHER, "/approve");
    bots.telegram.wait_for(OTHER, "nothing like that waits");
    assert!(bots.in_workspace("build").exists());

    bots.telegram.fail("editMessageReplyMarkup", 502, "Bad Gateway");
    bots.telegram.press(ME, &ask, "Allow once");
    bots.telegram.wait_for(GROUP, "exit 0");
    assert!(!bots.in_workspace("build").exists());
    bots.telegram.wait_until("no buttons", |sent| sent.id == ask.id && sent.buttons.is_empty());
    bots.telegram.wait_called("answerCallbackQuery", 3);
}

#[test]
fn an_edit_of_the_config_makes_an_owner_only_once_a_person_starts_the_gateway() {
    let bots = Bots::started(echo);
    bots.configure("gateway: {owners: [telegram:7]}");
    bots.run(&["daemon", "restart"]).ok();
    bots.telegram.say(ME, "/sessions");
    bots.telegram.wait_for(ME, "only in the direct chat");
    bots.start();
    bots.telegram.post(GROUP, ME, json!({"text": "/sessions"}));
    bots.telegram.wait_for(GROUP, "only in the direct chat");
    bots.telegram.say(ME, "/sessions");
    bots.telegram.wait_for(ME, "no sessions yet");

    bots.configure("gateway: {owners: [7]}");
    assert_contains(&bots.run(&["gateway", "start"]).fails(1), "telegram:12345");
}
