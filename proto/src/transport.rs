//! The socket's framing: one JSON-RPC message on each line.

use std::io;

use jsonrpsee::core::client::{ReceivedMessage, TransportReceiverT, TransportSenderT};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};

pub const MAX_MESSAGE: usize = 16 << 20;

/// One line that was read from the socket.
#[derive(Debug, PartialEq)]
pub enum Line {
    Message(Vec<u8>),
    /// Reported as soon as the limit is passed; the rest of that line is skipped.
    TooLong,
}

/// A reader of lines up to a size limit.
pub struct Lines<R> {
    reader: BufReader<R>,
    limit: usize,
    line: Vec<u8>,
    skipping: bool,
}

impl<R: AsyncRead + Unpin> Lines<R> {
    pub fn new(reader: R, limit: usize) -> Self {
        Self { reader: BufReader::new(reader), limit, line: Vec::new(), skipping: false }
    }

    /// The next line that is not blank; the last needs no line end. Safe to cancel.
    pub async fn next(&mut self) -> io::Result<Option<Line>> {
        loop {
            let buffer = self.reader.fill_buf().await?;
            let closed = buffer.is_empty();
            let end = buffer.iter().position(|&byte| byte == b'\n');
            let taken = end.unwrap_or(buffer.len());
            let too_long = !self.skipping && self.line.len() + taken > self.limit;
            if !self.skipping && !too_long {
                self.line.extend_from_slice(&buffer[..taken]);
            }
            self.reader.consume(taken + usize::from(end.is_some()));
            self.skipping = (self.skipping || too_long) && end.is_none();
            if too_long {
                self.line = Vec::new();
                return Ok(Some(Line::TooLong));
            }
            if closed || end.is_some() {
                let line = std::mem::take(&mut self.line);
                if !line.trim_ascii().is_empty() {
                    return Ok(Some(Line::Message(line)));
                }
                if closed {
                    return Ok(None);
                }
            }
        }
    }
}

/// The two halves that jsonrpsee's client is built from.
pub fn client_halves(stream: UnixStream) -> (Sender, Receiver) {
    let (read, write) = stream.into_split();
    // An event can hold a whole model reply, which escaping makes larger than the limit.
    (Sender(write), Receiver(Lines::new(read, usize::MAX / 2)))
}

/// The writing half of a client's connection.
pub struct Sender(OwnedWriteHalf);

impl TransportSenderT for Sender {
    type Error = io::Error;

    async fn send(&mut self, mut message: String) -> io::Result<()> {
        message.push('\n');
        self.0.write_all(message.as_bytes()).await
    }
}

/// The reading half of a client's connection.
pub struct Receiver(Lines<OwnedReadHalf>);

impl TransportReceiverT for Receiver {
    type Error = io::Error;

    async fn receive(&mut self) -> io::Result<ReceivedMessage> {
        match self.0.next().await? {
            Some(Line::Message(bytes)) => Ok(ReceivedMessage::Bytes(bytes)),
            Some(Line::TooLong) => Err(io::ErrorKind::InvalidData.into()),
            None => Err(io::ErrorKind::UnexpectedEof.into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_overlong_line_is_reported_once_and_the_next_is_read() {
        let input = format!("a\r\n\n{}\nlast", "x".repeat(100_000));
        let mut lines = Lines::new(input.as_bytes(), 10);
        let mut read = Vec::new();
        while let Some(line) = lines.next().await.unwrap() {
            read.push(line);
        }
        let message = |text: &str| Line::Message(text.into());
        assert_eq!(read, [message("a\r"), Line::TooLong, message("last")]);
    }
}
