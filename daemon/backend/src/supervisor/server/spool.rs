//! A command's raw output, kept in memory within bounds so that the next daemon can be sent it.

use std::collections::VecDeque;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::supervisor::protocol::Retention;

/// These are as much as the daemon saves of a command, and of a background process.
const HEAD_BYTES: usize = 64 * 1024 * 1024;
const BACKGROUND_BYTES: usize = 8 * 1024 * 1024;
/// This holds all that a daemon can be behind, with a full pipe on top.
const TAIL_BYTES: usize = 2 * 1024 * 1024;
/// Once the heads of all commands hold this much, none grows beyond its first piece.
const ALL_HEADS_BYTES: usize = 256 * 1024 * 1024;
const PIECE_BYTES: usize = 64 * 1024;

static IN_ALL_HEADS: AtomicUsize = AtomicUsize::new(0);

/// The first and the last bytes of an output.
pub struct Spool {
    head: Vec<u8>,
    tail: VecDeque<u8>,
    head_limit: usize,
    tail_limit: usize,
    total: u64,
}

/// The next part of an output.
#[derive(Debug, PartialEq)]
pub enum Piece {
    Bytes(Vec<u8>),
    /// So many bytes are not kept.
    Gap(u64),
}

impl Default for Spool {
    fn default() -> Self {
        let (head, tail) = Default::default();
        Self { head, tail, head_limit: 0, tail_limit: TAIL_BYTES, total: 0 }
    }
}

impl Spool {
    pub fn retain_for(&mut self, retention: Retention) {
        match retention {
            Retention::None => {}
            Retention::Foreground => self.head_limit = HEAD_BYTES,
            Retention::Background => self.tail_limit = BACKGROUND_BYTES,
        }
    }

    pub fn total(&self) -> u64 {
        self.total
    }

    pub fn push(&mut self, mut bytes: &[u8]) {
        self.total += bytes.len() as u64;
        let may_grow =
            self.head.len() < PIECE_BYTES || IN_ALL_HEADS.load(Relaxed) < ALL_HEADS_BYTES;
        if self.tail.is_empty() && may_grow {
            let first;
            (first, bytes) = bytes.split_at(bytes.len().min(self.head_limit - self.head.len()));
            self.head.extend_from_slice(first);
            IN_ALL_HEADS.fetch_add(first.len(), Relaxed);
        }
        let bytes = &bytes[bytes.len().saturating_sub(self.tail_limit)..];
        self.tail.drain(..(self.tail.len() + bytes.len()).saturating_sub(self.tail_limit));
        // A ring uses all the room that it has, so that must not grow past the limit.
        let needed = self.tail.len() + bytes.len();
        if needed > self.tail.capacity() {
            self.tail.reserve_exact((2 * needed).min(self.tail_limit) - self.tail.len());
        }
        self.tail.extend(bytes);
    }

    /// Returns what follows the first `from` bytes, if anything does. A gap is widened to whole
    /// lines, so that it leaves no half of a secret, which could not be masked.
    pub fn read(&self, from: u64) -> Option<Piece> {
        let tail_at = self.total - self.tail.len() as u64;
        if let Some(start) = from.checked_sub(tail_at) {
            let start = start as usize;
            let end = self.tail.len().min(start + PIECE_BYTES);
            let (front, back) = self.tail.as_slices();
            let piece = match start.checked_sub(front.len()) {
                Some(in_back) => &back[in_back..end - front.len()],
                None => &front[start..end.min(front.len())],
            };
            return (!piece.is_empty()).then(|| Piece::Bytes(piece.to_vec()));
        }
        let mut head = &self.head[..];
        if tail_at > head.len() as u64 {
            let last = head.len().saturating_sub(PIECE_BYTES);
            let end = memchr::memrchr(b'\n', &head[last..]).map(|at| last + at + 1);
            head = &head[..end.unwrap_or(head.len())];
        }
        Some(match head.get(from as usize..).filter(|rest| !rest.is_empty()) {
            Some(rest) => Piece::Bytes(rest[..rest.len().min(PIECE_BYTES)].to_vec()),
            None => {
                let line_end = self.tail.iter().take(PIECE_BYTES).position(|&byte| byte == b'\n');
                Piece::Gap(tail_at - from + line_end.map_or(0, |at| at as u64 + 1))
            }
        })
    }
}

impl Drop for Spool {
    fn drop(&mut self) {
        IN_ALL_HEADS.fetch_sub(self.head.len(), Relaxed);
        if self.total > PIECE_BYTES as u64 {
            (self.head, self.tail) = Default::default();
            hermes_sys::heap::trim();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn replay(spool: &Spool) -> String {
        let (mut text, mut from) = (String::new(), 0);
        while let Some(piece) = spool.read(from) {
            let (length, shown) = match piece {
                Piece::Bytes(bytes) => (bytes.len() as u64, String::from_utf8(bytes).unwrap()),
                Piece::Gap(length) => (length, format!("<{length}>")),
            };
            (from, text) = (from + length, text + &shown);
        }
        assert_eq!(from, spool.total());
        text
    }

    #[test]
    fn a_gap_takes_whole_lines_and_appears_only_when_bytes_were_dropped() {
        let mut spool = Spool::default();
        (spool.head_limit, spool.tail_limit) = (6, 8);
        spool.push(b"one\ntwo\n");
        spool.push(b"three\n");
        assert_eq!(replay(&spool), "one\ntwo\nthree\n");
        spool.push(b"four\n");
        assert_eq!(replay(&spool), "one\n<10>four\n");
    }
}
