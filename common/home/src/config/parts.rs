//! Splitting a dotted key, in which a name of the user's choosing may have dots of its own.

use super::Config;
use super::schema::{Setting, Shape};

/// `pricing.gpt-4.1.input` has three parts. A part in double quotes is taken as it is.
pub fn parts(key: &str) -> Vec<&str> {
    let (mut parts, mut shape, mut rest) = (Vec::new(), Some(Config::shape()), Some(key));
    while let Some(text) = rest {
        let name;
        (name, rest) = quoted(text).unwrap_or_else(|| match shape {
            Some(Shape::Map(value)) if matches!(value(), Shape::Text) => (text, None),
            // Servers and providers may have fields that we do not know, so a dot ends their names.
            Some(Shape::Map(value)) if parts == ["pricing"] => match text.rsplit_once('.') {
                Some((name, field)) if value().field(field).is_some() => (name, Some(field)),
                _ => (text, None),
            },
            _ => text.split_once('.').map_or((text, None), |(name, rest)| (name, Some(rest))),
        });
        shape = shape.and_then(|shape| shape.field(name));
        parts.push(name);
    }
    parts
}

fn quoted(text: &str) -> Option<(&str, Option<&str>)> {
    match text.strip_prefix('"')?.split_once('"')? {
        (name, "") => Some((name, None)),
        (name, rest) => Some((name, Some(rest.strip_prefix('.')?))),
    }
}
