//! Parting a script's calls from its output. A call is one or more lines of `MARKER TEXT +`, of
//! which the last has `.` for `+`.

const LONGEST_LINE: usize = 4096;
const LARGEST_CALL: usize = 16 << 20;

pub struct Frames {
    marker: Vec<u8>,
    /// What may yet turn out to be part of a call.
    held: Vec<u8>,
    call: Vec<u8>,
}

impl Frames {
    pub fn new(marker: &str) -> Self {
        Self { marker: marker.into(), held: Vec::new(), call: Vec::new() }
    }

    /// Gives the calls that these bytes complete. One that is too large is cut, and so is no JSON.
    pub fn push(&mut self, bytes: &[u8], output: &mut dyn FnMut(&[u8])) -> Vec<Vec<u8>> {
        self.held.extend_from_slice(bytes);
        let (mut rest, mut calls) = (&self.held[..], Vec::new());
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
                    self.call.truncate(LARGEST_CALL);
                    calls.extend((*last != b'+').then(|| std::mem::take(&mut self.call)));
                    rest = &line[end + 1..];
                }
                None if line.len() > LONGEST_LINE => rest = line,
                None => break,
            }
        }
        self.held = rest.to_vec();
        calls
    }

    /// The end of the output.
    pub fn finish(self) -> Vec<u8> {
        self.held
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_and_output_are_parted_wherever_the_stream_is_split() {
        let stream = b"one<m>[1,+\ntwo\n<m>2].\n<m>[].\n<three";
        for size in 1..=stream.len() {
            let (mut frames, mut output, mut calls) = (Frames::new("<m>"), Vec::new(), Vec::new());
            for chunk in stream.chunks(size) {
                calls.extend(frames.push(chunk, &mut |bytes| output.extend_from_slice(bytes)));
            }
            output.extend(frames.finish());
            assert_eq!(output, b"onetwo\n<three");
            assert_eq!(calls, [&b"[1,2]"[..], b"[]"]);
        }
    }
}
