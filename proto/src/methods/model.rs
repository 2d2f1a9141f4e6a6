//! `model.*`: finding and trying a model before it is written to the config.

use super::{params, results};
use crate::env::Env;

params! {
    /// The model providers that can be chosen.
    pub struct ListProviders {
        pub env: Option<Env>,
    }

    /// Looks for model servers at their usual local addresses, or at those in `HERMES_LOCAL_SERVERS`.
    pub struct DiscoverServers {
        pub env: Option<Env>,
    }

    /// Where a new session's requests would go. Sends none.
    pub struct GetRoute {
        pub env: Option<Env>,
        pub candidate: Option<Candidate>,
    }

    /// The models that a provider offers.
    pub struct ListModels {
        pub env: Option<Env>,
        pub candidate: Option<Candidate>,
    }

    /// Has the model call a tool and read the result, which takes two small requests.
    pub struct TestModel {
        pub env: Option<Env>,
        pub candidate: Option<Candidate>,
    }

    /// Stands in for the config's `model` section, for one call.
    pub struct Candidate {
        pub provider: String,
        pub base_url: Option<String>,
        pub api_key: Option<String>,
        pub model: Option<String>,
    }
}

results! {
    /// The model providers that can be chosen.
    pub struct Providers {
        pub providers: Vec<ProviderInfo>,
    }

    /// A model provider, with its defaults and where its key comes from.
    pub struct ProviderInfo {
        pub id: String,
        pub key_variable: Option<String>,
        /// The variable in which a key was found.
        pub key_source: Option<String>,
        pub default_url: Option<String>,
        pub default_model: Option<String>,
    }

    /// The model servers that were found on this machine.
    pub struct LocalServers {
        pub servers: Vec<LocalServer>,
    }

    /// One local model server, with its models.
    pub struct LocalServer {
        pub kind: ServerKind,
        pub base_url: String,
        pub models: Vec<String>,
    }

    /// The program that a model server runs.
    #[derive(Copy, PartialEq, Eq)]
    #[serde(rename_all = "snake_case")]
    pub enum ServerKind {
        Ollama,
        LmStudio,
        LlamaCpp,
        #[default]
        #[serde(other)]
        Other,
    }

    /// The provider, address and model that requests go to.
    pub struct Route {
        pub provider: String,
        /// The base URL, without its user, password and query.
        pub base_url: String,
        pub model: String,
        /// The variable or config key that the key comes from.
        pub key_source: Option<String>,
        /// Why entries of `fallback_providers` would be skipped.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub fallback_problems: Vec<String>,
    }

    /// The names of a provider's models.
    pub struct ModelList {
        pub models: Vec<String>,
    }

    /// The outcome of a successful test of a model.
    pub struct Tested {
        #[serde(flatten)]
        pub route: Route,
        pub seconds: f64,
        pub server: ServerKind,
        /// The window that the server gives this model now, if it tells.
        pub context_length: Option<u64>,
        /// Whether its price is known, which a budget in dollars needs.
        #[serde(default)]
        pub priced: bool,
    }
}
