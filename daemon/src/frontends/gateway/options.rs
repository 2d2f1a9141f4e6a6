//! The options of a chat's command. A value runs to the next known option, so that it needs no
//! quotes, and an apostrophe in a title is only text.

const QUOTES: [(char, char); 3] = [('"', '"'), ('\'', '\''), ('“', '”')];

/// The words before the first option, and each option with its value.
pub struct Options {
    text: String,
    values: Vec<(&'static str, String)>,
}

impl Options {
    /// `known` holds the names of the options, with spaces between.
    pub fn parse(line: &str, known: &'static str) -> Self {
        let mut options = Self { text: String::new(), values: Vec::new() };
        for word in line.split_inclusive(char::is_whitespace) {
            // Phone keyboards turn two hyphens into a dash.
            let rest = word.strip_prefix("--").or_else(|| word.strip_prefix('—'));
            let (name, value) = rest.map_or(("", ""), |it| it.split_once('=').unwrap_or((it, "")));
            if let Some(name) = known.split(' ').find(|known| *known == name.trim_end()) {
                options.values.push((name, value.into()));
            } else if let Some((_, value)) = options.values.last_mut() {
                value.push_str(word);
            } else {
                options.text.push_str(word);
            }
        }
        options
    }

    pub fn text(&self) -> String {
        unquoted(&self.text)
    }

    pub fn all(&self, name: &str) -> Vec<String> {
        let given = self.values.iter().filter(|(given, _)| *given == name);
        given.map(|(_, value)| unquoted(value)).collect()
    }

    pub fn get(&self, name: &str) -> Option<String> {
        self.all(name).pop()
    }
}

fn unquoted(text: &str) -> String {
    let text = text.trim();
    let inner = QUOTES.iter().find_map(|&(open, close)| {
        text.strip_prefix(open)?.strip_suffix(close).filter(|inner| !inner.contains(close))
    });
    inner.unwrap_or(text).to_owned()
}
