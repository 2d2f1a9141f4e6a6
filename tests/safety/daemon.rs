//! No input, limit or full disk brings the daemon down, or keeps it from stopping work.

use std::path::PathBuf;

use nix::sys::signal::Signal;

use crate::support::*;

fn spawn_with_schema(hermes: &Hermes, schema: &Value) -> String {
    let args = ["spawn", "job", "--check-retries", "0", "--output-schema", &schema.to_string()];
    hermes.json(&args)["subagent_ids"][0].text().to_owned()
}

#[test]
fn a_schema_that_overflows_the_stack_costs_only_its_task() {
    let hermes = Hermes::new(|_| Reply::text("[".repeat(100) + &"]".repeat(100)));
    let mut chain = json!({"n500": {"type": "array", "items": {"$ref": "#"}}});
    for link in 0..500 {
        chain[format!("n{link}")] = json!({"$ref": format!("#/$defs/n{}", link + 1)});
    }
    hermes.start_daemon();
    let pid = hermes.daemon_pid();
    let entry =
        hermes.wait(&spawn_with_schema(&hermes, &json!({"$defs": chain, "$ref": "#/$defs/n0"})));
    assert_eq!(entry["status"], "failed");
    assert_contains(entry["check"]["output"].text(), "too much time or memory");
    assert_eq!((hermes.daemon_pid(), hermes.model.requests().len()), (pid, 1));
}

#[test]
fn a_schema_that_takes_hours_holds_up_no_stop() {
    let reply = (0..24).fold(json!(1), |inner, _| json!({"args": [inner]}));
    let hermes = Hermes::new(move |_| Reply::text(reply.to_string()));
    let branch = json!({"type": "object", "properties": {"args": {"items": {"$ref": "#"}}}});
    let id = spawn_with_schema(&hermes, &json!({"allOf": [branch, branch, branch, branch]}));
    let daemon = format!("PPid:\t{}\n", hermes.daemon_pid());
    let validators = || {
        let is_one = |process: &PathBuf| {
            let read = |name| std::fs::read_to_string(process.join(name)).unwrap_or_default();
            read("status").contains(&daemon) && read("cmdline").contains("fit-schema")
        };
        std::fs::read_dir("/proc").unwrap().flatten().map(|it| it.path()).filter(is_one).count()
    };
    eventually("the validation", || validators() == 1);
    hermes.run(&["stop", "--all"]).ok();
    assert_eq!(hermes.wait(&id)["status"], "interrupted");
    eventually("the validation to end", || validators() == 0);
}

#[test]
fn json_too_deep_for_the_journal_is_no_output() {
    let hermes = Hermes::new(|_| Reply::text("[".repeat(126) + &"]".repeat(126)));
    let entry = hermes.wait(&spawn_with_schema(&hermes, &json!({"type": "array"})));
    assert_contains(entry["check"]["output"].text(), "over 100 levels deep");
}

#[test]
fn a_pattern_or_an_ignore_rule_that_is_nested_without_end_is_survived() {
    let hermes = Hermes::new(scripted_calls);
    let nested = |open: &str, close: &str| open.repeat(100_000) + "a" + &close.repeat(100_000);
    hermes.write("a.txt", "needle");
    let mut agent = ScriptedAgent::new(&hermes);
    let pid = hermes.daemon_pid();
    for arguments in [
        json!({"pattern": nested("(", ")")}),
        json!({"pattern": "(((a{100}){100}){100}){100}"}),
        json!({"pattern": nested("{b,", "}"), "target": "files"}),
        json!({"pattern": "needle", "file_glob": nested("{", "}")}),
    ] {
        assert!(agent.call("search_files", arguments)["error"].is_string());
    }
    hermes.write(".gitignore", nested("{b,", "}"));
    assert_contains(&agent.call("search_files", json!({"pattern": "needle"})).to_string(), "a.txt");
    assert_eq!(hermes.daemon_pid(), pid);
}

#[test]
fn a_daemon_that_keeps_dying_is_restarted_ever_more_slowly_and_its_log_says_why() {
    let gate = Gate::new();
    let held = gate.clone();
    let hermes = Hermes::new(move |_| Reply::text("done").after(&held));
    let waiter = hermes.start(&["-z", "job"]);
    for (death, signal) in
        (1..).zip([Signal::SIGSEGV, Signal::SIGABRT, Signal::SIGKILL, Signal::SIGKILL])
    {
        gate.wait_reached(death);
        let pid = hermes.daemon_pid();
        send_signal(pid, signal);
        wait_gone(pid);
    }
    gate.open();
    let said = waiter.finish().exits(0).stderr;
    assert_contains(&said, "died 3 times in a row; starting it again in 0.5 s");
    assert_contains(&said, "died 4 times in a row; starting it again in 1 s");
    for cause in ["stack overflow", "SIGABRT", "SIGKILL", "4 deaths in a row"] {
        assert_contains(&hermes.log(), cause);
    }
    hermes.run(&["daemon", "restart"]).ok();
    assert_eq!(hermes.log().matches("the last daemon").count(), 4);
}

#[test]
#[ignore = "needs root, to run the daemon as another user: packaging/components/root-tests.sh"]
fn at_a_limit_on_processes_list_and_stop_work_and_other_agents_go_on() {
    const HOG: &str = "python3 -c 'import os, time
while True:
    try:
        if os.fork() == 0: os.execv(\"/bin/sleep\", [\"sleep\", \"600\"])
    except OSError:
        open(\"at-limit\", \"w\"); time.sleep(0.01)'";
    let gate = Gate::new();
    let held = gate.clone();
    let hermes = Hermes::new(move |request| match request.step() {
        0 if request.is("hog") => Reply::shell(HOG),
        0 => Reply::call("write_file", json!({"path": "b.txt", "content": "b"})).after(&held),
        _ => Reply::text("done"),
    });
    let (root, user) = (hermes.scratch(""), (54_000 + std::process::id() % 1000).to_string());
    let prepare =
        format!("cp $(command -v hermes hermesd) {0}; chown -R {user}:{user} {0}", root.display());
    hermes.program("sh").args(["-ec", &prepare]).run().ok();
    let run = |args: &[&str]| {
        let mut command = hermes.program("setpriv");
        command.args(["--reuid", &user, "--regid", &user, "--clear-groups"]);
        if args[0] == "daemon" {
            command.args(["prlimit", "--nproc=40"]);
        }
        command.arg(root.join("hermes")).args(args).arg("--json").run().exits(0).json()
    };
    run(&["daemon", "start"]);
    let [bystander, hog] =
        ["bystander", "hog"].map(|goal| run(&["spawn", goal])["subagent_ids"][0].take());
    eventually("the limit", || hermes.project.join("at-limit").exists());
    assert_eq!(run(&["list"])["subagents"].items().len(), 2);
    gate.open();
    run(&["wait", bystander.text()]);
    assert_eq!(hermes.read("b.txt"), "b");
    assert_eq!(run(&["stop", hog.text()])["stopped"], json!([hog]));
}

#[test]
#[ignore = "needs a small file system to fill: packaging/components/root-tests.sh"]
fn on_a_full_disk_list_and_status_say_so_and_stop_and_prune_work() {
    let disk = PathBuf::from(std::env::var("HERMES_TEST_SMALL_DISK").unwrap());
    let disk = tempfile::tempdir_in(disk).unwrap();
    let mut hermes = Hermes::new(|request| match request.is("talk") {
        true => Reply::text("word ".repeat(100_000)),
        false => Reply::silence(),
    });
    hermes.home = disk.path().join("home");
    hermes.configure("");
    hermes.run(&["-z", "talk"]).ok();
    let id = hermes.spawn("think");
    hermes.model.wait_for(|request| request.is("think"));
    assert_lacks(&hermes.run(&["list"]).ok(), "is full");
    // A commit could otherwise reuse room that the journal's log already has.
    hermes.run(&["daemon", "restart"]).ok();
    let fill = |name| assert!(std::fs::write(disk.path().join(name), vec![0; 64 << 20]).is_err());
    fill("first");

    assert_contains(&hermes.run(&["list"]).ok(), "is full");
    assert_contains(hermes.json(&["list"])["disk_full"].text(), "is full");
    assert_contains(&hermes.run(&["daemon", "status"]).ok(), "is full");
    hermes.run(&["stop", &id]).ok();
    fill("second");
    hermes.run(&["sessions", "prune", "--older-than", "0s", "--yes"]).ok();
    assert_eq!(hermes.json(&["sessions", "list"])["sessions"], json!([]));
}
