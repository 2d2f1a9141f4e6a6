//! Who may talk to the bot, which messages in a group are meant for it, and whose session they join.

use hermes_home::config::schema::parse_flag;
use hermes_home::config::{Config, Settings, UnauthorizedDmBehavior};
pub use hermes_home::gateway::owners;
use hermes_home::gateway::pairing::Pairing;
use hermes_proto::env::Env;
use hermes_proto::gateway::{Platform, Target};

use super::bot::Incoming;
use super::state::GatewayState;

pub fn is_allowed(gateway: &GatewayState, incoming: &Incoming) -> bool {
    let (Incoming { place, sender, direct, .. }, settings) = (incoming, gateway.settings());
    let (platform, env) = (place.platform, &settings.env);
    let listed = |name: &str, id: &str| names(&list(env, &platform.variable(name)), id);
    let in_telegram_group = platform == Platform::Telegram && !direct;
    if in_telegram_group && listed("GROUP_ALLOWED_CHATS", &place.chat) {
        return true;
    }
    if sender.is_bot {
        return match env.value(&platform.variable("ALLOW_BOTS")).map(str::to_lowercase).as_deref() {
            Some("all") => true,
            Some("mentions") => incoming.addressed,
            _ => false,
        };
    }
    let is_paired = || match Pairing::of(gateway.home(), platform).approved() {
        Ok(approved) => approved.iter().any(|person| person.user_id == sender.id),
        Err(error) => {
            gateway.report(platform, None, &format!("{error:#}"));
            false
        }
    };
    !sender.id.is_empty()
        && (env_flag(env, &platform.variable("ALLOW_ALL_USERS")) == Some(true)
            || sender.roles.iter().any(|role| listed("ALLOWED_ROLES", role))
            || (!has_allowlist(env, platform)
                && env_flag(env, "GATEWAY_ALLOW_ALL_USERS") == Some(true))
            || listed("ALLOWED_USERS", &sender.id)
            || names(&list(env, "GATEWAY_ALLOWED_USERS"), &sender.id)
            || (in_telegram_group && listed("GROUP_ALLOWED_USERS", &sender.id))
            || gateway.is_owner(&incoming.user())
            || is_paired())
}

/// Whether a sender who is not allowed gets a pairing code.
pub fn may_pair(Settings { config, env }: &Settings, incoming: &Incoming) -> bool {
    let platform = incoming.place.platform;
    let usual = match has_allowlist(env, platform) {
        true => Some(UnauthorizedDmBehavior::Ignore),
        false => config.unauthorized_dm_behavior,
    };
    let chosen = config.platform(platform).unauthorized_dm_behavior.or(usual);
    let is_person = !incoming.sender.is_bot && !incoming.sender.id.is_empty();
    incoming.direct
        && is_person
        && incoming.press.is_none()
        && chosen != Some(UnauthorizedDmBehavior::Ignore)
}

/// `known` says whether the bot has been addressed in this conversation before.
pub fn is_for_the_bot(settings: &Settings, incoming: &Incoming, known: bool) -> bool {
    if incoming.direct || incoming.press.is_some() {
        return true;
    }
    let (env, place) = (&settings.env, &incoming.place);
    let options = settings.config.platform(place.platform);
    let switch = |name| env_flag(env, &place.platform.variable(name));
    let allowed =
        configured_channels(settings, place.platform, "ALLOWED", &options.allowed_channels);
    if (!allowed.is_empty() && !includes_target(&allowed, place))
        || includes_target(&configured_channels(settings, place.platform, "IGNORED", &[]), place)
    {
        return false;
    }
    let on_discord = place.platform == Platform::Discord;
    let in_own_thread = on_discord && known && place.thread.is_some();
    incoming.addressed
        || !switch("REQUIRE_MENTION").or(options.require_mention).unwrap_or(on_discord)
        || is_free(settings, place)
        || (in_own_thread
            && !switch("THREAD_REQUIRE_MENTION").unwrap_or(options.thread_require_mention))
}

pub fn wants_thread(settings: &Settings, incoming: &Incoming) -> bool {
    let (env, place) = (&settings.env, &incoming.place);
    let from_config = settings.config.platform(place.platform).auto_thread;
    let is_plain_message = incoming.command().is_none() && incoming.press.is_none();
    env_flag(env, &place.platform.variable("AUTO_THREAD")).unwrap_or(from_config)
        && (is_plain_message && !incoming.direct && place.thread.is_none())
        && !is_free(settings, place)
        && !includes_target(&configured_channels(settings, place.platform, "NO_THREAD", &[]), place)
}

/// Names the conversation that a message belongs to.
pub fn chat_key(config: &Config, incoming: &Incoming) -> String {
    match incoming.direct || is_shared(config, incoming) {
        true => incoming.place.to_string(),
        false => format!("{} {}", incoming.place, incoming.sender.id),
    }
}

/// Whether several people write to the one session.
pub fn is_shared(config: &Config, incoming: &Incoming) -> bool {
    let in_shared_thread = incoming.place.thread.is_some() && !config.thread_sessions_per_user;
    !incoming.direct && (!config.group_sessions_per_user || in_shared_thread)
}

fn is_free(settings: &Settings, place: &Target) -> bool {
    let from_config = &settings.config.platform(place.platform).free_response_channels;
    includes_target(
        &configured_channels(settings, place.platform, "FREE_RESPONSE", from_config),
        place,
    )
}

/// A list of chats or channels, from its variable or else from the config.
fn configured_channels(
    settings: &Settings,
    platform: Platform,
    name: &str,
    from_config: &[String],
) -> Vec<String> {
    let noun = match platform {
        Platform::Telegram => "CHATS",
        Platform::Discord => "CHANNELS",
    };
    let found = list(&settings.env, &platform.variable(&format!("{name}_{noun}")));
    if found.is_empty() { from_config.to_vec() } else { found }
}

fn includes_target(channels: &[String], place: &Target) -> bool {
    names(channels, &place.chat) || place.thread.iter().any(|thread| names(channels, thread))
}

fn has_allowlist(env: &Env, platform: Platform) -> bool {
    let own = ["ALLOWED_USERS", "ALLOWED_ROLES", "GROUP_ALLOWED_USERS", "GROUP_ALLOWED_CHATS"];
    env.value("GATEWAY_ALLOWED_USERS").is_some()
        || own.iter().any(|name| env.value(&platform.variable(name)).is_some())
}

/// People also write `[1, 2]` and `"1" "2"`.
fn list(env: &Env, variable: &str) -> Vec<String> {
    let items = env.value(variable).unwrap_or_default().split([',', ' ', '[', ']', '"', '\'']);
    items.filter(|item| !item.is_empty()).map(str::to_owned).collect()
}

fn names(list: &[String], id: &str) -> bool {
    list.iter().any(|item| item == "*" || item == id)
}

fn env_flag(env: &Env, variable: &str) -> Option<bool> {
    env.value(variable).and_then(parse_flag)
}
