//! The strict scripted model: an HTTP server on loopback that answers as a test's script says.
//!
//! Like a real service it answers 400 to a malformed history, and then it also fails the test.
//! Scripts and requests know no dialect: a file for each reads, checks and writes it.

mod chat;
mod dialect;
mod gemini;
mod http;
mod messages;
mod reply;
mod request;
mod responses;
mod result;

use std::net::{SocketAddr, TcpListener, TcpStream};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use serde_json::json;

pub use self::dialect::Dialect;
pub use self::reply::Reply;
pub use self::request::{Message, Request, Role};
use super::wait::Watched;

type Script = dyn Fn(&Request) -> Reply + Send + Sync;

/// The scripted model's server. Dropping it fails the test if any request was malformed.
pub struct Model {
    address: SocketAddr,
    record: Watched<ModelLog>,
}

#[derive(Default)]
struct ModelLog {
    requests: Vec<Arc<Request>>,
    faults: Vec<String>,
    closed: bool,
}

impl Model {
    /// Each connection has a thread, so `script` may block.
    pub fn new(script: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let model = Self { address: listener.local_addr().unwrap(), record: Watched::default() };
        let (script, record) = (Arc::new(script), model.record.clone());
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten().take_while(|_| !record.get().closed) {
                let (script, record) = (script.clone(), record.clone());
                std::thread::spawn(move || serve(stream, &*script, &record));
            }
        });
        model
    }

    /// The URL to configure as `base_url`.
    pub fn url(&self) -> String {
        format!("http://{}/v1", self.address)
    }

    /// Every request so far, in order of arrival.
    pub fn requests(&self) -> Vec<Arc<Request>> {
        self.record.get().requests.clone()
    }

    /// The requests of the agents whose first user message contains `goal`.
    pub fn requests_of(&self, goal: &str) -> Vec<Arc<Request>> {
        self.requests().into_iter().filter(|request| request.is(goal)).collect()
    }

    /// The latest of [`Model::requests_of`], which holds that agent's whole history.
    #[track_caller]
    pub fn last(&self, goal: &str) -> Arc<Request> {
        let Some(request) = self.requests_of(goal).pop() else { panic!("no request for {goal:?}") };
        request
    }

    /// The first request, past or still to come, that is `wanted`.
    #[track_caller]
    pub fn wait_for(&self, wanted: impl Fn(&Request) -> bool) -> Arc<Request> {
        let find =
            |record: &ModelLog| record.requests.iter().find(|request| wanted(request)).cloned();
        self.record.wait("a request to the model", find)
    }

    /// Returns the requests so far and forgets them, so that a long test stays small.
    pub fn take_requests(&self) -> Vec<Arc<Request>> {
        std::mem::take(&mut self.record.get().requests)
    }
}

impl Drop for Model {
    fn drop(&mut self) {
        self.record.change(|record| record.closed = true);
        let _wakes_the_listener = TcpStream::connect(self.address);
        let faults = self.record.get().faults.join("\n");
        if !std::thread::panicking() {
            return assert!(faults.is_empty(), "the scripted model objected:\n{faults}");
        }
        eprintln!("--- last requests to the model ---");
        for request in self.requests().iter().rev().take(12).rev() {
            let (goal, step, last) = (request.goal(), request.step(), request.last_text());
            eprintln!("{goal:.60} | step {step} | {last:.500}");
        }
        eprintln!("{faults}");
    }
}

fn serve(stream: TcpStream, script: &Script, record: &Watched<ModelLog>) {
    let mut connection = http::Connection::new(stream);
    while let Some(mut request) = connection.read() {
        let reply = if let Some(dialect) = Dialect::of(&request.path) {
            answer(dialect, &mut request, script, record)
        } else if request.path.contains("/models?pageSize=") {
            let model =
                |name, method| json!({"name": name, "supportedGenerationMethods": [method]});
            let models =
                [model("models/test-model", "generateContent"), model("models/e", "embedContent")];
            Reply::raw([json!({"models": models}).to_string()])
        } else if request.path.split('?').next().is_some_and(|path| path.ends_with("/models")) {
            Reply::raw([json!({"data": [{"id": "test-model"}]}).to_string()])
                .header("content-type", "application/json")
        } else {
            Reply::error(404, "no such route")
        };
        if connection.write(&reply, dialect::render(&request, &reply.content)).is_none() {
            return;
        }
    }
}

fn answer(
    dialect: Dialect,
    request: &mut Request,
    script: &Script,
    record: &Watched<ModelLog>,
) -> Reply {
    let checked = dialect.read(request).and_then(|()| request.check());
    request.take_briefing();
    record.change(|record| record.requests.push(Arc::new(request.clone())));
    let reply = checked.and_then(|()| {
        catch_unwind(AssertUnwindSafe(|| script(request))).map_err(|_| "the script panicked".into())
    });
    reply.unwrap_or_else(|fault| {
        let history = request.body.to_string();
        let tail = &history[history.floor_char_boundary(history.len().saturating_sub(2000))..];
        record.change(|record| record.faults.push(format!("{fault}; the history ends: {tail}")));
        Reply::error(400, &fault)
    })
}
