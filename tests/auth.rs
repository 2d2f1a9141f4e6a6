//! `hermes auth`: signing in to a ChatGPT plan and to MCP servers.

mod chatgpt;
mod servers;
mod service;
