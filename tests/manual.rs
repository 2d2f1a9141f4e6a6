//! The manual: its references are what the code says, its commands work, and its links lead somewhere.

mod commands;
mod config;
mod guides;
mod links;
mod providers;
mod rpc;

use std::fs;
use std::path::{Path, PathBuf};

const UPDATE: &str = "HERMES_UPDATE_SNAPSHOT=1 cargo test --test integration reference";

fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// The Markdown files directly in a folder of the repository.
fn pages_in(folder: &str) -> Vec<PathBuf> {
    let paths = fs::read_dir(repository().join(folder)).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|it| it == "md")).collect()
}

/// Fails unless `docs/reference/NAME.md` holds `body`, under a line that names its `source`.
#[track_caller]
fn assert_current(name: &str, source: &str, body: &str) {
    let path = repository().join(format!("docs/reference/{name}.md"));
    let page =
        format!("This page is generated from {source}. Do not edit it; run `{UPDATE}`.\n\n{body}");
    if std::env::var_os("HERMES_UPDATE_SNAPSHOT").is_some() {
        // The test of links reads the page meanwhile, so it is replaced in one step.
        let draft = path.with_extension("tmp");
        fs::write(&draft, &page).unwrap();
        fs::rename(draft, &path).unwrap();
    }
    let saved = fs::read_to_string(&path).unwrap_or_default();
    let difference = page.lines().zip(saved.lines()).find(|(new, old)| new != old);
    assert!(page == saved, "{} is out of date at {difference:?}. Run `{UPDATE}`.", path.display());
}

/// A Markdown table with an empty line before it, or nothing if it has no rows.
fn table<const N: usize>(head: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let cell = |text: String| Vec::from_iter(text.split_whitespace()).join(" ").replace('|', "\\|");
    let rows = rows.into_iter().map(|row| format!("| {} |\n", row.map(cell).join(" | ")));
    match String::from_iter(rows) {
        rows if rows.is_empty() => rows,
        rows => format!("\n| {} |\n|{}\n{rows}", head.join(" | "), "---|".repeat(N)),
    }
}

/// Each name as code, with commas between.
fn codes(names: impl IntoIterator<Item = impl std::fmt::Display>) -> String {
    Vec::from_iter(names.into_iter().map(|name| format!("`{name}`"))).join(", ")
}
