//! The JSON in the journal's rows. It is a stored format: a new field needs a default.

mod agent;
mod checkpoint;
mod lifecycle;
mod session;

pub use self::agent::*;
pub use self::checkpoint::*;
pub use self::lifecycle::*;
pub use self::session::*;
