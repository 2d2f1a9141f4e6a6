//! What is merged of the work in a worktree's overlays, and the links among its ignored folders.

use super::mounts::{BACKENDS, project, work};
use super::*;

#[test]
#[ignore = "needs user namespaces and bubblewrap: packaging/components/worktrees.sh"]
fn a_file_that_is_committed_in_an_overlay_is_merged_into_files_and_onto_a_branch() {
    let calls = [shell("echo p >data/f.csv; git add -f data/f.csv data/1; git commit -qm mine")];
    for hermes in BACKENDS.map(project) {
        let (entry, _) = work(&hermes, &calls);
        hermes.json(&["merge", entry["subagent_id"].text(), "--branch", "b"]);
        sh(&hermes, "test $(git show b:data/f.csv) = p; test $(git log -1 --format=%s b) = mine");
        let (entry, _) = work(&hermes, &calls);
        let merged = hermes.json(&["merge", entry["subagent_id"].text()]);
        assert_eq!(merged["files"].column("path"), ["data/f.csv"]);
        assert_eq!(merged["notes"], json!([]));
        assert_eq!(hermes.read("data/f.csv"), "p\n");
    }
}

#[test]
#[ignore = "needs user namespaces and bubblewrap: packaging/components/worktrees.sh"]
fn what_is_no_longer_ignored_in_an_overlay_is_merged_and_the_rest_is_named() {
    for hermes in BACKENDS.map(project) {
        let command =
            "sed -i /data/d .gitignore; mkdir data/new; echo p | tee data/new/f data/a.log";
        let (entry, _) = work(&hermes, &[shell(command)]);
        let merged = hermes.json(&["merge", entry["subagent_id"].text()]);
        assert_eq!(merged["files"].column("path"), [".gitignore", "data/new/f"]);
        assert_contains(merged["notes"][0].text(), "the ignored data. ");
    }
}

#[test]
#[ignore = "needs user namespaces and bubblewrap: packaging/components/worktrees.sh"]
fn an_overlay_that_ignores_itself_stays_out_and_a_tools_cache_is_not_named() {
    let hermes = project("local");
    sh(&hermes, "mkdir env; touch env/pyvenv.cfg; echo '*' >env/.gitignore");
    let command = "mkdir node_modules/.cache; touch a env/new node_modules/.cache/b";
    let (entry, _) = work(&hermes, &[shell(command)]);
    let merged = hermes.json(&["merge", entry["subagent_id"].text()]);
    assert_eq!(merged["files"].column("path"), ["a"]);
    assert_contains(merged["notes"][0].text(), ": changes to the dependencies in env. ");
}

#[test]
#[ignore = "needs user namespaces and bubblewrap: packaging/components/worktrees.sh"]
fn a_linked_folder_is_a_private_copy_but_no_link_opens_a_sandbox() {
    for backend in BACKENDS {
        let hermes = project(backend);
        sh(
            &hermes,
            "mkdir ~/store; echo mine >~/store/f; ln -s ~/store dist/link; mv node_modules ~/modules; ln -s ~/modules node_modules
             echo node_modules >>.gitignore",
        );
        let calls = [shell("cat dist/link/f node_modules/a/index.js; echo agent >dist/link/f")];
        let (_, results) = work(&hermes, &calls);
        assert_eq!(results[0]["output"].text().contains("mine\ndep"), backend == "local");
        assert_eq!(hermes.read(hermes.user_home.join("store/f")), "mine\n");
    }
}

#[test]
#[ignore = "needs user namespaces and bubblewrap: packaging/components/worktrees.sh"]
fn no_link_lets_a_write_through_to_the_persons_files() {
    let (hermes, latch) = (project("local"), Latch::new());
    sh(
        &hermes,
        "mkdir ~/lib ~/many; echo mine | tee ~/{one,two,three} ~/lib/f ~/many/{1..300}
         ln -s ~/one dist/one; ln -s ~/two data/two; ln -s ~/three three; ln -s ~/lib node_modules/a/lib
         mkdir data/many; ln -s ~/many/* data/many
         ln -s ~ data/home; ln -s /dev/null data/null; ln -sf ~/one .env",
    );
    let links = "dist/one data/two three node_modules/a/lib/f data/many/7";
    let goal = calls_prompt(&[
        shell(format!("for link in {links}; do echo agent >$link; done 2>&1 | grep -c Read-only")),
        ("patch", json!({"path": "data/two", "old_string": "mine", "new_string": "agent"})),
        shell(latch.command()),
        shell(format!("echo agent 2>/dev/null >dist/one; cat {links} | uniq")),
        shell("rm data/two && echo own | tee data/two data/null ~/scratch"),
    ]);
    let id = hermes.json(&["spawn", "--worktree", &goal])["subagent_ids"][0].take();
    latch.wait_reached(1);
    // An editor saves by replacing the file.
    sh(&hermes, "echo mine >~/new; mv ~/new ~/one");
    latch.open();
    hermes.wait(id.text());
    let request = hermes.model.last(&goal);
    let results = request.results();
    assert_eq!(results[0]["output"], "5");
    assert_contains(results[1]["error"].text(), "outside your worktree");
    assert!(!results[3]["output"].text().contains("agent"), "{results:?}");
    assert_eq!(results[4]["exit_code"], 0, "{results:?}");
    assert_eq!(sh(&hermes, "cat ~/{one,two,three} ~/lib/f ~/many/* | uniq"), "mine\n");
    assert_contains(&request.body.to_string(), "did not come along: .env");
}

#[test]
#[ignore = "needs user namespaces and bubblewrap: packaging/components/worktrees.sh"]
fn a_linked_python_environment_comes_along_and_stays_the_persons() {
    let hermes = project("local");
    sh(
        &hermes,
        "python3 -m venv --without-pip ~/env; ln -s ../home/env .venv; echo .venv >>.gitignore
         echo $PWD/src >$(echo ~/env/lib/*/site-packages)/shop.pth",
    );
    let command = "echo 'VALUE = 2' >src/shop.py; touch .venv/one ~/env/two
        .venv/bin/python -B -c 'import shop; print(shop.VALUE)'";
    let (entry, results) = work(&hermes, &[shell(command)]);
    assert_eq!(results[0]["output"], "2");
    sh(&hermes, "test ! -e ~/env/one -a ! -e ~/env/two");
    let merged = hermes.json(&["merge", entry["subagent_id"].text()]);
    assert_eq!(merged["files"].column("path"), ["src/shop.py"]);
}

#[test]
#[ignore = "needs user namespaces and bubblewrap: packaging/components/worktrees.sh"]
fn a_reinstall_by_the_person_is_told_and_shows_in_the_next_command() {
    let ways = ["rm -r node_modules", "rm -r node_modules/*"];
    for (backend, removal) in BACKENDS.into_iter().flat_map(|it| ways.map(|way| (it, way))) {
        let hermes = project(backend);
        let goal = calls_prompt(&[
            shell("cat node_modules/a/index.js; echo own >node_modules/own"),
            shell("touch waits; until [ -e go ]; do sleep 0.01; done"),
            shell("cat node_modules/a/index.js node_modules/own"),
        ]);
        let id = hermes.json(&["spawn", "--worktree", &goal])["subagent_ids"][0].take();
        let own = hermes.home.join("worktrees").join(id.text()).join("project");
        eventually("the second command", || own.join("waits").exists());
        sh(
            &hermes,
            &format!("{removal}; mkdir -p node_modules/a; echo new >node_modules/a/index.js"),
        );
        hermes.write(own.join("go"), "");
        hermes.wait(id.text());
        let results = hermes.model.last(&goal).results();
        assert_contains(results[1]["backend_note"].text(), "node_modules has been reinstalled");
        assert_eq!(results[2]["output"], "new\nown", "{backend}: {removal}");
        assert!(results[0]["backend_note"].is_null() && results[2]["backend_note"].is_null());
    }
}

#[test]
#[ignore = "needs user namespaces and bubblewrap: packaging/components/worktrees.sh"]
fn a_command_can_remove_an_overlay_once_it_is_empty() {
    for hermes in BACKENDS.map(project) {
        let (before, data) = (files(&hermes.project), hermes.project.join("data"));
        let data = data.display();
        let (_, results) = work(
            &hermes,
            &[
                shell("touch node_modules/own; rm -f data/1"),
                shell(
                    "sh -c 'rm -rf $0' node_modules/ && mkdir node_modules && ls -A node_modules",
                ),
                shell("rmdir data; ls data | wc -l"),
                shell("mkdir src/data && rmdir src/data && ls data | wc -l"),
                shell(format!("perl -e 'unlink <$ARGV[0]/*>; rmdir $ARGV[0] or die $!' {data}")),
                shell("git clean -qfdX && test ! -e data -a ! -e odd*/node_modules"),
            ],
        );
        assert_eq!(json!(results).column("exit_code"), [0; 6], "{results:?}");
        assert!(results.iter().all(|it| it["backend_note"].is_null()), "{results:?}");
        assert_eq!(results[1]["output"], "");
        assert!(results[2..4].iter().all(|it| it["output"].text().ends_with("599")));
        assert!(files(&hermes.project) == before);
    }
}

#[test]
#[ignore = "needs user namespaces and bubblewrap: packaging/components/worktrees.sh"]
fn a_process_can_remove_folders_after_its_command_and_while_it_is_ended() {
    for hermes in BACKENDS.map(project) {
        let late = "until [ -e go ]; do sleep 0.01; done; rm -r node_modules; echo $? >code";
        // The trap comes first, since on a busy machine the timeout can come at any point.
        let trapped = "trap 'rmdir a; exit' TERM; mkdir a; while :; do sleep 0.01; done";
        let (_, results) = work(
            &hermes,
            &[
                shell(format!("({late}) &")),
                shell("touch go; until [ -s code ]; do sleep 0.01; done; cat code"),
                ("terminal", json!({"command": trapped, "timeout": 1})),
                shell("test ! -e a"),
            ],
        );
        assert_eq!(results[1]["output"], "0");
        assert_eq!(json!(results).column("exit_code"), [0, 0, 124, 0], "{results:?}");
    }
}

#[test]
#[ignore = "needs user namespaces and bubblewrap: packaging/components/worktrees.sh"]
fn a_relative_link_out_of_the_project_can_be_read_and_not_written() {
    let hermes = project("local");
    sh(
        &hermes,
        "mkdir -p ../shared/lib; echo mine >../shared/lib/f; ln -s ../../shared/lib src/lib; git add src/lib",
    );
    let (entry, results) =
        work(&hermes, &[shell("cat src/lib/f; echo agent >src/lib/f; touch new")]);
    assert_contains(results[0]["output"].text(), "mine\n");
    assert_contains(results[0]["output"].text(), "Read-only");
    let merged = hermes.json(&["merge", entry["subagent_id"].text()]);
    assert_eq!(merged["files"].column("path"), ["new"]);
    hermes.run(&["sessions", "prune", "-y", "--older-than", "0s"]).ok();
    assert_eq!(hermes.read("src/lib/f"), "mine\n");
}
