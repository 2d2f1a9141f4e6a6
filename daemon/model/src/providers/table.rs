//! The providers that are built in, one row each.

use super::Provider;
use crate::dialect::Dialect;

/// The defaults of a row.
const OTHER: Provider = Provider {
    id: "",
    aliases: &[],
    key_variables: &[],
    url_variable: "",
    default_url: None,
    default_model: None,
    dialect: Dialect::Chat,
    is_maker: false,
    has_general_purpose_key: true,
};

/// With no provider named, the first that has a key is used.
pub const PROVIDERS: &[&Provider] = &[
    &OPENROUTER,
    &OPENAI,
    &ANTHROPIC,
    &GEMINI,
    &Provider {
        id: "deepseek",
        aliases: &["deepseek-chat"],
        key_variables: &["DEEPSEEK_API_KEY"],
        url_variable: "DEEPSEEK_BASE_URL",
        default_url: Some("https://api.deepseek.com/v1"),
        default_model: Some("deepseek-v4-pro"),
        is_maker: true,
        has_general_purpose_key: false,
        ..OTHER
    },
    &Provider {
        id: "xai",
        aliases: &["grok", "x-ai", "x.ai"],
        key_variables: &["XAI_API_KEY"],
        url_variable: "XAI_BASE_URL",
        default_url: Some("https://api.x.ai/v1"),
        default_model: Some("grok-4.5"),
        is_maker: true,
        has_general_purpose_key: false,
        ..OTHER
    },
    &Provider {
        id: "zai",
        aliases: &["glm", "z-ai", "z.ai", "zhipu"],
        key_variables: &["GLM_API_KEY", "ZAI_API_KEY", "Z_AI_API_KEY"],
        url_variable: "GLM_BASE_URL",
        default_url: Some("https://api.z.ai/api/paas/v4"),
        default_model: Some("glm-5.2"),
        is_maker: true,
        has_general_purpose_key: false,
        ..OTHER
    },
    &KIMI,
    &Provider {
        id: "minimax",
        aliases: &["mini-max"],
        key_variables: &["MINIMAX_API_KEY"],
        url_variable: "MINIMAX_BASE_URL",
        default_url: Some("https://api.minimax.io/anthropic"),
        default_model: Some("MiniMax-M3"),
        is_maker: true,
        has_general_purpose_key: false,
        ..OTHER
    },
    &Provider {
        id: "alibaba",
        aliases: &["dashscope", "alibaba-cloud", "qwen-dashscope"],
        key_variables: &["DASHSCOPE_API_KEY"],
        url_variable: "DASHSCOPE_BASE_URL",
        default_url: Some("https://dashscope-intl.aliyuncs.com/compatible-mode/v1"),
        default_model: Some("qwen3.7-plus"),
        is_maker: true,
        has_general_purpose_key: false,
        ..OTHER
    },
    &Provider {
        id: "nvidia",
        aliases: &["nvidia-nim"],
        key_variables: &["NVIDIA_API_KEY"],
        url_variable: "NVIDIA_BASE_URL",
        default_url: Some("https://integrate.api.nvidia.com/v1"),
        default_model: Some("nvidia/nemotron-3-super-120b-a12b"),
        has_general_purpose_key: false,
        ..OTHER
    },
    &Provider {
        id: "deepinfra",
        aliases: &["deep-infra", "deepinfra-ai"],
        key_variables: &["DEEPINFRA_API_KEY"],
        url_variable: "DEEPINFRA_BASE_URL",
        default_url: Some("https://api.deepinfra.com/v1/openai"),
        default_model: Some("deepseek-ai/DeepSeek-V3.2"),
        has_general_purpose_key: false,
        ..OTHER
    },
    &Provider {
        id: "novita",
        aliases: &["novita-ai", "novitaai"],
        key_variables: &["NOVITA_API_KEY"],
        url_variable: "NOVITA_BASE_URL",
        default_url: Some("https://api.novita.ai/openai/v1"),
        default_model: Some("moonshotai/kimi-k2.5"),
        has_general_purpose_key: false,
        ..OTHER
    },
    &Provider {
        id: "ollama-cloud",
        aliases: &[],
        key_variables: &["OLLAMA_API_KEY"],
        url_variable: "OLLAMA_BASE_URL",
        default_url: Some("https://ollama.com/v1"),
        default_model: Some("gpt-oss:120b"),
        has_general_purpose_key: false,
        ..OTHER
    },
    &Provider {
        id: "huggingface",
        aliases: &["hf", "hugging-face", "huggingface-hub"],
        key_variables: &["HF_TOKEN"],
        url_variable: "HF_BASE_URL",
        default_url: Some("https://router.huggingface.co/v1"),
        default_model: Some("moonshotai/Kimi-K2.5"),
        ..OTHER
    },
    &Provider {
        id: "lmstudio",
        aliases: &["lm-studio"],
        key_variables: &["LM_API_KEY"],
        url_variable: "LM_BASE_URL",
        default_url: Some("http://127.0.0.1:1234/v1"),
        default_model: None,
        has_general_purpose_key: false,
        ..OTHER
    },
    &Provider {
        id: "groq",
        aliases: &[],
        key_variables: &["GROQ_API_KEY"],
        url_variable: "GROQ_BASE_URL",
        default_url: Some("https://api.groq.com/openai/v1"),
        default_model: Some("openai/gpt-oss-120b"),
        ..OTHER
    },
    &Provider {
        id: "mistral",
        aliases: &["mistralai"],
        key_variables: &["MISTRAL_API_KEY"],
        url_variable: "MISTRAL_BASE_URL",
        default_url: Some("https://api.mistral.ai/v1"),
        default_model: Some("mistral-large-4"),
        ..OTHER
    },
    &Provider {
        id: "cerebras",
        aliases: &[],
        key_variables: &["CEREBRAS_API_KEY"],
        url_variable: "CEREBRAS_BASE_URL",
        default_url: Some("https://api.cerebras.ai/v1"),
        default_model: Some("gpt-oss-120b"),
        ..OTHER
    },
    &Provider {
        id: "together",
        aliases: &["together-ai", "togetherai"],
        key_variables: &["TOGETHER_API_KEY"],
        url_variable: "TOGETHER_BASE_URL",
        default_url: Some("https://api.together.xyz/v1"),
        default_model: Some("zai-org/GLM-5.3"),
        ..OTHER
    },
    &Provider {
        id: "fireworks",
        aliases: &["fireworks-ai", "fw"],
        key_variables: &["FIREWORKS_API_KEY"],
        url_variable: "FIREWORKS_BASE_URL",
        default_url: Some("https://api.fireworks.ai/inference/v1"),
        default_model: Some("accounts/fireworks/models/glm-5p3"),
        ..OTHER
    },
    &Provider {
        id: "opencode-zen",
        aliases: &["opencode", "zen"],
        key_variables: &["OPENCODE_ZEN_API_KEY"],
        url_variable: "OPENCODE_ZEN_BASE_URL",
        default_url: Some("https://opencode.ai/zen/v1"),
        default_model: Some("kimi-k2.6"),
        ..OTHER
    },
    &Provider {
        id: "opencode-go",
        aliases: &["go", "opencode-go-sub"],
        key_variables: &["OPENCODE_GO_API_KEY"],
        url_variable: "OPENCODE_GO_BASE_URL",
        default_url: Some("https://opencode.ai/zen/go/v1"),
        default_model: Some("kimi-k3"),
        ..OTHER
    },
    &Provider {
        id: "kilocode",
        aliases: &["kilo", "kilo-code", "kilo-gateway"],
        key_variables: &["KILOCODE_API_KEY"],
        url_variable: "KILOCODE_BASE_URL",
        default_url: Some("https://api.kilo.ai/api/gateway"),
        default_model: Some("anthropic/claude-sonnet-4.6"),
        ..OTHER
    },
    &Provider {
        id: "nous",
        aliases: &["nous-portal", "nousresearch"],
        key_variables: &["NOUS_API_KEY"],
        url_variable: "NOUS_BASE_URL",
        default_url: Some("https://inference-api.nousresearch.com/v1"),
        default_model: Some("anthropic/claude-sonnet-5"),
        ..OTHER
    },
    &Provider {
        id: "kimi-coding-cn",
        aliases: &["kimi-cn", "moonshot-cn"],
        key_variables: &["KIMI_CN_API_KEY"],
        url_variable: "KIMI_CN_BASE_URL",
        default_url: Some("https://api.moonshot.cn/v1"),
        default_model: Some("kimi-k3"),
        ..OTHER
    },
    &Provider {
        id: "minimax-cn",
        aliases: &["minimax-china"],
        key_variables: &["MINIMAX_CN_API_KEY"],
        url_variable: "MINIMAX_CN_BASE_URL",
        default_url: Some("https://api.minimaxi.com/anthropic"),
        default_model: Some("MiniMax-M3"),
        ..OTHER
    },
    &Provider {
        id: "alibaba-coding-plan",
        aliases: &["alibaba-coding", "dashscope-coding"],
        key_variables: &["ALIBABA_CODING_PLAN_API_KEY", "DASHSCOPE_API_KEY"],
        url_variable: "ALIBABA_CODING_PLAN_BASE_URL",
        default_url: Some("https://coding-intl.dashscope.aliyuncs.com/v1"),
        default_model: Some("qwen3.7-plus"),
        ..OTHER
    },
    &Provider {
        id: "stepfun",
        aliases: &["step", "stepfun-coding-plan"],
        key_variables: &["STEPFUN_API_KEY"],
        url_variable: "STEPFUN_BASE_URL",
        default_url: Some("https://api.stepfun.ai/step_plan/v1"),
        default_model: Some("step-3.5-flash"),
        ..OTHER
    },
    &Provider {
        id: "arcee",
        aliases: &["arcee-ai", "arceeai"],
        key_variables: &["ARCEEAI_API_KEY"],
        url_variable: "ARCEE_BASE_URL",
        default_url: Some("https://api.arcee.ai/api/v1"),
        default_model: Some("trinity-large-thinking"),
        ..OTHER
    },
    &Provider {
        id: "gmi",
        aliases: &["gmi-cloud", "gmicloud"],
        key_variables: &["GMI_API_KEY"],
        url_variable: "GMI_BASE_URL",
        default_url: Some("https://api.gmi-serving.com/v1"),
        default_model: Some("zai-org/GLM-5.1-FP8"),
        ..OTHER
    },
    &Provider {
        id: "xiaomi",
        aliases: &["mimo", "xiaomi-mimo"],
        key_variables: &["XIAOMI_API_KEY"],
        url_variable: "XIAOMI_BASE_URL",
        default_url: Some("https://api.xiaomimimo.com/v1"),
        default_model: Some("mimo-v2.5-pro"),
        ..OTHER
    },
    &Provider {
        id: "tencent-tokenhub",
        aliases: &["tencent", "tokenhub", "tencent-cloud", "tencentmaas"],
        key_variables: &["TOKENHUB_API_KEY"],
        url_variable: "TOKENHUB_BASE_URL",
        default_url: Some("https://tokenhub.tencentmaas.com/v1"),
        default_model: Some("hy3-preview"),
        ..OTHER
    },
    &Provider {
        id: "upstage",
        aliases: &["solar"],
        key_variables: &["UPSTAGE_API_KEY"],
        url_variable: "UPSTAGE_BASE_URL",
        default_url: Some("https://api.upstage.ai/v1"),
        default_model: Some("solar-pro3"),
        ..OTHER
    },
    &AZURE,
    &BEDROCK,
    &VERTEX,
    &CHATGPT,
    &CUSTOM,
];

pub const OPENROUTER: Provider = Provider {
    id: "openrouter",
    aliases: &["or"],
    key_variables: &["OPENROUTER_API_KEY"],
    url_variable: "OPENROUTER_BASE_URL",
    default_url: Some("https://openrouter.ai/api/v1"),
    default_model: Some("~anthropic/claude-sonnet-latest"),
    has_general_purpose_key: false,
    ..OTHER
};

/// OpenAI's API, paid for by a ChatGPT plan. It shares its URL with [`OPENAI`], so only its name
/// selects it.
pub const CHATGPT: Provider = Provider {
    id: hermes_proto::methods::CHATGPT_LOGIN,
    aliases: &["openai-chatgpt"],
    url_variable: hermes_auth::chatgpt::API_VARIABLE,
    default_url: Some(hermes_auth::chatgpt::API_URL),
    default_model: OPENAI.default_model,
    dialect: Dialect::Responses,
    ..OTHER
};

pub const OPENAI: Provider = Provider {
    id: "openai",
    aliases: &["openai-api"],
    key_variables: &["OPENAI_API_KEY"],
    url_variable: "OPENAI_BASE_URL",
    default_url: Some("https://api.openai.com/v1"),
    default_model: Some("gpt-6.2-sol"),
    dialect: Dialect::Responses,
    is_maker: true,
    has_general_purpose_key: false,
};

pub const ANTHROPIC: Provider = Provider {
    id: "anthropic",
    aliases: &["claude", "claude-code"],
    key_variables: &["ANTHROPIC_API_KEY", "ANTHROPIC_TOKEN"],
    url_variable: "ANTHROPIC_BASE_URL",
    default_url: Some("https://api.anthropic.com"),
    default_model: Some("claude-sonnet-5-6"),
    dialect: Dialect::Messages,
    is_maker: true,
    has_general_purpose_key: false,
};

pub const GEMINI: Provider = Provider {
    id: "gemini",
    aliases: &["google", "google-gemini", "google-ai-studio"],
    key_variables: &["GOOGLE_API_KEY", "GEMINI_API_KEY"],
    url_variable: "GEMINI_BASE_URL",
    default_url: Some("https://generativelanguage.googleapis.com/v1beta"),
    default_model: Some("gemini-3.8-flash"),
    dialect: Dialect::Gemini,
    is_maker: true,
    ..OTHER
};

pub const KIMI: Provider = Provider {
    id: "kimi-coding",
    aliases: &["kimi", "moonshot", "kimi-for-coding"],
    key_variables: &["KIMI_API_KEY", "KIMI_CODING_API_KEY"],
    url_variable: "KIMI_BASE_URL",
    default_url: Some("https://api.moonshot.ai/v1"),
    default_model: Some("kimi-k3"),
    is_maker: true,
    has_general_purpose_key: false,
    ..OTHER
};

pub const AZURE: Provider = Provider {
    id: "azure-foundry",
    aliases: &["azure", "azure-ai", "azure-ai-foundry", "azure-openai"],
    key_variables: &["AZURE_FOUNDRY_API_KEY", "AZURE_OPENAI_API_KEY"],
    url_variable: "AZURE_FOUNDRY_BASE_URL",
    default_url: None,
    default_model: None,
    ..OTHER
};

pub const BEDROCK: Provider = Provider {
    id: "bedrock",
    aliases: &["aws", "aws-bedrock", "amazon", "amazon-bedrock"],
    key_variables: &["AWS_BEARER_TOKEN_BEDROCK"],
    url_variable: "BEDROCK_BASE_URL",
    default_url: Some("https://bedrock-mantle.us-east-1.api.aws/anthropic"),
    default_model: Some("anthropic.claude-sonnet-5-6"),
    ..OTHER
};

pub const VERTEX: Provider = Provider {
    id: "vertex",
    aliases: &["vertex-ai", "google-vertex", "gcp-vertex"],
    key_variables: &[],
    url_variable: "VERTEX_BASE_URL",
    default_url: None,
    default_model: Some("gemini-3.8-flash"),
    ..OTHER
};

pub const CUSTOM: Provider = Provider {
    id: "custom",
    aliases: &["ollama", "vllm", "llamacpp", "llama.cpp", "llama-cpp", "local"],
    key_variables: &[],
    url_variable: "CUSTOM_BASE_URL",
    default_url: None,
    default_model: None,
    ..OTHER
};
