//! Reading a schedule as people type it, and finding its next time.

use anyhow::{Context, Result, anyhow, ensure};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp, ZonedDateTime, civil};
use serde::{Deserialize, Serialize};

use super::cron_line;

const EXAMPLES: &str = "try `30m` (once, in 30 minutes), `every 2h`, `0 9 * * 1-5` (cron), \
                        or a time such as `2030-01-15T09:00`";

/// When a job runs: once, at an interval, or by a cron expression.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Timing {
    Once {
        run_at: String,
        /// It was given as a delay, and not as a time of day.
        #[serde(default, skip_serializing_if = "hermes_proto::is_default")]
        is_delay: bool,
        #[serde(default)]
        display: String,
    },
    /// The interval is measured from the end of the last run.
    Interval {
        minutes: f64,
        #[serde(default)]
        display: String,
    },
    Cron {
        expr: String,
        #[serde(default)]
        display: String,
    },
}

impl Timing {
    pub fn parse(text: &str, now: &ZonedDateTime) -> Result<Self> {
        let text = Vec::from_iter(text.split_whitespace()).join(" ");
        let quoted = hermes_proto::text::one_line(&text, 80);
        let when = Self::read(&text, now)
            .map_err(|cause| anyhow!("`{quoted}` is not a schedule ({cause}); {EXAMPLES}"))?;
        let first =
            when.first(now).with_context(|| format!("`{quoted}` never comes; {EXAMPLES}"))?;
        ensure!(
            first > now.timestamp() - GRACE_PERIOD,
            "`{quoted}` is in the past; it is now {}",
            format_time(now)
        );
        Ok(when)
    }

    fn read(text: &str, now: &ZonedDateTime) -> Result<Self> {
        let lower = text.to_lowercase();
        if let Some(period) = lower.strip_prefix("every ") {
            let minutes = minutes(period)?;
            return Ok(Self::Interval {
                minutes: minutes.into(),
                display: format!("every {minutes}m"),
            });
        }
        if text.split(' ').count() >= 5 {
            cron_line::parse(text)?;
            return Ok(Self::Cron { expr: text.into(), display: text.into() });
        }
        let time = parse_time(text, now.time_zone());
        let (run_at, display) = match time {
            Some(time) => {
                let time = time.to_zoned_datetime(now.time_zone().clone());
                (format_time(&time), format!("once at {}", time.strftime("%F %R")))
            }
            None => {
                let delay = SignedDuration::from_mins(minutes(&lower)?.into());
                (format_time(&now.checked_add(delay)?), format!("once in {text}"))
            }
        };
        Ok(Self::Once { run_at, is_delay: time.is_none(), display })
    }

    pub fn first(&self, now: &ZonedDateTime) -> Option<Timestamp> {
        match self {
            Self::Once { run_at, .. } => parse_time(run_at, now.time_zone()),
            _ => self.after(now),
        }
    }

    /// The run after one at `now`. Whatever was missed before is skipped.
    pub fn after(&self, now: &ZonedDateTime) -> Option<Timestamp> {
        match self {
            Self::Once { .. } => None,
            Self::Interval { minutes, .. } => {
                let period = SignedDuration::try_from_secs_f64(minutes.max(1.0) * 60.0).ok()?;
                now.timestamp().checked_add(period).ok()
            }
            Self::Cron { expr, .. } => {
                // The search starts from a whole second, so that its result is one too.
                let start = Timestamp::from_second(now.timestamp().as_second())
                    .ok()?
                    .to_zoned_datetime(now.time_zone().clone());
                cron_line::parse(expr)
                    .ok()?
                    .find_next_occurrence(&start, false)
                    .ok()
                    .map(|next| next.timestamp())
            }
        }
    }

    pub fn display(&self) -> &str {
        let (Self::Once { display, .. }
        | Self::Interval { display, .. }
        | Self::Cron { display, .. }) = self;
        display
    }
}

/// How late a one-off may still run.
pub const GRACE_PERIOD: SignedDuration = SignedDuration::from_secs(120);

fn minutes(text: &str) -> Result<u32> {
    let (number, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let factor = match unit.trim() {
        "m" | "min" | "mins" | "minute" | "minutes" => 1,
        "h" | "hr" | "hrs" | "hour" | "hours" => 60,
        "d" | "day" | "days" => 24 * 60,
        _ => 0,
    };
    let minutes = number.parse::<u32>().ok().and_then(|number| number.checked_mul(factor));
    minutes.filter(|&minutes| minutes > 0).context("a length is a whole number of m, h or d")
}

/// An ISO date or time. Without an offset it is in `zone`.
pub fn parse_time(text: &str, zone: &TimeZone) -> Option<Timestamp> {
    text.parse().ok().or_else(|| zone.to_timestamp(text.parse::<civil::DateTime>().ok()?).ok())
}

pub fn format_time(time: &ZonedDateTime) -> String {
    time.strftime("%Y-%m-%dT%H:%M:%S%:z").to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(time: &str) -> ZonedDateTime {
        // Central Europe, spelt out so that no zone database is needed.
        let zone = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
        parse_time(time, &zone).unwrap().to_zoned_datetime(zone)
    }

    fn runs(schedule: &str, from: &str, count: usize) -> Vec<String> {
        let start = at(from);
        let when = Timing::parse(schedule, &start).unwrap();
        let zoned = |time: Timestamp| time.to_zoned_datetime(start.time_zone().clone());
        let times = std::iter::successors(when.first(&start).map(zoned), |last| {
            when.after(last).map(zoned)
        });
        times.take(count).map(|time| format_time(&time)[5..].to_owned()).collect()
    }

    #[test]
    fn each_form_gives_its_times() {
        assert_eq!(runs("2 hours", "2030-01-15T09:00", 3), ["01-15T11:00:00+01:00"]);
        assert_eq!(
            runs("Every 90m", "2030-01-15T09:00", 2),
            ["01-15T10:30:00+01:00", "01-15T12:00:00+01:00"]
        );
        assert_eq!(runs("2030-07-01", "2030-01-15T09:00", 3), ["07-01T00:00:00+02:00"]);
        assert_eq!(runs("2030-07-01 08:00Z", "2030-01-15T09:00", 3), ["07-01T10:00:00+02:00"]);
        assert_eq!(runs("0  9 * * 1", "2030-01-14T09:00:00.5", 1), ["01-21T09:00:00+01:00"]);
    }

    #[test]
    fn a_daily_job_runs_once_a_day_at_its_own_hour_over_both_clock_changes() {
        assert_eq!(
            runs("0 9 * * *", "2030-03-30T00:00", 2),
            ["03-30T09:00:00+01:00", "03-31T09:00:00+02:00"]
        );
        assert_eq!(
            runs("0 9 * * *", "2030-10-26T00:00", 2),
            ["10-26T09:00:00+02:00", "10-27T09:00:00+01:00"]
        );
        assert_eq!(
            runs("30 2 * * *", "2030-03-31T00:00", 2),
            ["03-31T03:00:00+02:00", "04-01T02:30:00+02:00"]
        );
        assert_eq!(
            runs("30 2 * * *", "2030-10-27T00:00", 2),
            ["10-27T02:30:00+02:00", "10-28T02:30:00+01:00"]
        );
    }

    #[test]
    fn the_python_programs_cron_lines_give_the_times_that_they_gave_there() {
        // 2030-01-15 is a Tuesday.
        for (line, expected) in [
            ("0/15 * * * *", "15T09:15:00 15T09:30:00 15T09:45:00"),
            ("0 23-1 * * *", "15T23:00:00 16T00:00:00 16T01:00:00"),
            ("0 22-6/4 * * *", "15T22:00:00 16T03:00:00 16T22:00:00"),
            ("0 9 * * 6-0", "19T09:00:00 20T09:00:00 26T09:00:00"),
            ("0 9 * * 5-7", "18T09:00:00 19T09:00:00 20T09:00:00"),
            ("0 8 * * 0-7", "16T08:00:00 17T08:00:00 18T08:00:00"),
            ("0 8 1-31 * */3", "16T08:00:00 19T08:00:00 20T08:00:00"),
            ("0 8 17 * 6", "17T08:00:00 19T08:00:00 26T08:00:00"),
            ("0 8 * * * 30", "16T08:00:30 17T08:00:30 18T08:00:30"),
            ("0 8 * * * 0 2030", "16T08:00:00 17T08:00:00 18T08:00:00"),
            ("0 8 * * thu-fri", "17T08:00:00 18T08:00:00 24T08:00:00"),
        ] {
            let times = runs(line, "2030-01-15T09:00", 3);
            assert_eq!(
                Vec::from_iter(times.iter().map(|it| &it[3..14])).join(" "),
                expected,
                "{line}"
            );
        }
        assert_eq!(runs("* * * * * *", "2030-01-15T09:00", 1), ["01-15T09:01:00+01:00"]);
    }

    #[test]
    fn a_bad_schedule_is_refused_with_examples() {
        let now = at("2030-01-15T09:00");
        for text in [
            "",
            "soon",
            "0m",
            "every 1.5h",
            "every 99999999d",
            "61 * * * *",
            "0 0 30 2 *",
            "* * * * * * * *",
            "*/0 * * * *",
            "0 22-24 * * *",
            "é5m",
        ] {
            assert!(
                Timing::parse(text, &now).unwrap_err().to_string().contains("every 2h"),
                "{text}"
            );
        }
        assert!(Timing::parse("2029-01-01", &now).unwrap_err().to_string().contains("in the past"));
    }
}
