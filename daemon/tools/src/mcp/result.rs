//! What a model gets of a server's content: each part once, and images as images.

use std::collections::HashSet;

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use hermes_core::tool::Output;
use hermes_proto::image::Image;
use hermes_proto::text::one_line;
use serde_json::{Value, json};

/// A structured result's string from this length on is not sent again if the content has it.
const LONG_BYTES: usize = 200;
/// Bounds the time for finding a structured result's strings within the text.
const MAX_SEARCHED_BYTES: usize = 64 << 20;

/// The parts of a result, a resource or a prompt, as text with images beside it.
pub struct Content {
    pub text: String,
    pub images: Vec<Image>,
}

impl Content {
    /// An image is only named where none can be taken, as in a script.
    pub fn of(parts: &[Value], takes_images: bool) -> Self {
        let mut images = Vec::new();
        let texts = parts.iter().map(|part| {
            let inner = part.get("resource").unwrap_or(part);
            let field = |name: &str| inner[name].as_str();
            let kind = part["type"].as_str().unwrap_or("content");
            if let Some(text) = field("text") {
                return text.to_owned();
            }
            let Some(data) = field("data").or(field("blob")) else {
                return match (field("name"), field("uri")) {
                    (name, Some(uri)) => format!("[{}]({uri})", name.unwrap_or(uri)),
                    _ => part.to_string(),
                };
            };
            let media_type = one_line(field("mimeType").unwrap_or("unknown"), 80);
            let shown = match decoded(data) {
                Ok(bytes) if kind == "image" || media_type.starts_with("image/") => {
                    attach(&bytes, &mut images, takes_images)
                        .map(|name| format!("[{name}, of type {media_type}, is attached]"))
                        .or_else(|error| as_text(bytes).or(Err(error)))
                }
                bytes => bytes.and_then(as_text),
            };
            shown.unwrap_or_else(|why| format!("[{kind} of type {media_type}, not shown: {why}]"))
        });
        Self { text: Vec::from_iter(texts).join("\n"), images }
    }
}

fn decoded(data: &str) -> Result<Vec<u8>> {
    let data = data.rsplit(";base64,").next().unwrap_or(data).replace(['\n', '\r'], "");
    STANDARD_NO_PAD.decode(data.trim_end_matches('=')).ok().context("its data is not base64")
}

fn as_text(bytes: Vec<u8>) -> Result<String> {
    let length = bytes.len();
    let text = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
    text.with_context(|| format!("{length} bytes that are not text"))
}

fn attach(bytes: &[u8], images: &mut Vec<Image>, takes_images: bool) -> Result<String> {
    ensure!(takes_images, "only a direct call of a tool brings images");
    let name = format!("image {}", images.len() + 1);
    images.push(Image::read(&name, bytes)?);
    let fits = Image::check_amount(images).is_ok();
    images.truncate(images.len() - usize::from(!fits));
    ensure!(fits, "a result may have 10 images, of 7.5 MB together");
    Ok(name)
}

/// The result of `tools/call`. A script gets all of the structured form, which it computes with.
pub fn of_call(mut answer: Value, is_for_script: bool) -> Output {
    let structured = answer.get_mut("structuredContent").map(Value::take);
    let parts = answer["content"].as_array().map_or(&[][..], Vec::as_slice);
    let Content { text, images } = Content::of(parts, !is_for_script);
    let structured = structured.filter(|it| !it.is_null()).and_then(|mut structured| {
        let is_new = is_for_script || Shown::new(parts, &text).trim(&mut structured);
        (is_new || text.is_empty()).then_some(structured)
    });
    let output = match (answer["isError"] == true, structured) {
        (true, None) if text.is_empty() => Output::error("the tool failed"),
        (true, None) => Output::error(text),
        (true, Some(structured)) => Output::error(format!("{text}\n{structured}").trim_start()),
        (false, None) => Output::json(&json!({ "result": text })),
        (false, Some(it)) => Output::json(&json!({"result": text, "structuredContent": it})),
    };
    Output { images, ..output }
}

/// The values that the content holds, which servers are asked to repeat in the structured form.
struct Shown<'a> {
    text: &'a str,
    /// The parts' own strings, such as their whole texts and their data.
    whole: HashSet<String>,
    /// The text's words, and its values where it is JSON.
    values: HashSet<String>,
    searched_bytes: usize,
}

impl<'a> Shown<'a> {
    fn new(parts: &[Value], text: &'a str) -> Self {
        let (mut whole, mut values) = (HashSet::new(), HashSet::new());
        for part in parts {
            collect(part, &mut whole);
            let parsed = part["text"].as_str().and_then(|text| serde_json::from_str(text).ok());
            collect(&parsed.unwrap_or_default(), &mut values);
        }
        values.extend(text.split_whitespace().map(str::to_owned));
        Self { text, whole, values, searched_bytes: 0 }
    }

    /// Takes the long repeats out of `value`, and says whether it holds anything new.
    fn trim(&mut self, value: &mut Value) -> bool {
        match value {
            Value::Null => false,
            Value::Array(items) => {
                items.iter_mut().map(|it| u32::from(self.trim(it))).sum::<u32>() > 0
            }
            Value::Object(fields) => {
                fields.values_mut().map(|it| u32::from(self.trim(it))).sum::<u32>() > 0
            }
            Value::String(string) => {
                let is_long = string.len() >= LONG_BYTES;
                let is_shown = self.whole.contains(string)
                    || self.values.contains(string)
                    || (string.contains(' ') || is_long) && self.is_in_text(string);
                if is_shown && (is_long || (string == self.text && !string.is_empty())) {
                    *string = "[as in the result]".into();
                }
                !is_shown
            }
            other => ![&self.values, &self.whole].iter().any(|it| it.contains(&other.to_string())),
        }
    }

    fn is_in_text(&mut self, string: &str) -> bool {
        self.searched_bytes += self.text.len();
        self.searched_bytes <= MAX_SEARCHED_BYTES && self.text.contains(string)
    }
}

fn collect(value: &Value, into: &mut HashSet<String>) {
    match value {
        Value::Array(items) => items.iter().for_each(|item| collect(item, into)),
        Value::Object(fields) => fields.values().for_each(|field| collect(field, into)),
        Value::String(string) => _ = into.insert(string.clone()),
        other => _ = into.insert(other.to_string()),
    }
}
