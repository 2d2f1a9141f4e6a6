//! The socket: a frontend that turns JSON-RPC into calls of the API, and events back.

mod card_events;
mod connection;
mod daemon;
mod events;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use hermes_home::lock::DaemonLockHolder;
use hermes_proto::error::Error;
use hermes_proto::methods::Method;
use hermes_sys::tasks;
use jsonrpsee::core::server::{Extensions, Methods, RpcModule};
use jsonrpsee::types::{ErrorObjectOwned, Params};
use serde::de::DeserializeOwned;
use serde_json::Deserializer;
use serde_json::value::{RawValue, to_raw_value};
use tokio::net::UnixListener;
use tokio::sync::mpsc;

use crate::api::{self, Access, Api, ApiMethod, Caller, MethodRegistry};
use crate::frontends::gateway::Gateway;

/// What all connections share.
pub struct Server {
    pub api: Api,
    pub gateway: Arc<Gateway>,
    pub holder: DaemonLockHolder,
    /// Asks the daemon to stop.
    pub shutdown: mpsc::UnboundedSender<Successor>,
}

/// Who takes over from a daemon that was asked to stop.
pub enum Successor {
    Nobody,
    Program(PathBuf),
    Awaited,
}

pub async fn serve(listener: UnixListener, server: Server) {
    let server = Arc::new(server);
    let mut table = MethodTable(RpcModule::new(()));
    api::register_methods(&mut table);
    daemon::register(&mut table);
    events::register(&mut table);
    let methods = Methods::from(table.0);
    for number in 0.. {
        match listener.accept().await {
            Ok((stream, _)) => {
                tasks::spawn(connection::serve(stream, number, methods.clone(), server.clone()));
            }
            Err(error) => {
                // The likely cause is a lack of file descriptors, which passes.
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

/// The other end of one connection.
#[derive(Clone)]
struct Peer {
    server: Arc<Server>,
    caller: Caller,
}

impl Peer {
    fn of(extensions: &Extensions) -> Result<Self, Error> {
        extensions.get().cloned().ok_or_else(|| Error::internal("the call has no caller"))
    }
}

type ParseError = serde_path_to_error::Error<serde_json::Error>;
type Answer = BoxFuture<'static, Result<Box<RawValue>, Error>>;
/// Reads the parameters of a call, and returns the work that answers it.
type Handler = dyn Fn(Peer, &str) -> Result<Answer, ParseError> + Send + Sync;

/// The handlers of the socket, by method name.
struct MethodTable(RpcModule<()>);

impl MethodRegistry for MethodTable {
    fn register<M: ApiMethod>(&mut self) {
        self.add_unchecked(|peer, params: M| async move { params.run(&peer.caller).await });
    }
}

impl MethodTable {
    /// Adds a method that the API does not answer.
    fn add<M: Method, F>(
        &mut self,
        access: Access,
        handler: impl Fn(Peer, M) -> F + Copy + Send + Sync + 'static,
    ) where
        F: Future<Output = Result<M::Result, Error>> + Send + 'static,
    {
        self.add_unchecked(move |peer: Peer, params: M| async move {
            peer.caller.check_access(M::NAME, access)?;
            handler(peer, params).await
        });
    }

    fn add_unchecked<M: Method, F>(
        &mut self,
        handler: impl Fn(Peer, M) -> F + Copy + Send + Sync + 'static,
    ) where
        F: Future<Output = Result<M::Result, Error>> + Send + 'static,
    {
        let handler = move |peer, params: &str| {
            let params = serde_path_to_error::deserialize(&mut Deserializer::from_str(params))?;
            let answer =
                async move { to_raw_value(&handler(peer, params).await?).map_err(Error::internal) };
            Ok(answer.boxed())
        };
        self.insert(M::NAME, Arc::new(handler));
    }

    /// This is not generic, so that jsonrpsee's part of a call is compiled only once.
    fn insert(&mut self, method: &'static str, handler: Arc<Handler>) {
        let registered = self.0.register_async_method(method, move |params, _, extensions| {
            let handler = handler.clone();
            async move {
                let peer = Peer::of(&extensions)?;
                peer.server.api.home().use_in_hints();
                let answer = handler(peer, object_text(method, &params)?)
                    .map_err(|error| bad_parameters(method, &error))?;
                answer.await.map_err(ErrorObjectOwned::from)
            }
        });
        registered.expect("each method is registered once");
    }
}

fn parse<T: DeserializeOwned>(method: &str, params: &Params) -> Result<T, Error> {
    serde_path_to_error::deserialize(&mut Deserializer::from_str(object_text(method, params)?))
        .map_err(|error| bad_parameters(method, &error))
}

fn object_text<'a>(method: &str, params: &'a Params) -> Result<&'a str, Error> {
    match params.as_str().map_or("", str::trim) {
        "" | "null" | "[]" => Ok("{}"),
        text if text.starts_with('{') => Ok(text),
        _ => Err(Error::invalid(format!("{method} takes named parameters, as an object"))),
    }
}

fn bad_parameters(method: &str, error: &ParseError) -> Error {
    let place = error.path().iter().next().map(|_| format!(" at `{}`", error.path()));
    let cause = error.inner().to_string();
    let cause = cause.rsplit_once(" at line ").map_or(&*cause, |(cause, _)| cause);
    let message = format!("bad parameters for {method}{}: {cause}", place.unwrap_or_default());
    Error::invalid(hermes_proto::text::one_line(&message, 500))
}
