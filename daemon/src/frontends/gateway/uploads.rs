//! Files that people send, saved to the upload cache, which every backend can see.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use hermes_home::create_private_dir;
use hermes_proto::text;
use sha2::{Digest, Sha256};
use tokio::io::AsyncWriteExt;

use super::bot::{Attachment, Incoming};
use super::rate_limit::with_retries;
use super::state::GatewayState;

const MAX_UPLOAD_BYTES: usize = 50 << 20;

/// The same file of the same update always gets the same path.
pub async fn save(
    gateway: &GatewayState,
    incoming: &Incoming,
    file: &Attachment,
    index: usize,
) -> Result<PathBuf> {
    let bot = gateway.bot(incoming.place.platform).context("the platform is not connected")?;
    let mut response = with_retries(|| bot.download(file)).await?;
    ensure!(response.status().is_success(), "the platform answered {}", response.status());
    let name = sanitized_name(&file.name);
    let folder = gateway.home().join("cache").join(kind(&name));
    create_private_dir(&folder)?;
    let (draft, draft_path) = tempfile::NamedTempFile::new_in(&folder)?.into_parts();
    let (mut draft, mut size) = (tokio::fs::File::from_std(draft), 0);
    while let Some(chunk) = response.chunk().await.map_err(reqwest::Error::without_url)? {
        size += chunk.len();
        ensure!(size <= MAX_UPLOAD_BYTES, "it is over 50 MiB");
        draft.write_all(&chunk).await?;
    }
    draft.flush().await?;
    let unique = Sha256::digest(format!("{} {index}", incoming.id));
    let path = folder.join(format!("{unique:.12x}_{name}"));
    draft_path.persist(&path)?;
    Ok(path)
}

/// Sanitises a file name, since the sender chose it and a model will put it into commands.
fn sanitized_name(name: &str) -> String {
    let name = name.rsplit(['/', '\\']).next().unwrap_or_default();
    text::tail(name, 120).replace(|c: char| !c.is_alphanumeric() && !"._-".contains(c), "_")
}

fn kind(name: &str) -> &'static str {
    let ending = Path::new(name).extension().unwrap_or_default().to_string_lossy().to_lowercase();
    match &*ending {
        "jpg" | "jpeg" | "png" | "gif" | "webp" => "images",
        "ogg" | "mp3" | "m4a" | "wav" => "audio",
        "mp4" | "mov" | "webm" => "videos",
        _ => "documents",
    }
}
