//! JSON-RPC with the editor. Nothing else in `hermes acp` writes to stdout.

use agent_client_protocol_schema::v1 as acp;
use anyhow::Result;
use hermes_proto::error::{Error, Kind};
use hermes_proto::text::one_line;
use hermes_proto::transport::Line;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

/// A JSON-RPC message from the editor.
pub enum EditorMessage {
    Request(EditorRequest, String, Value),
    Notification(String, Value),
    /// The response to our request with this id. The result is null if the editor sent an error.
    Response(String, Value),
}

/// A request of the editor's that is still to be answered.
#[derive(Clone)]
pub struct EditorRequest(Value);

/// Parses a line. If it is no valid message, sends the editor an error and returns `None`.
pub fn read(line: Line) -> Option<EditorMessage> {
    let refuse = |id, kind, message: &str| {
        EditorRequest(id).fail(&Error::new(kind, message).into());
        None
    };
    let Line::Message(bytes) = line else {
        let message = "the message is over the limit of 16 MiB; link to a file instead";
        return refuse(Value::Null, Kind::InvalidRequest, message);
    };
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    let mut message = match serde_json::from_slice(bytes) {
        Ok(Value::Object(message)) => message,
        Ok(_) => return refuse(Value::Null, Kind::InvalidRequest, "a message is one JSON object"),
        Err(error) => return refuse(Value::Null, Kind::ParseError, &format!("not JSON: {error}")),
    };
    let id = message.remove("id");
    if id.as_ref().is_some_and(|id| !(id.is_string() || id.is_i64() || id.is_null())) {
        return refuse(Value::Null, Kind::InvalidRequest, "an `id` is a string or a whole number");
    }
    if message.get("jsonrpc").is_none_or(|version| version != "2.0") {
        return refuse(id.unwrap_or_default(), Kind::InvalidRequest, "`jsonrpc` must be \"2.0\"");
    }
    let params = message.remove("params").filter(|params| !params.is_null()).unwrap_or(json!({}));
    match (message.remove("method"), id) {
        (Some(Value::String(method)), Some(id)) => {
            Some(EditorMessage::Request(EditorRequest(id), method, params))
        }
        (Some(Value::String(method)), None) => Some(EditorMessage::Notification(method, params)),
        (None, Some(id)) if message.contains_key("result") || message.contains_key("error") => {
            let result = message.remove("result").unwrap_or_default();
            Some(EditorMessage::Response(id.as_str().unwrap_or_default().to_owned(), result))
        }
        (_, id) => {
            refuse(id.unwrap_or_default(), Kind::InvalidRequest, "`method` must be a string")
        }
    }
}

pub fn params<T: DeserializeOwned>(params: Value) -> Result<T> {
    if !params.is_object() {
        return Err(Error::invalid("`params` must be an object").into());
    }
    serde_json::from_value(params).map_err(|error| {
        Error::invalid(format!("bad parameters: {}", one_line(&error.to_string(), 300))).into()
    })
}

impl EditorRequest {
    pub fn answer(&self, result: impl Serialize) {
        send(json!({"jsonrpc": "2.0", "id": self.0, "result": result}));
    }

    /// The socket's own code for a refusal, -32000, would tell an editor to authenticate.
    pub fn fail(&self, error: &anyhow::Error) {
        let kind = crate::daemon::kind(error);
        let code = match kind {
            Some(Kind::ParseError) => acp::ErrorCode::ParseError,
            Some(Kind::InvalidRequest) => acp::ErrorCode::InvalidRequest,
            Some(Kind::MethodNotFound) => acp::ErrorCode::MethodNotFound,
            Some(Kind::InvalidParams | Kind::AmbiguousId | Kind::TooLarge) => {
                acp::ErrorCode::InvalidParams
            }
            Some(Kind::NotFound) => acp::ErrorCode::ResourceNotFound,
            _ => acp::ErrorCode::InternalError,
        };
        let error = acp::Error::new(code.into(), format!("{error:#}"))
            .data(kind.map(|kind| json!({ "kind": kind })));
        send(json!({"jsonrpc": "2.0", "id": self.0, "error": error}));
    }
}

pub fn update(session: &acp::SessionId, update: acp::SessionUpdate) {
    let params = acp::SessionNotification::new(session.clone(), update);
    send(json!({"jsonrpc": "2.0", "method": "session/update", "params": params}));
}

/// Sends the request, and returns the id that its response will have.
pub fn ask_permission(params: acp::RequestPermissionRequest) -> String {
    let id = crate::daemon::request_id().unwrap_or_default();
    send(
        json!({"jsonrpc": "2.0", "id": id, "method": "session/request_permission", "params": params}),
    );
    id
}

pub fn withdraw(id: &str) {
    send(json!({"jsonrpc": "2.0", "method": "$/cancel_request", "params": {"requestId": id}}));
}

fn send(message: Value) {
    // A `Value` always serializes.
    _ = crate::output::json(&message);
}
