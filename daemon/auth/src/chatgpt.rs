//! Signing in to a ChatGPT plan, as OpenAI offers it to open-source programs: the first sign-in
//! registers a client of the person's own. See developers.openai.com/siwc/token-sharing-open-source.

use anyhow::{Context, Result, ensure};
use base64::prelude::*;
use hermes_home::Home;
use hermes_proto::env::Env;
use hermes_proto::hint::HERMES;
use hermes_proto::methods::{CHATGPT_LOGIN, LoginBegun};
use oauth2::CsrfToken;
use reqwest::Url;
use ring::digest;
use serde_json::Value;

use crate::client::{ClientProof, Grant, OAuthClient};
use crate::login::{Account, LoginKey};
use crate::sign_in::{Consent, Service};
use crate::{Logins, ensure_private};

pub const API_URL: &str = "https://api.openai.com/v1";
pub const API_VARIABLE: &str = "HERMES_CHATGPT_URL";
const ISSUER: &str = "https://auth.openai.com";
const ISSUER_VARIABLE: &str = "HERMES_CHATGPT_ISSUER";
/// This stands in for the client's id until the redirect brings the real one.
const REGISTRATION: &str = "dynamic_agent_client";
const PLAN_SCOPE: &str = "chatgpt.tokens.use.direct";
const SCOPES: [&str; 6] =
    ["openid", "profile", "email", "offline_access", "resource.invoke", PLAN_SCOPE];
const CLOCK_SKEW_SECONDS: f64 = 300.0;

/// What OpenAI adds to an ordinary sign-in.
pub(crate) struct PlanSignIn {
    host_id: String,
    nonce: String,
    /// The client and the account of the login that is being renewed.
    earlier: Option<(String, Account)>,
}

/// The key of the plan's login.
pub fn key(env: &Env) -> Result<LoginKey> {
    Ok(LoginKey::new(CHATGPT_LOGIN, &api_url(env)?))
}

fn api_url(env: &Env) -> Result<Url> {
    let url = hermes_http::parse_url(env.value(API_VARIABLE).unwrap_or(API_URL));
    url.with_context(|| format!("{API_VARIABLE} is wrong"))
}

impl Logins {
    /// The browser will be sent to `port` on 127.0.0.1.
    pub fn begin_chatgpt(&self, home: &Home, port: u16, env: &Env) -> Result<LoginBegun> {
        let (key, issuer) = (key(env)?, env.value(ISSUER_VARIABLE).unwrap_or(ISSUER));
        let url = ensure_private(&format!("{issuer}/api/accounts/authorize"), &api_url(env)?)?;
        let earlier = self.0.store.get(&key)?;
        let earlier = earlier.and_then(|login| Some((login.client.client_id, login.account?)));
        let client = OAuthClient {
            client_id: earlier.as_ref().map_or(REGISTRATION, |(id, _)| id).to_owned(),
            proof: ClientProof::None,
            issuer: Some(issuer.into()),
            token_url: format!("{issuer}/api/accounts/oauth/token"),
            revocation_url: Some(format!("{issuer}/api/accounts/oauth/revoke")),
            resource: key.url.clone(),
        };
        // Only the port of this address may vary.
        let redirect = format!("http://127.0.0.1:{port}/auth/callback").parse()?;
        let consent = Some(Consent { url, redirect, names_issuer: false });
        let service = Service { key, client, scopes: SCOPES.map(String::from).into(), consent };
        let nonce = CsrfToken::new_random().secret().clone();
        let plan = PlanSignIn { host_id: host_id(home), nonce, earlier };
        Ok(self.begin_with(service, Some(plan), env))
    }
}

impl PlanSignIn {
    pub fn parameters(&self) -> Vec<(&'static str, String)> {
        let mut all =
            vec![("nonce", self.nonce.clone()), ("ext_agent_host_id", self.host_id.clone())];
        all.extend(match &self.earlier {
            Some((_, account)) => account.email.clone().map(|email| ("login_hint", email)),
            None => Some(("agent_name_hint", "Hermes".into())),
        });
        all
    }

    /// The client to exchange the code as, given the one that the redirect names.
    pub fn client_id(&self, named: Option<&String>) -> Result<String> {
        let Some((earlier, _)) = &self.earlier else {
            let issued = named.filter(|id| !id.is_empty() && *id != REGISTRATION);
            return issued.cloned().context("OpenAI did not finish registering Hermes");
        };
        ensure!(named.is_none_or(|id| id == earlier), another_account());
        Ok(earlier.clone())
    }

    /// Checks the ID token's claims. It came straight from the token endpoint over TLS, which
    /// OpenID Connect (Core, 3.1.3.7) accepts in place of checking its signature.
    pub fn account(&self, grant: &Grant, client: &OAuthClient) -> Result<Account> {
        let payload = grant.id_token.as_ref().and_then(|token| token.split('.').nth(1));
        let payload = payload.and_then(|part| BASE64_URL_SAFE_NO_PAD.decode(part).ok());
        let claims: Value =
            serde_json::from_slice(&payload.unwrap_or_default()).unwrap_or_default();
        let audience = &claims["aud"];
        let audiences = audience.as_array().map_or(std::slice::from_ref(audience), Vec::as_slice);
        let is_ours = claims["iss"].as_str() == client.issuer.as_deref()
            && audiences.iter().any(|it| *it == client.client_id)
            && claims["nonce"] == self.nonce;
        let subject = claims["sub"].as_str().filter(|_| is_ours);
        let subject = subject.context("OpenAI's ID token was not made for this sign-in")?;
        ensure!(
            claims["exp"].as_f64() > Some(hermes_proto::now() - CLOCK_SKEW_SECONDS),
            "OpenAI's ID token has expired; check this machine's clock"
        );
        let is_same = self.earlier.as_ref().is_none_or(|(_, earlier)| earlier.subject == subject);
        ensure!(is_same, another_account());
        ensure!(
            grant.scopes.as_ref().is_none_or(|all| all.iter().any(|scope| scope == PLAN_SCOPE)),
            "the use of your ChatGPT plan was not allowed"
        );
        Ok(Account { subject: subject.into(), email: claims["email"].as_str().map(Into::into) })
    }
}

fn another_account() -> String {
    format!("that is another account; to change accounts, first run `{HERMES} auth logout chatgpt`")
}

/// An opaque UUID for this profile on this machine. It is derived, so that it is the same for every
/// attempt although a failed one stores nothing.
fn host_id(home: &Home) -> String {
    let machine = std::fs::read_to_string("/etc/machine-id").unwrap_or_default();
    // Containers may share a machine id and a path.
    let made = home.path().metadata().and_then(|folder| folder.created()).ok();
    let since_epoch = made.and_then(|time| time.duration_since(std::time::UNIX_EPOCH).ok());
    let nanos = since_epoch.unwrap_or_default().as_nanos();
    let source = format!("hermes host {machine} {} {nanos}", home.path().display());
    let hash = digest::digest(&digest::SHA256, source.as_bytes());
    let hex = String::from_iter(hash.as_ref().iter().map(|byte| format!("{byte:02x}")));
    let [a, b, c, d, e] = [0..8, 8..12, 12..15, 15..18, 18..30].map(|range| &hex[range]);
    format!("urn:uuid:{a}-{b}-4{c}-8{d}-{e}")
}
