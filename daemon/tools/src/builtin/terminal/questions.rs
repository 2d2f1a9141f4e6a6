//! Whether a command asked a question that nobody answered.

use hermes_proto::text::{head, tail};

/// What programs say when they fail because they find nobody to ask.
const COMPLAINTS: [&str; 12] = [
    "terminal prompts disabled",
    "eoferror",
    "inappropriate ioctl for device",
    "a terminal is required",
    "not from a terminal",
    "not a terminal",
    "not a tty",
    "no tty",
    "/dev/tty",
    "[y/n]",
    "(y/n)",
    "eof when reading a line",
];
const PROMPT_ENDS: [&str; 3] = [": ", "? ", "> "];
/// A line that ends like this offers choices.
const CHOICE_ENDS: [&str; 7] = ["]? ", ")? ", "/n] ", "/n) ", "/n]: ", "/n): ", "/no) "];
/// After these prompts, programs go on in the same line.
const PROMPT_STARTS: [&str; 4] =
    ["what now> ", "enter passphrase", "enter file in which", "overwrite (y/n)"];
const ASK_BY_NAME: [&str; 4] = ["rm: ", "cp: ", "mv: ", "ln: "];
/// This much is read at each end of an output.
const READ_BYTES: usize = 2000;

/// Many programs take the end of input for a no, and succeed. The signs for those are narrow,
/// since a file that is printed may hold the words of a prompt.
pub fn was_asking(command: &str, output: &str, failed: bool) -> bool {
    let end = tail(output, 500).to_lowercase();
    let ends_in_prompt = PROMPT_ENDS.iter().any(|mark| end.ends_with(mark));
    if failed && (ends_in_prompt || COMPLAINTS.iter().any(|words| end.contains(words))) {
        return true;
    }
    let has_prompt = |part: &str| part.to_lowercase().lines().any(is_prompt);
    let asked = ends_in_prompt
        || has_prompt(head(output, READ_BYTES))
        || (output.len() > READ_BYTES && has_prompt(tail(output, READ_BYTES)))
        || command.split([';', '&', '|', '\n']).any(reads_with_prompt);
    asked && !gives_input(command)
}

fn is_prompt(line: &str) -> bool {
    CHOICE_ENDS.iter().any(|end| line.ends_with(end))
        || PROMPT_STARTS.iter().any(|start| line.starts_with(start))
        || (ASK_BY_NAME.iter().any(|name| line.starts_with(name)) && line.contains("? "))
}

/// Without a terminal, `read -p` does not even print its prompt.
fn reads_with_prompt(statement: &str) -> bool {
    let is_keyword = |word: &&str| ["if", "while", "until", "do", "then", "else"].contains(word);
    let mut words = statement.split_whitespace().skip_while(is_keyword);
    words.next() == Some("read") && words.any(|word| word.starts_with('-') && word.ends_with('p'))
}

/// Prompts are printed even when the command line answers them.
fn gives_input(command: &str) -> bool {
    let command = command.replace("||", ";");
    let is_answer = |stage: &str| {
        let statement = stage.rsplit([';', '&', '\n']).next().unwrap_or_default();
        matches!(statement.split_whitespace().next(), Some("yes" | "echo" | "printf" | "cat"))
    };
    command.contains('<') || command.rsplit('|').skip(1).any(is_answer)
}
