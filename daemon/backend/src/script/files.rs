//! Files behind a boundary, reached by scripts that run within it.

use std::collections::HashMap;
use std::fmt::Write;
use std::io::{self, Cursor, Read};
use std::ops::ControlFlow;
use std::path::{Component, Path, PathBuf};
use std::sync::Mutex;

use anyhow::{Context, Result};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::{ScriptCall, ScriptRunner, io_error, print_bytes, quote, quote_path};
use crate::files::{
    CHANGED_MEANWHILE, Expected, FileChange, FileEntry, FileKind, Files, LeftOut, LocalFiles,
    Search, SearchCoverage, SearchHit,
};
use crate::{BackendContext, Shared, lock};

/// Prints the kind, size, link count and age of `$p`, the resolved part of it that exists, the
/// rest, and a small file's content, which saves the round trip that would follow.
const INSPECT: &str = r#"rest= links=0 kind=missing size=0 names=0 age=0
while [ ! -e "$p" ]; do
  if [ -L "$p" ]; then
    links=$((links + 1)); [ $links -le 40 ] || { echo 'too many levels of symbolic links'; exit 1; }
    to=$(readlink "$p"; echo .); to=${to%?.}
    case $to in /*) p=$to ;; *) p=${p%/*}/$to ;; esac
  else rest=/${p##*/}$rest; p=${p%/*}; p=${p:-/}; fi
done
if [ -n "$rest" ]; then :; elif [ -d "$p" ]; then kind=folder
elif [ -f "$p" ]; then kind=file; facts=$(stat -L -c '%s %h %Y' "$p") || exit
  set -- $facts; size=$1 names=$2 age=$(($(date +%s) - $3))
else kind=special; fi
printf '%s %s %s %s ' $kind "$size" "$names" "$age"; readlink -f "$p" || exit; printf '//%s\n//' "$rest"
if [ $kind = file ] && [ "$size" -gt 0 ] && [ "$size" -le 262144 ]; then base64 <"$p" || echo '!'; fi 2>/dev/null"#;

/// File operations that skip the script where the result is sure to be the same. `None` means that
/// nothing was done, and leaves the answer, or the error, to a script.
pub trait DirectAccess {
    fn inspect(&self, path: &Path) -> Option<FileEntry>;

    fn open(&self, path: &Path) -> Option<Box<dyn Read + Send>>;

    /// The files below the root of a search that are not ignored, by their relative paths.
    fn list(&self, search: &Search, cancel: &CancellationToken) -> Option<(Vec<PathBuf>, LeftOut)>;

    fn apply(&self, changes: &[FileChange]) -> Option<()>;
}

/// File operations that are done by scripts, for the length of one tool call.
pub struct ScriptFiles<S> {
    pub scripts: S,
    cancel: CancellationToken,
    /// The one part of the host that is read: the session's saved outputs.
    saved: PathBuf,
    host: LocalFiles,
    cache: Mutex<InspectionCache>,
}

#[derive(Default)]
struct InspectionCache {
    entries: HashMap<PathBuf, FileEntry>,
    /// The content that came with the last inspection, which only the next operation may use.
    content: Option<(PathBuf, Vec<u8>)>,
}

impl<S: ScriptRunner> ScriptFiles<S> {
    pub fn new(scripts: S, shared: &Shared, context: &BackendContext<'_>) -> Self {
        Self {
            scripts,
            cancel: context.cancel.clone(),
            saved: shared.home.session_files(context.session),
            host: LocalFiles::new(&shared.home),
            cache: Mutex::default(),
        }
    }

    pub(super) fn call(&self, script: &str) -> Result<ScriptCall> {
        self.wait(self.scripts.call(script))
    }

    pub(super) fn ask(&self, script: &str) -> Result<Vec<u8>> {
        self.wait(self.call(script)?.answer())
    }

    fn wait<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        Handle::current().block_on(self.cancel.run_until_cancelled(work)).context("stopped")?
    }

    fn is_saved_output(&self, path: &Path) -> bool {
        let real = |path: &Path| path.canonicalize().ok();
        path.starts_with(&self.saved)
            && real(path).zip(real(&self.saved)).is_some_and(|(path, own)| path.starts_with(own))
    }
}

impl<S: ScriptRunner> Files for ScriptFiles<S> {
    fn inspect(&self, path: &Path) -> io::Result<FileEntry> {
        if self.is_saved_output(path) {
            return Ok(FileEntry { path: path.to_owned(), ..self.host.inspect(path)? });
        }
        let mut cache = lock(&self.cache);
        cache.content = None;
        if let Some(entry) = cache.entries.get(path) {
            return Ok(entry.clone());
        }
        if let Some(entry) =
            self.scripts.direct_access().and_then(|direct_access| direct_access.inspect(path))
        {
            return Ok(entry);
        }
        let answer = self.ask(&format!("p={}\n{INSPECT}", quote_path(path))).map_err(io_error)?;
        let (entry, content) = read_inspection(&String::from_utf8_lossy(&answer))
            .ok_or_else(|| io::Error::other("the backend's answer makes no sense"))?;
        cache.content = content.map(|content| (entry.path.clone(), content));
        cache.entries.extend([path, &entry.path].map(|name| (name.to_owned(), entry.clone())));
        Ok(entry)
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn Read + Send>> {
        if self.is_saved_output(path) {
            return self.host.open(path);
        }
        if let Some((_, content)) = lock(&self.cache).content.take().filter(|(of, _)| of == path) {
            return Ok(Box::new(Cursor::new(content)));
        }
        if let Some(file) =
            self.scripts.direct_access().and_then(|direct_access| direct_access.open(path))
        {
            return Ok(file);
        }
        let script = format!(
            "p={}; [ -f \"$p\" ] || {{ echo 'error: it is not a regular file'; exit 1; }}; base64 <\"$p\"",
            quote_path(path)
        );
        Ok(Box::new(self.call(&script).map_err(io_error)?.into_base64_reader(&self.cancel)))
    }

    fn apply(&self, changes: &[FileChange]) -> io::Result<()> {
        *lock(&self.cache) = InspectionCache::default();
        if self
            .scripts
            .direct_access()
            .and_then(|direct_access| direct_access.apply(changes))
            .is_some()
        {
            return Ok(());
        }
        Handle::current().block_on(async {
            let applied =
                async { self.scripts.call(&change_script(changes)).await?.answer().await };
            applied.await.map_err(io_error)?;
            self.scripts.changed().await;
            Ok(())
        })
    }

    fn search(
        &self,
        search: &Search,
        cancel: &CancellationToken,
        found: &mut dyn FnMut(SearchHit<'_>) -> ControlFlow<()>,
    ) -> Result<SearchCoverage> {
        if self.is_saved_output(&search.root) {
            return self.host.search(search, cancel, found);
        }
        super::search::run(self, search, cancel, found)
    }
}

fn read_inspection(answer: &str) -> Option<(FileEntry, Option<Vec<u8>>)> {
    let (kind, answer) = answer.split_once(' ')?;
    let (size, answer) = answer.split_once(' ')?;
    let (links, answer) = answer.split_once(' ')?;
    let (age, answer) = answer.split_once(' ')?;
    // No path here holds two slashes in a row.
    let (existing, answer) = answer.split_once("\n//")?;
    let (rest, content) = answer.split_once("\n//")?;
    let mut path = PathBuf::from(existing);
    for part in Path::new(rest).components() {
        match part {
            Component::Normal(name) => path.push(name),
            Component::ParentDir => drop(path.pop()),
            _ => {}
        }
    }
    let kind = match kind {
        "file" => FileKind::File,
        "folder" => FileKind::Directory,
        "special" => FileKind::Special,
        _ => FileKind::Missing,
    };
    let content = BASE64_STANDARD.decode(content.replace('\n', "")).ok();
    // An age does not depend on the remote clock. It is in whole seconds, so it is rounded up.
    let modified = Some(hermes_proto::now() - age.parse::<f64>().ok()? - 2.0);
    let (size, links) = (size.parse().ok()?, links.parse().ok()?);
    Some((FileEntry { path, kind, size, links, modified }, content.filter(|c| !c.is_empty())))
}

/// Checks and writes everything beside its place first, so that only renames are left to fail.
/// Those are one compound command, so a script that arrives in part runs none of them.
fn change_script(changes: &[FileChange]) -> String {
    let (mut stage, mut commit, mut temporaries) = (String::new(), String::new(), String::new());
    let mut verify = String::new();
    for change in changes {
        let path = quote_path(change.path());
        let parent = change.path().parent().unwrap_or(Path::new("/"));
        let folder = quote_path(parent);
        let _ = writeln!(stage, "p={path}");
        let test = match change.expected() {
            Expected::Anything => "true".to_owned(),
            Expected::Nothing => "[ ! -e \"$p\" ]".to_owned(),
            Expected::Content(hash) => format!("holds {}", hash.0),
        };
        let _ = writeln!(verify, "p={path}; {test} || refuse {}", quote(CHANGED_MEANWHILE));
        match change {
            FileChange::Remove { .. } => {
                let _ =
                    writeln!(stage, "[ -L \"$p\" ] || [ -f \"$p\" ] || refuse 'it is not a file'");
                let _ = writeln!(stage, "[ -w {folder} ] || refuse 'its folder is read-only'");
                let _ = writeln!(commit, "rm -f {path}");
            }
            FileChange::Write { content, like, .. } => {
                let new =
                    quote_path(&parent.join(format!(".hermes-{:012x}.tmp", fastrand::u64(..))));
                let template = like.as_deref().map_or(path.clone(), quote_path);
                let _ = writeln!(
                    stage,
                    "[ ! -e \"$p\" ] || [ -f \"$p\" ] || refuse 'it is not a regular file'\n\
                     [ ! -e \"$p\" ] || [ -w \"$p\" ] || refuse 'it is read-only'\n\
                     [ -d {folder} ] || mkdir -p {folder}\n\
                     [ ! -f {template} ] || cp -a {template} {new}\n\
                     {} >{new}",
                    print_bytes(content)
                );
                let _ = writeln!(commit, "mv -f {new} {path}");
                let _ = write!(temporaries, " {new}");
            }
        }
    }
    format!(
        "set -e; refuse() {{ printf 'cannot change %s: %s' \"$p\" \"$1\"; exit 1; }}\n\
         holds() {{ sum=$(sha256sum <\"$p\") || refuse 'sha256sum cannot read it'; [ \"${{sum%% *}}\" = $1 ]; }}\n\
         trap {} EXIT\n{stage}{verify}{{ :\n{commit}}}\ntrap - EXIT",
        quote(&format!("rm -f{temporaries} 2>/dev/null"))
    )
}

#[cfg(test)]
mod tests {
    use hermes_core::file_view::ContentHash;

    use super::*;

    #[test]
    fn the_script_replaces_only_the_version_that_is_expected() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("a");
        std::fs::write(&path, "by hand").unwrap();
        let holds = |text: &str| Expected::Content(ContentHash::of(text.as_bytes()));
        for (expected, left) in
            [(Expected::Nothing, "by hand"), (holds("old"), "by hand"), (holds("by hand"), "new")]
        {
            let write = FileChange::Write {
                path: path.clone(),
                content: "new".into(),
                like: None,
                expected,
            };
            let ran =
                std::process::Command::new("sh").args(["-c", &change_script(&[write])]).output();
            assert_eq!(ran.unwrap().status.success(), left == "new");
            assert_eq!(std::fs::read_to_string(&path).unwrap(), left);
            assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 1);
        }
    }
}
