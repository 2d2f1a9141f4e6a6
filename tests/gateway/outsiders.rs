//! Programs that we did not write: clients against our fakes, a server against our client, and the
//! Python program against our lock.

use std::process::Command;

use super::locks::{lock, lock_file};
use super::*;

fn node(hermes: &Hermes, script: &str) -> Command {
    let variable =
        |name| std::env::var(name).expect("packaging/components/chat-clients.sh sets it");
    let mut command = hermes.program(variable("NODE"));
    command.env("NODE_PATH", variable("NODE_PATH"));
    command
        .arg(format!("{}/packaging/components/chat-clients/{script}", env!("CARGO_MANIFEST_DIR")));
    command
}

#[test]
#[ignore = "needs Node and grammY: run packaging/components/chat-clients.sh"]
fn chat_clients_grammy_works_with_our_telegram() {
    let Bots { hermes, telegram, .. } = &Bots::new(echo);
    let _bot = node(hermes, "grammy-bot.js").args([&telegram.url(), Telegram::TOKEN]).start();
    telegram.say(ME, "a < b");
    let sent = telegram.wait_for(ME, "heard a < b");
    telegram.press(ME, &sent, "Yes");
    assert_eq!(telegram.wait_for(ME, "pressed yes").id, sent.id);
    telegram.send_file(ME, "notes.txt", "the notes");
    let file = telegram.wait_until("a file", |sent| sent.file.is_some()).file;
    assert_eq!(file, Some(("notes.txt".into(), "the notes".into())));
    telegram.say(ME, "break the rules");
    telegram.wait_for(ME, "refused with 400 400");
    assert_eq!(telegram.take_faults().len(), 2);
}

#[test]
#[ignore = "needs Node and discord.js: run packaging/components/chat-clients.sh"]
fn chat_clients_discord_js_works_with_our_discord() {
    let Bots { hermes, discord, .. } = &Bots::new(echo);
    let bot = node(hermes, "discord-bot.js").args([&discord.url(), Discord::TOKEN]).start();
    bot.wait_for("ready");
    discord.say(ME, "hello");
    let sent = discord.wait_for(ME, "heard hello");
    discord.press(ME, &sent, "Yes");
    assert_eq!(discord.wait_for(ME, "pressed yes").id, sent.id);
    discord.close(4000);
    discord.wait_called("resume", 1);
    discord.say(ME, "break the rules");
    let last = discord.wait_for(ME, "refused with 400");
    assert_eq!(last.file, Some(("notes.txt".into(), "the notes".into())));
    assert_eq!((discord.take_faults().len(), discord.count("identify")), (1, 1));
}

#[test]
#[ignore = "needs Node and telegram-test-api: run packaging/components/chat-clients.sh"]
fn chat_clients_we_work_with_telegram_test_api() {
    let bots = Bots::new(run_or_echo);
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let user = node(&bots, "telegram-user.js").args([&port.to_string(), Telegram::TOKEN]).start();
    user.wait_for("listening");
    bots.hermes.configure(&format!(
        "platforms: {{telegram: {{extra: {{base_url: 'http://127.0.0.1:{port}/bot'}}}}}}"
    ));
    bots.write(bots.in_workspace("build/out"), "");
    bots.start();
    user.wait_for("bot: exit 0");
    assert_contains(&user.printed(), "bot: re: <b>hello</b>");
    assert!(!bots.in_workspace("build").exists());
}

#[test]
#[ignore = "needs the Python program: run packaging/components/python-hermes.sh"]
fn python_hermes_and_we_honour_each_others_lock() {
    let program = std::env::var("PYTHON_HERMES").expect("PYTHON_HERMES names the Python program");
    let bots = Bots::new(echo);
    bots.configure("model_catalog: {enabled: false}\nsecurity: {tirith_enabled: false, allow_lazy_installs: false}");
    bots.run(&["profile", "create", "work", "--clone", "--no-alias"]).ok();
    let home = bots.home.join("profiles/work");
    bots.write(home.join(".env"), bots.read(bots.home.join(".env")));
    let python = |args: &[&str]| {
        let mut command = bots.program(&program);
        command.args(args).env("HERMES_TELEGRAM_DISABLE_FALLBACK_IPS", "1").start()
    };

    bots.run(&["-p", "work", "gateway", "start"]).ok();
    let ours = lock(&bots);
    let refused = python(&["gateway", "run"]);
    refused.wait_for(&format!("already in use (PID {})", ours["pid"]));
    assert_eq!(lock(&bots), ours);
    send_signal(refused.pid(), nix::sys::signal::Signal::SIGKILL);
    wait_gone(refused.pid());

    python(&["-p", "work", "gateway", "stop"]).finish();
    let status = |of| bots.json(&["-p", "work", of, "status"]);
    eventually("our gateway to be off", || status("gateway")["enabled"] == false);
    assert_eq!(status("daemon")["running"], true);

    let holder = python(&["gateway", "run"]);
    eventually("the Python program's lock", || {
        lock_file(&bots).metadata().is_ok_and(|file| file.len() > 0)
    });
    assert_contains(&bots.run(&["gateway", "start"]).fails(1), "`hermes -p default gateway stop`");
    assert_eq!(lock(&bots)["pid"], holder.pid());
}
