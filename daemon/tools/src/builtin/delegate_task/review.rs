//! The actions of `delegate_task` on its subagents' changes: `diff`, `merge` and `discard`.

use anyhow::{Result, ensure};
use hermes_changes::EditAuthor;
use hermes_proto::methods::Merge;

use crate::call::{ReadOnly, recording};
use crate::{Context, ToolOutcome, guard};

/// An action on subagents' changes. `id` lists subagents or delegations, by any unique prefix.
pub enum ReviewAction {
    Diff {
        id: String,
    },
    /// `background` is for the subagent that `reconcile` may spawn.
    Merge {
        id: String,
        options: Box<Merge>,
        background: Option<bool>,
        author: Option<Box<EditAuthor>>,
    },
    Discard {
        id: String,
    },
}

pub async fn run(cx: &Context<'_>, mut review: ReviewAction) -> Result<ToolOutcome> {
    if !matches!(review, ReviewAction::Diff { .. }) {
        ensure!(!cx.read_only, ReadOnly("this action".into()));
    }
    match &mut review {
        ReviewAction::Diff { .. } => {}
        ReviewAction::Discard { .. } => _ = cx.host.begin(None).await?,
        ReviewAction::Merge { options, author, .. } => {
            if let Some(check) = &options.check {
                ensure!(cx.rights.contains("terminal"), "`check` needs the terminal toolset");
                if let Some(outcome) = guard::command(cx, check, None).await? {
                    return Ok(outcome);
                }
            }
            *author = recording::begin_change(cx, None).await?.map(Box::new);
        }
    }
    cx.host.review(review, cx.cancel).await
}
