//! Skills: finding them, the three tools, `hermes skills`, and the bundled ones under `hermes update`.

use std::fs;
use std::os::unix::fs::symlink;

use crate::support::*;

const BUNDLED: [&str; 3] = ["merge-work", "review-changes", "split-work"];

/// Its model takes a prompt for a tool's name and arguments, and answers with the result.
fn calling(yaml: &str) -> Hermes {
    Hermes::with_config(yaml, |request| match request.goal().split_once(' ') {
        Some((tool, arguments)) if request.step() == 0 => Reply::text("").and_call(tool, arguments),
        _ => Reply::text(request.results().pop().map_or(request.last_text(), |it| it.to_string())),
    })
}

fn call(hermes: &Hermes, tool: &str, arguments: Value) -> Value {
    hermes.run(&["-z", &format!("{tool} {arguments}")]).json()
}

fn text(name: &str, more: &str) -> String {
    format!("---\nname: {name}\ndescription: About {name}\n{more}---\nThe steps of {name}.\n")
}

fn install(hermes: &Hermes, folder: &str, text: &str) {
    hermes.write(hermes.home.join("skills").join(folder).join("SKILL.md"), text);
}

fn names(hermes: &Hermes) -> Vec<Value> {
    hermes.json(&["skills", "list"])["skills"].column("name")
}

#[test]
fn a_broken_skill_is_reported_and_the_others_load() {
    let hermes = calling("skills:\n  external_dirs: [~/shared]\n  disabled: [unwanted]");
    install(&hermes, "ops/ship", &format!("\u{feff}{}", text("ship", "").replace('\n', "\r\n")));
    install(&hermes, "bad", "---\nname: [bad\n---\nSteps.");
    install(&hermes, "huge", &text("huge", "").repeat(30_000));
    install(&hermes, "mac", &text("mac", "platforms: [macos]\n"));
    install(&hermes, "unwanted", &text("unwanted", ""));
    install(&hermes, ".archive/old", &text("old", ""));
    symlink("..", hermes.home.join("skills/ops/circle")).unwrap();
    hermes.write(hermes.user_home.join("shared/lint/SKILL.md"), text("lint", ""));
    hermes.write(hermes.user_home.join("shared/ship/SKILL.md"), text("ship", "") + "Shadowed.");

    assert_eq!(names(&hermes), ["lint", "ship"]);
    let listed = hermes.run(&["skills", "list"]).exits(0);
    assert_contains(&listed.stderr, "bad/SKILL.md is not loaded: line 2");
    assert_contains(&listed.stderr, "larger than 1 MiB");
    assert_eq!(hermes.run(&["skills", "show", "ship"]).ok(), text("ship", ""));
    assert_contains(&hermes.run(&["skills", "show", "bad"]).fails(1), "is broken");
    assert_contains(&hermes.run(&["skills", "show", "nope"]).fails(1), "there are: lint, ship");
    assert!(hermes.try_rpc().is_none());

    let result = call(&hermes, "skills_list", json!({"category": "ops"}));
    assert_eq!(
        result["skills"],
        json!([{"name": "ship", "description": "About ship", "category": "ops"}])
    );
    assert_eq!(result["broken"].items().len(), 2);
}

#[test]
fn the_prompt_has_an_index_of_usable_skills_that_follows_the_files() {
    let hermes = calling("");
    let system = || {
        hermes.run(&["-z", "hello", "-t", "skills,file"]).ok();
        hermes.model.last("hello").system.clone()
    };
    install(&hermes, "ops/ship", &text("ship", ""));
    install(&hermes, "shell", &text("shell", "metadata: {hermes: {requires_tools: [terminal]}}\n"));
    let first = system();
    assert_contains(&first, "ship: About ship");
    assert_lacks(&first, "The steps of ship");
    assert_lacks(&first, "About shell");

    install(&hermes, "ops/ship", &text("ship", "").replace("About", "Apropos"));
    assert_contains(&system(), "Apropos ship");
    install(&hermes, "ops/roll", &text("roll", ""));
    assert_contains(&system(), "About roll");
    fs::remove_dir_all(hermes.home.join("skills/ops/ship")).unwrap();
    assert_lacks(&system(), "Apropos ship");
}

#[test]
fn a_skill_is_viewed_with_its_files_and_nothing_outside_them() {
    let hermes = calling("");
    let needs = "required_environment_variables: [SHIP_HOST]\nrequired_credential_files: [.env]\n";
    install(&hermes, "ship", &(text("ship", needs) + "Run ${HERMES_SKILL_DIR}/scripts/go."));
    let folder = hermes.home.join("skills/ship");
    hermes.write(folder.join("scripts/go"), "echo go");
    hermes.write(hermes.home.join(".env"), "OTHER=private");
    symlink("../../.env", folder.join("link")).unwrap();

    let viewed = call(&hermes, "skill_view", json!({"name": "ship"}));
    assert_contains(viewed["content"].text(), &format!("Run {}/scripts/go.", folder.display()));
    assert_eq!(viewed["linked_files"], json!({"scripts": ["scripts/go"]}));
    assert_eq!(viewed["missing_required_environment_variables"], json!(["SHIP_HOST"]));
    assert_eq!(viewed["missing_credential_files"], json!([".env"]));
    let view = |file: &str| call(&hermes, "skill_view", json!({"name": "ship", "file_path": file}));
    assert_eq!(view("scripts/go")["content"], "echo go");
    for file in ["../../.env", "link", hermes.home.join(".env").to_str().unwrap()] {
        assert_contains(view(file)["error"].text(), "leads out of");
    }
}

#[test]
fn an_agent_creates_edits_and_deletes_a_skill() {
    let hermes = calling("");
    let manage = |action: &str, mut arguments: Value| {
        (arguments["action"], arguments["name"]) = (action.into(), "ship".into());
        call(&hermes, "skill_manage", arguments)
    };
    let folder = hermes.home.join("skills/ops/ship");
    manage("create", json!({"category": "ops", "content": text("ship", "")}));
    manage("patch", json!({"old_string": "The steps", "new_string": "All steps"}));
    manage("write_file", json!({"file_path": "references/a.md", "file_content": "A"}));
    let patched = text("ship", "").replace("The steps", "All steps");
    assert_eq!(hermes.read(folder.join("references/a.md")), "A");

    for (action, arguments, error) in [
        ("create", json!({"content": text("ship", "")}), "is taken"),
        ("create", json!({"category": "..", "content": text("ship", "")}), "is no name"),
        ("edit", json!({"content": "No front matter."}), "must start with `name:`"),
        ("patch", json!({"old_string": "ship", "new_string": "x"}), "occurs 3 times"),
        ("patch", json!({"old_string": "name: ", "new_string": "name: ["}), "front matter"),
        ("write_file", json!({"file_path": "assets/../../x", "file_content": ""}), "leads out"),
    ] {
        assert_contains(manage(action, arguments)["error"].text(), error);
    }
    assert_eq!(hermes.read(folder.join("SKILL.md")), patched);

    manage("write_file", json!({"file_path": "references/a.md", "file_content": "B"}));
    manage("remove_file", json!({"file_path": "references/a.md"}));
    manage("edit", json!({"content": text("ship", "")}));
    assert!(!folder.join("references/a.md").exists());
    manage("delete", json!({}));
    assert_eq!(names(&hermes), BUNDLED);
    let archive = fs::read_dir(hermes.home.join("skills/.archive")).unwrap();
    let files = archive.map(|entry| entry.unwrap().path());
    let files = files.map(|path| if path.is_dir() { path.join("SKILL.md") } else { path });
    let mut kept = Vec::from_iter(files.map(|file| hermes.read(file)));
    kept.sort();
    assert_eq!(kept, [patched, text("ship", ""), "A".into(), "B".into()]);
}

#[test]
fn a_new_home_gets_the_bundled_skills_and_a_used_one_only_on_update() {
    let new = calling("");
    new.run(&["-z", "hello"]).ok();
    BUNDLED.iter().for_each(|name| assert_contains(&new.model.last("hello").system, name));

    let used = calling("");
    install(&used, "theirs", &text("theirs", ""));
    used.run(&["-z", "hello"]).ok();
    assert_eq!(names(&used), ["theirs"]);
    used.run(&["update"]).ok();
    assert_eq!(names(&used).len(), BUNDLED.len() + 1);
}

#[test]
fn update_follows_the_manifest_and_leaves_what_is_not_ours() {
    /// The MD5 of `SKILL.md` followed by `An old version.`
    const OLD: &str = "0bd3719bfa71f51d5352d4fcc6277d14";
    let hermes = calling("");
    let manifest = hermes.home.join("skills/.bundled_manifest");
    let theirs = "arxiv:0123456789abcdef0123456789abcdef\nold-style\n";
    hermes.write(
        &manifest,
        theirs.to_owned() + &BUNDLED.map(|name| format!("{name}:{OLD}\n")).concat(),
    );
    install(&hermes, "research/arxiv", &text("arxiv", ""));
    install(&hermes, "merge-work", "An old version.");
    install(&hermes, "review-changes", "An old version, edited.");
    hermes.write(hermes.home.join("profiles/plain/config.yaml"), "");
    hermes.write(hermes.home.join("profiles/marked/.no-bundled-skills"), "");

    assert_contains(&hermes.run(&["update"]).ok(), "cargo install");
    let skill = |folder: &str| hermes.read(hermes.home.join(folder).join("SKILL.md"));
    assert_contains(&skill("skills/merge-work"), "# Merging parallel work");
    assert_eq!(skill("skills/review-changes"), "An old version, edited.");
    assert!(!hermes.home.join("skills/split-work").exists());
    assert_eq!(skill("skills/research/arxiv"), text("arxiv", ""));
    assert!(hermes.read(&manifest).starts_with(theirs));
    assert_contains(&skill("profiles/plain/skills/split-work"), "name: split-work");
    assert!(!hermes.home.join("profiles/marked/skills").exists());

    let again = hermes.json(&["update"]);
    for profile in again["profiles"].items() {
        assert_eq!(
            (&profile["skills"]["added"], &profile["skills"]["updated"]),
            (&json!([]), &json!([]))
        );
    }
}

#[test]
fn update_restarts_only_a_daemon_that_is_older_than_its_binary() {
    let hermes = calling("");
    let install = |name: &str, built: &str| {
        fs::create_dir_all(hermes.scratch("bin")).unwrap();
        hermes.program("install").arg(built).arg(hermes.scratch("bin").join(name)).run().ok();
    };
    let run = |args: &[&str]| hermes.program(hermes.scratch("bin/hermes")).args(args).run().ok();
    install("hermes", env!("CARGO_BIN_EXE_hermes"));
    install("hermesd", env!("CARGO_BIN_EXE_hermesd"));
    run(&["daemon", "start"]);
    let first = hermes.daemon_pid();
    run(&["update"]);
    assert_eq!(hermes.daemon_pid(), first);

    install("hermesd", env!("CARGO_BIN_EXE_hermesd"));
    assert_contains(&run(&["update"]), "restarted");
    assert_ne!(hermes.daemon_pid(), first);
}
