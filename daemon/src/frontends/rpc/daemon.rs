//! The methods that concern this process and its gateway, which lie above the API.

use hermes_proto::error::Error;
use hermes_proto::methods::*;

use super::{MethodTable, Peer, Successor};
use crate::api::Access::{Anyone, Person};

pub fn register(table: &mut MethodTable) {
    table.add(
        Anyone,
        |peer, GetStatus {}| async move { peer.caller.status(&peer.server.holder).await },
    );
    table.add(Person, shutdown);
    table.add(Person, |peer, params: StartGateway| async move {
        peer.server.gateway.start(params).await
    });
    table.add(Person, |peer, StopGateway {}| async move { peer.server.gateway.stop().await });
    table.add(Anyone, |peer, GetGateway {}| async move { peer.server.gateway.status().await });
}

async fn shutdown(peer: Peer, params: Shutdown) -> Result<Empty, Error> {
    let api = &peer.server.api;
    let successor = match (params.successor, params.await_successor.unwrap_or_default()) {
        (Some(_), true) => return Err(Error::invalid("give `successor` or `await_successor`")),
        (Some(program), _) if !program.is_absolute() || !program.is_file() => {
            return Err(Error::invalid(format!(
                "{} is not the absolute path of a file",
                program.display()
            )));
        }
        (Some(program), _) => Successor::Program(program),
        (None, true) => Successor::Awaited,
        (None, false) => {
            // The daemon stops even if the marker cannot be written.
            _ = std::fs::File::create(api.home().stop_marker());
            Successor::Nobody
        }
    };
    api.draining().cancel();
    let _ = peer.server.shutdown.send(successor);
    Ok(Empty {})
}
