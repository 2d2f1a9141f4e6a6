//! Turning a terminal's bytes into events: UTF-8, control keys, xterm's sequences, bracketed paste,
//! reports of focus, and the first level of kitty's keyboard protocol.

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::TerminalEvent;

const ESC: u8 = 0x1b;
const PASTE_START: &[u8] = b"\x1b[200~";
const PASTE_END: &[u8] = b"\x1b[201~";
const MAX_SEQUENCE_BYTES: usize = 64;

/// The most that [`Decoder::wanted`] returns.
pub const MAX_READ: usize = PASTE_END.len();

/// The bytes of an event that is not yet complete.
#[derive(Default)]
pub struct Decoder(Vec<u8>);

impl Decoder {
    /// How many bytes can be read without passing the end of the event.
    pub fn wanted(&self) -> usize {
        let Some(text) = self.0.strip_prefix(PASTE_START) else { return 1 };
        let seen = (1..PASTE_END.len()).find(|&length| text.ends_with(&PASTE_END[..length]));
        PASTE_END.len() - seen.unwrap_or(0)
    }

    /// Takes at most [`Self::wanted`] bytes. A sequence that means nothing here is dropped.
    pub fn push(&mut self, bytes: &[u8]) -> Option<TerminalEvent> {
        self.0.extend(bytes);
        if self.0 == [ESC, ESC] {
            self.0.pop();
            return Some(TerminalEvent::Key(KeyCode::Esc.into()));
        }
        if is_incomplete(&self.0) { None } else { decode(&std::mem::take(&mut self.0)) }
    }

    /// An Esc that nothing follows at once is the key, and not the start of a sequence.
    pub fn lone_escape(&mut self) -> Option<TerminalEvent> {
        if self.0 == [ESC] { decode(&std::mem::take(&mut self.0)) } else { None }
    }
}

fn is_incomplete(bytes: &[u8]) -> bool {
    match bytes {
        _ if bytes.starts_with(PASTE_START) => !bytes.ends_with(PASTE_END),
        [ESC] | [ESC, b'O' | b'['] | [ESC, b'[', b'['] => true,
        [ESC, b'[', .., last] => (b'0'..=b'?').contains(last) && bytes.len() < MAX_SEQUENCE_BYTES,
        text => str::from_utf8(text).is_err_and(|error| error.error_len().is_none()),
    }
}

fn decode(bytes: &[u8]) -> Option<TerminalEvent> {
    if let Some(text) = bytes.strip_prefix(PASTE_START) {
        let text = String::from_utf8_lossy(text.strip_suffix(PASTE_END)?);
        return Some(TerminalEvent::Paste(text.into()));
    }
    Some(TerminalEvent::Key(match bytes {
        b"\x1b[I" => return Some(TerminalEvent::Focus(true)),
        b"\x1b[O" => return Some(TerminalEvent::Focus(false)),
        // The Linux console has a form of its own for the first function keys.
        [ESC, b'[', b'[', letter @ b'A'..=b'E'] => KeyCode::F(1 + letter - b'A').into(),
        [ESC, b'[' | b'O', parameters @ .., last] => sequence_key(parameters, *last)?,
        [ESC, key @ ..] if !key.is_empty() => {
            let key = plain_key(key)?;
            KeyEvent::new(key.code, key.modifiers | KeyModifiers::ALT)
        }
        key => plain_key(key)?,
    }))
}

fn plain_key(bytes: &[u8]) -> Option<KeyEvent> {
    let c = str::from_utf8(bytes).ok()?.chars().next()?;
    Some(match key_of(c) {
        KeyCode::Char('\0'..='\x1f') => {
            let letter = char::from(bytes[0] | 0x40).to_ascii_lowercase();
            KeyEvent::new(KeyCode::Char(letter), KeyModifiers::CONTROL)
        }
        code if c.is_uppercase() => KeyEvent::new(code, KeyModifiers::SHIFT),
        code => code.into(),
    })
}

/// The parameters are a key's number and its modifiers, and either may be absent.
fn sequence_key(parameters: &[u8], last: u8) -> Option<KeyEvent> {
    use KeyCode::*;
    let parameters = str::from_utf8(parameters).ok()?.split(';');
    let mut numbers = parameters.map(|parts| parts.split(':').next()?.parse::<u32>().ok());
    let (number, held) = (numbers.next().flatten(), numbers.next().flatten().unwrap_or(1));
    let mut modifiers = KeyModifiers::NONE;
    let bits = [KeyModifiers::SHIFT, KeyModifiers::ALT, KeyModifiers::CONTROL, KeyModifiers::SUPER];
    for (bit, modifier) in bits.into_iter().enumerate() {
        modifiers.set(modifier, held.saturating_sub(1) & (1 << bit) != 0);
    }
    let code = match (last, number) {
        (b'A', _) | (b'u', Some(57419)) => Up,
        (b'B', _) | (b'u', Some(57420)) => Down,
        (b'C', _) | (b'u', Some(57418)) => Right,
        (b'D', _) | (b'u', Some(57417)) => Left,
        (b'H', _) | (b'~', Some(1 | 7)) | (b'u', Some(57423)) => Home,
        (b'F', _) | (b'~', Some(4 | 8)) | (b'u', Some(57424)) => End,
        (b'~', Some(3)) | (b'u', Some(57426)) => Delete,
        (b'~', Some(5)) | (b'u', Some(57421)) => PageUp,
        (b'~', Some(6)) | (b'u', Some(57422)) => PageDown,
        (b'P', _) | (b'~', Some(11)) => F(1),
        (b'Z', _) => BackTab,
        (b'u', Some(9)) if modifiers.contains(KeyModifiers::SHIFT) => BackTab,
        // Kitty numbers the keypad, and other keys without a character, in a private range of Unicode.
        (b'u', Some(57414)) => Enter,
        (b'u', Some(key @ 57399..=57416)) => {
            Char(b"0123456789./*-+\r=,"[key as usize - 57399].into())
        }
        (b'u', Some(57344..=63743)) => return None,
        (b'u', Some(number)) => key_of(char::from_u32(number)?),
        _ => return None,
    };
    Some(KeyEvent::new(code, modifiers))
}

fn key_of(c: char) -> KeyCode {
    match c {
        '\r' => KeyCode::Enter,
        '\t' => KeyCode::Tab,
        '\x1b' => KeyCode::Esc,
        '\x7f' => KeyCode::Backspace,
        c => KeyCode::Char(c),
    }
}

#[cfg(test)]
mod tests {
    use KeyCode::*;

    use super::*;

    /// The first event of a burst, and the bytes that were not read for it.
    fn first(mut bytes: &[u8]) -> (Option<TerminalEvent>, &[u8]) {
        let mut decoder = Decoder::default();
        while !bytes.is_empty() {
            let (read, rest) = bytes.split_at(decoder.wanted().min(bytes.len()));
            bytes = rest;
            if let Some(event) = decoder.push(read) {
                return (Some(event), bytes);
            }
        }
        (decoder.lone_escape(), bytes)
    }

    #[test]
    fn a_key_is_read_to_its_end_and_no_further() {
        let (none, control, alt) = (KeyModifiers::NONE, KeyModifiers::CONTROL, KeyModifiers::ALT);
        for (bytes, code, modifiers) in [
            ("好", Char('好'), none),
            ("G", Char('G'), KeyModifiers::SHIFT),
            ("\x07", Char('g'), control),
            ("\n", Char('j'), control),
            ("\x1b\r", Enter, alt),
            ("\x1b\x7f", Backspace, alt),
            ("\x1bé", Char('é'), alt),
            ("\x1bOA", Up, none),
            ("\x1b[1;5D", Left, control),
            ("\x1b[6~", PageDown, none),
            ("\x1b[[A", F(1), none),
            ("\x1b[27u", Esc, none),
            ("\x1b[13;2u", Enter, KeyModifiers::SHIFT),
            ("\x1b[103;133u", Char('g'), control),
            ("\x1b[57414u", Enter, none),
            ("\x1b[15~\x1b[57358ux", Char('x'), none),
        ] {
            let key = TerminalEvent::Key(KeyEvent::new(code, modifiers));
            assert_eq!(first(format!("{bytes}rest").as_bytes()), (Some(key), &b"rest"[..]));
        }
    }

    #[test]
    fn a_paste_is_text_whatever_it_holds() {
        for text in ["", "a", "one\r\x07two\x1b[A", "\x1b[201", "ends with\x1b"] {
            let paste = TerminalEvent::Paste(text.into());
            let bytes = format!("\x1b[200~{text}\x1b[201~rest");
            assert_eq!(first(bytes.as_bytes()), (Some(paste), &b"rest"[..]));
        }
    }

    #[test]
    fn two_escapes_together_are_two_keys() {
        let mut decoder = Decoder::default();
        let escape = || Some(TerminalEvent::Key(Esc.into()));
        let events = [decoder.push(&[ESC]), decoder.push(&[ESC]), decoder.lone_escape()];
        assert_eq!(events, [None, escape(), escape()]);
    }

    #[test]
    fn broken_bytes_do_not_hold_up_later_keys() {
        assert_eq!(first(b"\xff\x1b[9\x03x").0, Some(TerminalEvent::Key(Char('x').into())));
    }
}
