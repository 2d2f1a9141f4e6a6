//! Finished work lands after its profile has been renamed or its project moved.

use super::*;

#[test]
fn assigning_a_card_to_its_renamed_profile_finds_the_work_of_all_its_cards() {
    let team = Team::in_repository(follow_card);
    let ids = team.cards([in_worktree("a", "echo a > a.txt"), in_worktree("b", "echo b > b.txt")]);
    ids.iter().for_each(|id| _ = team.settled(id, "done"));
    let renamed = team.run(&["profile", "rename", "coder", "maker", "--yes"]).exits(0);
    assert_contains(&renamed.stderr, "kanban assign ID maker");
    let [first, second] = &ids;
    assert_contains(team.land(&[first], None)[0]["error"].text(), &format!("assign {first}"));

    team.run(&["kanban", "assign", first, "maker"]).ok();
    assert_eq!(team.land(&[first, second], None).column("status"), ["landed"; 2]);
    assert_eq!(team.read("a.txt") + &team.read("b.txt"), "a\nb\n");
}

#[test]
fn the_cards_of_a_moved_project_land_where_one_of_them_is_told_that_it_is() {
    let team = Team::in_repository(follow_card);
    let [old, new, other] = ["old", "new", "other"].map(|name| team.scratch(name));
    team.git(&["clone", "--quiet", ".", old.to_str().unwrap()]);
    team.git(&["init", "--quiet", other.to_str().unwrap()]);
    let there = json!({"workspace_path": old, "reviewer": "critic", "check": "test -f a.txt"});
    let [first, second] = &team.cards([
        with(in_worktree("a", "echo a > a.txt"), there.clone()),
        with(with(in_worktree("b", "cat a.txt > b.txt"), there), json!({"after": [0]})),
    ]);
    team.settled(second, "done");
    std::fs::rename(&old, &new).unwrap();
    assert_contains(team.land(&[first], None)[0]["error"].text(), "--workspace-path");
    let wrong = json!({"task_id": first, "workspace_path": other});
    assert_contains(&team.refusal("edit", wrong), "another repository");

    team.call("edit", json!({"task_id": first, "workspace_path": new}));
    assert_contains(
        team.call("diff", json!({"task_id": second}))["parts"][0]["patch"].text(),
        "+a",
    );
    let landings = team.land(&[second], None);
    assert_eq!(landings.column("status"), ["landed"; 2], "{landings}");
    assert_eq!(team.read(new.join("b.txt")), "a\n");
}
