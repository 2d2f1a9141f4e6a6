//! How a release build is linked, so that little of each program is ever mapped.

use std::env::var;
use std::process::Command;

/// The first glibc that loads packed relocations.
const GLIBC: (u32, u32) = (2, 36);

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if var("PROFILE").as_deref() != Ok("release") || !has_usual_linker() {
        return;
    }
    // Unpacked, they are a megabyte that the loader walks at every start.
    if glibc().is_some_and(|version| version >= GLIBC) {
        println!("cargo::rustc-link-arg-bins=-Wl,-z,pack-relative-relocs");
    }
    // The kernel maps 64 KiB around each page that is touched, so the code that ordinary work runs
    // is put side by side.
    let root = var("CARGO_MANIFEST_DIR").unwrap_or_default();
    for program in ["hermes", "hermesd"] {
        let script = format!("{root}/packaging/link/{program}.ld");
        println!("cargo::rerun-if-changed={script}");
        println!("cargo::rustc-link-arg-bin={program}=-T{script}");
    }
}

/// GNU ld and lld take these options; one that somebody chose, such as mold, may not.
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
