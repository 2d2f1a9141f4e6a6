//! `hermes update`: brings every profile up to the installed programs, and refreshes its catalogue
//! of models.

use std::os::unix::fs::MetadataExt;

use anyhow::Result;
use hermes_home::Home;
use hermes_home::lock::{self, DaemonLockHolder};
use hermes_proto::VERSION;
use serde::Serialize;
use serde_json::json;

use crate::app::App;
use crate::bundled_skills::{self, OPT_OUT_MARKER, SyncResult};
use crate::daemon::{Daemon, shutdown};
use crate::exit::Exit;
use crate::hermesd::{self, task};

const UPGRADE: &str = "To upgrade the programs, install the new package or run `git pull && cargo \
install --locked --path .` in your checkout of Hermes, and then `hermes update` again.";

const CUT_OFF: &str = "a 0.1 daemon cannot hand over its commands, so any that ran on for over 10 \
seconds were cut off, and its background processes were ended. Start again those that you need.";

#[derive(clap::Args)]
pub struct Args {
    /// As in the Python program; nothing is asked here
    #[arg(long, short, hide = true)]
    yes: bool,
    /// Do not download the catalogue of models and their prices
    #[arg(long)]
    offline: bool,
}

#[derive(Default, Serialize)]
struct ProfileUpdate {
    name: String,
    skills: SyncResult,
    restarted: bool,
    /// How many models the profile's catalogue has, if that was refreshed.
    #[serde(skip_serializing_if = "Option::is_none")]
    catalog_models: Option<usize>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    warnings: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    errors: Vec<String>,
}

pub async fn run(args: Args, app: &App) -> Result<()> {
    let mut updated = Vec::new();
    // An error in one profile does not hold up the others.
    for home in Home::root()?.profiles() {
        home.use_in_hints();
        let mut this = ProfileUpdate { name: home.name().to_owned(), ..ProfileUpdate::default() };
        match bundled_skills::sync(&home) {
            Ok(synced) => this.skills = synced,
            Err(error) => this.errors.push(format!("{error:#}")),
        }
        if !args.offline {
            this.refresh_catalog(&home);
        }
        let lacks_supervisor = lock::holder(&home).is_some_and(|it| it.version.starts_with("0.1."));
        match restart_if_old(&home).await {
            Ok(restarted) => {
                this.restarted = restarted;
                this.warnings.extend((restarted && lacks_supervisor).then(|| CUT_OFF.to_owned()));
            }
            Err(error) => this.errors.push(format!("{error:#}")),
        }
        if !app.json {
            this.print();
        }
        updated.push(this);
    }
    let report = json!({"version": VERSION, "profiles": updated, "upgrade": UPGRADE});
    app.print(&report, |_| outln!("\nThis is Hermes {VERSION}. {UPGRADE}"))?;
    if updated.iter().any(|profile| !profile.errors.is_empty()) {
        return Err(Exit::Failed.into());
    }
    Ok(())
}

async fn restart_if_old(home: &Home) -> Result<bool> {
    let Some(holder) = lock::holder(home) else { return Ok(false) };
    let program = hermesd::program()?;
    // An installer may keep a file's time of modification, but not its time of change.
    let file = program.metadata()?;
    if !is_older(&holder, file.ctime() as f64 + file.ctime_nsec() as f64 / 1e9) {
        return Ok(false);
    }
    shutdown::replace(home).await?;
    Daemon::open(home.clone()).await?;
    Ok(true)
}

fn is_older(daemon: &DaemonLockHolder, installed_at: f64) -> bool {
    let numbers = |version: &str| -> Vec<u64> {
        version.split(['.', '-', '+']).map_while(|number| number.parse().ok()).collect()
    };
    // A daemon that has not written its pid in the lock yet has only just started.
    daemon.pid != 0
        && (numbers(&daemon.version), daemon.started_at) < (numbers(VERSION), installed_at)
}

impl ProfileUpdate {
    fn refresh_catalog(&mut self, home: &Home) {
        match task::run(home, "--refresh-catalog") {
            Ok(done) => {
                self.catalog_models = done.models;
                self.errors.extend(done.errors);
                self.warnings.extend(done.warnings);
            }
            Err(error) => self.warnings.push(format!("its catalogue was not refreshed: {error:#}")),
        }
    }

    fn print(&self) {
        let SyncResult { skipped, added, updated, kept } = &self.skills;
        let lists = [("added", added), ("updated", updated), ("kept your own", kept)];
        let lists = lists.into_iter().filter(|(_, names)| !names.is_empty());
        let mut news: Vec<_> =
            lists.map(|(verb, names)| format!("{verb} {}", names.join(", "))).collect();
        news.extend(skipped.then(|| format!("skills skipped ({OPT_OUT_MARKER})")));
        news.extend(self.restarted.then(|| "restarted its daemon".to_owned()));
        news.extend(
            self.catalog_models.map(|rows| format!("refreshed the prices of {rows} models")),
        );
        if !news.is_empty() {
            outln!("{}: {}", self.name, news.join("; "));
        } else if self.errors.is_empty() {
            outln!("{}: up to date", self.name);
        }
        self.warnings.iter().for_each(|warning| note!("warning: {}: {warning}", self.name));
        self.errors.iter().for_each(|error| note!("error: {}: {error}", self.name));
    }
}
