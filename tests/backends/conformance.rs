//! What holds on every backend. Commands keep to POSIX `sh` and BusyBox's tools.

use super::{BackendFixture, TargetSetup};
use crate::support::*;

const ODD: &str = "-it's a \"name\" $HOME `x` \\ é\nand more";

fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// A backend's own key may be there already.
fn add_to_dotenv(hermes: &Hermes, lines: &str) {
    let path = hermes.home.join(".env");
    hermes.write(&path, std::fs::read_to_string(&path).unwrap_or_default() + lines);
}

pub fn a_command_gives_its_output_and_exit_code(setup: TargetSetup) {
    let fixture = BackendFixture::new(setup, "");
    let mut agent = fixture.agent();
    let result = agent.shell("echo out; echo err >&2; printf 'no end'; exit 3");
    assert_eq!(result, json!({"output": "out\nerr\nno end", "exit_code": 3, "error": null}));
    assert_eq!(agent.output("cat; echo no input"), "no input");
    assert_eq!(agent.output(r"printf 'a\000b\377c'"), "a␀b\u{fffd}c");
    assert_ne!(agent.shell("if then")["exit_code"], 0);
    let long = format!("wc -c <<'END'\n{}\nEND", "'x".repeat(150_000));
    assert_eq!(agent.output(long).trim(), "300001");
}

pub fn each_agent_keeps_its_own_directory_and_exports(setup: TargetSetup) {
    let fixture = BackendFixture::new(setup, "");
    let mut agent = fixture.agent();
    let start = agent.output("pwd");
    agent.shell("mkdir -p a/b && cd a && export KEPT=1 DROPPED=2; PLAIN=3; exit 4");
    agent.output("unset DROPPED");
    let show = "echo $PWD:$KEPT:$DROPPED:$PLAIN";
    assert_eq!(agent.output(show), format!("{start}/a:1::"));
    let visit = agent.call("terminal", json!({"command": "pwd; cd /", "workdir": "b"}));
    assert_eq!(visit["output"], format!("{start}/a/b"));
    assert_eq!(agent.run_subagent(&[shell(show)])[0]["output"], format!("{start}:::"));
    assert_eq!(agent.output(show), format!("{start}/a:1::"));
}

pub fn odd_names_and_values_arrive_unchanged(setup: TargetSetup) {
    let fixture = BackendFixture::new(setup, "");
    let mut agent = fixture.agent();
    let odd = quoted(ODD);
    agent.output(format!("mkdir ./{odd} && cd ./{odd} && export ODD={odd}"));
    assert_eq!(agent.output(r#"printf '%s|%s' "$ODD" "${PWD##*/}""#), format!("{ODD}|{ODD}"));
    let written = agent.call("write_file", json!({"path": ODD, "content": ODD}));
    assert!(written["error"].is_null(), "{written}");
    assert_eq!(agent.output(r#"cat "./$ODD""#), ODD);
    assert_contains(agent.call("read_file", json!({"path": ODD}))["content"].text(), "and more");
}

pub fn a_command_is_not_run_once_its_directory_is_gone(setup: TargetSetup) {
    let fixture = BackendFixture::new(setup, "");
    let mut agent = fixture.agent();
    let start = agent.output("pwd");
    let removed = agent.shell("mkdir own && cd own && rmdir ../own");
    assert_contains(removed["note"].text(), &format!("the shell is now in {start}"));
    agent.output("mkdir other && cd other");
    agent.call("terminal", json!({"command": "rmdir other", "workdir": start}));
    assert_contains(agent.shell("touch astray")["error"].text(), "no longer exists");
    assert_eq!(agent.output("pwd; ! test -e astray"), start);
    let nowhere = agent.call("terminal", json!({"command": "true", "workdir": "nowhere"}));
    assert_contains(nowhere["error"].text(), "is not a directory");
}

pub fn a_child_that_holds_the_output_does_not_hold_the_call(setup: TargetSetup) {
    let fixture = BackendFixture::new(setup, "");
    let mut agent = fixture.agent();
    let (plain, detached, talker) = (Sleeper::new(), Sleeper::new(), Sleeper::new());
    assert_eq!(agent.output(format!("{plain} & echo ok")), "ok");
    assert_eq!(agent.output(format!("setsid {detached} & echo ok")), "ok");
    let talk = "for i in 1 2 3 4; do echo more; sleep 0.1; done";
    agent.output(format!("(until test -e go; do sleep 0.1; done; {talk}; {talker}) &"));
    agent.output("touch go");
    talker.wait_running();
    assert!(plain.is_running() && detached.is_running());
    agent.rpc.call("session.stop", json!({"session_id": agent.session}));
    [plain, detached, talker].iter().for_each(Sleeper::wait_gone);
}

pub fn a_timeout_ends_the_command_where_it_runs(setup: TargetSetup) {
    let fixture = BackendFixture::new(setup, "");
    let mut agent = fixture.agent();
    let [earlier, stray, deaf] = [(); 3].map(|()| Sleeper::new());
    agent.output(format!("{earlier} >/dev/null 2>&1 &"));
    let command = format!("echo begun; trap '' TERM; setsid {stray} & env -i {deaf}");
    let result = agent.call("terminal", json!({"command": command, "timeout": 2}));
    assert_eq!(
        (&result["exit_code"], &result["output"]),
        (&json!(124), &json!("begun")),
        "{result}"
    );
    assert!(!stray.is_running() && !deaf.is_running());
    assert!(earlier.is_running());
    assert_eq!(agent.output("echo usable"), "usable");
}

pub fn a_stop_ends_a_subagents_processes_and_no_siblings(setup: TargetSetup) {
    let fixture = BackendFixture::new(setup, "");
    let mut agent = fixture.agent();
    let [stray, running, sibling, finished] = [(); 4].map(|()| Sleeper::new());
    let stopped = agent.spawn(&[shell(format!("setsid {stray} &")), shell(running.to_string())]);
    agent.spawn(&[shell(sibling.to_string())]);
    [&stray, &running, &sibling].into_iter().for_each(Sleeper::wait_running);
    agent.rpc.stop(&stopped);
    assert_eq!(agent.rpc.wait_ended(&stopped)["status"], "interrupted");
    stray.wait_gone();
    assert!(!running.is_running());
    agent.run_subagent(&[shell(format!("{finished} & sleep 0.2"))]);
    finished.wait_gone();
    assert!(sibling.is_running());
}

pub fn a_crash_leaves_no_process_and_runs_nothing_twice(setup: TargetSetup) {
    let fixture = BackendFixture::new(setup, "");
    let mut agent = fixture.agent();
    let (stray, running) = (Sleeper::new(), Sleeper::new());
    agent.output(format!("mkdir kept && cd kept && export KEPT=yes; setsid {stray} &"));
    agent.begin(shell(format!("echo ran >>count; {running}")));
    running.wait_running();
    if fixture.hermes.supervisor_pid().is_some() {
        fixture.hermes.crash_and_restart();
        assert!(stray.is_running() && running.is_running());
    }
    fixture.hermes.crash_both_and_restart();
    agent.reconnect();
    assert_contains(&agent.finish().to_string(), "unknown");
    stray.wait_gone();
    running.wait_gone();
    assert_eq!(agent.output("cat count; echo $KEPT"), "ran\nyes");
}

pub fn a_background_process_takes_input_and_is_controlled(setup: TargetSetup) {
    let fixture = BackendFixture::new(setup, "");
    let mut agent = fixture.agent();
    if fixture.lacks("streaming") {
        let refused = agent.call("terminal", json!({"command": "true", "background": true}));
        return assert_contains(refused["error"].text(), "lacks streaming");
    }
    let sleeper = Sleeper::new();
    let server = agent.background(format!("echo serving; {sleeper}"));
    eventually("output", || agent.process("poll", &server)["output_preview"] == "serving");
    assert_eq!(agent.process("kill", &server)["status"], "killed");
    assert!(!sleeper.is_running());

    let reader = agent.background("tr a-z A-Z; exit 5");
    let written =
        agent.call("process", json!({"action": "write", "session_id": reader, "data": "it's "}));
    if fixture.lacks("input") {
        return assert_contains(written["error"].text(), "lacks input");
    }
    agent.call("process", json!({"action": "submit", "session_id": reader, "data": "sent"}));
    agent.process("close", &reader);
    let ended = agent.process("wait", &reader);
    assert_eq!(
        (&ended["exit_code"], &ended["output"]),
        (&json!(5), &json!("IT'S SENT")),
        "{ended}"
    );
}

pub fn file_tools_and_commands_see_the_same_files(setup: TargetSetup) {
    let fixture = BackendFixture::new(setup, "");
    let mut agent = fixture.agent();
    agent.output(
        r"printf 'echo old\r\n' >run.sh; chmod 750 run.sh; ln -s run.sh link; echo x >gone",
    );
    let patched =
        agent.call("patch", json!({"path": "link", "old_string": "old", "new_string": "new"}));
    assert_eq!(patched["success"], true, "{patched}");
    assert_eq!(
        agent.output("test -L link && stat -c %a run.sh && cat link && echo ."),
        "750\necho new\r\n."
    );

    let several = "*** Begin Patch\n*** Add File: new/deep/file\n+added\n*** Delete File: gone\n*** End Patch";
    assert_eq!(agent.call("patch", json!({"mode": "patch", "patch": several}))["success"], true);
    assert_eq!(agent.output("cat new/deep/file; ! test -e gone"), "added");

    let large: String = (1..=60_000).map(|line| format!("line {line}\n")).collect();
    agent.call("write_file", json!({"path": "~/.cache/large", "content": large}));
    assert_eq!(agent.output("wc -l <~/.cache/large").trim(), "60000");
    let read = agent.call("read_file", json!({"path": "~/.cache/large", "offset": 60_000}));
    assert_contains(read["content"].text(), "60000|line 60000");

    agent.output("mkfifo pipe");
    for (path, cause) in
        [("missing", "does not exist"), ("new", "is a folder"), ("pipe", "is a pipe")]
    {
        assert_contains(agent.call("read_file", json!({"path": path}))["error"].text(), cause);
    }
}

pub fn searches_mean_the_same_everywhere(setup: TargetSetup) {
    let fixture = BackendFixture::new(setup, "");
    let mut agent = fixture.agent();
    agent.output(
        r"mkdir -p tree/src tree/.hidden; cd tree; printf 'one\nItem 42\n' >'src/a b.rs'
        echo 'item 7' | tee -- -z.txt .hidden/h.rs; printf 'item 1\000' >binary",
    );
    let found = agent.call("search_files", json!({"pattern": r"(?i)\bitem \d+$"}));
    assert_eq!(found["matches"].column("content"), ["item 7", "Item 42"], "{found}");
    assert_eq!(found["matches"][1]["line"], 2);
    let found = agent.call("search_files", json!({"pattern": r"\d\d", "file_glob": "*.rs"}));
    assert_eq!(found["matches"].column("content"), ["Item 42"], "{found}");
    let found = agent.call("search_files", json!({"pattern": "one", "path": "src/a b.rs"}));
    assert_eq!(found["total_count"], 1, "{found}");
    let found = agent.call("search_files", json!({"pattern": "*.rs", "target": "files"}));
    assert_eq!(found["total_count"], 1, "{found}");
    assert!(found["files"][0].text().ends_with("src/a b.rs"), "{found}");
    assert_contains(found["left_out"].text(), ".hidden");
    let near = agent.call("read_file", json!({"path": "src/a_b.rs"}));
    assert_contains(near["error"].text(), "did you mean src/a b.rs?");

    if agent.shell("git init -q")["exit_code"] == 0 {
        agent.output(
            "mkdir .github dist; echo dist >.gitignore; echo flag | tee .github/a .rc .new dist/a dist/b
            git add -f .rc dist/a",
        );
        let found = agent.call("search_files", json!({"pattern": "flag"}));
        assert_eq!(found["matches"].column("path"), [".github/a", ".rc", "dist/a"], "{found}");
        [".new", "dist/b"].iter().for_each(|name| assert_contains(found["left_out"].text(), name));
    }
}

pub fn long_output_is_saved_where_file_tools_can_read_it(setup: TargetSetup) {
    let fixture = BackendFixture::new(setup, "");
    let mut agent = fixture.agent();
    let result = agent.shell("seq 100000");
    let output = result["output"].text();
    assert!(output.starts_with("1\n2\n") && output.ends_with("\n100000") && output.len() < 50_000);
    let path = &result["full_output_path"];
    let read = agent.call("read_file", json!({"path": path, "offset": 50_000, "limit": 1}));
    assert_contains(read["content"].text(), "50000|50000");
    if !fixture.target.sees_the_host {
        assert!(fixture.agent().call("read_file", json!({"path": path}))["error"].is_string());
        let config = format!("{}/../../config.yaml", path.text().rsplit_once('/').unwrap().0);
        assert!(agent.call("read_file", json!({"path": config}))["error"].is_string());
    }
}

pub fn only_listed_secrets_reach_a_command_and_keys_never_do(setup: TargetSetup) {
    let fixture = BackendFixture::new(setup, "env_passthrough: [LISTED_TOKEN, OPENAI_API_KEY]");
    let dotenv =
        "LISTED_TOKEN=listed-value\nOTHER_TOKEN=other-value\nOPENAI_API_KEY=sk-provider-key\n";
    add_to_dotenv(&fixture.hermes, dotenv);
    let mut agent = fixture.agent();
    let other =
        if fixture.target.config == "backend: local" { "[redacted:OTHER_TOKEN]" } else { "" };
    assert_eq!(
        agent.output("echo $LISTED_TOKEN:$OTHER_TOKEN:$OPENAI_API_KEY"),
        format!("[redacted:LISTED_TOKEN]:{other}:")
    );
    let sleeper = Sleeper::new();
    agent.begin(shell(sleeper.to_string()));
    sleeper.wait_running();
    for process in std::fs::read_dir("/proc").unwrap().flatten() {
        let line = std::fs::read(process.path().join("cmdline")).unwrap_or_default();
        assert_lacks(&String::from_utf8_lossy(&line), "listed-value");
    }
    agent.rpc.call("session.stop", json!({"session_id": agent.session}));
}

pub fn skills_and_credential_files_appear_under_hermes_home(setup: TargetSetup) {
    let fixture = BackendFixture::new(setup, "credential_files: [tokens/always.json, absent.json]");
    let (hermes, home) = (&fixture.hermes, &fixture.hermes.home);
    hermes.write(home.join("tokens/always.json"), "always");
    if fixture.lacks("upload") {
        return assert_contains(&fixture.refusal(), "lacks upload");
    }
    hermes.write(home.join("mail.json"), "mail");
    add_to_dotenv(hermes, "PRIVATE=1");
    hermes.write(home.join("cache/documents/upload.txt"), "upload");
    hermes.write(hermes.scratch("outside"), "outside");
    std::os::unix::fs::symlink(hermes.scratch("outside"), home.join("link.json")).unwrap();
    let asked = "[mail.json, .env, link.json, ../outside, config.yaml]";
    let skill = format!(
        "---\nname: mail\ndescription: Mail\nrequired_credential_files: {asked}\n---\nSend."
    );
    hermes.write(home.join("skills/mail/SKILL.md"), skill);

    let mut agent = fixture.agent();
    let first =
        agent.shell(r#"cd "$HERMES_HOME" && cat tokens/always.json cache/documents/upload.txt"#);
    assert_eq!(first["output"], "alwaysupload", "{first}");
    let viewed = agent.call("skill_view", json!({"name": "mail"}));
    assert_eq!(viewed["missing_credential_files"].items().len(), 4, "{viewed}");
    let file = format!("{}/SKILL.md", viewed["skill_dir"].text());
    assert_contains(agent.call("read_file", json!({"path": file}))["content"].text(), "Send.");
    assert_eq!(agent.output("cat mail.json"), "mail");
    hermes.write(home.join("mail.json"), "refreshed");
    assert_eq!(agent.output("cat mail.json"), "refreshed");
    if fixture.target.config != "backend: local" {
        assert_contains(first["backend_note"].text(), "absent.json");
        assert_eq!(agent.output("ls -A"), "cache\nmail.json\nskills\ntokens");
        assert_eq!(fixture.agent().output(r#"ls -A "$HERMES_HOME""#), "cache\nskills\ntokens");
    }
}

pub fn the_host_is_out_of_reach(setup: TargetSetup) {
    let fixture = BackendFixture::new(setup, "");
    let (hermes, mut agent) = (&fixture.hermes, fixture.agent());
    let (private, new) = (hermes.user_home.join("private.txt"), hermes.user_home.join("new.txt"));
    hermes.write(&private, "for the user alone");
    let read = agent.call("read_file", json!({"path": private})).to_string();
    let shown = agent.shell(format!("cat {}", private.display())).to_string();
    agent.call("write_file", json!({"path": new, "content": "x"}));
    let reached = [read.contains("alone"), shown.contains("alone"), new.exists()];
    assert_eq!(reached, [fixture.target.sees_the_host; 3]);
}

pub fn a_lost_machine_is_replaced_and_the_model_is_told(setup: TargetSetup) {
    let fixture = BackendFixture::new(setup, "");
    let mut agent = fixture.agent();
    assert!(agent.shell("export KEPT=yes")["backend_note"].is_null());
    let Some(machines) = &fixture.target.machines else { return };
    machines.destroy();
    let result = agent.shell("echo $KEPT");
    assert_eq!(result["output"], "yes", "{result}");
    assert_contains(result["backend_note"].text(), "a new one took its place");

    let sleeper = Sleeper::new();
    agent.begin(shell(sleeper.to_string()));
    sleeper.wait_running();
    machines.destroy();
    assert_ne!(agent.finish()["exit_code"], 0);
    assert!(!sleeper.is_running(), "the command was run again");
    let written = agent.call("write_file", json!({"path": "file", "content": "x"}));
    assert_contains(written["backend_note"].text(), "a new one took its place");
    assert!(agent.shell("cat file")["backend_note"].is_null());
    assert_eq!(machines.count(), 1);
}

pub fn an_idle_machine_is_removed(setup: TargetSetup) {
    let fixture = BackendFixture::new(setup, "lifetime_seconds: 1");
    let mut agent = fixture.agent();
    assert_eq!(agent.output("sleep 2; echo busy is not idle"), "busy is not idle");
    let Some(machines) = &fixture.target.machines else { return };
    eventually("the idle machine to go", || machines.count() == 0);
    assert_contains(agent.shell("true")["backend_note"].text(), "a new one took its place");
}

pub fn a_machine_that_a_crash_left_is_removed(setup: TargetSetup) {
    let fixture = BackendFixture::new(setup, "lifetime_seconds: 1");
    let (mut agent, sleeper) = (fixture.agent(), Sleeper::new());
    agent.begin(shell(sleeper.to_string()));
    sleeper.wait_running();
    fixture.hermes.crash_both_and_restart();
    sleeper.wait_gone();
    if let Some(machines) = &fixture.target.machines {
        eventually("the machine to go", || machines.count() == 0);
    }
}

pub fn a_write_destroys_nothing_unseen(setup: TargetSetup) {
    let fixture = BackendFixture::new(setup, "");
    let mut agent = fixture.agent();
    let write = json!({"path": "plan", "content": "mine\n"});
    agent.output("echo one >plan");
    agent.call("read_file", json!({"path": "plan"}));
    agent.output("echo two >plan");
    assert_contains(agent.call("write_file", write.clone())["error"].text(), "has changed since");
    agent.call("read_file", json!({"path": "plan"}));
    assert_eq!(agent.call("write_file", write)["bytes_written"], 5);
    assert_eq!(agent.output("cat plan"), "mine");
}
