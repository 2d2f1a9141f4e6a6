//! The bot as Discord's servers know it: its slash commands, and its own role in each server.

use hermes_home::slash::{CommandSpec, FrontDoor};
use hermes_sys::sync::lock;
use reqwest::Method;
use serde_json::{Value, json};

use super::{Discord, id_of};
use crate::frontends::gateway::bot::PlatformError;
use crate::frontends::gateway::rate_limit::with_retries;

const STRING_OPTION: u8 = 3;

impl Discord {
    /// Replaces the bot's commands, so that those which another program left are no longer offered.
    pub(super) async fn register_commands(&self) -> Result<(), PlatformError> {
        let application = with_retries(|| self.rest.call(Method::GET, "/applications/@me", None));
        let path = format!("/applications/{}/commands", id_of(&application.await?));
        let commands = Value::from_iter(FrontDoor::Gateway.menu().map(command));
        with_retries(|| self.rest.call(Method::PUT, &path, Some(&commands))).await.map(drop)
    }

    /// A server that the bot has just joined may not have the role yet, so only a find is kept.
    pub(super) fn note_roles(&self, guild: &Value, me: &str) {
        if let Some(role) = role_of(&guild["roles"], me) {
            lock(&self.own_roles).insert(id_of(guild), Some(role));
        }
    }

    /// A resumed session is not told of its servers again, so the role may have to be asked for.
    pub(super) async fn own_role(&self, guild: &str, me: &str) -> Option<String> {
        if let Some(known) = lock(&self.own_roles).get(guild) {
            return known.clone();
        }
        let path = format!("/guilds/{guild}/roles");
        let roles = with_retries(|| self.rest.call(Method::GET, &path, None)).await.ok()?;
        let role = role_of(&roles, me);
        lock(&self.own_roles).insert(guild.into(), role.clone());
        role
    }
}

fn role_of(roles: &Value, bot: &str) -> Option<String> {
    roles.as_array()?.iter().find(|role| role["tags"]["bot_id"] == bot).map(id_of)
}

fn command(spec: &CommandSpec) -> Value {
    let option = (!spec.argument_hint.is_empty()).then(|| {
        json!({
            "type": STRING_OPTION, "name": "arguments", "description": spec.argument_hint,
            "required": spec.requires_arguments(),
        })
    });
    json!({"name": spec.name, "description": spec.description, "options": Vec::from_iter(option)})
}
