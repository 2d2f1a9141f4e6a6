//! `undo` and `/undo`, of turns and delegations.

use super::*;

/// Runs a one-shot that makes these calls. Gives its session.
#[track_caller]
fn turn(hermes: &Hermes, calls: &[(&str, Value)]) -> String {
    hermes.json(&["-z", &orders(calls)])["session_id"].text().into()
}

#[test]
fn a_turn_is_undone_with_what_its_commands_did_and_the_undo_is_undone() {
    let hermes = repository(&format!(
        "{ODD_FILES}; echo .env >.gitignore; echo '*.txt text' >.gitattributes"
    ));
    sh(
        &hermes,
        "echo A=1 >.env; echo staged >>tool; git add tool; echo unstaged >>tool; git update-index --assume-unchanged doomed; echo hidden >doomed",
    );
    let (before, git_files) = (files(&hermes.project), files(&hermes.project.join(".git")));
    let session = turn(&hermes, &[shell(ODD_CHANGES), write(".env", "A=2")]);
    let after = files(&hermes.project);
    assert_contains(&hermes.run(&["diff", &session]).ok(), "-hidden");
    assert_contains(&hermes.run(&["undo", &session, "--dry-run"]).ok(), "added     doomed");
    assert_eq!(files(&hermes.project), after);

    let undone = hermes.json(&["undo", &session]);
    assert_eq!(files(&hermes.project), before);
    assert_contains(&hermes.run(&["undo", &session]).fails(1), "nothing to undo");
    hermes.run(&["undo", undone["change_id"].text()]).ok();
    assert_eq!(files(&hermes.project), after);
    hermes.run(&["undo", &session]).ok();
    assert_eq!((files(&hermes.project), files(&hermes.project.join(".git"))), (before, git_files));
}

#[test]
fn files_that_were_changed_since_are_refused_by_name() {
    let hermes = repository("echo old >a; echo old >b");
    let session = turn(&hermes, &[shell("echo new >a; echo new >b")]);
    sh(&hermes, "echo mine >b; echo mine >c");
    assert_contains(&hermes.run(&["undo", &session]).fails(1), ": b; --partial");
    assert_eq!(
        hermes.run(&["undo", &session, "--dry-run", "--json"]).exits(1).json()["refused"],
        json!(["b"])
    );
    assert_eq!(sh(&hermes, "cat a b c"), "new\nmine\nmine\n");
    hermes.run(&["undo", &session, "--partial"]).ok();
    assert_eq!(sh(&hermes, "cat a b c"), "old\nmine\nmine\n");
}

#[test]
fn outside_git_the_file_tools_edits_are_undone_and_it_says_so() {
    let hermes = Hermes::new(follow_orders);
    hermes.write("a", "old");
    let session =
        turn(&hermes, &[write("a", "1"), write("a", "2"), write("new/b", "b"), shell("touch c")]);
    assert_contains(
        &hermes.run(&["undo", &session]).ok(),
        "only the edits of write_file and patch",
    );
    assert_eq!(sh(&hermes, "ls; cat a"), "a\nc\nold");
}

#[test]
fn a_file_that_is_only_ignored_no_longer_is_not_deleted() {
    let hermes = repository("echo .env >.gitignore; echo A=1 >.env");
    let session = turn(&hermes, &[shell(": >.gitignore; echo B=2 >>.env")]);
    hermes.run(&["undo", &session]).ok();
    assert_eq!(sh(&hermes, "cat .gitignore .env"), ".env\nA=1\nB=2\n");
}

#[test]
fn a_delegation_is_undone_as_a_whole_though_the_daemon_died_in_it() {
    let (hermes, latch) = (repository("echo old >a"), Latch::new());
    let first = orders(&[shell("echo new >a"), shell(latch.command()), write("b", "b")]);
    let spawned = hermes.json(&["spawn", &first, &orders(&[write("c", "c")])]);
    let (delegation, id) = (spawned["delegation_id"].text(), spawned["subagent_ids"][0].text());
    latch.wait_reached(1);
    hermes.wait(spawned["subagent_ids"][1].text());
    assert_contains(&hermes.run(&["undo", delegation]).fails(1), "still at work");
    assert_contains(&hermes.run(&["diff", delegation]).ok(), "+new");
    hermes.crash_and_restart();
    hermes.wait(delegation);
    assert_eq!(hermes.json(&["diff", id])["parts"][0]["files"].column("path"), ["b"]);
    assert_contains(&hermes.run(&["undo", id]).fails(1), delegation);
    hermes.run(&["undo", delegation]).ok();
    assert_eq!(sh(&hermes, "ls; cat a"), "a\nold\n");
}

#[test]
fn slash_undo_goes_back_turn_by_turn_and_takes_awaited_subagents_along() {
    let hermes = Hermes::new(|request| match &*request.last_text() {
        "first" => Reply::shell("echo 1 >a"),
        "second" => Reply::delegate(json!({"goal": "help", "background": false})),
        "help" => Reply::shell("echo 2 >a"),
        _ => Reply::text(format!("finished at {}", request.step())),
    });
    commit(&hermes, "echo 0 >a");
    let chat = hermes.terminal(&[]);
    chat.wait_for("test-model");
    for (prompt, end) in [("first", "finished at 1"), ("second", "finished at 3")] {
        chat.enter(prompt);
        chat.wait_until(end, |window| window.contains(end) && window.contains("Type a message"));
    }
    for (count, left) in [(1, "1\n"), (2, "0\n")] {
        chat.enter("/undo");
        chat.wait_until("the undo", |window| window.matches("Undid the turn").count() == count);
        assert_eq!(hermes.read("a"), left);
    }
}

#[test]
fn reading_takes_no_snapshot_and_what_is_stored_stays_within_its_size() {
    let hermes = repository("echo old >a");
    hermes.configure("undo:\n  max_size_mb: 2");
    let stored = hermes.home.join("sessions/changes");
    turn(&hermes, &[("read_file", json!({"path": "a"})), shell("git log | head -1; ls")]);
    assert!(!stored.exists());
    let sessions = [(); 8].map(|()| turn(&hermes, &[shell("head -c 300000 /dev/urandom >a")]));
    let kilobytes = || {
        sh(&hermes, &format!("du -sk {} 2>/dev/null | cut -f1", stored.display()))
            .trim()
            .parse::<u32>()
    };
    eventually("old records to be dropped", || kilobytes().is_ok_and(|size| size < 2500));
    assert_contains(&hermes.run(&["undo", &sessions[0]]).fails(1), "nothing to undo");
    hermes.run(&["undo", &sessions[7]]).ok();
}

#[test]
fn a_file_that_was_there_before_the_turn_is_never_deleted() {
    for (calls, kept) in [
        (vec![shell("git add -f .env")], ".env"),
        (vec![write(".env", "changed"), shell("git add -f .env")], ".env"),
        (vec![shell(": >.git/info/exclude")], "private"),
        (vec![shell("mv lib/.git ../lib.git")], "lib/code"),
        (vec![shell("mv data dataset")], "dataset/rows"),
    ] {
        let hermes = repository("printf '.env\\ndata/\\n' >.gitignore; echo a >a; echo b >b");
        sh(
            &hermes,
            "echo private >.git/info/exclude; git init -q lib; mkdir data
             for file in .env private lib/code data/rows; do echo mine >$file; done",
        );
        let usual = vec![shell("mv a c; mv b d; echo 1 >e"), write("d", "2"), write("e", "2")];
        let session = turn(&hermes, &[calls, usual].concat());
        assert!(hermes.project.join(kept).exists(), "{kept}");
        let notes = hermes.json(&["undo", &session])["notes"].to_string();
        assert_contains(&notes, kept.trim_end_matches("/code"));
        assert_eq!(sh(&hermes, &format!("cat {kept} ?")), "mine\na\nb\n");
    }
}

#[test]
fn a_file_that_was_renamed_and_then_edited_goes_back() {
    let hermes = repository("seq 20 >a; seq 100 120 >x; touch -d '1 hour ago' a x");
    let before = files(&hermes.project);
    let moves = "git mv x y; echo more >>y; mv a t; mkdir a; mv t a/main; echo more >>a/main";
    let session = turn(&hermes, &[shell(moves)]);
    hermes.run(&["undo", &session]).ok();
    assert_eq!(files(&hermes.project), before);
}

#[test]
fn a_turn_that_was_reverted_by_hand_does_not_give_way_to_the_one_before() {
    let hermes = repository("echo old >a; echo old >b");
    let mut agent = Puppet::new(&hermes);
    for file in ["a", "b"] {
        agent.call("write_file", json!({"path": file, "content": "new\n"}));
    }
    sh(&hermes, "git checkout -q b");
    let refusal = hermes.run(&["undo", &agent.session]).fails(1);
    assert_contains(&refusal, "already reverted");
    assert_eq!(hermes.read("a"), "new\n");
    let earlier = refusal.split('`').nth(1).unwrap();
    sh(&hermes, earlier);
    assert_eq!(hermes.read("a"), "old\n");
}

#[test]
fn a_read_only_script_takes_no_snapshot_that_could_hold_the_users_edits() {
    let hermes = repository("echo old >a");
    let mut agent = Puppet::with(&hermes, json!({"read_only": true}));
    assert_eq!(agent.call("execute_code", json!({"code": "print(1)"}))["output"], "1");
    assert!(!hermes.home.join("sessions/changes/stores").exists());
}
