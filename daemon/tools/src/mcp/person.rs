//! Showing a server's progress to the person, and asking them its questions, one field at a time.

use async_trait::async_trait;
use hermes_backend::live_tail::LiveTail;
use hermes_core::rendering::quoted;
use hermes_core::tool::{Answer, Question};
use hermes_proto::ids::SessionId;
use hermes_proto::session::ApprovalKind;
use hermes_proto::text::{ends, one_line};
use serde_json::{Map, Value, json};

use super::client::Requester;
use super::form::{Field, plain};
use crate::Context;

/// The answer that refuses a whole form.
const DECLINE: &str = "decline";
const MAX_FIELDS: usize = 50;
const MAX_MESSAGE_BYTES: usize = 4000;
const MAX_URL_CHARS: usize = 4000;

/// The person behind one call of a server's tool.
pub struct CallRequester<'a> {
    cx: &'a Context<'a>,
    server: &'a str,
    progress: Option<LiveTail>,
    /// What the model should know beside the result.
    pub notes: Vec<String>,
}

/// Why a form has no content.
enum Unanswered {
    Declined,
    /// Nobody was there, or the agent was stopped.
    Cancelled,
    Unfit,
}

impl<'a> CallRequester<'a> {
    pub fn new(cx: &'a Context<'a>, server: &'a str) -> Self {
        Self { cx, server, progress: None, notes: Vec::new() }
    }

    /// All of `words` is the server's, and is quoted. `help` is ours.
    async fn ask(
        &self,
        words: &str,
        help: &str,
        choices: Vec<String>,
    ) -> Result<String, Unanswered> {
        let own_masker = self.cx.mcp.masker(self.cx.session);
        let mask = |text: &str| self.cx.masker.mask(&own_masker.mask(text)).into_owned();
        let asker = format!("The MCP server `{}`", plain(self.server, 80));
        let question = Question {
            kind: ApprovalKind::Question,
            command: mask(&format!("{asker} asks:\n{}\n{help}", quoted(words))),
            reason: asker,
            choices: choices.iter().map(|choice| mask(choice)).collect(),
            rules: Vec::new(),
        };
        match self.cx.host.ask(question, false).await {
            Answer::Text(text) if text.eq_ignore_ascii_case(DECLINE) => Err(Unanswered::Declined),
            Answer::Text(text) => Ok(text),
            Answer::Declined => Err(Unanswered::Declined),
            Answer::Allowed | Answer::Refused(_) => Err(Unanswered::Cancelled),
        }
    }

    async fn confirm(&self, words: &str, help: &str) -> Result<(), Unanswered> {
        loop {
            let answer = self.ask(words, help, vec!["accept".into(), DECLINE.into()]).await?;
            match &*answer.to_lowercase() {
                "accept" | "1" | "y" | "yes" => return Ok(()),
                "2" | "n" | "no" => return Err(Unanswered::Declined),
                _ => {}
            }
        }
    }

    async fn fill(&self, message: &str, schema: &Value) -> Result<Map<String, Value>, Unanswered> {
        let properties = Vec::from_iter(schema["properties"].as_object().into_iter().flatten());
        match properties.len() {
            0 => self.confirm(message, "Do you accept?").await?,
            1..=MAX_FIELDS => {}
            _ => return Err(Unanswered::Unfit),
        }
        let mut content = Map::new();
        for (at, &(name, property)) in properties.iter().enumerate() {
            let is_required =
                schema["required"].as_array().is_some_and(|it| it.contains(&json!(name)));
            let field = Field { name, schema: property, is_required };
            let words = format!("{message}\n{}", field.label());
            let mut fault = String::new();
            let value = loop {
                let (number, count, help) = (at + 1, properties.len(), field.help());
                let help = format!("{fault}({number} of {count}) {help} `{DECLINE}` refuses all.");
                match field.read(&self.ask(&words, &help, field.choices()).await?) {
                    Ok(value) => break value,
                    Err(error) => fault = format!("{error} "),
                }
            };
            content.extend(value.map(|value| (name.clone(), value)));
        }
        Ok(content)
    }

    /// The page is never opened or fetched here. Its host is named as a browser would read it.
    async fn offer_page(&self, message: &str, url: &str) -> Result<(), Unanswered> {
        let url = hermes_http::parse_url(url).ok().filter(|it| it.as_str().len() <= MAX_URL_CHARS);
        let url = url.ok_or(Unanswered::Unfit)?;
        let host = url.host_str().unwrap_or_default();
        let help = format!("It wants you to open this page, at {host}. Accept if you do.");
        self.confirm(&format!("{message}\n{url}"), &help).await
    }
}

#[async_trait]
impl Requester for CallRequester<'_> {
    fn session(&self) -> &SessionId {
        self.cx.session
    }

    fn show_progress(&mut self, line: &str) {
        let cx = self.cx;
        let tail = (self.progress)
            .get_or_insert_with(|| LiveTail::new(cx.masker.clone(), cx.host.output_watcher()));
        let line = one_line(&cx.masker.mask(&cx.mcp.masker(cx.session).mask(line)), 400);
        tail.push(format!("{line}\n").as_bytes());
    }

    async fn elicit(&mut self, params: &Value) -> Value {
        let message = self.cx.masker.mask(params["message"].as_str().unwrap_or_default());
        let message = ends(&message, MAX_MESSAGE_BYTES, "left out");
        let answer = match params["url"].as_str().filter(|_| params["mode"] == "url") {
            Some(url) => self.offer_page(&message, url).await.map(|()| json!({"action": "accept"})),
            None => (self.fill(&message, &params["requestedSchema"]).await)
                .map(|content| json!({"action": "accept", "content": content})),
        };
        let (action, outcome) = match answer {
            Ok(result) => return result,
            Err(Unanswered::Declined) => ("decline", "the person declined"),
            Err(Unanswered::Cancelled) => ("cancel", "nobody was there to answer"),
            Err(Unanswered::Unfit) => ("cancel", "cannot be shown"),
        };
        let note = format!("asked a question that {outcome}: {}", plain(&message, 200));
        let note = format!("The MCP server `{}` {note}", plain(self.server, 80));
        if action == "cancel" && self.notes.is_empty() {
            self.cx.host.warn(self.cx.mcp.masker(self.cx.session).mask(&note).into_owned());
        }
        self.note(&note);
        json!({ "action": action })
    }

    async fn withdraw(&mut self) {
        self.cx.host.withdraw_question().await;
        self.note("The server stopped waiting before the person had answered its question.");
    }

    fn note(&mut self, text: &str) {
        if self.notes.len() < 5 && !self.notes.iter().any(|note| note == text) {
            self.notes.push(text.to_owned());
        }
    }
}
