//! Turning a stream of bytes into text that is safe to keep and to show, however it is chunked.

mod frames;
mod redraw;

use hermes_home::secrets::{MaskStream, Masker};

pub use self::frames::last_frames;
use self::frames::{Frames, Motion};

/// An escape sequence that goes on for longer is binary junk, and must not swallow the rest.
const MAX_ESCAPE_BYTES: usize = 512;

/// Drops terminal escapes, makes other control characters and invalid UTF-8 visible, masks secrets.
pub struct OutputSanitizer {
    masks: MaskStream,
    /// The first bytes of a character whose rest has not arrived.
    partial: Vec<u8>,
    escape: Option<(Escape, usize)>,
    frames: Option<Frames>,
}

#[derive(Clone, Copy)]
enum Escape {
    Begun,
    /// `ESC [`, as for colours, with its parameter so far if that is one plain number.
    Control(Option<u16>),
    /// `ESC ]`, as for titles and links.
    Command,
    /// `ESC (`, as for character sets.
    Designation,
}

impl OutputSanitizer {
    pub fn new(masker: Masker) -> Self {
        Self { masks: MaskStream::new(masker), partial: Vec::new(), escape: None, frames: None }
    }

    /// Also keeps only the last frame of what is drawn again, for which it holds the newest
    /// output back until `finish`.
    pub fn with_last_frames(masker: Masker) -> Self {
        Self { frames: Some(Frames::default()), ..Self::new(masker) }
    }

    pub fn push(&mut self, bytes: &[u8]) -> String {
        let joined;
        let bytes = if self.partial.is_empty() {
            bytes
        } else {
            joined = [&std::mem::take(&mut self.partial), bytes].concat();
            &joined
        };
        let (whole, partial) = bytes.split_at(whole_characters(bytes));
        self.partial = partial.to_vec();
        let text = self.clean(&String::from_utf8_lossy(whole));
        self.masks.push(&text)
    }

    pub fn finish(&mut self) -> String {
        let last = if std::mem::take(&mut self.partial).is_empty() { "" } else { "\u{fffd}" };
        let held = self.frames.as_mut().map(Frames::finish).unwrap_or_default();
        self.masks.push(&(held + last)) + &self.masks.finish()
    }

    pub fn dropped_frames(&self) -> usize {
        self.frames.as_ref().map_or(0, |frames| frames.dropped)
    }

    fn clean(&mut self, text: &str) -> String {
        let (bytes, mut clean) = (text.as_bytes(), String::new());
        let (mut kept_from, mut at) = (0, 0);
        while at < bytes.len() {
            let byte = bytes[at];
            at += 1;
            if self.escape.is_some() && self.escape_takes(byte, &mut clean) {
                kept_from = at;
            } else if byte < b' ' && !matches!(byte, b'\n' | b'\t') {
                self.write(&text[kept_from..at - 1], &mut clean);
                kept_from = at;
                match (byte, &mut self.frames) {
                    (0x1b, _) => self.escape = Some((Escape::Begun, 0)),
                    (b'\r', Some(frames)) => frames.carriage_return(),
                    (b'\r', None) => clean.push('\r'),
                    (0x08, Some(frames)) => frames.apply(Motion::Back(1)),
                    _ => {
                        // Unicode has a picture of each, such as ␀.
                        let picture = char::from_u32(0x2400 + u32::from(byte)).unwrap_or_default();
                        self.write(picture.encode_utf8(&mut [0; 4]), &mut clean);
                    }
                }
            }
        }
        self.write(&text[kept_from..], &mut clean);
        self.frames.as_mut().map_or(clean, Frames::release)
    }

    fn write(&mut self, text: &str, clean: &mut String) {
        match &mut self.frames {
            Some(frames) => frames.write(text),
            None => clean.push_str(text),
        }
    }

    /// Takes only ASCII, so the text is never cut within a character.
    fn escape_takes(&mut self, byte: u8, clean: &mut String) -> bool {
        let Some((escape, length)) = self.escape.take() else { return false };
        let next = match (escape, byte) {
            (Escape::Command, 0x07) => None,
            (_, ..0x20 | 0x7f..) => return false,
            (Escape::Begun, b'[') => Some(Escape::Control(Some(0))),
            (Escape::Control(count), b'0'..=b'9') => {
                let more =
                    |count: u16| count.saturating_mul(10).saturating_add((byte - b'0').into());
                Some(Escape::Control(count.map(more)))
            }
            (Escape::Control(_), ..0x40) => Some(Escape::Control(None)),
            (Escape::Control(Some(count)), letter) => {
                match (Motion::of(count.into(), letter), &mut self.frames) {
                    (Some(motion), Some(frames)) => frames.apply(motion),
                    (Some(Motion::LineStart), None) => clean.push('\r'),
                    _ => {}
                }
                None
            }
            (Escape::Begun, b'7' | b'8') => {
                if let Some(frames) = &mut self.frames {
                    frames.apply(if byte == b'7' { Motion::Save } else { Motion::Restore });
                }
                None
            }
            (Escape::Begun, b']') | (Escape::Command, _) => Some(Escape::Command),
            (Escape::Begun, ..0x30) => Some(Escape::Designation),
            _ => None,
        };
        self.escape = next.filter(|_| length < MAX_ESCAPE_BYTES).map(|next| (next, length + 1));
        true
    }
}

/// Returns the length without a last character that later bytes may complete.
fn whole_characters(bytes: &[u8]) -> usize {
    let unfinished = |&start: &usize| {
        str::from_utf8(&bytes[start..])
            .is_err_and(|error| error.valid_up_to() == 0 && error.error_len().is_none())
    };
    (bytes.len().saturating_sub(3)..bytes.len()).find(unfinished).unwrap_or(bytes.len())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const KEY: &str = "sk-0123456789";

    fn sanitize(bytes: &[u8], chunk: usize) -> String {
        let mut sanitizer = OutputSanitizer::new(Masker::new([KEY]));
        let text: String = bytes.chunks(chunk).map(|chunk| sanitizer.push(chunk)).collect();
        text + &sanitizer.finish()
    }

    #[test]
    fn colours_go_and_do_not_hide_a_key() {
        let bytes = b"\x1b]0;title\x07a\0\xff \x1b[1;31msk-01\x1b(B\x1b[m23456789 sk-0";
        assert_eq!(sanitize(bytes, 1), "a␀\u{fffd} [redacted:API_KEY] sk-0");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn chunking_changes_nothing(
            pieces in prop::collection::vec(prop_oneof![
                Just(KEY.as_bytes().to_vec()),
                Just("🙂".as_bytes().to_vec()),
                Just(b"\x1b[0m".to_vec()),
                prop::collection::vec(any::<u8>(), 0..6),
            ], 0..20),
            chunk in 1..9_usize,
        ) {
            let text = sanitize(&pieces.concat(), chunk);
            prop_assert_eq!(&text, &sanitize(&pieces.concat(), usize::MAX));
            prop_assert!(!text.contains(KEY) && !text.contains(['\0', '\x1b']));
        }
    }
}
