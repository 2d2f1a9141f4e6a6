//! Reading a server's error: what kind it is, what it says, and how long it asks us to wait.

use std::time::Duration;

use jiff::Timestamp;
use jiff::fmt::{rfc2822, strtime};
use reqwest::StatusCode;
use reqwest::header::HeaderMap;
use serde_json::Value;

use super::failure::{Failure, FailureKind};
use super::json;

const OUT_OF_CREDIT: &[&str] = &[
    "credit_balance_exhausted",
    "billing_error",
    "Arrearage",
    "enforced_spend_limit_reached",
    "exceeded_current_quota_error",
    "insufficient_quota",
    "organization_spend_limit_exceeded",
    "organization_usage_limit_exceeded",
    "payment_required",
    "project_spend_limit_exceeded",
    "subscription_sharing_usage_limit_exceeded",
];
const RATE_LIMITED: &[&str] = &["rate_limit_error", "rate_limit_exceeded", "slow_down"];
const OVERLOADED: &[&str] = &[
    "overloaded_error",
    "provider_overloaded",
    "server_is_overloaded",
    "subscription_sharing_usage_unavailable",
    "subscription_sharing_user_unavailable",
];
const OVERFLOW: &[&str] =
    &["context_length_exceeded", "exceed_context_size_error", "request_too_large"];
const POLICY: &[&str] = &[
    "bio_policy",
    "content_filter",
    "content_policy_violation",
    "cyber_policy",
    "data_inspection_failed",
    "invalid_prompt",
    "misalignment_policy_violation",
    "refusal",
];
const OUT_OF_CREDIT_PHRASES: &[&str] = &[
    "api usage limits",
    "available credits",
    "credit balance is too low",
    "insufficient balance",
    "insufficient credit",
    "key limit exceeded",
    "spending limit",
];
const OVERFLOW_PHRASES: &[&str] = &[
    "`inputs` tokens",
    "context length",
    "context limit",
    "context size",
    "context window",
    "input is too long",
    "input token count",
    "max_model_len",
    "maximum prompt length",
    "model token limit",
    "prompt exceeds max length",
    "prompt is too long",
    "range of input length",
    "reduce the length of the messages",
];
const MAX_WAIT_SECONDS: f64 = 365.0 * 86_400.0;

pub fn of_response(status: StatusCode, headers: &HeaderMap, body: &[u8]) -> Failure {
    let header = |name: &str| Some(headers.get(name)?.to_str().ok()?.trim());
    let parsed = ErrorBody::read(&String::from_utf8_lossy(body));
    let kind = match (parsed.kind(Some(status.as_u16())), header("x-should-retry")) {
        (
            FailureKind::RateLimited | FailureKind::Outage | FailureKind::ServerError,
            Some("false"),
        ) => FailureKind::Final,
        (FailureKind::Final, Some("true")) => FailureKind::ServerError,
        (kind, _) => kind,
    };
    let mut message = format!("HTTP {}", status.as_u16());
    message.extend(status.canonical_reason().map(|reason| format!(" {reason}")));
    match header("location").filter(|_| status.is_redirection()) {
        Some(target) => message += &format!(" to {}", target.split('?').next().unwrap_or(target)),
        None if parsed.message.is_empty() => {}
        None => message += &format!(": {}", parsed.message),
    }
    let mut failure =
        Failure::new(kind, message).with_server_error(Some(status.as_u16()), &parsed.message);
    failure.is_about_request = is_about_request(kind, Some(status.as_u16()));
    failure.may_be_too_long =
        kind == FailureKind::Final && failure.is_about_request && !parsed.names_cause;
    failure.retry_after = advised_wait(headers, Timestamp::now()).or(parsed.retry_delay);
    failure
}

/// Reads an error inside a response whose status was 200.
pub fn in_reply(json: &str) -> Failure {
    let parsed = ErrorBody::read(json);
    let status = parsed.status.map(|status| format!(" {status}")).unwrap_or_default();
    let message = format!("error{status} in the reply: {}", parsed.message);
    let mut failure = Failure::new(parsed.kind(parsed.status), message)
        .with_server_error(parsed.status, &parsed.message);
    failure.is_about_request = is_about_request(failure.kind, parsed.status);
    failure.may_be_too_long = failure.is_about_request && !parsed.names_cause;
    failure.retry_after = parsed.retry_delay;
    failure
}

fn is_about_request(kind: FailureKind, status: Option<u16>) -> bool {
    // Images may be what makes a request too large.
    status == Some(413) || (kind == FailureKind::Final && matches!(status, Some(400 | 415 | 422)))
}

struct ErrorBody {
    message: String,
    /// Servers put the class of an error in any of several fields.
    labels: Vec<String>,
    status: Option<u16>,
    retry_delay: Option<Duration>,
    /// A quota for the day is used up, or there is none: no delay that is advised will help.
    quota_is_spent: bool,
    /// The error blames the model's name, or a field other than the history.
    names_cause: bool,
}

impl ErrorBody {
    fn read(body: &str) -> Self {
        let root: Value =
            serde_json::from_str(&json::replace_lone_surrogates(body)).unwrap_or_default();
        let root = root.get(0).unwrap_or(&root);
        let error = root.get("error").filter(|error| error.is_object()).unwrap_or(root);
        let said = [error, &error["message"], &error["error"], &error["detail"]];
        let mut message =
            said.into_iter().find_map(Value::as_str).unwrap_or(body).trim().to_owned();
        // OpenRouter's own message is only "Provider returned error".
        message.extend(error["metadata"]["raw"].as_str().map(|raw| format!(" ({raw})")));
        let labels = [
            &error["code"],
            &error["type"],
            &error["metadata"]["error_type"],
            &error["details"]["error_code"],
        ];
        let labels: Vec<_> =
            labels.into_iter().filter_map(Value::as_str).map(String::from).collect();
        if let Some(label) = labels.first().filter(|label| !message.contains(*label)) {
            message += &format!(" [{label}]");
        }
        let status = error["code"].as_u64().or_else(|| error["code"].as_str()?.parse().ok());
        let mut details = error["details"].as_array().into_iter().flatten();
        let mut quotas = details.clone().flat_map(|detail| json::items(&detail["violations"]));
        let field = json::text(&error["param"]);
        Self {
            names_cause: labels.iter().any(|label| label == "model_not_found")
                || !(field.is_empty()
                    || field.starts_with("messages")
                    || field.starts_with("input")),
            quota_is_spent: quotas.any(|quota| {
                let id = json::text(&quota["quotaId"]);
                id.contains("PerDay") || id.contains("Daily") || quota["quotaValue"] == "0"
            }),
            message,
            labels,
            status: status.filter(|code| (400..600).contains(code)).map(|code| code as u16),
            retry_delay: details.find_map(|detail| {
                seconds(detail["retryDelay"].as_str()?.strip_suffix('s')?.parse().ok()?)
            }),
        }
    }

    fn kind(&self, status: Option<u16>) -> FailureKind {
        let labelled = |set: &[&str]| self.labels.iter().any(|label| set.contains(&label.as_str()));
        let message = self.message.to_lowercase();
        let too_long = OVERFLOW_PHRASES.iter().any(|phrase| message.contains(phrase));
        let says = |words: &str| message.contains(words);
        // Z.ai gives every cause a number of its own.
        let number = self.labels.first().and_then(|label| label.parse::<u16>().ok());
        match status {
            _ if labelled(POLICY) || number == Some(1301) => FailureKind::Refused,
            Some(403) if says("moderation") => FailureKind::Refused,
            Some(400) if says("content exists risk") => FailureKind::Refused,
            // Alibaba labels its limit by the minute as OpenAI labels an empty account.
            Some(429) if says("allocated quota") && !says("free") => FailureKind::RateLimited,
            _ if labelled(OUT_OF_CREDIT) || self.quota_is_spent => FailureKind::OutOfCredit,
            _ if matches!(number, Some(1113 | 1308..=1321)) => FailureKind::OutOfCredit,
            None | Some(400 | 403 | 429) if OUT_OF_CREDIT_PHRASES.iter().any(|p| says(p)) => {
                FailureKind::OutOfCredit
            }
            _ if labelled(OVERFLOW) || number == Some(1261) => FailureKind::ContextOverflow,
            // That number also stands for any other bad parameter.
            _ if number == Some(1210) && says("tokens in request") => FailureKind::ContextOverflow,
            // No wait lets a request pass that is larger than a whole minute's allowance.
            None | Some(429) if says("request too large") => FailureKind::ContextOverflow,
            None | Some(400 | 422 | 500) if too_long => FailureKind::ContextOverflow,
            Some(413) => FailureKind::ContextOverflow,
            // The model wrote a call that the server could not read, and may do better next time.
            _ if labelled(&["tool_use_failed", "output_parse_failed"]) => FailureKind::Broken,
            Some(300..400) => FailureKind::Redirected,
            Some(401 | 403) => FailureKind::KeyRefused,
            // Some servers answer a bad key with 400.
            Some(400) if message.contains("api key") => FailureKind::KeyRefused,
            Some(402) => FailureKind::OutOfCredit,
            Some(404 | 405) => FailureKind::NotFound,
            Some(429) => FailureKind::RateLimited,
            Some(409 | 500) => FailureKind::ServerError,
            Some(501 | 505) => FailureKind::Final,
            Some(408 | 502..) => FailureKind::Outage,
            Some(_) => FailureKind::Final,
            None if labelled(RATE_LIMITED) => FailureKind::RateLimited,
            None if labelled(OVERLOADED) => FailureKind::Outage,
            None => FailureKind::Broken,
        }
    }
}

fn advised_wait(headers: &HeaderMap, now: Timestamp) -> Option<Duration> {
    let header = |name: &str| Some(headers.get(name)?.to_str().ok()?.trim());
    let number = |name: &str| header(name)?.parse::<f64>().ok();
    let in_millis = number("retry-after-ms").and_then(|millis| seconds(millis / 1000.0));
    in_millis.or_else(|| seconds(number("retry-after")?)).or_else(|| {
        // The server's own clock is the one that its date refers to.
        let now = header("date").and_then(http_date).unwrap_or(now);
        seconds(http_date(header("retry-after")?)?.duration_since(now).as_secs_f64().max(0.0))
    })
}

fn http_date(text: &str) -> Option<Timestamp> {
    let obsolete = |format| {
        let time = strtime::parse(format, text).ok()?.to_datetime().ok()?;
        jiff::tz::Offset::UTC.to_timestamp(time).ok()
    };
    let current = rfc2822::DateTimeParser::new().parse_timestamp(text).ok();
    current.or_else(|| obsolete("%A, %d-%b-%y %T GMT")).or_else(|| obsolete("%a %b %e %T %Y"))
}

fn seconds(value: f64) -> Option<Duration> {
    (value >= 0.0).then(|| Duration::from_secs_f64(value.min(MAX_WAIT_SECONDS)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_wait_is_read_in_every_form() {
        let now = "1994-11-06T08:49:30Z".parse().unwrap();
        for (headers, expected) in [
            ("retry-after=1.5", Some(1.5)),
            ("retry-after=9;retry-after-ms=250", Some(0.25)),
            ("retry-after=Sun, 06 Nov 1994 08:49:37 GMT", Some(7.0)),
            ("retry-after=Sunday, 06-Nov-94 08:49:37 GMT", Some(7.0)),
            ("retry-after=Sun Nov  6 08:49:37 1994", Some(7.0)),
            ("retry-after=Sun, 06 Nov 1994 08:49:00 GMT", Some(0.0)),
            (
                "retry-after=Sun, 06 Nov 1994 09:00:02 GMT;date=Sun, 06 Nov 1994 09:00:00 GMT",
                Some(2.0),
            ),
            ("retry-after=1e300", Some(MAX_WAIT_SECONDS)),
            ("retry-after=-1", None),
            ("retry-after=NaN", None),
        ] {
            let pairs = headers.split(';').filter_map(|pair| pair.split_once('='));
            let map = pairs.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
            let wait = advised_wait(&map.collect(), now);
            assert_eq!(wait.map(|wait| wait.as_secs_f64()), expected, "{headers}");
        }
    }

    #[test]
    fn only_400_and_422_are_rejections_and_they_carry_the_servers_words() {
        let body = br#"{"error": {"message": "bad schema at line 400"}}"#;
        for (status, is_rejection) in [(400, true), (422, true), (413, false), (503, false)] {
            let failure =
                of_response(StatusCode::from_u16(status).unwrap(), &HeaderMap::new(), body);
            assert_eq!(
                failure.rejected_request(),
                is_rejection.then_some("bad schema at line 400")
            );
        }
        let streamed = in_reply(r#"{"error": {"code": 400, "message": "bad schema"}}"#);
        assert_eq!(streamed.rejected_request(), Some("bad schema"));
    }

    #[test]
    fn the_body_outranks_the_status() {
        for (status, body, expected) in [
            (429, json!({"error": {"code": null, "message": "slow"}}), FailureKind::RateLimited),
            (429, json!({"error": {"type": "insufficient_quota"}}), FailureKind::OutOfCredit),
            (
                429,
                json!([{"error": {"code": "credit_balance_exhausted"}}]),
                FailureKind::OutOfCredit,
            ),
            (
                500,
                json!({"error": {"type": "exceed_context_size_error"}}),
                FailureKind::ContextOverflow,
            ),
            (400, json!({"message": "over the Context Length"}), FailureKind::ContextOverflow),
            (
                400,
                json!({"error": {"message": "prompt is too long: 9 > 8"}}),
                FailureKind::ContextOverflow,
            ),
            (
                400,
                json!({"error": {"message": "The input token count (9) exceeds"}}),
                FailureKind::ContextOverflow,
            ),
            (
                429,
                json!({"error": {"details": {"error_code": "enforced_spend_limit_reached"}}}),
                FailureKind::OutOfCredit,
            ),
            (
                429,
                json!({"error": {"details": [{"violations": [{"quotaId": "RequestsPerDay"}]}]}}),
                FailureKind::OutOfCredit,
            ),
            (
                429,
                json!({"error": {"details": [{"violations": [{"quotaId": "PerMinute"}]}]}}),
                FailureKind::RateLimited,
            ),
            (529, json!("overloaded"), FailureKind::Outage),
            (403, json!({"error": "You are past your spending limit"}), FailureKind::OutOfCredit),
            (
                403,
                json!({"error": {"message": "Key limit exceeded (daily)"}}),
                FailureKind::OutOfCredit,
            ),
            (403, json!({"error": {"message": "flagged by moderation"}}), FailureKind::Refused),
            (403, json!({"error": {"message": "forbidden"}}), FailureKind::KeyRefused),
            (429, json!({"error": {"code": "1310"}}), FailureKind::OutOfCredit),
            (429, json!({"error": {"code": "1302"}}), FailureKind::RateLimited),
            (
                429,
                json!({"error": {"type": "exceeded_current_quota_error"}}),
                FailureKind::OutOfCredit,
            ),
            (
                429,
                json!({"error": {"code": "insufficient_quota", "message": "Allocated quota is used"}}),
                FailureKind::RateLimited,
            ),
            (
                429,
                json!({"error": {"message": "Request too large for m"}}),
                FailureKind::ContextOverflow,
            ),
            (400, json!({"error": {"code": "1261"}}), FailureKind::ContextOverflow),
            (413, json!(""), FailureKind::ContextOverflow),
            (500, json!({"error": {"code": "bio_policy"}}), FailureKind::Refused),
            (400, json!({"error": {"message": "Content Exists Risk"}}), FailureKind::Refused),
        ] {
            let (status, body) = (StatusCode::from_u16(status).unwrap(), body.to_string());
            let failure = of_response(status, &HeaderMap::new(), body.as_bytes());
            assert_eq!(failure.kind, expected, "{body}");
        }
    }
}
