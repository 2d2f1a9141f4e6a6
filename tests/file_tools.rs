//! `read_file`, `write_file`, `patch` and `search_files`, as a model uses them.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};

use nix::sys::stat::Mode;
use nix::unistd::mkfifo;

use crate::support::*;

const LIMIT: usize = 50_000;

fn read(agent: &mut ScriptedAgent, path: impl AsRef<std::path::Path>) -> Value {
    agent.call("read_file", json!({"path": path.as_ref()}))
}

fn replace(path: &str, old: &str, new: &str) -> Value {
    json!({"path": path, "old_string": old, "new_string": new})
}

fn patch(body: &str) -> Value {
    json!({"mode": "patch", "patch": format!("*** Begin Patch\n{body}\n*** End Patch")})
}

fn names(hermes: &Hermes) -> Vec<String> {
    let entries = fs::read_dir(&hermes.project).unwrap().flatten();
    let mut names: Vec<_> = entries.map(|entry| entry.file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

fn mode(hermes: &Hermes, path: &str) -> u32 {
    fs::metadata(hermes.project.join(path)).unwrap().permissions().mode() & 0o777
}

fn next_offset(result: &Value) -> Option<u64> {
    result["hint"].as_str()?.split_once("offset=")?.1.split('.').next()?.parse().ok()
}

#[test]
fn a_file_is_written_patched_found_and_read_from_the_shells_directory() {
    let hermes = Hermes::new(scripted_calls);
    let mut agent = ScriptedAgent::new(&hermes);
    let path = hermes.project.join("src/app.py");

    let written = agent.call("write_file", json!({"path": "src/app.py", "content": "a\nb\n"}));
    let expected = json!({
        "bytes_written": 4, "dirs_created": true, "resolved_path": path, "files_modified": [path],
    });
    assert_eq!(written, expected);

    agent.call("terminal", json!({"command": "cd src"}));
    let patched = agent.call("patch", replace("app.py", "b", "c"));
    assert_eq!(patched["diff"], "--- a/app.py\n+++ b/app.py\n@@ -1,2 +1,2 @@\n a\n-b\n+c\n");
    assert_eq!(patched["files_modified"], json!([path]));

    let found = agent.call("search_files", json!({"pattern": "^c$"}));
    assert_eq!(
        found,
        json!({"total_count": 1, "matches": [{"path": "app.py", "line": 2, "content": "c"}]})
    );

    let page = agent.call("read_file", json!({"path": "app.py", "offset": "2", "limit": null}));
    let expected = json!({
        "content": "2|c", "total_lines": 2, "file_size": 4,
        "truncated": false, "is_binary": false, "is_image": false,
    });
    assert_eq!(page, expected);
}

#[test]
fn a_childs_tools_are_described_briefly_and_its_changes_are_reported() {
    let hermes = Hermes::new(scripted_calls);
    let id = hermes.spawn(&call_prompt("write_file", json!({"path": "a", "content": ""})));
    assert_eq!(hermes.wait(&id)["files_changed"], json!([hermes.project.join("a")]));
    let request = hermes.model.last("write_file");
    assert_eq!(
        request.tools,
        ["terminal", "process", "read_file", "write_file", "patch", "search_files", "web_extract"]
    );
    let size = request.body["tools"].to_string().len();
    assert!(size <= 4500, "{size} bytes");
}

#[test]
fn a_bad_call_is_a_result_that_says_what_to_fix() {
    let hermes = Hermes::new(scripted_calls);
    hermes.write("dir/a", "x\nx\n");
    mkfifo(&hermes.project.join("pipe"), Mode::S_IRWXU).unwrap();
    symlink("loop", hermes.project.join("loop")).unwrap();
    let mut agent = ScriptedAgent::with(&hermes, json!({"toolsets": ["file"]}));
    for (tool, arguments, expected) in [
        ("terminal", json!({"command": "touch ran"}), "your tools: read_file, write_file,"),
        ("read_file", json!({"file": "a"}), "`path` is missing"),
        ("read_file", json!({"path": "none"}), "does not exist"),
        ("read_file", json!({"path": "dir"}), "is a folder"),
        ("read_file", json!({"path": "pipe"}), "pipe, socket or device"),
        ("read_file", json!({"path": "/dev/zero"}), "pipe, socket or device"),
        ("read_file", json!({"path": "loop"}), "symbolic links"),
        ("read_file", json!({"path": "dir/a", "offset": 1e18}), "it has 2 lines"),
        ("write_file", json!({"path": "dir/a"}), "`content` is missing"),
        ("write_file", json!({"path": "pipe", "content": "x"}), "pipe, socket or device"),
        ("write_file", json!({"path": "dir/a/b", "content": "x"}), "Not a directory"),
        ("patch", replace("dir/a", "x", "y"), "lines 1 and 2"),
        ("patch", json!({"path": "dir/a", "old_string": "x"}), "new_string"),
        ("patch", patch("*** Delete File: dir"), "is a folder"),
        ("patch", patch("*** Add File: dir/a\n+y"), "exists already"),
        ("search_files", json!({"pattern": "f("}), "not a regular expression"),
        ("search_files", json!({"pattern": "x", "path": "pipe"}), "pipe, socket or device"),
    ] {
        assert_contains(agent.call(tool, arguments)["error"].text(), expected);
    }
    assert_eq!(names(&hermes), ["dir", "loop", "pipe"]);
    assert_eq!(hermes.read("dir/a"), "x\nx\n");
}

#[test]
fn large_and_binary_files_give_results_within_the_limit_that_say_how_to_read_on() {
    let hermes = Hermes::new(scripted_calls);
    hermes.write("wide", format!("{}\n", "\"🙂".repeat(100)).repeat(300));
    hermes.write("minified", "x".repeat(4 << 20) + "needle");
    hermes.write("logo.png", b"\x89PNG\0needle");
    let mut agent = ScriptedAgent::new(&hermes);
    for (tool, mut arguments) in [
        ("read_file", json!({"path": "wide"})),
        ("search_files", json!({"pattern": "🙂", "limit": 1000})),
    ] {
        let (mut lines, mut pages) = (0, 0);
        loop {
            let page = agent.call(tool, arguments.clone());
            assert!(page.to_string().len() <= LIMIT);
            lines += page["content"]
                .as_str()
                .map_or_else(|| page["matches"].items().len(), |text| text.lines().count());
            pages += 1;
            let Some(offset) = next_offset(&page) else { break };
            arguments["offset"] = offset.into();
        }
        assert!(lines == 300 && pages > 1, "{tool}: {lines} lines in {pages} pages");
    }
    assert_contains(read(&mut agent, "minified")["content"].text(), "line cut");
    assert_eq!(read(&mut agent, "logo.png")["is_image"], true);
    let found = agent.call("search_files", json!({"pattern": "needle"}));
    assert_eq!(found["matches"].column("path"), ["minified"]);
    assert!(found["matches"][0]["content"].text().ends_with("xneedle"));
}

#[test]
fn a_change_keeps_the_mode_the_link_the_line_ends_and_the_byte_order_mark() {
    let hermes = Hermes::new(scripted_calls);
    hermes.write("real", "\u{feff}a\r\nb\r\n");
    fs::set_permissions(hermes.project.join("real"), Permissions::from_mode(0o750)).unwrap();
    symlink("real", hermes.project.join("link")).unwrap();
    let mut agent = ScriptedAgent::new(&hermes);

    agent.call("write_file", json!({"path": "link", "content": "c\nd\n"}));
    agent.call("patch", replace("link", "c\nd", "c\nd\ne"));
    assert!(hermes.project.join("link").is_symlink());
    agent.call(
        "patch",
        patch("*** Delete File: link\n*** Update File: real\n*** Move to: moved\n-e\n+f"),
    );

    assert_eq!(names(&hermes), ["moved"]);
    assert_eq!(hermes.read("moved"), "\u{feff}c\r\nd\r\nf\r\n");
    assert_eq!(mode(&hermes, "moved"), 0o750);
}

#[test]
fn a_patch_of_several_files_applies_whole_or_not_at_all() {
    let hermes = Hermes::new(scripted_calls);
    hermes.write("a", "1\n");
    hermes.write("b", "2\n");
    let mut agent = ScriptedAgent::new(&hermes);
    let good = "*** Update File: a\n-1\n+one\n*** Delete File: b\n*** Add File: new/c\n+3";
    // One fails in the draft, one as it is written, and one at its rename, when others are made.
    let too_long = format!("*** Add File: other/{}\n+4", "n".repeat(300));
    for bad in ["*** Update File: a\n-9\n+8", &too_long, "*** Add File: new\n+4"] {
        let result = agent.call("patch", patch(&format!("{good}\n{bad}")));
        assert_contains(result["error"].text(), "nothing was changed");
        assert_eq!(names(&hermes), ["a", "b"]);
        assert_eq!(hermes.read("a"), "1\n");
    }
    let result = agent.call("patch", patch(good));
    assert_eq!(result["files_created"], json!([hermes.project.join("new/c")]));
    assert_eq!(result["files_deleted"], json!([hermes.project.join("b")]));
    assert_eq!(names(&hermes), ["a", "new"]);
    assert_eq!([hermes.read("a"), hermes.read("new/c")], ["one\n", "3\n"]);
}

#[test]
fn agents_that_patch_one_file_at_once_lose_no_edit() {
    const AGENTS: usize = 24;
    let gate = Gate::new();
    let hermes = Hermes::with_config("delegation: {max_concurrent_children: 24}", {
        let gate = gate.clone();
        move |request| scripted_calls(request).after(&gate)
    });
    let lines = |word: &str| (0..AGENTS).map(|at| format!("{word} {at};\n")).collect::<String>();
    hermes.write("shared", lines("old"));
    symlink("shared", hermes.project.join("alias")).unwrap();
    let goal = |at: usize| {
        let path = ["shared", "alias"][at % 2];
        call_prompt("patch", replace(path, &format!("old {at};"), &format!("new {at};")))
    };
    let goals: Vec<_> = (0..AGENTS).map(goal).collect();
    let mut rpc = hermes.rpc();
    let session = rpc.session();
    let ids = rpc.spawn(&session, &goals.iter().map(String::as_str).collect::<Vec<_>>());
    gate.wait_reached(AGENTS);
    gate.open();
    for id in ids {
        rpc.wait_ended(&id);
    }
    assert_eq!(hermes.read("shared"), lines("new"));
}

#[test]
fn a_search_skips_what_is_ignored_or_hidden_unless_it_is_named() {
    let hermes = Hermes::new(scripted_calls);
    hermes.write(".gitignore", "target/\n*.log\n!keep.log\n");
    for path in
        [".git/x", ".ci/run", "target/out.rs", "src/a.rs", "src/b.py", "src/x.log", "src/keep.log"]
    {
        hermes.write(path, "before\nhit\nafter\nhit\n");
    }
    mkfifo(&hermes.project.join("src/.ignore"), Mode::S_IRWXU).unwrap();
    symlink("..", hermes.project.join("src/up")).unwrap();
    let mut agent = ScriptedAgent::new(&hermes);
    let sources = ["src/a.rs", "src/b.py", "src/keep.log"];
    for (mut arguments, expected) in [
        (json!({"pattern": "hit"}), &sources[..]),
        (json!({"pattern": "hit", "path": "src"}), &sources),
        (json!({"pattern": "hit", "path": "target"}), &["target/out.rs"]),
        (json!({"pattern": "hit", "path": ".ci"}), &[".ci/run"]),
        (json!({"pattern": "hit", "file_glob": "*.{rs,py}"}), &sources[..2]),
        (json!({"pattern": "*", "target": "files"}), &sources),
        (json!({"pattern": "**/*.rs", "target": "files"}), &["src/a.rs"]),
        (json!({"pattern": "keep", "target": "files"}), &["src/keep.log"]),
        (json!({"pattern": ".gitignore", "target": "files"}), &[".gitignore"]),
    ] {
        arguments["output_mode"] = "files_only".into();
        assert_eq!(
            agent.call("search_files", arguments.clone())["files"],
            json!(expected),
            "{arguments}"
        );
    }
    let left_out = "ignored or hidden, unless given as path: .ci/, target/; \
                    links to folders, unless given as path: src/up";
    let counted = json!({"pattern": "hit", "file_glob": "*.py", "output_mode": "count"});
    assert_eq!(
        agent.call("search_files", counted),
        json!({"total_count": 2, "counts": {"src/b.py": 2}, "left_out": left_out})
    );
    let around = agent.call(
        "search_files",
        json!({"pattern": "hit", "path": "src/a.rs", "context": 1, "limit": 1}),
    );
    assert_eq!(around["matches"].column("content"), ["before", "hit", "after"]);
}

#[test]
fn the_homes_keys_are_not_read_by_any_name() {
    let hermes = Hermes::new(scripted_calls);
    let other = hermes.home.join("profiles/other/.env");
    for path in [hermes.home.join(".env"), hermes.home.join("auth.json"), other.clone()] {
        hermes.write(path, "NOTE=not-for-models\n");
    }
    symlink(hermes.home.join(".env"), hermes.project.join("soft")).unwrap();
    fs::hard_link(hermes.home.join("auth.json"), hermes.project.join("hard")).unwrap();
    let mut agent = ScriptedAgent::new(&hermes);
    for path in ["~/.hermes/.env", "soft", "hard", other.to_str().unwrap()] {
        assert_contains(read(&mut agent, path)["error"].text(), "own keys");
    }
    for (path, glob) in [(".", "*"), ("~/.hermes", "*"), ("~", ".env")] {
        let search = json!({"pattern": "for.models", "path": path, "file_glob": glob});
        assert_eq!(agent.call("search_files", search)["total_count"], 0);
    }
}

#[test]
fn a_masked_secret_is_never_written_back() {
    let hermes = Hermes::new(scripted_calls);
    hermes.write("settings", format!("key = {KEY}\nport = 1\n"));
    let mut agent = ScriptedAgent::new(&hermes);
    assert_eq!(read(&mut agent, "settings")["content"], "1|key = [redacted:api_key]\n2|port = 1");

    let rewrite = json!({"path": "settings", "content": "key = [redacted:jwt]\nport = 2\n"});
    assert_contains(agent.call("write_file", rewrite)["error"].text(), "stands for a secret");
    let patched = agent.call("patch", replace("settings", "port = 1", "port = 2"));
    assert_contains(patched["diff"].text(), "key = [redacted:api_key]");
    assert_eq!(hermes.read("settings"), format!("key = {KEY}\nport = 2\n"));
}

#[test]
fn reading_and_searching_the_home_leaves_the_journal_its_locks() {
    let hermes = Hermes::new(scripted_calls);
    let mut agent = ScriptedAgent::with(&hermes, json!({"approval_policy": "allow"}));
    let journal = hermes.home.join("sessions/journal.db");
    symlink(&journal, hermes.project.join("AGENTS.md")).unwrap();
    for suffix in ["", "-wal", "-shm"] {
        let file = format!("{}{suffix}", journal.display());
        let (soft, hard) = (format!("soft{suffix}/.gitignore"), format!("hard{suffix}"));
        fs::create_dir(hermes.project.join(&soft).parent().unwrap()).unwrap();
        symlink(&file, hermes.project.join(&soft)).unwrap();
        fs::hard_link(&file, hermes.project.join(&hard)).unwrap();
        for path in [&file, &soft, &hard] {
            for (tool, arguments) in [
                ("read_file", json!({"path": path})),
                ("search_files", json!({"path": path, "pattern": "."})),
                ("write_file", json!({"path": path, "content": ""})),
                ("patch", replace(path, "SQLite", "x")),
            ] {
                assert_contains(agent.call(tool, arguments)["error"].text(), "live journal");
            }
        }
    }
    for path in [".", "~/.hermes"] {
        assert!(
            agent.call("search_files", json!({"pattern": "SQLite", "path": path}))["error"]
                .is_null()
        );
    }

    // Had the daemon lost its locks, this reader would delete the WAL as it closes.
    let check = || {
        let outside = rusqlite::Connection::open(&journal).unwrap();
        outside.query_row("PRAGMA integrity_check", [], |row| row.get::<_, String>(0)).unwrap()
    };
    assert_eq!(check(), "ok");
    assert!(hermes.home.join("sessions/journal.db-wal").exists());
    agent.rpc.turn(&agent.session, "written after the reader left");
    hermes.crash_and_restart();

    let mut rpc = hermes.rpc();
    rpc.subscribe(&agent.session, 0);
    rpc.turn(&agent.session, "still there?");
    let history = hermes.model.last(&agent.name);
    assert_eq!((history.results().len(), history.times_told("after the reader left")), (38, 1));
    assert_eq!(check(), "ok");
}
