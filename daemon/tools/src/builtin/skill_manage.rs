//! `skill_manage`: an agent writes and edits the skills of its own profile.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail, ensure};
use async_trait::async_trait;
use hermes_core::tool::Output;
use hermes_home::config::Config;
use hermes_home::skills::{self, FrontMatter, SUPPORT_FOLDERS, SkillCatalog};
use hermes_home::{Home, create_private_dir, document, injection_scan};
use hermes_sys::tasks;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{Arguments, Context, Tool, ToolOutcome, guard};

const MAX_SKILL_CHARS: usize = 100_000;

/// The `skill_manage` tool.
pub struct SkillManage;

#[derive(Deserialize)]
struct Request {
    action: Action,
    name: String,
    category: Option<String>,
    content: Option<String>,
    old_string: Option<String>,
    new_string: Option<String>,
    #[serde(default)]
    replace_all: bool,
    file_path: Option<String>,
    file_content: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Action {
    Create,
    Patch,
    Edit,
    Delete,
    WriteFile,
    RemoveFile,
}

#[async_trait]
impl Tool for SkillManage {
    fn name(&self) -> &'static str {
        "skill_manage"
    }

    fn description(&self) -> &'static str {
        "Save a procedure worth reusing as a skill, or fix one. create and edit take a whole \
         SKILL.md as content, with YAML front matter (name, description). patch swaps old_string \
         for new_string. file_path lies under references/, templates/, scripts/ or assets/."
    }

    fn parameters(&self) -> Value {
        let actions = ["create", "patch", "edit", "delete", "write_file", "remove_file"];
        let text = json!({"type": "string"});
        json!({"type": "object", "properties": {
            "action": {"type": "string", "enum": actions},
            "name": text,
            "category": text,
            "content": text,
            "old_string": text,
            "new_string": text,
            "replace_all": {"type": "boolean", "unlisted": true},
            "file_path": text,
            "file_content": text,
        }, "required": ["action", "name"]})
    }

    fn preview(&self, arguments: &Arguments) -> String {
        ["action", "name", "file_path"].map(|name| arguments.text(name)).join(" ")
    }

    async fn run(&self, cx: &Context<'_>, arguments: Arguments) -> Result<ToolOutcome> {
        for text in ["content", "new_string", "file_content"].map(|name| arguments.text(name)) {
            ensure!(!cx.masker.reveals(text), "not saved: it holds a key or token");
        }
        if cx.config.skills.write_approval
            && let Some(question) =
                guard::persistent_write(cx, self.name(), "skills.write_approval", &arguments)
        {
            return Ok(question);
        }
        let request: Request = arguments.parse()?;
        let (home, config) = (cx.home.clone(), cx.config.clone());
        cx.host.begin(None).await?;
        let work = tasks::spawn_blocking(move || request.execute(&home, &config));
        let (message, path) = work.await??;
        let output = Output::json(&json!({"success": true, "message": message, "path": path}));
        Ok(Output { files_changed: vec![path.to_string_lossy().into_owned()], ..output }.into())
    }
}

impl Request {
    /// What was done, and to which path.
    fn execute(&self, home: &Home, config: &Config) -> Result<(String, PathBuf)> {
        let root = home.join("skills");
        create_private_dir(&root)?;
        // Two sessions that patch one skill must not lose each other's edits.
        let lock = File::open(&root)?;
        lock.lock()?;
        let catalog = skills::discover(home, config);
        let folder = match self.action {
            Action::Create => self.new_folder(&root, &catalog)?,
            _ => self.own_folder(&root, &catalog)?,
        };
        let main = folder.join(skills::FILE);
        let (done, path, text) = match self.action {
            Action::Create => ("Created", main.clone(), given(&self.content, "content")?.into()),
            Action::Edit => ("Rewrote", main.clone(), given(&self.content, "content")?.into()),
            Action::Patch => {
                let path = match self.file_path.as_deref().map(str::trim) {
                    None | Some("" | skills::FILE) => main.clone(),
                    Some(_) => self.support_file(&folder)?,
                };
                ("Patched", path.clone(), self.patched(&path)?)
            }
            Action::WriteFile => {
                let text = given(&self.file_content, "file_content")?;
                ("Wrote", self.support_file(&folder)?, text.to_owned())
            }
            Action::RemoveFile => {
                let path = self.support_file(&folder)?;
                ensure!(!path.is_dir(), "{} is a folder; remove its files", path.display());
                let kept = archive_path(&root, &path)?;
                fs::rename(&path, &kept)
                    .with_context(|| format!("cannot remove {}", path.display()))?;
                return Ok((format!("Removed; a copy is in {}.", kept.display()), path));
            }
            Action::Delete => {
                let kept = archive_path(&root, &folder)?;
                fs::rename(&folder, &kept).context("cannot delete the skill")?;
                return Ok((format!("Deleted; a copy is in {}.", kept.display()), folder));
            }
        };
        ensure!(text.len() as u64 <= document::MAX_BYTES, "a skill's file may have at most 1 MiB");
        if path == main {
            self.check(&text, &path, &catalog).context("not saved")?;
        }
        path.parent().map(create_private_dir).transpose()?;
        let mut message = format!("{done} {}.", path.display());
        if self.action != Action::Patch && path.exists() {
            let kept = archive_path(&root, &path)?;
            fs::copy(&path, &kept).context("not saved: cannot keep a copy of the old file")?;
            message += &format!(" The old file is in {}.", kept.display());
        }
        document::write(&path, text.as_bytes())?;
        Ok((message, path))
    }

    fn new_folder(&self, root: &Path, catalog: &SkillCatalog) -> Result<PathBuf> {
        let category = self.category.as_deref().map(str::trim).filter(|name| !name.is_empty());
        let mut folder = root.to_owned();
        for name in category.into_iter().chain([self.name.as_str()]) {
            check_name(name)?;
            folder.push(name);
            if folder.join(skills::FILE).exists() {
                bail!("the skill `{name}` exists already; change it with patch or edit");
            }
        }
        let taken = catalog.get(&self.name).is_some() || folder.exists();
        ensure!(!taken, "the name `{}` is taken by another skill or a category", self.name);
        Ok(folder)
    }

    /// A broken skill is found too, so that it can be fixed or deleted.
    fn own_folder(&self, root: &Path, catalog: &SkillCatalog) -> Result<PathBuf> {
        let file = match (catalog.find(&self.name), catalog.get_broken(&self.name)) {
            (Ok(skill), _) => &skill.path,
            (Err(_), Some(broken)) => &broken.path,
            (Err(error), None) => return Err(error),
        };
        match file.parent().filter(|folder| folder.starts_with(root) && *folder != root) {
            Some(folder) => Ok(folder.to_owned()),
            None => bail!("{} is not among this profile's own skills", file.display()),
        }
    }

    fn support_file(&self, folder: &Path) -> Result<PathBuf> {
        let file = given(&self.file_path, "file_path")?.trim();
        let placed = file.split_once('/').is_some_and(|(top, _)| SUPPORT_FOLDERS.contains(&top));
        ensure!(placed, "`file_path` must lie under one of {}", SUPPORT_FOLDERS.join(", "));
        skills::inside(folder, file)
    }

    fn patched(&self, path: &Path) -> Result<String> {
        let old = given(&self.old_string, "old_string")?;
        let new = given(&self.new_string, "new_string")?;
        ensure!(!old.is_empty(), "`old_string` is empty");
        let bytes = document::read_bytes(path);
        let bytes = bytes.with_context(|| format!("cannot read {}", path.display()))?;
        let text = String::from_utf8(bytes).context("the file is not UTF-8; write it anew")?;
        // The model was shown LF line ends.
        let fit = |part: &str| match text.contains("\r\n") {
            true => part.replace("\r\n", "\n").replace('\n', "\r\n"),
            false => part.to_owned(),
        };
        let (old, new) = (fit(old), fit(new));
        match text.matches(&old).count() {
            0 => bail!("`old_string` is not in {}; read it again", path.display()),
            count @ 2.. if !self.replace_all => {
                bail!("`old_string` occurs {count} times; quote more, or set `replace_all`")
            }
            count if count.saturating_mul(new.len()) as u64 > document::MAX_BYTES => {
                bail!("a skill's file may have at most 1 MiB")
            }
            _ => Ok(text.replace(&old, &new)),
        }
    }

    /// Stricter than loading, so that what an agent writes also loads in the Python program.
    fn check(&self, text: &str, path: &Path, catalog: &SkillCatalog) -> Result<()> {
        let fits = text.chars().count() <= MAX_SKILL_CHARS;
        ensure!(fits, "SKILL.md may have 100000 characters; move detail into references/");
        let FrontMatter { name, description, .. } = FrontMatter::parse(text)?;
        ensure!(
            !name.is_empty() && !description.is_empty(),
            "SKILL.md must start with `name:` and `description:` between two `---` lines"
        );
        ensure!(description.chars().count() <= 1024, "the description may have 1024 characters");
        ensure!(
            !skills::body(text)?.is_empty(),
            "there are no instructions after the front matter"
        );
        if let Some(reason) = injection_scan::rejection_reason(text) {
            bail!("{reason}");
        }
        if self.action == Action::Create {
            ensure!(name == self.name, "its front matter must say `name: {}`", self.name);
        }
        let other = catalog.skills.iter().find(|s| s.about.name == name && s.path != path);
        ensure!(other.is_none(), "another skill is named `{name}`");
        Ok(())
    }
}

fn given<'a>(value: &'a Option<String>, name: &str) -> Result<&'a str> {
    value.as_deref().with_context(|| format!("this action needs `{name}`"))
}

fn check_name(name: &str) -> Result<()> {
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let good = name.starts_with(plain) && name.chars().all(|c| plain(c) || "._-".contains(c));
    ensure!(
        good && name.len() <= 64,
        "{name:?} is no name: use 1 to 64 of a-z, 0-9, `.`, `_`, `-`"
    );
    Ok(())
}

/// Where a replaced or deleted file or folder is kept, since a skill may be a person's work.
fn archive_path(root: &Path, path: &Path) -> Result<PathBuf> {
    let archive = root.join(".archive");
    create_private_dir(&archive)?;
    let inner = path.strip_prefix(root).unwrap_or(path).to_string_lossy().replace('/', "-");
    let name = hermes_proto::text::head(&inner, 200);
    Ok(archive.join(format!("{name}-{:.0}", hermes_proto::now() * 1e6)))
}
