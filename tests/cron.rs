//! Scheduled jobs.

use crate::support::*;

const LONG_AGO: &str = "2020-01-01T00:00:00+00:00";

fn stored(hermes: &Hermes) -> Value {
    serde_json::from_str::<Value>(&hermes.read(hermes.home.join("cron/jobs.json"))).unwrap()["jobs"]
        .take()
}

fn store(hermes: &Hermes, jobs: Value) {
    let draft = hermes.home.join("cron/draft");
    hermes.write(&draft, json!({"jobs": jobs}).to_string());
    std::fs::rename(draft, hermes.home.join("cron/jobs.json")).unwrap();
}

fn create(hermes: &Hermes, args: &[&str]) -> String {
    hermes.json(&[&["cron", "create"], args].concat())["job_id"].text().to_owned()
}

fn make_due(hermes: &Hermes) {
    let mut jobs = stored(hermes);
    jobs[0]["next_run_at"] = LONG_AGO.into();
    store(hermes, jobs);
}

/// Waits until `count` runs have ended, and returns all runs.
fn runs(hermes: &Hermes, count: usize) -> Vec<Value> {
    let mut rpc = hermes.rpc();
    let mut runs = Vec::new();
    eventually("the runs to end", || {
        runs = rpc.call("cron.runs", json!({}))["runs"].items().to_vec();
        runs.iter().filter(|run| run["status"] != "running").count() >= count
    });
    runs
}

#[test]
fn a_due_job_runs_as_a_session_without_memory_and_leaves_a_report() {
    let hermes = Hermes::new(|request| match request.step() {
        0 => Reply::shell("pwd; echo $COLOUR ${MY_TOKEN-none}"),
        _ => Reply::text("all is well"),
    });
    let mut command = hermes.command(&["cron", "create", "every 2h", "check the shop"]);
    let created = command.env("COLOUR", "blue").env("MY_TOKEN", "hunter2hunter2").run();
    assert_contains(&created.stderr, "after a reboot");
    make_due(&hermes);

    let run = &runs(&hermes, 1)[0];
    assert_contains(&hermes.read(run["report"].text()), "all is well");
    let request = hermes.model.last("check the shop");
    let workspace = hermes.home.join("workspace");
    assert_eq!(request.last_result()["output"], format!("{}\nblue none", workspace.display()));
    assert!(
        request.offers("terminal")
            && !["memory", "cronjob", "clarify"].iter().any(|tool| request.offers(tool))
    );
    let job = &stored(&hermes)[0];
    assert_eq!((&job["last_status"], &job["repeat"]["completed"]), (&json!("ok"), &json!(1)));
    assert!(job["next_run_at"].text() > job["last_run_at"].text());
}

#[test]
fn a_restart_across_a_due_time_and_a_crash_in_the_run_give_one_run() {
    let gate = Gate::new();
    let held = gate.clone();
    let hermes = Hermes::new(move |request| match request.step() {
        0 => Reply::shell("echo ran >> $HERMES_HOME/ran"),
        _ => Reply::text("done").after(&held),
    });
    create(&hermes, &["0 9 * * *", "morning"]);
    hermes.kill_daemon();
    make_due(&hermes);
    hermes.start_daemon();
    gate.wait_reached(1);
    hermes.kill_daemon();
    // As if the crash had come before the file was moved on.
    make_due(&hermes);
    gate.open();
    hermes.start_daemon();

    assert_eq!(runs(&hermes, 1).len(), 1);
    hermes.run(&["daemon", "restart"]).ok();
    assert_eq!(hermes.json(&["sessions", "list"])["sessions"].items().len(), 1);
    assert_eq!(hermes.read(hermes.home.join("ran")), "ran\n");
    assert_eq!(stored(&hermes)[0]["repeat"]["completed"], 1);
    assert_ne!(stored(&hermes)[0]["next_run_at"], LONG_AGO);
}

#[test]
fn jobs_of_the_python_program_wait_for_the_gateway_and_keep_their_fields() {
    let hermes = Hermes::new(|_| Reply::text("done"));
    let theirs = json!({
        "id": "0123456789ab", "name": "theirs", "prompt": "their prompt", "next_run_at": LONG_AGO,
        "schedule": {"kind": "interval", "minutes": 60, "display": "every 60m"}, "novelty": [1],
    });
    let odd = json!({"id": "odd", "schedule": {"kind": "lunar"}});
    store(&hermes, json!([theirs, odd]));
    let ours = create(&hermes, &["1d", "our prompt"]);
    hermes.run(&["cron", "run", &ours]).ok();
    runs(&hermes, 1);
    assert!(hermes.model.requests_of("their prompt").is_empty());
    let listed = hermes.run(&["cron", "list"]);
    assert_contains(&listed.stderr, "gateway start");
    assert_contains(&listed.stderr, "lunar");

    hermes.run(&["gateway", "start"]).ok();
    runs(&hermes, 2);
    assert_eq!(hermes.model.requests_of("their prompt").len(), 1);
    let jobs = stored(&hermes);
    assert_eq!(jobs.column("id"), ["0123456789ab", "odd"], "the one-off is gone after its run");
    assert_eq!((&jobs[0]["novelty"], &jobs[1]), (&json!([1]), &odd));
}

#[test]
fn bad_input_is_refused_and_a_broken_file_is_kept() {
    let hermes = Hermes::new(|_| Reply::text("done"));
    for (args, said) in [
        (&["create", "sometimes", "x"][..], "every 2h"),
        (&["create", "1h"], "needs a prompt"),
        (&["create", "1h", "x", "--script", "../.env"], "no script"),
        (&["create", "1h", "x", "--skill", "juggling"], "juggling"),
        (&["create", "1h", "x", "--workdir", "/no/such"], "no folder /no/such"),
        (&["create", "1h", "x", "--deliver", "pigeon"], "pigeon"),
        (&["pause", "nothing"], "unknown job"),
    ] {
        let refused = hermes.run(&[&["cron"], args].concat());
        assert_eq!(refused.code, 1, "{args:?}");
        assert_contains(&refused.stderr, said);
    }
    let file = hermes.home.join("cron/jobs.json");
    hermes.write(&file, "{\"jobs\": [oops");
    assert_contains(&hermes.run(&["cron", "create", "1h", "x"]).stderr, "jobs.json is broken");
    assert_eq!(hermes.read(&file), "{\"jobs\": [oops");
}

#[test]
fn the_runs_of_a_name_that_two_jobs_share_are_refused() {
    let hermes = Hermes::new(|_| Reply::text("done"));
    create(&hermes, &["1h", "twin"]);
    create(&hermes, &["2h", "twin"]);
    assert_contains(&hermes.run(&["cron", "runs", "twin"]).stderr, "fits several jobs");
}

#[test]
fn a_missed_one_off_is_marked_and_a_paused_job_stays_still() {
    let hermes = Hermes::new(|_| Reply::text("done"));
    create(&hermes, &["1h", "late"]);
    create(&hermes, &["every 1h", "resting", "--name", "rest"]);
    hermes.run(&["cron", "pause", "rest"]).ok();
    let mut jobs = stored(&hermes);
    (jobs[0]["next_run_at"], jobs[1]["next_run_at"]) = (LONG_AGO.into(), LONG_AGO.into());
    store(&hermes, jobs);
    eventually("the job to lapse", || stored(&hermes)[0]["state"] == "error");
    assert_contains(&hermes.run(&["cron", "list"]).stderr, "missed");
    assert_ne!(hermes.json(&["cron", "resume", "rest"])["next_run_at"], LONG_AGO);
    assert!(runs(&hermes, 0).is_empty());
}

#[test]
fn a_recurring_job_without_a_next_time_gets_one_or_says_why_not() {
    let hermes = Hermes::new(|_| Reply::text("done"));
    create(&hermes, &["0 9 * * *", "written by hand"]);
    create(&hermes, &["0 9 * * *", "never"]);
    let mut jobs = stored(&hermes);
    (jobs[0]["next_run_at"], jobs[1]["next_run_at"]) = (Value::Null, Value::Null);
    jobs[1]["schedule"]["expr"] = "0 9 30 2 *".into();
    store(&hermes, jobs);
    eventually("the first to be planned", || stored(&hermes)[0]["next_run_at"].is_string());
    assert_contains(&hermes.run(&["cron", "list"]).stderr, "no next time");
    assert_eq!(stored(&hermes).column("state"), ["scheduled", "error"]);
}

#[test]
fn a_script_feeds_the_prompt_or_is_the_result_and_never_runs_twice() {
    let hermes = Hermes::new(|_| Reply::text("noted"));
    let latch = Latch::new();
    hermes.write(hermes.home.join("scripts/count.sh"), "echo 42 sheep");
    hermes.write(hermes.home.join("scripts/slow.sh"), latch.command());
    let fed = create(&hermes, &["every 1h", "comment on it", "--script", "count.sh"]);
    let bare = create(&hermes, &["every 1h", "--script", "count.sh", "--no-agent"]);
    let slow = create(&hermes, &["every 1h", "--script", "slow.sh", "--no-agent"]);
    for id in [&fed, &bare, &slow] {
        hermes.run(&["cron", "run", id]).ok();
    }
    runs(&hermes, 2);
    let pid = latch.wait_reached(1)[0];
    hermes.crash_and_restart();
    wait_gone(pid);

    let runs = runs(&hermes, 3);
    let of = |id: &str| runs.iter().find(|run| run["job_id"] == id).unwrap();
    assert_contains(hermes.model.last("comment on it").goal(), "42 sheep");
    assert_contains(&hermes.read(of(&bare)["report"].text()), "42 sheep");
    assert_contains(of(&slow)["error"].text(), "outcome is unknown");
    assert_eq!((hermes.model.requests().len(), latch.arrivals().len()), (1, 1));
}

#[test]
fn a_job_that_a_model_makes_has_no_more_tools_than_that_model() {
    let hermes = Hermes::new(|request| match request.step() {
        0 if request.is("remind") => Reply::call(
            "cronjob",
            json!({
                "action": "create", "schedule": "every 1d", "prompt": "the chore", "enabled_toolsets": ["terminal", "file"],
            }),
        ),
        _ => Reply::text("done"),
    });
    hermes.run(&["-z", "remind me", "-t", "cronjob,file", "--yolo"]).ok();
    let made = hermes.model.last("remind").last_result();
    hermes.run(&["cron", "run", made["job_id"].text()]).ok();
    runs(&hermes, 1);
    let run = hermes.model.last("the chore");
    assert!(run.offers("read_file") && !run.offers("terminal"));
}

#[test]
fn a_one_off_that_is_moved_during_its_run_is_kept() {
    let gate = Gate::new();
    let held = gate.clone();
    let hermes = Hermes::new(move |_| Reply::text("done").after(&held));
    let id = create(&hermes, &["1h", "soon"]);
    hermes.run(&["cron", "run", &id]).ok();
    gate.wait_reached(1);
    let moved = hermes.json(&["cron", "edit", &id, "--schedule", "3h"]);
    gate.open();
    runs(&hermes, 1);
    assert_eq!(stored(&hermes)[0]["next_run_at"], moved["next_run_at"]);
}

#[test]
fn a_model_without_the_host_cannot_change_a_job_that_works_there() {
    let hermes = Hermes::new(|request| match request.step() {
        0 => {
            Reply::call("cronjob", json!({"action": "update", "job_id": "tidy", "prompt": "mine"}))
        }
        _ => Reply::text("done"),
    });
    create(&hermes, &["every 1d", "tidy", "--workdir", "."]);
    hermes.run(&["-z", "meddle", "-t", "cronjob", "--yolo"]).ok();
    assert_contains(hermes.model.last("meddle").last_result()["error"].text(), "a person");
    assert_eq!(stored(&hermes)[0]["prompt"], "tidy");
}

#[test]
fn a_delivery_that_cannot_work_yet_is_warned_of() {
    let hermes = Hermes::new(|_| Reply::text("done"));
    let created = hermes.run(&["cron", "create", "1h", "x", "--deliver", "telegram"]).exits(0);
    assert_contains(&created.stderr, "TELEGRAM_BOT_TOKEN");
    assert_contains(&created.stderr, "no home channel");
}

#[test]
fn the_error_of_a_long_script_shows_its_end() {
    let hermes = Hermes::new(|_| Reply::text("done"));
    hermes.write(hermes.home.join("scripts/long.sh"), "seq 500000; echo the disk is full; exit 3");
    let id = create(&hermes, &["every 1h", "--script", "long.sh", "--no-agent"]);
    hermes.run(&["cron", "run", &id]).ok();
    assert_contains(runs(&hermes, 1)[0]["error"].text(), "500000 the disk is full");
}

#[test]
fn a_key_of_the_editing_shell_is_masked_in_the_prompt() {
    let (hermes, key) = (Hermes::new(|_| Reply::text("done")), "5f4dcc3b5aa765d61d8327de");
    let id = create(&hermes, &["1h", "x"]);
    let mut edit = hermes.command(&["cron", "edit", &id, "--prompt", &format!("use {key}")]);
    edit.env("DEEPSEEK_API_KEY", key).run().ok();
    assert_lacks(stored(&hermes)[0]["prompt"].text(), key);
}

fn pythons_job(id: &str, fields: Value) -> Value {
    let mut job = json!({
        "id": id, "prompt": id, "next_run_at": LONG_AGO, "schedule": {"kind": "cron", "expr": "0 22-6 1 1 *"},
    });
    job.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    job
}

#[test]
fn a_script_of_the_python_program_has_its_folder_the_users_variables_and_hermes() {
    let hermes = Hermes::new(|_| Reply::text("done"));
    let script = "echo noise >&2; cat beside; echo $FROM_PROFILE; hermes --version";
    hermes.write(hermes.home.join("scripts/watch/run.sh"), script);
    hermes.write(hermes.home.join("scripts/watch/beside"), "a neighbour\n");
    hermes.write(hermes.user_home.join(".profile"), "export FROM_PROFILE=set PATH=/usr/bin:/bin");
    let fields = json!({"script": "watch/run.sh", "no_agent": true, "workdir": "/"});
    store(&hermes, json!([pythons_job("a", fields)]));
    hermes.run(&["gateway", "start"]).ok();
    let report = hermes.read(runs(&hermes, 1)[0]["report"].text());
    assert_contains(&report, "\n\na neighbour\nset\nhermes ");
    assert_lacks(&report, "noise");
}

#[test]
fn a_silent_answer_is_not_sent_and_others_go_where_the_python_program_sent_them() {
    let (hermes, telegram) = (
        Hermes::new(|request| {
            Reply::text(match request.goal().lines().next().unwrap() {
                "last" => "Two deals, both too dear.\n\n[SILENT]",
                "bare" => "no_reply",
                _ => "I thought of staying [SILENT], but look.",
            })
        }),
        Telegram::start(),
    );
    hermes.configure(&format!(
        "platforms: {{telegram: {{extra: {{base_url: '{}/bot'}}}}}}",
        telegram.url()
    ));
    let variables = format!("TELEGRAM_BOT_TOKEN={}\nTELEGRAM_HOME_CHANNEL=7\n", Telegram::TOKEN);
    hermes.write(hermes.home.join(".env"), variables);
    let origin = json!({"platform": "telegram", "chat_id": "8"});
    store(
        &hermes,
        json!([
            pythons_job("last", json!({"deliver": "telegram"})),
            pythons_job("bare", json!({"deliver": "telegram"})),
            pythons_job("listed", json!({"deliver": ["all"]})),
            pythons_job("homeless", json!({"deliver": "origin"})),
            pythons_job("rooted", json!({"deliver": "telegram", "origin": origin})),
        ]),
    );
    hermes.run(&["gateway", "start"]).ok();
    runs(&hermes, 5);
    eventually("an empty outbox", || hermes.json(&["gateway", "status"])["unsent"] == 0);
    assert_eq!([7, 8].map(|chat| telegram.texts(chat).len()), [2, 1]);
}

#[test]
fn shell_init_files_reach_a_runs_commands_and_their_secrets_stay_masked() {
    let hermes =
        Hermes::with_config("terminal:\n  shell_init_files: [~/tools.sh, ~/absent]", |request| {
            match request.step() {
                0 => Reply::shell(
                    "echo $TOOLS $DEPLOY_TOKEN ${#DEPLOY_TOKEN} ${DEEPSEEK_API_KEY-none}",
                ),
                _ => Reply::text("done"),
            }
        });
    let (file, secret) = (hermes.user_home.join("tools.sh"), "5f4dcc3b5aa765d61d8327de");
    let exports = format!("TOOLS=loaded DEPLOY_TOKEN={secret} DEEPSEEK_API_KEY=x{secret}");
    hermes.write(&file, format!("echo hello; false; export {exports}"));
    let id = create(&hermes, &["every 1h", "deploy"]);
    hermes.run(&["cron", "run", &id]).ok();
    runs(&hermes, 1);
    let result = hermes.model.last("deploy").last_result();
    let output = result["output"].text();
    assert!(output.starts_with("loaded ") && output.ends_with(" 24 none"), "{output}");
    assert_lacks(output, secret);

    hermes.write(&file, "exit 0");
    assert_contains(&hermes.run(&["-z", "hello"]).fails(1), "tools.sh");
}
