//! Taking the logins out of a package manager's settings, so that only its registries remain.
//!
//! The files are INI, TOML, YAML or yarn's own format. In all of them a setting starts a line, so
//! one reader of lines serves.

use hermes_home::secrets::Masker;
use hermes_home::sensitivity::{Sensitivity, sensitivity};

/// The name of a setting that is a part of a login ends with one of these.
const LOGIN_ENDINGS: [&str; 13] = [
    "auth",
    "authident",
    "credentials",
    "client-cert",
    "certfile",
    "key",
    "keyfile",
    "pass",
    "passphrase",
    "passwd",
    "password",
    "secret",
    "token",
];
/// These name folders that a sandbox cannot write. Without them, the usual ones are used.
const FOLDER_SETTINGS: [&str; 5] = ["cache", "cache-dir", "cacheFolder", "store-dir", "target-dir"];
/// Registries put a token into an address after one of these, or else where it is told by its look.
const BEFORE_TOKEN: [&str; 6] =
    ["/auth/", "/priv/", "/t/", ".fury.io/", "dl.cloudsmith.io/", "token="];
const MIN_TOKEN_LENGTH: usize = 16;
/// The random ids in these hosts' addresses name a feed, and open nothing.
const HOSTS_WITH_IDS: [&str; 2] = ["dev.azure.com", "visualstudio.com"];
/// The variables of package managers start with one of these.
const REGISTRY_VARIABLES: [&str; 7] =
    ["BUN_", "CARGO_", "GOPROXY", "NPM_CONFIG_", "PIP_", "UV_", "YARN_"];

pub fn remove_from_settings(text: &str) -> String {
    let indent = |line: &str| line.len() - line.trim_start().len();
    let (mut kept, mut lines) =
        (String::new(), text.trim_start_matches('\u{feff}').lines().peekable());
    let mut is_in_env = false;
    while let Some(line) = lines.next() {
        // An old login may well have been left in a comment.
        if line.trim_start().starts_with(['#', ';']) {
            continue;
        }
        // Cargo's `env` holds any variables, and no name tells which of them are secret.
        let start = line.trim_start();
        let mut words =
            start.trim_start_matches(['[', ' ', '"', '\'']).split(['.', ']', '=', ' ', '"', '\'']);
        let names_env = words.next() == Some("env");
        if start.starts_with('[') {
            is_in_env = names_env;
        }
        if let Some(clean) = clean_line(line).filter(|_| !is_in_env && !names_env) {
            kept.extend([&remove_before_bare_hosts(&clean), "\n"]);
        } else if let Some(quotes) =
            ["\"\"\"", "'''"].iter().find(|it| line.matches(**it).count() == 1)
        {
            lines.find(|next| next.contains(quotes));
        } else {
            while lines.next_if(|next| indent(next) > indent(line)).is_some() {}
        }
    }
    kept
}

/// Returns the value that a sandbox gets of a package manager's variable. Were the variable dropped
/// for its password, the package manager would turn to the public registry.
pub fn registry_variable(name: &str, value: &str) -> Option<String> {
    let is_known = REGISTRY_VARIABLES.iter().any(|start| name.to_uppercase().starts_with(start));
    let is_bare_proxy = name.to_uppercase().ends_with("_PROXY") && !value.contains("://");
    ((is_known || is_bare_proxy) && sensitivity(name, "") == Sensitivity::Plain)
        .then(|| remove_before_bare_hosts(&remove_from_urls(value)))
}

/// Removes the `name:password@` of each address that has no scheme, as a proxy's may.
pub fn remove_before_bare_hosts(text: &str) -> String {
    let mut clean = String::new();
    for word in text.split_inclusive([' ', '\t', '"', '\'']) {
        let after_key = word
            .find(['=', ':'])
            .filter(|&at| word[at..].starts_with('=') || word[..at].ends_with("proxy"));
        let (key, value) = word.split_at(after_key.map_or(0, |at| at + 1));
        let is_login = |login: &str| login.contains(':') && !login.contains("//");
        match value.rsplit_once('@').filter(|(login, _)| !word.contains("://") && is_login(login)) {
            Some((_, host)) => clean.extend([key, host]),
            None => clean.push_str(word),
        }
    }
    clean
}

/// Removes the login before the host of each web address, and any token after it.
pub fn remove_from_urls(text: &str) -> String {
    let mut parts = text.split("://");
    let mut clean = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let end = part.find(['/', ' ', '\t', '\n', '"', '\'']).unwrap_or(part.len());
        let login = part[..end].rfind('@').filter(|_| !clean.ends_with("ssh"));
        let part = &part[login.map_or(0, |at| at + 1)..];
        let end = part.find([' ', '\t', '\n', '"', '\'']).unwrap_or(part.len());
        match clean.ends_with("http") || clean.ends_with("https") {
            true => clean.extend(["://", &remove_from_path(&part[..end]), &part[end..]]),
            false => clean.extend(["://", part]),
        }
    }
    clean
}

/// Takes an address from its host on. A token gives way to a word, so that the rest keeps its place.
fn remove_from_path(address: &str) -> String {
    let (host, path) = address.split_at(address.find(['/', '?']).unwrap_or(address.len()));
    if HOSTS_WITH_IDS.iter().any(|known| host.ends_with(known)) {
        return address.into();
    }
    let is_separator = |c: char| !c.is_ascii_alphanumeric() && c != '-' && c != '_';
    let mut clean = host.to_owned();
    for piece in path.split_inclusive(is_separator) {
        let word = piece.trim_end_matches(is_separator);
        let is_token = word.len() >= MIN_TOKEN_LENGTH
            && (BEFORE_TOKEN.iter().any(|start| clean.ends_with(start)) || looks_random(word));
        clean.extend([if is_token { "REMOVED" } else { word }, &piece[word.len()..]]);
    }
    clean
}

/// In a name, a digit or a capital starts a new word, and words are longer than four characters.
fn looks_random(word: &str) -> bool {
    let starts_word = |pair: &&[u8]| match pair {
        [before, after] if before.is_ascii_digit() => after.is_ascii_alphabetic(),
        [before, after] if after.is_ascii_digit() => before.is_ascii_alphabetic(),
        _ => pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase(),
    };
    word.as_bytes().windows(2).filter(starts_word).count() * 4 >= word.len()
}

pub fn has_token(text: &str) -> bool {
    Masker::new([]).reveals(text)
}

/// Returns `None` if the line must go as a whole.
fn clean_line(line: &str) -> Option<String> {
    let mut line = remove_from_urls(line);
    let comment = [" #", "\t#"].iter().filter_map(|start| line.find(start)).min();
    let is_unquoted = |at: &usize| line[..*at].matches(['"', '\'']).count().is_multiple_of(2);
    line.truncate(comment.filter(is_unquoted).unwrap_or(line.len()));
    let is_word = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
    let first_word = line.trim_start().split(|c| !is_word(c)).next().unwrap_or_default();
    if FOLDER_SETTINGS.contains(&first_word) && !line.trim_end().ends_with(':') {
        return None;
    }
    let mut from = 0;
    while let Some(start) = line[from..].find(is_word).map(|at| from + at) {
        from = line[start..].find(|c| !is_word(c)).map_or(line.len(), |at| start + at);
        let (word, rest) = (line[start..from].to_lowercase(), &line[from..]);
        let rest = rest.strip_prefix(['"', '\'']).unwrap_or(rest);
        let is_port = rest.strip_prefix(':').is_some_and(|it| it.starts_with(char::is_numeric));
        let is_set = rest.trim_start().starts_with(['=', ':', '"', '\'']) && !is_port;
        let is_first = line[..start].trim().is_empty() && rest.starts_with(' ');
        if !(is_set || is_first) || !LOGIN_ENDINGS.iter().any(|end| word.ends_with(end)) {
            continue;
        }
        // In a table on one line, the registry's address stands beside the login.
        let value = rest.trim_start().strip_prefix(['=', ':'])?.trim_start();
        let quote =
            value.chars().next().filter(|it| "\"'".contains(*it) && line[..start].contains('{'))?;
        let opens = line.len() - value.len() + 1;
        let closes = opens + line[opens..].find(quote).filter(|_| !value.contains('\\'))?;
        line.replace_range(opens..closes, "");
        from = opens;
    }
    Some(line).filter(|line| !has_token(line))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn logins_go_and_registries_stay() {
        for (text, expected) in [
            (
                "\u{feff}registry=https://r/\r\n//r/:_authToken=X\r\n;_auth=X",
                "registry=https://r/\n",
            ),
            (
                "[global]\nindex-url =\n  https://me:X@r/a\n  http://X@auth:81",
                "[global]\nindex-url =\n  https://r/a\n  http://auth:81\n",
            ),
            ("[r]\ntoken = \"\"\"\nX\n\"\"\"\nindex = 'a' # X", "[r]\nindex = 'a'\n"),
            ("r = { token = \"X\", index = \"a\" }", "r = { token = \"\", index = \"a\" }\n"),
            ("npmAuthToken: >\n  X\nnpmRegistryServer: a", "npmRegistryServer: a\n"),
            ("\"//r/:_authToken\" \"X\"\n_auth X\nregistry \"a\"", "registry \"a\"\n"),
            ("url=https://r/x7Kq2mZp9Lw4Tn8B/simple/", "url=https://r/REMOVED/simple/\n"),
            (
                "url='https://r/a?k=3f2a9c1e-7b4d-4e8a-9c6f-1d2e3a4b5c6d'",
                "url='https://r/a?k=REMOVED'\n",
            ),
            ("- https://r/t/aaaaaaaaaaaaaaaaaa/main", "- https://r/t/REMOVED/main\n"),
            (
                "url=https://r/MyTeamInternalPyPI/py311-cu121-release/",
                "url=https://r/MyTeamInternalPyPI/py311-cu121-release/\n",
            ),
            ("cache=/data/npm\nurl=ssh://git@r", "url=ssh://git@r\n"),
        ] {
            assert_eq!(remove_from_settings(text), expected);
        }
    }
}
