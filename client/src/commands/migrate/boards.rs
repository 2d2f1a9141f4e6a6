//! Importing the Python program's boards, whose files are only read. No imported card starts by itself.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use anyhow::{Context, Result};
use hermes_home::config::file;
use hermes_home::{Home, is_profile_name};
use hermes_proto::kanban::{Board, DEFAULT_BOARD};
use hermes_proto::methods::{ImportCards, ImportedCard, ListBoards, SetBoard};
use serde_json::Value;

use super::{ProfileReport, StepKind};
use crate::daemon::Daemon;
use crate::hermesd::task;
use crate::view::format::count;

/// A part ends once it holds this much, which leaves room for one large card in a message.
const PART_BYTES: usize = 2 << 20;
const PART_CARDS: usize = 1000;

/// A board that cannot be read is an error, and holds up no other.
pub async fn import(root: &Home, report: &mut ProfileReport) {
    let moved = std::env::var_os("HERMES_KANBAN_HOME").filter(|path| !path.is_empty());
    let top = moved.map_or(root.path().into(), |path| hermes_home::expand_tilde(path, None));
    let folders = std::fs::read_dir(top.join("kanban/boards")).into_iter().flatten().flatten();
    let mut slugs = Vec::from_iter(folders.filter_map(|it| it.file_name().into_string().ok()));
    // A slug has the form of a profile's name, which leaves out the folder of removed boards.
    slugs.retain(|slug| is_profile_name(slug) && slug != DEFAULT_BOARD);
    slugs.sort();
    let current = file::read(&top.join("kanban/current")).map(|it| it.text).unwrap_or_default();
    for slug in [DEFAULT_BOARD.to_owned()].into_iter().chain(slugs) {
        let folder = top.join("kanban/boards").join(&slug);
        let database = if slug == DEFAULT_BOARD { &top } else { &folder }.join("kanban.db");
        let (settings, is_current) = (folder.join("board.json"), current.trim() == slug);
        let board = PythonBoard { slug, database, settings, is_current };
        if let Err(error) = board.import(root, report).await {
            report.fail(&error);
        }
    }
}

/// The files of one board.
struct PythonBoard {
    slug: String,
    database: PathBuf,
    settings: PathBuf,
    is_current: bool,
}

impl PythonBoard {
    async fn import(&self, root: &Home, report: &mut ProfileReport) -> Result<()> {
        let (cards, notes) = self.cards(root)?;
        if cards.is_empty() && !self.settings.exists() {
            return Ok(());
        }
        notes.into_iter().for_each(|note| report.warn(note));
        let (slug, board) = (&self.slug, self.board(report));
        if report.dry_run {
            report.step(
                StepKind::Board,
                format!("import the board {slug}, of {}", count(cards.len(), "card")),
            );
            return Ok(());
        }
        let daemon = Daemon::open(root.clone()).await?;
        let known = daemon.call(ListBoards { archived: Some(true) }).await?.boards;
        let is_new = known.iter().all(|board| board.slug != *slug);
        let (mut imported, mut held) = (0, 0);
        let mut all = parts(cards);
        // A link reaches only into its own part and earlier ones. The order is otherwise kept, since
        // it decides which of the cards of one second starts first.
        if all.len() > 1 {
            all = parts(parents_first(all.into_iter().flatten().collect()));
        }
        for tasks in all {
            let part = ImportCards { board: board.clone(), tasks, env: Some(daemon.env()) };
            let done = daemon
                .call(part)
                .await
                .with_context(|| format!("cannot import the board {slug}"))?;
            (imported, held) = (imported + done.imported, held + done.held);
            done.notes.into_iter().for_each(|note| report.warn(note));
        }
        if is_new && self.is_current && !board.archived {
            daemon
                .call(SetBoard { slug: slug.clone(), current: Some(true), ..Default::default() })
                .await?;
        }
        let mut done = format!("import {} of the board {slug}", count(imported, "new card"));
        if held > 0 {
            let release = daemon.hint(format!("kanban --board {slug} release --all"));
            done += &format!("; those that are open start only after `{release}`");
        }
        report.step(StepKind::Board, done);
        Ok(())
    }

    fn cards(&self, root: &Home) -> Result<(Vec<ImportedCard>, Vec<String>)> {
        if !self.database.exists() {
            return Ok(Default::default());
        }
        let json =
            task::output(root, ["--print-python-board".as_ref(), self.database.as_os_str()])?;
        serde_json::from_str(&json).context("cannot read what hermesd printed")
    }

    /// Like the Python program, this goes on without settings that cannot be read.
    fn board(&self, report: &mut ProfileReport) -> Board {
        let read = || anyhow::Ok(serde_json::from_str(&file::read(&self.settings)?.text)?);
        let settings = if self.settings.exists() { read() } else { Ok(Value::Null) };
        let settings: Value = settings.unwrap_or_else(|error| {
            report.warn(format!("{} is passed over: {error:#}", self.settings.display()));
            Value::Null
        });
        let text = |name| settings[name].as_str().unwrap_or_default().to_owned();
        Board {
            slug: self.slug.clone(),
            name: text("name"),
            description: text("description"),
            icon: text("icon"),
            color: text("color"),
            default_workdir: settings["default_workdir"].as_str().map(Into::into),
            created_at: settings["created_at"].as_i64(),
            archived: settings["archived"] == true,
            ..Board::default()
        }
    }
}

/// Keeps the order, except that each card comes after its parents.
fn parents_first(cards: Vec<ImportedCard>) -> Vec<ImportedCard> {
    let mut open = Vec::from_iter(cards.iter().rev().map(|card| card.task.id.clone()));
    let mut left: HashMap<_, _> = cards.into_iter().map(|it| (it.task.id.clone(), it)).collect();
    let (mut ordered, mut visited) = (Vec::new(), HashSet::new());
    while let Some(id) = open.pop() {
        if let Some(card) = left.get(&id).filter(|_| visited.insert(id.clone())) {
            let parents = card.task.parents.iter().filter(|id| !visited.contains(*id)).cloned();
            open.extend([id.clone()].into_iter().chain(parents));
        } else {
            ordered.extend(left.remove(&id));
        }
    }
    ordered
}

/// There is always one part, so that a board without cards is made too.
fn parts(cards: Vec<ImportedCard>) -> Vec<Vec<ImportedCard>> {
    let (mut parts, mut part, mut bytes) = (Vec::new(), Vec::new(), 0);
    for card in cards {
        if bytes > PART_BYTES || part.len() == PART_CARDS {
            parts.push(std::mem::take(&mut part));
            bytes = 0;
        }
        bytes += serde_json::to_vec(&card).map_or(0, |json| json.len());
        part.push(card);
    }
    parts.push(part);
    parts
}
