//! Which files are a subagent's own, which it may delete unasked, and which it is kept from.

use std::path::Path;

use super::script::Walker;
use super::word::Word;

impl Walker<'_> {
    /// Whether there are some, and each is known to lie there.
    pub fn are_own<'a>(&self, files: impl IntoIterator<Item = &'a Word>) -> bool {
        let mut files = files.into_iter().peekable();
        files.peek().is_some() && files.all(|file| self.is_own(file))
    }

    /// Also if a link leads there. With `follows`, the path's last part may be that link.
    pub fn is_fenced_off(&self, path: &Path, follows: bool) -> bool {
        let Some(bounds) = self.scene.places.bounds.as_ref().filter(|_| !self.remote) else {
            return false;
        };
        let real =
            |above: &Path| Some(above.canonicalize().ok()?.join(path.strip_prefix(above).ok()?));
        let real = || path.ancestors().skip(usize::from(!follows)).find_map(real);
        bounds.keeps_from(path) || real().is_some_and(|real| bounds.keeps_from(&real))
    }

    fn is_own(&self, file: &Word) -> bool {
        let Some((bounds, path)) = self.scene.places.bounds.as_ref().zip(self.path(&file.text))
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
            && real.is_some_and(|real| real.starts_with(&bounds.own))
            && !path.starts_with(bounds.own.join(Path::new(".git")))
    }
}
