//! What a subagent may delete unasked: files in its own worktree, which nobody else has.

use std::path::Path;

use super::script::Walker;
use super::word::Word;

impl Walker<'_> {
    /// Whether there are some, and each is known to lie there.
    pub fn are_own<'a>(&self, files: impl IntoIterator<Item = &'a Word>) -> bool {
        let mut files = files.into_iter().peekable();
        files.peek().is_some() && files.all(|file| self.is_own(file))
    }

    fn is_own(&self, file: &Word) -> bool {
        let Some((fence, path)) = self.scene.places.fence.as_ref().zip(self.path(&file.text))
        else {
            return false;
        };
        // A wildcard among the folders may stand for a link, and `{}` for whatever `find` turns up.
        let folders = file.text.rsplit_once('/').map_or("", |(folders, _)| folders);
        let plain = file.known_from == 0
            && !file.splits
            && !folders.contains(['*', '?', '['])
            && !file.text.contains("..")
            && !file.text.contains('{');
        let real = path.ancestors().find_map(|there| there.canonicalize().ok());
        plain
            && !self.remote
            && !self.astray
            && real.is_some_and(|real| real.starts_with(&fence.own))
            && !path.starts_with(fence.own.join(Path::new(".git")))
    }
}
