//! The same actions for a parent model.

use super::*;

#[test]
fn a_parent_diffs_merges_and_discards_its_own_subagents_work() {
    let hermes = repository("");
    let (mut parent, mut stranger) = (ScriptedAgent::new(&hermes), ScriptedAgent::new(&hermes));
    let spawn = json!({"tasks": [worktree_task("echo a >a"), worktree_task("echo b >b")], "background": false});
    let ids = parent.call("delegate_task", spawn)["results"].column("subagent_id");
    let act = |agent: &mut ScriptedAgent, action: &str, index: usize, check: &str| {
        agent.call(
            "delegate_task",
            json!({"action": action, "subagent_id": ids[index], "check": check}),
        )
    };
    for action in ["diff", "merge", "discard"] {
        assert_contains(act(&mut stranger, action, 0, "")["error"].text(), "unknown subagent");
    }
    assert_contains(act(&mut parent, "diff", 0, "")["parts"][0]["patch"].text(), "+a\n");
    assert_eq!(act(&mut parent, "merge", 0, "rm -rf /")["status"], "blocked");
    assert_eq!(act(&mut parent, "merge", 0, "test -e b")["status"], "check_failed");
    assert_eq!(act(&mut parent, "merge", 0, "test -e a")["status"], "merged");
    assert_eq!(act(&mut parent, "discard", 1, "")["discarded"], json!([ids[1]]));
    assert_eq!((sh(&hermes, "ls"), worktrees(&hermes)), ("a\n".into(), 0));

    // The turn is undone with its merge, so the work is unmerged again.
    assert_eq!(hermes.json(&["undo", &parent.session])["kind"], "turn");
    assert_eq!(sh(&hermes, "ls"), "");
    assert_eq!(act(&mut parent, "merge", 0, "")["status"], "merged");
    assert_eq!(hermes.model.last(&parent.name).times_told("The user has undone"), 1);
}

#[test]
fn a_parent_has_a_conflict_reconciled_and_merges_again() {
    let hermes = Hermes::new(|request| match request.step() {
        0 if request.goal().starts_with("Reconcile") => Reply::shell("echo both >a"),
        _ => scripted_calls(request),
    });
    commit(&hermes, "echo old >a");
    let mut parent = ScriptedAgent::new(&hermes);
    let spawn = json!({"tasks": [worktree_task("echo 1 >a"), worktree_task("echo 2 >a")], "background": false});
    let ids = parent.call("delegate_task", spawn)["results"].column("subagent_id");
    let both = format!("{} {}", ids[0].text(), ids[1].text());
    let mut merge = json!({"action": "merge", "subagent_id": both, "background": false});
    assert_eq!(parent.call("delegate_task", merge.clone())["conflicts"], json!(["a"]));
    merge["reconcile"] = true.into();
    assert_eq!(parent.call("delegate_task", merge.clone())["results"][0]["success"], true);
    assert_eq!(parent.call("delegate_task", merge)["status"], "merged");
    assert_eq!((hermes.read("a"), worktrees(&hermes)), ("both\n".into(), 0));
}

#[test]
fn descendants_work_in_their_ancestors_worktree_and_theirs_are_merged_into_it() {
    let hermes =
        Hermes::with_config("delegation:\n  max_spawn_depth: 2", |request| match request.step() {
            _ if !request.is("lead them") => scripted_calls(request),
            0 => Reply::delegate(json!({"goal": calls_prompt(&[write("shared", "1")])})),
            1 => Reply::delegate(worktree_task("cp shared nested")),
            2 => {
                let id = &request.last_result()["results"][0]["subagent_id"];
                Reply::delegate(json!({"action": "merge", "subagent_id": id}))
            }
            _ => Reply::text("done"),
        });
    commit(&hermes, "");
    let delegation =
        delegate(&hermes, json!([{"goal": "lead them", "role": "orchestrator", "worktree": true}]));
    assert_eq!(sh(&hermes, "ls"), "");
    hermes.run(&["merge", &delegation]).ok();
    assert_eq!(sh(&hermes, "cat nested shared"), "11");
}
