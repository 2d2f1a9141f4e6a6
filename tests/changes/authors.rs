//! Whose each change is, when a person and several agents work in the same files.

use super::*;

/// A subagent that makes the `first` calls, waits for the gate between two steps, and makes the rest.
fn pausing(gate: &Gate, first: usize) -> Hermes {
    let gate = gate.clone();
    Hermes::new(move |request| match scripted_calls(request) {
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
    let id = hermes.spawn(&calls_prompt(&calls));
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
        "1 2 3 4 mine 6 7 8 9 old mine mine mine\na\nb\nnotes\nsame\n"
    );
}

#[test]
fn one_subagent_is_undone_without_its_siblings_and_what_cannot_be_told_is_left() {
    let (hermes, begun, written) =
        (repository("echo old | tee a b >c"), Latch::new(), Latch::new());
    let command = |work: &str| shell(format!("{}; {work}; {}", begun.command(), written.command()));
    let one = calls_prompt(&[
        write("tool", "1"),
        command("echo one >a; python3 -c 'open(\"c\", \"w\")'"),
    ]);
    let spawned = hermes.json(&["spawn", &one, &calls_prompt(&[command("sed -i s/old/two/ b")])]);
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
    let (mut agent, latch) = (ScriptedAgent::new(&hermes), Latch::new());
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
fn what_changes_while_a_commands_child_lives_on_goes_back_only_by_force() {
    let hermes = repository("seq 2 >a; echo old >b");
    let (mut agent, begun, written) = (ScriptedAgent::new(&hermes), Latch::new(), Latch::new());
    // The edit is made by a process that starts after the command has returned, and outlives its parent.
    let child = format!("{}; (sed -i 1d a; {}) &", begun.command(), written.command());
    let result = agent.call("terminal", json!({"command": format!("({child}) >/dev/null 2>&1 &")}));
    assert_eq!(result["exit_code"], 0);
    begun.wait_reached(1);
    hermes.write("b", "mine\n");
    begun.open();
    written.wait_reached(1);
    assert_contains(&hermes.run(&["undo", &agent.session]).exits(1).stderr, "changed a, b");
    assert_eq!(sh(&hermes, "cat a b"), "2\nmine\n");
    hermes.run(&["undo", &agent.session, "--force"]).ok();
    assert_eq!(hermes.read("a"), "1\n2\n");
}

#[test]
fn a_persons_edit_while_no_daemon_ran_is_not_taken_for_the_cut_off_commands() {
    let (hermes, latch) = (repository("echo old | tee a >b"), Latch::new());
    let id = hermes.spawn(&calls_prompt(&[shell(format!("echo new >a; {}", latch.command()))]));
    latch.wait_reached(1);
    hermes.kill_daemon();
    hermes.write("b", "mine\n");
    latch.open();
    hermes.wait(&id);
    let undone = hermes.json(&["undo", &id]);
    assert_eq!(undone["left"].column("path"), ["b"]);
    assert_eq!(undone["unnamed"], json!(["a"]));
    assert_eq!(sh(&hermes, "cat a b"), "old\nmine\n");
}

#[test]
fn a_named_file_that_changed_after_the_cut_off_command_ended_is_left() {
    let (hermes, latch) = (repository("echo old | tee a >b"), Latch::new());
    let goal = calls_prompt(&[shell(format!("{}; echo new >a; echo new >>b", latch.command()))]);
    let id = hermes.spawn(&goal);
    let command = latch.wait_reached(1)[0];
    hermes.kill_daemon();
    latch.open();
    wait_gone(command);
    // The supervisor notes the end a moment later, and only the clock tells the two edits apart.
    let ended = std::time::Instant::now();
    eventually("a later second", || ended.elapsed().as_secs() >= 1);
    sh(&hermes, "echo mine >>b");
    hermes.wait(&id);
    assert_eq!(hermes.model.last(&goal).results()[0]["exit_code"], 0);
    assert_eq!(hermes.json(&["undo", &id])["left"], json!([{"path": "b", "cause": "uncertain"}]));
    assert_eq!(sh(&hermes, "cat a b"), "old\nold\nnew\nmine\n");
}

#[test]
fn what_only_a_wildcard_or_a_folder_names_goes_back_and_is_listed_unless_it_was_deleted() {
    let hermes = repository(
        "mkdir src build; echo old | tee a src/a build/a x.o >build/b; echo other >src/b
        echo '*.csv' >.gitignore; seq 300000 >large.csv",
    );
    let (before, latch) = (files(&hermes.project), Latch::new());
    let work = "sed -i s/old/new/ a src/* *.csv; rm build/? *.o; mkdir made";
    let goal = calls_prompt(&[shell(format!("{work}; {}", latch.command()))]);
    let id = hermes.spawn(&goal);
    latch.wait_reached(1);
    sh(&hermes, "echo mine | tee -a src/b large.csv made/notes");
    latch.open();
    hermes.wait(&id);
    assert_eq!(hermes.model.last(&goal).results()[0]["exit_code"], 0);
    let undone = hermes.json(&["undo", &id]);
    assert_eq!(undone["unnamed"], json!(["large.csv", "made/notes", "src/a", "src/b"]));
    assert!(files(&hermes.project) == before);
    hermes.run(&["undo", undone["change_id"].text()]).ok();
    assert_eq!(sh(&hermes, "cat src/b made/notes"), "other\nmine\nmine\n");
}

#[test]
fn the_files_of_a_folder_that_was_moved_away_come_back_unlisted() {
    let hermes = repository("mkdir old; echo text >old/a");
    let id = hermes.spawn(&calls_prompt(&[shell("mv old new")]));
    hermes.wait(&id);
    assert_eq!(hermes.json(&["undo", &id])["unnamed"], json!(["new/a"]));
    assert_eq!(sh(&hermes, "git status --short"), "");
}

#[test]
fn a_merge_beside_a_running_command_is_not_that_commands_change() {
    let (hermes, latch) = (repository(""), Latch::new());
    let delegation = delegate(&hermes, json!([worktree_task("echo merged >a")]));
    let id = hermes.spawn(&calls_prompt(&[shell(format!("echo own >b; {}", latch.command()))]));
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
        json!([{"goal": calls_prompt(&[shell(unnamed)])}, worktree_task("sed -i s/old/new/ a; rm b")]),
    );
    let own = Path::new(done["results"][1]["worktree"].text());
    assert_eq!(
        done["results"][0]["files_changed"],
        json!(["c", "many/"].map(|name| hermes.project.join(name)))
    );
    assert_eq!(done["results"][1]["files_changed"], json!([own.join("a"), own.join("b")]));
    assert_contains(&hermes.run(&["report"]).ok(), "a, b, c, many");
}

#[test]
fn a_persons_text_comes_back_though_the_file_ends_as_it_began() {
    let gate = Gate::new();
    let hermes = pausing(&gate, 1);
    commit(&hermes, "seq 9 >a");
    let calls =
        [shell("echo draft >draft; sed -i s/1/one/ a"), shell("rm draft; git show HEAD:a >a")];
    let id = hermes.spawn(&calls_prompt(&calls));
    gate.wait_reached(1);
    sh(&hermes, "echo mine >>draft; sed -i s/9/mine/ a");
    gate.open();
    hermes.wait(&id);
    assert_eq!(hermes.json(&["undo", &id])["left"].column("path"), ["draft"]);
    assert_eq!(sh(&hermes, "cat a draft | xargs"), "1 2 3 4 5 6 7 8 mine draft mine\n");
}

#[test]
fn siblings_that_took_turns_in_a_file_are_shown_and_undone_one_by_one() {
    let (gate, held) = (Gate::new(), Gate::new());
    let gates = (gate.clone(), held.clone());
    let hermes =
        Hermes::new(move |request| match (request.goal().contains("five"), request.step()) {
            (false, 1) => scripted_calls(request).after(&gates.0),
            (true, 0) => scripted_calls(request).after(&gates.1),
            _ => scripted_calls(request),
        });
    commit(&hermes, "seq 9 >a");
    let outer = calls_prompt(&[shell("sed -i s/1/one/ a"), shell("sed -i s/9/nine/ a")]);
    let spawned = hermes.json(&["spawn", &outer, &calls_prompt(&[shell("sed -i s/5/five/ a")])]);
    let [outer, inner] = [0, 1].map(|index| spawned["subagent_ids"][index].text());
    gate.wait_reached(1);
    held.open();
    hermes.wait(inner);
    gate.open();
    hermes.wait(outer);
    let patch = hermes.run(&["diff", outer]).ok();
    assert_contains(&patch, "+nine");
    assert_lacks(&patch, "+five");
    hermes.run(&["undo", inner]).ok();
    assert_eq!(sh(&hermes, "xargs <a"), "one 2 3 4 5 6 7 8 nine\n");
    hermes.run(&["undo", outer]).ok();
    assert_eq!(sh(&hermes, "git status --short"), "");
}

#[test]
fn one_subagent_of_a_merge_is_undone_alone_unless_it_shares_a_file() {
    let hermes = repository("seq 9 >shared");
    let tasks =
        ["echo a >a", "sed -i s/1/one/ shared", "sed -i s/9/nine/ shared"].map(worktree_task);
    let done = run_tasks(&hermes, json!(tasks));
    let (delegation, ids) = (done["delegation_id"].text(), &done["subagent_ids"]);
    let merge = hermes.json(&["merge", delegation])["change_id"].text().to_owned();
    assert_contains(
        &hermes.run(&["undo", ids[1].text()]).fails(1),
        &format!("`hermes undo {merge}`"),
    );
    hermes.run(&["undo", ids[0].text()]).ok();
    assert_eq!(sh(&hermes, "git status --short"), " M shared\n");
    assert_eq!(hermes.json(&["merge", delegation])["subagent_ids"], json!([ids[0]]));
    assert_eq!(hermes.read("a"), "a\n");
}

#[test]
fn a_large_ignored_file_gets_one_warning_and_a_new_ignore_rule_changes_no_file() {
    let hermes = repository(
        "printf 'data\\n*.db\\n' >.gitignore; mkdir data; touch data/{1..250}; head -c 2M /dev/zero >my.db",
    );
    let fill = shell("python3 -c 'open(\"my.db\", \"w\").write(\"x\" * 2**21)'");
    let goal = calls_prompt(&[fill.clone(), fill, shell("sed -i /data/d .gitignore")]);
    let entry = hermes.wait(&hermes.spawn(&goal));
    assert_eq!(entry["files_changed"], json!([hermes.project.join(".gitignore")]));
    let results = hermes.model.last(&goal).results();
    assert_contains(results[0]["warning"].text(), "my.db");
    assert_eq!(results[1]["warning"], Value::Null);
}
