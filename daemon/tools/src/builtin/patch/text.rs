//! A file as a model sees it, with plain line ends and no byte order mark, and edits of that view
//! that leave every other byte of the file as it was. Bytes that are not UTF-8 pass through.

use std::ops::Range;

const BOM: &[u8] = "\u{feff}".as_bytes();

/// A file's text with `\n` line ends and no byte order mark, and what restores both.
pub struct NormalizedText {
    pub body: Vec<u8>,
    bom: bool,
    /// Where `body` has a `\n` that is `\r\n` in the file.
    crlf: Vec<usize>,
}

/// A range of the body, and what takes its place.
pub type Splice = (Range<usize>, Vec<u8>);

impl NormalizedText {
    pub fn new(content: &[u8]) -> Self {
        let rest = content.strip_prefix(BOM).unwrap_or(content);
        let (mut body, mut crlf, mut from) = (Vec::with_capacity(rest.len()), Vec::new(), 0);
        for at in memchr::memmem::find_iter(rest, "\r\n") {
            body.extend(&rest[from..at]);
            crlf.push(body.len());
            from = at + 1;
        }
        body.extend(&rest[from..]);
        Self { body, bom: rest.len() < content.len(), crlf }
    }

    /// Ends the last line as the one before it ends. Returns whether it had no end.
    pub fn finish_last_line(&mut self) -> bool {
        let unfinished = self.body.last().is_some_and(|&last| last != b'\n');
        if unfinished {
            if self.is_crlf_near(self.body.len()) {
                self.crlf.push(self.body.len());
            }
            self.body.push(b'\n');
        }
        unfinished
    }

    /// The whole file after these splices, which are in order and do not overlap. With `unfinish`,
    /// its last line has no end.
    pub fn spliced(&self, splices: &[Splice], unfinish: bool) -> Vec<u8> {
        let mut file =
            SplicedFile { bytes: if self.bom { BOM.to_vec() } else { Vec::new() }, end: 0 };
        let mut from = 0;
        // Many splices in one long line would each search it for its end.
        let mut line_end = (0, None);
        for (range, new) in splices {
            // What the old and the new have in common keeps its own line ends.
            let old = &self.body[range.clone()];
            let same = |(a, b): &(&u8, &u8)| a == b;
            let start = old.iter().zip(new).take_while(same).count();
            let end =
                old[start..].iter().rev().zip(new[start..].iter().rev()).take_while(same).count();
            let at = range.start + start;
            self.copy(from..at, &mut file);
            if line_end.1.is_none() || at > line_end.0 {
                let next = memchr::memchr(b'\n', &self.body[at..]);
                line_end =
                    (next.map_or(self.body.len(), |next| at + next), Some(self.is_crlf_near(at)));
            }
            file.push(&new[start..new.len() - end], |_| line_end.1 == Some(true));
            from = range.end - end;
        }
        self.copy(from..self.body.len(), &mut file);
        if unfinish {
            file.bytes.truncate(file.bytes.len() - file.end);
        }
        file.bytes
    }

    fn copy(&self, range: Range<usize>, file: &mut SplicedFile) {
        let start = range.start;
        file.push(&self.body[range], |at| self.crlf.binary_search(&(start + at)).is_ok());
    }

    fn is_crlf_near(&self, at: usize) -> bool {
        let next = memchr::memchr(b'\n', &self.body[at..]).map(|next| at + next);
        let end = next.or_else(|| memchr::memrchr(b'\n', &self.body));
        end.is_some_and(|end| self.crlf.binary_search(&end).is_ok())
    }

    /// The number, from 1, of the line that holds this byte.
    pub fn line_at(&self, at: usize) -> usize {
        memchr::memchr_iter(b'\n', &self.body[..at]).count() + 1
    }
}

struct SplicedFile {
    bytes: Vec<u8>,
    /// The length of the line end that `bytes` ends with.
    end: usize,
}

impl SplicedFile {
    fn push(&mut self, text: &[u8], is_crlf: impl Fn(usize) -> bool) {
        let mut from = 0;
        for at in memchr::memchr_iter(b'\n', text) {
            let end: &[u8] = if is_crlf(at) { b"\r\n" } else { b"\n" };
            self.bytes.extend(&text[from..at]);
            self.bytes.extend(end);
            (from, self.end) = (at + 1, end.len());
        }
        if from < text.len() {
            self.bytes.extend(&text[from..]);
            self.end = 0;
        }
    }
}
