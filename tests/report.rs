//! `hermes report` and `hermes usage`, and cost on the screens.

use crate::support::*;

/// Each reply then costs $0.15.
const PRICED: &str = "pricing: {test-model: {input: 1000, output: 5000}}";
const MARKUP: &str = "</title><script>alert(1)</script>\"'><img src=x>\x1b[2J";

/// One subagent writes a file and is steered, one fails, one is stopped with a steer unread, and
/// one waits for approval.
fn night() -> (Hermes, String, Vec<String>) {
    let gate = Gate::new();
    let held = gate.clone();
    let config = format!("{PRICED}\ndelegation: {{max_concurrent_children: 4}}");
    let hermes =
        Hermes::with_config(&config, move |request| match (request.goal(), request.step()) {
            ("write", 0) => {
                Reply::call("write_file", json!({"path": "<b>.txt", "content": "x"})).after(&held)
            }
            ("write", _) => Reply::text(format!("wrote it {MARKUP}")),
            ("fail", _) => Reply::error(400, "no such thing"),
            ("ask", _) => Reply::shell("rm -rf ~/old"),
            _ => Reply::silence(),
        });
    let mut rpc = hermes.rpc();
    let session = rpc.session_with(json!({"title": MARKUP}));
    let ids = rpc.spawn(&session, &["write", "fail", MARKUP, "ask"]);
    gate.wait_reached(1);
    hermes.model.wait_for(|request| request.is("alert"));
    rpc.steer(&ids[0], "keep it short");
    rpc.steer(&ids[2], MARKUP);
    gate.open();
    rpc.stop(&ids[2]);
    ids[..2].iter().for_each(|id| _ = rpc.wait_ended(id));
    rpc.wait_for(json!({"type": "approval_requested"}));
    (hermes, session, ids)
}

#[test]
fn a_report_has_each_outcome_with_its_files_steers_and_cost_and_what_waits() {
    let (hermes, session, ids) = night();
    hermes.crash_and_restart();
    let report = hermes.json(&["report"]);
    let subagents = &report["subagents"];
    assert_eq!(subagents.column("status"), ["completed", "failed", "interrupted", "waiting"]);
    assert_eq!(subagents[0]["work"]["tokens"], json!({"input": 200, "output": 20, "usd": 0.3}));
    assert_eq!(subagents[0]["work"]["steers"].column("status"), ["seen"]);
    assert_eq!(subagents[2]["work"]["steers"].column("status"), ["missed"]);
    assert_eq!(subagents[3]["work"]["spans"].items().last().unwrap()["to"], report["at"]);
    assert_eq!(report["files_changed"], subagents[0]["work"]["files_changed"]);
    let total = &report["session"]["tokens"]["usd"];
    assert_eq!(&report["spend"].items().last().unwrap()["usd"], total);

    let (text, approval) = (hermes.run(&["report", &session]).ok(), &report["approvals"][0]);
    let approve = format!("hermes approve {}", approval["approval_id"].text());
    for part in [
        "220 tokens, $0.30",
        "<b>.txt",
        "steer, seen: keep it short",
        "no such thing",
        "rm -rf ~/old",
        &approve,
    ] {
        assert_contains(&text, part);
    }
    assert_lacks(&text, "\x1b");
    assert_eq!(hermes.json(&["report", &ids[1]])["session"]["session_id"], session);
    assert_contains(&hermes.run(&["report", "se-nothing"]).fails(1), "unknown session");
}

#[test]
fn the_page_is_whole_in_itself_and_all_text_in_it_is_inert() {
    let (hermes, session, ids) = night();
    hermes.run(&["report", "--html", "night.html"]).ok();
    for page in [hermes.read("night.html"), hermes.run(&["report", "--html", &session]).ok()] {
        for part in [
            "Timeline",
            "<svg",
            "&lt;script&gt;alert(1)",
            "&quot;&#39;&gt;",
            "&lt;b&gt;.txt",
            "$0.30",
        ] {
            assert_contains(&page, part);
        }
        for part in ["<script", "<img", "<link", "\x1b", "url(", "src=\"", "NaN"] {
            assert_lacks(&page, part);
        }
        ids.iter().for_each(|id| assert_contains(&page, &format!("href=\"#{id}\"")));
    }
    assert_contains(&hermes.run(&["report", "--html", "no/folder.html"]).fails(1), "cannot write");
}

#[test]
fn a_resumed_subagent_reports_all_its_runs_and_a_large_report_comes_in_pages() {
    let hermes = Hermes::with_config(PRICED, |_| Reply::text("x".repeat(9000)));
    assert_contains(&hermes.run(&["report"]).fails(1), "no session");
    let mut rpc = hermes.rpc();
    let (session, goal) = (rpc.session(), "g".repeat(9000));
    let ids = rpc.spawn(&session, &[goal.as_str(); 100]);
    ids.iter().for_each(|id| _ = rpc.wait_ended(id));
    hermes.run(&["resume", &ids[0], "more"]).ok();
    hermes.wait(&ids[0]);
    assert!(rpc.call("session.report", json!({"session_id": session}))["next_cursor"].is_u64());
    let subagents = &hermes.json(&["report"])["subagents"];
    assert_eq!(subagents.column("subagent_id"), ids);
    assert_eq!(subagents[0]["work"]["tokens"]["usd"], 0.3);
}

#[test]
fn usage_adds_up_by_day_model_and_session_and_marks_what_it_does_not_know() {
    let hermes = Hermes::with_config(PRICED, |request| {
        let choice = json!({"delta": {"content": "hi"}, "finish_reason": "stop"});
        let cached = json!({"prompt_tokens": 100, "completion_tokens": 10, "prompt_tokens_details": {"cached_tokens": 50}});
        let usage = if request.is("uncounted") { Value::Null } else { cached };
        Reply::events([json!({"choices": [choice], "usage": usage})])
    });
    assert_contains(&hermes.run(&["usage"]).ok(), "Nothing was spent");
    let priced = hermes.json(&["-z", "counted"])["session_id"].clone();
    let text = hermes.run(&["usage"]).ok();
    assert_contains(&text, "110 tokens, $0.15, in 1 request");
    assert_contains(&text, "50%");
    let other = hermes.json(&["-z", "uncounted", "-m", "other"])["session_id"].clone();
    hermes.rpc().call("session.delete", json!({"session_id": priced}));

    let usage = hermes.json(&["usage"]);
    assert_eq!(usage["models"].column("model"), ["test-model", "other"]);
    assert_eq!(usage["models"][1]["tokens"]["usd"], Value::Null);
    assert_eq!(usage["sessions"].column("title"), [Value::Null, json!("uncounted")]);
    let text = hermes.run(&["usage"]).ok();
    for part in ["~$0.15+", "(deleted)", "~ is an estimate", "no known price"] {
        assert_contains(&text, part);
    }
    assert_eq!(hermes.json(&["usage", "--session", other.text()])["total"]["requests"], 1);

    let journal = rusqlite::Connection::open(hermes.home.join("sessions/journal.db")).unwrap();
    journal
        .execute("UPDATE spending SET day = date('now', '-40 days') WHERE model = 'other'", [])
        .unwrap();
    assert_eq!(hermes.json(&["usage"])["total"]["requests"], 1);
    assert_eq!(hermes.json(&["usage", "--all"])["days"].items().len(), 2);
    assert_eq!(hermes.json(&["usage", "--days", "4000000000"])["total"]["requests"], 2);
    hermes.run(&["usage", "--days", "0"]).fails(2);
}

#[test]
fn chat_list_and_top_show_the_cost_as_it_grows_and_why_an_agent_is_paused() {
    let latch = Latch::new();
    let command = latch.command();
    let hermes = Hermes::with_config(PRICED, move |request| match request.step() {
        0 if request.is("child") => Reply::shell(&command),
        _ if request.is("child") => Reply::error(402, "the account is empty"),
        0 => Reply::delegate(json!({"goal": "child"})),
        _ => Reply::text("started"),
    });
    let (chat, top) = (hermes.terminal(&[]), hermes.terminal(&["top"]));
    eventually("the chat", || chat.screen().bracketed_paste());
    chat.enter("go");
    chat.wait_for("330 tokens · $0.45");
    top.wait_for("330 tokens, $0.45");
    assert_contains(&hermes.run(&["list"]).ok(), "$0.15");
    latch.open();
    chat.wait_for("paused: ");
    assert_contains(&hermes.run(&["list"]).ok(), "the account is empty");
    chat.enter("/report");
    assert_contains(&chat.wait_for("Waiting for you"), "is paused");
}

#[test]
fn work_in_worktrees_has_paths_in_the_project_and_only_commands_that_can_work() {
    let hermes = Hermes::new(|request| match (request.goal(), request.step()) {
        ("good", 0) => Reply::call("write_file", json!({"path": "port/six.md", "content": "x"})),
        ("good", _) => Reply::text("done"),
        ("half", 0) => Reply::shell("echo x >half"),
        ("idle", 0) => Reply::shell("true"),
        _ => Reply::error(400, "no such thing"),
    });
    crate::changes::commit(&hermes, "echo a >a");
    let spawn = ["spawn", "good", "half", "idle", "--worktree", "--wait", "--json"];
    let done = hermes.run(&spawn).exits(1).json();
    let (session, half) = (done["session_id"].text(), done["results"][1]["subagent_id"].text());
    hermes.run(&["merge", session]);

    let report = hermes.json(&["report"]);
    assert_eq!(
        report["files_changed"],
        json!([hermes.project.join("half"), hermes.project.join("port/six.md")])
    );
    assert_eq!(report["unmerged"], json!([half]));
    for text in [hermes.run(&["report"]).ok(), hermes.run(&["report", "--html"]).ok()] {
        for part in ["files changed", "port/six.md", &format!("hermes merge {half}")] {
            assert_contains(&text, part);
        }
        assert_lacks(&text, "worktrees/");
        assert_lacks(&text, &format!("merge {session}"));
    }
}

#[test]
fn a_reconcilers_check_is_described_and_not_printed() {
    let hermes = Hermes::new(|request| match request.step() {
        0 if request.is("Reconcile") => Reply::text("done too soon"),
        1 if request.is("Reconcile") => Reply::shell("echo both >a"),
        0 => Reply::shell(format!("echo {} >a", request.goal())),
        _ => Reply::text("done"),
    });
    crate::changes::commit(&hermes, "echo a >a");
    let done = hermes.json(&["spawn", "left", "right", "--worktree", "--wait"]);
    hermes.run(&["merge", done["session_id"].text(), "--reconcile"]).ok();
    let failure = "the check (for conflict markers, and the checks of the reconciled work) exited";
    assert_eq!(hermes.model.last("Reconcile").times_told(failure), 1);
    let text = hermes.run(&["report"]).ok();
    assert_contains(&text, "check: for conflict markers");
    assert_lacks(&text, "git grep");
}

#[test]
fn the_command_that_ends_a_pause_names_its_profile_and_is_reported_once() {
    let hermes = Hermes::new(|_| Reply::text("done"));
    hermes.run(&["profile", "create", "work", "--clone"]).ok();
    let waiting =
        hermes.start(&["-p", "work", "spawn", "a", "b", "--budget", "seconds=0", "--wait"]);
    waiting.wait_for("`hermes -p work resume se-");
    let text = hermes.run(&["-p", "work", "report"]).ok();
    assert_contains(&text, "hermes -p work resume se-");
    assert_eq!(text.matches("--budget").count(), 1, "{text}");
}
