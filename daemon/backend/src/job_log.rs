//! The output of a background process: the newest of it, in a current and an older file.

use std::fs::{self, File};
use std::io::Write;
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
    recent: String,
}

impl JobLog {
    pub fn create(path: PathBuf) -> Result<Self> {
        let file = Some(create_private(&path)?);
        Ok(Self { path, file, size: 0, lines: [0; 3], recent: String::new() })
    }

    pub fn append(&mut self, text: &str) {
        self.recent.push_str(text);
        self.recent = text::tail(&last_frames(&self.recent), RECENT).to_owned();
        if self.size >= FILE_LIMIT {
            let _ = fs::rename(&self.path, self.older());
            self.file = create_private(&self.path).ok();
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

    pub fn remove(&self) {
        let _ = (fs::remove_file(&self.path), fs::remove_file(self.older()));
    }

    fn older(&self) -> PathBuf {
        self.path.with_extension("log.1")
    }
}
