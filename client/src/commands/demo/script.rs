//! The scripted model's replies. Each follows from the conversation that it is sent.

use serde::Deserialize;
use serde_json::{Value, json};

use super::project::{self, BACKEND, FRONTEND, OLD_API, SUITE, TESTS, UsersApi};

/// A message of a Chat Completions request, as far as the script reads it.
#[derive(Deserialize)]
pub struct ChatMessage {
    role: String,
    content: Option<String>,
}

/// One reply of the scripted model.
#[derive(Default)]
pub struct ScriptedReply {
    pub text: String,
    pub call: Option<(&'static str, Value)>,
    /// The point at which this reply is held back until the demo releases it.
    pub sync_point: Option<SyncPoint>,
}

/// A point at which the model waits for the demo, so that steps happen in a known order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum SyncPoint {
    FrontendHasRead,
    FrontendIsDone,
    BackendUsedOldApi,
}

pub fn next_reply(messages: &[ChatMessage]) -> ScriptedReply {
    let goal = messages.iter().find(|message| message.role == "user").map_or("", ChatMessage::text);
    if let Some(error) = messages.iter().find_map(ChatMessage::tool_error) {
        return ScriptedReply::say(format!("I gave up, because a tool failed: {error}"));
    }
    match goal {
        _ if goal.contains("frontend") => frontend(replies(messages)),
        _ if goal.contains("backend") => backend(messages),
        _ if goal.contains("tests") => tests(replies(messages)),
        _ => ScriptedReply::say("I am only the demo's script, and have no lines for this."),
    }
}

fn frontend(step: usize) -> ScriptedReply {
    match step {
        0 => ScriptedReply::call("read_file", json!({"path": "API.md"})),
        1 => ScriptedReply::call("read_file", json!({"path": FRONTEND})),
        2 => {
            let (old, new) = ("/v1/users?id=", "/v2/users?userId=");
            ScriptedReply::call(
                "patch",
                json!({"path": FRONTEND, "old_string": old, "new_string": new}),
            )
            .at(SyncPoint::FrontendHasRead)
        }
        _ => ScriptedReply::say("The profile page now loads from /v2/users.")
            .at(SyncPoint::FrontendIsDone),
    }
}

/// The backend subagent never reads `API.md`, so only a message can tell it of the new API.
fn backend(messages: &[ChatMessage]) -> ScriptedReply {
    let write = |api| {
        ScriptedReply::call(
            "write_file",
            json!({"path": BACKEND, "content": project::backend_code(api)}),
        )
    };
    let correction = messages
        .iter()
        .enumerate()
        .find_map(|(at, message)| Some((message.correction()?, replies(&messages[at..]))));
    match (correction, replies(messages)) {
        (Some((api, 0)), _) => write(api),
        (Some((UsersApi { endpoint, field }, _)), _) => ScriptedReply::say(format!(
            "Refactored get_user. As corrected, it calls {endpoint} with {field}."
        )),
        (None, 0) => ScriptedReply::call("read_file", json!({"path": BACKEND})),
        (None, 1) => write(OLD_API),
        (None, 2) => ScriptedReply::call("terminal", json!({"command": "grep -rn get_user ."}))
            .at(SyncPoint::BackendUsedOldApi),
        (None, _) => {
            ScriptedReply::say(format!("Refactored get_user. It calls {}.", OLD_API.endpoint))
        }
    }
}

fn tests(step: usize) -> ScriptedReply {
    match step {
        0 => {
            ScriptedReply::call("write_file", json!({"path": TESTS, "content": project::NEW_TESTS}))
        }
        1 => ScriptedReply {
            text: format!("Wrote the first test in {TESTS}. Now running the whole suite."),
            ..ScriptedReply::call("terminal", json!({"command": format!("sh {SUITE}")}))
        },
        _ => ScriptedReply::say("The suite never finished."),
    }
}

fn replies(messages: &[ChatMessage]) -> usize {
    messages.iter().filter(|message| message.role == "assistant").count()
}

impl ChatMessage {
    fn text(&self) -> &str {
        self.content.as_deref().unwrap_or_default()
    }

    /// The API named by a message such as "Use /v2/users: the field is userId".
    fn correction(&self) -> Option<UsersApi<'_>> {
        let (before, after) =
            self.text().split_once("field is ").filter(|_| self.role == "user")?;
        let separator = |c: char| !c.is_alphanumeric() && c != '/';
        Some(UsersApi {
            endpoint: before.rsplit(separator).find(|word| word.starts_with('/'))?,
            field: after.split(separator).next()?,
        })
    }

    fn tool_error(&self) -> Option<String> {
        let result: Value = serde_json::from_str(self.text().lines().next()?)
            .ok()
            .filter(|_| self.role == "tool")?;
        result["error"].as_str().map(String::from)
    }
}

impl ScriptedReply {
    fn say(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    fn call(tool: &'static str, arguments: Value) -> Self {
        Self { call: Some((tool, arguments)), ..Self::default() }
    }

    fn at(self, sync_point: SyncPoint) -> Self {
        Self { sync_point: Some(sync_point), ..self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_backend_writes_whatever_api_a_message_names() {
        let said =
            |role: &str, text: &str| ChatMessage { role: role.into(), content: Some(text.into()) };
        let reply = next_reply(&[
            said("user", "Refactor the backend"),
            said("assistant", ""),
            said("user", "Use /v9/people: the field is handle, not id."),
        ]);
        let expected = project::backend_code(UsersApi { endpoint: "/v9/people", field: "handle" });
        assert_eq!(reply.call.unwrap().1["content"], expected);
    }
}
