//! `hermes context`

mod inventory;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use hermes_home::config::Settings;
use hermes_home::project::{ProjectConfig, RuleFile};
use hermes_proto::env::Env;
use hermes_proto::text::one_line;

use self::inventory::Inventory;
use crate::app::App;
use crate::view::format;

#[derive(clap::Args)]
pub struct Args {
    /// The folder that the session would work in [default: this one]
    #[arg(value_name = "DIR")]
    folder: Option<PathBuf>,
}

pub fn run(args: Args, app: &App) -> Result<()> {
    let home = app.home()?;
    let folder = args.folder.unwrap_or_else(|| ".".into());
    let real = folder.canonicalize().with_context(|| format!("cannot use {}", folder.display()))?;
    ensure!(real.is_dir(), "{} is not a folder", folder.display());
    let settings = Settings::load(&home, &Env::of_this_process())?;
    crate::bundled_skills::seed(&home);
    let inventory = Inventory::of(&home, &settings, &real);
    app.print(&inventory, print)?;
    inventory.error.map_or(Ok(()), |error| anyhow::bail!("no session can start here: {error}"))
}

fn print(all: &Inventory) {
    let path = |file: &Path| match file.strip_prefix(&all.root) {
        Ok(inner) => inner.display().to_string(),
        Err(_) => format::path(file),
    };
    let section = |heading: &str, rows: &mut dyn Iterator<Item = (String, String)>| {
        let rows = Vec::from_iter(rows);
        let width = rows.iter().map(|row| row.0.chars().count()).max().unwrap_or(0).min(40);
        if !rows.is_empty() {
            outln!("\n{heading}");
        }
        for (name, rest) in rows {
            let line = format!("  {name:width$}  {rest}");
            outln!("{}", crate::sanitize::line(line.trim_end()));
        }
    };
    let rule = |rules: &RuleFile| {
        let mut about = format!("{} characters", rules.characters);
        about.extend(rules.imported_by.as_ref().map(|by| format!(", imported by {}", path(by))));
        if !rules.paths.is_empty() {
            about += &format!(", for {}", one_line(&rules.paths.join(" "), 100));
        }
        (path(&rules.file), about)
    };
    outln!("Project {}", format::path(&all.root));
    section("From the profile", &mut all.profile.iter().map(|file| (path(file), String::new())));
    section("Rules", &mut all.rules.iter().map(rule));
    section("Rules that come when an agent works there", &mut all.later_rules.iter().map(rule));
    section("Skills", &mut all.skills.iter().map(|it| (it.about.name.clone(), path(&it.path))));
    section(
        "Skills that come when an agent works there",
        &mut all.later_skills.iter().map(|it| (it.about.name.clone(), path(&it.path))),
    );
    section(
        "Commands",
        &mut all.commands.iter().map(|it| (format!("/{}", it.name), path(&it.file))),
    );
    let agents = &mut all.agents.iter().map(|agent| {
        (agent.name.clone(), format!("{}: {}", path(&agent.file), super::agents::summary(agent)))
    });
    section("Named agents", agents);
    let files = Vec::from_iter(all.config.files.iter().map(|file| path(file))).join(", ");
    section(&format!("Settings from {files}"), &mut settings(&all.config).into_iter());
    let rules = all.config.tool_rules.iter();
    let mut rules = Vec::from_iter(
        rules.map(|it| (format!("{} {}", it.effect.name(), it.written), path(&it.file))),
    );
    rules.dedup();
    section("Permissions", &mut rules.into_iter());
    for (heading, items) in [("Hooks", &all.hooks), ("MCP servers", &all.mcp_servers)] {
        let rows = &mut items.iter().map(|it| {
            (it.name.clone(), format!("{}: {}", path(&it.file), one_line(&it.runs, 100)))
        });
        section(heading, rows);
    }
    section(
        "Passed over",
        &mut all.passed_over.iter().map(|it| (path(&it.file), it.reason.clone())),
    );
}

fn settings(config: &ProjectConfig) -> Vec<(String, String)> {
    let at_most =
        |budget: hermes_proto::budget::Budget| budget.if_any().map(|it| format!("at most {it}"));
    let rows = [
        ("check", config.check.as_ref().map(|it| it.command.clone())),
        ("setup", config.setup.as_ref().map(|it| it.command.clone())),
        ("worktree", config.worktree.map(|it| it.to_string())),
        ("approvals.mode", config.asks.then(|| "manual".into())),
        ("approvals.cron_mode", config.cron_denies.then(|| "deny".into())),
        ("approvals.deny", (!config.deny.is_empty()).then(|| config.deny.join(", "))),
        ("budget.session", at_most(config.session_budget)),
        ("budget.cron_run", at_most(config.cron_run_budget)),
        ("budget.day", at_most(config.day_budget)),
    ];
    rows.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))).collect()
}
