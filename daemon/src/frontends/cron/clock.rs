//! Keeping the jobs' next times right when the wall clock is set.

use std::collections::HashSet;

use hermes_sys::wake::StepDetector;
use hermes_tools::schedule::{Schedule, StoredJob};
use jiff::SignedDuration;

/// A job's id and its next time.
type NextRun = (String, Option<String>);

/// Remembers when each job was due next, in order to move those times when the clock is set.
#[derive(Default)]
pub struct NextRunTimes {
    clock: StepDetector,
    /// The times from before this daemon's start. A step may be the correction of a clock that was wrong
    /// only since the boot, so they are left alone.
    inherited: Option<HashSet<NextRun>>,
    /// The times at the last tick, which were computed by the clock as it was then.
    known: HashSet<NextRun>,
}

impl NextRunTimes {
    pub fn follow_clock(&mut self, jobs: &mut [StoredJob], schedule: &Schedule) {
        let (Some(step), Some(inherited)) = (self.clock.step(), &self.inherited) else { return };
        let (step, now) = (SignedDuration::from_secs_f64(step), schedule.now());
        for job in jobs.iter_mut().filter(|job| schedule.is_ours(job)) {
            if self.known.contains(&next_run(job)) && !inherited.contains(&next_run(job)) {
                job.follow_clock(step, &now);
            }
        }
    }

    pub fn note(&mut self, jobs: &[StoredJob]) {
        self.known = jobs.iter().map(next_run).collect();
        self.inherited.get_or_insert_with(|| self.known.clone());
    }
}

fn next_run(job: &StoredJob) -> NextRun {
    (job.id.clone(), job.next_run_at.clone())
}
