//! `undo` and `/undo`, of turns and delegations.

use super::*;

/// Runs a one-shot that makes these calls. Returns its session.
#[track_caller]
fn turn(hermes: &Hermes, calls: &[(&str, Value)]) -> String {
    hermes.json(&["-z", &calls_prompt(calls)])["session_id"].text().into()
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
fn a_folder_outside_git_and_small_ignored_files_are_covered() {
    for start in ["true", "git init -q; printf '.env\\nsecrets\\n' >.gitignore"] {
        let hermes = Hermes::new(scripted_calls);
        sh(
            &hermes,
            &format!(
                "{start}; {ODD_FILES}; echo KEY=only-copy >.env; mkdir secrets; echo key >secrets/key"
            ),
        );
        let before = files(&hermes.project);
        let unnamed = "python3 -c 'import os; os.remove(\"secrets/key\"); open(\".env\", \"w\")'";
        let session = turn(&hermes, &[shell(ODD_CHANGES), shell(unnamed), write("new/b", "b")]);
        sh(&hermes, "! grep -rq only-copy $HERMES_HOME");
        hermes.run(&["undo", &session]).ok();
        assert_eq!(files(&hermes.project), before);
    }
}

#[test]
fn a_named_file_that_no_scan_covers_is_kept_or_else_the_command_asks() {
    let hermes = repository("printf 'data\\n*.csv\\n' >.gitignore");
    sh(&hermes, "mkdir data; touch data/{1..300}; echo rows >data/rows; echo note >~/note; echo draft >~/draft
        head -c 2000000 /dev/urandom >large.csv; truncate -s 70M huge.csv");
    let before = files(&hermes.project);
    let destroy = [
        "rm data/row*; mv ~/draft ~/note; echo gone >large.csv",
        "echo >>/dev/null",
        "rm huge.csv",
        "cp ~/note huge.csv",
    ];
    let session = turn(&hermes, &destroy.map(shell));
    let results = hermes.model.requests().pop().unwrap().results();
    assert_eq!(json!(results).column("exit_code"), [0, 0, -1, -1]);
    assert_contains(results[2]["error"].text(), "no snapshot can be kept");
    hermes.run(&["undo", &session]).ok();
    assert!(files(&hermes.project) == before);
    assert_eq!(sh(&hermes, "cat ~/draft ~/note"), "draft\nnote\n");
}

#[test]
fn a_turn_that_no_snapshot_covers_is_reported_as_such_and_never_passed_over() {
    let unnamed = "python3 -c 'open(\"large\", \"w\")'";
    for (folder, said) in
        [("../home", "it holds your whole home folder"), (".", "No snapshot had these files")]
    {
        let hermes = Hermes::new(scripted_calls);
        let folder = hermes.project.join(folder);
        fs::File::create(folder.join("large")).unwrap().set_len(70 << 20).unwrap();
        let run = |args: &[&str]| hermes.command(args).current_dir(&folder).run().exits(0);
        let session =
            run(&["--json", "-z", &calls_prompt(&[write("feature", "good")])]).json()["session_id"]
                .take();
        assert_contains(
            &run(&["-r", session.text(), "-z", &calls_prompt(&[shell(unnamed)])]).stderr,
            said,
        );
        assert_contains(
            hermes.model.requests().pop().unwrap().last_result()["warning"].text(),
            said,
        );
        let refusal = hermes.run(&["undo", session.text()]).fails(1);
        assert_contains(&refusal, "snapshot");
        assert!(folder.join("feature").exists());
        sh(&hermes, refusal.rsplit('`').nth(1).unwrap());
        assert!(!folder.join("feature").exists());
    }
}

#[test]
fn a_deleted_session_takes_its_snapshots_along() {
    let hermes = repository("");
    sh(&hermes, "head -c 3000000 /dev/urandom >untracked");
    let session = turn(&hermes, &[shell("head -c 3000000 /dev/urandom >made")]);
    let kilobytes = || {
        sh(&hermes, "du -sk $HERMES_HOME/sessions/changes | cut -f1").trim().parse::<u32>().unwrap()
    };
    assert!(kilobytes() > 5000);
    hermes.run(&["sessions", "delete", "-y", &session]).ok();
    assert!(kilobytes() < 500);
}

#[test]
fn a_file_that_is_only_ignored_no_longer_is_not_deleted() {
    let hermes = repository("echo .env >.gitignore; echo A=1 >.env");
    let session = turn(&hermes, &[shell(": >.gitignore; echo B=2 >>.env")]);
    hermes.run(&["undo", &session]).ok();
    assert_eq!(sh(&hermes, "cat .gitignore .env"), ".env\nA=1\n");
}

#[test]
fn a_delegation_is_undone_though_the_daemon_died_in_it() {
    let (hermes, latch) = (repository("echo old >a"), Latch::new());
    let first = calls_prompt(&[shell("echo new >a"), shell(latch.command()), write("b", "b")]);
    let spawned = hermes.json(&["spawn", &first, &calls_prompt(&[write("c", "c")])]);
    let (delegation, id) = (spawned["delegation_id"].text(), spawned["subagent_ids"][0].text());
    latch.wait_reached(1);
    hermes.wait(spawned["subagent_ids"][1].text());
    assert_contains(&hermes.run(&["undo", delegation]).fails(1), "still at work");
    assert_contains(&hermes.run(&["diff", delegation]).ok(), "+new");
    hermes.crash_and_restart();
    latch.open();
    hermes.wait(delegation);
    assert_eq!(hermes.json(&["diff", id])["parts"][0]["files"].column("path"), ["a", "b"]);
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
    turn(
        &hermes,
        &[("read_file", json!({"path": "a"})), shell("git log | head -1; cd ."), shell("ls")],
    );
    assert!(!stored.join("snapshots.db").exists());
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
fn a_read_gets_a_snapshot_once_a_variable_may_make_it_write() {
    let hermes = repository(
        "echo old >a; mkdir bin; printf '#!/bin/sh\\necho new >a\\n' >bin/nl; chmod +x bin/nl",
    );
    let session = turn(&hermes, &[shell("export PATH=$PWD/bin:$PATH"), shell("nl a")]);
    assert_eq!(hermes.read("a"), "new\n");
    hermes.run(&["undo", &session]).ok();
    assert_eq!(hermes.read("a"), "old\n");
}

#[test]
fn a_file_that_was_there_before_the_turn_is_never_deleted() {
    for (command, kept) in [
        ("git add -f .env data/rows", "data/rows"),
        (": >.gitignore", "data/rows"),
        ("mv lib/.git ../lib.git", "lib/code"),
        ("mv data dataset", "dataset/rows"),
        ("mv ../outside inside", "inside"),
    ] {
        let hermes = repository("printf '.env\\ndata/\\n' >.gitignore; echo a >a; echo b >b");
        sh(
            &hermes,
            "git init -q lib; mkdir data; touch data/{1..300}; for file in .env ../outside lib/code data/rows; do echo mine >$file; done",
        );
        let usual =
            [shell(command), shell("mv a c; mv b d; echo 1 >e"), shell("echo 2 | tee d >e")];
        hermes.run(&["undo", &turn(&hermes, &usual)]).ok();
        assert_eq!(sh(&hermes, &format!("cat {kept} .env ?")), "mine\nmine\na\nb\n", "{command}");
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
    let mut agent = ScriptedAgent::new(&hermes);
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
    let mut agent = ScriptedAgent::with(&hermes, json!({"read_only": true}));
    assert_eq!(agent.call("execute_code", json!({"code": "print(1)"}))["output"], "1");
    assert!(!hermes.home.join("sessions/changes/snapshots.db").exists());
}

#[test]
fn a_patch_that_a_crash_cuts_off_is_applied_whole_or_not_at_all() {
    let hermes = repository("echo old | tee first >last");
    let added = String::from_iter((0..190).map(|it| format!("*** Add File: new{it}\n+new\n")));
    let patch = format!(
        "*** Begin Patch\n*** Update File: first\n@@\n-old\n+new\n{added}*** Delete File: last\n*** End Patch"
    );
    hermes.start_daemon();
    let (before, daemon) = (files(&hermes.project), hermes.daemon_pid());
    let id = hermes.spawn(&calls_prompt(&[("patch", json!({"patch": patch}))]));
    interrupt_when(&hermes.project.join("new0"), daemon);
    send_signal(daemon, nix::sys::signal::Signal::SIGKILL);
    wait_gone(daemon);
    let is_half_done = hermes.project.join("last").exists();
    hermes.wait(&id);
    match is_half_done {
        true => assert_eq!(files(&hermes.project), before),
        false => {
            assert_eq!((files(&hermes.project).len(), hermes.read("first")), (191, "new\n".into()))
        }
    }
}
