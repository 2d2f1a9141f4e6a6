//! Searching local files, in this process.

use std::fs::File;
use std::io::{self, Read};
use std::ops::ControlFlow;
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result};
use grep_matcher::Matcher;
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::{BinaryDetection, Searcher, SearcherBuilder, Sink, SinkContext, SinkMatch};
use ignore::overrides::{Override, OverrideBuilder};
use tokio_util::sync::CancellationToken;

use super::local::{open, resolve};
use super::protected_files::ProtectedFiles;
use super::walk::Walk;
use super::{MatchedLine, Search, SearchCoverage, SearchHit};

/// A file with a longer line is searched up to it.
const MAX_LINE_BYTES: usize = 16 << 20;

pub fn run(
    search: &Search,
    protected_files: &ProtectedFiles,
    cancel: &CancellationToken,
    found: &mut dyn FnMut(SearchHit<'_>) -> ControlFlow<()>,
) -> Result<SearchCoverage> {
    let mut scanner = LineScanner::new(search)?;
    let interrupted = || cancel.is_cancelled() || Instant::now() > search.deadline;
    let mut search_file = |path: &Path| -> io::Result<ControlFlow<()>> {
        let Some(scanner) = &mut scanner else { return Ok(found(SearchHit { path, line: None })) };
        let real = if path.is_symlink() { &resolve(path)? } else { path };
        let file = Interruptible { file: open(real, protected_files)?, interrupted: &interrupted };
        scanner.scan(path, file, found)
    };

    let (mut unreadable, mut coverage) = (0, SearchCoverage::default());
    if search.root.is_dir() {
        let mut visit = |path: &Path| {
            search_file(path).unwrap_or_else(|_| {
                unreadable += 1;
                ControlFlow::Continue(())
            })
        };
        coverage = Walk::run(protected_files, search, &interrupted, &mut visit)?;
    } else {
        let _ = search_file(&search.root)
            .with_context(|| format!("cannot search {}", search.root.display()))?;
    }
    coverage.unreadable += unreadable;
    coverage.left_out.binary = scanner.map_or(0, |scanner| scanner.binary);
    Ok(SearchCoverage { out_of_time: Instant::now() > search.deadline, ..coverage })
}

pub fn globs(search: &Search) -> Result<Override> {
    let mut globs = OverrideBuilder::new(&search.root);
    if let Some(glob) = &search.glob {
        globs.add(glob).context("the glob is not valid")?;
    }
    globs.build().context("the glob is not valid")
}

/// Finds the matching lines in a file's content, wherever that comes from.
pub struct LineScanner<'a> {
    search: &'a Search,
    matcher: RegexMatcher,
    searcher: Searcher,
    /// How many files it has given up on as binary.
    pub binary: usize,
}

impl<'a> LineScanner<'a> {
    /// Returns `None` for a search by name.
    pub fn new(search: &'a Search) -> Result<Option<Self>> {
        let Some(pattern) = &search.pattern else { return Ok(None) };
        let encoding = search.encoding.map(|named| grep_searcher::Encoding::new(named.name()));
        let searcher = SearcherBuilder::new()
            .encoding(encoding.transpose()?)
            .binary_detection(BinaryDetection::quit(0))
            .heap_limit(Some(MAX_LINE_BYTES))
            .before_context(search.context)
            .after_context(search.context)
            .build();
        Ok(Some(Self { search, matcher: matcher(pattern)?, searcher, binary: 0 }))
    }

    pub fn scan(
        &mut self,
        path: &Path,
        content: impl Read,
        found: &mut dyn FnMut(SearchHit<'_>) -> ControlFlow<()>,
    ) -> io::Result<ControlFlow<()>> {
        let Self { search, matcher, searcher, binary } = self;
        let mut lines =
            LineSink { search, path, matcher, found, binary, flow: ControlFlow::Continue(()) };
        searcher.search_reader(&*matcher, content, &mut lines).map_err(|error| {
            // The searcher has no kind of error for this.
            match error.to_string().contains("allocation limit") {
                true => {
                    io::Error::other("it has a line of over 16 MiB; try `grep -o` in the terminal")
                }
                false => error,
            }
        })?;
        Ok(lines.flow)
    }
}

fn matcher(pattern: &str) -> Result<RegexMatcher> {
    RegexMatcherBuilder::new()
        .multi_line(true)
        .crlf(true)
        .line_terminator(Some(b'\n'))
        .size_limit(10 << 20)
        .dfa_size_limit(10 << 20)
        .build(pattern)
        .map_err(|error| match error.kind() {
            grep_regex::ErrorKind::NotAllowed(_) => anyhow::anyhow!(
                "`pattern` cannot match a line end; search for one of the lines, and give `context` \
                 to see those around it"
            ),
            _ => anyhow::Error::new(error).context(
                "`pattern` is not a regular expression; put a backslash before ( [ { * or +, or use \
                 target=files for a glob",
            ),
        })
}

/// A file that ends early once interrupted, so that a huge one cannot delay a stop.
struct Interruptible<'a> {
    file: File,
    interrupted: &'a dyn Fn() -> bool,
}

impl Read for Interruptible<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if (self.interrupted)() { Ok(0) } else { self.file.read(buffer) }
    }
}

struct LineSink<'a> {
    search: &'a Search,
    path: &'a Path,
    matcher: &'a RegexMatcher,
    found: &'a mut dyn FnMut(SearchHit<'_>) -> ControlFlow<()>,
    binary: &'a mut usize,
    flow: ControlFlow<()>,
}

impl LineSink<'_> {
    fn report(&mut self, number: Option<u64>, text: &[u8], match_at: Option<usize>) -> bool {
        let line = MatchedLine { number: number.unwrap_or_default(), text, match_at };
        self.flow = (self.found)(SearchHit { path: self.path, line: Some(line) });
        self.flow.is_continue()
    }
}

impl Sink for LineSink<'_> {
    type Error = io::Error;

    fn matched(&mut self, _: &Searcher, line: &SinkMatch<'_>) -> io::Result<bool> {
        let at = self.matcher.find(line.bytes()).ok().flatten().map_or(0, |found| found.start());
        Ok(self.report(line.line_number(), line.bytes(), Some(at)) && !self.search.first_match_only)
    }

    fn binary_data(&mut self, _: &Searcher, _: u64) -> io::Result<bool> {
        *self.binary += 1;
        Ok(false)
    }

    fn context(&mut self, _: &Searcher, line: &SinkContext<'_>) -> io::Result<bool> {
        Ok(self.report(line.line_number(), line.bytes(), None))
    }
}
