//! Tells a hook that could not be loaded from one that ran and failed. Both often exit with 1.

/// What interpreters, package managers and shells print when code is missing.
const MISSING_CODE: &[&str] = &[
    "Cannot find module",
    "Cannot find package",
    "ERR_MODULE_NOT_FOUND",
    "ERR_REQUIRE_ESM",
    "ERR_UNKNOWN_FILE_EXTENSION",
    "Module not found",
    "does not provide an export named",
    "Missing script",
    "Script not found",
    "Could not read package.json",
    "could not determine executable to run",
    "No module named",
    "ImportError: ",
    "can't find '__main__' module",
    "(LoadError)",
    "Could not open input file",
    "Unable to access jarfile",
    ": command not found",
];
/// Node's frames that compile a file. Without one, a `SyntaxError` may be that of `JSON.parse`.
const COMPILING: [&str; 3] = ["at wrapSafe", "at compileSourceTextModule", "moduleStrategy"];

/// The line of standard error which says that the hook's code could not be loaded.
pub fn load_error(stderr: &str) -> Option<&str> {
    let is_compiling =
        stderr.contains("File \"") || COMPILING.iter().any(|frame| stderr.contains(frame));
    stderr.lines().map(str::trim).find(|line| {
        let kind = line.split(':').next().unwrap_or_default();
        MISSING_CODE.iter().any(|sign| line.contains(sign))
            || (is_compiling && matches!(kind, "SyntaxError" | "IndentationError" | "TabError"))
    })
}
