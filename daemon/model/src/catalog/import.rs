//! Converts the two public catalogues to ours. Prices come from genai-prices, which dates them.
//! Limits and abilities come from LiteLLM, and so do the prices that genai-prices lacks.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::{CatalogEntry, DatedPrice, Thinking, normalized_name, today, undated};
use crate::dialect::Dialect;
use crate::family::Effort;
use crate::json::{items, text};
use crate::price::Rates;

const CREDITS: [&str; 2] = [
    "genai-prices, https://github.com/pydantic/genai-prices, MIT License, Copyright (c) Pydantic Services Inc. 2025 to present",
    "LiteLLM, https://github.com/BerriAI/litellm, MIT License, Copyright (c) 2023 Berri AI",
];

/// Our name for a provider, that of genai-prices, and LiteLLM's.
const PROVIDERS: &[[&str; 3]] = &[
    ["alibaba", "", "dashscope"],
    ["anthropic", "anthropic", "anthropic"],
    ["arcee", "arcee", ""],
    ["azure-foundry", "azure", ""],
    ["bedrock", "aws", "bedrock_mantle"],
    ["cerebras", "cerebras", "cerebras"],
    ["deepinfra", "", "deepinfra"],
    ["deepseek", "deepseek", "deepseek"],
    ["fireworks", "fireworks", "fireworks_ai"],
    ["gemini", "google", "gemini"],
    ["gmi", "", "gmi"],
    ["groq", "groq", "groq"],
    ["kimi-coding", "moonshotai", "moonshot"],
    ["minimax", "minimax", "minimax"],
    ["mistral", "mistral", "mistral"],
    ["novita", "novita", "novita"],
    ["openai", "openai", "openai"],
    ["opencode-go", "", "opencode_go"],
    ["tencent-tokenhub", "", "tencent"],
    ["together", "together", "together_ai"],
    ["xai", "x-ai", "xai"],
    ["xiaomi", "", "xiaomi_mimo"],
    ["zai", "zai", "zai"],
];
/// In dollars for a million tokens. A higher rate is taken for a mistake in the unit.
const MAX_PLAUSIBLE_RATE: f64 = 10_000.0;

/// Catalogue entries by `provider/name`.
pub type CatalogRows = BTreeMap<String, CatalogEntry>;

pub fn genai_prices(document: &str) -> Result<CatalogRows> {
    let document: Value = serde_json::from_str(document)?;
    let (mut rows, mut aliases) = (CatalogRows::new(), CatalogRows::new());
    for provider in items(document.get("providers").unwrap_or(&document)) {
        let Some(ours) = our_name(1, &provider["id"]) else { continue };
        for model in items(&provider["models"]) {
            // Without its dated row, a model would keep an old price after the change.
            for date in
                items(&model["prices"]).iter().filter_map(|p| p["constraint"].get("start_date"))
            {
                let read = text(date).parse::<jiff::civil::Date>().map(|date| date.to_string());
                ensure!(
                    read.is_ok_and(|read| *date == read),
                    "a price has no date like 2027-01-31"
                );
            }
            let Some(prices) = dated_prices(&model["prices"]) else { continue };
            let facts = CatalogEntry {
                prices,
                window: size(&model["context_window"]),
                ..CatalogEntry::default()
            };
            for name in names(&model["match"]) {
                aliases
                    .entry(format!("{ours}/{}", normalized_name(name)))
                    .or_insert_with(|| facts.clone());
            }
            rows.entry(format!("{ours}/{}", normalized_name(text(&model["id"])))).or_insert(facts);
        }
    }
    aliases.retain(|name, _| !name.ends_with('-'));
    aliases.extend(rows);
    ensure!(!aliases.is_empty(), "it has no price in the form of genai-prices");
    Ok(aliases)
}

pub fn litellm(document: &str) -> Result<CatalogRows> {
    let entries: BTreeMap<String, &RawValue> = serde_json::from_str(document)?;
    let mut entries = Vec::from_iter(entries);
    // A longer name for the same model is that of a region.
    entries.sort_by_key(|(name, _)| name.len());
    let mut rows = CatalogRows::new();
    for (name, entry) in entries {
        let entry: Value = serde_json::from_str(entry.get())?;
        if let Some(ours) = our_name(2, &entry["litellm_provider"])
            && matches!(text(&entry["mode"]), "chat" | "responses")
            && entry["supports_function_calling"] == true
        {
            rows.entry(format!("{ours}/{}", normalized_name(&name)))
                .or_insert_with(|| abilities(ours, &entry));
        }
    }
    ensure!(!rows.is_empty(), "it has no model in the form of LiteLLM's list");
    Ok(rows)
}

/// Gives the text of our catalogue, with a line for each row, and the number of rows.
pub fn join(prices: CatalogRows, mut rows: CatalogRows) -> Result<(String, usize)> {
    for (name, mut priced) in prices {
        let row = rows.entry(name).or_default();
        // LiteLLM's window is what the input may take, and the other's includes the output.
        priced.window = row.window.or(priced.window);
        *row = priced.or(std::mem::take(row));
    }
    let mut lines = Vec::new();
    for (name, row) in &rows {
        let general = rows.get(undated(name)).filter(|_| undated(name) != name);
        if general.is_none_or(|general| row.clone().or(general.clone()) != *general) {
            lines.push(format!("{}:{}", json!(name), serde_json::to_string(row)?));
        }
    }
    let head = format!(r#""date":"{}","sources":{}"#, today(), json!(CREDITS));
    Ok((format!("{{{head},\"models\":{{\n{}\n}}}}\n", lines.join(",\n")), lines.len()))
}

fn our_name(column: usize, theirs: &Value) -> Option<&'static str> {
    let theirs = theirs.as_str().filter(|name| !name.is_empty())?;
    PROVIDERS.iter().find(|names| names[column] == theirs).map(|names| names[0])
}

fn size(tokens: &Value) -> Option<u64> {
    tokens.as_f64().map(|tokens| tokens as u64).filter(|tokens| (256..1 << 32).contains(tokens))
}

/// Each text of a rule is taken as a whole name, so that a new version never matches an old one.
fn names(rule: &Value) -> Vec<&str> {
    let own = ["equals", "starts_with", "ends_with", "contains"].map(|test| rule[test].as_str());
    own.into_iter().flatten().chain(items(&rule["or"]).iter().flat_map(names)).collect()
}

/// Where a price depends on anything but the date, such as the hour, the highest is taken.
fn dated_prices(prices: &Value) -> Option<Vec<DatedPrice>> {
    let Some(list) = prices.as_array() else { return Some(vec![genai_price(prices)?]) };
    let (mut periods, today) = (Vec::<DatedPrice>::new(), today());
    for entry in list {
        let (price, rule) = (genai_price(&entry["prices"])?, &entry["constraint"]);
        match rule["start_date"].as_str() {
            Some(date) if *date > *today => periods.push(DatedPrice { from: date.into(), ..price }),
            None if !rule.is_null() && !periods.is_empty() => {
                periods
                    .iter_mut()
                    .for_each(|period| period.rates = higher_rates(period.rates, price.rates));
            }
            _ => periods = vec![price],
        }
    }
    Some(periods).filter(|periods| !periods.is_empty())
}

fn genai_price(prices: &Value) -> Option<DatedPrice> {
    let fields = ["input_mtok", "output_mtok", "cache_read_mtok", "cache_write_mtok"];
    let fields = fields.map(|field| &prices[field]);
    let base = fields.map(|rate| rate.get("base").unwrap_or(rate).as_f64());
    let tiers = fields.map(|rate| items(&rate["tiers"]));
    // A tier that cannot be read would be billed at the lower rate.
    let is_readable = |tier: &Value| size(&tier["start"]).is_some() && tier["price"].is_number();
    if !tiers.iter().copied().flatten().all(is_readable) {
        return None;
    }
    let above = tiers.iter().copied().flatten().filter_map(|tier| size(&tier["start"])).min();
    let top = std::array::from_fn(|at| {
        tiers[at].iter().filter_map(|tier| tier["price"].as_f64()).chain(base[at]).reduce(f64::max)
    });
    Some(DatedPrice { from: String::new(), rates: rates(base)?, long: above.zip(rates(top)) })
}

fn litellm_price(entry: &Value) -> Option<DatedPrice> {
    let read = |entry: &Value, suffix: &str| {
        let fields = [
            "input_cost_per_token",
            "output_cost_per_token",
            "cache_read_input_token_cost",
            "cache_creation_input_token_cost",
        ];
        let per_million = |usd: f64| (usd * 1e12).round() / 1e6;
        rates(fields.map(|field| entry[format!("{field}{suffix}")].as_f64().map(per_million)))
    };
    let ranges = items(&entry["tiered_pricing"]);
    let base = read(ranges.first().unwrap_or(entry), "")?;
    let by_range = ranges.iter().skip(1);
    let by_range = by_range.filter_map(|t| Some((t["range"][0].as_f64()? as u64, read(t, "")?)));
    let by_name = entry.as_object()?.keys().filter_map(|field| {
        let suffix = field.strip_prefix("input_cost_per_token")?;
        let thousands: u32 =
            suffix.strip_prefix("_above_")?.strip_suffix("k_tokens")?.parse().ok()?;
        Some((u64::from(thousands) * 1000, read(entry, suffix)?))
    });
    let long = by_range.chain(by_name).reduce(|a, b| (a.0.min(b.0), higher_rates(a.1, b.1)));
    Some(DatedPrice { from: String::new(), rates: base, long })
}

/// Both sources write 0 for what they do not know, and a cap must never take that for free.
fn rates(given: [Option<f64>; 4]) -> Option<Rates> {
    let [input, output, read, write] =
        given.map(|rate| rate.filter(|rate| *rate > 0.0 && *rate < MAX_PLAUSIBLE_RATE));
    Some([input?, output?, read.or(input)?, write.or(input)?])
}

fn higher_rates(a: Rates, b: Rates) -> Rates {
    std::array::from_fn(|at| a[at].max(b[at]))
}

fn abilities(provider: &str, entry: &Value) -> CatalogEntry {
    let has = |ability: &str| entry[ability] == true;
    let routes = items(&entry["supported_endpoints"]);
    CatalogEntry {
        prices: Vec::from_iter(litellm_price(entry)),
        window: size(&entry["max_input_tokens"]),
        output_limit: size(&entry["max_output_tokens"]),
        efforts: efforts(entry),
        dialect: match () {
            () if entry["mode"] == "responses" => Some(Dialect::Responses),
            () if routes == ["/v1/messages"] => Some(Dialect::Messages),
            () if routes == ["/v1/chat/completions"] && provider == "opencode-go" => {
                Some(Dialect::Chat)
            }
            () => None,
        },
        reasons: (provider == "openai").then(|| has("supports_reasoning")),
        thinking: (provider == "anthropic").then(|| match has("supports_adaptive_thinking") {
            true if has("thinking_always_on") || has("thinking_on_by_default") => {
                Thinking::ByDefault
            }
            true => Thinking::Adaptive,
            false => Thinking::Budgeted,
        }),
    }
}

fn efforts(entry: &Value) -> Option<Vec<Effort>> {
    let flag =
        |effort: Effort| entry[format!("supports_{}_reasoning_effort", effort.word())].as_bool();
    let listed = items(&entry["reasoning_effort_levels"]);
    let takes = |effort: &Effort| match effort {
        _ if !listed.is_empty() => listed.iter().any(|word| word == effort.word()),
        Effort::None | Effort::Minimal if entry["thinking_always_on"] == true => false,
        Effort::None => flag(Effort::None).or(flag(Effort::Minimal)).unwrap_or(true),
        // Few models have these two levels, so an entry must list them.
        Effort::ExtraHigh | Effort::Max => flag(*effort).unwrap_or(false),
        _ => flag(*effort).unwrap_or(true),
    };
    let is_known = !listed.is_empty() || Effort::ALL.into_iter().any(|e| flag(e).is_some());
    Some(Vec::from_iter(Effort::ALL.into_iter().filter(takes)))
        .filter(|e| is_known && !e.is_empty())
}
