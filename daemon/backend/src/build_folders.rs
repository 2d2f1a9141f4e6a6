//! The variables with which builds and tests run where the project and the home are read-only.

use std::path::Path;

use hermes_proto::env::Env;

/// Each names a place without which its tool fails, and the name that it gets there.
const PLACES: [(&str, &str); 7] = [
    ("CARGO_TARGET_DIR", "cargo-target"),
    ("GOCACHE", "go-cache"),
    ("npm_config_cache", "npm-cache"),
    ("UV_CACHE_DIR", "uv-cache"),
    ("RUFF_CACHE_DIR", "ruff-cache"),
    ("MYPY_CACHE_DIR", "mypy-cache"),
    ("COVERAGE_FILE", "coverage"),
];

/// Has them write under `writable`. What an agent exports goes on top of this.
pub fn redirect(env: &mut Env, writable: &Path) {
    for (variable, name) in PLACES {
        env.insert(variable.into(), writable.join(name).to_string_lossy().into());
    }
}
