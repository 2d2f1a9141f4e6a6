//! A project's skills, laid over the profile's.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, bail};

use super::files::{Origin, Source};
use super::{Cause, Project, TOOL_FOLDERS};
use crate::skills::{self, BrokenSkill, FrontMatter, Skill, SkillCatalog};
use crate::{document, injection_scan};

impl Project<'_> {
    /// The project's skills, and those of the profile whose names they leave free.
    pub fn skills(&self) -> Arc<SkillCatalog> {
        let (mut all, profile) = (self.own_skills(), skills::discover(self.home, self.config));
        if all.skills.is_empty() && all.broken.is_empty() {
            return profile;
        }
        let own = all.skills.len();
        for skill in &profile.skills {
            let name = &skill.about.name;
            match all.skills[..own].iter().find(|it| it.about.name.eq_ignore_ascii_case(name)) {
                Some(winner) => self.shadowed(&skill.path, name, &winner.path),
                None => all.skills.push(skill.clone()),
            }
        }
        all.broken.extend(profile.broken.iter().cloned());
        Arc::new(all)
    }

    /// The skills of other folders of the project, which are given with their real paths.
    pub fn deeper_skills(&self, folders: &[PathBuf]) -> Vec<Skill> {
        let mut found = Vec::new();
        for folder in folders.iter().filter(|folder| self.is_other_folder(folder)) {
            let all = TOOL_FOLDERS.iter().map(|name| folder.join(name));
            let own = all.filter(|it| it.is_dir() && !self.is_profile(it));
            let source =
                |it: PathBuf| Source { folder: it.join("skills"), origin: Origin::Project };
            found.extend(self.skills_in(&Vec::from_iter(own.map(source))).skills);
        }
        found
    }

    pub(super) fn own_skills(&self) -> SkillCatalog {
        self.skills_in(&self.sources("skills"))
    }

    fn skills_in(&self, sources: &[Source]) -> SkillCatalog {
        let (mut catalog, mut seen) = (SkillCatalog::default(), HashSet::new());
        for path in sources.iter().flat_map(|it| self.find(it, &[skills::FILE], &mut seen)) {
            let mut about = match front_matter_of(&path) {
                Ok(about) => about,
                Err(error) => {
                    let error = format!("{error:#}");
                    self.pass_over(&path, Cause::Broken, &error);
                    catalog.broken.push(BrokenSkill { path, error });
                    continue;
                }
            };
            let name = about.name.clone();
            let same = catalog.skills.iter().find(|it| it.about.name.eq_ignore_ascii_case(&name));
            if let Some(winner) = same {
                self.shadowed(&path, &name, &winner.path);
            } else if self.config.skills.disabled.contains(&name) {
                self.pass_over(&path, Cause::Unused, "skills.disabled names it");
            } else if !about.suits_linux() {
                self.pass_over(&path, Cause::Unused, "it is not for Linux");
            } else {
                if !std::mem::take(&mut about.required_credential_files).is_empty() {
                    let reason = "a project's skill is given no credential files";
                    self.pass_over(&path, Cause::Unused, reason);
                }
                catalog.skills.push(Skill { about, category: None, path, of_project: true });
            }
        }
        catalog
    }
}

fn front_matter_of(path: &Path) -> Result<FrontMatter> {
    let folder = path.parent().and_then(Path::file_name).unwrap_or_default().to_string_lossy();
    let about = FrontMatter::complete(&document::read(path)?, &folder)?;
    if let Some(reason) =
        injection_scan::rejection_reason(&format!("{} {}", about.name, about.description))
    {
        bail!(reason);
    }
    Ok(about)
}
