//! The wire formats that the scripted model speaks, told apart by the request's path.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::atomic::{AtomicU64, Ordering};

use serde_json::{Value, json};

use super::http::Body;
use super::reply::Content;
use super::{Request, chat, gemini, messages, responses};

/// A provider's wire format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Dialect {
    #[default]
    Chat,
    Responses,
    Messages,
    Gemini,
}

impl Dialect {
    pub const ALL: [Self; 4] = [Self::Chat, Self::Responses, Self::Messages, Self::Gemini];

    /// The dialect's name as a value of `api_mode`.
    pub fn mode(self) -> &'static str {
        ["chat_completions", "responses", "anthropic_messages", "gemini"][self as usize]
    }

    pub(super) fn of(path: &str) -> Option<Self> {
        let routes = ["/chat/completions", "/responses", "/messages", ":streamGenerateContent"];
        let path = path.split('?').next()?;
        Some(Self::ALL[routes.iter().position(|route| path.ends_with(route))?])
    }

    /// Fills in the request from its body.
    pub(super) fn read(self, request: &mut Request) -> Result<(), String> {
        request.dialect = self;
        [chat::read, responses::read, messages::read, gemini::read][self as usize](request)
    }
}

pub fn render(request: &Request, content: &Content) -> Body {
    let only = |chunks| Body { chunks, finish: Vec::new() };
    match content {
        Content::Message { text, calls } => match request.dialect {
            Dialect::Chat => chat::stream(text, calls),
            Dialect::Responses => responses::stream(request, text, calls),
            Dialect::Messages => messages::stream(request, text, calls),
            Dialect::Gemini => gemini::stream(request, text, calls),
        },
        Content::Error(text) => only(vec![json!({"error": {"message": text}}).to_string().into()]),
        Content::Raw(chunks) => only(chunks.clone()),
    }
}

pub fn events(sent: Vec<Value>, finish: Vec<Value>) -> Body {
    let frame = |event: Value| {
        let name = event["type"].as_str().map(|name| format!("event: {name}\n"));
        format!("{}data: {event}\n\n", name.unwrap_or_default()).into_bytes()
    };
    Body {
        chunks: sent.into_iter().map(frame).collect(),
        finish: finish.into_iter().flat_map(frame).collect(),
    }
}

pub fn fresh_id(prefix: &str) -> String {
    static IDS: AtomicU64 = AtomicU64::new(0);
    format!("{prefix}_{}", IDS.fetch_add(1, Ordering::Relaxed))
}

pub fn signature(of: &str) -> String {
    let mut hasher = DefaultHasher::new();
    of.hash(&mut hasher);
    format!("signed+{:x}/==", hasher.finish())
}

/// The base64 in a `data:` URL.
pub fn data_of(url: &Value) -> Result<String, String> {
    let url = url.as_str().and_then(|url| url.strip_prefix("data:image/")?.split_once(";base64,"));
    url.map(|(_, data)| data.to_owned()).ok_or_else(|| "an image is no data URL".into())
}
