//! `hermes kanban list`, `stats`, `assignees` and `diagnostics`

use anyhow::Result;
use hermes_proto::ids::CardId;
use hermes_proto::kanban::{CardRow, CardStatus, Severity, StatusCounts};
use hermes_proto::methods::{CardOrder, GetBoardStats, GetDiagnostics, ListCards};
use hermes_proto::text::one_line;

use super::Kanban;
use crate::output;
use crate::view::card::{self, Fields};
use crate::view::format;

#[derive(clap::Args, Default)]
pub struct ListArgs {
    /// Only this profile's
    #[arg(long, conflicts_with = "assignee")]
    mine: bool,
    /// Only that profile's
    #[arg(long, value_name = "PROFILE")]
    assignee: Option<String>,
    /// triage, todo, scheduled, ready, running, blocked, review, done or archived
    #[arg(long)]
    status: Option<CardStatus>,
    /// Only those with this label
    #[arg(long)]
    tenant: Option<String>,
    /// Only those that an agent of this session made
    #[arg(long, value_name = "ID")]
    session: Option<String>,
    /// Archived cards too
    #[arg(long)]
    archived: bool,
    /// priority (the default), priority-desc, created, created-desc, status, assignee, title or updated
    #[arg(long, value_name = "ORDER")]
    sort: Option<CardOrder>,
    #[arg(long, hide = true)]
    workflow_template_id: Option<String>,
    #[arg(long, hide = true)]
    step_key: Option<String>,
}

#[derive(clap::Args)]
pub struct DiagnosticsArgs {
    /// Only those that matter at least this much: warning, error or critical
    #[arg(long)]
    severity: Option<Severity>,
    /// Only this card's
    #[arg(long, value_name = "ID")]
    task: Option<CardId>,
}

pub async fn list(args: ListArgs, kanban: &Kanban<'_>) -> Result<()> {
    let query = ListCards {
        board: kanban.board.clone(),
        assignee: args.assignee.or(args.mine.then(|| kanban.profile.clone())),
        status: args.status,
        tenant: args.tenant,
        session_id: args.session,
        workflow_template_id: args.workflow_template_id,
        step_key: args.step_key,
        archived: Some(args.archived),
        sort: args.sort,
        rows: Some(!kanban.app.json),
        ..ListCards::default()
    };
    let page = kanban.daemon.cards(query).await?;
    kanban.app.print(&page.tasks, |_| {
        let cards = &page.rows;
        if cards.is_empty() {
            return outln!("No such cards on the board {}.", page.board);
        }
        let row = |card: &CardRow| {
            let remark =
                card::row_remark(card).map_or(String::new(), |remark| format!(", {remark}"));
            [
                card.id.to_string(),
                format!("{}{remark}", card.status),
                card.assignee.clone().unwrap_or("-".into()),
                card.tokens.cost().unwrap_or("-".into()),
                one_line(&card.title, 200),
            ]
        };
        output::table(["ID", "STATUS", "ASSIGNEE", "COST", "TITLE"], cards.iter().map(row));
    })
}

pub fn counts(counts: &StatusCounts) -> String {
    let each = counts.iter().map(|(status, count)| format!("{count} {status}"));
    if counts.is_empty() { "no cards".into() } else { Vec::from_iter(each).join(", ") }
}

pub async fn stats(kanban: &Kanban<'_>) -> Result<()> {
    let stats = kanban.daemon.call(GetBoardStats { board: kanban.board.clone() }).await?;
    kanban.app.print(&stats, |stats| {
        outln!("{}; {}", counts(&stats.by_status), format::spent(stats.tokens));
        if let Some(age) = stats.oldest_ready_age_seconds {
            outln!("The oldest ready card was made {} ago.", format::duration(age as f64));
        }
        let names = stats.by_assignee.keys().chain(stats.tokens_by_profile.keys());
        let row = |name: &String| {
            let cards = stats.by_assignee.get(name).map_or("-".into(), counts);
            let spent = stats.tokens_by_profile.get(name).map(|tokens| format::spent(*tokens));
            [name.clone(), cards, spent.unwrap_or("-".into())]
        };
        let names = std::collections::BTreeSet::from_iter(names);
        if !names.is_empty() {
            outln!();
            output::table(["PROFILE", "CARDS", "SPENT"], names.into_iter().map(row));
        }
    })
}

pub async fn assignees(kanban: &Kanban<'_>) -> Result<()> {
    let stats = kanban.daemon.call(GetBoardStats { board: kanban.board.clone() }).await?;
    kanban.app.print(&stats.assignees, |assignees| {
        let rows = assignees.iter().map(|it| {
            [it.name.clone(), if it.on_disk { "yes" } else { "no" }.into(), counts(&it.counts)]
        });
        output::table(["NAME", "EXISTS", "CARDS"], rows);
    })
}

pub async fn diagnostics(args: DiagnosticsArgs, kanban: &Kanban<'_>) -> Result<()> {
    let (board, task_id, severity) = (kanban.board.clone(), args.task, args.severity);
    let query = GetDiagnostics { board, task_id, severity, all_boards: None };
    kanban.app.print(&kanban.daemon.call(query).await?.tasks, |cards| {
        if cards.is_empty() {
            outln!("No card waits for you.");
        }
        for (at, card) in cards.iter().enumerate() {
            let gap = if at == 0 { "" } else { "\n" };
            outln!("{gap}{}  {}  {}", card.task_id, card.status, one_line(&card.title, 200));
            let mut fields = Fields::new(usize::MAX);
            for diagnostic in &card.diagnostics {
                fields.diagnostic(diagnostic);
                fields.commands(&diagnostic.actions, kanban.daemon.home());
            }
            super::show::print_lines(&fields.lines);
        }
    })
}
