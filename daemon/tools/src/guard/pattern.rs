//! The wildcards of `approvals.deny` and `command_allowlist`, as in Python's `fnmatch`: `*` crosses
//! slashes and spaces, and there are no braces or escapes, which path globs would add.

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
    use super::matches;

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
