//! The types that a key can have, read as loosely as people write them.

use std::collections::BTreeMap;

use serde_json::Value;

use super::ConfigError;
use super::yaml::{self, Node, NodeKind};

/// A type that a config key can have.
pub trait Setting {
    fn shape() -> Shape;

    /// Lays a value that is not blank over this one.
    fn read(&mut self, node: &Node) -> Result<(), ConfigError>;

    fn to_json(&self) -> Value;

    /// Describes the keys within a value of this type, if it has any.
    fn doc() -> Option<SectionDoc> {
        None
    }
}

/// What the reference of config keys says of a section.
pub struct SectionDoc {
    /// The section's type, which several keys may share.
    pub name: &'static str,
    pub defaults: Value,
    pub keys: Vec<KeyDoc>,
}

/// What the reference says of one key.
pub struct KeyDoc {
    pub name: &'static str,
    pub comment: &'static str,
    pub shape: Shape,
    pub section: Option<SectionDoc>,
}

/// The keys of a section, each with its shape.
pub type Fields = &'static [(&'static str, fn() -> Shape)];

/// The kind of value that a config key takes.
#[derive(Clone, Copy)]
pub enum Shape {
    Text,
    /// The spellings of each choice.
    Choice(&'static [&'static [&'static str]]),
    Flag,
    Number,
    List,
    /// Names of the user's choosing, each with a value of this shape.
    Map(fn() -> Shape),
    Section(Fields),
    /// Any YAML.
    Free,
}

impl Shape {
    pub fn fields(self) -> Fields {
        if let Self::Section(fields) = self { fields } else { &[] }
    }

    /// If this is a choice and `word` is not one of its spellings, lists the words to choose from.
    pub fn choices_lacking(self, word: &str) -> Option<String> {
        let Self::Choice(choices) = self else { return None };
        let known = choices.concat().contains(&word.trim().to_lowercase().as_str());
        let shown: Vec<_> = choices.iter().map(|words| format!("`{}`", words[0])).collect();
        (!known).then(|| shown.join(" or "))
    }

    pub fn field(self, name: &str) -> Option<Self> {
        match self {
            Self::Map(value) => Some(value()),
            Self::Free => Some(Self::Free),
            _ => self.fields().iter().find(|field| field.0 == name).map(|field| field.1()),
        }
    }
}

/// Declares structs that are sections. Each key needs a comment. A field after `;` is no key.
macro_rules! sections {
    ($($section:ident {
        $($(#[doc = $doc:literal])+ $key:ident: $type:ty $([$least:literal..])? $(= $default:expr)?,)*
        $(; $extra:ident: $extra_type:ty)?
    })*) => {$(
        #[doc = concat!("The `", stringify!($section), "` keys of `config.yaml`.")]
        #[derive(Clone, PartialEq)]
        pub struct $section {
            $($(#[doc = $doc])+ pub $key: $type,)*
            $(pub $extra: $extra_type,)?
        }

        impl Default for $section {
            fn default() -> Self {
                Self {
                    $($key: sections!(@default $($default)?),)*
                    $($extra: Default::default(),)?
                }
            }
        }

        /// Shows no values, since they may be secret.
        impl std::fmt::Debug for $section {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($section)).finish_non_exhaustive()
            }
        }

        impl $crate::config::schema::Setting for $section {
            fn shape() -> $crate::config::schema::Shape {
                $crate::config::schema::Shape::Section(&[$((stringify!($key), <$type>::shape)),*])
            }

            fn read(&mut self, node: &$crate::config::yaml::Node) -> Result<(), $crate::config::ConfigError> {
                $crate::config::schema::read_entries(node, |key, value| match key {
                    $(stringify!($key) if !$crate::config::schema::is_empty(<$type>::shape(), value) => {
                        self.$key.read(value)?;
                        $(self.$key = self.$key.max($least);)?
                        Ok(())
                    })*
                    _ => Ok(()),
                })
            }

            fn to_json(&self) -> serde_json::Value {
                [$((stringify!($key), self.$key.to_json())),*].into_iter().collect()
            }

            // Only the generator of the reference calls this, so the programs need not compile it.
            #[inline]
            fn doc() -> Option<$crate::config::schema::SectionDoc> {
                let keys = vec![$($crate::config::schema::KeyDoc {
                    name: stringify!($key),
                    comment: concat!($($doc),+),
                    shape: <$type>::shape(),
                    section: <$type>::doc(),
                }),*];
                let defaults = Self::default().to_json();
                Some($crate::config::schema::SectionDoc { name: stringify!($section), defaults, keys })
            }
        }
    )*};
    (@default) => { Default::default() };
    (@default $default:expr) => { $default };
}

/// Declares enums that are written as a word. The first variant is the default, also for an unknown
/// word, so it must be the safest. The first spelling of each is the one shown.
macro_rules! choice {
    ($($name:ident {
        $first:ident: $first_word:literal $(| $first_other:literal)*
        $(, $variant:ident: $word:literal $(| $other:literal)*)*
    })*) => {$(
        #[doc = concat!("A config value that is one of a few words; the default is `", $first_word, "`.")]
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub enum $name {
            #[default]
            $first,
            $($variant,)*
        }

        impl $name {
            pub fn as_str(self) -> &'static str {
                match self {
                    Self::$first => $first_word,
                    $(Self::$variant => $word,)*
                }
            }
        }

        impl $crate::config::schema::Setting for $name {
            fn shape() -> $crate::config::schema::Shape {
                $crate::config::schema::Shape::Choice(&[
                    &[$first_word $(, $first_other)*] $(, &[$word $(, $other)*])*
                ])
            }

            fn read(&mut self, node: &$crate::config::yaml::Node) -> Result<(), $crate::config::ConfigError> {
                let word = $crate::config::schema::scalar(node, "one word", |t| Some(t.to_lowercase()))?;
                *self = match word.as_str() {
                    $($word $(| $other)* => Self::$variant,)*
                    _ => Self::$first,
                };
                Ok(())
            }

            fn to_json(&self) -> serde_json::Value {
                self.as_str().into()
            }
        }
    )*};
}

pub(super) use choice;
pub(super) use sections;

/// Whether a value is blank, or is the `{}` that the Python program writes for some unset scalars.
pub(super) fn is_empty(shape: Shape, node: &Node) -> bool {
    let is_scalar = matches!(shape, Shape::Text | Shape::Choice(_) | Shape::Flag | Shape::Number);
    node.is_blank() || (is_scalar && matches!(&node.kind, NodeKind::Map(map) if map.is_empty()))
}

/// Skips blank values, so that an empty section or `null` leaves the default.
pub(super) fn read_entries(
    node: &Node,
    mut read: impl FnMut(&str, &Node) -> Result<(), ConfigError>,
) -> Result<(), ConfigError> {
    match &node.kind {
        NodeKind::Map(entries) => {
            entries.iter().filter(|entry| !entry.value.is_blank()).try_for_each(|entry| {
                read(&entry.key, &entry.value).map_err(|problem| problem.under(&entry.key))
            })
        }
        NodeKind::List(items) if items.is_empty() => Ok(()),
        _ => Err(ConfigError::at(node.line, "must be a section of indented `key: value` lines")),
    }
}

pub(super) fn scalar<T>(
    node: &Node,
    expected: &str,
    parse: impl FnOnce(&str) -> Option<T>,
) -> Result<T, ConfigError> {
    no_curly_quotes(node)?;
    let value = node.as_text().and_then(|text| parse(text.trim()));
    value.ok_or_else(|| ConfigError::at(node.line, format!("must be {expected}")))
}

/// YAML takes curly quotes as part of the value, so a deny rule between them would match nothing.
fn no_curly_quotes(node: &Node) -> Result<(), ConfigError> {
    match &node.kind {
        NodeKind::Text { text, quoted: false } if text.starts_with(['“', '‘', '„']) => {
            Err(ConfigError::at(node.line, "has curly quotes; type straight ones"))
        }
        NodeKind::List(items) => items.iter().try_for_each(no_curly_quotes),
        _ => Ok(()),
    }
}

pub fn parse_flag(text: &str) -> Option<bool> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" | "y" | "1" => Some(true),
        "false" | "no" | "off" | "n" | "0" => Some(false),
        _ => None,
    }
}

fn parse_number(text: &str) -> Option<f64> {
    text.replace('_', "").parse().ok().filter(|number| (0.0..=MAX_NUMBER).contains(number))
}

/// Leaves room to add to any setting, as a size or as seconds from now, without overflow.
const MAX_NUMBER: f64 = 4e9;

impl Setting for bool {
    fn shape() -> Shape {
        Shape::Flag
    }

    fn read(&mut self, node: &Node) -> Result<(), ConfigError> {
        scalar(node, "true or false", parse_flag).map(|flag| *self = flag)
    }

    fn to_json(&self) -> Value {
        (*self).into()
    }
}

impl Setting for f64 {
    fn shape() -> Shape {
        Shape::Number
    }

    fn read(&mut self, node: &Node) -> Result<(), ConfigError> {
        scalar(node, "a number from 0 to 4000000000", parse_number).map(|number| *self = number)
    }

    fn to_json(&self) -> Value {
        if self.fract() == 0.0 { (*self as u64).into() } else { (*self).into() }
    }
}

macro_rules! whole_numbers {
    ($($type:ty),*) => {$(
        impl Setting for $type {
            fn shape() -> Shape {
                Shape::Number
            }

            fn read(&mut self, node: &Node) -> Result<(), ConfigError> {
                let whole = |text: &str| parse_number(text).filter(|number| number.fract() == 0.0);
                *self = scalar(node, "a whole number from 0 to 4000000000", whole)? as $type;
                Ok(())
            }

            fn to_json(&self) -> Value {
                (*self).into()
            }
        }
    )*};
}

whole_numbers!(u32, u64, usize);

impl Setting for String {
    fn shape() -> Shape {
        Shape::Text
    }

    fn read(&mut self, node: &Node) -> Result<(), ConfigError> {
        scalar(node, "one value, not a list or a section", |text| Some(text.to_owned()))
            .map(|text| *self = text)
    }

    fn to_json(&self) -> Value {
        self.as_str().into()
    }
}

impl<T: Setting + Default> Setting for Option<T> {
    fn shape() -> Shape {
        T::shape()
    }

    fn read(&mut self, node: &Node) -> Result<(), ConfigError> {
        self.get_or_insert_default().read(node)
    }

    fn to_json(&self) -> Value {
        self.as_ref().map_or(Value::Null, T::to_json)
    }
}

impl Setting for Vec<String> {
    fn shape() -> Shape {
        Shape::List
    }

    /// Also takes `a, b` and `"[a, b]"`; the Python program's `config set` stores the latter.
    fn read(&mut self, node: &Node) -> Result<(), ConfigError> {
        no_curly_quotes(node)?;
        let not_a_list =
            |line| ConfigError::at(line, "must be a list; quote an item that holds `: `");
        let quoted = node.as_text().and_then(|text| yaml::parse_value(text).ok());
        let quoted = quoted.filter(|parsed| matches!(parsed.kind, NodeKind::List(_)));
        let items: Vec<&str> = match &quoted.as_ref().unwrap_or(node).kind {
            NodeKind::List(items) => {
                let items = items.iter().filter(|item| !item.is_blank());
                let line = |item: &Node| if quoted.is_some() { node.line } else { item.line };
                let texts = items.map(|item| item.as_text().ok_or_else(|| not_a_list(line(item))));
                texts.collect::<Result<_, _>>()?
            }
            NodeKind::Text { text, .. } => text.split([',', '\n']).collect(),
            NodeKind::Map(entries) if entries.is_empty() => Vec::new(),
            NodeKind::Map(_) => return Err(not_a_list(node.line)),
        };
        let items = items.into_iter().map(str::trim).filter(|item| !item.is_empty());
        *self = items.map(str::to_owned).collect();
        Ok(())
    }

    fn to_json(&self) -> Value {
        self.as_slice().into()
    }
}

impl<T: Setting + Default> Setting for BTreeMap<String, T> {
    fn shape() -> Shape {
        Shape::Map(T::shape)
    }

    fn read(&mut self, node: &Node) -> Result<(), ConfigError> {
        read_entries(node, |key, value| match is_empty(T::shape(), value) {
            true => Ok(()),
            false => self.entry(key.to_owned()).or_default().read(value),
        })
    }

    fn to_json(&self) -> Value {
        self.iter().map(|(key, value)| (key.as_str(), value.to_json())).collect()
    }

    fn doc() -> Option<SectionDoc> {
        T::doc()
    }
}
