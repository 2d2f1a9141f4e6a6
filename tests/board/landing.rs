//! Worktrees that start from their parents' work, and landing that work.

use super::*;

#[test]
fn a_child_of_another_profile_starts_from_work_that_has_not_landed_and_lands_after_it() {
    let team = Team::in_repository(follow_card);
    team.write("mine.txt", "uncommitted\n");
    let [first, second, third] = team.cards([
        in_worktree("first", r"echo two >> shared.txt; printf 'a\0b' > blob.bin"),
        with(
            in_worktree("second", "echo three >> shared.txt"),
            json!({"assignee": "critic", "after": [0]}),
        ),
        with(
            in_worktree("third", "cat shared.txt mine.txt > all.txt"),
            json!({"assignee": "default", "after": [1]}),
        ),
    ]);
    team.settled(&third, "done");
    assert_eq!(
        (team.read("shared.txt"), team.diagnostics(&first)),
        ("one\n".into(), vec!["unlanded".into()])
    );
    let diff = team.call("diff", json!({"task_id": third}));
    assert_eq!(diff["parts"][0]["files"].column("path"), ["all.txt"]);

    let landings = team.land(&[&third], None);
    assert_eq!(landings.column("task_id"), [first.clone(), second, third]);
    assert_eq!(landings.column("status"), ["landed"; 3]);
    assert_eq!(team.read("all.txt"), "one\ntwo\nthree\nuncommitted\n");
    assert_eq!(team.read("blob.bin"), "a\0b");
    assert_eq!(team.land(&[&first], None).column("status"), ["nothing"]);
    assert_eq!(team.read("shared.txt"), "one\ntwo\nthree\n");
}

#[test]
fn cards_land_on_a_branch_as_a_commit_each_and_those_that_conflict_or_fail_stay_out() {
    let team = Team::in_repository(follow_card);
    let ids = team.cards([
        in_worktree("Change it", "echo A > shared.txt; git commit -qam wip; echo a > a.txt"),
        in_worktree("Change it too", "echo B > shared.txt"),
        with(in_worktree("Rely on it", "echo c > c.txt"), json!({"check": "grep one shared.txt"})),
        with(in_worktree("Add d", "echo d > d.txt"), json!({"assignee": "critic"})),
        with(in_worktree("Build on B", "echo e > e.txt"), json!({"after": [1]})),
    ]);
    ids.iter().for_each(|id| _ = team.settled(id, "done"));
    let named = ids.each_ref().map(String::as_str);
    assert_contains(team.land(&named[..1], Some("main"))[0]["error"].text(), "is checked out");

    let landings = team.land(&named, Some("night"));
    assert_eq!(
        landings.column("status"),
        ["landed", "conflict", "check_failed", "landed", "refused"]
    );
    assert_eq!(team.git(&["log", "--format=%s", "night"]), "Add d\nChange it\nfirst\n");
    assert_eq!(team.git(&["ls-tree", "--name-only", "night"]), "a.txt\nd.txt\nshared.txt\n");
    assert_eq!(team.git(&["status", "--porcelain"]), "");
    team.git(&["fsck", "--strict"]);
    assert_eq!(team.diagnostics(&ids[1]), ["landing_failed"]);

    // The project's files lack what is on the branch, so a later child is still given it.
    let late = team.card(with(in_worktree("Late", "cat a.txt"), json!({"parents": [ids[0]]})));
    team.settled(&late, "done");
    assert_eq!(team.model.last("Late").last_result()["output"], "a");
}

#[test]
fn a_card_that_conflicts_is_mended_on_the_present_files() {
    let team = Team::in_repository(|request| match request.step() {
        0 if request.system.contains("It did not land") => {
            Reply::shell("cat shared.txt; echo both > shared.txt")
        }
        _ => follow_card(request),
    });
    let id = team.card(in_worktree("change", "echo theirs > shared.txt"));
    team.settled(&id, "done");
    team.write("shared.txt", "mine\n");
    assert_eq!(team.land(&[&id], None)[0]["conflicts"], json!(["shared.txt"]));
    assert_eq!(team.read("shared.txt"), "mine\n");

    team.act("request_changes", &id);
    team.settled(&id, "done");
    let seen = team.model.last("change").last_result();
    assert!(["mine", "theirs"].iter().all(|side| seen["output"].text().contains(side)), "{seen}");
    assert_eq!(team.land(&[&id], None).column("status"), ["landed"]);
    assert_eq!(team.read("shared.txt"), "both\n");
}

#[test]
fn a_board_that_lands_by_itself_does_so_after_the_review() {
    let team = Team::in_repository(follow_card);
    team.call("set_board", json!({"slug": "default", "auto_land": true}));
    let id = team.card(with(in_worktree("add", "echo x > new.txt"), json!({"reviewer": "critic"})));
    assert_eq!(team.event(&id, "landed")["status"], "done");
    assert_eq!(team.read("new.txt"), "x\n");
    assert_eq!(team.call("diagnostics", json!({}))["tasks"], json!([]));
}

#[test]
fn only_the_boards_own_folders_are_deleted_and_work_only_when_it_is_discarded() {
    let team = Team::in_repository(follow_card);
    let ids = team.cards([
        json!({"title": "in place", "workspace_kind": "dir"}),
        json!({"title": "scratch", "body": "$ echo x > out.txt"}),
        in_worktree("apart", "echo x > new.txt"),
    ]);
    let folder = team.settled(&ids[1], "done")["task"]["workspace_path"].text().to_owned();
    assert_eq!(team.call("gc", json!({}))["workspaces"], 0);
    for id in &ids {
        team.settled(id, "done");
        team.act("archive", id);
    }
    assert_eq!(team.call("gc", json!({}))["workspaces"], 1);
    assert!(!std::path::Path::new(&folder).exists());

    let delete = json!({"action": "delete", "task_ids": ids});
    assert_contains(&team.refusal("move", delete.clone()), "has not landed");
    team.act("discard", &ids[2]);
    let left = || std::fs::read_dir(team.home.join("profiles/coder/worktrees")).unwrap().count();
    eventually("the worktree to be deleted", || left() == 0);
    assert_eq!(team.call("move", delete)["tasks"].column("id"), ids);
    assert_eq!(team.read("shared.txt"), "one\n");
}
