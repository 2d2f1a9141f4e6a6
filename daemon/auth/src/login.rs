//! One stored login, and the errors of asking it for a token.

use std::fmt;

use hermes_proto::hint::Hint;
use hermes_proto::methods::{LoginInfo, LoginStatus};
use hermes_proto::subagent::{Pause, PauseCause};
use reqwest::Url;
use serde::{Deserialize, Serialize};

use crate::client::OAuthClient;

/// Names a login. Its tokens go only to the URL that they were given for.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct LoginKey {
    /// What a person types after `auth login`.
    pub name: String,
    pub url: String,
}

impl LoginKey {
    /// The query and any password are left out, since they may be secret.
    pub fn new(name: &str, url: &Url) -> Self {
        let origin = url.origin().ascii_serialization();
        Self { name: name.into(), url: origin + url.path().trim_end_matches('/') }
    }
}

/// One sign-in to a provider or an MCP server, as `logins.json` stores it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Login {
    #[serde(flatten)]
    pub key: LoginKey,
    pub client: OAuthClient,
    /// What the next sign-in asks for.
    pub scopes: Vec<String>,
    pub account: Option<Account>,
    /// Without a person, new tokens come from the client's own credentials.
    pub is_for_machine: bool,
    /// None once the service has ended the login.
    pub tokens: Option<Tokens>,
}

/// Who signed in, as an ID token says.
#[derive(Clone, Serialize, Deserialize)]
pub struct Account {
    pub subject: String,
    pub email: Option<String>,
}

/// The masker knows these secrets by the names of their fields.
#[derive(Clone, Serialize, Deserialize)]
pub struct Tokens {
    pub access_token: String,
    pub refresh_token: Option<String>,
    pub issued_at: f64,
    pub expires_at: Option<f64>,
}

impl Tokens {
    /// A token is replaced this long before its end, so that it does not end on its way.
    const MARGIN_SECONDS: f64 = 120.0;

    pub fn is_due(&self) -> bool {
        let margin = |end: f64| Self::MARGIN_SECONDS.min((end - self.issued_at) / 2.0);
        self.expires_at.is_some_and(|end| hermes_proto::now() >= end - margin(end))
    }

    pub fn has_ended(&self) -> bool {
        self.expires_at.is_some_and(|end| hermes_proto::now() >= end)
    }
}

impl Login {
    pub fn can_renew(&self) -> bool {
        self.tokens.as_ref().is_some_and(|it| self.is_for_machine || it.refresh_token.is_some())
    }

    pub fn info(&self) -> LoginInfo {
        let lasting = self.tokens.as_ref().filter(|it| self.can_renew() || !it.has_ended());
        LoginInfo {
            name: self.key.name.clone(),
            url: self.key.url.clone(),
            account: self.account.as_ref().and_then(|account| account.email.clone()),
            status: lasting.map_or(LoginStatus::Expired, |_| LoginStatus::Active),
            expires_at: lasting.filter(|_| !self.can_renew()).and_then(|it| it.expires_at),
        }
    }
}

/// Why there is no token.
#[derive(Clone, Debug, thiserror::Error)]
pub enum TokenError {
    #[error(transparent)]
    LoginRequired(#[from] LoginRequired),
    /// The login may well be good, but cannot be read or refreshed now.
    #[error("{0}")]
    Unavailable(String),
}

/// Only a person can give work its token, by signing in.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub struct LoginRequired {
    pub name: String,
    /// There was a login, and it has ended.
    pub has_expired: bool,
}

impl LoginRequired {
    pub fn hint(&self) -> Hint {
        let mut hint =
            Hint::new("auth login", if self.has_expired { "renews it" } else { "signs in" });
        // A project chooses the names of its servers, and the command is pasted into a shell.
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.:@/".contains(c);
        let is_word = self.name.chars().all(is_plain) && !self.name.starts_with('-');
        hint.arguments.push(if is_word { self.name.clone() } else { "NAME".into() });
        hint
    }

    pub fn why(&self) -> String {
        let name = hermes_proto::text::one_line(&self.name, 80);
        match self.has_expired {
            true => format!("the login to {name} has expired"),
            false => format!("you are not signed in to {name}"),
        }
    }

    pub fn pause(&self) -> Pause {
        Pause::with_hint(PauseCause::Login, self.why(), self.hint())
    }
}

impl fmt::Display for LoginRequired {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}; {}", self.why(), self.hint())
    }
}
