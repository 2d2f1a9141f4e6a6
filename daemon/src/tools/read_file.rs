//! `read_file`: a page of numbered lines, in bounded time and memory whatever the file.

use std::io::{self, BufRead, BufReader, Read};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use async_trait::async_trait;
use hermes_proto::image::{self, Image};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::file_access::{absolute, expect_file, inspect, look};
use super::{Arguments, Context, Outcome, Output, Tool, result};
use crate::backend::files::Files;
use crate::json_text::{json_head, json_length};
use crate::secrets::Masker;

const DEFAULT_LINES: usize = 500;
const TIME_LIMIT: Duration = Duration::from_secs(20);
/// Past this many bytes after the page, the lines of a file are not counted.
const COUNTED_BYTES: u64 = 256 << 20;
/// For the fields around `content`.
const ENVELOPE: usize = 400;
/// Read past a cut, so that a secret that crosses it is still masked.
const LONGEST_SECRET: usize = 4096;
const IMAGES: [&str; 7] = ["png", "jpg", "jpeg", "gif", "webp", "bmp", "ico"];

pub struct ReadFile;

#[derive(Deserialize)]
struct Request {
    path: String,
    offset: Option<u64>,
    limit: Option<usize>,
}

#[derive(Default, Serialize)]
struct Page {
    content: String,
    total_lines: Option<u64>,
    file_size: u64,
    truncated: bool,
    is_binary: bool,
    is_image: bool,
    #[serde(skip_serializing_if = "String::is_empty")]
    hint: String,
    #[serde(skip)]
    image: Option<Image>,
    #[serde(skip)]
    path: PathBuf,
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
        }})
    }

    fn preview(&self, arguments: &Arguments) -> String {
        arguments.text("path").to_owned()
    }

    fn read_only(&self) -> bool {
        true
    }

    async fn run(&self, cx: &Context<'_>, arguments: Arguments) -> Result<Outcome> {
        let request: Request = arguments.parse()?;
        let limits = &cx.config.tool_output;
        let room =
            (result::limit(cx.config) - ENVELOPE).min(cx.config.file_read_max_chars.max(200));
        let reading = Reading {
            path: absolute(cx, &request.path)?,
            first: request.offset.unwrap_or(1).max(1),
            lines: request.limit.unwrap_or(DEFAULT_LINES).min(limits.max_lines),
            line_length: limits.max_line_length.min(room),
            room,
            masker: cx.masker.clone(),
            cancel: cx.cancel.clone(),
        };
        let mut page = look(cx, move |files| reading.read(files)).await?;
        cx.changes.siblings.read(cx.session, cx.agent, &page.path);
        Ok(Output { images: Vec::from_iter(page.image.take()), ..Output::json(&page) }.into())
    }
}

struct Reading {
    path: PathBuf,
    first: u64,
    lines: usize,
    /// In characters.
    line_length: usize,
    /// In bytes of JSON.
    room: usize,
    masker: Masker,
    cancel: CancellationToken,
}

impl Reading {
    fn read(&self, files: &dyn Files) -> Result<Page> {
        let entry = inspect(files, &self.path)?;
        expect_file(&entry)?;
        let page = files.open(&entry.path).map_err(Into::into).and_then(|file| self.page(file));
        let page = page.with_context(|| format!("cannot read {}", self.path.display()))?;
        Ok(Page { file_size: entry.size, path: entry.path, ..page })
    }

    fn page(&self, file: impl Read) -> Result<Page> {
        let file = Timed { file, deadline: Instant::now() + TIME_LIMIT, cancel: &self.cancel };
        let mut file = BufReader::with_capacity(32 << 10, file);
        let start = file.fill_buf()?;
        if image::media_type(start).is_some() && start.contains(&0) {
            let name = self.path.file_name().unwrap_or_default().to_string_lossy();
            let (image, hint) = match Image::read(&name, file) {
                Ok(image) => (Some(image), String::new()),
                Err(error) => (None, format!("Not shown: {error:#}.")),
            };
            return Ok(Page { is_image: true, image, hint, ..self.binary() });
        }
        if start.contains(&0) {
            return Ok(self.binary());
        }
        if start.starts_with("\u{feff}".as_bytes()) {
            file.consume(3);
        }
        let mut number = 0;
        while number + 1 < self.first && file.skip_until(b'\n')? > 0 {
            number += 1;
        }

        let mut page = Page::default();
        let (mut used, mut last_shown, mut any_cut) = (0, number, false);
        for _ in 0..self.lines {
            let Some((text, cut)) = self.next_line(&mut file)? else { break };
            number += 1;
            let line = format!("{}{number}|{text}", if used == 0 { "" } else { "\n" });
            used += json_length(&line);
            if used > self.room {
                break;
            }
            page.content.push_str(&line);
            (last_shown, any_cut) = (number, any_cut || cut);
        }
        let empty = page.content.is_empty() && self.first > 1;
        ensure!(!empty, "offset {} is past its end; it has {number} lines", self.first);

        page.total_lines = count_lines(file).map(|rest| number + rest);
        let more = page.total_lines != Some(last_shown);
        page.truncated = more || any_cut;
        let hints = [
            more.then(|| format!("Read on with offset={}.", last_shown + 1)),
            any_cut.then(|| "Long lines are cut; `cut -c` in the terminal shows the rest.".into()),
        ];
        page.hint = hints.into_iter().flatten().collect::<Vec<_>>().join(" ");
        Ok(page)
    }

    /// A line, masked and short enough to fit a page by itself, and whether it was cut.
    fn next_line(&self, file: &mut impl BufRead) -> io::Result<Option<(String, bool)>> {
        let mut bytes = Vec::new();
        let most = self.line_length * 4 + LONGEST_SECRET;
        if file.by_ref().take(most as u64).read_until(b'\n', &mut bytes)? == 0 {
            return Ok(None);
        }
        let skipped = if bytes.ends_with(b"\n") { 0 } else { file.skip_until(b'\n')? };
        let text = String::from_utf8_lossy(&bytes);
        let text = text.strip_suffix("\r\n").or(text.strip_suffix('\n')).unwrap_or(&text);
        let text = self.masker.mask(text);
        let end = text.char_indices().nth(self.line_length).map_or(text.len(), |(at, _)| at);
        let kept = json_head(&text[..end], self.room - 100);
        Ok(Some(match text.len() - kept.len() + skipped {
            0 => (text.into_owned(), false),
            more => (format!("{kept}… [line cut: {more} more bytes]"), true),
        }))
    }

    fn binary(&self) -> Page {
        let extension = self.path.extension().unwrap_or_default();
        Page {
            total_lines: Some(0),
            is_binary: true,
            is_image: IMAGES.iter().any(|image| extension.eq_ignore_ascii_case(image)),
            hint: "This is not UTF-8 text. In the terminal, try `file`, `xxd` or `iconv`.".into(),
            ..Page::default()
        }
    }
}

/// None if there are too many to count.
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

struct Timed<'a, R> {
    file: R,
    deadline: Instant,
    cancel: &'a CancellationToken,
}

impl<R: Read> Read for Timed<'_, R> {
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

    fn reading(first: u64) -> Reading {
        Reading {
            path: "a.png".into(),
            first,
            lines: 500,
            line_length: 20,
            room: 300,
            masker: Masker::new(["sk-0123456789"]),
            cancel: CancellationToken::new(),
        }
    }

    #[test]
    fn a_byte_order_mark_and_line_ends_are_not_shown() {
        let page = reading(1).page("\u{feff}a\r\n\r\nb".as_bytes()).unwrap();
        assert_eq!((page.content.as_str(), page.total_lines), ("1|a\n2|\n3|b", Some(3)));
        assert!(!page.truncated);
    }

    #[test]
    fn following_the_hints_shows_every_line_once() {
        let text: String = (1..=200).map(|number| format!("\"{number}\"\n")).collect();
        let (mut seen, mut next) = (String::new(), Some(1));
        while let Some(first) = next {
            let page = reading(first).page(text.as_bytes()).unwrap();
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
        let page = reading(1).page(text.as_bytes()).unwrap();
        assert!(
            page.content.starts_with("1|éééééééééé[redacted]… [line cut: "),
            "{}",
            page.content
        );
        assert!(page.content.ends_with("\n2|next") && page.truncated);
    }

    #[test]
    fn an_offset_past_the_end_says_how_long_the_file_is() {
        let error = reading(9).page("a\nb\n".as_bytes()).err().unwrap();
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
        let reading = reading(1);
        assert!(reading.page(Endless(reading.cancel.clone())).is_err());
    }
}
