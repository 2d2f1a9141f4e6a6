//! The wildcards of `approvals.deny` and `command_allowlist`, as in Python's `fnmatch`: `*` crosses
//! slashes and spaces, and there are no braces or escapes, which path globs would add.
//! The patterns of permission rules, for commands and for paths, are built on them.

use std::path::Path;

use hermes_proto::tool_rule::ToolRule;

/// Matches as Claude Code does: `git push *` and `git push:*` also take a bare `git push`.
pub fn matches_command(pattern: &str, command: &str) -> bool {
    let start = pattern.strip_suffix(":*").or(pattern.strip_suffix(" *"));
    matches(pattern, command)
        || start.is_some_and(|it| matches(it, command) || matches(&format!("{it} *"), command))
}

/// Whether a rule holds for the file that has these paths. One that covers all of `spared`, a folder
/// around the file, does not.
pub fn rule_covers(rule: &ToolRule, paths: &[&Path], spared: Option<&Path>) -> bool {
    let covers = |path: &Path| matches_path(&rule.pattern, path);
    let project = rule.except.as_deref().filter(|it| paths.iter().any(|path| path.starts_with(it)));
    paths.iter().copied().any(covers) && !project.into_iter().chain(spared).any(covers)
}

/// Whether an absolute pattern matches the path or a folder above it. Only `**` crosses slashes.
fn matches_path(pattern: &str, path: &Path) -> bool {
    let path = path.to_string_lossy();
    let names = Vec::from_iter(path.split('/').filter(|name| !name.is_empty()));
    // The numbers of names that the pattern so far can have taken, in order.
    let mut taken = vec![0];
    for part in pattern.split('/').filter(|part| !part.is_empty()) {
        let Some(&fewest) = taken.first() else { return false };
        if part == "**" {
            taken = (fewest..=names.len()).collect();
        } else {
            taken.retain(|&at| names.get(at).is_some_and(|name| matches(part, name)));
            taken.iter_mut().for_each(|at| *at += 1);
        }
    }
    !taken.is_empty()
}

pub fn matches(pattern: &str, text: &str) -> bool {
    let (mut pattern, mut text) = (pattern, text.chars());
    // The rest of the pattern after the last `*`, and where in the text it was last tried.
    let mut retry = None;
    loop {
        if let Some(rest) = pattern.strip_prefix('*') {
            (pattern, retry) = (rest, Some((rest, text.clone())));
            continue;
        }
        let Some(c) = text.next() else { return pattern.is_empty() };
        match (after_one(pattern, c), &mut retry) {
            (Some(rest), _) => pattern = rest,
            (None, Some((rest, from))) => {
                from.next();
                (pattern, text) = (rest, from.clone());
            }
            (None, None) => return false,
        }
    }
}

/// The rest of the pattern, if its first item takes `c`.
fn after_one(pattern: &str, c: char) -> Option<&str> {
    match pattern.strip_prefix('[').and_then(|class| class_takes(class, c)) {
        Some((taken, rest)) => taken.then_some(rest),
        None => pattern.strip_prefix(['?', c]),
    }
}

/// None if the class is never closed, which makes its `[` a plain character.
fn class_takes(class: &str, c: char) -> Option<(bool, &str)> {
    let members = class.strip_prefix('!').unwrap_or(class);
    let (end, _) = members.char_indices().skip(1).find(|&(_, c)| c == ']')?;
    let set: Vec<char> = members[..end].chars().collect();
    let (mut rest, mut found) = (&set[..], false);
    while let [low, '-', high, more @ ..] | [low @ high, more @ ..] = rest {
        found |= (low..=high).contains(&&c);
        rest = more;
    }
    Some((found != class.starts_with('!'), &members[end + 1..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_of_paths_covers_what_lies_below_it() {
        for (pattern, path, expected) in [
            ("/p/**/.env", "/p/.env", true),
            ("/p/**/*.key", "/p/a/b/c.key", true),
            ("/p/secrets", "/p/secrets/a", true),
            ("/p/*.md", "/p/docs/a.md", false),
            ("/p/[[]id[]]/**", "/p/[id]/a", true),
            ("/p/a/b", "/p/a", false),
        ] {
            assert_eq!(matches_path(pattern, Path::new(path)), expected, "{pattern} on {path}");
        }
    }

    #[test]
    fn wildcards_work_as_in_fnmatch() {
        for (pattern, text, expected) in [
            ("git push*", "git push origin a/b", true),
            ("git push", "git push origin", false),
            ("*prod*db", "psql prod-prod db", true),
            ("rm -r? é*", "rm -rf é", true),
            ("v[0-9][!a]", "v1b", true),
            ("v[0-9][!a]", "v1a", false),
            ("[ -f {a,b}", "[ -f {a,b}", true),
        ] {
            assert_eq!(matches(pattern, text), expected, "{pattern} on {text}");
        }
    }
}
