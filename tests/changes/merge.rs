//! Showing and merging a worktree's changes with `diff` and `merge`.

use nix::sys::signal::Signal;

use super::*;

const CALLERS: [&str; 3] = ["a", "b", "c"];

#[test]
fn an_api_change_and_three_migrations_are_merged_through_a_crash_and_undone_to_the_byte() {
    let hermes = repository(
        "echo 'greet() { echo hello; }' >api.sh; for c in a b c; do printf '. ./api.sh\\ngreet\\n' >$c.sh; done",
    );
    sh(&hermes, "echo '# not committed' >>a.sh; echo draft >notes");
    let (before, git_files) = (files(&hermes.project), files(&hermes.project.join(".git")));
    // Enough files that the daemon can be caught between the first and the last.
    let mut tasks = vec![worktree_task(
        "sed -i s/greet/welcome/ api.sh; mkdir docs; for n in {100..499}; do echo $n >docs/$n; done",
    )];
    tasks[0]["check"] = ". ./api.sh; welcome".into();
    for caller in CALLERS {
        let mut task = worktree_task(&format!("sed -i s/greet/welcome/ {caller}.sh"));
        (task["after"], task["check"]) = (json!([0]), format!("bash -e {caller}.sh").into());
        tasks.push(task);
    }
    let delegation = delegate(&hermes, json!(tasks));
    assert_eq!(files(&hermes.project), before);

    let daemon = hermes.daemon_pid();
    let merge = hermes.start(&[
        "merge",
        &delegation,
        "--check",
        "for c in a b c; do bash -e $c.sh || exit; done",
    ]);
    interrupt_when(&hermes.project.join("docs/100"), daemon);
    let half_done = !hermes.project.join("docs/499").exists();
    send_signal(merge.pid(), Signal::SIGKILL);
    send_signal(daemon, Signal::SIGKILL);
    wait_gone(daemon);
    assert!(half_done, "the merge was over before the kill");

    hermes.start_daemon();
    assert_eq!(
        sh(&hermes, "for c in a b c; do bash -e $c.sh; done; ls -A docs | wc -l"),
        "hello\nhello\nhello\n400\n"
    );
    assert_contains(&hermes.read("a.sh"), "# not committed");
    assert_eq!(
        (hermes.json(&["merge", &delegation])["status"].text(), worktrees(&hermes)),
        ("nothing", 0)
    );
    let merged = files(&hermes.project);

    hermes.run(&["undo", &delegation]).ok();
    assert_eq!(files(&hermes.project), before);
    assert_eq!(files(&hermes.project.join(".git")), git_files);
    // The work is unmerged again, and not lost.
    hermes.run(&["merge", &delegation]).ok();
    assert_eq!(files(&hermes.project), merged);
}

#[test]
fn odd_files_survive_a_merge_and_its_undo_with_or_without_a_commit() {
    for start in ["git add -A; git -c user.name=Me -c user.email=m@e commit -qm first", "true"] {
        let hermes = Hermes::new(scripted_calls);
        sh(&hermes, &format!("git init -q; {ODD_FILES}; {start}"));
        let before = files(&hermes.project);
        let done = run_tasks(&hermes, json!([worktree_task(&format!("umask 022; {ODD_CHANGES}"))]));
        let (id, result) =
            (done["subagent_ids"][0].text(), files(done["results"][0]["worktree"].text().as_ref()));
        assert_ne!(result, before);
        let stat = hermes.run(&["diff", id, "--stat"]).ok();
        for row in [
            "renamed   new-name (from old-name)",
            "modified  blob.bin (binary)",
            "deleted   doomed (+0 -1)",
        ] {
            assert_contains(&stat, row);
        }
        let merged = hermes.json(&["merge", id]);
        assert_eq!(files(&hermes.project), result);
        hermes.run(&["undo", merged["change_id"].text()]).ok();
        assert_eq!(files(&hermes.project), before);
    }
}

#[test]
fn git_applies_what_diff_prints() {
    let hermes = repository(
        "printf 'one\\r\\ntwo' >'a b'; echo x >gone; echo y >old; echo z >tool; echo f >l",
    );
    let change = "printf 'one\\r\\n2' >'a b'; rm gone l; mv old new; chmod +x tool; ln -s tool l; echo n >$'t\\tab'";
    let done = run_tasks(&hermes, json!([worktree_task(change)]));
    sh(&hermes, &format!("hermes diff {} | git apply 2>&1", done["delegation_id"].text()));
    assert_eq!(files(&hermes.project), files(done["results"][0]["worktree"].text().as_ref()));
}

#[test]
fn a_piped_diff_is_whole_and_applies_with_binary_files_and_neighbouring_edits() {
    let hermes = repository(&format!("{ODD_FILES}; seq 9 >n; printf 'T\\xfcr\\n' >latin"));
    let large = "seq 400000 >large; head -c 3000 /dev/urandom >random; printf 'T\\xfcren\\n' >latin; sed -i s/3/three/ n";
    let tasks = json!([
        worktree_task(&format!("umask 022; {ODD_CHANGES}; rm new-secret")),
        worktree_task(large),
        worktree_task("sed -i s/5/five/ n")
    ]);
    let delegation = delegate(&hermes, tasks);
    sh(
        &hermes,
        &format!(
            "hermes diff {delegation} >../patch; cp -a . ../copy; cd ../copy; git apply ../patch 2>/dev/null"
        ),
    );
    assert_eq!(hermes.json(&["diff", &delegation])["truncated"], true);
    hermes.run(&["merge", &delegation]).ok();
    assert!(files(&hermes.scratch("copy")) == files(&hermes.project));

    let clash = delegate(&hermes, json!([worktree_task("echo 1 >n"), worktree_task("echo 2 >n")]));
    assert_contains(&hermes.run(&["diff", &clash]).fails(1), "since they conflict in: n.");
}

#[test]
fn a_conflict_a_failed_check_or_a_file_in_the_way_leaves_the_tree_as_it_was() {
    let hermes = repository("echo old >a; echo local >.gitignore");
    sh(&hermes, "echo mine >local");
    let before = files(&hermes.project);
    let tasks = [
        "echo one >a; echo 1 >b",
        "echo two >a",
        "echo theirs >local; git add -f local; echo 2 >c",
        "git init -q inner; echo x >inner/x",
    ];
    let done = run_tasks(&hermes, json!(tasks.map(worktree_task)));
    let [one, two, ignored, nested] = [0, 1, 2, 3].map(|index| done["subagent_ids"][index].text());
    let conflict = hermes.run(&["merge", one, two, "--json"]).exits(1).json();
    assert_eq!((conflict["status"].text(), &conflict["conflicts"]), ("conflict", &json!(["a"])));
    let failed = hermes
        .run(&["merge", one, "--check", "cat a; touch junk; exit 3", "--json"])
        .exits(1)
        .json();
    assert_eq!(failed["status"], "check_failed");
    assert_eq!(failed["check_output"], "one\n`cat a; touch junk; exit 3` exited with 3");
    let daemon = hermes.daemon_pid();
    let children = format!("cat /proc/[0-9]*/stat 2>/dev/null | awk '$4 == {daemon} && /bash/'");
    eventually("the check's shells to be reaped", || sh(&hermes, &children).is_empty());
    assert_contains(&hermes.run(&["merge", ignored]).fails(1), "ignored by git: local");
    assert_contains(&hermes.run(&["merge", nested]).fails(1), "their own: inner");
    assert_eq!((files(&hermes.project), worktrees(&hermes)), (before, 4));
}

#[test]
fn a_merge_that_cannot_be_finished_is_rolled_back() {
    let hermes = repository("echo old >a; echo 'z/*' >.gitignore");
    let delegation = delegate(&hermes, json!([worktree_task("echo new >a; echo file >z")]));
    sh(&hermes, "mkdir z; echo ignored >z/kept");
    let before = files(&hermes.project);
    assert_contains(&hermes.run(&["merge", &delegation]).fails(1), "nothing was changed");
    assert_eq!((files(&hermes.project), worktrees(&hermes)), (before, 1));
}

#[test]
fn a_delegation_is_merged_without_what_failed_and_not_while_it_runs() {
    let (hermes, latch) = (repository(""), Latch::new());
    let mut failing = worktree_task("echo bad >bad");
    (failing["check"], failing["check_retries"]) = ("false".into(), 0.into());
    let tasks = json!([worktree_task(&format!("echo good >good; {}", latch.command())), failing]);
    let mut rpc = hermes.rpc();
    let session = rpc.session();
    let spawned = rpc.call("subagent.spawn", json!({"session_id": session, "tasks": tasks}));
    let (delegation, bad) = (spawned["delegation_id"].text(), spawned["subagent_ids"][1].text());
    latch.wait_reached(1);
    for verb in ["merge", "discard"] {
        assert_contains(&hermes.run(&[verb, delegation]).fails(1), "has not ended");
    }
    assert_contains(&hermes.run(&["diff", spawned["subagent_ids"][0].text()]).ok(), "+good");
    latch.open();
    hermes.wait(delegation);
    let preview = hermes.run(&["diff", spawned["session_id"].text()]).exits(0);
    assert_contains(&preview.stderr, &format!("`merge` leaves out {bad}"));
    assert_contains(hermes.json(&["merge", delegation])["notes"][0].text(), bad);
    assert_eq!(sh(&hermes, "ls"), "good\n");
    hermes.run(&["merge", bad]).ok();
    assert_eq!(sh(&hermes, "ls"), "bad\ngood\n");
}

#[test]
fn a_branch_gets_the_work_and_none_of_the_users_edits() {
    let hermes = repository("echo old >a; echo old >b");
    sh(&hermes, "echo mine >b; echo draft >c");
    let (before, delegation) =
        (files(&hermes.project), delegate(&hermes, json!([worktree_task("echo new >a")])));
    for (name, cause) in
        [("main", "exists already"), ("main/x", "exists already"), ("../x", "not a name")]
    {
        assert_contains(&hermes.run(&["merge", &delegation, "--branch", name]).fails(1), cause);
    }
    hermes.run(&["merge", &delegation, "--branch", "team/work", "--check", "grep old b"]).ok();
    assert_eq!(files(&hermes.project), before);
    fs::remove_dir_all(hermes.home.join("sessions/changes/stores")).unwrap();
    let shown = sh(
        &hermes,
        "git fsck --no-dangling; git log --format=%an main..team/work; git diff --name-only main team/work; git show team/work:a",
    );
    assert_eq!(shown, "Me\na\nnew\n");
}

#[test]
fn a_repeated_merge_request_gives_the_first_result_even_after_a_crash() {
    for (branch, notices) in [(None, 1), (Some("work"), 0)] {
        let hermes = repository("");
        let mut failing = worktree_task("echo two >b");
        failing["check"] = "false".into();
        let done = run_tasks(&hermes, json!([worktree_task("echo one >a"), failing]));
        let params = json!({"ids": [done["delegation_id"]], "branch": branch, "request_id": "r"});
        let first = hermes.rpc().call("changes.merge", params.clone());
        assert_eq!(first["status"], "merged");
        assert_contains(first["notes"][0].text(), "was left out");
        hermes.crash_and_restart();
        assert_eq!(hermes.rpc().call("changes.merge", params), first);

        let session = done["session_id"].text();
        hermes.run(&["-r", session, "-z", &calls_prompt(&[])]).ok();
        let told = hermes.model.requests().pop().unwrap().times_told("The user has merged");
        assert_eq!(told, notices);
        hermes.run(&["discard", session]).ok();
        hermes.run(&["sessions", "delete", "-y", session]).ok();
        assert!(!hermes.home.join("sessions/changes/receipts").join(session).exists());
    }
}

#[test]
fn a_merge_and_an_undo_may_have_the_same_request_id() {
    let hermes = repository("");
    let (delegation, mut rpc) =
        (delegate(&hermes, json!([worktree_task("echo one >a")])), hermes.rpc());
    rpc.call("changes.merge", json!({"ids": [delegation], "request_id": "1"}));
    rpc.call("changes.undo", json!({"id": delegation, "request_id": "1"}));
    assert_eq!(files(&hermes.project).len(), 0);
    rpc.call("changes.merge", json!({"ids": [delegation], "request_id": "2"}));
    rpc.call("changes.undo", json!({"id": delegation, "request_id": "3"}));
    rpc.call("changes.merge", json!({"ids": [delegation], "request_id": "3"}));
    assert_eq!(hermes.read("a"), "one\n");
}

#[test]
fn of_several_merges_to_one_branch_at_once_one_succeeds_and_the_others_keep_their_work() {
    let hermes = repository("");
    let tasks = ["a", "b", "c", "d"].map(|name| worktree_task(&format!("touch {name}")));
    let done = run_tasks(&hermes, json!(tasks));
    let merge = |id: &Value| hermes.start(&["merge", id.text(), "--branch", "work"]);
    let merges = Vec::from_iter(done["subagent_ids"].items().iter().map(merge));
    merges.into_iter().for_each(|merge| drop(merge.finish()));
    assert_eq!(worktrees(&hermes), 3);
    hermes.run(&["merge", done["delegation_id"].text()]).ok();
    assert_eq!(sh(&hermes, "git fsck --no-dangling; git checkout -q work; ls"), "a\nb\nc\nd\n");
}

#[test]
fn a_merge_to_a_branch_that_was_cut_off_is_done_if_the_branch_is_there() {
    for has_branch in [true, false] {
        let hermes = repository("");
        let delegation = delegate(&hermes, json!([worktree_task("echo one >a")]));
        let home = format!("cd {}", hermes.home.display());
        sh(&hermes, &format!("{home}; tar -cf before.tar worktrees sessions/changes/worktrees"));
        let params = json!({"ids": [delegation], "branch": "work", "request_id": "r"});
        let first = hermes.rpc().call("changes.merge", params.clone());
        hermes.kill_daemon();
        let rewind = "tar -xf before.tar; cd sessions/changes; mv receipts/*/* branching";
        sh(&hermes, &format!("{home}; {rewind}"));
        if !has_branch {
            sh(&hermes, "git branch -q -D work");
        }

        hermes.start_daemon();
        assert_eq!(files(&hermes.home.join("sessions/changes/branching")).len(), 0);
        assert_eq!(worktrees(&hermes), usize::from(!has_branch));
        let again = hermes.rpc().call("changes.merge", params);
        assert_eq!([&again["status"], &again["files"]], [&first["status"], &first["files"]]);
        assert_eq!(again["commit"], sh(&hermes, "git rev-parse work").trim());
        assert_eq!(hermes.json(&["merge", &delegation])["status"], "nothing");
    }
}

#[test]
fn a_merge_to_a_branch_whose_result_cannot_be_kept_leaves_the_next_start_nothing_to_do() {
    let hermes = repository("");
    let delegation = delegate(&hermes, json!([worktree_task("echo one >a")]));
    hermes.write(hermes.home.join("sessions/changes/receipts"), "in the way");
    hermes.run(&["merge", &delegation, "--branch", "work"]).fails(1);
    assert_eq!(sh(&hermes, "git show work:a"), "one\n");
    assert_eq!(files(&hermes.home.join("sessions/changes/branching")).len(), 0);
}

#[test]
fn a_reconciler_gets_both_sides_and_goals_and_must_pass_their_checks() {
    let hermes = Hermes::new(|request| match request.step() {
        _ if !request.goal().starts_with("Reconcile") => scripted_calls(request),
        0 => Reply::shell("cat a"),
        2 => Reply::shell("echo one >a"),
        4 => Reply::shell("echo one two >a"),
        _ => Reply::text("done"),
    });
    commit(&hermes, "echo old >a");
    let tasks = ["one", "two"].map(|word| {
        let mut task = worktree_task(&format!("echo {word} >a; touch {word}"));
        task["check"] = format!("grep {word} a").into();
        task
    });
    let delegation = delegate(&hermes, json!(tasks));
    assert_eq!(hermes.json(&["merge", &delegation, "--reconcile"])["status"], "merged");
    assert_eq!(sh(&hermes, "cat a; ls"), "one two\na\none\ntwo\n");
    assert_eq!(worktrees(&hermes), 0);
    let last = hermes
        .model
        .requests()
        .into_iter()
        .rfind(|request| request.goal().starts_with("Reconcile"))
        .unwrap();
    assert_eq!(last.step(), 5);
    tasks.iter().for_each(|task| assert_contains(&last.system, task["goal"].text()));
    assert_contains(
        last.results()[0]["output"].text(),
        "<<<<<<< present\none\n=======\ntwo\n>>>>>>> sa-",
    );

    let session = hermes.json(&["sessions", "list"])["sessions"][0]["session_id"].take();
    hermes.run(&["undo", &delegation]).ok();
    for id in [session.text(), &delegation] {
        let patch = hermes.run(&["diff", id]).ok();
        assert_eq!(patch.matches("+++ b/a").count(), 1, "{patch}");
        assert_contains(&patch, "+one two");
    }
}

#[test]
fn a_merge_whose_files_are_all_written_is_never_rolled_back() {
    let hermes = repository("echo old >a; echo old >b");
    let delegation = delegate(&hermes, json!([worktree_task("echo new >a; echo new >b")]));
    // Stops the merge at its last step, where it puts the worktree away.
    let obstacle = hermes.home.join("trash");
    hermes.write(&obstacle, "");
    hermes.run(&["merge", &delegation]).fails(1);
    fs::remove_file(obstacle).unwrap();
    sh(&hermes, "echo mine >>b");
    hermes.crash_and_restart();
    assert_eq!((sh(&hermes, "cat a b"), worktrees(&hermes)), ("new\nnew\nmine\n".into(), 0));
    hermes.run(&["undo", &delegation, "--partial"]).ok();
    assert_eq!(hermes.read("a"), "old\n");
}

#[test]
fn a_file_that_the_child_only_untracked_stays() {
    let hermes = repository(
        "echo '*.lock' >.gitignore; echo mine | tee settings.local a.lock >gone; git add -f a.lock",
    );
    let untrack = "echo settings.local >>.gitignore; rm gone
        git ls-files | git update-index --force-remove --stdin; git add . && git commit -qm untrack";
    let merged = hermes.json(&["merge", &delegate(&hermes, json!([worktree_task(untrack)]))]);
    assert_eq!(merged["files"].column("path"), [".gitignore", "gone"]);
    assert_eq!(sh(&hermes, "cat settings.local a.lock"), "mine\nmine\n");
}

#[test]
fn nothing_is_merged_into_the_home_and_no_hook_there_runs() {
    let mut hermes = Hermes::unconfigured(scripted_calls);
    commit(&hermes, "");
    hermes.home = hermes.project.join("state");
    hermes.configure("");
    let delegation =
        delegate(&hermes, json!([worktree_task("mkdir state; echo x >state/planted")]));
    assert_contains(&hermes.run(&["merge", &delegation]).fails(1), "home: state/planted");
    assert!(!hermes.home.join("planted").exists());

    let mark = hermes.scratch("ran");
    hermes.write("../hook", format!("#!/bin/sh\ntouch {}\n", mark.display()));
    sh(
        &hermes,
        "for store in state/sessions/changes/stores/*; do install -D ../hook $store/hooks/post-index-change; done",
    );
    hermes.run(&["-z", &calls_prompt(&[shell("echo a >a")])]).ok();
    assert!(!mark.exists());
}

#[test]
fn each_run_of_a_subagent_is_unmerged_again_by_the_undo_of_its_merge() {
    let hermes = repository("");
    let done = run_tasks(&hermes, json!([worktree_task("echo one >a")]));
    let id = done["subagent_ids"][0].text();
    hermes.run(&["merge", id]).ok();
    hermes.run(&["resume", id, &calls_prompt(&[shell("echo two >b")])]).ok();
    hermes.wait(id);
    let change = |args: &[&str]| hermes.json(args)["change_id"].text().to_owned();
    change(&["merge", id]);
    change(&["undo", id]);
    let first_out = change(&["undo", id]);
    assert_eq!(sh(&hermes, "ls"), "");
    assert_contains(&hermes.run(&["diff", id]).ok(), "+one");
    let both = change(&["merge", id]);
    assert_eq!(sh(&hermes, "cat a b"), "one\ntwo\n");

    // Bringing back the first leaves the second to be merged.
    change(&["undo", &both]);
    let first_in = change(&["undo", &first_out]);
    assert_eq!(hermes.json(&["merge", id])["files"].column("path"), ["b"]);
    change(&["undo", &first_in]);
    assert_eq!(hermes.json(&["merge", id])["files"].column("path"), ["a"]);
}

#[test]
fn a_session_id_selects_a_grandchild_whose_parent_has_been_merged() {
    let hermes = Hermes::with_config("delegation:\n  max_spawn_depth: 2", scripted_calls);
    commit(&hermes, "");
    let goal =
        calls_prompt(&[write("outer", "1"), ("delegate_task", worktree_task("echo 2 >inner"))]);
    let done =
        run_tasks(&hermes, json!([{"goal": goal, "role": "orchestrator", "worktree": true}]));
    let session = done["session_id"].text();
    assert_contains(hermes.json(&["merge", session])["notes"][0].text(), "within another");
    assert_contains(&hermes.run(&["diff", session]).ok(), "+++ b/inner");
    hermes.run(&["merge", session]).ok();
    assert_eq!((sh(&hermes, "cat outer inner"), worktrees(&hermes)), ("12\n".into(), 0));
}

#[test]
fn a_conflict_names_its_subagents_and_the_rest_can_be_merged() {
    let hermes = repository("seq 20 >a");
    let commands =
        ["sed -i 1s/.*/one/ a", "sed -i 20s/.*/far/ a", "sed -i 1s/.*/two/ a", "touch b"];
    let mut tasks = commands.map(worktree_task);
    tasks[3]["after"] = json!([2]);
    let done = run_tasks(&hermes, json!(tasks));
    let [one, far, two] = [0, 1, 2].map(|index| done["subagent_ids"][index].text());
    let refused = hermes.run(&["merge", done["delegation_id"].text()]).exits(1);
    assert_eq!(refused.stdout, format!("conflict  a ({one} {two})\n"));
    assert_contains(&refused.stderr, &format!("by name: {one} {far}\n"));
    hermes.run(&["merge", one, far]).ok();
    assert_eq!(hermes.run(&["merge", two]).exits(1).stdout, format!("conflict  a ({two})\n"));
}

#[test]
fn no_hint_names_a_command_that_would_do_nothing() {
    let hermes = repository("");
    let spawn =
        ["spawn", "idle", "--worktree", "--wait", "--check", "false", "--check-retries", "0"];
    let failed = hermes.run(&spawn).exits(1).stderr;
    assert_contains(&failed, "Running in session se-");
    assert_lacks(&failed, "lands it");
    let empty = delegate(&hermes, json!([worktree_task("true")]));
    assert_eq!(
        (hermes.run(&["merge", &empty]).ok(), worktrees(&hermes)),
        ("Nothing to merge.\n".into(), 0)
    );
    for verb in ["diff", "merge", "undo"] {
        assert_contains(&hermes.run(&[verb]).fails(2), "hermes report");
    }
    assert_contains(&hermes.run(&["report"]).ok(), "se-");
}
