//! The requests on whole boards, and on the chats that follow cards.

use hermes_core::board::is_plain_id;
use hermes_home::create_private_dir;
use hermes_journal::BoardExtras;
use hermes_proto::error::{Error, Kind};
use hermes_proto::kanban::{Board, MAX_CARDS, WorkspaceKind};
use hermes_proto::methods::*;

use super::commands::check_workspace;
use super::environments::OfferedEnv;
use crate::api::Caller;

const EVENT_RETENTION_DAYS: u32 = 30;

impl Caller {
    pub(in crate::api) async fn list_boards(&self, query: ListBoards) -> Result<Boards, Error> {
        self.check_may_read_board()?;
        let boards =
            self.api.board().read(|board| board.boards(query.archived == Some(true))).await?;
        Ok(Boards { boards: boards.into_iter().map(|board| self.with_path(board)).collect() })
    }

    pub(in crate::api) async fn set_board(&self, params: SetBoard) -> Result<Board, Error> {
        self.check_rules_board()?;
        let folder = params.default_workdir.iter().find(|it| !it.as_os_str().is_empty());
        folder.map(|folder| check_workspace(WorkspaceKind::Dir, folder)).transpose()?;
        let changed = self.api.board().change(|board| {
            let slug = board.set_board(&params)?;
            Ok(board.describe_board(&slug))
        });
        Ok(self.with_path(changed.await?))
    }

    fn with_path(&self, board: Board) -> Board {
        Board { db_path: self.api.home().journal(), ..board }
    }

    pub(in crate::api) async fn delete_board(&self, params: DeleteBoard) -> Result<Empty, Error> {
        self.check_rules_board()?;
        let deleted = self.api.board().change(|board| board.delete_board(&params.slug)).await?;
        self.api.board().delete_files(deleted).await;
        Ok(Empty {})
    }

    pub(in crate::api) async fn clean_board(
        &self,
        params: CleanBoard,
    ) -> Result<BoardCleaned, Error> {
        self.check_rules_board()?;
        let board = self.api.board();
        let closed = board
            .read(|board| {
                board.board_named(params.board.as_deref()).map(|it| board.closed_cards(&it))
            })
            .await??;
        let days = params.event_retention_days.unwrap_or(EVENT_RETENTION_DAYS);
        let before = hermes_proto::now() as i64 - i64::from(days) * 86_400;
        let ids = closed.iter().map(|(id, _)| id.clone()).collect();
        let events = self.journal().delete_card_events(ids, before).await?;
        let unneeded = closed.into_iter().filter_map(|(id, is_unneeded)| is_unneeded.then_some(id));
        Ok(BoardCleaned { events, workspaces: board.delete_scratch(unneeded.collect()).await })
    }

    pub(in crate::api) async fn import_cards(
        &self,
        params: ImportCards,
    ) -> Result<CardsImported, Error> {
        self.check_rules_board()?;
        let (ImportCards { board: about, mut tasks, env }, board) = (params, self.api.board());
        if tasks.len() > MAX_CARDS {
            return Err(Error::new(Kind::TooLarge, format!("send {MAX_CARDS} cards at a time")));
        }
        let (offered, mut notes) = (board.offered(env, None)?, Vec::new());
        create_private_dir(&self.api.home().board_files())?;
        for task in &mut tasks {
            mask(&offered, task);
            let id = task.task.id.clone();
            if task.attachments.is_empty()
                || !is_plain_id(&id)
                || board.read(|board| board.get(&id).is_some()).await?
            {
                continue;
            }
            for mut file in std::mem::take(&mut task.attachments) {
                let key = format!("import {}", file.id);
                match board.store_file(&id, &file.stored_path, &file.filename, &key).await {
                    Ok((path, size)) => {
                        (file.stored_path, file.size) = (path, size);
                        task.attachments.push(file);
                    }
                    Err(error) => {
                        notes.push(format!("an attachment of {id} was left out: {error}"))
                    }
                }
            }
        }
        offered.key().iter().for_each(|key| board.keep_secrets(key, &offered.secrets));
        let mut state = board.lock_fresh().await?;
        let imported = state.import(&about, tasks, offered.key());
        let extras = BoardExtras { request: None, environment: offered.saved.clone() };
        let mut imported = board.save(state, imported, extras).await?;
        imported.notes.append(&mut notes);
        Ok(imported)
    }

    pub(in crate::api) async fn set_card_chat(
        &self,
        params: SetCardSubscription,
    ) -> Result<CardSubscriptions, Error> {
        self.check_rules_board()?;
        let subscriptions = self.api.board().change(|board| board.set_chat(&params)).await?;
        Ok(CardSubscriptions { subscriptions })
    }
}

fn mask(
    offered: &OfferedEnv,
    ImportedCard { task, comments, events, runs, .. }: &mut ImportedCard,
) {
    offered.mask(&mut task.title);
    offered.mask_all([&mut task.body, &mut task.result, &mut task.reason]);
    comments.iter_mut().for_each(|comment| offered.mask(&mut comment.body));
    events.iter_mut().flat_map(|event| &mut event.payload).for_each(|it| offered.mask_json(it));
    for run in runs {
        offered.mask_all([&mut run.summary, &mut run.error]);
        run.metadata.iter_mut().for_each(|metadata| offered.mask_json(metadata));
    }
}
