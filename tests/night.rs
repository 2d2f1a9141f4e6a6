//! The job of `docs/tutorial.md`, from the evening to the morning.

use nix::sys::signal::Signal;

use crate::changes::{commit, files};
use crate::support::*;

const ME: i64 = 7;
const STEER: &str = "keep the old name as an alias";

/// Each reply costs a cent. Module 3 needs an approval, and module 5 waits at `gate` and then takes long.
fn porting_script(gate: Gate) -> impl Fn(&Request) -> Reply {
    move |request| {
        let module = request.goal().trim_start_matches("Port module ");
        let port = format!("echo new >module-{module}");
        match (module, request.step()) {
            ("3", 0) => Reply::shell(format!("git push --force origin main; {port}")),
            ("7", 0) => Reply::text("Done, honestly."),
            ("7", 1) | (_, 0) => Reply::shell(port),
            ("5", 1) => Reply::shell("git status --short").after(&gate),
            ("5", step @ ..30) if request.times_told(STEER) == 1 => {
                Reply::shell(format!("echo alias {step} >>aliases"))
            }
            _ => Reply::text(format!("Ported module {module}.")),
        }
    }
}

#[test]
#[ignore = "needs bubblewrap: packaging/components/sandbox.sh"]
fn twelve_subagents_get_through_a_night_and_their_work_is_merged_and_undone() {
    let (gate, telegram) = (Gate::new(), Telegram::start());
    let user = FakeSystemd::new(Hermes::new(porting_script(gate.clone())));
    commit(&user, "for n in $(seq 12); do echo old >module-$n; done");
    user.write("notes.txt", "not committed\n");
    let evening = files(&user.project);
    user.configure(&format!(
        "  max_tokens: 300\npricing: {{test-model: {{input: 0, output: 1000}}}}\n\
         platforms: {{telegram: {{extra: {{base_url: '{}/bot', poll_timeout: 2}}}}}}",
        telegram.url()
    ));
    for (key, value) in [
        ("terminal.backend", "sandbox"),
        ("delegation.max_concurrent_children", "6"),
        ("TELEGRAM_BOT_TOKEN", Telegram::TOKEN),
        ("TELEGRAM_ALLOWED_USERS", "7"),
        ("gateway.owners", "telegram:7"),
    ] {
        user.run(&["config", "set", key, value]).ok();
    }
    user.run(&["daemon", "install"]).ok();
    user.run(&["gateway", "start"]).ok();

    let task = |n| format!("- goal: Port module {n}\n  check: grep -q new module-{n}\n");
    let tasks = user.scratch("port.yaml");
    user.write(&tasks, String::from_iter((1..=12).map(task)));
    let spawn = ["spawn", "--worktree", "--budget", "usd=0.9", "--wait", "--tasks"];
    let terminal = user.command(&spawn).arg(&tasks).start();
    terminal.wait_for("needs approval");
    terminal.signal(Signal::SIGHUP);

    gate.wait_reached(1);
    let mut rpc = user.rpc();
    eventually("ten to end", || {
        rpc.call("subagent.list", json!({}))["subagents"].items().len() == 2
    });
    let slow = rpc.call("subagent.list", json!({}))["subagents"][1].take();
    let (slow, session) =
        (slow["subagent_id"].text().to_owned(), slow["session_id"].text().to_owned());
    user.kill_daemon();
    // What `Restart=` does under the real systemd.
    user.systemctl(&["start", "hermesd.service"]);
    gate.wait_reached(2);

    telegram.press(ME, &telegram.wait_for(ME, "needs approval"), "Allow once");
    telegram.say(ME, &format!("/steer {slow} {STEER}"));
    telegram.wait_for(ME, "next step");
    gate.open();
    assert_contains(&telegram.wait_for(ME, "Paused").text, "of $0.90");
    let spent = || user.json(&["report", &session])["session"]["tokens"]["usd"].as_f64().unwrap();
    assert!(spent() <= 0.9);
    telegram.say(ME, &format!("/attach {session}"));
    telegram.say(ME, "/budget usd=2");

    let results = user.json(&["wait", &session])["results"].take();
    assert_eq!(results.column("status"), ["completed"; 12]);
    assert_eq!(results[6]["check"]["attempts"], 2);
    assert_eq!(user.model.last("Port module 5").times_told(STEER), 1);
    // A cent for each reply, and what was reserved for the one that the crash cut off.
    let replies = user.model.requests().len() - 1;
    assert_eq!((spent() * 100.0).round() as usize, replies + 30);
    assert_eq!(files(&user.project), evening);

    let report = user.run(&["report"]).ok();
    [STEER, "Ported module 12", "is not merged", "~$0.30 for requests that were cut off"]
        .iter()
        .for_each(|text| assert_contains(&report, text));
    assert_contains(&user.run(&["diff", &session]).ok(), "+alias 29");
    user.run(&["merge", &session, "--check", "! grep -l old module-*"]).ok();
    assert_eq!([user.read("module-3"), user.read("notes.txt")], ["new\n", "not committed\n"]);
    assert_eq!(user.json(&["report"])["unmerged"], json!([]));
    user.run(&["undo", &session]).ok();
    assert_eq!(files(&user.project), evening);
}
