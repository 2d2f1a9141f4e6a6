//! Keeping a list of changed files short, without leaving any out.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

/// The most files that an entry, an event or a report lists.
pub const MAX_FILES: usize = 1000;

/// At most `most` of the absolute paths. Past that, a folder with a slash at its end stands for all
/// in it, the deepest and fullest folders first.
pub fn shortened(paths: impl IntoIterator<Item = impl AsRef<Path>>, most: usize) -> Vec<String> {
    let mut paths =
        BTreeSet::from_iter(paths.into_iter().map(|path| path.as_ref().display().to_string()));
    let depths = paths.iter().map(|path| Path::new(path).iter().count());
    for depth in (1..depths.max().unwrap_or(0)).rev() {
        if paths.len() <= most {
            break;
        }
        let mut folders = BTreeMap::<String, Vec<String>>::new();
        for path in paths.iter().filter(|path| Path::new(path).iter().count() > depth) {
            let folder = std::path::PathBuf::from_iter(Path::new(path).iter().take(depth)).join("");
            folders.entry(folder.display().to_string()).or_default().push(path.clone());
        }
        let mut folders = Vec::from_iter(folders.into_iter().filter(|(_, inner)| inner.len() > 1));
        folders.sort_by_key(|(_, inner)| inner.len());
        while paths.len() > most
            && let Some((folder, inner)) = folders.pop()
        {
            inner.iter().for_each(|path| _ = paths.remove(path));
            paths.insert(folder);
        }
    }
    paths.into_iter().collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_fullest_folder_stands_for_its_files_and_the_others_stay() {
        let many = (0..50).map(|n| format!("/p/venv/{}/{n}", n % 5));
        let paths =
            Vec::from_iter(many.chain(["/p/a".into(), "/p/src/b".into(), "/p/src/c".into()]));
        assert_eq!(super::shortened(&paths, 4), ["/p/a", "/p/src/b", "/p/src/c", "/p/venv/"]);
        assert_eq!(super::shortened(&paths, 53).len(), 53);
    }
}
