//! The output of a background process: the newest of it, in a current and an older file.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use anyhow::Result;
use hermes_proto::text;

use super::capture::create_private;
use super::sanitize::last_frames;

const FILE_LIMIT: usize = 8 * 1024 * 1024;
const RECENT: usize = 4096;

/// The log of one background process, which is rotated at a fixed size.
pub struct JobLog {
    pub path: PathBuf,
    /// This is `None` once the process has ended, or the disk has refused a write.
    file: Option<File>,
    size: usize,
    /// The counts of lines in the current file, in the older one, and in those that are gone.
    lines: [usize; 3],
    /// The bytes before the older file, and those before the current one.
    starts: [u64; 2],
    recent: String,
}

/// A part of a log.
pub struct LogPage {
    pub text: String,
    /// How many bytes of the whole output come before the text.
    pub offset: u64,
    pub more: bool,
}

impl JobLog {
    pub fn create(path: PathBuf) -> Result<Self> {
        let file = Some(create_private(&path)?);
        let log =
            Self { path, file, size: 0, lines: [0; 3], starts: [0; 2], recent: String::new() };
        let _ = fs::remove_file(log.older());
        Ok(log)
    }

    /// Opens the log that an earlier daemon wrote, for reading.
    pub fn closed(path: PathBuf) -> Self {
        let length = |path: &PathBuf| path.metadata().map_or(0, |file| file.len());
        let (size, recent) = (length(&path) as usize, String::new());
        let mut log = Self { path, file: None, size, lines: [0; 3], starts: [0; 2], recent };
        log.starts[1] = length(&log.older());
        log.recent = log.page(log.end().saturating_sub(RECENT as u64), RECENT).text;
        log
    }

    pub fn append(&mut self, text: &str) {
        self.recent.push_str(text);
        self.recent = text::tail(&last_frames(&self.recent), RECENT).to_owned();
        if self.size >= FILE_LIMIT {
            let _ = fs::rename(&self.path, self.older());
            self.file = create_private(&self.path).ok();
            self.starts = [self.starts[1], self.end()];
            (self.size, self.lines) = (0, [0, self.lines[0], self.lines[1] + self.lines[2]]);
        }
        self.size += text.len();
        self.lines[0] += memchr::memchr_iter(b'\n', text.as_bytes()).count();
        self.file.take_if(|file| file.write_all(text.as_bytes()).is_err());
    }

    pub fn close(&mut self) {
        self.file = None;
    }

    pub fn recent(&self) -> &str {
        &self.recent
    }

    /// Returns all that is kept, and the number of lines before it. This blocks.
    pub fn read(&self) -> (String, usize) {
        let mut bytes = fs::read(self.older()).unwrap_or_default();
        bytes.extend(fs::read(&self.path).unwrap_or_default());
        (last_frames(&String::from_utf8_lossy(&bytes)), self.lines[2])
    }

    /// Returns whole characters from `offset` on, or from the oldest that is kept. This blocks.
    pub fn page(&self, offset: u64, limit: usize) -> LogPage {
        let offset = offset.clamp(self.starts[0], self.end());
        let (path, start) = match offset.checked_sub(self.starts[1]) {
            Some(start) => (self.path.clone(), start),
            None => (self.older(), offset - self.starts[0]),
        };
        let mut bytes = vec![0; limit.min((self.end() - offset) as usize)];
        let length = File::open(path).and_then(|file| file.read_at(&mut bytes, start)).unwrap_or(0);
        let inside = bytes[..length].iter().take_while(|&&byte| byte & 0xc0 == 0x80).count();
        let text = bytes[inside..length].utf8_chunks().next().map_or("", |chunk| chunk.valid());
        let offset = offset + inside as u64;
        let more = !text.is_empty() && offset + (text.len() as u64) < self.end();
        LogPage { text: text.to_owned(), offset, more }
    }

    fn end(&self) -> u64 {
        self.starts[1] + self.size as u64
    }

    pub fn remove(&self) {
        let _ = (fs::remove_file(&self.path), fs::remove_file(self.older()));
    }

    fn older(&self) -> PathBuf {
        self.path.with_extension("log.1")
    }
}
