//! `gateway.*`

use hermes_proto::methods::{GetGateway, StartGateway, StopGateway};

use super::{Caller, Table};

pub fn register(table: &mut Table) {
    table.method(
        |c: Caller, params: StartGateway| async move { c.server.gateway.start(params).await },
    );
    table.method(|c: Caller, StopGateway {}| async move { c.server.gateway.stop().await });
    table.open_method(|c: Caller, GetGateway {}| async move { c.server.gateway.status().await });
}
