//! Putting a person's arguments into inline shell, so that they stay text.

use std::ops::Range;

use super::shell_text::{Quoting, ShellText, SimpleCommand};
use super::template::words;

/// Programs that run the word after an option such as `-c`, or else a file, or else their input.
const INTERPRETERS: &str = "sh bash dash zsh ksh ash fish csh tcsh python pypy node nodejs bun perl \
    ruby php lua Rscript pwsh osascript";
/// Programs whose first operand is code.
const FILTERS: &str = "awk gawk mawk sed jq yq";
/// Programs that may run any of their words, or their input.
const EVALUATORS: &str = "eval trap alias source ssh su runuser watch parallel tmux screen script \
    flock deno sqlite psql mysql mariadb duckdb mongosh";
/// Words that stand before the name of the program that is run.
const WRAPPERS: &str = "! { if then elif else while until do time command builtin exec env sudo doas \
    nice nohup setsid stdbuf timeout xargs find docker podman kubectl uv poetry pipenv npx bundle";
/// With these, bash takes a value as arithmetic or a variable's name, and runs a `$(…)` within it.
const ARITHMETIC: &str = "let declare typeset local read unset -v -eq -ne -lt -le -gt -ge";

/// Inline shell with its arguments.
#[derive(Debug, PartialEq)]
pub struct ShellScript {
    /// What is run. It has the arguments as variables wherever the shell expands those.
    pub text: String,
    /// The same as a person would type it, which is what a hook can judge.
    pub spelled_out: String,
}

/// A placeholder, and what it stands for.
pub(super) struct Argument<'a> {
    pub place: Range<usize>,
    pub value: &'a str,
    /// Outside quotes it gives several words.
    pub is_list: bool,
    /// Whether a person typed it. The others are folders and ids.
    pub is_typed: bool,
}

/// The error says why the command must not run with these arguments.
pub(super) fn fill(text: &str, arguments: &[Argument]) -> Result<ShellScript, String> {
    let script = ShellText::read(text);
    check(&script, arguments)?;
    let (mut filled, mut spelled_out) = (String::new(), String::new());
    let (mut assignments, mut done) = (Vec::new(), 0);
    let mut variable = |value: &str| {
        let name = format!("hermes_argument_{}", assignments.len());
        assignments.push(format!("{name}='{}'\n", value.replace('\'', r"'\''")));
        format!("${{{name}}}")
    };
    for argument in arguments {
        let (place, value) = (&argument.place, argument.value);
        let (run, spelled) = match script.quoting[place.start] {
            Quoting::Double => (variable(value), escaped(value, "\\$`\"")),
            Quoting::Expanded => (variable(value), escaped(value, "\\$`")),
            Quoting::Single => (format!("'\"{}\"'", variable(value)), value.replace('\'', r"'\''")),
            Quoting::Escapes => (format!("'\"{}\"$'", variable(value)), escaped(value, "\\'")),
            Quoting::Verbatim => (value.to_owned(), value.to_owned()),
            Quoting::Ignored => continue,
            Quoting::Bare => {
                let all = match argument.is_list || value.is_empty() {
                    true => words(value),
                    false => vec![value.to_owned()],
                };
                let run = Vec::from_iter(all.iter().map(|it| format!("\"{}\"", variable(it))));
                (run.join(" "), Vec::from_iter(all.iter().map(|it| quoted(it))).join(" "))
            }
        };
        filled.extend([&text[done..place.start], run.as_str()]);
        spelled_out.extend([&text[done..place.start], spelled.as_str()]);
        done = place.end;
    }
    filled += &text[done..];
    spelled_out += &text[done..];
    for delimiter in &script.delimiters {
        let count = |text: &str| text.lines().filter(|it| it.trim() == delimiter.as_str()).count();
        if count(&spelled_out) != count(text) {
            return Err(format!("an argument would end its here-document, as `{delimiter}` does"));
        }
    }
    Ok(ShellScript { text: assignments.concat() + &filled, spelled_out })
}

fn is_plain(c: char) -> bool {
    c.is_alphanumeric() || "_-.,:/@+=%".contains(c)
}

fn quoted(word: &str) -> String {
    match !word.is_empty() && word.chars().all(is_plain) {
        true => word.to_owned(),
        false => format!("'{}'", word.replace('\'', r"'\''")),
    }
}

fn escaped(value: &str, special: &str) -> String {
    let each = |c: char| special.contains(c).then_some('\\').into_iter().chain([c]);
    value.chars().flat_map(each).collect()
}

fn is_one_of(list: &str, word: &str) -> bool {
    list.split_whitespace().any(|it| it == word)
}

/// No quoting keeps an argument text in a command that evaluates it again.
fn check(script: &ShellText, arguments: &[Argument]) -> Result<(), String> {
    let typed = arguments.iter().filter(|it| it.is_typed);
    let typed = || typed.clone().flat_map(|it| it.value.chars());
    let Some(special) = typed().find(|c| !is_plain(*c) && *c != ' ') else { return Ok(()) };
    let mut varies = Vec::from_iter(script.text.bytes().zip(&script.quoting).map(|(byte, it)| {
        matches!(byte, b'$' | b'`')
            && matches!(it, Quoting::Bare | Quoting::Double | Quoting::Expanded)
    }));
    arguments.iter().for_each(|it| varies[it.place.start] = it.is_typed);
    let program = script.commands.iter().find_map(|it| evaluator(script, it, &varies));
    let expands = typed().find(|c| matches!(*c, '$' | '`'));
    let (reader, special) = match (program, expands) {
        (Some(program), _) => (format!("`{program}`"), special),
        (None, Some(special)) if has_arithmetic(script) => ("the shell".to_owned(), special),
        _ => return Ok(()),
    };
    Err(format!(
        "{reader} would read the {special:?} in your arguments as code; leave it out, or have the \
         template pass the argument as a word of its own"
    ))
}

/// A value can reach arithmetic by way of any variable, so it does not matter where that stands.
fn has_arithmetic(script: &ShellText) -> bool {
    let text = script.text;
    let has_offset = |rest: &str| {
        let after = rest.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '_');
        after.starts_with(['[', '!', '@'])
            || after.strip_prefix(':').is_some_and(|it| !it.starts_with(['-', '=', '+', '?']))
    };
    let mut words = script.commands.iter().flat_map(|it| &it.words);
    ["((", "$[", "]=", "]+="].iter().any(|mark| text.contains(*mark))
        || text.split("${").skip(1).any(has_offset)
        || words.any(|word| is_one_of(ARITHMETIC, text.get(word.clone()).unwrap_or_default()))
}

/// The program of this command that is given code which an argument can reach, if there is one.
fn evaluator<'a>(
    script: &ShellText<'a>,
    command: &SimpleCommand,
    varies: &[bool],
) -> Option<&'a str> {
    let source: &'a str = script.text;
    let is_open = |range: &Range<usize>| varies[range.clone()].contains(&true);
    let read = |it: &Range<usize>| (source.get(it.clone()).unwrap_or_default(), is_open(it));
    let words: Vec<(&'a str, bool)> = command.words.iter().map(read).collect();
    let input_varies = command.document.as_ref().is_none_or(is_open);
    let (mut is_wrapped, mut has_xargs) = (false, false);
    for (index, &(word, _)) in words.iter().enumerate().take(64) {
        let file = word.trim_matches(['"', '\'']).rsplit('/').next().unwrap_or_default();
        let name = file.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
        let rest = &words[index + 1..];
        let is_reached = if is_one_of(INTERPRETERS, name) || is_one_of("$SHELL ${SHELL}", name) {
            has_xargs || code_varies(name, rest).unwrap_or(input_varies)
        } else if is_one_of(FILTERS, name) {
            filter_varies(rest)
        } else if is_one_of(EVALUATORS, name) || word == "." && !is_wrapped {
            has_xargs || rest.iter().any(|it| it.1) || input_varies && !is_one_of("source .", word)
        } else {
            is_wrapped |= is_one_of(WRAPPERS, name);
            has_xargs |= name == "xargs";
            if is_wrapped || word.contains('=') {
                continue;
            }
            false
        };
        if is_reached || !is_wrapped {
            return is_reached.then_some(file);
        }
    }
    None
}

/// None if the interpreter reads its code from its input.
fn code_varies(name: &str, words: &[(&str, bool)]) -> Option<bool> {
    let letters: &[char] = match name {
        "python" | "pypy" => &['c'],
        _ if name.ends_with("sh") || name.starts_with('$') => &['c', 'C'],
        _ => &['e', 'E', 'p', 'r'],
    };
    let mut has_code = false;
    let mut words = words.iter().copied();
    while let Some((word, varies)) = words.next() {
        let gives_code = is_one_of("--eval --print --command", word)
            || !word.starts_with("--") && word.starts_with('-') && word.contains(letters);
        match word {
            "-" | "-s" | "/dev/stdin" if !has_code => return None,
            _ if word.trim_start_matches(char::is_numeric).is_empty() => {}
            _ if word.starts_with(['<', '>', '&']) && !has_code => return None,
            _ if word.starts_with('-') && varies => return Some(true),
            _ if gives_code => has_code = true,
            _ if is_one_of("-o -O -W -X -I -euo -eo", word) => _ = words.next(),
            _ if word.starts_with('-') => {}
            // A shell and Python take one piece of code. The others take one for each option.
            _ if has_code && !varies && letters.contains(&'e') => {
                let later = Vec::from_iter(words);
                return Some(later.windows(2).any(|it| it[0].0.starts_with('-') && it[1].1));
            }
            _ => return Some(has_code && varies),
        }
    }
    has_code.then_some(false)
}

fn filter_varies(words: &[(&str, bool)]) -> bool {
    let (mut words, mut has_code) = (words.iter().copied(), false);
    while let Some((word, varies)) = words.next() {
        match word {
            "--arg" | "--argjson" => _ = words.nth(1),
            "-v" | "-F" => _ = words.next(),
            "-e" | "--expression" => has_code = false,
            _ if varies && (!has_code || word.starts_with('-')) => return true,
            _ => has_code |= !word.starts_with('-'),
        }
    }
    false
}
