//! The providers that are built in, one row each.

use hermes_proto::env::Env;

use super::dialect::Dialect;

#[derive(Debug, PartialEq)]
pub struct Provider {
    pub id: &'static str,
    pub aliases: &'static [&'static str],
    /// The first that is set is used.
    pub key_variables: &'static [&'static str],
    pub url_variable: &'static str,
    pub default_url: Option<&'static str>,
    /// It must take function tools in the provider's dialect.
    pub default_model: Option<&'static str>,
    /// Unless the end of the URL says otherwise.
    pub dialect: Dialect,
}

impl Provider {
    /// The variable that holds this provider's key, and the key.
    pub fn key<'a>(&self, env: &'a Env) -> Option<(&'static str, &'a str)> {
        let own =
            |row: &Self| row.key_variables.iter().find_map(|&name| Some((name, env.value(name)?)));
        // People keep OpenRouter keys in OpenAI's variable. A real OpenAI key must not go there.
        let misfiled = own(&OPENAI).filter(|(_, key)| {
            key.starts_with(OPENROUTER_KEY_PREFIX) && env.value(OPENAI.url_variable).is_none()
        });
        match self {
            row if *row == OPENROUTER => own(row).or(misfiled),
            row if *row == OPENAI && misfiled.is_some() => None,
            row => own(row),
        }
    }

    /// Whether the name starts as those of the provider's own models do, such as `claude-`.
    pub fn makes(&self, model: &str) -> bool {
        let family = |name: &str| {
            let first_word = name.split(|c: char| !c.is_ascii_alphabetic()).next();
            first_word.filter(|_| !name.contains(['/', ':'])).map(str::to_ascii_lowercase)
        };
        self.default_model.and_then(family).is_some_and(|own| Some(own) == family(model))
    }
}

pub const OPENROUTER_KEY_PREFIX: &str = "sk-or-";

/// Providers that sign in through a browser or a cloud account, and what to use in their place.
pub const WITHOUT_KEYS: &[(&str, &str)] = &[
    ("bedrock", "anthropic"),
    ("copilot", "openrouter"),
    ("copilot-acp", "openrouter"),
    ("minimax-oauth", "minimax"),
    ("nous", "openrouter"),
    ("openai-codex", "openai"),
    ("qwen-oauth", "alibaba"),
    ("vertex", "gemini"),
    ("xai-oauth", "xai"),
];

/// With no provider named, the first that has a key is used.
pub const PROVIDERS: &[&Provider] = &[
    &OPENROUTER,
    &OPENAI,
    &ANTHROPIC,
    &GEMINI,
    &Provider {
        id: "deepseek",
        aliases: &[],
        key_variables: &["DEEPSEEK_API_KEY"],
        url_variable: "DEEPSEEK_BASE_URL",
        default_url: Some("https://api.deepseek.com/v1"),
        default_model: Some("deepseek-v4-pro"),
        dialect: Dialect::Chat,
    },
    &Provider {
        id: "xai",
        aliases: &["grok", "x-ai"],
        key_variables: &["XAI_API_KEY"],
        url_variable: "XAI_BASE_URL",
        default_url: Some("https://api.x.ai/v1"),
        default_model: Some("grok-4.5"),
        dialect: Dialect::Chat,
    },
    &Provider {
        id: "zai",
        aliases: &["glm", "z-ai"],
        key_variables: &["GLM_API_KEY", "ZAI_API_KEY"],
        url_variable: "GLM_BASE_URL",
        default_url: Some("https://api.z.ai/api/paas/v4"),
        default_model: Some("glm-5.2"),
        dialect: Dialect::Chat,
    },
    &Provider {
        id: "kimi-coding",
        aliases: &["kimi", "moonshot"],
        key_variables: &["KIMI_API_KEY"],
        url_variable: "KIMI_BASE_URL",
        default_url: Some("https://api.moonshot.ai/v1"),
        default_model: Some("kimi-k3"),
        dialect: Dialect::Chat,
    },
    &Provider {
        id: "minimax",
        aliases: &[],
        key_variables: &["MINIMAX_API_KEY"],
        url_variable: "MINIMAX_BASE_URL",
        default_url: Some("https://api.minimax.io/anthropic"),
        default_model: Some("MiniMax-M3"),
        dialect: Dialect::Chat,
    },
    &Provider {
        id: "alibaba",
        aliases: &["dashscope"],
        key_variables: &["DASHSCOPE_API_KEY"],
        url_variable: "DASHSCOPE_BASE_URL",
        default_url: Some("https://dashscope-intl.aliyuncs.com/compatible-mode/v1"),
        default_model: Some("qwen3.7-plus"),
        dialect: Dialect::Chat,
    },
    &Provider {
        id: "nvidia",
        aliases: &[],
        key_variables: &["NVIDIA_API_KEY"],
        url_variable: "NVIDIA_BASE_URL",
        default_url: Some("https://integrate.api.nvidia.com/v1"),
        default_model: Some("nvidia/nemotron-3-super-120b-a12b"),
        dialect: Dialect::Chat,
    },
    &Provider {
        id: "deepinfra",
        aliases: &[],
        key_variables: &["DEEPINFRA_API_KEY"],
        url_variable: "DEEPINFRA_BASE_URL",
        default_url: Some("https://api.deepinfra.com/v1/openai"),
        default_model: Some("deepseek-ai/DeepSeek-V3.2"),
        dialect: Dialect::Chat,
    },
    &Provider {
        id: "novita",
        aliases: &[],
        key_variables: &["NOVITA_API_KEY"],
        url_variable: "NOVITA_BASE_URL",
        default_url: Some("https://api.novita.ai/openai/v1"),
        default_model: Some("moonshotai/kimi-k2.5"),
        dialect: Dialect::Chat,
    },
    &Provider {
        id: "ollama-cloud",
        aliases: &[],
        key_variables: &["OLLAMA_API_KEY"],
        url_variable: "OLLAMA_BASE_URL",
        default_url: Some("https://ollama.com/v1"),
        default_model: Some("gpt-oss:120b"),
        dialect: Dialect::Chat,
    },
    &Provider {
        id: "huggingface",
        aliases: &["hf"],
        key_variables: &["HF_TOKEN"],
        url_variable: "HF_BASE_URL",
        default_url: Some("https://router.huggingface.co/v1"),
        default_model: Some("moonshotai/Kimi-K2.5"),
        dialect: Dialect::Chat,
    },
    &Provider {
        id: "lmstudio",
        aliases: &["lm-studio"],
        key_variables: &["LM_API_KEY"],
        url_variable: "LM_BASE_URL",
        default_url: Some("http://127.0.0.1:1234/v1"),
        default_model: None,
        dialect: Dialect::Chat,
    },
    &CUSTOM,
];

pub const OPENROUTER: Provider = Provider {
    id: "openrouter",
    aliases: &[],
    key_variables: &["OPENROUTER_API_KEY"],
    url_variable: "OPENROUTER_BASE_URL",
    default_url: Some("https://openrouter.ai/api/v1"),
    default_model: Some("~anthropic/claude-sonnet-latest"),
    dialect: Dialect::Chat,
};

pub const OPENAI: Provider = Provider {
    id: "openai",
    aliases: &["openai-api"],
    key_variables: &["OPENAI_API_KEY"],
    url_variable: "OPENAI_BASE_URL",
    default_url: Some("https://api.openai.com/v1"),
    default_model: Some("gpt-6.2-sol"),
    dialect: Dialect::Responses,
};

pub const ANTHROPIC: Provider = Provider {
    id: "anthropic",
    aliases: &["claude"],
    key_variables: &["ANTHROPIC_API_KEY", "ANTHROPIC_TOKEN"],
    url_variable: "ANTHROPIC_BASE_URL",
    default_url: Some("https://api.anthropic.com"),
    default_model: Some("claude-sonnet-5-6"),
    dialect: Dialect::Messages,
};

pub const GEMINI: Provider = Provider {
    id: "gemini",
    aliases: &["google"],
    key_variables: &["GOOGLE_API_KEY", "GEMINI_API_KEY"],
    url_variable: "GEMINI_BASE_URL",
    default_url: Some("https://generativelanguage.googleapis.com/v1beta"),
    default_model: Some("gemini-3.8-flash"),
    dialect: Dialect::Gemini,
};

pub const CUSTOM: Provider = Provider {
    id: "custom",
    aliases: &["ollama", "vllm", "llamacpp", "llama.cpp", "llama-cpp", "local"],
    key_variables: &[],
    url_variable: "CUSTOM_BASE_URL",
    default_url: None,
    default_model: None,
    dialect: Dialect::Chat,
};
