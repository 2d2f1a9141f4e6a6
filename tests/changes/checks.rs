//! A check in a worktree is about that worktree's files.

use super::*;

const TEST: &str = "python3 -B -c 'import shop; assert shop.VALUE == 1'";

/// A project with an editable install in an environment at `venv`. Returns that environment's path.
fn python_project(venv: &str) -> (Hermes, PathBuf) {
    let hermes = repository(
        "mkdir src; echo 'VALUE = 1' >src/shop.py; echo .venv >.gitignore; touch pyproject.toml",
    );
    sh(
        &hermes,
        &format!(
            "python3 -m venv --without-pip {venv}; echo $PWD/src >$(echo {venv}/lib/*/site-packages)/shop.pth"
        ),
    );
    let venv = hermes.project.join(venv).canonicalize().unwrap();
    (hermes, venv)
}

/// The entry of a subagent that sets the value, and whose check is `check`.
pub fn verdict(hermes: &Hermes, value: u32, check: &str, env: &[(&str, String)]) -> Value {
    let goal = calls_prompt(&[shell(format!("echo 'VALUE = {value} # edited' >src/shop.py"))]);
    let mut spawn = hermes.command(&[
        "spawn",
        "--wait",
        "--json",
        "--worktree",
        "--check-retries",
        "0",
        "--check",
        check,
        &goal,
    ]);
    spawn.envs(env.iter().cloned()).run().json()["results"][0].take()
}

pub fn activated(hermes: &Hermes, venv: &Path) -> [(&'static str, String); 2] {
    let path = hermes.env().into_iter().find(|(name, _)| *name == "PATH").unwrap().1;
    [
        ("VIRTUAL_ENV", venv.display().to_string()),
        ("PATH", format!("{}/bin:{path}", venv.display())),
    ]
}

#[test]
fn no_way_into_the_users_tree_lets_broken_code_pass() {
    for venv in [".venv", "../elsewhere"] {
        let (hermes, venv) = python_project(venv);
        hermes.configure(WITHOUT_MOUNTS);
        let active = verdict(&hermes, 2, TEST, &activated(&hermes, &venv));
        assert_eq!(active["check"]["passed"], false);
        assert_contains(
            active["check"]["output"].text(),
            "--setup 'python3 -m venv .venv && .venv/bin/pip install -e .'",
        );
        let sources = hermes.project.join("src");
        for check in [
            format!("{}/bin/{TEST}", venv.display()),
            format!("cd {} && {TEST}", sources.display()),
        ] {
            assert_eq!(verdict(&hermes, 2, &check, &[])["check"]["passed"], false, "{check}");
        }
    }
}

#[test]
fn a_path_into_the_project_leads_to_the_same_place_in_the_worktree() {
    let (hermes, _) = python_project(".venv");
    sh(&hermes, "ln -s project ../link");
    for top in [hermes.project.clone(), hermes.scratch("link")] {
        let env = [
            ("PYTHONPATH", format!("/nowhere:{}/src", top.display())),
            ("CARGO_TARGET_DIR", "/shared".into()),
        ];
        let check = format!("test -z \"$CARGO_TARGET_DIR\" && git log -1 && {TEST}");
        assert_eq!(
            [1, 2].map(|value| verdict(&hermes, value, &check, &env)["check"]["passed"].take()),
            [true, false]
        );
    }
}

#[test]
fn a_merges_check_cannot_read_the_users_tree_either() {
    let (hermes, venv) = python_project("../elsewhere");
    let delegation = delegate(&hermes, json!([worktree_task("echo 'VALUE = 2' >src/shop.py")]));
    let merge = hermes.run(&[
        "merge",
        &delegation,
        "--json",
        "--check",
        &format!("{}/bin/{TEST}", venv.display()),
    ]);
    assert_eq!(merge.exits(1).json()["status"], "check_failed");
}

#[test]
fn a_spawn_says_which_setup_its_worktrees_need() {
    let hermes =
        repository("touch uv.lock package-lock.json; printf '.venv\\nnode_modules\\n' >.gitignore");
    hermes.configure(WITHOUT_MOUNTS);
    sh(&hermes, "mkdir .venv node_modules; touch .venv/pyvenv.cfg");
    assert_contains(
        hermes.json(&["spawn", "--worktree", "idle"])["notes"][0].text(),
        "--setup 'uv sync && npm ci'",
    );
    assert_eq!(
        hermes.json(&["spawn", "--worktree", "--setup", "true", "idle"])["notes"],
        Value::Null
    );
}

#[test]
fn a_check_that_cannot_run_fails_at_once_and_is_replaced_by_resume() {
    let hermes = repository("echo tools >.gitignore");
    let goal = calls_prompt(&[shell("echo work >a")]);
    let failed = hermes
        .run(&["spawn", "--wait", "--json", "--worktree", "--check", "no-such-program", &goal])
        .exits(1)
        .json();
    let (entry, id) = (&failed["results"][0], failed["subagent_ids"][0].text());
    assert_eq!((&entry["check"]["attempts"], &entry["api_calls"]), (&json!(1), &json!(2)));
    assert_contains(entry["error"].text(), &format!("`hermes resume {id} --check COMMAND`"));

    hermes.run(&["resume", id, "--check", "sh tools", "--setup", "echo 'grep work a' >tools"]).ok();
    hermes.wait(id);
    hermes.crash_and_restart();
    hermes.run(&["resume", id, &calls_prompt(&[shell("echo more >>a")])]).ok();
    let entry = hermes.wait(id);
    assert_eq!((&entry["success"], entry["check"]["command"].text()), (&json!(true), "sh tools"));
    assert_eq!(hermes.model.last(&goal).times_told("this must now succeed:\nsh tools"), 1);
}

#[test]
fn a_worktree_that_is_made_anew_is_set_up_anew() {
    let hermes = repository("echo node_modules >.gitignore");
    let spawn = [
        "spawn",
        "--wait",
        "--worktree",
        "--setup",
        "mkdir node_modules; touch node_modules/x",
        "--check",
        "ls node_modules/x",
        "idle",
    ];
    let id = hermes.json(&spawn)["subagent_ids"][0].take();
    assert_eq!(worktrees(&hermes), 0);
    hermes.run(&["resume", id.text(), "again"]).ok();
    assert_eq!(hermes.wait(id.text())["check"]["attempts"], 1);
}

#[test]
fn a_merge_names_the_files_that_changed_while_its_check_ran() {
    let (hermes, latch) = (repository("echo old >a; echo old >b"), Latch::new());
    let delegation = delegate(&hermes, json!([worktree_task("echo new >a")]));
    let merge = hermes.start(&["merge", &delegation, "--json", "--check", &latch.command()]);
    latch.wait_reached(1);
    hermes.write("b", "mine");
    latch.open();
    assert_contains(merge.finish().exits(0).json()["notes"][0].text(), "did not test them so: b.");
}

#[test]
#[ignore = "needs root, to take namespaces from the daemon: packaging/components/git-filters.sh"]
fn without_namespaces_landlock_keeps_a_check_from_the_users_tree() {
    let (hermes, venv) = python_project("../elsewhere");
    let confined = "echo 0 >/proc/sys/user/max_user_namespaces; echo 0 >/proc/sys/user/max_mnt_namespaces; hermes daemon start";
    sh(&hermes, &format!("unshare -Ur sh -ec '{confined}'"));
    let broken = verdict(&hermes, 2, &format!("{}/bin/{TEST}", venv.display()), &[]);
    assert_contains(broken["check"]["output"].text(), "PermissionError");
    let check = format!("git log -1 && cat $(mktemp) && mv src/shop.py . && {TEST}");
    assert_eq!(verdict(&hermes, 1, &check, &[])["check"]["passed"], true);
}

#[test]
fn a_later_check_that_holds_a_secret_is_refused() {
    let hermes = repository("");
    let id = run_tasks(&hermes, json!([worktree_task("echo a >a")]))["subagent_ids"][0]
        .text()
        .to_owned();
    let check = format!("test -n ghp_{}", "a1B2".repeat(9));
    for (command, option) in [("resume", "--check"), ("resume", "--setup"), ("merge", "--check")] {
        let refused = hermes.run(&[command, &id, option, &check]);
        assert_contains(&refused.stderr, "holds a secret");
    }
    assert_eq!(worktrees(&hermes), 1);
}

#[test]
fn a_merge_names_the_files_that_its_check_rewrote() {
    let hermes = repository("echo old >b");
    let delegation = delegate(&hermes, json!([worktree_task("echo bad >a")]));
    let merged =
        hermes.json(&["merge", &delegation, "--check", "echo good >a; touch new; grep good a"]);
    assert_eq!(merged["notes"].to_string().rsplit(": ").next(), Some("a.\"]"));
}
