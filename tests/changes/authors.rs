//! Whose each change is, when a person and several agents work in the same files.

use super::*;

/// A subagent that makes the `first` calls, waits for the gate between two steps, and makes the rest.
fn pausing(gate: &Gate, first: usize) -> Hermes {
    let gate = gate.clone();
    Hermes::new(move |request| match follow_orders(request) {
        reply if request.step() == first => reply.after(&gate),
        reply => reply,
    })
}

#[test]
fn what_a_person_changes_between_the_calls_is_not_undone_even_in_the_same_file() {
    let gate = Gate::new();
    let hermes = pausing(&gate, 1);
    commit(&hermes, "seq 9 >a; echo old >b; echo old >same");
    let calls = [
        shell("sed -i s/1/one/ a; echo first >same"),
        shell("sed -i s/9/nine/ a; echo second >>same; touch new"),
    ];
    let id = hermes.spawn(&orders(&calls));
    gate.wait_reached(1);
    sh(&hermes, "sed -i s/5/mine/ a; echo mine >>b; echo mine >notes; echo mine >same");
    gate.open();
    let changed = ["a", "new", "same"].map(|name| hermes.project.join(name));
    assert_eq!(hermes.wait(&id)["files_changed"], json!(changed));
    assert_eq!(
        hermes.json(&["undo", &id])["left"],
        json!([{"path": "same", "cause": "edited_by_others"}])
    );
    assert_eq!(
        sh(&hermes, "cat a b notes same | xargs; ls"),
        "1 2 3 4 mine 6 7 8 9 old mine mine mine second\na\nb\nnotes\nsame\n"
    );
}

#[test]
fn one_subagent_is_undone_without_its_siblings_and_what_cannot_be_told_is_left() {
    let (hermes, begun, written) =
        (repository("echo old | tee a b >c"), Latch::new(), Latch::new());
    let command = |work: &str| shell(format!("{}; {work}; {}", begun.command(), written.command()));
    let one =
        orders(&[write("tool", "1"), command("echo one >a; python3 -c 'open(\"c\", \"w\")'")]);
    let spawned = hermes.json(&["spawn", &one, &orders(&[command("sed -i s/old/two/ b")])]);
    begun.wait_reached(2);
    begun.open();
    written.wait_reached(2);
    written.open();
    let (delegation, first) = (spawned["delegation_id"].text(), spawned["subagent_ids"][0].text());
    hermes.wait(delegation);
    assert_eq!(hermes.json(&["diff", first])["parts"][0]["files"].column("path"), ["a", "tool"]);
    assert_contains(
        &hermes.run(&["undo", first]).ok(),
        "left      c (somebody else may have changed it)",
    );
    assert_eq!(sh(&hermes, "cat a b c; ls"), "old\ntwo\na\nb\nc\n");
    hermes.run(&["undo", delegation]).ok();
    assert_eq!(sh(&hermes, "cat a b c"), "old\nold\nold\n");
}

#[test]
fn what_changes_beside_a_background_process_is_left_unless_forced() {
    let hermes = repository("echo old | tee a >b");
    let (mut agent, latch) = (Puppet::new(&hermes), Latch::new());
    agent.background(format!("echo log >log; {}", latch.command()));
    latch.wait_reached(1);
    hermes.write("b", "mine\n");
    let undone = hermes.json(&["undo", &agent.session]);
    assert_eq!(
        (undone["files"].column("path"), undone["left"].column("path")),
        (vec![json!("log")], vec![json!("b")])
    );
    let forced = hermes.json(&["undo", undone["undone_id"].text(), "--force"]);
    assert_eq!(hermes.read("b"), "old\n");
    hermes.run(&["undo", forced["change_id"].text()]).ok();
    assert_eq!(hermes.read("b"), "mine\n");
}

#[test]
fn a_persons_edit_while_no_daemon_ran_is_not_taken_for_the_cut_off_commands() {
    let (hermes, latch) = (repository("echo old | tee a >b"), Latch::new());
    let id = hermes.spawn(&orders(&[shell(format!("echo new >a; {}", latch.command()))]));
    latch.wait_reached(1);
    hermes.kill_daemon();
    hermes.write("b", "mine\n");
    hermes.wait(&id);
    assert_eq!(hermes.json(&["undo", &id])["left"].column("path"), ["b"]);
    assert_eq!(sh(&hermes, "cat a b"), "old\nmine\n");
}

#[test]
fn a_merge_beside_a_running_command_is_not_that_commands_change() {
    let (hermes, latch) = (repository(""), Latch::new());
    let delegation = delegate(&hermes, json!([apart("echo merged >a")]));
    let id = hermes.spawn(&orders(&[shell(format!("echo own >b; {}", latch.command()))]));
    latch.wait_reached(1);
    hermes.run(&["merge", &delegation]).ok();
    latch.open();
    assert_eq!(hermes.wait(&id)["files_changed"], json!([hermes.project.join("b")]));
    hermes.run(&["undo", &id]).ok();
    assert_eq!(sh(&hermes, "ls"), "a\n");
}

#[test]
fn the_report_names_what_commands_changed_in_place_and_in_worktrees() {
    let hermes = repository("echo old | tee a b >c; echo '*.o' >.gitignore");
    let unnamed =
        "python3 -c 'open(\"c\", \"w\"); open(\"c.o\", \"w\")'; mkdir many; touch many/{1..1100}";
    let done = run_tasks(
        &hermes,
        json!([{"goal": orders(&[shell(unnamed)])}, apart("sed -i s/old/new/ a; rm b")]),
    );
    let own = Path::new(done["results"][1]["worktree"].text());
    assert_eq!(
        done["results"][0]["files_changed"],
        json!(["c", "many/"].map(|name| hermes.project.join(name)))
    );
    assert_eq!(done["results"][1]["files_changed"], json!([own.join("a"), own.join("b")]));
    assert_contains(&hermes.run(&["report"]).ok(), "a, b, c, many");
}
