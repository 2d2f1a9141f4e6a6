//! One job, in the Python program's format, and how its runs move it on.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::Result;
use hermes_home::config::Config;
use hermes_proto::env::Env;
use hermes_proto::gateway::{Platform, Target};
use hermes_proto::hint::HERMES;
use hermes_proto::ids::SessionId;
use hermes_proto::methods;
use hermes_proto::text::one_line;
use jiff::{SignedDuration, Timestamp, ZonedDateTime};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::timing::{GRACE_PERIOD, Timing, format_time, parse_time};

/// A scheduled job, as `jobs.json` stores it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredJob {
    pub id: String,
    pub name: Option<String>,
    pub prompt: Option<String>,
    pub skills: Option<Vec<String>>,
    /// The older form of `skills`, kept equal to its first.
    pub skill: Option<String>,
    pub model: Option<String>,
    pub provider: Option<String>,
    pub base_url: Option<String>,
    pub script: Option<String>,
    pub no_agent: Option<bool>,
    pub context_from: Option<Vec<String>>,
    pub schedule: Timing,
    pub schedule_display: Option<String>,
    pub repeat: Option<Repeat>,
    pub enabled: Option<bool>,
    pub state: Option<String>,
    pub paused_at: Option<String>,
    pub paused_reason: Option<String>,
    pub created_at: Option<String>,
    pub next_run_at: Option<String>,
    pub last_run_at: Option<String>,
    pub last_status: Option<String>,
    pub last_error: Option<String>,
    pub last_delivery_error: Option<String>,
    #[serde(default, deserialize_with = "text_or_list")]
    pub deliver: Option<String>,
    pub origin: Option<Value>,
    pub enabled_toolsets: Option<Vec<String>>,
    pub workdir: Option<PathBuf>,
    /// This is present on the jobs that the daemon created.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hermesd: Option<DaemonFields>,
    /// Names an extra run that has been asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub requested_run: Option<String>,
    /// The last run that has been counted, so that a crash cannot count it twice.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_run_key: Option<String>,
    #[serde(flatten)]
    pub unknown: Map<String, Value>,
}

/// How many runs a job is to have, and how many it has had.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Repeat {
    pub times: Option<u32>,
    pub completed: u32,
}

/// The fields of a job that the Python program does not have.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct DaemonFields {
    /// The tools of the agent that made or last changed the job: its runs get no others.
    pub rights: Option<BTreeSet<String>>,
    /// The session whose model made the job. Its runs spend from that session's budget.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session: Option<SessionId>,
    /// That session had a budget then, so deleting it must not leave the runs without one.
    #[serde(skip_serializing_if = "hermes_proto::is_default")]
    pub budgeted: bool,
    /// The card that each run makes, in place of a session.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub card: Option<methods::JobCard>,
}

impl StoredJob {
    pub fn name(&self) -> &str {
        self.name.as_deref().filter(|name| !name.is_empty()).unwrap_or(&self.id)
    }

    pub fn skills(&self) -> Vec<String> {
        self.skills
            .clone()
            .filter(|skills| !skills.is_empty())
            .unwrap_or_else(|| Vec::from_iter(self.skill.clone()))
    }

    /// Each chat that its results go to, or why there is none by that name.
    pub fn targets(&self, config: &Config, env: &Env) -> Vec<Result<Target>> {
        let origin = || self.origin.as_ref().map(origin_target);
        let homes = || {
            let with_home =
                Platform::ALL.into_iter().filter(|it| config.home_channel(*it, env).is_some());
            with_home.map(|platform| config.resolve_target(platform.as_str(), env))
        };
        let began_on = |name: &str| self.origin.as_ref().is_some_and(|it| it["platform"] == name);
        let mut targets = Vec::new();
        for name in self.deliver.iter().flat_map(|list| list.split(',')).map(str::trim) {
            match name {
                "" | "local" => {}
                "all" => targets.extend(homes()),
                "origin" if self.is_pythons() => {
                    targets.extend(origin().or_else(|| homes().next()))
                }
                "origin" => targets.extend(origin()),
                name if self.is_pythons() && began_on(name) => targets.extend(origin()),
                name => targets.push(config.resolve_target(name, env)),
            }
        }
        targets
    }

    /// Whether the Python program made it, so that it keeps that program's defaults.
    pub fn is_pythons(&self) -> bool {
        self.hermesd.is_none()
    }

    /// The session whose model made the job. A person's job has none.
    pub fn session(&self) -> Option<&SessionId> {
        self.hermesd.as_ref()?.session.as_ref()
    }

    pub fn card(&self) -> Option<&methods::JobCard> {
        self.hermesd.as_ref()?.card.as_ref()
    }

    /// A card has the tools of its assignee and a budget of its own, so by one a model's job would
    /// escape the limits of that model.
    pub fn check_may_make_cards(&self) -> Result<()> {
        let ours = self.hermesd.as_ref();
        anyhow::ensure!(
            ours.is_none_or(|ours| ours.rights.is_none() && ours.session.is_none()),
            "a job that a model writes or changes cannot make cards; a person makes one with \
             `{HERMES} cron create --card`"
        );
        Ok(())
    }

    pub fn check_base_url(&self) -> Result<()> {
        anyhow::ensure!(
            self.base_url.as_deref().is_none_or(str::is_empty),
            "a job's own base_url is not supported; name the server under `providers`, and that provider in the job"
        );
        Ok(())
    }

    /// Whether its schedule is a recurring one that gives no further time.
    pub fn never_recurs(&self, now: &ZonedDateTime) -> bool {
        !matches!(self.schedule, Timing::Once { .. }) && self.schedule.after(now).is_none()
    }

    pub fn is_enabled(&self) -> bool {
        self.enabled != Some(false) && self.state.as_deref() != Some("paused")
    }

    pub fn next_run(&self, now: &ZonedDateTime) -> Option<Timestamp> {
        parse_time(self.next_run_at.as_deref().filter(|_| self.is_enabled())?, now.time_zone())
    }

    pub fn set_next_run(&mut self, next: Option<Timestamp>, now: &ZonedDateTime) {
        self.next_run_at =
            next.map(|time| format_time(&time.to_zoned_datetime(now.time_zone().clone())));
    }

    /// A one-off whose time passed while nothing ran is kept, marked, and not run late.
    pub fn expire_if_missed(&mut self, now: &ZonedDateTime) {
        let missed = self.next_run(now).is_some_and(|due| due < now.timestamp() - GRACE_PERIOD);
        if missed && matches!(self.schedule, Timing::Once { .. }) {
            let due = self.next_run_at.take().unwrap_or_default();
            self.fail(format!(
                "missed: no daemon ran at {due}; `{HERMES} cron run {}` runs it now",
                self.id
            ));
        }
    }

    /// Corrects a next time that was planned before the wall clock moved by `step`. A delay keeps
    /// its
    /// length, and a time of day that the step went past is not missed.
    pub fn follow_clock(&mut self, step: SignedDuration, now: &ZonedDateTime) {
        let Some(next) = self.next_run(now) else { return };
        match self.schedule {
            Timing::Interval { .. } | Timing::Once { is_delay: true, .. } => {
                self.set_next_run(next.checked_add(step).ok(), now);
            }
            Timing::Once { .. } => self.set_next_run(Some(next.max(now.timestamp())), now),
            Timing::Cron { .. } => self.set_next_run(self.schedule.after(now).min(Some(next)), now),
        }
    }

    /// A recurring job that last ran, or was made, in the future was planned by a clock that has been
    /// set back since. A time that has had its run is not run again, because its key is taken.
    pub fn replan_if_ahead(&mut self, now: &ZonedDateTime) {
        let planned_at = self.last_run_at.as_ref().or(self.created_at.as_ref());
        let planned_at = planned_at.and_then(|time| parse_time(time, now.time_zone()));
        if let (Some(next), Some(soonest)) = (self.next_run(now), self.schedule.after(now))
            && planned_at.is_some_and(|time| time > now.timestamp() + GRACE_PERIOD)
            && next > soonest + GRACE_PERIOD
        {
            self.set_next_run(Some(soonest), now);
        }
    }

    /// A recurring job that was written without a next time is given one, or marked if there is none.
    pub fn plan_if_unplanned(&mut self, now: &ZonedDateTime) {
        let recurs = !matches!(self.schedule, Timing::Once { .. });
        if !recurs || !self.is_enabled() || self.next_run(now).is_some() {
            return;
        }
        self.set_next_run(self.schedule.after(now), now);
        if self.next_run_at.is_none() {
            self.fail(format!(
                "its schedule has no next time; `{HERMES} cron edit {} --schedule …` sets another",
                self.id
            ));
        }
    }

    fn fail(&mut self, error: String) {
        (self.state, self.last_status) = (Some("error".into()), Some("error".into()));
        self.last_error = Some(error);
    }

    /// Notes that a run has been claimed, so that neither program finds the job due again.
    pub fn fired(&mut self, now: &ZonedDateTime) {
        self.set_next_run(self.schedule.after(now), now);
        self.last_run_at = Some(format_time(now));
    }

    /// Returns whether the job has had all its runs. `ran` is the job as it was when it fired.
    pub fn finished(
        &mut self,
        key: &str,
        ran: &Self,
        errors: [Option<String>; 2],
        now: &ZonedDateTime,
    ) -> bool {
        let repeat = self.repeat.get_or_insert_default();
        if self.last_run_key.replace(key.to_owned()).as_deref() != Some(key) {
            repeat.completed = repeat.completed.saturating_add(1);
        }
        // A one-off that was given a new time during its run still has that run to come.
        if self.schedule != ran.schedule && matches!(self.schedule, Timing::Once { .. }) {
            repeat.times = Some(repeat.completed + 1);
        }
        let exhausted = repeat.times.is_some_and(|times| times > 0 && repeat.completed >= times);
        [self.last_error, self.last_delivery_error] = errors;
        self.last_status = Some(if self.last_error.is_some() { "error" } else { "ok" }.into());
        self.last_run_at = Some(format_time(now));
        // An interval counts from here; and a time that came during the run is skipped.
        let overtaken = self.next_run(now).is_some_and(|next| next <= now.timestamp());
        if matches!(self.schedule, Timing::Interval { .. })
            || (overtaken && self.schedule == ran.schedule)
        {
            self.set_next_run(self.schedule.after(now), now);
        }
        exhausted
    }

    pub fn describe(&self, ours: bool) -> methods::Job {
        let Repeat { times, completed } = self.repeat.unwrap_or_default();
        let state =
            if self.is_enabled() { self.state.as_deref().unwrap_or("scheduled") } else { "paused" };
        methods::Job {
            job_id: self.id.clone(),
            name: self.name().to_owned(),
            prompt_preview: one_line(self.prompt.as_deref().unwrap_or_default(), 100),
            schedule: self
                .schedule_display
                .clone()
                .unwrap_or_else(|| self.schedule.display().into()),
            repeat: times.map_or("forever".into(), |times| format!("{completed}/{times}")),
            deliver: self.deliver.clone().unwrap_or_else(|| "local".into()),
            skills: self.skills(),
            enabled: self.is_enabled(),
            state: state.into(),
            waits_for_gateway: !ours,
            next_run_at: self.next_run_at.clone().filter(|_| self.is_enabled()),
            last_run_at: self.last_run_at.clone(),
            last_status: self.last_status.clone(),
            last_error: self.last_error.clone(),
            last_delivery_error: self.last_delivery_error.clone(),
            card: self.card().cloned(),
        }
    }
}

/// The Python program has stored `deliver` in both forms.
fn text_or_list<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Option<String>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Written {
        Text(String),
        List(Vec<String>),
    }
    Ok(Option::<Written>::deserialize(from)?.map(|written| match written {
        Written::Text(text) => text,
        Written::List(names) => names.join(","),
    }))
}

fn origin_target(origin: &Value) -> Result<Target> {
    let parts = ["platform", "chat_id", "thread_id"].map(|key| &origin[key]);
    let parts = parts.iter().filter(|part| !part.is_null());
    let parts = Vec::from_iter(
        parts.map(|part| part.as_str().map_or_else(|| part.to_string(), Into::into)),
    );
    parts.join(":").parse()
}
