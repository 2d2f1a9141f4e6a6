//! What the scripted model says. Each line follows from the conversation that it is sent.

use serde::Deserialize;
use serde_json::{Value, json};

use super::project::{self, Api, BACKEND, FRONTEND, OLD_API, SUITE, TESTS};

#[derive(Deserialize)]
pub struct Message {
    role: String,
    content: Option<String>,
}

#[derive(Default)]
pub struct Line {
    pub text: String,
    pub call: Option<(&'static str, Value)>,
    /// A point in the story at which the model "thinks" until the demo lets it go on.
    pub cue: Option<Cue>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cue {
    FrontendHasRead,
    FrontendIsDone,
    BackendUsedOldApi,
}

pub fn next_line(messages: &[Message]) -> Line {
    let goal = messages.iter().find(|message| message.role == "user").map_or("", Message::text);
    if let Some(error) = messages.iter().find_map(Message::tool_error) {
        return Line::say(format!("I gave up, because a tool failed: {error}"));
    }
    match goal {
        _ if goal.contains("frontend") => frontend(replies(messages)),
        _ if goal.contains("backend") => backend(messages),
        _ if goal.contains("tests") => tests(replies(messages)),
        _ => Line::say("I am only the demo's script, and have no lines for this."),
    }
}

fn frontend(step: usize) -> Line {
    match step {
        0 => Line::call("read_file", json!({"path": "API.md"})),
        1 => Line::call("read_file", json!({"path": FRONTEND})),
        2 => {
            let (old, new) = ("/v1/users?id=", "/v2/users?userId=");
            Line::call("patch", json!({"path": FRONTEND, "old_string": old, "new_string": new}))
                .at(Cue::FrontendHasRead)
        }
        _ => Line::say("The profile page now loads from /v2/users.").at(Cue::FrontendIsDone),
    }
}

/// It never reads `API.md`, so only a message can tell it of the new API.
fn backend(messages: &[Message]) -> Line {
    let write = |api| {
        Line::call("write_file", json!({"path": BACKEND, "content": project::backend_code(api)}))
    };
    let correction = messages
        .iter()
        .enumerate()
        .find_map(|(at, message)| Some((message.correction()?, replies(&messages[at..]))));
    match (correction, replies(messages)) {
        (Some((api, 0)), _) => write(api),
        (Some((Api { endpoint, field }, _)), _) => Line::say(format!(
            "Refactored get_user. As corrected, it calls {endpoint} with {field}."
        )),
        (None, 0) => Line::call("read_file", json!({"path": BACKEND})),
        (None, 1) => write(OLD_API),
        (None, 2) => Line::call("terminal", json!({"command": "grep -rn get_user ."}))
            .at(Cue::BackendUsedOldApi),
        (None, _) => Line::say(format!("Refactored get_user. It calls {}.", OLD_API.endpoint)),
    }
}

fn tests(step: usize) -> Line {
    match step {
        0 => Line::call("write_file", json!({"path": TESTS, "content": project::NEW_TESTS})),
        1 => Line {
            text: format!("Wrote the first test in {TESTS}. Now running the whole suite."),
            ..Line::call("terminal", json!({"command": format!("sh {SUITE}")}))
        },
        _ => Line::say("The suite never finished."),
    }
}

fn replies(messages: &[Message]) -> usize {
    messages.iter().filter(|message| message.role == "assistant").count()
}

impl Message {
    fn text(&self) -> &str {
        self.content.as_deref().unwrap_or_default()
    }

    /// The API named by a message such as "Use /v2/users: the field is userId".
    fn correction(&self) -> Option<Api<'_>> {
        let (before, after) =
            self.text().split_once("field is ").filter(|_| self.role == "user")?;
        let separator = |c: char| !c.is_alphanumeric() && c != '/';
        Some(Api {
            endpoint: before.rsplit(separator).find(|word| word.starts_with('/'))?,
            field: after.split(separator).next()?,
        })
    }

    fn tool_error(&self) -> Option<String> {
        let result: Value =
            serde_json::from_str(self.text()).ok().filter(|_| self.role == "tool")?;
        result["error"].as_str().map(String::from)
    }
}

impl Line {
    fn say(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    fn call(tool: &'static str, arguments: Value) -> Self {
        Self { call: Some((tool, arguments)), ..Self::default() }
    }

    fn at(self, cue: Cue) -> Self {
        Self { cue: Some(cue), ..self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_backend_writes_whatever_api_a_message_names() {
        let said =
            |role: &str, text: &str| Message { role: role.into(), content: Some(text.into()) };
        let line = next_line(&[
            said("user", "Refactor the backend"),
            said("assistant", ""),
            said("user", "Use /v9/people: the field is handle, not id."),
        ]);
        let expected = project::backend_code(Api { endpoint: "/v9/people", field: "handle" });
        assert_eq!(line.call.unwrap().1["content"], expected);
    }
}
