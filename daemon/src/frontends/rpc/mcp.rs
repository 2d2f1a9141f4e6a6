//! `mcp.*`

use hermes_home::config::Settings;
use hermes_home::secrets::Masker;
use hermes_proto::error::Error;
use hermes_proto::methods::{McpTested, SupplyMcp, TestMcp};

use super::{Caller, Table};

pub fn register(table: &mut Table) {
    table.method(test);
    table.method(|c: Caller, params: SupplyMcp| async move {
        let session_id = c.session(&params.session_id).await?;
        c.sessions().supply_mcp(SupplyMcp { session_id, ..params }).await
    });
}

async fn test(caller: Caller, TestMcp { name, env }: TestMcp) -> Result<McpTested, Error> {
    let services = &caller.sessions().services;
    let env = env.unwrap_or_else(crate::session::default_environment);
    let Settings { config, env } =
        Settings::load(&services.home, &env).map_err(Error::of_config)?;
    let tested = services.mcp.test(&name, &config, &env).await;
    let masker = Masker::new(config.inline_keys());
    tested.map_err(|error| Error::config(masker.mask(&format!("{error:#}"))))
}
