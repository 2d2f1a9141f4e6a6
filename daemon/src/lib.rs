//! `hermesd`. Its floors, and what each may know, are mapped in `docs/architecture.md`.

mod agent;
mod authority;
mod backend;
mod changes;
mod cron;
mod descriptors;
mod disk;
mod epoch;
mod file_list;
mod file_view;
mod gateway;
mod heap;
mod html;
mod http;
mod isolated;
mod journal;
mod json_text;
mod mcp;
mod memory;
mod model;
mod output_schema;
mod process;
mod rpc;
mod schedule;
mod screen;
mod secrets;
mod session;
mod shell_state;
mod spend;
mod sync;
mod threads;
mod todo;
mod tools;
mod wake;
mod worktree;

pub use process::main;
