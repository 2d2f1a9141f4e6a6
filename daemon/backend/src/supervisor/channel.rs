//! Frames on a socket. Each has the version, two lengths, a message in JSON, and raw bytes.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use hermes_sys::socket;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::Interest;
use tokio::net::UnixStream;

use super::protocol::VERSION;

const HEADER_BYTES: usize = 9;
const READ_BYTES: usize = 32 * 1024;

/// What has been read from a socket and is no whole frame yet.
#[derive(Default)]
pub struct FrameReader {
    buffer: Vec<u8>,
    /// The descriptors that have come so far.
    pub files: Vec<OwnedFd>,
}

pub fn encode(message: &impl Serialize, data: &[u8]) -> io::Result<Vec<u8>> {
    let mut frame = vec![VERSION; HEADER_BYTES];
    serde_json::to_writer(&mut frame, message)?;
    for (at, length) in [(1, frame.len() - HEADER_BYTES), (5, data.len())] {
        let length = u32::try_from(length).map_err(|_| ErrorKind::FileTooLarge)?;
        frame[at..at + 4].copy_from_slice(&length.to_le_bytes());
    }
    frame.extend_from_slice(data);
    Ok(frame)
}

/// If this is cancelled, nothing more can be sent on the socket.
pub async fn send(
    stream: &UnixStream,
    mut frame: &[u8],
    mut files: &[BorrowedFd<'_>],
) -> io::Result<()> {
    while !frame.is_empty() {
        let attempt = || socket::send(stream.as_fd(), frame, files);
        // Trying first saves a new socket the wait for its first readiness.
        let sent = match attempt() {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                stream.async_io(Interest::WRITABLE, attempt).await?
            }
            sent => sent?,
        };
        (frame, files) = (&frame[sent..], &[]);
    }
    Ok(())
}

impl FrameReader {
    /// It is safe to cancel. A frame of another version is an error of the kind `InvalidData`.
    pub async fn next<T: DeserializeOwned>(
        &mut self,
        stream: &UnixStream,
    ) -> io::Result<(T, Vec<u8>)> {
        loop {
            if let Some(frame) = self.take()? {
                return Ok(frame);
            }
            if stream.async_io(Interest::READABLE, || self.read(stream)).await? == 0 {
                return Err(ErrorKind::UnexpectedEof.into());
            }
        }
    }

    /// The chunk is on the stack, so that a connection which waits holds none.
    fn read(&mut self, stream: &UnixStream) -> io::Result<usize> {
        let mut chunk = [0; READ_BYTES];
        let length = socket::receive(stream.as_fd(), &mut chunk, &mut self.files)?;
        self.buffer.extend_from_slice(&chunk[..length]);
        Ok(length)
    }

    fn take<T: DeserializeOwned>(&mut self) -> io::Result<Option<(T, Vec<u8>)>> {
        if self.buffer.first().is_some_and(|&version| version != VERSION) {
            return Err(ErrorKind::InvalidData.into());
        }
        let Some(&[_, a, b, c, d, e, f, g, h]) = self.buffer.first_chunk::<HEADER_BYTES>() else {
            return Ok(None);
        };
        let data_at = HEADER_BYTES + u32::from_le_bytes([a, b, c, d]) as usize;
        let end = data_at + u32::from_le_bytes([e, f, g, h]) as usize;
        if self.buffer.len() < end {
            return Ok(None);
        }
        let message = serde_json::from_slice(&self.buffer[HEADER_BYTES..data_at]);
        let message = message.map_err(|error| io::Error::new(ErrorKind::InvalidData, error))?;
        let data = self.buffer[data_at..end].to_vec();
        self.buffer = self.buffer.split_off(end);
        Ok(Some((message, data)))
    }
}
