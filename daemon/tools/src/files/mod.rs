//! What the file tools share: access to the backend's files, encodings, and safe edits.

pub mod access;
pub mod draft;
mod edit_hunks;
pub mod encoding;
mod locks;
pub mod near_names;
pub mod numbered;
mod overwrite;
pub mod search_cost;
mod syntax;
