//! The board in chats: `/kanban`, `/inbox`, and the endings that chats hear of.

use nix::sys::signal::Signal;

use super::*;

const OWNERS: &str = "gateway: {owners: [telegram:7, discord:7]}";
const MARKUP: &str = "**bold** <b>x</b> [a](b) it's";

/// The worker of a card with `unsure` in its title asks once.
fn work(request: &Request) -> Reply {
    match request.step() {
        0 if request.is("unsure") => Reply::call("kanban_block", json!({"reason": MARKUP})),
        0 if request.is("file a card") => {
            Reply::call("kanban_create", json!({"title": "filed", "assignee": "default"}))
        }
        0 if request.is("ask") => Reply::shell("rm -rf ~/old"),
        _ => Reply::text("all good"),
    }
}

fn owned(yaml: &str) -> Bots {
    let bots = Bots::both(work);
    bots.configure(&format!("{OWNERS}\n{yaml}"));
    bots.start();
    bots
}

fn cards(bots: &Bots) -> Value {
    bots.json(&["kanban", "list", "--sort", "created"])
}

fn times_told(bots: &Bots, text: &str) -> usize {
    bots.telegram.texts(ME).iter().filter(|sent| sent.contains(text)).count()
}

#[test]
fn an_owner_makes_answers_and_approves_a_card_and_hears_of_each_ending_once() {
    let bots = owned("");
    let say = |text: &str, answer: &str| {
        bots.telegram.say(ME, text);
        bots.telegram.wait_for(ME, answer).text
    };
    say("/inbox", "Nothing waits");
    say("/kanban", "no cards yet");
    let create =
        format!("/kanban create unsure {MARKUP} —assignee default --reviewer person\nmore");
    assert_contains(&say(&create, "Made"), MARKUP);
    let card = &cards(&bots)[0];
    let id = card["id"].text();
    assert_eq!((card["title"].text(), card["body"].text()), (&*format!("unsure {MARKUP}"), "more"));
    let blocked = bots.telegram.wait_for(ME, "is blocked").text;
    assert_eq!(blocked.matches(MARKUP).count(), 2, "{blocked}");
    assert_contains(
        &say("/inbox", &format!("blocked: {MARKUP}")),
        &format!("/kanban unblock {id}"),
    );

    say(&format!("/kanban unblock {id} port 80 --check"), "waits for your review");
    assert_eq!(bots.model.last("unsure").times_told("port 80 --check"), 1);
    say(&format!("/kanban comment {id} {MARKUP}"), "Commented");
    assert_contains(&say(&format!("/kanban show {id}"), "Body"), &format!("by person: {MARKUP}"));
    assert_contains(&say(&format!("/kanban complete {id}"), "is done"), "approved by you");
    say("/kanban list", "1 done");
    say("/kanban show t_zz", "unknown card");
    say("/kanban frobnicate", "/kanban help lists");
    for ending in ["is blocked:", "waits for your review:", "is done:"] {
        assert_eq!(times_told(&bots, ending), 1, "{ending}");
    }
}

#[test]
fn no_option_or_card_of_a_command_is_passed_over() {
    let bots = owned("");
    let say = |text: &str, answer: &str| {
        bots.telegram.say(ME, text);
        bots.telegram.wait_for(ME, answer);
    };
    say("/kanban create x --check true --budgt usd=1", "--budgt is none of");
    say("/kanban create x --check cargo fmt --check", "--check has no value");
    say("/kanban create x --triage and more", "--triage takes no value");
    say("/kanban create x\n--budget usd=1", "on the first line");
    say(&format!("/kanban create x --check deploy {KEY}"), "holds a secret");
    assert_eq!(cards(&bots), json!([]));

    say("/kanban create “add --all” --check 'cargo test --workspace' --triage", "add --all");
    say("/kanban create second --triage", "triage: second");
    let made = cards(&bots);
    assert_eq!(made[0]["check"], "cargo test --workspace");
    let (first, second) = (made[0]["id"].text(), made[1]["id"].text());
    say(&format!("/kanban archive {first} {second}"), "archived: second");
    assert_eq!(cards(&bots), json!([]));
}

#[test]
fn only_owners_reach_the_board_and_only_in_their_direct_chat() {
    let bots = owned("");
    for (chat, user, command) in
        [(OTHER, OTHER, "/kanban create x"), (9, 9, "/inbox"), (-100, ME, "/kanban create y")]
    {
        bots.telegram.post(chat, user, json!({"text": command}));
        bots.telegram.wait_for(chat, "works only in the direct chat");
    }
    assert_eq!(cards(&bots), json!([]));
}

#[test]
fn discord_has_the_same_commands_and_the_inbox_brings_approvals_with_their_buttons() {
    let bots = owned("");
    bots.wait_state("discord", "connected");
    bots.discord.use_command(ME, "kanban", "create **tidy** --assignee default");
    assert_contains(&bots.discord.wait_for(ME, "is done").markup, r"\*\*tidy\*\*");

    let terminal = bots.hermes.start(&["spawn", "ask", "--wait"]);
    terminal.wait_for("needs approval");
    bots.discord.say(ME, "/inbox");
    bots.discord.press(ME, &bots.discord.wait_for(ME, "needs approval"), "Deny");
    terminal.finish().ok();
}

#[test]
fn a_chat_hears_of_the_card_that_its_agent_or_its_job_has_made() {
    let bots = owned("platform_toolsets: {telegram: [kanban]}");
    bots.telegram.say(ME, "file a card");
    bots.telegram.wait_for(ME, "is done: filed");
    bots.run(&["cron", "create", "1d", "nightly", "--card", "--deliver", "telegram:7"]).ok();
    bots.run(&["cron", "run", "nightly"]).ok();
    bots.telegram.wait_for(ME, "is done: nightly");
}

#[test]
fn the_gateway_of_another_profile_tells_each_ending_once_across_crashes_of_both_daemons() {
    let bots = Bots::new(work);
    bots.configure(OWNERS);
    let profile = bots.home.join("profiles/bot");
    for file in ["config.yaml", ".env"] {
        bots.write(profile.join(file), bots.read(bots.home.join(file)));
    }
    let bot = |args: &[&str]| bots.json(&[&["-p", "bot"][..], args].concat());
    let kill_bot = || {
        eventually("an empty outbox", || bot(&["gateway", "status"])["unsent"] == 0);
        let pid = bot(&["daemon", "status"])["pid"].as_u64().unwrap() as u32;
        send_signal(pid, Signal::SIGKILL);
        wait_gone(pid);
    };
    bot(&["gateway", "start"]);
    assert!(bots.try_rpc().is_none(), "a gateway starts no daemon for the board");
    bots.telegram.say(ME, "/kanban create first");
    bots.telegram.wait_for(ME, "has no assignee");
    let first = cards(&bots)[0]["id"].text().to_owned();
    let [second, unheard] = ["second", "unheard"].map(|title| {
        let id = bots.json(&["kanban", "create", title])["id"].text().to_owned();
        bot(&["kanban", "notify-subscribe", &id, "--platform", "telegram", "--chat-id", "7"]);
        id
    });
    bot(&["kanban", "notify-unsubscribe", &unheard, "--platform", "telegram", "--chat-id", "7"]);

    // One ending comes while the gateway's daemon is dead, and one after the board's has died.
    kill_bot();
    bots.run(&["kanban", "block", &first, "wait"]).ok();
    bots.run(&["-p", "bot", "daemon", "start"]).ok();
    bots.telegram.wait_for(ME, "is blocked: first");
    bots.kill_daemon();
    bots.run(&["kanban", "complete", &first, &unheard]).ok();
    bots.telegram.wait_for(ME, "is done: first");
    bots.kill_daemon();
    kill_bot();
    bots.run(&["-p", "bot", "daemon", "start"]).ok();
    bots.run(&["kanban", "complete", &second]).ok();
    bots.telegram.wait_for(ME, "is done: second");
    let told = ["is blocked", "is done: first", "is done: second", "unheard"];
    assert_eq!(told.map(|text| times_told(&bots, text)), [1, 1, 1, 0]);
}
