//! The routes to a model that are out of credit or down. Their agents pause, and one probe at a
//! time, for the whole profile, finds out when they can go on.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use hermes_proto::hint::Hint;
use hermes_proto::subagent::{Pause, PauseCause};
use hermes_sys::sync::lock;

/// The stalled routes of a profile, by fingerprint.
#[derive(Default)]
pub struct StalledRoutes(Mutex<HashMap<String, Stall>>);

struct Stall {
    pause: Pause,
    /// A person has given work since, and may have fixed the cause.
    may_be_fixed: bool,
}

impl StalledRoutes {
    /// Returns the pause to take instead of sending a request. A probe passes its current pause;
    /// once one is let through, no other is for `interval` seconds.
    pub fn check(&self, route: &str, probe: Option<&Pause>, interval: f64) -> Option<Pause> {
        let (mut stalls, now) = (lock(&self.0), hermes_proto::now());
        let is_in_force = |stall: &&Stall| !stall.may_be_fixed && stall.pause.resume_at > Some(now);
        if let Some(stall) = stalls.get(route).filter(is_in_force) {
            return Some(stall.pause.clone());
        }
        let pause = Pause { resume_at: Some(now + interval), ..probe?.clone() };
        stalls.insert(route.to_owned(), Stall { pause, may_be_fixed: false });
        None
    }

    pub fn begin(&self, route: &str, pause: &Pause) {
        lock(&self.0).insert(route.to_owned(), Stall { pause: pause.clone(), may_be_fixed: false });
    }

    /// Clears the route's stall, and returns whether it had one.
    pub fn end(&self, route: &str) -> bool {
        lock(&self.0).remove(route).is_some()
    }

    pub fn allow_retry(&self) {
        lock(&self.0).values_mut().for_each(|stall| stall.may_be_fixed = true);
    }
}

/// Why a request cannot succeed for now.
pub struct StallCause {
    pub cause: PauseCause,
    pub advised: Option<Duration>,
    pub error: String,
    /// No probe can help: a person must sign in.
    pub login: Option<hermes_auth::LoginRequired>,
}

impl StallCause {
    pub fn pause(self, was_probe: bool, interval: f64) -> Pause {
        if let Some(login) = self.login {
            return login.pause();
        }
        let wait = match (self.advised.map(|wait| wait.as_secs_f64()), self.cause) {
            // Credit can be added at any time, and some servers advise seconds for a spent day.
            (Some(advised), PauseCause::OutOfCredit) if !was_probe => advised.min(interval),
            (Some(advised), PauseCause::Outage) if was_probe => advised.max(interval),
            (Some(advised), PauseCause::Outage) => advised,
            _ => interval,
        };
        let reason = format!("{}. Hermes keeps trying by itself", self.error.trim_end_matches('.'));
        let pause = Pause::with_hint(self.cause, reason, Hint::new("resume --all", "tries now"));
        Pause { resume_at: Some(hermes_proto::now() + wait), ..pause }
    }
}
