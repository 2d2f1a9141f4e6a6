//! The service under a real user manager. These tests change the user's units and kill the manager,
//! so they run only in the container that `packaging/components/systemd.sh` boots.

mod limits;

use std::process::Command;

use nix::sys::signal::Signal;

use crate::service::keeps_a_secret;
use crate::support::*;

/// The fixture's home, in an odd folder, for the user whom the manager serves.
struct SystemdLogin(Hermes);

impl SystemdLogin {
    fn new(mut hermes: Hermes) -> Self {
        assert_eq!(std::env::var("HERMES_TEST_MANAGER").as_deref(), Ok("disposable"));
        let odd = hermes.scratch("50% of $HOME");
        std::fs::rename(&hermes.home, &odd).unwrap();
        hermes.home = odd;
        Self(hermes)
    }

    fn program(&self, program: &str, args: &[&str]) -> Command {
        let mut command = self.0.program(program);
        let own = ["HOME", "XDG_RUNTIME_DIR"].map(|name| (name, std::env::var(name).unwrap()));
        command.args(args).envs(own);
        command
    }

    fn hermes(&self, args: &[&str]) -> Command {
        self.program("hermes", args)
    }

    #[track_caller]
    fn json(&self, args: &[&str]) -> Value {
        self.hermes(args).arg("--json").run().exits(0).json()
    }

    #[track_caller]
    fn install(&self, profile: &str) -> String {
        self.json(&["-p", profile, "daemon", "install"])["service"].text().into()
    }

    fn systemctl(&self, args: &[&str]) -> Command {
        let mut command = self.program("systemctl", &["--user"]);
        command.args(args);
        command
    }

    fn show(&self, unit: &str, property: &str) -> String {
        self.systemctl(&["show", "--value", "-p", property, unit]).run().stdout.trim().into()
    }

    fn pid(&self, unit: &str) -> u32 {
        self.show(unit, "MainPID").parse().unwrap()
    }
}

impl Drop for SystemdLogin {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.program("journalctl", &["--user", "-n40"]).run().stdout);
        }
        for profile in ["default", "work"] {
            for args in [&["stop", "--all"], &["daemon", "stop"], &["daemon", "uninstall"]] {
                self.hermes(args).args(["-p", profile]).run();
            }
        }
    }
}

#[test]
#[ignore = "needs a user manager: run packaging/components/systemd.sh"]
fn two_profiles_are_activated_side_by_side_and_report_to_systemd() {
    let login = SystemdLogin::new(Hermes::new(|_| Reply::silence()));
    login.json(&["profile", "create", "work", "--clone", "--no-alias"]);
    let odd_path = format!("{}:/opt/my 100% \"tools\"/$x", login.0.env()[2].1);
    login.hermes(&["daemon", "install"]).env("PATH", &odd_path).run().ok();
    let unit = login.json(&["daemon", "status"])["service"].text().to_owned();
    let (work, socket) = (login.install("work"), unit.replace(".service", ".socket"));
    let verify = ["--user", "--man=no", "verify", &unit, &work, &socket];
    let verified = login.program("systemd-analyze", &verify).run().exits(0);
    assert_eq!(verified.stdout + &verified.stderr, "");
    let environment = login.0.read(format!("/proc/{}/environ", login.pid(&unit)));
    assert_contains(&environment, &format!("PATH={odd_path}\0"));

    login.systemctl(&["stop", &unit]).run().ok();
    assert_eq!(login.show(&unit, "ActiveState"), "inactive");
    let status = login.0.try_rpc().unwrap().call("daemon.status", json!({}));
    assert_eq!((&status["pid"], &status["home"]), (&json!(login.pid(&unit)), &json!(login.0.home)));
    assert_eq!(login.json(&["-p", "work", "daemon", "status"])["pid"], login.pid(&work));

    login.json(&["-p", "work", "spawn", "one", "two"]);
    eventually("the status", || login.show(&work, "StatusText").ends_with("subagents: 2"));
    assert_eq!(login.show(&unit, "StatusText"), "Idle");
    eventually("the log", || {
        let entries = ["--user", "--unit", &work, "--output=cat", "--priority=info..info"];
        let log = login.program("journalctl", &entries).run().stdout;
        log.lines().any(|line| line.starts_with("listening on"))
    });
    assert_contains(&login.hermes(&["doctor"]).run().stdout, "outlives a logout");

    login.json(&["daemon", "stop"]);
    assert_eq!([&unit, &socket].map(|unit| login.show(unit, "ActiveState")), ["inactive"; 2]);
    assert_eq!(login.show(&work, "ActiveState"), "active");
}

#[test]
#[ignore = "needs a user manager: run packaging/components/systemd.sh"]
fn a_tree_finishes_with_no_client_after_sigkill_and_after_a_reboot() {
    for reboot in [false, true] {
        let latch = Latch::new();
        let held = format!("echo once >> ledger; {}", latch.command());
        let login = SystemdLogin::new(Hermes::new(move |request| match request.step() {
            0 if request.is("lead") => {
                Reply::delegate(json!({"tasks": [{"goal": "a"}, {"goal": "b"}]}))
            }
            0 => Reply::shell(&held),
            _ => Reply::text(format!("{} is finished", request.goal())),
        }));
        let unit = login.install("default");
        let mut rpc = login.0.rpc();
        let session = rpc.session();
        rpc.prompt(&session, "lead");
        let shells = latch.wait_reached(2);
        drop(rpc);
        let pid = login.pid(&unit);
        let status = login.0.read(format!("/proc/{pid}/status"));
        let manager = status.lines().find_map(|line| line.strip_prefix("PPid:\t")).unwrap();
        send_signal(if reboot { manager.parse().unwrap() } else { pid }, Signal::SIGKILL);

        if !reboot {
            eventually("the next daemon", || ![0, pid].contains(&login.pid(&unit)));
            assert!(shells.iter().copied().all(is_alive));
            latch.open();
        }
        let told = |request: &Request| {
            ["a", "b"].map(|goal| request.times_told(&format!("{goal} is finished")))
        };
        login.0.model.wait_for(|request| request.is("lead") && told(request) == [1, 1]);
        assert_eq!(login.0.read("ledger"), "once\nonce\n");
        let result = login.0.model.last("b").last_result();
        assert_eq!(result["exit_code"] == 0, !reboot, "{result}");
        assert!(!is_alive(pid) && !shells.into_iter().any(is_alive));
    }
}

#[test]
#[ignore = "needs a user manager: run packaging/components/systemd.sh"]
fn every_handover_keeps_the_commands_and_the_secrets() {
    for way in ["install", "restart", "systemctl", "uninstall"] {
        let latch = Latch::new();
        let login = SystemdLogin::new(keeps_a_secret(&latch));
        let unit = if way == "install" { String::new() } else { login.install("default") };
        login.hermes(&["spawn", "work"]).env("DEPLOY_TOKEN", "hush").run().ok();
        latch.wait_reached(1);
        match way {
            "systemctl" => login.systemctl(&["restart", &unit]).run().ok(),
            _ => login.hermes(&["daemon", way]).run().ok(),
        };
        latch.open();
        login.0.model.wait_for(|request| request.step() == 2);
        assert_eq!(login.0.read("ledger"), "first\nhush\n", "{way}");
        let pid = login.json(&["daemon", "status"])["pid"].take();
        let cgroup = login.0.read(format!("/proc/{pid}/cgroup"));
        assert_eq!(cgroup.contains("/hermesd-"), way != "uninstall", "{way}: {cgroup}");
    }
}

#[test]
#[ignore = "needs a user manager: run packaging/components/systemd.sh"]
fn a_restart_from_a_tool_call_happens_once_and_leftovers_do_not_delay_it() {
    let config = "agent: {restart_drain_timeout: 0.5}\napprovals: {mode: 'off'}";
    let login = SystemdLogin::new(Hermes::with_config(config, |request| match request.step() {
        0 => Reply::shell(format!(
            "(trap '' TERM; setsid -f env -i sh -c 'echo $$ > stray; exec sleep 999' &>/dev/null)
             until [ -s stray ]; do sleep 0.1; done
             echo once >> ledger; systemctl --user restart {}",
            request.goal()
        )),
        _ => Reply::text("done"),
    }));
    let unit = login.install("default");
    let old = login.pid(&unit);
    login.json(&["spawn", &unit]);
    let request = login.0.model.wait_for(|request| request.step() == 1);
    assert_eq!(request.last_result()["exit_code"], 0);
    assert_eq!(login.0.read("ledger"), "once\n");
    assert!(!is_alive(old));
    // It has left its session and cleared its environment, so only its scope still knows it.
    login.json(&["daemon", "stop"]);
    wait_gone(login.0.read("stray").trim().parse().unwrap());
}

#[test]
#[ignore = "needs a user manager: run packaging/components/systemd.sh"]
fn a_server_outlives_a_restart_of_the_service_but_not_its_stop() {
    let (login, server) = (SystemdLogin::new(Hermes::new(scripted_calls)), Sleeper::new());
    let unit = login.install("default");
    ScriptedAgent::new(&login.0).background(server.to_string());
    server.wait_running();
    login.systemctl(&["restart", &unit]).run().ok();
    let pid = login.json(&["ps"])["processes"][0]["pid"].take();
    assert_contains(&login.0.read(format!("/proc/{pid}/cgroup")), "/hermes-commands-");
    login.systemctl(&["stop", &unit]).run().ok();
    assert!(!server.is_running());
}

#[test]
#[ignore = "needs a user manager: run packaging/components/systemd.sh"]
fn a_home_in_which_systemd_cannot_listen_has_a_service_all_the_same() {
    for name in [&"deep".repeat(40), "José's \"disk\" \\"] {
        let mut login = SystemdLogin::new(Hermes::new(|_| Reply::text("done")));
        login.0.home = login.0.scratch(name);
        login.0.configure("");
        let installed = login.json(&["daemon", "install"]);
        assert_eq!(installed["socket"], Value::Null);
        assert_eq!(
            login.json(&["daemon", "restart"])["pid"],
            login.pid(installed["service"].text())
        );
        assert_eq!(login.hermes(&["-z", "hello"]).run().ok(), "done\n");
    }
}

#[test]
#[ignore = "needs a user manager: run packaging/components/systemd.sh"]
fn doctor_warns_of_a_logout_and_another_home_gets_no_units() {
    let login = SystemdLogin::new(Hermes::new(|_| Reply::text("done")));
    let report = login.hermes(&["doctor"]).run().stdout;
    assert_contains(&report, "a logout would end the daemon: logind has KillUserProcesses on");

    let stranger = login.hermes(&["daemon", "install"]).env("HOME", &login.0.user_home).run();
    assert_contains(&stranger.fails(1), "reads no units from this HOME");
    assert!(!login.0.user_home.join(".config").exists());
}
