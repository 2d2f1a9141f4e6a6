//! Strict fakes of the chat platforms, on loopback. Like the real ones they refuse what breaks a
//! documented limit, and then they also fail the test.

mod discord;
mod discord_socket;
mod telegram;

use std::collections::HashMap;
use std::time::{Duration, Instant};

use axum::body::Bytes;
use axum::http::{HeaderMap, Method, Uri};
use axum::response::Response;
use serde_json::Value;

pub use self::discord::Discord;
pub use self::telegram::Telegram;
use super::wait::Watched;

/// A message of the bot's, as it stands after any edits.
#[derive(Clone, Debug, Default)]
pub struct SentMessage {
    pub id: u64,
    pub chat: i64,
    pub thread: Option<i64>,
    /// The text that a reader sees; `markup` is what the bot sent.
    pub text: String,
    pub markup: String,
    /// Each button's label and callback data.
    pub buttons: Vec<(String, String)>,
    /// The attached file's name and content.
    pub file: Option<(String, String)>,
    pub edits: usize,
}

/// What the bot has done on a platform.
#[derive(Clone, Default)]
pub struct ChatLog(Watched<ChatLogState>);

#[derive(Default)]
struct ChatLogState {
    sent: Vec<SentMessage>,
    calls: Vec<String>,
    faults: Vec<String>,
    recent: HashMap<String, Vec<Instant>>,
}

impl ChatLog {
    /// Leaves out the messages that show progress, since those depend on timing.
    pub fn messages(&self, chat: i64) -> Vec<SentMessage> {
        let sent = self.0.get().sent.clone();
        sent.into_iter().filter(|sent| sent.chat == chat && !sent.text.starts_with('⚙')).collect()
    }

    pub fn texts(&self, chat: i64) -> Vec<String> {
        self.messages(chat).into_iter().map(|sent| sent.text).collect()
    }

    /// The first message in the chat, past or still to come, that contains `text`.
    #[track_caller]
    pub fn wait_for(&self, chat: i64, text: &str) -> SentMessage {
        self.wait_until(text, |sent| sent.chat == chat && sent.text.contains(text))
    }

    #[track_caller]
    pub fn wait_until(&self, what: &str, wanted: impl Fn(&SentMessage) -> bool) -> SentMessage {
        self.0.wait(what, |seen| seen.sent.iter().find(|sent| wanted(sent)).cloned())
    }

    pub fn count(&self, call: &str) -> usize {
        self.0.get().calls.iter().filter(|made| *made == call).count()
    }

    #[track_caller]
    pub fn wait_called(&self, call: &str, times: usize) {
        let made = |seen: &ChatLogState| {
            seen.calls.iter().filter(|made| *made == call).nth(times - 1).map(drop)
        };
        self.0.wait(call, made);
    }

    /// Returns and clears the recorded faults, for a test that breaks the rules on purpose.
    pub fn take_faults(&self) -> Vec<String> {
        std::mem::take(&mut self.0.get().faults)
    }

    fn record_call(&self, call: &str) {
        self.0.change(|seen| seen.calls.push(call.into()));
    }

    fn record_fault(&self, fault: &str) {
        self.0.change(|seen| seen.faults.push(fault.into()));
    }

    fn add(&self, sent: SentMessage) {
        self.0.change(|seen| seen.sent.push(sent));
    }

    fn edit(&self, id: u64, edit: impl FnOnce(&mut SentMessage)) -> Option<SentMessage> {
        let mut edited = None;
        self.0.change(|seen| {
            if let Some(sent) = seen.sent.iter_mut().find(|sent| sent.id == id) {
                edit(sent);
                sent.edits += 1;
                edited = Some(sent.clone());
            }
        });
        edited
    }

    /// Counts a request against a limit of `most` a second. Returns how many are left, if it fits.
    fn take_rate_limit(&self, bucket: &str, most: usize) -> Option<usize> {
        let mut seen = self.0.get();
        let recent = seen.recent.entry(bucket.into()).or_default();
        recent.retain(|at| at.elapsed() < Duration::from_secs(1));
        let left = most.checked_sub(recent.len() + 1)?;
        recent.push(Instant::now());
        Some(left)
    }

    fn assert_no_faults(&self) {
        let seen = self.0.get();
        if !std::thread::panicking() {
            return assert!(seen.faults.is_empty(), "the platform objected: {:#?}", seen.faults);
        }
        eprintln!("--- last messages of the bot ---\n{:#?}", seen.faults);
        for sent in &seen.sent[seen.sent.len().saturating_sub(12)..] {
            eprintln!("{} | {:.300}", sent.chat, sent.markup);
        }
    }
}

struct ApiCall {
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    /// JSON, or the fields of a form.
    body: Value,
    file: Option<(String, String)>,
}

impl ApiCall {
    fn read(method: Method, uri: Uri, headers: HeaderMap, bytes: &[u8]) -> Self {
        let body = serde_json::from_slice(bytes).unwrap_or_default();
        let mut call = Self { method, uri, headers, body, file: None };
        let kind = call.header("content-type").to_owned();
        if kind == "application/x-www-form-urlencoded" {
            for (name, value) in
                String::from_utf8_lossy(bytes).split('&').flat_map(|f| f.split_once('='))
            {
                let value = unescape(value);
                call.body[name] = serde_json::from_str(&value).unwrap_or(value.into());
            }
        }
        let Some((_, boundary)) = kind.split_once("boundary=") else { return call };
        for part in String::from_utf8_lossy(bytes).split(&format!("--{boundary}")) {
            let Some((head, content)) = part.split_once("\r\n\r\n") else { continue };
            let content = content.strip_suffix("\r\n").unwrap_or(content);
            let quoted = |name: &str| {
                let rest = head.split_once(name)?.1.trim_start_matches('"');
                rest.split(['"', ';', '\r']).next()
            };
            match (quoted("name=").unwrap_or_default(), quoted("filename=")) {
                (_, Some(name)) => call.file = Some((name.into(), content.into())),
                ("payload_json", _) => call.body = serde_json::from_str(content).unwrap(),
                (name, _) => {
                    call.body[name] = serde_json::from_str(content).unwrap_or(content.into())
                }
            }
        }
        call
    }

    fn header(&self, name: &str) -> &str {
        self.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
    }
}

/// The runtime of a fake platform. Dropping it ends the server.
struct Server {
    runtime: Option<tokio::runtime::Runtime>,
}

impl Server {
    fn new() -> Self {
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        Self { runtime: Some(builder.worker_threads(1).enable_all().build().unwrap()) }
    }

    fn listen(&self) -> (tokio::net::TcpListener, String) {
        let bind = tokio::net::TcpListener::bind("127.0.0.1:0");
        let listener = self.runtime.as_ref().unwrap().block_on(bind).unwrap();
        let address = listener.local_addr().unwrap().to_string();
        (listener, address)
    }

    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.runtime.as_ref().unwrap().spawn(task);
    }

    fn serve<F: Future<Output = Response> + Send + 'static>(
        &self,
        listener: tokio::net::TcpListener,
        answer: impl Fn(ApiCall) -> F + Clone + Send + Sync + 'static,
    ) {
        let handler = move |method: Method, uri: Uri, headers: HeaderMap, body: Bytes| {
            answer(ApiCall::read(method, uri, headers, &body))
        };
        let router = axum::Router::new().fallback(handler);
        self.spawn(async { axum::serve(listener, router).await.unwrap() });
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(tokio::runtime::Runtime::shutdown_background);
    }
}

fn unescape(field: &str) -> String {
    let field = field.replace('+', " ");
    let mut parts = field.split('%');
    let mut bytes = Vec::from(parts.next().unwrap_or_default());
    for part in parts {
        bytes.push(u8::from_str_radix(&part[..2], 16).unwrap());
        bytes.extend(part[2..].bytes());
    }
    String::from_utf8(bytes).unwrap()
}

fn respond(status: u16, body: &Value) -> Response {
    let response = Response::builder().status(status).header("content-type", "application/json");
    response.body(body.to_string().into()).unwrap()
}

fn width(text: &str) -> usize {
    text.encode_utf16().count()
}
