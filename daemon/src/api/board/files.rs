//! The board's own files: attachments and scratch folders. Their paths are made from a card's id
//! and never read from the card, so no folder of the person's is ever deleted.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use hermes_home::{Home, create_private_dir};
use hermes_proto::error::Error;
use hermes_proto::ids::CardId;
use hermes_proto::kanban::{Attachment, MAX_ATTACHMENT_BYTES};
use hermes_proto::methods::{AttachToCard, RemoveAttachment};
use hermes_proto::text::{one_line, tail};
use hermes_sys::file_id::FileId;
use hermes_sys::tasks;
use sha2::{Digest, Sha256};

use super::Board;
use crate::api::{Access, Caller, invalid};

const MAX_NAME_BYTES: usize = 200;

impl Board<'_> {
    /// Makes the card's scratch folder if need be.
    pub fn scratch_folder(self, id: &CardId) -> Result<PathBuf> {
        let folder = self.0.home().board_workspaces().join(id.as_str());
        create_private_dir(&folder).map(|()| folder)
    }

    fn attachments(self, id: &CardId) -> PathBuf {
        self.0.home().board_files().join("attachments").join(id.as_str())
    }

    /// Copies a file to the place that `key` stands for, and returns that with its size.
    pub(super) async fn store_file(
        self,
        id: &CardId,
        source: &Path,
        name: &str,
        key: &str,
    ) -> Result<(PathBuf, u64), Error> {
        let folder = self.attachments(id).join(format!("{:.16x}", Sha256::digest(key)));
        let (target, source) = (folder.join(plain_name(name)), source.to_owned());
        let home = self.0.home().clone();
        let copy = move || {
            let bytes = read_attachment(&home, &source);
            let bytes = bytes.with_context(|| format!("cannot attach {}", source.display()))?;
            create_private_dir(&folder)?;
            hermes_home::config::file::replace(&target, &bytes, 0o600)?;
            anyhow::Ok((target, bytes.len() as u64))
        };
        tasks::spawn_blocking(copy).await.map_err(Error::internal)?.map_err(invalid)
    }

    /// Deletes all files of cards that have been deleted.
    pub(super) async fn delete_files(self, ids: Vec<CardId>) {
        delete_all(ids.iter().map(|id| self.attachments(id)).collect()).await;
        self.delete_scratch(ids).await;
    }

    /// Returns how many of the cards had a scratch folder.
    pub(super) async fn delete_scratch(self, ids: Vec<CardId>) -> usize {
        let all = self.0.home().board_workspaces();
        delete_all(ids.iter().map(|id| all.join(id.as_str())).collect()).await
    }
}

impl Caller {
    pub(in crate::api) async fn attach_to_card(
        &self,
        params: AttachToCard,
    ) -> Result<Attachment, Error> {
        // A chat user has no business with this machine's paths.
        if self.actor.agent().is_none() {
            self.check_access("kanban.attach", Access::Person)?;
        }
        let (by, board) = (self.principal(&params.on_behalf_of).await?, self.api.board());
        let id = &board.find(&params.board, &params.task_id).await?.view.id.clone();
        board
            .read(|board| board.find(None, id).and_then(|id| board.check_may_change(&by, &id)))
            .await??;
        let own_name =
            || params.path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let filename = plain_name(&params.filename.clone().unwrap_or_else(own_name));
        let key = params.request_id.clone().unwrap_or_else(|| fastrand::u64(..).to_string());
        let (stored_path, size) = board.store_file(id, &params.path, &filename, &key).await?;
        let new = Attachment {
            task_id: id.clone(),
            filename,
            stored_path: stored_path.clone(),
            content_type: params.content_type.map(|text| one_line(&text, MAX_NAME_BYTES)),
            size,
            uploaded_by: Some(by.name(&params.author)),
            ..Attachment::default()
        };
        let attached = board.change(|board| {
            let mut known = board.get(id).into_iter().flat_map(|card| &card.attachments);
            let known = known.find(|it| it.stored_path == new.stored_path).cloned();
            known.map_or_else(|| board.attach(&by, new), Ok)
        });
        let attached = attached.await;
        if attached.is_err() {
            delete_all(stored_path.parent().map(Into::into).into_iter().collect()).await;
        }
        attached
    }

    pub(in crate::api) async fn remove_attachment(
        &self,
        params: RemoveAttachment,
    ) -> Result<Attachment, Error> {
        self.check_rules_board()?;
        let board = self.api.board();
        let removed = board.change(|board| board.remove_attachment(params.attachment_id)).await?;
        let own = removed.stored_path.parent().and_then(Path::file_name);
        delete_all(Vec::from_iter(own.map(|name| board.attachments(&removed.task_id).join(name))))
            .await;
        Ok(removed)
    }
}

fn read_attachment(home: &Home, path: &Path) -> Result<Vec<u8>> {
    ensure!(path.is_absolute(), "it is not an absolute path");
    let about = fs::metadata(path)?;
    ensure!(about.is_file(), "it is not a file");
    // Keys belong on no card, and closing the journal's file would cost this process its locks.
    let private = home.profiles().into_iter().flat_map(|home| {
        let journal = ["db", "db-wal", "db-shm"].map(|end| home.journal().with_extension(end));
        [journal, [home.dotenv(), home.config(), home.join("auth.json")]].concat()
    });
    let is_private = private.filter_map(FileId::at).any(|id| id == FileId::of(&about));
    ensure!(!is_private, "it is one of Hermes's own files");
    let mut bytes = Vec::new();
    if about.len() <= MAX_ATTACHMENT_BYTES {
        File::open(path)?.take(MAX_ATTACHMENT_BYTES + 1).read_to_end(&mut bytes)?;
    }
    let size = about.len().max(bytes.len() as u64);
    ensure!(size <= MAX_ATTACHMENT_BYTES, "it is over the limit of 25 MiB");
    Ok(bytes)
}

/// The last part of a name, without what could lead out of its folder or act on a terminal.
fn plain_name(name: &str) -> String {
    let last = name.rsplit(['/', '\\']).next().unwrap_or_default();
    let printable = last.replace(char::is_control, "");
    let name = tail(&printable, MAX_NAME_BYTES).trim();
    if name.trim_matches('.').is_empty() { "attachment".into() } else { name.into() }
}

/// Returns how many of the folders there were. No link is followed.
async fn delete_all(folders: Vec<PathBuf>) -> usize {
    if folders.is_empty() {
        return 0;
    }
    let delete = move || folders.iter().filter(|it| fs::remove_dir_all(it).is_ok()).count();
    tasks::spawn_blocking(delete).await.unwrap_or_default()
}
