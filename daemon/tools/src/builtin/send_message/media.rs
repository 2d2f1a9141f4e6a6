//! Lines of the form `MEDIA:path`, by which a model attaches files to a message.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use hermes_backend::files::Files;
use hermes_home::secrets::is_secret_file;
use hermes_home::{Home, create_private_dir};
use hermes_journal::OutboundMessage;
use hermes_proto::gateway::{Platform, Target};

use crate::files::access;
use crate::guard::Permissions;

const MAX_FILES: usize = 10;

/// Where the files that a message attaches may come from.
pub struct AttachmentSource<'a> {
    pub files: &'a dyn Files,
    pub home: &'a Home,
    /// Only files below it are sent: a reply needs no tool, so it must not read the whole disk.
    pub workspace: PathBuf,
    /// Where relative paths start.
    pub cwd: PathBuf,
    pub permissions: Permissions,
}

pub fn is_named_in(text: &str) -> bool {
    text.lines().any(|line| named(line).is_some())
}

/// Makes a message with copies of its files, since it may be sent much later. This blocks.
pub fn compose(to: Target, text: &str, from: &AttachmentSource) -> Result<OutboundMessage> {
    let paths = Vec::from_iter(text.lines().filter_map(named));
    ensure!(paths.len() <= MAX_FILES, "a message takes at most {MAX_FILES} files");
    let rest = text.split_inclusive('\n').filter(|line| named(line).is_none());
    let mut message = OutboundMessage::new(to, String::from_iter(rest));
    for path in paths {
        match copy(Path::new(path), message.to.platform, from) {
            Ok(copy) => message.files.push(copy),
            Err(error) => {
                discard(&message);
                return Err(error.context(format!("cannot attach {path}")));
            }
        }
    }
    Ok(message)
}

/// Removes the copies of a message's files.
pub fn discard(message: &OutboundMessage) {
    for copy in &message.files {
        let _ = fs::remove_file(copy);
        let _ = copy.parent().map(fs::remove_dir);
    }
}

fn named(line: &str) -> Option<&str> {
    let path = line.trim().trim_matches(['`', '*']).strip_prefix("MEDIA:")?;
    Some(path.trim().trim_matches(['`', '"', '\''])).filter(|path| !path.is_empty())
}

fn copy(path: &Path, platform: Platform, from: &AttachmentSource) -> Result<PathBuf> {
    let entry = access::inspect(from.files, &from.cwd.join(path))?;
    let holds = |folder: &PathBuf| {
        from.files.inspect(folder).is_ok_and(|folder| entry.path.starts_with(folder.path))
    };
    let allowed = [from.workspace.clone(), from.home.join("cache")];
    ensure!(allowed.iter().any(holds), "only files in {} are sent", from.workspace.display());
    // A session's directory may hold the home, whose config and histories hold secrets.
    let shared = ["workspace", "cache"].map(|folder| from.home.join(folder));
    let is_private = holds(&from.home.own_root().path().into()) && !shared.iter().any(holds);
    ensure!(!is_private, "it is one of Hermes's own files");
    ensure!(!is_secret_file(&entry.path), "it may hold secrets");
    from.permissions.ensure_readable(&[from.cwd.join(path).as_path(), entry.path.as_path()])?;
    access::expect_file(&entry)?;
    let megabytes = match platform {
        Platform::Telegram => 50,
        Platform::Discord => 10,
    };
    let most = megabytes << 20;
    ensure!(entry.size <= most, "{platform} takes files of up to {megabytes} MiB");
    let mut source = from.files.open(&entry.path)?.take(most);
    let folder = from.home.join(format!("sessions/outbox/{:016x}", fastrand::u64(..)));
    create_private_dir(&folder)?;
    let copy = folder.join(entry.path.file_name().context("it has no name")?);
    let mut file = File::create(&copy)?;
    std::io::copy(&mut source, &mut file)?;
    file.sync_all()?;
    Ok(copy)
}
