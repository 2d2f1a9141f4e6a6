//! `hermes migrate`, on a home laid out like the Python program's, and on one that it made.

use std::fs;

use rusqlite::{Connection, params};

use crate::support::*;

const OLD_UNIT: &str = "hermes-gateway.service";
const OURS: &str = "hermesd.service";
const ME: i64 = 7;
const GROUP: i64 = -100;

struct OldUser {
    user: FakeSystemd,
    telegram: Telegram,
}

impl OldUser {
    fn configured() -> Self {
        let telegram = Telegram::start();
        let config = format!(
            "  context_length: 200000
platforms: {{telegram: {{extra: {{base_url: '{}/bot', poll_timeout: 2}}}}}}
platform_toolsets: {{telegram: [todo]}}
model_catalog: {{enabled: false}}
security: {{tirith_enabled: false, allow_lazy_installs: false}}
auxiliary: {{title_generation: {{enabled: false}}}}",
            telegram.url()
        );
        let echo = |request: &Request| Reply::text(format!("re: {:.40}", request.last_text()));
        let user = FakeSystemd::new(Hermes::with_config(&config, echo));
        let variables = format!(
            "TELEGRAM_BOT_TOKEN={}\nTELEGRAM_ALLOWED_USERS={ME}\nTELEGRAM_HOME_CHANNEL={ME}\n\
             HERMES_TELEGRAM_DISABLE_FALLBACK_IPS=1\nAWS_EC2_METADATA_DISABLED=true\n",
            Telegram::TOKEN
        );
        user.write(user.home.join(".env"), variables);
        Self { user, telegram }
    }

    /// A Python home with a running gateway service, two chats, a due job and a profile with an
    /// alias.
    fn new() -> Self {
        let old = Self::configured();
        let user = &old.user;
        old.database()
            .execute_batch(
                "CREATE TABLE sessions (id TEXT PRIMARY KEY, source TEXT, started_at REAL);
                 CREATE TABLE messages (id INTEGER PRIMARY KEY, session_id TEXT, role TEXT,
                     content TEXT);
                 CREATE TABLE gateway_routing (session_key TEXT PRIMARY KEY, entry_json TEXT);
                 INSERT INTO sessions VALUES ('direct', 'telegram', 1), ('group', 'telegram', 2);
                 INSERT INTO gateway_routing VALUES ('broken', '{');",
            )
            .unwrap();
        old.exchange("direct", "my cat is Tom");
        old.exchange("group", "our dog is Rex");
        let entry = |key: &str, session: &str, chat: i64, kind: &str| {
            json!({
                "session_key": key, "session_id": session, "updated_at": "2026-01-01T12:00:00.5",
                "origin": {"platform": "telegram", "chat_id": chat.to_string(), "chat_type": kind,
                    "user_id": ME.to_string(), "thread_id": null},
            })
        };
        let direct = entry("agent:main:telegram:dm:7", "direct", ME, "dm").to_string();
        old.database().execute("INSERT INTO gateway_routing VALUES ('dm', ?)", [direct]).unwrap();
        let group = entry("agent:main:telegram:group:-100:7", "group", GROUP, "group");
        let routes = json!({"_README": "a note", "group": group});
        user.write(user.home.join("sessions/sessions.json"), routes.to_string());
        let job = json!({
            "id": "0123456789ab", "name": "theirs", "prompt": "water the plants",
            "next_run_at": "2020-01-01T00:00:00+00:00",
            "schedule": {"kind": "interval", "minutes": 60, "display": "every 60m"},
        });
        user.write(user.home.join("cron/jobs.json"), json!({"jobs": [job]}).to_string());
        let state = json!({"platforms": {"telegram": {}, "slack": {}}});
        user.write(user.home.join("gateway_state.json"), state.to_string());

        fs::create_dir_all(user.home.join("profiles/work")).unwrap();
        let launcher = old.bin("hermes");
        user.script(&launcher, "#!/bin/sh\necho python \"$@\"\n");
        user.script(old.bin("work"), &format!("#!/bin/sh\nexec {launcher} -p work \"$@\"\n"));
        let unit = format!(
            "[Service]\nExecStart=/bin/sh -c \"exec sleep 999\" gateway run\n\
             Environment=\"HERMES_HOME={}\"\n",
            user.home.display()
        );
        user.write(user.unit(OLD_UNIT), unit);
        user.systemctl(&["enable", OLD_UNIT]);
        user.systemctl(&["start", OLD_UNIT]);
        old
    }

    fn database(&self) -> Connection {
        Connection::open(self.user.home.join("state.db")).unwrap()
    }

    fn exchange(&self, session: &str, text: &str) {
        let sql =
            "INSERT INTO messages VALUES (NULL, ?1, 'user', ?2), (NULL, ?1, 'assistant', 'ok')";
        self.database().execute(sql, params![session, text]).unwrap();
    }

    fn bin(&self, name: &str) -> String {
        self.user.user_home.join(".local/bin").join(name).display().to_string()
    }

    /// Removes the Python program's gateway, and keeps its jobs.
    fn without_gateway() -> Self {
        let old = Self::new();
        old.user.systemctl(&["disable", "--now", OLD_UNIT]);
        old
    }

    fn daemon_runs(&self, profile: &str) -> bool {
        self.user.json(&["-p", profile, "daemon", "status"])["running"] != false
    }

    /// Whether the Python program's service, and ours, is enabled and running.
    fn services(&self) -> [(bool, bool); 2] {
        [OLD_UNIT, OURS].map(|unit| (self.user.is_enabled(unit), self.user.main_pid(unit) != 0))
    }

    /// Every file in `HOME`, with its size and time.
    fn files(&self) -> String {
        let mut find = self.user.program("find");
        find.arg(&self.user.user_home).args(["-printf", "%p %s %T@\n"]).run().ok()
    }
}

const THEIRS_RUNS: [(bool, bool); 2] = [(true, true), (false, false)];
const OURS_RUNS: [(bool, bool); 2] = [(false, false), (true, true)];

#[test]
fn chats_jobs_services_and_aliases_move_over_and_back() {
    let old = OldUser::new();
    let OldUser { user, telegram } = &old;
    let (before, alias) = (old.files(), user.read(old.bin("work")));
    let plan = user.json(&["migrate", "--dry-run"]);
    assert_eq!((old.files(), old.services()), (before, THEIRS_RUNS));

    let done = user.json(&["migrate"]);
    let kinds = |report: &Value, at: usize| report["profiles"][at]["steps"].column("kind");
    let expected = ["python_gateway", "sessions", "service", "gateway", "cron", "launcher"];
    assert_eq!([kinds(&plan, 0), kinds(&done, 0)], [expected; 2]);
    assert_eq!(kinds(&done, 1), ["alias"]);
    assert_contains(done["profiles"][0]["warnings"][0].text(), "slack");
    assert_eq!(old.services(), OURS_RUNS);
    user.model.wait_for(|request| request.is("water the plants"));
    assert_contains(&user.program(old.bin("work")).args(["config", "path"]).run().ok(), "/work/");
    assert_eq!(user.program(old.bin("hermes-python")).run().ok(), "python\n");

    telegram.say(ME, "what is my cat?");
    telegram.wait_for(ME, "re: what is my cat?");
    let request = user.model.last("my cat is Tom");
    assert_eq!(request.texts(Role::User), ["my cat is Tom", "what is my cat?"]);
    assert!(request.offers("todo") && !request.offers("terminal"));
    assert_eq!(telegram.texts(ME), ["re: what is my cat?"]);
    let pid = user.daemon_pid();
    assert_eq!(kinds(&user.json(&["migrate"]), 0), ["sessions"]);
    user.run(&["migrate", "--undo", "--dry-run"]).ok();
    assert_eq!(user.daemon_pid(), pid);

    user.run(&["migrate", "--undo"]).ok();
    assert_eq!((old.services(), user.read(old.bin("work"))), (THEIRS_RUNS, alias));
    assert_eq!(user.program(old.bin("work")).run().ok(), "python -p work\n");
    assert_eq!(user.json(&["cron", "list"])["jobs"][0]["waits_for_gateway"], true);
    assert_eq!(user.json(&["gateway", "status"])["enabled"], false);
    assert_contains(&user.run(&["migrate", "--undo"]).ok(), "no migration to undo");

    old.exchange("group", "he is old");
    user.run(&["migrate"]).ok();
    let bot = json!({"id": 123456, "is_bot": true, "first_name": "Bot"});
    let quoted = json!({"message_id": 1, "date": 1, "chat": {"id": GROUP}, "from": bot});
    telegram.post(GROUP, ME, json!({"text": "who?", "reply_to_message": quoted}));
    telegram.wait_for(GROUP, "re: who?");
    assert_eq!(user.model.last("our dog is Rex").texts(Role::User)[1..], ["he is old", "who?"]);
    assert_eq!(telegram.texts(GROUP), ["re: who?"]);
}

#[test]
fn a_profile_that_we_could_not_serve_stays_with_the_python_program() {
    let old = OldUser::new();
    let user = &old.user;
    for (config, cause) in [("model: [", "config.yaml"), ("model: {provider: nous}", "its model")] {
        user.write(user.home.join("config.yaml"), config);
        assert_contains(&user.run(&["migrate"]).fails(1), cause);
        assert_eq!(old.services(), THEIRS_RUNS);
        assert_contains(&user.read(old.bin("work")), "HERMES_HOME");
    }
}

#[test]
fn a_migration_that_failed_halfway_can_be_run_again() {
    let old = OldUser::new();
    let user = &old.user;
    let obstacle = user.home.join("run/environment.json");
    fs::create_dir_all(&obstacle).unwrap();
    assert_contains(&user.run(&["migrate"]).fails(1), "environment.json");
    assert!(!user.is_enabled(OLD_UNIT));
    fs::remove_dir(obstacle).unwrap();
    user.run(&["migrate"]).ok();
    assert_eq!(old.services(), OURS_RUNS);
    assert_eq!(user.json(&["gateway", "status"])["running"], true);
}

#[test]
fn a_gateway_that_serves_every_profile_is_refused_before_anything_changes() {
    let old = OldUser::new();
    let user = &old.user;
    for (config, variables) in [
        ("multiplex_profiles: true", ""),
        ("gateway: {multiplex_profiles: 'yes'}", ""),
        ("multiplex_profiles: false", "GATEWAY_MULTIPLEX_PROFILES=1"),
    ] {
        user.configure(config);
        user.write(user.home.join(".env"), variables);
        let before = old.files();
        for args in [&["migrate"][..], &["migrate", "--dry-run"]] {
            assert_contains(&user.run(args).fails(1), "serves every profile");
        }
        assert_eq!((old.files(), old.services()), (before, THEIRS_RUNS));
    }
}

#[test]
fn a_unit_is_found_however_it_names_its_home() {
    let old = OldUser::new();
    let user = &old.user;
    user.write(user.user_home.join("variables"), "HERMES_HOME=/elsewhere\n");
    for (arguments, settings, served) in [
        ("--profile work", "", [false, true]),
        ("--profile=work", "Environment=HERMES_HOME=%h/.hermes", [false, true]),
        ("", "Environment=A=1 'HERMES_HOME=%h/.hermes/profiles/work/'", [false, true]),
        ("", "Environment=HERMES_HOME=/elsewhere", [false, false]),
        ("", "EnvironmentFile=-%h/variables", [false, false]),
        ("", "", [true, false]),
    ] {
        let unit = format!("[Service]\nExecStart=/bin/true {arguments} gateway run\n{settings}\n");
        user.write(user.unit(OLD_UNIT), &unit);
        let plan = user.json(&["migrate", "--dry-run"]);
        let stops = |at: usize| plan["profiles"][at]["steps"][0]["kind"] == "python_gateway";
        assert_eq!([stops(0), stops(1)], served, "{unit}");
    }
    user.run(&["migrate"]).ok();
    assert_eq!(old.services(), OURS_RUNS);
}

#[test]
fn a_profile_that_stays_behind_keeps_its_alias_and_gets_no_daemon() {
    let old = OldUser::new();
    let (user, work) = (&old.user, old.user.home.join("profiles/work"));
    user.write(work.join("cron/jobs.json"), user.read(user.home.join("cron/jobs.json")));
    user.write(work.join("config.yaml"), "model: {provider: nous}");
    let alias = user.read(old.bin("work"));
    assert_contains(&user.run(&["migrate", "-n"]).exits(0).stderr, "model was not checked");
    let leave_behind = || {
        assert_contains(&user.run(&["migrate"]).fails(1), "cannot use its model");
        assert_eq!(user.program(old.bin("work")).run().ok(), "python -p work\n");
        assert!(fs::read_link(old.bin("hermes")).is_ok());
        assert!(!old.daemon_runs("work") && !work.join("run/stopped").exists());
    };
    leave_behind();
    user.run(&["migrate", "--undo"]).ok();
    assert_eq!(user.read(old.bin("work")), alias);

    leave_behind();
    user.write(work.join("config.yaml"), user.read(user.home.join("config.yaml")));
    user.run(&["migrate"]).ok();
    assert_contains(&user.program(old.bin("work")).args(["config", "path"]).run().ok(), "/work/");
    user.run(&["migrate", "--undo"]).ok();
    assert_eq!(user.read(old.bin("work")), alias);
}

#[test]
fn jobs_are_not_taken_over_while_their_key_is_only_in_the_shell() {
    let old = OldUser::without_gateway();
    let (user, config) = (&old.user, old.user.home.join("config.yaml"));
    user.write(&config, user.read(&config).replace(&format!(": {KEY}"), ": ${MY_KEY}"));
    let refusal = user.command(&["migrate"]).env("MY_KEY", KEY).run().fails(1);
    assert_contains(&refusal, "jobs lack this shell's variables");
    assert!(!user.home.join("run/gateway.json").exists() && !old.daemon_runs("default"));

    user.write(user.home.join(".env"), format!("MY_KEY={KEY}"));
    user.run(&["migrate"]).ok();
    user.model.wait_for(|request| request.is("water the plants"));
}

#[test]
fn a_unit_in_the_way_of_ours_is_found_while_their_gateway_still_runs() {
    let old = OldUser::new();
    let user = &old.user;
    for masked in [false, true] {
        match masked {
            true => std::os::unix::fs::symlink("/dev/null", user.unit(OURS)).unwrap(),
            false => user.write(user.unit(OURS), "# mine"),
        }
        for args in [&["migrate", "--dry-run"][..], &["migrate"]] {
            assert_contains(&user.run(args).fails(1), "masked, or was written by hand");
        }
        assert_eq!((old.services(), old.daemon_runs("default")), (THEIRS_RUNS, false));
        fs::remove_file(user.unit(OURS)).unwrap();
    }
}

#[test]
fn going_back_keeps_a_service_that_the_user_installed() {
    let old = OldUser::without_gateway();
    for args in [&["migrate"][..], &["daemon", "install"], &["migrate", "--undo"]] {
        old.user.run(args).ok();
    }
    assert_eq!(old.services(), [(false, false), (true, false)]);
}

#[test]
fn what_will_not_work_is_named_and_the_move_is_not_called_done() {
    let old = OldUser::without_gateway();
    let (user, home) = (&old.user, &old.user.home);
    let jobs = [
        ("good", "script", json!("fine.py")),
        ("server", "base_url", json!("http://127.0.0.1:1")),
        ("gone", "script", json!("gone.sh")),
        ("imports", "script", json!("imports.py")),
        ("slack", "deliver", json!("slack:C1")),
        ("skill", "skills", json!(["juggling"])),
        ("tools", "enabled_toolsets", json!(["web", "image_gen"])),
        ("model", "provider", json!("no-such-provider")),
        ("never", "schedule", json!({"kind": "cron", "expr": "0 0 30 2 *"})),
    ];
    let stored = jobs.clone().map(|(id, key, value)| {
        let mut job =
            json!({"id": id, "prompt": "x", "schedule": {"kind": "cron", "expr": "0/15 3 1 1 *"}});
        job[key] = value;
        job
    });
    user.write(home.join("cron/jobs.json"), json!({"jobs": stored}).to_string());
    user.write(home.join("scripts/fine.py"), "import json, imports");
    user.write(home.join("scripts/imports.py"), "from no_such_package.api import get");
    user.write(home.join("hooks/greeter/HOOK.yaml"), "name: greeter");
    user.write(home.join("plugins/weather/plugin.yaml"), "name: weather");
    user.write(home.join(".env"), "TELEGRAM_ALLOWED_TOPICS=5");

    let plan = user.json(&["migrate", "--dry-run"]);
    assert_eq!(plan["complete"], false);
    let named = plan["profiles"][0]["unsupported"].to_string();
    jobs[1..].iter().for_each(|(id, ..)| assert_contains(&named, &format!("job {id} ")));
    assert_lacks(&named, "job good");
    for part in ["no_such_package", "greeter", "weather", "auxiliary", "TELEGRAM_ALLOWED_TOPICS"] {
        assert_contains(&named, part);
    }
    let moved = user.run(&["migrate"]).exits(0);
    assert_contains(&moved.stderr, "job server");
    assert_contains(&moved.stdout, "Moved in part");
    assert_lacks(&moved.stdout, "Done");
}

#[test]
fn a_warning_of_the_gateway_is_shown_once() {
    let old = OldUser::new();
    let user = &old.user;
    user.write(user.home.join(".env"), format!("TELEGRAM_ALLOWED_USERS={ME}"));
    let done = user.command(&["migrate"]).env("TELEGRAM_BOT_TOKEN", Telegram::TOKEN).run().exits(0);
    assert_eq!(done.stderr.matches("set only in this shell").count(), 1, "{}", done.stderr);
}

#[test]
fn a_new_user_has_nothing_to_migrate() {
    let user = FakeSystemd::new(Hermes::unconfigured(|_| Reply::text("done")));
    assert_contains(&user.run(&["migrate"]).ok(), "Found nothing");
    assert!(!user.home.exists());
    assert_contains(&user.run(&["-p", "work", "migrate"]).fails(2), "all profiles");
}

#[test]
#[ignore = "needs the Python program: run packaging/components/python-hermes.sh"]
fn python_hermes_hands_over_a_live_home_and_takes_it_back() {
    let program = std::env::var("PYTHON_HERMES").expect("PYTHON_HERMES names the Python program");
    let old = OldUser::configured();
    let OldUser { user, telegram } = &old;
    fs::create_dir_all(old.bin("")).unwrap();
    std::os::unix::fs::symlink(&program, old.bin("hermes")).unwrap();
    let path = format!("{}:{}", old.bin(""), user.path());
    let python = |args: &[&str]| user.program(&program).args(args).env("PATH", &path).run().ok();
    crate::python_hermes::stay_offline(user, &user.home);
    python(&["profile", "create", "work"]);
    python(&["cron", "create", "every 2h", "water the plants", "--name", "plants"]);
    // Its `gateway install` refuses a temporary home, so the unit comes from the function behind it.
    let generate = "from hermes_cli.gateway import *; print(generate_systemd_unit())";
    let mut interpreter = user.program(std::path::Path::new(&program).with_file_name("python"));
    user.write(user.unit(OLD_UNIT), interpreter.args(["-c", generate]).run().ok());
    user.systemctl(&["enable", OLD_UNIT]);
    user.systemctl(&["start", OLD_UNIT]);
    let converse = |text: &str| {
        telegram.say(ME, text);
        telegram.wait_for(ME, &format!("re: {text}"));
        // It adds notes of its own below a message.
        let request = user.model.wait_for(|request| request.last_text().starts_with(text));
        let said = request.texts(Role::User).into_iter().flat_map(|text| text.lines().next());
        Vec::from_iter(said).join(", ")
    };
    // It drops what was sent before it connected.
    telegram.wait_called("getUpdates", 1);
    assert_eq!(converse("one"), "one");
    let alias = user.read(old.bin("work"));

    println!("{}", user.command(&["migrate"]).env("PATH", &path).run().ok());
    assert_eq!(old.services(), OURS_RUNS);
    assert_eq!(converse("two"), "one, two");
    let job = &user.json(&["cron", "list"])["jobs"][0];
    assert!(job["name"] == "plants" && job["waits_for_gateway"] != true, "{job}");
    user.run(&["cron", "run", "plants"]).ok();
    user.model.wait_for(|request| request.is("water the plants"));
    let ours = user.run(&["--version"]).ok();
    assert_eq!(user.program(old.bin("work")).arg("--version").run().ok(), ours);

    println!("{}", user.run(&["migrate", "--undo"]).ok());
    assert_eq!((old.services(), user.read(old.bin("work"))), (THEIRS_RUNS, alias));
    assert_eq!(fs::read_link(old.bin("hermes")).unwrap().to_str(), Some(&*program));
    telegram.wait_called("getUpdates", telegram.count("getUpdates") + 1);
    assert_eq!(converse("three"), "one, three");
    assert_contains(&python(&["cron", "list"]), "plants");
    // It speaks a dialect of Markdown, and calls methods, that the fake does not know.
    user.systemctl(&["stop", OLD_UNIT]);
    telegram.take_faults();
}
