//! The socket, as a script or a plugin meets it.

mod discover;
mod events;
mod examples;
mod framing;
mod fuzz;
mod requests;

use crate::support::*;

fn request(id: impl Into<Value>, method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": id.into(), "method": method, "params": params})
}
