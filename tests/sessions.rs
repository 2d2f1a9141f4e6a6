//! `hermes sessions search`, `rename`, `export`, `delete` and `prune`.

use crate::support::*;

fn say(hermes: &Hermes, prompt: &str) -> String {
    hermes.json(&["-z", prompt])["session_id"].text().to_owned()
}

fn found(hermes: &Hermes, query: &str) -> Vec<Value> {
    hermes.json(&["sessions", "search", query])["sessions"].column("session_id")
}

fn listed(hermes: &Hermes) -> Vec<Value> {
    hermes.json(&["sessions", "list"])["sessions"].column("session_id")
}

#[test]
fn search_finds_words_phrases_and_chinese_of_any_length() {
    let hermes = Hermes::new(|request| match request.step() {
        0 if request.is("first") => Reply::text("請把資料庫遷移到Postgres，然後部署。"),
        0 => Reply::shell("printf 'one\\n%s%s\\n' zebra fish"),
        _ => Reply::text("The Café deployment is done."),
    });
    let (first, second) = (say(&hermes, "first"), say(&hermes, "second"));
    for query in ["庫", "遷移", "資料庫遷移", "postgres 部署", "到Postgres"] {
        assert_eq!(found(&hermes, query), [&*first], "{query}");
    }
    for query in ["DEPLOY cafe", "\"is done\"", "zebrafish", "printf"] {
        assert_eq!(found(&hermes, query), [&*second], "{query}");
    }
    for query in ["移遷", "\"done is\"", "exit_code", "cafe OR NEAR(\"x*", "a:b -c ^d'"] {
        assert!(found(&hermes, query).is_empty(), "{query}");
    }
    assert_contains(&hermes.run(&["sessions", "search", "遷移"]).ok(), "資料庫遷移到Postgres");
    assert_contains(&hermes.run(&["sessions", "search", "*"]).fails(1), "give a word");
}

#[test]
fn search_keeps_up_with_new_renamed_and_deleted_sessions() {
    let hermes = Hermes::new(|_| Reply::text("a walrus"));
    let first = say(&hermes, "first");
    assert_eq!(found(&hermes, "walrus"), [&*first]);
    let child = hermes.spawn("second");
    hermes.wait(&child);
    let both = hermes.json(&["sessions", "search", "walrus"]);
    assert_eq!(both["sessions"].column("agent_id"), [&*child, &*first]);

    hermes.run(&["sessions", "rename", &first[..9], "Tusk", "notes"]).ok();
    assert_eq!(
        hermes.json(&["sessions", "search", "tusk"])["sessions"].column("title"),
        ["Tusk notes"]
    );
    hermes.run(&["sessions", "rename", &first, " "]).fails(2);
    hermes.run(&["sessions", "delete", "--yes", &first]).ok();
    assert_eq!(found(&hermes, "walrus"), [both["sessions"][0]["session_id"].clone()]);
}

#[test]
fn an_export_holds_the_whole_tree_and_its_text_stays_text() {
    const ANSWER: &str = "\x1b[2J<img src=x> `a<b>`\n### User\n```\nunclosed";
    let hermes = Hermes::new(|request| match request.step() {
        0 if request.is("lead") => Reply::delegate(json!({"goal": "help"})),
        _ => Reply::text(ANSWER),
    });
    let (session, other) = (say(&hermes, "lead"), say(&hermes, "other"));
    let lines = hermes.run(&["sessions", "export"]).json_lines();
    assert_eq!(json!(lines).column("session_id"), [&*session, &*other]);
    assert_eq!(lines[0]["messages"].column("role"), ["user", "assistant", "tool", "assistant"]);
    assert_eq!(lines[0]["subagents"][0]["messages"].column("text"), ["help", ANSWER]);

    hermes.run(&["sessions", "export", &session, "-o", "out.md"]).ok();
    let markdown = hermes.read("out.md");
    assert!(markdown.starts_with("# lead\n"));
    assert_contains(
        &markdown,
        "> ␛[2J&lt;img src=x> `a<b>`\n> ### User\n> ```\n> unclosed\n\n## Subagent",
    );
    assert_contains(&hermes.run(&["sessions", "export", "-o", "out.md"]).fails(1), "--force");
    hermes.run(&["sessions", "export", "nope", "-o", "out.md", "--force"]).fails(1);
    assert_eq!(hermes.read("out.md"), markdown);

    hermes.run(&["sessions", "export", "one.jsonl", "--session-id", &session]).ok();
    assert_eq!(serde_json::from_str::<Value>(&hermes.read("one.jsonl")).unwrap(), lines[0]);
}

#[test]
fn delete_and_prune_ask_first_and_spare_unfinished_work() {
    let gate = Gate::new();
    let held = gate.clone();
    let hermes = Hermes::new(move |request| match request.is("slow") {
        true => Reply::text("late").after(&held),
        false => Reply::text("ok"),
    });
    let done = say(&hermes, "quick");
    let busy = hermes.json(&["spawn", "slow"])["session_id"].text().to_owned();
    gate.wait_reached(1);

    assert_contains(&hermes.run(&["sessions", "delete", &done]).stderr, "--yes");
    assert_contains(&hermes.run(&["sessions", "prune", "--older-than", "0"]).stderr, "--yes");
    hermes.run(&["sessions", "delete", "-y", &done, "nope"]).fails(1);
    hermes.run(&["sessions", "delete", "-y", &busy]).fails(1);
    hermes.run(&["sessions", "prune", "-y", "--older-than", "soon"]).fails(2);
    hermes.run(&["sessions", "prune", "-y"]).ok();
    let planned = hermes.json(&["sessions", "prune", "--older-than", "0", "--dry-run"]);
    assert_eq!(planned["sessions"].column("session_id"), [&*done]);
    assert_eq!(listed(&hermes).len(), 2);

    assert_eq!(
        hermes.json(&["sessions", "prune", "-y", "--older-than", "0"])["deleted"],
        json!([done])
    );
    assert_eq!(listed(&hermes), [&*busy]);
}
