//! Boards that the real Python program has made, and its `--json` against ours.

use std::collections::HashMap;

use super::{OFFLINE, stay_offline};
use crate::support::*;

/// Both programs run these. A word in capitals stands for the id of the card with that title.
const CHANGES: &[&[&str]] = &[
    &["create", "DESIGN", "--body", "两行\nof text", "--tenant", "acme", "--priority", "5"],
    &["create", "BUILD", "--parent", "DESIGN", "--max-retries", "3", "--max-runtime", "30m"],
    &["create", "SHIP", "--parent", "BUILD", "--assignee", "default", "--created-by", "cron"],
    &["create", "IDEA", "--triage", "--idempotency-key", "once"],
    &["create", "STUCK", "--workspace", "dir:/tmp"],
    &["create", "LATER"],
    &["create", "OLD"],
    &["comment", "DESIGN", "looks", "fine", "--author", "me"],
    &["attach", "BUILD", "notes.txt", "--author", "me", "--content-type", "text/plain"],
    &[
        "complete",
        "DESIGN",
        "--result",
        "drawn",
        "--summary",
        "two boxes",
        "--metadata",
        r#"{"a": null}"#,
    ],
    &["block", "STUCK", "no", "parts", "--kind", "needs_input"],
    &["schedule", "LATER", "on", "Monday"],
    &["archive", "OLD"],
    &["link", "STUCK", "SHIP"],
    &["promote", "SHIP", "--dry-run", "--force", "--json"],
    &["notify-subscribe", "BUILD", "--platform", "telegram", "--chat-id", "42"],
    &["boards", "create", "garden", "--name", "The garden", "--description", "outside"],
    &["--board", "garden", "create", "WEED"],
];

const QUERIES: &[&[&str]] = &[
    &["list"],
    &["list", "--archived", "--sort", "title"],
    &["list", "--status", "blocked"],
    &["list", "--tenant", "acme"],
    &["--board", "garden", "list"],
    &["show", "DESIGN"],
    &["show", "SHIP"],
    &["show", "STUCK"],
    &["runs", "DESIGN", "--state-type", "outcome", "--state-name", "completed"],
    &["attachments", "BUILD"],
    &["stats"],
    &["assignees"],
    &["notify-list"],
    &["boards", "list"],
];

/// These tell where and when a program keeps things, and so differ after an import.
const OWN_VALUES: [&str; 5] =
    ["db_path", "stored_path", "last_event_id", "now", "oldest_ready_age_seconds"];

/// Runs commands, and remembers the ids of the cards that they make.
struct Program<'a> {
    hermes: &'a Hermes,
    path: &'a str,
    ids: HashMap<String, String>,
}

impl Program<'_> {
    /// What it prints as JSON, or null.
    fn run(&mut self, args: &[&str], as_json: bool) -> Value {
        let creates = args.contains(&"create") && args[0] != "boards";
        let words = args.iter().map(|word| self.ids.get(*word).map_or(*word, String::as_str));
        let mut command = self.hermes.program(self.path);
        command.arg("kanban").args(words).args((as_json || creates).then_some("--json"));
        let printed = command.env("AWS_EC2_METADATA_DISABLED", "true").run().ok();
        let printed: Value = serde_json::from_str(&printed).unwrap_or_default();
        if creates {
            self.ids.insert(printed["title"].text().into(), printed["id"].text().into());
        }
        printed
    }
}

/// Lists where `theirs` has what `ours` lacks. Without `values`, it compares only names and types.
fn missing(theirs: &Value, ours: Option<&Value>, values: bool, at: &str) -> Vec<String> {
    match (theirs, ours) {
        (Value::Object(fields), Some(Value::Object(own))) => {
            let each = fields.iter().flat_map(|(name, field)| {
                let values = values && !OWN_VALUES.contains(&name.as_str());
                missing(field, own.get(name), values, &format!("{at}.{name}"))
            });
            each.collect()
        }
        // The Python program sorts links by their random ids, and we keep the order of linking.
        (Value::Array(ids), Some(Value::Array(own)))
            if (at.ends_with(".parents") || at.ends_with(".children"))
                && own.len() == ids.len()
                && ids.iter().all(|id| own.contains(id)) =>
        {
            Vec::new()
        }
        // An import adds an event at the end.
        (Value::Array(items), Some(Value::Array(own)))
            if own.len() == items.len() || at.ends_with(".events") =>
        {
            let each = items.iter().enumerate().flat_map(|(index, item)| {
                missing(item, own.get(index), values, &format!("{at}[{index}]"))
            });
            each.collect()
        }
        (_, Some(own)) if own == theirs => Vec::new(),
        (Value::String(_), Some(Value::String(_))) | (Value::Number(_), Some(Value::Number(_)))
            if !values =>
        {
            Vec::new()
        }
        _ => vec![format!("{at}: {theirs} against {ours:?}")],
    }
}

fn user() -> Hermes {
    let hermes = Hermes::with_config(OFFLINE, |_| Reply::text("finished"));
    stay_offline(&hermes, &hermes.home);
    hermes.write("notes.txt", "remember the milk");
    hermes
}

#[test]
#[ignore = "needs the Python program: run packaging/components/python-hermes.sh"]
fn its_boards_are_imported_untouched_and_its_json_is_a_subset_of_ours() {
    let path = std::env::var("PYTHON_HERMES").expect("PYTHON_HERMES names the Python program");
    let (hermes, fresh, mut faults) = (user(), user(), Vec::new());
    let mut python = Program { hermes: &hermes, path: &path, ids: HashMap::new() };
    let mut ours = Program { hermes: &fresh, path: "hermes", ids: HashMap::new() };
    for args in CHANGES {
        let (theirs, own) = (python.run(args, false), ours.run(args, false));
        faults.extend(missing(&theirs, Some(&own), false, &args.join(" ")));
    }
    let statuses = |program: &mut Program| program.run(QUERIES[1], true).column("status");
    assert_eq!(statuses(&mut ours), statuses(&mut python));
    let answers = Vec::from_iter(QUERIES.iter().map(|args| python.run(args, true)));

    let sums = "find kanban* -path kanban/hermesd -prune -o -type f -exec sha256sum {} + | sort";
    let theirs = || hermes.program("sh").args(["-c", sums]).current_dir(&hermes.home).run().ok();
    let before = theirs();
    hermes.run(&["migrate"]).ok();
    assert_eq!(theirs(), before);
    assert_contains(&before, "kanban/boards/garden/kanban.db");

    let mut imported = Program { path: "hermes", ..python };
    for (args, answer) in QUERIES.iter().zip(&answers) {
        assert!(!answer.is_null() && *answer != json!([]), "{args:?} gave {answer}");
        faults.extend(missing(answer, Some(&imported.run(args, true)), true, &args.join(" ")));
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    let file = imported.run(&["attachments", "BUILD"], true)[0]["stored_path"].take();
    assert_eq!(hermes.read(file.text()), "remember the milk");
    assert_contains(&hermes.run(&["inbox"]).ok(), "no parts");
}
