//! The board in the default profile's daemon: its state, and the one way to change and save it.

mod boards;
mod commands;
mod environments;
mod files;
mod lost_keys;
mod outcomes;
mod planning;
mod principal;
mod queries;
mod relocation;
mod remote;
mod sessions;
mod stops;
mod waiting;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use hermes_core::board::Kanban;
use hermes_home::Home;
use hermes_home::config::Settings;
use hermes_journal::BoardExtras;
use hermes_proto::error::{Error, Kind};
use hermes_proto::kanban::CardEvent;
use hermes_sys::tasks;
use tokio::sync::{Mutex, OnceCell, OwnedMappedMutexGuard, OwnedMutexGuard, watch};

pub(super) use self::sessions::Bypass;
pub(super) use self::waiting::waiting_cards_without_daemon;
use super::{Api, CardEventQuery};
use crate::session::not_saved;

type Locked = OwnedMappedMutexGuard<Option<Kanban>, Kanban>;

/// The board's state in memory, which is read from the journal at its first use.
#[derive(Default)]
pub struct BoardStore {
    /// It is locked until a change is on disk, so nobody sees what a crash could take back.
    state: Arc<Mutex<Option<Kanban>>>,
    changes: watch::Sender<()>,
    /// The daemon was started after `daemon stop`, only to be looked at.
    was_stopped: AtomicBool,
    secret_names: OnceCell<lost_keys::SavedSecretNames>,
}

/// What the frontends need of the board.
#[derive(Clone, Copy)]
pub struct Board<'a>(&'a Api);

impl Api {
    pub fn board(&self) -> Board<'_> {
        Board(self)
    }
}

impl Board<'_> {
    /// Changes after each command.
    pub fn watch(self) -> watch::Receiver<()> {
        self.0.board.changes.subscribe()
    }

    pub async fn read<T>(self, query: impl FnOnce(&Kanban) -> T) -> Result<T, Error> {
        Ok(query(&*self.lock().await?))
    }

    /// Carries out a command and saves it, with the runs that it lets start. While the config is
    /// broken, the limits that were last read apply.
    pub async fn change<T>(
        self,
        command: impl FnOnce(&mut Kanban) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut board = self.lock().await?;
        _ = self.refresh(&mut board);
        let result = command(&mut board);
        self.save(board, result, BoardExtras::default()).await
    }

    /// Waits until `query` gives something.
    pub async fn wait_for<T>(self, query: impl Fn(&Kanban) -> Option<T>) -> Result<T, Error> {
        let mut changes = self.watch();
        loop {
            if let Some(found) = self.read(&query).await? {
                return Ok(found);
            }
            changes.changed().await.map_err(Error::internal)?;
        }
    }

    pub async fn events(self, query: CardEventQuery) -> Result<Vec<CardEvent>, Error> {
        Ok(self.0.journal().card_events(query).await?)
    }

    async fn lock(self) -> Result<Locked, Error> {
        if self.0.home().is_named() {
            let cause = "the board is in the daemon of the default profile; ask there";
            return Err(Error::new(Kind::WrongState, cause));
        }
        let mut state = self.0.board.state.clone().lock_owned().await;
        if state.is_none() {
            let (header, cards) = self.0.journal().board().await?;
            let was_stopped = self.0.board.was_stopped.load(Ordering::Relaxed);
            *state = Some(Kanban::new(header, cards, was_stopped));
        }
        Ok(OwnedMutexGuard::map(state, |state| state.get_or_insert_default()))
    }

    /// Locks the board with the present time, profiles and limits.
    async fn lock_fresh(self) -> Result<Locked, Error> {
        let mut board = self.lock().await?;
        self.refresh(&mut board).map(|()| board)
    }

    fn refresh(self, board: &mut Kanban) -> Result<(), Error> {
        refresh(self.0.home(), board)
    }

    /// Saves what a command has changed, or takes it back if the command has failed.
    async fn save<T>(
        self,
        mut board: Locked,
        result: Result<T, Error>,
        extras: BoardExtras,
    ) -> Result<T, Error> {
        if result.is_err() {
            board.roll_back();
            return result;
        }
        board.advance();
        let saving = board.batch().map(|batch| self.0.journal().save_board(batch, extras));
        let store = self.0.board.clone();
        // It is a task of its own, so that memory and disk agree even if the caller is dropped.
        let saved = tasks::spawn(async move {
            let saved = match saving {
                Some(saving) => saving.await,
                None => Ok(()),
            };
            if saved.is_ok() {
                board.commit()
            } else {
                board.roll_back()
            }
            store.changes.send_replace(());
            saved
        });
        let saved = saved.await.map_err(Error::internal)?;
        saved.map_err(|error| not_saved(&error, "nothing was done")).and(result)
    }
}

fn refresh(home: &Home, board: &mut Kanban) -> Result<(), Error> {
    let settings = &mut board.settings;
    board.now = hermes_proto::now() as i64;
    settings.profiles = home.profiles().iter().map(|home| home.name().to_owned()).collect();
    let config = Settings::load(home, &Default::default()).map_err(Error::of_config)?.config;
    settings.max_in_progress = config.kanban.max_in_progress;
    settings.max_in_progress_per_profile =
        config.kanban.max_in_progress_per_profile.filter(|&limit| limit > 0);
    settings.failure_limit = config.kanban.failure_limit;
    settings.default_assignee = config.kanban.default_assignee;
    Ok(())
}
