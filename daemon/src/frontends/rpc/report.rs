//! `session.report` and `usage.get`

use hermes_home::config::Settings;
use hermes_proto::error::Error;
use hermes_proto::methods::{GetReport, GetUsage, Usage};
use hermes_tools::schedule::Schedule;
use jiff::civil::Date;

use super::{Caller, Table};

/// A century reaches every row, and stays among the dates that sort as text.
const MOST_DAYS: u32 = 36_525;

pub fn register(table: &mut Table) {
    table.method(|c: Caller, GetReport { session_id, cursor }| async move {
        c.sessions().report(&c.session(&session_id).await?, cursor.unwrap_or(0)).await
    });
    table.method(usage);
}

async fn usage(caller: Caller, GetUsage { days, session_id }: GetUsage) -> Result<Usage, Error> {
    let since = match days {
        Some(0) => return Err(Error::invalid("`days` must be 1 or more")),
        Some(days) => {
            let earlier = jiff::Span::new().days(days.min(MOST_DAYS) - 1);
            Some(today(&caller).saturating_sub(earlier).to_string())
        }
        None => None,
    };
    let Some(prefix) = session_id else { return Ok(caller.journal().usage(since, None).await?) };
    // A deleted session is known by its whole id.
    let found = caller.session(&prefix).await;
    let usage = caller.journal().usage(since, Some(found.clone().unwrap_or(prefix))).await?;
    if usage.days.is_empty() { found.map(|_| usage) } else { Ok(usage) }
}

/// A broken config must not hide what was spent.
fn today(caller: &Caller) -> Date {
    let home = &caller.sessions().services.home;
    let config = Settings::load(home, &Default::default()).unwrap_or_default().config;
    Schedule::new(home, &config)
        .map_or_else(|_| jiff::ZonedDateTime::now(), |schedule| schedule.now())
        .date()
}
