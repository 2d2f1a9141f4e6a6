//! What sessions do for background processes: pass their notices on, tell the tree which of them run,
//! and record their edits.

use std::sync::Arc;

use hermes_backend::{Backends, Leftover};
use hermes_changes::{CommandTargets, EditAuthor};
use hermes_core::tree::Tree;
use hermes_proto::ids::{AgentId, SessionId};
use hermes_proto::session::ProcessSummary;

use super::context_cache::ContextCache;
use super::{OnSaveFailure, Sessions};

/// The method under which a tree remembers the notices that it has taken.
const NOTICE: &str = "notice";

/// Tells the tree of its root's processes. This runs inside the tree's command, so that an older
/// view never replaces a newer one.
pub(super) fn note_processes(
    tree: &mut Tree,
    backends: &Backends,
    context: &ContextCache,
    root: &AgentId,
) {
    let jobs = backends.jobs().of(root);
    let awaited = jobs.iter().rfind(|job| job.will_wake(|key| tree.has_run(NOTICE, key)));
    let running = jobs.iter().filter(|job| job.ending().is_none());
    // The session may have learned of secrets since a process started.
    let running = running
        .map(|job| ProcessSummary { id: job.id.clone(), command: context.mask(&job.command) });
    tree.note_processes(running.collect(), awaited.map(|job| job.started_at));
}

impl Sessions {
    /// Puts each notice into its agent's inbox once, even if it comes again after a crash.
    pub(super) async fn deliver_notices(self: Arc<Self>) {
        let Some(mut notices) = self.services.backends.jobs().take_notices() else { return };
        while let Some((job, notice)) = notices.recv().await {
            let (backends, root) = (self.services.backends.clone(), job.session.root());
            let context = self.cache_of(&job.session).unwrap_or_default();
            let Some(notice) = notice else {
                drop(self.call(&job.session, OnSaveFailure::Retry, move |tree: &mut Tree| {
                    note_processes(tree, &backends, &context, &root);
                    Ok(())
                }));
                continue;
            };
            // The session may have learned of secrets since the process started.
            let (text, agent, key) =
                (context.mask(&notice.text), job.agent.clone(), notice.key.clone());
            let saved = self.call(&job.session, OnSaveFailure::Retry, move |tree: &mut Tree| {
                tree.once(NOTICE, Some(&key), |tree| {
                    tree.notify(&agent, text.clone(), notice.wakes);
                    Ok(())
                })?;
                note_processes(tree, &backends, &context, &root);
                Ok(())
            });
            hermes_sys::tasks::spawn(async move {
                let _ = saved.await;
                job.notice_sent(&notice.key);
            });
        }
    }

    /// Ends what a command has left running, for a person. Its agent is told, but not woken.
    pub async fn stop_leftover(self: &Arc<Self>, session: &SessionId, leftover: &Leftover) {
        self.services.backends.end_leftover(leftover).await;
        let (agent, pid) = (leftover.agent.clone(), leftover.process.pid);
        let text = format!(
            "[Process {pid} ({}), which a command of yours left running, was stopped by a person]",
            leftover.name
        );
        drop(self.call(session, OnSaveFailure::Retry, move |tree: &mut Tree| {
            tree.notify(&agent, text.clone(), false);
            Ok(())
        }));
    }

    /// Goes on recording the edits of the processes that this daemon has taken over.
    pub(super) fn record_inherited_edits(&self) {
        for job in self.services.backends.jobs().all() {
            let author = job.author().filter(|_| job.ending().is_none());
            if let Some(author) =
                author.and_then(|it| serde_json::from_value::<EditAuthor>(it).ok())
            {
                let recorder = self.services.changes.undo.recorder.clone();
                hermes_sys::tasks::spawn_blocking(move || {
                    job.hold(Box::new(recorder.begin_command(
                        author,
                        &CommandTargets::default(),
                        true,
                    )));
                });
            }
        }
    }
}
