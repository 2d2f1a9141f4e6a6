//! A chat in a worktree of its own.

use super::open;
use crate::changes::commit;
use crate::support::*;

#[test]
fn a_chat_works_in_its_worktree_until_that_is_merged_and_then_in_a_new_one() {
    let hermes = Hermes::new(|request| match request.messages.last().unwrap().role {
        Role::User => Reply::shell(format!("echo step{} >>log", request.step())),
        _ => Reply::text(format!("over {}", request.step())),
    });
    commit(&hermes, "echo start >log");
    let mut chat = open(&hermes, &["chat", "--worktree", "work"]);
    assert_contains(&chat.wait_for("over 1"), "a worktree of");
    chat.enter("!tail -1 log | tr a-z A-Z");
    chat.wait_for("STEP0");
    chat.enter("/undo");
    chat.wait_for("Undid the turn");
    chat.enter("!echo step0 >>log; wc -l log");
    chat.wait_for("2 log");
    assert_eq!(hermes.read("log"), "start\n");
    let session = hermes.json(&["sessions", "list"])["sessions"][0]["session_id"].take();
    let session = session.text();
    let diff = hermes.run(&["diff", session]).exits(0);
    assert_contains(&diff.stdout, "+step0");
    assert_lacks(&diff.stderr, "leaves out");
    hermes.run(&["sessions", "delete", session, "--yes"]).exits(1);
    hermes.run(&["merge", session]).ok();
    assert_eq!(hermes.read("log"), "start\nstep0\n");

    chat.enter("more, after @log");
    chat.wait_for("over 3");
    assert_eq!(hermes.model.last("work").times_told("start\nstep0"), 1);
    chat.press(Pty::CTRL_D);
    chat.exits(0);
    assert_contains(&chat.transcript(), &format!("Merge: hermes merge {session}"));
    assert_eq!(hermes.read("log"), "start\nstep0\n");
    hermes.crash_and_restart();
    hermes.run(&["merge", session]).ok();
    assert_eq!(hermes.read("log"), "start\nstep0\nstep2\n");
}

#[test]
fn its_subagents_work_in_it_or_merge_into_it() {
    let hermes = Hermes::new(|request| match (request.goal(), request.step()) {
        ("top", 0) => Reply::delegate(
            json!({"tasks": [{"goal": "inside"}, {"goal": "apart", "worktree": true}]}),
        ),
        ("top", 1) => {
            let id = &request.last_result()["results"][1]["subagent_id"];
            Reply::delegate(json!({"action": "merge", "subagent_id": id}))
        }
        (name, 0) => Reply::shell(format!("touch {name}")),
        _ => Reply::text("done"),
    });
    commit(&hermes, "touch first");
    let output = hermes.run(&["-w", "-z", "top", "--json"]).exits(0);
    let session = output.json()["session_id"].take();
    assert_contains(&output.stderr, "Merge: hermes merge se-");
    let exist = || ["inside", "apart"].map(|name| hermes.project.join(name).exists());
    assert_eq!(exist(), [false, false]);
    hermes.run(&["merge", session.text(), "--branch", "landed"]).ok();
    let show = ["show", "--format=%s", "--name-only", "landed"];
    assert_eq!(hermes.program("git").args(show).run().ok(), "top\n\napart\ninside\n");
}

#[test]
fn a_conflict_with_the_persons_files_can_be_reconciled() {
    let hermes = Hermes::new(|request| match (request.is("Reconcile"), request.step()) {
        (false, 0) => Reply::shell("echo agent >a"),
        (true, 0) => Reply::shell("echo both >a"),
        _ => Reply::text("done"),
    });
    commit(&hermes, "echo old >a");
    let session = hermes.json(&["-w", "-z", "work"])["session_id"].take();
    hermes.write("a", "person\n");
    hermes.run(&["merge", session.text()]).exits(1);
    let merged = hermes.json(&["merge", session.text(), "--reconcile"]);
    assert_eq!(hermes.read("a"), "both\n");
    assert_lacks(&merged.to_string(), "left out");
    hermes.run(&["sessions", "delete", session.text(), "--yes"]).ok();
}

#[test]
fn a_folder_outside_git_is_refused_before_any_session_is_made() {
    let hermes = Hermes::new(|_| Reply::text("done"));
    assert_contains(&hermes.run(&["--worktree", "-z", "work"]).exits(1).stderr, "git init");
    assert_eq!(hermes.json(&["sessions", "list"])["sessions"], json!([]));
}

#[test]
fn its_changes_count_once() {
    let hermes = Hermes::new(|request| match (request.goal() == "work", request.step()) {
        (true, 0) => Reply::shell("echo agent >>a"),
        _ => Reply::text("done"),
    });
    commit(&hermes, "echo old >a");
    let session = hermes.json(&["-w", "-z", "work"])["session_id"].take();
    let session = session.text();
    let patches = || hermes.run(&["diff", session, "--all"]).ok().matches("+agent").count();
    assert_eq!(patches(), 1);
    let chat = open(&hermes, &["-r", session]);
    chat.enter("/review");
    let review = hermes.model.wait_for(|request| request.is("Review"));
    let told = review.body.to_string();
    assert_eq!(told.matches("+agent").count(), 1);
    assert_lacks(&told, "not yet in your workspace");
    hermes.run(&["wait", session]).ok();
    hermes.run(&["merge", session]).ok();
    assert_eq!(patches(), 1);
}

#[test]
fn a_fork_and_a_rewind_go_on_in_worktrees_of_their_own() {
    let hermes = Hermes::new(|request| {
        let last = request.messages.last().unwrap();
        let prompts = request.texts(Role::User);
        let command = prompts.iter().rev().find_map(|text| text.rsplit_once("run "));
        match command.filter(|_| last.role == Role::User) {
            Some((_, command)) => Reply::shell(command.lines().next().unwrap()),
            None => Reply::text("done"),
        }
    });
    commit(&hermes, "mkdir sub; echo start >sub/log");
    let id = |args: &[&str]| hermes.json(args)["session_id"].text().to_owned();
    let added = |session: &str| {
        let patch = hermes.run(&["diff", session]).ok();
        let lines = patch.lines().filter(|line| !line.starts_with("+++"));
        Vec::from_iter(lines.filter_map(|line| line.strip_prefix('+'))).join(" ")
    };
    let source = id(&["-w", "-z", "run cd sub; echo one >>log; git commit -qam one"]);
    id(&["-r", &source, "-z", "run echo two >>log"]);
    let (fork, rewound) =
        (id(&["sessions", "fork", &source]), id(&["sessions", "rewind", &source]));
    id(&["-r", &fork, "-z", "run echo forked >>log"]);
    assert_eq!(
        [&source, &fork, &rewound].map(|it| added(it)),
        ["one two", "one two forked", "one"]
    );
    (0..2).for_each(|_| _ = hermes.run(&["undo", &fork]).ok());
    assert_eq!([&source, &fork].map(|it| added(it)), ["one two", "one"]);
    assert_eq!(hermes.read("sub/log"), "start\n");
    hermes.run(&["discard", &source, "--yes"]).ok();

    let chat = open(&hermes, &["-r", &rewound]);
    super::going_back::turn(&hermes, &chat, "run echo again >>log");
    hermes.model.take_requests();
    chat.enter("/retry");
    hermes.model.wait_for(|request| request.results().len() == 2);
    let sessions = hermes.json(&["sessions", "list"])["sessions"].take();
    let retried = sessions.items().iter().find(|it| it["forked_from"] == rewound).unwrap();
    hermes.run(&["wait", retried["session_id"].text()]).ok();
    hermes.run(&["merge", retried["session_id"].text()]).ok();
    assert_eq!(hermes.read("sub/log"), "start\none\nagain\n");
}

#[test]
fn a_rewind_names_the_edits_that_were_merged_and_its_merge_takes_them_out() {
    let hermes = Hermes::new(crate::rewind::runs_prompts);
    commit(&hermes, "");
    let source = hermes.json(&["-w", "-z", "run echo 1 >first"])["session_id"].take();
    hermes.run(&["-r", source.text(), "-z", "run echo 2 >second"]).ok();
    hermes.run(&["merge", source.text()]).ok();
    let rewound = hermes.json(&["sessions", "rewind", source.text()]);
    assert_contains(&rewound["notes"].to_string(), "rewound worktree: second.");
    assert_eq!(hermes.read("second"), "2\n");
    hermes.run(&["merge", rewound["session_id"].text()]).ok();
    assert_eq!(["first", "second"].map(|name| hermes.project.join(name).exists()), [true, false]);
}

#[test]
fn attached_to_a_subagent_references_and_commands_are_of_its_worktree() {
    let latch = Latch::new();
    let command = format!("echo its own >made.txt; {}", latch.command());
    let hermes = Hermes::new(move |request| match request.step() {
        0 => Reply::shell(&command),
        step => Reply::text(format!("report {step}")),
    });
    commit(&hermes, "touch first");
    let id = hermes.json(&["spawn", "--worktree", "the errand"])["subagent_ids"][0].take();
    latch.wait_reached(1);
    let chat = open(&hermes, &["attach", id.text()]);
    chat.enter("!tr a-z A-Z <made.txt");
    chat.wait_for("ITS OWN");
    chat.press("see @absent and @mad");
    chat.wait_for("▸ made.txt");
    chat.press("\t");
    chat.enter("");
    chat.wait_until("the references", |it| {
        it.contains("+ made.txt") && it.contains("not attached")
    });
    latch.open();
    chat.wait_for("more to do");
    let told = hermes.model.last("the errand");
    assert_eq!((told.times_told("ITS OWN"), told.times_told("```\nits own")), (1, 1));
    chat.enter("again @made.txt:1");
    hermes.model.wait_for(|request| request.times_told("```\nits own") == 2);
    hermes.wait(id.text());
    hermes.run(&["merge", id.text()]).ok();
    chat.enter("!touch stray");
    chat.wait_for("has no worktree now");
}
