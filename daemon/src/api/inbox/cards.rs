//! The inbox's items from the boards.

use hermes_home::Home;
use hermes_proto::kanban::DiagnosticKind;
use hermes_proto::methods::{CardDiagnostics, InboxItem, InboxKind, InboxSubject};

use super::shortened;

pub fn item(home: &Home, mut card: CardDiagnostics) -> Option<InboxItem> {
    let kind = card.diagnostics.iter().filter_map(|diagnostic| kind_of(diagnostic.kind)).min()?;
    let runs = [&mut card.work, &mut card.review].into_iter().flatten();
    let mut since = card.task.completed_at.unwrap_or(card.task.created_at);
    for run in runs {
        since = since.max(run.ended_at.unwrap_or_default());
        (run.summary, run.metadata) = (run.summary.as_deref().map(shortened), None);
    }
    for text in [&mut card.task.body, &mut card.task.result].into_iter().flatten() {
        *text = shortened(text);
    }
    Some(InboxItem {
        id: card.task_id.to_string(),
        kind,
        profile: home.name().into(),
        title: card.title.clone(),
        since: since as f64,
        folder: card.task.workspace_path.clone(),
        tokens: card.task.tokens,
        actions: card.diagnostics.iter().flat_map(|it| it.actions.clone()).collect(),
        subject: InboxSubject::Card(Box::new(card)),
    })
}

fn kind_of(diagnostic: DiagnosticKind) -> Option<InboxKind> {
    Some(match diagnostic {
        DiagnosticKind::Blocked => InboxKind::Blocked,
        DiagnosticKind::Review => InboxKind::Review,
        DiagnosticKind::Unlanded | DiagnosticKind::LandingFailed => InboxKind::Unmerged,
        // The profile that has the run lists the pause.
        DiagnosticKind::RunPaused => return None,
        _ => InboxKind::Stalled,
    })
}
