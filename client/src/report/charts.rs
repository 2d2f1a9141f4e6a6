//! The page's timeline and its plot of spend, which share one axis of time.

use std::fmt::{self, Write};

use hermes_proto::methods::{Report, SpendPoint, SubagentReport, Work};
use hermes_proto::subagent::{Status, Tokens};
use hermes_proto::text::one_line;

use super::page::Escaped;
use super::{period, status_label};
use crate::view::format;
use crate::view::tree::mark;

const TICKS: u8 = 4;

struct TimeAxis {
    from: f64,
    seconds: f64,
}

impl TimeAxis {
    fn of(report: &Report) -> Self {
        let (from, to) = period(report);
        Self { from, seconds: (to - from).max(0.001) }
    }

    fn percent(&self, at: f64) -> f64 {
        ((at - self.from) / self.seconds * 100.0).clamp(0.0, 100.0)
    }

    fn write(&self, out: &mut impl Write) -> fmt::Result {
        write!(out, r#"<div class="row"><span></span><div class="axis dim">"#)?;
        for tick in 0..=TICKS {
            let at = self.from + self.seconds * f64::from(tick) / f64::from(TICKS);
            let label = match self.seconds {
                ..4.0 => format!("{:.2}s", at - self.from),
                ..86_400.0 => format::clock(at),
                _ => format!("{} {:.5}", &format::day(at)[5..], format::clock(at)),
            };
            write!(out, "<span>{label}</span>")?;
        }
        writeln!(out, "</div></div>")
    }
}

pub fn timeline(out: &mut impl Write, report: &Report, tree: &[&SubagentReport]) -> fmt::Result {
    let axis = TimeAxis::of(report);
    write!(out, r#"<h2>Timeline</h2><p class="legend dim">"#)?;
    for status in [Status::Running, Status::Waiting, Status::Queued, Status::Paused] {
        write!(out, r#"<i class="bar {status}"></i>{status} "#)?;
    }
    writeln!(out, r#"<i class="steer"></i>steer</p>"#)?;
    if !report.root.spans.is_empty() {
        row(out, &axis, "<span>◆ The conversation</span>", &report.root)?;
    }
    for SubagentReport { subagent, work } in tree.iter().copied() {
        let (status, goal) = (subagent.status, Escaped(one_line(&subagent.goal, 200)));
        let label = format!(
            r##"<a href="#{}" class="{status}" style="padding-left:{}px" title="{}: {goal}"><span class="sign">{}</span> {goal}</a>"##,
            Escaped(subagent.subagent_id.as_str()),
            (subagent.depth - u32::from(report.root.spans.is_empty()).min(subagent.depth)) * 16,
            status_label(status),
            mark(status).0,
        );
        row(out, &axis, &label, work)?;
    }
    axis.write(out)
}

fn row(out: &mut impl Write, axis: &TimeAxis, label: &str, work: &Work) -> fmt::Result {
    write!(out, r#"<div class="row">{label}<div class="track">"#)?;
    for span in &work.spans {
        let (status, left) = (span.status, axis.percent(span.from));
        write!(
            out,
            r#"<i class="bar {status}" style="left:{left:.2}%;width:{:.2}%" title="{status} for {} from {}"></i>"#,
            axis.percent(span.to) - left,
            format::duration(span.to - span.from),
            format::clock(span.from),
        )?;
    }
    for steer in &work.steers {
        let (left, words) = (axis.percent(steer.at), Escaped(one_line(&steer.text, 200)));
        write!(out, r#"<i class="steer" style="left:{left:.2}%" title="{words}"></i>"#)?;
    }
    writeln!(
        out,
        r#"</div><span class="figure dim">{}</span></div>"#,
        Escaped(figure(work.tokens).unwrap_or_default())
    )
}

fn figure(tokens: Tokens) -> Option<String> {
    let counted = || (tokens.total() > 0).then(|| format::tokens(tokens));
    tokens.cost().or_else(counted)
}

/// Plots the spend, in dollars if any price is known and otherwise in tokens.
pub fn spend(out: &mut impl Write, report: &Report) -> fmt::Result {
    let Some(last) = report.spend.last() else { return Ok(()) };
    let (axis, priced) = (TimeAxis::of(report), last.usd.is_some_and(|usd| usd > 0.0));
    let value = |point: &SpendPoint| match priced {
        true => point.usd.unwrap_or(0.0),
        false => point.tokens as f64,
    };
    let label = |value: f64| {
        let usd = priced.then_some(value);
        figure(Tokens { usd, ..Tokens::default() }).unwrap_or_else(|| format::amount(value as u64))
    };
    let (top, unit) =
        (value(last).max(f64::MIN_POSITIVE), if priced { "dollars" } else { "tokens" });
    let mut steps = String::from("M0 100");
    for point in &report.spend {
        write!(steps, "H{:.2}V{:.2}", axis.percent(point.at), 100.0 - value(point) / top * 100.0)?;
    }
    let [high, middle, low] = [top, top / 2.0, 0.0].map(|value| Escaped(label(value)));
    writeln!(
        out,
        r#"<h2>Spend so far, in {unit}</h2>
<div class="row"><div class="scale dim"><span>{high}</span><span>{middle}</span><span>{low}</span></div>
<svg viewBox="0 0 100 100" preserveAspectRatio="none" role="img" aria-label="Spend rises to {high}">
<path class="grid" d="M0 0H100M0 50H100M0 100H100M0 0V100M25 0V100M50 0V100M75 0V100M100 0V100"/>
<path class="area" d="{steps}H100V100Z"/><path class="line" d="{steps}H100"/></svg></div>"#
    )?;
    axis.write(out)
}
