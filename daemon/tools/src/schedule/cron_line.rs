//! Cron lines, read as the Python program's croniter reads them. Its ranges may wrap around or lack
//! an end, which croner refuses, so each range is written out as a list first.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use croner::Cron;
use croner::parser::CronParser;

/// The bounds of each field: minute, hour, day, month, weekday, and optionally second and year.
const BOUNDS: [(u16, u16); 7] = [(0, 59), (0, 23), (1, 31), (1, 12), (0, 6), (0, 59), (1970, 2099)];
const DAY: usize = 2;
const WEEKDAY: usize = 4;
const SECOND: usize = 5;

/// A fixed time that a clock change skips runs right after it, and one that it repeats runs once.
pub fn parse(line: &str) -> Result<Cron> {
    let written = Vec::from_iter(line.split_whitespace());
    ensure!((5..=7).contains(&written.len()), "a cron line has five fields");
    let mut fields = Vec::new();
    for (index, &field) in written.iter().enumerate() {
        let (min, max) = BOUNDS[index];
        // Unless one of the two fields for days is `*`, a day needs to match only one of them.
        let may_be_star = match index {
            DAY => written[WEEKDAY].contains('*'),
            WEEKDAY => written[DAY].contains('*'),
            _ => true,
        };
        // Names, `L` and `#` are left to croner.
        let is_numeric = field.bytes().all(|byte| byte.is_ascii_digit() || b"*-,/".contains(&byte));
        if !is_numeric || (field == "*" && index != SECOND) {
            ensure!(index != SECOND, "the sixth field is the second");
            fields.push(field.to_owned());
            continue;
        }
        let mut values = BTreeSet::new();
        for item in field.split(',') {
            let found = values_of(item, index);
            values.extend(found.with_context(|| format!("a field from {min} to {max} is wrong"))?);
        }
        // As under the Python program, a job fires at most once a minute.
        let kept = if index == SECOND { 1 } else { values.len() };
        fields.push(match kept == usize::from(max - min + 1) && may_be_star {
            true => "*".into(),
            false => Vec::from_iter(values.iter().take(kept).map(u16::to_string)).join(","),
        });
    }
    if fields.len() > SECOND {
        fields[..=SECOND].rotate_right(1);
    }
    Ok(CronParser::new().parse(&fields.join(" "))?)
}

fn values_of(item: &str, index: usize) -> Option<Vec<u16>> {
    let (min, max) = BOUNDS[index];
    let (range, step) = match item.split_once('/') {
        Some((range, step)) => (range, Some(step.parse::<u16>().ok().filter(|step| *step > 0)?)),
        None => (item, None),
    };
    let number = |text: &str| match text.parse().ok()? {
        7 if index == WEEKDAY => Some(0),
        value => (min..=max).contains(&value).then_some(value),
    };
    let (first, last) = match range.split_once('-') {
        _ if range == "*" || (index == WEEKDAY && range == "0-7") => (min, max),
        Some((first, last)) => (number(first)?, number(last)?),
        None if step.is_some() => (number(range)?, max),
        None => (number(range)?, number(range)?),
    };
    let (step, end) = (step.unwrap_or(1), if first <= last { last } else { max });
    let mut values = Vec::from_iter((first..=end).step_by(step.into()));
    if first > last {
        // This is croniter's count, which may be one more than the step would give.
        let overshoot = step.saturating_sub(max - values.last()?);
        let restart = min.saturating_add(if overshoot > 1 { overshoot } else { 0 });
        values.extend((restart..=last).step_by(step.into()));
    }
    Some(values)
}
