//! The person's date and time zone.

use hermes_home::config::Config;
use hermes_proto::env::Env;
use jiff::Timestamp;
use jiff::tz::TimeZone;

/// It has no time of day, so that it stays the same all day.
pub fn today(config: &Config, env: &Env) -> String {
    let configured = config.timezone.as_deref().and_then(|name| TimeZone::get(name).ok());
    let of_client = || {
        let name = env.value("TZ")?.trim_start_matches(':');
        let name = name.rsplit_once("zoneinfo/").map_or(name, |(_, name)| name);
        TimeZone::get(name).or_else(|_| TimeZone::posix(name)).ok()
    };
    let zone = configured.or_else(of_client).unwrap_or_else(TimeZone::system);
    let name = zone.iana_name().map(|name| format!("{name}, ")).unwrap_or_default();
    let now = Timestamp::now().to_zoned_datetime(zone);
    format!(
        "The user's date is {} ({name}UTC{}).",
        now.strftime("%A %Y-%m-%d"),
        now.strftime("%:z")
    )
}
