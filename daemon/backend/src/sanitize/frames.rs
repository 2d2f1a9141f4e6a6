//! Output that a program draws again and again, such as a progress bar, reduced to its last frame.

use super::redraw::{is_redraw, reports_problem};

/// About this much of the newest output can still be drawn over.
const HELD_BYTES: usize = 32 << 10;
/// No terminal is higher, so no program moves further.
const MAX_ROWS: usize = 200;

/// What a control character or an escape sequence does to the cursor or the screen.
#[derive(Clone, Copy, PartialEq)]
pub enum Motion {
    LineStart,
    Back(usize),
    Up(usize),
    Down(usize),
    EraseLine,
    EraseToLineEnd,
    EraseBelow,
    Save,
    Restore,
}

impl Motion {
    /// The meaning of `ESC [ count letter`, where a missing count is 0.
    pub fn of(count: usize, letter: u8) -> Option<Self> {
        Some(match (letter, count) {
            (b'G', 0 | 1) => Self::LineStart,
            (b'D', _) => Self::Back(count.max(1)),
            (b'A' | b'F', _) => Self::Up(count.clamp(1, MAX_ROWS)),
            (b'B' | b'E', _) => Self::Down(count.clamp(1, MAX_ROWS)),
            (b'K', 0) => Self::EraseToLineEnd,
            (b'K', _) => Self::EraseLine,
            (b'J', 0) => Self::EraseBelow,
            (b's', 0) => Self::Save,
            (b'u', 0) => Self::Restore,
            _ => return None,
        })
    }
}

/// The newest lines of an output. A frame that is erased or drawn again is dropped as a whole. One
/// that other text is written over stays, with a carriage return between the two.
#[derive(Default)]
pub struct Frames {
    /// Its last line is the one that the cursor is in.
    held: String,
    /// The lines under the cursor, the nearest last.
    below: Vec<String>,
    /// The next text takes the place of the line.
    at_line_start: bool,
    /// A carriage return came last, and may be a part of a line end.
    after_return: bool,
    /// The line's start has been released, so it can no longer be replaced.
    line_is_cut: bool,
    /// The line's last frame has yet to be compared with the one before it.
    overwrites: bool,
    /// The length of `below` and `at_line_start` when the cursor was saved.
    saved: (usize, bool),
    /// How many frames were dropped.
    pub dropped: usize,
}

impl Frames {
    pub fn write(&mut self, mut text: &str) {
        while !text.is_empty() && (self.at_line_start || self.overwrites || !self.below.is_empty())
        {
            if let Some(rest) = text.strip_prefix('\n') {
                let end = if self.after_return && self.below.is_empty() { "\r\n" } else { "\n" };
                self.next_line(end);
                text = rest;
                continue;
            }
            if self.at_line_start {
                self.begin_frame();
            }
            let (line, rest) = text.split_at(text.find('\n').unwrap_or(text.len()));
            self.held.push_str(line);
            (text, self.at_line_start, self.after_return) = (rest, false, false);
        }
        self.line_is_cut = self.line_is_cut && !text.contains('\n');
        self.held.push_str(text);
    }

    pub fn carriage_return(&mut self) {
        (self.at_line_start, self.after_return) = (true, true);
    }

    pub fn apply(&mut self, motion: Motion) {
        match motion {
            Motion::LineStart => self.at_line_start = true,
            Motion::Back(_) if self.at_line_start => {}
            // Programs go back further than any line is long, to reach its start.
            Motion::Back(count) if count > 1 && self.frame().chars().nth(count).is_none() => {
                self.at_line_start = true;
            }
            Motion::Back(count) => {
                for _ in 0..count {
                    if !self.held.ends_with(['\n', '\r']) {
                        self.held.pop();
                    }
                }
            }
            Motion::Up(rows) => (0..rows).for_each(|_| self.previous_line()),
            Motion::Down(rows) => {
                (0..rows.min(self.below.len())).for_each(|_| self.next_line("\n"))
            }
            Motion::EraseLine => self.erase_line(),
            Motion::EraseToLineEnd if self.at_line_start => self.erase_line(),
            Motion::EraseToLineEnd => self.end_frame(|old, _| !reports_problem(old)),
            Motion::Save => self.saved = (self.below.len(), self.at_line_start),
            Motion::Restore => {
                let (below, at_line_start) = self.saved;
                if below < self.below.len() {
                    self.apply(Motion::Down(self.below.len() - below));
                    self.at_line_start = at_line_start;
                }
            }
            Motion::EraseBelow => {
                self.dropped += self.below.drain(..).filter(|line| !line.is_empty()).count();
                self.apply(Motion::EraseToLineEnd);
            }
        }
    }

    /// Takes what is too far back to be drawn over.
    pub fn release(&mut self) -> String {
        if self.held.len() < 2 * HELD_BYTES {
            return String::new();
        }
        let limit = self.held.floor_char_boundary(self.held.len() - HELD_BYTES);
        let line_end = self.held[limit..].find('\n');
        self.line_is_cut |= line_end.is_none();
        let kept = self.held.split_off(limit + line_end.map_or(0, |at| at + 1));
        std::mem::replace(&mut self.held, kept)
    }

    pub fn finish(&mut self) -> String {
        self.end_frame(is_redraw);
        while !self.below.is_empty() {
            self.next_line("\n");
        }
        std::mem::take(&mut self.held)
    }

    /// Where the last frame before `end` starts.
    fn frame_start(&self, end: usize) -> usize {
        memchr::memrchr2(b'\n', b'\r', &self.held.as_bytes()[..end]).map_or(0, |at| at + 1)
    }

    fn frame(&self) -> &str {
        &self.held[self.frame_start(self.held.len())..]
    }

    /// Dropping the rest of a frame could leave the start of a secret, which no mask would match.
    fn is_cut(&self, frame_start: usize) -> bool {
        self.line_is_cut && frame_start == 0
    }

    fn begin_frame(&mut self) {
        self.end_frame(is_redraw);
        let start = self.frame_start(self.held.len());
        if self.held[start..].trim().is_empty() && !self.is_cut(start) {
            self.held.truncate(start);
        } else {
            self.held.push('\r');
        }
        self.overwrites = self.held.ends_with('\r');
    }

    /// Drops the frame before the last, if the last `replaces` it.
    fn end_frame(&mut self, replaces: fn(&str, &str) -> bool) {
        if !std::mem::take(&mut self.overwrites) {
            return;
        }
        let new = self.frame_start(self.held.len());
        if self.held[..new].ends_with('\r') {
            let old = self.frame_start(new - 1);
            if !self.is_cut(old) && replaces(&self.held[old..new - 1], &self.held[new..]) {
                self.held.replace_range(old..new, "");
                self.dropped += 1;
            }
        }
    }

    fn erase_line(&mut self) {
        self.end_frame(is_redraw);
        let start = self.frame_start(self.held.len());
        if self.is_cut(start) || reports_problem(&self.held[start..]) {
            self.at_line_start = true;
        } else {
            self.dropped += usize::from(!self.held[start..].trim().is_empty());
            self.held.truncate(start);
        }
    }

    fn previous_line(&mut self) {
        self.end_frame(is_redraw);
        if let Some(end) = memchr::memrchr(b'\n', self.held.as_bytes())
            && self.below.len() < MAX_ROWS
        {
            self.below.push(self.held.split_off(end + 1));
            self.held.truncate(self.held[..end].trim_end_matches('\r').len());
            (self.at_line_start, self.after_return) = (true, false);
        }
    }

    fn next_line(&mut self, end: &str) {
        self.end_frame(is_redraw);
        let next = self.below.pop();
        self.held.extend([end, next.as_deref().unwrap_or_default()]);
        (self.at_line_start, self.after_return, self.line_is_cut) = (next.is_some(), false, false);
    }
}

/// The last frame of each line of a log, which has kept its carriage returns and backspaces.
pub fn last_frames(log: &str) -> String {
    const BACKSPACE: char = '␈';
    let mut frames = Frames::default();
    for piece in log.split_inclusive(['\r', BACKSPACE]) {
        frames.write(piece.trim_end_matches(['\r', BACKSPACE]));
        if piece.ends_with('\r') {
            frames.carriage_return();
        } else if piece.ends_with(BACKSPACE) {
            frames.apply(Motion::Back(1));
        }
    }
    // More of the log may follow.
    let end = if frames.after_return { "\r" } else { "" };
    frames.finish() + end
}
