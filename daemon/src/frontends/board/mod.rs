//! The board's dispatcher: a frontend that turns open runs into subagents of their profiles'
//! daemons, and their endings into moves of cards. It sleeps until the board changes.
//!
//! Every step can be repeated without effect, so recovery is the normal start.

mod landing;
mod planning;
mod run;
mod start;

use std::collections::HashMap;
use std::time::Duration;

use futures_util::FutureExt;
use hermes_core::board::PendingWork;
use hermes_proto::error::Error;
use tokio::task::JoinSet;

use crate::api::Api;

/// The wait after a failure that may pass, such as a full disk.
const RETRY_AFTER: Duration = Duration::from_secs(5);

pub async fn serve(api: Api) {
    let served = match api.home().is_named() {
        true => Some(api.board().wake_after_recovered_runs().await),
        false => api.draining().run_until_cancelled(dispatch(&api)).await,
    };
    if let Some(Err(error)) = served {
        tracing::error!("the board's cards may not move: {error}");
    }
}

async fn dispatch(api: &Api) -> Result<(), Error> {
    let board = api.board();
    let (mut changes, mut tasks, mut running) = (board.watch(), JoinSet::new(), HashMap::new());
    // The limits may have been raised while no daemon ran.
    if board.read(|board| board.last_event_id() > 0).await? {
        board.change(|_| Ok(())).await.unwrap_or_else(|error| tracing::warn!("{error}"));
    }
    loop {
        for pending in board.read(|board| board.pending_work()).await? {
            if !running.values().any(|other| *other == pending) {
                running
                    .insert(tasks.spawn(work(api.clone(), pending.clone()).boxed()).id(), pending);
            }
        }
        tokio::select! {
            _ = changes.changed() => {}
            Some(ended) = tasks.join_next_with_id() => {
                if ended.is_err() {
                    tokio::time::sleep(RETRY_AFTER).await;
                }
                running.remove(&ended.map_or_else(|error| error.id(), |(task, ())| task));
            }
        }
    }
}

/// Work that fails is still on the board, and so is taken up again.
async fn work(api: Api, pending: PendingWork) {
    let result = match &pending {
        PendingWork::Run(card, run) => run::drive(&api, card, *run).await,
        PendingWork::Land => landing::land_next(api.board()).await,
        PendingWork::Plan(card) => planning::plan(api.board(), card).await,
        PendingWork::Discard(card) => landing::discard(api.board(), card).await,
    };
    if let Err(error) = result {
        tracing::warn!("the board's {pending:?} will be tried again: {error}");
        tokio::time::sleep(RETRY_AFTER).await;
    }
}
