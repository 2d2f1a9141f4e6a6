//! Keeping glibc's allocator from holding on to memory. With other C libraries this does nothing.

/// By default each of up to eight threads a core gets an arena, whose free memory no other can use.
/// Call this before any thread starts.
pub fn limit_arenas(arenas: usize) {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes two integers.
    unsafe {
        nix::libc::mallopt(nix::libc::M_ARENA_MAX, arenas.try_into().unwrap_or(0));
    }
}

/// Gives free pages back to the system. By itself glibc returns only those at the end of an arena.
pub fn trim() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes an integer, and touches no memory that is in use.
    unsafe {
        nix::libc::malloc_trim(0);
    }
}
