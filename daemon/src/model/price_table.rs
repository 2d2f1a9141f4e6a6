//! List prices and context windows as of 2026-12-25. The figures are those that LiteLLM 1.114.2
//! gives in `model_prices_and_context_window.json`.

use super::Endpoint;
use super::providers::{CUSTOM, PROVIDERS};

/// Dollars for a million tokens: input, output, read from a cache, written to one.
pub type Rates = [f64; 4];

/// A model, its window, its rates, and the size of prompt above which other rates hold.
pub type Row = (&'static str, u64, Rates, Option<(u64, Rates)>);

/// Other servers may resell these, but cannot run them, so the maker's price is the best guess.
const CLOSED: [&str; 4] = ["anthropic", "openai", "gemini", "xai"];

/// The rows whose longest reply is shorter than a cap that a request may get by default.
const OUTPUT_LIMITS: [(&str, u64); 2] = [("gpt-4o-2024-05-13", 4096), ("MiniMax-M2.5", 8192)];

/// A custom server on this machine gets no row: what it calls `gpt-4o` may be any free model.
pub fn find(endpoint: &Endpoint) -> Option<&'static Row> {
    let is_local = endpoint.provider == &CUSTOM && endpoint.url.is_loopback();
    let applies = |id: &&str| {
        let is_own = PROVIDERS.iter().any(|provider| provider.id == *id && endpoint.is(provider));
        is_own || (!is_local && CLOSED.contains(id))
    };
    let rows = || TABLE.iter().filter(|(id, _)| applies(id)).flat_map(|(_, rows)| rows.iter());
    let name = plain(&endpoint.model);
    [&name, undated(&name)].into_iter().find_map(|name| rows().find(|row| plain(row.0) == name))
}

pub fn output_limit(endpoint: &Endpoint) -> Option<u64> {
    let (model, ..) = find(endpoint)?;
    OUTPUT_LIMITS.iter().find(|(name, _)| name == model).map(|(_, tokens)| *tokens)
}

/// `anthropic/Claude-Opus-4.6` is `claude-opus-4-6`.
fn plain(model: &str) -> String {
    model.rsplit('/').next().unwrap_or(model).to_ascii_lowercase().replace('.', "-")
}

/// Without `-20251001`, `-2025-10-01` or `-latest`. A new version never takes an old one's price.
fn undated(name: &str) -> &str {
    let is_date = |rest: &str| {
        rest.bytes().filter(u8::is_ascii_digit).count() == 6
            && rest.bytes().all(|byte| byte.is_ascii_digit() || byte == b'-')
    };
    let date = name.match_indices("-20").find(|(at, mark)| is_date(&name[at + mark.len()..]));
    date.map_or(name.trim_end_matches("-latest"), |(at, _)| &name[..at])
}

/// By provider.
#[rustfmt::skip]
const TABLE: &[(&str, &[Row])] = &[
    ("anthropic", &[
        ("claude-fable-5", 1_000_000, [10.0, 50.0, 1.0, 12.5], None),
        ("claude-fable-5-1", 1_000_000, [10.0, 50.0, 0.25, 12.5], None),
        ("claude-fable-5-2", 1_000_000, [8.0, 40.0, 0.2, 10.0], None),
        ("claude-haiku-4-5", 200_000, [1.0, 5.0, 0.1, 1.25], None),
        ("claude-haiku-5-5", 1_000_000, [0.1, 0.5, 0.01, 0.125], Some((100_000, [0.5, 2.5, 0.05, 0.625]))),
        ("claude-mythos-5", 1_000_000, [10.0, 50.0, 1.0, 12.5], None),
        ("claude-mythos-5-1", 1_000_000, [10.0, 50.0, 0.25, 12.5], None),
        ("claude-mythos-5-2", 1_000_000, [8.0, 40.0, 0.2, 10.0], None),
        ("claude-opus-4-5", 200_000, [5.0, 25.0, 0.5, 6.25], None),
        ("claude-opus-4-6", 1_000_000, [5.0, 25.0, 0.5, 6.25], None),
        ("claude-opus-4-7", 1_000_000, [5.0, 25.0, 0.5, 6.25], None),
        ("claude-opus-4-8", 1_000_000, [5.0, 25.0, 0.5, 6.25], None),
        ("claude-opus-5", 1_000_000, [5.0, 25.0, 0.5, 6.25], None),
        ("claude-opus-5-5", 1_000_000, [4.0, 20.0, 0.2, 5.0], None),
        ("claude-sonnet-4-5", 200_000, [3.0, 15.0, 0.3, 3.75], None),
        ("claude-sonnet-4-6", 1_000_000, [3.0, 15.0, 0.3, 3.75], None),
        ("claude-sonnet-5", 1_000_000, [2.0, 10.0, 0.2, 2.5], None),
        ("claude-sonnet-5-5", 1_000_000, [2.0, 10.0, 0.1, 2.5], None),
        // From Anthropic's page on the model, but for the cache rates, which are Sonnet 5's.
        ("claude-sonnet-5-6", 1_000_000, [2.0, 10.0, 0.2, 2.5], None),
    ]),
    ("openai", &[
        ("gpt-4.1", 1_047_576, [2.0, 8.0, 0.5, 2.0], None),
        ("gpt-4.1-mini", 1_047_576, [0.4, 1.6, 0.1, 0.4], None),
        ("gpt-4.1-nano", 1_047_576, [0.1, 0.4, 0.025, 0.1], None),
        ("gpt-4o", 128_000, [2.5, 10.0, 1.25, 2.5], None),
        ("gpt-4o-2024-05-13", 128_000, [5.0, 15.0, 5.0, 5.0], None),
        ("gpt-4o-mini", 128_000, [0.15, 0.6, 0.075, 0.15], None),
        ("gpt-5", 272_000, [1.25, 10.0, 0.125, 1.25], None),
        ("gpt-5-mini", 272_000, [0.25, 2.0, 0.025, 0.25], None),
        ("gpt-5-nano", 272_000, [0.05, 0.4, 0.005, 0.05], None),
        ("gpt-5.1", 272_000, [1.25, 10.0, 0.125, 1.25], None),
        ("gpt-5.2", 272_000, [1.75, 14.0, 0.175, 1.75], None),
        ("gpt-5.2-pro", 272_000, [21.0, 168.0, 21.0, 21.0], None),
        ("gpt-5.3-codex", 272_000, [1.75, 14.0, 0.175, 1.75], None),
        ("gpt-5.4", 1_050_000, [2.5, 15.0, 0.25, 2.5], Some((272_000, [5.0, 22.5, 0.5, 5.0]))),
        ("gpt-5.4-mini", 272_000, [0.75, 4.5, 0.075, 0.75], None),
        ("gpt-5.4-nano", 272_000, [0.2, 1.25, 0.02, 0.2], None),
        ("gpt-5.4-pro", 1_050_000, [30.0, 180.0, 30.0, 30.0], Some((272_000, [60.0, 270.0, 60.0, 60.0]))),
        ("gpt-5.5", 1_050_000, [5.0, 30.0, 0.5, 5.0], Some((272_000, [10.0, 45.0, 1.0, 10.0]))),
        ("gpt-5.5-pro", 1_050_000, [30.0, 180.0, 30.0, 30.0], Some((272_000, [60.0, 270.0, 60.0, 60.0]))),
        ("gpt-5.6", 922_000, [5.0, 30.0, 0.5, 6.25], Some((272_000, [10.0, 45.0, 1.0, 12.5]))),
        ("gpt-5.6-luna", 922_000, [0.2, 1.2, 0.02, 0.25], Some((272_000, [0.4, 1.8, 0.04, 0.5]))),
        ("gpt-5.6-sol", 922_000, [5.0, 30.0, 0.5, 6.25], Some((272_000, [10.0, 45.0, 1.0, 12.5]))),
        ("gpt-5.6-terra", 922_000, [2.0, 12.0, 0.2, 2.5], Some((272_000, [4.0, 18.0, 0.4, 5.0]))),
        ("gpt-6-astra", 922_000, [10.0, 50.0, 1.0, 12.5], Some((272_000, [20.0, 75.0, 2.0, 25.0]))),
        ("gpt-6-luna", 922_000, [0.1, 0.5, 0.01, 0.125], Some((272_000, [0.2, 0.75, 0.02, 0.25]))),
        ("gpt-6-sol", 922_000, [2.0, 10.0, 0.2, 2.5], Some((272_000, [4.0, 15.0, 0.4, 5.0]))),
        ("gpt-6.1-sol", 922_000, [2.0, 10.0, 0.1, 2.5], Some((272_000, [4.0, 15.0, 0.2, 5.0]))),
        ("gpt-6.1-terra", 922_000, [1.0, 5.0, 0.05, 1.25], Some((272_000, [2.0, 7.5, 0.1, 2.5]))),
        ("gpt-6.2-astra", 922_000, [8.0, 40.0, 0.4, 10.0], Some((272_000, [16.0, 60.0, 0.8, 20.0]))),
        ("gpt-6.2-sol", 922_000, [2.0, 10.0, 0.1, 2.5], Some((272_000, [4.0, 15.0, 0.2, 5.0]))),
        ("o3", 200_000, [2.0, 8.0, 0.5, 2.0], None),
        ("o4-mini", 200_000, [1.1, 4.4, 0.275, 1.1], None),
    ]),
    ("gemini", &[
        ("gemini-2.5-flash", 1_048_576, [0.3, 2.5, 0.03, 0.3], None),
        ("gemini-2.5-flash-lite", 1_048_576, [0.1, 0.4, 0.01, 0.1], None),
        ("gemini-2.5-pro", 1_048_576, [1.25, 10.0, 0.125, 1.25], Some((200_000, [2.5, 15.0, 0.25, 2.5]))),
        ("gemini-3-flash-preview", 1_048_576, [0.5, 3.0, 0.05, 0.5], None),
        ("gemini-3.1-flash-lite", 1_048_576, [0.25, 1.5, 0.025, 0.25], None),
        ("gemini-3.1-pro-preview", 1_048_576, [2.0, 12.0, 0.2, 2.0], Some((200_000, [4.0, 18.0, 0.4, 4.0]))),
        ("gemini-3.5-flash", 1_048_576, [1.5, 9.0, 0.15, 1.5], None),
        ("gemini-3.5-flash-lite", 1_048_576, [0.3, 2.5, 0.03, 0.3], None),
        ("gemini-3.6-flash", 1_048_576, [0.75, 3.75, 0.075, 0.75], None),
        ("gemini-3.7-flash", 1_048_576, [0.75, 3.75, 0.075, 0.75], None),
        ("gemini-3.8-flash", 1_048_576, [0.75, 3.75, 0.075, 0.75], None),
        ("gemini-4-carbon", 1_048_576, [4.0, 20.0, 0.2, 4.0], None),
        ("gemini-4-hydrogen", 1_048_576, [1.5, 7.5, 0.075, 1.5], None),
        ("gemini-4-neon", 1_048_576, [3.0, 15.0, 0.15, 3.0], None),
    ]),
    ("xai", &[
        ("grok-4.20", 1_000_000, [1.25, 2.5, 0.2, 1.25], Some((200_000, [2.5, 5.0, 0.4, 2.5]))),
        ("grok-4.3", 1_000_000, [1.25, 2.5, 0.2, 1.25], Some((200_000, [2.5, 5.0, 0.4, 2.5]))),
        ("grok-4.5", 500_000, [2.0, 6.0, 0.3, 2.0], Some((200_000, [4.0, 12.0, 0.6, 4.0]))),
        ("grok-4.6", 500_000, [2.0, 6.0, 0.5, 2.0], Some((200_000, [4.0, 12.0, 1.0, 4.0]))),
        ("grok-4.7", 500_000, [2.0, 6.0, 0.5, 2.0], Some((200_000, [4.0, 12.0, 1.0, 4.0]))),
    ]),
    ("deepseek", &[
        ("deepseek-flash", 1_000_000, [0.3, 1.2, 0.006, 0.3], None),
        ("deepseek-v4-flash", 1_000_000, [0.3, 1.2, 0.006, 0.3], None),
        ("deepseek-v4-pro", 1_000_000, [1.32, 3.96, 0.044, 1.32], None),
    ]),
    ("zai", &[
        ("glm-4.6", 200_000, [0.6, 2.2, 0.11, 0.6], None),
        ("glm-4.7", 200_000, [0.6, 2.2, 0.11, 0.6], None),
        ("glm-5", 200_000, [1.0, 3.2, 0.2, 1.0], None),
        ("glm-5.1", 200_000, [1.4, 4.4, 0.26, 1.4], None),
        ("glm-5.2", 1_000_000, [1.4, 4.4, 0.26, 1.4], None),
        ("glm-5.3", 1_000_000, [1.4, 4.4, 0.26, 1.4], None),
        ("glm-5.3-flash", 1_048_576, [0.15, 0.5, 0.03, 0.15], None),
    ]),
    ("kimi-coding", &[
        ("kimi-k2.6", 262_144, [0.95, 4.0, 0.16, 0.95], None),
        ("kimi-k2.7-code", 262_144, [0.95, 4.0, 0.19, 0.95], None),
        ("kimi-k3", 1_048_576, [3.0, 15.0, 0.3, 3.0], None),
        ("kimi-k3.1-pro", 1_048_576, [2.0, 10.0, 0.2, 2.0], None),
    ]),
    ("minimax", &[
        ("MiniMax-M2.5", 1_000_000, [0.3, 1.2, 0.03, 0.375], None),
        ("MiniMax-M3", 1_000_000, [0.3, 1.2, 0.06, 0.3], Some((512_000, [0.6, 2.4, 0.12, 0.6]))),
        ("MiniMax-M3.1-Flash", 1_000_000, [0.15, 0.6, 0.015, 0.15], None),
    ]),
    ("alibaba", &[
        ("qwen3.5-plus", 991_808, [0.4, 2.4, 0.4, 0.4], Some((256_000, [0.5, 3.0, 0.5, 0.5]))),
        ("qwen3.7-max", 991_808, [2.5, 7.5, 0.5, 3.125], None),
        ("qwen3.7-plus", 991_808, [0.4, 1.6, 0.08, 0.4], Some((256_000, [1.2, 4.8, 0.24, 1.2]))),
        ("qwen3.8-flash", 991_808, [0.15, 0.47, 0.016, 0.2], None),
        ("qwen3.8-max", 991_808, [2.0, 6.0, 0.25, 2.0], None),
        ("qwen4-max", 991_808, [1.5, 4.5, 0.075, 1.875], None),
    ]),
    ("deepinfra", &[
        ("deepseek-ai/DeepSeek-V3.2", 163_840, [0.26, 0.38, 0.13, 0.26], None),
    ]),
    ("novita", &[
        ("moonshotai/kimi-k2.5", 262_144, [0.6, 3.0, 0.1, 0.6], None),
    ]),
];
