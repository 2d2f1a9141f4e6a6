//! Scheduled jobs as they are stored: `cron/jobs.json`, which the Python program shares.

mod cron_line;
mod edit;
mod file;
mod job;
mod timing;

use std::path::PathBuf;

use anyhow::{Context, Result};
use hermes_home::Home;
use hermes_home::config::Config;
use hermes_home::gateway::GatewaySwitch;
use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};

pub use self::edit::{JobAuthor, JobChange};
pub use self::file::JOBS_FILE;
pub use self::job::StoredJob;
pub use self::timing::format_time;

/// A profile's scheduled jobs, with the time zone in which their times are read.
#[derive(Clone)]
pub struct Schedule {
    home: Home,
    zone: TimeZone,
}

impl Schedule {
    pub fn new(home: &Home, config: &Config) -> Result<Self> {
        let zone = match &config.timezone {
            None => TimeZone::system(),
            Some(name) => TimeZone::get(name).ok().with_context(|| {
                format!(
                    "`timezone` is {name:?}, which is not a zone; use a name such as Europe/Paris"
                )
            })?,
        };
        Ok(Self { home: home.clone(), zone })
    }

    pub fn now(&self) -> ZonedDateTime {
        Timestamp::now().to_zoned_datetime(self.zone.clone())
    }

    pub fn folder(home: &Home) -> PathBuf {
        home.join("cron")
    }

    pub fn reports(&self, job: &str) -> PathBuf {
        Self::folder(&self.home).join("output").join(job)
    }

    /// The file of the variables, none of them secret, that the job was created with.
    pub fn environment(&self, job: &str) -> PathBuf {
        Self::folder(&self.home).join("environments").join(format!("{job}.json"))
    }

    /// Whether it is ours to fire, and not the Python gateway's: those become ours at a first `gateway start`.
    pub fn is_ours(&self, job: &StoredJob) -> bool {
        job.hermesd.is_some() || GatewaySwitch::read(&self.home).is_some()
    }
}
