//! Which files are a subagent's own, which it may delete unasked, and which it is kept from.

use std::path::Path;

use super::script::Analyzer;
use super::word::Word;

impl Analyzer<'_> {
    /// Whether there are files, and each is known to lie in the agent's worktree.
    pub fn are_own<'a>(&self, files: impl IntoIterator<Item = &'a Word>) -> bool {
        let mut files = files.into_iter().peekable();
        files.peek().is_some() && files.all(|file| self.is_own(file))
    }

    /// Whether the path lies in the user's own tree, or a link leads there. With `follows`, its last
    /// part may be that link.
    pub fn is_outside_worktree(&self, path: &Path, follows: bool) -> bool {
        let Some(bounds) = self.context.protected.bounds.as_ref().filter(|_| !self.remote) else {
            return false;
        };
        let real =
            |above: &Path| Some(above.canonicalize().ok()?.join(path.strip_prefix(above).ok()?));
        let real = || path.ancestors().skip(usize::from(!follows)).find_map(real);
        bounds.is_off_limits(path) || real().is_some_and(|real| bounds.is_off_limits(&real))
    }

    fn is_own(&self, file: &Word) -> bool {
        let Some((bounds, path)) =
            self.context.protected.bounds.as_ref().zip(self.path(&file.text))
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
            && !self.paths_may_mislead
            && real.is_some_and(|real| real.starts_with(&bounds.own))
            && !path.starts_with(bounds.own.join(Path::new(".git")))
    }
}
