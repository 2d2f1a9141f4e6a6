//! `hermesd`: its lifecycle, its frontends, their API, the owners of sessions and the agent loop,
//! from the top floor down. It must not know of terminals. `docs/architecture.md` has the map.

mod agent;
mod api;
mod frontends;
mod lifecycle;
mod session;

pub use lifecycle::main;
