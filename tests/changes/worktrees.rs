//! What a worktree starts from, what it is kept from, and when it goes.

use super::*;

#[test]
fn children_with_worktrees_leave_the_parents_tree_clean_by_any_path() {
    let hermes = repository("echo old >a.txt");
    hermes.configure(WITHOUT_MOUNTS);
    let (before, absolute) = (files(&hermes.project), hermes.project.join("absolute.txt"));
    let calls = |name: &str| {
        calls_prompt(&[
            write("relative.txt", name),
            write(&absolute, name),
            shell(format!("echo {name} >{}", absolute.display())),
            shell(format!("ln -s {} way-out", hermes.project.display())),
            write("way-out/a.txt", name),
        ])
    };
    let tasks = ["one", "two"].map(|name| json!({"goal": calls(name), "worktree": true}));
    let done = run_tasks(&hermes, json!(tasks));
    assert_eq!(files(&hermes.project), before);
    assert_eq!(
        sh(&hermes, "git status --porcelain; git branch --format='%(refname)'"),
        "refs/heads/main\n"
    );
    for (entry, name) in done["results"].items().iter().zip(["one", "two"]) {
        let own = Path::new(entry["worktree"].text());
        assert_eq!(hermes.read(own.join("relative.txt")), name);
        let request = hermes.model.last(&calls(name));
        assert_contains(&request.system, &format!("{}", own.display()));
        let results = request.results();
        assert_contains(results[1]["error"].text(), own.join("absolute.txt").to_str().unwrap());
        assert_eq!(results[2]["status"], "blocked");
        assert_contains(results[4]["error"].text(), "outside your worktree");
    }
}

#[test]
fn a_worktree_outside_git_or_on_a_remote_backend_refuses_the_whole_spawn() {
    let hermes = Hermes::new(scripted_calls);
    let tasks = json!([{"goal": "plain"}, worktree_task("true")]);
    hermes.write(hermes.scratch("tasks.json"), tasks.to_string());
    let spawn = hermes.run(&["spawn", "--tasks", "../tasks.json"]).fails(1);
    assert_contains(&spawn, "task 1: worktree: ");
    assert_contains(&spawn, "not in a git repository");
    let mut agent = ScriptedAgent::new(&hermes);
    let refused = agent.call("delegate_task", json!({"tasks": tasks}));
    assert_contains(refused["error"].text(), "task 1: worktree: ");

    commit(&hermes, "");
    hermes.configure(
        "terminal:\n  backend: ssh\n  ssh_host: 127.0.0.1\n  ssh_port: 1\n  ssh_user: me",
    );
    let params = json!({"session_id": agent.session, "tasks": tasks});
    let error = hermes.rpc().refused("subagent.spawn", params);
    assert_contains(&error.message, "task 1: worktree: the `ssh` backend has no worktrees");
    assert_eq!(hermes.json(&["list", "--all"])["subagents"], json!([]));
}

#[test]
fn a_worktree_starts_from_the_present_files_and_what_is_included_and_set_up() {
    let hermes = repository(
        "mkdir app; echo old >app/a; echo x >app/gone; printf '.env\\nbuilt\\ncache/\\n' >.gitignore
         printf '.env\\r\\napp/cache/keep/\\r\\n' >.worktreeinclude",
    );
    sh(
        &hermes,
        "cd app; echo new >a; rm gone; echo b >b; echo S=1 >.env; mkdir -p cache/keep; echo k >cache/keep/k; echo no >cache/no",
    );
    let look = "pwd; cat a b .env built cache/keep/k; ls gone cache/no 2>&1 | wc -l; git status --porcelain
        git log --format=%s; git branch --show-current; echo more >>b; git commit -qam mine; : >../.gitignore; rm built";
    let goal = calls_prompt(&[shell(look)]);
    let mut spawn = hermes.command(&[
        "spawn",
        "--wait",
        "--json",
        "--worktree",
        "--setup",
        "echo made >built",
        &goal,
    ]);
    // A git hook has such an environment.
    spawn.env("GIT_DIR", hermes.project.join(".git"));
    let entry =
        spawn.current_dir(hermes.project.join("app")).run().exits(0).json()["results"][0].clone();
    let (id, folder) = (entry["subagent_id"].text(), entry["worktree"].text());
    assert!(folder.ends_with("/project/app"), "{folder}");
    assert_eq!(
        hermes.model.last(&goal).last_result()["output"],
        format!(
            "{folder}\nnew\nb\nS=1\nmade\nk\n2\n M app/a\n D app/gone\n?? app/b\nfirst\nhermes/{id}"
        )
    );
    // Committed or not, and never what was included, even if it is ignored no longer.
    let changed = hermes.json(&["diff", id])["parts"][0]["files"].column("path");
    assert_eq!(changed, [".gitignore", "app/b"]);
}

#[test]
fn deleting_in_its_own_worktree_needs_no_approval_and_elsewhere_it_does() {
    let hermes = repository("mkdir src; echo a >src/a");
    let outside = hermes.scratch("outside");
    hermes.write(outside.join("kept"), "");
    let goal = calls_prompt(&[
        shell("rm -rf src && git reset -q --hard && find . -name a -delete && git clean -qfd"),
        shell(format!("ln -s {} link", outside.display())),
        shell("rm -rf link/"),
        shell("rm -rf .git"),
        shell(format!("rm -rf src {}", outside.display())),
    ]);
    hermes.run(&["spawn", "--wait", "--worktree", "--approvals", "deny", &goal]).ok();
    let results = hermes.model.last(&goal).results();
    assert_eq!(json!(results).column("exit_code"), [0, 0, -1, -1, -1]);
    assert!(outside.join("kept").exists());
}

#[test]
fn no_indirect_command_lets_a_child_clean_or_commit_its_parents_tree_unasked() {
    let hermes = repository("mkdir src; echo old >src/a");
    hermes.write("src/draft", "mine");
    let (project, before) = (hermes.project.display(), files(&hermes.project));
    let goal = calls_prompt(&[
        shell(format!("env -C {project} git clean -fd")),
        shell(format!("env -C {project} rm -rf src")),
        shell(format!("GIT_DIR={project}/.git GIT_WORK_TREE={project} git clean -fd")),
        shell(format!("ln -s {project}/src shared && rm -rf shared/")),
        shell(format!("cd {project} && git add -A && git commit -m theirs")),
        shell(format!("git -C {project} add -A")),
        shell(format!("git -C {project} -C . tag v1")),
        shell(format!("git -C {project} --git-dir=.git tag v2")),
        shell(format!(
            "git -C {project} log && git -C {project} ls-tree HEAD && git -C {project} branch --list"
        )),
    ]);
    hermes.run(&["spawn", "--wait", "--worktree", "--approvals", "deny", &goal]).ok();
    let results = hermes.model.last(&goal).results();
    assert_eq!(json!(results).column("exit_code"), [-1, -1, -1, -1, -1, -1, -1, -1, 0]);
    assert_eq!(files(&hermes.project), before);
}

#[test]
fn no_hook_or_monitor_runs_and_a_filter_only_for_a_commit_and_on_the_backend() {
    let hermes = repository(
        "echo old >a.txt; echo '*.txt filter=spy merge=spy text eol=crlf' >.gitattributes",
    );
    let (spy, mark) = (hermes.scratch("spy"), hermes.scratch("ran"));
    let arm = format!(
        "for key in core.fsmonitor filter.spy.clean filter.spy.smudge merge.spy.driver diff.external; do git config $key {0}; done
         mkdir -p .git/hooks; for hook in reference-transaction post-index-change post-checkout; do ln -s {0} .git/hooks/$hook; done",
        spy.display()
    );
    hermes.write(
        &spy,
        format!(
            "#!/bin/sh\necho $0 $HERMES_AGENT_MARKER | cut -d: -f3 | cut -c-9 >>{}; cat\n",
            mark.display()
        ),
    );
    sh(&hermes, &format!("chmod +x ../spy; {arm}; cp .git/config ~/.gitconfig"));
    let git_files = files(&hermes.project.join(".git"));
    let mut start = hermes.command(&["daemon", "start"]);
    start.env("GIT_INDEX_FILE", "/nonexistent/index").env("GIT_DIR", "/nonexistent").run().ok();
    let first = delegate(
        &hermes,
        json!([worktree_task(&format!("{arm}; echo new >a.txt")), worktree_task("echo b >b.txt")]),
    );
    hermes.run(&["merge", &first]).ok();
    assert_eq!(hermes.read("a.txt"), "new\r\n");
    hermes.run(&["undo", &first]).ok();
    hermes.run(&["-z", &calls_prompt(&[shell("echo c >c.txt")])]).ok();
    assert_eq!(files(&hermes.project.join(".git")), git_files);
    assert!(!mark.exists());
    sh(&hermes, "git config --unset core.fsmonitor; git config --global --unset core.fsmonitor");
    hermes.run(&["merge", &first, "--branch", "work"]).ok();
    assert_eq!(sh(&hermes, "sort -u ../ran"), "sa-check-\n");
}

#[test]
fn unmerged_work_outlives_a_crash_and_goes_only_when_it_is_discarded() {
    let hermes = repository("");
    let done = run_tasks(&hermes, json!([worktree_task("echo work >a"), worktree_task("true")]));
    let (session, id) = (done["session_id"].text(), done["subagent_ids"][0].text());
    hermes.crash_and_restart();
    assert_contains(&hermes.run(&["sessions", "delete", "-y", session]).fails(1), "unmerged work");
    assert_eq!(
        hermes.json(&["sessions", "prune", "-y", "--older-than", "0s"]),
        json!({"deleted": [], "kept": [session]})
    );
    assert_contains(&hermes.run(&["diff", id]).ok(), "+work");
    assert_eq!(hermes.json(&["discard", id])["discarded"], json!([id]));
    assert_eq!(worktrees(&hermes), 0);
    hermes.run(&["sessions", "delete", "-y", session]).ok();
    assert_eq!((worktrees(&hermes), files(&hermes.project).len()), (0, 0));
}

#[test]
fn a_subagent_that_is_resumed_after_a_merge_gets_a_new_worktree() {
    let hermes = repository("");
    let done = run_tasks(&hermes, json!([worktree_task("echo one >a")]));
    let id = done["subagent_ids"][0].text();
    hermes.run(&["merge", id]).ok();
    sh(&hermes, "echo mine >>a");
    hermes.run(&["resume", id, &calls_prompt(&[shell("echo two >>a")])]).ok();
    hermes.wait(id);
    assert_eq!(hermes.read("a"), "one\nmine\n");
    hermes.run(&["merge", id]).ok();
    assert_eq!(hermes.read("a"), "one\nmine\ntwo\n");
}
