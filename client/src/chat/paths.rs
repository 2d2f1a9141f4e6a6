//! Completing the `@path` at the cursor. The daemon finds the paths while typing goes on.

use std::ops::Range;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::LocalBoxFuture;
use hermes_proto::methods::{CompletePath, PathMatches};

use super::Chat;
use super::editor::LineEditor;
use super::slash::menu::Completion;
use crate::daemon::Daemon;

/// While the daemon is still reading the folder, it is asked again after this long.
const RETRY: Duration = Duration::from_millis(30);
const MAX_QUERY_BYTES: usize = 500;
const DIFFS: [(&str, &str); 2] =
    [("diff", "the changes that are not staged"), ("staged", "the changes that are staged")];

/// The reference that is being typed, and the paths that fit it.
#[derive(Default)]
pub struct PathCompleter {
    typed: Option<TypedReference>,
    /// The last answer, and its query. It stays on the screen until the next has come.
    found: Option<(String, PathMatches)>,
    fetch: Option<LocalBoxFuture<'static, (String, Result<PathMatches>)>>,
}

struct TypedReference {
    daemon: Daemon,
    query: CompletePath,
    /// Its place in the input, with the `@`.
    range: Range<usize>,
}

/// Has the daemon list a project's files now, so that even in a large one the first `@` finds all.
/// Elsewhere the list could cost a walk of a whole disk, a remote machine or a worktree.
pub fn prepare(chat: &Chat) {
    let session = &chat.conversation.session;
    let is_local =
        chat.settings.as_ref().is_some_and(|it| it.config.terminal.works_in_host_folder());
    let is_in_place = !session.in_worktree && chat.conversation.subagent().is_none();
    if is_local && is_in_place && session.cwd.join(".git").exists() {
        let (daemon, session_id) = (chat.daemon.clone(), session.session_id.clone());
        let query =
            CompletePath { session_id, agent_id: None, query: String::new(), limit: Some(0) };
        hermes_sys::tasks::spawn(async move { drop(daemon.call(query).await) });
    }
}

impl PathCompleter {
    pub fn update(&mut self, editor: &LineEditor, chat: &Chat) {
        let (text, conversation) = (editor.text(), &chat.conversation);
        let is_offered = chat.feed.is_some();
        let found =
            reference_at(text, editor.cursor()).filter(|_| is_offered && !text.starts_with('!'));
        let Some((range, query)) = found else { return self.close() };
        let (session_id, query) = (conversation.session.session_id.clone(), query.to_owned());
        let agent_id = conversation.subagent().map(|it| it.subagent_id.clone());
        let query = CompletePath { session_id, agent_id, query, limit: None };
        self.typed = Some(TypedReference { daemon: chat.daemon.clone(), query, range });
    }

    pub fn close(&mut self) {
        *self = Self::default();
    }

    pub fn is_open(&self) -> bool {
        self.typed.is_some()
    }

    /// Whether the paths on the screen are for an earlier query, or none have come yet.
    pub fn is_behind(&self) -> bool {
        let answered = self.found.as_ref().map(|(query, _)| query);
        self.typed.as_ref().is_some_and(|typed| Some(&typed.query.query) != answered)
    }

    /// Waits for the daemon's next answer, or for ever if none is needed. It is safe to cancel.
    pub async fn step(&mut self) {
        let (is_behind, is_partial) =
            (self.is_behind(), self.found.as_ref().is_some_and(|it| it.1.partial));
        if let Some(typed) =
            self.typed.as_ref().filter(|_| self.fetch.is_none() && (is_behind || is_partial))
        {
            let (daemon, query) = (typed.daemon.clone(), typed.query.clone());
            if !is_behind {
                tokio::time::sleep(RETRY).await;
            }
            self.fetch =
                Some(Box::pin(async move { (query.query.clone(), daemon.call(query).await) }));
        }
        let Some(fetch) = &mut self.fetch else { return std::future::pending().await };
        let (query, matches) = fetch.await;
        // What keeps the daemon from listing the folder is told when the message is sent.
        (self.fetch, self.found) = (None, Some((query, matches.unwrap_or_default())));
    }

    /// How many bytes of the input follow the reference, and so follow the cursor once it is complete.
    pub fn bytes_after(&self, text: &str) -> usize {
        self.typed.as_ref().map_or(0, |typed| text[typed.range.end..].trim_start_matches(' ').len())
    }

    pub fn completions(&self, text: &str) -> Vec<Completion> {
        let (Some(typed), Some((_, found))) = (&self.typed, &self.found) else { return Vec::new() };
        let (query, before) = (&*typed.query.query, &text[..typed.range.start]);
        let after = &text[text.len() - self.bytes_after(text)..];
        let entry = |label: &str, written: String, purpose: &str| {
            // Completion goes on inside a folder.
            let gap =
                if label.ends_with('/') && label != query && after.is_empty() { "" } else { " " };
            Completion {
                line: format!("{before}@{written}{gap}{after}"),
                label: label.into(),
                purpose: purpose.into(),
                is_complete: written == text[typed.range.start + 1..typed.range.end],
            }
        };
        let diffs = DIFFS.iter().filter(|(name, _)| query.len() > 1 && name.starts_with(query));
        let diffs = diffs.map(|(name, purpose)| entry(name, (*name).into(), purpose));
        let is_listed =
            query.ends_with('/') && found.paths.iter().any(|path| path.starts_with(query));
        let folder = is_listed.then(|| entry(query, written(query), "the names in this folder"));
        let paths = found.paths.iter().filter(|path| !path.contains(char::is_control));
        diffs.chain(folder).chain(paths.map(|path| entry(path, written(path), ""))).collect()
    }
}

/// The path as it must stand after an `@` to be read back whole.
fn written(path: &str) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || "/._-+".contains(c);
    match path {
        "diff" | "staged" => format!("./{path}"),
        _ if path.chars().all(is_plain) => path.into(),
        _ if path.contains('"') => format!("'{path}'"),
        _ => format!("\"{path}\""),
    }
}

/// The reference that the cursor stands at the end of, and its path so far.
fn reference_at(text: &str, cursor: usize) -> Option<(Range<usize>, &str)> {
    let recent = hermes_proto::text::tail(&text[..cursor], MAX_QUERY_BYTES);
    let starts = recent.rmatch_indices('@').map(|(at, _)| cursor - recent.len() + at);
    let begins_word = |at: &usize| {
        text[..*at].chars().next_back().is_none_or(|c| c.is_whitespace() || "([{".contains(c))
    };
    let start = starts.into_iter().find(begins_word)?;
    let query = match text[start + 1..cursor].strip_prefix('"') {
        Some(quoted) => Some(quoted.strip_suffix("/\"").map_or(quoted, |it| &quoted[..=it.len()]))
            .filter(|it| !it.contains(['"', '\n'])),
        None => Some(&text[start + 1..cursor]).filter(|it| !it.contains(char::is_whitespace)),
    }?;
    let ends_word = text[cursor..].chars().next().is_none_or(char::is_whitespace);
    // Only the session's folder is listed.
    let is_inside = !query.starts_with(['/', '~']) && !query.starts_with("..");
    (ends_word && is_inside).then_some((start..cursor, query))
}
