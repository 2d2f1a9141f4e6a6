//! The actions of `delegate_task` on its subagents' changes: `diff`, `merge` and `discard`.

use anyhow::{Result, ensure};
use hermes_proto::methods::Merge;

use super::{Context, Outcome, READ_ONLY, guard};

/// `id` lists subagents or delegations, by any unique prefix.
pub enum Review {
    Diff {
        id: String,
    },
    /// `background` is for the subagent that `reconcile` may spawn.
    Merge {
        id: String,
        options: Merge,
        background: Option<bool>,
    },
    Discard {
        id: String,
    },
}

pub async fn run(cx: &Context<'_>, review: Review) -> Result<Outcome> {
    if !matches!(review, Review::Diff { .. }) {
        ensure!(!cx.read_only, "this action {READ_ONLY}");
    }
    match &review {
        Review::Diff { .. } => {}
        Review::Discard { .. } => _ = cx.host.begin(None).await?,
        Review::Merge { options, .. } => {
            if let Some(check) = &options.check {
                ensure!(cx.rights.contains("terminal"), "`check` needs the terminal toolset");
                if let Some(held) = guard::command(cx, check, None).await? {
                    return Ok(held);
                }
            }
            cx.begin_change(None).await?;
        }
    }
    cx.host.review(review, cx.cancel).await
}
