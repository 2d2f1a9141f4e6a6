//! Commands may use a secret, and no model, journal, event, log or export gets it.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use crate::support::*;

const BEGIN: &str = concat!("-----BEGIN OPENSSH ", "PRIVATE KEY-----");
const END: &str = concat!("-----END OPENSSH ", "PRIVATE KEY-----");

fn files_that_hold(folder: &Path, text: &str) -> Vec<String> {
    let mut grep = std::process::Command::new("grep");
    grep.args(["-rlaF", "-e", text]).arg(folder).run().stdout.lines().map(String::from).collect()
}

fn unpacked_export(hermes: &Hermes) -> std::path::PathBuf {
    let (archive, folder) = (hermes.scratch("export.tar.gz"), hermes.scratch("export"));
    hermes.run(&["profile", "export", "-o", archive.to_str().unwrap()]).ok();
    fs::create_dir_all(&folder).unwrap();
    hermes.program("tar").arg("-xf").arg(&archive).arg("-C").arg(&folder).run().ok();
    folder
}

#[test]
fn secrets_planted_in_every_source_stay_out_of_a_mixed_load() {
    let mut random = fastrand::Rng::with_seed(19);
    let planted: [String; 13] =
        std::array::from_fn(|_| (0..47).map(|_| random.alphanumeric()).chain(['7']).collect());
    let [shell, own, other, inline, login, project, nested, ssh, pem, token, url, exported, pasted] =
        &planted;
    let files = [
        "~/.hermes/profiles/work/config.yaml",
        ".env",
        "api/.env.production",
        "~/.ssh/id_ed25519",
        "deploy.pem",
        "notes.txt",
    ];
    let mut calls = vec![
        shell_call("env; cat ~/.hermes/.env ~/.hermes/profiles/work/{.env,auth.json}"),
        shell_call("grep -rn . . ~/.ssh; tail -n 2 ~/.ssh/id_ed25519"),
        shell_call("for i in {1..2000}; do echo $DEPLOY_TOKEN; done"),
        shell_call("export SESSION_TOKEN=$(rev <../reversed); env"),
        ("search_files", json!({"pattern": "7"})),
        (
            "patch",
            json!({"path": "deploy.pem", "old_string": format!("{BEGIN}\nx"), "new_string": "y"}),
        ),
        (
            "execute_code",
            json!({"code": "import os\nprint(dict(os.environ), repr(open('deploy.pem').read()))"}),
        ),
    ];
    for file in files {
        let size = random.usize(1..30);
        let in_pieces = format!("split -b {size} --filter 'cat; sleep 0.002' {file}");
        calls.extend([
            shell_call(&in_pieces),
            (
                "terminal",
                json!({"command": in_pieces, "background": true, "notify_on_complete": true}),
            ),
            ("read_file", json!({"path": file})),
            ("read_file", json!({"path": file, "offset": 2})),
        ]);
    }
    random.shuffle(&mut calls);
    calls.push(shell_call("echo $SESSION_TOKEN; printf %s $DEPLOY_TOKEN >../used"));
    let hermes = Hermes::new(move |request| match (request.is("child"), request.step()) {
        (_, 0) => {
            calls.iter().fold(Reply::text(""), |reply, (tool, with)| reply.and_call(tool, with))
        }
        (false, 1) => Reply::delegate(json!({"goal": "child"})),
        _ => Reply::text("done"),
    });
    let work = hermes.home.join("profiles/work");
    hermes.write(hermes.home.join(".env"), format!("AWS_SECRET_ACCESS_KEY={own}\n"));
    hermes.write(work.join(".env"), format!("\u{feff}not a line\r\nOPENAI_API_KEY={other}\r\n"));
    hermes.write(work.join("config.yaml"), format!("model:\n  api_key: {inline}\n"));
    hermes.write(work.join("auth.json"), json!({"nous": {"access_token": login}}).to_string());
    hermes.write(".env", format!("PORT=1\nSTRIPE={project}\n"));
    hermes.write("api/.env.production", format!("A=1\nexport DB_PASS = '{nested}'\n"));
    hermes.write(hermes.user_home.join(".ssh/id_ed25519"), format!("{BEGIN}\n{ssh}\n{END}\n"));
    hermes.write("deploy.pem", format!("{BEGIN}\n{pem}\n{END}\n"));
    hermes.write("notes.txt", format!("a\nghp_{token} postgres://app:{url}@db/app\n"));
    hermes.write("../reversed", String::from_iter(exported.chars().rev()));
    hermes.write("AGENTS.md", format!("Deploy with ghp_{token}.\n"));

    let mut run = hermes.command(&["-z", &format!("try glpat-{pasted}"), "--yolo", "--json"]);
    let session =
        run.env("DEPLOY_TOKEN", shell).env("STRIPE", project).run().exits(0).json()["session_id"]
            .take();
    assert_eq!(&hermes.read("../used"), shell);

    let sent = String::from_iter(hermes.model.requests().iter().map(|it| it.body.to_string()));
    for name in
        ["DEPLOY_TOKEN", "STRIPE", "DB_PASS", "SESSION_TOKEN", "private-key", "url-password"]
    {
        assert_contains(&sent, &format!("[redacted:{name}]"));
    }
    let events = hermes.run(&["logs", session.text(), "--json"]).ok();
    let exports =
        [&["sessions", "export"][..], &["report", "--html", "-"]].map(|args| hermes.run(args).ok());
    let export = unpacked_export(&hermes);
    for (index, secret) in planted.iter().enumerate() {
        for part in [&secret[..12], &secret[36..]] {
            for text in [&sent, &events].into_iter().chain(&exports) {
                let around = text
                    .find(part)
                    .map(|at| &text[text.floor_char_boundary(at.saturating_sub(200))..at]);
                assert_eq!(around, None, "secret {index}");
            }
            assert_eq!(files_that_hold(&export, part), [""; 0], "secret {index}");
            let mut held = files_that_hold(&hermes.home, part);
            // Secrets may be only where they were planted, and in the private snapshots that undo
            // uses.
            held.retain(|file| {
                !["/.hermes/.env", "/profiles/work/", "/sessions/changes/"]
                    .iter()
                    .any(|it| file.contains(it))
            });
            assert_eq!(held, [""; 0], "secret {index}");
        }
    }
}

fn shell_call(command: &str) -> (&'static str, Value) {
    ("terminal", json!({"command": command}))
}

#[test]
fn an_edit_of_a_file_with_secrets_keeps_the_real_values() {
    let hermes = Hermes::new(scripted_calls);
    let key = format!("{BEGIN}\n{}\n{}\n{END}\n", "Ab1".repeat(20), "Cd2".repeat(5));
    let real = |port: u32| format!("API_TOKEN=abc-0123456789\r\nDB=pg://app:hunter2@db:{port}\r\n");
    hermes.write(".env", real(1));
    hermes.write("key.txt", &key);
    let mut agent = ScriptedAgent::new(&hermes);
    let mut shown = |path: &str| {
        let page = agent.call("read_file", json!({"path": path}))["content"].take();
        String::from_iter(page.text().lines().flat_map(|line| [&line[2..], "\n"]))
    };
    let (env, masked_key) = (shown(".env"), shown("key.txt"));
    assert_eq!(env, "API_TOKEN=[redacted:API_TOKEN]\nDB=pg://app:[redacted:url-password]@db:1\n");

    agent.call("write_file", json!({"path": ".env", "content": env.replace(":1", ":2")}));
    assert_eq!(hermes.read(".env"), real(2));
    let [old, new] = [2, 3].map(|port| format!("[redacted:url-password]@db:{port}"));
    agent.call("patch", json!({"path": ".env", "old_string": old, "new_string": new}));
    assert_eq!(hermes.read(".env"), real(3));
    agent
        .call("write_file", json!({"path": "key.txt", "content": format!("# ours\n{masked_key}")}));
    assert_eq!(hermes.read("key.txt"), format!("# ours\n{key}"));

    let by_command = agent.call("terminal", json!({"command": format!("echo '{env}' >.env")}));
    assert_contains(by_command["error"].text(), "stands for a secret");
    let copied = agent.call("write_file", json!({"path": "copy", "content": env}));
    assert_contains(copied["warning"].text(), "written as it stands");
    let beside = agent.call("write_file", json!({"path": ".env.new", "content": env}));
    assert_contains(beside["error"].text(), "copy the file with cp");
    let inside = agent.call(
        "patch",
        json!({"path": ".env", "old_string": "abc", "new_string": "x", "replace_all": true}),
    );
    assert_contains(inside["error"].text(), "not in the file");
    assert_eq!(hermes.read(".env"), real(3));
}

#[test]
fn a_secret_is_known_from_the_step_after_it_is_saved_and_after_its_file_is_gone() {
    let hermes = Hermes::new(|request| match request.step() {
        0 => Reply::shell("printf 'DB_PASSWORD=%s\\n' purple-elephant-$((6*7)) >.env"),
        1 => Reply::shell("mv .env old"),
        2 => Reply::shell("cut -d= -f2 old"),
        _ => Reply::text("done"),
    });
    hermes.run(&["-z", "go", "--yolo"]).ok();
    assert_eq!(hermes.model.last("go").last_result()["output"], "[redacted:DB_PASSWORD]");
}

#[test]
fn a_password_that_is_only_the_name_of_the_database_garbles_nothing() {
    let hermes = Hermes::new(scripted_calls);
    hermes.write(".env", "DB_NAME=shop_backend\nDB_PASSWORD=shop_backend\n");
    let said = ScriptedAgent::new(&hermes)
        .call("terminal", json!({"command": "echo import shop_backend"}));
    assert_eq!(said["output"], "import shop_backend");
}

#[test]
fn a_check_that_holds_a_secret_is_refused() {
    let hermes = Hermes::new(|_| Reply::text("done"));
    let refusal = hermes.run(&["spawn", "go", "--check", "psql pg://app:hunter2@db"]).fails(1);
    assert_contains(&refusal, "holds a secret (url-password)");
    assert!(hermes.model.requests().is_empty());
}

#[test]
fn a_context_file_that_links_out_of_the_project_is_not_sent() {
    let hermes = Hermes::new(|_| Reply::text("done"));
    let outside = hermes.user_home.join("private");
    hermes.write(outside.join("rules/a.mdc"), "my diary");
    hermes.write("docs/rules.md", "the project's rules");
    symlink(outside.join("rules/a.mdc"), hermes.project.join("AGENTS.md")).unwrap();
    symlink(&outside, hermes.project.join(".cursor")).unwrap();
    hermes.run(&["-z", "first"]).ok();
    assert_lacks(&hermes.model.last("first").system, "my diary");
    assert_contains(&hermes.model.last("first").system, "AGENTS.md is left out");
    symlink("docs/rules.md", hermes.project.join("CLAUDE.md")).unwrap();
    hermes.run(&["-z", "second"]).ok();
    assert_contains(&hermes.model.last("second").system, "the project's rules");
}

#[test]
fn an_export_masks_what_became_a_secret_later_and_holds_nothing_unseen() {
    let hermes = Hermes::new(|request| match request.step() {
        0 => Reply::call("write_file", json!({"path": "unread", "content": "new"})),
        _ => Reply::text("done"),
    });
    let later = "zebra-quartz-0815";
    hermes.write("unread", "no model saw this");
    hermes.write(hermes.home.join("SOUL.md"), format!("You maintain customer-portal. {later}"));
    // The text is long enough to cross the journal's pages, after a start that the title takes.
    hermes.run(&["-z", &("note ".repeat(50) + &format!("{later} ").repeat(2000))]).ok();
    hermes.run(&["sessions", "search", "zebra"]).ok();
    hermes.write(
        hermes.home.join(".env"),
        format!("JIRA_PROJECT_KEY=customer-portal\nMY_TOKEN={later}\n"),
    );

    let export = unpacked_export(&hermes);
    for text in ["zebra", "quartz", "no model saw this"] {
        assert_eq!(files_that_hold(&export, text), [""; 0], "{text}");
    }
    let soul = hermes.read(export.join("default/SOUL.md"));
    assert_eq!(soul, "You maintain customer-portal. [redacted:MY_TOKEN]");
    let again =
        hermes.json(&["profile", "export", "-o", hermes.scratch("b.tgz").to_str().unwrap()]);
    for name in [".env", "/replaced", "sessions/changes"] {
        assert_contains(&again["left_out"].to_string(), name);
    }
}

#[test]
fn a_deleted_session_is_gone_from_the_disk_and_its_space_is_reclaimed() {
    let hermes = Hermes::new(|request| {
        Reply::text(match request.is("stays") {
            true => "fine".into(),
            false => "walrus ".repeat(200_000),
        })
    });
    hermes.run(&["-z", "stays"]).ok();
    let chat = hermes.terminal(&["chat", "-t", "todo"]);
    chat.wait_for("test-model");
    chat.enter("/title narwhal");
    eventually("the line to be remembered", || {
        !files_that_hold(&hermes.home, "+/title narwhal").is_empty()
    });
    drop(chat);
    let long = hermes.json(&["-z", "my pin is xylophone"])["session_id"].take();
    hermes.run(&["sessions", "search", "xylophone"]).ok();
    let typed = hermes.json(&["sessions", "search", "narwhal"])["sessions"][0]["session_id"].take();

    hermes.run(&["sessions", "delete", long.text(), typed.text(), "--yes"]).ok();
    for word in ["walrus", "xylophone", "narwhal"] {
        assert_eq!(files_that_hold(&hermes.home, word), [""; 0], "{word}");
    }
    let size =
        |name: &str| hermes.home.join("sessions").join(name).metadata().map_or(0, |it| it.len());
    assert!(size("journal.db") + size("journal.db-wal") < 1 << 20);
    assert_eq!(hermes.json(&["sessions", "search", "fine"])["sessions"].items().len(), 1);
}

#[test]
fn a_journal_of_the_first_release_is_rewritten_at_its_first_deletion() {
    let hermes = Hermes::new(|_| Reply::text("walrus ".repeat(200_000)));
    let session = hermes.json(&["-z", "go"])["session_id"].take();
    hermes.run(&["daemon", "stop"]).ok();
    let journal = hermes.home.join("sessions/journal.db");
    let as_released = "PRAGMA auto_vacuum = NONE; VACUUM;
        CREATE TABLE freed AS SELECT message FROM messages; DROP TABLE freed";
    rusqlite::Connection::open(&journal).unwrap().execute_batch(as_released).unwrap();
    hermes.start_daemon();
    hermes.run(&["sessions", "delete", session.text(), "--yes"]).ok();
    assert_eq!(files_that_hold(&hermes.home, "walrus"), [""; 0]);
    assert!(journal.metadata().unwrap().len() < 1 << 20);
}

#[test]
fn a_report_is_private_even_where_an_open_file_was() {
    let hermes = Hermes::new(|_| Reply::text("done"));
    hermes.run(&["-z", "go"]).ok();
    hermes.write("old.html", "");
    for name in ["old.html", "new.html"] {
        hermes.run(&["report", "--html", name]).ok();
        assert_eq!(
            hermes.project.join(name).metadata().unwrap().permissions().mode() & 0o777,
            0o600
        );
    }
}

#[test]
fn a_secret_is_masked_in_the_very_command_that_exports_it() {
    let hermes = Hermes::new(scripted_calls);
    let goal = calls_prompt(&[shell(
        "export LATE_TOKEN=purple-elephant-$((6*7)); echo $LATE_TOKEN; seq 50000; echo $LATE_TOKEN",
    )]);
    hermes.run(&["-z", &goal, "--yolo"]).ok();
    let result = hermes.model.last(&goal).last_result();
    assert_eq!(result["output"].text().matches("[redacted:LATE_TOKEN]").count(), 2);
    assert_eq!(files_that_hold(&hermes.home, "elephant-42"), [""; 0]);
}

#[test]
fn logins_and_the_arguments_of_servers_are_secrets() {
    let config =
        "mcp_servers:\n  db: {enabled: false, command: db, args: [--api-key, 0ption-value-4711]}\n";
    let hermes = Hermes::with_config(config, scripted_calls);
    let logins = "echo machine h password n3trc-value-4711 >~/.netrc; echo h:1:d:u:pgp4ss-value-4711 >~/.pgpass";
    hermes.program("sh").args(["-c", logins]).run().ok();
    let goal = calls_prompt(&[shell("cat ~/.netrc ~/.pgpass ~/.hermes/config.yaml")]);
    hermes.run(&["-z", &goal, "--yolo"]).ok();
    let output = hermes.model.last(&goal).last_result()["output"].take();
    assert_contains(output.text(), "[--api-key, [redacted:api_key]]");
    assert_lacks(output.text(), "-4711");
    assert_eq!(files_that_hold(&unpacked_export(&hermes), "-4711"), [""; 0]);
}

#[test]
fn a_secret_that_was_only_in_a_shell_stays_masked_after_a_crash_and_in_an_export() {
    let (gate, secret) = (Gate::new(), "walrus-tango-4711");
    let held = gate.clone();
    let hermes = Hermes::new(move |request| match request.step() {
        0 if request.is("again") => Reply::shell("true"),
        0 => Reply::shell("echo $DEPLOY_TOKEN | tee note ~/.hermes/MEMORY.md"),
        1 => Reply::shell("cat note; split -b 3 --filter 'cat; sleep 0.002' note").after(&held),
        _ => Reply::text("done"),
    });
    let mut spawn = hermes.command(&["spawn", "go", "--yolo"]);
    let spawned = spawn.env("DEPLOY_TOKEN", secret).run().ok();
    hermes.model.wait_for(|request| request.step() == 1);
    hermes.crash_and_restart();
    gate.open();
    hermes.wait(spawned.split(' ').next().unwrap());
    let output = hermes.model.last("go").last_result()["output"].take();
    assert_eq!(output, "[redacted:DEPLOY_TOKEN]\n[redacted:DEPLOY_TOKEN]");
    let in_another_session = ["-z", "again", "--yolo"];
    hermes.run(&in_another_session).ok();
    assert_eq!(hermes.model.last("again").last_result()["output"], output);
    let export = unpacked_export(&hermes);
    assert_eq!(hermes.read(export.join("default/MEMORY.md")), "[redacted:DEPLOY_TOKEN]\n");
    assert_eq!(files_that_hold(&export, "\"digest\""), [""; 0]);
}

#[test]
fn files_with_secrets_are_known_wherever_a_call_names_them() {
    let hermes = Hermes::new(scripted_calls);
    let line = "Ab1".repeat(20);
    hermes.write("certs/server.key", format!("{BEGIN}\n{line}\n{END}\n"));
    hermes.write(".env", "PG='host=db password=amber-falcon-77 user=app'\n");
    let mut agent = ScriptedAgent::new(&hermes);
    let mut output =
        |command: &str| agent.call("terminal", json!({"command": command}))["output"].take();
    assert_eq!(output("tail -n 2 certs/* | head -n 1"), "[redacted:private-key]");
    assert_eq!(output("echo amber-falcon-$((7*11))"), "[redacted:PG]");
    for file in ["../other/.env", "new/.env"] {
        hermes.write(file, format!("DB_PASS=purple-elephant-{}\n", file.len()));
    }
    assert_eq!(output("source ../other/.env; echo $DB_PASS"), "[redacted:DB_PASS]");
    assert_eq!(output("cd new && cut -d= -f2 .env"), "[redacted:DB_PASS]");
    for (file, word) in [("../a", "red"), ("../b", "green"), ("../far/x.env", "blue")] {
        hermes.write(file, format!("MY_PASS='{word}/horse battery!'\n"));
    }
    let masked = "MY_PASS='[redacted:MY_PASS]'";
    assert_eq!(output("cp ../../a .env.local; cat .env.local"), masked);
    output("mkdir s; cp ../../b s/.env");
    assert_eq!(output("grep -rh PASS s"), masked);
    assert_eq!(output("cat ../../far/*.env"), masked);
    assert_eq!(output("echo green/horse%$((4*5))battery%21"), "[redacted:MY_PASS]");
}

#[test]
fn a_script_that_writes_back_what_it_read_keeps_the_secrets() {
    let hermes = Hermes::with_config("approvals: {mode: off}", scripted_calls);
    hermes.write(".env", "API_TOKEN=abc-0123456789\n");
    let code = "from hermes_tools import read_file\n\
                text = read_file('.env')['content'].split('|', 1)[1]\n\
                open('.env', 'w').write('# ours\\n' + text.strip())\n\
                print(text)";
    let result = ScriptedAgent::new(&hermes).call("execute_code", json!({"code": code}));
    assert_eq!(result["output"], "API_TOKEN=[redacted:API_TOKEN]");
    assert_eq!(hermes.read(".env"), "# ours\nAPI_TOKEN=abc-0123456789");
}

#[test]
fn a_file_with_secrets_that_a_call_makes_is_known_to_the_later_steps_of_its_turn() {
    let hermes = Hermes::new(|request| match request.step() {
        0 => Reply::shell("mkdir s; cp ../seed s/.env"),
        1 => Reply::shell("grep -rh PASS s"),
        _ => Reply::text("done"),
    });
    hermes.write("../seed", "MY_PASS='red/horse battery!'\n");
    hermes.run(&["-z", "go", "--yolo"]).ok();
    assert_eq!(hermes.model.last("go").last_result()["output"], "MY_PASS='[redacted:MY_PASS]'");
}
