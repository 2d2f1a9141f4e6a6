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
