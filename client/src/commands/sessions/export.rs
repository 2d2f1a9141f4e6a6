//! `hermes sessions export`. Histories are written a page at a time, and never held whole.

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use hermes_proto::ids::{AgentId, SessionId};
use hermes_proto::methods::{GetHistory, GetSession, ListSessions};
use hermes_proto::session::Session;
use hermes_proto::subagent::Subagent;
use serde_json::json;

use super::markdown::{self, plain};
use crate::app::App;
use crate::daemon::Daemon;
use crate::output::{self, json_text};
use crate::view::format;
use crate::{exit, sanitize};

#[derive(clap::Args)]
pub struct Args {
    /// The sessions; all of them if none is given
    #[arg(value_name = "ID")]
    ids: Vec<String>,
    /// As in the Python program, where the plain argument is the file
    #[arg(long, hide = true)]
    session_id: Vec<String>,
    /// Write this file instead of standard output
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// By default Markdown for a FILE that ends in .md, and otherwise JSONL
    #[arg(long, short)]
    format: Option<Format>,
    /// Replace FILE if it exists
    #[arg(long)]
    force: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    #[value(alias = "json")]
    Jsonl,
    #[value(alias = "md")]
    Markdown,
}

pub async fn run(mut args: Args, app: &App) -> Result<()> {
    let names_a_file = |id: &mut String| id == "-" || id.contains(['.', '/']);
    let file = args.output.or_else(|| args.ids.extract_if(.., names_a_file).next().map(Into::into));
    let file = file.filter(|file| file != Path::new("-"));
    let is_md = file.as_ref().is_some_and(|file| file.extension().is_some_and(|end| end == "md"));
    let format = args.format.unwrap_or(if is_md { Format::Markdown } else { Format::Jsonl });
    if app.json && file.is_none() && format == Format::Markdown {
        return Err(exit::usage("with --json, Markdown needs --output FILE"));
    }

    let daemon = app.daemon().await?;
    let mut sessions = Vec::new();
    for id in args.ids.into_iter().chain(args.session_id) {
        sessions.push(daemon.call(GetSession { session_id: id.into() }).await?.session);
    }
    if sessions.is_empty() {
        sessions = daemon.sessions(ListSessions::default()).await?;
        sessions.reverse();
    }
    let Some(file) = file else {
        return Exporter { daemon: &daemon, format, out: &mut Stdout }.all(&sessions).await;
    };

    let failed = || format!("cannot write {}", file.display());
    let existing = std::fs::metadata(&file).ok();
    ensure!(existing.as_ref().is_none_or(|it| it.is_file()), "{} is not a file", file.display());
    ensure!(existing.is_none() || args.force, "{} exists; --force replaces it", file.display());
    let absolute = std::path::absolute(&file).with_context(failed)?;
    let draft = tempfile::NamedTempFile::new_in(absolute.parent().unwrap_or(&absolute));
    let draft = draft.map_err(|error| io::Error::from(error.kind())).with_context(failed)?;
    let out = &mut BufWriter::new(draft.as_file());
    Exporter { daemon: &daemon, format, out }.all(&sessions).await.with_context(failed)?;
    draft
        .as_file()
        .sync_all()
        .and_then(|()| std::fs::rename(&draft, &file))
        .with_context(failed)?;
    let summary = json!({"path": absolute, "sessions": sessions.len()});
    app.print(&summary, |_| {
        outln!("Wrote {} to {}.", format::count(sessions.len(), "session"), file.display())
    })
}

struct Exporter<'a> {
    daemon: &'a Daemon,
    format: Format,
    out: &'a mut dyn Write,
}

impl Exporter<'_> {
    async fn all(&mut self, sessions: &[Session]) -> Result<()> {
        for session in sessions.iter().take_while(|_| !output::is_closed()) {
            let subagents = self.daemon.subagents_of(&session.session_id, true).await?;
            match self.format {
                Format::Jsonl => self.jsonl(session, &subagents).await?,
                Format::Markdown => self.markdown(session, &subagents).await?,
            }
        }
        Ok(self.out.flush()?)
    }

    /// Writes one line with the session's fields, `messages`, and `subagents`, each with its own
    /// `messages`.
    async fn jsonl(&mut self, session: &Session, subagents: &[Subagent]) -> Result<()> {
        let open = |fields: String| format!("{},\"messages\":[", &fields[..fields.len() - 1]);
        let id = &session.session_id;
        self.put(&open(json_text(session)?))?;
        self.history(id, id.root()).await?;
        self.put("],\"subagents\":[")?;
        for (place, subagent) in subagents.iter().enumerate() {
            self.put(&format!("{}{}", comma(place), open(json_text(subagent)?)))?;
            self.history(id, subagent.subagent_id.clone()).await?;
            self.put("]}")?;
        }
        self.put("]}\n")
    }

    async fn markdown(&mut self, session: &Session, subagents: &[Subagent]) -> Result<()> {
        let Session { session_id: id, title, model, cwd, .. } = session;
        let (title, model, cwd) = (plain(title), plain(model), plain(&cwd.to_string_lossy()));
        let day = format::day(session.created_at);
        self.put(&format!(
            "# {title}\n\nSession `{id}`, begun on {day} in {cwd}, with {model}.\n\n"
        ))?;
        self.history(id, id.root()).await?;
        for Subagent { subagent_id, parent_id, status, .. } in subagents {
            self.put(&format!("## Subagent `{subagent_id}` of `{parent_id}`: {status}\n\n"))?;
            self.history(id, subagent_id.clone()).await?;
        }
        Ok(())
    }

    async fn history(&mut self, session: &SessionId, agent: AgentId) -> Result<()> {
        let session_id = session.clone();
        let mut query = GetHistory { session_id, agent_id: Some(agent), ..Default::default() };
        let mut written = 0;
        loop {
            let page = self.daemon.call(query.clone()).await?;
            let mut text = String::new();
            for message in &page.messages {
                text += &match self.format {
                    Format::Jsonl => format!("{}{}", comma(written), json_text(message)?),
                    Format::Markdown => markdown::message(message),
                };
                written += 1;
            }
            self.put(&text)?;
            query.cursor = page.next_cursor;
            if query.cursor.is_none() || output::is_closed() {
                return Ok(());
            }
        }
    }

    fn put(&mut self, text: &str) -> Result<()> {
        Ok(self.out.write_all(sanitize::text(text).as_bytes())?)
    }
}

fn comma(place: usize) -> &'static str {
    if place == 0 { "" } else { "," }
}

/// Standard output through [`output::raw`], so that a closed pipe is no failure.
struct Stdout;

impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        output::raw(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
