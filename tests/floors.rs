//! The rules on the shape of the code that the compiler does not check by itself.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

/// The modules of `daemon/src` from the top down. Each may import only from those below it.
const FLOORS: [&str; 6] = ["lib", "lifecycle", "frontends", "api", "session", "agent"];

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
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

/// A frontend may import only from the floor right below it, the API.
fn may_import(from: &str, to: &str) -> bool {
    let floor = |module| FLOORS.iter().position(|floor| *floor == module);
    let from_floor = floor(from).unwrap_or_else(|| panic!("daemon/src/{from} is on no floor"));
    floor(to).is_none_or(|to_floor| match from {
        "frontends" => to == from || to == "api",
        _ => to_floor >= from_floor,
    })
}

/// What the crate in `folder` depends on, directly or through other crates of this workspace.
fn dependencies(folder: &str) -> BTreeSet<String> {
    let workspace = fs::read_to_string(root().join("Cargo.toml")).unwrap();
    let manifest = fs::read_to_string(root().join(folder).join("Cargo.toml")).unwrap();
    let section = manifest.split("\n[dependencies]\n").nth(1).unwrap().split("\n[").next().unwrap();
    let mut all = BTreeSet::new();
    for line in section.lines().filter(|line| !line.contains("optional = true")) {
        let name = line.split(['.', ' ']).next().unwrap();
        if name.starts_with("hermes-") {
            let entry = workspace.lines().find(|it| it.starts_with(&format!("{name} = ")));
            let path = entry.unwrap().split("path = \"").nth(1).unwrap().split('"').next().unwrap();
            all.extend(dependencies(path));
        }
        // The transport of `hermes-proto` is what needs its optional tokio.
        all.extend(line.contains("\"transport\"").then(|| "tokio".to_owned()));
        all.insert(name.to_owned());
    }
    all
}

#[test]
fn no_floor_imports_from_above_it_and_frontends_only_from_the_api() {
    let root = root().join("daemon/src");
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
    assert!(seen > 30, "the imports were not found");
    assert!(offences.is_empty(), "see docs/architecture.md:\n{}", offences.join("\n"));
}

#[test]
fn a_forbidden_import_is_found_however_it_is_written() {
    for source in
        ["use crate::session::Tree;", "use crate::{api, session};", "super::super::session::f()"]
    {
        for from in ["agent", "frontends"] {
            assert!(imports(source, 2).iter().any(|import| !may_import(from, import)), "{source}");
        }
    }
}

#[test]
fn no_frontend_names_the_journal() {
    for path in sources(&root().join("daemon/src/frontends")) {
        let source = fs::read_to_string(&path).unwrap();
        for name in ["hermes_journal", "Journal", ".journal"] {
            assert!(!source.contains(name), "{} names {name}; call the API", path.display());
        }
    }
}

#[test]
fn no_crate_depends_on_what_it_must_not_know() {
    let rules: [(&str, &[&str]); 5] = [
        ("daemon/core", &["tokio", "rusqlite"]),
        ("client", &["rusqlite", "reqwest", "hermes-model", "hermes-daemon"]),
        ("daemon/model", &["hermes-backend", "hermes-journal"]),
        ("daemon/backend", &["hermes-model", "hermes-journal"]),
        ("daemon/journal", &["hermes-model", "hermes-backend"]),
    ];
    for (folder, forbidden) in rules {
        let found = dependencies(folder);
        assert!(found.contains("hermes-proto"), "the dependencies of {folder} were not found");
        for name in forbidden {
            assert!(!found.contains(*name), "{folder} depends on {name}");
        }
    }
}
