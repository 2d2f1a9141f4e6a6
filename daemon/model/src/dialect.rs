//! The wire formats. Each is a function that renders a request, and a reader of replies.

use anyhow::{Result, bail};
use reqwest::Url;
use serde::{Deserialize, Serialize};

use super::assemble::DialectReader;
use super::base_url::BaseUrl;
use super::catalog::CatalogEntry;
use super::endpoint::Endpoint;
use super::failure::{Failure, FailureKind};
use super::family::{Effort, Family};
use super::providers::{
    ANTHROPIC, AZURE, BEDROCK, GEMINI, KIMI, OPENAI, PROVIDERS, Provider, VERTEX,
};
use super::view::RequestView;
use super::{chat, gemini, messages, ollama, responses};

const ANTHROPIC_VERSION: &str = "2023-06-01";

/// The wire format that a model server speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Dialect {
    Chat,
    Responses,
    Messages,
    Gemini,
    /// This takes the place of `Chat` for a request to a server that turns out to be Ollama.
    Ollama,
}

impl Dialect {
    pub fn named(mode: &str) -> Result<Self> {
        Ok(match mode.to_ascii_lowercase().as_str() {
            "chat_completions" | "openai_chat" => Self::Chat,
            "responses" | "codex_responses" => Self::Responses,
            "anthropic_messages" => Self::Messages,
            "gemini" => Self::Gemini,
            _ => bail!(
                "api_mode {mode:?} is not supported; the modes are chat_completions, responses, \
                 anthropic_messages and gemini"
            ),
        })
    }

    /// The dialect to use when no `api_mode` is configured.
    pub fn usual(provider: &Provider, url: &BaseUrl, model: &str, facts: &CatalogEntry) -> Self {
        let family = Family::of(model);
        let always_reasons = match &facts.efforts {
            Some(efforts) => !efforts.contains(&Effort::None),
            None => family.always_reasons(),
        };
        let needs_responses = facts.dialect == Some(Self::Responses)
            || (family.has_no_tools_while_reasoning() && always_reasons);
        // A gateway that names models by their vendor translates by itself.
        let is_translated = model.contains('/') && *provider != OPENAI;
        match Self::of_server(provider, url) {
            Self::Chat if needs_responses && !is_translated => Self::Responses,
            Self::Chat if provider.id.starts_with("opencode-") => match facts.dialect {
                Some(dialect) => dialect,
                None if family.is_any(&["claude-", "qwen"]) => Self::Messages,
                None if family.is("minimax-") && provider.id == "opencode-go" => Self::Messages,
                None if family.gpt_version().is_some() => Self::Responses,
                None => Self::Chat,
            },
            Self::Gemini if *provider == VERTEX && family.is("claude") => Self::Messages,
            dialect => dialect,
        }
    }

    fn of_server(provider: &Provider, url: &BaseUrl) -> Self {
        match PROVIDERS.iter().find(|row| url.is_service_of(row)) {
            _ if url.ends_in("anthropic") => Self::Messages,
            _ if url.ends_in("openai") || url.ends_in("openapi") => Self::Chat,
            _ if *provider == VERTEX && url.is_vertex() => Self::Gemini,
            _ if *provider == KIMI && url.ends_in("coding") => Self::Messages,
            Some(service) => service.dialect,
            // Most OpenAI-compatible servers know only Chat Completions.
            None if *provider == OPENAI => Self::Chat,
            None => provider.dialect,
        }
    }

    pub fn render(self, view: &RequestView) -> Result<Vec<u8>, Failure> {
        let mut body = match self {
            Self::Chat => chat::render(view),
            Self::Responses => responses::render(view),
            Self::Messages => messages::render(view),
            Self::Gemini => gemini::render(view),
            Self::Ollama => ollama::render(view),
        };
        view.endpoint.extra_body.iter().for_each(|(name, value)| body.overlay(name, value));
        let mut bytes = Vec::with_capacity(view.likely_size());
        serde_json::to_writer(&mut bytes, &body).map_err(|error| {
            Failure::new(FailureKind::Final, format!("cannot write the request: {error}"))
        })?;
        Ok(bytes)
    }

    pub fn reader(self) -> Box<dyn DialectReader> {
        match self {
            Self::Chat => Box::<chat::ChatReader>::default(),
            Self::Responses => Box::<responses::ResponsesReader>::default(),
            Self::Messages => Box::<messages::MessagesReader>::default(),
            Self::Gemini => Box::<gemini::GeminiReader>::default(),
            Self::Ollama => Box::<ollama::OllamaReader>::default(),
        }
    }
}

impl Endpoint {
    pub(super) fn completion_url(&self, model: &str) -> Url {
        match self.dialect {
            Dialect::Chat => self.api_url("chat/completions"),
            Dialect::Responses => self.api_url("responses"),
            Dialect::Ollama => self.url.beside_v1("api/chat"),
            Dialect::Messages if self.is_vertex() => self.model_url(model, "streamRawPredict"),
            Dialect::Messages => self.api_url("messages"),
            Dialect::Gemini => {
                let mut url = self.model_url(model, "streamGenerateContent");
                url.query_pairs_mut().append_pair("alt", "sse");
                url
            }
        }
    }

    fn model_url(&self, model: &str, method: &str) -> Url {
        let mut url = self.api_url("models");
        if let Ok(mut path) = url.path_segments_mut() {
            path.push(&format!("{model}:{method}"));
        }
        url
    }

    pub(super) fn is_vertex(&self) -> bool {
        self.url.is_vertex()
    }

    /// The SDKs of Anthropic and Google take a base URL without a version, so people write both.
    pub(super) fn api_url(&self, route: &str) -> Url {
        let versioned = ["v1", "v1beta", "v1alpha"].iter().any(|last| self.url.ends_in(last));
        let has_full_path =
            ["google", "anthropic", "openapi"].iter().any(|last| self.url.ends_in(last));
        let between = match self.dialect {
            _ if self.is_vertex() && has_full_path => "",
            Dialect::Gemini if self.is_vertex() => "publishers/google/",
            Dialect::Messages if self.is_vertex() => "publishers/anthropic/",
            Dialect::Chat if self.is_vertex() => "endpoints/openapi/",
            Dialect::Messages if !versioned => "v1/",
            Dialect::Gemini if !versioned => "v1beta/",
            Dialect::Chat if versioned && self.url.is_service_of(&GEMINI) => "openai/",
            _ => "",
        };
        self.url.join(&format!("{between}{route}"))
    }

    /// The request's headers, with the key where the dialect expects it. `extra_headers` override
    /// all others.
    pub(super) fn headers(&self) -> reqwest::header::HeaderMap {
        let mut headers = reqwest::header::HeaderMap::new();
        let mut set = |name: &'static str, value: &str| {
            // A key is checked to be ASCII when it is read.
            if let Ok(mut value) = reqwest::header::HeaderValue::from_str(value) {
                value.set_sensitive(true);
                headers.insert(name, value);
            }
        };
        if self.dialect == Dialect::Messages {
            set("anthropic-version", ANTHROPIC_VERSION);
        }
        if let Some(id) = &self.conversation
            && (self.is_any(&["xai"]) || Family::of(&self.model).is("grok"))
        {
            set("x-grok-conv-id", id);
        }
        if let Some(key) = self.key() {
            let bearer = format!("Bearer {key}");
            // Azure takes a token of Entra ID, which is a JWT, in another header than a key.
            let is_azure = *self.provider == AZURE;
            let is_token = is_azure && key.starts_with("eyJ");
            if is_azure && !is_token {
                set("api-key", key);
            }
            match self.dialect {
                _ if is_token || self.is_vertex() || *self.provider == BEDROCK => {
                    set("authorization", &bearer);
                }
                Dialect::Messages if is_azure => set("x-api-key", key),
                Dialect::Chat | Dialect::Responses | Dialect::Ollama => {
                    set("authorization", &bearer)
                }
                Dialect::Gemini => set("x-goog-api-key", key),
                Dialect::Messages if self.url.is_service_of(&ANTHROPIC) => set("x-api-key", key),
                // Compatible servers each read one of the two.
                Dialect::Messages => {
                    set("x-api-key", key);
                    set("authorization", &bearer);
                }
            }
        }
        headers.extend(self.extra_headers.clone());
        headers
    }
}
