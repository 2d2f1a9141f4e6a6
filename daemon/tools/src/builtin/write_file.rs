//! `write_file`: makes or replaces a whole file.

use std::collections::{HashMap, VecDeque};

use anyhow::{Result, ensure};
use async_trait::async_trait;
use encoding_rs::{Encoding, UTF_8};
use hermes_backend::files::FileKind;
use serde_json::{Value, json};

use crate::files::access::{absolute, inspect};
use crate::files::encoding::{self, is_utf16};
use crate::files::{draft, numbered};
use crate::{Arguments, Context, Tool, ToolOutcome};

const BOM: &str = "\u{feff}";

/// The `write_file` tool.
pub struct WriteFile;

#[async_trait]
impl Tool for WriteFile {
    fn name(&self) -> &'static str {
        "write_file"
    }

    fn description(&self) -> &'static str {
        "Create a file and its folders, or replace one that you have read whole. Use patch to change part of one."
    }

    fn parameters(&self) -> Value {
        json!({"type": "object", "required": ["path", "content"], "properties": {
            "path": {"type": "string"},
            "content": {"type": "string"},
            "encoding": {"type": "string"},
        }})
    }

    fn preview(&self, arguments: &Arguments) -> String {
        arguments.text("path").to_owned()
    }

    async fn run(&self, cx: &Context<'_>, arguments: Arguments) -> Result<ToolOutcome> {
        ensure!(!arguments.text("path").ends_with('/'), "the path names a folder, not a file");
        let path = absolute(cx, arguments.text("path"))?;
        let content = arguments.text("content").to_owned();
        let named = encoding::named(arguments.text("encoding"))?;
        numbered::refuse_if_read(cx, &content).await?;
        let heading = format!("write_file {}", path.display());
        let description = || format!("{heading}\n{}", arguments.text("content"));
        draft::edit(cx, vec![path.clone()], description, move |draft| {
            let old = draft.read(&path).unwrap_or_default();
            let known = named.or(draft.known_encoding(&path)?);
            let encoding = match named {
                // A name converts the file, but `utf-16` alone does not say which byte comes first.
                Some(named) if !is_utf16(named) || !is_utf16(encoding::of(&old, None)) => named,
                _ => encoding::of(&old, known),
            };
            let was = encoding::of(&old, draft.known_encoding(&path)?.or(named));
            let (old_text, lossy) = was.decode_without_bom_handling(&old);
            ensure!(
                !lossy || named.is_some() || encoding::is_binary(&old, None),
                "{} is not {}. Use patch, which keeps its other bytes, or read and write it and {}",
                path.display(),
                was.name(),
                encoding::ADVICE
            );
            let is_table = old_text.lines().next().is_none_or(|first| first.contains('|'));
            ensure!(is_table || !numbered::is_numbered(&content), numbered::REFUSAL);
            let content =
                String::from_utf8(draft.unmask(old_text.as_bytes(), content.as_bytes())?)?;
            let converted = with_line_ends_and_bom_of(&old_text, &content, encoding, was);
            let kept_format = converted.len() != content.len();
            let bytes = encoding::encode(&converted, encoding)?;
            let bytes_written = bytes.len();
            let path = draft.replace(&path, bytes, known.map(|_| encoding))?;
            let folder = inspect(draft.files, path.parent().unwrap_or(&path))?;
            let mut result = json!({
                "bytes_written": bytes_written,
                "dirs_created": folder.kind == FileKind::Missing,
                "resolved_path": path.to_string_lossy(),
                "files_modified": [path.to_string_lossy()],
            });
            if kept_format {
                result["note"] = "The file keeps its CRLF line ends or byte order mark.".into();
            }
            if encoding != UTF_8 {
                result["encoding"] = encoding.name().into();
            }
            Ok(result)
        })
        .await
    }
}

/// `read_file` shows neither CRLF nor a byte order mark, so a model cannot know to write them back.
fn with_line_ends_and_bom_of(
    old: &str,
    content: &str,
    encoding: &Encoding,
    was: &Encoding,
) -> String {
    let is_unicode = encoding == UTF_8 || is_utf16(encoding);
    let marked = match encoding == was && !old.is_empty() {
        true => old.starts_with(BOM) && is_unicode,
        false => is_utf16(encoding),
    };
    let bom = if marked && !content.is_empty() && !content.starts_with(BOM) { BOM } else { "" };
    let crlf = old.matches("\r\n").count();
    if crlf == 0 || content.contains("\r\n") {
        return [bom, content].concat();
    }
    // Where the file mixes both kinds, a line that stays keeps its own.
    let mut ends: HashMap<&str, VecDeque<&str>> = HashMap::new();
    for (text, end) in old.trim_start_matches(BOM).split_inclusive('\n').map(split_end) {
        ends.entry(text).or_default().extend(Some(end).filter(|end| !end.is_empty()));
    }
    let usual = if crlf * 2 > old.matches('\n').count() { "\r\n" } else { "\n" };
    let lines = content.split_inclusive('\n').map(split_end).flat_map(|(text, end)| {
        let own = ends.get_mut(text).and_then(VecDeque::pop_front);
        [text, if end.is_empty() { "" } else { own.unwrap_or(usual) }]
    });
    [bom].into_iter().chain(lines).collect()
}

fn split_end(line: &str) -> (&str, &str) {
    line.split_at(line.strip_suffix("\r\n").or(line.strip_suffix('\n')).unwrap_or(line).len())
}
