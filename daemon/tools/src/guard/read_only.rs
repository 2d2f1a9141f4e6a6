//! Commands that plainly change no file, and so need no snapshot before them.

use super::word::is_one_of;

const READERS: &str = "[ basename cat cd cut date df diff dirname du echo egrep false fgrep find grep \
    head id ls nl printf ps pwd realpath rg seq sleep stat tail test tr true uname wc which whoami";
pub const GIT_READERS: &str = "blame diff grep log ls-files rev-parse show status";
/// The options with which one of these programs writes a file or runs another.
const OPTIONS: [&str; 8] =
    ["-delete", "-exec", "-ok", "-fprint", "-fls", "--output", "--pre", "-O"];

/// Whether the command's text alone shows that it changes no file. In doubt this is false.
pub fn only_reads(command: &str) -> bool {
    let command = command.replace("2>&1", "").replace("2>/dev/null", "");
    let reads = |simple: &str| {
        let mut words = simple.split_whitespace();
        match words.next() {
            None => true,
            Some("git") => words.next().is_some_and(|action| is_one_of(GIT_READERS, action)),
            Some(program) => is_one_of(READERS, program),
        }
    };
    !command.contains(['>', '<', '$', '`', '(', '\\'])
        && !OPTIONS.iter().any(|option| command.contains(option))
        && command.split(['|', '&', ';', '\n']).all(reads)
}
