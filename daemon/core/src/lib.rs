//! A session's state machine, with the records that it stores and the steps and results that drive
//! it, and the rules of the board. It does no I/O, and must not know of tokio, SQL, HTTP or the files
//! of a profile.

pub mod actor;
pub mod batch;
pub mod board;
pub mod epoch;
pub mod file_list;
pub mod file_view;
pub mod hooks;
pub mod json_text;
pub mod records;
pub mod rendering;
pub mod scope;
pub mod shell_state;
pub mod spend;
pub mod step;
pub mod todo;
pub mod tool;
pub mod toolsets;
pub mod tree;
