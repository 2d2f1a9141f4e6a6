//! `hermes migrate`: moves every profile over from the Python program, or back.

mod aliases;
mod boards;
mod checks;
mod forward;
mod launcher;
mod python;
mod record;
mod undo;
mod unsupported;

use anyhow::Result;
use hermes_home::Home;
use serde::Serialize;
use serde_json::json;

use crate::app::App;
use crate::commands::install::explain_lingering;
use crate::exit::Exit;
use crate::service::{self, Service};
use crate::view::format::count;

#[derive(clap::Args)]
pub struct Args {
    /// Say what would be done, and change nothing
    #[arg(long, short = 'n')]
    dry_run: bool,
    /// Give the aliases, gateways and scheduled jobs back to the Python program
    #[arg(long)]
    undo: bool,
}

/// What was done to one profile, or would be.
#[derive(Default, Serialize)]
struct ProfileReport {
    name: String,
    steps: Vec<Step>,
    warnings: Vec<String>,
    /// What will not work here. Each is among the warnings too.
    unsupported: Vec<unsupported::Unsupported>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
    #[serde(skip)]
    dry_run: bool,
    #[serde(skip)]
    quiet: bool,
}

#[derive(Serialize)]
struct Step {
    kind: StepKind,
    message: String,
}

/// What a [`Step`] changes.
#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum StepKind {
    Alias,
    Board,
    Cron,
    Daemon,
    Gateway,
    Launcher,
    PythonGateway,
    Service,
    Sessions,
}

pub async fn run(Args { dry_run, undo }: Args, app: &App) -> Result<()> {
    if !dry_run {
        service::refuse_agent()?;
    }
    if app.profile.is_some() {
        return Err(crate::exit::usage("`migrate` moves all profiles together; leave out -p"));
    }
    let (homes, mut reports) = (Home::root()?.profiles(), Vec::new());
    if !undo {
        checks::no_shared_gateway(&homes).await?;
    }
    // An error in one profile does not hold up the others.
    for home in &homes {
        home.use_in_hints();
        let name = home.name().to_owned();
        let mut report =
            ProfileReport { name, dry_run, quiet: app.json, ..ProfileReport::default() };
        let result = match undo {
            true => undo::run(home, &mut report).await,
            false => forward::run(home, &mut report).await,
        };
        if let Err(error) = result {
            report.fail(&error);
        }
        reports.push(report);
    }
    // The launcher belongs to the default profile, which comes first.
    homes[0].use_in_hints();
    if !undo {
        // This follows the profiles, since until their gateways stop the Python program moves cards.
        boards::import(&homes[0], &mut reports[0]).await;
    }
    if !undo && let Err(error) = forward::swap_launcher(&homes, &mut reports) {
        reports[0].fail(&error);
    }
    let failed = reports.iter().any(|report| report.error.is_some());
    let any_steps = reports.iter().any(|report| !report.steps.is_empty());
    let unsupported: usize = reports.iter().map(|report| report.unsupported.len()).sum();
    let complete = !failed && unsupported == 0;
    app.print(
        &json!({"dry_run": dry_run, "undo": undo, "complete": complete, "profiles": reports}),
        |_| match (failed, any_steps, dry_run, undo) {
            (_, true, true, _) => outln!("\nThis was a dry run: nothing was changed."),
            (true, _, true, _) => {}
            (true, _, _, true) => outln!("\nFix that, and run `hermes migrate --undo` again."),
            (true, ..) => outln!("\nFix that and run `hermes migrate` again, or add --undo."),
            (_, false, _, true) => outln!("There is no migration to undo."),
            (_, false, ..) => outln!("Found nothing of the Python program's to move over."),
            (.., true) => outln!("\nThe Python program is in charge again."),
            _ => {
                let outcome = match unsupported {
                    0 => "Done.".into(),
                    _ => format!(
                        "Moved in part: what will not work here is in {} above.",
                        count(unsupported, "warning")
                    ),
                };
                outln!("\n{outcome} `hermes migrate --undo` goes back.");
                if homes.iter().any(|home| Service::installed(home).is_some()) {
                    outln!("{}", explain_lingering());
                }
            }
        },
    )?;
    if failed { Err(Exit::Failed.into()) } else { Ok(()) }
}

impl ProfileReport {
    /// Announces a step, and says whether to carry it out.
    fn step(&mut self, kind: StepKind, message: impl Into<String>) -> bool {
        let message = message.into();
        if !self.quiet {
            outln!("{}: {message}", self.name);
        }
        self.steps.push(Step { kind, message });
        !self.dry_run
    }

    fn fail(&mut self, error: &anyhow::Error) {
        note!("error: {}: {error:#}", self.name);
        self.error.get_or_insert(format!("{error:#}"));
    }

    fn warn(&mut self, warning: String) {
        if !self.quiet {
            note!("warning: {}: {warning}", self.name);
        }
        self.warnings.push(warning);
    }
}
