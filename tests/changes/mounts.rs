//! A worktree has the project's ignored folders, and the project's path leads to it.

use super::*;

pub(super) const BACKENDS: [&str; 2] = ["local", "sandbox"];
const TEST: &str = "python -B -c 'import shop; assert shop.VALUE == 1'";

/// A project with dependencies, a small build, a large data set and a secret, all ignored.
pub(super) fn project(backend: &str) -> Hermes {
    make_project(Hermes::new(scripted_calls), backend)
}

fn make_project(hermes: Hermes, backend: &str) -> Hermes {
    commit(
        &hermes,
        "mkdir src; echo 'VALUE = 1' >src/shop.py; printf '%s\\n' node_modules/ dist data .env '*.log' _version.py >.gitignore",
    );
    sh(
        &hermes,
        "mkdir -p node_modules/a 'odd, :dir/node_modules' dist data logs; echo dep | tee node_modules/a/index.js 'odd, :dir/node_modules/b'
         echo built >dist/app; (cd data; seq 600 | xargs touch); echo KEY=1 >.env; touch logs/a.log; echo V=1 >src/_version.py",
    );
    hermes.configure(&format!("approvals: {{mode: 'off'}}\nterminal:\n  backend: {backend}"));
    hermes
}

/// Runs one subagent in a worktree, and returns its entry and the results that it got.
pub(super) fn work(hermes: &Hermes, calls: &[(&str, Value)]) -> (Value, Vec<Value>) {
    let goal = calls_prompt(calls);
    let entry = run_tasks(hermes, json!([{"goal": goal, "worktree": true}]))["results"][0].take();
    (entry, hermes.model.last(&goal).results())
}

#[test]
#[ignore = "needs user namespaces and bubblewrap: packaging/components/worktrees.sh"]
fn commands_and_file_tools_share_a_private_copy_of_the_ignored_folders() {
    for hermes in BACKENDS.map(project) {
        let (before, top) = (files(&hermes.project), hermes.project.display());
        let (entry, results) = work(
            &hermes,
            &[
                shell(
                    "pwd -P; cat node_modules/a/index.js odd*/node_modules/b dist/app src/_version.py; ls data | wc -l; ls .env logs 2>/dev/null; git status -s",
                ),
                shell("rm -r dist && cd node_modules/a && echo patched >index.js"),
                ("read_file", json!({"path": "index.js"})),
                (
                    "search_files",
                    json!({"pattern": "patched", "path": format!("{top}/node_modules")}),
                ),
                write("new.js", "new\n"),
                write(hermes.project.join("by-tool"), "tool\n"),
                shell(format!(
                    "cat new.js ../../by-tool; echo shell >{top}/by-shell; cat {top}/node_modules/a/index.js"
                )),
                shell("cd ../..; git add -A; git commit -qm mine; git log --format=%s"),
            ],
        );
        let own = entry["worktree"].text();
        assert_eq!(results[0]["output"], format!("{own}\ndep\ndep\nbuilt\nV=1\n600"));
        assert_contains(results[2]["content"].text(), "patched");
        assert_eq!(results[3]["matches"][0]["path"], "index.js");
        assert_eq!(results[6]["output"], "new\ntool\npatched");
        assert_eq!(results[7]["output"], "mine\nfirst");
        assert!(files(&hermes.project) == before);
        let merged = hermes.json(&[
            "merge",
            entry["subagent_id"].text(),
            "--check",
            "grep dep node_modules/a/index.js",
        ]);
        assert_eq!(merged["files"].column("path"), ["by-shell", "by-tool"]);
        assert_contains(
            merged["notes"][0].text(),
            ": changes to the dependencies in node_modules. ",
        );
    }
}

#[test]
#[ignore = "needs user namespaces and bubblewrap: packaging/components/worktrees.sh"]
fn an_editable_install_tests_the_worktree_and_its_environment_stays_the_persons() {
    for (backend, venv) in BACKENDS.into_iter().flat_map(|it| [(it, ".venv"), (it, "../elsewhere")])
    {
        let hermes = project(backend);
        sh(
            &hermes,
            &format!(
                "python3 -m venv --without-pip {venv}; echo '*' >{venv}/.gitignore; echo $PWD/src >$(echo {venv}/lib/*/site-packages)/shop.pth"
            ),
        );
        let venv = hermes.project.join(venv).canonicalize().unwrap();
        let env = checks::activated(&hermes, &venv);
        let check = format!("touch $VIRTUAL_ENV/installed; {TEST}");
        let verdicts =
            [1, 2].map(|value| checks::verdict(&hermes, value, &check, &env)["check"].take());
        assert_eq!(json!(verdicts).column("passed"), [true, false], "{verdicts:?}");
        assert_contains(verdicts[1]["output"].text(), "AssertionError");
        assert_lacks(verdicts[1]["output"].text(), "--setup");
        assert!(!venv.join("installed").exists());
    }
}

#[test]
#[ignore = "needs user namespaces and bubblewrap: packaging/components/worktrees.sh"]
fn a_result_in_a_layer_is_kept_and_named_and_an_untouched_worktree_goes() {
    for hermes in BACKENDS.map(project) {
        work(&hermes, &[shell("cat dist/app data/1")]);
        assert_eq!(worktrees(&hermes), 0);
        let (entry, _) =
            work(&hermes, &[shell("echo 42 >data/result; echo a >a; mkdir logs; echo b >logs/b")]);
        sh(&hermes, "echo rebuilt >dist/app");
        let merged = hermes.json(&["merge", entry["subagent_id"].text()]);
        assert_eq!(merged["files"].column("path"), ["a", "logs/b"]);
        let (kinds, trash) = merged["notes"][0].text().rsplit_once(": ").unwrap();
        assert_contains(kinds, "the ignored data. ");
        assert_eq!(hermes.read(Path::new(trash).join("data/result")), "42\n");
    }
}

#[test]
#[ignore = "needs user namespaces and bubblewrap: packaging/components/worktrees.sh"]
fn a_layer_that_was_emptied_stays_as_an_ordinary_folder() {
    for hermes in BACKENDS.map(project) {
        let remake = "mv node_modules old && mkdir node_modules && echo own >node_modules/c";
        let (entry, results) =
            work(&hermes, &[shell("touch a; rm -rf node_modules/*"), shell(remake)]);
        assert_contains(results[0]["backend_note"].text(), "node_modules was a mount point");
        assert_eq!(results[1]["exit_code"], 0, "{results:?}");
        let id = entry["subagent_id"].text();
        hermes.run(&["resume", id, "again", "--check", "test $(ls node_modules) = c"]).ok();
        assert_eq!(hermes.wait(id)["check"]["passed"], true);
    }
}

#[test]
#[ignore = "needs user namespaces and bubblewrap: packaging/components/worktrees.sh"]
fn a_nested_worktree_has_what_its_parent_installed() {
    let hermes = project("local");
    hermes.configure("delegation: {max_spawn_depth: 2}");
    let inner = calls_prompt(&[shell(
        "cat node_modules/a/* sub/node_modules/c; echo inner >node_modules/a/more",
    )]);
    let goal = calls_prompt(&[
        shell(
            "echo outer >node_modules/a/more; mkdir -p sub/node_modules; echo own >sub/node_modules/c",
        ),
        ("delegate_task", json!({"goal": inner, "worktree": true, "background": false})),
        shell("cat node_modules/a/more"),
    ]);
    delegate(&hermes, json!([{"goal": goal, "worktree": true, "role": "orchestrator"}]));
    assert_eq!(hermes.model.last(&inner).last_result()["output"], "dep\nouter\nown");
    assert_eq!(hermes.model.last(&goal).last_result()["output"], "outer");
}

#[test]
#[ignore = "needs user namespaces and bubblewrap: packaging/components/worktrees.sh"]
fn what_the_person_builds_meanwhile_does_not_pass_for_the_worktrees_build() {
    let (hermes, latch) = (project("local"), Latch::new());
    let check = "[ data/out -nt src/shop.py ] || cp src/shop.py data/out; grep 1 data/out";
    let goal =
        calls_prompt(&[shell(format!("echo 'VALUE = 2' >src/shop.py; {}", latch.command()))]);
    let spawn = hermes.start(&[
        "spawn",
        "--wait",
        "--json",
        "--worktree",
        "--check-retries=0",
        "--check",
        check,
        &goal,
    ]);
    latch.wait_reached(1);
    sh(
        &hermes,
        "until [ data/out -nt ~/.hermes/worktrees/*/project/src/shop.py ]; do cp src/shop.py data/out; done",
    );
    sh(&hermes, "cp data/out ../then; until [ ../now -nt ../then ]; do touch ../now; done");
    latch.open();
    assert_eq!(spawn.finish().json()["results"][0]["check"]["passed"], false);
}

#[test]
#[ignore = "needs user namespaces and bubblewrap: packaging/components/worktrees.sh"]
fn where_the_kernel_refuses_doctor_says_why_and_spawn_suggests_a_setup() {
    let finding = |hermes: &Hermes| {
        let report = hermes.run(&["doctor", "--json"]).json();
        report["findings"].items().iter().find(|it| it["check"] == "worktrees").unwrap().clone()
    };
    assert_eq!(finding(&project("local"))["status"], "ok");
    let hermes = project("local");
    let limits =
        "echo 0 >/proc/sys/user/max_user_namespaces; echo 0 >/proc/sys/user/max_mnt_namespaces";
    sh(&hermes, &format!("unshare -Ur sh -ec '{limits}; hermes daemon start'"));
    let found = finding(&hermes);
    assert_contains(found["message"].text(), "cannot make a user namespace");
    assert!(found["status"] == "warning" && found["fix"].is_string(), "{found}");
    assert_contains(hermes.json(&["spawn", "--worktree", "idle"])["notes"][0].text(), "--setup");
    assert_ne!(work(&hermes, &[shell("ls node_modules")]).1[0]["exit_code"], 0);
}

#[test]
#[ignore = "needs user namespaces and bubblewrap: packaging/components/worktrees.sh"]
fn the_next_daemon_finds_the_mounts_that_a_running_command_has() {
    for backend in BACKENDS {
        let gate = Gate::new();
        let held = gate.clone();
        let first = json!({"command": format!("stat -c %d node_modules >first; {}", Sleeper::new()), "background": true});
        let hermes = Hermes::new(move |request| match request.step() {
            0 => Reply::call("terminal", first.clone()),
            1 => Reply::shell("until [ -s first ]; do sleep 0.01; done"),
            2 => Reply::shell("stat -c %d node_modules | cmp - first").after(&held),
            _ => Reply::text("done"),
        });
        let hermes = make_project(hermes, backend);
        let id = hermes.json(&["spawn", "--worktree", "work"])["subagent_ids"][0].take();
        gate.wait_reached(1);
        hermes.crash_and_restart();
        gate.open();
        hermes.wait(id.text());
        assert_eq!(hermes.model.last("work").last_result()["exit_code"], 0);
    }
}

#[test]
#[ignore = "needs user namespaces and bubblewrap: packaging/components/worktrees.sh"]
fn no_daemon_starts_where_the_projects_path_leads_to_a_worktree() {
    let hermes = project("local");
    hermes.run(&["profile", "create", "other", "--no-alias"]).ok();
    let (_, results) = work(&hermes, &[shell("hermesd -p other")]);
    assert_contains(results[0]["output"].text(), "cannot start a daemon");
}

/// Twelve subagents run a real project's own tests, one of them after planting a bug.
fn twelve_worktrees(name: &str, install: &str, bug: &str, tests: &str) {
    for backend in BACKENDS {
        let gate = Gate::new();
        let held = gate.clone();
        let hermes = Hermes::new(move |request| match request.step() {
            0 => scripted_calls(request),
            _ => scripted_calls(request).after(&held),
        });
        let projects = crate::backends::component("HERMES_TEST_PROJECTS");
        let ignored =
            "printf '%s\\n' .venv node_modules __pycache__ build '*.egg-info' '*.so' >.gitignore";
        commit(
            &hermes,
            &format!("PROJECTS={projects}; cp -r $PROJECTS/{name}/. .; {ignored}; {install}"),
        );
        hermes.configure(&format!(
            "delegation: {{max_concurrent_children: 12}}\nterminal:\n  backend: {backend}"
        ));
        hermes.start_daemon();
        let task = |number: usize| {
            let change = if number == 0 { bug.into() } else { format!("echo {number} >note") };
            let goal = calls_prompt(&[shell(change)]);
            json!({"goal": goal, "worktree": true, "check": tests, "check_retries": 0})
        };
        hermes.write(hermes.scratch("tasks.json"), Value::from_iter((0..12).map(task)).to_string());
        let begun = std::time::Instant::now();
        let spawn = hermes.start(&["spawn", "--wait", "--json", "--tasks", "../tasks.json"]);
        gate.wait_reached(12);
        println!("{name} on {backend}: all twelve ran a command after {:.2?}", begun.elapsed());
        gate.open();
        let done = spawn.finish().json();
        let passed = done["results"].items().iter().map(|entry| entry["check"]["passed"] == true);
        assert!(passed.eq((0..12).map(|number| number > 0)), "{done}");
        assert_contains(done["results"][0]["check"]["output"].text(), " fail");
    }
}

#[test]
#[ignore = "needs real projects: packaging/components/worktrees.sh"]
fn twelve_worktrees_of_a_python_project_need_no_setup() {
    twelve_worktrees(
        "markupsafe",
        "python3 -m venv .venv; .venv/bin/pip install -q --no-index -f $PROJECTS/wheels pytest -e .",
        "sed -i 's/&lt;/less/' src/markupsafe/_native.py",
        ".venv/bin/pytest -q",
    );
}

#[test]
#[ignore = "needs real projects: packaging/components/worktrees.sh"]
fn twelve_worktrees_of_an_npm_project_need_no_setup() {
    twelve_worktrees(
        "minimist",
        "true",
        "sed -i 's/Number(/String(/' index.js",
        "npx --no tape 'test/*.js'",
    );
}
