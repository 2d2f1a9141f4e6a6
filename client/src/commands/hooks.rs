//! `hermes hooks`

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use hermes_home::config::Settings;
use hermes_home::hooks::{self, Hook};
use hermes_home::secrets::{Masker, Secret};
use hermes_home::trust::{self, TrustStore};
use hermes_proto::env::Env;
use hermes_proto::methods::{TestHooks, TestedHook};
use hermes_proto::text::one_line;
use serde_json::{Value, json};

use crate::app::App;
use crate::hint::hint;
use crate::output;
use crate::view::format;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the hooks of this profile and of the project here
    #[command(alias = "ls")]
    List,
    /// Run the hooks of an event with a made-up input; exit 1 if one gives no answer or is not trusted
    Test {
        /// Such as PreToolUse or pre_tool_call
        event: String,
        /// The tool whose call is made up; by default terminal
        #[arg(long, alias = "tool", value_name = "TOOL")]
        for_tool: Option<String>,
        /// A JSON object whose fields replace those of the input
        #[arg(long, value_name = "FILE")]
        payload_file: Option<PathBuf>,
    },
}

pub fn run(args: Args, app: &App) -> Result<()> {
    let cwd = std::env::current_dir().context("cannot find the current folder")?;
    match args.action.unwrap_or(Action::List) {
        Action::List => list(cwd, app),
        Action::Test { event, for_tool, payload_file } => {
            let payload = payload_file.map(|path| {
                let text = hermes_home::document::read(&path).map_err(anyhow::Error::from);
                let payload = text.and_then(|text| Ok(serde_json::from_str(&text)?));
                payload
                    .with_context(|| format!("cannot read a JSON object from {}", path.display()))
            });
            let payload = payload.transpose()?;
            super::block_on(test(TestHooks { event, cwd, tool: for_tool, payload, env: None }, app))
        }
    }
}

fn list(cwd: PathBuf, app: &App) -> Result<()> {
    let home = app.home()?;
    let Settings { config, env } = Settings::load(&home, &Env::of_this_process())?;
    // A `${TOKEN}` in a command of config.yaml has been replaced by its value.
    let masker = Masker::new(config.inline_keys()).with(Secret::of_variables(&env));
    let mut found = hooks::discover(&home, &config, &cwd);
    // A broken guard is listed among what was passed over.
    found.hooks.retain(|hook| hook.fault.is_none());
    let store = TrustStore::load(&home, &trust::project_root(&cwd));
    let is_trusted = |hook: &Hook| hook.item.as_ref().is_none_or(|item| store.covers(item));
    let describe = |hook: &Hook| {
        json!({
            "event": hook.event.name(), "matcher": hook.matcher.text(),
            "command": masker.mask(&hook.command), "timeout": hook.timeout_seconds,
            "file": hook.file.to_string_lossy(), "trusted": is_trusted(hook),
        })
    };
    let described: Vec<Value> = found.hooks.iter().map(describe).collect();
    app.print(&json!({"hooks": described, "skipped": found.skipped}), |_| {
        let row = |hook: &Hook| {
            let file = hook.item.as_ref().map(|item| item.file.display().to_string());
            [
                hook.event.name().to_owned(),
                one_line(hook.matcher.text(), 40),
                if is_trusted(hook) { "yes" } else { "not trusted" }.to_owned(),
                file.unwrap_or_else(|| format::path(&hook.file)),
                one_line(&masker.mask(&hook.command), 200),
            ]
        };
        if found.hooks.is_empty() {
            note!("No hooks, in {} or in the project here.", format::path(&home.config()));
        } else {
            output::table(
                ["EVENT", "MATCHER", "RUNS", "FILE", "COMMAND"],
                found.hooks.iter().map(row),
            );
        }
        if !found.hooks.iter().all(is_trusted) {
            note!("`{}` shows and trusts those of the project.", hint(&home, "trust"));
        }
        for skipped in &found.skipped {
            note!("Passed over in {}: {}", format::path(&skipped.file), skipped.reason);
        }
    })
}

async fn test(params: TestHooks, app: &App) -> Result<()> {
    let (daemon, event) = (app.daemon().await?, params.event.clone());
    let (root, cwd) = (trust::project_root(&params.cwd), &params.cwd);
    let store = TrustStore::load(daemon.home(), &root);
    let all = hooks::discover(daemon.home(), &Default::default(), cwd).hooks;
    let items = all.iter().filter(|hook| hook.event.name() == event).flat_map(|hook| &hook.item);
    let untrusted = items.filter(|item| !store.covers(item)).count();
    let has_lapsed =
        store.lapsed_guards(&root, cwd, &all).iter().any(|it| it.event.name() == event);
    let tested = daemon.call(TestHooks { env: Some(daemon.env()), ..params }).await?;
    tested.warnings.iter().for_each(|warning| note!("warning: {warning}"));
    app.print(&tested, |tested| tested.runs.iter().for_each(print_run))?;
    let review = daemon.hint("trust");
    ensure!(
        untrusted == 0,
        "{} did not run for lack of trust; `{review}` gives it",
        format::count(untrusted, "hook")
    );
    ensure!(!has_lapsed, "a trusted guard has gone; `{review}` accepts that");
    if tested.runs.is_empty() {
        note!("No {event} hook matches; `{}` shows them all.", daemon.hint("hooks list"));
    }
    let failed = tested.runs.iter().filter(|run| run.verdict == "failed").count();
    ensure!(failed == 0, "{} gave no answer", format::count(failed, "hook"));
    Ok(())
}

fn print_run(run: &TestedHook) {
    outln!("{} ({})", one_line(&run.command, 200), format::path(&run.file));
    let (code, reason) = (run.exit_code.map(|code| code.to_string()), run.reason.as_ref());
    let verdict = reason.map_or(run.verdict.clone(), |it| format!("{}: {it}", run.verdict));
    let parts = [
        ("exit code", code.as_deref().unwrap_or_default()),
        ("stdout", &run.stdout),
        ("stderr", &run.stderr),
        ("context", run.context.as_deref().unwrap_or_default()),
        ("verdict", &verdict),
    ];
    for (name, text) in parts.into_iter().filter(|(_, text)| !text.is_empty()) {
        outln!("  {name:<10}{}", text.replace('\n', "\n            "));
    }
}
