//! The file that each run leaves in `cron/output/<job>/`.

use std::path::PathBuf;

use anyhow::Result;
use hermes_home::config::file::replace;
use hermes_home::create_private_dir;
use hermes_proto::methods::Run;
use hermes_tools::schedule::Schedule;
use jiff::Timestamp;

/// The file is named after the run's start, so that writing it again after a crash makes no second file.
pub fn write(schedule: &Schedule, run: &Run, answer: &str, keep: usize) -> Result<PathBuf> {
    let started = Timestamp::from_second(run.started_at as i64)?
        .to_zoned_datetime(schedule.now().time_zone().clone());
    let folder = schedule.reports(&run.job_id);
    let path = folder.join(format!("{}.md", started.strftime("%F_%H-%M-%S")));
    let mut text =
        format!("# {}\n\nJob {}, run at {}", run.name, run.job_id, started.strftime("%F %T %Z"));
    text.extend(run.session_id.iter().map(|session| format!(" in session {session}")));
    text.extend(run.error.iter().map(|error| format!("\n\nFailed: {error}")));
    create_private_dir(&folder)?;
    replace(&path, format!("{text}\n\n{answer}\n").as_bytes(), 0o600)?;
    for old in all(schedule, &run.job_id).iter().rev().skip(keep).filter(|_| keep > 0) {
        let _ = std::fs::remove_file(old);
    }
    Ok(path)
}

/// Lists a job's reports, oldest first.
pub fn all(schedule: &Schedule, job: &str) -> Vec<PathBuf> {
    let files = std::fs::read_dir(schedule.reports(job))
        .into_iter()
        .flatten()
        .flatten()
        .map(|file| file.path());
    let mut reports =
        Vec::from_iter(files.filter(|path| path.extension().is_some_and(|ending| ending == "md")));
    reports.sort();
    reports
}
