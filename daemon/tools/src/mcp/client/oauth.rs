//! Finding out how to sign in to an MCP server: its authorization server, its scopes and our client id.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use hermes_auth::{ClientProof, Consent, LoginKey, Logins, OAuthClient, Service, ensure_private};
use hermes_home::config::{McpOauth, McpServer};
use hermes_proto::env::Env;
use hermes_proto::methods::CHATGPT_LOGIN;
use oauth2::http::Request;
use reqwest::Url;
use reqwest::header::{ACCEPT, CONTENT_TYPE, WWW_AUTHENTICATE};
use rmcp::transport::auth::{
    AuthError, AuthorizationManager, AuthorizationMetadata, OAuthHttpClient, OAuthHttpClientError,
    OAuthHttpClientFuture, OAuthHttpRequest,
};

/// This tells a server that is called `chatgpt` from the plan.
const PREFIX: &str = "mcp:";

pub(super) fn login_key(server: &str, url: &Url) -> LoginKey {
    let prefix = if server == CHATGPT_LOGIN { PREFIX } else { "" };
    LoginKey::new(&format!("{prefix}{server}"), url)
}

pub fn server_name(login: &str) -> &str {
    login.strip_prefix(PREFIX).filter(|name| *name == CHATGPT_LOGIN).unwrap_or(login)
}

/// Whether the config gives the server a token of its own, which no login replaces.
pub(super) fn has_own_token(settings: &McpServer) -> bool {
    settings.headers.keys().any(|name| name.eq_ignore_ascii_case("authorization"))
}

/// Describes the server's sign-in, and registers Hermes with it if the config names no client.
pub async fn discover(
    name: &str,
    settings: &McpServer,
    port: u16,
    logins: &Logins,
    env: &Env,
) -> Result<Service> {
    let url =
        settings.url.as_deref().context("it is a local program, which takes keys by `env`")?;
    let url = hermes_http::parse_url(url).context("its `url` is wrong")?;
    ensure!(!has_own_token(settings), "it has an `Authorization` under `headers`; remove that");
    let (key, oauth) = (login_key(name, &url), &settings.oauth);
    // A query may hold a key, which the authorization server and the browser must not get.
    let mut bare = url.clone();
    bare.set_query(None);
    let _ = (bare.set_username(""), bare.set_password(None));
    let http = Arc::new(DiscoveryClient(env.clone()));
    let mut manager = AuthorizationManager::new_with_oauth_http_client(bare.clone(), http).await?;
    let metadata = metadata(&manager, &url, env).await?;
    manager.set_metadata(metadata.clone());
    let token_url = ensure_private(&metadata.token_endpoint, &url)?.to_string();
    let extra = |field: &str| metadata.additional_fields.get(field).cloned().unwrap_or_default();

    let mut scopes = match &oauth.scope {
        Some(written) => written.split_whitespace().map(String::from).collect(),
        None => manager.select_initial_scopes(&[]).await,
    };
    for scope in logins.scopes(&key)? {
        if !scopes.contains(&scope) {
            scopes.push(scope);
        }
    }
    let redirect: Url = format!("http://127.0.0.1:{port}/callback").parse()?;
    let consent = match oauth.grant.as_deref() {
        Some("client_credentials") => None,
        None | Some("authorization_code") => Some(Consent {
            url: ensure_private(&metadata.authorization_endpoint, &url)?,
            redirect: redirect.clone(),
            names_issuer: extra("authorization_response_iss_parameter_supported") == true,
        }),
        Some(_) => bail!("its `oauth.grant` is `authorization_code` or `client_credentials`"),
    };
    let resource = match resource(&mut manager).await {
        Ok(resource) => resource,
        Err(_) if consent.is_none() => bare.to_string(),
        Err(error) => return Err(error),
    };
    let document = oauth.client_metadata_url.as_ref();
    let document = document.filter(|_| extra("client_id_metadata_document_supported") == true);
    let (client_id, secret) = match oauth.client_id.as_ref().or(document) {
        Some(id) => (id.clone(), oauth.client_secret.clone()),
        None => {
            let own = "register a client with the service, and set the server's `oauth.client_id`";
            let endpoint = metadata.registration_endpoint.as_ref().filter(|_| consent.is_some());
            ensure_private(endpoint.context(own)?, &url)?;
            let scopes = Vec::from_iter(scopes.iter().map(String::as_str));
            let client = manager.register_client("Hermes", redirect.as_str(), &scopes).await;
            let client = client.with_context(|| format!("it does not take Hermes; {own}"))?;
            (client.client_id, client.client_secret)
        }
    };
    let revocation = extra("revocation_endpoint");
    let revocation = revocation.as_str().and_then(|address| ensure_private(address, &url).ok());
    let client = OAuthClient {
        client_id,
        proof: proof(oauth, secret, &extra("token_endpoint_auth_methods_supported"), env),
        issuer: metadata.issuer.clone(),
        token_url,
        revocation_url: revocation.map(String::from),
        resource,
    };
    Ok(Service { key, client, scopes, consent })
}

async fn metadata(
    manager: &AuthorizationManager,
    url: &Url,
    env: &Env,
) -> Result<AuthorizationMetadata> {
    // Many servers challenge only a POST.
    let ping = Request::post(url.as_str())
        .header(CONTENT_TYPE, "application/json")
        .header(ACCEPT, "application/json, text/event-stream")
        .body(br#"{"jsonrpc":"2.0","id":0,"method":"ping"}"#.to_vec())?;
    let answer = hermes_auth::send(ping, env).await?;
    let challenge = answer.headers().get(WWW_AUTHENTICATE).and_then(|value| value.to_str().ok());
    let is_here = |issuer: &str| Url::parse(issuer).is_ok_and(|it| it.origin() == url.origin());
    match manager.resolve_metadata_from_challenge(challenge).await {
        Ok(found) if found.source.is_discovered() || answer.status() == 401 => Ok(found.metadata),
        Ok(_) => bail!("it asks for no login"),
        // Under the protocol of 2025-03-26, the metadata is at the root whatever the issuer's path.
        Err(AuthError::AuthorizationServerMismatch { expected_issuer, received_issuer })
            if is_here(&expected_issuer) && is_here(&received_issuer) =>
        {
            let root = url.join("/.well-known/oauth-authorization-server")?;
            let answer = hermes_auth::send(Request::get(root.as_str()).body(Vec::new())?, env);
            let found = serde_json::from_slice::<AuthorizationMetadata>(answer.await?.body()).ok();
            found
                .filter(|it| it.issuer.as_ref() == Some(&received_issuer))
                .context("its metadata names another issuer than it should")
        }
        Err(error) => Err(error.into()),
    }
}

/// The name that the server gives itself. rmcp shows it only in an authorization URL, for which it
/// also checks that the service takes PKCE.
async fn resource(manager: &mut AuthorizationManager) -> Result<String> {
    manager.configure_client_id("hermes")?;
    let url = Url::parse(&manager.get_authorization_url(&[]).await?)?;
    let named = url.query_pairs().filter(|(name, _)| name == "resource").last();
    Ok(named.context("the server does not name itself")?.1.into_owned())
}

fn proof(
    oauth: &McpOauth,
    secret: Option<String>,
    methods: &serde_json::Value,
    env: &Env,
) -> ClientProof {
    if let Some(file) = &oauth.private_key_file {
        let home = Path::new(env.value("HOME").unwrap_or("/"));
        let private_key_file = home.join(hermes_home::expand_tilde(file, Some(home)));
        return ClientProof::SignedAssertion { private_key_file };
    }
    let takes =
        |method: &str| methods.as_array().is_none_or(|all| all.iter().any(|it| it == method));
    match secret {
        Some(client_secret) if takes("client_secret_basic") => {
            ClientProof::SecretInHeader { client_secret }
        }
        Some(client_secret) if takes("client_secret_post") => {
            ClientProof::SecretInBody { client_secret }
        }
        _ => ClientProof::None,
    }
}

/// Gives rmcp's requests the session's proxy and certificates.
struct DiscoveryClient(Env);

impl OAuthHttpClient for DiscoveryClient {
    fn execute(&self, request: OAuthHttpRequest) -> OAuthHttpClientFuture<'_> {
        Box::pin(async move {
            hermes_auth::send(request.request, &self.0).await.map_err(OAuthHttpClientError::from)
        })
    }
}
