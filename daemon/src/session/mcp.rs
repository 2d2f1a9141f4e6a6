//! Giving one session MCP servers of its own. Only their names are saved, as rights of its root.

use std::collections::BTreeSet;
use std::sync::Arc;

use hermes_core::toolsets;
use hermes_core::toolsets::Rights;
use hermes_core::tree::Update;
use hermes_proto::error::{Error, Kind};
use hermes_proto::methods::{McpSupplied, SuppliedServer, SupplyMcp};
use hermes_proto::text::one_line;

use super::Sessions;
use super::owner::Unsaved;

const MOST_SERVERS: usize = 100;

impl Sessions {
    pub async fn supply_mcp(self: &Arc<Self>, params: SupplyMcp) -> Result<McpSupplied, Error> {
        let SupplyMcp { session_id, servers } = params;
        self.check_not_draining()?;
        check(&servers)?;
        if servers.is_empty() {
            self.services.mcp.supply(&session_id, &[]);
            self.vault.set_mcp_servers(&session_id, servers);
            return Ok(McpSupplied::default());
        }
        let work = self.prepare(&session_id, None, None).await?;
        let granted: Rights = servers.iter().map(|it| toolsets::own_mcp_right(&it.name)).collect();
        let added = self.services.mcp.supply(&session_id, &servers);
        self.vault.set_mcp_servers(&session_id, servers);
        self.call(&session_id, Unsaved::Refuse, move |tree| {
            if !granted.is_subset(tree.root_rights()) {
                let rights = Some(&granted | tree.root_rights());
                tree.update(Update { rights, ..Update::default() })?;
            }
            Ok(())
        })
        .await?;
        let problems = added.start(work.settings()).await;
        let masker = self.services.mcp.masker(&session_id);
        let warnings = problems.iter().map(|problem| work.mask(&masker.mask(problem))).collect();
        Ok(McpSupplied { warnings })
    }

    /// Takes up those that the last daemon handed over.
    pub(super) fn restore_mcp_servers(&self) {
        for (session, servers) in self.vault.mcp_servers() {
            self.services.mcp.supply(&session, &servers);
        }
    }
}

fn check(servers: &[SuppliedServer]) -> Result<(), Error> {
    if servers.len() > MOST_SERVERS {
        let message = format!("a session may have {MOST_SERVERS} MCP servers of its own");
        return Err(Error::new(Kind::TooLarge, message));
    }
    let mut names = BTreeSet::new();
    for SuppliedServer { name, command, url, .. } in servers {
        let problem = if name.trim().is_empty() || name.len() > 200 {
            "needs a name of 1 to 200 bytes"
        } else if !names.insert(name) {
            "is given twice; rename one"
        } else if command.is_some() == url.is_some() {
            "needs either a `command` or a `url`"
        } else {
            continue;
        };
        return Err(Error::invalid(format!("the MCP server `{}` {problem}", one_line(name, 80))));
    }
    Ok(())
}
