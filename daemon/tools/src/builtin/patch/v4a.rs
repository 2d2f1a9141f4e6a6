//! Reading the V4A patch format.

use anyhow::{Context, Result, bail, ensure};
use hermes_proto::text::one_line;

const MAX_FILES: usize = 200;
const MAX_HUNKS: usize = 1000;

/// The part of a patch that concerns one file.
#[derive(Debug)]
pub struct FileSection {
    pub path: String,
    pub move_to: Option<String>,
    pub action: FileAction,
}

/// What a patch does to one file.
#[derive(Debug)]
pub enum FileAction {
    Add(String),
    Delete,
    Update(Vec<Hunk>),
}

/// One run of changed lines, with the context that locates it.
#[derive(Debug, Default)]
pub struct Hunk {
    /// Lines above the change, outermost first, such as the head of its class and of its method.
    pub anchors: Vec<String>,
    pub lines: Vec<(LineKind, String)>,
    pub at_end: bool,
}

/// Whether a line of a hunk is context, removed or added.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LineKind {
    Keep,
    Remove,
    Add,
}

pub fn parse(patch: &str) -> Result<Vec<FileSection>> {
    let lines: Vec<&str> = patch.trim_start_matches('\u{feff}').lines().collect();
    let is = |line: &str, name| directive(line).is_some_and(|(found, _)| found == name);
    // What stands around the patch, such as a code fence, is no part of it.
    let start = lines.iter().position(|line| is(line, "begin patch")).unwrap_or(0);
    let mut sections = Vec::new();
    let mut ended = false;
    // Empty lines are blank lines of the file only if more of its lines follow.
    let mut blanks = 0;
    for (index, &line) in lines
        .iter()
        .enumerate()
        .filter(|&(index, line)| index >= start || directive(line).is_some())
    {
        let read = match directive(line) {
            Some((name, value)) => {
                (blanks, ended) = (0, name == "end patch");
                read_directive(&name, value, &mut sections)
            }
            None if ended => Ok(()),
            None if line.is_empty() => {
                blanks += 1;
                Ok(())
            }
            None => read_line(line, std::mem::take(&mut blanks), sections.last_mut()),
        };
        read.with_context(|| format!("line {} of the patch, `{}`", index + 1, one_line(line, 80)))?;
    }
    ensure!(
        !sections.is_empty(),
        "the patch has no `*** Update File: PATH`, Add File or Delete File"
    );
    ensure!(sections.len() <= MAX_FILES, "a patch may change {MAX_FILES} files; split it");
    let mut count = 0;
    for section in &mut sections {
        if let FileAction::Update(hunks) = &mut section.action {
            hunks.retain(|hunk| !hunk.lines.is_empty());
            let changes =
                hunks.iter().flat_map(|hunk| &hunk.lines).any(|line| line.0 != LineKind::Keep);
            ensure!(changes || section.move_to.is_some(), "{} has no + or - line", section.path);
            count += hunks.len();
        }
    }
    ensure!(count <= MAX_HUNKS, "a patch may have {MAX_HUNKS} hunks; split it");
    Ok(sections)
}

/// `*** Update File: a` gives `update file` and `a`.
fn directive(line: &str) -> Option<(String, &str)> {
    let rest = line.strip_prefix("***")?;
    let (name, value) = rest.split_once(':').unwrap_or((rest, ""));
    Some((name.trim_matches([' ', '\t', '*']).to_lowercase(), value.trim()))
}

fn read_directive(name: &str, value: &str, sections: &mut Vec<FileSection>) -> Result<()> {
    let path = |text: &str| match text.trim() {
        "" => bail!("the path is missing"),
        path => Ok(path.to_owned()),
    };
    let (from, move_to, action) = match (name, sections.last_mut()) {
        ("begin patch" | "end patch", _) => return Ok(()),
        ("add file", _) => (value, None, FileAction::Add(String::new())),
        ("delete file", _) => (value, None, FileAction::Delete),
        ("update file", _) => (value, None, FileAction::Update(Vec::new())),
        ("move file", _) => {
            let (from, to) = value.split_once("->").context("write `*** Move File: OLD -> NEW`")?;
            (from, Some(path(to)?), FileAction::Update(Vec::new()))
        }
        (
            "move to",
            Some(FileSection { move_to: to @ None, action: FileAction::Update(_), .. }),
        ) => {
            *to = Some(path(value)?);
            return Ok(());
        }
        ("end of file", Some(section)) => {
            if let FileAction::Update(hunks) = &mut section.action
                && let Some(hunk) = hunks.last_mut()
            {
                hunk.at_end = true;
            }
            return Ok(());
        }
        _ => bail!("expected `*** Update File: PATH`, Add File, Delete File or Move File"),
    };
    sections.push(FileSection { path: path(from)?, move_to, action });
    Ok(())
}

/// `blanks` empty lines came before this one.
fn read_line(line: &str, blanks: usize, section: Option<&mut FileSection>) -> Result<()> {
    // A diff's remark that the file ends without a newline, which is kept in any case.
    if line.starts_with("\\ No newline") {
        return Ok(());
    }
    match section.map(|section| &mut section.action) {
        None => bail!("a patch starts with `*** Update File: PATH`, Add File or Delete File"),
        Some(FileAction::Delete) => ensure!(line.starts_with('-'), "Delete File takes no lines"),
        Some(FileAction::Add(content)) if content.is_empty() && line.starts_with("@@") => {}
        Some(FileAction::Add(content)) => {
            let text = line.strip_prefix('+').context("each line of a new file starts with +")?;
            content.extend([&"\n".repeat(blanks), text, "\n"]);
        }
        Some(FileAction::Update(hunks)) => {
            let anchor = line.strip_prefix("@@");
            let over = |hunk: &Hunk| hunk.at_end || (anchor.is_some() && !hunk.lines.is_empty());
            let mut hunk = hunks.pop_if(|hunk| !over(hunk)).unwrap_or_default();
            if let Some(anchor) = anchor {
                let anchor = anchor.trim().trim_end_matches("@@").trim();
                hunk.anchors.extend((!anchor.is_empty()).then(|| anchor.to_owned()));
            } else {
                let (mark, text) = match line.split_at_checked(1) {
                    Some(("+", text)) => (LineKind::Add, text),
                    Some(("-", text)) => (LineKind::Remove, text),
                    Some((" ", text)) => (LineKind::Keep, text),
                    // The leading space was forgotten. If the line is not in the file, that shows.
                    _ => (LineKind::Keep, line),
                };
                let blanks = if hunk.lines.is_empty() { 0 } else { blanks };
                hunk.lines.extend(std::iter::repeat_n((LineKind::Keep, String::new()), blanks));
                hunk.lines.push((mark, text.to_owned()));
            }
            hunks.push(hunk);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fenced_patch_with_crlf_and_every_kind_of_section_is_read() {
        let patch = "```\n*** Begin Patch\n*** Add File: a\n+1\n\n+2\n\n*** Delete File: b\n\
            *** Move File: c -> d\n*** Update File: e\n*** Move to: f\n*** End Patch\n```\n";
        let sections = parse(&patch.replace('\n', "\r\n")).unwrap();
        let moves: Vec<_> =
            sections.iter().map(|s| (s.path.as_str(), s.move_to.as_deref())).collect();
        assert_eq!(moves, [("a", None), ("b", None), ("c", Some("d")), ("e", Some("f"))]);
        assert!(matches!(&sections[0].action, FileAction::Add(content) if content == "1\n\n2\n"));
    }

    #[test]
    fn a_malformed_patch_is_refused_with_its_line() {
        for (patch, expected) in [
            ("", "the patch has no"),
            ("--- a/x\n+++ b/x\n", "line 1 of the patch, `--- a/x`: a patch starts with"),
            ("*** Add File: a\nplain\n", "line 2 of the patch, `plain`: each line"),
            ("*** Update File:\n", "the path is missing"),
            ("*** Update File: a\n context\n", "a has no + or - line"),
            ("*** Rename File: a\n", "expected `*** Update File"),
        ] {
            let error = format!("{:#}", parse(patch).unwrap_err());
            assert!(error.contains(expected), "{error}");
        }
    }
}
