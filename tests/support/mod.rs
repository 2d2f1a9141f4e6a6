//! The fixtures that the integration tests share. A whole test reads:
//!
//! ```ignore
//! use crate::support::*;
//!
//! let hermes = Hermes::new(|request| match request.step() {
//!     0 => Reply::shell("echo hello"),
//!     _ => Reply::text("done"),
//! });
//! assert_eq!(hermes.run(&["-z", "greet"]).ok().trim(), "done");
//! assert_contains(&hermes.model.last("greet").last_text(), "hello");
//! ```
//!
//! | To | Use |
//! |---|---|
//! | run the programs in a temporary home | [`Hermes`] |
//! | script the model, and see what it was sent | [`Reply`], [`Request`], [`Model`] |
//! | speak on the socket, and wait for events | [`Rpc`] |
//! | make a root or a subagent call tools, and read the results | [`ScriptedAgent`] |
//! | type at a screen, and read it | [`Pty`] |
//! | write to a bot, and read its messages | [`Telegram`], [`Discord`] |
//! | give the user a fake systemd | [`FakeSystemd`] |
//! | hold a reply; hold a command | [`Gate`]; [`Latch`] |
//! | have the daemon wake from a sleep | [`SuspendableDaemon`] |
//!
//! Nothing waits for time to pass. Every wait is for an event, and fails the test at a deadline.

mod agent;
mod chats;
pub mod cloud;
mod fixture;
mod hold;
mod model;
mod process;
mod pty;
mod rpc;
mod supervisor;
mod suspend;
mod systemd;
mod wait;

pub use serde_json::{Value, json};

pub use self::agent::{ScriptedAgent, call_prompt, calls_prompt, scripted_calls, shell};
pub use self::chats::{ChatLog, Discord, SentMessage, Telegram};
pub use self::fixture::{Hermes, KEY};
pub use self::hold::{Gate, Latch};
pub use self::model::{Dialect, Message, Model, Reply, Request, Role};
pub use self::process::{Output, Run, Running, Sleeper, is_alive, send_signal, wait_gone};
pub use self::pty::Pty;
pub use self::rpc::{Rpc, RpcError};
pub use self::suspend::SuspendableDaemon;
pub use self::systemd::FakeSystemd;
pub use self::wait::{deadline, eventually};

/// Reads a number from the environment, such as a seed.
pub fn setting(variable: &str, default: u64) -> u64 {
    let parse =
        |text: String| text.parse().unwrap_or_else(|_| panic!("{variable} is not a number"));
    std::env::var(variable).map_or(default, parse)
}

#[track_caller]
pub fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "expected {part:?} in:\n{text}");
}

#[track_caller]
pub fn assert_lacks(text: &str, part: &str) {
    assert!(!text.contains(part), "did not expect {part:?} in:\n{text}");
}

/// Reads JSON as the type that a test expects, and fails the test if it is another.
pub trait Json {
    fn text(&self) -> &str;
    fn items(&self) -> &[Value];
    /// One field of each item of an array.
    fn column(&self, field: &str) -> Vec<Value>;
}

impl Json for Value {
    #[track_caller]
    fn text(&self) -> &str {
        let Some(text) = self.as_str() else { panic!("expected a string, found {self}") };
        text
    }

    #[track_caller]
    fn items(&self) -> &[Value] {
        let Some(items) = self.as_array() else { panic!("expected an array, found {self}") };
        items
    }

    #[track_caller]
    fn column(&self, field: &str) -> Vec<Value> {
        self.items().iter().map(|item| item[field].clone()).collect()
    }
}
