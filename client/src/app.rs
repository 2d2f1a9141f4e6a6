//! What every command is given: the options that work anywhere on the line.

use anyhow::Result;
use hermes_home::Home;
use serde::Serialize;

use crate::daemon::Daemon;
pub use crate::hint::hint;
use crate::output;

pub struct App {
    pub profile: Option<String>,
    pub json: bool,
}

impl App {
    pub fn home(&self) -> Result<Home> {
        Home::select(self.profile.as_deref()).inspect(Home::use_in_hints)
    }

    /// Connects to the profile's daemon, and starts it if none runs.
    pub async fn daemon(&self) -> Result<Daemon> {
        let daemon = Daemon::open(self.home()?).await?;
        daemon.mention_held_work();
        Ok(daemon)
    }

    /// Prints `data` under `--json`, and otherwise leaves it to `for_people`.
    pub fn print<T: Serialize>(&self, data: &T, for_people: impl FnOnce(&T)) -> Result<()> {
        if self.json {
            return output::json(data);
        }
        for_people(data);
        Ok(())
    }
}
