//! A small HTTP/1.1 server whose answers can be streamed, cut short or withheld.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;

use serde_json::Value;

/// A request that a fake service received.
#[derive(Default)]
pub struct HttpRequest {
    pub method: String,
    pub path: String,
    pub query: HashMap<String, String>,
    pub headers: HashMap<String, String>,
    pub bytes: Vec<u8>,
    /// Null unless the body is JSON.
    pub body: Value,
}

/// What a fake service sends back.
pub enum HttpResponse {
    Json(u16, Value),
    /// A content type, and pieces that are sent as they come.
    Stream(&'static str, Box<dyn Iterator<Item = String> + Send>),
    HangUp,
}

impl HttpRequest {
    /// `route` is a method and the end of a path, such as `POST /cmd`.
    pub fn is(&self, route: &str) -> bool {
        let (method, end) = route.split_once(' ').unwrap();
        self.method == method && self.path.ends_with(end)
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", String::as_str)
    }

    pub fn query(&self, name: &str) -> &str {
        self.query.get(name).map_or("", String::as_str)
    }

    pub(super) fn route(&self) -> (&str, Vec<&str>) {
        (&self.method, self.path.split('/').skip(1).collect())
    }
}

impl HttpResponse {
    pub(super) fn ok(body: Value) -> Self {
        Self::Json(200, body)
    }

    /// A stream that ends after this many pieces.
    pub fn cut(self, pieces: usize) -> Self {
        let Self::Stream(kind, all) = self else { return self };
        Self::Stream(kind, Box::new(all.take(pieces)))
    }
}

pub fn listen() -> (String, TcpListener) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    (format!("http://{}", listener.local_addr().unwrap()), listener)
}

pub fn serve(
    listener: TcpListener,
    answer: impl Fn(HttpRequest) -> HttpResponse + Send + Sync + 'static,
) {
    let answer = Arc::new(answer);
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let _ = stream.set_nodelay(true);
            let (answer, mut stream) = (answer.clone(), BufReader::new(stream));
            std::thread::spawn(move || {
                while let Some(request) = read(&mut stream)
                    && write(stream.get_mut(), answer(request)).is_some()
                {}
            });
        }
    });
}

fn read(stream: &mut BufReader<TcpStream>) -> Option<HttpRequest> {
    let mut lines = stream.by_ref().lines();
    let first = lines.next()?.ok()?;
    let (method, target) = first.rsplit_once(' ')?.0.split_once(' ')?;
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let mut request =
        HttpRequest { method: method.into(), path: path.into(), ..HttpRequest::default() };
    let pairs = query.split('&').filter_map(|pair| pair.split_once('='));
    request.query = pairs.map(|(name, value)| (name.into(), value.replace("%2F", "/"))).collect();
    while let Some((name, value)) = lines.next()?.ok()?.split_once(':') {
        request.headers.insert(name.to_ascii_lowercase(), value.trim().into());
    }
    request.bytes = vec![0; request.header("content-length").parse().unwrap_or(0)];
    stream.read_exact(&mut request.bytes).ok()?;
    request.body = serde_json::from_slice(&request.bytes).unwrap_or_default();
    Some(request)
}

fn write(stream: &mut TcpStream, answer: HttpResponse) -> Option<()> {
    let mut send = |text: String| stream.write_all(text.as_bytes()).ok();
    match answer {
        HttpResponse::HangUp => None,
        HttpResponse::Json(status, body) => {
            let (body, kind) = (body.to_string(), "content-type: application/json");
            let length = body.len();
            send(format!(
                "HTTP/1.1 {status} Fake\r\n{kind}\r\ncontent-length: {length}\r\n\r\n{body}"
            ))
        }
        HttpResponse::Stream(kind, mut pieces) => {
            let chunked = "transfer-encoding: chunked";
            send(format!("HTTP/1.1 200 Fake\r\ncontent-type: {kind}\r\n{chunked}\r\n\r\n"))?;
            pieces.try_for_each(|piece| send(format!("{:x}\r\n{piece}\r\n", piece.len())))?;
            send("0\r\n\r\n".into())
        }
    }
}
