//! Commands that plainly change nothing. They need no snapshot, and do no harm if they run twice.

use hermes_core::shell_state::ShellState;
use tree_sitter::Node;

use super::syntax::{HERE_DOCUMENT, children};
use super::word::is_one_of;

/// No argument makes one of these write a file or run a program.
const READERS: &str = "basename cat cd cmp comm cut df diff dirname du echo egrep false fgrep grep \
    head id jq ls md5sum nl od ps pwd readlink realpath seq sha256sum sleep stat tac tail tr true \
    uname wc which whoami";
const GIT_READERS: &str = "blame cat-file describe diff diff-tree for-each-ref grep log ls-files \
    ls-tree merge-base name-rev rev-list rev-parse shortlog show show-ref status";
/// The kinds of node that do only what their parts do.
const STRUCTURE: &str = "command_name command_substitution concatenation list negated_command number \
    pipeline program raw_string redirected_statement simple_expansion special_variable_name string \
    subshell variable_name";

/// Whether the script's text alone shows that it changes nothing. In doubt this is false.
pub fn only_reads(root: Node<'_>, script: &str) -> bool {
    let mut open = vec![root];
    while let Some(node) = open.pop() {
        let (text, parts) = (&script[node.byte_range()], children(node));
        let reads = match node.kind() {
            "command" => command_reads(&parts, script),
            "file_redirect" => redirect_reads(node, script),
            // Bash evaluates what these contain, so a variable in one could run a command.
            "arithmetic_expansion" | "expansion" | "test_command" => {
                if is_inert(text) {
                    continue;
                }
                false
            }
            // The grammar can miss a substitution.
            "string_content" | "word" => !text.contains('`') && !text.contains("$("),
            kind => kind == "file_descriptor" || is_one_of(STRUCTURE, kind),
        };
        if !reads {
            return false;
        }
        open.extend(parts);
    }
    !root.has_error() && !script.contains(HERE_DOCUMENT)
}

/// Whether the agent has left its variables as they were, but for the one that `cd` sets. No list
/// could name all those that make a reader run other code, as `PATH` and `GIT_EXTERNAL_DIFF` do.
pub fn has_original_variables(shell: &ShellState) -> bool {
    shell.unset.is_empty() && shell.exported.keys().all(|name| name == "OLDPWD")
}

fn command_reads(words: &[Node<'_>], script: &str) -> bool {
    let words = Vec::from_iter(words.iter().map(|word| &script[word.byte_range()]));
    let Some((&program, arguments)) = words.split_first() else { return false };
    let Some(arguments) = arguments.iter().copied().map(unquoted).collect::<Option<Vec<_>>>()
    else {
        return is_one_of(READERS, program);
    };
    let lacks = |options: &str| {
        !options.split(' ').any(|option| arguments.iter().any(|word| word.starts_with(option)))
    };
    match (program, &arguments[..]) {
        ("date", _) => arguments.iter().all(|word| word.starts_with('+') || word == "-u"),
        ("find", _) => lacks("-delete -exec -fls -fprint -ok"),
        ("git", _) => git_reads(&arguments) && lacks("--ext --op --ou"),
        ("printf" | "test", _) => lacks("-v"),
        ("rg", _) => lacks("--hostname-bin --pre"),
        ("sed", [quiet, lines, files @ ..]) => {
            let is_range =
                |range: &str| range.chars().all(|c| c.is_ascii_digit() || ",$".contains(c));
            let prints = quiet == "-n" && lines.strip_suffix('p').is_some_and(is_range);
            prints && !files.iter().any(|file| file.starts_with('-'))
        }
        ("sort", _) => !arguments.iter().any(|word| word.starts_with('-') && word.contains('o')),
        _ => is_one_of(READERS, program),
    }
}

fn git_reads(mut arguments: &[String]) -> bool {
    loop {
        arguments = match arguments {
            [option, rest @ ..] if option == "--no-pager" => rest,
            [option, _folder, rest @ ..] if option == "-C" => rest,
            [action, rest @ ..] => {
                let opens = |word: &String| word.starts_with('-') && word.contains('O');
                return is_git_reader(action, rest.iter().map(String::as_str))
                    && !rest.iter().any(opens);
            }
            [] => return false,
        };
    }
}

/// Whether this action of git leaves its repository as it is.
pub fn is_git_reader<'a>(action: &str, mut arguments: impl Iterator<Item = &'a str>) -> bool {
    let lists = arguments.all(|word| is_one_of("-a -l -r -v --list --show-current", word));
    is_one_of(GIT_READERS, action) || (is_one_of("branch remote tag", action) && lists)
}

/// The word without its quotes, unless an expansion could make an option of it.
fn unquoted(word: &str) -> Option<String> {
    let is_quoted = |quote| {
        let inner = word.strip_prefix(quote).and_then(|rest: &str| rest.strip_suffix(quote));
        inner.is_some_and(|inner| !inner.contains(quote))
    };
    let expands = word.contains(['$', '`']) || (word.contains('{') && !is_quoted('"'));
    (is_quoted('\'') || !expands).then(|| word.replace(['\'', '"', '\\'], ""))
}

/// The grammar gives a redirect the arguments that follow it, so it must have one word.
fn redirect_reads(node: Node<'_>, script: &str) -> bool {
    let mut cursor = node.walk();
    let parts = node.children(&mut cursor).filter(|part| part.kind() != "file_descriptor");
    match Vec::from_iter(parts.map(|part| &script[part.byte_range()]))[..] {
        ["<", _] | [">" | ">>" | "&>", "/dev/null"] | [">&", "1" | "2"] => true,
        [..] => false,
    }
}

/// Whether this is a sum of numbers, a variable's plain name, or a `[ … ]` of fixed words.
fn is_inert(text: &str) -> bool {
    let within =
        |open, close| text.strip_prefix(open).and_then(|rest: &str| rest.strip_suffix(close));
    let only = |inner: &str, is_plain: fn(&char) -> bool, signs: &str| {
        inner.chars().all(|c| is_plain(&c) || signs.contains(c))
    };
    let (digit, letter) = (char::is_ascii_digit, char::is_ascii_alphanumeric);
    within("$((", "))").is_some_and(|sum| only(sum, digit, " +-*/%"))
        || within("${", "}").is_some_and(|name| only(name, letter, "_"))
        || within("[ ", " ]").is_some_and(|test| only(test, letter, " !-./=_~"))
}
