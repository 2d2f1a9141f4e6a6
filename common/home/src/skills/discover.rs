//! Finding the skills of a home, and noticing cheaply that they have not changed.

use std::collections::HashSet;
use std::fs::{self, Metadata};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use hermes_sys::file_id::FileId;

use super::{BrokenSkill, FILE, FrontMatter, Skill, SkillCatalog};
use crate::config::Config;
use crate::{Home, document, expand_tilde};

const SKIPPED_FOLDERS: [&str; 4] = ["venv", "node_modules", "site-packages", "__pycache__"];
const MAX_DEPTH: usize = 8;

/// File times are coarse: a change this soon after the last could leave the stamp as it was.
const SETTLING_SECONDS: f64 = 0.05;

/// The skills as they are now. While nothing has changed, this costs one `stat` a skill.
pub fn discover(home: &Home, config: &Config) -> Arc<SkillCatalog> {
    static LAST: Mutex<Option<Arc<SkillScan>>> = Mutex::new(None);
    let last = || LAST.lock().unwrap_or_else(PoisonError::into_inner);
    let (roots, disabled) = (roots(home, config), &config.skills.disabled);
    let known = last().clone().filter(|scan| scan.roots == roots && scan.disabled == *disabled);
    if let Some(scan) = known.filter(|scan| scan.is_current()) {
        return scan.catalog.clone();
    }
    let scan = Arc::new(SkillScan::run(roots, disabled.clone()));
    *last() = Some(scan.clone());
    scan.catalog.clone()
}

/// The home's own `skills` folder, then `skills.external_dirs`.
pub fn roots(home: &Home, config: &Config) -> Vec<PathBuf> {
    let external = config.skills.external_dirs.iter().filter(|dir| !dir.trim().is_empty());
    let resolve = |dir: &String| home.join(expand_tilde(dir, None));
    [home.join("skills")].into_iter().chain(external.map(resolve)).collect()
}

struct SkillScan {
    roots: Vec<PathBuf>,
    disabled: Vec<String>,
    catalog: Arc<SkillCatalog>,
    /// Every `SKILL.md`, and every folder in which another could appear.
    stamps: Vec<(PathBuf, Option<FileStamp>)>,
    settled: bool,
}

impl SkillScan {
    fn run(roots: Vec<PathBuf>, disabled: Vec<String>) -> Self {
        let settled_before = hermes_proto::now() - SETTLING_SECONDS;
        let mut walk = SkillWalker::default();
        for root in &roots {
            walk.folder(root, root, 0);
        }
        let SkillWalker { mut catalog, stamps, .. } = walk;
        let mut names = HashSet::new();
        catalog.skills.retain(|Skill { about, .. }| {
            about.suits_linux()
                && !disabled.contains(&about.name)
                && names.insert(about.name.clone())
        });
        catalog
            .skills
            .sort_by_cached_key(|skill| (skill.category.clone(), skill.about.name.clone()));
        let mut known = stamps.iter().filter_map(|(_, stamp)| stamp.as_ref());
        let settled = known.all(|stamp| stamp.changed_at < settled_before);
        Self { roots, disabled, catalog: Arc::new(catalog), stamps, settled }
    }

    fn is_current(&self) -> bool {
        self.settled && self.stamps.iter().all(|(path, stamp)| FileStamp::at(path) == *stamp)
    }
}

#[derive(Default)]
struct SkillWalker {
    catalog: SkillCatalog,
    stamps: Vec<(PathBuf, Option<FileStamp>)>,
    /// The folders entered so far, since symbolic links may form a cycle.
    entered: HashSet<FileId>,
}

impl SkillWalker {
    fn folder(&mut self, root: &Path, folder: &Path, depth: usize) {
        let file = folder.join(FILE);
        if let Some(stamp) = FileStamp::at(&file) {
            self.stamps.push((file.clone(), Some(stamp)));
            self.skill(root, folder, file);
            if depth > 0 {
                return;
            }
        }
        let stamp = FileStamp::at(folder);
        self.stamps.push((folder.to_owned(), stamp));
        if depth == MAX_DEPTH || !stamp.is_some_and(|stamp| self.entered.insert(stamp.identity)) {
            return;
        }
        let entries = match fs::read_dir(folder) {
            Ok(entries) => entries.flatten(),
            Err(error) if error.kind() == ErrorKind::NotADirectory => return,
            Err(error) => return self.report(folder.to_owned(), &error.into()),
        };
        let worth_entering = |entry: &fs::DirEntry| {
            let name = entry.file_name();
            let name = name.to_string_lossy();
            let skipped = name.starts_with('.') || SKIPPED_FOLDERS.contains(&&*name);
            !skipped && entry.file_type().is_ok_and(|kind| kind.is_dir() || kind.is_symlink())
        };
        let mut children: Vec<PathBuf> = entries.filter(worth_entering).map(|e| e.path()).collect();
        children.sort();
        for child in children {
            self.folder(root, &child, depth + 1);
        }
    }

    fn skill(&mut self, root: &Path, folder: &Path, path: PathBuf) {
        let folder_name = folder.file_name().unwrap_or_default().to_string_lossy();
        let text = document::read(&path).map_err(anyhow::Error::from);
        match text.and_then(|text| FrontMatter::complete(&text, &folder_name)) {
            Ok(about) => {
                let above = folder.parent().and_then(|parent| parent.strip_prefix(root).ok());
                let category = above.map(|path| path.to_string_lossy().into_owned());
                let category = category.filter(|category| !category.is_empty());
                self.catalog.skills.push(Skill { about, category, path, of_project: false });
            }
            Err(error) => self.report(path, &error),
        }
    }

    fn report(&mut self, path: PathBuf, error: &anyhow::Error) {
        self.catalog.broken.push(BrokenSkill { path, error: format!("{error:#}") });
    }
}

#[derive(Clone, Copy, PartialEq)]
struct FileStamp {
    identity: FileId,
    size: u64,
    changed_at: f64,
}

impl FileStamp {
    fn at(path: &Path) -> Option<Self> {
        fs::metadata(path).ok().map(|metadata: Metadata| Self {
            identity: FileId::of(&metadata),
            size: metadata.len(),
            changed_at: metadata.ctime() as f64 + metadata.ctime_nsec() as f64 / 1e9,
        })
    }
}
