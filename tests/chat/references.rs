//! What `@` attaches to a prompt, and what it refuses.

use super::echo;
use crate::changes::commit;
use crate::support::*;

/// Runs a one-shot, and gives what the model was sent and what stderr said.
fn ask(hermes: &Hermes, prompt: &str) -> (String, String) {
    let output = hermes.run(&["-z", prompt]).exits(0);
    (hermes.model.requests().pop().unwrap().goal().to_owned(), output.stderr)
}

#[test]
fn files_lines_and_folders_are_attached_in_each_spelling() {
    let hermes = Hermes::new(echo);
    hermes.write("a b.txt", "\u{feff}spaced\r\n");
    hermes.write("src/n.txt", "one\ntwo\nthree\nfour\n");
    hermes.write("src/deep/er.md", "```\nfenced\n```\n");
    hermes.write("wide.txt", b"\xff\xfeh\0i\0");
    for (reference, sent) in [
        ("(@src/n.txt).", "```\none\ntwo\nthree\nfour\n```"),
        ("@src/n.txt:2-3,", "```\ntwo\nthree\n```"),
        ("@file:src/n.txt:4", "```\nfour\n```"),
        ("@src/n.txt#L3-L99", "```\nthree\nfour\n```"),
        ("@\"a b.txt\"?", "```\nspaced"),
        ("@\"a b.txt\":1", "```\nspaced"),
        ("@src/deep/er.md", "````\n```\nfenced\n```\n````"),
        ("@src", "```\ndeep/\ndeep/er.md\nn.txt\n```"),
        ("@wide.txt", "```\nhi\n```"),
    ] {
        let (goal, said) = ask(&hermes, &format!("see {reference}"));
        assert_contains(&goal, sent);
        assert_eq!(said, "", "{reference}");
    }
    assert_eq!(hermes.json(&["sessions", "list"])["sessions"][0]["title"], "see @wide.txt");
}

#[test]
fn addresses_code_and_piped_text_refer_to_nothing() {
    let hermes = Hermes::new(echo);
    hermes.write("a.txt", "contents");
    let prompt = "me@a.txt https://x.test/@a.txt https://x.test/?q=(@a.txt) `see @a.txt` @@\n```\n@a.txt\n```";
    assert_eq!(ask(&hermes, prompt), (prompt.into(), String::new()));
    hermes.command(&["-z", "review"]).run_with_input("@a.txt").ok();
    assert_eq!(hermes.model.last("review").goal(), "review\n\n@a.txt");
    hermes.command(&["chat"]).run_with_input("only @a.txt").ok();
    assert_eq!(hermes.model.last("only").goal(), "only @a.txt");

    let mut rpc = hermes.rpc();
    let session = rpc.session();
    rpc.subscribe(&session, 0);
    rpc.turn(&session, "unasked @a.txt");
    assert_eq!(hermes.model.last("unasked").goal(), "unasked @a.txt");
}

#[test]
fn what_is_missing_huge_binary_or_secret_is_named_and_not_sent() {
    let hermes = Hermes::new(echo);
    hermes.write("huge.log", "a line\n".repeat(200_000));
    hermes.write("blob.png", b"\x89PNG\r\n\x1a\n\0\0junk");
    hermes.write(".env", "PLAIN=value\n");
    hermes.write(hermes.user_home.join(".aws/config"), "region");
    hermes.write("short.txt", "one\n");
    std::os::unix::fs::symlink(".env", hermes.project.join("innocent")).unwrap();
    nix::unistd::mkfifo(&hermes.project.join("pipe"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    for (name, why) in [
        ("nothing.txt", "no such file"),
        ("huge.log", "too large"),
        ("blob.png", "binary"),
        (".env", "secrets"),
        ("innocent", "secrets"),
        ("~/.aws/config", "secrets"),
        ("pipe", "a pipe"),
        ("short.txt:5-9", "only 1 line"),
        ("short.txt:3-2", "lower number"),
        ("diff", "not a git repository"),
    ] {
        let prompt = format!("see @{name}");
        let (goal, said) = ask(&hermes, &prompt);
        assert_eq!(goal, prompt);
        [&format!("@{name} was not attached"), why]
            .into_iter()
            .for_each(|part| assert_contains(&said, part));
    }
    for name in
        [".npmrc.bak", ".npmrc~", ".netrc.old.2", "id_rsa-backup", "a.pem.orig", ".aws.bak/b"]
    {
        hermes.write(name, "private");
        let (goal, said) = ask(&hermes, &format!("see @{name}"));
        assert_lacks(&goal, "private");
        assert_contains(&said, "holds secrets");
    }
    for name in ["short.txt.bak", "id_rsa.pub", ".npmrc.example"] {
        hermes.write(name, "public");
        assert_contains(&ask(&hermes, &format!("see @{name}")).0, "public");
    }
    assert_contains(&ask(&hermes, "@huge.log:199999-").0, "```\na line\na line\n```");
    let references = hermes.json(&["-z", "@short.txt @.env"])["references"].take();
    assert_eq!(references.column("kind"), ["text", "refused"]);

    hermes.write("notes.txt", format!("the key is {KEY}"));
    assert_contains(&ask(&hermes, "@notes.txt").0, "the key is [redacted:");
}

#[test]
fn a_one_shot_refuses_a_command_that_does_not_exist_but_not_a_path() {
    let hermes = Hermes::new(echo);
    assert_contains(&hermes.run(&["-z", "/nosuch thing"]).fails(1), "/nosuch is no skill");
    assert_contains(&hermes.run(&["-z", "/plan it"]).fails(1), "only in a chat");
    assert!(hermes.model.requests().is_empty());
    assert_eq!(hermes.json(&["sessions", "list"])["sessions"], json!([]));
    for prompt in ["/etc/hosts is what?", "/tmp: why full?", " /nosuch thing"] {
        assert_eq!(ask(&hermes, prompt), (prompt.into(), String::new()));
    }
}

#[test]
fn diffs_are_attached_without_the_files_that_hold_secrets() {
    let hermes = Hermes::new(echo);
    commit(&hermes, "echo old >a; echo old >b; echo TOKEN=former-value >.env");
    assert_contains(&ask(&hermes, "@staged").1, "nothing is staged");
    let change =
        "echo staged-text >a; git add a; echo loose-text >b; echo TOKEN=x >.env; touch new";
    hermes.program("sh").args(["-c", change]).run().ok();
    let (diff, staged) = (ask(&hermes, "@diff").0, ask(&hermes, "@staged").0);
    ["+loose-text", "Untracked: new", "holds secrets"]
        .into_iter()
        .for_each(|part| assert_contains(&diff, part));
    ["staged-text", "former-value"].into_iter().for_each(|part| assert_lacks(&diff, part));
    assert!(staged.contains("+staged-text") && !staged.contains("loose-text"), "{staged}");
    assert_contains(&ask(&hermes, "@git:1").0, "    first");
}

#[test]
fn a_file_that_is_too_large_for_the_window_that_the_server_lists_is_refused() {
    use axum::routing::{get, post};
    let list = json!({"data": [{"id": "small", "max_model_len": 20_000}]});
    let reply = json!({"choices": [{"message": {"content": "ok"}, "finish_reason": "stop"}]});
    let router = axum::Router::new()
        .route("/v1/models", get(async move || axum::Json(list)))
        .route("/v1/chat/completions", post(async move || axum::Json(reply)));
    let hermes = Hermes::unconfigured(echo);
    let config = format!("model: {{default: small, base_url: '{}'}}", crate::setup::serve(router));
    hermes.write(hermes.home.join("config.yaml"), config);
    hermes.start_daemon();
    hermes.rpc().call("model.list", json!({}));
    hermes.write("short.txt", "a line\n");
    hermes.write("long.txt", "a line\n".repeat(8000));
    let references = hermes.json(&["-z", "@short.txt @long.txt"])["references"].take();
    assert_eq!(references.column("kind"), ["text", "refused"]);
}
