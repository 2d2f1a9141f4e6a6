//! Valid code that a grammar does not know, rewritten as code that it knows, on the same lines.

use super::grammars::Grammar;

pub fn bridged(grammar: Grammar, text: &str) -> String {
    let rewrites: &[(&str, &str)] = match grammar {
        Grammar::Python => return text.split_inclusive('\n').map(without_type_defaults).collect(),
        Grammar::Go => &[],
        Grammar::Bash => &[("<>", "<"), (";;&", ";;"), (";&", ";;")],
        Grammar::Rust => &[
            ("unsafe extern", "extern"),
            ("unsafe static ", "static "),
            ("unsafe fn ", "fn "),
            ("safe static ", "static "),
            ("safe fn ", "fn "),
        ],
        // The grammar takes each `&` in JSX for an entity, and `|` fits wherever `&` does.
        Grammar::Tsx | Grammar::TypeScript => &[
            ("&", "|"),
            ("export type *", "export *"),
            ("import defer *", "import *"),
            ("<in ", "<"),
            ("<out ", "<"),
            (", in ", ", "),
            (", out ", ", "),
        ],
    };
    let text = rewrites.iter().fold(text.to_owned(), |text, (from, to)| text.replace(from, to));
    match grammar {
        Grammar::Bash => text.split_inclusive('\n').map(with_semicolon).collect(),
        _ => text,
    }
}

/// Turns `for name do` into `for name; do`.
fn with_semicolon(line: &str) -> String {
    match Vec::from_iter(line.split_whitespace().take(3))[..] {
        ["for", name, "do"] if !name.ends_with(';') => {
            line.replacen(&format!("{name} do"), &format!("{name}; do"), 1)
        }
        _ => line.to_owned(),
    }
}

/// Turns `def f[T = int]` into `def f[T | int]`.
fn without_type_defaults(line: &str) -> String {
    let is_head = |head: &str| {
        let words = Vec::from_iter(head.split_whitespace());
        matches!(words[..], ["def" | "class" | "type", name] | ["async", "def", name] if !name.contains('('))
    };
    let Some((head, rest)) = line.split_once('[').filter(|(head, _)| is_head(head)) else {
        return line.to_owned();
    };
    let mut depth = 1;
    let end = rest.find(|c: char| {
        depth += i32::from(c == '[') - i32::from(c == ']');
        depth == 0
    });
    let (parameters, rest) = rest.split_at(end.unwrap_or(rest.len()));
    format!("{head}[{}{rest}", parameters.replace('*', "").replace('=', "|"))
}
