//! Handing the board a file, which may lie on another machine or come from the model itself.

use std::io::Read;

use anyhow::{Context, Result, ensure};
use base64::Engine;
use hermes_backend::files::Files;
use hermes_home::create_private_dir;
use hermes_proto::kanban::MAX_ATTACHMENT_BYTES;
use hermes_proto::methods::AttachToCard;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::BoardCall;
use crate::files::access;
use crate::guard::{Permissions, ensure_not_denied};

impl BoardCall<'_> {
    pub(super) async fn attach(&self) -> Result<Value> {
        if let Some(path) = self.text("path") {
            return self.attach_file(&path).await;
        }
        let name =
            self.text("filename").context("give `path`, or `filename` and `content_base64`")?;
        let encoded = self.arguments.text("content_base64").trim();
        let bytes = base64::engine::general_purpose::STANDARD.decode(encoded);
        self.hand_over(name, bytes.context("`content_base64` is not base64")?).await
    }

    pub(super) async fn attach_file(&self, path: &str) -> Result<Value> {
        let path = access::absolute(self.cx, path)?;
        let name = path.file_name().map(|name| name.to_string_lossy().into_owned());
        let permissions = Permissions::of(self.cx);
        let read = move |files: &dyn Files| {
            let entry = access::inspect(files, &path)?;
            ensure_not_denied(&permissions.against_reading(&[&path, &entry.path]))?;
            access::expect_file(&entry)?;
            ensure!(entry.size <= MAX_ATTACHMENT_BYTES, "it is over the limit of 25 MiB");
            let mut bytes = Vec::new();
            files.open(&entry.path)?.take(MAX_ATTACHMENT_BYTES).read_to_end(&mut bytes)?;
            Ok(bytes)
        };
        let bytes = access::run_read_only(self.cx, read).await?;
        self.hand_over(self.text("filename").or(name).unwrap_or_default(), bytes).await
    }

    async fn hand_over(&self, filename: String, bytes: Vec<u8>) -> Result<Value> {
        let bytes = self.cx.masker.mask_bytes(&bytes);
        let folder = self.cx.home.session_files(self.cx.session);
        create_private_dir(&folder)?;
        let path = folder.join(format!("attachment-{:016x}", fastrand::u64(..)));
        let params = AttachToCard {
            board: self.text("board"),
            task_id: self.card()?,
            path: path.clone(),
            // The same file twice is one attachment.
            request_id: Some(format!("{:x} {filename}", Sha256::digest(&bytes))),
            filename: Some(filename),
            content_type: self.text("content_type"),
            author: None,
            on_behalf_of: self.agent().await?,
        };
        tokio::fs::write(&path, bytes).await?;
        let attached = self.send(params).await;
        _ = tokio::fs::remove_file(&path).await;
        let attached = attached?;
        Ok(json!({"ok": true, "attachment_id": attached.id, "stored_path": attached.stored_path}))
    }
}
