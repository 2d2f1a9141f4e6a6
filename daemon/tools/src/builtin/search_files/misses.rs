//! What a search says besides its results: what it left out, and where else a name may be.

use std::ops::ControlFlow;
use std::path::Path;
use std::time::{Duration, Instant};

use hermes_backend::files::{Files, LeftOut, Search};
use tokio_util::sync::CancellationToken;

use crate::files::near_names::{folded, spelled};
use crate::files::search_cost;

const MAX_NAMED: usize = 3;
const TIMEOUT: Duration = Duration::from_secs(3);

/// `root` is the folder that was searched, as results name it.
pub fn left_out(left_out: &LeftOut, root: &Path) -> Option<String> {
    let LeftOut { first, count, links, binary } = left_out;
    let names = first.iter().map(|name| root.join(name).display().to_string());
    let names = Vec::from_iter(names).join(", ");
    let more = (*count > first.len()).then(|| format!(" and {} more", count - first.len()));
    let parts = [
        (*count > 0).then(|| {
            format!("ignored or hidden, unless given as path: {names}{}", more.unwrap_or_default())
        }),
        (!links.is_empty()).then(|| {
            let names = links.iter().take(MAX_NAMED).map(|it| root.join(it).display().to_string());
            let more =
                (links.len() > MAX_NAMED).then(|| format!(" and {} more", links.len() - MAX_NAMED));
            let names = Vec::from_iter(names).join(", ") + &more.unwrap_or_default();
            format!("links to folders, unless given as path: {names}")
        }),
        (*binary > 0).then(|| format!("binary files: {binary}")),
    ];
    parts.into_iter().flatten().reduce(|all, next| all + "; " + &next)
}

/// A search by name that has found nothing.
pub struct NameMiss<'a> {
    pub files: &'a dyn Files,
    pub search: &'a Search,
    pub cancel: &'a CancellationToken,
    pub cwd: &'a Path,
}

impl NameMiss<'_> {
    /// Small models take `target: files` to mean a search within files.
    pub fn hint(&self, pattern: &str) -> Option<String> {
        let text = pattern.trim().trim_start_matches("**/").trim_matches('*');
        if text.is_empty() {
            return None;
        }
        let wanted = folded(text);
        let (similar, _) = self.find(None, |name| folded(name).contains(&wanted))?;
        if !similar.is_empty() {
            let names = Vec::from_iter(similar.iter().map(|name| spelled(name, text))).join(", ");
            return Some(format!("No name matches exactly; did you mean {names}?"));
        }
        // An extension, as in `*.py`, is no text that anyone looks for.
        if pattern.contains("*.") {
            return None;
        }
        let literal = regex_syntax::escape(text);
        let is_regex =
            regex_syntax::parse(text).is_ok_and(|it| it.properties().minimum_len() > Some(0));
        let regex = if is_regex && literal != text { format!("{literal}|{text}") } else { literal };
        search_cost::check(Some(&regex), None).ok()?;
        match self.find(Some(regex), |_| true)? {
            (holders, _) if !holders.is_empty() => Some(format!(
                "No searched file has such a name, but the text occurs in the contents of {}. Search with \
                 target=content to see it.",
                holders.join(", ")
            )),
            (_, true) => {
                Some("No searched file has such a name, or that text in its contents.".into())
            }
            (_, false) => None,
        }
    }

    /// The first few files, and whether there was time to look at all.
    fn find(
        &self,
        pattern: Option<String>,
        takes: impl Fn(&str) -> bool,
    ) -> Option<(Vec<String>, bool)> {
        let deadline = Instant::now() + TIMEOUT;
        let search = Search { pattern, glob: None, deadline, ..self.search.clone() };
        let mut names = Vec::new();
        let coverage = self.files.search(&search, self.cancel, &mut |found| {
            let name = found.path.strip_prefix(self.cwd).unwrap_or(found.path).to_string_lossy();
            let below = found.path.strip_prefix(&search.root).unwrap_or(found.path);
            names.extend(takes(&below.to_string_lossy()).then(|| name.into_owned()));
            if names.len() < MAX_NAMED { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        });
        Some((names, !coverage.ok()?.out_of_time))
    }
}
