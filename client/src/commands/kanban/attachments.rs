//! `hermes kanban attach`, `attachments` and `attach-rm`

use std::path::PathBuf;

use anyhow::Result;
use hermes_proto::ids::CardId;
use hermes_proto::kanban::Attachment;
use hermes_proto::methods::{AttachToCard, RemoveAttachment};

use super::{Kanban, absolute, show};
use crate::daemon::request_id;
use crate::{output, sanitize};

#[derive(clap::Args)]
pub struct AttachArgs {
    id: CardId,
    /// A file of up to 25 MiB
    path: PathBuf,
    /// The name to keep it under
    #[arg(long)]
    name: Option<String>,
    /// Its media type, such as text/csv
    #[arg(long, value_name = "TYPE")]
    content_type: Option<String>,
    /// Who is recorded as its author
    #[arg(long, value_name = "NAME")]
    author: Option<String>,
}

pub async fn attach(args: AttachArgs, kanban: &Kanban<'_>) -> Result<()> {
    let attach = AttachToCard {
        board: kanban.board.clone(),
        task_id: args.id,
        path: absolute(args.path)?,
        filename: args.name,
        content_type: args.content_type,
        author: args.author,
        on_behalf_of: None,
        request_id: request_id(),
    };
    kanban.app.print(&kanban.daemon.call(attach).await?, |file| {
        let name = sanitize::line(&file.filename);
        outln!("Attached {name} to {} as file {} ({} bytes).", file.task_id, file.id, file.size);
    })
}

pub async fn list(id: CardId, kanban: &Kanban<'_>) -> Result<()> {
    kanban.app.print(&show::detail(id, kanban).await?.attachments, |files| {
        let row = |file: &Attachment| {
            let path = file.stored_path.display().to_string();
            [file.id.to_string(), file.filename.clone(), file.size.to_string(), path]
        };
        match files.is_empty() {
            true => outln!("No attachments."),
            false => output::table(["NUMBER", "NAME", "BYTES", "PATH"], files.iter().map(row)),
        }
    })
}

pub async fn remove(attachment_id: u64, kanban: &Kanban<'_>) -> Result<()> {
    kanban.app.print(&kanban.daemon.call(RemoveAttachment { attachment_id }).await?, |file| {
        outln!("Deleted {} of {}.", sanitize::line(&file.filename), file.task_id);
    })
}
