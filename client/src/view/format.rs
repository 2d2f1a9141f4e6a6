//! Numbers, times and paths as people read them.

use std::path::Path;
use std::time::Duration;

use hermes_proto::subagent::Tokens;
use jiff::Timestamp;
use jiff::tz::TimeZone;

pub fn duration(seconds: f64) -> String {
    match seconds as u64 {
        whole @ ..60 => format!("{whole}s"),
        whole @ ..3600 => format!("{}m{:02}s", whole / 60, whole % 60),
        whole @ ..86400 => format!("{}h{:02}m", whole / 3600, whole / 60 % 60),
        whole => format!("{}d{:02}h", whole / 86400, whole / 3600 % 24),
    }
}

/// Says what is left of a session's budget, if it has one.
pub fn budget_left(detail: &hermes_proto::methods::SessionDetail) -> Option<String> {
    let (budget, left) = detail.session.budget.zip(detail.budget_left)?;
    Some(format!("The budget is {budget}, with {left} left."))
}

pub fn ago(at: f64) -> String {
    match (hermes_proto::now() - at) as u64 {
        ..60 => "just now".into(),
        seconds @ ..3600 => format!("{}m ago", seconds / 60),
        seconds @ ..86400 => format!("{}h ago", seconds / 3600),
        seconds => format!("{}d ago", seconds / 86400),
    }
}

/// The local time of day.
pub fn clock(at: f64) -> String {
    local(at, "%H:%M:%S")
}

/// The local date.
pub fn day(at: f64) -> String {
    local(at, "%Y-%m-%d")
}

fn local(at: f64, pattern: &str) -> String {
    let time = Timestamp::from_second(at as i64).unwrap_or_default();
    time.to_zoned_datetime(TimeZone::system()).strftime(pattern).to_string()
}

/// Formats a number as `950`, `12.3k` or `1.2M`.
pub fn amount(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        1000..999_950 => format!("{:.1}k", number as f64 / 1e3),
        _ => format!("{:.1}M", number as f64 / 1e6),
    }
}

/// Formats the total, with `~` before an estimate.
pub fn tokens(tokens: Tokens) -> String {
    format!("{}{}", tokens.about(), amount(tokens.total()))
}

/// Formats usage as `12.3k tokens, $0.42`, or without the cost if no price is known.
pub fn spent(spent: Tokens) -> String {
    let cost = String::from_iter(spent.cost().map(|cost| format!(", {cost}")));
    format!("{} tokens{cost}", tokens(spent))
}

/// The share of the input that was read from a cache.
pub fn cache_hits(tokens: Tokens) -> String {
    format!("{:.0}%", (tokens.cached as f64 / tokens.input.max(1) as f64 * 100.0).min(100.0))
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Lists the first five items, and says how many more there are.
pub fn short_list(items: &[impl ToString]) -> String {
    let named = items.iter().take(5).map(ToString::to_string).collect::<Vec<_>>().join(", ");
    match items.len().saturating_sub(5) {
        0 => named,
        more => format!("{named} and {more} more"),
    }
}

pub fn path(path: &Path) -> String {
    let home = hermes_home::user_home().ok();
    match home.and_then(|home| path.strip_prefix(home).ok()) {
        Some(rest) => Path::new("~").join(rest).display().to_string().trim_end_matches('/').into(),
        None => path.display().to_string(),
    }
}

/// Reads the value of `--timeout`.
pub fn parse_seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds.ok_or("expected a number of seconds, such as 90 or 0.5")
}
