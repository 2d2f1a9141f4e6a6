//! `hermes doctor`: a table of checks, and the report of what they find.

mod backend;
mod gateway;
mod machine;
mod profile;
mod service;
mod tools;

use std::io::IsTerminal;

use anyhow::Result;
use hermes_home::Home;
use hermes_home::config::Settings;
use serde::Serialize;
use serde_json::json;

pub use self::machine::is_python_hermes;
use crate::app::App;
use crate::daemon::Daemon;
use crate::exit::Exit;
use crate::hint::hint;
use crate::view::text::{self, ACCENT, BAD, BOLD, DIM, GOOD, Line, PLAIN, WARN, span};
use crate::view::{format, live};
use crate::{environment, output};

type Check = for<'a> fn(&'a Patient) -> futures_util::future::LocalBoxFuture<'a, Vec<Finding>>;

/// A feature adds its row here.
const CHECKS: &[(&str, Check)] = &[
    ("programs", |patient| Box::pin(async { machine::programs(patient) })),
    ("config", |patient| Box::pin(async { profile::config(patient) })),
    ("model", |patient| Box::pin(profile::model(patient))),
    ("daemon", |patient| Box::pin(async { profile::daemon(patient) })),
    ("service", |patient| Box::pin(service::check(patient))),
    ("journal", |patient| Box::pin(profile::journal(patient))),
    ("gateway", |patient| Box::pin(gateway::check(patient))),
    ("permissions", |patient| Box::pin(async { machine::permissions(patient) })),
    ("bash", |_| Box::pin(machine::bash())),
    ("git", |_| Box::pin(async { machine::git() })),
    ("backend", |patient| Box::pin(backend::backend(patient))),
    ("disk", |patient| Box::pin(async { machine::disk(patient) })),
    ("skills", |patient| Box::pin(async { profile::skills(patient) })),
    ("web search", |patient| Box::pin(async { tools::search(patient) })),
    ("mcp", |patient| Box::pin(tools::mcp(patient))),
];

#[derive(clap::Args)]
pub struct Args {
    /// Also test the model with a tool call, which costs two small requests
    #[arg(long)]
    online: bool,
}

/// What the checks look at.
struct Patient {
    home: Home,
    settings: Result<Settings>,
    /// None if someone has stopped it, which a check must not undo.
    daemon: Option<Result<Daemon>>,
    online: bool,
}

#[derive(Serialize)]
struct Finding {
    check: &'static str,
    status: Status,
    message: String,
    fix: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Status {
    Ok,
    Skipped,
    Warning,
    Error,
}

pub async fn run(args: Args, app: &App) -> Result<()> {
    let home = app.home()?;
    let settings = Settings::load(&home, &environment::for_daemon_of(&home));
    let stopped = home.stop_marker().exists();
    let daemon = if stopped { None } else { Some(Daemon::open(home.clone()).await) };
    let patient = Patient { home, settings, daemon, online: args.online };

    let mut findings = Vec::new();
    for (name, check) in CHECKS {
        let found = check(&patient).await.into_iter();
        findings.extend(found.map(|finding| Finding { check: name, ..finding }));
    }
    let count = |status| findings.iter().filter(|finding| finding.status == status).count();
    let (errors, warnings) = (count(Status::Error), count(Status::Warning));
    app.print(&json!({"ok": errors == 0, "findings": findings}), |_| {
        findings.iter().for_each(Finding::print);
        match (errors, warnings) {
            (0, 0) => outln!("\nNo problems."),
            _ => outln!(
                "\n{}, {}.",
                format::count(errors, "error"),
                format::count(warnings, "warning")
            ),
        }
    })?;
    if errors == 0 { Ok(()) } else { Err(Exit::Failed.into()) }
}

impl Patient {
    fn daemon(&self) -> Option<&Daemon> {
        self.daemon.as_ref()?.as_ref().ok()
    }

    /// A fix that is one command of ours.
    fn run(&self, arguments: &str) -> String {
        format!("run `{}`", hint(&self.home, arguments))
    }
}

impl Finding {
    fn ok(message: impl Into<String>) -> Self {
        Self { check: "", status: Status::Ok, message: message.into(), fix: None }
    }

    fn skipped(needs: &str) -> Self {
        Self { status: Status::Skipped, ..Self::ok(format!("not checked: it needs {needs}")) }
    }

    fn warning(message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { status: Status::Warning, fix: Some(fix.into()), ..Self::ok(message) }
    }

    fn error(message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { status: Status::Error, ..Self::warning(message, fix) }
    }

    fn print(&self) {
        let on_terminal = std::io::stdout().is_terminal() && text::is_capable();
        let width = if on_terminal { live::size().0 } else { usize::MAX };
        let (mark, style) = match self.status {
            Status::Ok => ("✓", GOOD),
            Status::Skipped => ("-", DIM),
            Status::Warning => ("!", WARN),
            Status::Error => ("✗", BAD),
        };
        let label = span(format!("{mark} {:<12}", self.check), style.patch(BOLD));
        let mut lines: Vec<Line> = text::marked(label, &self.message, PLAIN, width);
        let fix = |fix| text::marked(span(format!("{:>14}", "fix: "), ACCENT), fix, PLAIN, width);
        lines.extend(self.fix.as_deref().into_iter().flat_map(fix));
        for line in lines {
            let row = if on_terminal {
                text::encode(&line, text::wants_color())
            } else {
                line.to_string()
            };
            output::raw(row + "\n");
        }
    }
}
