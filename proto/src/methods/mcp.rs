//! `mcp.*`

use super::{params, results};
use crate::env::Env;

params! {
    /// Starts a copy of a configured server, lists its tools and ends it.
    pub struct TestMcp {
        pub name: String,
        pub env: Option<Env>,
    }
}

results! {
    pub struct McpTested {
        pub tools: Vec<McpTool>,
        /// Such as that a tool is left out, and why.
        pub warnings: Vec<String>,
    }

    pub struct McpTool {
        /// As a model is given it.
        pub name: String,
        pub description: String,
        /// The server says that it changes nothing.
        pub read_only: bool,
    }
}
