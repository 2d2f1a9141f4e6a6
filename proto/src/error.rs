//! Errors on the socket. Programs branch on `data.kind`; the message is for people.

use jsonrpsee_types::ErrorObjectOwned;
use jsonrpsee_types::error::{INTERNAL_ERROR_CODE, INVALID_PARAMS_CODE, METHOD_NOT_FOUND_CODE};
use serde::{Deserialize, Serialize};

use crate::hint::Hint;

/// Why a call failed. It displays as its cause, followed by its hint.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Error {
    pub kind: Kind,
    #[serde(default)]
    pub cause: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hint: Option<Box<Hint>>,
    /// With `Kind::Config`: no model has been set up at all.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub no_model: bool,
}

/// The class of an error, which programs branch on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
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

impl Error {
    pub fn new(kind: Kind, cause: impl Into<String>) -> Self {
        Self { kind, cause: cause.into(), hint: None, no_model: false }
    }

    /// See [`Hint::new`].
    pub fn with_hint(self, arguments: impl AsRef<str>, effect: impl Into<String>) -> Self {
        Self { hint: Some(Box::new(Hint::new(arguments, effect))), ..self }
    }

    /// For a failure to read the config or to act on it.
    pub fn of_config(error: anyhow::Error) -> Self {
        let no_model = error.downcast_ref().is_some_and(|inner: &Self| inner.no_model);
        Self { no_model, ..Self::config(error) }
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

impl std::fmt::Display for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.cause)?;
        self.hint.iter().try_for_each(|hint| write!(f, "; {hint}"))
    }
}

impl std::error::Error for Error {}

impl From<anyhow::Error> for Error {
    fn from(error: anyhow::Error) -> Self {
        error.downcast().unwrap_or_else(Self::internal)
    }
}

impl From<Error> for ErrorObjectOwned {
    fn from(error: Error) -> Self {
        let code = match error.kind {
            Kind::ParseError => -32700,
            Kind::InvalidRequest => -32600,
            Kind::MethodNotFound => METHOD_NOT_FOUND_CODE,
            Kind::InvalidParams => INVALID_PARAMS_CODE,
            Kind::Internal => INTERNAL_ERROR_CODE,
            _ => -32000,
        };
        Self::owned(code, error.to_string(), Some(error))
    }
}

impl From<ErrorObjectOwned> for Error {
    fn from(error: ErrorObjectOwned) -> Self {
        let data = error.data().and_then(|raw| serde_json::from_str::<Self>(raw.get()).ok());
        match data {
            Some(data) if !data.cause.is_empty() => data,
            data => Self::new(data.map_or(Kind::Internal, |data| data.kind), error.message()),
        }
    }
}
