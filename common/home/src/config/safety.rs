//! The keys that confine and cap agents. Elsewhere an unknown key may be the Python program's and is
//! passed over; one of these that is misspelt or misplaced would mean the host, with no cap.

use super::schema::{Setting, Shape, is_empty};
use super::yaml::{MapEntry, Node};
use super::{Config, ConfigError, Terminal};

/// An unknown key in one of these sections is an error.
const STRICT_SECTIONS: [&str; 3] = ["approvals", "budget", "security"];
const SECTIONS: [&str; 4] = ["approvals", "budget", "security", "terminal"];
const BACKEND: [&str; 2] = ["backend", "env_type"];

/// The Python program's keys in the strict sections, which are accepted and ignored.
pub const PYTHON_SAFETY_KEYS: [&str; 12] = [
    "approvals.destructive_slash_confirm",
    "approvals.discord_prompt_timeout",
    "approvals.mcp_reload_confirm",
    "approvals.timeout",
    "security.acked_advisories",
    "security.allow_lazy_installs",
    "security.redact_secrets",
    "security.tirith_enabled",
    "security.tirith_fail_open",
    "security.tirith_path",
    "security.tirith_timeout",
    "security.website_blocklist.shared_files",
];

/// Keys that are left at the top when their indentation is lost, each with its place. The first
/// five mean nothing else in any section of ours.
const MISPLACED_KEYS: [(&str, &str); 14] = [
    ("deny", "approvals.deny"),
    ("cron_mode", "approvals.cron_mode"),
    ("cron_run", "budget.cron_run"),
    ("allow_private_urls", "security.allow_private_urls"),
    ("website_blocklist", "security.website_blocklist"),
    ("backend", "terminal.backend"),
    ("env_type", "terminal.backend"),
    ("mode", "approvals.mode"),
    ("day", "budget.day"),
    ("session", "budget.session"),
    ("tokens", "budget.session.tokens"),
    ("usd", "budget.session.usd"),
    ("seconds", "budget.session.seconds"),
    ("domains", "security.website_blocklist.domains"),
];

pub fn check(document: &Node) -> Result<(), ConfigError> {
    check_section("", document, Some(Config::shape()))
}

/// `shape` is `None` in a section that we do not know.
fn check_section(path: &str, section: &Node, shape: Option<Shape>) -> Result<(), ConfigError> {
    for entry in section.entries() {
        let key = if path.is_empty() { entry.key.clone() } else { format!("{path}.{}", entry.key) };
        let inner = shape.and_then(|shape| shape.field(&entry.key));
        if inner.is_none()
            && !PYTHON_SAFETY_KEYS.contains(&&*key)
            && let Some(message) = unknown_key_error(path, shape, entry)
        {
            return Err(ConfigError { line: Some(entry.line), key, message });
        }
        if matches!(inner, None | Some(Shape::Section(_) | Shape::Map(_))) {
            check_section(&key, &entry.value, inner)?;
        }
    }
    Ok(())
}

/// The error for a key that its section does not have, unless the key can be ignored.
fn unknown_key_error(path: &str, shape: Option<Shape>, entry: &MapEntry) -> Option<String> {
    let top = path.split('.').next().unwrap_or_default();
    if let Some(Shape::Section(fields)) = shape.filter(|_| STRICT_SECTIONS.contains(&top)) {
        let known = Vec::from_iter(fields.iter().map(|field| field.0)).join(", ");
        return Some(format!("is not a key; there are {known}"));
    }
    let name = entry.key.trim().to_lowercase().replace('-', "_");
    if is_empty(Shape::Text, &entry.value) {
        return None;
    }
    if let Some((section, rest)) = name.split_once('.')
        && (path.is_empty() || SECTIONS.contains(&section))
        && resembles(section, &SECTIONS).is_some_and(|it| it != "terminal" || is_backend_key(rest))
    {
        return Some("has no effect; indent each part under the one before".into());
    }
    let meant = match path {
        "" => {
            misspelt_section(&name, &entry.value).or_else(|| intended_key(&name, &MISPLACED_KEYS))
        }
        "terminal" if entry.key == "env_type" => None,
        "terminal" if is_backend_key(&name) || names_backend(entry) => Some("terminal.backend"),
        _ if (top == "terminal" || Terminal::BACKENDS.contains(&top))
            && BACKEND.contains(&&*name)
            && names_backend(entry) =>
        {
            Some("terminal.backend")
        }
        _ => nested_section(&name, &entry.value)
            .or_else(|| shape.and(intended_key_in_known_section(&name, entry))),
    };
    meant.map(|key| {
        format!("has no effect here; if you mean `{key}`, correct its spelling or indentation")
    })
}

fn misspelt_section(name: &str, value: &Node) -> Option<&'static str> {
    let holds_backend = value.entries().iter().any(|inner| is_backend_key(&inner.key));
    resembles(name, &SECTIONS).filter(|&section| section != "terminal" || holds_backend)
}

/// Finds one of [`SECTIONS`] that is wrongly indented under another key.
fn nested_section(name: &str, value: &Node) -> Option<&'static str> {
    let section = SECTIONS.into_iter().find(|&section| section == name)?;
    let belongs = |(key, place): &(&str, &str)| {
        place.starts_with(section) && value.entries().iter().any(|inner| inner.key == *key)
    };
    MISPLACED_KEYS.iter().any(belongs).then_some(section)
}

fn intended_key_in_known_section(name: &str, entry: &MapEntry) -> Option<&'static str> {
    let is_limit = |inner: &MapEntry| matches!(&*inner.key, "tokens" | "usd" | "seconds");
    let is_cap = matches!(name, "day" | "session") && entry.value.entries().iter().any(is_limit);
    let is_backend = BACKEND.contains(&name) && names_backend(entry);
    intended_key(name, if is_cap || is_backend { &MISPLACED_KEYS } else { &MISPLACED_KEYS[..5] })
}

fn intended_key(name: &str, keys: &[(&str, &'static str)]) -> Option<&'static str> {
    keys.iter().find(|(key, _)| *key == name).map(|(_, place)| *place)
}

fn is_backend_key(name: &str) -> bool {
    resembles(name, &BACKEND).is_some()
}

/// Whether its value is a backend that confines.
fn names_backend(entry: &MapEntry) -> bool {
    let value = entry.value.as_text().map(str::trim);
    value.is_some_and(|name| name != "local" && Terminal::BACKENDS.contains(&name))
}

fn resembles(name: &str, words: &[&'static str]) -> Option<&'static str> {
    let is_near = |word: &&str| {
        name.len() <= word.len() + 2 && strsim::damerau_levenshtein(&name.to_lowercase(), word) <= 2
    };
    words.iter().copied().find(is_near)
}

#[cfg(test)]
mod tests {
    use hermes_proto::env::Env;

    use super::*;

    #[test]
    fn a_misplaced_or_misspelt_safety_key_is_an_error_on_its_line() {
        for (text, line, key) in [
            ("terminal:\nbackend: sandbox\n", 2, "backend"),
            ("terminal.backend: sandbox\n", 1, "terminal.backend"),
            ("terminal:\n  timeout: 5\n  backened: sandbox\n", 3, "terminal.backened"),
            ("terminal:\n  Backend: local\n", 2, "terminal.Backend"),
            ("terminal:\n  type: docker\n", 2, "terminal.type"),
            ("Terminal:\n  backend: docker\n", 1, "Terminal"),
            ("model:\n  default: m\n  terminal:\n    backend: ssh\n", 3, "model.terminal"),
            ("agent:\n  backend: docker\n", 2, "agent.backend"),
            ("sandbox:\n  backend: docker\n", 2, "sandbox.backend"),
            ("terminal:\n  docker:\n    backend: docker\n", 3, "terminal.docker.backend"),
            ("budget:\nday:\n  tokens: 0\n", 2, "day"),
            ("budget:\n  day:\n  usd: 5\n", 3, "budget.usd"),
            ("budgets:\n  day: {usd: 5}\n", 1, "budgets"),
            ("budget.day.usd: 5\n", 1, "budget.day.usd"),
            ("display:\n  budget:\n    day: {usd: 5}\n", 2, "display.budget"),
            ("delegation:\n  budget: {usd: 5}\n", 2, "delegation.budget"),
            ("approval:\n  deny: ['touch*']\n", 1, "approval"),
            ("approvals:\n  denied: ['touch*']\n", 2, "approvals.denied"),
            ("approvals:\ndeny:\n  - git push*\n", 2, "deny"),
            ("terminal:\n  deny: [rm*]\n", 2, "terminal.deny"),
            ("securty:\n  allow_private_urls: no\n", 1, "securty"),
            (
                "security:\n  website_blocklist:\n    domain: [a]\n",
                3,
                "security.website_blocklist.domain",
            ),
        ] {
            let problem = Config::parse(text, &Env::default()).expect_err(text);
            assert_eq!((problem.line, &*problem.key), (Some(line), key), "{text}");
        }
    }

    #[test]
    fn keys_that_only_look_alike_are_passed_over() {
        for text in [
            "terminal:\n  env_type: docker\n  persistent_shell: true\n",
            "approvals:\n  timeout: 60\nsecurity:\n  tirith_enabled: true\n  redact_secrets: true\n",
            "web:\n  backend: tavily\nbrowser:\n  backend: docker\n  allow_private_urls: true\n",
            "auxiliary:\n  approval:\n    provider: auto\nsessions:\n  auto_prune: false\nsecrets: {}\n",
            "mcp_servers:\n  security:\n    command: x\n    env: {deny: a, budget: b}\n",
            "providers:\n  p:\n    extra_body: {budget: {tokens: 5}}\n",
            "platform_toolsets:\n  terminal: [file]\nTERMINAL_ENV: local\n",
        ] {
            assert!(Config::parse(text, &Env::default()).is_ok(), "{text}");
        }
    }

    #[test]
    fn an_empty_mapping_is_an_empty_value() {
        let text =
            "context_file_max_chars: {}\ntimezone: {}\nterminal: {backend: {}, timeout: {}}\n";
        let env = Env::from_iter([("TERMINAL_ENV", "docker")]);
        let config = Config::parse(text, &env).unwrap();
        assert_eq!((config.context_file_max_chars, config.timezone), (None, None));
        assert_eq!((&*config.terminal.backend, config.terminal.timeout), ("docker", 180));
    }
}
