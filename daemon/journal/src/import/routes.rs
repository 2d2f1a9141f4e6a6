//! Which imported session each Telegram and Discord chat goes on with.

use std::path::Path;

use anyhow::Result;
use hermes_home::gateway::discord_id_at;
use hermes_proto::gateway::{Platform, Target};
use hermes_proto::ids::SessionId;
use hermes_proto::session::Source;
use hermes_proto::text::one_line;
use rusqlite::{Connection, params};
use serde_json::Value;

use crate::restore::session_record;
use crate::{Json, execute};

/// What the Python program calls the thread of a Telegram forum's messages that are in no topic.
const GENERAL_TOPIC: &str = "1";

/// A chat of the Python program, and the session that it goes on with.
pub struct ChatRoute {
    key: String,
    target: Target,
    name: String,
    /// This is `None` if the chat's next message was to begin a new session.
    session: Option<SessionId>,
    used_at: f64,
}

/// `rows` are those of `state.db`. Older versions have the same entries in a file.
pub fn read(database: &Path, rows: Vec<String>) -> Vec<ChatRoute> {
    let file = std::fs::read(database.with_file_name("sessions").join("sessions.json"));
    let file = serde_json::from_slice::<serde_json::Map<_, _>>(&file.unwrap_or_default());
    let rows = rows.iter().filter_map(|row| serde_json::from_str(row).ok());
    let entries = file.unwrap_or_default().into_values().chain(rows);
    let mut routes = Vec::from_iter(entries.filter_map(|entry| route(&entry)));
    routes.sort_by(|a, b| a.used_at.total_cmp(&b.used_at));
    routes.reverse();
    let mut seen = std::collections::HashSet::new();
    routes.retain(|route| seen.insert(route.key.clone()));
    routes
}

fn route(entry: &Value) -> Option<ChatRoute> {
    let old_key = entry["session_key"].as_str().filter(|key| key.starts_with("agent:main:"))?;
    let text = |name: &str| match &entry["origin"][name] {
        Value::Number(number) => Some(number.to_string()),
        other => other.as_str().filter(|text| !text.is_empty()).map(str::to_owned),
    };
    let platform: Platform = text("platform")?.parse().ok()?;
    let place = match (platform, text("thread_id")) {
        (Platform::Discord, Some(thread)) => format!("{}:{thread}", text("parent_chat_id")?),
        (_, Some(thread)) if thread != GENERAL_TOPIC => format!("{}:{thread}", text("chat_id")?),
        _ => text("chat_id")?,
    };
    let target: Target = format!("{platform}:{place}").parse().ok()?;
    let in_group = text("chat_type").is_some_and(|kind| kind != "dm");
    let member = text("user_id").filter(|user| in_group && old_key.ends_with(&format!(":{user}")));
    let is_over = entry["suspended"] == true || entry["expiry_finalized"] == true;
    let used_at: jiff::civil::DateTime = entry["updated_at"].as_str()?.parse().ok()?;
    let used_at = used_at.to_zoned_datetime(jiff::tz::TimeZone::system()).ok()?.timestamp();
    Some(ChatRoute {
        key: member.map_or(target.to_string(), |member| format!("{target} {member}")),
        target,
        name: one_line(&text("chat_name").or_else(|| text("user_name")).unwrap_or_default(), 80),
        session: entry["session_id"].as_str().filter(|_| !is_over).map(Into::into),
        used_at: used_at.as_duration().as_secs_f64(),
    })
}

/// A chat that has since sent a message here keeps its session. Returns how many chats go on.
pub fn save(db: &Connection, routes: &[ChatRoute]) -> Result<u64> {
    let mut continued = 0;
    for ChatRoute { key, target, name, session, used_at } in routes {
        let record = session.as_ref().map(|id| session_record(db, id)).transpose()?.flatten();
        // One that began in a terminal has a terminal's tools.
        let record = record.filter(|record| record.view.source == Source::Gateway);
        let session = record.as_ref().map(|record| record.id().as_str());
        // Discord's channels are read from here on, since what came before has been answered.
        let last_message = match target.platform {
            Platform::Discord => discord_id_at(hermes_proto::now()),
            Platform::Telegram => 0,
        };
        let sql = "INSERT OR REPLACE INTO chats SELECT ?1, ?2, ?3, ?4, ?5, ?6
                   WHERE NOT EXISTS (SELECT 1 FROM chats WHERE key = ?1 AND heard_at > ?6)";
        let row = params![key, Json(target), name, session, last_message.to_string(), used_at];
        if let (1.., Some(record)) = (execute(db, sql, row)?, &record) {
            let row = params![key, session, Json(target), record.view.last_seq.cast_signed()];
            execute(db, "INSERT OR IGNORE INTO follows VALUES (?, ?, ?, ?, NULL)", row)?;
            continued += 1;
        }
    }
    Ok(continued)
}

/// A chat has seen the messages that an import adds to its session, and is not sent them again.
pub fn skip_to(db: &Connection, session: &SessionId, seq: u64) -> Result<()> {
    let sql = "UPDATE follows SET seq = ? WHERE session_id = ?";
    execute(db, sql, params![seq.cast_signed(), session.as_str()]).map(drop)
}
