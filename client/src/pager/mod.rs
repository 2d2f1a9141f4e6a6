//! An agent's whole transcript on the whole screen, with search. `chat` and `top` open it, and go on
//! following their events meanwhile.

mod document;
mod loading;

use aho_corasick::AhoCorasick;
use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use hermes_proto::event::Event;
use hermes_proto::ids::{AgentId, SessionId};
use ratatui::style::Modifier;

use self::document::Place;
use self::loading::FullTranscript;
use crate::daemon::Daemon;
use crate::view::live::{self, Position};
use crate::view::text::{self, DIM, Line, PLAIN, WARN, span};

const MAX_QUERY_BYTES: usize = 500;
/// A match is shown with this many rows above it.
const CONTEXT_ROWS: isize = 3;

/// The state of the open pager.
pub struct Pager {
    transcript: FullTranscript,
    /// The first row in view. While it is `None`, the view stays at the end.
    top: Option<Place>,
    height: usize,
    /// The query while it is being typed.
    typing: Option<String>,
    search: Option<Search>,
    message: Option<&'static str>,
    /// Whether an agent waits for an answer, which the pager's keys cannot give.
    pub is_awaited: bool,
}

struct Search {
    finder: AhoCorasick,
    backward: bool,
    found: Option<Place>,
    /// It has found nothing yet, and is tried again when more has been fetched.
    waits: bool,
}

impl Pager {
    pub fn open(daemon: Daemon, session: SessionId, agent: AgentId) -> Self {
        let (width, height) = live::size();
        Self {
            transcript: FullTranscript::new(daemon, session, agent, width),
            top: None,
            height: height.saturating_sub(1),
            typing: None,
            search: None,
            message: None,
            is_awaited: false,
        }
    }

    /// Learns of a new event, which it then fetches if it is its agent's.
    pub fn note(&mut self, event: &Event) {
        self.transcript.note(event);
    }

    /// Fetches the next part of the transcript. It is safe to cancel.
    pub async fn step(&mut self) {
        let replaced = self.transcript.load().await;
        let found = self.search.as_mut().and_then(|search| search.found.as_mut());
        for place in self.top.as_mut().into_iter().chain(found) {
            if Some(place.chunk) == replaced {
                place.offset = 0;
            }
        }
        if self.search.as_ref().is_some_and(|search| search.waits) {
            self.find(false);
        }
    }

    /// Returns false if the key closes the pager.
    pub fn press(&mut self, key: KeyEvent) -> bool {
        use KeyCode::*;
        let (control, page) = (key.modifiers.contains(KeyModifiers::CONTROL), self.height as isize);
        self.message = None;
        match (&mut self.typing, key.code, control) {
            (_, Char('o'), true) | (None, Char('q') | Esc, _) | (None, Char('c'), true) => {
                return false;
            }
            (Some(_), Esc, _) | (Some(_), Char('c'), true) => self.typing = None,
            (Some(_), Enter, _) => self.begin_search(),
            (Some(query), Char('u'), true) => query.truncate(1),
            (Some(query), Backspace, _) | (Some(query), Char('h'), true) => {
                query.pop();
                self.typing.take_if(|query| query.is_empty());
            }
            (Some(_), Char(c), false) => self.paste(c.encode_utf8(&mut [0; 4])),
            (Some(_), ..) => {}
            (None, Char(c @ ('/' | '?')), _) => self.typing = Some(c.into()),
            (None, Char('n'), false) => self.find(false),
            (None, Char('N'), _) => self.find(true),
            (None, Up | Char('k' | 'p'), _) => self.scroll(-1),
            (None, Down | Enter | Char('j' | 'n'), _) => self.scroll(1),
            (None, PageUp | Char('b'), _) => self.scroll(-page),
            (None, PageDown | Char(' ' | 'f'), _) => self.scroll(page),
            (None, Char('u'), _) => self.scroll(-page / 2),
            (None, Char('d'), _) => self.scroll(page / 2),
            (None, Home | Char('g'), _) => self.jump(Some(Place::default())),
            (None, End | Char('G'), _) => self.jump(None),
            _ => {}
        }
        true
    }

    /// Text goes only into a query, so that it is never taken for keys.
    pub fn paste(&mut self, text: &str) {
        if let Some(query) = &mut self.typing {
            let room = MAX_QUERY_BYTES.saturating_sub(query.len());
            *query += hermes_proto::text::head(text.lines().next().unwrap_or_default(), room);
        }
    }

    fn moved(&self, mut place: Place, rows: isize) -> Place {
        let document = &self.transcript.document;
        for _ in 0..rows.abs() {
            let next = if rows < 0 { document.previous(place) } else { document.next(place) };
            place = next.unwrap_or(place);
        }
        place
    }

    fn last_page(&self) -> Place {
        self.moved(self.transcript.document.end(), -(self.height as isize))
    }

    fn first_row(&self) -> Place {
        let last_page = self.last_page();
        self.top.filter(|top| *top < last_page).unwrap_or(last_page)
    }

    fn scroll(&mut self, rows: isize) {
        let top = self.moved(self.first_row(), rows);
        self.jump(Some(top).filter(|top| *top < self.last_page()));
    }

    fn jump(&mut self, top: Option<Place>) {
        self.top = top;
        self.search.iter_mut().for_each(|search| search.found = None);
    }

    /// A query without a capital letter ignores case. An empty one repeats the last.
    fn begin_search(&mut self) {
        let typed = self.typing.take().unwrap_or_default();
        let (backward, query) = (typed.starts_with('?'), typed.get(1..).unwrap_or_default());
        let mut builder = AhoCorasick::builder();
        builder.ascii_case_insensitive(!query.contains(char::is_uppercase));
        if let Some(finder) = builder.build([query]).ok().filter(|_| !query.is_empty()) {
            self.search = Some(Search { finder, backward, found: None, waits: false });
        }
        self.find(false);
    }

    /// Goes to the next match, and on from the other end if there is none.
    fn find(&mut self, reversed: bool) {
        let (first_row, is_loading) = (self.first_row(), self.transcript.is_loading());
        let below_view = self.moved(first_row, self.height as isize);
        let (Some(search), document) = (&mut self.search, &self.transcript.document) else {
            return;
        };
        let finder = &search.finder;
        let found = if search.backward != reversed {
            let from = search.found.unwrap_or(below_view);
            let wrapped = || document.find_backward(finder, document.end());
            document.find_backward(finder, from).or_else(wrapped)
        } else {
            let from = search.found.and_then(|found| document.next(found)).unwrap_or(first_row);
            let wrapped = || document.find_forward(finder, Place::default());
            document.find_forward(finder, from).or_else(wrapped)
        };
        (search.found, search.waits) = (found, found.is_none() && is_loading);
        self.message = (found.is_none() && !is_loading).then_some("Not found");
        self.top = found.map(|found| self.moved(found, -CONTEXT_ROWS)).or(self.top);
    }

    pub fn compose(&mut self, width: usize, height: usize) -> (Vec<Line>, Option<Position>) {
        self.height = height.saturating_sub(1);
        if width != self.transcript.document.width {
            self.resize(width);
        }
        let (document, first) = (&self.transcript.document, self.first_row());
        let places = std::iter::successors(Some(first), |place| document.next(*place));
        let marked = |line| match &self.search {
            Some(search) => document::highlight(line, &search.finder),
            None => line,
        };
        let rows = places.map_while(|place| document.row(place)).map(marked);
        let mut rows = Vec::from_iter(rows.take(self.height));
        rows.resize(self.height, Line::default());
        let footer = match &self.typing {
            Some(query) => text::line(query, PLAIN),
            None => self.footer(document.percent(self.moved(first, self.height as isize))),
        };
        let cursor = Position { row: self.height, column: footer.width().min(width - 1) };
        rows.push(footer);
        (rows, self.typing.as_ref().map(|_| cursor))
    }

    /// The view keeps its place in an output, or else its share of the document.
    fn resize(&mut self, width: usize) {
        use document::Chunk::Output;
        let chunks = &self.transcript.document.chunks;
        let count = chunks.len().max(1);
        let output = self.top.and_then(|top| match chunks.get(top.chunk)? {
            Output(index, _) => Some((*index, top.offset)),
            _ => None,
        });
        self.transcript.set_width(width);
        let chunks = &self.transcript.document.chunks;
        let in_output = output.and_then(|(index, offset)| {
            let chunk =
                chunks.iter().position(|it| matches!(it, Output(own, _) if *own == index))?;
            Some(Place { chunk, offset })
        });
        let scaled = |top: Place| Place { chunk: top.chunk * chunks.len() / count, offset: 0 };
        self.jump(in_output.or(self.top.map(scaled)));
    }

    fn footer(&self, percent: usize) -> Line {
        let place =
            if self.transcript.is_loading() { "loading".into() } else { format!("{percent}%") };
        let title = span(format!(" Transcript {place} "), PLAIN.add_modifier(Modifier::REVERSED));
        let words = match self.message.or(self.is_awaited.then_some("An agent needs you")) {
            Some(message) => span(format!(" {message} · q closes"), WARN),
            None => span(" q closes · / ? search · n N next · ↑ ↓ PgUp PgDn g G move", DIM),
        };
        vec![title, words].into()
    }
}
