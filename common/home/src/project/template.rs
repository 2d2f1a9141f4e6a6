//! The template of a command or a skill: its placeholders for arguments, and its inline shell.

use anyhow::{Result, ensure};

use super::mentions::lines;
use super::shell_arguments::{self, Argument, ShellScript};
use super::shell_text::{Quoting, ShellText};

const MAX_FILLED_BYTES: usize = 4 << 20;

/// A part of an expanded prompt.
#[derive(Debug, PartialEq)]
pub enum Piece {
    Text(String),
    /// Its output takes its place.
    Shell {
        /// The command as its file has it.
        written: String,
        /// The command with the arguments, or why it must not run with them.
        script: Result<ShellScript, String>,
    },
}

/// Where `$1` and the like stand for arguments.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Positions {
    /// From 0 if the template has a `$0`, and else from 1. One without an argument stays as it is.
    Everywhere,
    /// The same, but in a fenced block they are the shell's own.
    OutsideFences,
    Nowhere,
    /// From 1, the highest takes the rest, and one without an argument is empty.
    Opencode,
}

/// A template, with what its placeholders stand for.
pub(super) struct Template<'a> {
    pub text: &'a str,
    pub positions: Positions,
    pub argument_names: &'a [String],
    /// Each `${NAME}` with its value.
    pub variables: Vec<(&'static str, String)>,
    pub runs_shell: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Placeholder {
    All,
    /// `$N`.
    Position(usize),
    /// `$ARGUMENTS[N]`, which counts from 0.
    Index(usize),
    Named(usize),
    Variable(usize),
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Prose,
    Fenced,
    Shell,
}

impl<'a> Template<'a> {
    pub fn shell_commands(&self) -> Vec<&'a str> {
        let segments = self.segments().into_iter();
        segments.filter(|(kind, _)| *kind == Kind::Shell).map(|(_, text)| text).collect()
    }

    fn segments(&self) -> Vec<(Kind, &'a str)> {
        let (mut segments, mut offset, mut block) = (Vec::new(), 0, None);
        for (line, is_fenced) in lines(self.text) {
            let start = offset;
            offset += line.len();
            let kind = if is_fenced { Kind::Fenced } else { Kind::Prose };
            match block {
                Some(from) if line.trim() == "```" => {
                    segments.extend([(Kind::Shell, self.text[from..start].trim()), (kind, "\n")]);
                    block = None;
                }
                Some(_) => {}
                None if !self.runs_shell => segments.push((kind, line)),
                None if line.trim() == "```!" => block = Some(offset),
                None => split_line(line, kind, &mut segments),
            }
        }
        segments.extend(block.map(|from| (Kind::Fenced, &self.text[from..])));
        segments
    }

    /// The placeholder that `text` starts with, and its length.
    fn placeholder(&self, text: &str, kind: Kind) -> Option<(Placeholder, usize)> {
        let rest = text.strip_prefix('$')?;
        if let Some(inner) = rest.strip_prefix('{') {
            let is_it = |name: &str| inner.strip_prefix(name).is_some_and(|it| it.starts_with('}'));
            if is_it("ARGUMENTS") {
                return Some((Placeholder::All, "${ARGUMENTS}".len()));
            }
            let index = self.variables.iter().position(|(name, _)| is_it(name))?;
            return Some((Placeholder::Variable(index), self.variables[index].0.len() + 3));
        }
        let after = rest.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '_');
        let word = &rest[..rest.len() - after.len()];
        let length = word.len() + 1;
        if word == "ARGUMENTS" {
            let inner = after
                .strip_prefix('[')
                .and_then(|it| hermes_proto::text::head(it, 4).split_once(']'));
            return Some(
                match inner.and_then(|(digits, _)| Some((digits.parse().ok()?, digits))) {
                    Some((index, digits)) => (Placeholder::Index(index), length + digits.len() + 2),
                    None => (Placeholder::All, length),
                },
            );
        }
        if let Some(index) = self.argument_names.iter().take(32).position(|name| name == word) {
            return Some((Placeholder::Named(index), length));
        }
        let is_price =
            after.strip_prefix(['.', ',']).is_some_and(|it| it.starts_with(char::is_numeric));
        let counts = match self.positions {
            Positions::Nowhere => false,
            Positions::OutsideFences => kind != Kind::Fenced,
            Positions::Everywhere | Positions::Opencode => true,
        };
        let digit = rest.chars().next()?.to_digit(10)?;
        let is_one_digit = !rest[1..].starts_with(|c: char| c.is_ascii_alphanumeric());
        (counts && is_one_digit && !is_price).then_some((Placeholder::Position(digit as usize), 2))
    }

    /// The placeholders of a segment, each with its offset and length.
    fn placeholders(&self, kind: Kind, text: &str) -> Vec<(Placeholder, usize, usize)> {
        let script = (kind == Kind::Shell).then(|| ShellText::read(text));
        let mut found = Vec::new();
        for (at, _) in text.match_indices('$') {
            let Some((it, length)) = self.placeholder(&text[at..], kind) else { continue };
            let (before, after) = (&text[..at], &text[at + length..]);
            let counts = match script.as_ref().map(|script| script.quoting[at]) {
                None => (before.len() - before.trim_end_matches('\\').len()) & 1 == 0,
                Some(Quoting::Ignored) => false,
                // The `$1` of `awk '{print $1}'` is awk's.
                Some(Quoting::Single | Quoting::Escapes) => {
                    !matches!(it, Placeholder::Position(_))
                        || before.ends_with('\'') && after.starts_with('\'')
                }
                Some(_) => true,
            };
            if counts {
                found.push((it, at, length));
            }
        }
        found
    }

    pub fn filler(&'a self, arguments: &'a str) -> Filler<'a> {
        let segments = self.segments().into_iter();
        let all = segments.flat_map(|(kind, text)| self.placeholders(kind, text));
        let used = Vec::from_iter(all.map(|found| found.0));
        let from_zero =
            |it: &Placeholder| matches!(it, Placeholder::Position(0) | Placeholder::Index(_));
        let is_opencode = self.positions == Positions::Opencode;
        let first = usize::from(is_opencode || !used.iter().any(from_zero));
        let mut filler =
            Filler { template: self, arguments, words: words(arguments), first, takes_all: false };
        let count = used.iter().filter_map(|it| filler.index(*it)).max().map_or(0, |last| last + 1);
        if is_opencode && count > 0 && filler.words.len() > count {
            let rest = filler.words.split_off(count - 1).join(" ");
            filler.words.push(rest);
        }
        filler.takes_all = used.contains(&Placeholder::All) || filler.words.len() <= count;
        filler
    }
}

/// A template together with the arguments that a person gave it.
pub(super) struct Filler<'a> {
    template: &'a Template<'a>,
    arguments: &'a str,
    words: Vec<String>,
    /// The number of the first argument.
    first: usize,
    /// Whether every argument has a place in the template.
    pub takes_all: bool,
}

impl Filler<'_> {
    pub fn pieces(&self) -> Result<Vec<Piece>> {
        let mut room = MAX_FILLED_BYTES;
        let piece = |(kind, text): (Kind, &str)| {
            let arguments = self.arguments_in(kind, text, &mut room)?;
            Ok(match kind {
                Kind::Shell => Piece::Shell {
                    written: text.to_owned(),
                    script: shell_arguments::fill(text, &arguments),
                },
                _ => Piece::Text(fill(text, &arguments)),
            })
        };
        self.template.segments().into_iter().map(piece).collect()
    }

    pub fn word(&self, text: &str) -> Result<String> {
        Ok(fill(text, &self.arguments_in(Kind::Prose, text, &mut { MAX_FILLED_BYTES })?))
    }

    fn index(&self, placeholder: Placeholder) -> Option<usize> {
        match placeholder {
            Placeholder::Position(number) => number.checked_sub(self.first),
            Placeholder::Index(index) | Placeholder::Named(index) => Some(index),
            Placeholder::All | Placeholder::Variable(_) => None,
        }
    }

    /// None for a placeholder that stays as it is written.
    fn value(&self, placeholder: Placeholder) -> Option<&str> {
        let word = self.index(placeholder).and_then(|index| self.words.get(index));
        match placeholder {
            Placeholder::All => Some(self.arguments),
            Placeholder::Variable(index) => Some(&self.template.variables[index].1),
            Placeholder::Position(_) if self.template.positions != Positions::Opencode => {
                word.map(String::as_str)
            }
            _ => Some(word.map_or("", String::as_str)),
        }
    }

    fn arguments_in(&self, kind: Kind, text: &str, room: &mut usize) -> Result<Vec<Argument<'_>>> {
        let mut arguments = Vec::new();
        for (placeholder, at, length) in self.template.placeholders(kind, text) {
            let Some(value) = self.value(placeholder) else { continue };
            ensure!(value.len() < *room, "with these arguments it is larger than 4 MiB");
            *room -= value.len();
            arguments.push(Argument {
                place: at..at + length,
                value,
                is_list: placeholder == Placeholder::All,
                is_typed: !matches!(placeholder, Placeholder::Variable(_)),
            });
        }
        Ok(arguments)
    }
}

fn fill(text: &str, arguments: &[Argument]) -> String {
    let (mut filled, mut done) = (String::new(), 0);
    for argument in arguments {
        filled.extend([&text[done..argument.place.start], argument.value]);
        done = argument.place.end;
    }
    filled + &text[done..]
}

/// Splits a line at each `` !`command` `` that is not itself within a span of code.
fn split_line<'a>(line: &'a str, kind: Kind, segments: &mut Vec<(Kind, &'a str)>) {
    let (mut ticks, mut done) = (line.match_indices('`').map(|(at, _)| at), 0);
    while let (Some(open), Some(close)) = (ticks.next(), ticks.next()) {
        let (command, before) = (line[open + 1..close].trim(), line[done..open].strip_suffix('!'));
        if let Some(before) = before.filter(|it| !it.ends_with(char::is_alphanumeric))
            && !command.is_empty()
        {
            segments.extend([(kind, before), (Kind::Shell, command)]);
            done = close + 1;
        }
    }
    segments.push((kind, &line[done..]));
}

/// Splits at spaces. Quotes count only around a whole word, so that an apostrophe is no error.
pub(crate) fn words(arguments: &str) -> Vec<String> {
    let (mut words, mut rest) = (Vec::new(), arguments.trim());
    while let Some(first) = rest.chars().next() {
        let quoted = matches!(first, '"' | '\'').then(|| rest[1..].split_once(first)).flatten();
        let quoted =
            quoted.filter(|(_, after)| after.chars().next().is_none_or(char::is_whitespace));
        let (word, after) =
            quoted.or_else(|| rest.split_once(char::is_whitespace)).unwrap_or((rest, ""));
        words.push(word.to_owned());
        rest = after.trim_start();
    }
    words
}
