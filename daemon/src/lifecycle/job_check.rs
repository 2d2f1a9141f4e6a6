//! For `hermes migrate`: why each of the Python program's jobs would not work here. It runs no job and
//! changes no file.

use std::path::Path;
use std::process::{Command, ExitCode, Stdio};

use anyhow::Result;
use hermes_core::step::ModelChoice;
use hermes_core::toolsets;
use hermes_home::config::Settings;
use hermes_home::{Home, skills};
use hermes_model::Endpoint;
use hermes_proto::env::Env;
use hermes_proto::text::one_line;
use hermes_tools::schedule::{Schedule, StoredJob};
use serde_json::json;

/// Prints the modules that a script always imports and that cannot be found, without running it.
const MISSING_MODULES: &str = "import ast, importlib.util, os, sys
sys.path[0] = os.path.dirname(sys.argv[1])
names = set()
for node in ast.parse(open(sys.argv[1], 'rb').read()).body:
    if isinstance(node, ast.Import):
        names |= {alias.name.split('.')[0] for alias in node.names}
    elif isinstance(node, ast.ImportFrom) and not node.level:
        names.add(node.module.split('.')[0])
print(', '.join(name for name in sorted(names) if not importlib.util.find_spec(name)))";

pub fn run(home: &Home) -> Result<ExitCode> {
    let settings = Settings::load(home, &Env::of_this_process())?;
    let warnings = problems(home, &settings).unwrap_or_else(|error| vec![format!("{error:#}")]);
    println!("{}", json!({"warnings": warnings}));
    Ok(ExitCode::SUCCESS)
}

fn problems(home: &Home, settings: &Settings) -> Result<Vec<String>> {
    let schedule = Schedule::new(home, &settings.config)?;
    let file = schedule.read()?;
    let mut problems = Vec::from_iter(file.unreadable.into_iter().map(|(_, why)| why));
    for job in file.jobs.iter().filter(|job| job.is_pythons()) {
        let name = format!("job {} ({})", job.id, one_line(job.name(), 60));
        let causes = causes(home, settings, &schedule, job).into_iter();
        problems.extend(causes.map(|cause| format!("{name}: {}", one_line(&cause, 400))));
    }
    Ok(problems)
}

fn causes(home: &Home, settings: &Settings, schedule: &Schedule, job: &StoredJob) -> Vec<String> {
    let Settings { config, env } = settings;
    let mut checks = vec![job.check_base_url()];
    checks.extend(job.targets(config, env).into_iter().map(|target| target.map(drop)));
    if let Some(name) = job.script.as_deref().filter(|name| !name.is_empty()) {
        checks.push(schedule.script(name).and_then(|path| check_imports(&path)));
    }
    let mut causes = Vec::new();
    if job.no_agent != Some(true) {
        let catalog = skills::discover(home, config);
        checks.extend(job.skills().iter().map(|name| catalog.find(name).map(drop)));
        if job.model.is_some() || job.provider.is_some() {
            let (model, provider) = (job.model.clone(), job.provider.clone());
            let choice = ModelChoice { model, provider, effort: None };
            checks.push(Endpoint::for_root(settings, &choice).map(drop));
        }
        for name in toolsets::names_in(job.enabled_toolsets.as_deref().unwrap_or_default()) {
            if name != toolsets::NO_MCP && toolsets::tools_of(name).is_none_or(|it| it.is_empty()) {
                causes.push(format!("there is no toolset `{name}` here"));
            }
        }
        if let Some(folder) = job.workdir.as_ref().filter(|folder| !folder.is_dir()) {
            causes.push(format!("there is no folder {}", folder.display()));
        }
    }
    if job.never_recurs(&schedule.now()) {
        causes.push("its schedule has no next time".into());
    }
    if job.unknown.get("attach_to_session").is_some_and(|value| *value == true) {
        causes.push("`attach_to_session` is not acted on".into());
    }
    causes.extend(checks.into_iter().filter_map(Result::err).map(|error| format!("{error:#}")));
    causes
}

/// The Python program ran a script with its own interpreter, which has many packages.
fn check_imports(script: &Path) -> Result<()> {
    if script.extension().is_some_and(|ending| ending == "sh" || ending == "bash") {
        return Ok(());
    }
    let mut python = Command::new("python3");
    python.args(["-B", "-c", MISSING_MODULES]).arg(script).current_dir("/").stdin(Stdio::null());
    let output = python.output().ok().filter(|output| output.status.success());
    let Some(output) = output else {
        anyhow::bail!("python3 is missing, or cannot read its script")
    };
    let missing = String::from_utf8_lossy(output.stdout.trim_ascii());
    anyhow::ensure!(
        missing.is_empty(),
        "its script imports {missing}, which python3 lacks; install that"
    );
    Ok(())
}
