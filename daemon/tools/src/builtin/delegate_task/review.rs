//! The actions of `delegate_task` on its subagents' changes: `diff`, `merge` and `discard`.

use anyhow::{Result, ensure};
use hermes_changes::Author;
use hermes_proto::methods::Merge;

use crate::call::{READ_ONLY, recording};
use crate::{Context, Outcome, guard};

/// An action on subagents' changes. `id` lists subagents or delegations, by any unique prefix.
pub enum Review {
    Diff {
        id: String,
    },
    /// `background` is for the subagent that `reconcile` may spawn.
    Merge {
        id: String,
        options: Merge,
        background: Option<bool>,
        author: Option<Box<Author>>,
    },
    Discard {
        id: String,
    },
}

pub async fn run(cx: &Context<'_>, mut review: Review) -> Result<Outcome> {
    if !matches!(review, Review::Diff { .. }) {
        ensure!(!cx.read_only, "this action {READ_ONLY}");
    }
    match &mut review {
        Review::Diff { .. } => {}
        Review::Discard { .. } => _ = cx.host.begin(None).await?,
        Review::Merge { options, author, .. } => {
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
