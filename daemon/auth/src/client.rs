//! Hermes as the client of one authorization server: the grants that it asks the token endpoint for.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use hermes_proto::env::Env;
use oauth2::basic::{
    BasicErrorResponse, BasicRevocationErrorResponse, BasicTokenIntrospectionResponse,
    BasicTokenType,
};
use oauth2::url::form_urlencoded;
use oauth2::{
    AuthType, AuthorizationCode, ClientId, ClientSecret, EndpointNotSet, EndpointSet,
    ExtraTokenFields, PkceCodeVerifier, RedirectUrl, RefreshToken, RequestTokenError, Scope,
    StandardRevocableToken, StandardTokenResponse, TokenResponse, TokenUrl,
};
use serde::{Deserialize, Serialize};

use crate::assertion;
use crate::http::{GrantError, TokenEndpoint, send};
use crate::login::Tokens;

/// A client's registration, with all that a refresh needs.
#[derive(Clone, Serialize, Deserialize)]
pub struct OAuthClient {
    pub client_id: String,
    pub proof: ClientProof,
    pub issuer: Option<String>,
    pub token_url: String,
    pub revocation_url: Option<String>,
    /// The server that the tokens are for (RFC 8707).
    pub resource: String,
}

/// How a client proves who it is.
#[derive(Clone, Serialize, Deserialize)]
#[serde(tag = "method", rename_all = "snake_case")]
pub enum ClientProof {
    None,
    SecretInHeader { client_secret: String },
    SecretInBody { client_secret: String },
    SignedAssertion { private_key_file: PathBuf },
}

/// What a token endpoint has granted.
pub struct Grant {
    pub tokens: Tokens,
    /// None if they are those that were asked for.
    pub scopes: Option<Vec<String>>,
    pub id_token: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
struct IdToken {
    id_token: Option<String>,
}

impl ExtraTokenFields for IdToken {}

type Response = StandardTokenResponse<IdToken, BasicTokenType>;
type Parameters = Vec<(&'static str, String)>;
type LibraryClient<HasTokenUrl> = oauth2::Client<
    BasicErrorResponse,
    Response,
    BasicTokenIntrospectionResponse,
    StandardRevocableToken,
    BasicRevocationErrorResponse,
    EndpointNotSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointNotSet,
    HasTokenUrl,
>;

impl OAuthClient {
    pub(crate) async fn exchange(
        &self,
        code: &str,
        verifier: PkceCodeVerifier,
        redirect: RedirectUrl,
        env: &Env,
    ) -> Result<Grant, GrantError> {
        let (client, parameters) = self.prepare()?;
        let client = client.set_redirect_uri(redirect);
        let mut request =
            client.exchange_code(AuthorizationCode::new(code.into())).set_pkce_verifier(verifier);
        for (name, value) in parameters {
            request = request.add_extra_param(name, value);
        }
        let endpoint = TokenEndpoint(env.clone());
        granted(request.request_async(&endpoint).await)
    }

    pub(crate) async fn refresh(&self, token: &str, env: &Env) -> Result<Grant, GrantError> {
        let (client, parameters) = self.prepare()?;
        let token = RefreshToken::new(token.into());
        let mut request = client.exchange_refresh_token(&token);
        for (name, value) in parameters {
            request = request.add_extra_param(name, value);
        }
        let endpoint = TokenEndpoint(env.clone());
        granted(request.request_async(&endpoint).await)
    }

    /// The client credentials grant, which needs no person.
    pub(crate) async fn machine_grant(
        &self,
        scopes: &[String],
        env: &Env,
    ) -> Result<Grant, GrantError> {
        let (client, parameters) = self.prepare()?;
        let mut request = client.exchange_client_credentials();
        for scope in scopes {
            request = request.add_scope(Scope::new(scope.clone()));
        }
        for (name, value) in parameters {
            request = request.add_extra_param(name, value);
        }
        let endpoint = TokenEndpoint(env.clone());
        granted(request.request_async(&endpoint).await)
    }

    /// RFC 7009, if the service offers it. The library's own refuses a server on this machine.
    pub(crate) async fn revoke(&self, tokens: &Tokens, env: &Env) -> Result<()> {
        let Some(url) = &self.revocation_url else { return Ok(()) };
        let (kind, token) = match &tokens.refresh_token {
            Some(token) => ("refresh_token", token),
            None => ("access_token", &tokens.access_token),
        };
        let mut form = vec![("token", token.clone()), ("token_type_hint", kind.into())];
        form.push(("client_id", self.client_id.clone()));
        form.extend(self.assertion()?);
        let mut request = oauth2::http::Request::post(url.as_str())
            .header("content-type", "application/x-www-form-urlencoded");
        match &self.proof {
            ClientProof::SecretInBody { client_secret } => {
                form.push(("client_secret", client_secret.clone()));
            }
            ClientProof::SecretInHeader { client_secret } => {
                request = request.header("authorization", basic(&self.client_id, client_secret));
            }
            ClientProof::None | ClientProof::SignedAssertion { .. } => {}
        }
        let body = form_urlencoded::Serializer::new(String::new()).extend_pairs(form).finish();
        let status = send(request.body(body.into_bytes())?, env).await?.status();
        ensure!(status.is_success(), "HTTP {}", status.as_u16());
        Ok(())
    }

    /// The library's client, and what each of its requests carries besides.
    fn prepare(&self) -> Result<(LibraryClient<EndpointSet>, Parameters), GrantError> {
        let failed = |error: anyhow::Error| GrantError::Failed(format!("{error:#}"));
        let url = TokenUrl::new(self.token_url.clone()).map_err(|error| failed(error.into()))?;
        let client = LibraryClient::<EndpointNotSet>::new(ClientId::new(self.client_id.clone()))
            .set_token_uri(url);
        let client = match &self.proof {
            ClientProof::SecretInHeader { client_secret } => {
                client.set_client_secret(ClientSecret::new(client_secret.clone()))
            }
            ClientProof::SecretInBody { client_secret } => client
                .set_client_secret(ClientSecret::new(client_secret.clone()))
                .set_auth_type(AuthType::RequestBody),
            ClientProof::None | ClientProof::SignedAssertion { .. } => client,
        };
        let mut parameters = self.assertion().map_err(failed)?;
        parameters.push(("resource", self.resource.clone()));
        Ok((client, parameters))
    }

    fn assertion(&self) -> Result<Parameters> {
        let ClientProof::SignedAssertion { private_key_file } = &self.proof else {
            return Ok(Vec::new());
        };
        let audience = self.issuer.as_ref().unwrap_or(&self.token_url);
        Ok(vec![
            ("client_assertion_type", assertion::TYPE.into()),
            ("client_assertion", assertion::sign(private_key_file, &self.client_id, audience)?),
        ])
    }
}

fn basic(client_id: &str, secret: &str) -> String {
    use base64::prelude::*;
    let escaped = |text: &str| String::from_iter(form_urlencoded::byte_serialize(text.as_bytes()));
    format!("Basic {}", BASE64_STANDARD.encode(escaped(client_id) + ":" + &escaped(secret)))
}

fn granted(
    outcome: Result<Response, RequestTokenError<GrantError, BasicErrorResponse>>,
) -> Result<Grant, GrantError> {
    let unreadable = || GrantError::Failed("the service's answer holds no usable token".into());
    let response = outcome.map_err(|error| match error {
        RequestTokenError::Request(error) => error,
        _ => unreadable(),
    })?;
    let (access_token, now) = (response.access_token().secret().clone(), hermes_proto::now());
    // It goes into a header.
    if access_token.is_empty() || !access_token.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(unreadable());
    }
    let refresh_token = response.refresh_token().map(|token| token.secret().clone());
    let tokens = Tokens {
        access_token,
        refresh_token: refresh_token.filter(|token| !token.is_empty()),
        issued_at: now,
        expires_at: response.expires_in().map(|lifetime| now + lifetime.as_secs_f64()),
    };
    let scopes = response.scopes().map(|all| all.iter().map(|it| it.as_str().to_owned()).collect());
    Ok(Grant { tokens, scopes, id_token: response.extra_fields().id_token.clone() })
}
