//! The requests that change cards.

use std::path::Path;
use std::time::Duration;

use hermes_core::board::{Kanban, Principal};
use hermes_home::create_private_dir;
use hermes_journal::BoardExtras;
use hermes_proto::error::Error;
use hermes_proto::ids::CardId;
use hermes_proto::kanban::{CardStatus, DiagnosticKind, WorkspaceKind};
use hermes_proto::methods::*;

use super::Board;
use super::environments::OfferedEnv;
use crate::api::Caller;

/// How long an answer waits for a run to stop or for cards to land, well within a client's patience.
pub(super) const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_NOTES: usize = 20;

impl Board<'_> {
    /// Carries out a request once, however often it is sent. The cards are as the command left
    /// them, before any of them is started.
    pub(super) async fn once(
        self,
        (method, request_id): (&str, &Option<String>),
        offered: Option<&OfferedEnv>,
        command: impl FnOnce(&mut Kanban) -> Result<Vec<CardId>, Error>,
    ) -> Result<Cards, Error> {
        let mut board = self.lock_fresh().await?;
        let key = request_id.as_ref().map(|id| format!("{method} {id}"));
        if let Some(key) = &key
            && let Some(ids) = self.0.journal().card_request(key).await?
        {
            return Ok(describe(&board, &ids));
        }
        let (ids, mut extras) = (command(&mut board), BoardExtras::default());
        if let Ok(ids) = &ids {
            offered.iter().for_each(|offered| self.supply(&mut board, ids, offered));
            extras.environment = offered.and_then(|offered| offered.saved.clone());
            extras.request = key.map(|key| (key, ids.clone()));
        }
        let cards = ids.map(|ids| describe(&board, &ids));
        self.save(board, cards, extras).await
    }

    /// Answers once the runs that the request has stopped are gone.
    async fn after_stops(self, mut cards: Cards) -> Result<Cards, Error> {
        let ids = Vec::from_iter(cards.tasks.iter().map(|card| card.id.clone()));
        let is_stopping = |board: &Kanban| {
            let mut runs = ids.iter().filter_map(|id| board.get(id)?.open_run());
            runs.any(|(_, open)| open.stopping.is_some())
        };
        if cards.tasks.iter().all(|card| card.current_run_id.is_none()) {
            return Ok(cards);
        }
        let stopped = self.wait_for(|board| (!is_stopping(board)).then(|| describe(board, &ids)));
        tokio::time::timeout(ANSWER_TIMEOUT, stopped).await.unwrap_or_else(|_| {
            cards.notes.push("A run has not stopped yet. No other starts until it has.".into());
            Ok(cards)
        })
    }
}

impl Caller {
    pub(in crate::api) async fn create_cards(
        &self,
        mut params: CreateCards,
    ) -> Result<Cards, Error> {
        let (by, board) = (self.principal(&params.on_behalf_of).await?, self.api.board());
        let mut origin = board.read(|board| board.origin(&by, &params)).await??;
        let env = params.env.take().filter(|_| by.card().is_none());
        let offered = board.offered(env, origin.folder.as_deref())?;
        origin.environment = origin.environment.or(offered.key());
        let mut checked = std::collections::HashSet::new();
        for task in &mut params.tasks {
            origin.place(&by, task)?;
            if let (Some(kind), Some(path)) = (task.workspace_kind, &task.workspace_path)
                && checked.insert((kind, path.clone()))
            {
                check_workspace(kind, path)?;
            }
            offered.refuse_secret_in("check", &task.check)?;
            offered.refuse_secret_in("setup", &task.setup)?;
            offered.mask(&mut task.title);
            offered.mask_all([&mut task.body]);
        }
        create_private_dir(&self.api.home().board_files())?;
        let request = (CreateCards::NAME, &params.request_id);
        let create = |board: &mut Kanban| {
            let ids = match params.grouped == Some(true) {
                true => board.create_group(&by, &origin, &params)?,
                false => board.create(&by, &origin, &params)?,
            };
            board.add_followers(&by, &ids, params.notify.as_deref().unwrap_or_default())?;
            Ok(ids)
        };
        board.once(request, Some(&offered), create).await
    }

    pub(in crate::api) async fn edit_card(&self, mut params: EditCard) -> Result<Cards, Error> {
        self.check_rules_board()?;
        let board = self.api.board();
        let offered = board.offered(params.env.take(), None)?;
        offered.refuse_secret_in("check", &params.check)?;
        let EditCard { title, body, result, summary, reason, metadata, .. } = &mut params;
        offered.mask_all([title, body, result, summary, reason]);
        metadata.iter_mut().for_each(|metadata| offered.mask_json(metadata));
        let relocations = board.relocate_for(&params).await?;
        let edit = |board: &mut Kanban| {
            relocations.apply(board);
            let id = board.edit_card(&params)?;
            let kind = board[&id].view.workspace_kind;
            params.workspace_path.iter().try_for_each(|path| check_workspace(kind, path))?;
            Ok(vec![id])
        };
        let edited = board.once((EditCard::NAME, &params.request_id), Some(&offered), edit).await?;
        board.after_stops(edited).await
    }

    pub(in crate::api) async fn move_cards(&self, mut params: MoveCards) -> Result<Cards, Error> {
        let (by, board) = (self.principal(&params.on_behalf_of).await?, self.api.board());
        let offered = board.offered(params.env.take().filter(|_| by.agent().is_none()), None)?;
        let MoveCards { reason, result, summary, metadata, .. } = &mut params;
        offered.mask_all([reason, result, summary]);
        metadata.iter_mut().for_each(|metadata| offered.mask_json(metadata));
        let mut deleted = Vec::new();
        let mut command = |board: &mut Kanban| {
            let ids = board.cards_to_move(&by, &params)?;
            for id in &ids {
                deleted
                    .extend((params.action == CardAction::Delete).then(|| board[id].view.clone()));
                board.move_card(&by, id, &params)?;
            }
            Ok(ids)
        };
        if params.dry_run == Some(true) {
            let mut board = board.lock_fresh().await?;
            let cards = command(&mut board).map(|ids| describe(&board, &ids));
            board.roll_back();
            return cards;
        }
        let request = (MoveCards::NAME, &params.request_id);
        let mut moved = board.once(request, Some(&offered), command).await?;
        board.delete_files(deleted.iter().map(|card| card.id.clone()).collect()).await;
        moved.tasks.append(&mut deleted);
        match moved.tasks.iter().any(|card| by.card() == Some(&card.id)) {
            // The caller is the very run that is being stopped.
            true => Ok(moved),
            false => board.after_stops(moved).await,
        }
    }

    pub(in crate::api) async fn hold_cards(&self, params: HoldCards) -> Result<Cards, Error> {
        self.check_rules_board()?;
        let hold = |board: &mut Kanban| {
            let ids = board.hold(&params.profile);
            Ok(describe(board, &ids))
        };
        self.api.board().change(hold).await
    }

    pub(in crate::api) async fn link_cards(&self, params: LinkCards) -> Result<Cards, Error> {
        let by = self.principal(&params.on_behalf_of).await?;
        let request = (LinkCards::NAME, &params.request_id);
        self.api.board().once(request, None, |board| board.link(&by, &params)).await
    }

    pub(in crate::api) async fn comment_on_card(
        &self,
        mut params: CommentOnCard,
    ) -> Result<Cards, Error> {
        let (by, board) = (self.principal(&params.on_behalf_of).await?, self.api.board());
        let card = board.find(&params.board, &params.task_id).await?;
        let env = board.environment(&card).await?;
        board.offered(Some(env), card.view.workspace_path.as_deref())?.mask(&mut params.body);
        let comment = |board: &mut Kanban| comment(board, &by, &card.view.id, &params);
        board.once((CommentOnCard::NAME, &params.request_id), None, comment).await
    }

    pub(in crate::api) async fn land_cards(&self, mut params: LandCards) -> Result<Landed, Error> {
        self.check_rules_board()?;
        let board = self.api.board();
        let offered = board.offered(params.env.take(), None)?;
        let request = (LandCards::NAME, &params.request_id);
        let queued = board.once(request, Some(&offered), |it| it.request_landing(&params)).await?;
        let landed = board.wait_for(|board| {
            let cards = queued.tasks.iter().filter_map(|card| board.get(&card.id));
            let answers = cards.map(|card| {
                card.landing_answer.as_deref().filter(|_| card.landing_request.is_none()).cloned()
            });
            answers.collect::<Option<Vec<_>>>()
        });
        let timeout = if params.request_id.is_some() { ANSWER_TIMEOUT } else { Duration::MAX };
        match tokio::time::timeout(timeout, landed).await {
            Ok(landings) => Ok(Landed { landings: landings?, running: false }),
            Err(_) => Ok(Landed { landings: Vec::new(), running: true }),
        }
    }
}

fn comment(
    board: &mut Kanban,
    by: &Principal,
    id: &CardId,
    params: &CommentOnCard,
) -> Result<Vec<CardId>, Error> {
    let id = board.find(None, id)?;
    board.comment(by, &id, &params.body, &params.author).map(|()| vec![id])
}

/// The cards, with a note on each that looks ready and will not start.
pub(super) fn describe(board: &Kanban, ids: &[CardId]) -> Cards {
    let cards = Vec::from_iter(ids.iter().filter_map(|id| board.get(id)));
    let waiting =
        cards.iter().filter(|it| matches!(it.view.status, CardStatus::Ready | CardStatus::Todo));
    let notes = waiting.flat_map(|card| {
        let stalls =
            board.diagnose(card).into_iter().filter(|it| it.kind != DiagnosticKind::RunPaused);
        stalls.map(move |stall| {
            let hint = stall.actions.first().map(|hint| format!("; {hint}")).unwrap_or_default();
            format!("{} {}{hint}.", card.view.id, stall.title)
        })
    });
    let notes = notes.take(MAX_NOTES).collect();
    Cards { tasks: cards.iter().map(|card| card.view.clone()).collect(), notes }
}

pub(super) fn check_workspace(kind: WorkspaceKind, path: &Path) -> Result<(), Error> {
    let problem = match kind {
        _ if path.is_relative() => "is not an absolute path",
        _ if !path.is_dir() => "is not a folder that exists",
        WorkspaceKind::Worktree if !path.ancestors().any(|top| top.join(".git").exists()) => {
            "is not in a git repository, so it has no worktrees; run `git init` there"
        }
        _ => return Ok(()),
    };
    Err(Error::invalid(format!("the workspace {} {problem}", path.display())))
}
