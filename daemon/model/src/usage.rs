//! Reading the `usage` of a reply in OpenAI's two dialects, and the cost that a provider states.

use serde_json::Value;

use super::assemble::PartialReply;
use super::json;

/// xAI states costs in ticks.
const TICKS_PER_USD: f64 = 1e10;

/// `input` and `output` are the dialect's words for the two sides.
pub fn read(usage: &Value, [input, output]: [&str; 2], partial: &mut PartialReply) {
    let (tokens, details) = (&mut partial.tokens, &usage[format!("{input}_tokens_details")]);
    json::count(&mut tokens.input, &usage[format!("{input}_tokens")]);
    json::count(&mut tokens.output, &usage[format!("{output}_tokens")]);
    for cached in [&usage["prompt_cache_hit_tokens"], &usage["cached_tokens"]] {
        json::count(&mut tokens.cached, cached);
    }
    json::count(&mut tokens.cached, &details["cached_tokens"]);
    json::count(&mut tokens.cache_written, &details["cache_write_tokens"]);

    // Some providers bill reasoning and leave it out of the output, but not out of the total.
    let (mut total, mut reasoning) = (0, 0);
    json::count(&mut total, &usage["total_tokens"]);
    json::count(&mut reasoning, &usage[format!("{output}_tokens_details")]["reasoning_tokens"]);
    if total > 0 && tokens.input > 0 {
        tokens.output = tokens.output.max(total.saturating_sub(tokens.input));
    } else if reasoning > tokens.output {
        tokens.output += reasoning;
    }
    read_cost(usage, partial);
}

pub fn read_cost(usage: &Value, partial: &mut PartialReply) {
    let is_sane = |usd: &f64| (0.0..1e6).contains(usd);
    let ticks = usage["cost_in_usd_ticks"].as_f64().map(|ticks| ticks / TICKS_PER_USD);
    partial.tokens.usd = ticks.filter(is_sane).or(partial.tokens.usd);
    // With the user's own key upstream, `cost` is only OpenRouter's fee.
    let upstream = usage["cost_details"]["upstream_inference_cost"].as_f64();
    let upstream = upstream.filter(|_| usage["is_byok"] == true).unwrap_or_default();
    let cost = usage["cost"].as_f64().or(usage["estimated_cost"].as_f64());
    partial.cost = cost.map(|cost| cost + upstream).filter(is_sane).or(partial.cost);
}
