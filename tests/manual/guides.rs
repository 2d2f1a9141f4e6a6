//! The guides' commands, run as they stand there against a scripted model.
//!
//! Each `sh` block is run, unless a comment `<!-- Not run: REASON -->` stands before it. A block
//! whose first line is `# NAME` is saved in the project under that name.

use std::fs::read_to_string;
use std::os::unix::fs::PermissionsExt;

use super::{pages_in, repository};
use crate::changes::commit;
use crate::support::*;

/// The id that the guides show for a session. It stands for the latest one.
const SESSION: &str = "se-4k";

/// A block of code in a page.
struct Block<'a> {
    language: &'a str,
    text: &'a str,
    is_run: bool,
}

fn blocks(page: &str) -> Vec<Block<'_>> {
    let parts = Vec::from_iter(page.split("\n```"));
    let blocks = parts.chunks_exact(2).map(|pair| {
        let (language, text) = pair[1].split_once('\n').unwrap();
        let before = pair[0].lines().last().unwrap_or_default();
        Block { language, text, is_run: !before.starts_with("<!-- Not run: ") }
    });
    blocks.collect()
}

fn commands(block: &Block) -> Vec<String> {
    block.text.replace("\\\n", "").lines().map(str::to_owned).collect()
}

/// Writes a file for a task that asks for a change, and answers any other at once.
fn agent(request: &Request) -> Reply {
    let goal = request.goal().lines().next().unwrap_or_default();
    let name = String::from_iter(goal.chars().filter(char::is_ascii_alphanumeric));
    let is_change = ["Add", "Fix", "Port"].iter().any(|verb| goal.starts_with(verb));
    match request.step() {
        0 if request.offers("kanban_request_changes") => {
            Reply::call("kanban_complete", json!({"summary": "It looks right."}))
        }
        0 if is_change => Reply::shell(format!("echo done >{name}.txt")),
        _ if request.is("Review") => Reply::text(r#"{"faults": []}"#),
        _ => Reply::text("Done."),
    }
}

/// A user with a priced model, and a repository in which `make` always succeeds.
fn reader() -> Hermes {
    let hermes = Hermes::with_config("pricing: {test-model: {input: 1, output: 1}}", agent);
    commit(&hermes, "echo 'fn main() {}' >main.rs");
    let make = hermes.scratch("bin/make");
    hermes.write(&make, "#!/bin/sh\n");
    std::fs::set_permissions(make, PermissionsExt::from_mode(0o755)).unwrap();
    hermes
}

/// Does what the guide says, and returns all that its commands printed.
fn follow(hermes: &Hermes, guide: &str) -> String {
    let page = read_to_string(repository().join("docs").join(guide)).unwrap();
    let blocks = blocks(&page);
    assert!(blocks[0].is_run && blocks[0].language == "sh", "{guide} must open with commands");
    let mut printed = String::new();
    for block in &blocks {
        if let Some((name, _)) = block.text.strip_prefix("# ").and_then(|it| it.split_once('\n')) {
            hermes.write(name, format!("{}\n", block.text));
        } else if block.language == "sh" && block.is_run {
            printed.extend(commands(block).iter().map(|command| run(hermes, command)));
        }
    }
    printed
}

fn run(hermes: &Hermes, command: &str) -> String {
    eprintln!("$ {command}");
    let mut script = format!("PATH={}:$PATH; {command}", hermes.scratch("bin").display());
    if command.contains(SESSION) {
        let latest = hermes.json(&["report"]);
        script = script.replace(SESSION, latest["session"]["session_id"].text());
    }
    hermes.program("bash").args(["-o", "pipefail", "-ec", &script]).run().ok()
}

#[test]
fn the_daily_guide_changes_a_file_takes_it_back_and_merges_side_work() {
    let hermes = reader();
    assert_contains(&follow(&hermes, "daily.md"), "+done");
    assert_eq!(hermes.read("Addretriestotheclient.txt"), "done\n");
    assert!(!hermes.project.join("Fixthedateparser.txt").exists());
}

#[test]
fn the_guide_to_a_night_ends_with_the_work_merged_and_undone() {
    let hermes = reader();
    assert_contains(&follow(&hermes, "tutorial.md"), "Portmodule2tothenewAPI.txt");
    assert!(!hermes.project.join("Portmodule2tothenewAPI.txt").exists());
    assert!(!hermes.model.requests_of("Port module 3").is_empty());
}

#[test]
fn the_guide_to_the_board_opens_with_a_card_that_gets_done() {
    let hermes = reader();
    for profile in ["coder", "critic"] {
        hermes.run(&["profile", "create", profile, "--clone"]).ok();
    }
    let page = read_to_string(repository().join("docs/board.md")).unwrap();
    let printed = String::from_iter(commands(&blocks(&page)[0]).iter().map(|it| run(&hermes, it)));
    assert_contains(&printed, "add retries to the client");
    eventually("the card to be done", || hermes.json(&["kanban", "list"])[0]["status"] == "done");
}

#[test]
fn the_guide_to_ci_gives_a_checked_result_and_a_review() {
    let hermes = reader();
    follow(&hermes, "ci.md");
    let saved = |name: &str| serde_json::from_str::<Value>(&hermes.read(name)).unwrap();
    assert_eq!(saved("result.json")["check"]["passed"], true);
    assert_eq!(saved("review.json"), json!({"faults": []}));
}

#[test]
fn the_guide_for_users_of_the_python_program_can_be_followed() {
    let user = FakeSystemd::new(reader());
    follow(&user, "migrating.md");
    assert_eq!(user.model.requests_of("What does this project do?").len(), 1);
}

#[test]
fn the_guide_for_users_of_claude_code_loads_their_files() {
    let hermes = reader();
    hermes.write("CLAUDE.md", "Use tabs.");
    hermes.write(".claude/commands/fix-issue.md", "Look into issue $ARGUMENTS");
    hermes.write(".claude/agents/code-reviewer.md", "---\nname: code-reviewer\n---\nYou review.");
    assert_contains(&follow(&hermes, "switching.md"), "CLAUDE.md");
    assert_eq!(hermes.model.requests_of("Look into issue 42").len(), 1);
}

#[test]
fn the_guide_to_safety_sets_a_cap_and_a_deny_rule() {
    let hermes = reader();
    follow(&hermes, "safety.md");
    assert_eq!(hermes.run(&["config", "get", "budget.day.usd"]).ok().trim(), "20");
    assert_contains(&hermes.run(&["config", "get", "approvals.deny"]).ok(), "git push*");
}

#[test]
fn every_command_in_the_manual_is_one_that_hermes_takes() {
    let mut refused = Vec::new();
    for path in [".", "docs"].into_iter().flat_map(pages_in) {
        let page = read_to_string(&path).unwrap();
        let lines = blocks(&page).into_iter().filter(|it| it.language == "sh");
        for line in lines.flat_map(|it| commands(&it)).filter(|it| it.starts_with("hermes ")) {
            let words = shlex::split(&line).expect(&line).into_iter();
            let words = words.take_while(|word| !["|", "&&", ">", "<"].contains(&word.as_str()));
            if let Err(error) = hermes_client::command_line().try_get_matches_from(words) {
                refused.push(format!("{}: {line}\n{error}", path.display()));
            }
        }
    }
    assert!(refused.is_empty(), "{}", refused.join("\n"));
}
