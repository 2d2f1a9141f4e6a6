//! The systemd user service, against a fake of `systemctl`.

use std::fs;
use std::os::fd::OwnedFd;
use std::os::unix::net::{UnixDatagram, UnixListener};

use nix::sys::signal::Signal;

use crate::support::*;

const UNIT: &str = "hermesd.service";

fn quiet() -> FakeSystemd {
    FakeSystemd::new(Hermes::new(|_| Reply::text("done")))
}

/// Runs a held command, and then one that saves the secret that it sees.
pub fn keeps_a_secret(latch: &Latch) -> Hermes {
    let first = format!("{}; echo first >> ledger", latch.command());
    Hermes::with_config("agent:\n  restart_drain_timeout: 600", move |request| {
        match request.step() {
            0 => Reply::shell(&first),
            1 => Reply::shell("echo $DEPLOY_TOKEN >> ledger"),
            _ => Reply::text("done"),
        }
    })
}

fn wait_draining(rpc: &mut Rpc) {
    eventually("the daemon to drain", || rpc.call("daemon.status", json!({}))["stopping"] == true);
}

#[test]
fn install_and_uninstall_take_over_running_work_and_its_secrets() {
    for action in ["install", "uninstall"] {
        let latch = Latch::new();
        let user = FakeSystemd::new(keeps_a_secret(&latch));
        if action == "uninstall" {
            user.run(&["gateway", "install"]).ok();
        }
        user.command(&["spawn", "work"]).env("DEPLOY_TOKEN", "hush").run().ok();
        latch.wait_reached(1);
        let old = user.daemon_pid();
        user.run(&["daemon", action]).ok();
        latch.open();

        user.model.wait_for(|request| request.step() == 2);
        assert_eq!(user.read("ledger"), "first\nhush\n");
        let (new, installed) = (user.daemon_pid(), action == "install");
        assert_ne!(new, old);
        assert_eq!(user.main_pid(UNIT), if installed { new } else { 0 });
        assert_eq!([user.is_enabled(UNIT), user.unit("hermesd.socket").exists()], [installed; 2]);
    }
}

#[test]
fn each_home_has_its_own_units_whichever_profile_is_active() {
    let user = quiet();
    let elsewhere = user.scratch("50% of $HOME's \"disk\"");
    user.run(&["profile", "create", "work", "--no-alias"]).ok();
    let homes = [user.home.clone(), user.home.join("profiles/work"), elsewhere];
    let at = |home, args: &[&str]| {
        user.command(args).arg("--json").env("HERMES_HOME", home).run().exits(0).json()
    };
    let units = homes.each_ref().map(|home| at(home, &["daemon", "install"])["service"].take());
    assert_eq!(units[..2], [UNIT, "hermesd@work.service"]);
    assert!(units[2].text().starts_with("hermesd-"), "{units:?}");

    user.run(&["profile", "use", "work"]).ok();
    for (home, unit) in homes.iter().zip(&units) {
        user.systemctl(&["restart", unit.text()]);
        let status = ["daemon", "status", "-p", "default"];
        let status = at(home, &status[..if *home == homes[1] { 2 } else { 4 }]);
        assert_eq!((&status["home"], &status["service"]), (&json!(home), unit));
        assert_eq!(status["pid"], user.main_pid(unit.text()));
    }
}

#[test]
fn a_tool_in_an_odd_folder_is_found_with_only_the_units_environment() {
    let user = FakeSystemd::new(Hermes::new(|request| match request.step() {
        0 => Reply::shell("odd-tool"),
        _ => Reply::text("done"),
    }));
    let folder = user.scratch("my 100% tools");
    user.script(folder.join("odd-tool"), "#!/bin/sh\necho found\n");
    let path = format!("{}:{}", folder.display(), user.path());
    user.command(&["daemon", "install"]).env("PATH", &path).env("A_TOKEN", "hush").run().ok();
    let unit = user.read(user.unit(UNIT));
    assert_contains(&unit, "my 100%% tools");
    assert_lacks(&unit, "hush");

    let mut rpc = user.rpc();
    let session = rpc.call("session.create", json!({"cwd": user.project}))["session_id"].take();
    rpc.call("session.prompt", json!({"session_id": session, "text": "look"}));
    let request = user.model.wait_for(|request| request.step() == 1);
    assert_eq!(request.last_result()["output"], "found");
}

#[test]
fn start_stop_and_restart_go_through_systemd_and_a_stop_holds_the_work() {
    let user = FakeSystemd::new(Hermes::new(|_| Reply::silence()));
    assert_contains(&user.run(&["daemon", "install"]).ok().to_lowercase(), "lingering");
    let first = user.daemon_pid();
    assert_eq!(user.json(&["daemon", "install"])["pid"], first);
    assert_lacks(&user.run(&["cron", "create", "1d", "later"]).exits(0).stderr, "daemon install");
    user.run(&["spawn", "work"]).ok();
    assert_eq!(user.json(&["daemon", "restart"])["pid"], user.main_pid(UNIT));
    assert!(!is_alive(first));

    assert_contains(&user.run(&["daemon", "stop"]).ok(), "paused");
    assert_eq!((user.main_pid(UNIT), user.calls("stop")), (0, 1));
    assert_eq!(user.json(&["list"])["subagents"][0]["pause"]["cause"], "daemon_stopped");
    assert_eq!(user.daemon_pid(), user.main_pid(UNIT));
    assert_contains(&user.run(&["daemon", "start"]).ok(), "Resumed");
}

#[test]
fn a_service_that_meets_a_draining_daemon_waits_for_it() {
    let latch = Latch::new();
    let hermes = keeps_a_secret(&latch);
    hermes.spawn("work");
    latch.wait_reached(1);
    let (old, mut rpc) = (hermes.daemon_pid(), hermes.rpc());
    send_signal(old, Signal::SIGTERM);
    wait_draining(&mut rpc);
    let notices = NotifySocket::of(&hermes);
    let mut service = hermes.program("hermesd");
    let service = service.arg("--service").env("NOTIFY_SOCKET", hermes.scratch("notify")).start();
    notices.wait_for(&format!("Waiting for the daemon with pid {old}"));
    latch.open();
    notices.wait_for("READY=1");
    hermes.model.wait_for(|request| request.step() == 2);
    assert_eq!((hermes.daemon_pid(), hermes.read("ledger")), (service.pid(), "first\n\n".into()));
}

#[test]
fn a_restart_from_a_tool_call_is_asked_for_once_and_not_replayed() {
    let config = "agent: {restart_drain_timeout: 0.2}\napprovals: {mode: 'off'}";
    let user = FakeSystemd::new(Hermes::with_config(config, |request| match request.step() {
        0 => Reply::shell("hermes daemon restart"),
        1 => Reply::shell("systemctl --user restart hermesd.service"),
        _ => Reply::text("done"),
    }));
    user.run(&["daemon", "install"]).ok();
    let (old, before) = (user.daemon_pid(), user.calls("restart"));
    user.run(&["spawn", "restart yourself"]).ok();
    let results = user.model.wait_for(|request| request.step() == 2).results();
    assert_contains(results[0]["output"].text(), "only a person");
    assert_eq!(results[1]["exit_code"], 0);
    assert_eq!(user.calls("restart"), before + 1);
    assert!(!is_alive(old));
}

#[test]
fn without_a_user_manager_nothing_is_installed_and_an_old_service_can_be_removed() {
    let user = FakeSystemd::new(Hermes::unconfigured(|_| Reply::text("done")));
    user.lose_manager();
    assert_contains(&user.run(&["daemon", "install"]).fails(1), "no systemd user manager");
    assert_eq!(fs::read_dir(&user.user_home).unwrap().count(), 0);

    let user = quiet();
    user.run(&["daemon", "install"]).ok();
    user.kill_daemon();
    user.lose_manager();
    assert_contains(&user.run(&["list"]).fails(1), "hermes daemon uninstall");
    assert_eq!(user.json(&["daemon", "uninstall"])["removed"], UNIT);
    user.run(&["list"]).ok();
}

#[test]
fn a_service_that_cannot_start_or_would_replace_a_persons_unit_is_not_installed() {
    let user = quiet();
    user.write(user.unit(UNIT), "[Service]\n");
    assert_contains(&user.run(&["daemon", "install"]).fails(1), "written by hand");
    assert_eq!(user.json(&["daemon", "uninstall"])["removed"], Value::Null);
    assert_eq!(user.read(user.unit(UNIT)), "[Service]\n");

    fs::remove_file(user.unit(UNIT)).unwrap();
    user.write(user.home.join("sessions/journal.db"), "not a database".repeat(99));
    assert_contains(&user.run(&["daemon", "install"]).fails(1), "damaged");
    assert!(!user.unit(UNIT).exists() && !user.is_enabled(UNIT));
}

#[test]
fn another_home_with_the_same_config_folder_leaves_the_service_alone() {
    let user = quiet();
    user.run(&["daemon", "install"]).ok();
    let (pid, unit) = (user.main_pid(UNIT), user.read(user.unit(UNIT)));
    // The manager stays the real user's, whatever the caller's HOME.
    let (real, manager) = (user.user_home.display(), user.scratch("systemd/systemctl"));
    let script = format!("#!/bin/sh\nHOME={real} exec {} \"$@\"\n", manager.display());
    user.script(user.scratch("bin/systemctl"), &script);
    let path = format!("{}:{}", user.scratch("bin").display(), user.path());
    let (beside, above) = (user.scratch("other"), user.scratch(""));
    for (home, refusal) in [(beside, "reads no units"), (above, "serves another home")] {
        let run = |action| {
            let mut command = user.command(&["daemon", action]);
            command.env("HOME", &home).env_remove("HERMES_HOME").env("PATH", &path);
            command.env("XDG_CONFIG_HOME", user.user_home.join(".config")).run()
        };
        assert_contains(&run("stop").ok(), "not running");
        assert_contains(&run("uninstall").ok(), "no service");
        assert_contains(&run("install").fails(1), refusal);
        assert_eq!((user.main_pid(UNIT), &user.read(user.unit(UNIT))), (pid, &unit));
        assert!(user.is_enabled(UNIT));
    }
}

#[test]
fn a_new_home_below_a_link_keeps_the_name_of_its_unit() {
    let user = quiet();
    fs::create_dir(user.scratch("disk")).unwrap();
    std::os::unix::fs::symlink(user.scratch("disk"), user.scratch("link")).unwrap();
    let daemon = |action, home| {
        let mut command = user.command(&["daemon", action, "--json"]);
        command.env("HERMES_HOME", user.scratch(home)).run().exits(0).json()
    };
    let unit = daemon("install", "link/new/home")["service"].take();
    assert_eq!(daemon("status", "link/new/home")["service"], unit);
    assert_eq!(daemon("uninstall", "disk/new/home")["removed"], unit);
}

#[test]
fn doctor_notices_a_disabled_service_and_one_whose_program_is_gone() {
    let user = quiet();
    user.run(&["daemon", "install"]).ok();
    let doctor = || user.run(&["doctor", "--json"]).stdout;
    user.systemctl(&["disable", UNIT]);
    let unit = user.read(user.unit(UNIT)).replace("ExecStart=\"", "ExecStart=\"/gone");
    user.write(user.unit(UNIT), unit);
    let faults = ["hermesd.service is disabled", "hermesd.service cannot start: /gone/"];
    let report = doctor();
    faults.iter().for_each(|fault| assert_contains(&report, fault));
    user.run(&["daemon", "install"]).ok();
    let report = doctor();
    assert_lacks(&report, faults[0]);
    assert_lacks(&report, "cannot start");
}

#[test]
fn the_documented_way_to_unpack_the_tarball_leaves_the_users_files_alone() {
    let user = quiet();
    user.write("hermes-1-linux/bin/hermes", "ours");
    user.write("hermes-1-linux/share/doc/hermes/README.md", "");
    user.write(user.user_home.join("dotfiles/hermes"), "theirs");
    let set_up = "mkdir -p target/packages ~/.local/share; chmod 700 ~/.local/share
        tar -czf target/packages/hermes-1-linux.tar.gz hermes-1-linux; ln -s ~/dotfiles ~/.local/bin";
    let mut lines = include_str!("../docs/service.md").lines();
    let unpack = lines.find(|line| line.contains("tar -C")).unwrap();
    let look = "test -L ~/.local/bin; stat -c %a ~/.local/share
        cat ~/.local/bin/hermes ~/.local/opt/hermes/bin/hermes";
    let script = [set_up, unpack, look].join("\n");
    assert_eq!(user.program("sh").args(["-ec", &script]).run().ok(), "700\ntheirsours");
}

#[test]
fn the_service_follows_a_rename_and_goes_with_its_profile() {
    let user = quiet();
    user.run(&["profile", "create", "old", "--no-alias"]).ok();
    user.run(&["-p", "old", "daemon", "install"]).ok();
    user.run(&["profile", "rename", "old", "new"]).ok();
    assert!(!user.unit("hermesd@old.service").exists());
    let pid = user.main_pid("hermesd@new.service");
    assert_eq!(user.json(&["-p", "new", "daemon", "status"])["pid"], pid);
    user.run(&["profile", "delete", "new", "--yes"]).ok();
    assert!(!user.unit("hermesd@new.service").exists() && !is_alive(pid));
}

#[test]
fn the_daemon_serves_a_socket_that_it_is_passed_and_reports_its_state() {
    let gate = Gate::new();
    let held = gate.clone();
    let hermes = Hermes::new(move |_| Reply::text("done").after(&held));
    fs::create_dir(hermes.home.join("run")).unwrap();
    let (listener, notices) =
        (UnixListener::bind(hermes.socket()).unwrap(), NotifySocket::of(&hermes));
    let mut early = hermes.try_rpc().unwrap();
    let mut command = hermes.program("sh");
    command.args(["-c", "LISTEN_PID=$$ LISTEN_FDS=1 exec hermesd --service 3<&0 </dev/null"]);
    command.env("NOTIFY_SOCKET", hermes.scratch("notify")).stdin(OwnedFd::from(listener));
    let mut daemon = command.stderr(std::process::Stdio::null()).spawn().unwrap();

    assert_eq!(early.call("daemon.status", json!({}))["pid"], daemon.id());
    notices.wait_for("READY=1");
    hermes.spawn("work");
    notices.wait_for("live subagents: 1");
    gate.open();
    notices.wait_for("STATUS=Idle");
    send_signal(daemon.id(), Signal::SIGTERM);
    assert_contains(&notices.wait_for("STOPPING=1"), "EXTEND_TIMEOUT_USEC=70000000");
    notices.wait_for("FDSTORE=1");
    assert_eq!(daemon.wait().unwrap().code(), Some(75));
    assert!(hermes.socket().exists());
}

#[test]
fn every_command_has_a_manual_page() {
    let user = quiet();
    user.run(&["completion", "--man-pages", "man"]).ok();
    assert_contains(&user.read("man/hermes.1"), "hermes\\-migrate(1)");
    assert_contains(&user.read("man/hermes-daemon-install.1"), "systemd");
    let help = user.program("hermesd").arg("--help").run().ok();
    for flag in help.split_whitespace().filter(|word| word.starts_with("--")) {
        assert_contains(include_str!("../packaging/hermesd.1"), &flag.replace('-', "\\-"));
    }
}

struct NotifySocket(UnixDatagram);

impl NotifySocket {
    fn of(hermes: &Hermes) -> Self {
        let socket = UnixDatagram::bind(hermes.scratch("notify")).unwrap();
        socket.set_read_timeout(Some(deadline())).unwrap();
        Self(socket)
    }

    #[track_caller]
    fn wait_for(&self, text: &str) -> String {
        let mut buffer = [0; 4096];
        loop {
            let length = self.0.recv(&mut buffer).expect(text);
            let notice = String::from_utf8_lossy(&buffer[..length]);
            if notice.contains(text) {
                return notice.into_owned();
            }
        }
    }
}
