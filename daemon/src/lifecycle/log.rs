//! `logs/hermesd.log`, which is moved to `hermesd.log.1` when it is full; and stderr, which may
//! be systemd's journal.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use hermes_home::{Home, create_private_dir};
use tracing::{Level, Metadata, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::MakeWriter;
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;

const MAX_BYTES: u64 = 2 << 20;

static ON_STDERR: AtomicBool = AtomicBool::new(false);

pub fn start(home: &Home, on_stderr: bool) {
    ON_STDERR.store(on_stderr, Ordering::Relaxed);
    let level = std::env::var("HERMES_LOG").ok().and_then(|name| name.parse().ok());
    // The detailed logs of our dependencies could hold requests, and so keys.
    let filter = Targets::new()
        .with_target("hermes", level.unwrap_or(Level::INFO))
        .with_default(Level::ERROR);
    let to_journal = on_stderr && hermes_sys::service_manager::logs_stderr();
    let file = BoundedFile { path: home.log(), file: None, echo: on_stderr && !to_journal };
    let entries = to_journal.then(|| {
        let layer = tracing_subscriber::fmt::layer().with_writer(Priority(INFO));
        layer.without_time().with_level(false).with_target(false)
    });
    tracing_subscriber::registry().with(filter).with(file_layer(file)).with(entries).init();
    std::panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
}

fn file_layer<S: Subscriber + for<'a> LookupSpan<'a>>(file: BoundedFile) -> impl Layer<S> {
    tracing_subscriber::fmt::layer().with_writer(Mutex::new(file)).with_target(false)
}

pub fn is_on_stderr() -> bool {
    ON_STDERR.load(Ordering::Relaxed)
}

/// Writes to stderr with a syslog priority before each line, so that no text can choose its own.
#[derive(Clone, Copy)]
struct Priority(u8);

const INFO: u8 = 6;

impl MakeWriter<'_> for Priority {
    type Writer = Self;

    fn make_writer(&self) -> Self {
        *self
    }

    fn make_writer_for(&self, event: &Metadata<'_>) -> Self {
        Self(match *event.level() {
            Level::ERROR => 3,
            Level::WARN => 4,
            Level::INFO => INFO,
            _ => 7,
        })
    }
}

impl Write for Priority {
    fn write(&mut self, entry: &[u8]) -> io::Result<usize> {
        let text = String::from_utf8_lossy(entry);
        let lines = text.split_terminator(['\n', '\r', '\0']);
        let lines = String::from_iter(lines.map(|line| format!("<{}>{line}\n", self.0)));
        let _ = io::stderr().write_all(lines.as_bytes());
        Ok(entry.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct BoundedFile {
    path: PathBuf,
    file: Option<File>,
    /// Whether stderr gets each line too.
    echo: bool,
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
        if self.echo {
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
    fn a_client_can_read_the_last_error_back() {
        let folder = tempfile::tempdir().unwrap();
        let home = Home::at(folder.path().to_owned());
        let file = BoundedFile { path: home.log(), file: None, echo: false };
        let subscriber = tracing_subscriber::registry().with(file_layer(file));
        tracing::subscriber::with_default(subscriber, || tracing::error!("no space"));
        assert_eq!(hermes_home::daemon_error::from_log(&home).as_deref(), Some("no space"));
    }

    #[test]
    fn the_log_keeps_two_files_of_bounded_size() {
        let folder = tempfile::tempdir().unwrap();
        let mut log =
            BoundedFile { path: folder.path().join("hermesd.log"), file: None, echo: false };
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
