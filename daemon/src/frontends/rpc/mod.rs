//! The socket: a frontend that turns JSON-RPC into calls of the API, and events back.

mod connection;
mod daemon;
mod events;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use hermes_home::lock::DaemonLockHolder;
use hermes_proto::error::Error;
use hermes_proto::methods::Method;
use jsonrpsee::core::server::{Extensions, Methods, RpcModule};
use jsonrpsee::types::Params;
use serde::de::DeserializeOwned;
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
                tokio::spawn(connection::serve(stream, number, methods.clone(), server.clone()));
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

/// The handlers of the socket, by method name.
struct MethodTable(RpcModule<()>);

impl MethodRegistry for MethodTable {
    fn register<M: ApiMethod>(&mut self) {
        self.add_unchecked(|peer, params: M| async move { peer.caller.call(params).await });
    }
}

impl MethodTable {
    /// Adds a method that the API does not answer.
    fn add<M: Method, F>(
        &mut self,
        access: Access,
        handler: impl Fn(Peer, M) -> F + Copy + Send + Sync + 'static,
    ) where
        F: Future<Output = Result<M::Result, Error>> + Send,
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
        F: Future<Output = Result<M::Result, Error>> + Send,
    {
        let registered =
            self.0.register_async_method(M::NAME, move |params, _, extensions| async move {
                let params = parse(M::NAME, &params)?;
                let peer = Peer::of(&extensions)?;
                peer.server.api.home().use_in_hints();
                handler(peer, params).await.map_err(jsonrpsee::types::ErrorObjectOwned::from)
            });
        registered.expect("each method is registered once");
    }
}

fn parse<T: DeserializeOwned>(method: &str, params: &Params) -> Result<T, Error> {
    let text = params.as_str().map_or("", str::trim);
    let text = if matches!(text, "" | "null" | "[]") { "{}" } else { text };
    if !text.starts_with('{') {
        return Err(Error::invalid(format!("{method} takes named parameters, as an object")));
    }
    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(text)).map_err(
        |error| {
            let place = error.path().iter().next().map(|_| format!(" at `{}`", error.path()));
            let cause = error.inner().to_string();
            let cause = cause.rsplit_once(" at line ").map_or(&*cause, |(cause, _)| cause);
            let message =
                format!("bad parameters for {method}{}: {cause}", place.unwrap_or_default());
            Error::invalid(hermes_proto::text::one_line(&message, 500))
        },
    )
}
