//! Signing in: the address that a person opens, and the checks on where their browser ends up.
//! Nothing is stored until every check has passed.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use hermes_proto::env::Env;
use hermes_proto::ids::LoginId;
use hermes_proto::methods::{LoginBegun, LoginInfo};
use hermes_proto::text::one_line;
use hermes_sys::sync::lock;
use oauth2::basic::BasicClient;
use oauth2::{
    AuthUrl, ClientId, CsrfToken, PkceCodeChallenge, PkceCodeVerifier, RedirectUrl, Scope,
};
use reqwest::Url;

use crate::Logins;
use crate::chatgpt::PlanSignIn;
use crate::client::{Grant, OAuthClient};
use crate::http::GrantError;
use crate::login::{Account, Login, LoginKey};

const LIFETIME: Duration = Duration::from_secs(15 * 60);
const MAX_ATTEMPTS: usize = 16;

/// Something to sign in to.
pub struct Service {
    pub key: LoginKey,
    pub client: OAuthClient,
    pub scopes: Vec<String>,
    /// None for a client that signs in as itself.
    pub consent: Option<Consent>,
}

/// Where a person gives their consent, and where their browser is then sent.
pub struct Consent {
    pub url: Url,
    pub redirect: Url,
    /// The service promises to name itself in the redirect (RFC 9207).
    pub names_issuer: bool,
}

/// A sign-in that has begun.
pub struct Attempt {
    service: Service,
    plan: Option<PlanSignIn>,
    state: CsrfToken,
    verifier: PkceCodeVerifier,
    env: Env,
    began: Instant,
}

impl Logins {
    pub fn begin(&self, service: Service, env: &Env) -> LoginBegun {
        self.begin_with(service, None, env)
    }

    pub(crate) fn begin_with(
        &self,
        service: Service,
        plan: Option<PlanSignIn>,
        env: &Env,
    ) -> LoginBegun {
        let (challenge, verifier) = PkceCodeChallenge::new_random_sha256();
        let state = CsrfToken::new_random();
        let url = service.consent.as_ref().map(|consent| {
            let client = BasicClient::new(ClientId::new(service.client.client_id.clone()))
                .set_auth_uri(AuthUrl::from_url(consent.url.clone()))
                .set_redirect_uri(RedirectUrl::from_url(consent.redirect.clone()));
            let mut request = client
                .authorize_url(|| state.clone())
                .set_pkce_challenge(challenge)
                .add_scopes(service.scopes.iter().cloned().map(Scope::new))
                .add_extra_param("resource", service.client.resource.clone());
            for (name, value) in plan.iter().flat_map(PlanSignIn::parameters) {
                request = request.add_extra_param(name, value);
            }
            request.url().0.to_string()
        });
        let (login_id, began) = (LoginId::random(), Instant::now());
        let mut attempts = lock(&self.0.attempts);
        if attempts.len() == MAX_ATTEMPTS {
            attempts.pop_front();
        }
        let attempt = Attempt { service, plan, state, verifier, env: env.clone(), began };
        attempts.push_back((login_id.clone(), attempt));
        LoginBegun { login_id, url }
    }

    /// Ends an attempt, one way or the other. `redirect` is the address that the browser was sent to.
    pub async fn finish(&self, id: &LoginId, redirect: Option<&str>) -> Result<LoginInfo> {
        let attempt = {
            let mut attempts = lock(&self.0.attempts);
            attempts.retain(|(_, attempt)| attempt.began.elapsed() < LIFETIME);
            attempts.iter().position(|(known, _)| known == id).and_then(|at| attempts.remove(at))
        };
        let (_, attempt) = attempt.context("the sign-in is over, or its daemon was restarted")?;
        let login = attempt.complete(redirect).await?;
        let (key, info) = (login.key.clone(), login.info());
        let _no_refresh = self.lock_of(&key).lock_owned().await;
        let mut earlier = None;
        if let Err(error) = self.0.store.change(&key, |slot| earlier = slot.replace(login)) {
            let _ = self.0.store.change(&key, |slot| *slot = earlier);
            return Err(error);
        }
        Ok(info)
    }
}

impl Attempt {
    async fn complete(self, redirect: Option<&str>) -> Result<Login> {
        let Self { service, plan, state, verifier, env, .. } = self;
        let Service { key, mut client, scopes, consent } = service;
        let is_for_machine = consent.is_none();
        let granted = match consent {
            None => client.machine_grant(&scopes, &env).await,
            Some(consent) => {
                let answer = checked_answer(redirect, &state, &consent, &client)?;
                let code = answer.get("code").context("the address has no `code`")?;
                if let Some(plan) = &plan {
                    client.client_id = plan.client_id(answer.get("client_id"))?;
                }
                client.exchange(code, verifier, RedirectUrl::from_url(consent.redirect), &env).await
            }
        };
        let grant: Grant = granted.map_err(|error| {
            let cause = one_line(&error.to_string(), 300);
            match (error, &plan) {
                (GrantError::Refused(_), Some(_)) => anyhow!(
                    "OpenAI gave no token ({cause}); it may not let this account's plan be shared"
                ),
                _ => anyhow!("the service gave no token: {cause}"),
            }
        })?;
        let account: Option<Account> = plan.map(|it| it.account(&grant, &client)).transpose()?;
        Ok(Login { key, client, scopes, account, is_for_machine, tokens: Some(grant.tokens) })
    }
}

/// The parameters of the redirect, if it is this attempt's and says yes.
fn checked_answer(
    redirect: Option<&str>,
    state: &CsrfToken,
    consent: &Consent,
    client: &OAuthClient,
) -> Result<HashMap<String, String>> {
    let url = Url::parse(redirect.unwrap_or_default().trim());
    let url = url.ok().context("that is not the address that the browser was sent to")?;
    let answer = HashMap::<String, String>::from_iter(url.query_pairs().into_owned());
    ensure!(
        answer.get("state") == Some(state.secret()),
        "the answer has the wrong `state`, so it belongs to another sign-in"
    );
    let is_from_issuer = match (answer.get("iss"), &client.issuer) {
        (Some(named), Some(issuer)) => named == issuer,
        (None, _) => !consent.names_issuer,
        (Some(_), None) => true,
    };
    ensure!(is_from_issuer, "the answer does not come from the service that was asked");
    match (answer.get("error").map(String::as_str), answer.get("error_description")) {
        (None, _) => Ok(answer),
        (Some("access_denied"), None) => bail!("access was denied"),
        (Some("access_denied"), Some(why)) => bail!("access was denied: {}", one_line(why, 300)),
        (Some(code), why) => {
            bail!("the service refused: {}", one_line(why.map_or(code, String::as_str), 300))
        }
    }
}
