//! The MCP servers that an editor brings to a session.

use std::path::Path;

use agent_client_protocol_schema::v1 as acp;
use hermes_proto::methods::SuppliedServer;
use hermes_proto::text::one_line;

#[derive(Default)]
pub struct Servers {
    pub usable: Vec<SuppliedServer>,
    /// Why the others are left out. One of those must not cost the person their session.
    pub warnings: Vec<String>,
}

pub fn read(given: Vec<acp::McpServer>, cwd: &Path) -> Servers {
    let mut servers = Servers::default();
    for server in given {
        match server {
            acp::McpServer::Stdio(server) => servers.usable.push(SuppliedServer {
                name: server.name,
                command: Some(server.command.to_string_lossy().into()),
                args: Some(server.args),
                env: Some(server.env.into_iter().map(|pair| (pair.name, pair.value)).collect()),
                cwd: Some(cwd.to_string_lossy().into()),
                ..Default::default()
            }),
            acp::McpServer::Http(server) => servers.usable.push(SuppliedServer {
                name: server.name,
                url: Some(server.url),
                headers: Some(server.headers.into_iter().map(|it| (it.name, it.value)).collect()),
                ..Default::default()
            }),
            other => {
                let name = serde_json::to_value(other).unwrap_or_default()["name"].take();
                let name = one_line(name.as_str().unwrap_or_default(), 80);
                servers.warnings.push(format!(
                    "the MCP server `{name}` is left out: only stdio and streamable HTTP are supported"
                ));
            }
        }
    }
    servers
}
