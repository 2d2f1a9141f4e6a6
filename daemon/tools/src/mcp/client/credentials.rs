//! Where a server over HTTP gets its credentials: each request carries its login's current token.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::stream::BoxStream;
use hermes_auth::{LoginKey, LoginRequired, Logins, TokenError};
use hermes_home::config::McpServer;
use hermes_proto::env::Env;
use reqwest::Url;
use reqwest::header::{HeaderName, HeaderValue};
use rmcp::model::ClientJsonRpcMessage;
use rmcp::service::{ClientInitializeError, ServiceError};
use rmcp::transport::streamable_http_client::{
    SseError, StreamableHttpClient, StreamableHttpError, StreamableHttpPostResponse,
};
use sse_stream::Sse;

use super::oauth;

type Headers = HashMap<HeaderName, HeaderValue>;
type HttpResult<T> = Result<T, StreamableHttpError<reqwest::Error>>;
type Events = BoxStream<'static, Result<Sse, SseError>>;

/// Why a request was not carried out, for want of credentials. It has had no effect.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Unauthorized {
    #[error(transparent)]
    NoToken(#[from] TokenError),
    #[error("the server refuses the login for this (HTTP 403); {}", .0.hint())]
    NeedsScope(LoginRequired),
}

impl Unauthorized {
    /// Finds it in an error of rmcp's.
    pub fn within(error: &anyhow::Error) -> Option<Self> {
        let transport = match (error.downcast_ref(), error.downcast_ref()) {
            (Some(ServiceError::TransportSend(error)), _)
            | (_, Some(ClientInitializeError::TransportError { error, .. })) => error,
            _ => return error.downcast_ref().cloned(),
        };
        match transport.error.downcast_ref::<StreamableHttpError<reqwest::Error>>()? {
            StreamableHttpError::Io(error) => error.get_ref()?.downcast_ref().cloned(),
            _ => None,
        }
    }

    /// The login that work should wait for.
    pub fn expired_login(&self) -> Option<&LoginRequired> {
        match self {
            Self::NoToken(TokenError::LoginRequired(login)) if login.has_expired => Some(login),
            _ => None,
        }
    }
}

/// An HTTP client that adds a login's token, and refreshes it once if the server refuses it.
#[derive(Clone)]
pub struct Authorized<C> {
    inner: C,
    /// None if the config gives the server a token.
    login: Option<Arc<(Logins, LoginKey, Env)>>,
}

impl<C> Authorized<C> {
    pub fn new(
        inner: C,
        name: &str,
        url: &Url,
        settings: &McpServer,
        logins: &Logins,
        env: &Env,
    ) -> Self {
        let login = || Arc::new((logins.clone(), oauth::login_key(name, url), env.clone()));
        Self { inner, login: (!oauth::has_own_token(settings)).then(login) }
    }

    async fn send<T, F: Future<Output = HttpResult<T>>>(
        &self,
        request: impl Fn(Option<String>) -> F,
    ) -> HttpResult<T> {
        let Some((logins, key, env)) = self.login.as_deref() else { return request(None).await };
        let fail = |why: Unauthorized| StreamableHttpError::Io(std::io::Error::other(why));
        let required = |has_expired| LoginRequired { name: key.name.clone(), has_expired };
        // Without a token the request goes out all the same, since most servers need none.
        let mut token = logins.token(key, None, env).await;
        let mut may_refresh = true;
        loop {
            let error = match request(token.as_ref().ok().cloned()).await {
                Ok(answer) => return Ok(answer),
                Err(error) => error,
            };
            if let StreamableHttpError::InsufficientScope(refusal) = &error {
                let scopes = refusal.required_scope.as_deref().unwrap_or_default();
                if let Err(error) = logins.want_scopes(key, scopes) {
                    tracing::warn!("{error:#}");
                }
                return Err(fail(Unauthorized::NeedsScope(required(false))));
            }
            if !is_unauthorized(&error) {
                return Err(error);
            }
            let refused = token.map_err(|error| fail(error.into()))?;
            if !std::mem::take(&mut may_refresh) {
                return Err(fail(TokenError::from(required(true)).into()));
            }
            let renewed = logins.token(key, Some(&refused), env).await;
            token = Ok(renewed.map_err(|error| fail(error.into()))?);
        }
    }
}

fn is_unauthorized(error: &StreamableHttpError<reqwest::Error>) -> bool {
    match error {
        StreamableHttpError::AuthRequired(_) => true,
        // This is the form of a 401 that comes without a challenge.
        StreamableHttpError::Client(error) => error.status().is_some_and(|status| status == 401),
        _ => false,
    }
}

impl<C: StreamableHttpClient<Error = reqwest::Error> + Sync> StreamableHttpClient
    for Authorized<C>
{
    type Error = reqwest::Error;

    async fn post_message(
        &self,
        uri: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        _: Option<String>,
        headers: Headers,
    ) -> HttpResult<StreamableHttpPostResponse> {
        self.send(|token| {
            let (uri, message) = (uri.clone(), message.clone());
            self.inner.post_message(uri, message, session.clone(), token, headers.clone())
        })
        .await
    }

    async fn delete_session(
        &self,
        uri: Arc<str>,
        session: Arc<str>,
        _: Option<String>,
        headers: Headers,
    ) -> HttpResult<()> {
        self.send(|token| {
            self.inner.delete_session(uri.clone(), session.clone(), token, headers.clone())
        })
        .await
    }

    async fn get_stream(
        &self,
        uri: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        _: Option<String>,
        headers: Headers,
    ) -> HttpResult<Events> {
        self.send(|token| {
            let (uri, session) = (uri.clone(), session.clone());
            self.inner.get_stream(uri, session, last_event.clone(), token, headers.clone())
        })
        .await
    }
}
