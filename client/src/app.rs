//! What every command is given: the options that work anywhere on the line.

use anyhow::Result;
use hermes_home::Home;
use serde::Serialize;

use crate::daemon::Daemon;
use crate::output;

/// The global options, and a command's way to its profile, its daemon and its output.
pub struct App {
    pub profile: Option<String>,
    pub json: bool,
}

impl App {
    /// Selects the profile, and makes suggested commands carry its `-p`.
    pub fn home(&self) -> Result<Home> {
        Home::select(self.profile.as_deref()).inspect(Home::use_in_hints)
    }

    /// Connects to the profile's daemon, and starts it if none runs.
    pub async fn daemon(&self) -> Result<Daemon> {
        let daemon = Daemon::open(self.home()?).await?;
        daemon.notify_of_paused_work();
        Ok(daemon)
    }

    /// Prints `data` as JSON under `--json`, and otherwise calls `print_text`.
    pub fn print<T: Serialize>(&self, data: &T, print_text: impl FnOnce(&T)) -> Result<()> {
        if self.json {
            return output::json(data);
        }
        print_text(data);
        Ok(())
    }
}
