//! One client's connection: lines in, answers and events out.

use std::os::fd::{AsFd, OwnedFd};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use hermes_proto::error::{Error, Kind};
use hermes_proto::text::one_line;
use hermes_proto::transport::{Line, Lines, MAX_MESSAGE};
use hermes_sys::tasks;
use jsonrpsee::core::id_providers::RandomIntegerIdProvider;
use jsonrpsee::core::server::{
    BatchResponseBuilder, BoundedSubscriptions, ConnectionId, Extensions, MethodCallback,
    MethodResponse, MethodSink, Methods, SubscriptionState,
};
use jsonrpsee::types::{Id, Params};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use tokio::io::{AsyncWriteExt, BufWriter, Interest};
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::sync::{Semaphore, mpsc};

use super::{Peer, Server};

/// Calls run in the order sent, but one that takes longer than this holds up no other.
const ORDERING_TIMEOUT: Duration = Duration::from_millis(250);
const MAX_SLOW_CALLS: usize = 64;
const MAX_SUBSCRIPTIONS: u32 = 1024;
const MAX_BATCH: usize = 10_000;
const OUTGOING_CAPACITY: usize = 32;

struct Connection {
    number: ConnectionId,
    methods: Methods,
    peer: Peer,
    sink: MethodSink,
    subscriptions: BoundedSubscriptions,
}

pub async fn serve(mut stream: UnixStream, number: usize, methods: Methods, server: Arc<Server>) {
    let peer = stream.peer_cred().ok().filter(|peer| peer.uid() == nix::unistd::geteuid().as_raw());
    let Some(peer) = peer else {
        let refusal =
            failure(Id::Null, Kind::Forbidden, "this daemon serves only the user who runs it");
        let _ = stream.write_all(format!("{}\n", refusal.as_json()).as_bytes()).await;
        return;
    };
    let caller = server.api.process_caller(peer.pid());
    let (read, write) = stream.into_split();
    let (outbox, outgoing) = mpsc::channel(OUTGOING_CAPACITY);
    let connection = Arc::new(Connection {
        number: number.into(),
        methods,
        peer: Peer { server, caller },
        sink: MethodSink::new(outbox),
        subscriptions: BoundedSubscriptions::new(MAX_SUBSCRIPTIONS),
    });
    let writer = tasks::spawn(write_lines(write, outgoing));
    let stop_writing = writer.abort_handle();
    let read = connection.read_lines(read).await;
    // The client may have closed only its own half, and still read. The writer ends by itself with
    // the last call and subscription.
    if let Ok(socket) = read.as_ref().as_fd().try_clone_to_owned() {
        tokio::select! {
            _ = writer => {}
            _ = wait_for_disconnect(socket) => stop_writing.abort(),
        }
    }
}

async fn write_lines(
    socket: OwnedWriteHalf,
    mut outgoing: mpsc::Receiver<Box<RawValue>>,
) -> std::io::Result<()> {
    let mut socket = BufWriter::new(socket);
    while let Some(message) = outgoing.recv().await {
        socket.write_all(message.get().as_bytes()).await?;
        socket.write_all(b"\n").await?;
        if outgoing.is_empty() {
            socket.flush().await?;
        }
    }
    Ok(())
}

/// Resolves when the client has closed both halves.
async fn wait_for_disconnect(socket: OwnedFd) -> std::io::Result<()> {
    let socket = hermes_sys::fd::watch(socket, Interest::WRITABLE)?;
    loop {
        let mut readiness = socket.writable().await?;
        if readiness.ready().is_write_closed() {
            return Ok(());
        }
        readiness.clear_ready();
    }
}

impl Connection {
    async fn read_lines(self: Arc<Self>, mut socket: OwnedReadHalf) -> OwnedReadHalf {
        let mut lines = Lines::new(&mut socket, MAX_MESSAGE);
        let permits = Arc::new(Semaphore::new(MAX_SLOW_CALLS));
        while let Ok(Some(line)) = lines.next().await
            && let Ok(permit) = permits.clone().acquire_owned().await
        {
            let connection = self.clone();
            let call = tasks::spawn(async move {
                if let Some(response) = connection.answer(line).await {
                    let _ = connection.sink.send(response.into_json()).await;
                }
                drop(permit);
            });
            let _ = tokio::time::timeout(ORDERING_TIMEOUT, call).await;
        }
        socket
    }

    async fn answer(&self, line: Line) -> Option<MethodResponse> {
        let Line::Message(bytes) = line else {
            return Some(failure(Id::Null, Kind::TooLarge, "a message may be at most 16 MiB"));
        };
        let message: &RawValue = match serde_json::from_slice(&bytes) {
            Ok(message) => message,
            Err(error) => {
                let message = format!("not JSON ({error}); send one JSON-RPC message a line");
                return Some(failure(Id::Null, Kind::ParseError, message));
            }
        };
        if !message.get().starts_with('[') {
            return self.call(message, false).await;
        }
        let calls: Vec<&RawValue> = serde_json::from_str(message.get()).unwrap_or_default();
        if !(1..=MAX_BATCH).contains(&calls.len()) {
            let message = format!("a batch holds from 1 to {MAX_BATCH} calls");
            return Some(failure(Id::Null, Kind::InvalidRequest, message));
        }
        let mut batch = BatchResponseBuilder::new_with_limit(MAX_MESSAGE);
        for call in calls {
            if let Some(response) = self.call(call, true).await
                && batch.append(response).is_err()
            {
                let message =
                    "the batch's answers pass 16 MiB, and its later calls were not run; split it";
                return Some(failure(Id::Null, Kind::TooLarge, message));
            }
        }
        (!batch.is_empty()).then(|| MethodResponse::from_batch(batch.finish()))
    }

    /// Returns `None` for a notification, and for a subscription, which sends its own answer.
    async fn call(&self, message: &RawValue, batched: bool) -> Option<MethodResponse> {
        let envelope = serde_json::from_str::<Envelope>(message.get()).ok();
        let Envelope { jsonrpc, id, method, params } =
            envelope.filter(|_| message.get().starts_with('{')).unwrap_or_default();
        let method = method.and_then(|raw| serde_json::from_str::<String>(raw.get()).ok());
        let Some(method) = method.filter(|_| jsonrpc.is_some_and(|raw| raw.get() == r#""2.0""#))
        else {
            let message =
                r#"a request looks like {"jsonrpc":"2.0","id":1,"method":"daemon.status"}"#;
            return Some(failure(id.unwrap_or(Id::Null), Kind::InvalidRequest, message));
        };
        let params = Params::new(params.map(RawValue::get)).into_owned();
        let answered = id.is_some();
        let id = id.unwrap_or(Id::Null).into_owned();
        let dispatch = self.dispatch(&method, id.clone(), params, answered && !batched);
        let response = AssertUnwindSafe(dispatch).catch_unwind().await.unwrap_or_else(|_| {
            failure(id, Kind::Internal, "an internal error; see logs/hermesd.log")
        });
        (answered && !response.is_subscription()).then_some(response)
    }

    async fn dispatch(
        &self,
        method: &str,
        id: Id<'static>,
        params: Params<'static>,
        may_subscribe: bool,
    ) -> MethodResponse {
        let mut extensions = Extensions::new();
        extensions.insert(self.peer.clone());
        // Results are paged, but one row can be as large as a message, and JSON adds to that.
        let limit = 4 * MAX_MESSAGE;
        match self.methods.method(method) {
            Some(MethodCallback::Sync(run)) => run(id, params, limit, extensions),
            Some(MethodCallback::Async(run)) => {
                run(id, params, self.number, limit, extensions).await
            }
            Some(MethodCallback::Unsubscription(run)) => {
                run(id, params, self.number, limit, extensions)
            }
            Some(MethodCallback::Subscription(_)) if !may_subscribe => failure(
                id,
                Kind::InvalidRequest,
                "a subscription needs a request of its own, outside a batch",
            ),
            Some(MethodCallback::Subscription(run)) => {
                let Some(subscription_permit) = self.subscriptions.acquire() else {
                    let message =
                        format!("a connection may hold {MAX_SUBSCRIPTIONS} subscriptions");
                    return failure(id, Kind::TooLarge, message);
                };
                let id_provider = &RandomIntegerIdProvider;
                let state =
                    SubscriptionState { conn_id: self.number, id_provider, subscription_permit };
                run(id, params, self.sink.clone(), state, extensions).await
            }
            None => failure(
                id,
                Kind::MethodNotFound,
                format!("there is no method `{}`", one_line(method, 80)),
            ),
        }
    }
}

/// A request that is parsed leniently, so that a bad one is still answered under its own id.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Envelope<'a> {
    #[serde(borrow)]
    jsonrpc: Option<&'a RawValue>,
    #[serde(borrow, deserialize_with = "present")]
    id: Option<Id<'a>>,
    #[serde(borrow)]
    method: Option<&'a RawValue>,
    #[serde(borrow)]
    params: Option<&'a RawValue>,
}

/// `"id": null` is an id; only a message without the key is a notification.
fn present<'a, D: Deserializer<'a>>(deserializer: D) -> Result<Option<Id<'a>>, D::Error> {
    Id::deserialize(deserializer).map(Some)
}

fn failure(id: Id, kind: Kind, message: impl Into<String>) -> MethodResponse {
    MethodResponse::error(id, Error::new(kind, message))
}
