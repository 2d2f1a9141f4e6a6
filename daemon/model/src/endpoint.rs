//! One server, with the key that may go to it and the way to reach it.

use std::borrow::Cow;
use std::time::Duration;

use hermes_http::Transport;
use hermes_proto::hint::HERMES;
use reqwest::header::HeaderMap;
use sha2::{Digest, Sha256};

use super::base_url::BaseUrl;
use super::catalog::{self, CatalogEntry, Thinking};
use super::dialect::Dialect;
use super::family::{Effort, Family};
use super::key::Key;
use super::limiter::RateLimits;
use super::price::Price;
use super::providers::{ANTHROPIC, BEDROCK, CHATGPT, GEMINI, OPENAI, PROVIDERS, Provider};

/// What a request under a budget reserves for its reply, unless `max_tokens` is configured.
const BUDGETED_OUTPUT: u64 = 16_384;
/// The most that the reservation grows to: for a model whose output limit is unknown, and for one
/// whose limit is known.
const RAISED_OUTPUT: [u64; 2] = [32_768, 131_072];
/// What is reserved for reasoning that no cap bounds, until a longer reply has been seen.
const UNCAPPED_REASONING: u64 = 8192;
/// The fields by which `extra_body` could lift a cap on the output.
pub(super) const CAP_FIELDS: [&str; 5] =
    ["max_tokens", "max_completion_tokens", "max_output_tokens", "maxOutputTokens", "num_predict"];

/// A model at a server, with the key, limits and options that requests to it use.
#[derive(Clone, Debug)]
pub struct Endpoint {
    pub(super) provider: &'static Provider,
    /// The provider's id, or the name of its entry in the config.
    pub(super) name: String,
    pub(super) dialect: Dialect,
    /// The config names the dialect, so no detection may change it.
    pub(super) has_api_mode: bool,
    pub(super) url: BaseUrl,
    pub(super) key: Option<Key>,
    /// The config section that routes to it, for naming keys in errors.
    pub(super) section: String,
    pub(super) model: String,
    /// The model is the provider's default, since none was configured.
    pub(super) is_default: bool,
    pub(super) max_tokens: Option<u64>,
    /// The context window as configured, or as the server has listed it.
    pub(super) context_length: Option<u64>,
    pub(super) guessed_context_length: Option<u64>,
    pub(super) rate_limits: RateLimits,
    /// The price from the config, which outranks all others.
    pub(super) price: Option<Price>,
    pub(super) facts: CatalogEntry,
    /// Claude is asked to keep its prompt cache for an hour instead of five minutes.
    pub(super) caches_for_an_hour: bool,
    pub(super) idle_timeout: Duration,
    pub(super) transport: Transport,
    pub(super) effort: Option<Effort>,
    pub(super) extra_headers: HeaderMap,
    pub(super) extra_body: Vec<(String, serde_json::Value)>,
    /// Names the conversation to providers that keep it on one cache.
    pub(super) conversation: Option<String>,
}

impl Endpoint {
    pub fn model(&self) -> &str {
        &self.model
    }

    /// The context window in tokens. A guess that is too high is corrected by the provider's first
    /// refusal.
    pub fn context_length(&self) -> u64 {
        self.context_length.or(self.facts.window).or(self.guessed_context_length).unwrap_or(256_000)
    }

    /// The longest reply to reserve for, after `input` tokens. `raises` counts the agent's replies
    /// that were cut at this cap, which then grows unless it is configured.
    pub fn max_output(&self, input: u64, raises: u32) -> u64 {
        let mut extra = self.extra_body.iter().filter(|field| CAP_FIELDS.contains(&&*field.0));
        let most = RAISED_OUTPUT[usize::from(self.output_limit().is_some())];
        let usual = self.within_output_limit((BUDGETED_OUTPUT << (2 * raises.min(2))).min(most));
        // Some servers refuse a cap that would not fit the window.
        let room = self.context_length().saturating_sub(input).max(1024);
        extra.find_map(|field| field.1.as_u64()).or(self.max_tokens).unwrap_or(usual.min(room))
    }

    /// The extra tokens to reserve at providers whose output cap does not cover reasoning.
    pub fn uncapped_reasoning(&self, longest_reply: u64) -> u64 {
        let is_uncapped = Family::of(&self.model).is("grok")
            || self.is_any(&["xai", "alibaba"])
            || self.is_plan();
        if is_uncapped { longest_reply.max(UNCAPPED_REASONING) } else { 0 }
    }

    fn output_limit(&self) -> Option<u64> {
        self.facts.output_limit.or(match Family::of(&self.model).claude_version() {
            Some(version) if version < (3, 5) => Some(4096),
            Some(version) if version < (3, 7) => Some(8192),
            _ => None,
        })
    }

    /// Lowers a cap to the model's limit, since servers refuse a higher one.
    fn within_output_limit(&self, cap: u64) -> u64 {
        self.output_limit().map_or(cap, |limit| limit.min(cap))
    }

    /// The cap that a request carries.
    pub(super) fn output_cap(&self) -> Option<u64> {
        let family = Family::of(&self.model);
        let usual = match self.dialect {
            // This dialect requires `max_tokens`.
            Dialect::Messages if family.claude_version() >= Some((4, 6)) => Some(64_000),
            Dialect::Messages => Some(32_000),
            // Without a cap, replies are cut far below what these models can write.
            Dialect::Gemini
                if family.is("gemini") && !family.is_any(&["gemini-1", "gemini-2.0"]) =>
            {
                Some(65_535)
            }
            _ => None,
        };
        self.max_tokens.or(usual.map(|cap| self.within_output_limit(cap)))
    }

    /// How the model is asked to think in the Messages dialect.
    pub(super) fn thinking(&self) -> Thinking {
        let family = Family::of(&self.model);
        let is_recent = family.is("claude") && family.claude_version().is_none_or(|v| v >= (4, 6));
        self.facts.thinking.unwrap_or(if is_recent {
            Thinking::Adaptive
        } else {
            Thinking::Budgeted
        })
    }

    /// Whether its cache lasts five minutes, and a request with a tiny cap renews it.
    pub fn has_short_cache(&self) -> bool {
        // A budget for thinking depends on the cap, and the cache depends on that budget.
        let has_thinking_budget = self.effort.is_some() && self.thinking() == Thinking::Budgeted;
        Family::of(&self.model).is("claude")
            && (self.dialect == Dialect::Messages || self.is_any(&["openrouter"]))
            && !self.caches_for_an_hour
            && !has_thinking_budget
    }

    pub fn in_conversation(self, id: &str) -> Self {
        Self { conversation: Some(format!("{:.32x}", Sha256::digest(id))), ..self }
    }

    pub fn capped(&self, output: u64) -> Self {
        let mut capped = Self { max_tokens: Some(output), ..self.clone() };
        capped.extra_body.retain(|field| !CAP_FIELDS.contains(&&*field.0));
        for section in capped.extra_body.iter_mut().filter_map(|field| field.1.as_object_mut()) {
            section.retain(|name, _| !CAP_FIELDS.contains(&&**name));
        }
        capped
    }

    /// A hash of the server, the key and the model, which is safe to store.
    pub fn fingerprint(&self) -> String {
        let parts = format!("{} {} {}", self.url, self.model, self.key_identity());
        format!("{:.12x}", Sha256::digest(parts))
    }

    pub fn key(&self) -> Option<&str> {
        self.key.as_ref()?.secret()
    }

    /// Whether a ChatGPT plan pays for it. OpenAI then takes a narrower form of its API.
    pub(super) fn is_plan(&self) -> bool {
        *self.provider == CHATGPT
    }

    pub(super) fn login(&self) -> Option<&hermes_auth::LoginKey> {
        self.key.as_ref()?.login()
    }

    /// Names the server. A plan has other models and limits than a key at the same URL.
    pub(super) fn server(&self) -> String {
        format!("{}{}", self.url, if self.is_plan() { "#plan" } else { "" })
    }

    /// Identifies the key in a way that does not change when its command runs.
    pub(super) fn key_identity(&self) -> &str {
        self.key.as_ref().map_or("", Key::identity)
    }

    /// Tells a person who named no model which one they got.
    pub fn notice(&self) -> Option<String> {
        let key = self.key.as_ref().map(|key| format!(" with {}", key.source)).unwrap_or_default();
        let (model, provider) = (&self.model, &self.name);
        self.is_default
            .then(|| format!("Using {model} at {provider}{key}; `{HERMES} model` picks another."))
    }

    /// Whether this is the provider, by its name or by its URL.
    pub(super) fn is(&self, provider: &Provider) -> bool {
        self.provider == provider || self.url.is_service_of(provider)
    }

    pub(super) fn is_any(&self, ids: &[&str]) -> bool {
        PROVIDERS.iter().any(|provider| ids.contains(&provider.id) && self.is(provider))
    }

    pub(super) fn is_fallback(&self) -> bool {
        self.section.starts_with("fallback_providers")
    }

    pub(super) fn is_same(&self, other: &Self) -> bool {
        (&self.url, &self.model, self.key_identity())
            == (&other.url, &other.model, other.key_identity())
    }

    /// A vendor's own service does not know the names that OpenRouter gives its models.
    pub(super) fn wire_name<'a>(&self, model: &'a str) -> Cow<'a, str> {
        let without = |prefix: &str| model.strip_prefix(prefix).unwrap_or(model);
        if self.url.is_service_of(&ANTHROPIC) {
            without("anthropic/").replace('.', "-").into()
        } else if self.url.is_service_of(&OPENAI) {
            without("openai/").into()
        } else if *self.provider == BEDROCK {
            bedrock_name(model).into()
        } else if (self.url.is_service_of(&GEMINI)
            || self.is_vertex() && self.dialect == Dialect::Gemini)
            && model.starts_with("google/")
        {
            without("google/").into()
        } else if self.dialect == Dialect::Gemini {
            without("models/").into()
        } else {
            model.into()
        }
    }

    /// The tag of this endpoint's provider data. It includes the model, since one server can front
    /// many vendors.
    pub(super) fn origin(&self, model: &str) -> String {
        format!("{} {model}", self.server())
    }
}

/// Bedrock's older API names a model with a region before it, and a date and a version after.
pub(super) fn bedrock_name(model: &str) -> &str {
    let Some(start) = model.find("anthropic.").filter(|_| !model.starts_with("arn:")) else {
        return model;
    };
    let name = &model[start..];
    catalog::undated(name.rsplit_once("-v").map_or(name, |(name, _)| name))
}
