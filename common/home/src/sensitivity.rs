//! Which environment variables are secret.

/// Starts the name of a variable in which `config set` keeps a secret of `config.yaml`.
pub const CONFIG_SECRET_PREFIX: &str = "HERMES_CONFIG_";

/// How far a variable's value may be passed on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sensitivity {
    Plain,
    /// The value reaches commands, but stays out of the journal.
    Secret,
    /// A provider key or bot token: only the daemon uses it.
    Credential,
}

const CREDENTIALS: &[&str] = &[
    "ALIBABA_CODING_PLAN_API_KEY",
    "ANTHROPIC_API_KEY",
    "ANTHROPIC_TOKEN",
    "ARCEEAI_API_KEY",
    "AWS_BEARER_TOKEN_BEDROCK",
    "AZURE_FOUNDRY_API_KEY",
    "AZURE_OPENAI_API_KEY",
    "BRAVE_SEARCH_API_KEY",
    "CEREBRAS_API_KEY",
    "CLAUDE_CODE_OAUTH_TOKEN",
    "DASHSCOPE_API_KEY",
    "DAYTONA_API_KEY",
    "DEEPINFRA_API_KEY",
    "DEEPSEEK_API_KEY",
    "DISCORD_BOT_TOKEN",
    "EXA_API_KEY",
    "FIRECRAWL_API_KEY",
    "FIREWORKS_API_KEY",
    "GEMINI_API_KEY",
    "GLM_API_KEY",
    "GMI_API_KEY",
    "GOOGLE_API_KEY",
    "GROQ_API_KEY",
    "HF_TOKEN",
    "KILOCODE_API_KEY",
    "KIMI_API_KEY",
    "KIMI_CN_API_KEY",
    "KIMI_CODING_API_KEY",
    "LM_API_KEY",
    "MINIMAX_API_KEY",
    "MINIMAX_CN_API_KEY",
    "MISTRAL_API_KEY",
    "MODAL_TOKEN_ID",
    "MODAL_TOKEN_SECRET",
    "NOUS_API_KEY",
    "NOVITA_API_KEY",
    "NVIDIA_API_KEY",
    "OLLAMA_API_KEY",
    "OPENAI_API_KEY",
    "OPENCODE_GO_API_KEY",
    "OPENCODE_ZEN_API_KEY",
    "OPENROUTER_API_KEY",
    "PARALLEL_API_KEY",
    "SLACK_APP_TOKEN",
    "SLACK_BOT_TOKEN",
    "STEPFUN_API_KEY",
    "SUDO_PASSWORD",
    "TAVILY_API_KEY",
    "TELEGRAM_BOT_TOKEN",
    "TELEGRAM_WEBHOOK_SECRET",
    "TOGETHER_API_KEY",
    "TOKENHUB_API_KEY",
    "TOOL_GATEWAY_USER_TOKEN",
    "UPSTAGE_API_KEY",
    "VERCEL_TOKEN",
    "XAI_API_KEY",
    "XIAOMI_API_KEY",
    "ZAI_API_KEY",
    "Z_AI_API_KEY",
];

const SECRET_WORDS: &[&str] =
    &["AUTH", "AUTHORIZATION", "COOKIE", "DSN", "PASS", "PASSPHRASE", "PAT", "WEBHOOK"];
const SECRET_ENDINGS: &[&str] =
    &["CREDENTIAL", "CREDENTIALS", "KEY", "KEYS", "PASSWD", "PASSWORD", "SECRET", "TOKEN"];
/// A name with one of these endings holds the location of a secret, and not the secret.
const LOCATION_ENDINGS: &[&str] = &["_DIR", "_FILE", "_FILES", "_PATH", "_SOCK"];

pub fn sensitivity(name: &str, value: &str) -> Sensitivity {
    let name = name.to_ascii_uppercase();
    let secret_word = |word: &str| {
        SECRET_WORDS.contains(&word) || SECRET_ENDINGS.iter().any(|end| word.ends_with(end))
    };
    let location = LOCATION_ENDINGS.iter().any(|end| name.ends_with(end));
    if CREDENTIALS.contains(&name.as_str()) || name.starts_with(CONFIG_SECRET_PREFIX) {
        Sensitivity::Credential
    } else if (!location && name.split('_').any(secret_word)) || has_password(value) {
        Sensitivity::Secret
    } else {
        Sensitivity::Plain
    }
}

/// Whether the value is a URL with a password, as in `postgres://user:password@host/db`.
fn has_password(value: &str) -> bool {
    let authority = value.split_once("://").and_then(|(_, rest)| rest.split('/').next());
    authority.and_then(|text| text.rsplit_once('@')).is_some_and(|(user, _)| user.contains(':'))
}

#[cfg(test)]
mod tests {
    use super::Sensitivity::{Credential, Plain, Secret};
    use super::*;

    #[test]
    fn variables_are_classed_by_name_and_by_passwords_in_urls() {
        for (name, value, expected) in [
            ("OPENAI_API_KEY", "x", Credential),
            ("GITHUB_TOKEN", "x", Secret),
            ("PGPASSWORD", "x", Secret),
            ("AWS_SECRET_ACCESS_KEY", "x", Secret),
            ("DATABASE_URL", "postgres://me:hunter2@db/app", Secret),
            ("DATABASE_URL", "postgres://me@db:5432/app", Plain),
            ("SSH_AUTH_SOCK", "/tmp/agent", Plain),
            ("GIT_AUTHOR_NAME", "A", Plain),
            ("TOKENIZERS_PARALLELISM", "0", Plain),
            ("PATH", "/bin", Plain),
        ] {
            assert_eq!(sensitivity(name, value), expected, "{name}={value}");
        }
    }
}
