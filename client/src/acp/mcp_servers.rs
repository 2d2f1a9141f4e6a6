//! The MCP servers that an editor brings to a session.

use std::path::{Path, PathBuf};

use agent_client_protocol_schema::v1 as acp;
use hermes_proto::methods::SuppliedServer;
use hermes_proto::text::one_line;
use serde_json::Value;

/// The MCP servers that the editor listed when it opened a session.
#[derive(Default)]
pub struct EditorMcpServers {
    pub usable: Vec<SuppliedServer>,
    /// Why any other servers were left out. A bad entry must not keep the session from opening.
    pub warnings: Vec<String>,
    /// The folder that the editor named.
    cwd: PathBuf,
}

impl EditorMcpServers {
    /// Takes the servers out of the parameters of `session/new` or `session/load`, so that a bad
    /// one does not fail the parsing of the rest.
    pub fn take_from(params: &mut Value) -> Self {
        let mut servers =
            Self { cwd: params["cwd"].as_str().unwrap_or_default().into(), ..Self::default() };
        let listed = params.get_mut("mcpServers").and_then(Value::as_array_mut);
        for entry in listed.map(std::mem::take).unwrap_or_default() {
            let name = one_line(entry["name"].as_str().unwrap_or_default(), 80);
            let is_taken =
                |server: &SuppliedServer| servers.usable.iter().any(|it| it.name == server.name);
            let problem = match read(entry) {
                Ok(_) if name.is_empty() => "it has no name",
                Ok(server) if is_taken(&server) => "another has its name",
                Ok(server) => {
                    servers.usable.push(server);
                    continue;
                }
                Err(problem) => problem,
            };
            servers.warnings.push(format!("the MCP server `{name}` is left out: {problem}"));
        }
        servers
    }

    /// Makes local servers run in the session's folder, as its tools do, whichever folder the
    /// editor named.
    pub fn move_to(&mut self, folder: &Path) {
        if folder != self.cwd {
            let folder = folder.display();
            self.warnings.push(format!("this session works in {folder}, where it began"));
        }
        let local = self.usable.iter_mut().filter(|server| server.command.is_some());
        local.for_each(|server| server.cwd = Some(folder.to_string_lossy().into()));
    }
}

fn read(entry: Value) -> Result<SuppliedServer, &'static str> {
    match serde_json::from_value(entry) {
        Ok(acp::McpServer::Stdio(server)) => Ok(SuppliedServer {
            name: server.name,
            command: Some(server.command.to_string_lossy().into()),
            args: Some(server.args),
            env: Some(server.env.into_iter().map(|pair| (pair.name, pair.value)).collect()),
            ..Default::default()
        }),
        Ok(acp::McpServer::Http(server)) => Ok(SuppliedServer {
            name: server.name,
            url: Some(server.url),
            headers: Some(server.headers.into_iter().map(|it| (it.name, it.value)).collect()),
            ..Default::default()
        }),
        Ok(_) => Err("only stdio and streamable HTTP are supported"),
        Err(_) => Err(
            "it needs `name`, `command`, `args` and `env`, or `name`, `type`, `url` and `headers`",
        ),
    }
}
