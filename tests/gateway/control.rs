//! Steering from a chat, and an owner's view of the whole profile.

use super::*;

/// The root delegates one task, whose command waits at the latch.
fn delegating(latch: &Latch) -> impl Fn(&Request) -> Reply + Send + Sync + use<> {
    let command = latch.command();
    move |request| match (request.goal(), request.step()) {
        ("dig", 0) => Reply::shell(&command),
        ("dig", _) => Reply::text(format!("dug, told {}", request.times_told("go left"))),
        ("delegate", 0) => Reply::delegate(json!({"goal": "dig"})),
        ("delegate", 1) => Reply::text("dispatched"),
        _ if request.last_text().contains("dug, told 1") => Reply::text("it went left"),
        _ => echo(request),
    }
}

#[test]
fn a_subagent_is_steered_from_its_chat_alone_and_reports_there_also_after_new() {
    let latch = Latch::new();
    let bots = Bots::both(delegating(&latch));
    bots.start();
    bots.telegram.say(ME, "delegate");
    bots.telegram.wait_for(ME, "dispatched");
    latch.wait_reached(1);
    let id = bots.json(&["list"])["subagents"][0]["subagent_id"].text().to_owned();
    for text in [format!("/stop {id}"), "/agents".into(), "/stop".into()] {
        bots.telegram.say(OTHER, &text);
    }
    bots.telegram.wait_for(OTHER, "Nothing was at work");
    assert_contains(&bots.telegram.texts(OTHER)[0], "there is no live subagent");
    assert_eq!(bots.telegram.texts(OTHER)[1], "No subagents are at work.");

    for text in ["/status", "/usage", "/new", "/agents", &format!("/steer {id} go left"), "fresh"] {
        bots.telegram.say(ME, text);
    }
    for answer in
        ["Subagents at work: 1", "300 in, 30 out", "running: dig", "next step", "re: fresh"]
    {
        bots.telegram.wait_for(ME, answer);
    }
    assert_eq!(bots.model.last("fresh").texts(Role::User), ["fresh"]);
    latch.open();
    bots.telegram.wait_for(ME, "it went left");
}

#[test]
fn stop_gets_past_messages_that_wait_and_ends_a_model_call() {
    let gate = Gate::new();
    let held = gate.clone();
    let bots = Bots::started(move |request| echo(request).after(&held));
    bots.telegram.say(ME, "think");
    gate.wait_reached(1);
    bots.telegram.say(ME, "more");
    bots.telegram.say(ME, "/stop");
    bots.telegram.wait_for(ME, "Stopped.");
    gate.wait_abandoned(1);
}

#[test]
fn a_command_is_denied_or_allowed_by_typing() {
    let bots = Bots::started(run_or_echo);
    bots.write(bots.in_workspace("a/out"), "");
    bots.telegram.say(ME, "run rm -r b");
    bots.telegram.wait_for(ME, "needs approval");
    bots.telegram.say(ME, "/deny not that one");
    bots.telegram.wait_for(ME, "exit -1");
    assert_contains(bots.model.last("run").last_result()["error"].text(), "not that one");
    bots.telegram.say(ME, "run rm -r a");
    bots.telegram
        .wait_until("a question", |sent| !sent.buttons.is_empty() && sent.text.contains("rm -r a"));
    bots.telegram.say(ME, "/approve session");
    bots.telegram.wait_for(ME, "exit 0");
}

#[test]
fn a_question_is_answered_by_a_button_or_by_the_next_message() {
    let bots = Bots::started(|request| match request.step() {
        step @ (0 | 1) => Reply::call(
            "clarify",
            json!({"question": format!("Q{step}?"), "choices": ["red", "blue"]}),
        ),
        _ => Reply::text("thanks"),
    });
    bots.telegram.say(ME, "paint");
    bots.telegram.press(ME, &bots.telegram.wait_for(ME, "Q0?"), "blue");
    bots.telegram.wait_for(ME, "Q1?");
    bots.telegram.say(ME, "green");
    bots.telegram.wait_for(ME, "thanks");
    assert_eq!(
        json!(bots.model.last("paint").results()).column("user_response"),
        ["blue", "green"]
    );
}

fn owned(script: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Bots {
    let bots = Bots::both(script);
    bots.configure("gateway: {owners: [telegram:7, discord:8]}");
    bots.start();
    bots
}

#[test]
fn an_owner_is_told_of_what_no_client_sees_and_can_answer() {
    let bots = owned(run_or_echo);
    bots.write("build/out", "");
    bots.run(&["-z", "seen at the desk"]).ok();
    let mut client = bots.rpc();
    let session = client.session();
    client.prompt(&session, "run rm -r build");
    client.wait_for(json!({"type": "approval_requested"}));
    drop(client);
    bots.discord.wait_for(OTHER, "needs approval");
    bots.telegram.press(ME, &bots.telegram.wait_for(ME, "needs approval"), "Allow once");
    assert_contains(&bots.telegram.wait_for(ME, "Finished").text, "exit 0");
    assert_eq!(bots.telegram.texts(ME).len(), 3, "{:?}", bots.telegram.texts(ME));
}

#[test]
fn an_owner_follows_and_steers_a_run_that_began_in_a_terminal() {
    let latch = Latch::new();
    let bots = owned(delegating(&latch));
    let spawned = bots.json(&["spawn", "dig"]);
    let (session, id) = (spawned["session_id"].text(), spawned["subagent_ids"][0].text());
    latch.wait_reached(1);
    for text in
        ["/sessions", &format!("/attach {}", &session[3..9]), &format!("/steer {id} go left")]
    {
        bots.telegram.say(ME, text);
    }
    bots.telegram.wait_for(ME, "next step");
    assert_contains(&bots.telegram.texts(ME)[0], session);
    latch.open();
    bots.telegram.wait_for(ME, "dug, told 1");
}

#[test]
fn an_owner_is_told_of_a_pause() {
    let gate = Gate::new();
    let held = gate.clone();
    let bots = owned(move |request| echo(request).after(&held));
    let id = bots.spawn("dig");
    gate.wait_reached(1);
    bots.run(&["daemon", "stop"]).ok();
    bots.run(&["list"]).ok();
    bots.telegram.wait_for(ME, "Paused");
    gate.open();
    bots.run(&["resume", &id]).ok();
    bots.telegram.wait_for(ME, "1 of 1 subagents succeeded");
}
