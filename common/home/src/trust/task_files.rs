//! What `npm`, `make` and their kin would run of a task file. Other tasks do not count, since they
//! name the project's whole source.

use std::collections::BTreeSet;

use serde_json::Value;

/// The words by which a script of a `package.json` runs another.
const SCRIPT_RUNNERS: [&str; 7] = ["npm", "yarn", "bun", "run-s", "run-p", "--run", "concurrently"];

/// A script, rule or variable, which is used when one of its names is.
struct Task {
    names: Vec<String>,
    text: String,
    /// Whether its text can name other tasks.
    uses_others: bool,
}

/// The scripts of a `package.json` that these arguments run.
pub fn package_commands(package: &Value, arguments: &[&str]) -> String {
    let scripts = package["scripts"].as_object().into_iter().flatten();
    let tasks = scripts.map(|(name, text)| {
        let main = name.strip_prefix("pre").or(name.strip_prefix("post")).unwrap_or(name);
        let text = text.as_str().unwrap_or_default().to_owned();
        let uses_others = SCRIPT_RUNNERS.iter().any(|runner| text.contains(runner));
        Task { names: vec![name.clone(), main.to_owned()], text, uses_others }
    });
    used(tasks.collect(), arguments)
}

/// The recipes and variables of a makefile or justfile that these arguments use, and the files that
/// it includes.
pub fn recipe_commands(file: &str, arguments: &[&str]) -> (String, Vec<String>) {
    let mut tasks = Vec::<Task>::new();
    let (mut included, mut targets) = (Vec::<String>::new(), Vec::<String>::new());
    let mut rule: Option<usize> = None;
    for line in file.replace("\\\n", " ").lines().filter(|it| !it.trim_start().starts_with('#')) {
        let first = line.split(' ').next().unwrap_or_default();
        if let Some(index) = rule.filter(|_| line.starts_with([' ', '\t'])) {
            tasks[index].text += "\n";
            tasks[index].text += line.trim_start().trim_start_matches(['@', '-', '+']);
        } else if matches!(first, "include" | "-include" | "sinclude" | "import") {
            let files = line.split_whitespace().skip(1);
            included.extend(files.map(|it| it.trim_matches(['"', '\'']).to_owned()));
        } else if let Some(at) = line.find([':', '=']) {
            let (head, text) = line.split_at(at);
            let names = head.split_whitespace().map(|it| it.trim_matches(['@', '?', '+']));
            let names = Vec::from_iter(names.map(str::to_owned));
            if !head.starts_with('.') {
                rule = Some(tasks.len());
                if !text.trim_start_matches(':').starts_with('=') {
                    targets.extend(names.iter().cloned());
                }
            }
            let text = text.trim_start_matches([':', '=']).to_owned();
            tasks.push(Task { names, text, uses_others: true });
        }
    }
    let mut wanted = arguments.to_vec();
    if !targets.iter().any(|target| arguments.contains(&target.as_str())) {
        wanted.extend(targets.first().map(String::as_str));
        wanted.push(".DEFAULT_GOAL");
    }
    (used(tasks, &wanted), included)
}

fn used(mut tasks: Vec<Task>, wanted: &[&str]) -> String {
    let mut seen = BTreeSet::from_iter(wanted.iter().map(|name| (*name).to_owned()));
    let (mut unread, mut commands) = (Vec::from_iter(seen.iter().cloned()), String::new());
    while let Some(name) = unread.pop() {
        let is_meant = |own: &String| match (name.split_once('*'), own.split_once('%')) {
            (Some((start, _)), _) => !start.is_empty() && own.starts_with(start),
            (_, Some((start, end))) => name.starts_with(start) && name.ends_with(end),
            _ => *own == name,
        };
        let (meant, others): (Vec<Task>, Vec<Task>) =
            tasks.into_iter().partition(|task| task.names.iter().any(is_meant));
        tasks = others;
        for task in meant {
            let words = task.text.split(|c: char| c.is_whitespace() || "$(){};&|\"'".contains(c));
            let new = words.filter(|word| task.uses_others && seen.insert((*word).to_owned()));
            unread.extend(new.map(str::to_owned));
            commands += &task.text;
            commands.push('\n');
        }
    }
    commands
}
