//! Secrets that are known by their form: tokens of well-known services, passwords in URLs, and
//! assignments such as `API_KEY=…`.

use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, Input, MatchKind};

use super::values::{has_random_run, is_placeholder, is_secret_name};
use super::{Secret, SecretScan, SecretSpan};

struct TokenPattern {
    name: &'static str,
    /// The token's possible prefixes, separated by `|`.
    prefixes: &'static str,
    /// What the rest may hold besides letters and digits, and its least length.
    marks: &'static str,
    shortest: usize,
    /// The prefix is a label, and no part of the secret.
    is_labelled: bool,
}

const fn token(
    name: &'static str,
    prefixes: &'static str,
    marks: &'static str,
    shortest: usize,
) -> TokenPattern {
    TokenPattern { name, prefixes, marks, shortest, is_labelled: false }
}

const fn labelled(name: &'static str, labels: &'static str, marks: &'static str) -> TokenPattern {
    TokenPattern { is_labelled: true, ..token(name, labels, marks, 20) }
}

const TOKENS: &[TokenPattern] = &[
    token("github-token", "ghp_|gho_|ghu_|ghs_|ghr_|github_pat_", "_", 20),
    token("gitlab-token", "glpat-|gldt-|glrt-", "_-", 20),
    token("api-key", "sk-|gsk_|xai-|pplx-|tvly-|nvapi-", "_-", 20),
    token("stripe-key", "sk_live_|sk_test_|rk_live_|rk_test_|whsec_", "_", 16),
    token("slack-token", "xoxa-|xoxb-|xoxp-|xoxr-|xoxs-|xapp-", "-", 10),
    token("aws-access-key", "AKIA|ASIA", "", 16),
    token("google-key", "AIza|GOCSPX-|ya29.", "_-", 24),
    token("huggingface-token", "hf_", "", 30),
    token("npm-token", "npm_", "", 30),
    token("pypi-token", "pypi-", "_-", 40),
    token("sendgrid-key", "SG.", "_-.", 40),
    token("service-token", "dckr_pat_|dop_v1_|shpat_|hvs.|r8_|lin_api_|ntn_", "_-", 24),
    token("age-key", "AGE-SECRET-KEY-", "", 40),
    token(JWT, "eyJ", "_-.", 40),
    token(TELEGRAM, ":AA", "_-", 30),
    labelled("webhook", "hooks.slack.com/services/|discord.com/api/webhooks/", "_-/"),
    labelled("authorization", "Bearer |Authorization: Basic |Authorization: token ", "_-.+/=~"),
    labelled("aws-secret-key", "aws_secret_access_key = |aws_secret_access_key=", "+/="),
    labelled("aws-session-token", "aws_session_token = |aws_session_token=", "+/="),
    labelled("npm-token", "_authToken=", "_-.+/="),
    labelled("registry-login", r#""auth": "|"auth":""#, "+/="),
];
const JWT: &str = "jwt";
const TELEGRAM: &str = "telegram-token";
const URL_PASSWORD: &str = "url-password";
const AFTER_JSON_NAME: &str = "\": ";
const MAX_RESCAN_LEN: usize = 256;
const MAX_NAME_LEN: usize = 100;

enum Trigger {
    Token(&'static TokenPattern),
    Url,
    /// An assignment, with the text that stands between the name and the value.
    Assignment(&'static str),
}

static TRIGGERS: LazyLock<Vec<(&str, Trigger)>> = LazyLock::new(|| {
    let tokens =
        TOKENS.iter().flat_map(|it| it.prefixes.split('|').map(move |at| (at, Trigger::Token(it))));
    // The ends of the names that `is_secret_name` takes, since a bare `=` is everywhere.
    let names = "KEY=|ION=|PASS=|PHRASE=|WD=|WORD=|PAT=|SALT=|SECRET=|TOKEN=".split('|');
    let in_yaml = "KEY: |PASS: |WORD: |SECRET: |TOKEN: ".split('|');
    // Other tokens in JSON are often for the next page of results.
    let in_json = r#"password": |secret": |api_key": |access_token": |refresh_token": "#.split('|');
    tokens
        .chain([("://", Trigger::Url)])
        .chain(names.map(|end| (end, Trigger::Assignment("="))))
        .chain(in_yaml.map(|end| (end, Trigger::Assignment(": "))))
        .chain(in_json.map(|end| (end, Trigger::Assignment(AFTER_JSON_NAME))))
        .collect()
});

static FINDER: LazyLock<AhoCorasick> = LazyLock::new(|| {
    let mut builder = AhoCorasick::builder();
    let finder =
        builder.match_kind(MatchKind::LeftmostLongest).build(TRIGGERS.iter().map(|it| it.0));
    finder.expect("a few short patterns fit")
});

pub fn is_name(name: &str) -> bool {
    name == URL_PASSWORD
        || is_secret_name(&name.to_ascii_uppercase())
        || TOKENS.iter().any(|token| token.name == name)
}

pub fn find<'a>(text: &'a [u8], scan: &mut SecretScan<'a>) {
    let mut from = 0;
    while let Some(found) = FINDER.find(Input::new(text).range(from..)) {
        let known = scan.spans.len();
        let end = match TRIGGERS[found.pattern().as_usize()].1 {
            Trigger::Token(token) => find_token(text, found.start(), found.end(), token, scan),
            Trigger::Url => find_password(text, found.end(), scan),
            Trigger::Assignment(sign) => find_assignment(text, sign, found.end(), scan),
        };
        // A long run that is no secret is not searched again from each prefix in it.
        let is_done = scan.spans.len() > known || end - found.end() > MAX_RESCAN_LEN;
        from = if is_done { end } else { found.end() };
    }
}

/// Where the text ends in the first part of a token's prefix.
pub fn unfinished_prefix(text: &[u8]) -> Option<usize> {
    let prefixes = TRIGGERS
        .iter()
        .filter(|(_, trigger)| matches!(trigger, Trigger::Token(it) if !it.is_labelled));
    let starts = text.len().saturating_sub(16)..text.len();
    starts.into_iter().find(|&start| {
        let begins = |(prefix, _): &(&str, Trigger)| prefix.as_bytes().starts_with(&text[start..]);
        may_start(text, start) && prefixes.clone().any(begins)
    })
}

/// A token does not start inside a word, but may follow an escape such as `\n`.
fn may_start(text: &[u8], at: usize) -> bool {
    match &text[..at] {
        // A Telegram token follows the number of the bot.
        before if text[at] == b':' => before.last().is_some_and(u8::is_ascii_digit),
        [.., b'\\', b'n' | b'r' | b't'] | [] => true,
        [.., last] => !last.is_ascii_alphanumeric(),
    }
}

/// Like `find_password` and `find_assignment`, returns the end of the text that it has examined.
fn find_token(
    text: &[u8],
    start: usize,
    body: usize,
    token: &'static TokenPattern,
    scan: &mut SecretScan,
) -> usize {
    if !may_start(text, start) {
        return body;
    }
    let rest =
        run(text, body, |c| c.is_ascii_alphanumeric() || token.marks.as_bytes().contains(&c));
    let start = if token.is_labelled { body } else { start };
    if body + rest.len() == text.len() {
        scan.open_at(start);
    }
    // A full stop after a token ends the sentence.
    let rest = rest.trim_end_matches('.');
    let fits = match token.name {
        JWT => rest.matches('.').count() >= 2,
        "aws-access-key" => rest.len() == 16 && !rest.contains(|c: char| c.is_ascii_lowercase()),
        _ => true,
    };
    if fits && rest.len() >= token.shortest && has_random_run(rest) && !is_placeholder(rest) {
        scan.spans.push(SecretSpan { range: start..body + rest.len(), name: token.name });
    }
    body + rest.len()
}

fn find_password(text: &[u8], start: usize, scan: &mut SecretScan) -> usize {
    let authority = run(text, start, is_in_authority);
    if let Some(colon) = authority.find(':').filter(|_| start + authority.len() == text.len()) {
        scan.open_at(start + colon + 1);
    }
    let Some((user, password)) = credentials(authority) else { return start };
    let is_template = password.starts_with(['$', '{'])
        || password.starts_with("%s")
        || password.starts_with("%(");
    if !is_template && password != user && !is_placeholder(password) {
        let start = start + user.len() + 1;
        scan.spans.push(SecretSpan { range: start..start + password.len(), name: URL_PASSWORD });
    }
    start
}

/// The password in a URL such as `postgres://user:password@host/db`.
pub fn url_password(value: &str) -> Option<&str> {
    let start = value.find("://")? + 3;
    let authority = run(value.as_bytes(), start, is_in_authority);
    // People leave a slash in a password unquoted, and many drivers take that.
    let loose = || credentials(run(value.as_bytes(), start, |c| c.is_ascii_graphic()));
    let loose =
        || loose().filter(|(user, _)| !user.contains(['/', '[']) && !authority.contains('@'));
    credentials(authority).or_else(loose).map(|(_, password)| password)
}

fn is_in_authority(byte: u8) -> bool {
    byte.is_ascii_graphic() && !b"/\"'`<>[]\\".contains(&byte)
}

fn credentials(authority: &str) -> Option<(&str, &str)> {
    let (user, password) = authority.rsplit_once('@')?.0.split_once(':')?;
    // In `localhost:8080?email=a@b`, a port follows the colon.
    let rest = password.trim_start_matches(|c: char| c.is_ascii_digit());
    let is_port = rest.len() < password.len() && rest.starts_with(['?', '/']);
    (!password.is_empty() && !is_port).then_some((user, password))
}

/// Takes only a literal with letters and digits, so that code which computes a key stays readable.
fn find_assignment<'a>(
    text: &'a [u8],
    sign: &str,
    after_sign: usize,
    scan: &mut SecretScan<'a>,
) -> usize {
    let (before, is_json) = (&text[..after_sign - sign.len()], sign == AFTER_JSON_NAME);
    let is_in_name = |c: &&u8| {
        matches!(c, b'A'..=b'Z' | b'0'..=b'9' | b'_') || (is_json && c.is_ascii_lowercase())
    };
    let length = before.iter().rev().take(MAX_NAME_LEN).take_while(is_in_name).count();
    let name = str::from_utf8(&before[before.len() - length..]).unwrap_or_default();
    if !is_secret_name(&name.to_ascii_uppercase()) {
        return after_sign;
    }
    let start = after_sign + usize::from(matches!(text.get(after_sign), Some(b'"' | b'\'')));
    let value = run(text, start, |c| c.is_ascii_alphanumeric() || b"-_+/=.:~!@#%^*".contains(&c));
    let end = start + value.len();
    if end == text.len() {
        scan.open_at(start);
    }
    // After a colon, code has such values as `settings.S3_KEY` and `key_2024,`.
    let is_code = sign != "="
        && start == after_sign
        && (is_json
            || value.contains(['.', '_', ':'])
            || matches!(text.get(end), Some(b',' | b';' | b'<')));
    let is_literal = !is_code && !matches!(text.get(end), Some(b'(' | b'[' | b'$' | b'{'));
    let is_mixed =
        value.contains(|c: char| c.is_ascii_digit()) && value.contains(char::is_alphabetic);
    if is_literal && is_mixed && value.len() >= 12 && !Secret::of_variable(name, value).is_empty() {
        scan.spans.push(SecretSpan { range: start..end, name });
    }
    end
}

/// The ASCII bytes from `start` on that are wanted.
fn run(text: &[u8], start: usize, wanted: impl Fn(u8) -> bool) -> &str {
    let length = text[start..].iter().take_while(|&&c| wanted(c)).count();
    str::from_utf8(&text[start..start + length]).unwrap_or_default()
}
