//! `hermes kanban`: its flags, its output and its exit codes.

mod import;
mod screens;

use nix::sys::signal::Signal;

use crate::changes::commit;
use crate::support::*;

/// A repository, and the profiles `coder` and `critic`. A card's title says what its agent does.
fn user() -> Hermes {
    let hermes = Hermes::new(|request| match request.step() {
        0 if request.offers("kanban_request_changes") => {
            Reply::call("kanban_complete", json!({"summary": "reads well"}))
        }
        0 if request.is("write digits") => Reply::shell("sed -i s/two/2/ list.txt"),
        0 if request.is("write french") => Reply::shell("sed -i s/two/deux/ list.txt"),
        0 if request.is("pick a licence") => {
            Reply::call("kanban_block", json!({"reason": "MIT or BSD?"}))
        }
        _ => Reply::text("finished"),
    });
    commit(&hermes, "printf 'one\\ntwo\\nthree\\n' >list.txt");
    for name in ["coder", "critic"] {
        hermes.run(&["profile", "create", name, "--clone", "--no-alias"]).ok();
    }
    hermes
}

#[track_caller]
fn kanban(hermes: &Hermes, args: &[&str]) -> Value {
    hermes.json(&[&["kanban"], args].concat())
}

#[track_caller]
fn create(hermes: &Hermes, args: &[&str]) -> String {
    kanban(hermes, &[&["create"], args].concat())["id"].text().into()
}

/// Makes a card that `coder` does in a worktree.
#[track_caller]
fn assign(hermes: &Hermes, title: &str, more: &[&str]) -> String {
    create(hermes, &[&[title, "--assignee", "coder", "--workspace", "worktree"], more].concat())
}

#[track_caller]
fn wait_status(hermes: &Hermes, id: &str, status: &str) -> Value {
    let card = || kanban(hermes, &["show", id])["task"].take();
    let is_there = |card: Value| card["status"] == status && card["current_run_id"].is_null();
    eventually(&format!("{id} to be {status}"), || is_there(card()));
    card()
}

#[test]
fn the_flags_of_create_reach_the_card_and_list_filters_by_them() {
    let hermes = user();
    let flags = "--assignee coder --tenant acme --priority -3 --max-runtime 1.5h --triage \
                 --workspace dir:. --budget tokens=5k --reviewer critic --idempotency-key k";
    let args = [&["an idea", "--body", "-p is a flag"], &*Vec::from_iter(flags.split_whitespace())]
        .concat();
    let id = create(&hermes, &args);
    assert_eq!(create(&hermes, &args), id);
    create(&hermes, &["another"]);

    let listed = kanban(&hermes, &["list", "--tenant", "acme"]);
    assert_eq!(listed.column("id"), [id.as_str()]);
    let wanted = json!({
        "body": "-p is a flag", "status": "triage", "priority": -3, "max_runtime_seconds": 5400,
        "workspace_kind": "dir", "workspace_path": hermes.project, "budget": {"tokens": 5000},
        "reviewer": "critic", "created_by": "user",
    });
    for (name, value) in wanted.as_object().unwrap() {
        assert_eq!(listed[0][name], *value, "{name}");
    }
    assert_eq!(
        hermes.json(&["-p", "coder", "kanban", "list", "--mine"]).column("id"),
        [id.as_str()]
    );
    assert_eq!(kanban(&hermes, &[]).column("title"), ["another", "an idea"]);
}

#[test]
fn a_file_of_tasks_makes_all_of_its_cards_once_or_none() {
    let hermes = user();
    let file = "\u{feff}tenant: acme\r\ntasks:\r\n- first\r\n- goal: |\r\n    second\r\n    in full\r\n  \
                after: 0\r\n  priority: '7'\r\n  budget: {tokens: 9k}\r\n  check:\r\n";
    hermes.write("cards.yaml", file);
    let args = ["create", "--tasks", "cards.yaml", "--idempotency-key", "night", "--check", "true"];
    let cards = kanban(&hermes, &args);
    assert_eq!(cards.column("title"), ["first", "second"]);
    assert_eq!(cards.column("tenant"), ["acme", "acme"]);
    assert_eq!(cards.column("check"), ["true", "true"]);
    assert_eq!((&cards[1]["body"], &cards[1]["priority"]), (&json!("second\nin full"), &json!(7)));
    assert_eq!(cards[1]["parents"], json!([cards[0]["id"]]));
    assert_eq!(kanban(&hermes, &args).column("id"), cards.column("id"));

    for (file, error) in [
        ("- fine\n- title: x\n  asignee: coder", "card 1: unknown field `asignee`"),
        ("- fine\n- title: x\n  assignee: nobody", "nobody"),
        ("- fine\n- title: x\n  max_runtime: soon", "`max_runtime` cannot be read"),
        ("title: x", "expected a list of cards"),
    ] {
        hermes.write("bad.yaml", file);
        assert_contains(&hermes.run(&["kanban", "create", "--tasks", "bad.yaml"]).fails(1), error);
    }
    assert_eq!(kanban(&hermes, &["list"]).items().len(), 2);
}

#[test]
fn of_several_cards_one_that_is_refused_holds_up_no_other() {
    let hermes = user();
    let parent = create(&hermes, &["parent"]);
    let (child, other) =
        (create(&hermes, &["child", "--parent", &parent]), create(&hermes, &["other"]));
    let done = hermes.run(&["kanban", "complete", &child, &other, "--json"]).exits(1).json();
    assert_eq!(done["tasks"].column("id"), [other.as_str()]);
    let refused = hermes.run(&["kanban", "promote", &child, "--json"]).exits(1).json();
    assert_eq!((&refused["promoted"], &refused["task_id"]), (&json!(false), &json!(child)));

    let metadata = json!({"tests_run": 12, "flaky": null});
    kanban(&hermes, &["complete", &parent, "--summary", "ok", "--metadata", &metadata.to_string()]);
    assert_eq!(kanban(&hermes, &["runs", &parent])[0]["metadata"], metadata);
    assert_eq!(kanban(&hermes, &["show", &child])["task"]["status"], "ready");
    assert_contains(&hermes.run(&["kanban", "dispatch", "--max", "2"]).fails(1), "no claims");
}

#[test]
fn land_names_the_card_that_stays_out_and_exits_1() {
    let hermes = user();
    let ids = ["write digits", "write french"].map(|title| assign(&hermes, title, &[]));
    ids.iter().for_each(|id| drop(wait_status(&hermes, id, "done")));
    assert_contains(&hermes.run(&["kanban", "diff", &ids[1]]).ok(), "\n+deux\n");
    assert_contains(&hermes.run(&["kanban", "log", &ids[1]]).ok(), "terminal: sed -i s/two/deux/");
    assert_contains(&hermes.run(&["kanban", "show", &ids[1]]).ok(), "220 tokens");

    let landed = hermes.run(&["kanban", "land", &ids[0], &ids[1]]).exits(1).stdout;
    assert_contains(&landed, &format!("{} stays out: it conflicts in list.txt.", ids[1]));
    assert_eq!(hermes.read("list.txt"), "one\n2\nthree\n");
    let undo = landed.split('`').nth(1).unwrap();
    hermes.program("sh").args(["-c", undo]).run().ok();
    assert_eq!(hermes.read("list.txt"), "one\ntwo\nthree\n");
}

#[test]
fn a_board_is_chosen_by_the_flag_the_variable_or_a_switch() {
    let hermes = user();
    kanban(&hermes, &["boards", "create", "garden"]);
    create(&hermes, &["weed", "--board", "garden"]);
    create(&hermes, &["sweep"]);
    let by_variable =
        hermes.command(&["kanban", "--json"]).env("HERMES_KANBAN_BOARD", "garden").run();
    assert_eq!(by_variable.json().column("title"), ["weed"]);
    kanban(&hermes, &["boards", "switch", "garden"]);
    assert_eq!(kanban(&hermes, &["list"]).column("title"), ["weed"]);
    assert_eq!(kanban(&hermes, &["boards", "auto-land", "garden", "on"])["auto_land"], true);
    kanban(&hermes, &["boards", "rm", "garden"]);
    assert_eq!(kanban(&hermes, &["list"]).column("title"), ["sweep"]);
    assert_eq!(kanban(&hermes, &["boards", "list", "--all"]).column("archived"), [false, true]);
}

#[test]
fn watch_misses_and_repeats_no_event_across_a_crash() {
    let hermes = user();
    let id = create(&hermes, &["chore"]);
    let watch = hermes.start(&["kanban", "tail", &id, "--json"]);
    watch.wait_for("created");
    kanban(&hermes, &["comment", &id, "before"]);
    hermes.crash_and_restart();
    kanban(&hermes, &["archive", &id]);
    watch.wait_for(r#""kind":"archived""#);
    watch.signal(Signal::SIGINT);
    let events = Value::from(watch.finish().exits(0).json_lines());
    assert_eq!(events.column("kind"), ["created", "commented", "archived"]);
}

#[test]
fn titles_and_comments_stay_text_in_every_listing() {
    let hermes = user();
    let id = create(&hermes, &["red \x1b[31m title", "--tenant", "\x1b[2J"]);
    kanban(&hermes, &["comment", &id, "\x1b]0;x\x07 hello\nstatus    done", "--author", "a\nb"]);
    for args in [&["list"][..], &["show", &id], &["context", &id], &["diagnostics"]] {
        let text = hermes.run(&[&["kanban"], args].concat()).ok();
        assert_contains(&text, "red ␛[31m title");
        assert_lacks(&text, "\x1b");
    }
    assert_lacks(&hermes.run(&["kanban", "show", &id]).ok(), "\nstatus    done");
    assert_eq!(kanban(&hermes, &["list"])[0]["title"], "red \x1b[31m title");
}
