//! Bringing changed files back from another machine, which is not trusted: only regular files
//! within the workspace are written, never through a link, into `.git`, or over another's change.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::io::Read;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, ensure};
use hermes_core::file_view::ContentHash;
use hermes_sys::tasks::spawn_blocking;
use ignore::gitignore::{Gitignore, GitignoreBuilder};
use tokio_util::sync::CancellationToken;

use super::{BATCH_FILES, MAX_FILE_BYTES, Mirror, RemoteStamp, SyncedFile, stamp};
use crate::files::{Expected, FileChange, Files, LocalFiles};
use crate::lock;
use crate::remote::Machine;
use crate::remote::connection::call;
use crate::script::{archive_script, quote, quote_path};

/// This is held from the check of a file to its change, since agents share a workspace.
static CHANGING: Mutex<()> = Mutex::new(());

struct Workspace {
    files: LocalFiles,
    root: PathBuf,
    notes: Mutex<Vec<String>>,
}

impl Mirror {
    /// Returns a note on each changed file that is not copied back.
    pub async fn pull(
        &mut self,
        machine: &dyn Machine,
        files: LocalFiles,
        root: &Path,
    ) -> Result<Vec<String>> {
        let here = Arc::new(Workspace { files, root: root.to_owned(), notes: Mutex::default() });
        let enter = format!("cd {} || exit", quote_path(&self.folder));
        // The rules may have changed, and a known file that is not listed would count as deleted.
        let mut rules = BTreeMap::new();
        for folder in std::mem::take(&mut self.ignored) {
            self.is_ignored(&here, &mut rules, &folder, true);
        }
        let (now, there) = self.list(machine, &enter).await?;

        let gone = |name: &PathBuf, known: &mut SyncedFile| {
            known.there.is_some() && !there.contains_key(name)
        };
        let gone: Vec<_> = self.known.extract_if(.., gone).collect();
        let workspace = here.clone();
        spawn_blocking(move || {
            gone.iter().try_for_each(|(name, known)| workspace.remove(name, known))
        })
        .await??;

        // One of those may have been a `.gitignore`.
        rules.clear();
        let mut wanted = Vec::new();
        for (name, signature) in &there {
            let changed = match self.known.get(name) {
                Some(known) => {
                    known.there != Some(*signature) || signature.modified >= self.checked_at - 1
                }
                None => !self.is_ignored(&here, &mut rules, name, false),
            };
            if changed && signature.size <= MAX_FILE_BYTES {
                wanted.push(name.as_path());
            } else if changed && self.too_large.insert(name.clone()) {
                let (name, limit) = (name.display(), MAX_FILE_BYTES >> 20);
                lock(&here.notes)
                    .push(format!("{name} was not copied back: it is over {limit} MiB."));
            }
        }
        for batch in wanted.chunks(BATCH_FILES) {
            let archive = call(machine, &format!("{enter}\n{}", archive_script(batch))).await?;
            let before = batch.iter().map(|&name| (name.to_owned(), self.known.get(name).cloned()));
            let (before, workspace) = (before.collect(), here.clone());
            let unpack = move || {
                workspace.unpack(archive.into_base64_reader(&CancellationToken::new()), before)
            };
            self.known.extend(spawn_blocking(unpack).await??);
        }
        self.checked_at = now;
        Ok(std::mem::take(&mut lock(&here.notes)))
    }

    /// Returns the remote machine's time, and its files.
    async fn list(
        &self,
        machine: &dyn Machine,
        enter: &str,
    ) -> Result<(i64, BTreeMap<PathBuf, RemoteStamp>)> {
        let pruned =
            |folder: &PathBuf| format!(" -o -path {}", quote(&format!("./{}", folder.display())));
        let script = format!(
            "{enter}\ndate +%s; find . \\( -name .git -o -name '*\n*'{} \\) -prune -o -type f \
             -exec stat -c '%Y %s %a %n' {{}} +",
            self.ignored.iter().map(pruned).collect::<String>()
        );
        let listing = call(machine, &script).await?.answer().await?;
        let mut lines = listing.split(|&byte| byte == b'\n').flat_map(str::from_utf8);
        let now = lines.next().and_then(|now| now.parse().ok()).context("it gave no time")?;
        let file = |line: &str| {
            let mut fields = line.splitn(4, ' ');
            let (modified, size) = (fields.next()?.parse().ok()?, fields.next()?.parse().ok()?);
            let mode = u32::from_str_radix(fields.next()?, 8).ok()?;
            let name = PathBuf::from(fields.next()?.strip_prefix("./")?);
            let plain = |part| matches!(part, Component::Normal(part) if !part.eq_ignore_ascii_case(".git"));
            name.components().all(plain).then_some((name, RemoteStamp::new(modified, size, mode)))
        };
        Ok((now, lines.filter_map(file).collect()))
    }

    /// Decides by the local `.gitignore` files, which `rules` caches by folder. An ignored folder
    /// on the way is left out of later listings, unless it holds a known file.
    fn is_ignored(
        &mut self,
        here: &Workspace,
        rules: &mut BTreeMap<PathBuf, Gitignore>,
        name: &Path,
        names_a_folder: bool,
    ) -> bool {
        let mut path = PathBuf::new();
        for part in name {
            rules.entry(path.clone()).or_insert_with(|| here.rules_in(&path));
            path.push(part);
            let is_folder = names_a_folder || path != name;
            let folders = path.ancestors().skip(1);
            let mut verdicts =
                folders.map(|folder| rules[folder].matched(here.root.join(&path), is_folder));
            if verdicts
                .find(|verdict| !verdict.is_none())
                .is_some_and(|verdict| verdict.is_ignore())
            {
                let next_known = self.known.range(path.clone()..).next();
                let holds_known = next_known.is_some_and(|(known, _)| known.starts_with(&path));
                if is_folder
                    && !holds_known
                    && !path.to_string_lossy().contains(['*', '?', '[', '\\'])
                {
                    self.ignored.insert(path);
                }
                return true;
            }
        }
        false
    }
}

impl Workspace {
    fn unpack(
        &self,
        archive: impl Read,
        mut before: BTreeMap<PathBuf, Option<SyncedFile>>,
    ) -> Result<Vec<(PathBuf, SyncedFile)>> {
        let mut after = Vec::new();
        for entry in tar::Archive::new(archive).entries()? {
            let entry = entry?;
            let name: PathBuf =
                entry.path()?.components().filter(|part| *part != Component::CurDir).collect();
            let header = entry.header();
            let Some(known) = before.remove(&name).filter(|_| header.entry_type().is_file()) else {
                continue;
            };
            let there =
                RemoteStamp::new(header.mtime()?.cast_signed(), entry.size(), header.mode()?);
            let mut content = Vec::new();
            entry.take(MAX_FILE_BYTES).read_to_end(&mut content)?;
            let known = self.write(&name, content, there, known)?;
            after.extend(known.map(|known| (name, known)));
        }
        Ok(after)
    }

    fn write(
        &self,
        name: &Path,
        content: Vec<u8>,
        there: RemoteStamp,
        known: Option<SyncedFile>,
    ) -> Result<Option<SyncedFile>> {
        let new = ContentHash::of(&content);
        if let Some(known) = &known
            && known.hash == new
            && known.there.is_some_and(|old| old.executable == there.executable)
        {
            return Ok(Some(SyncedFile { there: Some(there), ..known.clone() }));
        }
        let _changing = lock(&CHANGING);
        let Some(path) = self.path_without_links(name) else {
            lock(&self.notes)
                .push(format!("{} was not copied back: it is behind a link.", name.display()));
            return Ok(None);
        };
        if self.hash_of(&path).as_ref() != Some(&new) {
            let old = known.map(|known| known.hash);
            let expected = old.clone().map_or(Expected::Nothing, Expected::Content);
            let write = FileChange::Write {
                path: path.clone(),
                content: content.clone(),
                like: None,
                expected,
            };
            if let Err(error) = self.files.apply(&[write]) {
                ensure!(self.hash_of(&path) != old, error);
                let mut copy = path.into_os_string();
                copy.push(format!(".conflict-{:04x}", fastrand::u16(..)));
                let copy = PathBuf::from(copy);
                lock(&self.notes).push(format!(
                    "Someone else changed {} meanwhile. Theirs stays, and yours is {}: merge them.",
                    name.display(),
                    name.with_file_name(copy.file_name().unwrap_or_default()).display()
                ));
                self.files.apply(&[FileChange::overwrite(copy, content)])?;
                return Ok(None);
            }
        }
        let mode = path.metadata()?.mode() & 0o777;
        if (mode & 0o100 != 0) != there.executable {
            let mode = if there.executable { mode | (mode & 0o444) >> 2 } else { mode & 0o666 };
            fs::set_permissions(&path, Permissions::from_mode(mode))?;
        }
        Ok(Some(SyncedFile { here: stamp(&path.metadata()?), there: Some(there), hash: new }))
    }

    fn remove(&self, name: &Path, known: &SyncedFile) -> Result<()> {
        let _changing = lock(&CHANGING);
        let unchanged = |path: &PathBuf| self.hash_of(path).as_ref() == Some(&known.hash);
        if let Some(path) = self.path_without_links(name).filter(unchanged) {
            let expected = Expected::Content(known.hash.clone());
            self.files.apply(&[FileChange::Remove { path, expected }])?;
        }
        Ok(())
    }

    fn path_without_links(&self, name: &Path) -> Option<PathBuf> {
        let path = self.root.join(name);
        self.files.inspect(&path).is_ok_and(|entry| entry.path == path).then_some(path)
    }

    fn hash_of(&self, path: &Path) -> Option<ContentHash> {
        self.read(path).map(|content| ContentHash::of(&content))
    }

    fn read(&self, path: &Path) -> Option<Vec<u8>> {
        let mut content = Vec::new();
        self.files.open(path).ok()?.take(MAX_FILE_BYTES + 1).read_to_end(&mut content).ok()?;
        Some(content)
    }

    fn rules_in(&self, folder: &Path) -> Gitignore {
        let folder = self.root.join(folder);
        let mut rules = GitignoreBuilder::new(&folder);
        for text in [".git/info/exclude", ".gitignore", ".ignore"]
            .iter()
            .filter_map(|file| self.read(&folder.join(file)))
        {
            String::from_utf8_lossy(&text)
                .lines()
                .for_each(|line| drop(rules.add_line(None, line)));
        }
        rules.build().unwrap_or_else(|_| Gitignore::empty())
    }
}

#[cfg(test)]
mod tests {
    use hermes_home::Home;
    use hermes_proto::env::Env;

    use super::*;
    use crate::program::Program;
    use crate::remote::mirror::workspace;
    use crate::script::Output;

    struct ThisMachine;

    #[async_trait::async_trait]
    impl Machine for ThisMachine {
        async fn find(&self) -> Result<bool> {
            Ok(true)
        }

        async fn create(&self) -> Result<()> {
            Ok(())
        }

        async fn exec(&self, script: &str) -> Result<Output> {
            let env = Env::from_iter([("PATH", "/usr/bin:/bin")]);
            Program::new("/bin/sh".into(), env, "/".into()).stream(&["-s"], script)
        }

        async fn remove(&self) -> Result<()> {
            Ok(())
        }
    }

    #[tokio::test]
    async fn a_file_that_is_too_large_or_was_changed_here_too_is_named_once() {
        let scratch = tempfile::tempdir().unwrap();
        let top = scratch.path().canonicalize().unwrap();
        let (here, there) = (top.join("here"), top.join("there"));
        for (side, text) in [(&here, "mine"), (&there, "theirs")] {
            fs::create_dir(side).and_then(|()| fs::write(side.join("both"), text)).unwrap();
        }
        fs::File::create(there.join("large")).unwrap().set_len(MAX_FILE_BYTES + 1).unwrap();
        let host = || LocalFiles::new(&Home::at(top.join("home")));
        let mut mirror = Mirror::new(&there);
        let notes = mirror.pull(&ThisMachine, host(), &here).await.unwrap();
        assert_eq!(notes[0], "large was not copied back: it is over 32 MiB.");
        assert!(notes[1].starts_with("Someone else changed both"), "{notes:?}");
        assert_eq!(fs::read(here.join("both")).unwrap(), b"mine");
        fs::remove_file(there.join("both")).unwrap();
        assert!(mirror.pull(&ThisMachine, host(), &here).await.unwrap().is_empty());
    }

    #[tokio::test]
    async fn a_folder_that_is_ignored_no_longer_keeps_its_files_and_gets_the_others() {
        let scratch = tempfile::tempdir().unwrap();
        let top = scratch.path().canonicalize().unwrap();
        let (here, there) = (top.join("here"), top.join("there"));
        for side in [&here, &there] {
            fs::create_dir_all(side.join("build")).unwrap();
        }
        fs::write(here.join("build/mine"), "mine").unwrap();
        fs::write(there.join("build/theirs"), "theirs").unwrap();
        let host = || LocalFiles::new(&Home::at(top.join("home")));
        let mut mirror = Mirror::new(&there);
        for (rules, is_copied) in [("build", false), ("build", false), ("", true)] {
            fs::write(here.join(".gitignore"), rules).unwrap();
            let root = here.clone();
            mirror.push(&ThisMachine, host(), move |host| workspace(host, &root)).await.unwrap();
            mirror.pull(&ThisMachine, host(), &here).await.unwrap();
            assert!(here.join("build/mine").exists());
            assert_eq!(here.join("build/theirs").exists(), is_copied);
            assert_eq!(mirror.ignored.is_empty(), is_copied);
        }
    }
}
