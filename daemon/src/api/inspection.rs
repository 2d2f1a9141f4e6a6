//! Looking at a session before its work lands: what fills its window, and a review of its changes.

use std::fmt::Write as _;

use hermes_changes::{DiffOptions, SessionAgents};
use hermes_model::Endpoint;
use hermes_proto::env::Env;
use hermes_proto::error::Error;
use hermes_proto::ids::SessionId;
use hermes_proto::methods::*;
use hermes_proto::subagent::Task;
use hermes_proto::text::head;

use super::Caller;
use crate::agent::context_report;

/// A reviewer's prompt holds this much of the patches. It reads the other files by itself.
const REVIEW_PATCH_BYTES: usize = 120_000;
const REVIEW_FILES: usize = 500;

const HOW_TO_REVIEW: &str = "Somebody else made these changes. Read the code around them, and run \
the tests if that helps. Look for what would go wrong in use: wrong results, lost data, unhandled \
input, security holes, callers that break, and behaviour without a test. Pass over matters of taste. \
Report each finding with its file and line, the input that shows it, and a fix, the worst first. \
If you find nothing, say so, and say what you checked.";

const UNCOMMITTED: &str = "The changes are the uncommitted ones in your workspace: see `git status` \
and `git diff HEAD`. If there are none, say only that.";

impl Caller {
    pub(super) async fn context(&self, params: GetContext) -> Result<ContextReport, Error> {
        let session = self.get_session(GetSession { session_id: params.session_id }).await?.session;
        let work = self.sessions().prepare(&session.session_id, params.env, None).await?;
        let endpoint =
            Endpoint::for_root(work.settings(), &work.choice).map_err(Error::of_config)?;
        let endpoint = self.services().models.with_listed_window(endpoint);
        Ok(context_report(self.journal(), &session, &endpoint, &work.settings().config).await?)
    }

    pub(super) async fn review(&self, params: Review) -> Result<Spawned, Error> {
        let Review { session_id, focus, env, request_id } = params;
        let session_id = self.session(&session_id).await?;
        let family = SessionAgents::of(self.journal(), &session_id).await?;
        let options = DiffOptions { all: true, without_secrets: true, ..DiffOptions::default() };
        let diff = self
            .services()
            .changes
            .run(move |changes| changes.diff(&family, family.session.id().as_str(), options));
        let changes = match describe(&diff.await?, &session_id) {
            Some(changes) => changes,
            None => self.uncommitted(&session_id, env.clone()).await?,
        };
        let task = Task {
            goal: match focus.as_deref().map(str::trim).filter(|focus| !focus.is_empty()) {
                Some(focus) => format!("Review the changes. The person adds: {focus}"),
                None => "Review the changes.".into(),
            },
            context: Some(format!("{HOW_TO_REVIEW}\n\n{changes}")),
            read_only: Some(true),
            ..Task::default()
        };
        self.spawn(Spawn { session_id, tasks: vec![task], env, request_id }).await
    }

    /// A person may want their own work reviewed, in a session that has changed nothing.
    async fn uncommitted(&self, session: &SessionId, env: Option<Env>) -> Result<String, Error> {
        let work = self.sessions().prepare(session, env, None).await?;
        let endpoint =
            Endpoint::for_child(work.settings(), &work.choice, None).map_err(Error::of_config)?;
        let root = session.root();
        let patches = self.expand_references(&work, &root, "@staged @diff", endpoint);
        Ok(format!("{UNCOMMITTED}{}", patches.await.text))
    }
}

/// Returns `None` if the session has changed nothing.
fn describe(diff: &Diff, session: &SessionId) -> Option<String> {
    let (mut text, mut room) = (String::new(), REVIEW_PATCH_BYTES);
    for part in diff.parts.iter().filter(|part| !part.files.is_empty()) {
        // The reviewer works in the root's worktree, if that has one.
        text += match part.goal.as_ref().filter(|_| part.id != session.as_str()) {
            Some(_) => "Changed in a subagent's worktree, and not yet in your workspace:\n",
            None => "Changed in your workspace:\n",
        };
        for file in part.files.iter().take(REVIEW_FILES) {
            _ = writeln!(text, "- {} (+{} -{})", file.path, file.added, file.removed);
        }
        let patch = head(&part.patch, room);
        // A secret that is cut in two would no longer be known by the masker.
        let patch = &patch[..patch.rfind('\n').map_or(0, |end| end + 1)];
        room -= patch.len();
        _ = writeln!(text, "\n{patch}");
        if patch.len() < part.patch.len() || diff.truncated {
            text += "The patch is too large to show whole, so read the other files yourself.\n";
        }
    }
    (!text.is_empty()).then(|| text + &diff.notes.join("\n"))
}
