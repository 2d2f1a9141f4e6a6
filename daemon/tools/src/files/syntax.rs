//! Whether an edit has broken the syntax of a file. Only an error that the edit brought counts,
//! since a grammar may not know all of its language.

mod gaps;
mod grammars;
mod python;

use std::path::Path;

use serde::de::IgnoredAny;

use self::grammars::Grammar;
use super::draft::DraftEdit;
use super::encoding;

const MAX_BYTES: usize = 1 << 20;
const MAX_REPORTED: usize = 3;
/// JSON in files and folders whose names start like this may have comments.
const JSON_WITH_COMMENTS: [&str; 7] =
    ["tsconfig", "jsconfig", ".vscode", ".devcontainer", "devcontainer", ".eslintrc", ".zed"];

/// A place at which a text does not parse.
struct SyntaxError {
    /// From 1.
    line: usize,
    cause: String,
}

#[derive(Clone, Copy)]
enum Language {
    Json,
    JsonWithComments,
    Yaml,
    Toml,
    Code(Grammar),
}

/// What to tell the model of the files that these edits have broken.
pub fn report(edits: &[DraftEdit]) -> Option<String> {
    let deadline = grammars::deadline();
    let broken = edits.iter().filter_map(|edit| {
        let text = |bytes: &[u8]| {
            (bytes.len() <= MAX_BYTES).then(|| encoding::display(bytes, edit.encoding))
        };
        let new = text(edit.new.as_deref()?)?;
        let language = Language::of(&edit.path, &new)?;
        let errors = Some(language.errors(&new, deadline)?).filter(|all| !all.is_empty())?;
        let source = edits.iter().find(|it| Some(&it.path) == edit.moved_from.as_ref());
        let old = text(source.unwrap_or(edit).old.as_deref().unwrap_or_default())?;
        let known = language.errors(&old, deadline).filter(|known| known.len() < errors.len())?;
        let line_of = |text: &str, error: &SyntaxError| {
            text.lines().nth(error.line.saturating_sub(1)).map(String::from)
        };
        let known = Vec::from_iter(known.iter().map(|error| line_of(&old, error)));
        let error = errors.iter().find(|error| !known.contains(&line_of(&new, error)))?;
        let line = error.line.min(new.lines().count());
        Some(format!("{}:{line}: {}.", edit.path.display(), error.cause))
    });
    let places = Vec::from_iter(broken.take(MAX_REPORTED)).join(" ");
    (!places.is_empty())
        .then(|| format!("{places} The edit was made; check it, and fix it if it is wrong."))
}

impl Language {
    fn of(path: &Path, text: &str) -> Option<Self> {
        let has_comments = |part: &std::ffi::OsStr| {
            JSON_WITH_COMMENTS.iter().any(|name| part.to_string_lossy().starts_with(name))
        };
        let is_template =
            |line: &str| ["{{", "{%"].iter().any(|it| line.trim_start().starts_with(it));
        Some(match path.extension().unwrap_or_default().to_str()? {
            // With its comments and last commas, such a file is a JavaScript value.
            "json" if path.iter().any(has_comments) => Self::JsonWithComments,
            "jsonc" => Self::JsonWithComments,
            "json" | "ipynb" | "geojson" | "webmanifest" => Self::Json,
            "yaml" | "yml" if text.lines().any(is_template) => return None,
            "yaml" | "yml" => Self::Yaml,
            "toml" => Self::Toml,
            extension => Self::Code(Grammar::of(extension, text)?),
        })
    }

    /// None if parsing took too long.
    fn errors(self, text: &str, deadline: std::time::Instant) -> Option<Vec<SyntaxError>> {
        let error = match self {
            _ if text.trim().is_empty() => None,
            Self::Code(grammar) => return grammar.errors(text, deadline),
            Self::JsonWithComments => return Grammar::Tsx.errors(&format!("({text}\n)"), deadline),
            Self::Json => serde_json::from_str::<IgnoredAny>(text)
                .err()
                .map(|error| SyntaxError { line: error.line(), cause: error.to_string() }),
            Self::Yaml => serde_saphyr::granit_parser::Parser::new_from_str(text)
                .find_map(Result::err)
                .map(|error| SyntaxError { line: error.marker().line(), cause: error.info() }),
            Self::Toml => toml::de::DeTable::parse(text).err().map(|error| {
                let before = hermes_proto::text::head(text, error.span().map_or(0, |at| at.start));
                SyntaxError {
                    line: 1 + before.matches('\n').count(),
                    cause: error.message().into(),
                }
            }),
        };
        Some(Vec::from_iter(error))
    }
}
