//! What 0.1.0 stored still merges and undoes. `home-1.json` has a project and a home as that release
//! left them when it was killed, and is never edited.

use super::*;

/// Lays the sample out, and returns the ids in it.
fn home_of_format_1() -> (Hermes, Value) {
    let hermes = Hermes::new(scripted_calls);
    let path = hermes.env().into_iter().find(|(name, _)| *name == "PATH").unwrap().1;
    let sample = include_str!("home-1.json")
        .replace("@STORE@", &sh(&hermes, "printf %s $PWD | sha256sum")[..24])
        .replace("@PROJECT@", hermes.project.to_str().unwrap())
        .replace("@HOME@", hermes.user_home.to_str().unwrap())
        .replace("@PATH@", &path);
    let mut sample: Value = serde_json::from_str(&sample).unwrap();
    for (path, content) in sample["files"].as_object().unwrap() {
        let byte = |pair: &[u8]| u8::from_str_radix(str::from_utf8(pair).unwrap(), 16).unwrap();
        match content["hex"].as_str() {
            _ if path.ends_with('/') => fs::create_dir_all(path).unwrap(),
            Some(hex) => hermes.write(path, Vec::from_iter(hex.as_bytes().chunks(2).map(byte))),
            None => hermes.write(path, content.text()),
        }
    }
    let sql = Vec::from_iter(sample["journal"].items().iter().map(Json::text)).join("\n");
    let journal = rusqlite::Connection::open(hermes.home.join("sessions/journal.db")).unwrap();
    journal.execute_batch(&format!("PRAGMA foreign_keys = OFF; {sql}")).unwrap();
    (hermes, sample["ids"].take())
}

#[test]
fn its_turns_undos_merges_and_unfinished_delegations_are_undone() {
    let (hermes, ids) = home_of_format_1();
    let undo = |name: &str| hermes.run(&["undo", ids[name].text()]).ok();
    hermes.wait(ids["open"].text());
    undo("open");
    assert_eq!(sh(&hermes, "cat a c .env"), "one\nold\nA=1\n");
    undo("undo");
    assert_eq!(sh(&hermes, "cat a made"), "two\ntwo\n");
    undo("session");
    undo("session");
    undo("merged");
    assert_eq!(sh(&hermes, "git status --short"), "?? draft\n");
    hermes.run(&["merge", ids["merged"].text()]).ok();
    assert_eq!(hermes.read("merged"), "merged\n");
}

#[test]
fn the_files_of_its_merges_and_undos_are_not_taken_for_the_persons_edits() {
    let (hermes, ids) = home_of_format_1();
    for (name, files) in [("merged", vec!["merged"]), ("undo", vec!["a", "made"])] {
        let undone = hermes.json(&["undo", ids[name].text()]);
        assert_eq!(undone["files"].column("path"), files);
        assert!(undone["unnamed"].is_null(), "{undone}");
    }
}

#[test]
fn a_turn_that_spans_the_upgrade_is_undone_whole() {
    let (hermes, ids) = home_of_format_1();
    let session = ids["session"].text();
    // The sample has no open turn, so a root is set to work and given the delegation's open span.
    let spans = hermes.home.join("sessions/changes/open");
    fs::rename(spans.join(ids["open"].text()), spans.join(session)).unwrap();
    let file = spans.join(session).join("span.json");
    let mut span: Value = serde_json::from_str(&hermes.read(&file)).unwrap();
    span["session"] = session.into();
    hermes.write(&file, span.to_string());
    let text = calls_prompt(&[write("later", "later\n")]);
    let prompt = json!({"role": "user", "kind": "prompt", "text": text});
    let sql = format!(
        "UPDATE sessions SET active = 1, record = json_set(record, '$.active', json('true'))
         WHERE id = '{session}';
         UPDATE agent_states SET live = 1, state = json_set(state, '$.life', 'open',
             '$.status', 'running', '$.busy', json('true'), '$.owes_request', json('true'))
         WHERE ordinal = 1;
         DELETE FROM inbox;
         INSERT INTO messages (agent_id, message) VALUES ('{session}', '{prompt}')"
    );
    let journal = hermes.home.join("sessions/journal.db");
    rusqlite::Connection::open(journal).unwrap().execute_batch(&sql).unwrap();

    hermes.run(&["wait", session]).exits(0);
    assert_eq!(hermes.json(&["undo", session])["files"].column("path"), [".env", "c", "later"]);
    assert_eq!(sh(&hermes, "test ! -e later; cat c .env"), "old\nA=1\n");
}

#[test]
fn its_unmerged_worktree_goes_on_and_is_merged_also_after_its_home_was_moved() {
    let (mut hermes, ids) = home_of_format_1();
    fs::rename(&hermes.home, hermes.scratch("moved")).unwrap();
    hermes.home = hermes.scratch("moved");
    let id = ids["unmerged"].text();
    hermes.run(&["resume", id, &calls_prompt(&[shell("sed -i s/2/two/ b")])]).ok();
    hermes.wait(id);
    assert_contains(hermes.json(&["merge", id])["notes"][0].text(), ": the ignored out. ");
    assert_eq!(sh(&hermes, "head -3 b; cat draft"), "one\ntwo\n3\ndraft\nmore\n");

    hermes.run(&["undo", id]).ok();
    sh(&hermes, "git add draft; git commit -qm draft");
    hermes.run(&["merge", id, "--branch", "work"]).ok();
    assert_eq!(
        sh(&hermes, "git log --name-only --format=%s main..work"),
        "Unmerged work\n\nb\ndraft\n"
    );
}

#[test]
fn its_unmerged_worktree_is_exported_before_any_daemon_has_opened_it() {
    let (hermes, ids) = home_of_format_1();
    let exported = hermes.scratch("exported");
    let mut export = hermes.program("hermesd");
    assert!(export.arg("--export-worktrees").arg(&exported).status().unwrap().success());
    let folder = exported.join(ids["unmerged"].text());
    let manifest: Value = serde_json::from_str(&hermes.read(folder.join(".export.json"))).unwrap();
    assert_eq!(manifest["worktree"]["bounds"]["project"], hermes.project.to_str().unwrap());
    assert!(folder.join(".bounds.json").exists());
}
