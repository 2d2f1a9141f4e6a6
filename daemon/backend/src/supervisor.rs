//! The supervisor: a small process that owns the commands on this machine, so that they outlive the
//! daemon. It keeps their output, exit status and shell state in memory, and their time limits,
//! until a daemon has committed the result. It knows nothing of sessions, sandboxes or secrets.
//!
//! `server` is that process, which is `hermesd` started with a flag. `client` and `instance` are
//! the daemon's side, and `protocol` is what passes between the two.

mod channel;
mod client;
mod instance;
mod protocol;
mod server;

pub use self::client::{Link, SupervisorClient, SupervisorState, describe_loss};
pub use self::protocol::{
    Ending, Limits, ProgramRequest, Reply, Request, Retention, ShellRequest, pack,
};
pub use self::server::serve;

const FLAG: &str = "--supervise";
/// With this last argument, the supervisor has a control group of its own to divide.
const DELEGATED_FLAG: &str = "--delegated";

/// This is in `run/`.
const SOCKET_FILE: &str = "supervisor.sock";
