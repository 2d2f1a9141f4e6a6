//! Skills: folders with a `SKILL.md` that teaches an agent one kind of task.

mod discover;
pub(crate) mod front_matter;

use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use hermes_proto::ids::SessionId;
use serde::Serialize;

pub use self::discover::{discover, roots};
pub use self::front_matter::FrontMatter;
use crate::config::Config;
use crate::project::Project;
use crate::{Home, document};

pub const FILE: &str = "SKILL.md";

/// The folders of a skill that hold its other files.
pub const SUPPORT_FOLDERS: [&str; 4] = ["references", "templates", "scripts", "assets"];

/// The skills that a profile can use, and those that could not be read.
#[derive(Debug, Default, Serialize)]
pub struct SkillCatalog {
    /// A project's skills, and then the profile's by category and name.
    pub skills: Vec<Skill>,
    pub broken: Vec<BrokenSkill>,
}

/// A skill that was found on disk.
#[derive(Clone, Debug, Serialize)]
pub struct Skill {
    #[serde(flatten)]
    pub about: FrontMatter,
    pub category: Option<String>,
    /// The path of its `SKILL.md`.
    pub path: PathBuf,
    /// It is a project's, and not the profile's.
    pub of_project: bool,
}

/// A skill that could not be read, and why.
#[derive(Clone, Debug, Serialize)]
pub struct BrokenSkill {
    pub path: PathBuf,
    pub error: String,
}

/// The tags around the instructions that `/NAME` adds to a prompt.
pub(crate) const SKILL_TAG: &str = "skill";
pub(crate) const COMMAND_TAG: &str = "command";
pub(crate) const FOLDER_VARIABLES: [&str; 2] = ["HERMES_SKILL_DIR", "CLAUDE_SKILL_DIR"];
pub(crate) const SESSION_VARIABLES: [&str; 2] = ["HERMES_SESSION_ID", "CLAUDE_SESSION_ID"];

/// A prompt as it is shown, without the instructions that `/NAME` has added to it.
pub fn without_instructions(prompt: &str) -> &str {
    let starts = [SKILL_TAG, COMMAND_TAG].map(|tag| prompt.find(&format!("\n\n<{tag}>\n")));
    &prompt[..starts.into_iter().flatten().min().unwrap_or(prompt.len())]
}

/// The skills that the model of an agent in `workspace` is told of.
pub fn offered_in(home: &Home, config: &Config, workspace: &Path) -> Arc<SkillCatalog> {
    let all = Project::of(home, config, workspace).skills();
    if all.skills.iter().all(|skill| !skill.about.is_for_people) {
        return all;
    }
    let skills = all.skills.iter().filter(|skill| !skill.about.is_for_people).cloned().collect();
    Arc::new(SkillCatalog { skills, broken: all.broken.clone() })
}

impl SkillCatalog {
    /// Finds a skill by its name, its folder's name, or either after `category/`.
    pub fn get(&self, name: &str) -> Option<&Skill> {
        let name = name.trim();
        let named = |skill: &&Skill| skill.about.name.eq_ignore_ascii_case(name);
        let placed = |skill: &&Skill| {
            let qualified = name.rsplit_once('/').is_some_and(|(category, name)| {
                skill.category.as_deref() == Some(category) && skill.about.name == name
            });
            qualified || (!name.is_empty() && skill.folder().ends_with(name))
        };
        self.skills.iter().find(named).or_else(|| self.skills.iter().find(placed))
    }

    /// As [`Self::get`], with an error that says why there is none.
    pub fn find(&self, name: &str) -> Result<&Skill> {
        if let Some(skill) = self.get(name) {
            return Ok(skill);
        }
        if let Some(BrokenSkill { path, error }) = self.get_broken(name) {
            bail!("the skill in {} is broken: {error}", path.display());
        }
        if self.skills.is_empty() {
            bail!("there is no skill {name:?}: there are none here");
        }
        let names: Vec<&str> = self.skills.iter().map(|skill| skill.about.name.as_str()).collect();
        let names = hermes_proto::text::one_line(&names.join(", "), 600);
        bail!("there is no skill {name:?}; there are: {names}")
    }

    pub fn get_broken(&self, name: &str) -> Option<&BrokenSkill> {
        let folder_is = |path: &Path| path.parent().is_some_and(|folder| folder.ends_with(name));
        self.broken.iter().find(|broken| !name.is_empty() && folder_is(&broken.path))
    }
}

impl Skill {
    pub fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    /// Whether it lies in this category or one below it. Every skill lies in "".
    pub fn is_in(&self, category: &str) -> bool {
        Path::new(self.category.as_deref().unwrap_or_default()).starts_with(category.trim())
    }

    pub fn file(&self, relative: &str) -> Result<PathBuf> {
        inside(self.folder(), relative)
    }

    /// All of its `SKILL.md`, as it is now.
    pub fn text(&self) -> Result<String> {
        document::read(&self.path).with_context(|| format!("cannot read {}", self.path.display()))
    }

    /// Fills in the variables that a skill's text may use.
    pub fn expand(&self, text: &str, config: &Config, session: Option<&SessionId>) -> String {
        if !config.skills.template_vars {
            return text.to_owned();
        }
        let folder = self.folder().to_string_lossy();
        let folders = FOLDER_VARIABLES.map(|name| (name, &*folder));
        let sessions =
            session.into_iter().flat_map(|id| SESSION_VARIABLES.map(|name| (name, id.as_str())));
        let variables = folders.into_iter().chain(sessions);
        variables.fold(text.to_owned(), |text, (name, value)| {
            text.replace(&format!("${{{name}}}"), value)
        })
    }

    /// The prompt that has an agent follow the skill for a task that nobody typed.
    pub fn invocation(
        &self,
        task: &str,
        config: &Config,
        session: Option<&SessionId>,
    ) -> Result<String> {
        let text = self.text()?;
        let body = self.expand(body(&text)?, config, session);
        Ok(format!("{}\n\n<{SKILL_TAG}>\n{body}\n</{SKILL_TAG}>", self.request(task)))
    }

    pub(crate) fn request(&self, task: &str) -> String {
        let (name, folder) = (&self.about.name, self.folder().display());
        let request = match task.trim() {
            "" => format!("Follow the skill \"{name}\"."),
            task => format!("{task}\n\nFor this, follow the skill \"{name}\"."),
        };
        format!("{request} Its files are in {folder}.")
    }
}

/// The instructions in the text of a `SKILL.md`.
pub fn body(text: &str) -> Result<&str> {
    Ok(front_matter::split(text)?.1.trim())
}

/// A path in a folder, which need not exist yet. Neither `..` nor a link may lead out of the folder.
pub fn inside(folder: &Path, relative: &str) -> Result<PathBuf> {
    let plain = |part| matches!(part, Component::Normal(_) | Component::CurDir);
    let path = folder.join(relative);
    let existing = path.ancestors().find(|path| path.symlink_metadata().is_ok());
    let real = existing.and_then(|path| path.canonicalize().ok()).zip(folder.canonicalize().ok());
    if !Path::new(relative).components().all(plain)
        || !real.is_some_and(|(real, folder)| real.starts_with(folder))
    {
        bail!("{relative:?} leads out of {}", folder.display());
    }
    Ok(path)
}

/// The regular files below a folder, relative to it and sorted. Links to folders are not followed.
pub fn files_in(folder: &Path) -> Vec<PathBuf> {
    let (mut files, mut pending) = (Vec::new(), vec![PathBuf::new()]);
    while let Some(below) = pending.pop() {
        for entry in std::fs::read_dir(folder.join(&below)).into_iter().flatten().flatten() {
            let relative = below.join(entry.file_name());
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                pending.push(relative);
            } else if entry.path().is_file() {
                files.push(relative);
            }
        }
    }
    files.sort();
    files
}
