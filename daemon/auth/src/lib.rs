//! OAuth logins: signing in, keeping the tokens, and refreshing them once for all agents.
//! It must not know of sessions, models or MCP. Callers describe a service, and ask for its token.

mod assertion;
pub mod chatgpt;
mod client;
mod http;
mod login;
mod refresh;
mod sign_in;
mod store;

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};

use anyhow::Result;
use hermes_home::Home;
use hermes_home::secrets::Secret;
use hermes_proto::env::Env;
use hermes_proto::ids::LoginId;
use hermes_proto::methods::LoginInfo;
use hermes_sys::sync::lock;

pub use self::client::{ClientProof, OAuthClient};
pub use self::http::{ensure_private, send};
use self::login::Login;
pub use self::login::{LoginKey, LoginRequired, TokenError};
use self::refresh::RefreshLock;
use self::sign_in::Attempt;
pub use self::sign_in::{Consent, Service};
use self::store::Store;

/// The logins of a profile. It is cheap to clone.
#[derive(Clone)]
pub struct Logins(Arc<Shared>);

struct Shared {
    store: Store,
    /// Whoever replaces a login's tokens holds its lock.
    locks: Mutex<HashMap<LoginKey, RefreshLock>>,
    /// The sign-ins that wait for the person, oldest first.
    attempts: Mutex<VecDeque<(LoginId, Attempt)>>,
}

impl Logins {
    pub fn new(home: &Home) -> Self {
        let (locks, attempts) = Default::default();
        Self(Arc::new(Shared { store: Store::new(home), locks, attempts }))
    }

    pub fn list(&self) -> Result<Vec<LoginInfo>> {
        self.0.store.read(|logins| logins.iter().map(Login::info).collect())
    }

    /// Every token that this process has held lately, for masking: a replaced one may still be valid.
    pub fn secrets(&self) -> Vec<Secret> {
        self.0.store.secrets()
    }

    /// The scopes that the login has, and those that its server has asked for since.
    pub fn scopes(&self, key: &LoginKey) -> Result<Vec<String>> {
        Ok(self.0.store.get(key)?.map(|login| login.scopes).unwrap_or_default())
    }

    /// Notes scopes for the next sign-in to ask for.
    pub fn want_scopes(&self, key: &LoginKey, scopes: &str) -> Result<()> {
        self.0.store.change(key, |login| {
            let Some(login) = login else { return };
            for scope in scopes.split_whitespace().take(100) {
                if !login.scopes.iter().any(|known| known == scope) {
                    login.scopes.push(scope.to_owned());
                }
            }
        })
    }

    /// Forgets the logins of this name, and asks their services to revoke them. Gives `None` if there
    /// is none, and else why any could not be revoked.
    pub async fn log_out(&self, name: &str, env: &Env) -> Result<Option<Vec<String>>> {
        let named = |logins: &[Login]| {
            let keys = logins.iter().map(|login| &login.key).filter(|key| key.name == name);
            Vec::from_iter(keys.cloned())
        };
        let (keys, mut problems) = (self.0.store.read(named)?, Vec::new());
        for key in &keys {
            let _no_refresh = self.lock_of(key).lock_owned().await;
            let mut removed = None;
            self.0.store.change(key, |login| removed = login.take())?;
            if let Some(Login { client, tokens: Some(tokens), .. }) = removed
                && let Err(error) = client.revoke(&tokens, env).await
            {
                problems.push(format!(
                    "the service did not confirm that it revoked the login ({error}); you can end \
                     it in your account's settings there"
                ));
            }
        }
        Ok((!keys.is_empty()).then_some(problems))
    }

    /// Waits for the refreshes under way, whose old refresh tokens are spent already.
    pub async fn settle(&self) {
        let locks = Vec::from_iter(lock(&self.0.locks).values().cloned());
        for each in locks {
            drop(each.lock().await);
        }
    }

    fn lock_of(&self, key: &LoginKey) -> RefreshLock {
        lock(&self.0.locks).entry(key.clone()).or_default().clone()
    }
}
