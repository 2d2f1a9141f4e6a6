//! `search_files`: lines by regular expression or files by name, a page at a time.

mod misses;
mod page;

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use async_trait::async_trait;
use hermes_backend::files::{FileKind, Search};
use hermes_changes::GitUser;
use hermes_core::tool::Output;
use hermes_proto::tool_rule::{RuleEffect, RuleTarget, ToolRule};
use serde::Deserialize;
use serde_json::{Value, json};

use self::misses::NameMiss;
use self::page::{OutputMode, SearchPage};
use crate::files::access::{absolute, expect_file, inspect, run_read_only};
use crate::files::{encoding, search_cost};
use crate::guard::{self, Permissions};
use crate::{Arguments, Context, Tool, ToolOutcome};

const DEFAULT_LIMIT: usize = 50;
const MAX_CONTEXT_LINES: usize = 20;
const TIMEOUT: Duration = Duration::from_secs(20);

/// The `search_files` tool.
pub struct SearchFiles;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Request {
    pattern: String,
    target: String,
    path: String,
    file_glob: String,
    limit: Option<usize>,
    offset: usize,
    output_mode: String,
    context: usize,
    encoding: String,
}

#[async_trait]
impl Tool for SearchFiles {
    fn name(&self) -> &'static str {
        "search_files"
    }

    fn description(&self) -> &'static str {
        "Search file contents by regex ((?i) ignores case), or find files by glob (target=files; * \
         lists all). Skips untracked files that are ignored or hidden."
    }

    fn parameters(&self) -> Value {
        json!({"type": "object", "required": ["pattern"], "properties": {
            "pattern": {"type": "string"},
            "target": {"type": "string", "enum": ["content", "files"]},
            "path": {"type": "string"},
            "file_glob": {"type": "string", "description": "Such as *.py"},
            "limit": {"type": "integer", "minimum": 1, "description": "Default 50"},
            "offset": {"type": "integer", "minimum": 0},
            "output_mode": {"type": "string", "enum": ["content", "files_only", "count"]},
            "context": {"type": "integer", "minimum": 0, "description": "Lines"},
            "encoding": {"type": "string", "unlisted": true},
        }})
    }

    fn preview(&self, arguments: &Arguments) -> String {
        match arguments.text("path") {
            "" | "." => arguments.text("pattern").to_owned(),
            path => format!("{} in {path}", arguments.text("pattern")),
        }
    }

    fn read_only(&self) -> bool {
        true
    }

    async fn run(&self, cx: &Context<'_>, arguments: Arguments) -> Result<ToolOutcome> {
        let request: Request = arguments.parse()?;
        let root = absolute(cx, if request.path.is_empty() { "." } else { &request.path })?;
        // A denial is applied to each file, since a denied folder may hold allowed ones.
        if let Some(question @ ToolOutcome::Ask(_)) = guard::file_read(cx, &root).await? {
            return Ok(question);
        }
        let by_name = request.target == "files";
        let mode = match request.output_mode.as_str() {
            _ if by_name => OutputMode::Files,
            "files_only" => OutputMode::Files,
            "count" => OutputMode::Counts,
            _ => OutputMode::Lines,
        };
        let glob = match request.pattern.trim() {
            name if by_name && !matches!(name, "" | "*" | "." | ".*") => name,
            ".*" if by_name && request.file_glob.is_empty() => ".*",
            _ => request.file_glob.trim(),
        };
        let glob = glob.trim_start_matches("./");
        let part_of_a_name = by_name && !glob.contains(['*', '?', '[', '{']);
        let (changes, user) = (cx.changes.clone(), GitUser::of(cx.env, cx.config));
        let mut search = Search {
            root,
            tracked: Some(Arc::new(move |folder: &Path| changes.tracked_files(folder, &user))),
            entries_only: false,
            hidden: glob.split('/').any(|part| part.starts_with('.')),
            glob: (!glob.is_empty())
                .then(|| if part_of_a_name { format!("**/*{glob}*") } else { glob.to_owned() }),
            pattern: (!by_name).then(|| request.pattern.clone()),
            context: if mode == OutputMode::Lines {
                request.context.min(MAX_CONTEXT_LINES)
            } else {
                0
            },
            encoding: encoding::named(&request.encoding)?,
            first_match_only: mode == OutputMode::Files,
            deadline: Instant::now() + TIMEOUT,
        };
        search_cost::check(search.pattern.as_deref(), search.glob.as_deref())?;
        let limit = request.limit.unwrap_or(DEFAULT_LIMIT);
        let mut page = SearchPage::new(cx, mode, request.offset, limit, search.context);
        let (cancel, cwd) = (cx.cancel.clone(), cx.cwd());
        let (permissions, approved) = (Permissions::of(cx), cx.approved);
        let is_host = cx.backend.is_host();
        let result = run_read_only(cx, move |files| {
            let root = inspect(files, &search.root)?;
            if root.kind != FileKind::Directory {
                expect_file(&root)?;
            }
            let given = std::mem::replace(&mut search.root, root.path);
            let hides = |rule: &&ToolRule| rule.effect == RuleEffect::Deny || !approved;
            let has_rules = permissions.limits(RuleTarget::Read);
            let is_hidden = |path: &Path| {
                let as_given = given.join(path.strip_prefix(&search.root).unwrap_or(path));
                let target = is_host.then(|| path.canonicalize().ok()).flatten();
                let names = [path, &as_given, target.as_deref().unwrap_or(path)];
                permissions.against_reading(&names).iter().any(hides)
            };
            // The hits of a file come in a row, so only the last verdict is kept.
            let (mut file, mut hidden) = (PathBuf::new(), false);
            let coverage = files.search(&search, &cancel, &mut |found| {
                if has_rules && found.path != file {
                    (file, hidden) = (found.path.to_owned(), is_hidden(found.path));
                }
                if hidden { ControlFlow::Continue(()) } else { page.take(found) }
            })?;
            page.mask_private_keys(files);
            let shown_root = search.root.strip_prefix(&cwd).unwrap_or(&search.root);
            let left_out = misses::left_out(&coverage.left_out, shown_root);
            let miss = NameMiss { files, search: &search, cancel: &cancel, cwd: &cwd };
            let is_miss = by_name && page.is_empty() && !coverage.out_of_time;
            let hint = is_miss.then(|| miss.hint(&request.pattern)).flatten();
            // It is said whether or not such a file matched, which would tell of its content.
            let unread = "Files that the user forbids reading are left out.";
            let hint = hint.or_else(|| has_rules.then(|| unread.to_owned()));
            let mut result = page.finish(&coverage, hint);
            if let Some(left_out) = left_out {
                result["left_out"] = left_out.into();
            }
            Ok(result)
        });
        Ok(Output::json(&result.await?).into())
    }
}
