//! `hermes pairing`: who may talk to the bots. It edits files that the gateway reads for each message.

use anyhow::{Result, ensure};
use hermes_home::Home;
use hermes_home::config::Settings;
use hermes_home::gateway::pairing::{Pairing, PairingUser};
use hermes_proto::env::{AGENT_MARKER, Env};
use hermes_proto::gateway::Platform;
use hermes_proto::hint::HERMES;
use serde_json::json;

use crate::app::App;
use crate::output;
use crate::view::format;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show who waits with a code, and who has been let in
    List,
    /// Let in the user who was given this code
    Approve {
        /// telegram or discord
        platform: Platform,
        code: String,
    },
    /// Shut out a user who was let in
    Revoke {
        /// telegram or discord
        platform: Platform,
        user_id: String,
    },
    /// Void all codes
    ClearPending,
}

pub fn run(args: Args, app: &App) -> Result<()> {
    let home = &app.home()?;
    let all = Platform::ALL.map(|platform| Pairing::of(home, platform));
    match args.action {
        Action::List => {
            let (mut pending, mut approved) = (Vec::new(), Vec::new());
            for pairing in &all {
                pending.extend(pairing.pending()?);
                approved.extend(pairing.approved()?);
            }
            let listing = json!({"pending": pending, "approved": approved});
            app.print(&listing, |_| list(&pending, &approved))
        }
        Action::Approve { platform, code } => {
            let by_agent = std::env::var_os(AGENT_MARKER).is_some();
            ensure!(!by_agent, "only a person may let a user in, and this is an agent's command");
            app.print(&Pairing::of(home, platform).approve(&code)?, |person| {
                outln!("{} ({platform}:{}) may now use the bot.", person.user_name, person.user_id)
            })
        }
        Action::Revoke { platform, user_id } => {
            let was_paired = Pairing::of(home, platform).revoke(&user_id)?;
            if let Some(list) = still_listed(home, platform, &user_id) {
                note!("warning: {list} also lets {user_id} in; take them out of it");
            }
            ensure!(
                was_paired,
                "{platform} has no paired user {user_id}; `{HERMES} pairing list` shows them"
            );
            app.print(&json!({"revoked": user_id}), |_| outln!("{user_id} is no longer paired."))
        }
        Action::ClearPending => {
            let cleared: usize = all.iter().map(Pairing::clear_pending).sum::<Result<_>>()?;
            let said = |_: &_| outln!("Cleared {}.", format::count(cleared, "code"));
            app.print(&json!({"cleared": cleared}), said)
        }
    }
}

fn list(pending: &[PairingUser], approved: &[PairingUser]) {
    if pending.is_empty() && approved.is_empty() {
        return outln!(
            "Nobody is paired or waiting. By default, a stranger who writes to a bot gets a code \
             only if the bot has no allowlist."
        );
    }
    let people =
        pending.iter().map(|p| (p, "pending")).chain(approved.iter().map(|p| (p, "approved")));
    let rows = people.map(|(PairingUser { platform, user_id, user_name, since }, state)| {
        [
            platform.to_string(),
            user_id.clone(),
            user_name.clone(),
            state.into(),
            format::ago(*since),
        ]
    });
    output::table(["Platform", "User", "Name", "State", "Since"], rows);
}

fn still_listed(home: &Home, platform: Platform, user: &str) -> Option<String> {
    let Settings { config, env } = Settings::load(home, &Env::of_this_process()).ok()?;
    let has = |name: &String| {
        env.value(name)
            .is_some_and(|list| list.split(',').any(|id| [user, "*"].contains(&id.trim())))
    };
    let listed =
        [platform.variable("ALLOWED_USERS"), "GATEWAY_ALLOWED_USERS".into()].into_iter().find(has);
    let is_owner = config.gateway.owners.contains(&format!("{platform}:{user}"));
    listed.or(is_owner.then(|| "gateway.owners".into()))
}
