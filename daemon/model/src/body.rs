//! The JSON of a request. It borrows from the history, which is long and sent at every step.

use std::borrow::Cow;

use serde::ser::SerializeSeq;
use serde::{Serialize, Serializer};
use serde_json::Value;
use serde_json::value::RawValue;

/// A JSON value whose strings may be borrowed.
pub enum Json<'a> {
    Text(Cow<'a, str>),
    /// JSON text that is written unchanged.
    Raw(&'a RawValue),
    Value(&'a Value),
    OwnedValue(Box<Value>),
    List(Vec<Json<'a>>),
    /// A list whose items are made as they are written, so that a history is never held as a tree.
    LazyList(Box<dyn Fn(Push) + 'a>),
    Object(Vec<(&'a str, Json<'a>)>),
}

/// Takes the next item of a [`Json::LazyList`].
pub type Push<'a> = &'a mut dyn FnMut(Json);

macro_rules! object {
    ($($name:literal: $value:expr),* $(,)?) => {
        $crate::body::Json::Object(vec![$(($name, $value.into())),*])
    };
}
pub(super) use object;

impl<'a> Json<'a> {
    pub fn lazy_list(items: impl Fn(Push) + 'a) -> Self {
        Self::LazyList(Box::new(items))
    }

    /// Adds a field to an object, if there is a value for it.
    pub fn with(mut self, name: &'a str, value: Option<impl Into<Self>>) -> Self {
        if let Some(value) = value {
            self.set(name, value);
        }
        self
    }

    /// Adds a list, unless it is empty: servers refuse that.
    pub fn with_list(self, name: &'a str, items: impl IntoIterator<Item = Self>) -> Self {
        self.with(name, Some(Vec::from_iter(items)).filter(|items| !items.is_empty()))
    }

    pub fn with_fields_of(mut self, object: &'a Value) -> Self {
        object.as_object().into_iter().flatten().for_each(|(name, value)| self.set(name, value));
        self
    }

    pub fn set(&mut self, name: &'a str, value: impl Into<Self>) {
        if let Self::Object(fields) = self {
            fields.push((name, value.into()));
        }
    }

    /// Lays a value over a field: objects are merged, null removes the field, and anything else
    /// replaces it.
    pub fn overlay(&mut self, name: &'a str, value: &'a Value) {
        let Self::Object(fields) = self else { return };
        match (fields.iter_mut().find(|field| field.0 == name), value) {
            (_, Value::Null) => fields.retain(|field| field.0 != name),
            (Some((_, ours @ Self::Object(_))), Value::Object(theirs)) => {
                theirs.iter().for_each(|(name, value)| ours.overlay(name, value));
            }
            (Some((_, ours)), _) => *ours = value.into(),
            // A new field goes in front, so that the history stays at the end of the request.
            (None, _) => fields.insert(0, (name, value.into())),
        }
    }

    /// A call's arguments, where a dialect wants the object and not its text.
    pub fn arguments(text: &'a str) -> Self {
        let raw = serde_json::from_str::<&RawValue>(text).ok();
        raw.filter(|raw| raw.get().starts_with('{')).map_or(object! {}, Self::Raw)
    }
}

impl Serialize for Json<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Text(text) => text.serialize(serializer),
            Self::Raw(raw) => raw.serialize(serializer),
            Self::Value(value) => value.serialize(serializer),
            Self::OwnedValue(value) => value.serialize(serializer),
            Self::List(items) => items.serialize(serializer),
            Self::LazyList(items) => {
                let (mut list, mut written) = (serializer.serialize_seq(None)?, Ok(()));
                items(&mut |item| {
                    if written.is_ok() {
                        written = list.serialize_element(&item);
                    }
                });
                written.and_then(|()| list.end())
            }
            Self::Object(fields) => serializer.collect_map(fields.iter().map(|(k, v)| (k, v))),
        }
    }
}

macro_rules! conversions {
    ($($type:ty => $convert:expr,)*) => {$(
        impl<'a> From<$type> for Json<'a> {
            fn from(value: $type) -> Self {
                $convert(value)
            }
        }
    )*};
}

conversions! {
    &'a str => |text| Json::Text(Cow::Borrowed(text)),
    &'a String => |text: &'a String| Json::Text(Cow::Borrowed(text.as_str())),
    String => |text| Json::Text(Cow::Owned(text)),
    Cow<'a, str> => Json::Text,
    &'a RawValue => Json::Raw,
    &'a Value => Json::Value,
    Value => |value| Json::OwnedValue(Box::new(value)),
    bool => |flag| Json::from(Value::Bool(flag)),
    u64 => |number| Json::from(Value::from(number)),
    Vec<Json<'a>> => Json::List,
}
