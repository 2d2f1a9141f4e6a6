//! Giving out access tokens. However many agents find one stale, it is refreshed once.

use std::sync::Arc;
use std::time::Instant;

use hermes_proto::env::Env;
use hermes_sys::tasks;

use crate::Logins;
use crate::http::GrantError;
use crate::login::{Login, LoginKey, LoginRequired, TokenError, Tokens};

/// Guards a login's tokens, and holds its last failure to refresh.
pub type RefreshLock = Arc<tokio::sync::Mutex<Option<(Instant, TokenError)>>>;

impl Logins {
    /// The login's access token. `refused` is one that its server has just refused.
    pub async fn token(
        &self,
        key: &LoginKey,
        refused: Option<&str>,
        env: &Env,
    ) -> Result<String, TokenError> {
        let (_, seen) = self.with_tokens(key)?;
        let is_refused = refused == Some(&seen.access_token);
        if !is_refused && !seen.is_due() {
            return Ok(seen.access_token);
        }
        let (logins, key, env) = (self.clone(), key.clone(), env.clone());
        // It has a task of its own, since a caller that is stopped must not lose the new refresh token.
        let refreshing = tasks::spawn(async move {
            match logins.refresh(&key, &seen, is_refused, &env).await {
                Err(TokenError::Unavailable(_)) if !is_refused && !seen.has_ended() => {
                    Ok(seen.access_token)
                }
                outcome => outcome,
            }
        });
        refreshing.await.map_err(|error| TokenError::Unavailable(error.to_string()))?
    }

    /// Fails as [`Self::token`] would, as far as that is known without asking the service.
    pub fn check(&self, key: &LoginKey) -> Result<(), TokenError> {
        let (login, tokens) = self.with_tokens(key)?;
        if tokens.has_ended() && !login.can_renew() { Err(required(key, true)) } else { Ok(()) }
    }

    fn with_tokens(&self, key: &LoginKey) -> Result<(Login, Tokens), TokenError> {
        let login = self.0.store.get(key).map_err(|it| TokenError::Unavailable(format!("{it:#}")));
        let login = login?.ok_or_else(|| required(key, false))?;
        let tokens = login.tokens.clone().ok_or_else(|| required(key, true))?;
        Ok((login, tokens))
    }

    async fn refresh(
        &self,
        key: &LoginKey,
        seen: &Tokens,
        is_refused: bool,
        env: &Env,
    ) -> Result<String, TokenError> {
        let asked_at = Instant::now();
        let mut last_failure = self.lock_of(key).lock_owned().await;
        let (login, old) = self.with_tokens(key)?;
        if old.issued_at != seen.issued_at {
            return Ok(old.access_token);
        }
        if let Some((_, error)) = last_failure.as_ref().filter(|(at, _)| *at > asked_at) {
            return Err(error.clone());
        }
        let granted = match &old.refresh_token {
            _ if login.is_for_machine => login.client.machine_grant(&login.scopes, env).await,
            Some(token) => login.client.refresh(token, env).await,
            None if !is_refused && !old.has_ended() => return Ok(old.access_token),
            None => Err(GrantError::Refused("it came with no refresh token".into())),
        };
        let name = &key.name;
        let tokens = match granted {
            Ok(grant) => {
                let refresh_token = grant.tokens.refresh_token.clone().or(old.refresh_token);
                Some(Tokens { refresh_token, ..grant.tokens })
            }
            Err(GrantError::Refused(cause)) => {
                tracing::warn!("the login to {name:?} has ended: {}", self.mask(&cause));
                None
            }
            Err(GrantError::Failed(cause)) => {
                let cause = format!("cannot refresh the login to {name}: {}", self.mask(&cause));
                let failure = (Instant::now(), TokenError::Unavailable(cause));
                return Err(last_failure.insert(failure).1.clone());
            }
        };
        let token = tokens.as_ref().map(|tokens| tokens.access_token.clone());
        let saved = self.0.store.change(key, |login| {
            if let Some(login) = login {
                login.tokens = tokens;
            }
        });
        if let Err(error) = saved {
            tracing::warn!("the login to {name:?} is only in memory for now: {error:#}");
        }
        token.ok_or_else(|| required(key, true))
    }

    /// A service may quote the token that it refuses.
    fn mask(&self, text: &str) -> String {
        let masked = hermes_home::secrets::Masker::of(self.secrets()).mask(text).into_owned();
        hermes_proto::text::one_line(&masked, 400)
    }
}

fn required(key: &LoginKey, has_expired: bool) -> TokenError {
    LoginRequired { name: key.name.clone(), has_expired }.into()
}
