//! Why an attempt gave no reply, in words that name the cause and the fix.

use std::time::Duration;

use hermes_auth::{LoginRequired, TokenError};
use hermes_home::secrets::Masker;
use hermes_http::{is_certificate_error, root_cause};
use hermes_proto::hint::HERMES;
use hermes_proto::subagent::Tokens;
use hermes_proto::text::one_line;

use super::dialect::Dialect;
use super::endpoint::Endpoint;

const MAX_CAUSE_CHARS: usize = 600;

/// A failed attempt at a model request: its kind, its usage, and a message for a person.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub(super) kind: FailureKind,
    pub(super) retry_after: Option<Duration>,
    /// The server found fault with what the request holds.
    pub(super) is_about_request: bool,
    /// The server did not say what was wrong, and the request was larger than any that the model
    /// has accepted.
    pub(super) may_be_too_long: bool,
    /// The server ended the reply itself, so the model wrote no more than is known.
    was_ended: bool,
    pub(super) spent: Option<Box<Tokens>>,
    /// The connection failed because the server's certificate is not trusted.
    is_certificate_error: bool,
    server_error: Option<Box<ServerError>>,
    /// The text for a person. No decision may depend on it.
    message: String,
    partial_text: Option<String>,
    login: Option<Box<LoginRequired>>,
}

/// An error as the server gave it, with none of our words added.
#[derive(Debug, PartialEq)]
struct ServerError {
    /// The status of the response, or the one that an error within a stream states.
    status: Option<u16>,
    message: String,
}

/// The class of a failure, which decides whether and how the request is retried.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureKind {
    /// The connection was refused, or lost before any response.
    Unreachable,
    ConnectTimeout,
    RateLimited,
    /// The server says that it is down or overloaded.
    Outage,
    /// The server answered 500, which may pass or may be caused by this request.
    ServerError,
    /// The reply was cut or garbled.
    Broken,
    Silent,
    /// The machine slept while the request was under way.
    Slept,
    KeyRefused,
    /// The `key_command` gave no key.
    KeyCommand,
    /// There is no login, or it has expired.
    Login,
    NotFound,
    Redirected,
    OutOfCredit,
    ContextOverflow,
    /// The model declined, or the provider's policy blocked the request or the reply.
    Refused,
    /// The reply was given up, since the request must be sent again in Ollama's own dialect.
    FromOllama,
    /// Anything else that another attempt would not change.
    Final,
}

impl From<TokenError> for Failure {
    fn from(error: TokenError) -> Self {
        match error {
            TokenError::LoginRequired(login) => {
                let failure = Self::new(FailureKind::Login, login.to_string());
                Self { login: Some(Box::new(login)), ..failure }
            }
            TokenError::Unavailable(cause) => Self::new(FailureKind::Unreachable, cause),
        }
    }
}

impl Failure {
    /// The login that a person must make before the request can pass.
    pub fn required_login(&self) -> Option<&LoginRequired> {
        self.login.as_deref()
    }

    /// Whether a new key from the endpoint's issuer may pass. A plan answers 403 to what it does not cover.
    pub(super) fn wants_new_key(&self, endpoint: &Endpoint) -> bool {
        let status = self.server_error.as_deref().and_then(|error| error.status);
        self.kind == FailureKind::KeyRefused && (!endpoint.is_plan() || status == Some(401))
    }

    /// What the model had written when a filter stopped it.
    pub fn partial_text(&self) -> Option<&str> {
        self.partial_text.as_deref()
    }

    /// What is known of the attempt's usage; none if the server did no work for it.
    pub fn spent(&self) -> Option<Tokens> {
        self.spent.as_deref().copied()
    }

    /// Whether the model may have gone on writing, and billing, after the connection failed.
    pub fn is_unfinished(&self) -> bool {
        matches!(self.kind, FailureKind::Broken | FailureKind::Silent | FailureKind::Slept)
            && !self.was_ended
    }

    pub fn may_be_too_long(&self) -> bool {
        self.may_be_too_long
    }

    pub fn is_overflow(&self) -> bool {
        self.kind == FailureKind::ContextOverflow
    }

    /// The server's own message, if it rejected the request with status 400 or 422. The provider's
    /// key is masked in it, but a session's other secrets are not.
    pub fn rejected_request(&self) -> Option<&str> {
        let error = self.server_error.as_deref()?;
        matches!(error.status, Some(400 | 422)).then_some(&error.message)
    }

    /// Whether the server may have refused the request because it has no such model for this key.
    pub fn may_lack_model(&self) -> bool {
        let status = self.server_error.as_deref().and_then(|error| error.status);
        let is_refused =
            matches!(status, Some(400 | 403 | 404 | 422)) && !self.is_about_conversation();
        is_refused || self.kind == FailureKind::NotFound
    }

    /// The server's own message, or an empty text if the failure did not come from the server.
    pub(super) fn server_message(&self) -> &str {
        self.server_error.as_deref().map_or("", |error| &error.message)
    }

    pub(super) fn with_server_error(self, status: Option<u16>, message: &str) -> Self {
        let error = ServerError { status, message: message.into() };
        Self { server_error: Some(Box::new(error)), ..self }
    }

    pub(super) fn new(kind: FailureKind, message: impl Into<String>) -> Self {
        Self {
            kind,
            retry_after: None,
            is_about_request: false,
            may_be_too_long: false,
            was_ended: false,
            spent: None,
            is_certificate_error: false,
            server_error: None,
            message: message.into(),
            partial_text: None,
            login: None,
        }
    }

    pub(super) fn refused(reason: &str, text: &str) -> Self {
        let partial_text = Some(text.to_owned()).filter(|text| !text.trim().is_empty());
        let message = format!("the reply was refused, by the model or a content filter ({reason})");
        Self { partial_text, ..Self::new(FailureKind::Refused, message) }
    }

    /// Whether the conversation itself caused the failure, so that a fallback would not help.
    pub fn is_about_conversation(&self) -> bool {
        matches!(self.kind, FailureKind::Refused | FailureKind::ContextOverflow)
    }

    pub(super) fn about_request(self) -> Self {
        Self { is_about_request: true, ..self }
    }

    pub(super) fn garbled(error: serde_json::Error) -> Self {
        Self::new(FailureKind::Broken, format!("the reply is cut or garbled ({error})"))
    }

    pub(super) fn gave_up(reason: &str) -> Self {
        let message = format!("the server gave up (`{reason}`)");
        Self { was_ended: true, ..Self::new(FailureKind::Broken, message) }
            .with_server_error(None, reason)
    }

    pub(super) fn too_large() -> Self {
        let limit = super::MAX_REPLY_BYTES >> 20;
        Self::new(FailureKind::Final, format!("the reply is larger than the limit of {limit} MiB"))
    }

    pub(super) fn silence(waited: Duration) -> Self {
        let seconds = (waited.as_secs_f64() * 10.0).round() / 10.0;
        Self::new(FailureKind::Silent, format!("timed out: the model sent nothing for {seconds} s"))
    }

    pub(super) fn slept() -> Self {
        Self::new(FailureKind::Slept, "the machine slept, so the connection is replaced")
    }

    /// The failure of a request that was not sent, because the server has told another agent to
    /// wait.
    pub(super) fn throttled(kind: FailureKind, wait: Duration) -> Self {
        let cause = if kind == FailureKind::Outage { "an outage" } else { "a rate limit" };
        Self { retry_after: Some(wait), ..Self::new(kind, format!("not sent, because of {cause}")) }
    }

    pub(super) fn unreachable(error: reqwest::Error) -> Self {
        let kind =
            if error.is_timeout() { FailureKind::ConnectTimeout } else { FailureKind::Unreachable };
        let what = if error.is_connect() { "cannot connect" } else { "the connection was lost" };
        let cause = root_cause(error);
        Self {
            is_certificate_error: is_certificate_error(&cause),
            ..Self::new(kind, format!("{what}: {cause}"))
        }
    }

    /// Adds where it happened and what to do. Servers echo keys, so the key is masked here.
    pub(super) fn explained(mut self, endpoint: &Endpoint, model: &str) -> Self {
        // A login is refreshed once before its refusal gets here.
        if let Some(login) = endpoint.login().filter(|_| self.wants_new_key(endpoint)) {
            (self.kind, self.login) = (
                FailureKind::Login,
                Some(Box::new(LoginRequired { name: login.name.clone(), has_expired: true })),
            );
            self.message.extend(self.login.iter().map(|login| format!("; {}", login.hint())));
        }
        let masker = Masker::new(endpoint.key());
        let sanitize = |text: &str| {
            one_line(&masker.mask(text).replace(char::is_control, " "), MAX_CAUSE_CHARS)
        };
        if let Some(error) = &mut self.server_error {
            error.message = sanitize(&error.message);
        }
        let cause = sanitize(&self.message);
        let mut message = format!("{model} at {}: {}", endpoint.url, cause.trim_end_matches('.'));
        if let Some(fix) = self.fix(endpoint) {
            message = format!("{message}. {fix}");
        }
        self.message = message;
        self
    }

    fn fix(&self, endpoint: &Endpoint) -> Option<String> {
        let Endpoint { section, provider, .. } = endpoint;
        let url_keys = format!("`{section}.base_url` or {}", provider.url_variable);
        Some(match self.kind {
            FailureKind::KeyRefused if endpoint.is_plan() => {
                "Your ChatGPT plan does not allow this request".into()
            }
            FailureKind::OutOfCredit if endpoint.is_plan() => {
                "Your ChatGPT plan's limit is reached; see https://chatgpt.com/settings/usage"
                    .into()
            }
            FailureKind::Unreachable
                if endpoint.is_plan()
                    && !self.is_certificate_error
                    && endpoint.transport.proxy_variable().is_none() =>
            {
                return None;
            }
            FailureKind::Unreachable if self.is_certificate_error => {
                format!(
                    "If a private authority signed it, run \
                 `{HERMES} config set HERMES_CA_BUNDLE /path/to/ca.pem`"
                )
            }
            FailureKind::Unreachable | FailureKind::ConnectTimeout => {
                match endpoint.transport.proxy_variable() {
                    Some(variable) => format!("Check the proxy in {variable}, and {url_keys}"),
                    None => format!("Check that the server is running, and check {url_keys}"),
                }
            }
            FailureKind::KeyCommand => command_fix(),
            FailureKind::KeyRefused => match &endpoint.key {
                Some(key) if key.has_command() => {
                    format!("The key from `{}` was refused. {}", key.source, command_fix())
                }
                Some(key) => {
                    format!(
                        "The key was refused; replace it with `{HERMES} config set {} KEY`",
                        key.source
                    )
                }
                None => format!(
                    "No key was given for this server; run `{HERMES} config set {section}.api_key KEY`"
                ),
            },
            FailureKind::NotFound => {
                format!("Check the model's name, and {url_keys}, which usually ends in /v1")
            }
            FailureKind::Redirected => {
                format!("The redirect was not followed; if you trust it, put it in {url_keys}")
            }
            FailureKind::Silent => format!(
                "If the model is just slow, raise `providers.{}.stale_timeout_seconds`",
                endpoint.name
            ),
            FailureKind::OutOfCredit
                if endpoint.url.to_string() == "https://api.z.ai/api/paas/v4" =>
            {
                format!(
                    "The account is out of credit or quota; add some. A coding plan's key works after \
                 `{HERMES} config set GLM_BASE_URL https://api.z.ai/api/coding/paas/v4`"
                )
            }
            FailureKind::OutOfCredit => {
                "The account is out of credit or quota; add some, or use another key".into()
            }
            FailureKind::ContextOverflow if endpoint.dialect == Dialect::Ollama => {
                "The request does not fit the window that Ollama gives this model; restart Ollama \
                 with OLLAMA_CONTEXT_LENGTH=65536, or raise `num_ctx` in a Modelfile"
                    .into()
            }
            FailureKind::ContextOverflow => {
                "The conversation is too long for this model; start a new one, or pick a model \
                 with a larger context window"
                    .into()
            }
            FailureKind::RateLimited | FailureKind::Outage => {
                format!("The server asks for a wait of {:.1} s", self.retry_after?.as_secs_f64())
            }
            FailureKind::Refused => {
                "It is not sent again; reword the request, or start a new session".into()
            }
            FailureKind::ServerError
            | FailureKind::Broken
            | FailureKind::Slept
            | FailureKind::Login
            | FailureKind::FromOllama
            | FailureKind::Final => {
                return None;
            }
        })
    }
}

fn command_fix() -> String {
    format!(
        "Sign in to what the command asks, or change it with `{HERMES} config edit`; \
         `{HERMES} config check` runs it"
    )
}
