//! One open run, from wherever the last daemon left it to the end of its subagent.

use std::sync::Arc;

use hermes_core::board::{CardRecord, Kanban, OpenRun, RunReport, steer_text};
use hermes_proto::error::{Error, Kind};
use hermes_proto::hint::HERMES;
use hermes_proto::ids::{AgentId, CardId, SessionId};
use hermes_proto::kanban::{CardRun, RunId, RunRole};
use hermes_proto::methods::*;
use hermes_proto::subagent::Entry;
use hermes_tools::peer::Peer;
use tokio_util::sync::CancellationToken;

use crate::api::{Api, Board};

/// Carries one run through the daemon of its profile.
pub(super) struct RunDriver<'a> {
    pub board: Board<'a>,
    pub id: &'a CardId,
    pub run: RunId,
    pub peer: Peer,
    /// The names of the keys that the card lacked when this driver began.
    lost_keys: Option<String>,
}

/// A card with its open run, at one moment.
pub(super) struct RunState {
    pub card: Arc<CardRecord>,
    pub run: CardRun,
    pub open: OpenRun,
}

impl RunState {
    fn of(board: &Kanban, id: &CardId, run_id: RunId) -> Option<Self> {
        let card = board.get(id)?;
        let (run, open) = card.open_run().filter(|(run, _)| run.id == run_id)?;
        Some(Self { card: card.clone(), run: run.clone(), open: open.clone() })
    }
}

pub async fn drive(api: &Api, id: &CardId, run: RunId) -> Result<(), Error> {
    let board = api.board();
    let Some(state) = board.read(|board| RunState::of(board, id, run)).await? else {
        return Ok(());
    };
    let peer = Peer(api.home().profile(&state.open.placement.profile));
    let lost_keys = board.lost_keys(&state.card).await;
    let driver = RunDriver { board, id, run, peer, lost_keys };
    let mut report = RunReport { steered: state.open.told, ..RunReport::default() };
    let may_lack_key = driver.lost_keys.is_some() && state.open.stopping.is_none();
    let started = match state.run.subagent_id.clone() {
        Some(subagent) => Ok(Some(subagent)),
        None => driver.start(state).await,
    };
    match started {
        Ok(Some(subagent)) => match driver.follow(&subagent, &mut report.steered).await {
            Ok(entry) => report.entry = Some(entry),
            // Only a subagent that is known to be gone can be given up on.
            Err(error) if error.kind == Kind::NotFound || driver.check_profile().is_err() => {
                report.error = Some(error.cause);
            }
            Err(error) => {
                return driver.note_pause(Some(error.cause.clone())).await.and(Err(error));
            }
        },
        Ok(None) => {}
        Err(error) if may_pass(&error) => return Err(error),
        Err(error) if may_lack_key && error.kind == Kind::Config => {
            return driver.wait_for_keys(&error).await;
        }
        Err(error) => {
            let resumes = driver.state().await?.open.resumes.is_some();
            report.author_is_gone = resumes && error.kind == Kind::NotFound;
            report.error = Some(error.cause);
        }
    }
    driver.end(report).await
}

/// A call is refused as an agent's for the moment in which the client that started this daemon
/// from an agent's command is still there.
pub(super) fn may_pass(error: &Error) -> bool {
    matches!(error.kind, Kind::NotSaved | Kind::ShuttingDown | Kind::Forbidden)
}

impl RunDriver<'_> {
    pub(super) async fn state(&self) -> Result<RunState, Error> {
        let state = self.board.read(|board| RunState::of(board, self.id, self.run)).await?;
        state.ok_or_else(|| Error::internal("the run has been closed"))
    }

    pub(super) fn request_id(&self) -> Option<String> {
        Some(format!("card {} run {}", self.id, self.run))
    }

    pub(super) fn check_profile(&self) -> Result<(), Error> {
        self.board.peer(self.peer.0.name()).map(drop)
    }

    /// Repeats the call until the profile's daemon answers it.
    pub(super) async fn call<M: Method + Clone>(&self, params: M) -> Result<M::Result, Error> {
        loop {
            match self.peer.try_call(params.clone()).await {
                Some(answer) => return answer,
                None => self.reach().await?,
            }
        }
    }

    /// Starts the profile's daemon, or waits for it if a person has stopped it since the run began.
    async fn reach(&self) -> Result<(), Error> {
        self.check_profile()?;
        let RunState { card, run, open } = self.state().await?;
        let is_held = self.board.read(|board| board.is_held(&card)).await?;
        let (has_begun, is_stopping) = (run.session_id.is_some(), open.stopping.is_some());
        let why = if has_begun && !is_stopping && (is_held || self.peer.was_stopped()) {
            let start = format!("{} daemon start", self.peer.0.program());
            format!("the daemon of `{}` is stopped; `{start}` sets it going", self.peer.0.name())
        } else {
            match self.peer.start().await {
                Ok(()) => return Ok(()),
                Err(error) if has_begun => format!("{error:#}"),
                Err(error) => return Err(Error::config(error)),
            }
        };
        self.note_pause(Some(why)).await?;
        let is_wanted_now = self.board.wait_for(|board| {
            let now = RunState::of(board, self.id, self.run)?;
            (now.open.stopping.is_some() != is_stopping || board.is_held(&now.card) != is_held)
                .then_some(())
        });
        tokio::select! {
            () = self.peer.started_by_another() => Ok(()),
            wanted = is_wanted_now => wanted,
        }
    }

    async fn note_pause(&self, why: Option<String>) -> Result<(), Error> {
        let note = |board: &mut Kanban| {
            board.note_pause(self.id, why);
            Ok(())
        };
        self.board.change(note).await
    }

    /// Pauses the run until a shell brings a key or the run is stopped. It then starts over.
    async fn wait_for_keys(&self, error: &Error) -> Result<(), Error> {
        let names = self.lost_keys.as_deref().unwrap_or_default();
        let why = format!(
            "{names} came only from a shell and went with the last daemon; run `{HERMES} kanban list` \
             from a shell that has it, or put it in .env and run `{HERMES} kanban reclaim {}` ({})",
            self.id, error.cause
        );
        self.note_pause(Some(why)).await?;
        let mut changes = self.board.watch();
        loop {
            let RunState { card, open, .. } = self.state().await?;
            if open.stopping.is_some() || self.board.lost_keys(&card).await != self.lost_keys {
                return Ok(());
            }
            changes.changed().await.map_err(Error::internal)?;
        }
    }

    /// Passes on comments, keys and a stop until the subagent has ended.
    async fn follow(&self, subagent: &AgentId, steered: &mut usize) -> Result<Entry, Error> {
        let ended = CancellationToken::new();
        let waiting = async {
            let _at_the_end = ended.clone().drop_guard();
            self.wait_for_end(subagent).await
        };
        // A stop that is under way is never dropped, or it could hit the subagent's next run.
        Ok(tokio::try_join!(waiting, self.relay(subagent, steered, &ended))?.0)
    }

    async fn wait_for_end(&self, subagent: &AgentId) -> Result<Entry, Error> {
        let mut has_reconnected = false;
        loop {
            let RunState { card, run, .. } = self.state().await?;
            // A crash has taken the session's secrets from that daemon's memory.
            if std::mem::take(&mut has_reconnected) {
                self.supply(&card, run.session_id).await?;
            }
            let wait = WaitForSubagent { subagent_id: subagent.clone(), paused: run.paused };
            let Some(found) = self.peer.try_call(wait).await else {
                has_reconnected = true;
                continue;
            };
            let found = found?;
            match found.result.filter(|_| !found.status.is_live()) {
                Some(entry) => return Ok(entry),
                None => self.note_pause(found.pause.map(|pause| pause.reason)).await?,
            }
        }
    }

    async fn relay(
        &self,
        subagent: &AgentId,
        steered: &mut usize,
        ended: &CancellationToken,
    ) -> Result<(), Error> {
        let mut changes = self.board.watch();
        let mut lost = self.lost_keys.clone();
        loop {
            let is_last_round = ended.is_cancelled();
            let RunState { card, run, open } = self.state().await?;
            if open.stopping.is_some() {
                return self.stop(run.session_id.unwrap_or_default()).await;
            }
            let lost_now = self.board.lost_keys(&card).await;
            if lost_now != lost {
                lost = lost_now;
                self.supply(&card, run.session_id).await?;
            }
            for (index, comment) in card.comments.iter().enumerate().skip(*steered) {
                let steer = Steer {
                    subagent_id: subagent.clone(),
                    message: steer_text(&comment.view),
                    request_id: Some(format!("run {} comment {index}", self.run)),
                    ..Steer::default()
                };
                if comment.run != Some(self.run) {
                    match self.call(steer).await {
                        Err(error) if error.kind == Kind::Ended => return Ok(()),
                        result => _ = result?,
                    }
                }
                *steered = index + 1;
            }
            if is_last_round {
                return Ok(());
            }
            ended.run_until_cancelled(changes.changed()).await;
        }
    }

    async fn supply(&self, card: &CardRecord, session_id: Option<SessionId>) -> Result<(), Error> {
        let env = self.board.environment(card).await?;
        self.call(Supply { env, session_id }).await.map(drop)
    }

    async fn stop(&self, session_id: SessionId) -> Result<(), Error> {
        self.call(StopSession { session_id }).await.map(drop)
    }

    async fn end(&self, mut report: RunReport) -> Result<(), Error> {
        let session = self.state().await?.run.session_id.filter(|_| self.check_profile().is_ok());
        if let Some(session_id) = session {
            // A start that has failed now may have succeeded before a crash.
            if report.entry.is_none() {
                unless_gone(self.stop(session_id.clone()).await)?;
            }
            let found = unless_gone(self.call(GetSession { session_id }).await)?;
            report.session_tokens = found.map(|detail| detail.session.tokens);
        }
        let RunState { card, run, .. } = self.state().await?;
        let awaits_review = run.role == RunRole::Work && card.view.reviewer.is_some();
        if let Some(entry) = report.entry.as_ref().filter(|_| awaits_review) {
            match self.call(CaptureWork { subagent_id: entry.subagent_id.clone() }).await {
                Ok(captured) => report.version = captured.version,
                Err(error) if may_pass(&error) => return Err(error),
                // No files have this version, so a landing asks for a review first.
                Err(_) => report.version = Some(String::new()),
            }
        }
        let end = |board: &mut Kanban| {
            board.end_run(self.id, self.run, &report);
            Ok(())
        };
        self.board.change(end).await
    }
}

pub(super) fn unless_gone<T>(result: Result<T, Error>) -> Result<Option<T>, Error> {
    result.map(Some).or_else(|it| if it.kind == Kind::NotFound { Ok(None) } else { Err(it) })
}
