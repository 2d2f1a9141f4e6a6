//! `hermes agents`

use anyhow::{Context, Result};
use hermes_home::config::Settings;
use hermes_home::project::{AgentCatalog, Cause, NamedAgent, Project};
use hermes_proto::env::Env;
use hermes_proto::text::one_line;
use serde_json::json;

use crate::app::App;
use crate::hint::hint;
use crate::output;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the agents of this project and profile, and say which are broken
    List,
    /// Show an agent's tools, model and prompt
    Show { name: String },
}

pub fn run(args: Args, app: &App) -> Result<()> {
    let (home, here) = (app.home()?, std::env::current_dir().context("this folder is gone")?);
    let config = Settings::load(&home, &Env::of_this_process())?.config;
    let project = Project::of(&home, &config, &here);
    let catalog = project.agents();
    if let Some(Action::Show { name }) = args.action {
        let agent = catalog.find(&name)?;
        let mut shown = json!(agent);
        shown["prompt"] = agent.prompt.as_str().into();
        return app.print(&shown, |_| {
            outln!("{}: {}\nfile: {}", agent.name, agent.description, agent.file.display());
            outln!("{}\n\n{}", summary(agent), agent.prompt);
        });
    }
    app.print(&catalog, |AgentCatalog { agents, passed_over }| {
        let row = |agent: &NamedAgent| {
            let file = project.relative(&agent.file).display().to_string();
            [agent.name.clone(), file, one_line(&agent.description, 72)]
        };
        if agents.is_empty() {
            let (folder, list) = (home.join("agents"), hint(&home, "list"));
            note!(
                "No named agents; define one in .hermes/agents/NAME.md or in {}. `{list}` shows the \
                 subagents at work.",
                folder.display()
            );
        } else {
            output::table(["NAME", "FILE", "DESCRIPTION"], agents.iter().map(row));
        }
        for entry in passed_over.iter().filter(|entry| entry.cause != Cause::Unused) {
            let file = project.relative(&entry.file).display();
            note!("warning: {file} is not loaded: {}", entry.reason);
        }
    })
}

/// One line on its tools, model and place of work.
pub(super) fn summary(agent: &NamedAgent) -> String {
    let list = |names: &std::collections::BTreeSet<String>| Vec::from_iter(names.clone()).join(" ");
    let parts = [
        Some(match &agent.tools {
            None => "all tools".to_owned(),
            Some(tools) if tools.is_empty() => "no tools".to_owned(),
            Some(tools) => list(tools),
        }),
        (!agent.denied_tools.is_empty()).then(|| format!("not {}", list(&agent.denied_tools))),
        agent.model.as_ref().map(|model| format!("model {model}")),
        agent.effort.as_ref().map(|effort| format!("effort {effort}")),
        agent.worktree.then(|| "worktree".to_owned()),
        agent.read_only.then(|| "read-only".to_owned()),
    ];
    Vec::from_iter(parts.into_iter().flatten()).join(", ")
}
