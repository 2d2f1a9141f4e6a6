//! The rules of a folder or a kind of file, which an agent is sent when it first works there.
//!
//! They are messages at the end of its history, so its cache holds. The history is also the record
//! of what has been sent, so they come again only after a compaction has dropped them.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use hermes_core::step::StepReport;
use hermes_home::normalize;
use hermes_home::project::{Project, RuleFile, excerpt};
use hermes_proto::history::{Message, NOTICE_TAG, ToolCall, UserKind};
use hermes_sys::tasks;
use serde_json::Value;

use super::{Runner, SessionContext};

const MAX_PATHS: usize = 64;
const MAX_SKILLS: usize = 50;
const MAX_FOLDERS: usize = 10_000;

/// What a runner has looked up already, so that most steps touch no file.
#[derive(Default)]
pub struct DeeperRules {
    /// The compaction since which this holds.
    covers: i64,
    folders: HashSet<PathBuf>,
    /// The top of the project, and the real path of the session's folder.
    places: Option<(PathBuf, PathBuf)>,
    /// The rules for some files only that have not been sent.
    waiting: Vec<RuleFile>,
}

/// A path that a call names.
struct Named {
    path: PathBuf,
    is_file: bool,
}

impl Runner {
    /// The report that delivers the rules of where the last reply's calls worked, if any are new.
    pub(super) async fn deeper_rules(
        &mut self,
        context: &SessionContext,
    ) -> Result<Option<StepReport>> {
        let Some(epoch) = self.history.epoch.clone() else { return Ok(None) };
        let named = self.named_paths();
        if named.is_empty() {
            return Ok(None);
        }
        if self.rules.covers != epoch.preface.covers || self.rules.folders.len() > MAX_FOLDERS {
            self.rules = DeeperRules { covers: epoch.preface.covers, ..DeeperRules::default() };
        }
        if self.rules.places.is_none() {
            let read =
                |project: &Project| (project.root.clone(), project.cwd.clone(), project.rules());
            let (root, cwd, mut rules) = self.read_project(context, read).await?;
            rules.retain(|rules| !rules.paths.is_empty());
            (self.rules.places, self.rules.waiting) = (Some((root, cwd)), rules);
        }
        let Some((root, cwd)) = self.rules.places.clone() else { return Ok(None) };
        let (mut paths, mut folders) = (Vec::new(), Vec::new());
        for Named { path, is_file } in named {
            // An agent in a worktree, or in a folder behind a link, has other names for these files.
            let path = match relative_to(&path, &self.init.workspace) {
                inner if inner.starts_with("..") && path.starts_with(&root) => path,
                inner => normalize(&cwd.join(inner)),
            };
            let above = path.ancestors().skip(usize::from(is_file));
            let above =
                above.take_while(|folder| folder.starts_with(&root) && !cwd.starts_with(folder));
            folders.extend(
                above.filter(|it| self.rules.folders.insert(it.into())).map(Path::to_owned),
            );
            paths.push(path);
        }
        let mut sections = Vec::new();
        if !folders.is_empty() {
            folders.sort();
            let read = move |project: &Project| {
                let (found, skills) =
                    (project.deeper_rules(&folders), skills_of(project, &folders));
                (found, [skills, project.missing_rules()].concat())
            };
            let (found, others) = self.read_project(context, read).await?;
            self.rules.waiting.extend(found);
            sections = others;
        }
        let is_due = |rules: &mut RuleFile| {
            rules.paths.is_empty() || paths.iter().any(|it| rules.covers(it))
        };
        sections.extend(self.rules.waiting.extract_if(.., is_due).map(|rules| rules.section()));
        let mut texts = Vec::new();
        for section in sections {
            let section = context.masker.mask(&section);
            let text = format!("{NOTICE_TAG} Follow these where you now work:\n{section}");
            let is_it = |it: &Message| matches!(it, Message::User(user) if user.kind == UserKind::Notice && user.text == text);
            if !epoch.system.iter().any(|known| known.contains(&*section))
                && !self.history.messages.iter().any(is_it)
                && !texts.contains(&text)
            {
                texts.push(text);
            }
        }
        Ok((!texts.is_empty()).then_some(StepReport::RulesFound(texts)))
    }

    /// The absolute paths that the last reply's calls name, and the shell's directory if it has moved.
    fn named_paths(&self) -> Vec<Named> {
        let (workspace, calls) = (&self.init.workspace, &self.history.open_calls);
        let moved =
            self.init.shell.cwd.as_ref().filter(|cwd| *cwd != workspace && !calls.is_empty());
        let cwd = moved.unwrap_or(workspace);
        let named = calls.iter().flat_map(paths_in).take(MAX_PATHS);
        let shell = moved.map(|cwd| Named { path: cwd.clone(), is_file: false });
        let absolute = |Named { path, is_file }| {
            let path = normalize(&cwd.join(path));
            // That is where a container has the session's folder.
            let mounted = path
                .strip_prefix("/workspace")
                .ok()
                .filter(|_| !workspace.starts_with("/workspace"));
            Named { path: mounted.map(|inner| workspace.join(inner)).unwrap_or(path), is_file }
        };
        named.chain(shell).map(absolute).collect()
    }

    async fn read_project<T: Send + 'static>(
        &self,
        context: &SessionContext,
        read: impl FnOnce(&Project) -> T + Send + 'static,
    ) -> Result<T> {
        let (services, settings) = (self.services.clone(), context.routing.clone());
        let workspace = self.init.workspace.clone();
        let window = self.endpoint.as_ref().map(|endpoint| endpoint.context_length());
        let work = move || {
            let sized = window.map(|tokens| excerpt::for_window(&settings.config, tokens));
            let config = sized.as_ref().unwrap_or(&settings.config);
            read(&Project::of(&services.home, config, &workspace))
        };
        Ok(tasks::spawn_blocking(work).await?)
    }
}

/// A section for each folder that has skills. They are not in the session's catalog, whose index is
/// a part of the system prompt, so the agent reads them as files.
fn skills_of(project: &Project, folders: &[PathBuf]) -> Vec<String> {
    let mut sections = Vec::new();
    for folder in folders {
        let skills = project.deeper_skills(std::slice::from_ref(folder));
        let offered = skills.iter().filter(|skill| !skill.about.is_for_people).take(MAX_SKILLS);
        let list = String::from_iter(offered.map(|skill| {
            let (about, file) = (&skill.about, skill.path.display());
            format!("\n- {} ({file}): {}", about.name, about.description)
        }));
        if !list.is_empty() {
            let folder = folder.display();
            sections
                .push(format!("# Skills of {folder}\nWhen one fits, read its file first.{list}"));
        }
    }
    sections
}

fn paths_in(call: &ToolCall) -> Vec<Named> {
    let is_file = match &*call.name {
        "read_file" | "write_file" | "patch" => true,
        "search_files" | "terminal" => false,
        _ => return Vec::new(),
    };
    let arguments: Value = serde_json::from_str(&call.arguments).unwrap_or_default();
    let text = |key: &str| arguments[key].as_str().unwrap_or_default();
    let headers =
        text("patch").lines().filter_map(|line| line.strip_prefix("*** ")?.split_once(": "));
    let words = text("command").split(|c: char| c.is_whitespace() || "\"';|&()<>=".contains(c));
    let mut before = "";
    let words = words.filter(|word| !word.is_empty()).filter(|word| {
        let names_folder = matches!(std::mem::replace(&mut before, *word), "cd" | "pushd" | "-C");
        (names_folder || word.contains('/')) && !word.contains("://") && word.len() < 1000
    });
    let all =
        [text("path"), text("workdir")].into_iter().chain(headers.map(|it| it.1)).chain(words);
    let all = all.filter(|path| !path.is_empty() && path.len() < 4096).take(MAX_PATHS);
    all.map(|path| Named { path: path.trim().into(), is_file }).collect()
}

/// The way from `base` to `path`, both of which are absolute.
fn relative_to(path: &Path, base: &Path) -> PathBuf {
    let shared = path.iter().zip(base).take_while(|(one, other)| one == other).count();
    base.iter().skip(shared).map(|_| "..".as_ref()).chain(path.iter().skip(shared)).collect()
}
