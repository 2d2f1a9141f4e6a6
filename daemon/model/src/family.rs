//! What a model's name tells about it, where the catalogue says nothing.

use serde::{Deserialize, Serialize};

/// Each row is a part of a model's name and its context window. The first match applies.
const WINDOWS: &[(&str, u64)] = &[
    ("claude", 200_000),
    // These models have a larger window, but accept only this much input.
    ("gpt-5", 272_000),
    ("gpt-6", 272_000),
    ("gpt-4.1", 1_000_000),
    ("gpt-4o", 128_000),
    ("gpt-oss", 131_072),
    ("gemini", 1_048_576),
    ("deepseek-v4", 1_000_000),
    ("deepseek", 128_000),
    ("grok-4", 256_000),
    ("grok", 131_072),
    ("glm-5", 200_000),
    ("kimi", 262_144),
    ("minimax", 204_800),
    ("qwen3-coder", 262_144),
    ("qwen3", 131_072),
    ("nemotron", 131_072),
];

const TEXT_ONLY: &[&str] =
    &["codestral", "deepseek-chat", "deepseek-r", "gpt-3.5", "gpt-oss", "o1-mini", "o3-mini"];
const MISTRAL: &[&str] = &["codestral", "devstral", "magistral", "ministral", "mistral", "mixtral"];

/// A model's name in lower case, for tests of which family it belongs to.
pub struct Family(String);

impl Family {
    pub fn of(model: &str) -> Self {
        Self(model.to_ascii_lowercase())
    }

    pub fn is(&self, part: &str) -> bool {
        self.0.contains(part)
    }

    pub fn is_any(&self, parts: &[&str]) -> bool {
        parts.iter().any(|part| self.is(part))
    }

    pub fn is_mistral(&self) -> bool {
        self.is_any(MISTRAL)
    }

    /// Whether the model is known to take no images. Any other is sent them, and may refuse.
    pub fn is_text_only(&self) -> bool {
        self.is_any(TEXT_ONLY)
    }

    pub fn context_length(&self) -> Option<u64> {
        if self.claude_version().is_some_and(|version| version >= (4, 6)) && !self.is("haiku") {
            return Some(1_000_000);
        }
        WINDOWS.iter().find(|(part, _)| self.is(part)).map(|(_, tokens)| *tokens)
    }

    /// For a closed model, the provider that makes it, and the name without a reseller's prefix.
    pub fn maker(&self) -> Option<(&'static str, String)> {
        let is_o_series = matches!(self.0.as_bytes(), [b'o', b'1'..=b'9', ..]);
        let (maker, start) = match () {
            () if is_o_series => ("openai", "o"),
            () if self.gpt_version().is_some() => ("openai", "gpt-"),
            () if self.is("claude-") => ("anthropic", "claude-"),
            () if self.is("gemini-") => ("gemini", "gemini-"),
            () => ("xai", "grok-"),
        };
        let (prefix, name) = self.0.split_at(self.0.find(start)?);
        // An open model that was tuned on a closed one often has that one's name in its own.
        (prefix.is_empty() || prefix.strip_suffix('-') == Some(maker)).then(|| (maker, name.into()))
    }

    pub fn always_reasons(&self) -> bool {
        self.gpt_version() >= Some((6, 2))
            || self.is_any(&["grok-4.5", "grok-4.6", "grok-4.7", "kimi-k3", "gemini-flash-latest"])
    }

    /// Whether the model refuses tools over Chat Completions unless reasoning is switched off.
    pub fn has_no_tools_while_reasoning(&self) -> bool {
        self.gpt_version() >= Some((5, 6))
    }

    /// Gives (6, 2) for `gpt-6.2-sol`, and `None` for `gpt-oss`.
    pub fn gpt_version(&self) -> Option<(u8, u8)> {
        let version = self.0.split_once("gpt-")?.1.split('-').next()?.trim_end_matches('o');
        let (major, minor) = version.split_once('.').unwrap_or((version, "0"));
        // Azure writes 3.5 as 35.
        Some((major.parse().ok().filter(|major| *major != 35)?, minor.parse().ok()?))
    }

    /// Gives (4, 6) for `claude-opus-4-6` and `anthropic/claude-opus-4.6`, and `None` for an alias.
    pub fn claude_version(&self) -> Option<(u8, u8)> {
        let words = self.0.split_once("claude")?.1.split(|c: char| !c.is_ascii_alphanumeric());
        // A date is too large to be taken for a part of the version.
        let mut numbers = words.filter_map(|word| word.parse().ok());
        Some((numbers.next()?, numbers.next().unwrap_or(0)))
    }
}

/// How hard a model should think.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Effort {
    None,
    Minimal,
    Low,
    Medium,
    High,
    #[serde(rename = "xhigh")]
    ExtraHigh,
    Max,
}

impl Effort {
    pub const ALL: [Self; 7] = [
        Self::None,
        Self::Minimal,
        Self::Low,
        Self::Medium,
        Self::High,
        Self::ExtraHigh,
        Self::Max,
    ];

    /// The lowest of the accepted efforts that is at least this one, or else the highest.
    pub fn nearest(self, taken: &[Self]) -> Self {
        taken.iter().find(|effort| **effort >= self).or(taken.last()).copied().unwrap_or(self)
    }

    pub fn parse(word: &str) -> anyhow::Result<Self> {
        Ok(match word.to_ascii_lowercase().as_str() {
            "none" | "false" | "off" | "no" | "disabled" => Self::None,
            "minimal" => Self::Minimal,
            "low" => Self::Low,
            "medium" => Self::Medium,
            "high" => Self::High,
            "xhigh" => Self::ExtraHigh,
            "max" | "ultra" => Self::Max,
            _ => anyhow::bail!(
                "reasoning_effort {word:?} is none of none, minimal, low, medium, high, xhigh and max"
            ),
        })
    }

    pub fn word(self) -> &'static str {
        ["none", "minimal", "low", "medium", "high", "xhigh", "max"][self as usize]
    }

    /// The effort as a thinking budget in tokens, for models that take no named level.
    pub fn budget(self) -> u64 {
        [0, 1024, 4096, 8192, 16_384, 24_576, 24_576][self as usize]
    }
}
