//! `hermes skills`

use anyhow::Result;
use hermes_home::config::Settings;
use hermes_home::project::Project;
use hermes_home::skills::{BrokenSkill, Skill, SkillCatalog};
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
    /// List the skills of this project and profile, and say which are broken
    List,
    /// Print a skill's SKILL.md
    #[command(alias = "inspect")]
    Show { name: String },
}

pub fn run(args: Args, app: &App) -> Result<()> {
    let home = app.home()?;
    let config = Settings::load(&home, &Env::of_this_process())?.config;
    crate::bundled_skills::seed(&home);
    let catalog =
        Project::of(&home, &config, &std::env::current_dir().unwrap_or_default()).skills();
    match args.action.unwrap_or(Action::List) {
        Action::List => app.print(&*catalog, |SkillCatalog { skills, broken }| {
            if skills.is_empty() {
                let (folder, update) = (home.join("skills"), hint(&home, "update"));
                note!("No skills in {}. `{update}` adds the bundled ones.", folder.display());
            } else {
                output::table(["NAME", "CATEGORY", "DESCRIPTION"], skills.iter().map(row));
            }
            for BrokenSkill { path, error } in broken {
                note!("warning: {} is not loaded: {error}", path.display());
            }
        }),
        Action::Show { name } => {
            let skill = catalog.find(&name)?;
            let text = skill.text()?;
            let mut shown = json!(skill);
            shown["content"] = text.as_str().into();
            app.print(&shown, |_| outln!("{}", text.trim_end()))
        }
    }
}

fn row(Skill { about, category, of_project, .. }: &Skill) -> [String; 3] {
    let category =
        category.as_deref().unwrap_or(if *of_project { "(project)" } else { "-" }).to_owned();
    [about.name.clone(), category, one_line(&about.description, 72)]
}
