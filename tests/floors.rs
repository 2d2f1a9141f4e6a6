//! The shape of the code: each floor of the daemon imports only from those below it.

use std::fs;
use std::path::{Path, PathBuf};

/// From the top down. Modules on one floor know nothing of each other. Those that are not listed are
/// the small shared parts at the very bottom, which may import only each other.
const FLOORS: &[&[&str]] =
    &[&["lib"], &["lifecycle"], &["frontends"], &["api"], &["session"], &["agent"]];

fn floor(module: &str) -> usize {
    FLOORS.iter().position(|floor| floor.contains(&module)).unwrap_or(FLOORS.len())
}

fn sources(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let files = paths.flat_map(|path| if path.is_dir() { sources(&path) } else { vec![path] });
    files.filter(|path| path.extension().is_some_and(|extension| extension == "rs")).collect()
}

/// The top-level modules that a source names, by `crate::` or by as many `super::` as lead there.
fn imports(source: &str, depth: usize) -> Vec<&str> {
    let source = source.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let roots = ["crate::".to_owned(), "super::".repeat(depth)];
    let paths =
        roots.iter().flat_map(|root| source.split(root.as_str()).skip(1).collect::<Vec<_>>());
    let lists = paths.flat_map(|path| match path.strip_prefix('{') {
        Some(list) => list.split(';').next().unwrap().split(',').collect(),
        None => vec![path],
    });
    lists
        .map(|path| path.trim().split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap())
        .collect()
}

fn may_import(from: &str, to: &str) -> bool {
    from == to || floor(to) > floor(from) || floor(to) == FLOORS.len()
}

#[test]
fn no_floor_imports_from_above_or_beside_it() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("daemon/src");
    let (mut offences, mut seen) = (Vec::new(), 0);
    for path in sources(&root) {
        let module = path.strip_prefix(&root).unwrap().with_extension("");
        let parts = Vec::from_iter(
            module.iter().flat_map(|part| part.to_str()).filter(|&part| part != "mod"),
        );
        for import in imports(&fs::read_to_string(&path).unwrap(), parts.len()) {
            seen += 1;
            if !may_import(parts[0], import) {
                offences.push(format!("{} imports {import}", path.display()));
            }
        }
    }
    assert!(seen > 100, "the imports were not found");
    assert!(offences.is_empty(), "see docs/architecture.md:\n{}", offences.join("\n"));
}

#[test]
fn an_import_from_above_is_found_however_it_is_written() {
    for source in
        ["use crate::session::Tree;", "use crate::{sync, session};", "super::super::session::f()"]
    {
        assert!(imports(source, 2).iter().any(|import| !may_import("model", import)), "{source}");
    }
    assert!(!may_import("model", "journal") && !may_import("sync", "model"));
}

#[test]
fn the_client_has_no_sql_and_no_model() {
    let manifest = fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/client/Cargo.toml"));
    let manifest = manifest.unwrap();
    for name in ["rusqlite", "reqwest", "hermes-daemon"] {
        assert!(!manifest.contains(name), "the client depends on {name}");
    }
}
