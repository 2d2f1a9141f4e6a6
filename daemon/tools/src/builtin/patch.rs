//! `patch`: replaces text in one file, or applies a V4A patch to several.

mod hunks;
mod indent;
mod lines;
mod loose;
mod miss;
#[cfg(test)]
mod properties;
mod recent;
mod replace;
mod text;
pub(crate) mod v4a;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use async_trait::async_trait;
use encoding_rs::{Encoding, UTF_8};
use hermes_core::json_text::json_head;
use hermes_core::tool::Output;
use hermes_home::secrets::{MASK_START, Masker};
use serde::Deserialize;
use serde_json::{Value, json};
use similar::TextDiff;

use self::miss::Miss;
use self::v4a::{FileAction, FileSection};
use crate::files::access::absolute;
use crate::files::draft::{self, Draft, DraftEdit};
use crate::files::{encoding, numbered};
use crate::{Arguments, Context, Tool, ToolOutcome};

/// The model wrote the change, and needs only enough of it back to see where it landed.
const MAX_DIFF_BYTES: usize = 12_000;
const DIFF_TIMEOUT: Duration = Duration::from_millis(200);

/// The encoding that the model named, if it did.
type NamedEncoding = Option<&'static Encoding>;

/// The `patch` tool.
pub struct Patch;

#[derive(Default, Deserialize, Hash)]
#[serde(default)]
struct Request {
    mode: String,
    path: Option<String>,
    old_string: Option<String>,
    new_string: Option<String>,
    replace_all: bool,
    patch: String,
    encoding: String,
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
            "encoding": {"type": "string"},
        }})
    }

    fn preview(&self, arguments: &Arguments) -> String {
        let Ok(sections) = v4a::parse(arguments.text("patch")) else {
            return arguments.text("path").to_owned();
        };
        sections.iter().map(|section| section.path.as_str()).collect::<Vec<_>>().join(", ")
    }

    async fn run(&self, cx: &Context<'_>, arguments: Arguments) -> Result<ToolOutcome> {
        let request: Request = arguments.parse()?;
        let mut hasher = DefaultHasher::new();
        (cx.cwd(), &request).hash(&mut hasher);
        let hash = hasher.finish();
        let outcome = edit(cx, request).await;
        if matches!(&outcome, Ok(ToolOutcome::Done(_))) {
            recent::add(hash);
        }
        outcome.or_else(|mut error| {
            if let Some(miss) = error.downcast_mut::<Miss>().filter(|_| recent::contains(hash)) {
                miss.was_made_before();
            }
            let nearest =
                error.downcast_ref().and_then(|miss: &Miss| miss.nearest_lines(cx.masker));
            let Some(nearest) = nearest else { return Err(error) };
            let result = json!({"error": format!("{error:#}"), "nearest": nearest});
            Ok(Output::with_verdict(&result, true).into())
        })
    }
}

async fn edit(cx: &Context<'_>, request: Request) -> Result<ToolOutcome> {
    let named = encoding::named(&request.encoding)?;
    let no_old_string = request.old_string.as_deref().is_none_or(str::is_empty);
    if request.mode == "patch" || (no_old_string && !request.patch.is_empty()) {
        return apply_patch(cx, &request.patch, named).await;
    }
    let (Some(path), Some(old), Some(new)) = (request.path, request.old_string, request.new_string)
    else {
        bail!("give path, old_string and new_string (\"\" deletes), or mode=patch and patch");
    };
    let path = absolute(cx, &path)?;
    let description = format!("patch {}\nreplace:\n{old}\nwith:\n{new}", path.display());
    let (paths, cwd) = (vec![path.clone()], cx.cwd());
    let work = move |draft: &mut Draft<'_>| {
        let replace = |text: &[u8]| replace::apply(text, &old, &new, request.replace_all);
        let masked = is_masked(draft, [&*old, &*new].into_iter());
        let (content, encoding) = edited(draft, &path, named, masked, replace)?;
        let path = draft.write(&path, content, encoding)?;
        let mut result = report(draft, &cwd);
        result["resolved_path"] = path.to_string_lossy().into();
        Ok(result)
    };
    draft::edit(cx, paths, || description, work).await
}

async fn apply_patch(cx: &Context<'_>, patch: &str, named: NamedEncoding) -> Result<ToolOutcome> {
    let mut steps = Vec::new();
    for FileSection { path, move_to, action } in v4a::parse(patch).context("nothing was changed")? {
        if let FileAction::Add(content) = &action {
            numbered::refuse_if_read(cx, content).await?;
        }
        let move_to = move_to.map(|to| absolute(cx, &to)).transpose()?;
        steps.push((absolute(cx, &path)?, move_to, action));
    }
    let paths = steps.iter().flat_map(|(path, to, _)| [Some(path.clone()), to.clone()]);
    let paths: Vec<PathBuf> = paths.flatten().collect();
    let cwd = cx.cwd();
    let work = move |draft: &mut Draft<'_>| {
        for (path, move_to, action) in steps {
            execute(draft, &path, move_to.as_deref(), action, named)?;
        }
        ensure!(
            draft.edits.iter().any(DraftEdit::changes_anything),
            "the change is already applied: the files are like this"
        );
        Ok(report(draft, &cwd))
    };
    draft::edit(cx, paths, || format!("patch\n{patch}"), work).await
}

fn execute(
    draft: &mut Draft<'_>,
    path: &Path,
    to: Option<&Path>,
    action: FileAction,
    named: NamedEncoding,
) -> Result<()> {
    let to = to.filter(|to| *to != path);
    let (content, encoding) = match action {
        FileAction::Delete => return draft.remove(path),
        FileAction::Add(content) => {
            let place = to.unwrap_or(path);
            let taken = draft.exists(place)?;
            ensure!(
                !taken || draft.read(place).ok().is_none_or(|held| held != content.as_bytes()),
                "{} exists with this very content, so the change is already applied",
                place.display()
            );
            ensure!(!taken, "{} exists already; use Update File or write_file", place.display());
            let content = draft.unmask_for(place, &content, named)?;
            let content = encoding::encode(&content, named.unwrap_or(UTF_8))?;
            return draft.replace(place, content, named).map(drop);
        }
        FileAction::Update(hunks) if hunks.is_empty() => (draft.read(path)?, named),
        FileAction::Update(hunks) => {
            let lines = hunks.iter().flat_map(|hunk| &hunk.lines);
            let masked = is_masked(draft, lines.map(|(_, line)| &**line));
            edited(draft, path, named, masked, |text| hunks::apply(text, &hunks))?
        }
    };
    match to {
        Some(to) => draft.rename(path, to, content, encoding),
        None => draft.write(path, content, encoding).map(drop),
    }
}

/// A change must not reach into a secret that its author has not seen, unless it spells one out.
fn is_masked<'a>(draft: &Draft<'_>, mut texts: impl Iterator<Item = &'a str> + Clone) -> bool {
    texts.clone().any(|text| text.contains(MASK_START))
        || !texts.any(|text| draft.masker.reveals(text))
}

/// The file's bytes after `change`, which works on UTF-8, and the encoding that was named for it.
/// With `masked`, the change is made to the text as the model saw it, with its secrets masked.
fn edited(
    draft: &mut Draft<'_>,
    path: &Path,
    named: NamedEncoding,
    masked: bool,
    change: impl FnOnce(&[u8]) -> Result<Vec<u8>>,
) -> Result<(Vec<u8>, NamedEncoding)> {
    let content = draft.read(path)?;
    let named = named.or(draft.known_encoding(path)?);
    ensure!(!encoding::is_binary(&content, named), "{} is binary, not text", path.display());
    let encoding = encoding::of(&content, named);
    let edit = || {
        let old = encoding::decode_exactly(&content, encoding)?;
        let new = match masked {
            true => change(&draft.masker.mask_bytes(&old)).and_then(|new| draft.unmask(&old, &new)),
            false => change(&old),
        };
        if encoding != UTF_8 {
            return encoding::encode(str::from_utf8(&new?)?, encoding);
        }
        if named.is_some() || str::from_utf8(&content).is_ok() {
            return new;
        }
        // New text in UTF-8 would leave the file in two encodings.
        let not_utf8 =
            || format!("it is not UTF-8, so for text other than ASCII {}", encoding::ADVICE);
        let new = new.with_context(not_utf8)?;
        let beyond_ascii = |bytes: &[u8]| {
            bytes
                .utf8_chunks()
                .flat_map(|chunk| chunk.valid().chars())
                .filter(|c| !c.is_ascii())
                .count()
        };
        ensure!(beyond_ascii(&new) <= beyond_ascii(&content), not_utf8());
        Ok(new)
    };
    Ok((edit().with_context(|| path.display().to_string())?, named))
}

fn report(draft: &Draft<'_>, cwd: &Path) -> Value {
    let edits = || draft.edits.iter().filter(|edit| edit.changes_anything());
    let mut diff = String::new();
    for edit in edits() {
        if diff.len() <= MAX_DIFF_BYTES {
            diff.push_str(&diff_of(edit, cwd, draft.masker));
        }
    }
    let kept = json_head(&diff, MAX_DIFF_BYTES).len();
    if kept < diff.len() {
        diff.replace_range(kept.., "\n[the diff is cut here; all of the change was made]\n");
    }
    let mut result = json!({"success": true, "diff": diff});
    let is_undecoded = |edit: &&DraftEdit| {
        let (new, named) = (edit.new.as_deref().unwrap_or_default(), edit.encoding);
        encoding::of(new, named) == UTF_8
            && !encoding::is_binary(new, named)
            && str::from_utf8(new).is_err()
    };
    if let Some(edit) = edits().find(is_undecoded) {
        let path = edit.path.display();
        result["note"] =
            format!("{path} is not UTF-8; the bytes shown as \u{fffd} were kept.").into();
    }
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

fn diff_of(edit: &DraftEdit, cwd: &Path, masker: &Masker) -> String {
    let name = edit.path.strip_prefix(cwd).unwrap_or(&edit.path).to_string_lossy();
    let label = |side: &str, present: bool| match present {
        true => format!("{side}/{}", name.trim_start_matches('/')),
        false => "/dev/null".to_owned(),
    };
    let sides = [&edit.old, &edit.new].map(|side| side.as_deref().unwrap_or_default());
    if sides.iter().any(|side| encoding::is_binary(side, edit.encoding)) {
        return format!("Binary file {name} differs\n");
    }
    let [old, new] =
        sides.map(|side| masker.mask(&encoding::display(side, edit.encoding)).into_owned());
    let diff = TextDiff::configure().timeout(DIFF_TIMEOUT).diff_lines(&old, &new);
    diff.unified_diff()
        .header(&label("a", edit.existed), &label("b", edit.new.is_some()))
        .to_string()
}
