//! Reading the Python program's `state.db` without changing, or making, any of its files.

use std::collections::HashSet;
use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Result, bail};
use hermes_proto::subagent::Tokens;
use rusqlite::config::DbConfig;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, OpenFlags, Row};
use serde_json::Value;

/// One snapshot of the Python program's database.
pub struct OldDatabase {
    connection: Connection,
    path: PathBuf,
    /// Where no lock guards the snapshot, this is how the file looked when it was opened.
    unguarded: Option<FileStamp>,
    session_columns: String,
    message_columns: String,
    /// The condition for the messages that a model would still be sent.
    live: &'static str,
}

type FileStamp = (u64, SystemTime);

/// A row of the Python program's table of sessions.
pub struct OldSession {
    pub row: i64,
    pub id: String,
    /// Where it began, such as `cli` or `telegram`.
    pub source: String,
    /// For a subagent, this is the session that it worked for.
    pub delegated_by: Option<String>,
    pub title: String,
    pub model: String,
    pub cwd: String,
    pub started_at: f64,
    pub tokens: Tokens,
}

/// A row of the Python program's table of messages.
#[derive(Debug, Default)]
pub struct OldMessage {
    pub id: i64,
    pub role: String,
    pub content: String,
    /// What the model was sent in place of `content`, if anything.
    pub api_content: String,
    pub tool_calls: String,
    pub tool_call_id: String,
    pub at: f64,
}

impl OldDatabase {
    pub fn open(path: &Path) -> Result<Self> {
        let (connection, unguarded) = open_untouched(path)?;
        let (sessions, messages) =
            (columns(&connection, "sessions")?, columns(&connection, "messages")?);
        if !sessions.contains("id") || !messages.contains("session_id") {
            bail!("it has no tables of sessions and messages");
        }
        // Older versions lack some columns.
        let select = |present: &HashSet<String>, wanted: &str| {
            let column = |name| if present.contains(name) { name } else { "NULL" };
            wanted.split(' ').map(column).collect::<Vec<_>>().join(", ")
        };
        Ok(Self {
            session_columns: select(
                &sessions,
                "id source parent_session_id title model cwd started_at input_tokens output_tokens \
                 model_config",
            ),
            message_columns: select(
                &messages,
                "id role content api_content tool_calls tool_call_id timestamp",
            ),
            live: if messages.contains("active") { "active IS NOT 0" } else { "true" },
            connection,
            path: path.to_owned(),
            unguarded,
        })
    }

    /// Fails if what was read may be a mix of old and new pages.
    pub fn check_undisturbed(&self) -> Result<()> {
        check_unchanged(&self.path, self.unguarded)
    }

    pub fn count_sessions(&self, up_to_row: i64) -> Result<u64> {
        let sql = "SELECT count(*) FROM sessions WHERE rowid <= ?";
        Ok(self.connection.query_row(sql, [up_to_row], |row| row.get::<_, i64>(0))? as u64)
    }

    /// Returns the next session in the order in which they were made, so a parent comes before its
    /// subagents.
    pub fn session_after(&self, row: i64) -> Result<Option<OldSession>> {
        let columns = &self.session_columns;
        let sql = format!("SELECT {columns}, rowid FROM sessions WHERE rowid > ? ORDER BY rowid");
        let mut statement = self.connection.prepare_cached(&sql)?;
        let mut rows = statement.query([row])?;
        let Some(row) = rows.next()? else { return Ok(None) };
        let delegated = text(row, 1) == "subagent" || text(row, 9).contains("\"_delegate_from\"");
        Ok(Some(OldSession {
            row: row.get(10)?,
            id: text(row, 0),
            source: text(row, 1),
            delegated_by: Some(text(row, 2)).filter(|parent| delegated && !parent.is_empty()),
            title: text(row, 3),
            model: text(row, 4),
            cwd: text(row, 5),
            started_at: number(row, 6),
            tokens: Tokens {
                input: number(row, 7) as u64,
                output: number(row, 8) as u64,
                ..Tokens::default()
            },
        }))
    }

    /// Returns the JSON of each chat's entry in the gateway's routing table.
    pub fn routing(&self) -> Result<Vec<String>> {
        if !columns(&self.connection, "gateway_routing")?.contains("entry_json") {
            return Ok(Vec::new());
        }
        let mut statement = self.connection.prepare("SELECT entry_json FROM gateway_routing")?;
        Ok(statement.query_map([], |row| Ok(text(row, 0)))?.collect::<Result<_, _>>()?)
    }

    /// Returns false once the Python program has compacted or rewound past this message.
    pub fn is_live(&self, message: i64) -> Result<bool> {
        let sql = format!("SELECT 1 FROM messages WHERE id = ? AND {}", self.live);
        Ok(self.connection.prepare_cached(&sql)?.exists([message])?)
    }

    /// Visits the live messages in order of id, for as long as `visit` says true. Their times may
    /// run backwards.
    pub fn each_message(
        &self,
        session: &str,
        after: i64,
        mut visit: impl FnMut(OldMessage) -> bool,
    ) -> Result<()> {
        // Only the ids are sorted, so that a long session is never held whole.
        let sql = format!(
            "SELECT {} FROM messages WHERE id IN \
             (SELECT id FROM messages WHERE session_id = ? AND +id > ? AND {}) ORDER BY id",
            self.message_columns, self.live
        );
        let mut statement = self.connection.prepare_cached(&sql)?;
        let mut rows = statement.query((session, after))?;
        while let Some(row) = rows.next()? {
            let message = OldMessage {
                id: row.get(0)?,
                role: text(row, 1),
                content: flatten(text(row, 2)),
                api_content: flatten(text(row, 3)),
                tool_calls: text(row, 4),
                tool_call_id: text(row, 5),
                at: number(row, 6),
            };
            if !visit(message) {
                break;
            }
        }
        Ok(())
    }
}

/// Opens one snapshot. Where no lock guards it, this also gives how the file looked.
pub fn open_untouched(path: &Path) -> Result<(Connection, Option<FileStamp>)> {
    let stamp = stamp(path)?;
    let beside = |suffix: &str| {
        let mut name = path.as_os_str().to_owned();
        name.push(suffix);
        fs::metadata(name).ok()
    };
    // Merely read-only, SQLite would still make the `-wal` and `-shm` files and write the second.
    let (mode, unguarded) = match (beside("-wal"), beside("-shm")) {
        (Some(_), Some(_)) => ("readonly_shm=1", None),
        (Some(log), None) if log.len() > 0 => ("vfs=unix-none", Some(stamp)),
        _ => ("immutable=1", Some(stamp)),
    };
    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI;
    let connection = Connection::open_with_flags(uri(path, mode), flags)?;
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    if unguarded.is_some() {
        // This keeps the index of the log in memory, and takes no lock in these two modes.
        connection.pragma_update(None, "locking_mode", "EXCLUSIVE")?;
    }
    connection.execute_batch("BEGIN")?;
    Ok((connection, unguarded))
}

pub fn check_unchanged(path: &Path, unguarded: Option<FileStamp>) -> Result<()> {
    if unguarded.is_some_and(|opened| stamp(path).ok() != Some(opened)) {
        bail!("another program wrote to it meanwhile; run the import again to go on");
    }
    Ok(())
}

fn stamp(path: &Path) -> Result<FileStamp> {
    let metadata = fs::metadata(path)?;
    anyhow::ensure!(metadata.is_file(), "it is not a regular file");
    Ok((metadata.len(), metadata.modified()?))
}

fn uri(path: &Path, mode: &str) -> String {
    let mut uri = String::from("file:");
    for &byte in path.as_os_str().as_encoded_bytes() {
        match byte {
            b'/' | b'.' | b'0'..=b'9' | b'a'..=b'z' | b'A'..=b'Z' => uri.push(char::from(byte)),
            _ => _ = write!(uri, "%{byte:02X}"),
        }
    }
    format!("{uri}?{mode}")
}

pub fn columns(connection: &Connection, table: &str) -> Result<HashSet<String>> {
    let mut statement = connection.prepare("SELECT name FROM pragma_table_info(?)")?;
    Ok(statement.query_map([table], |row| row.get(0))?.collect::<Result<_, _>>()?)
}

/// SQLite lets any column hold any type, and text that is not UTF-8.
pub fn text(row: &Row, column: usize) -> String {
    match row.get_ref(column) {
        Ok(ValueRef::Text(bytes) | ValueRef::Blob(bytes)) => String::from_utf8_lossy(bytes).into(),
        Ok(ValueRef::Integer(number)) => number.to_string(),
        Ok(ValueRef::Real(number)) => number.to_string(),
        _ => String::new(),
    }
}

fn number(row: &Row, column: usize) -> f64 {
    row.get(column).ok().filter(|number: &f64| number.is_finite()).unwrap_or_default()
}

/// Content with parts is stored as a NUL, `json:` and the JSON. Only its text carries over.
fn flatten(content: String) -> String {
    fn words(part: &Value) -> String {
        match (part, part["text"].as_str().or(part["text_summary"].as_str())) {
            (Value::String(text), _) => text.clone(),
            (Value::Array(parts), _) => parts.iter().map(words).collect::<Vec<_>>().join("\n"),
            (_, Some(text)) => text.to_owned(),
            _ => match part["type"].as_str() {
                Some(kind) => format!("[{kind}: not imported]"),
                None => part.to_string(),
            },
        }
    }
    let text = match content.strip_prefix("\0json:") {
        Some(json) => serde_json::from_str(json).map_or(json.to_owned(), |parts| words(&parts)),
        None => content,
    };
    if text.contains('\0') { text.replace('\0', "") } else { text }
}
