//! Reaching a card's work, and finding it again after its profile or its project has moved.

use std::path::PathBuf;

use hermes_core::board::{CardRecord, Kanban};
use hermes_proto::error::{Error, Kind};
use hermes_proto::hint::HERMES;
use hermes_proto::kanban::{Worker, WorkspaceKind};
use hermes_proto::methods::{CaptureWork, EditCard, GetSession, RelocateSession};
use hermes_tools::peer::Peer;

use super::Board;
use super::commands::check_workspace;

/// What an edit of one card has revealed for all of them, each from where and to where.
#[derive(Default)]
pub(super) struct Relocations {
    profiles: Vec<(String, String)>,
    project: Option<(PathBuf, PathBuf)>,
}

impl Relocations {
    pub fn apply(&self, board: &mut Kanban) {
        self.profiles.iter().for_each(|(old, new)| board.follow_profile(old, new));
        self.project.iter().for_each(|(old, new)| board.follow_project(old, new));
    }
}

impl Board<'_> {
    /// The daemon that has a card's work. An error names its remedy in its cause, which cards keep.
    pub fn peer_with_work(self, card: &CardRecord, worker: &Worker) -> Result<Peer, Error> {
        let (id, profile) = (&card.view.id, &worker.profile);
        let peer = self.peer(profile).map_err(|_| {
            Error::config(format!(
                "its work is with the profile `{profile}`, which is not there; if that was \
                 renamed, `{HERMES} kanban assign {id} NEW_NAME` finds it again"
            ))
        })?;
        let in_worktree = card.view.workspace_kind == WorkspaceKind::Worktree;
        match card.view.workspace_path.as_ref().filter(|it| in_worktree && !it.is_dir()) {
            Some(folder) => Err(Error::invalid(format!(
                "its project {} is not there; `{HERMES} kanban edit {id} --workspace-path PATH` \
                 says where it is now",
                folder.display()
            ))),
            None => Ok(peer),
        }
    }

    /// The version of the files that a card would land now.
    pub async fn capture(self, card: &CardRecord) -> Result<Option<String>, Error> {
        let Some(holder) = &card.holder else { return Ok(None) };
        let capture = CaptureWork { subagent_id: holder.subagent_id.clone() };
        match self.peer_with_work(card, holder)?.call(capture).await {
            Err(error) if error.kind == Kind::NotFound => Ok(None),
            captured => Ok(captured?.version),
        }
    }

    /// Worktrees follow a project before the edit is saved, so that it can be repeated if they fail.
    pub(super) async fn relocate_for(self, edit: &EditCard) -> Result<Relocations, Error> {
        let (card, mut found) =
            (self.find(&edit.board, &edit.task_id).await?, Relocations::default());
        if let Some(peer) = edit.assignee.as_ref().and_then(|name| self.peer(name).ok()) {
            let workers = card.holder.iter().chain(card.author.iter().map(|it| &it.worker));
            let lost = Vec::from_iter(workers.filter(|it| self.peer(&it.profile).is_err()));
            for Worker { profile, session_id, .. } in lost {
                match peer.call(GetSession { session_id: session_id.clone() }).await {
                    Ok(_) => found.profiles.push((profile.clone(), peer.0.name().into())),
                    Err(error) if error.kind == Kind::NotFound => {}
                    Err(error) => return Err(error),
                }
            }
        }
        if let (Some(old), Some(new)) = (&card.view.workspace_path, &edit.workspace_path)
            && card.view.workspace_kind == WorkspaceKind::Worktree
            && !old.exists()
        {
            check_workspace(WorkspaceKind::Worktree, new)?;
            let with_work = |board: &Kanban| {
                let cards = board.cards_in(old).filter(|card| card.view.unlanded);
                Vec::from_iter(cards.cloned())
            };
            for mut card in self.read(with_work).await? {
                card.view.workspace_path = Some(new.clone());
                let Some(holder) = &card.holder else { continue };
                let relocate =
                    RelocateSession { session_id: holder.session_id.clone(), folder: new.clone() };
                match self.peer_with_work(&card, holder)?.call(relocate).await {
                    Err(error) if error.kind != Kind::NotFound => return Err(error),
                    _ => {}
                }
            }
            found.project = Some((old.clone(), new.clone()));
        }
        Ok(found)
    }
}
