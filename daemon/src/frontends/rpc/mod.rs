//! The socket: a front door that turns JSON-RPC into session commands, and events back.

mod archive;
mod backend;
mod caller;
mod changes;
mod connection;
mod cron;
mod daemon;
mod events;
mod gateway;
mod mcp;
mod model;
mod report;
mod session;
mod subagent;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use hermes_home::lock::Holder;
use hermes_proto::error::Error;
use hermes_proto::methods::Method;
use jsonrpsee::core::server::{Methods, RpcModule};
use jsonrpsee::types::Params;
use serde::de::DeserializeOwned;
use tokio::net::UnixListener;
use tokio::sync::mpsc;

use self::caller::Caller;
use crate::frontends::gateway::Gateway;
use crate::session::Sessions;

pub struct Server {
    pub sessions: Arc<Sessions>,
    pub gateway: Arc<Gateway>,
    pub holder: Holder,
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
    let mut table = Table(RpcModule::new(()));
    cron::register(&mut table);
    daemon::register(&mut table);
    session::register(&mut table);
    archive::register(&mut table);
    report::register(&mut table);
    subagent::register(&mut table);
    changes::register(&mut table);
    model::register(&mut table);
    backend::register(&mut table);
    gateway::register(&mut table);
    events::register(&mut table);
    mcp::register(&mut table);
    let methods = Methods::from(table.0);
    for number in 0.. {
        match listener.accept().await {
            Ok((stream, _)) => {
                tokio::spawn(connection::serve(stream, number, methods.clone(), server.clone()));
            }
            Err(error) => {
                // Out of descriptors, most likely; some will come free.
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

struct Table(RpcModule<()>);

impl Table {
    /// A method that only a person may call.
    fn method<M: Method, F>(
        &mut self,
        handler: impl Fn(Caller, M) -> F + Copy + Send + Sync + 'static,
    ) where
        F: Future<Output = Result<M::Result, Error>> + Send,
    {
        self.open_method(move |caller: Caller, params: M| async move {
            caller.check_person(M::NAME)?;
            handler(caller, params).await
        });
    }

    /// A method that an agent's command may call too. Its handler keeps to that agent's descendants.
    fn open_method<M: Method, F>(
        &mut self,
        handler: impl Fn(Caller, M) -> F + Copy + Send + Sync + 'static,
    ) where
        F: Future<Output = Result<M::Result, Error>> + Send,
    {
        let registered =
            self.0.register_async_method(M::NAME, move |params, _, extensions| async move {
                let params = parse(M::NAME, &params)?;
                let caller = Caller::of(&extensions)?;
                caller.sessions().services.home.use_in_hints();
                handler(caller, params).await.map_err(jsonrpsee::types::ErrorObjectOwned::from)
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
