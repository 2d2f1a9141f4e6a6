//! Reading the words of a command as options and operands.

use super::word::{Word, is_one_of};

/// A program's arguments, read as `getopt` would.
#[derive(Default)]
pub struct Options<'a> {
    /// The options that were given, each as `-x` or `--name`, with its value.
    given: Vec<(String, Option<&'a str>)>,
    pub operands: Vec<&'a Word>,
    /// How many operands follow a `--`.
    pub after_dashes: usize,
}

impl<'a> Options<'a> {
    /// Reads options wherever they stand. `value_options` lists those that take a value.
    pub fn read(mut words: &'a [Word], value_options: &str) -> Self {
        let mut options = Self::default();
        loop {
            let rest = options.take_leading(words, value_options);
            if words[..words.len() - rest.len()].last().is_some_and(|last| last.text == "--") {
                options.operands.extend(rest);
                options.after_dashes = rest.len();
                return options;
            }
            let Some((operand, rest)) = rest.split_first() else { return options };
            options.operands.push(operand);
            words = rest;
        }
    }

    /// The options before the first operand, and the words from there on.
    pub fn leading(words: &'a [Word], value_options: &str) -> (Self, &'a [Word]) {
        let mut options = Self::default();
        let rest = options.take_leading(words, value_options);
        (options, rest)
    }

    fn take_leading(&mut self, mut words: &'a [Word], value_options: &str) -> &'a [Word] {
        while let [word, rest @ ..] = words
            && let Some(letters) = word.text.strip_prefix('-').filter(|letters| !letters.is_empty())
        {
            words = rest;
            let mut next = || words.split_off_first().map(|word| word.text.as_str());
            if letters == "-" {
                break;
            } else if letters.starts_with('-') {
                self.given.push(match word.text.split_once('=') {
                    Some((name, value)) => (name.to_owned(), Some(value)),
                    None => (
                        word.text.clone(),
                        is_one_of(value_options, &word.text).then(next).flatten(),
                    ),
                });
                continue;
            }
            for (at, letter) in letters.char_indices() {
                let (name, attached) = (format!("-{letter}"), &letters[at + letter.len_utf8()..]);
                if is_one_of(value_options, &name) {
                    self.given
                        .push((name, if attached.is_empty() { next() } else { Some(attached) }));
                    break;
                }
                self.given.push((name, None));
            }
        }
        words
    }

    /// Whether one of these is given. A long option may be cut short.
    pub fn has(&self, names: &str) -> bool {
        let means =
            |given: &str, name: &str| given == name || (given.len() > 3 && name.starts_with(given));
        self.given.iter().any(|(given, _)| names.split(' ').any(|name| means(given, name)))
    }

    pub fn value(&self, names: &str) -> Option<&'a str> {
        self.given
            .iter()
            .rev()
            .find(|(given, _)| is_one_of(names, given))
            .and_then(|(_, value)| *value)
    }

    pub fn values(&self, names: &str) -> impl Iterator<Item = &'a str> {
        self.given
            .iter()
            .filter(move |(given, _)| is_one_of(names, given))
            .flat_map(|(_, value)| *value)
    }

    /// An operand's text, or "" if there are fewer.
    pub fn operand(&self, index: usize) -> &'a str {
        self.operands.get(index).map_or("", |word| &word.text)
    }

    pub fn has_operand(&self, names: &str) -> bool {
        self.operands.iter().any(|word| is_one_of(names, &word.text))
    }
}
