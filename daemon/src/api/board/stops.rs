//! What a stop or a crash of any profile's daemon means for the board.

use std::sync::atomic::Ordering;
use std::time::Duration;

use hermes_proto::error::Error;
use hermes_proto::ids::AgentId;
use hermes_proto::methods::{HoldCards, ListSubagents, WaitForSubagent};
use hermes_proto::session::Source;
use hermes_sys::tasks;
use hermes_tools::peer::Peer;

use super::Board;

/// A stop of all work must not wait long for a board that does not answer.
const HOLD_TIMEOUT: Duration = Duration::from_secs(5);

impl Board<'_> {
    /// No card that is on the board by now starts, until a person sets it going.
    pub fn note_stop(self) {
        self.0.board.was_stopped.store(true, Ordering::Relaxed);
    }

    pub(in crate::api) async fn end_stop(self) -> Result<(), Error> {
        if !self.0.board.was_stopped.swap(false, Ordering::Relaxed) || self.0.home().is_named() {
            return Ok(());
        }
        let ended = self.change(|board| {
            board.end_stop();
            Ok(())
        });
        ended.await
    }

    /// Once these subagents have ended, starts the board's daemon if it has died meanwhile, since
    /// only that can move their cards.
    pub(in crate::api) fn wake_after(self, source: Source, subagents: &[AgentId]) {
        for id in subagents.iter().filter(|_| source == Source::Board && self.0.home().is_named()) {
            let (caller, board) = (self.0.scheduler_caller(), Peer::of_board(self.0.home()));
            let mut wait = WaitForSubagent { subagent_id: id.clone(), paused: None };
            tasks::spawn(async move {
                while let Ok(found) = caller.wait_for_subagent(wait.clone()).await
                    && found.status.is_live()
                {
                    wait.paused = found.pause.map(|pause| pause.reason);
                }
                if !board.was_stopped() {
                    board.start().await.unwrap_or_else(|error| tracing::warn!("{error:#}"));
                }
            });
        }
    }

    /// Does the same for the runs that this daemon has taken over from the last.
    pub async fn wake_after_recovered_runs(self) -> Result<(), Error> {
        if !self.0.home().board_files().exists() {
            return Ok(());
        }
        let active = self.0.journal().active_sessions().await?;
        for session in active.iter().filter(|session| session.view.source == Source::Board) {
            let query =
                ListSubagents { session_id: Some(session.id().clone()), ..Default::default() };
            let live = self.0.scheduler_caller().all_subagents(query).await?;
            self.wake_after(
                Source::Board,
                &Vec::from_iter(live.into_iter().map(|it| it.subagent_id)),
            );
        }
        Ok(())
    }

    pub(in crate::api) async fn hold_own_cards(self) {
        let home = self.0.home();
        if home.board_files().exists() {
            let (board, hold) = (Peer::of_board(home), HoldCards { profile: home.name().into() });
            let held = tokio::time::timeout(HOLD_TIMEOUT, board.call(hold)).await;
            if !matches!(held, Ok(Ok(_))) {
                tracing::warn!("the board's cards for this profile could not be held");
            }
        }
    }
}
