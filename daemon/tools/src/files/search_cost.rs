//! Caps on a search's pattern and glob. Matching costs the text's length times the pattern's, with
//! its repeats written out, and compiling a glob recurses once for each level of its braces.

use anyhow::{Result, ensure};
use regex_syntax::hir::{Hir, HirKind};

const MAX_PATTERN_BYTES: usize = 16 << 10;
const MAX_GLOB_BYTES: usize = 1024;
const MAX_POSITIONS: u64 = 16 << 10;

pub fn check(pattern: Option<&str>, glob: Option<&str>) -> Result<()> {
    ensure!(
        glob.is_none_or(|glob| glob.len() <= MAX_GLOB_BYTES),
        "the glob is over {MAX_GLOB_BYTES} bytes"
    );
    let Some(pattern) = pattern else { return Ok(()) };
    ensure!(
        pattern.len() <= MAX_PATTERN_BYTES,
        "`pattern` is over 16 KiB; search for a part of it"
    );
    // The search itself says what is wrong with one that does not parse.
    let parsed = regex_syntax::ParserBuilder::new().utf8(false).build().parse(pattern);
    ensure!(
        parsed.map_or(0, |parsed| positions(&parsed)) <= MAX_POSITIONS,
        "`pattern` repeats too much; use smaller counts, or * and +"
    );
    Ok(())
}

fn positions(pattern: &Hir) -> u64 {
    let inner = pattern.kind().subs().iter().map(positions).fold(0, u64::saturating_add);
    match pattern.kind() {
        HirKind::Literal(literal) => literal.0.len() as u64,
        HirKind::Repetition(repeat) => {
            inner.saturating_mul(repeat.max.unwrap_or(repeat.min).max(1).into())
        }
        _ => inner.max(1),
    }
}
