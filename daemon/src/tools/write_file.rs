//! `write_file`: makes or replaces a whole file.

use anyhow::{Result, ensure};
use async_trait::async_trait;
use serde_json::{Value, json};

use super::file_access::{absolute, inspect};
use super::{Arguments, Context, Outcome, Tool, draft};
use crate::backend::files::Kind;

const BOM: &str = "\u{feff}";

pub struct WriteFile;

#[async_trait]
impl Tool for WriteFile {
    fn name(&self) -> &'static str {
        "write_file"
    }

    fn description(&self) -> &'static str {
        "Create or overwrite a whole file, making its folders. Use patch to change part of one."
    }

    fn parameters(&self) -> Value {
        json!({"type": "object", "required": ["path", "content"], "properties": {
            "path": {"type": "string"},
            "content": {"type": "string"},
        }})
    }

    fn preview(&self, arguments: &Arguments) -> String {
        arguments.text("path").to_owned()
    }

    async fn run(&self, cx: &Context<'_>, arguments: Arguments) -> Result<Outcome> {
        ensure!(!arguments.text("path").ends_with('/'), "the path names a folder, not a file");
        let path = absolute(cx, arguments.text("path"))?;
        let content = arguments.text("content").to_owned();
        let heading = format!("write_file {}", path.display());
        let description = || format!("{heading}\n{}", arguments.text("content"));
        draft::edit(cx, vec![path.clone()], description, move |draft| {
            let old = draft.read(&path).unwrap_or_default();
            let converted = in_the_manner_of(&old, &content);
            let kept_manner = converted.len() != content.len();
            let bytes_written = converted.len();
            let path = draft.write(&path, converted.into_bytes())?;
            let folder = inspect(draft.files, path.parent().unwrap_or(&path))?;
            let mut result = json!({
                "bytes_written": bytes_written,
                "dirs_created": folder.kind == Kind::Missing,
                "resolved_path": path.to_string_lossy(),
                "files_modified": [path.to_string_lossy()],
            });
            if kept_manner {
                result["note"] = "The file keeps its CRLF line ends or byte order mark.".into();
            }
            Ok(result)
        })
        .await
    }
}

/// `read_file` shows neither CRLF nor a byte order mark, so a model cannot know to write them back.
fn in_the_manner_of(old: &[u8], content: &str) -> String {
    let crlf = memchr::memmem::find_iter(old, "\r\n").count();
    let crlf = crlf * 2 > memchr::memchr_iter(b'\n', old).count() && !content.contains('\r');
    let bom = old.starts_with(BOM.as_bytes()) && !content.is_empty() && !content.starts_with(BOM);
    let body = if crlf { &content.replace('\n', "\r\n") } else { content };
    [if bom { BOM } else { "" }, body].concat()
}
