//! `session_search`: finds the profile's other sessions, and reads in them.

use anyhow::{Context as _, Result, ensure};
use async_trait::async_trait;
use hermes_core::tool::Output;
use hermes_journal::{SearchQuery, words_of};
use hermes_proto::history::Message;
use hermes_proto::ids::SessionId;
use hermes_proto::methods::Match;
use hermes_proto::session::Session;
use hermes_proto::text::ends;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{Arguments, Context, Tool, ToolOutcome};

const DEFAULT_SESSIONS: u32 = 3;
const MAX_SESSIONS: u32 = 10;
/// How many messages are shown on each side of the one asked for.
const DEFAULT_WINDOW: u32 = 5;
const MAX_WINDOW: u32 = 20;
const MAX_READ_BYTES: usize = 24_000;
const MAX_MATCH_BYTES: usize = 1800;

/// The `session_search` tool.
pub struct SessionSearch;

#[derive(Deserialize)]
struct Request {
    #[serde(default)]
    query: String,
    limit: Option<u32>,
    #[serde(default)]
    session_id: String,
    around_message_id: Option<i64>,
    window: Option<u32>,
}

#[async_trait]
impl Tool for SessionSearch {
    fn name(&self) -> &'static str {
        "session_search"
    }

    fn description(&self) -> &'static str {
        "Find past conversations by keywords (none: the latest), or read one by session_id."
    }

    fn parameters(&self) -> Value {
        json!({"type": "object", "properties": {
            "query": {"type": "string"},
            "limit": {"type": "integer", "minimum": 1},
            "session_id": {"type": "string"},
            "around_message_id": {"type": "integer", "minimum": 0},
            "window": {"type": "integer", "minimum": 1, "unlisted": true},
        }})
    }

    fn preview(&self, arguments: &Arguments) -> String {
        format!("{} {}", arguments.text("query"), arguments.text("session_id"))
    }

    fn read_only(&self) -> bool {
        true
    }

    async fn run(&self, cx: &Context<'_>, arguments: Arguments) -> Result<ToolOutcome> {
        let request: Request = arguments.parse()?;
        let limit = request.limit.unwrap_or(DEFAULT_SESSIONS).min(MAX_SESSIONS);
        let work = async {
            anyhow::Ok(match (request.session_id.trim(), request.query.trim()) {
                ("", "") => ("browse", browse(cx, limit).await?),
                ("", query) => ("discover", discover(cx, query, limit).await?),
                (session, _) => ("read", read(cx, session.into(), &request).await?),
            })
        };
        let (mode, results) = cx.cancel.run_until_cancelled(work).await.context("stopped")??;
        Ok(Output::json(&json!({"success": true, "mode": mode, "results": results})).into())
    }
}

async fn browse(cx: &Context<'_>, limit: u32) -> Result<Vec<Value>> {
    let latest = cx.journal.sessions(false, limit as usize + 1, 0).await?.sessions;
    let others = latest.iter().filter(|session| session.session_id != *cx.session);
    Ok(others.take(limit as usize).map(describe).collect())
}

async fn discover(cx: &Context<'_>, query: &str, limit: u32) -> Result<Vec<Value>> {
    let query = SearchQuery::parse(query)?;
    while cx.journal.index_some().await? > 0 {}
    let mut found = cx.journal.search(query, limit + 1).await?;
    found.retain(|found| found.session.session_id != *cx.session);
    let mut results = Vec::new();
    for Match { session, snippet, message_id, .. } in found.into_iter().take(limit as usize) {
        let near = cx.journal.messages_around(session.session_id.clone(), message_id, 1).await?;
        let mut result = describe(&session);
        result["snippet"] = snippet.into();
        result["match_message_id"] = message_id.into();
        result["messages"] = excerpts(&near, MAX_MATCH_BYTES).into();
        results.push(result);
    }
    Ok(results)
}

async fn read(cx: &Context<'_>, session: SessionId, request: &Request) -> Result<Vec<Value>> {
    let window = request.window.unwrap_or(DEFAULT_WINDOW).min(MAX_WINDOW);
    let messages = cx.journal.messages_around(session, request.around_message_id, window).await?;
    ensure!(!messages.is_empty(), "no session with messages has this id; search with `query`");
    Ok(excerpts(&messages, MAX_READ_BYTES))
}

fn describe(session: &Session) -> Value {
    let time = |seconds: f64| Some(jiff::Timestamp::from_second(seconds as i64).ok()?.to_string());
    json!({
        "session_id": session.session_id, "title": session.title, "source": session.source,
        "started_at": time(session.created_at), "last_active": time(session.updated_at),
    })
}

fn excerpts(messages: &[(i64, Message)], bytes: usize) -> Vec<Value> {
    let excerpt = |(id, message): &(i64, Message)| {
        let role = match message {
            Message::User(_) => "user",
            Message::Assistant(_) => "assistant",
            Message::Tool(_) => "tool",
        };
        let content = ends(words_of(message).trim(), bytes / messages.len(), "shortened");
        json!({"id": id, "role": role, "content": content})
    };
    messages.iter().map(excerpt).collect()
}
