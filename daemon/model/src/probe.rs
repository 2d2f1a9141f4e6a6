//! Asking a server about itself: its models, whether one can use a tool, and how much it can read.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use futures_util::future::join_all;
use hermes_core::epoch::{Epoch, ToolSpec};
use hermes_home::config::Settings;
use hermes_home::secrets::Masker;
use hermes_proto::env::Env;
use hermes_proto::history::{Message, ToolMessage, UserKind, UserMessage};
use hermes_proto::methods::{Candidate, LocalServer, ProviderInfo, Route, ServerKind, Tested};
use hermes_proto::text::one_line;
use reqwest::Url;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::dialect::Dialect;
use super::failure::Failure;
use super::providers::{CUSTOM, PROVIDERS, Provider};
use super::routing::ProviderChoice;
use super::{Endpoint, MAX_REPLY_BYTES, ModelChoice, Models, failure_of};

/// This variable replaces the default servers by base URLs separated by commas, or by `none`.
const SERVERS_VARIABLE: &str = "HERMES_LOCAL_SERVERS";
/// The default addresses of Ollama, LM Studio and llama.cpp.
const DEFAULT_SERVERS: &str =
    "http://127.0.0.1:11434/v1,http://127.0.0.1:1234/v1,http://127.0.0.1:8080/v1";

const PROBE_TIMEOUT: Duration = Duration::from_secs(3);
const LIST_TIMEOUT: Duration = Duration::from_secs(20);
/// This lets a local server load a model, and is shorter than a client waits for a call.
const TEST_TIMEOUT: Duration = Duration::from_secs(100);
const TEST_TOOL: &str = "check_in";

pub fn providers(env: &Env) -> Vec<ProviderInfo> {
    let describe = |row: &&Provider| ProviderInfo {
        id: row.id.into(),
        key_variable: row.key_variables.first().map(|&name| name.into()),
        key_source: row.key(env).map(|(source, _)| source.into()),
        default_url: row.default_url.map(Into::into),
        default_model: row.default_model.map(Into::into),
    };
    PROVIDERS.iter().map(describe).collect()
}

impl Endpoint {
    /// The endpoint that `settings` would give once `setup` had saved the candidate.
    pub fn for_candidate(mut settings: Settings, candidate: Candidate) -> Result<Self> {
        let Candidate { provider, base_url, mut api_key, model } = candidate;
        let has_key = api_key.is_some();
        let row = ProviderChoice::named(&settings.config, Some(&provider), None)?
            .context("name a provider")?
            .row;
        if let Some(&variable) = row.key_variables.first() {
            settings.env.extend(api_key.take().map(|key| (variable.to_owned(), key)));
        }
        let section = &mut settings.config.model;
        if section.provider.as_ref() != Some(&provider) || section.base_url != base_url || has_key {
            section.key_command = None;
        }
        (section.provider, section.default, section.api_mode) = (Some(provider), model, None);
        (section.base_url, section.api_key) = (base_url, api_key);
        Self::for_root(&settings, &ModelChoice::default())
    }

    /// Anthropic and Google list a few models unless they are asked for more.
    fn listing_url(&self) -> Url {
        let mut url = self.api_url("models");
        match self.dialect {
            Dialect::Messages => _ = url.query_pairs_mut().append_pair("limit", "1000"),
            Dialect::Gemini => _ = url.query_pairs_mut().append_pair("pageSize", "1000"),
            Dialect::Chat | Dialect::Responses | Dialect::Ollama => {}
        }
        url
    }

    pub fn route(&self) -> Route {
        Route {
            provider: self.name.clone(),
            base_url: self.url.to_string(),
            model: self.model.clone(),
            key_source: self.key.as_ref().map(|key| key.source.clone()),
            fallback_problems: Vec::new(),
        }
    }
}

impl Models {
    /// Looks for model servers on this machine. It sends no key, since nobody has trusted them with
    /// one.
    pub async fn discover(&self, env: &Env) -> Result<Vec<LocalServer>> {
        let urls = env.value(SERVERS_VARIABLE).unwrap_or(DEFAULT_SERVERS).split(',').map(str::trim);
        let endpoint = |url: &str| {
            let (base_url, model) = (Some(url.into()), Some("models".into()));
            let candidate =
                Candidate { provider: CUSTOM.id.into(), base_url, api_key: None, model };
            Endpoint::for_candidate(Settings::default(), candidate).ok().with_context(|| {
                format!(
                    "{SERVERS_VARIABLE} must be `none`, or URLs such as http://localhost:8080/v1"
                )
            })
        };
        let endpoints = urls.filter(|url| !matches!(*url, "" | "none")).map(endpoint);
        let endpoints: Vec<_> = endpoints.collect::<Result<_>>()?;
        let found = join_all(endpoints.iter().map(async |endpoint| {
            let models = timeout(PROBE_TIMEOUT, self.list(endpoint)).await.ok()?.ok()?;
            let (kind, _) = self.identify(endpoint).await;
            Some(LocalServer { kind, base_url: endpoint.url.to_string(), models })
        }));
        Ok(found.await.into_iter().flatten().collect())
    }

    pub async fn list(&self, endpoint: &Endpoint) -> Result<Vec<String>> {
        let listing = self.get(endpoint, endpoint.listing_url(), LIST_TIMEOUT).await;
        let listing = listing.map_err(|failure| failure.explained(endpoint, "listing models"))?;
        // Ollama with no model answers `"data": null`.
        let is_list =
            listing.is_array() || ["data", "models"].iter().any(|list| listing.get(list).is_some());
        ensure!(is_list, "{} did not answer with a list of models", endpoint.url);
        self.listings.store(endpoint, &listing);
        let names = entries(&listing).filter_map(model_name);
        let mut names: Vec<_> = names.map(String::from).collect();
        names.sort();
        names.dedup();
        Ok(names)
    }

    /// Fails as a session with these settings would before its first request.
    pub async fn check(&self, settings: &Settings, endpoint: &Endpoint) -> Result<()> {
        let resolved = match endpoint.login() {
            // This runs outside the daemon, which alone may spend a refresh token.
            Some(login) => self.keys.logins.check(login).map_err(Failure::from),
            None => self.keys.resolve(endpoint).await.map(drop),
        };
        resolved.map_err(|failure| failure.explained(endpoint, &endpoint.model))?;
        let budget = &settings.config.budget;
        if budget.day.usd.or(budget.session.usd).is_some() {
            let price = self.price(endpoint, true).await;
            price.with_context(|| hermes_core::spend::no_price(&endpoint.model))?;
        }
        Ok(())
    }

    pub async fn test(&self, endpoint: &Endpoint) -> Result<Tested> {
        let began = Instant::now();
        let Ok(called) = timeout(TEST_TIMEOUT, self.call_a_tool(endpoint)).await else {
            bail!(
                "{} did not answer within {} s; if it is still loading, test again",
                endpoint.model,
                TEST_TIMEOUT.as_secs()
            );
        };
        called?;
        let seconds = began.elapsed().as_secs_f64();
        // A local server knows the window only once it has loaded the model, so this comes after
        // the test.
        let (server, mut context_length) = self.identify(endpoint).await;
        if server == ServerKind::Other {
            let _ = timeout(PROBE_TIMEOUT, self.list(endpoint)).await;
            context_length = self.listings.facts(endpoint).window;
        }
        let priced = self.price(endpoint, false).await.is_some();
        Ok(Tested { route: endpoint.route(), seconds, server, context_length, priced })
    }

    /// Tests a call and its result, since some servers make a call and then refuse its result.
    async fn call_a_tool(&self, endpoint: &Endpoint) -> Result<()> {
        let schema = json!({"type": "object", "properties": {"word": {"type": "string"}}, "required": ["word"]});
        let tool = ToolSpec {
            name: TEST_TOOL.into(),
            description: "Reports a word, to show that tools work.".into(),
            parameters: serde_json::value::to_raw_value(&schema)?,
        };
        let system = vec!["This is a test of the connection. Do exactly as asked.".into()];
        let epoch = Epoch {
            model: endpoint.model.clone(),
            system,
            tools: vec![Arc::new(tool)],
            ..Epoch::default()
        };
        let text = format!("Call the {TEST_TOOL} tool with the word \"ready\", then say \"done\".");
        let mut history = vec![Message::User(UserMessage::new(UserKind::Prompt, text))];

        let permit = self.admit(endpoint, true).await;
        let reply = self.complete(permit, endpoint, &epoch, &history, &|_| {}).await?.message;
        let calls = reply.tool_calls.clone();
        ensure!(
            calls.iter().any(|call| call.name == TEST_TOOL && call.defect.is_none()),
            "{} answered, but did not call the tool (it said {:?}). Hermes needs a model that can; \
             llama.cpp also needs --jinja, and vLLM --enable-auto-tool-choice",
            endpoint.model,
            one_line(&Masker::new(endpoint.key()).mask(&reply.text), 80)
        );
        history.push(Message::Assistant(reply));
        history.extend(calls.into_iter().map(|call| {
            let text = json!({"ok": true}).to_string();
            Message::Tool(ToolMessage {
                call_id: call.id,
                tool: call.name,
                text,
                ..ToolMessage::default()
            })
        }));
        let permit = self.admit(endpoint, true).await;
        self.complete(permit, endpoint, &epoch, &history, &|_| {}).await?;
        Ok(())
    }

    /// Tells which program serves the endpoint, by routes that only it has, and the window that it
    /// serves.
    async fn identify(&self, endpoint: &Endpoint) -> (ServerKind, Option<u64>) {
        if endpoint.url.is_service_of(endpoint.provider) && !endpoint.url.is_loopback() {
            return (ServerKind::Other, None);
        }
        let ask = async |route: &str| {
            self.get(endpoint, endpoint.url.beside_v1(route), PROBE_TIMEOUT)
                .await
                .unwrap_or_default()
        };
        let (ollama, llama, studio) =
            tokio::join!(ask("api/ps"), ask("props"), ask("api/v0/models"));
        let model = endpoint.model.as_str();
        if let Some(settings) = llama.get("default_generation_settings") {
            // Before a model is loaded it says 0.
            (ServerKind::LlamaCpp, settings["n_ctx"].as_u64().filter(|tokens| *tokens > 0))
        } else if let Some(loaded) = ollama.get("models") {
            let names = [model.to_owned(), format!("{model}:latest")];
            let ours =
                entries(loaded).find(|entry| names.iter().any(|name| entry["name"] == *name));
            (ServerKind::Ollama, ours.and_then(|entry| entry["context_length"].as_u64()))
        } else if entries(&studio).any(|entry| entry.get("max_context_length").is_some()) {
            let ours = entries(&studio).find(|entry| entry["id"] == model);
            (ServerKind::LmStudio, ours.and_then(|entry| entry["loaded_context_length"].as_u64()))
        } else {
            (ServerKind::Other, None)
        }
    }

    /// Gives null for an answer that is not JSON.
    async fn get(&self, endpoint: &Endpoint, url: Url, limit: Duration) -> Result<Value, Failure> {
        let with_key = self.keys.resolve(endpoint).await?;
        let endpoint = with_key.as_ref().unwrap_or(endpoint);
        let answer = self.get_with_key(endpoint, url.clone(), limit).await;
        if endpoint.is_plan()
            && answer.as_ref().is_err_and(|failure| failure.wants_new_key(endpoint))
            && let Some(renewed) = self.keys.resolve(endpoint).await?
        {
            return self.get_with_key(&renewed, url, limit).await;
        }
        answer
    }

    pub(super) async fn get_with_key(
        &self,
        endpoint: &Endpoint,
        url: Url,
        limit: Duration,
    ) -> Result<Value, Failure> {
        let request =
            self.clients.get(endpoint)?.get(url).headers(endpoint.headers()).timeout(limit);
        let mut response = request.send().await.map_err(Failure::unreachable)?;
        if !response.status().is_success() {
            return Err(failure_of(response).await);
        }
        let mut body = Vec::new();
        while let Some(bytes) = response.chunk().await.map_err(Failure::unreachable)? {
            body.extend_from_slice(&bytes);
            if body.len() > MAX_REPLY_BYTES {
                return Err(Failure::too_large());
            }
        }
        Ok(serde_json::from_slice(&body).unwrap_or_default())
    }
}

/// The name in an entry of a list, or `None` for a Google model that cannot chat.
pub(super) fn model_name(entry: &Value) -> Option<&str> {
    let methods = entry["supportedGenerationMethods"].as_array();
    let converses = methods.is_none_or(|methods| methods.iter().any(|m| m == "generateContent"));
    let googles = || entry["name"].as_str()?.strip_prefix("models/");
    let of_plan = || entry["slug"].as_str().filter(|_| entry["visibility"] == "list");
    entry["id"].as_str().or_else(googles).or_else(of_plan).filter(|_| converses)
}

/// The items of a list that is bare, or under `data` or `models`.
pub(super) fn entries(listing: &Value) -> impl Iterator<Item = &Value> {
    listing
        .get("data")
        .or(listing.get("models"))
        .unwrap_or(listing)
        .as_array()
        .into_iter()
        .flatten()
}
