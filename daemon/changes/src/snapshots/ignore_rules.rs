//! Which files git ignores, and which folders hold only what a tool can make again.

use std::collections::HashMap;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use hermes_sys::sync::lock;
use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::listing::FileStamp;
use crate::disk;

const MAX_RULES_BYTES: u64 = 1 << 20;
const CACHE_NAMES: [&str; 5] = ["node_modules", "__pycache__", ".tox", ".gradle", ".next"];
/// A folder that holds one of these is a cache or a Python environment.
const CACHE_MARKS: [&str; 2] = ["CACHEDIR.TAG", "pyvenv.cfg"];

/// The rules in force in one folder: its own, and then those of the folders above it.
#[derive(Clone, Default)]
pub struct IgnoreRules(Option<Arc<(Arc<Gitignore>, IgnoreRules)>>);

/// Files of rules that have been compiled, by their paths.
#[derive(Default)]
pub struct CompiledRules(Mutex<HashMap<PathBuf, (FileStamp, Arc<Gitignore>)>>);

pub fn is_cache(folder: &Path) -> bool {
    CACHE_NAMES.iter().any(|name| folder.ends_with(name))
        || CACHE_MARKS.iter().any(|mark| folder.join(mark).exists())
}

impl IgnoreRules {
    pub fn ignore(&self, path: &Path, is_folder: bool) -> bool {
        let levels = std::iter::successors(self.0.as_ref(), |level| level.1.0.as_ref());
        let mut verdicts = levels.map(|level| level.0.matched(path, is_folder));
        verdicts.find(|verdict| !verdict.is_none()).is_some_and(|verdict| verdict.is_ignore())
    }
}

impl CompiledRules {
    /// Returns `above`, overridden by the rules in `file`, which apply from `folder` down.
    pub fn extend(&self, above: &IgnoreRules, folder: &Path, file: &Path) -> IgnoreRules {
        let Ok(stamp) = file.symlink_metadata().map(|metadata| FileStamp::of(&metadata)) else {
            return above.clone();
        };
        let known = lock(&self.0).get(file).filter(|known| known.0 == stamp).cloned();
        let rules = known.map(|known| known.1).unwrap_or_else(|| {
            let rules = Arc::new(compile(folder, file));
            lock(&self.0).insert(file.into(), (stamp, rules.clone()));
            rules
        });
        IgnoreRules(Some(Arc::new((rules, above.clone()))))
    }
}

/// Rules that cannot be read ignore nothing, which only makes the snapshot larger.
fn compile(folder: &Path, file: &Path) -> Gitignore {
    let (mut bytes, mut builder) = (Vec::new(), GitignoreBuilder::new(folder));
    let _ = disk::open(file).and_then(|file| file.take(MAX_RULES_BYTES).read_to_end(&mut bytes));
    for line in encoding_rs::UTF_8.decode(&bytes).0.lines() {
        let _ = builder.add_line(None, line);
    }
    builder.build().unwrap_or_else(|_| Gitignore::empty())
}
