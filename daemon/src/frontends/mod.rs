//! The frontends, which turn the outside into calls of the API, and events back.

pub mod board;
pub mod cron;
pub mod gateway;
pub mod rpc;
