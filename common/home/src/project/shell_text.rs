//! How a shell reads an inline command: the quoting at each place, and the words of each program.

use std::ops::Range;

const MAX_DEPTH: usize = 32;

/// How the shell takes a character.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Quoting {
    Bare,
    Double,
    Single,
    /// Within `$'…'`.
    Escapes,
    /// In arithmetic, or in a here-document that is expanded.
    Expanded,
    /// In a here-document whose delimiter is quoted.
    Verbatim,
    /// In a comment, or after a backslash.
    Ignored,
}

/// A simple command, as ranges of the script.
#[derive(Default)]
pub(super) struct SimpleCommand {
    pub words: Vec<Range<usize>>,
    pub document: Option<Range<usize>>,
}

/// A script that has been read. A template is not valid shell before it is filled, so this reader
/// takes any text.
pub(super) struct ShellText<'a> {
    pub text: &'a str,
    /// One for each byte.
    pub quoting: Vec<Quoting>,
    pub commands: Vec<SimpleCommand>,
    /// The lines that end here-documents.
    pub delimiters: Vec<String>,
    at: usize,
    depth: usize,
}

impl<'a> ShellText<'a> {
    pub fn read(text: &'a str) -> Self {
        let (commands, delimiters) = Default::default();
        let quoting = vec![Quoting::Bare; text.len()];
        let mut script = Self { text, quoting, commands, delimiters, at: 0, depth: 0 };
        script.commands_until(None);
        script
    }

    fn rest(&self) -> &'a [u8] {
        &self.text.as_bytes()[self.at..]
    }

    fn take(&mut self, count: usize, quoting: Quoting) {
        let end = self.text.len().min(self.at + count);
        self.quoting[self.at..end].fill(quoting);
        self.at = end;
    }

    fn line_length(&self) -> usize {
        self.rest().iter().take_while(|byte| **byte != b'\n').count()
    }

    fn new_command(&mut self) -> usize {
        self.commands.push(SimpleCommand::default());
        self.commands.len() - 1
    }

    fn commands_until(&mut self, close: Option<u8>) {
        let (mut command, mut documents, mut open) = (self.new_command(), Vec::new(), 0_usize);
        while let Some(&byte) = self.rest().first() {
            match self.rest() {
                _ if Some(byte) == close && open == 0 => return self.take(1, Quoting::Bare),
                [b'#', ..] => self.take(self.line_length(), Quoting::Ignored),
                [b'\\', b'\n', ..] => self.take(2, Quoting::Ignored),
                [b'(', b'(', ..] => self.arithmetic(),
                [b'<', b'<', b'<', ..] => self.operator(3, command),
                [b'<', b'<', rest @ ..] => {
                    self.at += 2 + usize::from(rest.starts_with(b"-"));
                    self.at += self.rest().iter().take_while(|it| b" \t".contains(*it)).count();
                    documents.push((command, self.word(close)));
                }
                [b'<' | b'>', b'&', ..] | [b'&', b'>', ..] => self.operator(2, command),
                [b'<' | b'>', ..] => self.operator(1, command),
                [b' ' | b'\t', ..] => self.at += 1,
                [b'\n' | b';' | b'|' | b'&' | b'(' | b')', ..] => {
                    self.at += 1;
                    match byte {
                        b'(' => open += 1,
                        b')' => open = open.saturating_sub(1),
                        b'\n' => documents.drain(..).for_each(|(of, end)| self.document(of, end)),
                        _ => {}
                    }
                    command = self.new_command();
                }
                _ => {
                    let word = self.word(close);
                    self.at += usize::from(word.is_empty());
                    self.commands[command].words.push(word);
                }
            }
        }
    }

    fn operator(&mut self, length: usize, command: usize) {
        self.commands[command].words.push(self.at..self.at + length);
        self.at += length;
    }

    fn word(&mut self, close: Option<u8>) -> Range<usize> {
        let start = self.at;
        while let Some(&byte) = self.rest().first() {
            match self.rest() {
                _ if b" \t\n;|&()<>".contains(&byte) || Some(byte) == close => break,
                [b'$', b'\'', ..] => self.quoted(2, b'\'', Quoting::Escapes),
                [b'\'', ..] => self.quoted(1, b'\'', Quoting::Single),
                [b'"', ..] => self.quoted(1, b'"', Quoting::Double),
                _ => self.part(Quoting::Bare),
            }
        }
        start..self.at
    }

    fn quoted(&mut self, opening: usize, close: u8, quoting: Quoting) {
        self.take(opening, Quoting::Ignored);
        while self.rest().first().is_some_and(|byte| *byte != close) {
            match quoting {
                Quoting::Double => self.part(quoting),
                Quoting::Escapes if self.rest()[0] == b'\\' => self.take(2, Quoting::Ignored),
                _ => self.take(1, quoting),
            }
        }
        self.take(1, Quoting::Ignored);
    }

    /// One character, or a whole substitution, at a place where the shell expands.
    fn part(&mut self, quoting: Quoting) {
        self.depth += 1;
        match self.rest() {
            [b'\\', ..] => self.take(2, Quoting::Ignored),
            _ if self.depth > MAX_DEPTH => self.take(1, quoting),
            [b'$', b'(', b'(', ..] => {
                self.take(1, quoting);
                self.arithmetic();
            }
            [b'$', b'(', ..] => {
                self.take(2, quoting);
                self.commands_until(Some(b')'));
            }
            [b'`', ..] => {
                self.take(1, quoting);
                self.commands_until(Some(b'`'));
            }
            _ => self.take(1, quoting),
        }
        self.depth -= 1;
    }

    fn arithmetic(&mut self) {
        let mut open = 0_usize;
        while let Some(&byte) = self.rest().first() {
            open = (open + usize::from(byte == b'(')).saturating_sub(usize::from(byte == b')'));
            self.part(Quoting::Expanded);
            if open == 0 {
                return;
            }
        }
    }

    fn document(&mut self, command: usize, delimiter: Range<usize>) {
        let written = self.text.get(delimiter).unwrap_or_default();
        let (delimiter, start) = (written.replace(['\'', '"', '\\'], ""), self.at);
        while !self.rest().is_empty() {
            let length = self.line_length();
            if self.rest()[..length].trim_ascii_start() == delimiter.as_bytes() {
                self.take(length + 1, Quoting::Ignored);
                break;
            }
            let end = self.text.len().min(self.at + length + 1);
            while self.at < end {
                match delimiter == written {
                    true => self.part(Quoting::Expanded),
                    false => self.take(1, Quoting::Verbatim),
                }
            }
        }
        self.commands[command].document = Some(start..self.at);
        self.delimiters.push(delimiter);
    }
}
