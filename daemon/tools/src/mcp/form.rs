//! One field of a server's form: how it is put to a person, and what their answer stands for.

use anyhow::{Context, Result, ensure};
use hermes_proto::text::one_line;
use serde_json::{Value, json};

/// The answer that takes a field's default, or leaves an optional field out.
const NO_ANSWER: &str = "-";
/// More options than this are listed in the question, since chat apps show choices as buttons.
const MAX_CHOICES: usize = 10;
const MAX_LISTED_CHARS: usize = 3000;

/// A property of an elicitation's `requestedSchema`.
pub struct Field<'a> {
    pub name: &'a str,
    pub schema: &'a Value,
    pub is_required: bool,
}

/// A server's text on one line, without the characters that control a terminal or reorder text.
pub fn plain(text: &str, max: usize) -> String {
    let is_control =
        |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    one_line(text, max).replace(is_control, "\u{fffd}")
}

impl Field<'_> {
    /// The server's words for the field.
    pub fn label(&self) -> String {
        let title = plain(self.schema["title"].as_str().unwrap_or(self.name), 200);
        match self.schema["description"].as_str() {
            Some(description) => format!("{title}: {}", plain(description, 1000)),
            None => title,
        }
    }

    /// The labels that a front door offers by number.
    pub fn choices(&self) -> Vec<String> {
        let options = self.options();
        let are_offered = !self.is_list() && options.len() <= MAX_CHOICES;
        options.into_iter().filter(|_| are_offered).map(|(label, _)| label).collect()
    }

    /// Says what can be answered.
    pub fn help(&self) -> String {
        let labels = Vec::from_iter(self.options().into_iter().map(|(label, _)| label));
        let listed = one_line(&labels.join(", "), MAX_LISTED_CHARS);
        let wanted = match self.schema["type"].as_str() {
            _ if self.is_list() => format!("Name any of these, with commas: {listed}."),
            _ if labels.len() > MAX_CHOICES => format!("Name one of these: {listed}."),
            _ if !labels.is_empty() => "Choose one.".into(),
            Some("integer") => "Give a whole number.".into(),
            Some("number") => "Give a number.".into(),
            _ => match self.schema["format"].as_str() {
                Some(format) => format!("Give text ({}).", plain(format, 20)),
                None => "Give text.".into(),
            },
        };
        match self.default() {
            Some(value) => {
                format!("{wanted} `{NO_ANSWER}` takes {}.", plain(&value.to_string(), 200))
            }
            None if self.is_required => wanted,
            None => format!("{wanted} `{NO_ANSWER}` leaves it out."),
        }
    }

    /// None if the field is left out. The error says what is wrong with the answer.
    pub fn read(&self, answer: &str) -> Result<Option<Value>> {
        if answer == NO_ANSWER {
            ensure!(self.default().is_some() || !self.is_required, "This one is required.");
            return Ok(self.default().cloned());
        }
        let value = match self.schema["type"].as_str() {
            _ if self.is_list() => {
                let picked = answer.split(',').map(|word| self.option(word.trim()));
                let picked = picked.collect::<Result<Vec<_>>>()?;
                self.check(picked.len() as f64, ["minItems", "maxItems"], "Their number")?;
                picked.into()
            }
            _ if !self.options().is_empty() => self.option(answer)?,
            Some(kind @ ("integer" | "number")) => {
                let number = answer.parse::<f64>().ok().filter(|number| number.is_finite());
                let number = number.context("That is not a number.")?;
                self.check(number, ["minimum", "maximum"], "It")?;
                let whole = answer.parse::<i64>().ok();
                ensure!(whole.is_some() || kind == "number", "That is not a whole number.");
                whole.map_or(json!(number), Value::from)
            }
            _ => {
                let length = answer.chars().count() as f64;
                self.check(length, ["minLength", "maxLength"], "Its length")?;
                answer.into()
            }
        };
        Ok(Some(value))
    }

    fn default(&self) -> Option<&Value> {
        self.schema.get("default").filter(|value| !value.is_null())
    }

    fn is_list(&self) -> bool {
        self.schema["type"] == "array"
    }

    /// Each label with its value, in any of the forms that the protocol has had.
    fn options(&self) -> Vec<(String, Value)> {
        if self.schema["type"] == "boolean" {
            return vec![("yes".into(), true.into()), ("no".into(), false.into())];
        }
        let schema = if self.is_list() { &self.schema["items"] } else { self.schema };
        let list = |key: &str| schema[key].as_array().into_iter().flatten();
        let bare = list("enum").enumerate().map(|(at, value)| (&schema["enumNames"][at], value));
        let titled = list("oneOf").chain(list("anyOf")).map(|it| (&it["title"], &it["const"]));
        let option = |(title, value): (&Value, &Value)| {
            let label = title.as_str().or(value.as_str()).map_or(value.to_string(), str::to_owned);
            (plain(&label, 100), value.clone())
        };
        bare.chain(titled).filter(|(_, value)| !value.is_null()).map(option).collect()
    }

    fn option(&self, word: &str) -> Result<Value> {
        let options = self.options();
        let number = word.parse::<usize>().ok().filter(|_| !self.choices().is_empty());
        let literal = word.parse::<Value>().ok();
        let found = (options.iter().find(|(label, _)| label == word))
            .or_else(|| options.iter().find(|(label, _)| label.eq_ignore_ascii_case(word)))
            .or_else(|| {
                options.iter().find(|(_, value)| value == word || Some(value) == literal.as_ref())
            })
            .or_else(|| options.get(number?.checked_sub(1)?));
        Ok(found.context("That is not among the options.")?.1.clone())
    }

    fn check(&self, amount: f64, [least, most]: [&str; 2], subject: &str) -> Result<()> {
        let least = self.schema[least].as_f64().unwrap_or(f64::MIN);
        let most = self.schema[most].as_f64().unwrap_or(f64::MAX);
        ensure!(amount >= least, "{subject} must be at least {least}.");
        ensure!(amount <= most, "{subject} must be at most {most}.");
        Ok(())
    }
}
