//! Splits a response body into JSON payloads: the events of a stream, lines, or one plain document.
//! It is written by hand because it must be more lenient than the SSE standard: servers omit the
//! blank line between events, or answer with plain JSON.

use super::MAX_REPLY_BYTES;
use super::failure::{Failure, FailureKind};

const BOM: &[u8] = "\u{feff}".as_bytes();

/// Buffers the chunks of a body, and emits each payload once it is complete.
#[derive(Default)]
pub struct PayloadSplitter {
    /// The first byte decides the format, since servers that ignore `stream` also get the content
    /// type wrong.
    format: Option<BodyFormat>,
    line: Vec<u8>,
    data: Vec<u8>,
    after_cr: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum BodyFormat {
    Stream,
    Lines,
    Document,
}

impl PayloadSplitter {
    pub fn new(is_line_delimited: bool) -> Self {
        Self { format: is_line_delimited.then_some(BodyFormat::Lines), ..Self::default() }
    }

    pub fn feed(
        &mut self,
        mut bytes: &[u8],
        emit: &mut impl FnMut(&str) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        if self.format.is_none() {
            let padding = |byte: &&u8| byte.is_ascii_whitespace() || BOM.contains(byte);
            bytes = &bytes[bytes.iter().take_while(padding).count()..];
            self.format = match bytes.first() {
                None => return Ok(()),
                Some(b'{' | b'[') => Some(BodyFormat::Document),
                Some(b'<') => {
                    let message = "the server sent a web page, not a reply; check the base URL";
                    return Err(Failure::new(FailureKind::Broken, message));
                }
                Some(_) => Some(BodyFormat::Stream),
            };
        }
        while self.format != Some(BodyFormat::Document)
            && let Some(end) = memchr::memchr2(b'\n', b'\r', bytes)
        {
            let ends_crlf = self.after_cr && end == 0 && self.line.is_empty() && bytes[0] == b'\n';
            self.after_cr = bytes[end] == b'\r';
            if !ends_crlf {
                self.line.extend_from_slice(&bytes[..end]);
                self.end_line(emit)?;
            }
            bytes = &bytes[end + 1..];
        }
        self.line.extend_from_slice(bytes);
        if self.buffered() > MAX_REPLY_BYTES { Err(Failure::too_large()) } else { Ok(()) }
    }

    /// Emits what is left: a document, or a last event with no blank line after it.
    pub fn finish(
        &mut self,
        emit: &mut impl FnMut(&str) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        match self.format {
            Some(BodyFormat::Document) => self.data = std::mem::take(&mut self.line),
            _ => self.end_line(emit)?,
        }
        self.end_event(emit)
    }

    pub fn buffered(&self) -> usize {
        self.line.len() + self.data.len()
    }

    fn end_line(
        &mut self,
        emit: &mut impl FnMut(&str) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let mut line = std::mem::take(&mut self.line);
        if self.format == Some(BodyFormat::Lines) {
            self.data.append(&mut line);
            self.end_event(emit)?;
        } else if line.is_empty() {
            self.end_event(emit)?;
        } else if let Some(value) = line.strip_prefix(b"data:") {
            let value = value.trim_ascii();
            // Some servers leave out the blank line between events.
            if self.data.ends_with(b"}") && matches!(value.first(), Some(b'{' | b'[')) {
                self.end_event(emit)?;
            }
            self.data.extend_from_slice(value);
        }
        line.clear();
        self.line = line;
        Ok(())
    }

    fn end_event(
        &mut self,
        emit: &mut impl FnMut(&str) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        if !self.data.is_empty() {
            emit(&String::from_utf8_lossy(&self.data))?;
            self.data.clear();
        }
        Ok(())
    }
}
