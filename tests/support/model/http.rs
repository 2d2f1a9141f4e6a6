//! Just enough HTTP/1.1, written out so that a script decides every byte and when it is sent.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::os::fd::AsRawFd;

use nix::errno::Errno;
use nix::sys::socket::{MsgFlags, recv};

use super::{Reply, Request};
use crate::support::Gate;

/// A response body, in the chunks in which it is written.
pub struct Body {
    pub chunks: Vec<Vec<u8>>,
    /// The closing frames, which a cut stream omits.
    pub finish: Vec<u8>,
}

/// One client connection. Its methods return `None` once it is closed.
pub struct Connection(BufReader<TcpStream>);

impl Connection {
    pub fn new(stream: TcpStream) -> Self {
        let _ = stream.set_nodelay(true);
        Self(BufReader::new(stream))
    }

    pub fn read(&mut self) -> Option<Request> {
        let mut lines = self.0.by_ref().lines();
        let path = lines.next()?.ok()?.split(' ').nth(1)?.to_owned();
        let mut request =
            Request { arrived: Some(std::time::Instant::now()), path, ..Request::default() };
        while let Some((name, value)) = lines.next()?.ok()?.split_once(':') {
            request.headers.insert(name.to_ascii_lowercase(), value.trim().to_owned());
        }
        let length = request.headers.get("content-length").map_or(Ok(0), |length| length.parse());
        let mut body = vec![0; length.ok()?];
        self.0.read_exact(&mut body).ok()?;
        request.body = serde_json::from_slice(&body).unwrap_or_default();
        Some(request)
    }

    pub fn write(&mut self, reply: &Reply, body: Body) -> Option<()> {
        self.pass(&reply.before).filter(|()| reply.status != 0)?;
        let mut head = format!("HTTP/1.1 {} Scripted\r\n", reply.status);
        head.extend(reply.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")));
        self.send((head + "transfer-encoding: chunked\r\n\r\n").as_bytes())?;
        let mut chunks = body.chunks.iter();
        chunks.by_ref().take(1).try_for_each(|chunk| self.send(&framed(chunk)))?;
        self.pass(&reply.midway)?;
        chunks.try_for_each(|chunk| self.send(&framed(chunk)))?;
        if reply.cut {
            return None;
        }
        self.send(&[&framed(&body.finish)[..], b"0\r\n\r\n"].concat())
    }

    fn pass(&self, gate: &Option<Gate>) -> Option<()> {
        let hung_up = || {
            let flags = MsgFlags::MSG_PEEK | MsgFlags::MSG_DONTWAIT;
            let peeked = recv(self.0.get_ref().as_raw_fd(), &mut [0], flags);
            !matches!(peeked, Ok(1..) | Err(Errno::EAGAIN | Errno::EINTR))
        };
        gate.as_ref().is_none_or(|gate| gate.pass(hung_up)).then_some(())
    }

    fn send(&mut self, bytes: &[u8]) -> Option<()> {
        self.0.get_mut().write_all(bytes).ok()
    }
}

/// An empty chunk would end the body, so it is left out.
fn framed(chunk: &[u8]) -> Vec<u8> {
    if chunk.is_empty() {
        return Vec::new();
    }
    [format!("{:x}\r\n", chunk.len()).as_bytes(), chunk, b"\r\n"].concat()
}
