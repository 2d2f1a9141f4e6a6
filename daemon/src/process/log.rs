//! `logs/hermesd.log`, which is moved to `hermesd.log.1` when it is full.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use hermes_proto::home::{Home, create_private_dir};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

const MAX_BYTES: u64 = 2 << 20;

static ON_STDERR: AtomicBool = AtomicBool::new(false);

pub fn start(home: &Home, on_stderr: bool) {
    ON_STDERR.store(on_stderr, Ordering::Relaxed);
    let level = std::env::var("HERMES_LOG").ok().and_then(|name| name.parse().ok());
    // The detailed logs of our dependencies could hold requests, and so keys.
    let filter = Targets::new()
        .with_target("hermes", level.unwrap_or(Level::INFO))
        .with_default(Level::ERROR);
    let file = Mutex::new(BoundedFile { path: home.log(), file: None });
    let lines = tracing_subscriber::fmt::layer().with_writer(file).with_target(false);
    tracing_subscriber::registry().with(lines.with_filter(filter)).init();
    std::panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
}

pub fn is_on_stderr() -> bool {
    ON_STDERR.load(Ordering::Relaxed)
}

struct BoundedFile {
    path: PathBuf,
    file: Option<File>,
}

impl BoundedFile {
    fn append(&mut self, line: &[u8]) -> anyhow::Result<()> {
        let mut file = match self.file.take() {
            Some(file) => file,
            None => {
                create_private_dir(self.path.parent().unwrap_or(&self.path))?;
                File::options().append(true).create(true).mode(0o600).open(&self.path)?
            }
        };
        file.write_all(line)?;
        if file.metadata()?.len() < MAX_BYTES {
            self.file = Some(file);
        } else {
            fs::rename(&self.path, self.path.with_extension("log.1"))?;
        }
        Ok(())
    }
}

impl Write for BoundedFile {
    /// A log that cannot be written stops nothing.
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        if is_on_stderr() {
            let _ = io::stderr().write_all(line);
        }
        let _ = self.append(line);
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_log_keeps_two_files_of_bounded_size() {
        let folder = tempfile::tempdir().unwrap();
        let mut log = BoundedFile { path: folder.path().join("hermesd.log"), file: None };
        for _ in 0..1000 {
            log.write_all(&[b'x'; 10_000]).unwrap();
        }
        let size = |file: io::Result<fs::DirEntry>| file.unwrap().metadata().unwrap().len();
        let sizes = Vec::from_iter(fs::read_dir(folder.path()).unwrap().map(size));
        assert!(
            sizes.len() == 2 && sizes.iter().all(|&size| size < MAX_BYTES + 10_000),
            "{sizes:?}"
        );
    }
}
