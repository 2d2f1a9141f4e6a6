//! `patch`: replaces text in one file, or applies a V4A patch to several.

mod hunks;
mod indent;
mod lines;
#[cfg(test)]
mod properties;
mod replace;
mod text;
mod v4a;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use async_trait::async_trait;
use serde::Deserialize;
use serde_json::{Value, json};
use similar::TextDiff;

use self::v4a::{Action, Section};
use super::draft::{self, Draft, Edit};
use super::file_access::absolute;
use super::{Arguments, Context, Outcome, Tool};
use crate::json_text::json_head;

/// The model wrote the change, and needs only enough of it back to see where it landed.
const LONGEST_DIFF: usize = 12_000;
const DIFF_TIME: Duration = Duration::from_millis(200);

pub struct Patch;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Request {
    mode: String,
    path: Option<String>,
    old_string: Option<String>,
    new_string: Option<String>,
    replace_all: bool,
    patch: String,
}

#[async_trait]
impl Tool for Patch {
    fn name(&self) -> &'static str {
        "patch"
    }

    fn description(&self) -> &'static str {
        "Edit files; all of a call applies or none. Swap old_string for new_string in path, or \
         give patch:\n*** Begin Patch\n*** Update File: a.py\n\
         @@ def enclosing():\n context\n-old\n+new\n*** Add File: b.py\n+line\n\
         *** Delete File: c.py\n*** Move File: d.py -> e.py\n*** End Patch"
    }

    fn parameters(&self) -> Value {
        json!({"type": "object", "properties": {
            "mode": {"type": "string", "enum": ["replace", "patch"], "unlisted": true},
            "path": {"type": "string"},
            "old_string": {"type": "string", "description": "Must occur once, unless replace_all"},
            "new_string": {"type": "string"},
            "replace_all": {"type": "boolean"},
            "patch": {"type": "string"},
        }})
    }

    fn preview(&self, arguments: &Arguments) -> String {
        let Ok(sections) = v4a::parse(arguments.text("patch")) else {
            return arguments.text("path").to_owned();
        };
        sections.iter().map(|section| section.path.as_str()).collect::<Vec<_>>().join(", ")
    }

    async fn run(&self, cx: &Context<'_>, arguments: Arguments) -> Result<Outcome> {
        let request: Request = arguments.parse()?;
        let no_old_string = request.old_string.as_deref().is_none_or(str::is_empty);
        if request.mode == "patch" || (no_old_string && !request.patch.is_empty()) {
            return apply_patch(cx, &request.patch).await;
        }
        let (Some(path), Some(old), Some(new)) =
            (request.path, request.old_string, request.new_string)
        else {
            bail!("give path, old_string and new_string (\"\" deletes), or mode=patch and patch");
        };
        let path = absolute(cx, &path)?;
        let description = format!("patch {}\nreplace:\n{old}\nwith:\n{new}", path.display());
        let (paths, cwd) = (vec![path.clone()], cx.cwd());
        let work = move |draft: &mut Draft<'_>| {
            let content = replace::apply(&text_of(draft, &path)?, &old, &new, request.replace_all);
            let path = draft.write(&path, content.with_context(|| path.display().to_string())?)?;
            let mut result = report(draft, &cwd);
            result["resolved_path"] = path.to_string_lossy().into();
            Ok(result)
        };
        draft::edit(cx, paths, || description, work).await
    }
}

async fn apply_patch(cx: &Context<'_>, patch: &str) -> Result<Outcome> {
    let mut steps = Vec::new();
    for Section { path, move_to, action } in v4a::parse(patch).context("nothing was changed")? {
        let move_to = move_to.map(|to| absolute(cx, &to)).transpose()?;
        steps.push((absolute(cx, &path)?, move_to, action));
    }
    let paths = steps.iter().flat_map(|(path, to, _)| [Some(path.clone()), to.clone()]);
    let paths: Vec<PathBuf> = paths.flatten().collect();
    let cwd = cx.cwd();
    let work = move |draft: &mut Draft<'_>| {
        for (path, move_to, action) in steps {
            carry_out(draft, &path, move_to.as_deref(), action)?;
        }
        ensure!(draft.edits.iter().any(Edit::changes_anything), "the files are like this already");
        Ok(report(draft, &cwd))
    };
    draft::edit(cx, paths, || format!("patch\n{patch}"), work).await
}

fn carry_out(draft: &mut Draft<'_>, path: &Path, to: Option<&Path>, action: Action) -> Result<()> {
    let content = match action {
        Action::Delete => return draft.remove(path),
        Action::Add(content) => {
            let taken = draft.exists(path)?;
            ensure!(!taken, "{} exists already; use Update File or write_file", path.display());
            content.into_bytes()
        }
        Action::Update(hunks) if hunks.is_empty() => draft.read(path)?,
        Action::Update(hunks) => hunks::apply(&text_of(draft, path)?, &hunks)
            .with_context(|| path.display().to_string())?,
    };
    match to.filter(|to| *to != path) {
        Some(to) => draft.rename(path, to, content),
        None => draft.write(path, content).map(drop),
    }
}

fn text_of(draft: &Draft<'_>, path: &Path) -> Result<Vec<u8>> {
    let content = draft.read(path)?;
    ensure!(!is_binary(&content), "{} is binary or UTF-16, not UTF-8 text", path.display());
    Ok(content)
}

fn is_binary(content: &[u8]) -> bool {
    memchr::memchr(0, &content[..content.len().min(32 << 10)]).is_some()
}

fn report(draft: &Draft<'_>, cwd: &Path) -> Value {
    let edits = || draft.edits.iter().filter(|edit| edit.changes_anything());
    let mut diff = String::new();
    for edit in edits() {
        if diff.len() <= LONGEST_DIFF {
            diff.push_str(&draft.masker.mask(&diff_of(edit, cwd)));
        }
    }
    let kept = json_head(&diff, LONGEST_DIFF).len();
    if kept < diff.len() {
        diff.replace_range(kept.., "\n[the diff is cut here; all of the change was made]\n");
    }
    let mut result = json!({"success": true, "diff": diff});
    for (key, before, after) in [
        ("files_modified", true, true),
        ("files_created", false, true),
        ("files_deleted", true, false),
    ] {
        let of_this_kind =
            edits().filter(|edit| (edit.existed, edit.new.is_some()) == (before, after));
        let paths: Vec<_> = of_this_kind.map(|edit| edit.path.to_string_lossy()).collect();
        if !paths.is_empty() {
            result[key] = paths.into();
        }
    }
    result
}

fn diff_of(edit: &Edit, cwd: &Path) -> String {
    let name = edit.path.strip_prefix(cwd).unwrap_or(&edit.path).to_string_lossy();
    let label = |side: &str, present: bool| match present {
        true => format!("{side}/{}", name.trim_start_matches('/')),
        false => "/dev/null".to_owned(),
    };
    let sides = [&edit.old, &edit.new].map(|side| side.as_deref().unwrap_or_default());
    if sides.iter().any(|side| is_binary(side)) {
        return format!("Binary file {name} differs\n");
    }
    let [old, new] = sides.map(|side| String::from_utf8_lossy(side).replace("\r\n", "\n"));
    let diff = TextDiff::configure().timeout(DIFF_TIME).diff_lines(&old, &new);
    diff.unified_diff()
        .header(&label("a", edit.existed), &label("b", edit.new.is_some()))
        .to_string()
}
