//! The tools and the one way to call them, with the approval guard and the MCP client.
//! It must not know of models, or of a session's state beyond the call's `Context`.
//!
//! The tools themselves are in `builtin`, one file each. Every other module supports them.

mod builtin;
mod call;
mod files;
mod guard;
pub mod hooks;
pub mod mcp;
pub mod memory_store;
pub mod output_schema;
pub mod peer;
mod registry;
pub mod root_tools;
pub mod schedule;
pub mod task_defaults;

pub use self::builtin::delegate_task::review::ReviewAction;
pub use self::builtin::send_message::media;
pub use self::builtin::web_extract::html;
use self::call::arguments::Arguments;
use self::call::contract::Tool;
pub use self::call::contract::{Context, ToolHost, ToolOutcome};
pub use self::call::run;
pub use self::guard::{InlineVerdict, Permissions, inline_command};
pub use self::registry::{is_read_only, preview, specs};
