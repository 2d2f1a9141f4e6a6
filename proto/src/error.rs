//! Errors on the socket. Programs branch on `data.kind`; the message is for people.

use jsonrpsee::types::ErrorObjectOwned;
use jsonrpsee::types::error::{INTERNAL_ERROR_CODE, INVALID_PARAMS_CODE, METHOD_NOT_FOUND_CODE};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How the `Kind::Config` error starts on which the client offers `setup`.
pub const NO_MODEL: &str = "no model is set up";

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: Kind,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    ParseError,
    InvalidRequest,
    MethodNotFound,
    InvalidParams,
    TooLarge,
    /// No such id, or one that the caller may not see.
    NotFound,
    AmbiguousId,
    /// The subagent has ended, or the approval has been answered.
    Ended,
    /// The request does not fit what the agent or session is doing now.
    WrongState,
    /// The caller is an agent's command, and only a person may do this.
    Forbidden,
    /// A broken config, no model, or an unusable backend.
    Config,
    VersionMismatch,
    /// The journal could not be written.
    NotSaved,
    /// Nothing was done; send the request again to the next daemon.
    ShuttingDown,
    #[serde(other)]
    Internal,
}

#[derive(Serialize, Deserialize)]
struct Data {
    kind: Kind,
}

impl Error {
    pub fn new(kind: Kind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(Kind::InvalidParams, message)
    }

    pub fn config(cause: impl std::fmt::Display) -> Self {
        Self::new(Kind::Config, format!("{cause:#}"))
    }

    pub fn internal(cause: impl std::fmt::Display) -> Self {
        Self::new(Kind::Internal, format!("{cause:#}"))
    }
}

impl From<anyhow::Error> for Error {
    fn from(error: anyhow::Error) -> Self {
        error.downcast().unwrap_or_else(Self::internal)
    }
}

impl From<Error> for ErrorObjectOwned {
    fn from(Error { kind, message }: Error) -> Self {
        let code = match kind {
            Kind::ParseError => -32700,
            Kind::InvalidRequest => -32600,
            Kind::MethodNotFound => METHOD_NOT_FOUND_CODE,
            Kind::InvalidParams => INVALID_PARAMS_CODE,
            Kind::Internal => INTERNAL_ERROR_CODE,
            _ => -32000,
        };
        Self::owned(code, message, Some(Data { kind }))
    }
}

impl From<ErrorObjectOwned> for Error {
    fn from(error: ErrorObjectOwned) -> Self {
        let data = error.data().and_then(|raw| serde_json::from_str::<Data>(raw.get()).ok());
        Self::new(data.map_or(Kind::Internal, |data| data.kind), error.message())
    }
}
