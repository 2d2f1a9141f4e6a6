//! Packs the relocations of a release build, where the system can load them.

use std::env::var;
use std::process::Command;

/// The first glibc that loads packed relocations.
const GLIBC: (u32, u32) = (2, 36);

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if var("PROFILE").as_deref() != Ok("release") || !has_usual_linker() {
        return;
    }
    // Unpacked, they are megabytes that the loader walks at every start.
    if glibc().is_some_and(|version| version >= GLIBC) {
        println!("cargo::rustc-link-arg-bins=-Wl,-z,pack-relative-relocs");
    }
}

/// GNU ld and lld take this option; one that somebody chose, such as mold, may not.
fn has_usual_linker() -> bool {
    let flags = var("CARGO_ENCODED_RUSTFLAGS").unwrap_or_default();
    var("HOST") == var("TARGET") && var("RUSTC_LINKER").is_err() && !flags.contains("link")
}

fn glibc() -> Option<(u32, u32)> {
    let output = Command::new("getconf").arg("GNU_LIBC_VERSION").output().ok()?;
    let text = String::from_utf8(output.stdout).ok()?;
    let mut numbers = text.trim().strip_prefix("glibc ")?.split('.').map(|n| n.parse().ok());
    Some((numbers.next()??, numbers.next()??))
}
