//! `.env`, by the rules of python-dotenv, except that a line that it would skip is an error.
//! The reader is written by hand because it keeps the byte ranges that edits need, and crates
//! differ from python-dotenv.

use std::ops::Range;

use anyhow::Result;
use hermes_proto::env::Env;

use super::{ConfigError, MAX_EXPANSION, NOT_ASCII, file, fits_a_header};
use crate::Home;
use crate::sensitivity::{Sensitivity, sensitivity};

/// One `NAME=value` assignment in the file.
pub struct Binding {
    pub name: String,
    /// The value before `${VAR}` is replaced.
    pub value: String,
    pub line: usize,
    /// The byte range of the value as written, quotes included.
    pub(super) value_span: Range<usize>,
    /// The byte range of the assignment's whole lines.
    pub(super) span: Range<usize>,
}

/// The variables that the home's `.env` sets. `${VAR}` looks at earlier lines, then at `outer`.
pub fn load(home: &Home, outer: &Env) -> Result<Env> {
    let path = home.dotenv();
    let bindings = parse(&file::read(&path)?.text);
    bindings.and_then(|bindings| resolve(&bindings, outer)).map_err(|p| p.in_file(&path))
}

pub fn resolve(bindings: &[Binding], outer: &Env) -> Result<Env, ConfigError> {
    let (mut env, mut remaining) = (Env::default(), MAX_EXPANSION);
    for Binding { name, value, line, .. } in bindings {
        let value = substitute(value, &mut remaining, *line, |inside| {
            let (name, default) = inside.split_once(":-").unwrap_or((inside, ""));
            let value = env.get(name).or_else(|| outer.get(name));
            (!name.contains(':')).then(|| value.map_or(default, String::as_str))
        })?;
        check_value(name, &value)
            .map_err(|problem| ConfigError { line: Some(*line), ..problem })?;
        env.insert(name.clone(), value);
    }
    Ok(env)
}

pub(super) fn check_value(name: &str, value: &str) -> Result<(), ConfigError> {
    let is_key = sensitivity(name, "") == Sensitivity::Credential && !name.ends_with("PASSWORD");
    if is_key && !fits_a_header(value) {
        return Err(ConfigError { line: None, key: name.into(), message: NOT_ASCII.into() });
    }
    Ok(())
}

/// Replaces each `${…}` for which `lookup` has a value, and subtracts the added bytes from
/// `remaining`.
pub(super) fn substitute<'a>(
    text: &'a str,
    remaining: &mut usize,
    line: usize,
    lookup: impl Fn(&'a str) -> Option<&'a str>,
) -> Result<String, ConfigError> {
    let (mut out, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once("${")
        && let Some((inside, after)) = after.split_once('}')
    {
        let value = lookup(inside).unwrap_or(&rest[before.len()..rest.len() - after.len()]);
        let left = remaining.checked_sub(value.len());
        *remaining =
            left.ok_or_else(|| ConfigError::at(line, "variables expand to more than 4 MiB"))?;
        out.extend([before, value]);
        rest = after;
    }
    Ok(out + rest)
}

pub fn parse(text: &str) -> Result<Vec<Binding>, ConfigError> {
    let (mut bindings, mut start, mut line) = (Vec::new(), 0, 1);
    while start < text.len() {
        let mut cursor = Cursor { text, at: start };
        let binding = cursor.binding().map_err(|message| ConfigError::at(line, message))?;
        let span = start..cursor.at;
        start = span.end;
        let lines = file::line_at(&text[span.clone()], span.len()) - 1;
        if let Some((name, value, value_span)) = binding {
            bindings.push(Binding { name: name.into(), value, line, value_span, span });
        }
        line += lines;
    }
    Ok(bindings)
}

pub(crate) fn is_name(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c))
}

struct Cursor<'a> {
    text: &'a str,
    at: usize,
}

type Parsed<'a> = (&'a str, String, Range<usize>);

impl<'a> Cursor<'a> {
    /// Reads to the end of a line, or of the last line of a quoted value.
    fn binding(&mut self) -> Result<Option<Parsed<'a>>, &'static str> {
        const EXPECTED: &str = "expected NAME=value, or `#` before a comment";
        // Joining two files leaves a byte-order mark at the start of a line.
        self.skip("\u{feff}");
        self.spaces();
        if self.end_of_line() {
            return Ok(None);
        }
        let mut name = self.name();
        if name == "export" && !self.rest().starts_with('=') {
            name = self.name();
        }
        if !is_name(name) {
            return Err(EXPECTED);
        }
        if !self.skip("=") {
            // `export NAME` sets nothing. A key pasted with no name is a mistake.
            let is_variable = name.chars().all(|c| matches!(c, 'A'..='Z' | '0'..='9' | '_'));
            return if is_variable && self.end_of_line() { Ok(None) } else { Err(EXPECTED) };
        }
        let after_sign = self.at;
        self.spaces();
        let mut start = self.at;
        let value = match self.rest().chars().next() {
            Some(quote @ ('"' | '\'')) => self.quoted(quote)?,
            Some('#') if start > after_sign => {
                (start, self.at) = (after_sign, after_sign);
                String::new()
            }
            _ => self.bare().to_owned(),
        };
        let span = start..self.at;
        self.spaces();
        if value.contains('\0') {
            Err("a NUL byte is not text")
        } else if self.end_of_line() {
            Ok(Some((name, value, span)))
        } else {
            Err("text follows the closing quote, or this line's quote is not closed")
        }
    }

    fn name(&mut self) -> &'a str {
        let name = self.take(|c| !c.is_whitespace() && c != '=' && c != '#');
        self.spaces();
        name.strip_prefix('\'').and_then(|name| name.strip_suffix('\'')).unwrap_or(name)
    }

    /// Only a `#` that follows a space starts a comment.
    fn bare(&mut self) -> &'a str {
        let line = self.rest().split(['\r', '\n']).next().unwrap_or_default();
        let mut signs = line.match_indices('#').map(|(at, _)| &line[..at]);
        let value = signs.find(|before| before.ends_with(char::is_whitespace)).unwrap_or(line);
        self.at += value.trim_end().len();
        value.trim_end()
    }

    fn quoted(&mut self, quote: char) -> Result<String, &'static str> {
        let mut value = String::new();
        let mut chars = self.rest().char_indices().skip(1).peekable();
        while let Some((at, c)) = chars.next() {
            let next = chars.peek().map(|(_, next)| *next);
            if c == quote {
                self.at += at + 1;
                return Ok(value);
            } else if let Some(plain) = next.filter(|_| c == '\\').and_then(|c| unescape(c, quote))
            {
                value.push(plain);
                chars.next();
            } else if (c, next) != ('\r', Some('\n')) {
                value.push(c);
            }
        }
        Err("the quote is never closed")
    }

    /// Passes a comment and the line break, if nothing else comes first.
    fn end_of_line(&mut self) -> bool {
        if self.skip("#") {
            self.take(|c| c != '\r' && c != '\n');
        }
        self.skip("\r\n") || self.skip("\n") || self.skip("\r") || self.rest().is_empty()
    }

    fn spaces(&mut self) {
        self.take(|c| c.is_whitespace() && c != '\r' && c != '\n');
    }

    fn skip(&mut self, expected: &str) -> bool {
        let found = self.rest().starts_with(expected);
        self.at += if found { expected.len() } else { 0 };
        found
    }

    fn take(&mut self, wanted: impl Fn(char) -> bool) -> &'a str {
        let rest = self.rest();
        let taken = &rest[..rest.find(|c| !wanted(c)).unwrap_or(rest.len())];
        self.at += taken.len();
        taken
    }

    fn rest(&self) -> &'a str {
        &self.text[self.at..]
    }
}

fn unescape(c: char, quote: char) -> Option<char> {
    Some(match (c, quote) {
        ('\\' | '\'', _) | ('"', '"') => c,
        ('a', '"') => '\x07',
        ('b', '"') => '\x08',
        ('f', '"') => '\x0c',
        ('n', '"') => '\n',
        ('r', '"') => '\r',
        ('t', '"') => '\t',
        ('v', '"') => '\x0b',
        _ => return None,
    })
}
