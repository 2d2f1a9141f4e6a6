//! A command's output within bounds: head and tail for the model, and more in a file.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use hermes_core::json_text::{json_head, json_length, json_tail};
use hermes_core::shell_state::ProcessIdentity;
use hermes_home::create_private_dir;
use hermes_home::secrets::Masker;
use hermes_proto::text;

use super::live_tail::{LiveTail, TailWatcher};
use super::sanitize::OutputSanitizer;

const FILE_LIMIT: usize = 64 * 1024 * 1024;

/// Beyond this, a session's oldest saved outputs make room.
const SESSION_LIMIT: u64 = 512 * 1024 * 1024;
pub const FILE_PREFIX: &str = "output-";

/// Room for the line that stands between head and tail.
const GAP: usize = 64;

/// Collects a command's output as it comes.
pub struct OutputCapture {
    masker: Masker,
    sanitizer: OutputSanitizer,
    /// The most bytes that the text may take in a JSON string.
    budget: usize,
    folder: PathBuf,
    /// The number in the file's name.
    number: u32,
    head: String,
    /// What came after the head, less what has been dropped between them.
    tail: String,
    /// The last bytes since the file filled up. They are sanitized only at the end, which makes
    /// endless output cheap.
    overflow: Vec<u8>,
    overflow_cut: bool,
    file: Option<Result<(PathBuf, File)>>,
    sanitized: usize,
    total: u64,
    live: Option<LiveTail>,
}

/// A command's output as the model gets it.
pub struct CapturedOutput {
    pub text: String,
    pub cut: Option<Truncation>,
    /// How many earlier frames of lines that were drawn again are left out.
    pub redrawn: usize,
}

/// Describes output that was too long for the model, and where more of it is saved.
pub struct Truncation {
    pub total_bytes: u64,
    pub file: Result<PathBuf>,
    /// Whether the output was too long even for the file, which then lacks its end.
    pub file_is_partial: bool,
}

impl CapturedOutput {
    /// Masks the secrets that became known only as the command ended.
    pub fn mask_again(&mut self, masker: &Masker) {
        self.text = masker.mask(&self.text).into_owned();
        if let Some(Truncation { file, .. }) = &mut self.cut
            && let Ok(path) = &*file
            && let Err(error) =
                fs::read(path).and_then(|all| fs::write(path, masker.mask_bytes(&all)))
        {
            let _ = fs::remove_file(path);
            *file = Err(error.into());
        }
    }
}

impl OutputCapture {
    pub fn new(masker: &Masker, budget: usize, folder: PathBuf) -> Self {
        Self {
            masker: masker.clone(),
            sanitizer: OutputSanitizer::with_last_frames(masker.clone()),
            budget,
            folder,
            number: fastrand::u32(..),
            head: String::new(),
            tail: String::new(),
            overflow: Vec::new(),
            overflow_cut: false,
            file: None,
            sanitized: 0,
            total: 0,
            live: None,
        }
    }

    /// Names the file after the command's shell, so that a daemon which takes the command over
    /// replaces what the last one wrote.
    pub fn of_shell(self, shell: Option<ProcessIdentity>) -> Self {
        let Some(ProcessIdentity { pid, start_time, boot_id }) = shell else { return self };
        let mut hasher = DefaultHasher::new();
        (pid, start_time, boot_id).hash(&mut hasher);
        Self { number: hasher.finish() as u32, ..self }
    }

    /// Also shows the last lines to `watcher`, until the capture is finished.
    pub fn watched(self, watcher: Box<dyn TailWatcher>) -> Self {
        Self { live: Some(LiveTail::new(self.masker.clone(), watcher)), ..self }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        if let Some(live) = &mut self.live {
            live.push(bytes);
        }
        self.total += bytes.len() as u64;
        if self.sanitized < FILE_LIMIT {
            let text = self.sanitizer.push(bytes);
            return self.keep(&text);
        }
        self.overflow.extend_from_slice(bytes);
        let wanted = self.budget + self.masker.longest();
        if self.overflow.len() > 4 * wanted {
            self.overflow.drain(..self.overflow.len() - 2 * wanted);
            self.overflow_cut = true;
        }
    }

    pub fn finish(mut self) -> CapturedOutput {
        let mut damaged = 0;
        if self.overflow_cut {
            // What is left may begin in the middle of a key.
            (self.sanitizer, damaged) =
                (OutputSanitizer::with_last_frames(self.masker.clone()), self.masker.longest());
            self.tail.clear();
        }
        let last = self.sanitizer.push(&self.overflow) + &self.sanitizer.finish();
        self.keep(text::tail(&last, last.len().saturating_sub(damaged)));
        let redrawn = self.sanitizer.dropped_frames();
        if self.file.is_none() && json_length(&self.head) <= self.budget {
            return CapturedOutput { text: self.head, cut: None, redrawn };
        }
        let file =
            self.file.take().unwrap_or_else(|| create(&self.folder, self.number, &self.head));
        let room = self.budget.saturating_sub(GAP);
        let head = json_head(&self.head, room * 2 / 5);
        let tail = if self.tail.is_empty() { &self.head[head.len()..] } else { &self.tail };
        let tail = json_tail(tail, room - json_length(head));
        let omitted = self.total.saturating_sub((head.len() + tail.len()) as u64);
        CapturedOutput {
            text: format!("{head}\n[… about {omitted} bytes left out …]\n{tail}"),
            cut: Some(Truncation {
                total_bytes: self.total,
                file: file.map(|(path, _)| path),
                file_is_partial: self.sanitized > FILE_LIMIT,
            }),
            redrawn,
        }
    }

    fn keep(&mut self, text: &str) {
        let room = FILE_LIMIT.saturating_sub(self.sanitized);
        self.sanitized += text.len();
        let Some(file) = &mut self.file else {
            self.head.push_str(text);
            if self.head.len() > self.budget {
                self.file = Some(create(&self.folder, self.number, &self.head));
                self.tail = self.head.split_off(self.head.floor_char_boundary(self.budget * 2 / 5));
            }
            return;
        };
        if let Ok((path, open)) = file
            && let Err(error) = open.write_all(text::head(text, room).as_bytes())
        {
            // The journal has more need of the space.
            let _ = fs::remove_file(path);
            *file = Err(error.into());
        }
        self.tail.push_str(text);
        if self.tail.len() > 2 * self.budget {
            self.tail = text::tail(&self.tail, self.budget).to_owned();
        }
    }
}

fn create(folder: &Path, number: u32, start: &str) -> Result<(PathBuf, File)> {
    make_room(folder);
    let path = folder.join(format!("{FILE_PREFIX}{number:08x}.log"));
    let mut file = create_private(&path)?;
    file.write_all(start.as_bytes())?;
    Ok((path, file))
}

/// Creates or empties a file that only the user can read, and makes its folder if need be.
pub fn create_private(path: &Path) -> Result<File> {
    path.parent().map(create_private_dir).transpose()?;
    let file = File::options().write(true).create(true).truncate(true).mode(0o600).open(path);
    file.with_context(|| format!("cannot create {}", path.display()))
}

fn make_room(folder: &Path) {
    let mut outputs: Vec<_> = (fs::read_dir(folder).into_iter().flatten().flatten())
        .filter(|entry| entry.file_name().to_string_lossy().starts_with(FILE_PREFIX))
        .filter_map(|entry| Some((entry.metadata().ok()?, entry.path())))
        .collect();
    outputs.sort_by_key(|(file, _)| std::cmp::Reverse(file.modified().ok()));
    let mut used = FILE_LIMIT as u64;
    for (file, path) in outputs {
        used += file.len();
        if used > SESSION_LIMIT {
            let _ = fs::remove_file(path);
        }
    }
}
