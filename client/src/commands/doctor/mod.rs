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

type Check =
    for<'a> fn(&'a DoctorContext) -> futures_util::future::LocalBoxFuture<'a, Vec<Finding>>;

/// Every check, by name, in the order of the report.
const CHECKS: &[(&str, Check)] = &[
    ("programs", |context| Box::pin(async { machine::programs(context) })),
    ("config", |context| Box::pin(async { profile::config(context) })),
    ("model", |context| Box::pin(profile::model(context))),
    ("daemon", |context| Box::pin(async { profile::daemon(context) })),
    ("service", |context| Box::pin(service::check(context))),
    ("journal", |context| Box::pin(profile::journal(context))),
    ("gateway", |context| Box::pin(gateway::check(context))),
    ("permissions", |context| Box::pin(async { machine::permissions(context) })),
    ("bash", |_| Box::pin(machine::bash())),
    ("git", |_| Box::pin(async { machine::git() })),
    ("backend", |context| Box::pin(backend::backend(context))),
    ("worktrees", |context| Box::pin(backend::worktrees(context))),
    ("disk", |context| Box::pin(async { machine::disk(context) })),
    ("skills", |context| Box::pin(async { profile::skills(context) })),
    ("web search", |context| Box::pin(async { tools::search(context) })),
    ("mcp", |context| Box::pin(tools::mcp(context))),
];

#[derive(clap::Args)]
pub struct Args {
    /// Also test the model with a tool call, which costs two small requests
    #[arg(long)]
    online: bool,
}

/// What the checks look at.
struct DoctorContext {
    home: Home,
    settings: Result<Settings>,
    /// The daemon, or `None` if someone has stopped it, which a check must not undo.
    daemon: Option<Result<Daemon>>,
    online: bool,
}

#[derive(Serialize)]
struct Finding {
    check: &'static str,
    status: CheckStatus,
    message: String,
    fix: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum CheckStatus {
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
    let context = DoctorContext { home, settings, daemon, online: args.online };

    let mut findings = Vec::new();
    for (name, check) in CHECKS {
        let found = check(&context).await.into_iter();
        findings.extend(found.map(|finding| Finding { check: name, ..finding }));
    }
    let count = |status| findings.iter().filter(|finding| finding.status == status).count();
    let (errors, warnings) = (count(CheckStatus::Error), count(CheckStatus::Warning));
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

impl DoctorContext {
    fn daemon(&self) -> Option<&Daemon> {
        self.daemon.as_ref()?.as_ref().ok()
    }

    /// The text of a fix that is one `hermes` command.
    fn fix_command(&self, arguments: &str) -> String {
        format!("run `{}`", hint(&self.home, arguments))
    }
}

impl Finding {
    fn ok(message: impl Into<String>) -> Self {
        Self { check: "", status: CheckStatus::Ok, message: message.into(), fix: None }
    }

    fn skipped(needs: &str) -> Self {
        Self { status: CheckStatus::Skipped, ..Self::ok(format!("not checked: it needs {needs}")) }
    }

    fn warning(message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { status: CheckStatus::Warning, fix: Some(fix.into()), ..Self::ok(message) }
    }

    fn error(message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { status: CheckStatus::Error, ..Self::warning(message, fix) }
    }

    fn print(&self) {
        let on_terminal = std::io::stdout().is_terminal() && text::can_move_cursor();
        let width = if on_terminal { live::size().0 } else { usize::MAX };
        let (mark, style) = match self.status {
            CheckStatus::Ok => ("✓", GOOD),
            CheckStatus::Skipped => ("-", DIM),
            CheckStatus::Warning => ("!", WARN),
            CheckStatus::Error => ("✗", BAD),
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
