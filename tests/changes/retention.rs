//! Nothing but `discard` deletes work: the trash, homes that move, and concurrent commands.

use nix::sys::signal::Signal;

use super::*;

/// Where a merge says that a worktree is now.
#[track_caller]
fn place_in_trash(merged: &Value) -> PathBuf {
    merged["notes"][0].text().rsplit_once("in the trash: ").unwrap().1.into()
}

#[test]
fn a_merge_names_what_was_not_merged_and_keeps_it_in_the_trash() {
    let side = "echo aside >x; git add x; git commit -qm try";
    for (aside, named, shown) in [
        ("mkdir out; echo aside >out/results.csv".into(), "the ignored out", "cat out/results.csv"),
        ("echo aside >>.env".into(), "the ignored .env", "tail -1 .env"),
        ("echo aside >x; git stash -qu".into(), "a stash", "git show stash^3:x"),
        (
            format!("git checkout -qb my/feat; {side}; git checkout -q -; git pack-refs --all"),
            "the branch my/feat",
            "git show my/feat:x",
        ),
        (
            format!("{side}; git tag first-try; git reset -q --hard HEAD~"),
            "the tag first-try",
            "git show first-try:x",
        ),
    ] {
        let hermes = repository(
            "printf 'out\\n.env\\n__pycache__\\n' >.gitignore; echo .env >.worktreeinclude; git commit -q --allow-empty -m 0; git tag old; git branch other",
        );
        hermes.write(".env", "A=1\n");
        let done = run_tasks(
            &hermes,
            json!([worktree_task(&format!("{aside}; mkdir __pycache__; touch __pycache__/x"))]),
        );
        let session = done["session_id"].text();
        assert_contains(
            &hermes.json(&["diff", session])["notes"].to_string(),
            &format!("takes: {named}."),
        );
        assert_contains(
            &hermes.run(&["sessions", "delete", "-y", session]).fails(1),
            "unmerged work",
        );
        let merged = hermes.json(&["merge", session]);
        assert_contains(merged["notes"][0].text(), &format!(": {named}. "));
        let place = place_in_trash(&merged);
        assert_eq!(
            (sh(&hermes, &format!("cd {}; {shown}", place.display())), worktrees(&hermes)),
            ("aside\n".into(), 0)
        );
        hermes.run(&["sessions", "delete", "-y", session]).ok();
        assert!(!place.exists());
    }
}

#[test]
fn the_trash_evicts_whole_merges_then_caches_and_then_what_is_old() {
    let hermes = repository("printf 'out\\nnode_modules\\n' >.gitignore");
    hermes.configure("undo:\n  trash_max_size_mb: 1");
    let large = "mkdir node_modules; head -c 2000000 /dev/zero >node_modules/x";
    let tasks =
        [format!("{large}; echo 1 >a; cp node_modules/x out"), format!("{large}; echo 2 >b")];
    let place = place_in_trash(
        &hermes.json(&["merge", &delegate(&hermes, json!(tasks.map(|task| worktree_task(&task))))]),
    );
    let count = || fs::read_dir(hermes.home.join("trash")).unwrap().count();
    eventually("the trash to shrink", || count() == 1 && !place.join("node_modules").exists());

    let age = |days: f64| {
        hermes.kill_daemon();
        let label = place.with_file_name(".trashed.json");
        let mut aged: Value = serde_json::from_str(&hermes.read(&label)).unwrap();
        aged["at"] = (aged["at"].as_f64().unwrap() - days * 86_400.0).into();
        hermes.write(&label, aged.to_string());
        hermes.start_daemon();
    };
    age(29.0);
    hermes.run(&["merge", &delegate(&hermes, json!([worktree_task("echo 3 >c")]))]).ok();
    eventually("the newer worktree to go", || count() == 1);
    assert_eq!(fs::metadata(place.join("out")).unwrap().len(), 2_000_000);
    age(2.0);
    eventually("the old worktree to go", || count() == 0);
}

#[test]
fn discard_asks_on_a_terminal_and_no_profile_is_deleted_with_a_worktree() {
    let hermes = repository("");
    hermes.run(&["profile", "create", "side", "--clone"]).ok();
    let id = hermes.json(&[
        "-p",
        "side",
        "spawn",
        "--wait",
        "--worktree",
        &calls_prompt(&[shell("touch a")]),
    ])["subagent_ids"][0]
        .take();
    assert_contains(&hermes.run(&["profile", "delete", "side", "-y"]).fails(1), id.text());
    for (answer, code) in [("n", 1), ("y", 0)] {
        let mut terminal = hermes.terminal(&["-p", "side", "discard", id.text()]);
        assert_contains(&terminal.wait_for("for good"), "1 changed file");
        terminal.enter(answer);
        terminal.exits(code);
        assert_eq!(
            hermes.home.join("profiles/side/worktrees").join(id.text()).exists(),
            answer == "n"
        );
    }
    hermes.run(&["profile", "delete", "side", "-y"]).ok();
}

#[test]
fn a_home_is_renamed_or_moved_in_the_middle_of_a_run() {
    for by_hand in [false, true] {
        let gate = Gate::new();
        let held = gate.clone();
        let hermes = Hermes::new(move |request| {
            match request.step() {
            0 => Reply::shell("mkdir sub; cd sub; echo one >part1; export OUT=$PWD; pwd"),
            1 => Reply::call("write_file", json!({"path": format!("{}/stale", request.results()[0]["output"].text()), "content": "x"})).after(&held),
            2 => Reply::shell("echo two >part2; echo three >$OUT/part3; git status --short"),
            _ => Reply::text("done"),
        }
        });
        commit(&hermes, "");
        hermes.run(&["profile", "create", "old", "--clone"]).ok();
        let id =
            hermes.json(&["-p", "old", "spawn", "--worktree", "work"])["subagent_ids"][0].take();
        gate.wait_reached(1);
        let [old, new] = ["old", "new"].map(|name| hermes.home.join("profiles").join(name));
        if by_hand {
            let daemon = hermes.json(&["-p", "old", "daemon", "status"])["pid"].as_u64().unwrap();
            fs::rename(&old, &new).unwrap();
            wait_gone(daemon as u32);
        } else {
            hermes.run(&["profile", "rename", "old", "new", "-y"]).ok();
        }
        gate.open();
        hermes.run(&["-p", "new", "daemon", "start"]).ok();
        let entry = hermes.json(&["-p", "new", "wait", id.text()])["results"][0].take();
        assert!(Path::new(entry["worktree"].text()).starts_with(&new), "{entry}");
        let request = hermes.model.last("work");
        assert_eq!(request.times_told("Your worktree has moved"), 1);
        assert_contains(
            request.results()[1]["error"].text(),
            &format!("use {}/sub/stale", entry["worktree"].text()),
        );
        hermes.run(&["-p", "new", "merge", id.text()]).ok();
        assert_eq!((sh(&hermes, "cat sub/*"), old.exists()), ("one\ntwo\nthree\n".into(), false));
    }
}

#[test]
fn a_project_that_moves_together_with_the_home_keeps_its_worktrees() {
    let mut hermes = repository("echo old >a");
    sh(&hermes, "mkdir ../before; mv ../home/.hermes ../before/state; cp -a . ../before/project");
    (hermes.home, hermes.project) =
        (hermes.scratch("before/state"), hermes.scratch("before/project"));
    let delegation = delegate(&hermes, json!([worktree_task("echo new >a; git commit -qam new")]));
    hermes.run(&["daemon", "stop"]).ok();
    let after = hermes.project.parent().unwrap().with_file_name("after");
    fs::rename(hermes.project.parent().unwrap(), &after).unwrap();
    (hermes.home, hermes.project) = (after.join("state"), after.join("project"));
    hermes.run(&["merge", &delegation, "--branch", "work"]).ok();
    assert_eq!(sh(&hermes, "git show work:a"), "new\n");
}

#[test]
fn an_export_has_the_work_of_a_worktree_and_no_other_file_of_the_project() {
    let hermes =
        repository(&format!("{ODD_FILES}; echo unseen-tracked >other; echo out >.gitignore"));
    hermes.write("private", "unseen-untracked");
    let work = format!(
        "umask 022; echo c >committed; git add -A; git commit -qm mine; {ODD_CHANGES}; echo result >out; echo t >kept.tmp"
    );
    let done = run_tasks(&hermes, json!([worktree_task(&work)]));
    let (id, original) =
        (done["subagent_ids"][0].text(), PathBuf::from(done["results"][0]["worktree"].text()));
    let result = files(&original);
    hermes.run(&["profile", "export", "-o", "../p.tar.gz"]).ok();
    let object = sh(&hermes, "git hash-object private");
    let archive = sh(&hermes, "tar tf ../p.tar.gz; tar xOf ../p.tar.gz | tr -cd '[:print:]'");
    ["unseen-", &object.trim()[2..]].iter().for_each(|text| assert_lacks(&archive, text));

    hermes.run(&["profile", "import", "../p.tar.gz", "--name", "copy"]).ok();
    fs::copy(hermes.home.join("config.yaml"), hermes.home.join("profiles/copy/config.yaml"))
        .unwrap();
    hermes.run(&["-p", "copy", "daemon", "start"]).ok();
    let look = calls_prompt(&[shell("git fsck --no-dangling; git log --format=%s; cat out other")]);
    hermes.run(&["-p", "copy", "resume", id, &look]).ok();
    let entry = hermes.json(&["-p", "copy", "wait", id])["results"][0].take();
    assert_eq!(
        hermes.model.requests().pop().unwrap().last_result()["output"],
        "mine\nfirst\nresult\nunseen-tracked"
    );
    let without_out = |mut all: BTreeMap<PathBuf, _>| all.remove(Path::new("out")).map(|_| all);
    assert_eq!(without_out(files(entry["worktree"].text().as_ref())), without_out(result.clone()));
    hermes.run(&["-p", "copy", "merge", id]).ok();
    assert_eq!(
        (Some(files(&hermes.project)), files(&original)),
        (without_out(result.clone()), result)
    );
}

#[test]
fn a_resume_and_a_discard_wait_for_a_merge() {
    let (hermes, latch) = (repository(""), Latch::new());
    let done =
        run_tasks(&hermes, json!([worktree_task("echo one >a"), worktree_task("echo other >c")]));
    let [id, other] = [0, 1].map(|index| done["subagent_ids"][index].text());
    let merge = hermes.start(&["merge", id, other, "--check", &latch.command()]);
    latch.wait_reached(1);
    hermes.run(&["resume", id, &calls_prompt(&[shell("cp a b")])]).ok();
    let discard = hermes.start(&["discard", other, "--json"]);
    latch.open();
    merge.finish().ok();
    assert_eq!(discard.finish().exits(0).json()["discarded"], json!([]));
    hermes.wait(id);
    hermes.run(&["merge", id]).ok();
    assert_eq!(sh(&hermes, "cat a b c"), "one\none\nother\n");
}

#[test]
fn each_kind_of_stop_ends_a_merge_and_its_check() {
    let (hermes, latch) = (repository(""), Latch::new());
    let done = run_tasks(&hermes, json!([worktree_task("touch a")]));
    let id = done["subagent_ids"][0].text();
    for (round, target) in [id, done["delegation_id"].text(), done["session_id"].text(), "--all"]
        .into_iter()
        .enumerate()
    {
        let merge = hermes.start(&["merge", id, "--check", &latch.command()]);
        let shell = latch.wait_reached(round + 1)[round];
        assert_eq!(hermes.json(&["stop", target])["merges"], json!([id]), "{target}");
        assert!(!is_alive(shell));
        assert_contains(&merge.finish().fails(1), "was stopped");
    }
    assert_eq!((files(&hermes.project).len(), worktrees(&hermes)), (0, 1));
}

#[test]
fn an_edit_in_a_worktree_whose_merge_was_cut_off_stays_to_be_merged() {
    let hermes = repository("");
    let done =
        run_tasks(&hermes, json!([worktree_task("for n in {100..499}; do echo $n >$n; done")]));
    let (id, daemon) = (done["subagent_ids"][0].text(), hermes.daemon_pid());
    let merge = hermes.start(&["merge", id]);
    interrupt_when(&hermes.project.join("100"), daemon);
    send_signal(merge.pid(), Signal::SIGKILL);
    send_signal(daemon, Signal::SIGKILL);
    wait_gone(daemon);
    hermes.write(Path::new(done["results"][0]["worktree"].text()).join("by-hand"), "mine");
    hermes.start_daemon();
    assert_eq!(files(&hermes.project).len(), 400);
    assert_eq!(hermes.json(&["merge", id])["files"].column("path"), ["by-hand"]);
}

#[test]
fn a_kill_during_a_checkout_costs_only_time() {
    let hermes = repository("for d in {1..30}; do mkdir $d; touch $d/{1..100}; done");
    hermes.start_daemon();
    let (daemon, id) = (
        hermes.daemon_pid(),
        hermes.json(&["spawn", "--worktree", &calls_prompt(&[shell("touch new")])])["subagent_ids"]
            [0]
        .take(),
    );
    eventually("the checkout to begin", || worktrees(&hermes) > 0);
    send_signal(daemon, Signal::SIGKILL);
    wait_gone(daemon);
    assert_eq!(hermes.wait(id.text())["success"], true);
    assert_eq!(hermes.json(&["merge", id.text()])["files"].column("path"), ["new"]);
    eventually("the half-made folder to go", || worktrees(&hermes) == 0);
}

#[test]
fn no_profile_is_deleted_with_work_whose_merge_was_undone() {
    let hermes = repository("");
    hermes.run(&["profile", "create", "other", "--clone", "--no-alias"]).ok();
    let other = |arguments: &[&str]| hermes.run(&[&["-p", "other"], arguments].concat());
    let done =
        other(&["spawn", "--wait", "--json", "--worktree", &calls_prompt(&[shell("echo a >a")])])
            .json();
    let id = done["subagent_ids"][0].text();
    other(&["merge", id]).ok();
    other(&["undo", id]).ok();
    assert_contains(&hermes.run(&["profile", "delete", "other", "-y"]).fails(1), id);
    other(&["discard", id]).ok();
    hermes.run(&["profile", "delete", "other", "-y"]).ok();
}

#[test]
fn a_subagent_that_has_git_clean_its_worktree_removes_nothing_of_the_persons() {
    for clean in
        ["git stash -uq", "git checkout -q .; git clean -qfd", "git reset -q --hard; git clean -qf"]
    {
        let hermes = repository("seq 9 | tee a b >c; echo old >gone");
        sh(&hermes, "sed -i s/9/mine/ a b; echo mine >notes; chmod 600 notes");
        let delegation = delegate(
            &hermes,
            json!([worktree_task(&format!("{clean}; sed -i s/1/one/ a c; rm gone"))]),
        );
        let merged = hermes.json(&["merge", &delegation]);
        assert_eq!(merged["files"].column("path"), ["a", "c", "gone"]);
        assert_contains(&merged["notes"].to_string(), "uncommitted in a, b, notes");
        assert_eq!(
            sh(&hermes, "cat a notes | xargs; tail -1 b"),
            "one 2 3 4 5 6 7 8 mine mine\nmine\n"
        );
    }
}

#[test]
fn a_worktree_with_nothing_to_merge_goes_to_the_trash_if_git_or_a_cache_holds_something() {
    let hermes = repository("echo old >a; echo node_modules >.gitignore");
    let commands = [
        "echo staged >a; git add a; git show HEAD:a >a",
        "git checkout -q --detach; git commit -q --allow-empty -m aside; git checkout -q -",
        "mkdir node_modules; echo fix >node_modules/fix.js",
        "true",
    ];
    let done = run_tasks(&hermes, json!(commands.map(worktree_task)));
    let trashed =
        |index: usize| hermes.home.join("trash").join(done["subagent_ids"][index].text()).exists();
    assert_eq!(([0, 1, 2, 3].map(trashed), worktrees(&hermes)), ([true, true, true, false], 0));
}

#[test]
fn a_command_does_not_reach_the_persons_tree_through_a_link() {
    let hermes =
        repository("mkdir conf; echo old >conf/x; ln -s $PWD/conf folder; ln -s $PWD/conf/x file");
    hermes.configure(WITHOUT_MOUNTS);
    let goal = calls_prompt(
        &["echo new >>folder/x", "echo new >file", "rm folder/x", "rm file"].map(shell),
    );
    delegate(&hermes, json!([{"goal": goal, "worktree": true}]));
    let blocked =
        hermes.model.last(&goal).results().into_iter().map(|it| it["status"] == "blocked");
    assert_eq!(
        (blocked.collect(), hermes.read("conf/x")),
        (vec![true, true, true, false], "old\n".into())
    );
}

#[test]
fn a_worktree_outlives_the_pruning_of_the_history_that_it_began_from() {
    for branch in [&[][..], &["--branch", "landed"]] {
        let hermes = repository("seq 9 >a");
        sh(&hermes, "sed -i s/1/draft/ a; git commit -qam draft");
        let work = "sed -i s/9/nine/ a; git commit -qam nine; echo b >b";
        let entry = run_tasks(&hermes, json!([worktree_task(work)]))["results"][0].take();
        let (id, own) = (entry["subagent_id"].text(), entry["worktree"].text());
        sh(
            &hermes,
            "start=$(git rev-parse HEAD); sed -i s/draft/one/ a; git commit -qa --amend -m one
             git reflog expire --expire=now --all; git gc -q --prune=now
             if git cat-file -e $start; then exit 1; fi",
        );
        let log = format!("cd {own}; git fsck --no-dangling >&2; git log --format=%s 2>&1");
        assert_eq!(sh(&hermes, &log), "nine\ndraft\nfirst\n");
        let merged = hermes.json(&[&["merge", id], branch].concat());
        if !branch.is_empty() {
            sh(&hermes, "git checkout -q landed; git fsck --no-dangling");
        }
        assert_eq!(sh(&hermes, "cat a b | xargs"), "one 2 3 4 5 6 7 8 nine b\n", "{merged}");

        hermes.run(&["sessions", "prune", "-y", "--older-than", "0s"]).ok();
        hermes.crash_and_restart();
        let history = hermes.home.join("sessions/changes/history");
        eventually("the links to go", || fs::read_dir(&history).unwrap().count() == 0);
    }
}
