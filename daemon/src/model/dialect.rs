//! The four wire formats. Each is a function that renders a request, and a reader of replies.

use anyhow::{Result, bail};
use reqwest::Url;

use super::assemble::Reader;
use super::endpoint::{BaseUrl, Endpoint};
use super::failure::{Failure, Kind};
use super::family::Family;
use super::providers::{ANTHROPIC, GEMINI, OPENAI, PROVIDERS, Provider};
use super::view::View;
use super::{chat, gemini, messages, responses};

const ANTHROPIC_VERSION: &str = "2023-06-01";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    Chat,
    Responses,
    Messages,
    Gemini,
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

    /// What a server speaks when no `api_mode` says.
    pub fn usual(provider: &Provider, url: &BaseUrl) -> Self {
        match PROVIDERS.iter().find(|row| url.is_service_of(row)) {
            _ if url.ends_in("anthropic") => Self::Messages,
            _ if url.ends_in("openai") => Self::Chat,
            Some(service) => service.dialect,
            // Most servers that stand in for OpenAI know only the older API.
            None if *provider == OPENAI => Self::Chat,
            None => provider.dialect,
        }
    }

    pub fn render(self, view: &View) -> Result<Vec<u8>, Failure> {
        let mut body = match self {
            Self::Chat => chat::render(view),
            Self::Responses => responses::render(view),
            Self::Messages => messages::render(view),
            Self::Gemini => gemini::render(view),
        };
        view.endpoint.extra_body.iter().for_each(|(name, value)| body.overlay(name, value));
        serde_json::to_vec(&body).map_err(|error| {
            Failure::new(Kind::Final, format!("cannot write the request: {error}"))
        })
    }

    pub fn reader(self) -> Box<dyn Reader> {
        match self {
            Self::Chat => Box::<chat::ChatReader>::default(),
            Self::Responses => Box::<responses::ResponsesReader>::default(),
            Self::Messages => Box::<messages::MessagesReader>::default(),
            Self::Gemini => Box::<gemini::GeminiReader>::default(),
        }
    }
}

impl Endpoint {
    pub(super) fn completion_url(&self, model: &str) -> Url {
        match self.dialect {
            Dialect::Chat => self.api_url("chat/completions"),
            Dialect::Responses => self.api_url("responses"),
            Dialect::Messages => self.api_url("messages"),
            Dialect::Gemini => {
                let mut url = self.api_url("models");
                if let Ok(mut path) = url.path_segments_mut() {
                    path.push(&format!("{model}:streamGenerateContent"));
                }
                url.query_pairs_mut().append_pair("alt", "sse");
                url
            }
        }
    }

    /// The SDKs of Anthropic and Google take a base URL without a version, so people write both.
    pub(super) fn api_url(&self, route: &str) -> Url {
        let versioned = ["v1", "v1beta", "v1alpha"].iter().any(|last| self.url.ends_in(last));
        let between = match self.dialect {
            Dialect::Messages if !versioned => "v1/",
            Dialect::Gemini if !versioned => "v1beta/",
            Dialect::Chat if versioned && self.url.is_service_of(&GEMINI) => "openai/",
            _ => "",
        };
        self.url.join(&format!("{between}{route}"))
    }

    /// With the key where the dialect wants it, and `extra_headers` over everything.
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
            match self.dialect {
                Dialect::Chat | Dialect::Responses => set("authorization", &bearer),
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
