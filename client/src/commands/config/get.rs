//! `hermes config get`

use anyhow::{Result, bail};
use hermes_home::config::{self, Settings, edit};
use serde_json::Value;

use super::{names, show, variable_named};
use crate::app::App;
use crate::environment;

#[derive(clap::Args)]
pub struct Args {
    /// A dotted key such as model.default, or a variable; a secret is printed in full
    key: String,
}

pub fn run(Args { key }: Args, app: &App) -> Result<()> {
    let home = app.home()?;
    let settings = Settings::load(&home, &environment::for_daemon_of(&home))?;
    let all = show::effective(&home, &settings)?;
    let name = if key == "model" { "model" } else { edit::current_name(&key) };
    let found = config::parts(name).into_iter().try_fold(&all, |value, name| match value {
        Value::Array(items) => items.get(name.parse::<usize>().ok()?),
        _ => value.get(name),
    });
    let variable = variable_named(&key).and_then(|name| settings.env.get(&name));
    let value = match (variable, found) {
        (Some(text), _) => text.as_str().into(),
        (None, Some(section @ Value::Object(_))) => show::masked(name, section, &settings),
        (None, Some(list @ Value::Array(items))) if items.iter().any(Value::is_object) => {
            show::masked(name, list, &settings)
        }
        (None, Some(value)) => value.clone(),
        (None, None) if config::shape_of(name).is_some() => Value::Null,
        (None, None) => bail!("`{key}` is not set{}", names::suggestion(&key)),
    };
    app.print(&value, |value| match value {
        Value::Null => outln!(),
        Value::String(text) => outln!("{text}"),
        Value::Object(_) => show::print_section(value, 0),
        _ => outln!("{value}"),
    })
}
