//! The day's budget, which all sessions share. This is a tally in memory: each session journals its
//! own reservations and charges, and a new daemon adds them up again.

use std::collections::HashMap;
use std::sync::Mutex;

use anyhow::Result;
use hermes_core::spend::{Amount, CostEstimate};
use hermes_home::Home;
use hermes_home::config::Config;
use hermes_journal::Journal;
use hermes_proto::budget::Budget;
use hermes_proto::hint::HERMES;
use hermes_proto::subagent::{Pause, PauseCause};
use hermes_sys::sync::lock;
use hermes_tools::schedule::Schedule;
use jiff::ZonedDateTime;
use tokio::sync::{MutexGuard, Notify};

/// What all sessions have spent and reserved on each day.
pub struct DailyBudgets {
    accounts: Mutex<HashMap<String, DayTotals>>,
    /// One queue for subagents, and one with priority for people's own conversations. Each is first
    /// come, first served, so that small requests cannot starve a large one.
    queues: [tokio::sync::Mutex<()>; 2],
    released: Notify,
}

#[derive(Default)]
struct DayTotals {
    spent: Amount,
    reserved: Amount,
}

/// A request's share of its day. Dropping it settles it.
pub struct DayReservation<'a> {
    days: &'a DailyBudgets,
    day: String,
    reserved: Amount,
    pub charged: Amount,
}

/// The day that a request is made on, in the profile's time zone, and its limits.
pub struct Today {
    now: ZonedDateTime,
    pub budget: Budget,
}

impl Today {
    /// A bad `timezone` is an error only if a budget depends on it.
    pub fn of(home: &Home, config: &Config) -> Result<Self> {
        let budget = Budget::from(&config.budget.day);
        match Schedule::new(home, config) {
            Ok(schedule) => Ok(Self { now: schedule.now(), budget }),
            Err(error) if budget.limits_requests() => Err(error),
            Err(_) => Ok(Self { now: ZonedDateTime::now(), budget }),
        }
    }

    pub fn date(&self) -> String {
        self.now.date().to_string()
    }

    fn pause(&self, spent: Amount) -> Pause {
        let reason = format!(
            "today's budget has too little left for another request ({} spent); it goes on at \
             midnight, or raise `budget.day` in the config and run `{HERMES} resume --all`",
            spent.against(&self.budget)
        );
        let midnight = self.now.tomorrow().and_then(|tomorrow| tomorrow.start_of_day());
        let resume_at = midnight.ok().map(|time| time.timestamp().as_second() as f64);
        Pause { resume_at, ..Pause::new(PauseCause::Budget, reason) }
    }
}

impl DailyBudgets {
    pub async fn load(journal: &Journal) -> Result<Self> {
        let days = journal.recent_spending().await?.into_iter();
        let accounts =
            days.map(|(day, spent)| (day, DayTotals { spent, reserved: Amount::default() }));
        let (queues, released) = Default::default();
        Ok(Self { accounts: Mutex::new(accounts.collect()), queues, released })
    }

    /// Caps the estimate's output to what is left. `waiting` is called before any wait for other
    /// requests. The error is the pause to take when the day has too little left.
    pub async fn reserve(
        &self,
        estimate: &mut CostEstimate,
        today: &Today,
        urgent: bool,
        waiting: &mut (dyn FnMut() + Send),
    ) -> Result<DayReservation<'_>, Pause> {
        let (day, budget) = (estimate.day.clone(), &today.budget);
        let day_reservation = |reserved| DayReservation {
            days: self,
            day: day.clone(),
            reserved,
            charged: Amount::default(),
        };
        if !budget.limits_requests() {
            return Ok(day_reservation(Amount::default()));
        }
        let _first = self.turn(urgent, waiting).await;
        loop {
            if !urgent {
                drop(self.turn(true, waiting).await);
            }
            let released = self.released.notified();
            {
                let mut accounts = lock(&self.accounts);
                let account = accounts.entry(day.clone()).or_default();
                let left = account.spent.left_of(budget);
                *estimate = estimate.within(left).ok_or_else(|| today.pause(account.spent))?;
                if (left - account.reserved).covers(estimate.amount()) {
                    account.reserved += estimate.amount();
                    return Ok(day_reservation(estimate.amount()));
                }
            }
            waiting();
            released.await;
        }
    }

    async fn turn(&self, urgent: bool, waiting: &mut (dyn FnMut() + Send)) -> MutexGuard<'_, ()> {
        let queue = &self.queues[usize::from(urgent)];
        if let Ok(first) = queue.try_lock() {
            return first;
        }
        waiting();
        queue.lock().await
    }
}

impl Drop for DayReservation<'_> {
    fn drop(&mut self) {
        let mut accounts = lock(&self.days.accounts);
        let account = accounts.entry(std::mem::take(&mut self.day)).or_default();
        account.reserved -= self.reserved;
        account.spent += self.charged;
        self.days.released.notify_waiters();
    }
}
