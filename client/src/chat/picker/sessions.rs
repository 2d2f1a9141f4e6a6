//! The picker of sessions, for `/resume` and for `-r` alone. It searches the conversations as well as
//! the titles, and loads the preview of the selected one.

use anyhow::{Result, bail};
use crossterm::event::{Event, KeyEventKind};
use futures_util::StreamExt;
use futures_util::future::LocalBoxFuture;
use hermes_proto::event::Body;
use hermes_proto::history::UserKind;
use hermes_proto::ids::SessionId;
use hermes_proto::methods::{GetEvents, ListSessions, Match, SearchSessions};
use hermes_proto::session::Session;
use hermes_proto::text::one_line;
use ratatui::style::Style;

use super::{Item, KeyOutcome, Picker};
use crate::chat::{can_draw, width};
use crate::daemon::Daemon;
use crate::exit::Exit;
use crate::view::format;
use crate::view::live::{self, LiveRegion};
use crate::view::raw_mode::{self, RawMode};
use crate::view::text::{BOLD, DIM, PLAIN};
use crate::watch::Interrupts;
use crate::{ask, output, session_options};

const PREVIEW_EVENTS: usize = 60;
const MAX_MATCHES: u32 = 200;

/// What a picker of sessions asks the daemon while it is open, one call at a time.
pub struct SessionLookup {
    daemon: Daemon,
    /// The query whose matches the items have.
    searched: String,
    call: Option<LocalBoxFuture<'static, Answer>>,
}

enum Answer {
    Preview(usize, Vec<(String, Style)>),
    Matches(String, Vec<Match>),
}

/// Lists the used sessions but `except`, this project's first. Returns `None` if there is none.
pub async fn list(
    daemon: &Daemon,
    except: Option<&SessionId>,
) -> Result<Option<(Picker, Vec<SessionId>)>> {
    let mut sessions = daemon.sessions(ListSessions::default()).await?;
    sessions.retain(|it| !it.title.is_empty() && Some(&it.session_id) != except);
    let here = std::env::current_dir().unwrap_or_default();
    let project = session_options::project_folders(&here);
    let is_here = |session: &Session| project.contains(&session.cwd.as_path());
    sessions.sort_by_key(|session| !is_here(session));
    let item = |session: &Session| {
        let folder = session.cwd.file_name().filter(|_| !is_here(session));
        let is_live = session.status.is_live() || session.live_subagents > 0;
        let parts = [
            folder.map(|name| one_line(&name.to_string_lossy(), 20)),
            Some(if is_live { "at work".into() } else { format::ago(session.updated_at) }),
        ];
        let detail = Vec::from_iter(parts.into_iter().flatten()).join(" · ");
        let (id, label) = (session.session_id.to_string(), session.title.clone());
        Item { id, label, detail, ..Item::default() }
    };
    let mut picker = Picker::with_search("Resume a session", sessions.iter().map(item).collect());
    picker.lookup = Some(SessionLookup { daemon: daemon.clone(), searched: "".into(), call: None });
    let ids = Vec::from_iter(sessions.into_iter().map(|session| session.session_id));
    Ok((!ids.is_empty()).then_some((picker, ids)))
}

/// Asks for a session before a chat has begun.
pub async fn choose(daemon: &Daemon) -> Result<SessionId> {
    let Some((mut picker, mut ids)) = list(daemon, None).await? else {
        bail!("there is no earlier session to continue")
    };
    let picked = if can_draw() {
        run_alone(&mut picker).await?
    } else {
        picker.numbered_rows(width()).iter().for_each(|row| note!("{row}"));
        picker.numbered(&ask::line(">")?)
    };
    Ok(ids.swap_remove(picked.ok_or(Exit::Interrupted("Cancelled.".into()))?))
}

async fn run_alone(picker: &mut Picker) -> Result<Option<usize>> {
    let mut interrupts = Interrupts::catch_all()?;
    let mut keys = raw_mode::keys();
    let (_raw_mode, mut region) = (RawMode::enter()?, LiveRegion::default());
    let picked = loop {
        let (rows, cursor) = picker.rows(width(), live::size().1);
        output::raw(region.frame(&[], rows, cursor));
        tokio::select! {
            biased;
            () = interrupts.next() => break None,
            event = keys.next() => match event {
                Some(Ok(Event::Key(key))) if key.kind != KeyEventKind::Release => {
                    match picker.press(key) {
                        KeyOutcome::Picked(at) => break Some(at),
                        KeyOutcome::Cancelled => break None,
                        KeyOutcome::StillOpen | KeyOutcome::NotMine => {}
                    }
                }
                Some(Ok(Event::Paste(text))) => _ = picker.type_text(&text),
                Some(Ok(_)) => {}
                Some(Err(_)) | None => break None,
            },
            () = picker.load() => {}
        }
    };
    output::raw(region.close(&[]));
    Ok(picked)
}

impl Picker {
    /// Returns once a search or a preview has come, and never if none is needed. It is safe to cancel.
    pub async fn load(&mut self) {
        let Some(lookup) = &mut self.lookup else { return std::future::pending().await };
        let query = self.query.clone().unwrap_or_default();
        let selected = self.matching.get(self.selected).copied();
        if lookup.call.is_none() && lookup.searched != query {
            lookup.call = Some(Box::pin(search(lookup.daemon.clone(), query.clone())));
        } else if let (None, Some(at)) = (&lookup.call, selected)
            && self.items[at].preview.is_none()
        {
            let (daemon, id) = (lookup.daemon.clone(), self.items[at].id.as_str().into());
            lookup.call =
                Some(Box::pin(async move { Answer::Preview(at, preview(&daemon, id).await) }));
        }
        let Some(call) = &mut lookup.call else { return std::future::pending().await };
        let answer = call.await;
        lookup.call = None;
        match answer {
            Answer::Preview(at, preview) => self.items[at].preview = Some(preview),
            Answer::Matches(searched, matches) if searched == query => {
                lookup.searched = searched;
                for Match { session, snippet, .. } in matches {
                    let id = session.session_id.as_str();
                    if let Some(item) = self.items.iter_mut().find(|item| item.id == id) {
                        item.found = Some(if snippet == item.label { "".into() } else { snippet });
                    }
                }
                self.filter();
            }
            Answer::Matches(..) => {}
        }
    }

    /// The matches of the last search are gone, even if the same query is typed again.
    pub(super) fn forget_matches(&mut self) {
        self.items.iter_mut().for_each(|item| item.found = None);
        self.lookup.iter_mut().for_each(|lookup| lookup.searched.clear());
    }
}

/// A query that the daemon refuses, such as one of punctuation alone, still matches titles.
async fn search(daemon: Daemon, query: String) -> Answer {
    let search = SearchSessions { query: query.clone(), limit: Some(MAX_MATCHES) };
    loop {
        let found = daemon.call(search.clone()).await.unwrap_or_default();
        if found.unindexed == 0 {
            return Answer::Matches(query, found.sessions);
        }
    }
}

/// The session's id, its last prompt and its last reply.
async fn preview(daemon: &Daemon, session_id: SessionId) -> Vec<(String, Style)> {
    let (agent_id, limit, tail) = (Some(session_id.root()), Some(PREVIEW_EVENTS), Some(true));
    let id = (session_id.to_string(), DIM);
    let events =
        match daemon.call(GetEvents { session_id, agent_id, limit, tail, after_seq: None }).await {
            Ok(page) => page.events,
            Err(error) => return vec![id, (format!("{error:#}"), DIM)],
        };
    let (mut prompt, mut reply) = (None, None);
    for event in events {
        match event.body {
            Body::MessageQueued { kind: UserKind::Prompt, text, .. } => {
                let typed = hermes_home::skills::without_instructions(&text);
                (prompt, reply) = (Some((format!("› {}", one_line(typed, 160)), BOLD)), None);
            }
            Body::AssistantMessage { text, .. } if !text.trim().is_empty() => {
                reply = Some((one_line(&text, 320), PLAIN));
            }
            _ => {}
        }
    }
    [Some(id), prompt, reply].into_iter().flatten().collect()
}
