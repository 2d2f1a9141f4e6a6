//! Searching files behind a boundary. A script lists them and rules out what it can; the
//! matching is done here, so that a pattern means the same on every backend.

use std::io;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::Result;
use regex_syntax::hir::literal::{ExtractKind, Extractor};
use tokio_util::sync::CancellationToken;

use super::{ScriptFiles, ScriptRunner, quote, quote_path};
use crate::files::{FileKind, Files, LeftOut, Search, SearchCoverage, SearchHit, search};

/// One archive holds at most this many files, so that their names fit a command line.
const BATCH: usize = 400;

/// A larger file comes by a script, which a stop can interrupt.
const MAX_DIRECT_READ_BYTES: u64 = 16 << 20;

pub fn run<S: ScriptRunner>(
    files: &ScriptFiles<S>,
    search: &Search,
    cancel: &CancellationToken,
    found: &mut dyn FnMut(SearchHit<'_>) -> ControlFlow<()>,
) -> Result<SearchCoverage> {
    let globs = search::globs(search)?;
    let mut scanner = search::LineScanner::new(search)?;
    let out_of_time = || Instant::now() > search.deadline;
    if files.inspect(&search.root)?.kind != FileKind::Directory {
        let _ = match &mut scanner {
            Some(scanner) => scanner.scan(&search.root, files.open(&search.root)?, found)?,
            None => found(SearchHit { path: &search.root, line: None }),
        };
        return Ok(SearchCoverage::default());
    }

    let enter = format!("cd {} || exit", quote_path(&search.root));
    let (listing, mut left_out) = match files
        .scripts
        .direct_access()
        .and_then(|direct_access| direct_access.list(search, cancel))
    {
        Some(listing) => listing,
        None => read_listing(&files.ask(&format!("{enter}\n{}", listing_script(search)))?),
    };
    let mut names: Vec<&Path> = (listing.iter().map(PathBuf::as_path))
        .filter(|name| !globs.matched(search.root.join(name), false).is_ignore())
        .collect();
    names.sort_unstable();
    names.dedup();
    let Some(scanner) = &mut scanner else {
        let _ = names
            .iter()
            .try_for_each(|name| found(SearchHit { path: &search.root.join(name), line: None }));
        return Ok(SearchCoverage { unreadable: 0, out_of_time: out_of_time(), left_out });
    };

    let is_directly_readable = |path: &Path| {
        let entry =
            files.scripts.direct_access().and_then(|direct_access| direct_access.inspect(path));
        entry.is_some_and(|entry| {
            entry.kind == FileKind::File && entry.size <= MAX_DIRECT_READ_BYTES
        })
    };
    let mut unreadable = 0;
    for batch in names.chunks(BATCH).take_while(|_| !out_of_time()) {
        if batch.iter().all(|name| is_directly_readable(&search.root.join(name))) {
            for name in batch.iter().take_while(|_| !out_of_time() && !cancel.is_cancelled()) {
                let path = search.root.join(name);
                match files.open(&path).and_then(|file| scanner.scan(&path, file, found)) {
                    Ok(ControlFlow::Break(())) => {
                        return Ok(SearchCoverage { unreadable, out_of_time: false, left_out });
                    }
                    Ok(ControlFlow::Continue(())) => {}
                    Err(_) => unreadable += 1,
                }
            }
            continue;
        }
        let archive = files.call(&format!("{enter}\n{}", archive_script(batch)))?;
        let mut archive = tar::Archive::new(archive.into_base64_reader(cancel));
        let mut read = 0;
        for entry in archive.entries()?.take_while(|_| !out_of_time()) {
            let entry = entry?;
            let path: PathBuf = search.root.join(entry.path()?).components().collect();
            match scanner.scan(&path, entry, found) {
                Ok(ControlFlow::Break(())) => {
                    return Ok(SearchCoverage { unreadable, out_of_time: false, left_out });
                }
                Ok(ControlFlow::Continue(())) => read += 1,
                Err(error) if cancel.is_cancelled() => return Err(io::Error::into(error)),
                Err(_) => {}
            }
        }
        unreadable += batch.len().saturating_sub(read);
    }
    left_out.binary = scanner.binary;
    Ok(SearchCoverage { unreadable, out_of_time: out_of_time(), left_out })
}

fn read_listing(listing: &[u8]) -> (Vec<PathBuf>, LeftOut) {
    let (mut names, mut left_out) = (Vec::new(), LeftOut::default());
    for line in String::from_utf8_lossy(listing).lines() {
        match line.strip_prefix('/') {
            Some(link) if link.starts_with('/') => {
                left_out.links.push(link[1..].trim_start_matches("./").into())
            }
            Some(name) => left_out.add(name.trim_start_matches("./").into()),
            None => names.push(line.trim_start_matches("./").into()),
        }
    }
    (names, left_out)
}

/// A script that prints these relative paths as a tar archive, in base64.
pub fn archive_script(names: &[&Path]) -> String {
    // Without this, GNU tar reads a backslash in a name as an escape.
    let start = "TAR_OPTIONS='--no-unquote --hard-dereference' tar -chf -";
    let names = names.iter().map(|name| quote(&format!("./{}", name.display())));
    format!("{start} {} 2>/dev/null | base64", names.collect::<Vec<_>>().join(" "))
}

/// Prints the names of the files that may match, a line each, after a slash those that are left
/// out, and after two the links to folders. Git knows best what is ignored.
fn listing_script(search: &Search) -> String {
    if search.entries_only {
        return "find . ! -name . -prune 2>/dev/null; true".into();
    }
    let skipped = if search.hidden { "-name .git" } else { "-name '.?*' ! -name .github" };
    let holds_ascii = search.encoding.is_none_or(|named| named.is_ascii_compatible());
    let filter = match search.pattern.as_deref().filter(|_| holds_ascii).and_then(needles) {
        Some(needles) => format!("xargs -0 -r grep -lF{needles} --"),
        None => {
            r#"xargs -0 -r sh -c 'for f; do [ ! -f "$f" ] || printf "%s\n" "$f"; done' sh"#.into()
        }
    };
    let git = "git -c core.fsmonitor= -c core.quotePath=false ls-files --exclude-standard";
    let (untracked, hidden) = match search.hidden {
        true => (format!("{git} -oz"), String::new()),
        false => (
            format!(
                "{git} -oz . ':(exclude,glob)**/.*' ':(exclude,glob)**/.*/**'; {git} -oz .github"
            ),
            format!("; {git} -o --directory ':(glob)**/.*' ':(glob)**/.*/**' ':(exclude).github'"),
        ),
    };
    let links = r#"while IFS= read -r f; do [ ! -d "$f" ] || printf '//%s\n' "$f"; done"#;
    format!(
        "{{ git check-ignore -q .; if [ $? = 1 ]; \
         then {{ {git} -cz; {untracked}; }} | {filter}; \
           {{ {git} -oi --directory{hidden}; }} | sed 's|^|/|'; \
           {git} -s | grep ^120000 | cut -f2- | {links}; \
         else find . {skipped} -prune -o -type f -print0 | {filter}; \
           find . {skipped} -prune -o -type l -print | {links}; \
           find . {skipped} -prune ! -name .git -print | sed 's|^|/|'; fi; }} 2>/dev/null; true"
    )
}

/// Options for `grep -F`: texts of which every match holds one.
fn needles(pattern: &str) -> Option<String> {
    let syntax = regex_syntax::parse(pattern).ok()?;
    let by_kind = |kind| {
        let literals = Extractor::new().kind(kind).limit_total(64).extract(&syntax);
        let plain =
            |bytes: &[u8]| !bytes.is_empty() && bytes.iter().all(|b| (b' '..=b'~').contains(b));
        let options = literals.literals()?.iter().map(|literal| {
            let text =
                str::from_utf8(literal.as_bytes()).ok().filter(|text| plain(text.as_bytes()))?;
            Some(format!(" -e {}", quote(text)))
        });
        Some((literals.min_literal_len()?, options.collect::<Option<String>>()?))
    };
    let best = [ExtractKind::Prefix, ExtractKind::Suffix].into_iter().filter_map(by_kind).max();
    best.map(|(_, options)| options)
}
