//! What a message looks like: its length, its markup, its files, and progress.

use super::*;

fn code_block() -> String {
    format!("```rust\n{}```", "if a < b && c > d { q(); }\n".repeat(400))
}

#[test]
fn long_replies_are_split_within_each_platforms_limits_and_nothing_is_lost() {
    let bots = Bots::both(|request| match request.last_text().as_str() {
        "emoji" => Reply::text("🙂".repeat(5000)),
        "marks" => Reply::text("&<.!".repeat(1024)),
        "code" => Reply::text(code_block()),
        _ => echo(request),
    });
    bots.start();
    bots.wait_state("discord", "connected");
    for (chat, text) in [(1, "emoji"), (2, "marks"), (3, "code")] {
        for text in [text, "end"] {
            bots.telegram.say(chat, text);
            bots.discord.say(chat, text);
        }
    }
    for screen in [&*bots.telegram, &*bots.discord] {
        let shown = |chat| {
            screen.wait_for(chat, "re: end");
            screen.texts(chat).concat().replace("re: end", "")
        };
        assert_eq!(shown(1), "🙂".repeat(5000));
        assert_eq!(shown(2), "&<.!".repeat(1024));
        assert_eq!(shown(3).matches("if a < b && c > d { q(); }").count(), 400);
    }
    assert!(bots.telegram.messages(3)[1].markup.starts_with("<pre><code class=\"language-rust\">"));
    assert!(bots.discord.texts(3)[1].starts_with("```rust\n"));
    assert_eq!(bots.discord.count("429"), 0);
}

#[test]
fn markup_arrives_once_and_intact() {
    const TABLE: &str = "| a_b | c |\n|---|---|\n| <1> | 2 |";
    const REST: &str = "snake_case_name, <b>@everyone</i> and an `unclosed tick";
    let bots = Bots::started(|_| Reply::text(format!("**Look**\n\n{TABLE}\n\n{REST}")));
    bots.telegram.say(ME, "go");
    let sent = bots.telegram.wait_for(ME, "Look");
    assert_eq!(sent.text, format!("Look\n\n{TABLE}\n\n{REST}"));
    assert!(sent.markup.starts_with("<b>Look</b>\n\n<pre>"), "{}", sent.markup);

    bots.telegram.fail("sendMessage", 400, "Bad Request: can't parse entities");
    bots.telegram.say(ME, "again");
    let plain = bots.telegram.wait_until("plain text", |sent| sent.markup.starts_with("Look"));
    assert_eq!((plain.text, bots.telegram.texts(ME).len()), (sent.text, 2));
}

#[test]
fn a_file_that_is_sent_in_is_saved_in_the_upload_cache() {
    let bots = Bots::both(|_| Reply::text("got it"));
    bots.start();
    bots.wait_state("discord", "connected");
    bots.telegram.send_file(ME, "../my $(notes).txt", "from telegram");
    bots.discord.send_file(ME, "shot.png");
    for (name, folder, content) in
        [("my___notes_.txt", "documents", "from telegram"), ("shot.png", "images", "shot.png")]
    {
        let prompt = bots.model.wait_for(|request| request.is(name)).last_text();
        let path = prompt.split("saved as ").nth(1).unwrap().trim_end_matches(']');
        assert_eq!(
            std::path::Path::new(path).parent().unwrap(),
            bots.home.join("cache").join(folder)
        );
        assert_eq!(bots.read(path), content);
    }
}

#[test]
fn a_reply_attaches_files_of_the_workspace_and_no_others() {
    let bots = Bots::both(|request| Reply::text(format!("Here.\nMEDIA:{}", request.last_text())));
    bots.write(bots.in_workspace("report.txt"), "the report");
    bots.write(bots.in_workspace("prod.env"), "A=b");
    std::os::unix::fs::symlink(bots.home.join("config.yaml"), bots.in_workspace("link")).unwrap();
    bots.start();
    bots.wait_state("discord", "connected");
    for name in ["report.txt", "prod.env", "link"] {
        bots.telegram.say(ME, name);
        bots.discord.say(ME, name);
    }
    for screen in [&*bots.telegram, &*bots.discord] {
        screen.wait_for(ME, "cannot attach link");
        let files = Vec::from_iter(screen.messages(ME).into_iter().filter_map(|sent| sent.file));
        assert_eq!(files, [("report.txt".into(), "the report".into())]);
    }
    assert_eq!(std::fs::read_dir(bots.home.join("sessions/outbox")).unwrap().count(), 0);
}

#[test]
fn a_reply_from_a_remote_backend_attaches_no_file_of_this_machines_workspace() {
    let bots = Bots::new(|request| Reply::text(format!("Here.\nMEDIA:{}", request.last_text())));
    bots.configure("terminal:\n  backend: docker");
    let report = bots.in_workspace("report.txt");
    bots.write(&report, "the report");
    bots.write(bots.home.join("cache/images/sent.txt"), "an upload");
    let engine = crate::backends::install(&bots, "docker", "true");
    bots.command(&["gateway", "start"]).envs([engine]).run().ok();
    for path in ["report.txt", "../workspace/report.txt", &format!("\"{}\"", report.display())] {
        bots.telegram.say(ME, path);
        bots.telegram.wait_for(ME, &format!("cannot attach {}", path.trim_matches('"')));
    }
    let files =
        || Vec::from_iter(bots.telegram.messages(ME).into_iter().filter_map(|sent| sent.file));
    bots.telegram.say(ME, "images/sent.txt");
    eventually("the upload to come back", || !files().is_empty());
    assert_eq!(files(), [("sent.txt".into(), "an upload".into())]);
}

#[test]
fn a_turn_shows_typing_and_its_progress_in_one_message() {
    let (first, second) = (Latch::new(), Latch::new());
    let commands =
        [format!(": first; {}", first.command()), format!(": second; {}", second.command())];
    let bots = Bots::started(move |request| {
        commands.get(request.step()).map_or(Reply::text("done"), Reply::shell)
    });
    bots.telegram.say(ME, "work");
    let progress = bots.telegram.wait_for(ME, "terminal: : first");
    bots.telegram.wait_called("sendChatAction", 1);
    first.open();
    assert_eq!(bots.telegram.wait_for(ME, "terminal: : second").id, progress.id);
    second.open();
    bots.telegram.wait_for(ME, "done");
}

#[test]
fn a_failed_turn_is_reported_in_the_chat() {
    let bots = Bots::started(|_| Reply::error(400, "that model is <gone>"));
    bots.telegram.say(ME, "hello");
    bots.telegram.wait_for(ME, "that model is <gone>");
}

#[test]
fn send_message_reaches_the_home_channel_and_reports_what_became_of_it() {
    let bots = Bots::new(scripted_calls);
    let mut agent = ScriptedAgent::with(&bots, json!({"toolsets": ["messaging"]}));
    let mut send =
        |target: &str| agent.call("send_message", json!({"target": target, "message": "**ping**"}));
    assert_contains(send("telegram:7")["error"].text(), "gateway start");
    bots.start();
    assert_contains(send("telegram")["error"].text(), "/sethome");
    bots.telegram.say(ME, "/sethome");
    bots.telegram.wait_for(ME, "home channel");
    let result = send("telegram");
    assert_eq!(result["message_id"], bots.telegram.wait_for(ME, "ping").id.to_string());
    send("telegram:-100:5");
    assert_eq!(bots.telegram.wait_for(-100, "ping").thread, Some(5));
    bots.telegram.fail("sendMessage", 400, "Bad Request: chat not found");
    assert_contains(send("telegram:404")["error"].text(), "chat not found");
    assert_eq!(
        agent.call("send_message", json!({"action": "list"}))["targets"].column("target"),
        ["telegram:7"]
    );
}

#[test]
fn a_custom_command_is_listed_and_sent_with_its_arguments() {
    let bots =
        Bots::started(|request| Reply::text(request.times_told("Fix number 42.").to_string()));
    bots.write(bots.home.join("workspace/.claude/commands/fix-issue.md"), "Fix number $1.");
    bots.telegram.say(ME, "/fix_issue 42");
    bots.model.wait_for(|request| request.is("Fix number 42."));
    bots.telegram.say(ME, "/help");
    bots.telegram.wait_for(ME, "/fix-issue");
}
