//! Recording that the daemon is alive while agents work. A long step commits nothing, so without
//! this the next daemon could not tell its time, which counts against limits, from downtime.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use hermes_home::Home;

use super::power::ActiveRunners;

/// A crash loses at most this much of an agent's working time.
const INTERVAL: Duration = Duration::from_secs(1);

/// Returns when the last daemon was last known to run, or 0.
pub fn last(home: &Home) -> f64 {
    let bytes = fs::read(path(home)).ok().and_then(|bytes| <[u8; 8]>::try_from(bytes).ok());
    bytes.map(f64::from_le_bytes).filter(|&time| time <= hermes_proto::now()).unwrap_or(0.0)
}

/// The file is written in place, so that neither a crash nor a full disk leaves it empty.
pub fn record(home: &Home) {
    let file = File::options().write(true).create(true).truncate(false).open(path(home));
    let _ = file.and_then(|mut file| file.write_all(&hermes_proto::now().to_le_bytes()));
}

pub async fn keep_recording(home: Home, activity: ActiveRunners) {
    loop {
        activity.until_busy().await;
        tokio::time::sleep(INTERVAL).await;
        record(&home);
    }
}

fn path(home: &Home) -> PathBuf {
    home.run().join("heartbeat")
}
