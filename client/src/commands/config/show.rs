//! `hermes config show`

use anyhow::Result;
use hermes_home::Home;
use hermes_home::config::schema::Setting;
use hermes_home::config::{self, Settings, dotenv, splice};
use hermes_home::sensitivity::{Sensitivity, sensitivity};
use serde_json::{Value, json};

use crate::app::App;
use crate::environment;

const MASK: &str = "********";

pub fn run(app: &App) -> Result<()> {
    let home = app.home()?;
    let shell = environment::for_daemon_of(&home);
    let settings = Settings::load(&home, &shell)?;
    // All values are masked, since any may be a secret under a name that does not say so.
    let variables = dotenv::load(&home, &shell)?.0.into_iter();
    let variables = variables.map(|(name, value)| (name, if value.is_empty() { "" } else { MASK }));
    let shown = json!({
        "profile": home.name(),
        "config_path": home.config().to_string_lossy(),
        "env_path": home.dotenv().to_string_lossy(),
        "config": masked("", &effective(&home, &settings)?, &settings),
        "env": variables.collect::<Value>(),
    });
    app.print(&shown, |shown| {
        outln!("# {}, with defaults", home.config().display());
        print_section(&shown["config"], 0);
        outln!("\n# {}", home.dotenv().display());
        for (name, value) in shown["env"].as_object().into_iter().flatten() {
            outln!("{name}={}", value.as_str().unwrap_or_default());
        }
    })
}

/// The keys that we act on as we read them, and then the others as they are written.
pub fn effective(home: &Home, settings: &Settings) -> Result<Value> {
    let mut document = config::document(home)?;
    document.expand(&settings.env)?;
    let mut all = settings.config.to_json();
    add_missing(&mut all, document.to_json());
    Ok(all)
}

fn add_missing(known: &mut Value, written: Value) {
    let (Value::Object(known), Value::Object(written)) = (known, written) else { return };
    for (name, value) in written {
        match known.get_mut(&name) {
            Some(known) => add_missing(known, value),
            None => drop(known.insert(name, value)),
        }
    }
}

pub fn masked(name: &str, value: &Value, settings: &Settings) -> Value {
    match value {
        Value::Object(map) => map.iter().map(|(k, v)| (k, masked(k, v, settings))).collect(),
        Value::Array(items) => items.iter().map(|item| masked(name, item, settings)).collect(),
        Value::Number(number) if config::is_secret(name, &number.to_string()) => MASK.into(),
        Value::String(text) if config::is_secret(name, text) => MASK.into(),
        // `${VAR}` can bring a secret into any value.
        Value::String(text) => {
            let secrets = settings.env.iter().filter(|(name, value)| {
                value.len() >= 8 && sensitivity(name, value) != Sensitivity::Plain
            });
            let mut secrets = Vec::from_iter(secrets.map(|(_, secret)| secret));
            // The longest go first, since one secret may contain another.
            secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
            secrets.into_iter().fold(text.clone(), |text, secret| text.replace(secret, MASK)).into()
        }
        _ => value.clone(),
    }
}

pub fn print_section(section: &Value, indent: usize) {
    for (name, value) in section.as_object().into_iter().flatten() {
        let start = format!("{:indent$}{}:", "", splice::inline(&name.as_str().into()));
        match value {
            Value::Object(map) if !map.is_empty() => {
                outln!("{start}");
                print_section(value, indent + 2);
            }
            Value::Null => outln!("{start}"),
            _ => outln!("{start} {}", splice::scalar(value, false)),
        }
    }
}
