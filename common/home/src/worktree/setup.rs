//! Which `setup` a project's worktrees need, on a machine where they cannot be shown its
//! installed dependencies.

use std::path::Path;

use hermes_proto::env::Env;

use super::environment::installs_from;

/// Each row is a file and a setup command. The first file that the project has decides.
const PYTHON: [(&str, &str); 5] = [
    ("uv.lock", "uv sync"),
    ("poetry.lock", "poetry install"),
    ("pyproject.toml", "python3 -m venv .venv && .venv/bin/pip install -e ."),
    ("setup.py", "python3 -m venv .venv && .venv/bin/pip install -e ."),
    ("requirements.txt", "python3 -m venv .venv && .venv/bin/pip install -r requirements.txt"),
];
const NODE: [(&str, &str); 4] = [
    ("pnpm-lock.yaml", "pnpm install"),
    ("yarn.lock", "yarn install"),
    ("bun.lock", "bun install"),
    ("package-lock.json", "npm ci"),
];

/// Suggests a `--setup` command, or gives `None` if nothing is known to be missing.
pub fn setup_advice(project: &Path, workspace: &Path, env: &Env) -> Option<String> {
    let has = |name: &str| [workspace, project].iter().any(|folder| folder.join(name).exists());
    let command = |known: &[(&str, &'static str)], otherwise| {
        known.iter().find(|(file, _)| has(file)).map_or(otherwise, |(_, command)| *command)
    };
    let active =
        ["VIRTUAL_ENV", "CONDA_PREFIX"].iter().filter_map(|name| env.value(name)).map(Path::new);
    let python = active
        .into_iter()
        .any(|folder| folder.starts_with(project) || installs_from(folder, project))
        || has(".venv/pyvenv.cfg")
        || has("venv/pyvenv.cfg");
    let included = project.join(".worktreeinclude");
    let included = included.is_file().then(|| std::fs::read_to_string(included).ok()).flatten();
    let node = has("node_modules") && !included.is_some_and(|list| list.contains("node_modules"));
    let missing = [
        python.then(|| ("Python environment", command(&PYTHON, "python3 -m venv .venv"))),
        node.then(|| ("node_modules", command(&NODE, "npm install"))),
    ];
    let (names, commands): (Vec<_>, Vec<_>) = missing.into_iter().flatten().unzip();
    (!names.is_empty()).then(|| {
        format!(
            "A worktree does not get the project's {}. Its checks need a setup, such as: --setup '{}'",
            names.join(" or "),
            commands.join(" && ")
        )
    })
}
