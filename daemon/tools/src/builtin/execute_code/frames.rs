//! Separating a script's calls from its output. A call is one or more lines of `MARKER TEXT +`, of
//! which the last has `.` for `+`.

const MAX_LINE_BYTES: usize = 4096;
const MAX_CALL_BYTES: usize = 16 << 20;

/// Splits a script's output stream into its tool calls and what it prints.
pub struct FrameParser {
    marker: Vec<u8>,
    /// Bytes that may yet turn out to be part of a call.
    pending: Vec<u8>,
    call: Vec<u8>,
}

impl FrameParser {
    pub fn new(marker: &str) -> Self {
        Self { marker: marker.into(), pending: Vec::new(), call: Vec::new() }
    }

    /// Gives the calls that these bytes complete. One that is too large is cut, and so is no JSON.
    pub fn push(&mut self, bytes: &[u8], output: &mut dyn FnMut(&[u8])) -> Vec<Vec<u8>> {
        self.pending.extend_from_slice(bytes);
        let (mut rest, mut calls) = (&self.pending[..], Vec::new());
        loop {
            let found = memchr::memmem::find(rest, &self.marker);
            let plain = found.unwrap_or(rest.len().saturating_sub(self.marker.len()));
            output(&rest[..plain]);
            rest = &rest[plain..];
            let Some(line) = found.map(|_| &rest[self.marker.len()..]) else { break };
            match memchr::memchr(b'\n', line) {
                Some(end) => {
                    let (last, text) = line[..end].split_last().unwrap_or((&b'.', &[]));
                    self.call.extend_from_slice(text);
                    self.call.truncate(MAX_CALL_BYTES);
                    calls.extend((*last != b'+').then(|| std::mem::take(&mut self.call)));
                    rest = &line[end + 1..];
                }
                None if line.len() > MAX_LINE_BYTES => rest = line,
                None => break,
            }
        }
        self.pending = rest.to_vec();
        calls
    }

    /// Returns the output that was still held back.
    pub fn finish(self) -> Vec<u8> {
        self.pending
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_and_output_are_separated_wherever_the_stream_is_split() {
        let stream = b"one<m>[1,+\ntwo\n<m>2].\n<m>[].\n<three";
        for size in 1..=stream.len() {
            let (mut frames, mut output, mut calls) =
                (FrameParser::new("<m>"), Vec::new(), Vec::new());
            for chunk in stream.chunks(size) {
                calls.extend(frames.push(chunk, &mut |bytes| output.extend_from_slice(bytes)));
            }
            output.extend(frames.finish());
            assert_eq!(output, b"onetwo\n<three");
            assert_eq!(calls, [&b"[1,2]"[..], b"[]"]);
        }
    }
}
