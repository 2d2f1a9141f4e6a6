//! `mcp.*`: testing MCP servers, and giving a session its own.

use super::{params, results};
use crate::env::Env;
use crate::ids::SessionId;

params! {
    /// Starts a copy of a configured server, lists its tools and ends it.
    pub struct TestMcp {
        pub name: String,
        pub env: Option<Env>,
        /// The trusted servers of the project in this folder can be named too.
        pub cwd: Option<std::path::PathBuf>,
    }

    /// Gives one session servers of its own, in place of those supplied before, and starts the new
    /// ones. They stay in memory, so after a crash they must be supplied again.
    pub struct SupplyMcp {
        pub session_id: SessionId,
        pub servers: Vec<SuppliedServer>,
    }

    /// As an entry of `mcp_servers` in the config: it has a `command` or a `url`.
    pub struct SuppliedServer {
        pub name: String,
        pub command: Option<String>,
        pub args: Option<Vec<String>>,
        pub env: Option<Env>,
        pub cwd: Option<String>,
        pub url: Option<String>,
        pub headers: Option<Env>,
    }
}

results! {
    /// The outcome of giving a session its own MCP servers.
    pub struct McpSupplied {
        /// Why a server did not start.
        pub warnings: Vec<String>,
    }

    /// The tools that an MCP server offered when it was tested.
    pub struct McpTested {
        pub tools: Vec<McpTool>,
        /// Its prompts, each as the slash command that runs it, with its arguments.
        #[serde(default)]
        pub prompts: Vec<String>,
        /// Problems that did not fail the test, such as why a tool is left out.
        pub warnings: Vec<String>,
    }

    /// One tool of an MCP server.
    pub struct McpTool {
        /// The tool's name as the model sees it.
        pub name: String,
        pub description: String,
        /// The server says that it changes nothing.
        pub read_only: bool,
    }
}
