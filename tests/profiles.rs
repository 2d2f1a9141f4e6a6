//! `hermes profile`, and what one profile can see of another.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use crate::support::*;

const TOKEN: &str = "123456:token-of-the-first-profile";

fn user() -> Hermes {
    Hermes::new(|_| Reply::text("done"))
}

#[track_caller]
fn create(hermes: &Hermes, args: &[&str]) -> PathBuf {
    hermes.json(&[&["profile", "create"], args].concat())["path"].text().into()
}

#[track_caller]
fn listed(hermes: &Hermes, field: &str) -> Value {
    hermes.json(&["profile", "list"])["profiles"].column(field).into()
}

fn bin(hermes: &Hermes, name: &str) -> PathBuf {
    hermes.user_home.join(".local/bin").join(name)
}

/// Every file and link below a folder but the skills, sorted.
fn files(hermes: &Hermes, folder: &Path) -> Vec<String> {
    let mut find = hermes.program("find");
    find.arg(folder).args(["!", "-type", "d", "!", "-path", "*/skills/*", "-printf", "%P\n"]);
    let mut names: Vec<String> = find.run().ok().lines().map(str::to_owned).collect();
    names.sort();
    names
}

fn write_all(hermes: &Hermes, home: &Path, names: &str) {
    names.split_whitespace().for_each(|name| hermes.write(home.join(name), format!("# {name}")));
}

#[test]
fn a_profile_is_selected_by_flag_then_variable_then_the_active_one() {
    let hermes = user();
    let [a, b] = ["a", "b"].map(|name| create(&hermes, &[name]));
    let selected = |args: &[&str], home: &Path| {
        let mut command = hermes.command(&[&["config", "path"], args].concat());
        PathBuf::from(command.env("HERMES_HOME", home).run().ok().trim())
            .parent()
            .unwrap()
            .to_owned()
    };
    assert_eq!(selected(&[], &hermes.home), hermes.home);
    hermes.run(&["profile", "use", "A"]).ok();
    assert_eq!(selected(&[], &hermes.home), a);
    assert_eq!(selected(&[], &b), b);
    assert_eq!(selected(&["--profile=default"], &b), hermes.home);
    assert_eq!(listed(&hermes, "active"), json!([false, true, false]));
    assert_contains(&hermes.run(&["-p", "c", "config", "path"]).fails(1), "no profile `c`");

    fs::remove_dir_all(&a).unwrap();
    assert_contains(&hermes.run(&["config", "path"]).fails(1), "profile use default");
    assert_eq!(listed(&hermes, "name"), json!(["default", "b"]));
    hermes.run(&["profile", "use", "default"]).ok();
    assert!(!hermes.home.join("active_profile").exists());
    assert!(!hermes.home.join("run").exists(), "a daemon was started");
}

#[test]
fn a_new_profile_is_private_and_has_the_bundled_skills_unless_told_otherwise() {
    let hermes = user();
    let full = create(&hermes, &["full", "--description", "Reviews: all of them"]);
    let bare = create(&hermes, &["bare", "--no-skills", "--no-alias"]);
    let shown = hermes.json(&["profile", "show", "full"]);
    assert!(shown["skills"].as_u64().unwrap() > 0);
    assert_eq!(
        (&shown["description"], &shown["model"]),
        (&json!("Reviews: all of them"), &Value::Null)
    );
    assert_eq!(fs::metadata(full).unwrap().permissions().mode() & 0o777, 0o700);
    assert_eq!(files(&hermes, &bare), [".env", ".no-bundled-skills"]);
    assert_eq!(hermes.json(&["profile", "show", "bare"])["skills"], 0);
    assert_eq!(listed(&hermes, "alias"), json!([null, null, "full"]));
}

#[test]
fn bad_reserved_and_taken_names_are_refused() {
    let hermes = user();
    create(&hermes, &["work"]);
    for name in
        ["", "../x", "a b", ".hidden", "_a", "é", &"a".repeat(65), "default", "sudo", "Work"]
    {
        hermes.run(&["profile", "create", name]).fails(1);
        hermes.run(&["profile", "rename", "work", name]).fails(1);
    }
    for name in ["default", "..", "work/..", "absent"] {
        hermes.run(&["profile", "delete", name, "-y"]).fails(1);
    }
    assert_eq!(fs::read_dir(hermes.home.join("profiles")).unwrap().count(), 1);
}

#[test]
fn a_clone_takes_five_files_and_warns_of_a_bot_token() {
    let hermes = user();
    let source = create(&hermes, &["source"]);
    write_all(&hermes, &source, "config.yaml SOUL.md memories/MEMORY.md memories/USER.md");
    write_all(&hermes, &source, "auth.json memories/x.md skills/own/SKILL.md state.db");
    hermes.write(source.join(".env"), format!("TELEGRAM_BOT_TOKEN={TOKEN}\n"));

    let warning =
        hermes.run(&["profile", "create", "copy", "--clone-from", "source"]).exits(0).stderr;
    assert_contains(&warning, "TELEGRAM_BOT_TOKEN");
    assert_lacks(&warning, TOKEN);
    let copy = hermes.home.join("profiles/copy");
    let five = [".env", "SOUL.md", "config.yaml", "memories/MEMORY.md", "memories/USER.md"];
    assert_eq!(files(&hermes, &copy), five);
    five.iter()
        .for_each(|name| assert_eq!(hermes.read(copy.join(name)), hermes.read(source.join(name))));
    assert!(!copy.join("skills/own").exists());
}

#[test]
fn a_full_clone_leaves_out_history_and_never_copies_itself() {
    let hermes = user();
    let left_out = "state.db state.db-wal sessions/a backups/a checkpoints/a state-snapshots/a \
                    gateway.pid gateway_state.json processes.json run/a bin/a hermes-agent/a \
                    node_modules/a .worktrees/a plans/__pycache__/a";
    write_all(&hermes, &hermes.home, left_out);
    write_all(&hermes, &hermes.home, "auth.json workspace/bin/a workspace/sessions/a");
    symlink("..", hermes.home.join("workspace/up")).unwrap();
    let kept = [
        ".env",
        "auth.json",
        "config.yaml",
        "workspace/bin/a",
        "workspace/sessions/a",
        "workspace/up",
    ];
    for name in ["one", "two"] {
        assert_eq!(files(&hermes, &create(&hermes, &[name, "--clone-all"])), kept);
    }
    write_all(&hermes, &hermes.home.join("profiles/one"), "bin/tool sessions/a");
    let three = create(&hermes, &["three", "--clone-all", "--clone-from", "one"]);
    assert!(three.join("bin/tool").exists() && !three.join("sessions/a").exists());
}

#[test]
fn copied_jobs_arrive_paused_or_no_profile_appears() {
    let hermes = user();
    let (shared, jobs) = (hermes.scratch("cron"), r#"{"jobs": [{"id": "a", "enabled": true}]}"#);
    hermes.write(shared.join("jobs.json"), jobs);
    symlink(&shared, hermes.home.join("cron")).unwrap();
    let copy = create(&hermes, &["copy", "--clone-all"]);
    let copied: Value = serde_json::from_str(&hermes.read(copy.join("cron/jobs.json"))).unwrap();
    assert_eq!(
        (&copied["jobs"][0]["enabled"], copied["jobs"][0]["state"].text()),
        (&json!(false), "paused")
    );
    assert_eq!(hermes.read(shared.join("jobs.json")), jobs);

    hermes.write(shared.join("jobs.json"), "{broken");
    assert_contains(
        &hermes.run(&["profile", "create", "half", "--clone-all"]).fails(1),
        "jobs.json",
    );
    assert_eq!(fs::read_dir(hermes.home.join("profiles")).unwrap().count(), 1);
}

#[test]
fn an_alias_overwrites_nothing_and_remembers_a_custom_home() {
    let mut hermes = Hermes::unconfigured(|_| Reply::text("done"));
    hermes.home = hermes.scratch("it's my $home");
    let script = "#!/bin/sh\necho mine\nexec hermes -p work \"$@\"\n";
    hermes.write(bin(&hermes, "work"), script);
    let work = create(&hermes, &["work"]);
    for name in ["../x", "hermes", "work", "sh", "config"] {
        hermes.run(&["profile", "alias", "work", "--name", name]).fails(1);
    }
    hermes.run(&["profile", "alias", "work", "--remove"]).fails(1);
    assert_eq!(files(&hermes, &hermes.user_home), [".local/bin/work"]);

    hermes.run(&["profile", "alias", "work", "--name", "w2"]).ok();
    let mut clean_shell = hermes.program(bin(&hermes, "w2"));
    clean_shell.env_clear().env("HOME", &hermes.user_home).args(["config", "path"]);
    assert_eq!(Path::new(clean_shell.run().ok().trim()), work.join("config.yaml"));

    hermes.run(&["profile", "delete", "work", "-y"]).ok();
    assert_eq!(files(&hermes, &hermes.user_home), [".local/bin/work"]);
    assert_eq!(hermes.read(bin(&hermes, "work")), script);
}

#[test]
fn a_rename_takes_the_aliases_and_the_active_mark_along() {
    let hermes = user();
    create(&hermes, &["old", "--clone", "--no-alias"]);
    hermes.write(bin(&hermes, "old"), "#!/bin/sh\nexec /venv/bin/hermes -p old \"$@\"\n");
    hermes.run(&["profile", "alias", "old", "--name", "short"]).ok();
    hermes.run(&["profile", "use", "old"]).ok();
    hermes.run(&["profile", "rename", "old", "fresh"]).ok();

    assert_eq!(files(&hermes, &bin(&hermes, "")), ["fresh", "short"]);
    assert_eq!(hermes.json(&["profile"])["name"], "fresh");
    assert_contains(
        &hermes.program(bin(&hermes, "short")).args(["config", "path"]).run().ok(),
        "/fresh/",
    );
    hermes.command(&["profile", "delete", "fresh"]).run_with_input("fresh\n").ok();
    assert_eq!(listed(&hermes, "active"), json!([true]));
}

#[test]
fn delete_and_rename_ask_before_they_stop_live_work() {
    let gate = Gate::new();
    let held = gate.clone();
    let hermes = Hermes::new(move |_| Reply::text("done").after(&held));
    create(&hermes, &["busy", "--clone"]);
    let id = hermes.json(&["-p", "busy", "spawn", "work"])["subagent_ids"][0].text().to_owned();
    gate.wait_reached(1);
    let pid = |name| hermes.json(&["-p", name, "daemon", "status"])["pid"].as_u64().unwrap() as u32;

    assert_contains(&hermes.run(&["profile", "delete", "busy"]).fails(1), "live work");
    assert_contains(&hermes.run(&["profile", "rename", "busy", "moved"]).fails(1), "live work");
    assert_eq!(listed(&hermes, "daemon"), json!(["stopped", "running"]));

    let first = pid("busy");
    hermes.command(&["profile", "rename", "busy", "moved"]).run_with_input("y\n").ok();
    wait_gone(first);
    gate.open();
    hermes.run(&["-p", "moved", "daemon", "start"]).ok();
    assert_eq!(hermes.json(&["-p", "moved", "wait", &id])["results"][0]["summary"], "done");

    let second = pid("moved");
    hermes.run(&["profile", "delete", "moved", "--yes"]).ok();
    wait_gone(second);
    assert_eq!(fs::read_dir(hermes.home.join("profiles")).unwrap().count(), 0);
}

#[test]
fn a_gateway_counts_as_running_only_while_its_process_lives() {
    let hermes = user();
    let [python, ours, reused] = ["a", "b", "c"].map(|name| create(&hermes, &[name]));
    let latch = Latch::new();
    let script = format!("{}; true", latch.command());
    let gateway = hermes.program("bash").args(["-c", &script, "hermes", "gateway", "run"]).start();
    latch.wait_reached(1);
    let stat = hermes.read(format!("/proc/{}/stat", gateway.pid()));
    let started: u64 = stat.split(' ').nth(21).unwrap().parse().unwrap();
    let record = |home, started| {
        json!({"pid": gateway.pid(), "start_time": started, "hermes_home": home}).to_string()
    };
    let locks = hermes.user_home.join(".local/state/hermes/gateway-locks");
    hermes.write(python.join("gateway.pid"), record(&python, started));
    hermes.write(locks.join("telegram-bot-token-0.lock"), record(&ours, started));
    hermes.write(reused.join("gateway.pid"), record(&reused, started - 1));

    assert_eq!(listed(&hermes, "gateway"), json!(["stopped", "running", "running", "stopped"]));
    assert_contains(&hermes.run(&["profile", "delete", "a", "-y"]).fails(1), "gateway");
    latch.open();
    gateway.finish();
    assert_eq!(listed(&hermes, "gateway"), json!(["stopped", "stopped", "stopped", "stopped"]));
}

#[test]
fn a_suggested_command_reaches_the_profile_that_it_is_meant_for() {
    let hermes = Hermes::new(|_| Reply::error(401, "no such key"));
    create(&hermes, &["work", "--clone"]);
    create(&hermes, &["bare"]);
    let refused = hermes.run(&["-p", "work", "-z", "hello"]).fails(1);
    assert_contains(&refused, "`hermes -p work config set ");
    let unset = hermes.run(&["-p", "bare", "-z", "hello"]).fails(1);
    assert_contains(&unset, "`hermes -p bare setup`");
    assert_contains(&unset, "  hermes -p bare config set OPENAI_API_KEY");
    let started = hermes.json(&["-p", "bare", "gateway", "start"]);
    assert_contains(started["warnings"][0].text(), "`hermes -p bare config set TELEGRAM_BOT_TOKEN");

    let unknown = || hermes.run(&["-p", "default", "wait", "sa-none"]).fails(1);
    assert_contains(&unknown(), "`hermes list --all`");
    hermes.run(&["profile", "use", "work"]).ok();
    assert_contains(&unknown(), "`hermes -p default list --all`");
}

#[test]
fn a_profile_inherits_nothing_from_the_one_whose_agent_starts_it() {
    let hermes = Hermes::new(|request| match (request.goal(), request.step()) {
        ("outer", 0) => Reply::shell(
            "echo $FIRST_TOKEN; hermes -p second -z inner1; ~/.local/bin/second -z inner2; \
             HERMES_HOME=$HERMES_HOME/profiles/second hermes -z inner3",
        ),
        (_, 0) => Reply::shell("env | rev"),
        _ => Reply::text("done"),
    });
    create(&hermes, &["second", "--clone"]);
    let variables = format!("TELEGRAM_BOT_TOKEN={TOKEN}\nFIRST_TOKEN={TOKEN}2\nFIRST_USERS=42\n");
    hermes.write(hermes.home.join(".env"), variables);
    hermes.command(&["-z", "outer"]).env("FROM_SHELL", "1").run().ok();

    for goal in ["inner1", "inner2", "inner3"] {
        // The value is printed reversed, so that masking cannot hide a leak.
        let seen: String =
            hermes.model.last(goal).last_result()["output"].text().chars().rev().collect();
        assert_contains(&seen, "FROM_SHELL=1");
        assert_lacks(&seen, "FIRST_");
        assert_lacks(&seen, TOKEN);
    }
}

#[test]
fn an_export_holds_the_history_of_a_running_daemon_and_no_keys() {
    let hermes = Hermes::with_config("  # api_key: sk-the-other-one", |_| Reply::text("done"));
    let work = create(&hermes, &["work", "--clone"]);
    hermes.write(work.join(".env"), format!("TELEGRAM_BOT_TOKEN={TOKEN}\n"));
    hermes.write(work.join("logs/old.log"), format!("GET /bot{TOKEN}/getMe"));
    write_all(&hermes, &work, "auth.json workspace/.env home/.ssh/id config.yaml.bak SOUL.md");
    symlink(work.join(".env"), work.join("plans/link")).unwrap();
    let state = rusqlite::Connection::open(work.join("state.db")).unwrap();
    state.execute_batch("PRAGMA journal_mode=WAL; CREATE TABLE t AS SELECT 7 AS n").unwrap();
    hermes.run(&["-p", "work", "-z", "remember this"]).ok();

    hermes.run(&["profile", "export", "work"]).ok();
    let contents = hermes.program("tar").args(["-xzOf", "work.tar.gz"]).run().ok();
    [KEY, TOKEN, "sk-the-other-one"]
        .iter()
        .for_each(|key| assert!(!contents.contains(key), "{key}"));
    assert_contains(&hermes.run(&["profile", "import", "work.tar.gz"]).fails(1), "--name");
    hermes.run(&["profile", "import", "work.tar.gz", "--name", "back"]).ok();

    let back = hermes.home.join("profiles/back");
    let mut arrived = files(&hermes, &back);
    arrived.retain(|name| !name.starts_with("logs/") && !name.starts_with("run/"));
    assert_eq!(arrived, ["SOUL.md", "config.yaml", "sessions/journal.db", "state.db"]);
    let state = rusqlite::Connection::open(back.join("state.db")).unwrap();
    assert_eq!(state.query_row("SELECT n FROM t", [], |row| row.get::<_, i64>(0)).unwrap(), 7);
    hermes.run(&["-p", "back", "config", "set", "model.api_key", KEY]).ok();
    hermes.run(&["-p", "back", "-c", "-z", "and again"]).ok();
    assert_eq!(hermes.model.last("remember this").last_text(), "and again");
}

#[test]
fn work_exported_midway_arrives_paused_and_the_original_runs_on() {
    let latch = Latch::new();
    let command = latch.command();
    let hermes = Hermes::new(move |request| match request.step() {
        0 => Reply::shell(&command),
        _ => Reply::text("done"),
    });
    let id = hermes.spawn("work");
    let shell = latch.wait_reached(1)[0];
    hermes.run(&["profile", "export", "default"]).ok();
    hermes.run(&["profile", "import", "default.tar.gz", "--name", "copy"]).ok();

    assert_eq!(hermes.json(&["-p", "copy", "list"])["subagents"][0]["status"], "paused");
    assert!(is_alive(shell));
    latch.open();
    assert_eq!(hermes.wait(&id)["status"], "completed");
    assert_eq!(hermes.model.last("work").last_result()["exit_code"], 0);
}

#[test]
fn an_export_of_the_root_holds_no_other_profile() {
    let hermes = user();
    create(&hermes, &["other"]);
    write_all(&hermes, &hermes.home, "hermes-agent/a memories/USER.md");
    hermes.run(&["profile", "export", "default", "-o", "root.tgz"]).ok();
    hermes.run(&["profile", "import", "root.tgz", "--name", "copy"]).ok();
    assert_eq!(
        files(&hermes, &hermes.home.join("profiles/copy")),
        ["config.yaml", "memories/USER.md"]
    );
}

#[test]
fn a_bad_archive_is_refused_whole_and_writes_nothing_outside() {
    let hermes = user();
    let outside = hermes.scratch("outside");
    write_all(&hermes, &hermes.project, "p/SOUL.md q/a");
    for (make, cause) in [
        ("tar -czPf a.tgz p q/a --transform 's,^q/a,p/../../../../../outside,'".into(), "outside"),
        (format!("tar -czPf a.tgz p q/a --transform 's,^q/a,{},'", outside.display()), "outside"),
        ("tar -czf a.tgz p q".into(), "more than one top folder"),
        ("tar -czf - p | head -c -6 > a.tgz".into(), "not a whole gzip tar"),
        ("echo text > a.tgz".into(), "not a whole gzip tar"),
        ("tar -czf a.tgz p --transform s,^p,default,".into(), "reserved"),
        (format!("ln -s {} p/link; tar -czf a.tgz p", outside.display()), "link"),
    ] {
        hermes.program("sh").args(["-c", &make]).run().ok();
        assert_contains(&hermes.run(&["profile", "import", "a.tgz"]).fails(1), cause);
        assert!(!outside.exists());
        assert_eq!(fs::read_dir(hermes.home.join("profiles")).unwrap().count(), 0);
    }
}

#[test]
fn an_export_replaces_only_an_earlier_export_of_the_same_profile() {
    let hermes = user();
    create(&hermes, &["other"]);
    hermes.write("notes.txt", "precious");
    hermes.run(&["profile", "export", "other"]).ok();
    hermes.run(&["profile", "export", "other"]).ok();
    for taken in ["notes.txt", "other.tar.gz"] {
        let refusal = hermes.run(&["profile", "export", "default", "-o", taken]).fails(1);
        assert_contains(&refusal, "is no earlier export of `default`");
    }
    assert_eq!(hermes.read("notes.txt"), "precious");
}
