//! Turning the gateway on and off, and one holder a token.

use std::path::PathBuf;

use nix::sys::signal::Signal;

use super::*;

pub fn lock_file(bots: &Bots) -> PathBuf {
    bots.user_home
        .join(".local/state/hermes/gateway-locks/telegram-bot-token-832dc1bdb8b980af.lock")
}

pub fn lock(bots: &Bots) -> Value {
    serde_json::from_str(&bots.read(lock_file(bots))).unwrap()
}

fn holder(bots: &Bots) -> u32 {
    lock(bots)["pid"].as_u64().unwrap() as u32
}

fn listed(bots: &Bots) -> Vec<Value> {
    bots.json(&["profile", "list"])["profiles"].column("gateway")
}

fn with_a_clone() -> Bots {
    let bots = Bots::new(echo);
    bots.run(&["profile", "create", "work", "--clone", "--no-alias"]).ok();
    bots.write(bots.home.join("profiles/work/.env"), bots.read(bots.home.join(".env")));
    bots
}

#[test]
fn a_second_profile_with_the_same_token_is_told_who_holds_it() {
    let bots = with_a_clone();
    bots.run(&["-p", "work", "gateway", "start"]).ok();
    let (record, pid) = (lock(&bots), holder(&bots));
    assert_eq!([&record["profile"], &record["kind"]], ["work", "hermes-gateway"]);
    assert_eq!(bots.read(format!("/proc/{pid}/cmdline")), "hermes-gateway\0-p\0work\0");
    assert_lacks(&record.to_string(), Telegram::TOKEN);
    assert_contains(&bots.run(&["gateway", "start"]).fails(1), "`hermes -p work gateway stop`");
    assert_eq!(listed(&bots), ["stopped", "running"]);

    bots.run(&["config", "set", "TELEGRAM_BOT_TOKEN", "2:another-token"]).ok();
    bots.start();
    assert_eq!(listed(&bots), ["running", "running"]);
    bots.run(&["-p", "work", "gateway", "stop"]).ok();
    assert_eq!(listed(&bots), ["running", "stopped"]);
    assert!(!lock_file(&bots).exists() && !is_alive(pid));
}

#[test]
fn of_two_racing_starts_one_wins() {
    let bots = with_a_clone();
    for _ in 0..3 {
        bots.write(
            lock_file(&bots),
            json!({"pid": std::process::id(), "start_time": 1}).to_string(),
        );
        let starts = ["default", "work"].map(|name| bots.start_in(name));
        let refused = starts.map(|start| start.finish().stderr.contains("is in use by"));
        assert_eq!(refused.iter().filter(|refused| **refused).count(), 1);
        bots.run(&["-p", lock(&bots)["profile"].text(), "gateway", "stop"]).ok();
    }
}

impl Bots {
    fn start_in(&self, profile: &str) -> Running {
        self.hermes.start(&["-p", profile, "gateway", "start"])
    }
}

#[test]
fn a_stale_lock_keeps_nobody_out_and_its_process_is_left_alone() {
    let bots = with_a_clone();
    let sleep = bots.program("sleep").arg("600").start();
    for stale in [json!({"pid": sleep.pid(), "start_time": null}).to_string(), String::new()] {
        bots.write(lock_file(&bots), stale);
        bots.start();
        bots.run(&["gateway", "stop"]).ok();
    }
    assert!(is_alive(sleep.pid()));

    bots.start();
    let pid = holder(&bots);
    bots.kill_daemon();
    wait_gone(pid);
    assert_eq!((holder(&bots), listed(&bots)), (pid, vec![json!("stopped"); 2]));
    bots.run(&["-p", "work", "gateway", "start"]).ok();
    bots.start_daemon();
    assert_contains(&bots.run(&["gateway", "status"]).ok(), "in use by profile `work`");
}

#[test]
fn it_lasts_across_daemons_until_it_is_stopped() {
    let bots = Bots::new(echo);
    bots.write(bots.home.join(".env"), "TELEGRAM_ALLOWED_USERS=7");
    let folder = bots.scratch("locks");
    let mut start = bots.command(&["gateway", "start"]);
    start.env("HERMES_GATEWAY_LOCK_DIR", &folder).env("TELEGRAM_BOT_TOKEN", Telegram::TOKEN);
    assert_contains(&start.run().exits(0).stderr, "TELEGRAM_BOT_TOKEN is set only in this shell");
    bots.run(&["daemon", "restart"]).ok();
    bots.telegram.say(ME, "hello");
    bots.telegram.wait_for(ME, "re: hello");
    assert_eq!(
        (std::fs::read_dir(&folder).unwrap().count(), listed(&bots)),
        (1, vec![json!("running")])
    );

    bots.run(&["daemon", "stop"]).ok();
    assert_eq!(bots.json(&["gateway", "status"])["enabled"], true);
    bots.run(&["gateway", "stop"]).ok();
    assert_eq!(bots.json(&["daemon", "status"])["running"], false);
    bots.start_daemon();
    assert_eq!(bots.json(&["gateway", "status"])["running"], false);
}

#[test]
fn ending_the_holder_turns_the_gateway_off_and_leaves_the_daemon() {
    let bots = Bots::started(echo);
    let daemon = bots.daemon_pid();
    send_signal(holder(&bots), Signal::SIGTERM);
    eventually("the gateway to be off", || bots.json(&["gateway", "status"])["enabled"] == false);
    assert_eq!((bots.daemon_pid(), listed(&bots)), (daemon, vec![json!("stopped")]));
}

#[test]
fn run_holds_the_gateway_until_it_is_interrupted() {
    let bots = Bots::new(echo);
    let running = bots.hermes.start(&["gateway", "run"]);
    running.wait_for("connected as @hermes_bot");
    bots.run(&["gateway", "run"]).fails(1);
    running.signal(Signal::SIGINT);
    assert_contains(&running.finish().ok(), "The gateway is stopped.");
    assert!(!lock_file(&bots).exists());
}
