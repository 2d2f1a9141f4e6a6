//! `read_file`: a page of numbered lines, in bounded time and memory whatever the file.

use std::borrow::Cow;
use std::io::{self, BufRead, BufReader, Read};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use async_trait::async_trait;
use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;
use hermes_backend::files::Files;
use hermes_core::file_view::{AccessKind, ContentHash, Coverage, FileAccess, FileView, ViewFlaw};
use hermes_core::json_text::{json_head, json_length};
use hermes_core::tool::Output;
use hermes_home::secrets::{MaskStream, Masker};
use hermes_proto::image::{self, Image};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio_util::sync::CancellationToken;

use crate::call::result;
use crate::files::access::{absolute, expect_file, inspect, run_read_only};
use crate::files::draft::MAX_FILE_BYTES;
use crate::files::{encoding, numbered};
use crate::{Arguments, Context, Tool, ToolOutcome, guard};

const DEFAULT_LINES: usize = 500;
const TIMEOUT: Duration = Duration::from_secs(20);
/// Past this many bytes after the page, the lines of a file are not counted.
const COUNTED_BYTES: u64 = 256 << 20;
/// The room in a result for the fields around `content`.
const ENVELOPE_BYTES: usize = 600;
/// This many lines before a page are scanned, since the page may start inside a private key.
const MAX_PRIVATE_KEY_LINES: u64 = 200;
const IMAGES: [&str; 7] = ["png", "jpg", "jpeg", "gif", "webp", "bmp", "ico"];

/// The `read_file` tool.
pub struct ReadFile;

#[derive(Deserialize)]
struct Request {
    path: String,
    offset: Option<u64>,
    limit: Option<usize>,
    #[serde(default)]
    encoding: String,
}

#[derive(Default, Serialize)]
struct FilePage {
    content: String,
    total_lines: Option<u64>,
    file_size: u64,
    truncated: bool,
    is_binary: bool,
    is_image: bool,
    /// The file's encoding, if it is not read as UTF-8.
    #[serde(skip_serializing_if = "Option::is_none")]
    encoding: Option<&'static str>,
    #[serde(skip_serializing_if = "String::is_empty")]
    hint: String,
    #[serde(skip)]
    image: Option<Image>,
    #[serde(skip)]
    path: PathBuf,
    #[serde(skip)]
    view: FileView,
}

#[async_trait]
impl Tool for ReadFile {
    fn name(&self) -> &'static str {
        "read_file"
    }

    fn description(&self) -> &'static str {
        "Read a text file, or view an image. Each line comes as NUMBER|text; the prefix is not part of the file."
    }

    fn parameters(&self) -> Value {
        json!({"type": "object", "required": ["path"], "properties": {
            "path": {"type": "string"},
            "offset": {"type": "integer", "minimum": 0, "description": "First line, from 1"},
            "limit": {"type": "integer", "minimum": 1, "description": "Lines; default 500"},
            "encoding": {"type": "string"},
        }})
    }

    fn preview(&self, arguments: &Arguments) -> String {
        arguments.text("path").to_owned()
    }

    fn read_only(&self) -> bool {
        true
    }

    async fn run(&self, cx: &Context<'_>, arguments: Arguments) -> Result<ToolOutcome> {
        let request: Request = arguments.parse()?;
        let limits = &cx.config.tool_output;
        let budget =
            (result::limit(cx.config) - ENVELOPE_BYTES).min(cx.config.file_read_max_chars.max(200));
        let reader = PageReader {
            path: absolute(cx, &request.path)?,
            first: request.offset.unwrap_or(1).max(1),
            lines: request.limit.unwrap_or(DEFAULT_LINES).min(limits.max_lines),
            line_length: limits.max_line_length.min(budget),
            budget,
            encoding: encoding::named(&request.encoding)?,
            masker: cx.masker.clone(),
            cancel: cx.cancel.clone(),
        };
        if let Some(outcome) = guard::file_read(cx, &reader.path).await? {
            return Ok(outcome);
        }
        let mut page = run_read_only(cx, move |files| reader.read(files)).await?;
        let (path, kind) = (page.path.clone(), AccessKind::Read(page.view.clone()));
        let accesses = vec![FileAccess { path, kind, by_script: cx.script_accesses.is_some() }];
        let images = Vec::from_iter(page.image.take());
        Ok(Output { images, accesses, ..Output::json(&page) }.into())
    }
}

struct PageReader {
    path: PathBuf,
    first: u64,
    lines: usize,
    /// The most characters that are shown of one line.
    line_length: usize,
    /// The most bytes that the page's content may take as JSON.
    budget: usize,
    encoding: Option<&'static Encoding>,
    masker: Masker,
    cancel: CancellationToken,
}

impl PageReader {
    fn read(&self, files: &dyn Files) -> Result<FilePage> {
        let entry = inspect(files, &self.path)?;
        expect_file(&entry)?;
        let page = files.open(&entry.path).map_err(Into::into).and_then(|file| self.page(file));
        let page = page.with_context(|| format!("cannot read {}", self.path.display()))?;
        Ok(FilePage { file_size: entry.size, path: entry.path, ..page })
    }

    fn page(&self, file: impl Read) -> Result<FilePage> {
        let file =
            DeadlineReader { file, deadline: Instant::now() + TIMEOUT, cancel: &self.cancel };
        let mut hashed = HashingReader { file, hasher: Sha256::new(), length: 0, ended: false };
        let mut page = self.text(&mut hashed)?;
        page.view.hash = (hashed.ended && hashed.length <= MAX_FILE_BYTES)
            .then(|| ContentHash::finish(hashed.hasher));
        page.view.encoding = self.encoding.map(|named| named.name().to_owned());
        Ok(page)
    }

    fn text(&self, file: impl Read) -> Result<FilePage> {
        let mut file = BufReader::with_capacity(32 << 10, file);
        let start = file.fill_buf()?;
        if image::media_type(start).is_some() && start.contains(&0) {
            let name = self.path.file_name().unwrap_or_default().to_string_lossy();
            let (image, hint) = match Image::read(&name, file) {
                Ok(image) => (Some(image), String::new()),
                Err(error) => (None, format!("Not shown: {error:#}.")),
            };
            return Ok(FilePage { is_image: true, image, hint, ..self.binary() });
        }
        if encoding::is_binary(start, self.encoding) {
            return Ok(self.binary());
        }
        let encoding = encoding::of(start, self.encoding);
        let other = Some(encoding).filter(|encoding| *encoding != UTF_8);
        let mut decoder = DecodeReaderBytesBuilder::new();
        let decoder = decoder.encoding(other).utf8_passthru(true).strip_bom(true);
        let mut file = BufReader::with_capacity(32 << 10, decoder.build(file));
        let mut number = 0;
        while number + 1 + MAX_PRIVATE_KEY_LINES < self.first && file.skip_until(b'\n')? > 0 {
            number += 1;
        }
        let mut masks = MaskStream::new(self.masker.clone());
        while number + 1 < self.first && self.next_line(&mut file, encoding, &mut masks)?.is_some()
        {
            number += 1;
        }

        let mut page = FilePage::default();
        let (mut used, mut last_shown, mut shown) = (0, number, Vec::new());
        let (mut intact, mut first_cut, mut first_lossy) = (Vec::new(), None, None);
        for _ in 0..self.lines {
            let Some(ShownLine { text, cut, lossy }) =
                self.next_line(&mut file, encoding, &mut masks)?
            else {
                break;
            };
            number += 1;
            let line = format!("{}{number}|{text}", if used == 0 { "" } else { "\n" });
            used += json_length(&line);
            if used > self.budget {
                break;
            }
            page.content.push_str(&line);
            shown.push(text);
            last_shown = number;
            first_cut = first_cut.or(cut.then_some(number));
            first_lossy = first_lossy.or(lossy.then_some(number));
            intact.extend((!cut && !lossy).then_some(number..number + 1));
        }
        let empty = page.content.is_empty() && self.first > 1;
        ensure!(!empty, "offset {} is past its end; it has {number} lines", self.first);

        page.total_lines = count_lines(file).map(|rest| number + rest);
        let more = page.total_lines != Some(last_shown);
        page.truncated = more || first_cut.is_some();
        let hints = [
            more.then(|| format!("Read on with offset={}.", last_shown + 1)),
            first_cut.map(|_| "Long lines are cut; `cut -c` in the terminal shows the rest.".into()),
            first_lossy.map(|line| {
                let (name, advice) = (encoding.name(), encoding::ADVICE);
                format!("This file is not {name}: line {line} has bytes shown as \u{fffd}. To read them, {advice}.")
            }),
        ];
        page.hint = hints.into_iter().flatten().collect::<Vec<_>>().join(" ");
        page.encoding = other.map(Encoding::name);
        let flaw = first_cut.map(ViewFlaw::CutLine).or(first_lossy.map(ViewFlaw::Undecodable));
        page.view.coverage = Coverage::of_lines(intact, page.total_lines, flaw);
        page.view.samples = numbered::samples(&shown);
        Ok(page)
    }

    fn next_line(
        &self,
        file: &mut impl BufRead,
        encoding: &Encoding,
        masks: &mut MaskStream,
    ) -> io::Result<Option<ShownLine>> {
        let mut bytes = Vec::new();
        // More is read than is shown, so that a secret that crosses the cut is still masked.
        let most = self.line_length * 4 + self.masker.longest();
        if file.by_ref().take(most as u64).read_until(b'\n', &mut bytes)? == 0 {
            return Ok(None);
        }
        let skipped = if bytes.ends_with(b"\n") { 0 } else { file.skip_until(b'\n')? };
        let text = String::from_utf8_lossy(&bytes);
        // In UTF-8 the replacement character can be the file's own.
        let lossy = skipped == 0
            && if encoding == UTF_8 {
                matches!(text, Cow::Owned(_))
            } else {
                text.contains('\u{fffd}')
            };
        let text = text.strip_suffix("\r\n").or(text.strip_suffix('\n')).unwrap_or(&text);
        let text = masks.line(text);
        let end = text.char_indices().nth(self.line_length).map_or(text.len(), |(at, _)| at);
        let kept = json_head(&text[..end], self.budget - 100);
        Ok(Some(match text.len() - kept.len() + skipped {
            0 => ShownLine { text, cut: false, lossy },
            more => ShownLine {
                text: format!("{kept}… [line cut: {more} more bytes]"),
                cut: true,
                lossy,
            },
        }))
    }

    fn binary(&self) -> FilePage {
        let extension = self.path.extension().unwrap_or_default();
        FilePage {
            total_lines: Some(0),
            is_binary: true,
            is_image: IMAGES.iter().any(|image| extension.eq_ignore_ascii_case(image)),
            hint: "This is not UTF-8 text. In the terminal, try `file`, `xxd` or `iconv`.".into(),
            view: FileView {
                coverage: Coverage::of_lines(Vec::new(), None, Some(ViewFlaw::Binary)),
                ..FileView::default()
            },
            ..FilePage::default()
        }
    }
}

/// One line of a file, masked, and short enough to fit a page by itself.
struct ShownLine {
    text: String,
    cut: bool,
    /// Some of its bytes mean nothing in the file's encoding.
    lossy: bool,
}

/// Hashes what is read, so that the hash is of the very bytes that were shown.
struct HashingReader<R> {
    file: R,
    hasher: Sha256,
    length: u64,
    ended: bool,
}

impl<R: Read> Read for HashingReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.file.read(buffer)?;
        self.length += length as u64;
        self.ended |= length == 0 && !buffer.is_empty();
        if self.length <= MAX_FILE_BYTES {
            self.hasher.update(&buffer[..length]);
        }
        Ok(length)
    }
}

/// Counts the remaining lines, unless there are too many.
fn count_lines(file: impl BufRead) -> Option<u64> {
    let mut file = file.take(COUNTED_BYTES);
    let (mut lines, mut unfinished) = (0, false);
    loop {
        let chunk = file.fill_buf().ok()?;
        let Some(&last) = chunk.last() else { break };
        lines += memchr::memchr_iter(b'\n', chunk).count() as u64;
        unfinished = last != b'\n';
        let length = chunk.len();
        file.consume(length);
    }
    (file.limit() > 0).then_some(lines + u64::from(unfinished))
}

struct DeadlineReader<'a, R> {
    file: R,
    deadline: Instant,
    cancel: &'a CancellationToken,
}

impl<R: Read> Read for DeadlineReader<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.cancel.is_cancelled() || Instant::now() > self.deadline {
            return Err(io::Error::other("it takes too long; try `tail` in the terminal"));
        }
        self.file.read(buffer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reader(first: u64) -> PageReader {
        PageReader {
            path: "a.png".into(),
            first,
            lines: 500,
            line_length: 20,
            budget: 300,
            encoding: None,
            masker: Masker::new(["sk-0123456789"]),
            cancel: CancellationToken::new(),
        }
    }

    #[test]
    fn a_byte_order_mark_and_line_ends_are_not_shown() {
        let page = reader(1).page("\u{feff}a\r\n\r\nb".as_bytes()).unwrap();
        assert_eq!((page.content.as_str(), page.total_lines), ("1|a\n2|\n3|b", Some(3)));
        assert!(!page.truncated);
    }

    #[test]
    fn following_the_hints_shows_every_line_once() {
        let text: String = (1..=200).map(|number| format!("\"{number}\"\n")).collect();
        let (mut seen, mut next) = (String::new(), Some(1));
        while let Some(first) = next {
            let page = reader(first).page(text.as_bytes()).unwrap();
            assert!(json_length(&page.content) <= 300);
            assert_eq!(page.total_lines, Some(200));
            seen.extend(
                page.content.lines().flat_map(|line| [line.split_once('|').unwrap().1, "\n"]),
            );
            next = page.hint.split(['=', '.']).nth(1).map(|offset| offset.parse().unwrap());
        }
        assert_eq!(seen, text);
    }

    #[test]
    fn a_cut_through_a_secret_shows_none_of_it() {
        let text = format!("{}sk-0123456789{}\nnext", "é".repeat(10), "x".repeat(100_000));
        let page = reader(1).page(text.as_bytes()).unwrap();
        assert!(
            page.content.starts_with("1|éééééééééé[redacted:… [line cut: "),
            "{}",
            page.content
        );
        assert!(page.content.ends_with("\n2|next") && page.truncated);
    }

    #[test]
    fn an_offset_past_the_end_says_how_long_the_file_is() {
        let error = reader(9).page("a\nb\n".as_bytes()).err().unwrap();
        assert_eq!(error.to_string(), "offset 9 is past its end; it has 2 lines");
    }

    #[test]
    fn a_stop_ends_the_reading_of_an_endless_line() {
        struct Endless(CancellationToken);
        impl Read for Endless {
            fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
                self.0.cancel();
                io::repeat(b'x').read(buffer)
            }
        }
        let reader = reader(1);
        assert!(reader.page(Endless(reader.cancel.clone())).is_err());
    }
}
