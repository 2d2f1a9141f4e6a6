//! The offer of a daily cap, once the model is saved.

use anyhow::Result;
use hermes_home::config::{Settings, edit};
use hermes_proto::budget::Budget;
use hermes_proto::methods::{ServerKind, Tested};
use serde_json::Value;

use super::questions::line;
use crate::daemon::Daemon;

const MIN_TOKENS: u64 = 10_000;

pub async fn offer(daemon: &Daemon, tested: Option<&Tested>) -> Result<()> {
    let priced = tested.is_some_and(|tested| tested.priced);
    let day = Settings::load(daemon.home(), &daemon.env())?.config.budget.day;
    if let Some(cap) = Budget::from(&day).if_any() {
        note!("The daily cap stays at {cap}.");
        if cap.usd.is_some() && tested.is_some() && !priced {
            note!(
                "! It needs this model's price, which is unknown; put it under `pricing` in the config."
            );
        }
        return Ok(());
    }
    if !priced && tested.is_some_and(|tested| tested.server != ServerKind::Other) {
        return Ok(());
    }
    note!(
        "\nAgents can run up a bill while you are away. At a daily cap they pause until the next day."
    );
    let (unit, example) =
        if priced { ("usd", "dollars, such as 10") } else { ("tokens", "tokens, such as 5M") };
    if !priced {
        note!(
            "This model's price is unknown; with one under `pricing` in the config, a cap can be in dollars."
        );
    }
    let mut cap = Budget::default();
    loop {
        // The model is saved already, so here the end of the input means no cap and cancels
        // nothing.
        let answer = line(&format!("Daily cap in {example} [none]:")).await.unwrap_or_default();
        if matches!(&*answer.to_lowercase(), "" | "n" | "no" | "none") {
            note!("No cap; `{}` sets one.", daemon.hint(format!("config set budget.day.{unit} N")));
            return Ok(());
        }
        match cap.set(unit, &answer) {
            Ok(()) if cap.tokens.is_some_and(|tokens| (1..MIN_TOKENS).contains(&tokens)) => {
                note!("That is in tokens, and one request takes thousands. 5M is five million.");
            }
            Ok(()) if cap.usd != Some(0.0) && cap.tokens != Some(0) => break,
            _ => note!("Type a number above 0, or press Enter for no cap."),
        }
    }
    let amount = cap.usd.map_or(Value::from(cap.tokens), Value::from);
    edit::set(daemon.home(), &format!("budget.day.{unit}"), &amount)?;
    note!("The daily cap is {cap}.");
    Ok(())
}
