//! Chats, against strict fakes of Telegram and Discord.

mod access;
mod board;
mod control;
mod delivery;
mod discord;
mod incoming;
mod locks;
mod messages;
mod outsiders;
mod overnight;
mod owners;
mod schedules;

use std::ops::Deref;

use crate::support::*;

/// `ME` is the user on the allowlist, and `OTHER` is not on it.
const ME: i64 = 7;
const OTHER: i64 = 8;

/// A profile whose platforms are the fakes. The daemon ends before they do.
struct Bots {
    hermes: Hermes,
    telegram: Telegram,
    discord: Discord,
}

impl Bots {
    /// Telegram has a token and allows [`ME`]. The gateway is not started.
    fn new(script: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        let (telegram, discord) = (Telegram::start(), Discord::start());
        let bots = Self { hermes: Hermes::new(script), telegram, discord };
        bots.configure("");
        bots.variables(&format!("TELEGRAM_ALLOWED_USERS={ME}"));
        bots
    }

    fn started(script: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        let bots = Self::new(script);
        bots.start();
        bots
    }

    /// Both platforms have a token and allow everyone.
    fn both(script: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        let bots = Self::new(script);
        bots.variables(&format!("DISCORD_BOT_TOKEN={}\nGATEWAY_ALLOWED_USERS=*", Discord::TOKEN));
        bots
    }

    fn configure(&self, yaml: &str) {
        let (telegram, discord) = (self.telegram.url(), self.discord.url());
        self.hermes.configure(&format!(
            "platforms:
  telegram: {{extra: {{base_url: '{telegram}/bot', poll_timeout: 2}}}}
  discord: {{extra: {{base_url: '{discord}/v10'}}}}
{yaml}"
        ));
    }

    /// Writes `.env`: Telegram's token, then these lines.
    fn variables(&self, lines: &str) {
        self.write(
            self.home.join(".env"),
            format!("TELEGRAM_BOT_TOKEN={}\n{lines}\n", Telegram::TOKEN),
        );
    }

    #[track_caller]
    fn start(&self) {
        self.run(&["gateway", "start"]).ok();
    }

    /// The platform's status, once it has this state.
    #[track_caller]
    fn wait_state(&self, platform: &str, state: &str) -> Value {
        let (mut rpc, mut found) = (self.rpc(), None);
        eventually(&format!("{platform} to be {state}"), || {
            let links = rpc.call("gateway.status", json!({}))["platforms"].items().to_vec();
            found = links
                .into_iter()
                .find(|link| link["platform"] == platform && link["state"] == state);
            found.is_some()
        });
        found.unwrap()
    }

    /// Waits until all is sent, since a kill during a send can repeat the message.
    fn wait_sent(&self) {
        let mut rpc = self.rpc();
        eventually("an empty outbox", || rpc.call("gateway.status", json!({}))["unsent"] == 0);
    }

    fn in_workspace(&self, name: &str) -> std::path::PathBuf {
        self.home.join("workspace").join(name)
    }
}

impl Deref for Bots {
    type Target = Hermes;

    fn deref(&self) -> &Hermes {
        &self.hermes
    }
}

fn echo(request: &Request) -> Reply {
    Reply::text(format!("re: {}", request.last_text()))
}

/// Runs the command after `run `, and then says how it went.
fn run_or_echo(request: &Request) -> Reply {
    match request.last_text().strip_prefix("run ") {
        Some(command) => Reply::shell(command),
        None if request.roles().last() == Some(&Role::Tool) => {
            Reply::text(format!("exit {}", request.last_result()["exit_code"]))
        }
        None => echo(request),
    }
}
